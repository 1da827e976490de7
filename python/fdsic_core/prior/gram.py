"""The Gram matrix of the basis and rx over a window, at a cost linear in its length.

Every column is a delayed copy of one of a few signals, so away from the ends of the window the
matrix is made of their correlations, which come from FFTs. The rows that those correlations
include and the window does not are then taken off, so the result is exact for any set of rows.
"""

import functools
from collections.abc import Iterator

import numpy as np
from scipy import fft
from scipy.linalg import blas

from fdsic_core.filters import basis
from fdsic_core.prior.coordinates import BRANCH_OF, LAGS, REACH
from fdsic_core.prior.solve import hermitian

CHUNK = 1 << 16  # rows at a time
DIRECT = 640  # below this many rows, multiplying them out is cheaper
# Correlations are formed in float32. This much on the diagonal outweighs their rounding.
LOADING = 3e-7
_SPAN = 2 * REACH  # the largest lag between two columns
_BLOCK, _GROUP = 512, 44  # a group of blocks fits in the cache
_FIRST = basis.MARGIN - basis.REACH  # where the signals hold row 0
_BRANCHES = len(basis.BRANCHES)
_NEAR = int(np.abs(LAGS[:-1][BRANCH_OF > 0]).max())
_SIGNAL_OF, _LAG_OF = np.append(BRANCH_OF, [0, _BRANCHES]), np.append(LAGS, 0)
_ENTRY = np.ravel_multi_index(
    np.broadcast_arrays(_SPAN + _LAG_OF[:, None] - _LAG_OF, _SIGNAL_OF[:, None], _SIGNAL_OF),
    (2 * _SPAN + 1, _BRANCHES + 1, _BRANCHES + 1),
)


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
    hop = _BLOCK - _SPAN
    x = np.zeros(-(-n // hop) * hop + _SPAN, signals.dtype)
    x[: n + _SPAN] = signals[0, _FIRST - REACH : _FIRST + n + REACH]
    frames = fft.fft(np.lib.stride_tricks.sliding_window_view(x, _BLOCK)[::hop])
    frames *= fft.fft(linear, _BLOCK)
    out = fft.ifft(frames, overwrite_x=True)[:, _SPAN:].ravel()[:n]
    taps = np.zeros((2 * _NEAR + 1, _BRANCHES), signals.dtype)
    taps[LAGS[len(linear) : -1] + _NEAR, BRANCH_OF[len(linear) :]] = coefficients[len(linear) : -1]
    for lag, mixed in enumerate(taps @ signals, -_NEAR):
        out += mixed[_FIRST - lag : _FIRST - lag + n]
    return out


def widen(mask: np.ndarray, reach: int) -> np.ndarray:
    """True within `reach` of any True. scipy.ndimage does this too, but is slow to import."""
    total = np.cumsum(np.pad(mask, (reach + 1, reach)), dtype=np.int32)
    return total[2 * reach + 1 :] > total[: len(mask)]


def outer(columns: np.ndarray) -> np.ndarray:
    """Σ conj(f)·fᵀ over the columns f."""
    return hermitian(blas.zherk(1, np.asarray(columns, complex).T, trans=2, lower=1))


def gram(signals: np.ndarray, rx: np.ndarray, keep: np.ndarray) -> np.ndarray:
    """Σ conj(f)·fᵀ over the kept rows f of [features, rx], which must be finite everywhere."""
    n, count = len(keep), np.count_nonzero(keep)
    if count == n:
        extra = np.r_[-_SPAN:0, n : n + _SPAN]
    else:
        kept = np.pad(keep, _SPAN)
        read = widen(kept, REACH)  # the samples that kept rows read
        extra = np.flatnonzero(widen(read, REACH) & ~kept) - _SPAN
    if count < DIRECT + len(extra):
        parts = np.array_split(np.flatnonzero(keep), count // 2048 + 1)
        return functools.reduce(np.add, (outer(columns(signals, rx, part)) for part in parts))

    origin = _SPAN + REACH  # where `padded` holds row 0
    block = _BLOCK if n > 16384 else _BLOCK // 2  # the fixed costs grow with it
    padded = np.empty((_BRANCHES + 1, -(-(n + 2 * origin) // block) * block), np.complex64)
    inside = slice(_SPAN, origin + n + REACH)
    padded[:, : inside.start] = padded[:, inside.stop :] = padded[-1] = 0
    padded[:-1, inside] = signals[:, _FIRST - REACH : _FIRST + n + REACH]
    padded[-1, origin : origin + n] = rx * keep
    if count < n:
        padded[:, inside] *= read[REACH:-REACH]

    correlations, sums = _correlations(padded, block)
    surplus = np.zeros((basis.SIZE + 1, len(extra)), complex)
    surplus[:-2], surplus[-2] = _delayed(padded, extra + origin), 1
    out = correlations.take(_ENTRY)
    out[-2] = sums[_SIGNAL_OF]
    out[:, -2] = out[-2].conj()
    for start in range(0, len(extra), 2048):
        out -= outer(surplus[:, start : start + 2048])
    out[np.diag_indices(len(out))] *= 1 + LOADING
    out[-2, -2] = count
    return out


def _delayed(signals: np.ndarray, at: np.ndarray) -> np.ndarray:
    return signals.ravel().take((BRANCH_OF * signals.shape[1] - LAGS[:-1])[:, None] + at)


def _correlations(padded: np.ndarray, block: int) -> tuple[np.ndarray, np.ndarray]:
    """r[_SPAN + lag, a, b] = Σ_n conj(s_a[n])·s_b[n + lag], and each signal's sum.

    Each block is correlated circularly. Where that pairs its tail with its own head, a second,
    short correlation swaps in the head of the next block.
    """
    blocks = padded.reshape(len(padded), -1, block).T  # (time, block, signal)
    products = np.zeros((block, 2 * len(padded), 2 * len(padded)), np.float32)
    sums = np.zeros(len(padded), complex)
    for start in range(0, blocks.shape[1], _GROUP):
        spectra = np.ascontiguousarray(fft.fft(blocks[:, start : start + _GROUP], axis=0))
        sums += spectra[0].sum(axis=0, dtype=complex)
        parts = spectra.view(np.float32)
        products += parts.swapaxes(1, 2) @ parts
    circular = products[:, ::2].view(np.complex64) - 1j * products[:, 1::2].view(np.complex64)
    heads, tails = blocks[:_SPAN], fft.fft(blocks[-_SPAN:], 2 * _SPAN, axis=0)
    swaps = fft.fft(np.roll(heads, -1, axis=1) - heads, 2 * _SPAN, axis=0)
    ahead = fft.ifft(circular.astype(complex), axis=0, overwrite_x=True)[: _SPAN + 1]
    seams = fft.ifft(tails.conj().swapaxes(1, 2) @ swaps, axis=0)
    ahead += np.roll(seams, _SPAN, axis=0)[: _SPAN + 1]
    ahead[0] = (ahead[0] + ahead[0].conj().T) / 2  # the solve needs it Hermitian to the last bit
    return np.concatenate([ahead[:0:-1].conj().swapaxes(1, 2), ahead]), sums
