"""Channel priors. Each can draw a channel, and can score a symbol exactly given earlier pilots.

Pilots are handled de-rotated, z = y·conj(symbol) = h + noise, which loses nothing. In every
`log_joint`, `received[:, k]` is the data symbol that follows `pilots[:, : k + 1]`, so one
sequence of N pilots poses N problems.
"""

from dataclasses import dataclass

import numpy as np
from fdsic_core.qpsk import POINTS
from scipy import special

CARRIER_HZ = 2.9e9
SYMBOL_SECONDS = 1e-3
LIGHT_M_PER_S = 299_792_458
SPACING_WAVELENGTHS = 0.25  # between neighbours in the linear array


def complex_normal(rng: np.random.Generator, *shape: int) -> np.ndarray:
    """Circular, of unit power."""
    return rng.standard_normal((*shape, 2), np.float32).view(np.complex64)[..., 0] * 0.5**0.5


def power(x: np.ndarray) -> np.ndarray:
    return x.real**2 + x.imag**2


def correlate(statistic: np.ndarray) -> np.ndarray:
    """2·Re(conj(s)·statistic) for each symbol s: (...) → (..., 4)."""
    return 2 * (statistic[..., None] * POINTS.conj()).real


@dataclass(frozen=True)
class Gaussian:
    """A zero-mean Gaussian channel whose covariance is `time` ⊗ `space`."""

    time: np.ndarray  # (N + 1, N + 1), real
    space: np.ndarray  # (antennas, antennas), real

    def draw(self, rng: np.random.Generator, count: int) -> np.ndarray:
        """(count, N + 1, antennas)"""
        white = complex_normal(rng, count, len(self.time), len(self.space))
        return (_root(self.time) @ white @ _root(self.space).T).astype(np.complex64)

    def second_moments(self) -> "Gaussian":
        return self

    def log_joint(
        self, pilots: np.ndarray, received: np.ndarray, noise_power: float, plug_in: bool = False
    ) -> np.ndarray:
        """log p(pilots so far, received | symbol): two (B, N, antennas) → (B, N, 4).

        The predicted channel is the LMMSE estimate. With `plug_in` it is taken for the truth;
        otherwise its error counts as noise.
        """
        gains, modes = np.linalg.eigh(self.space)
        covariance = gains[:, None, None] * self.time + noise_power * np.eye(len(self.time))
        root = np.linalg.cholesky(covariance)
        deviation = np.einsum("aii->ai", root)
        # Row k of the inverse Cholesky factor is sample k less its prediction from the earlier.
        predictor = np.eye(len(self.time)) - deviation[..., None] * np.linalg.inv(root)
        z, y = (np.moveaxis(x @ modes, -1, 0) for x in (pilots, received))  # (antennas, B, N)
        predicted = z @ predictor[:, :, :-1].swapaxes(1, 2)  # (antennas, B, N + 1)
        variance = deviation[:, None] ** 2
        surprise = power(z - predicted[..., :-1]) / variance[..., :-1] + np.log(variance[..., :-1])
        channel = predicted[..., 1:]
        variance = np.array(noise_power) if plug_in else variance[..., 1:]
        energy = (power(y) + power(channel)) / variance + np.log(variance)
        common = surprise.sum(0).cumsum(-1) + energy.sum(0)
        return correlate((channel.conj() * y / variance).sum(0)) - common[..., None]


@dataclass(frozen=True)
class OneRay:
    """One plane wave of unit gain, with a uniform angle of arrival and a uniform phase."""

    length: int  # N + 1
    antennas: int

    def _steering(self, angles: np.ndarray) -> np.ndarray:
        turns = SPACING_WAVELENGTHS * np.cos(angles)[:, None] * np.arange(self.antennas)
        return np.exp(-2j * np.pi * turns).astype(np.complex64)

    def draw(self, rng: np.random.Generator, count: int) -> np.ndarray:
        phase = np.exp(2j * np.pi * rng.random((count, 1))).astype(np.complex64)
        channel = phase * self._steering(np.pi * rng.random(count))
        return np.repeat(channel[:, None], self.length, axis=1)

    def second_moments(self) -> Gaussian:
        space = special.j0(2 * np.pi * SPACING_WAVELENGTHS * _lags(self.antennas))
        return Gaussian(np.ones((self.length, self.length)), space)

    def log_joint(self, pilots: np.ndarray, received: np.ndarray, noise_power: float) -> np.ndarray:
        """As `Gaussian.log_joint`. The phase integrates to I0, and the angle on a grid."""
        steps = np.arange(2, self.length + 1)
        # The grid must resolve the posterior of the angle, which narrows with array and context.
        points = 8 + int(0.7 * np.sqrt(self.antennas**3 * self.length / noise_power))
        beams = self._steering((np.arange(points) + 0.5) * np.pi / points).conj().T
        total = pilots.cumsum(1)[:, :, None] + received[:, :, None] * POINTS.conj()[:, None]
        match = np.abs(total.reshape(-1, self.antennas) @ beams) * np.float32(2 / noise_power)
        peak = match.max(-1, keepdims=True)
        evidence = np.log(np.mean(special.i0e(match) * np.exp(match - peak), -1)) + peak[:, 0]
        energy = power(pilots).sum(-1).cumsum(1) + power(received).sum(-1)
        common = energy / noise_power + steps * self.antennas * (
            1 / noise_power + np.log(noise_power)
        )
        return evidence.reshape(total.shape[:-1]) - common[..., None]


def rich_scattering(length: int, antennas: int) -> Gaussian:
    """Independent Rayleigh gains that hold still."""
    return Gaussian(np.ones((length, length)), np.eye(antennas))


def clarke(length: int, antennas: int, speed_m_per_s: float) -> Gaussian:
    """Independent Rayleigh gains whose autocorrelation is J0(2π·Doppler·lag)."""
    doppler_hz = CARRIER_HZ * speed_m_per_s / LIGHT_M_PER_S
    time = special.j0(2 * np.pi * doppler_hz * SYMBOL_SECONDS * _lags(length))
    return Gaussian(time, np.eye(antennas))


def _lags(count: int) -> np.ndarray:
    return np.abs(np.subtract.outer(np.arange(count), np.arange(count)))


def _root(covariance: np.ndarray) -> np.ndarray:
    """A square root that, unlike Cholesky's, exists for the singular covariances used here."""
    values, vectors = np.linalg.eigh(covariance)
    return vectors * np.sqrt(values.clip(0))
