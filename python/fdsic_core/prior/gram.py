"""The Gram matrix of the basis and rx over a window, at a cost linear in its length.

Every column is a delayed copy of one of a few signals, so away from the ends of the window the
matrix is made of their correlations, which come from FFTs. The rows that those correlations
include and the window does not are then taken off, so the result is exact for any set of rows.
"""

from collections.abc import Iterator

import numpy as np
from scipy import fft, ndimage
from scipy.linalg import blas

from fdsic_core import basis
from fdsic_core.prior.coordinates import BRANCH_OF, LAGS, REACH

CHUNK = 1 << 14  # rows at a time, so that the work stays in the cache
DIRECT = 640  # below this many rows, multiplying them out is cheaper
# Correlations are formed in float32. This much on the diagonal outweighs their rounding.
LOADING = 1e-7
_FFT, _SPAN = 1024, 2 * REACH
_HOP = _FFT - 2 * _SPAN
_FIRST = basis.MARGIN - basis.REACH  # where the signals hold row 0
_BRANCHES = len(basis.BRANCHES)
_NEAR = int(np.abs(LAGS[:-1][BRANCH_OF > 0]).max())
_SIGNAL_OF, _LAG_OF = np.append(BRANCH_OF, _BRANCHES), LAGS  # rx takes the place of DC
_GAP = _LAG_OF[:, None] - _LAG_OF


def columns(signals: np.ndarray, rx: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """`basis.features` and rx at some rows, transposed: (SIZE + 1, rows)."""
    out = np.empty((basis.SIZE + 1, len(rows)), signals.dtype)
    out[:-2] = _delayed(signals, rows + _FIRST)
    out[-2], out[-1] = 1, rx[rows]
    return out


def pieces(x: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
    """A long window's rows, a run at a time, with the branch signals under them."""
    n = len(x) - 2 * basis.MARGIN
    for start in range(0, n, CHUNK):
        stop = min(start + CHUNK, n)
        yield slice(start, stop), basis.signals(x[start : stop + 2 * basis.MARGIN])


def predict(signals: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
    """The interference without DC, in the precision of the signals."""
    n = signals.shape[1] - 2 * _FIRST
    linear = coefficients[: 2 * REACH + 1]
    size = fft.next_fast_len(signals.shape[1])
    out = fft.ifft(fft.fft(signals[0], size) * fft.fft(linear, size))[_FIRST + REACH :][:n]
    taps = np.zeros((2 * _NEAR + 1, _BRANCHES), signals.dtype)
    taps[LAGS[len(linear) : -1] + _NEAR, BRANCH_OF[len(linear) :]] = coefficients[len(linear) : -1]
    for lag, mixed in enumerate(taps @ signals, -_NEAR):
        out += mixed[_FIRST - lag : _FIRST - lag + n]
    return out


def outer(columns: np.ndarray) -> np.ndarray:
    """Σ conj(f)·fᵀ over the columns f."""
    lower = blas.zherk(1, np.asarray(columns, complex).T, trans=2, lower=1)
    return lower + np.tril(lower, -1).conj().T


def gram(signals: np.ndarray, rx: np.ndarray, keep: np.ndarray) -> np.ndarray:
    """Σ conj(f)·fᵀ over the kept rows f of [features, rx], which must be finite everywhere."""
    kept = np.pad(keep, _SPAN)
    read = ndimage.maximum_filter1d(kept, 2 * REACH + 1)  # the samples that kept rows read
    extra = np.flatnonzero(ndimage.maximum_filter1d(read, 2 * REACH + 1) & ~kept)
    rows = np.flatnonzero(keep)
    if len(rows) < DIRECT + len(extra):
        parts = np.array_split(rows, len(rows) // 2048 + 1)
        return sum(outer(columns(signals, rx, part)) for part in parts)

    blocks = -(-(len(keep) + 2 * REACH) // _HOP)
    padded = np.zeros((_BRANCHES + 1, blocks * _HOP + 3 * _SPAN), np.complex64)
    origin = _SPAN + REACH  # where `padded` holds row 0
    inside = slice(_SPAN, origin + len(keep) + REACH)
    padded[:-1, inside] = signals[:, _FIRST - REACH : _FIRST + len(keep) + REACH]
    padded[-1, origin : origin + len(keep)] = rx * keep
    if len(rows) < len(keep):
        padded[:, inside] *= read[REACH:-REACH]

    surplus = np.zeros((basis.SIZE, len(extra)), complex)
    surplus[:-1] = _delayed(padded, extra - _SPAN + origin)
    core = _correlations(padded, blocks)[_GAP, _SIGNAL_OF[:, None], _SIGNAL_OF] - outer(surplus)
    core[np.diag_indices(basis.SIZE)] *= 1 + LOADING
    sums = padded.sum(axis=1, dtype=complex)[_SIGNAL_OF] - surplus.sum(axis=1)
    out = np.insert(np.insert(core, -1, sums, axis=0), -1, 0, axis=1)
    out[:, -2] = out[-2].conj()
    out[-2, -2] = len(rows)
    return out


def _delayed(signals: np.ndarray, at: np.ndarray) -> np.ndarray:
    return signals.ravel().take((BRANCH_OF * signals.shape[1] - LAGS[:-1])[:, None] + at)


def _correlations(padded: np.ndarray, blocks: int) -> np.ndarray:
    """r[lag, a, b] = Σ_n conj(s_a[n])·s_b[n + lag], for lags within ±_SPAN."""
    frames = np.lib.stride_tricks.sliding_window_view(padded, _FFT, axis=1)[:, ::_HOP][:, :blocks]
    wide = fft.fft(frames)
    narrow = frames.copy()
    narrow[..., :_SPAN] = narrow[..., -_SPAN:] = 0
    narrow = fft.fft(narrow, overwrite_x=True).conj()
    spectra = np.ascontiguousarray(narrow.transpose(2, 0, 1)) @ np.ascontiguousarray(wide.T)
    return fft.ifft(spectra.astype(complex), axis=0, overwrite_x=True)
