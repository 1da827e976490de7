"""Transmit samples that wait for their time on the air, which may fall between two samples."""

from collections import deque
from typing import NamedTuple

import numpy as np

from fdsic_core.signals.impairments import SHIFT_REACH, shifted


class _Piece(NamedTuple):
    time: int
    samples: np.ndarray
    fraction: float


class TxQueue:
    """The gaps take no memory, since one may be minutes long."""

    def __init__(self) -> None:
        self.time = 0  # of the next sample that `take` gives
        self._pieces: deque[_Piece] = deque()

    def put(self, time: int, samples: np.ndarray, fraction: float = 0.0) -> None:
        """They air from `time` + `fraction`, after all that was put before. Keeps the array."""
        self._pieces.append(_Piece(time, samples, fraction))

    def take(self, count: int) -> np.ndarray:
        """The next samples on the air. What airs up to SHIFT_REACH later must have been put."""
        first, stop = self.time - SHIFT_REACH, self.time + count + SHIFT_REACH
        while self._pieces and self._pieces[0].time + len(self._pieces[0].samples) <= first:
            self._pieces.popleft()
        layers: dict[float, np.ndarray] = {}
        for time, samples, fraction in self._pieces:
            if time >= stop:
                break
            if fraction not in layers:
                layers[fraction] = np.zeros(stop - first, np.complex64)
            part = samples[max(first - time, 0) : stop - time]
            layers[fraction][max(time - first, 0) :][: len(part)] = part
        air = np.zeros(count, np.complex64)
        for fraction, layer in layers.items():
            air += shifted(layer, fraction)
        self.time += count
        return air
