"""Choose the samples of a window that fit the solve's Gaussian model, and sum over them."""

import functools
import operator
from dataclasses import dataclass

import numpy as np

from fdsic_core.filters.shape import Shape
from fdsic_core.filters.window import Window
from fdsic_core.prior import cleaning, frequency_offset, gram, outliers, rough_fit
from fdsic_core.prior.solve import needs_gram

PASSES = 5
_KEPT_SIGNALS = 1 << 18  # longer windows form their branch signals again for each pass


@dataclass(frozen=True)
class Screened:
    shape: Shape
    x: np.ndarray  # unit-power tx, with its margins; of a long window, the middle
    data: np.ndarray  # in the basis: columns (size + 1, count), or their Gram matrix
    count: int
    examples: np.ndarray  # columns
    unit: complex  # rx in the stream's own units, over rx here
    colour: float  # how many of these samples are worth one with white noise
    rough_misfit: float  # the rough fit's residual power over its prediction's; long windows only
    burst_power: float  # what the bursts that were left out add to the mean residual

    @property
    def is_gram(self) -> bool:
        return needs_gram(self.count, self.shape.size)


def screen(shape: Shape, window: Window, tx_power: float, image: complex = 0j) -> Screened:
    x, rx, usable, unit = cleaning.clean(shape, window, tx_power)
    for start in range(0, len(x) if image else 0, gram.CHUNK):
        x[start : start + gram.CHUNK] += image * x[start : start + gram.CHUNK].conj()
    kept = list(gram.pieces(x, shape.margin)) if len(rx) <= _KEPT_SIGNALS else None

    def pieces() -> gram.Pieces:
        return kept or gram.pieces(x, shape.margin)

    keep, colour, misfit, burst_power = usable, 1.0, np.inf, 0.0
    for attempt in range(PASSES):
        count = int(np.count_nonzero(keep))
        data = _gather(shape, pieces(), rx, keep, count)
        if count < 16 or attempt == PASSES - 1:
            break
        residual = rough_fit.residual(shape, pieces(), rx, keep, rough_fit.fit(shape, data, count))
        colour = float(np.clip(residual.colour, 1, max(1, count / rough_fit.TRAINED_LENGTH)))
        left = float(residual.power.sum(where=keep, dtype=float))
        misfit = left / (residual.energy + 1e-30)
        if rate := frequency_offset.measure(residual, left, count):
            total = complex(rx.sum(where=keep, dtype=complex))
            frequency_offset.remove(rx, rate, residual, total, count)
            continue
        trusted, bursts = outliers.reject(residual, x[shape.margin : -shape.margin], usable, count)
        removed = float(residual.power.sum(where=keep & ~trusted, dtype=float))
        if removed < 0.2 * left and np.count_nonzero(trusted) < 1.2 * count:
            break
        keep, burst_power = trusted, bursts
        del residual
    wanted = np.asarray(window.examples, np.intp)
    rows = wanted[keep[wanted]] if keep[wanted].any() else np.array([np.argmax(keep)])
    examples = _columns(shape, pieces(), rx, rows)
    middle = x[max(0, len(x) // 2 - 2048) :][:4096].copy()
    scale = unit * window.alpha
    return Screened(shape, middle, data, count, examples, scale, colour, misfit, burst_power)


def _gather(
    shape: Shape, pieces: gram.Pieces, rx: np.ndarray, keep: np.ndarray, count: int
) -> np.ndarray:
    if not needs_gram(count, shape.size):
        return _columns(shape, pieces, rx, np.flatnonzero(keep))
    # Correlations are formed in float32, where a strong DC would drown the rest.
    dc = complex(rx.sum(where=keep, dtype=complex)) / count
    parts = (gram.gram(shape, signals, rx[at] - dc, keep[at]) for at, signals in pieces)
    total = functools.reduce(operator.iadd, parts)
    total[:, -1] += dc * total[:, -2].copy()
    total[-1] += dc.conjugate() * total[-2]
    return total


def _columns(shape: Shape, pieces: gram.Pieces, rx: np.ndarray, rows: np.ndarray) -> np.ndarray:
    parts = [
        gram.columns(shape, signals, rx[at], rows[(at.start <= rows) & (rows < at.stop)] - at.start)
        for at, signals in pieces
    ]
    return np.hstack(parts)
