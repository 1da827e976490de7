"""Arrays that stay on disk. They are read, not mapped: mapped pages count as a process's memory."""

import bisect
import errno
import itertools
import math
import os
import tempfile
import weakref
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from fdsic_core.errors import InputError


class Extent(NamedTuple):
    offset: int
    size: int


class Bytes:
    """Extents of a file, read as if they were joined. It owns the file."""

    def __init__(self, file: IO[bytes], extents: Sequence[Extent] | None = None) -> None:
        weakref.finalize(self, file.close)
        self._file = file
        end = os.fstat(file.fileno()).st_size
        self._extents = [
            Extent(offset, min(size, end - offset))
            for offset, size in ([Extent(0, end)] if extents is None else extents)
            if size > 0 and 0 <= offset < end
        ]
        self._starts = [0, *itertools.accumulate(size for _, size in self._extents)]
        self.size = self._starts[-1]

    @classmethod
    def of(cls, path: Path, extents: Sequence[Extent] | None = None) -> "Bytes":
        return cls(path.open("rb", buffering=0), extents)

    def within(self, extents: Sequence[Extent]) -> "Bytes":
        """Parts of what is itself one extent."""
        base = self._extents[0].offset if self._extents else 0
        moved = [Extent(base + offset, min(size, self.size - offset)) for offset, size in extents]
        return Bytes(open(os.dup(self._file.fileno()), "rb", buffering=0), moved)

    def read(self, start: int, size: int) -> np.ndarray:
        """Up to `size` bytes."""
        buffer = np.empty(max(min(size, self.size - start), 0), np.uint8)
        done = 0
        while done < len(buffer):
            index = bisect.bisect_right(self._starts, start + done) - 1
            offset, extent_size = self._extents[index]
            skip = start + done - self._starts[index]
            target = buffer[done : done + extent_size - skip].data
            count = os.preadv(self._file.fileno(), [target], offset + skip)
            if count == 0:
                raise InputError(f"{self._file.name} was cut short while it was being read")
            done += count
        return buffer


class DiskArray:
    """A C-ordered matrix in `Bytes`, indexed with an integer or a plain slice on each axis."""

    def __init__(self, data: Bytes, dtype: np.dtype, rows: int, columns: int) -> None:
        self._data = data
        self.dtype = dtype
        self.shape: tuple[int, ...] = (rows, columns)

    def __getitem__(self, index: Any) -> np.ndarray:
        rows, columns = (range(size)[part] for size, part in zip(self.shape, index, strict=True))
        width = self.shape[1]
        if isinstance(rows, int):
            if isinstance(columns, int):
                return self._values(rows * width + columns, 1)[0]
            return self._values(rows * width + columns.start, len(columns))
        if width > self.shape[0]:  # time runs along the rows, so only a part of each is wanted
            return np.stack([self[row, index[1]] for row in rows])
        return self._values(rows.start * width, len(rows) * width).reshape(-1, width)[:, index[1]]

    def _values(self, first: int, count: int) -> np.ndarray:
        size = self.dtype.itemsize
        return self._data.read(first * size, count * size).view(self.dtype)


def whole_rows(data: Bytes, dtype: np.dtype, columns: int, notes: list[str]) -> DiskArray:
    """As many rows as `data` holds."""
    rows, left = divmod(data.size, dtype.itemsize * columns)
    if left:
        notes.append(f"its last sample is truncated; those {left} bytes are left out")
    return DiskArray(data, dtype, rows, columns)


def spill(pieces: Iterable[bytes | memoryview]) -> Bytes:
    """Put what has to be decoded in order into a nameless temporary file, for random access."""
    file = tempfile.TemporaryFile()  # noqa: SIM115 (Bytes closes it)
    try:
        file.writelines(pieces)
        file.flush()
    except BaseException as error:
        file.raw.close()
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise InputError(
                f"no space is left to unpack it in {tempfile.gettempdir()}; "
                "set TMPDIR to a folder on a disk with room"
            ) from error
        raise
    return Bytes(file)


def as_matrix(shape: Sequence[int]) -> tuple[int, int]:
    """The rows and columns of an array that has at most two axes longer than one."""
    sizes = [size for size in shape if size != 1]
    if len(sizes) > 2:
        raise InputError(
            f"holds an array of shape {tuple(shape)}; save the samples as one row or column"
        )
    if len(sizes) == 2 or len(shape) == 2:
        rows, columns = sizes if len(sizes) == 2 else shape
        return rows, columns
    return math.prod(sizes), 1
