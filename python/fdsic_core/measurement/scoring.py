"""How cancellation is scored on a capture, and the tuned classical baseline it is compared with.

Calibrate on N consecutive samples, at 16 places spread evenly over the first 80 %. Score on the
last 20 %, less its final 64 samples: the variance of rx (DC is not counted as cancelled power)
over the mean residual power of all 16. "Whole" is one interval over the first 80 %.
"""

import itertools
from collections.abc import Callable

import numpy as np

from fdsic_core.errors import InputError
from fdsic_core.filters.echoes import BEFORE
from fdsic_core.filters.filter import Calibrator, Filter, NoFilterError
from fdsic_core.filters.window import cut_window, estimate_alpha
from fdsic_core.measurement.power import cancellation_db, cancellation_from_powers_db
from fdsic_core.paper.polynomial import MemoryPolynomial

INTERVALS = 16
EDGE = 64  # samples at each end of a capture whose tx neighbours were not recorded

# (aligned tx, rx, start, length) → the residual over `scored(len(rx))`
Canceller = Callable[[np.ndarray, np.ndarray, int, int], np.ndarray]


def scored(samples: int) -> slice:
    return slice(int(0.8 * samples), samples - EDGE)


def intervals(samples: int, length: int | None) -> list[tuple[int, int]]:
    """The (start, length) of each calibration. A length of None is "whole"."""
    end = scored(samples).start
    if samples <= 10 * EDGE or not 0 < (1 if length is None else length) <= end - EDGE:
        raise InputError(f"a capture of {samples} samples is too short to score that calibration")
    if length is None:
        return [(0, end)]
    return [(int(start), length) for start in np.linspace(EDGE, end - length, INTERVALS)]


def score(cancel: Canceller, tx: np.ndarray, rx: np.ndarray, length: int | None) -> float:
    """Cancellation in dB, from calibrations of `length` samples."""
    residuals = [cancel(tx, rx, *interval) for interval in intervals(len(rx), length)]
    return cancellation_db(rx[scored(len(rx))], np.array(residuals))


def residual(fitted: Filter, tx: np.ndarray, rx: np.ndarray) -> np.ndarray:
    span = scored(len(rx))
    history = min(BEFORE, span.start)
    return rx[span] - fitted.predict(tx[span.start - history :])[history:-EDGE]


def cold(calibrator: Calibrator) -> Canceller:
    """A calibrator that starts afresh each time. Where it gives no filter, rx passes."""

    def cancel(tx: np.ndarray, rx: np.ndarray, start: int, length: int) -> np.ndarray:
        calibrator.forget()
        try:
            return residual(calibrator.calibrate(cut_window(tx, rx, start, length)), tx, rx)
        except NoFilterError:
            return rx[scored(len(rx))]

    return cancel


def tuned_baseline(tx: np.ndarray, rx: np.ndarray, length: int | None) -> float:
    """A widely-linear memory polynomial with DC, warm-started at α̂, in dB.

    Its order, memory, ridge and input scale are the best on the scored samples, so no user could
    tune it better. This is also what RLS holds after the same samples.
    """
    x, y = (v.astype(complex) / np.sqrt(np.var(v.astype(complex))) for v in (tx, rx))
    starts = itertools.product((1 / 2, 1 / 4), (False, True))
    return max(_best_ridge(level * x, y, length, joint) for level, joint in starts)


def _best_ridge(x: np.ndarray, y: np.ndarray, length: int | None, joint: bool) -> float:
    full = MemoryPolynomial(order=7, taps=21, first_lag=-10, conjugate=True, dc=True)
    span = scored(len(y))
    test = full.features(x, np.arange(span.start, span.stop))
    test_gram, test_cross = test.conj().T @ test, test.conj().T @ y[span]
    normal = []
    for start, count in intervals(len(y), length):
        at = np.arange(max(start, EDGE), start + count)
        features = full.features(x, at)
        # With a strong receiver DC, α̂ is far better for being estimated jointly with it.
        centred = (x[at] - x[at].mean(), y[at] - y[at].mean()) if joint else (x[at], y[at])
        alpha = estimate_alpha(*centred, float(np.var(x)))
        anchor = alpha * full.identity()
        anchor[-1] = joint * np.mean(y[at] - alpha * x[at])
        adjoint = features.conj().T
        normal.append((adjoint @ features, adjoint @ (y[at] - features @ anchor), anchor))
    grams, crosses, anchors = map(np.stack, zip(*normal, strict=True))

    mirrored, order, lag = np.indices((2, 4, 21)).reshape(3, -1)
    ridges = np.logspace(-8, 1, 19)
    best = np.inf
    for orders, reach, images in itertools.product(range(1, 5), (0, 1, 2, 3, 5, 7, 10), (0, 1, 4)):
        wanted = (order < np.where(mirrored, min(images, orders), orders)) & (
            abs(lag - 10) <= reach
        )
        used = np.flatnonzero(np.append(wanted, True))
        values, vectors = np.linalg.eigh(grams[:, used[:, None], used])
        along = np.einsum("bji,bj->bi", vectors.conj(), crosses[:, used])
        fits = anchors[:, used, None] + vectors @ (along[..., None] / (values[..., None] + ridges))
        pull = test_gram[np.ix_(used, used)] @ fits - 2 * test_cross[used, None]
        best = min(best, np.sum(fits.conj() * pull, axis=1).real.mean(axis=0).min())
    left = (np.vdot(y[span], y[span]).real + best) / len(test)
    return cancellation_from_powers_db(float(np.var(y[span])), left)
