"""Measures cancellation from the samples themselves, apart from what the canceller reports."""

import math
import threading
from collections import deque

import numpy as np
from fdsic_core.measurement.power import cancellation_from_powers_db

BIN_S = 0.005
HISTORY_BINS = 12_000
FINAL_S = 0.25
SNAPSHOT = 1 << 14
# A bin's end time and samples, then sums over those that are finite: their count, rx's I and Q,
# and the energies of rx, the residual, the residual less the remote signal, and the noise.
_END, _SAMPLES, _SUMS, _COLUMNS = 0, 1, 2, 9


class LiveMeter:
    """Takes rx and the residual and, from a simulation, the remote signal and the noise."""

    def __init__(self, rate_hz: float, samples: int | None) -> None:
        self._rate_hz = rate_hz
        self._bin = max(min(round(BIN_S * rate_hz), (samples or 1 << 62) // 40), 1)
        self._rows: deque[np.ndarray] = deque([np.zeros(_COLUMNS)], maxlen=HISTORY_BINS)
        self._lock = threading.Lock()
        self._recent = np.zeros((2, 0), np.complex64)

    def __call__(self, time: int, signals: list[np.ndarray]) -> None:
        rx, residual, *truth = signals
        fresh = np.stack([rx[-SNAPSHOT:], residual[-SNAPSHOT:]])
        self._recent = np.concatenate([self._recent, fresh], axis=1)[:, -SNAPSHOT:]
        measured = [rx, residual, *([residual - truth[0], truth[1]] if truth else [])]
        done = 0
        while done < len(rx):
            count = min(len(rx) - done, self._bin - int(self._rows[-1][_SAMPLES]) % self._bin)
            sums = _sums([signal[done : done + count] for signal in measured])
            done += count
            with self._lock:
                if self._rows[-1][_SAMPLES] == self._bin:
                    self._rows.append(np.zeros(_COLUMNS))
                row = self._rows[-1]
                row[_END] = (time + done) / self._rate_hz
                row[_SAMPLES : _SUMS + len(sums)] += [count, *sums]

    def snapshot(self) -> np.ndarray:
        """The latest rx and residual: (2, up to SNAPSHOT)."""
        return self._recent

    def history(self) -> tuple[np.ndarray, np.ndarray]:
        """Times in seconds, and the cancellation in dB at each."""
        with self._lock:
            rows = np.array(self._rows)
        levels = np.array([_cancellation_db(*sums) for sums in rows[:, _SUMS:-2].tolist()], float)
        return rows[np.isfinite(levels), _END], levels[np.isfinite(levels)]

    def figures(self, seconds: float = FINAL_S) -> dict[str, float | None]:
        """Levels over the last `seconds`, or the second half of a shorter run. None is unknown."""
        with self._lock:
            bins = min(-(-len(self._rows) // 2), math.ceil(seconds * self._rate_hz / self._bin))
            total = np.sum([self._rows[-1 - index] for index in range(bins)], axis=0)
        count, in_phase, quadrature, rx, residual, leftover, noise = total[_SUMS:]
        return {
            "cancellation_db": _cancellation_db(count, in_phase, quadrature, rx, residual),
            "rx_db": _ratio_db(rx, count),
            "residual_db": _ratio_db(residual, count),
            "noise_rise_db": _ratio_db(leftover, noise),
        }


def _sums(signals: list[np.ndarray]) -> list[float]:
    energies = [float(np.vdot(signal, signal).real) for signal in signals]
    if not math.isfinite(sum(energies)):
        finite = np.isfinite(signals).all(axis=0)
        signals = [signal[finite].astype(complex) for signal in signals]
        energies = [float(np.vdot(signal, signal).real) for signal in signals]
    total = complex(signals[0].sum())
    return [len(signals[0]), total.real, total.imag, *energies]


def _cancellation_db(
    count: float, in_phase: float, quadrature: float, rx: float, residual: float
) -> float | None:
    varying = rx - (in_phase**2 + quadrature**2) / count if count else 0
    if varying <= 0 or residual <= 0:
        return None
    return cancellation_from_powers_db(varying / count, residual / count)


def _ratio_db(top: float, bottom: float) -> float | None:
    return 10 * math.log10(top / bottom) if top > 0 and bottom > 0 else None
