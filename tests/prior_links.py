"""Simulated links, and the shipped calibrator's depth on them."""

import copy
import functools

from fdsic_core.filters.echoes import AFTER, BEFORE
from fdsic_core.filters.shape import DEFAULT_SHAPE
from fdsic_core.filters.window import cut_window
from fdsic_core.link import Link, power_db, simulate
from fdsic_core.prior import PriorCalibrator

MARGIN = DEFAULT_SHAPE.margin
DELAY = 137
LATE = slice(36_000, 39_800)


@functools.cache
def link(samples=40_000, **settings):
    """Aligned tx, rx, and the interference in rx."""
    made = simulate(Link(**settings), samples + DELAY)
    return made.tx[:samples], made.rx[DELAY:], made.interference[DELAY:]


@functools.cache
def shipped():
    return PriorCalibrator()


def fresh():
    return copy.copy(shipped())


def fit(tx, rx, start, length, calibrator=None):
    return (calibrator or fresh()).calibrate(cut_window(tx, rx, start, length))


def fit_short(tx, rx, start, length, calibrator=None):
    """The short filter alone, with no room."""
    return (calibrator or fresh()).fit_short(cut_window(tx, rx, start, length))[0]


def left_db(fitted, tx, target, span=LATE):
    predicted = fitted.predict(tx[span.start - BEFORE : span.stop + AFTER])[BEFORE:]
    return power_db(target[span] - predicted[: span.stop - span.start])


def depth(fitted, tx, target, span=LATE):
    return power_db(target[span]) - left_db(fitted, tx, target, span)
