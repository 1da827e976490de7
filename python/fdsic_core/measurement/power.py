"""Power in decibels, and the one definition of cancellation."""

import math

import numpy as np

SILENCE = 1e-30  # the power given to a silent signal, so that its level is a number


def energy(x: np.ndarray) -> float:
    return float(np.vdot(x, x).real)


def mean_power(x: np.ndarray) -> float:
    return float(np.mean(x.real**2 + x.imag**2, dtype=np.float64))


def power_db(x: np.ndarray) -> float:
    """Mean power in dB against 1.0. Silence gives -300."""
    return 10 * math.log10(max(mean_power(x), SILENCE))


def cancellation_db(rx: np.ndarray, residual: np.ndarray) -> float:
    """rx's variance over the residual's mean power. The two may differ in shape.

    A receiver's DC is not interference, so removing it earns nothing; DC that is left counts.
    """
    return cancellation_from_powers_db(mean_power(rx - rx.mean()), mean_power(residual))


def cancellation_from_powers_db(rx_variance: float, residual_power: float) -> float:
    """`cancellation_db` for a stream kept as sums: rx_variance = mean |rx|² − |mean rx|²."""
    return 10 * math.log10(max(rx_variance, SILENCE) / max(residual_power, SILENCE))
