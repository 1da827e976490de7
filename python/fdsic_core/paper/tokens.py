"""Transmit windows, and the paper's tokens (eq. 13)."""

import numpy as np


def tap_windows(x: np.ndarray, positions: np.ndarray, first_lag: int, taps: int) -> np.ndarray:
    """x (..., n) at positions (..., K) → (..., K, taps), where [..., m] is x[position − lag].

    The lag is first_lag + m. Positions wrap round, so give x margins unless it is periodic.
    """
    index = (positions[..., None] - np.arange(first_lag, first_lag + taps)) % x.shape[-1]
    if x.ndim == 1:
        return x[index]
    return np.take_along_axis(x[..., None, :], index, -1)


def tokens(windows: np.ndarray, rx: np.ndarray | None = None) -> np.ndarray:
    """(..., taps) and (...,) → (..., 2·taps + 2) float32. A query has no rx, and gets zeros."""
    y = np.zeros((*windows.shape[:-1], 1)) if rx is None else rx[..., None]
    return np.concatenate([windows.real, windows.imag, y.real, y.imag], -1, dtype=np.float32)
