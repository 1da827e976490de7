"""Rounds of solve → tokens → transformer → new prior, for numpy and torch alike.

A cold start has two to four rounds. With a remembered radio two more follow, on the same atoms and
the same transformer, in which the variances say how far each part has moved since.
"""

import itertools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from array_api_compat import array_namespace

from fdsic_core.filters.basis import SIZE, Array
from fdsic_core.prior import atoms, tokens
from fdsic_core.prior import coordinates as co
from fdsic_core.prior.atoms import NOISE, SPAN, TOKEN_OF, Radio
from fdsic_core.prior.context import Context
from fdsic_core.prior.memory import Belief, marginalise
from fdsic_core.prior.solve import Solution, apply, apply_adjoint, cholesky, host, solve

COLD, WARM = (0, 1, 2, 3), (4, 5)
STAGES = len(COLD + WARM)
VERY_FEW, FEW = 64, 100  # samples. With more, a further round costs more time and gains less.
EXTRA_ROUNDS = 3  # at most, for a long window from a radio unlike any in training
SMALL_CHANGE = 8  # degrees of freedom. A jump in gain, delay and DC takes three.
OUTPUTS = 7  # of each token
LOG_VARIANCE_LIMITS = (-32.0, 12.0)
LOG_NOISE_FLOOR = -21.0

_THIRD_ORDER = np.eye(atoms.AMPLIFIER_TERMS, dtype=complex)[1]
_DISTANCE = np.log1p(np.abs(atoms.LAG_OF))
_DISTANCE -= (_DISTANCE @ atoms.MEMBERS / atoms.MEMBERS.sum(0))[TOKEN_OF]
_NOISE_ONLY = np.eye(NOISE + 1)[NOISE]
_DC_ONLY = np.eye(NOISE + 1)[co.DC]
# A jump in these is looked for at any size. Other changes start at the least that could be seen.
JUMPS = np.array([co.DC, SPAN["drift"].start, SPAN["drift"].start + 1])


class Tables(NamedTuple):
    """What a model has learned besides its transformer, in float64."""

    log_variance: Array  # (STAGES, atoms + 1)
    amplifier_modes: Array  # (STAGES, AMPLIFIER_TERMS, AMPLIFIER_TERMS)
    compression: Array  # (STAGES,) the mean of the third-order term, in hundredths
    half_share: Array  # (STAGES,)


class Network(NamedTuple):
    tables: Tables
    read: Callable[[dict[str, np.ndarray]], Array]  # → (batch, TOKENS, OUTPUTS) float64
    adapts: bool = True  # False keeps the prior fixed, and infers only the noise level


class Estimate(NamedTuple):
    """The last round's result, in the context's scale."""

    thetas: list[Array]  # from each round
    solution: Solution
    atoms: Array
    log_variance: Array
    log_residual: Array  # expected on new samples, noise included
    log_misfit: Array  # the part of it that is not noise
    log_noise: np.ndarray
    preference: Array  # log odds that a warm estimate is better than the cold one


class Bar(NamedTuple):
    """How well least squares fits one long window: a check that the prior gives way to data."""

    noise: float
    residual: float  # the most energy that a fit as good as that leaves

    @classmethod
    def of(cls, context: Context) -> "Bar":
        samples = float(context.data.samples[0])
        gram = context.data.matrix[0].T + 1e-10 * samples * np.eye(SIZE + 1, order="F")
        least = abs(cholesky(gram)[0][-1, -1]) ** 2
        noise = least / (samples - SIZE)
        # Least squares also fits the noise, and an error 60 dB down is too small to matter.
        fitted = SIZE * noise * (1.25 + SIZE / samples)
        return cls(noise, least + fitted + min(0.02 * least, 1e-6 * samples))

    def is_met(self, context: Context, theta: np.ndarray) -> bool:
        return bool(context.data.misfit(theta)[1][0] < self.residual)


class Rival(NamedTuple):
    """What a warm start is measured against: (batch,) each."""

    log_noise: np.ndarray
    log_residual: np.ndarray
    log_evidence: np.ndarray


def rival(cold: Estimate) -> Rival:
    return Rival(cold.log_noise, host(cold.log_residual), cold.solution.log_evidence)


def refresh(
    network: Network, context: Context, old: Belief, bar: Bar | None, long: bool
) -> Estimate | None:
    """A warm start alone, if it leaves nothing of one window but noise.

    No cold start could then be much better, and the routine refresh is spared its cost. A long
    window measures its own noise by least squares; a short one must show the remembered level,
    after a change so small that it cannot have been fitted to the noise.
    """
    samples = context.data.samples
    # Almost any change can be fitted to very few samples, or to few that are independent.
    if samples[0] < VERY_FEW or (long and not bar):
        return None
    # The price is the evidence that a cold start pays for the coefficients it has to learn.
    if bar and long:
        log_noise, slack, freedom = np.log([bar.noise]), np.inf, np.inf
        price = SIZE + 80 * np.log1p(1e-4 * samples / bar.noise)
    else:
        log_noise, slack, freedom = np.log(old.noise), 0.2 + 3 / np.sqrt(samples), SMALL_CHANGE
        price = 60 + 2 * np.sqrt(samples)  # and what a window's own noise adds by chance
    guess = Rival(log_noise, log_noise, -samples * (log_noise + 1) - price)
    warm = warm_start(network, context, old, guess)
    small = warm.solution.learned.sum() < freedom
    fits = small and abs(warm.log_noise - log_noise) < slack and warm.preference > 0
    return warm if fits and (bar is None or bar.is_met(context, warm.thetas[-1])) else None


def cold_start(
    network: Network, context: Context, thorough: bool = False, bar: Bar | None = None
) -> Estimate:
    """A batch takes a fixed number of rounds. One window may be given more where it needs them.

    `thorough` adds a round for a dispersive channel, about which the first round's atoms were
    built wrongly. Given a `bar`, plain evidence updates follow until the fit meets it.
    """
    tables = network.tables
    xp = array_namespace(tables.log_variance)
    batch = len(context.scale)
    one = xp.ones(batch, dtype=xp.float64)
    channel = xp.asarray(np.tile(co.LAGS[co.LINEAR] == 0, (batch, 1)) + 0j)
    expected = 0.01 * tables.compression[0] * one[:, None] * xp.asarray(_THIRD_ORDER)
    radio = Radio(channel, expected, tables.half_share[0] * one)
    dc = xp.asarray(np.log1p(100 * abs(context.dc[:, None]) ** 2) * _DC_ONLY)
    log_variance = tables.log_variance[0] + dc
    thetas = []
    count = context.data.samples[0]
    stages = (*COLD[: 1 + int(count <= FEW) + int(count <= VERY_FEW)], COLD[-1])
    for index in itertools.count(1):
        stage = stages[min(index, len(stages)) - 1]
        anchor = atoms.through_channel(radio, 1.0, radio.amplifier)
        directions = _build(tables, stage, radio, anchor)
        # Gauss-Newton: a ⊗ h ≈ a₀ ⊗ h + (a − a₀) ⊗ h₀, and the echo atoms span the first term.
        mean = atoms.through_channel(radio, 0.0, expected - radio.amplifier)
        solution = solve(context.data, mean, directions, log_variance)
        thetas.append(solution.theta)
        radio = atoms.decompose(solution.theta, radio.half_share)
        seen = tokens.observe(solution, host(log_variance), context.data.samples)
        out = network.read(tokens.encode(stage, context, seen, solution.theta, radio))
        if thorough and index == 1 and len(stages) == 2 and _is_dispersive(radio):
            stages = (*COLD[:2], COLD[-1])
        if index < len(stages):
            log_variance = _revise(network, tables.log_variance[stages[index]] + dc, seen, out)
            expected, share = _expect(network, stages[index], radio, out)
            radio = radio._replace(half_share=share)
        elif bar is None or index == len(stages) + EXTRA_ROUNDS or bar.is_met(context, thetas[-1]):
            break
        else:
            log_variance = _revise(network, tables.log_variance[stage] + dc, seen, 0 * out)
    return _conclude(thetas, solution, directions, log_variance, seen, out, np.zeros(batch))


def warm_start(network: Network, context: Context, old: Belief, cold: Rival) -> Estimate:
    """θ = old θ + its error + a change. `old` is in the context's scale."""
    tables, count = network.tables, context.data.samples
    xp = array_namespace(tables.log_variance)
    trust = count / (count + 64)
    log_noise = trust * cold.log_noise + (1 - trust) * np.log(old.noise)
    data, roots, log_det = marginalise(context.data, old, np.exp(log_noise))
    offset = np.repeat((log_noise - np.log(count))[:, None], NOISE + 1, axis=1)
    offset[:, NOISE] = log_noise
    first = offset.copy()
    first[:, JUMPS] = 0
    log_variance = tables.log_variance[WARM[0]] + xp.asarray(first)
    start, roots = xp.asarray(old.theta), xp.asarray(roots)
    radio = atoms.decompose(start, tables.half_share[WARM[0]] * xp.asarray(np.ones(len(count))))
    directions = _build(tables, WARM[0], radio, start * xp.asarray(np.arange(SIZE) != co.DC))
    thetas = []
    for stage in WARM:
        solution = solve(data, xp.zeros_like(start), directions, log_variance)
        moved = start + solution.theta
        thetas.append(moved + apply_adjoint(roots, apply(roots, context.data.misfit(moved)[0])))
        seen = tokens.observe(solution, host(log_variance), count)
        odds = np.arcsinh(solution.log_evidence - log_det - cold.log_evidence)
        levels = np.stack([np.log(old.noise), cold.log_residual, seen.log_noise], axis=1)
        past = np.column_stack(
            [odds / 3, np.arcsinh(levels - log_noise[:, None]), np.log1p(abs(log_det)) - 3]
        )
        out = network.read(tokens.encode(stage, context, seen, thetas[-1], radio, past))
        if stage != WARM[-1]:
            base = tables.log_variance[stage + 1] + xp.asarray(offset)
            log_variance = _revise(network._replace(adapts=True), base, seen, out)
    return _conclude(thetas, solution, directions, log_variance, seen, out, odds)


def _is_dispersive(radio: Radio) -> bool:
    power = abs(radio.channel[0]) ** 2
    return bool(power[co.CENTRE - 1 : co.CENTRE + 2].sum() < 0.88 * power.sum())


def _build(tables: Tables, stage: int, radio: Radio, anchor: Array) -> Array:
    return atoms.build(radio, anchor, tables.amplifier_modes[stage] + 0j)


def _revise(network: Network, base: Array, seen: tokens.Seen, out: Array) -> Array:
    """The next log variances: MacKay's evidence update, corrected by the transformer.

    The update alone lets enough data overrule any prior, at lengths that training never saw.
    """
    xp = array_namespace(base)
    energy = (xp.asarray(seen.energy) * xp.exp(-base)) @ xp.asarray(atoms.MEMBERS)
    update = xp.log((energy + 0.5) / xp.asarray(seen.learned @ atoms.MEMBERS + 0.5))
    index = xp.asarray(TOKEN_OF)
    level = ((1 + out[..., 1] / 2) * update + 3 * out[..., 0])[:, index]
    own = xp.asarray(seen.log_second_moment) - base
    change = level + out[:, index, 2] * xp.asarray(_DISTANCE) + out[:, index, 3] * own / 2
    if not network.adapts:
        change = change * xp.asarray(_NOISE_ONLY)
    floor = np.append(np.full(NOISE, LOG_VARIANCE_LIMITS[0]), LOG_NOISE_FLOOR)
    ceiling = np.full(NOISE + 1, LOG_VARIANCE_LIMITS[1])
    return xp.minimum(xp.maximum(base + change, xp.asarray(floor)), xp.asarray(ceiling))


def _expect(network: Network, stage: int, radio: Radio, out: Array) -> tuple[Array, Array]:
    """The prior mean of the amplifier, and its share on the half-sample branches.

    Only the third order has a mean. Means for the higher orders helped on simulated amplifiers,
    whose curves they had learned, and cost more than 1 dB on a real one.
    """
    xp = array_namespace(out)
    out = out * float(network.adapts)
    said = out[:, int(TOKEN_OF[SPAN["amplifier"]][1]), None]
    third_order = xp.asarray(host(radio.amplifier[:, 1:2]))
    mean = (
        0.01 * (network.tables.compression[stage] + said[..., 4]) + 0.3 * said[..., 5] * third_order
    )
    share = (
        network.tables.half_share[stage] + 0.3 * out[:, int(TOKEN_OF[SPAN["aliasing"].start]), 4]
    )
    return mean * xp.asarray(_THIRD_ORDER), share


def _conclude(
    thetas: list[Array],
    solution: Solution,
    directions: Array,
    log_variance: Array,
    seen: tokens.Seen,
    out: Array,
    odds: np.ndarray,
) -> Estimate:
    xp = array_namespace(out)
    fitted = solution.learned.sum(axis=1) / seen.samples
    # A long window measures its own residual; the transformer corrects only short ones.
    correction = 2 * out[:, -1, 4:6] * xp.asarray(np.minimum(1, 512 / seen.samples))[:, None]
    log_residual = xp.asarray(seen.log_noise + np.log1p(fitted)) + correction[:, 0]
    log_misfit = xp.asarray(seen.log_noise + np.log(fitted)) + correction[:, 1]
    preference = xp.asarray(odds) + 4 * out[:, -1, 6]
    levels = (log_residual, log_misfit, seen.log_noise)
    return Estimate(thetas, solution, directions, log_variance, *levels, preference)
