"""Python sinks that watch a live radio: samples against the device's clock, and its reports."""

import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pmt
from fdsic_core.channel import LAGS, as_taps
from gnuradio import gr

from ..lifetime import KeptWhileConnected, SinkSubscriber

# (device time of the first sample, one array for each input). The arrays are only lent.
Consumer = Callable[[int, list[np.ndarray]], None]
BATCH = 1 << 17
KEPT_CHANNELS = 256


class StreamTap(gr.sync_block):
    """Hands its inputs to consumers in unbroken runs, until `samples` of device time have passed.

    Input 0 is rx, whose `rx_time` tags tell of lost samples.
    """

    def __init__(
        self, inputs: int, rate_hz: float, samples: int | None, consumers: Sequence[Consumer]
    ) -> None:
        gr.sync_block.__init__(self, "stream_tap", [np.complex64] * inputs, None)
        self.time = 0  # in samples from the first one received
        self.gaps = self.lost = 0
        self.finished = threading.Event()
        self.error: Exception | None = None
        self._rate_hz, self._end, self._consumers = rate_hz, samples or 1 << 62, consumers
        self._origin: tuple[int, float] | None = None
        self._busy = threading.Lock()

    def finish(self) -> None:
        """End early. No consumer is called once this has returned."""
        with self._busy:
            self.finished.set()

    def work(self, inputs: list[np.ndarray], outputs: list[np.ndarray]) -> int:
        count = len(inputs[0])
        with self._busy:
            if not self.finished.is_set():
                try:
                    self._follow(inputs)
                except Exception as error:  # raised here, it would kill the thread and hang the app
                    self.error = error
                if self.error or self.time >= self._end:
                    self.finished.set()
        if count < BATCH:
            time.sleep(0.005)  # let samples gather: a Python call costs more than a packet lasts
        return count

    def _follow(self, inputs: list[np.ndarray]) -> None:
        done = 0
        for tag in self.get_tags_in_window(0, 0, len(inputs[0]), pmt.intern("rx_time")):
            index = tag.offset - self.nitems_read(0)
            self._hand_over([samples[done:index] for samples in inputs])
            done = index
            seconds, fraction = pmt.to_python(tag.value)
            self._origin = self._origin or (seconds, fraction - self.time / self._rate_hz)
            elapsed = seconds - self._origin[0] + (fraction - self._origin[1])
            lost = min(round(elapsed * self._rate_hz), self._end) - self.time
            if lost > 0:
                self.gaps += 1
                self.lost += lost
                self.time += lost
        self._hand_over([samples[done:] for samples in inputs])

    def _hand_over(self, run: list[np.ndarray]) -> None:
        count = min(len(run[0]), self._end - self.time)
        if count > 0:
            for consumer in self._consumers:
                consumer(self.time, [samples[:count] for samples in run])
            self.time += count


class EventCounter(SinkSubscriber, gr.basic_block):
    """Counts the event codes in a USRP sink's `async_msgs`."""

    def __init__(self) -> None:
        gr.basic_block.__init__(self, "event_counter", None, None)
        self.counts: Counter[str] = Counter()
        self.message_port_register_in(pmt.intern("async_msgs"))
        self.set_msg_handler(pmt.intern("async_msgs"), self.on_message)
        self._constructed()

    def on_message(self, message: Any) -> None:
        codes = pmt.dict_ref(pmt.cdr(message), pmt.intern("event_code"), pmt.PMT_NIL)
        while pmt.is_pair(codes):
            self.counts[str(pmt.car(codes))] += 1
            codes = pmt.cdr(codes)


class ChannelHistory(KeptWhileConnected, gr.basic_block):
    """Keeps the last of a canceller's `channel` messages, which come `rate_hz` times a second."""

    def __init__(self, receivers: int, rate_hz: float) -> None:
        gr.basic_block.__init__(self, "channel_history", None, None)
        self.rate_hz = rate_hz
        self._rows: list[deque[np.ndarray]] = [
            deque(maxlen=KEPT_CHANNELS) for _ in range(receivers)
        ]
        self._delays: list[int | None] = [None] * receivers
        self._lock = threading.Lock()
        self.message_port_register_in(pmt.intern("channel"))
        self.set_msg_handler(pmt.intern("channel"), self.on_message)
        self._constructed()

    def on_message(self, message: Any) -> None:
        fields = pmt.to_python(message)
        j = fields["receiver"]
        with self._lock:
            if self._delays[j] != fields["delays"][j]:  # the old taps have other lags
                self._delays[j] = fields["delays"][j]
                self._rows[j].clear()
            self._rows[j].append(as_taps([fields])[0, j])

    def recent(self, receiver: int) -> np.ndarray:
        """The taps from the transmitter beside that receiver: (times, lags)."""
        with self._lock:
            return np.reshape(self._rows[receiver], (-1, len(LAGS)))
