"""The directions that the prior has a variance for, and their grouping into tokens.

The prior is θ = mean + Σ z_j·atom_j with independent Gaussian z_j. Every coordinate is an atom of
its own, so enough data can reach any filter. The other atoms say that a radio is, to first order,
one amplifier followed by one channel: they linearise amplifier ⊗ channel about the last estimate.
"""

from typing import Any, NamedTuple

import numpy as np
from array_api_compat import array_namespace
from scipy import linalg

from fdsic_core.filters.basis import SIZE, Array
from fdsic_core.prior import coordinates as co
from fdsic_core.signals.impairments import windowed_sinc

ECHO_DELAYS = (-3, -2, -1.5, -1, -0.5, -0.25, 0, 0.25, 0.5, 1, 1.5, 2, 2.5, 3, 4, 5)
AMPLIFIER_TERMS = 9  # the image, four amplitude orders, four memory terms
_OWN_LAGS = np.arange(-3, 4)
_LINEAR_BANDS = (-16, -8, -4, -1, 2, 5, 9, 13, 17, 25)  # the first lag of each but the lowest


def _lay_out(**sizes: int) -> dict[str, slice]:
    ends = SIZE + np.cumsum(list(sizes.values()))
    return {name: slice(int(e - sizes[name]), int(e)) for name, e in zip(sizes, ends, strict=True)}


SPAN = _lay_out(
    echo=len(ECHO_DELAYS),  # a path that the whole amplifier output takes
    amplifier=AMPLIFIER_TERMS,  # one more term of the amplifier, through the whole channel
    aliasing=1,  # distortion moves between the whole-sample and half-sample branches
    skew=3,  # distortion is delayed or filtered against the linear path
    own=len(_OWN_LAGS),  # distortion has a tap that the linear path lacks
    drift=3,  # gain, delay and curvature of the whole filter
    noise=1,  # no atom, but it has a variance and a token like one
)
NOISE = SPAN["noise"].start
LAG_OF = np.zeros(NOISE + 1)
LAG_OF[:SIZE], LAG_OF[SPAN["own"]] = co.LAGS, _OWN_LAGS
LAG_OF[np.concatenate(co.HALF)] -= 0.5


def _tokens() -> np.ndarray:
    label = np.arange(NOISE + 1)
    bands = np.digitize(co.LAGS[co.LINEAR], _LINEAR_BANDS)
    label[co.LINEAR] = bands
    for taps in co.TAPS[1:]:
        label[taps] = taps[0]
    label[np.concatenate(co.HALF)] = label[np.concatenate(co.WHOLE)]
    label[SPAN["own"]] = SPAN["own"].start
    return np.unique(label, return_inverse=True)[1]


TOKEN_OF = _tokens()
TOKENS = int(TOKEN_OF.max()) + 1
MEMBERS = np.eye(TOKENS)[TOKEN_OF]  # (variances, tokens): 1 where a variance belongs to a token

_LAGS = co.LAGS[co.LINEAR]
_NEAR, _NEAREST = (
    slice(co.CENTRE + int(co.LAGS[taps[0]]), co.CENTRE + int(co.LAGS[taps[-1]]) + 1)
    for taps in (co.IMAGE, co.MEMORY[0])
)
_TO_HALF = windowed_sinc(_LAGS[_NEAR] - 0.5 - _LAGS[:, None], 12).astype(complex)
_DERIVATIVE = linalg.block_diag(*(co.differentiator(co.LAGS[t]) for t in co.TAPS), 0).T + 0j
_LINEAR_DERIVATIVE = np.ascontiguousarray(_DERIVATIVE[: len(_LAGS), : len(_LAGS)])
_ECHOES = windowed_sinc(_LAGS - np.array(ECHO_DELAYS)[:, None], 24).astype(complex)
_OWN_TAPS = np.eye(len(_LAGS), dtype=complex)[co.CENTRE + _OWN_LAGS]
_AMPLITUDE = np.array([0, 1, 1, 1, 1, 0, 0, 0, 0.0])
_MEMORY = np.array([0, 0, 0, 0, 0, 1, 1, 1, 1.0])
# Which amplifier terms take part in the aliasing, skew and own atoms.
_TERMS = np.array([_AMPLITUDE] * 3 + [_MEMORY] + [_AMPLITUDE + _MEMORY] * len(_OWN_LAGS))
_STRUCTURED = np.arange(SIZE, SPAN["drift"].start)
_IS_ECHO = (SPAN["echo"].stop > _STRUCTURED).astype(float)[:, None]
_IS_ALIASING = (SPAN["aliasing"].start == _STRUCTURED).astype(float)[:, None]


class Radio(NamedTuple):
    """The point that the atoms are built about."""

    channel: Array  # (batch, linear taps)
    amplifier: Array  # (batch, AMPLIFIER_TERMS), relative to the linear term
    half_share: Array  # (batch,) of the distortion on the half-sample branches: 1/2 if unaliased


def compose(linear: Any, amplifier: Array, channel: Array, whole: Array, half: Array) -> Array:
    """Filters amplifier ⊗ channel. `linear`, `whole` and `half` weigh those branches."""
    xp = array_namespace(channel)

    def outer(terms: Array, taps: Array) -> Array:
        return xp.reshape(terms[..., None] * taps[..., None, :], (*taps.shape[:-1], -1))

    near, orders = channel[..., _NEAR], amplifier[..., 1:5]
    parts = [
        linear * channel,
        amplifier[..., :1] * near,
        outer(whole * orders, near),
        outer(half * orders, channel @ xp.asarray(_TO_HALF)),
        outer(amplifier[..., 5:], channel[..., _NEAREST]),
        xp.zeros_like(channel[..., :1]),
    ]
    return xp.concat(parts, axis=-1)


def through_channel(radio: Radio, linear: float, amplifier: Array) -> Array:
    share = radio.half_share[:, None]
    return compose(linear, amplifier, radio.channel, 1 - share, share)


def decompose(theta: Array, half_share: Array) -> Radio:
    """The channel and amplifier that come closest to filters (batch, SIZE)."""
    xp = array_namespace(theta)
    channel = theta[:, : len(_LAGS)]

    def along(taps: Array, branches: tuple[np.ndarray, ...]) -> Array:
        block = theta[:, int(branches[0][0]) : int(branches[-1][-1]) + 1]
        block = xp.reshape(block, (theta.shape[0], len(branches), -1))
        return xp.sum(block * xp.conj(taps)[:, None], axis=-1)

    near = channel[:, _NEAR]
    orders = along(near, co.WHOLE) + along(channel @ xp.asarray(_TO_HALF), co.HALF)
    terms = [along(near, (co.IMAGE,)), orders, along(channel[:, _NEAREST], co.MEMORY)]
    energy = xp.sum(xp.real(near * xp.conj(near)), axis=-1, keepdims=True)
    return Radio(channel, xp.concat(terms, axis=-1) / (energy + 1e-2), half_share)


def build(radio: Radio, anchor: Array, amplifier_modes: Array) -> Array:
    """Every atom but the coordinates: (batch, atoms, SIZE). `anchor` is the filter that drifts."""
    xp = array_namespace(anchor)

    def repeated(rows: Array, count: int) -> Array:
        return xp.broadcast_to(rows, (anchor.shape[0], count, rows.shape[-1]))

    channel, amplifier = radio.channel[:, None], radio.amplifier[:, None]
    slope = channel @ xp.asarray(_LINEAR_DERIVATIVE)
    channels = [
        repeated(xp.asarray(_ECHOES), len(ECHO_DELAYS)),
        repeated(channel, AMPLIFIER_TERMS + 1),
        *(slope, slope @ xp.asarray(_LINEAR_DERIVATIVE), slope),
        repeated(xp.asarray(_OWN_TAPS), len(_OWN_LAGS)),
    ]
    amplifiers = [
        repeated(amplifier, len(ECHO_DELAYS)),
        repeated(amplifier_modes, AMPLIFIER_TERMS),
        amplifier * xp.asarray(_TERMS),
    ]
    aliasing = xp.asarray(_IS_ALIASING)
    half = radio.half_share[:, None, None] * (1 - aliasing) + aliasing
    structured = compose(
        xp.asarray(_IS_ECHO),
        xp.concat(amplifiers, axis=1),
        xp.concat(channels, axis=1),
        1 - aliasing - half,
        half,
    )
    delay = anchor @ xp.asarray(_DERIVATIVE)
    drift = xp.stack([anchor, delay, delay @ xp.asarray(_DERIVATIVE)], axis=1)
    return xp.concat([structured, drift], axis=1)
