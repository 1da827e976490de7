"""Restarts a receiver that has gone silent, as an N2x0's does after an overflow."""

import threading
from typing import Any, Protocol

import pmt
from fdsic_core.errors import InputError
from gnuradio import gr

from .lifetime import SinkSubscriber

POLL_S = 0.05
STALL_S = 0.25  # of device time with no rx
SILENT_POLLS = 4  # as well, since a machine that stood still has not read its socket yet
MAX_FAILED_RESTARTS = 5


class Receiver(Protocol):
    def time_now(self) -> float:
        """The device's clock, in seconds from the start. Raises InputError if it has gone."""

    def samples_received(self) -> int: ...

    def rx_has_room(self) -> bool:
        """False while the blocks that read rx hold it up, or have finished."""

    def restart_rx(self) -> None: ...


class Watchdog:
    def __init__(self, receiver: Receiver) -> None:
        self.restarts = 0
        self._receiver = receiver
        self._received, self._heard_at_s, self._failed_restarts = 0, 0.0, 0
        self._silent_polls = 0

    def poll(self) -> None:
        """Call it every POLL_S. Raises InputError once the receiver is beyond help."""
        now_s, received = self._receiver.time_now(), self._receiver.samples_received()
        self._silent_polls += 1
        if received != self._received or not self._receiver.rx_has_room():
            self._received, self._heard_at_s = received, max(now_s, 0.0)
            self._failed_restarts = self._silent_polls = 0
        elif now_s - self._heard_at_s > STALL_S and self._silent_polls >= SILENT_POLLS:
            if self._failed_restarts == MAX_FAILED_RESTARTS:
                raise InputError(
                    "the receiver sends no samples, and restarting it does not help; check that no "
                    "firewall drops its UDP packets, try a lower sample rate, or power-cycle it"
                )
            self._receiver.restart_rx()
            self.restarts += 1
            self._failed_restarts += 1
            self._heard_at_s, self._silent_polls = now_s, 0


class WatchdogBlock(SinkSubscriber, gr.basic_block):
    """Polls while its flowgraph runs. Its port only serves to make it part of that flowgraph."""

    def __init__(self, receiver: Receiver) -> None:
        gr.basic_block.__init__(self, "watchdog", None, None)
        self._receiver, self._stopped = receiver, threading.Event()
        self._thread: threading.Thread | None = None
        self.message_port_register_in(pmt.intern("async_msgs"))
        self.set_msg_handler(pmt.intern("async_msgs"), self.on_message)
        self._constructed()

    def on_message(self, message: Any) -> None:
        """An overflow's report comes late or never, so silence is what counts."""

    def start(self) -> bool:
        self._stopped.clear()
        self._thread = threading.Thread(target=self._watch, name="watchdog", daemon=True)
        self._thread.start()
        return super().start()

    def stop(self) -> bool:
        self._stopped.set()
        if self._thread:
            self._thread.join()
        return True

    def _watch(self) -> None:
        watchdog = Watchdog(self._receiver)
        try:
            while not self._stopped.wait(POLL_S):
                watchdog.poll()
        except InputError as error:
            self.logger.error(str(error))
