"""The path from the transmitter to the receiver: the project's simulated link, on device time."""

import numpy as np
from fdsic_core.link import Link, LinkStream
from fdsic_core.signals.impairments import windowed_sinc

from .vita import TICK_RATE

_REACH = 24  # of the filter that reads between samples
_HISTORY = 4096  # more than a packet


class Air:
    def __init__(self, start: int, period: int) -> None:
        self._link = LinkStream(Link(rate_hz=TICK_RATE / period))
        self._period = period
        self._heard = np.zeros(_HISTORY, np.complex64)
        self._first_tick = start - _HISTORY * period  # of _heard[0]
        self._phase = 0

    def transmit(self, samples: np.ndarray, phase: int) -> None:
        """Send the next samples, each `phase` ticks after a multiple of the period."""
        self._phase = phase
        fresh = self._link.push(samples).rx
        if len(fresh):
            self._first_tick += (len(self._heard) - _HISTORY) * self._period
            self._heard = np.concatenate([self._heard[-_HISTORY:], fresh])

    def received(self, tick: int, count: int) -> np.ndarray | None:
        """`count` samples from `tick` on, or None if the last has not arrived yet."""
        start, between = divmod(tick - self._phase - self._first_tick, self._period)
        if start + count + _REACH > len(self._heard):
            return None
        if not between:
            return self._heard[start : start + count]
        taps = windowed_sinc(np.arange(-_REACH, _REACH + 1) + between / self._period, _REACH)
        return np.convolve(self._heard[start - _REACH : start + count + _REACH], taps, "valid")
