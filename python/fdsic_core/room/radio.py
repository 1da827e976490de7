"""What all of a transmitter's echoes share: its amplifier, and the response of its filters.

Each is a short sum of modes, which are the principal components of textbook curves.
"""

import functools
import itertools

import numpy as np
from scipy import fft, special

from fdsic_core.filters import echoes
from fdsic_core.signals.impairments import phasor

# A transmitter's weights. ALIASING moves the distortion from two sampling phases to one.
CURVE, IMAGE, ALIASING, MEMORY, RESPONSE = slice(0, 7), 7, 8, slice(9, 16), slice(16, 28)
AMPLIFIER, WEIGHTS = slice(0, MEMORY.stop), RESPONSE.stop

# Odd and even combinations of `echoes.memory_terms`, which are far less alike than those are.
MEMORY_MODES = np.array(
    [
        [1, -1, 0, 0, 0, 0, 0, 0],
        [1, 1, 0, 0, 0, 0, 0, 0],
        [-1, 1, 1, -1, 0, 0, 0, 0],
        [-2, -2, 1, 1, 0, 0, 0, 0],
        [0, 0, 0, 0, 1, 0, -1, 0],
        [0, 0, 0, 0, 0, 1, 0, -1],
        [0, 0, 0, 0, 1, -1, 1, -1],
    ],
    np.float32,
) / np.float32(4)

EDGE = 0.05  # of the sample rate: how far past half of it a converter's filter reaches


class Band:
    """The bins of an FFT, and after them the frequencies just outside, which alias onto its edges.

    An echo between samples turns a frequency and its alias differently, so they are kept apart.
    """

    def __init__(self, size: int) -> None:
        self.size, middle, edge = size, (size + 1) // 2, int(EDGE * size)
        self._edges = slice(middle - edge, middle + edge)
        inside = fft.ifftshift(np.arange(size) - size // 2)
        self.bins = np.r_[inside, inside[self._edges] - size * np.sign(inside[self._edges])]
        self.frequencies = f = (self.bins / size).astype(np.float32)
        taper = special.ndtr((0.5 - abs(f)) / (EDGE / 3.2))
        self.phases = np.stack([taper, taper * phasor(-np.pi * f)]).astype(np.complex64)
        self.modes = _response_modes(f).astype(np.complex64)

    def unfold(self, spectra: np.ndarray) -> np.ndarray:
        return np.concatenate([spectra, spectra[..., self._edges]], axis=-1)

    def fold(self, spectra: np.ndarray) -> np.ndarray:
        """Overwrites its argument."""
        spectra[..., self._edges] += spectra[..., self.size :]
        return spectra[..., : self.size]


band_of = functools.lru_cache(maxsize=8)(Band)


class Amplifier:
    """The spectra that an amplifier can make of one periodic tx, with about that I/Q image."""

    def __init__(self, x: np.ndarray, image: complex) -> None:
        band, phases = band_of(len(x)), echoes.sampling_phases(x, image)
        powers = np.ones((echoes.POWERS, *phases.shape), np.float32)
        level = echoes.envelope(phases)
        for k in range(1, echoes.POWERS):
            np.multiply(powers[k - 1], level, out=powers[k])
        gains = (curve_modes() / 2).astype(np.float32) @ powers.reshape(len(powers), -1)
        curves = band.unfold(fft.fft(gains.reshape(-1, *phases.shape) * phases)) * band.phases
        memory = (MEMORY_MODES @ echoes.memory_terms(phases[0]).view(np.float32)).view(np.complex64)
        others = band.unfold(fft.fft(np.vstack([x, x.conj(), memory]))) * band.phases[0]
        self.image, self.linear = image, others[0]
        self._terms = np.vstack([curves[:, 0] + curves[:, 1], others[1], others[1:]])
        self._aliases = curves[:, 0] - curves[:, 1]

    def send(self, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Its output, and that output's derivative for each weight."""
        weights, terms = weights[AMPLIFIER].astype(np.complex64), self._terms.copy()
        terms[ALIASING] = weights[CURVE] @ self._aliases
        sent = self.linear + weights @ terms
        terms[CURVE] += weights[ALIASING] * self._aliases
        return sent, terms


def polynomials(weights: np.ndarray) -> np.ndarray:
    """`Echoes.curves` for a transmitter's weights."""
    shares = (1 + weights[ALIASING] * np.array([1, -1])) / 2
    curves = np.outer(shares, weights[CURVE] @ curve_modes())
    curves[0, 0] += 1
    return curves


def tamed(curve: np.ndarray, cost: float) -> np.ndarray:
    """A curve's weights, changed by at most that power so as to level off above any usual peak.

    A capture may begin in a gap, whose level is then taken for tx's usual one. The highest orders
    are all but invisible at that level and dominate far above it, so a tiny change is enough.
    """
    _, strengths, directions = _overdrive()
    along = directions @ curve
    for ridge in 10.0 ** np.arange(-2, 12):
        change = along * strengths**2 / (strengths**2 + ridge)
        if np.vdot(change, change).real <= cost:
            return curve - change @ directions
    return curve


@functools.cache
def _overdrive() -> tuple[np.ndarray, ...]:
    levels = echoes.envelope(np.array([5, 8, 14, 30, 1e3]))
    gains = levels[:, None] ** np.arange(echoes.POWERS) @ curve_modes().T
    return tuple(np.linalg.svd(gains[1:] - gains[0], full_matrices=False))


@functools.cache
def curve_modes() -> np.ndarray:
    """(7, POWERS) polynomials of the envelope, the likeliest first.

    For a Gaussian tx at unit power they give orthonormal signals, which hold none of tx itself.
    """
    size = np.arange(0.01, 6, 0.02)
    weight = size * np.sqrt(0.04 * size) * np.exp(-(size**2) / 2)
    powers = echoes.envelope(size)[:, None] ** np.arange(echoes.POWERS)
    orthonormal, triangle = np.linalg.qr(powers * weight[:, None])
    rapp = [
        (1 + (size / saturation) ** (2 * smoothness)) ** (-0.5 / smoothness)
        for smoothness, saturation in itertools.product((1, 1.5, 2, 3), (2, 2.5, 3, 4, 6))
    ]
    along = (rapp * weight) @ orthonormal[:, 1:]
    along /= np.linalg.norm(along, axis=1, keepdims=True)
    modes = np.linalg.svd(along)[2] @ np.linalg.inv(triangle).T[1:]
    return modes * np.sign(modes @ powers[-1])[:, None]


def _roll_offs(f: np.ndarray) -> np.ndarray:
    """What low-pass filters take from a flat response."""
    shapes = itertools.product((0.34, 0.38, 0.41, 0.44, 0.47, 0.5), (4, 8, 12, 16, 20, 26))
    steep = [1 - 1 / (1 + (f / corner) ** order) for corner, order in shapes]
    return np.array([*steep, f**2, f**4])


@functools.cache
def _roll_off_mixes(odd: bool, count: int) -> np.ndarray:
    f = np.arange(0.001, 0.5, 0.002)
    weight = np.sqrt(np.interp(f, (0.15, 0.45), (1, 0.03)) / len(f))  # few signals reach the edge
    curves = _roll_offs(f) * weight * (f if odd else 1)
    mixes, strengths, modes = np.linalg.svd(curves, full_matrices=False)
    return (mixes * np.sign(modes[:, 200]) / strengths).T[:count]


def _response_modes(f: np.ndarray) -> np.ndarray:
    curves = _roll_offs(f.astype(float))
    even, odd = _roll_off_mixes(False, 7) @ curves, _roll_off_mixes(True, 4) @ curves * f
    return np.vstack([even, 4 * f, odd])
