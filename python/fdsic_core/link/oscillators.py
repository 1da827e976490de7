"""How a link's transmit and receive oscillators turn the interference."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from fdsic_core.link.parameters import DRIFT_RAD_S, Link
from fdsic_core.link.propagation import BLOCK
from fdsic_core.signals.impairments import phasor


class Turns(NamedTuple):
    """A BLOCK of phasors for each transmitter and each receiver, or None where nothing turns."""

    tx: Sequence[np.ndarray | None]
    rx: Sequence[np.ndarray | None]


def turned(signal: np.ndarray, turn: np.ndarray | None) -> np.ndarray:
    return signal if turn is None else signal * turn


class _PhaseNoise:
    """Of unit variance: flat up to the link's bandwidth, and falling 20 dB a decade beyond."""

    def __init__(self, rng: np.random.Generator) -> None:
        self._rng, self._state = rng, rng.standard_normal(1)

    def advance(self, link: Link) -> np.ndarray:
        from scipy.signal import lfilter  # half a second to import, and seldom needed

        pole = math.exp(-2 * math.pi * link.phase_noise_bandwidth_hz / link.rate_hz)
        kicks = self._rng.standard_normal(BLOCK)
        wander, self._state = lfilter([math.sqrt(1 - pole**2)], [1, -pole], kicks, zi=self._state)
        return wander


class Oscillators:
    """Separate ones are locked to one reference, so they still share their frequency."""

    def __init__(self, link: Link, generator: Callable[[int], np.random.Generator]) -> None:
        count = link.tx_channels + link.receivers
        self._shared, *self._separate = (_PhaseNoise(generator(n)) for n in range(1 + count))
        self._phase = 0.0  # that the frequency offset has built up

    def advance(self, link: Link) -> Turns:
        still = [None] * link.tx_channels
        if not (link.frequency_offset_hz or link.drifting or self._phase or link.phase_noise_deg):
            return Turns(still, [None] * link.receivers)
        offset_hz = link.frequency_offset_hz + link.drifting * DRIFT_RAD_S / (2 * math.pi)
        step = 2 * math.pi * offset_hz / link.rate_hz
        phase = np.arange(BLOCK, dtype=np.float32) * np.float32(step)
        phase += self._phase
        self._phase = (self._phase + step * BLOCK) % (2 * math.pi)
        noise_rad = math.radians(link.phase_noise_deg)
        if noise_rad and link.separate_oscillators:
            own = np.array([noise.advance(link) for noise in self._separate], np.float32)
            own *= noise_rad / math.sqrt(2)
            tx, rx = own[: link.tx_channels], own[link.tx_channels :]
            return Turns([phasor(each) for each in tx], [phasor(phase - each) for each in rx])
        if noise_rad:
            phase += noise_rad * self._shared.advance(link)
        return Turns(still, [phasor(phase)] * link.receivers)
