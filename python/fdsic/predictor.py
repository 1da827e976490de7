"""The block that turns calibration windows into filters."""

import contextlib
import functools

import pmt
from fdsic_core.calibrators import ModelChoice, open_calibrator
from fdsic_core.filters import folding
from fdsic_core.filters.filter import NoFilterError
from gnuradio import gr
from threadpoolctl import ThreadpoolController

from .lifetime import KeptWhileConnected
from .messages import Message, field, filter_to_pmt, window_from_pmt

WINDOW, FILTER, SYSTEM = map(pmt.intern, ("window", "filter", "system"))

# A shorter window has not seen enough of tx's peaks to say which terms can go, and a shorter
# automatic one is replaced before reducing its filter would pay.
REDUCED_FROM, AUTOMATIC_REDUCED_FROM = 4096, 16384


@functools.cache
def _thread_pools() -> ThreadpoolController:
    return ThreadpoolController()


def _one_thread() -> contextlib.AbstractContextManager[object]:
    """More would spin on the radio's cores, and make the result depend on their number."""
    return _thread_pools().limit(limits=1, user_api="blas")


class icl_predictor(KeptWhileConnected, gr.basic_block):
    """Runs the model on each `window` message and publishes a `filter` message.

    Every window is answered, with a reason when it yields no filter, since subtract waits for it.
    """

    def __init__(self, model: ModelChoice = None) -> None:
        self.calibrator = open_calibrator(model)
        super().__init__(name="icl_predictor", in_sig=None, out_sig=None)
        self.message_port_register_in(WINDOW)
        self.message_port_register_out(FILTER)
        self.set_msg_handler(WINDOW, self._answer)
        self.set_msg_handler(SYSTEM, self._finish)
        self._constructed()

    def start(self) -> bool:
        """A "done" that the last run left unread would end this one at once."""
        while not self.empty_p(SYSTEM):
            self.delete_head_nowait(SYSTEM)
        return True

    def _answer(self, window: Message) -> None:
        if not pmt.is_dict(window):
            self.logger.warn("dropped a window message: it is not a dict")
            return
        try:
            answer = self._calibrate(window)
        except NoFilterError as error:
            answer = pmt.to_pmt({"reason": str(error)})
        except Exception as error:  # one that escaped would end this thread and hang wait()
            reason = f"the model failed with {type(error).__name__}: {error}"
            self.logger.error(reason)
            answer = pmt.to_pmt({"reason": reason})
        for key in map(pmt.intern, ("id", "due")):
            if pmt.dict_has_key(window, key):
                answer = pmt.dict_add(answer, key, pmt.dict_ref(window, key, pmt.PMT_NIL))
        self.message_port_pub(FILTER, answer)
        if prepare := getattr(self.calibrator, "prepare", None):
            with _one_thread(), contextlib.suppress(Exception):  # the next window will report it
                prepare()

    def _calibrate(self, message: Message) -> Message:
        window = window_from_pmt(message)
        automatic = field(message, "automatic", False)
        with _one_thread():
            filter_ = self.calibrator.calibrate(window)
            samples = len(window.rx)
            if samples < (AUTOMATIC_REDUCED_FROM if automatic else REDUCED_FROM):
                return filter_to_pmt(filter_, folding.exact(filter_), automatic)
            bank = folding.reduced(filter_, samples, quiet=not automatic)
            settled = bool(folding.is_settled(filter_, samples))
        return filter_to_pmt(filter_, bank, automatic, settled)

    def _finish(self, message: Message) -> None:
        """The scheduler may deliver upstream's "done" ahead of its last window."""
        while not self.empty_p(WINDOW):
            self._answer(self.delete_head_nowait(WINDOW))
        self.system_handler(message)
