"""The block that turns calibration windows into filters."""

import threading

import pmt
from fdsic_core.answers import Answerer, Fields, reply
from fdsic_core.calibrators import ModelChoice
from fdsic_core.joint import JointCalibrator
from gnuradio import gr

from .backlog import Backlog
from .lifetime import KeptWhileConnected
from .messages import Message, fields

WINDOW, FILTER, SYSTEM = map(pmt.intern, ("window", "filter", "system"))


class icl_predictor(KeptWhileConnected, gr.basic_block):
    """Runs the model on each `window` message and publishes a `filter` message.

    Every window is answered, with a reason when it yields no filter, since subtract waits for it.
    The model has a thread of its own, so that stale windows are dropped even while it is busy.
    """

    def __init__(self, model: ModelChoice | JointCalibrator = None) -> None:
        self._answerer = Answerer(model)
        self.calibrator = self._answerer.joint.paths[0]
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
        for stale in self._backlog.put(fields(window)):
            self._publish(reply(stale, {"reason": "the model is too slow for so many windows"}))

    def _work(self) -> None:
        while (window := self._backlog.take()) is not None:
            self._publish(self._answerer.answer(window))
            self._answerer.prepare()

    def _publish(self, answer: Fields) -> None:
        if answer.get("failed"):
            self.logger.error(answer["reason"])
        self.message_port_pub(FILTER, pmt.to_pmt(answer))

    def _finish(self, message: Message) -> None:
        """The scheduler may deliver upstream's "done" ahead of its last window."""
        while not self.empty_p(WINDOW):
            self._receive(self.delete_head_nowait(WINDOW))
        self._backlog.wait_until_answered()
        self.system_handler(message)
