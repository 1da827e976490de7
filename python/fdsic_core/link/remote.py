"""The station at the other end of the simulated link."""

import math

import numpy as np

from fdsic_core.link.parameters import Link
from fdsic_core.link.propagation import BLOCK
from fdsic_core.signals import impairments, waveforms

# The signal is made piece by piece, and each seam splatters about one symbol's energy.
_SYMBOLS_A_PIECE = 4096
_LONGEST_PIECE = 1 << 22


class RemoteStation:
    def __init__(self, rng: np.random.Generator) -> None:
        self._rng = rng
        self._made_for: tuple[object, ...] = ()
        self._unsent = np.zeros(0, np.complex64)

    def send(self, link: Link, position: int) -> np.ndarray:
        """The BLOCK that arrives from `position` on, with unit power while the station is on."""
        clock = position - round(link.delay) - int(link.remote_lag)
        bandwidth = link.remote_bandwidth or link.bandwidth
        if self._made_for != (link.remote_waveform, bandwidth, clock):
            into_frame = clock % waveforms.FRAME if link.remote_waveform == "framed" else 0
            self._unsent = self._piece(link.remote_waveform, bandwidth)[into_frame:]
        self._made_for = (link.remote_waveform, bandwidth, clock + BLOCK)
        if len(self._unsent) < BLOCK:
            self._unsent = np.r_[self._unsent, self._piece(link.remote_waveform, bandwidth)]
        signal, self._unsent = self._unsent[:BLOCK], self._unsent[BLOCK:]
        if link.remote_offset_hz:
            signal = signal * impairments.carrier(
                link.remote_offset_hz / link.rate_hz, position, BLOCK
            )
        signal = waveforms.keyed(signal, link.remote_duty, link.remote_period, clock)
        signal[: max(link.remote_start - position, 0)] = 0
        return signal

    def _piece(self, name: str, bandwidth: float) -> np.ndarray:
        samples = 1 << math.ceil(math.log2(_SYMBOLS_A_PIECE / bandwidth))
        samples = min(max(samples, BLOCK), _LONGEST_PIECE)
        return waveforms.make(name, waveforms.whole_periods(name, samples), bandwidth, self._rng)
