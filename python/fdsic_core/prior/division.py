"""Divides rx among several transmitters, by least squares on a short filter for each."""

import contextlib
from collections.abc import Sequence

import numpy as np
from scipy import linalg

from fdsic_core.filters import basis
from fdsic_core.filters.filter import NoFilterError
from fdsic_core.filters.shape import DEFAULT_SHAPE as SHAPE
from fdsic_core.filters.window import Window
from fdsic_core.prior import cleaning, gram, outliers, rough_fit

FEWEST_ROWS, MOST_ROWS = 4, 16  # for each coefficient
MOST_COEFFICIENTS = 160  # for each transmitter
RIDGE = 1e-3  # in samples of tx at its usual power. It shares equally among those that are alike.


class Division:
    """For windows of the same rx. `usable` marks the rows that no tx or rx has spoilt."""

    def __init__(self, windows: Sequence[Window], rx: np.ndarray) -> None:
        """Impulses and bursts are sought in what the fit leaves of `rx`."""
        self.usable = np.isfinite(rx)
        self.x = np.zeros((len(windows), len(rx) + 2 * SHAPE.margin), np.complex64)
        for x, window in zip(self.x, windows, strict=True):
            with contextlib.suppress(NoFilterError):  # its own model will say why
                cleaned = cleaning.clean(
                    SHAPE, window.with_margin(SHAPE.margin), window.tx_power or 1
                )
                x[:], self.usable = cleaned[0], self.usable & cleaned[2]
        self._signals = [basis.signals(x) for x in self.x]
        self._prepare(self.usable)
        left = np.where(self.usable, rx - self.shares(rx).sum(axis=0), 0)
        power = abs(left - left[self.usable].mean()) ** 2
        unit = np.mean(abs(windows[0].rx[self.usable] * windows[0].alpha) ** 2)
        unit = max(float(unit), 1e-12 * float(power.max()), 1e-30)  # a dead receiver has no level
        count = int(np.count_nonzero(self.usable))
        residual = rough_fit.Residual(power / unit, np.zeros(0), np.zeros(0), count, 1.0)
        drive = np.sqrt(np.mean(abs(self.x[:, SHAPE.margin : -SHAPE.margin]) ** 2, axis=0))
        trusted = outliers.reject(residual, drive, self.usable, count)[0]
        if power[self.usable & ~trusted].sum() > 0.2 * power[self.usable].sum():
            self._prepare(trusted)

    def shares(self, rx: np.ndarray) -> np.ndarray:
        """Each transmitter's: (transmitters, samples). The receiver's DC is nobody's."""
        pull = (self._design @ rx[self._rows].conj()).conj()
        taps = np.zeros((len(self._signals), SHAPE.size), np.complex64)
        taps[:, self._chosen] = linalg.cho_solve(self._factor, pull).reshape(len(taps), -1)
        paths = zip(self._signals, taps, strict=True)
        return np.array([gram.predict(SHAPE, *path) for path in paths])

    def _prepare(self, keep: np.ndarray) -> None:
        count, rows = len(self._signals), np.flatnonzero(keep)
        if not len(rows):
            raise NoFilterError("no sample of the calibration has both a finite tx and a finite rx")
        size = min(max(len(rows) // (FEWEST_ROWS * count), 1), MOST_COEFFICIENTS)
        self._chosen = rough_fit.by_importance(SHAPE)[1 : size + 1]
        self._rows = rows = rows[:: max(len(rows) // (MOST_ROWS * count * size), 1)]
        columns = [gram.columns(SHAPE, s, keep, rows)[self._chosen] for s in self._signals]
        self._design = np.vstack(columns, dtype=complex)
        self._design -= self._design.mean(axis=1, keepdims=True)
        normal = gram.outer(self._design)
        normal[np.diag_indices(len(normal))] += RIDGE + 1e-10 * normal.diagonal()
        self._factor = linalg.cho_factor(normal, check_finite=False)
