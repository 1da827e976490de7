"""The tracker's mathematics, written plainly: dense matrices, direct sums and double precision.

Times are in samples and frequencies in radians a sample. Nothing here calls the kernel.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache

import numpy as np
from scipy import linalg

ORDERS = 7
TERMS = 1 + 2 * ORDERS + 8
BETWEEN = slice(1 + ORDERS, 1 + 2 * ORDERS)  # the terms that are half a sample later
INTERPOLATOR = np.array([0.6332, -0.2022, 0.1111, -0.0693, 0.0446, -0.0283, 0.0172, -0.0095])


def envelope(x):
    return 8.4 * (np.abs(x) / (np.abs(x) + 2) - 0.379)


@cache
def polynomials():
    """A column for each p_k such that x·p_k(envelope) are orthonormal for a unit Gaussian x."""
    nodes, widths = np.polynomial.legendre.leggauss(200)
    a = 4 * (nodes + 1)
    rayleigh = 4 * widths * 2 * a * np.exp(-(a**2))
    monomials = np.vander(envelope(a), ORDERS + 1, increasing=True)
    r = np.linalg.qr((a * np.sqrt(rayleigh))[:, None] * monomials, mode="r")
    return np.linalg.inv(r) * np.sign(np.diag(r))


def orders(x):
    return x * (np.vander(envelope(x), ORDERS + 1, increasing=True) @ polynomials()).T


def half_a_sample_on(x):
    return np.convolve(x, np.concatenate([INTERPOLATOR[::-1], INTERPOLATOR]))[8:-7]


def terms(x):
    """(TERMS, samples). The first and last 8 samples are not valid."""
    t = envelope(x)
    slopes = [x * (np.roll(t, lag) - t) for lag in (1, -1, 2, -2)]
    neighbours = [np.roll(x, lag) * factor for lag in (1, -1) for factor in (np.roll(t, lag), t)]
    return np.vstack([orders(x), orders(half_a_sample_on(x))[1:], slopes, neighbours])


def with_image(x, gain, phase=0.0):
    """`phase` may be an array, for an image that turns."""
    return x + gain * np.exp(1j * phase) * x.conj()


def phases(signals, weights):
    """What an amplifier sends on the sample, and half a sample later, from its `terms`."""
    half = weights[BETWEEN] @ signals[BETWEEN]
    return weights @ signals - half, half


def branches(whole, half, edge_width):
    """The main and edge spectra. The edge branch lies within `edge_width` of π."""
    omega = 2 * np.pi * np.fft.fftfreq(len(whole))
    inside = np.minimum((np.pi - np.abs(omega)) / edge_width, 1)
    delay = np.exp(-0.5j * omega) * np.sin(np.pi * np.minimum(inside, 0.5))
    between = np.fft.fft(half)
    return np.fft.fft(whole) + delay * between, np.cos(np.pi / 2 * inside) ** 2 * between


def new_part(now, earlier, tx, earlier_tx):
    """A signal's change, times the gain that projects tx on its own change."""
    change = tx - earlier_tx
    return (now - earlier) * np.vdot(change, tx) / np.vdot(change, change)


def response(taps, first_lag, bins):
    lags = first_lag + np.flatnonzero(taps)
    return np.exp(-2j * np.pi * np.outer(np.arange(bins), lags) / bins) @ taps[taps != 0]


def design(signals, places):
    """A column for each (branch, lag): that branch's samples, delayed circularly."""
    return np.stack([np.roll(signals[branch], lag) for branch, lag in places], axis=1)


def least_squares(columns, heard):
    return np.linalg.lstsq(columns, heard, rcond=None)[0]


def explained(information, gradient):
    """The nats that a full least-squares step takes out of the residual."""
    return np.vdot(gradient, np.linalg.solve(information, gradient)).real


def transition(doppler, time):
    """Solves a' = v, v' = jω·v + c, c' = jω·c."""
    turn = 1j * doppler
    return linalg.expm(np.array([[0, 1, 0], [0, turn, 1], [0, 0, turn]]) * time)


class Kalman:
    """The textbook filter, on a value, a velocity and an acceleration for each gain."""

    def __init__(self, size):
        self.size = size
        self.mean = np.zeros(3 * size, complex)
        self.covariance = np.zeros((3 * size, 3 * size), complex)

    def transition(self, time):
        return np.kron(np.eye(self.size), transition(0, time))

    def advance(self, time):
        step = self.transition(time)
        self.mean, self.covariance = step @ self.mean, step @ self.covariance @ step.conj().T

    def values(self, time=0):
        return (self.transition(time) @ self.mean)[::3]

    def update(self, signals, residual, time):
        """residual = signals·(the error in the values at `time`) + white noise at unit power."""
        seen = signals @ self.transition(time)[::3]
        spread = seen @ self.covariance @ seen.conj().T + np.eye(len(residual))
        gain = self.covariance @ seen.conj().T @ np.linalg.inv(spread)
        self.mean = self.mean + gain @ residual
        self.covariance = self.covariance - gain @ seen @ self.covariance


@dataclass
class Path:
    """From one transmitter. Each function takes an array of times."""

    sent: Callable
    taps: dict  # by lag
    level: Callable = np.zeros_like
    delay: Callable = np.zeros_like
    movers: list = field(default_factory=list)  # (gain function, taps by lag)


def prediction(paths, times, rotor, turn, image_gain=0, image_phase=0.0):
    """rotor(t)·Σ e^{level(t)}·(still + Σ gain(t)·shape) ∗ sent(t − delay(t)), and its image."""
    total = np.zeros(len(times), complex)
    for path in paths:
        for gain, taps in [(np.ones_like, path.taps), *path.movers]:
            for lag, tap in taps.items():
                late = path.sent(times - lag - path.delay(times))
                total += np.exp(path.level(times)) * gain(times) * tap * late
    return with_image(rotor * np.exp(1j * turn * times) * total, image_gain, image_phase)


def gain_fit(residual, predicted):
    """One gain's error, the power that it explains, and the power that it leaves."""
    error = np.vdot(predicted, residual) / np.vdot(predicted, predicted)
    parts = error * predicted, residual - error * predicted
    return error, *(np.mean(np.abs(part) ** 2) for part in parts)
