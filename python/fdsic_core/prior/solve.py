"""The Bayesian linear solve (the paper's eq. 11), in float64, for numpy and torch alike.

The factorisation is LAPACK's and carries no gradient. One step of iterative refinement follows it,
written against the array API. At the solution that step is the implicit-function derivative, so
torch trains through the very code that numpy runs, at the cost of a few matrix-vector products.
"""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from array_api_compat import array_namespace
from scipy.linalg import blas, lapack

from fdsic_core.filters.basis import Array

# An atom is faint if the data's precision for it is below this share of its prior's.
FAINT = 0.02
FAINT_COUPLING = 0.4  # the largest norm that the data's precision over all of those may have
# The log of the most that a variance may exceed the noise's, when the factoring is over rows. That
# leaves a prior as good as flat, and the gradient's rounding error grows as the ratio's square.
WIDEST = 18.0

_Factor = tuple[np.ndarray, np.ndarray, float]  # a root, `Solution.learned`, a log determinant


class Data(NamedTuple):
    """What a batch of windows says about θ. Features come first, then rx."""

    matrix: np.ndarray  # (batch, n, size + 1) rows, or their (batch, size + 1, size + 1) Gram
    samples: np.ndarray  # (batch,)

    @property
    def is_gram(self) -> bool:
        return self.matrix.shape[1] == self.matrix.shape[2]

    def gram(self) -> np.ndarray:
        if self.is_gram:
            return self.matrix
        return self.matrix.conj().swapaxes(1, 2) @ self.matrix

    def misfit(self, theta: Array) -> tuple[Array, Array]:
        """Fᴴ·e and ‖e‖² for the residual e = rx − F·θ."""
        xp = array_namespace(theta)
        matrix = xp.asarray(self.matrix)
        weights = xp.concat([-theta, xp.ones_like(theta[:, :1])], axis=-1)
        product = apply(matrix, weights)
        if not self.is_gram:
            product = apply_adjoint(matrix, product)
        return product[:, :-1], xp.real(xp.sum(xp.conj(weights) * product, axis=-1))


class Solution(NamedTuple):
    theta: Array  # (batch, size) the posterior mean; the only field with a gradient
    weights: np.ndarray  # (batch, atoms) z
    learned: np.ndarray  # (batch, atoms) the share of each prior variance that the data removed
    residual: np.ndarray  # (batch,) energy
    log_evidence: np.ndarray  # (batch,)


def needs_gram(samples: int, size: int) -> bool:
    """With fewer samples, factoring over them is cheaper than factoring over the atoms."""
    return samples > 0.83 * size


def host(array: Array) -> np.ndarray:
    return array if isinstance(array, np.ndarray) else array.detach().resolve_conj().numpy()


def apply(matrix: Array, vector: Array) -> Array:
    return (matrix @ vector[..., None])[..., 0]


def apply_adjoint(matrix: Array, vector: Array) -> Array:
    xp = array_namespace(vector)
    return xp.conj((xp.conj(vector)[..., None, :] @ matrix)[..., 0, :])


def solve(data: Data, mean: Array, atoms: Array, log_variance: Array) -> Solution:
    """The posterior of θ = mean + Σ z_j·atom_j, where the coordinates are the first atoms.

    `atoms` is (batch, others, size); `log_variance` has one entry an atom, and then the noise's.
    """
    xp, size = array_namespace(mean), mean.shape[-1]
    if not data.is_gram:
        log_variance = xp.minimum(log_variance, log_variance[:, -1:] + WIDEST)
    spread, noise = xp.exp(log_variance[:, :-1] / 2), xp.exp(log_variance[:, -1:])
    # A gradient needs the exact inverse.
    by_atoms = functools.partial(_factor_atoms, exact=not isinstance(mean, np.ndarray))
    factor = by_atoms if data.is_gram else _factor_rows
    problems = zip(data.matrix, host(atoms), host(spread / xp.sqrt(noise)), strict=True)
    factors = zip(*(factor(*problem) for problem in problems), strict=True)
    roots, learned, log_det = map(stack, factors)

    def theta_of(u: Array, mean: Array, atoms: Array, spread: Array) -> Array:
        z = u * spread
        return mean + z[:, :size] + (z[:, None, size:] @ atoms)[:, 0]

    def refine(u: Array, root: Array, noise: Array, *prior: Array) -> Array:
        """A Newton step on u = z / spread, whose prior is white."""
        xp = array_namespace(u)
        pull = data.misfit(theta_of(u, *prior))[0] / noise
        pull = xp.concat([pull, xp.conj(apply(prior[1], xp.conj(pull)))], axis=-1) * prior[2] - u
        if data.is_gram:
            return u + apply(root, apply_adjoint(root, pull))
        return u + pull - apply_adjoint(root, apply(root, pull))

    prior = (mean, atoms, spread)
    u = refine(np.zeros(spread.shape, complex), roots, host(noise), *map(host, prior))
    u = refine(xp.asarray(u), xp.asarray(roots), noise, *prior)
    theta, u = theta_of(u, *prior), host(u)
    residual = np.maximum(data.misfit(host(theta))[1], 0)
    # Only the ratios of the variances shape θ, so the evidence is taken at their best scale.
    unexplained = residual + host(noise)[:, 0] * np.sum(abs(u) ** 2, -1) + 1e-30
    surprise = data.samples * (np.log(unexplained / data.samples) + 1) + log_det
    return Solution(theta, u * host(spread), np.maximum(learned, 1e-10), residual, -surprise)


def stack(arrays: Sequence[np.ndarray]) -> np.ndarray:
    """Without a copy, for a batch of one."""
    return np.stack(arrays) if len(arrays) > 1 else np.asarray(arrays[0])[None]


def cholesky(matrix: np.ndarray) -> tuple[np.ndarray, float]:
    """The lower factor and the log determinant. Overwrites `matrix` if that is in Fortran order."""
    factor, failed = lapack.zpotrf(matrix, lower=1, overwrite_a=1)
    if failed:
        raise np.linalg.LinAlgError("the matrix is not positive definite")
    return factor, 2 * np.log(factor.diagonal().real).sum()


def inverse_root(matrix: np.ndarray) -> tuple[np.ndarray, float]:
    """C with Cᴴ·C = matrix⁻¹, and the log determinant of the matrix."""
    factor, log_det = cholesky(matrix)
    return lapack.ztrtri(factor, lower=1, overwrite_c=1)[0], log_det


def hermitian(lower: np.ndarray) -> np.ndarray:
    """Fill in an upper triangle that holds zeros."""
    full = np.conjugate(lower.T, order="C")
    full += lower
    _diagonal(full)[:] /= 2
    return full


def inner_products(columns: np.ndarray) -> np.ndarray:
    """The lower triangle of Aᴴ·A, with zeros above it. A in Fortran order is not copied."""
    return blas.zherk(1, columns, trans=2, lower=1)


def _diagonal(matrix: np.ndarray) -> np.ndarray:
    return np.einsum("ii->i", matrix)  # a view that can be written to


def _add_identity(matrix: np.ndarray) -> None:
    """And enough to outweigh rounding, which matters once a window is all but free of noise."""
    diagonal = _diagonal(matrix)
    diagonal += 1 + 1e-13 * diagonal.real


# LAPACK reads a C-ordered Hermitian matrix as its conjugate. Both factorisations let it, and
# transpose what it gives back, which saves the copies.


def _factor_atoms(gram: np.ndarray, atoms: np.ndarray, gain: np.ndarray, exact: bool) -> _Factor:
    """R such that R·Rᴴ is the posterior covariance of u."""
    precision, size = np.empty((len(gain), len(gain)), complex), len(gram) - 1
    precision[:size, :size] = gram[:size, :size]
    precision[:size, size:] = cross = gram[:size, :size] @ atoms.T
    precision[size:, :size] = cross.conj().T
    precision[size:, size:] = atoms.conj() @ cross
    parts = precision.view(np.float64)
    parts *= gain[:, None]
    parts *= gain.repeat(2)
    root, log_det = (not exact and _faint_root(precision)) or _exact_root(precision)
    parts = root.view(np.float64)
    return root, 1 - np.einsum("ij,ij->i", parts, parts), log_det


def _exact_root(precision: np.ndarray) -> tuple[np.ndarray, float]:
    _add_identity(precision)
    root, log_det = inverse_root(precision.T)
    return root.T, log_det


def _faint_root(precision: np.ndarray) -> tuple[np.ndarray, float] | None:
    """Where most atoms are faint, as for a remembered radio, they hardly inform each other.

    Only that coupling is left out, and the refinement in `solve` puts it back into θ.
    """
    own = precision.diagonal().real
    faint, strong = np.flatnonzero(own < FAINT), np.flatnonzero(own >= FAINT)
    if len(faint) < 2 * len(strong):
        return None
    weight = (own < FAINT).astype(float)
    parts = precision.view(np.float64)
    if weight @ parts**2 @ weight.repeat(2) > FAINT_COUPLING**2:
        return None
    root, log_det, left = np.zeros(precision.shape, complex), 0.0, 1 + own[faint]
    if len(strong):
        inner, log_det = _exact_root(precision[np.ix_(strong, strong)])
        shared = inner.conj().T @ precision[np.ix_(strong, faint)]
        left -= np.sum(shared.real**2 + shared.imag**2, axis=0)
        root[np.ix_(strong, strong)] = inner
        root[np.ix_(strong, faint)] = inner @ shared * -(left**-0.5)
    root[faint, faint] = left**-0.5
    return root, log_det + np.log(left).sum()


def _factor_rows(rows: np.ndarray, atoms: np.ndarray, gain: np.ndarray) -> _Factor:
    """W such that I − Wᴴ·W is the posterior covariance of u."""
    design = np.empty((len(rows), len(gain)), complex)
    np.concatenate([rows[:, :-1], rows[:, :-1] @ atoms.T], axis=1, out=design)
    design.view(np.float64)[:] *= gain.repeat(2)
    kernel = inner_products(design.T)
    _add_identity(kernel)
    factor, log_det = cholesky(kernel)
    root = blas.ztrsm(1, factor, design.T, side=1, lower=1, trans_a=2, overwrite_b=1).T
    parts = root.view(np.float64)
    return root, np.einsum("ij,ij->j", parts, parts).reshape(-1, 2).sum(axis=1), log_det
