"""The memory polynomial (eq. 8), and the paper's estimators of its coefficients.

Leading axes are independent problems: features (..., K, D), rx (..., K), coefficients (..., D).
"""

from dataclasses import dataclass

import numpy as np

from fdsic_core.paper.tokens import tap_windows
from fdsic_core.signals.impairments import Parameter


@dataclass(frozen=True)
class MemoryPolynomial:
    """Terms x[n − lag]·|x[n − lag]|^2p, ordered by p and then by lag."""

    order: int  # the highest odd order: 9 means p = 0..4
    taps: int
    first_lag: int = 0
    conjugate: bool = False  # widely linear (MP+WL): the conjugate of every term follows
    dc: bool = False  # a constant comes last

    @property
    def size(self) -> int:
        return (self.order + 1) // 2 * self.taps * (1 + self.conjugate) + self.dc

    def terms(self, windows: np.ndarray) -> np.ndarray:
        """Transmit windows (..., taps), as `tap_windows` cuts them → (..., size)."""
        power = windows.real**2 + windows.imag**2
        parts = [windows]
        for _ in range(self.order // 2):
            parts.append(parts[-1] * power)
        if self.conjugate:
            parts += [part.conj() for part in parts]
        if self.dc:
            parts.append(np.ones_like(windows[..., :1]))
        return np.concatenate(parts, -1)

    def features(self, x: np.ndarray, positions: np.ndarray) -> np.ndarray:
        """The rows of Φ: x (..., n) at positions (..., K) → (..., K, size)."""
        return self.terms(tap_windows(x, positions, self.first_lag, self.taps))

    def orders_and_lags(self) -> tuple[np.ndarray, np.ndarray]:
        """Of each term. DC counts as first order, at lag 0."""
        order, lag = np.mgrid[1 : self.order + 1 : 2, self.first_lag : self.first_lag + self.taps]
        copies = 1 + self.conjugate
        return (
            np.append(np.tile(order.ravel(), copies), np.ones(int(self.dc), int)),
            np.append(np.tile(lag.ravel(), copies), np.zeros(int(self.dc), int)),
        )

    def identity(self) -> np.ndarray:
        """The coefficients of y[n] = x[n]. Times α̂, the warm start when nothing else is known."""
        return np.eye(self.size, dtype=complex)[-self.first_lag]


def apply(features: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
    return (features @ coefficients[..., None])[..., 0]


def adjoint(matrix: np.ndarray) -> np.ndarray:
    return matrix.conj().swapaxes(-1, -2)


def posterior_mean(
    features: np.ndarray, rx: np.ndarray, mean: Parameter, variance: Parameter, noise: Parameter
) -> np.ndarray:
    """Eq. 11, for a prior CN(mean, diag(variance)) and a noise power of shape (...)."""
    count, size = features.shape[-2:]
    mean, deviation = mean + np.zeros(size), np.sqrt(variance) + np.zeros(size)
    scaled = features * deviation[..., None, :]
    innovation = (rx - apply(features, mean))[..., None]
    loading = np.asarray(noise)[..., None, None] * np.eye(min(count, size))
    if count < size:  # the same estimate either way; invert the smaller matrix
        step = adjoint(scaled) @ np.linalg.solve(scaled @ adjoint(scaled) + loading, innovation)
    else:
        step = np.linalg.solve(adjoint(scaled) @ scaled + loading, adjoint(scaled) @ innovation)
    return mean + deviation * step[..., 0]


def posterior_error(
    features: np.ndarray, queries: np.ndarray, variance: Parameter, noise: Parameter
) -> np.ndarray:
    """Eq. 12: the mean squared error at each of the queries (..., Q, D), noise included."""
    size = features.shape[-1]
    deviation = (np.sqrt(variance) + np.zeros(size))[..., None, :]
    scaled, asked = features * deviation, queries * deviation
    noise = np.asarray(noise)[..., None]
    precision = adjoint(scaled) @ scaled + noise[..., None] * np.eye(size)
    spread = adjoint(np.linalg.solve(precision, adjoint(asked)))
    return noise * (1 + np.sum(asked * spread.conj(), -1).real)


def ridge(
    features: np.ndarray, rx: np.ndarray, weight: Parameter, anchor: Parameter = 0
) -> np.ndarray:
    """Eq. 9, which is what RLS holds after these samples when it starts at `anchor`."""
    return posterior_mean(features, rx, anchor, 1.0, weight)
