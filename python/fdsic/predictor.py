"""The block that turns calibration windows into filters."""

import contextlib
import threading

import pmt
from fdsic_core.calibrators import ModelChoice
from fdsic_core.filters import folding
from fdsic_core.filters.filter import Filter, NoFilterError
from fdsic_core.joint import JointCalibrator
from gnuradio import gr

from . import blas
from .backlog import Backlog
from .lifetime import KeptWhileConnected
from .messages import Message, field, paths_to_pmt, windows_from_pmt

WINDOW, FILTER, SYSTEM = map(pmt.intern, ("window", "filter", "system"))

# A shorter window has not seen enough of tx's peaks to say which terms can go, and a shorter
# automatic one is replaced before reducing its filter would pay.
REDUCED_FROM, AUTOMATIC_REDUCED_FROM = 4096, 16384


class icl_predictor(KeptWhileConnected, gr.basic_block):
    """Runs the model on each `window` message and publishes a `filter` message.

    Every window is answered, with a reason when it yields no filter, since subtract waits for it.
    The model has a thread of its own, so that stale windows are dropped even while it is busy.
    """

    def __init__(self, model: ModelChoice | JointCalibrator = None) -> None:
        self._joint = model if isinstance(model, JointCalibrator) else JointCalibrator(model)
        self.calibrator = self._joint.paths[0]
        super().__init__(name="icl_predictor", in_sig=None, out_sig=None)
        self._backlog = Backlog()
        self._worker: threading.Thread | None = None
        self.message_port_register_in(WINDOW)
        self.message_port_register_out(FILTER)
        self.set_msg_handler(WINDOW, self._receive)
        self.set_msg_handler(SYSTEM, self._finish)
        self._constructed()

    def start(self) -> bool:
        """A "done" that the last run left unread would end this one at once."""
        while not self.empty_p(SYSTEM):
            self.delete_head_nowait(SYSTEM)
        self._backlog.set_closed(False)
        self._worker = threading.Thread(target=self._work, name="icl_predictor", daemon=True)
        self._worker.start()
        return True

    def stop(self) -> bool:
        self._backlog.set_closed(True)
        if self._worker:
            self._worker.join()
        return True

    def _receive(self, window: Message) -> None:
        if not pmt.is_dict(window):
            self.logger.warn("dropped a window message: it is not a dict")
            return
        for stale in self._backlog.put(window):
            self._publish(
                stale, pmt.to_pmt({"reason": "the model is too slow for so many windows"})
            )

    def _work(self) -> None:
        while (window := self._backlog.take()) is not None:
            self._answer(window)

    def _answer(self, window: Message) -> None:
        try:
            answer = self._calibrate(window)
        except NoFilterError as error:
            answer = pmt.to_pmt({"reason": str(error)})
        except BaseException as error:  # one that escaped would end this thread and hang wait()
            reason = f"the model failed with {type(error).__name__}: {error}"
            self.logger.error(reason)
            answer = pmt.to_pmt({"reason": reason, "failed": True})
        self._publish(window, answer)
        # The next window will report a failure.
        with contextlib.suppress(BaseException), blas.one_thread():
            self._joint.prepare()

    def _publish(self, window: Message, answer: Message) -> None:
        for key in map(pmt.intern, ("id", "due")):
            if pmt.dict_has_key(window, key):
                answer = pmt.dict_add(answer, key, pmt.dict_ref(window, key, pmt.PMT_NIL))
        self.message_port_pub(FILTER, answer)

    def _calibrate(self, message: Message) -> Message:
        windows = windows_from_pmt(message)
        automatic, samples = field(message, "automatic", False), len(windows[0].rx)
        long = samples >= (AUTOMATIC_REDUCED_FROM if automatic else REDUCED_FROM)

        def bank(f: Filter) -> folding.FirBank:
            return folding.reduced(f, samples, quiet=not automatic) if long else folding.exact(f)

        with blas.one_thread():
            filters = self._joint.calibrate(windows)
            paths = [(f, bank(f)) if f else None for f in filters]
        return paths_to_pmt(paths, automatic)

    def _finish(self, message: Message) -> None:
        """The scheduler may deliver upstream's "done" ahead of its last window."""
        while not self.empty_p(WINDOW):
            self._receive(self.delete_head_nowait(WINDOW))
        self._backlog.wait_until_answered()
        self.system_handler(message)
