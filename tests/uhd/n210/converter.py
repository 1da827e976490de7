"""What the digital up- and down-converters do to rate, scale and frequency."""

import math

import numpy as np
from fdsic_core.signals.impairments import carrier

_FULL_SCALE = 32767
_CORDIC_GAIN = 1.65


class Converter:
    """One converter's settings, and sc16 samples to and from the floats on its analogue side."""

    def __init__(self, cic_order: int) -> None:
        self._cic_order = cic_order  # the power of the CIC's rate by which its gain grows
        self._cic_rate = 1
        self._scale = 1 << 17
        self.cycles_per_tick = 0.0
        self.started_at = 0  # the tick at which its oscillator last began from zero
        self.period = 100  # ticks per sample

    def write(self, register: int, value: int) -> None:
        if register == 0:
            self.cycles_per_tick = (value / 2**32 + 0.5) % 1 - 0.5
        elif register == 1:
            self._scale = value
        elif register == 2:
            self._cic_rate = value & 0xFF
            self.period = self._cic_rate << (value >> 8 & 3).bit_count()  # two half-band filters

    @property
    def gain(self) -> float:
        """1 at most rates and 0.5 at some, where UHD doubles the samples on the host instead."""
        growth = self._cic_rate**self._cic_order
        return self._scale / 2**17 * _CORDIC_GAIN * growth / 2 ** math.ceil(math.log2(growth))

    def tuned(self, tick: int, samples: np.ndarray) -> np.ndarray:
        """The samples from `tick` on, times the digital oscillator."""
        if not self.cycles_per_tick:
            return samples
        turn = np.exp(2j * np.pi * (self.cycles_per_tick * (tick - self.started_at) % 1))
        return (
            samples
            * np.complex64(turn)
            * carrier(self.cycles_per_tick * self.period, 0, len(samples))
        )

    def decode(self, payload: bytes) -> np.ndarray:
        parts = np.frombuffer(payload, ">i2").astype(np.float32)
        return (parts * np.float32(self.gain / _FULL_SCALE)).view(np.complex64)

    def encode(self, samples: np.ndarray) -> bytes:
        parts = np.rint(samples.astype(np.complex64).view(np.float32) * (self.gain * _FULL_SCALE))
        return parts.clip(-_FULL_SCALE - 1, _FULL_SCALE).astype(">i2").tobytes()
