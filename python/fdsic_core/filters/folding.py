"""Rewrites a filter as the few short FIRs that cancel almost as well.

An amplifier's terms all pass through one channel, so a weighted sum of their branches needs one
FIR between them. Taps that then matter little are dropped, and the rest make up for them. Every
step is measured by the power it adds to the residual, (w' − w)ᴴ·gram·(w' − w).
"""

from dataclasses import dataclass, field, replace
from itertools import accumulate, groupby
from typing import NamedTuple

import numpy as np

from fdsic_core.filters.basis import BRANCHES, SIZE
from fdsic_core.filters.filter import Filter

MAX_LAG = 32
TRACKED_LAGS = range(-5, 11)  # of the linear branch; the tracker runs them in any case

LOSS = 0.015  # of the noise power: 0.06 dB
# A remote signal passes for noise, so under one the allowance is held to a share of the fit's own
# error, or else to LOSS of a floor 50 dB below the interference.
SHARE_OF_FIT_ERROR = 0.1
FITTED_COEFFICIENTS = SIZE // 3  # about as many as a prior leaves to the data
DEEPEST_FLOOR = 1e-5
WHITE = 1e-6  # weight of the bands that tx left empty, so that their response stays tame
MAX_TERMS = 8

_OFFSETS = [0, *accumulate(branch.taps for branch in BRANCHES)]
_FREE = np.r_[: _OFFSETS[1], SIZE - 1]  # linear taps and DC
_FOLDED = slice(_OFFSETS[1], SIZE - 1)
# Runs of branches that are functions of the same samples, such as x·u^k for every k.
_GROUPS = [
    list(members)
    for _, members in groupby(range(1, len(BRANCHES)), key=lambda i: BRANCHES[i].name[:3])
]


_AMPLITUDE = [i for i, branch in enumerate(BRANCHES) if branch.name.startswith("x·u")]


@dataclass(frozen=True)
class FirBank:
    """rx[n] = dc + Σ_i Σ_lag taps[i, lag + MAX_LAG] · (mixes[i] @ basis.signals)[n − lag]."""

    mixes: np.ndarray  # (FIRs, branches)
    taps: np.ndarray  # (FIRs, 2·MAX_LAG + 1); zeros cost nothing to run
    dc: complex
    error: float  # residual power added, against the filter that it came from
    # (branches,) the amplifier's distortion, as a mix: a new echo carries it too.
    distortion: np.ndarray = field(default_factory=lambda: np.zeros(len(BRANCHES)))


class _Term(NamedTuple):
    branches: list[int]
    mix: np.ndarray


def exact(filter_: Filter) -> FirBank:
    """One FIR per branch."""
    return _bank(_unfolded(), filter_.coefficients, 0.0)


def reduced(filter_: Filter, samples: int, quiet: bool) -> FirBank:
    """The cheapest bank found. The window had `samples`, and if `quiet` no remote signal."""
    if filter_.gram is None or not filter_.noise_power:
        return exact(filter_)
    w = filter_.coefficients
    metric = filter_.gram + WHITE * np.diag(np.diag(filter_.gram).real + WHITE)
    allowed = LOSS * filter_.noise_power
    if not quiet:
        fit_error = _fit_error(filter_, samples)
        allowed = min(allowed, max(SHARE_OF_FIT_ERROR * fit_error, _negligible(filter_)))
    try:
        return _reduce(w, metric, allowed)
    except np.linalg.LinAlgError:  # a degenerate tx; the filter itself is still good
        return exact(filter_)


def _reduce(w: np.ndarray, metric: np.ndarray, allowed: float) -> FirBank:
    # The linear taps and DC follow whatever the rest do, so they drop out of the problem.
    coupling = metric[_FREE, _FOLDED]
    schur = metric[_FOLDED, _FOLDED] - coupling.conj().T @ np.linalg.solve(
        metric[np.ix_(_FREE, _FREE)], coupling
    )
    terms = _fold(w[_FOLDED], schur, 0.6 * allowed) or _unfolded()
    return replace(_prune(terms, w, metric, allowed), distortion=_distortion(w, schur))


def is_settled(filter_: Filter, samples: int) -> bool:
    """True when more samples of the same radio could not improve the filter noticeably."""
    return _fit_error(filter_, samples) < _negligible(filter_)


def _fit_error(filter_: Filter, samples: int) -> float:
    return (filter_.noise_power or 0) * FITTED_COEFFICIENTS / samples


def _negligible(filter_: Filter) -> float:
    """An error power that would not be noticed even if the noise is mostly a remote signal."""
    if filter_.gram is None or not filter_.noise_power:
        return 0.0
    w = filter_.coefficients[:-1]
    interference = np.vdot(w, filter_.gram[:-1, :-1] @ w).real
    return LOSS * min(filter_.noise_power, DEEPEST_FLOOR * interference)


def _unfolded() -> list[_Term]:
    return [_Term([i], np.ones(1)) for i in range(len(BRANCHES))]


def _spread(term: _Term, block: np.ndarray) -> np.ndarray:
    """Places rows that cover one term's branches among all SIZE."""
    full = np.zeros((SIZE, block.shape[1]), complex)
    full[_OFFSETS[term.branches[0]] : _OFFSETS[term.branches[-1] + 1]] = block
    return full


def _by_taps(terms: list[_Term]) -> np.ndarray:
    """The map from every term's taps to coefficients."""
    eyes = (np.eye(BRANCHES[term.branches[0]].taps) for term in terms)
    return np.hstack(
        [_spread(t, np.kron(t.mix[:, None], eye)) for t, eye in zip(terms, eyes, strict=True)]
    )


def _split(values: np.ndarray, sizes: list[int]) -> list[np.ndarray]:
    return np.split(values[: sum(sizes)], np.cumsum(sizes)[:-1])


def _tap_counts(terms: list[_Term]) -> list[int]:
    return [BRANCHES[term.branches[0]].taps for term in terms]


def _normal_equations(
    columns: np.ndarray, metric: np.ndarray, w: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    weighted = columns.conj().T @ metric
    matrix = weighted @ columns
    matrix[np.diag_indices_from(matrix)] *= 1 + 1e-11
    return matrix + 1e-30 * np.eye(len(matrix)), weighted @ w


def _by_mix(term: _Term, taps: np.ndarray) -> np.ndarray:
    """The map from one term's mix to coefficients."""
    return _spread(term, np.kron(np.eye(len(term.mix)), taps[:, None]))


def _distortion(w: np.ndarray, schur: np.ndarray) -> np.ndarray:
    """The mix of x·u^k that, through the linear taps, best stands for all the other branches."""
    term, amplitude = _Term(_AMPLITUDE, np.ones(len(_AMPLITUDE))), BRANCHES[_AMPLITUDE[0]]
    channel = w[amplitude.first_lag - BRANCHES[0].first_lag :][: amplitude.taps]
    mix = np.zeros(len(BRANCHES), complex)
    mix[_AMPLITUDE] = np.linalg.solve(
        *_normal_equations(_by_mix(term, channel)[_FOLDED], schur, w[_FOLDED])
    )
    return mix


def _fold(target: np.ndarray, schur: np.ndarray, allowed: float) -> list[_Term] | None:
    """Adds terms, each fitted by alternating least squares, until the error is allowed."""

    def fit(columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        values = np.linalg.solve(*_normal_equations(columns[_FOLDED], schur, target))
        return values, target - columns[_FOLDED] @ values

    terms = [_best_term(group, schur, target)[1] for group in _GROUPS]
    while len(terms) <= MAX_TERMS:
        for refinements in range(3, -1, -1):
            values, left = fit(_by_taps(terms))
            if np.vdot(left, schur @ left).real <= allowed:
                return [_Term([0], np.ones(1)), *terms]
            if refinements:
                taps = _split(values, _tap_counts(terms))
                by_mix = list(map(_by_mix, terms, taps))
                mixes = _split(fit(np.hstack(by_mix))[0], [len(term.mix) for term in terms])
                terms = [
                    _Term(term.branches, _unit(mix)) for term, mix in zip(terms, mixes, strict=True)
                ]
        terms.append(max((_best_term(g, schur, left) for g in _GROUPS), key=lambda t: t[0])[1])
    return None


def _unit(v: np.ndarray) -> np.ndarray:
    return v / np.linalg.norm(v) if v.any() else np.ones_like(v)


def _best_term(group: list[int], schur: np.ndarray, left: np.ndarray) -> tuple[float, _Term]:
    """The mix of a group's branches that best matches what is left, and a score to rank it."""
    rows = slice(_OFFSETS[group[0]] - _OFFSETS[1], _OFFSETS[group[-1] + 1] - _OFFSETS[1])
    shape = (len(group), BRANCHES[group[0]].taps)
    between_branches = np.einsum("albl->ab", schur[rows, rows].reshape(shape + shape))
    whitener = np.linalg.inv(np.linalg.cholesky(between_branches))
    u, strengths, _ = np.linalg.svd(whitener @ (schur[rows] @ left).reshape(shape))
    return strengths[0], _Term(group, _unit(whitener.conj().T @ u[:, 0]))


def _prune(terms: list[_Term], w: np.ndarray, metric: np.ndarray, allowed: float) -> FirBank:
    """Backward elimination: drop the tap that is missed least once the others have adjusted."""
    columns = np.hstack([_by_taps(terms), np.eye(SIZE)[:, -1:]])
    matrix, projected = _normal_equations(columns, metric, w)
    inverse = np.linalg.inv(matrix)
    values = inverse @ projected
    left = w - columns @ values
    error = np.vdot(left, metric @ left).real

    kept = np.ones(len(values), bool)
    droppable = kept.copy()
    droppable[[*(lag - BRANCHES[0].first_lag for lag in TRACKED_LAGS), -1]] = False
    while len(candidates := np.flatnonzero(droppable)):
        costs = np.abs(values[candidates]) ** 2 / np.abs(inverse[candidates, candidates])
        if error + costs.min() > allowed:
            break
        error += costs.min()
        i = candidates[costs.argmin()]
        column = inverse[:, i] / inverse[i, i]
        values = values - column * values[i]
        inverse -= np.outer(column, inverse[i])
        kept[i] = droppable[i] = False

    values = np.zeros_like(values)  # solved afresh, free of the updates' rounding
    values[kept] = np.linalg.solve(matrix[np.ix_(kept, kept)], projected[kept])
    left = w - columns @ values
    return _bank(terms, values, np.vdot(left, metric @ left).real)


def _bank(terms: list[_Term], values: np.ndarray, error: float) -> FirBank:
    mixes = np.zeros((len(terms), len(BRANCHES)), complex)
    taps = np.zeros((len(terms), 2 * MAX_LAG + 1), complex)
    for i, (term, h) in enumerate(zip(terms, _split(values, _tap_counts(terms)), strict=True)):
        first = MAX_LAG + BRANCHES[term.branches[0]].first_lag
        mixes[i, term.branches] = term.mix
        taps[i, first : first + len(h)] = h
    return FirBank(mixes, taps, complex(values[-1]), float(error))
