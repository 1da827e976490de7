"""Rounds of solve → tokens → transformer → new prior, for numpy and torch alike.

A cold start has two to four rounds. With a remembered radio two more follow, on the same atoms and
the same transformer, in which the variances say how far each part has moved since.
"""

import itertools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from array_api_compat import array_namespace

from fdsic_core.filters.basis import Array
from fdsic_core.prior import encoding
from fdsic_core.prior.atoms import AMPLIFIER_TERMS, Atoms, Factors
from fdsic_core.prior.context import Context
from fdsic_core.prior.memory import Belief, marginalise
from fdsic_core.prior.solve import Solution, apply, apply_adjoint, host, solve

COLD, WARM = (0, 1, 2, 3), (4, 5)
STAGES = len(COLD + WARM)
VERY_FEW, FEW = 64, 100  # samples. With more, a further round costs more time and gains less.
OUTPUTS = 7  # of each token
LOG_VARIANCE_LIMITS = (-32.0, 12.0)
LOG_NOISE_FLOOR = -21.0

_THIRD_ORDER = np.eye(AMPLIFIER_TERMS, dtype=complex)[1]


class Tables(NamedTuple):
    """What a model has learned besides its transformer, in float64."""

    log_variance: Array  # (STAGES, atoms + 1)
    amplifier_modes: Array  # (STAGES, AMPLIFIER_TERMS, AMPLIFIER_TERMS)
    compression: Array  # (STAGES,) the mean of the third-order term, in hundredths
    half_share: Array  # (STAGES,)


class Linearised(NamedTuple):
    """A round's prior mean and atoms, and the radio that they are built about."""

    point: Factors
    mean: Array
    directions: Array


class Network(NamedTuple):
    atoms: Atoms
    tables: Tables
    read: Callable[[dict[str, np.ndarray]], Array]  # → (batch, tokens, OUTPUTS) float64
    adapts: bool = True  # False keeps the prior fixed, and infers only the noise level
    opening: Linearised | None = None  # `first_prior` for one window, once training is over


class Estimate(NamedTuple):
    """The last round's result, in the context's scale."""

    thetas: list[Array]  # from each round
    solution: Solution
    atoms: Array
    log_variances: list[Array]  # the prior of each round
    log_residual: Array  # expected on new samples, noise included
    log_misfit: Array  # the part of it that is not noise
    log_noise: np.ndarray
    preference: Array  # log odds that a warm estimate is better than the cold one


class ColdScore(NamedTuple):
    """What a warm start is measured against: (batch,) each."""

    log_noise: np.ndarray
    log_residual: np.ndarray
    log_evidence: np.ndarray

    @classmethod
    def of(cls, cold: Estimate) -> "ColdScore":
        return cls(cold.log_noise, host(cold.log_residual), cold.solution.log_evidence)


def cold_start(
    network: Network,
    context: Context,
    needs_middle_round: Callable[[Factors], bool] = lambda _: False,
    is_finished: Callable[[Array, int], bool] = lambda *_: True,
) -> Estimate:
    """A batch takes a fixed number of rounds. One window may be given more where it needs them.

    `needs_middle_round` is asked after the first of only two. After the last, plain evidence
    updates follow until `is_finished(θ, updates so far)`.
    """
    atoms, tables = network.atoms, network.tables
    xp, batch, size = array_namespace(tables.log_variance), len(context.scale), atoms.shape.size
    point, mean, directions = network.opening or first_prior(network, batch)
    dc_only = np.arange(atoms.variances) == size - 1
    dc = xp.asarray(np.log1p(100 * abs(context.dc[:, None]) ** 2) * dc_only)
    log_variance = tables.log_variance[0] + dc
    thetas, priors = [], []
    count = context.data.samples[0]
    stages = (*COLD[: 1 + int(count <= FEW) + int(count <= VERY_FEW)], COLD[-1])
    for index in itertools.count(1):
        stage = stages[min(index, len(stages)) - 1]
        solution = solve(context.data, mean, directions, log_variance)
        thetas.append(solution.theta)
        priors.append(log_variance)
        point = atoms.decompose(solution.theta, point.half_share)
        stats = encoding.observe(solution, host(log_variance), context.data.samples)
        out = network.read(encoding.encode(atoms, stage, context, stats, solution.theta, point))
        if index == 1 and len(stages) == 2 and needs_middle_round(point):
            stages = (*COLD[:2], COLD[-1])
        if index < len(stages):
            log_variance = _revise(network, tables.log_variance[stages[index]] + dc, stats, out)
            expected, share = _expect(network, stages[index], point, out)
            point = point._replace(half_share=share)
        elif is_finished(thetas[-1], index - len(stages)):
            break
        else:
            log_variance = _revise(network, tables.log_variance[stage] + dc, stats, 0 * out)
        following = stages[min(index, len(stages) - 1)]
        point, mean, directions = _linearise(network, following, point, expected)
    return _conclude(thetas, solution, directions, priors, stats, out, np.zeros(batch))


def first_prior(network: Network, batch: int) -> Linearised:
    """A single tap and the usual compression, whatever the window holds."""
    tables, reach = network.tables, network.atoms.shape.linear_reach
    xp = array_namespace(tables.log_variance)
    one = xp.ones(batch, dtype=xp.float64)
    channel = xp.asarray(np.tile(np.arange(-reach, reach + 1) == 0, (batch, 1)) + 0j)
    expected = 0.01 * tables.compression[0] * one[:, None] * xp.asarray(_THIRD_ORDER)
    point = Factors(channel, expected, tables.half_share[0] * one)
    return _linearise(network, COLD[0], point, expected)


def _linearise(network: Network, stage: int, point: Factors, expected: Array) -> Linearised:
    atoms = network.atoms
    anchor = atoms.through_channel(point, 1.0, point.amplifier)
    directions = atoms.build(point, anchor, network.tables.amplifier_modes[stage] + 0j)
    # Gauss-Newton: a ⊗ h ≈ a₀ ⊗ h + (a − a₀) ⊗ h₀, and the echo atoms span the first term.
    mean = atoms.through_channel(point, 0.0, expected - point.amplifier)
    return Linearised(point, mean, directions)


def warm_start(network: Network, context: Context, old: Belief, cold: ColdScore) -> Estimate:
    """θ = old θ + its error + a change. `old` is in the context's scale."""
    atoms, tables, count = network.atoms, network.tables, context.data.samples
    xp = array_namespace(tables.log_variance)
    trust = count / (count + 64)
    log_noise = trust * cold.log_noise + (1 - trust) * np.log(old.noise)
    data, roots, log_det = marginalise(context.data, old, np.exp(log_noise))
    offset = np.repeat((log_noise - np.log(count))[:, None], atoms.variances, axis=1)
    offset[:, -1] = log_noise
    first = offset.copy()
    first[:, atoms.jumps] = 0  # other changes start at the least that could be seen
    log_variance = tables.log_variance[WARM[0]] + xp.asarray(first)
    start, roots = xp.asarray(old.theta), xp.asarray(roots)
    point = atoms.decompose(start, tables.half_share[WARM[0]] * xp.asarray(np.ones(len(count))))
    without_dc = start * xp.asarray(np.arange(atoms.shape.size) < atoms.shape.size - 1)
    directions = atoms.build(point, without_dc, tables.amplifier_modes[WARM[0]] + 0j)
    thetas, priors = [], []
    for stage in WARM:
        solution = solve(data, xp.zeros_like(start), directions, log_variance)
        priors.append(log_variance)
        moved = start + solution.theta
        thetas.append(moved + apply_adjoint(roots, apply(roots, context.data.misfit(moved)[0])))
        stats = encoding.observe(solution, host(log_variance), count)
        odds = np.arcsinh(solution.log_evidence - log_det - cold.log_evidence)
        levels = np.stack([np.log(old.noise), cold.log_residual, stats.log_noise], axis=1)
        past = np.column_stack(
            [odds / 3, np.arcsinh(levels - log_noise[:, None]), np.log1p(abs(log_det)) - 3]
        )
        out = network.read(encoding.encode(atoms, stage, context, stats, thetas[-1], point, past))
        if stage != WARM[-1]:
            base = tables.log_variance[stage + 1] + xp.asarray(offset)
            log_variance = _revise(network._replace(adapts=True), base, stats, out)
    return _conclude(thetas, solution, directions, priors, stats, out, odds)


def _revise(network: Network, base: Array, stats: encoding.Statistics, out: Array) -> Array:
    """The next log variances: MacKay's evidence update, corrected by the transformer.

    The update alone lets enough data overrule any prior, at lengths that training never saw.
    """
    xp, atoms = array_namespace(base), network.atoms
    distance = np.log1p(np.abs(atoms.lag_of))
    distance -= (distance @ atoms.members / atoms.members.sum(0))[atoms.token_of]
    is_noise = np.arange(atoms.variances) == atoms.variances - 1
    energy = (xp.asarray(stats.energy) * xp.exp(-base)) @ xp.asarray(atoms.members)
    update = xp.log((energy + 0.5) / xp.asarray(stats.learned @ atoms.members + 0.5))
    index = xp.asarray(atoms.token_of)
    level = ((1 + out[..., 1] / 2) * update + 3 * out[..., 0])[:, index]
    own = xp.asarray(stats.log_second_moment) - base
    change = level + out[:, index, 2] * xp.asarray(distance) + out[:, index, 3] * own / 2
    if not network.adapts:
        change = change * xp.asarray(is_noise)
    floor = np.where(is_noise, LOG_NOISE_FLOOR, LOG_VARIANCE_LIMITS[0])
    ceiling = np.full(atoms.variances, LOG_VARIANCE_LIMITS[1])
    return xp.minimum(xp.maximum(base + change, xp.asarray(floor)), xp.asarray(ceiling))


def _expect(network: Network, stage: int, point: Factors, out: Array) -> tuple[Array, Array]:
    """The prior mean of the amplifier, and its share on the half-sample branches.

    Only the third order has a mean. Means for the higher orders helped on simulated amplifiers,
    whose curves they had learned, and cost more than 1 dB on a real one.
    """
    xp, atoms = array_namespace(out), network.atoms
    out = out * float(network.adapts)
    said = out[:, int(atoms.token_of[atoms.span["amplifier"]][1]), None]
    third_order = xp.asarray(host(point.amplifier[:, 1:2]))
    mean = (
        0.01 * (network.tables.compression[stage] + said[..., 4]) + 0.3 * said[..., 5] * third_order
    )
    share = (
        network.tables.half_share[stage]
        + 0.3 * out[:, int(atoms.token_of[atoms.span["aliasing"].start]), 4]
    )
    return mean * xp.asarray(_THIRD_ORDER), share


def _conclude(
    thetas: list[Array],
    solution: Solution,
    directions: Array,
    priors: list[Array],
    stats: encoding.Statistics,
    out: Array,
    odds: np.ndarray,
) -> Estimate:
    xp = array_namespace(out)
    fitted = solution.learned.sum(axis=1) / stats.samples
    # A long window measures its own residual; the transformer corrects only short ones.
    correction = 2 * out[:, -1, 4:6] * xp.asarray(np.minimum(1, 512 / stats.samples))[:, None]
    log_residual = xp.asarray(stats.log_noise + np.log1p(fitted)) + correction[:, 0]
    log_misfit = xp.asarray(stats.log_noise + np.log(fitted)) + correction[:, 1]
    preference = xp.asarray(odds) + 4 * out[:, -1, 6]
    levels = (log_residual, log_misfit, stats.log_noise)
    return Estimate(thetas, solution, directions, priors, *levels, preference)
