"""The modulator's I/Q image, which passes through the amplifier with the signal.

The x* branch removes the image's linear part wherever it arises, but not the distortion that it
causes. So the basis is built on z = tx + gain·conj(tx). A receiver's image looks the same in the
linear part and must not move that gain, which is why each change must be shown to improve a fit.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fdsic_core.filters import basis
from fdsic_core.filters.shape import Shape
from fdsic_core.prior.memory import Belief
from fdsic_core.prior.screening import Screened

SHORTEST = 2000  # samples
FAINTEST = 3e-5  # the power of an image whose distortion is worth a second fit
LARGEST = 0.3


class Image(NamedTuple):
    gain: complex = 0j
    ignored: complex = 0j  # what the x* branch held when a fit last showed it best left there
    resolution: float = np.inf  # that fit's noise power over its length; 0 if it left no doubt


def reconsider(
    image: Image, theta: np.ndarray, screened: Screened, screen: Callable[[complex], Screened]
) -> tuple[Image, Screened]:
    """The image to go on with, and the window under it. A steady radio costs no further work."""
    if screened.count < SHORTEST:
        return image, screened
    own, under = _taps(screened.shape)
    metric = screened.data[np.ix_(own, own)] @ theta[under]
    leftover = complex(np.vdot(metric, theta[own]) / (np.vdot(metric, theta[under]) + 1e-30))
    noise = screened.rough_misfit * screened.colour / screened.count
    moved = abs(leftover - image.ignored) ** 2 > max(FAINTEST, 25 * noise)
    sharper = 30 * noise < image.resolution
    options = []
    if abs(leftover) ** 2 > max(FAINTEST, 25 * noise) and (moved or sharper):
        options.append(image.gain + leftover)
    if image.gain and sharper:
        options.append(0j)
    if not (options := [gain for gain in options if abs(gain) < LARGEST]):
        return image, screened

    best, gain, decisive = screened, image.gain, True
    for option in options:
        trial = screen(option)
        decisive &= abs(trial.rough_misfit - best.rough_misfit) > 25 * noise
        # Where the fits cannot tell, the image is taken to be the modulator's, as most are.
        allowance = 5 * noise if option else -5 * noise
        if trial.rough_misfit < best.rough_misfit + allowance:
            best, gain = trial, option
    return Image(gain, leftover + image.gain - gain, 0.0 if decisive else noise), best


def rebase(shape: Shape, belief: Belief, step: complex) -> Belief:
    """The same radio, to first order, once the image's gain has moved by `step`."""
    theta, (own, under) = belief.theta.copy(), _taps(shape)
    theta[:, own] -= step * theta[:, under]
    return belief._replace(theta=theta)


def _taps(shape: Shape) -> tuple[np.ndarray, np.ndarray]:
    """The image's taps, and the linear taps at the same lags."""
    return shape.taps(basis.IMAGE), shape.centre + shape.lags[shape.taps(basis.IMAGE)]
