"""One window as the rounds of inference see it: scaled, summarised, and with its examples."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fdsic_core.filters.shape import Shape
from fdsic_core.prior import coordinates as co
from fdsic_core.prior.solve import Data

SUMMARY = 8


class Context(NamedTuple):
    """A batch of windows. rx is divided by `scale`, which leaves the linear path near unit gain."""

    data: Data
    examples: np.ndarray  # (batch, K, size + 1) rows
    summary: np.ndarray  # (batch, SUMMARY)
    scale: np.ndarray  # (batch,)
    dc: np.ndarray  # (batch,) receiver DC, where it is beyond doubt; else 0


def make_context(
    shape: Shape, x: np.ndarray, data: np.ndarray, count: float, examples: np.ndarray
) -> Context:
    """A batch of one, from tx with its margins, and columns or a Gram matrix in the basis."""
    picks = [shape.centre, -2, -1]  # tx, DC and rx
    if data.shape[1] == len(data):
        matrix = co.convert(shape, co.convert(shape, data).T).T
        moments = matrix[np.ix_(picks, picks)]
    else:
        matrix = co.convert(shape, data).T
        moments = (three := matrix[:, picks]).conj().T @ three
    level = moments[0, 0].real / count
    dc = _evident_dc(moments, count)
    energy = moments[2, 2].real - 2 * (dc.conjugate() * moments[1, 2]).real + count * abs(dc) ** 2
    # One weak sample says little about the gain, so a short window leans on the margins' level.
    around = np.mean(abs(x) ** 2)
    scale = np.sqrt(max(energy, 1e-12 * moments[2, 2].real) / (count * level + 0.05 * around))
    rows = co.convert(shape, examples).T
    rows[:, -1] /= scale
    matrix[:, -1] /= scale
    if len(matrix) == len(data):
        matrix[-1] /= scale
    summary = [
        np.log(min(count, 2048)) / 3 - 1.5,
        np.log(level + 1e-3),
        *_describe(x, shape.margin),
    ]
    fields = (rows, summary, scale, dc / scale)
    return Context(
        Data(matrix[None], np.array([count])), *(np.asarray(field)[None] for field in fields)
    )


def stack(contexts: Sequence[Context]) -> Context:
    data, *rest = zip(*contexts, strict=True)
    return Context(Data(*map(np.concatenate, zip(*data, strict=True))), *map(np.concatenate, rest))


def _evident_dc(moments: np.ndarray, count: float) -> complex:
    """DC from the fit rx ≈ α·x + DC, shrunk to nothing unless it is several deviations large."""
    if count < 4:
        return 0j
    inverse = np.linalg.inv(moments[:2, :2] + 1e-6 * count * np.eye(2))
    fit = inverse @ moments[:2, 2]
    noise = max((moments[2, 2] - moments[2, :2] @ fit).real, 0) / (count - 2)
    threshold = 9 * noise * inverse[1, 1].real
    return complex(fit[1] * max(0, 1 - threshold / (abs(fit[1]) ** 2 + 1e-300)))


def _describe(x: np.ndarray, margin: int) -> list[float]:
    """tx's level, peak and spectrum."""
    x = x.astype(complex)
    power = x.real**2 + x.imag**2
    mean = power.mean() + 1e-12
    near = [np.vdot(x[:-k], x[k:]) / (np.sqrt(power[k:].sum() * power[:-k].sum()) + 1e-12)
            for k in (1, 3)]  # fmt: skip
    return [
        np.log(mean + 1e-3),
        np.log(power[margin:-margin].max() + 1e-2) - 1,
        np.log(np.mean(power**2) / mean**2 + 1e-2),
        np.log(1.001 - abs(near[0])) / 2 + 1,
        2 * abs(near[1]) - 1,
        abs(np.angle(near[0])),
    ]
