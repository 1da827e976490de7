"""With tracking off nothing watches the residual, so no filter that could do harm may leave."""

import math

import numpy as np

from fdsic_core.filters import basis
from fdsic_core.filters.filter import NoFilterError
from fdsic_core.filters.shape import Shape
from fdsic_core.prior import coordinates as co
from fdsic_core.prior import rounds
from fdsic_core.prior.context import Context
from fdsic_core.prior.screening import Screened

LONG = 256  # samples that are enough to stand for those that follow
IDLE = 0.02  # tx below this share of its usual power is a gap between bursts
WORST_MISFIT = 0.25  # of the predicted interference; a filter less sure than this is withheld
LEAST_EVIDENCE = 10.0  # log odds of the fit against "rx has nothing to do with tx"
CHANCE = 1e-4  # below which a plain correlation proves that rx follows tx
OVERDRIVE_SWING = 0.4  # how far the gain may move between usual tx levels and far higher ones
OVERDRIVE_COST = 0.1  # the share of the expected misfit that may be spent on holding it there


def require_activity(screened: Screened) -> None:
    centre = screened.shape.centre
    if screened.is_gram:
        level = screened.data[centre, centre].real / screened.count
    else:
        power = abs(screened.data[centre].astype(complex)) ** 2
        level = power.mean()
        if len(power) >= 16 and power.sum() ** 2 < 3 * np.sum(power**2):
            raise NoFilterError("the calibration caught only the edge of a tx burst")
    if level < (IDLE if screened.count < LONG else 1e-4):
        raise NoFilterError("tx is idle during the calibration")


def require_confidence(
    shape: Shape, context: Context, estimate: rounds.Estimate, warm: bool
) -> None:
    count = float(context.data.samples[0])
    theta = estimate.thetas[-1][0]
    # DC, rx and the prediction without DC, as combinations of the columns.
    picks = np.zeros((len(theta) + 1, 4), complex)
    picks[-2, 0], picks[-1, 1], picks[:-2, 2], picks[shape.centre, 3] = 1, 1, theta[:-1], 1
    product = context.data.matrix[0] @ picks
    moments = (picks if context.data.is_gram else product).conj().T @ product / count
    power = moments.diagonal().real
    variance = np.maximum(power - abs(moments[0]) ** 2, 1e-30)
    idle = power[3] < IDLE
    # A filter is a gain while its error is less than the interference. The margin is for an rx
    # that only seems to follow tx, so it is needless where that is beyond chance.
    proved = _chance_of_match(*context.examples[0][:, [shape.centre, -1]].T) < CHANCE
    worst = 0.01 if idle else 1.0 if proved else WORST_MISFIT
    sure = np.exp(estimate.log_misfit[0]) < worst * power[2]
    if sure and count >= 8 and not warm and not proved:
        unrelated = -(count - 1) * (np.log(variance[1]) + 1) - math.log(count)
        sure = estimate.solution.log_evidence[0] - unrelated > min(LEAST_EVIDENCE, count - 6)
    if not sure or not np.isfinite([*theta, np.exp(estimate.log_residual[0])]).all():
        raise NoFilterError(
            "tx is idle during the calibration"
            if idle
            else "too little of rx follows tx: they are unrelated or misaligned, "
            "or the calibration is too short for this much noise"
        )


def _chance_of_match(tx: np.ndarray, rx: np.ndarray) -> float:
    """That an unrelated rx would correlate with these examples of tx as well as this."""
    tx, rx = (v - v.mean() for v in (tx, rx))
    count, energy = len(tx), np.vdot(tx, tx).real * np.vdot(rx, rx).real + 1e-300

    def overlap(a: np.ndarray, b: np.ndarray) -> float:
        return max(count * float(abs(a) ** 2 @ abs(b) ** 2) / energy, 1)

    # Examples count for less where both signals keep to the same times, the same frequencies, or
    # one line in the plane.
    spectra = (np.fft.fft(v, norm="ortho") for v in (tx, rx))
    alike = overlap(tx, rx) * overlap(*spectra) * (1 + abs(tx @ tx) * abs(rx @ rx) / energy)
    return max(1 - abs(np.vdot(tx, rx)) ** 2 / energy, 0) ** max(count / alike - 2, 0)


def limit_overdrive(shape: Shape, estimate: rounds.Estimate) -> np.ndarray:
    """Keep the filter near its linear part at tx levels far above any seen so far.

    A capture may begin in a gap, whose level is then taken for tx's usual one. The highest order
    is all but invisible at that level and dominates far above it, so a tiny change is enough.
    """
    theta = estimate.thetas[-1][0]
    taps = np.hstack([shape.taps(basis.WHOLE), shape.taps(basis.HALF)])  # (orders, taps)
    gains = co.orthonormaliser()[1:].sum(axis=1)  # of each order far above tx_power, at u = 1
    overdriven = gains @ theta[taps]
    swing = np.linalg.norm(overdriven.reshape(2, -1), axis=1).sum()
    linear = theta[shape.taps(basis.LINEAR)]
    excess = 1 - OVERDRIVE_SWING * np.linalg.norm(linear) / (swing + 1e-30)
    if excess <= 0:
        return theta
    change = np.outer(gains / np.sum(gains**2), excess * overdriven)
    affordable = math.sqrt(OVERDRIVE_COST * math.exp(estimate.log_misfit[0]))
    limited = theta.copy()
    limited[taps] -= change * min(1, affordable / np.linalg.norm(change))
    return limited
