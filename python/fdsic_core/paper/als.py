"""Bayesian widely-linear alternating least squares (the paper's Appendix C).

    y[n] = Σ_l h[l]·φ[n − l]ᵀa + Σ_l g[l]·conj(φ[n − l])ᵀb

Leading axes are independent problems, as in `polynomial`.
"""

from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from fdsic_core.paper.polynomial import MemoryPolynomial, apply, posterior_mean
from fdsic_core.signals.impairments import Parameter

ALTERNATIONS = 5


@dataclass(frozen=True)
class Cascade:
    """An amplifier and a channel for the direct branch, then the same for the image."""

    polynomial: MemoryPolynomial
    amplifiers: np.ndarray  # (..., 2·polynomial.size): a, then b
    channels: np.ndarray  # (..., 2·L): h, then g

    def predict(self, windows: np.ndarray) -> np.ndarray:
        terms = _terms(self.polynomial, windows)
        return apply(_amplified(terms, self.amplifiers), self.channels)


def widely_linear_als(
    polynomial: MemoryPolynomial,
    windows: np.ndarray,
    rx: np.ndarray,
    amplifier: np.ndarray,
    amplifier_variance: Parameter,
    noise: Parameter,
    channel_prior: tuple[np.ndarray, np.ndarray] | None = None,
    main_tap: int = 0,
) -> Cascade:
    """Fit to windows (..., K, L + polynomial.taps − 1), starting from a* = `amplifier`.

    Appendix C pulls the channels toward the identity tap with λ = σ²·P̂y. A `channel_prior`,
    the mean and variance of each of the 2·L taps, replaces that.
    """
    terms = _terms(polynomial, windows)
    anchor = np.concatenate([amplifier, amplifier.conj()], -1)
    variance = np.tile(amplifier_variance, 2)
    if channel_prior is None:
        rx_power = np.mean(np.abs(rx) ** 2, -1, keepdims=True)
        channel_prior = np.eye(2 * terms.shape[-2])[main_tap], 1 / rx_power
    amplifiers = anchor
    for _ in range(ALTERNATIONS):
        channels = posterior_mean(_amplified(terms, amplifiers), rx, *channel_prior, noise)
        amplifiers = posterior_mean(_filtered(terms, channels), rx, anchor, variance, noise)
    return Cascade(polynomial, amplifiers, channels)


def _terms(polynomial: MemoryPolynomial, windows: np.ndarray) -> np.ndarray:
    """The amplifier's terms at each of the channel's lags: (..., K, L, polynomial.size)."""
    return polynomial.terms(sliding_window_view(windows, polynomial.taps, axis=-1))


def _amplified(terms: np.ndarray, amplifiers: np.ndarray) -> np.ndarray:
    """The regressors for the channels: (..., K, 2·L)."""
    a, b = np.split(amplifiers, 2, -1)
    both = terms.reshape(*terms.shape[:-3], -1, terms.shape[-1]) @ np.stack([a, b.conj()], -1)
    both = both.reshape(*terms.shape[:-1], 2)
    return np.concatenate([both[..., 0], both[..., 1].conj()], -1)


def _filtered(terms: np.ndarray, channels: np.ndarray) -> np.ndarray:
    """The regressors for the amplifiers: (..., K, 2·polynomial.size)."""
    h, g = np.split(channels, 2, -1)
    both = np.stack([h, g.conj()], -2)[..., None, :, :] @ terms
    return np.concatenate([both[..., 0, :], both[..., 1, :].conj()], -1)
