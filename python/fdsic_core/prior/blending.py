"""Joins a room's estimate with the short filter, which knows more about real amplifiers.

The short filter is fitted to rx less the far echoes. That leaves two estimates of the near ones.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from fdsic_core.filters import basis
from fdsic_core.filters.echoes import Echoes
from fdsic_core.filters.filter import Filter
from fdsic_core.filters.shape import DEFAULT_SHAPE
from fdsic_core.filters.window import Window
from fdsic_core.prior import gram
from fdsic_core.prior.room_finder import CHANCE, Fit, Share, heard

LONG = 1024  # samples, from which the short filter measures its residual closely
SLIGHT = 0.05  # a smaller weight is not worth running a filter for
HIGHEST_LEVERAGE = 0.9


def alone(fit: Fit, share: Share) -> Filter:
    """A filter whose short part is only DC."""
    coefficients = np.zeros(DEFAULT_SHAPE.size, complex)
    coefficients[-1] = share.dc
    return Filter(
        coefficients,
        share.whole.tx_power,
        fit.residual,
        expected_error=min(share.error, fit.residual),
        echoes=share.whole,
    )


def without(window: Window, echoes: Echoes | None) -> Window:
    if echoes is None:
        return window
    return replace(window, rx=window.rx - heard(echoes, window) / np.complex64(window.alpha))


@np.errstate(all="ignore")
def prediction(f: Filter, window: Window, start: int = 0, stop: int | None = None) -> np.ndarray:
    """Of those rows of the window, in the stream's own units."""
    stop, margin = len(window.rx) if stop is None else stop, f.shape.margin
    out = np.full(stop - start, f.coefficients[-1], complex)
    if f.coefficients[:-1].any():
        x = window.with_margin(margin).tx[start : stop + 2 * margin] / np.float32(f.tx_power**0.5)
        x[~(abs(x) < 1e3)] = 0  # those rows are not used
        signals = basis.signals(x + np.complex64(f.image) * x.conj())
        out += gram.predict(f.shape, signals, f.coefficients.astype(np.complex64))
    return out + heard(f.echoes, window, start, stop) if f.echoes else out


def blend(short: Filter, leverage: float, fit: Fit, share: Share, window: Window) -> Filter:
    """The weighted mean of the two that generalised cross-validation prefers.

    `leverage` is the degrees of freedom that the short filter took from each sample.
    """
    short, room = replace(short, echoes=share.far), alone(fit, share)
    room_leverage = fit.leverage
    if len(window.rx) >= LONG:
        if 2 * short.predicted_residual < fit.residual:
            return short  # it has taken out a frequency offset, which these rows still hold
        # A remote signal leads the search astray, by more than its degrees of freedom tell.
        room_leverage = max(room_leverage, share.error / fit.residual)
    first, last = fit.rows[0], fit.rows[-1] + 1
    rx = window.rx[fit.rows] * window.alpha
    ours, theirs = (
        (rx - prediction(f, window, first, last)[fit.rows - first]) / (1 - min(h, HIGHEST_LEVERAGE))
        for f, h in ((short, leverage), (room, room_leverage))
    )
    if fit.is_doubted and np.sum(abs(theirs) ** 2) < (len(rx) + CHANCE) * np.mean(abs(ours) ** 2):
        return room
    weight = np.vdot(ours - theirs, ours).real / np.vdot(ours - theirs, ours - theirs).real
    if not weight > SLIGHT:
        return short
    if weight > 1 - SLIGHT:
        return room
    means: dict[str, Any] = {
        name: (1 - weight) * getattr(short, name) + weight * getattr(room, name)
        for name in ("predicted_residual", "expected_error")
    }
    coefficients = (1 - weight) * short.coefficients
    coefficients[-1] += weight * share.dc
    taps = weight * share.whole.taps + (1 - weight) * (share.far.taps if share.far else 0)
    return replace(
        short, coefficients=coefficients, echoes=replace(share.whole, taps=taps), **means
    )
