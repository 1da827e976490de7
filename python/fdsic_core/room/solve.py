"""The Bayesian solve of one round, with a prior on the real and the imaginary part of each weight.

They differ in meaning: one part of an echo's slope is a change of delay, and the other a second
echo beside it. One part of an amplifier's curve compresses, and the other turns the phase.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import blas, lapack

LOWEST_NOISE = 1e-10  # of rx's power: single precision hides anything lower


class Prior(NamedTuple):
    mean: np.ndarray  # (2·weights,) real and imaginary parts in turn
    variance: np.ndarray
    noise: float


class Posterior(NamedTuple):
    prior: Prior
    mean: np.ndarray
    learned: np.ndarray  # the share of each prior variance that the data removed
    root: np.ndarray  # rootᵀ·root is the covariance, in units of the prior's deviations
    residual: np.ndarray  # (samples,)
    noise: float  # the power that the residual suggests

    @property
    def freedom(self) -> float:
        """The complex degrees of freedom that the fit took."""
        return float(self.learned.sum()) / 2


class Equations:
    """rx ≈ weights @ columns, which are (weights, samples)."""

    def __init__(self, columns: np.ndarray, rx: np.ndarray) -> None:
        self._columns, self._rx = columns.astype(complex, order="C"), rx
        gram = blas.zherk(1, self._columns.T, trans=2).T
        real = np.empty((len(gram), 2, len(gram)), complex)
        real[:, 0] = gram
        np.multiply(gram, 1j, out=real[:, 1])
        self._matrix = real.view(float).reshape(2 * len(gram), -1)  # its lower triangle

    def solve(self, prior: Prior) -> Posterior:
        spread = np.sqrt(prior.variance)
        gain = spread * np.sqrt(2 / prior.noise)
        precision = self._matrix * gain[:, None]
        precision *= gain
        diagonal = np.einsum("ii->i", precision)
        diagonal += 1 + 1e-13 * diagonal  # the second part outweighs rounding
        factor, failed = lapack.dpotrf(precision.T, overwrite_a=1)
        if failed:
            raise np.linalg.LinAlgError("the matrix is not positive definite")
        root = lapack.dtrtri(factor, overwrite_c=1)[0].T
        pull = (self._columns @ self._residual(prior.mean).conj()).conj().view(float)
        mean = prior.mean + spread * (root @ (pull * spread * (2 / prior.noise)) @ root)
        learned = np.maximum(1 - np.einsum("ij,ij->j", root, root), 1e-12)
        residual = self._residual(mean)
        spare = max(len(residual) - learned.sum() / 2, 0)
        noise = (np.vdot(residual, residual).real + prior.noise / 20) / (spare + 1 / 20)
        return Posterior(prior, mean, learned, root, residual, max(noise, LOWEST_NOISE))

    def _residual(self, mean: np.ndarray) -> np.ndarray:
        return self._rx - mean.view(complex) @ self._columns
