"""Large temporary arrays whose memory is used again.

The C library hands a freed block of this size back to the kernel, and the page faults of getting it
again would take a third of a calibration's time.
"""

import collections
import math
import mmap
import weakref
from typing import Literal

import numpy as np
from numpy.typing import DTypeLike

SIZES = [1 << bits for bits in range(17, 25)]  # bytes; pages that are never written cost nothing
KEPT = 16  # spare blocks of each size, at most

Order = Literal["C", "F"]
_spare = {size: collections.deque[mmap.mmap](maxlen=KEPT) for size in SIZES}


def empty(shape: tuple[int, ...], dtype: DTypeLike = complex, order: Order = "C") -> np.ndarray:
    """`np.empty`. The memory is not given out again until the array and all its views are gone."""
    size = 1 << (math.prod(shape) * np.dtype(dtype).itemsize).bit_length()
    if size not in _spare:
        return np.empty(shape, dtype, order)
    try:
        block = _spare[size].pop()
    except IndexError:
        block = mmap.mmap(-1, size, access=mmap.ACCESS_COPY)  # not shared with a forked child
    array: np.ndarray = np.ndarray(shape, dtype, block, order=order)
    weakref.finalize(array, _spare[size].append, block)
    return array


def zeros(shape: tuple[int, ...], dtype: DTypeLike = complex, order: Order = "C") -> np.ndarray:
    array = empty(shape, dtype, order)
    array.fill(0)
    return array


def copy(source: np.ndarray, dtype: DTypeLike | None = None, order: Order = "C") -> np.ndarray:
    array = empty(source.shape, dtype or source.dtype, order)
    array[...] = source
    return array


def product(array: np.ndarray, factor: np.ndarray | complex) -> np.ndarray:
    """array·factor, in the array's shape and type."""
    return np.multiply(array, factor, out=empty(array.shape, array.dtype))
