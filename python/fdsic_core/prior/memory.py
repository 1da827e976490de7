"""What is known of a radio between calibrations: a Gaussian over its filter."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import blas, lapack

from fdsic_core.prior.solve import Data, cholesky, hermitian, inner_products, inverse_root, stack


class Belief(NamedTuple):
    """A batch of posteriors."""

    theta: np.ndarray  # (batch, size)
    precision: np.ndarray  # (batch, size, size)
    noise: np.ndarray  # (batch,) power
    log_det: np.ndarray  # (batch,) of the precision

    @classmethod
    def of(cls, theta: np.ndarray, precision: np.ndarray, noise: np.ndarray) -> "Belief":
        return cls(theta, precision, noise, np.array([cholesky(_loaded(p))[1] for p in precision]))

    def scaled(self, factor: np.ndarray) -> "Belief":
        """The same radios, with rx multiplied by `factor`, (batch,)."""
        power = abs(factor) ** 2
        precision = self.precision * (1 / power)[:, None, None]
        log_det = self.log_det - self.theta.shape[1] * np.log(power)
        return Belief(self.theta * factor[:, None], precision, self.noise * power, log_det)


def marginalise(data: Data, old: Belief, noise: np.ndarray) -> tuple[Data, np.ndarray, np.ndarray]:
    """What the data says of a change in θ, once the old posterior's own error is allowed for.

    Also gives C with Cᴴ·C = (noise·precision + FᴴF)⁻¹, which turns what a change leaves
    unexplained into a correction of that error, and the log evidence that this freedom costs.
    """
    grams, roots, log_dets = data.gram().copy(), [], []
    for gram, theta, precision, level in zip(grams, *old[:2], noise, strict=True):
        gram[:, -1] -= gram[:, :-1] @ theta
        gram[-1] -= theta.conj() @ gram[:-1]
        root, log_det = inverse_root(_loaded(precision * level + gram[:-1, :-1]))
        explained = blas.ztrmm(1, root, gram[:-1], lower=1)
        gram -= hermitian(inner_products(explained))
        roots.append(root)
        log_dets.append(log_det - len(theta) * np.log(level))
    return Data(grams, data.samples), stack(roots), np.array(log_dets) - old.log_det


def posterior(
    data: Data,
    theta: np.ndarray,
    atoms: np.ndarray,
    log_variance: np.ndarray,
    noise: np.ndarray,
    old: Belief | None = None,
) -> Belief:
    """The belief that a solve with this prior leaves. After `old`, the prior is on the change."""
    log_variance = log_variance - log_variance[:, -1:] + np.log(noise)[:, None]
    precisions, size = [], theta.shape[1]
    for index, (gram, variance) in enumerate(zip(data.gram(), np.exp(log_variance), strict=True)):
        covariance = atoms[index].T * variance[size:-1] @ atoms[index].conj()
        covariance[np.diag_indices(size)] += variance[:size]
        if old is not None:
            covariance += _inverse(old.precision[index])
        precisions.append(_inverse(covariance) + gram[:-1, :-1] * (1 / noise[index]))
    return Belief.of(theta, stack(precisions), noise)


def _loaded(matrix: np.ndarray) -> np.ndarray:
    """A copy for LAPACK, with enough on the diagonal to outweigh rounding."""
    matrix = matrix.copy(order="F")
    matrix[np.diag_indices(len(matrix))] *= 1 + 1e-12
    return matrix


def _inverse(matrix: np.ndarray) -> np.ndarray:
    return hermitian(lapack.zpotri(cholesky(_loaded(matrix))[0], lower=1, overwrite_c=1)[0])
