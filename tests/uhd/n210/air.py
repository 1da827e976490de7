"""The path from the transmitter to the receiver: the project's simulated link, on device time."""

import numpy as np
import scipy.signal  # noqa: F401  (the link imports it late, and UHD would not wait for that)
from fdsic_core.link import Link, LinkStream
from fdsic_core.link.tx_queue import TxQueue
from fdsic_core.signals.impairments import SHIFT_REACH, shifted

from .vita import TICK_RATE

_HISTORY = 4096  # more than a packet
_DC_REMOVAL_TICKS = 1 << 20  # the time constant of the FPGA's, which UHD turns on


class Antennas:
    """One radio's, to transmit and to receive with."""

    def __init__(self, start: int, period: int) -> None:
        self.queue = TxQueue()
        self._start, self._period = start, period
        self._heard = np.zeros(_HISTORY, np.complex64)
        self._first_tick = start - _HISTORY * period  # of _heard[0]

    def transmit(self, tick: int, samples: np.ndarray) -> None:
        time, between = divmod(tick - self._start, self._period)
        self.queue.put(time, samples, between / self._period)

    def hear(self, fresh: np.ndarray) -> None:
        if len(fresh):
            self._first_tick += (len(self._heard) - _HISTORY) * self._period
            self._heard = np.concatenate([self._heard[-_HISTORY:], fresh])

    def received(self, tick: int, count: int) -> np.ndarray | None:
        """`count` samples from `tick` on, or None if the last has not arrived yet."""
        start, between = divmod(tick - self._first_tick, self._period)
        if start + count + SHIFT_REACH > len(self._heard):
            return None
        nearby = self._heard[start - SHIFT_REACH : start + count + SHIFT_REACH]
        return shifted(nearby, -between / self._period)


class Air:
    def __init__(self, start: int, period: int, radios: int) -> None:
        link = Link(
            rate_hz=TICK_RATE / period,
            tx_channels=radios,
            rx_channels=radios,
            dc_removal_s=_DC_REMOVAL_TICKS / TICK_RATE,
        )
        self.antennas = [Antennas(start, period) for _ in range(radios)]
        self._link, self._start, self._period = LinkStream(link), start, period

    def advance(self, tick: int) -> None:
        """All that airs before `tick` has been transmitted."""
        count = (tick - self._start) // self._period - SHIFT_REACH - self.antennas[0].queue.time
        if count > 0:
            heard = self._link.push(np.array([a.queue.take(count) for a in self.antennas])).rx
            for antennas, fresh in zip(self.antennas, np.atleast_2d(heard), strict=True):
                antennas.hear(fresh)
