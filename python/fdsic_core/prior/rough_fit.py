"""A quick least-squares fit of a window, whose residual shows what would mislead the solve."""

from dataclasses import dataclass

import numpy as np
from scipy import fft
from scipy.linalg import lapack

from fdsic_core.filters.shape import Shape
from fdsic_core.prior import gram

BLOCK = 64  # rows whose residual power and phase are judged together
TRAINED_LENGTH = 1024  # up to here, the transformer has learned to allow for coloured noise


@dataclass(frozen=True)
class Residual:
    power: np.ndarray  # (n,)
    match: np.ndarray  # (blocks,) Σ conj(prediction)·rx over kept rows, without DC
    sums: np.ndarray  # (blocks,) Σ prediction over kept rows
    energy: float  # of the prediction over kept rows
    colour: float


def by_importance(shape: Shape) -> np.ndarray:
    """The coefficients: DC, then near lags and early branches first."""
    rank = np.abs(shape.lags[:-1]) * np.where(shape.branch_of, 3, 1) + 1.2 * shape.branch_of
    return np.argsort(np.append(rank, -1), kind="stable")


def fit(shape: Shape, data: np.ndarray, count: int) -> np.ndarray:
    """A short window fits fewer features."""
    chosen = np.append(by_importance(shape)[: min(count // 4, 24 + count // 20)], shape.size)
    normal = (
        data[np.ix_(chosen, chosen)] if data.shape[1] == len(data) else gram.outer(data[chosen])
    )
    matrix = normal[:-1, :-1].copy(order="F")
    matrix[np.diag_indices(len(matrix))] += 1e-6 * matrix.diagonal() + 1e-9
    coefficients = np.zeros(shape.size, np.complex64)
    coefficients[chosen[:-1]] = lapack.zposv(matrix, normal[:-1, -1], overwrite_a=1)[1]
    return coefficients


def residual(
    shape: Shape, pieces: gram.Pieces, rx: np.ndarray, keep: np.ndarray, taps: np.ndarray
) -> Residual:
    power = np.empty(rx.shape, np.float32)
    match, sums = np.zeros((2, -(-len(rx) // BLOCK)), complex)
    energy, spectra = 0.0, np.zeros((2, BLOCK))
    for at, signals in pieces:
        prediction = gram.predict(shape, signals, taps)
        received = rx[at] - taps[-1]
        error = received - prediction
        power[at] = error.real**2 + error.imag**2
        if len(rx) >= TRAINED_LENGTH:
            prediction *= keep[at]
            blocks = slice(at.start // BLOCK, -(-at.stop // BLOCK))
            match[blocks] = block_sums(received * prediction.conj())
            sums[blocks] = block_sums(prediction)
            energy += float(np.vdot(prediction, prediction).real)
            error *= keep[at]
            whole, step = len(error) // BLOCK * BLOCK, len(error) // 2048 + 1
            frames = np.stack([v[:whole].reshape(-1, BLOCK)[::step] for v in (prediction, error)])
            spectra += np.sum(abs(fft.fft(frames)) ** 2, axis=1)
    # Noise that shares the interference's band is denser there than its power suggests.
    colour = BLOCK * (spectra[0] @ spectra[1]) / (spectra.sum(axis=1).prod() + 1e-300)
    return Residual(power, match, sums, energy, colour)


def block_sums(values: np.ndarray) -> np.ndarray:
    return np.add.reduceat(values, np.arange(0, len(values), BLOCK))
