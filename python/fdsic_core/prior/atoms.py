"""The directions that the prior has a variance for, and their grouping into tokens.

The prior is θ = mean + Σ z_j·atom_j with independent Gaussian z_j. Every coordinate is an atom of
its own, so enough data can reach any filter. The other atoms say that a radio is, to first order,
one amplifier followed by one channel: they linearise amplifier ⊗ channel about the last estimate.
"""

from typing import Any, NamedTuple

import numpy as np
from array_api_compat import array_namespace
from scipy import linalg

from fdsic_core.filters import basis
from fdsic_core.filters.basis import Array
from fdsic_core.filters.shape import Shape
from fdsic_core.prior.coordinates import differentiator
from fdsic_core.signals.impairments import windowed_sinc

ECHO_DELAYS = (-3, -2, -1.5, -1, -0.5, -0.25, 0, 0.25, 0.5, 1, 1.5, 2, 2.5, 3, 4, 5)
AMPLIFIER_TERMS = 9  # the image, four amplitude orders, four memory terms
_OWN_LAGS = np.arange(-3, 4)
_LINEAR_BANDS = (-16, -8, -4, -1, 2, 5, 9, 13, 17, 25)  # the first lag of each but the lowest
_IMAGE = range(basis.IMAGE, basis.IMAGE + 1)
_AMPLITUDE, _MEMORY = (0, 1, 1, 1, 1, 0, 0, 0, 0.0), (0, 0, 0, 0, 0, 1, 1, 1, 1.0)
# Which amplifier terms take part in the aliasing, skew and own atoms.
_TERMS = np.array([_AMPLITUDE] * 3 + [_MEMORY] + [np.add(_AMPLITUDE, _MEMORY)] * len(_OWN_LAGS))
_KINDS = {
    "echo": len(ECHO_DELAYS),  # a path that the whole amplifier output takes
    "amplifier": AMPLIFIER_TERMS,  # one more term of the amplifier, through the whole channel
    "aliasing": 1,  # distortion moves between the whole-sample and half-sample branches
    "skew": 3,  # distortion is delayed or filtered against the linear path
    "own": len(_OWN_LAGS),  # distortion has a tap that the linear path lacks
    "drift": 3,  # gain, delay and curvature of the whole filter
    "noise": 1,  # no atom, but it has a variance and a token like one; it comes last
}


class Factors(NamedTuple):
    """The channel and amplifier that the atoms are built about."""

    channel: Array  # (batch, linear taps)
    amplifier: Array  # (batch, AMPLIFIER_TERMS), relative to the linear term
    half_share: Array  # (batch,) of the distortion on the half-sample branches: 1/2 if unaliased


class Atoms:
    """The atoms of filters of one shape. `span` says where each kind lies among the variances."""

    def __init__(self, shape: Shape) -> None:
        self.shape, self.span, self.variances = shape, {}, shape.size
        for kind, count in _KINDS.items():
            self.span[kind] = slice(self.variances, self.variances + count)
            self.variances += count
        # DC, gain and delay: a warm start looks for a jump of any size in these.
        self.jumps = np.array([shape.size - 1, *self.span["drift"].start + np.arange(2)])
        self.lag_of = np.zeros(self.variances)
        self.lag_of[: shape.size], self.lag_of[self.span["own"]] = shape.lags, _OWN_LAGS
        self.lag_of[shape.taps(basis.HALF)] -= 0.5

        lags, label = shape.lags[shape.taps(basis.LINEAR)], np.arange(self.variances)
        label[: shape.size - 1] = np.searchsorted(shape.branch_of, shape.branch_of)
        label[: len(lags)] = np.digitize(lags, _LINEAR_BANDS)
        label[shape.taps(basis.HALF)] = label[shape.taps(basis.WHOLE)]
        label[self.span["own"]] = self.span["own"].start
        self.token_of = np.unique(label, return_inverse=True)[1]
        self.tokens = int(self.token_of.max()) + 1
        self.members = np.eye(self.tokens)[self.token_of]  # (variances, tokens): 1 or 0

        self._near, self._nearest = (
            slice(shape.centre - reach, shape.centre + reach + 1)
            for reach in (shape.distortion_reach, shape.memory_reach)
        )
        self._to_half = windowed_sinc(lags[self._near] - 0.5 - lags[:, None], 12).astype(complex)
        blocks = [differentiator(np.arange(-reach, reach + 1)) for reach in shape.reaches]
        self._derivative = linalg.block_diag(*blocks, 0).T + 0j
        self._linear_derivative = np.ascontiguousarray(self._derivative[: len(lags), : len(lags)])
        self._echoes = windowed_sinc(lags - np.array(ECHO_DELAYS)[:, None], 24).astype(complex)
        self._own_taps = np.eye(len(lags), dtype=complex)[shape.centre + _OWN_LAGS]
        structured = np.arange(shape.size, self.span["drift"].start)[:, None]
        self._is_echo = (structured < self.span["echo"].stop).astype(float)
        self._is_aliasing = (structured == self.span["aliasing"].start).astype(float)

    def compose(
        self, linear: Any, amplifier: Array, channel: Array, whole: Array, half: Array
    ) -> Array:
        """Filters amplifier ⊗ channel. `linear`, `whole` and `half` weigh those branches."""
        xp = array_namespace(channel)

        def outer(terms: Array, taps: Array) -> Array:
            return xp.reshape(terms[..., None] * taps[..., None, :], (*taps.shape[:-1], -1))

        near, orders = channel[..., self._near], amplifier[..., 1:5]
        parts = [
            linear * channel,
            amplifier[..., :1] * near,
            outer(whole * orders, near),
            outer(half * orders, channel @ xp.asarray(self._to_half)),
            outer(amplifier[..., 5:], channel[..., self._nearest]),
            xp.zeros_like(channel[..., :1]),
        ]
        return xp.concat(parts, axis=-1)

    def through_channel(self, point: Factors, linear: float, amplifier: Array) -> Array:
        share = point.half_share[:, None]
        return self.compose(linear, amplifier, point.channel, 1 - share, share)

    def decompose(self, theta: Array, half_share: Array) -> Factors:
        """The channel and amplifier that come closest to filters (batch, size)."""
        xp = array_namespace(theta)
        channel = theta[:, : len(self._to_half)]

        def along(taps: Array, branches: range) -> Array:
            at = self.shape.taps(branches)
            block = theta[:, int(at[0, 0]) : int(at[-1, -1]) + 1]
            block = xp.reshape(block, (theta.shape[0], len(branches), -1))
            return xp.sum(block * xp.conj(taps)[:, None], axis=-1)

        near = channel[:, self._near]
        orders = along(near, basis.WHOLE) + along(channel @ xp.asarray(self._to_half), basis.HALF)
        terms = [along(near, _IMAGE), orders, along(channel[:, self._nearest], basis.MEMORY)]
        energy = xp.sum(xp.real(near * xp.conj(near)), axis=-1, keepdims=True)
        return Factors(channel, xp.concat(terms, axis=-1) / (energy + 1e-2), half_share)

    def build(self, point: Factors, anchor: Array, amplifier_modes: Array) -> Array:
        """All but the coordinates: (batch, atoms, size). `anchor` is the filter that drifts."""
        xp = array_namespace(anchor)

        def repeated(rows: Array, count: int) -> Array:
            return xp.broadcast_to(rows, (anchor.shape[0], count, rows.shape[-1]))

        channel, amplifier = point.channel[:, None], point.amplifier[:, None]
        slope = channel @ xp.asarray(self._linear_derivative)
        channels = [
            repeated(xp.asarray(self._echoes), len(ECHO_DELAYS)),
            repeated(channel, AMPLIFIER_TERMS + 1),
            *(slope, slope @ xp.asarray(self._linear_derivative), slope),
            repeated(xp.asarray(self._own_taps), len(_OWN_LAGS)),
        ]
        amplifiers = [
            repeated(amplifier, len(ECHO_DELAYS)),
            repeated(amplifier_modes, AMPLIFIER_TERMS),
            amplifier * xp.asarray(_TERMS),
        ]
        aliasing = xp.asarray(self._is_aliasing)
        half = point.half_share[:, None, None] * (1 - aliasing) + aliasing
        structured = self.compose(
            xp.asarray(self._is_echo),
            xp.concat(amplifiers, axis=1),
            xp.concat(channels, axis=1),
            1 - aliasing - half,
            half,
        )
        delay = anchor @ xp.asarray(self._derivative)
        drift = xp.stack([anchor, delay, delay @ xp.asarray(self._derivative)], axis=1)
        return xp.concat([structured, drift], axis=1)
