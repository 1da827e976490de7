"""Measures cancellation from the samples themselves, apart from what the canceller reports."""

import math
import threading
from collections import deque

import numpy as np

BIN_S = 0.005
HISTORY_BINS = 12_000
FINAL_S = 0.25
SNAPSHOT = 1 << 14


class Meter:
    """Takes rx and the residual and, from a simulation, the remote signal and the noise."""

    def __init__(self, rate_hz: float, samples: int | None) -> None:
        self._rate_hz = rate_hz
        self._bin = max(min(round(BIN_S * rate_hz), (samples or 1 << 62) // 40), 1)
        # A row: end time, samples, then the energy of rx, residual, residual − remote and noise.
        self._rows: deque[np.ndarray] = deque([np.zeros(6)], maxlen=HISTORY_BINS)
        self._lock = threading.Lock()
        self._recent = np.zeros((2, 0), np.complex64)

    def __call__(self, time: int, signals: list[np.ndarray]) -> None:
        rx, residual, *truth = signals
        fresh = np.stack([rx[-SNAPSHOT:], residual[-SNAPSHOT:]])
        self._recent = np.concatenate([self._recent, fresh], axis=1)[:, -SNAPSHOT:]
        measured = [rx, residual, *([residual - truth[0], truth[1]] if truth else [])]
        done = 0
        while done < len(rx):
            count = min(len(rx) - done, self._bin - int(self._rows[-1][1]) % self._bin)
            energies = _energies([signal[done : done + count] for signal in measured])
            done += count
            with self._lock:
                if self._rows[-1][1] == self._bin:
                    self._rows.append(np.zeros(6))
                row = self._rows[-1]
                row[0] = (time + done) / self._rate_hz
                row[1 : 2 + len(energies)] += [count, *energies]

    def snapshot(self) -> np.ndarray:
        """The latest rx and residual: (2, up to SNAPSHOT)."""
        return self._recent

    def history(self) -> tuple[np.ndarray, np.ndarray]:
        """Times in seconds, and rx over residual in dB at each."""
        with self._lock:
            rows = np.array(self._rows)
        rows = rows[(rows[:, 2] > 0) & (rows[:, 3] > 0)]
        return rows[:, 0], 10 * np.log10(rows[:, 2] / rows[:, 3])

    def figures(self, seconds: float = FINAL_S) -> dict[str, float | None]:
        """Levels over the last `seconds`, or the second half of a shorter run. None is unknown."""
        with self._lock:
            bins = min(-(-len(self._rows) // 2), math.ceil(seconds * self._rate_hz / self._bin))
            total = np.sum([self._rows[-1 - index] for index in range(bins)], axis=0)
        _, count, rx, residual, leftover, noise = total
        return {
            "cancellation_db": _ratio_db(rx, residual),
            "rx_db": _ratio_db(rx, count),
            "residual_db": _ratio_db(residual, count),
            "noise_rise_db": _ratio_db(leftover, noise),
        }


def _energies(signals: list[np.ndarray]) -> list[float]:
    energies = [float(np.vdot(signal, signal).real) for signal in signals]
    if math.isfinite(sum(energies)):
        return energies
    finite = np.isfinite(signals).all(axis=0)
    return [float(np.sum(np.abs(signal[finite].astype(complex)) ** 2)) for signal in signals]


def _ratio_db(top: float, bottom: float) -> float | None:
    return 10 * math.log10(top / bottom) if top > 0 and bottom > 0 else None
