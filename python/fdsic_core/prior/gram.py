"""The Gram matrix of the basis and rx over a window, at a cost linear in its length.

Every column is a delayed copy of one of a few signals, so away from the ends of the window the
matrix is made of their correlations, which come from FFTs. The rows that those correlations
include and the window does not are then taken off, so the result is exact for any set of rows.
A short, unbroken window takes a recursion on the matrix's displacement instead.
"""

import functools
import itertools
import operator
from collections.abc import Iterable

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import fft

from fdsic_core.filters import basis
from fdsic_core.filters.shape import Shape
from fdsic_core.prior.solve import hermitian, inner_products

CHUNK = 1 << 16  # rows at a time
RECURSIVE = 1536  # below this many unbroken rows, the recursion is cheaper than FFTs
DIRECT = 640  # below this many rows, multiplying them out is cheaper
# Correlations are formed in float32. This much on the diagonal outweighs their rounding.
LOADING = 3e-7
_BLOCK, _GROUP = 512, 44  # a group of blocks fits in the cache
_RUN = 4096  # rows whose signals do

Pieces = Iterable[tuple[slice, np.ndarray]]


def columns(shape: Shape, signals: np.ndarray, rx: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """`Shape.features` and rx at some rows, transposed: (size + 1, rows)."""
    out = np.empty((shape.size + 1, len(rows)), signals.dtype)
    out[:-2] = _delayed(shape, signals, rows + shape.margin - basis.REACH)
    out[-2], out[-1] = 1, rx[rows]
    return out


def pieces(x: np.ndarray, margin: int) -> Pieces:
    """A long window's rows, a run at a time, with the branch signals under them."""
    n = len(x) - 2 * margin
    for start in range(0, n, CHUNK):
        stop = min(start + CHUNK, n)
        yield slice(start, stop), basis.signals(x[start : stop + 2 * margin])


def predict(shape: Shape, signals: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
    """The interference without DC, in the precision of the signals."""
    first, reach, near = shape.margin - basis.REACH, shape.linear_reach, shape.distortion_reach
    n, span, block = signals.shape[1] - 2 * first, 2 * reach, max(_BLOCK, 4 * reach)
    hop = block - span
    x = np.zeros((-(-n // hop) * hop + span,), signals.dtype)
    x[: n + span] = signals[0, first - reach : first + n + reach]
    frames = fft.fft(sliding_window_view(x, block)[::hop])
    frames *= fft.fft(coefficients[: span + 1], block)
    out = fft.ifft(frames, overwrite_x=True)[:, span:].ravel()[:n]
    taps, rest = np.zeros((2 * near + 1, basis.BRANCHES), signals.dtype), slice(span + 1, -1)
    taps[shape.lags[rest] + near, shape.branch_of[span + 1 :]] = coefficients[rest]
    for start in range(0, n, _RUN):
        run = out[start : start + _RUN]
        under = signals[:, first + start - near :][:, : len(run) + 2 * near]
        for index, row in enumerate((taps @ under)[::-1]):
            run += row[index : index + len(run)]
    return out


def widen(mask: np.ndarray, reach: int) -> np.ndarray:
    """True within `reach` of any True. scipy.ndimage does this too, but is slow to import."""
    total = np.cumsum(np.pad(mask, (reach + 1, reach)), dtype=np.int32)
    return total[2 * reach + 1 :] > total[: len(mask)]


def outer(columns: np.ndarray) -> np.ndarray:
    """Σ conj(f)·fᵀ over the columns f."""
    if not columns.size:  # BLAS takes an empty matrix for a mistake, and says so on the terminal
        return np.zeros((len(columns), len(columns)), complex)
    return hermitian(inner_products(columns.astype(complex, order="C").T))


def gram(shape: Shape, signals: np.ndarray, rx: np.ndarray, keep: np.ndarray) -> np.ndarray:
    """Σ conj(f)·fᵀ over the kept rows f of [features, rx], which must be finite everywhere."""
    n, count = len(keep), np.count_nonzero(keep)
    first, reach = shape.margin - basis.REACH, shape.linear_reach  # the signals' row 0 is `first`
    span = 2 * reach  # the largest lag between two columns
    if count == n < RECURSIVE:
        return _by_recursion(shape, signals, rx)
    if count == n:
        extra = np.r_[-span:0, n : n + span]
    else:
        kept = np.pad(keep, span)
        read = widen(kept, reach)  # the samples that kept rows read
        extra = np.flatnonzero(widen(read, reach) & ~kept) - span
    if count < DIRECT + len(extra):
        parts = np.array_split(np.flatnonzero(keep), count // 2048 + 1)
        return functools.reduce(
            operator.iadd, (outer(columns(shape, signals, rx, part)) for part in parts)
        )

    origin = span + reach  # where `padded` holds row 0
    block = max(_BLOCK if n > 16384 else _BLOCK // 2, 2 * span)  # the fixed costs grow with it
    padded = np.empty((basis.BRANCHES + 1, -(-(n + 2 * origin) // block) * block), np.complex64)
    inside = slice(span, origin + n + reach)
    padded[:, : inside.start] = padded[:, inside.stop :] = padded[-1] = 0
    padded[:-1, inside] = signals[:, first - reach : first + n + reach]
    padded[-1, origin : origin + n] = rx * keep
    if count < n:
        padded[:, inside] *= read[reach:-reach]

    correlations, sums = _correlations(padded, block, span)
    surplus = np.zeros((shape.size + 1, len(extra)), complex)
    surplus[:-2], surplus[-2] = _delayed(shape, padded, extra + origin), 1
    signal_of, entries = _entries(shape)
    out = correlations.take(entries, mode="clip")
    out[-2] = sums[signal_of]
    out[:, -2] = out[-2].conj()
    for start in range(0, len(extra), 2048):
        out -= outer(surplus[:, start : start + 2048])
    out[np.diag_indices(len(out))] *= 1 + LOADING
    out[-2, -2] = count
    return out


def _by_recursion(shape: Shape, signals: np.ndarray, rx: np.ndarray) -> np.ndarray:
    """Delay two columns by one more sample, and their product gains one row and loses another.

    So only each signal's first column is multiplied out, and the rest follows down the diagonals.
    """
    n, first = len(rx), shape.margin - basis.REACH
    matrix, groups = np.empty((shape.size + 1, n), complex), []
    for reach, branches in itertools.groupby(range(basis.BRANCHES), shape.reaches.__getitem__):
        run = list(branches)
        rows = slice(shape.taps(run[0])[0], shape.taps(run[-1])[-1] + 1)
        under = signals[run[0] : run[-1] + 1, first - reach : first + n + reach]
        matrix[rows].reshape(len(run), -1, n)[:] = sliding_window_view(under, n, 1)[:, ::-1]
        groups.append((rows, len(run)))
    matrix[-2], matrix[-1] = 1, rx
    follows = np.r_[False, np.diff(shape.branch_of) == 0, False, False]
    ends = np.stack([matrix[:, 0], np.roll(matrix[:, -1], 1)])  # the row gained, and the one lost
    out = ends.conj().T * (1, -1) @ ends
    out[~follows] = direct = matrix[~follows].conj() @ matrix.T
    out[:, ~follows] = direct.conj().T
    mask = follows[1:].astype(complex)
    for rows, count in groups:
        by_lag = out[rows].reshape(count, -1, len(out)).swapaxes(0, 1)
        for before, after in zip(by_lag[:-1, :, :-1], by_lag[1:, :, 1:], strict=True):
            after += before * mask
    return out


@functools.cache
def _entries(shape: Shape) -> tuple[np.ndarray, np.ndarray]:
    """The signal under each column, and where each entry of the matrix lies in `_correlations`."""
    signal, lag = np.append(shape.branch_of, [0, basis.BRANCHES]), np.append(shape.lags, 0)
    count, gap = basis.BRANCHES + 1, 2 * shape.linear_reach + lag[:, None] - lag
    return signal, (gap * count + signal[:, None]) * count + signal


def _delayed(shape: Shape, signals: np.ndarray, at: np.ndarray) -> np.ndarray:
    starts = shape.branch_of * signals.shape[1] - shape.lags[:-1]
    return signals.ravel().take(starts[:, None] + at)


def _correlations(padded: np.ndarray, block: int, span: int) -> tuple[np.ndarray, np.ndarray]:
    """r[span + lag, a, b] = Σ_n conj(s_a[n])·s_b[n + lag], and each signal's sum.

    Each block is correlated circularly. Where that pairs its tail with its own head, a second,
    short correlation swaps in the head of the next block.
    """
    blocks = padded.reshape(len(padded), -1, block).T  # (time, block, signal)
    products = np.zeros((block, 2 * len(padded), 2 * len(padded)), np.float32)
    sums = np.zeros(len(padded), complex)
    for start in range(0, blocks.shape[1], _GROUP):
        spectra = _transform(blocks[:, start : start + _GROUP], block)
        sums += spectra[0].sum(axis=0, dtype=complex)
        parts = spectra.view(np.float32)
        products += parts.swapaxes(1, 2) @ parts
    of_real, of_imaginary = (products[:, part::2].view(np.complex64) for part in (0, 1))
    circular = of_real.astype(complex)
    circular.real += of_imaginary.imag
    circular.imag -= of_imaginary.real
    ahead = fft.ifft(circular, axis=0, overwrite_x=True)[: span + 1]

    heads, tails = blocks[:span], _transform(blocks[-span:], 2 * span)
    swaps = _transform(np.roll(heads, -1, axis=1) - heads, 2 * span)
    seams = fft.ifft(tails.conj().swapaxes(1, 2) @ swaps, axis=0, overwrite_x=True)
    ahead[:span] += seams[span:]
    ahead[span] += seams[0]
    ahead[0] = (ahead[0] + ahead[0].conj().T) / 2  # the solve needs it Hermitian to the last bit
    return np.concatenate([ahead[:0:-1].swapaxes(1, 2).conj(), ahead]), sums


def _transform(blocks: np.ndarray, size: int) -> np.ndarray:
    """The FFT of (time, block, signal) over time, padded to `size`, in C order."""
    return np.ascontiguousarray(fft.fft(blocks, size, axis=0))
