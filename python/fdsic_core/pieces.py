"""Samples as callers give them, and the pieces of them that the kernel has yet to take."""

from collections import deque
from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike

from fdsic_core.errors import InputError
from fdsic_core.options import MAX_CHANNELS

# A conversion of this many samples stays in the cache, and Ctrl-C is heard between two.
PIECE = 1 << 17
NOTHING = np.zeros(0, np.complex64)


def as_array(samples: ArrayLike, name: str) -> np.ndarray:
    try:
        array = np.asarray(samples)
    except ValueError:
        raise InputError(f"{name}'s channels must have as many samples as each other.") from None
    if array.dtype.kind not in "iufc":
        raise InputError(f"{name} must hold numbers, not {array.dtype}.")
    return array


def as_rows(samples: ArrayLike, name: str, channels: int | None = None) -> np.ndarray:
    """A view with a row for each channel. Unless `channels` says, the longer side is time."""
    array = as_array(samples, name)
    if channels and array.size == 0:
        return array.reshape(channels, 0)
    if array.ndim == 2 and len(array) == channels and array.dtype.kind == "c":
        return array
    rows = _guess_rows(array, name)
    if channels and len(rows) != channels:
        raise InputError(
            f"{name} must be ({channels}, samples), as {name}_channels says, not {array.shape}."
        )
    return rows


def _guess_rows(array: np.ndarray, name: str) -> np.ndarray:
    empty_rows = array.ndim == 2 and 1 < len(array) <= MAX_CHANNELS and array.size == 0
    if array.ndim and sum(size > 1 for size in array.shape) <= 1 and not empty_rows:
        return array.reshape(1, -1)
    if array.ndim != 2 or min(array.shape) > MAX_CHANNELS:
        raise InputError(
            f"{name} must be one row or column of samples, or (channels, samples) with up to "
            f"{MAX_CHANNELS} channels, not shape {array.shape}."
        )
    if array.dtype.kind != "c":
        raise InputError(
            f"{name} must be one row or column of samples, or complex channels, not real numbers "
            f"of shape {array.shape}. If those are I and Q, give I + 1j * Q."
        )
    return array.T if len(array) > MAX_CHANNELS else array


class PieceQueue:
    """One channel. Its pieces are views of the caller's arrays until `keep` copies them."""

    def __init__(self) -> None:
        self.source: Iterator[np.ndarray] = iter(())  # is drawn on when the queue is empty
        self.given = self.taken = 0  # samples
        self._pieces: deque[np.ndarray] = deque()
        self._borrowed = 0  # the newest pieces

    def __len__(self) -> int:
        return len(self._pieces)

    def add(self, samples: np.ndarray) -> None:
        for first in range(0, len(samples), PIECE):
            self._pieces.append(samples[first : first + PIECE])
            self._borrowed += 1
        self.given += len(samples)

    def head(self) -> np.ndarray:
        """The oldest piece, as the kernel reads it. Empty if there is none."""
        while not self._pieces:
            if (samples := next(self.source, None)) is None:
                return NOTHING
            self.add(samples)
        self._pieces[0] = np.ascontiguousarray(self._pieces[0], np.complex64)
        return self._pieces[0]

    def take_until(self, index: int) -> int:
        """Drops the head's samples before that index of the stream, and returns how many."""
        if count := index - self.taken:
            rest, self.taken = self._pieces.popleft()[count:], index
            if len(rest):
                self._pieces.appendleft(rest)
        return count

    def keep(self) -> None:
        """The caller may reuse its arrays after this."""
        for k in range(-min(self._borrowed, len(self._pieces)), 0):
            self._pieces[k] = self._pieces[k].astype(np.complex64)
        self._borrowed = 0
