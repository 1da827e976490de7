"""Which rounds a window gets at run time, and whether its warm or its cold start is kept."""

import contextlib
from typing import NamedTuple

import numpy as np

from fdsic_core.filters.filter import NoFilterError
from fdsic_core.prior.atoms import Factors
from fdsic_core.prior.checks import require_confidence
from fdsic_core.prior.context import Context
from fdsic_core.prior.memory import Belief
from fdsic_core.prior.rounds import VERY_FEW, ColdScore, Estimate, Network, cold_start, warm_start
from fdsic_core.prior.solve import cholesky

EXTRA_ROUNDS = 3  # at most, for a long window from a radio unlike any in training
SMALL_CHANGE = 8  # degrees of freedom. A jump in gain, delay and DC takes three.


class LeastSquares(NamedTuple):
    """How well least squares fits one long window: a check that the prior gives way to data."""

    noise: float
    residual: float  # the most energy that a fit as good as that leaves

    @classmethod
    def of(cls, context: Context) -> "LeastSquares":
        samples, size = float(context.data.samples[0]), context.data.matrix.shape[-1] - 1
        gram = context.data.matrix[0].copy().T
        gram[np.diag_indices(size + 1)] += 1e-10 * samples
        least = abs(cholesky(gram)[0][-1, -1]) ** 2
        noise = least / (samples - size)
        # Least squares also fits the noise, and an error 60 dB down is too small to matter.
        fitted = size * noise * (1.25 + size / samples)
        return cls(noise, least + fitted + min(0.02 * least, 1e-6 * samples))

    def is_met(self, context: Context, theta: np.ndarray) -> bool:
        return bool(context.data.misfit(theta)[1][0] < self.residual)


def infer(
    network: Network, context: Context, old: Belief | None, long: bool
) -> tuple[Estimate, Belief | None]:
    """The estimate of one window, and `old` if it started from that."""
    shape = network.atoms.shape
    reference = LeastSquares.of(context) if context.data.samples[0] >= 2 * shape.size else None

    def checked(estimate: Estimate, start: Belief | None) -> tuple[Estimate, Belief | None]:
        require_confidence(shape, context, estimate, start is not None)
        return estimate, start

    def is_finished(theta: np.ndarray, extra: int) -> bool:
        if not reference or not network.adapts or extra == EXTRA_ROUNDS:
            return True
        return reference.is_met(context, theta)

    # A memory that cannot be reconciled with the window leaves the cold start standing.
    if old:
        with contextlib.suppress(np.linalg.LinAlgError, NoFilterError):
            if warm := _refresh(network, context, old, reference, long):
                return checked(warm, old)
    cold = cold_start(network, context, _is_dispersive, is_finished)
    if old:
        with contextlib.suppress(np.linalg.LinAlgError):
            warm = warm_start(network, context, old, ColdScore.of(cold))
            if warm.preference[0] > 0:
                return checked(warm, old)
    return checked(cold, None)


def _refresh(
    network: Network, context: Context, old: Belief, reference: LeastSquares | None, long: bool
) -> Estimate | None:
    """A warm start alone, if it leaves nothing of one window but noise.

    No cold start could then be much better, and the routine refresh is spared its cost. A long
    window measures its own noise by least squares; a short one must show the remembered level,
    after a change so small that it cannot have been fitted to the noise.
    """
    samples = context.data.samples
    # Almost any change can be fitted to very few samples, or to few that are independent.
    if samples[0] < VERY_FEW or (long and not reference):
        return None
    # The price is the evidence that a cold start pays for the coefficients it has to learn.
    if reference and long:
        log_noise, slack, freedom = np.log([reference.noise]), np.inf, np.inf
        price = network.atoms.shape.size + 80 * np.log1p(1e-4 * samples / reference.noise)
    else:
        log_noise, slack, freedom = np.log(old.noise), 0.2 + 3 / np.sqrt(samples), SMALL_CHANGE
        price = 60 + 2 * np.sqrt(samples)  # and what a window's own noise adds by chance
    guess = ColdScore(log_noise, log_noise, -samples * (log_noise + 1) - price)
    warm = warm_start(network, context, old, guess)
    small = warm.solution.learned.sum() < freedom
    fits = small and abs(warm.log_noise - log_noise) < slack and warm.preference > 0
    return (
        warm if fits and (reference is None or reference.is_met(context, warm.thetas[-1])) else None
    )


def _is_dispersive(point: Factors) -> bool:
    """The first round's atoms are built about a single tap, which is wrong for such a channel."""
    power, centre = abs(point.channel[0]) ** 2, point.channel.shape[1] // 2
    return bool(power[centre - 1 : centre + 2].sum() < 0.88 * power.sum())
