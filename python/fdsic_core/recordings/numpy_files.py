"""`.npy` and `.npz`. numpy reads only the header, so nothing is unpickled or loaded whole."""

import io
import zipfile
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np

from fdsic_core.errors import InputError
from fdsic_core.recordings.archives import zip_member
from fdsic_core.recordings.recording import Recording, from_array
from fdsic_core.recordings.storage import Bytes, DiskArray, Extent, as_matrix, whole_rows
from fdsic_core.recordings.variables import select


class Header(NamedTuple):
    shape: tuple[int, ...]
    fortran_order: bool
    dtype: np.dtype


def open_npy(path: Path, selector: str | None) -> Recording:
    array, promised = _array(Bytes.of(path))
    if array.shape == promised:
        return from_array(array, selector)
    recording = from_array(array, selector, time_axis=0)
    recording.notes.append(
        f"it is truncated: {recording.length:,} of its {max(promised):,} samples are there"
    )
    return recording


def open_npz(path: Path, selector: str | None) -> Recording:
    with zipfile.ZipFile(path) as archive:
        headers = {}
        for member in archive.namelist():
            if member.endswith(".npy"):
                with archive.open(member) as stream:
                    headers[member.removesuffix(".npy")] = _read_header(stream)

        def load(name: str) -> DiskArray:
            return _array(zip_member(path, archive, f"{name}.npy"))[0]

        return select(headers, load, selector)


def _read_header(stream: IO[bytes]) -> Header:
    if np.lib.format.read_magic(stream) == (1, 0):
        return Header(*np.lib.format.read_array_header_1_0(stream))
    return Header(*np.lib.format.read_array_header_2_0(stream))


def _array(data: Bytes) -> tuple[DiskArray, tuple[int, int]]:
    """As much of it as is there, and the shape that its header promises."""
    start = io.BytesIO(data.read(0, 1 << 16).tobytes())
    shape, fortran_order, dtype = _read_header(start)
    if dtype.hasobject:
        raise InputError("holds pickled Python objects, which are never loaded; save plain numbers")
    rows, columns = as_matrix((shape[::-1] if fortran_order else shape) or (1,))
    promised = rows * columns * dtype.itemsize
    body = data.within([Extent(start.tell(), promised)])
    if body.size == promised:
        return DiskArray(body, dtype, rows, columns), (rows, columns)
    if 1 < rows < columns:
        raise InputError("is truncated, and its last row is incomplete; copy it again")
    return whole_rows(body, dtype, 1 if rows == 1 else columns, []), (rows, columns)
