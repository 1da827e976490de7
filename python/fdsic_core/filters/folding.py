"""Rewrites a filter as the few short FIRs that cancel almost as well.

An amplifier's terms all pass through one channel, so a weighted sum of their branches needs one
FIR between them. Taps that then matter little are dropped, and the rest make up for them. Every
step is measured by the power it adds to the residual, (w' − w)ᴴ·gram·(w' − w).
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.linalg import blas

from fdsic_core import buffers
from fdsic_core.filters import basis
from fdsic_core.filters.filter import Filter
from fdsic_core.filters.shape import Shape

MAX_LAG = 32  # of the FIRs in a filter message
KEPT_LAGS = range(-5, 11)  # around the main path: without one, many others must stand in for it

LOSS = 0.015  # of the noise power: 0.06 dB
# A remote signal passes for noise, so under one the allowance is held to a share of the fit's own
# error, or else to LOSS of a floor 50 dB below the interference.
SHARE_OF_FIT_ERROR = 0.1
DEEPEST_FLOOR = 1e-5
WHITE = 1e-6  # weight of the bands that tx left empty, so that their response stays small
MAX_TERMS = 8

# Runs of branches that are functions of the same samples, such as x·u^k for every k.
_GROUPS = [[basis.IMAGE], *map(list, (basis.WHOLE, basis.HALF, basis.MEMORY))]


@dataclass(frozen=True)
class FirBank:
    """rx[n] = dc + Σ_i Σ_lag taps[i, lag + MAX_LAG] · (mixes[i] @ basis.signals)[n − lag]."""

    mixes: np.ndarray  # (FIRs, branches)
    taps: np.ndarray  # (FIRs, 2·MAX_LAG + 1); zeros cost nothing to run
    dc: complex
    error: float  # residual power added, against the filter that it came from


class _Term(NamedTuple):
    branches: list[int]
    mix: np.ndarray
    shape: Shape

    @property
    def taps(self) -> int:
        return len(self.shape.taps(self.branches[0]))

    @property
    def rows(self) -> slice:
        """The coefficients of its branches."""
        first = self.shape.taps(self.branches[0])[0]
        return slice(first, first + len(self.branches) * self.taps)


def exact(filter_: Filter) -> FirBank:
    """One FIR per branch."""
    return _bank(_unfolded(filter_.shape), filter_.coefficients, 0.0)


def reduced(filter_: Filter, samples: int, quiet: bool) -> FirBank:
    """The cheapest bank found. The window had `samples`, and if `quiet` no remote signal."""
    if filter_.gram is None or not filter_.noise_power:
        return exact(filter_)
    w = filter_.coefficients
    metric = buffers.copy(filter_.gram, complex)
    metric[np.diag_indices(len(w))] += WHITE * (metric.diagonal().real + WHITE)
    allowed = LOSS * filter_.noise_power
    if not quiet:
        fit_error = _fit_error(filter_, samples)
        allowed = min(allowed, max(SHARE_OF_FIT_ERROR * fit_error, _negligible(filter_)))
    try:
        return _reduce(filter_.shape, w, metric, allowed)
    except np.linalg.LinAlgError:  # a degenerate tx; the filter itself is still good
        return exact(filter_)


def _reduce(shape: Shape, w: np.ndarray, metric: np.ndarray, allowed: float) -> FirBank:
    # The linear taps and DC follow whatever the rest do, so they drop out of the problem.
    free, folded = np.append(shape.taps(basis.LINEAR), shape.size - 1), _folded(shape)
    coupling = metric[free, folded]
    schur = metric[folded, folded] - coupling.conj().T @ np.linalg.solve(
        metric[np.ix_(free, free)], coupling
    )
    terms = _fold(shape, w[folded], schur, 0.6 * allowed) or _unfolded(shape)
    return _prune(terms, w, metric, allowed)


def _fit_error(filter_: Filter, samples: int) -> float:
    fitted = filter_.shape.size // 3  # about as many coefficients as a prior leaves to the data
    return (filter_.noise_power or 0) * fitted / samples


def _negligible(filter_: Filter) -> float:
    """An error power that would not be noticed even if the noise is mostly a remote signal."""
    if filter_.gram is None or not filter_.noise_power:
        return 0.0
    w = filter_.coefficients[:-1]
    interference = np.vdot(w, filter_.gram[:-1, :-1] @ w).real
    return LOSS * min(filter_.noise_power, DEEPEST_FLOOR * interference)


def _folded(shape: Shape) -> slice:
    """Every coefficient but the linear taps and DC."""
    return slice(2 * shape.linear_reach + 1, shape.size - 1)


def _unfolded(shape: Shape) -> list[_Term]:
    return [_Term([i], np.ones(1), shape) for i in range(basis.BRANCHES)]


def _by_taps(terms: list[_Term], spare: int = 0) -> np.ndarray:
    """The map from every term's taps to coefficients, and then `spare` columns of zeros."""
    columns, start = buffers.zeros((terms[0].shape.size, sum(t.taps for t in terms) + spare)), 0
    for term in terms:
        rows = np.arange(term.rows.start, term.rows.stop).reshape(len(term.mix), -1)
        columns[rows, start + np.arange(term.taps)] = term.mix[:, None]
        start += term.taps
    return columns


def _split(values: np.ndarray, sizes: list[int]) -> list[np.ndarray]:
    return np.split(values[: sum(sizes)], np.cumsum(sizes)[:-1])


def _normal_equations(
    columns: np.ndarray, metric: np.ndarray, w: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    weighted = np.matmul(columns.conj().T, metric, out=buffers.empty(columns.shape[::-1]))
    matrix = np.matmul(weighted, columns, out=buffers.empty((len(weighted),) * 2))
    np.fill_diagonal(matrix, matrix.diagonal() * (1 + 1e-11) + 1e-30)
    return matrix, weighted @ w


def _by_mix(term: _Term, taps: np.ndarray) -> np.ndarray:
    """The map from one term's mix to coefficients."""
    columns, branches = (
        np.zeros((term.shape.size, len(term.mix)), complex),
        np.arange(len(term.mix)),
    )
    columns[term.rows].reshape(len(branches), len(taps), -1)[branches, :, branches] = taps
    return columns


def _fold(
    shape: Shape, target: np.ndarray, schur: np.ndarray, allowed: float
) -> list[_Term] | None:
    """Adds terms, each fitted by alternating least squares, until the error is allowed."""

    def fit(columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        values = np.linalg.solve(*_normal_equations(columns[_folded(shape)], schur, target))
        return values, target - columns[_folded(shape)] @ values

    terms = [_best_term(shape, group, schur, target)[1] for group in _GROUPS]
    while len(terms) <= MAX_TERMS:
        for refinements in range(3, -1, -1):
            values, left = fit(_by_taps(terms))
            if np.vdot(left, schur @ left).real <= allowed:
                return [_Term([basis.LINEAR], np.ones(1), shape), *terms]
            if refinements:
                taps = _split(values, [t.taps for t in terms])
                by_mix = list(map(_by_mix, terms, taps))
                mixes = _split(fit(np.hstack(by_mix))[0], [len(term.mix) for term in terms])
                terms = [t._replace(mix=_unit(mix)) for t, mix in zip(terms, mixes, strict=True)]
        candidates = [_best_term(shape, group, schur, left) for group in _GROUPS]
        terms.append(max(candidates, key=lambda scored: scored[0])[1])
    return None


def _unit(v: np.ndarray) -> np.ndarray:
    return v / np.linalg.norm(v) if v.any() else np.ones_like(v)


def _best_term(
    shape: Shape, group: list[int], schur: np.ndarray, left: np.ndarray
) -> tuple[float, _Term]:
    """The mix of a group's branches that best matches what is left, and a score to rank it."""
    term, skipped = _Term(group, np.ones(len(group)), shape), _folded(shape).start
    rows, grid = slice(term.rows.start - skipped, term.rows.stop - skipped), (len(group), term.taps)
    between_branches = np.einsum("albl->ab", schur[rows, rows].reshape(grid + grid))
    whitener = np.linalg.inv(np.linalg.cholesky(between_branches))
    u, strengths, _ = np.linalg.svd(whitener @ (schur[rows] @ left).reshape(grid))
    return strengths[0], term._replace(mix=_unit(whitener.conj().T @ u[:, 0]))


def _prune(terms: list[_Term], w: np.ndarray, metric: np.ndarray, allowed: float) -> FirBank:
    """Backward elimination: drop the tap that is missed least once the others have adjusted."""
    columns = _by_taps(terms, spare=1)
    columns[-1, -1] = 1  # DC
    matrix, projected = _normal_equations(columns, metric, w)
    inverse = np.linalg.inv(matrix.T).T  # in Fortran order, to be updated in place
    values = inverse @ projected
    left = w - columns @ values
    error = np.vdot(left, metric @ left).real

    kept = np.ones(len(values), bool)
    barred = np.zeros(len(values))  # infinite for a tap that must stay, or has gone
    linear = terms[0].shape.lags[: terms[0].taps]
    barred[[*np.flatnonzero(np.isin(linear, KEPT_LAGS)), -1]] = np.inf
    while True:
        costs = abs(values) ** 2 / abs(inverse.diagonal()) + barred
        i = costs.argmin()
        if not error + costs[i] <= allowed:
            break
        error += costs[i]
        column = inverse[:, i] / inverse[i, i]
        values -= column * values[i]
        inverse = blas.zgeru(-1, column, inverse[i].copy(), a=inverse, overwrite_a=1)
        kept[i], barred[i], inverse[i, i] = False, np.inf, 1

    values = np.zeros_like(values)  # solved afresh, free of the updates' rounding
    values[kept] = np.linalg.solve(matrix[np.ix_(kept, kept)], projected[kept])
    left = w - columns @ values
    return _bank(terms, values, np.vdot(left, metric @ left).real)


def _bank(terms: list[_Term], values: np.ndarray, error: float) -> FirBank:
    if (reach := terms[0].shape.linear_reach) > MAX_LAG:
        raise ValueError(f"subtract runs lags up to ±{MAX_LAG}, but this filter has ±{reach}")
    mixes = np.zeros((len(terms), basis.BRANCHES), complex)
    taps = np.zeros((len(terms), 2 * MAX_LAG + 1), complex)
    for i, (term, h) in enumerate(zip(terms, _split(values, [t.taps for t in terms]), strict=True)):
        first = MAX_LAG - term.taps // 2
        mixes[i, term.branches] = term.mix
        taps[i, first : first + len(h)] = h
    return FirBank(mixes, taps, complex(values[-1]), float(error))
