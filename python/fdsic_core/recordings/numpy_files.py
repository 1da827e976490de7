"""`.npy` and `.npz`. numpy reads only the header, so nothing is unpickled or loaded whole."""

import io
import math
import zipfile
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np

from fdsic_core.errors import InputError
from fdsic_core.recordings.recording import (
    Recording,
    choose,
    from_array,
    holds_samples,
    split_channel,
)
from fdsic_core.recordings.storage import (
    Bytes,
    DiskArray,
    Extent,
    as_matrix,
    whole_rows,
    zip_member,
)

RATE_NAMES = ("rate_hz", "samp_rate", "sample_rate", "samplerate", "sampling_rate", "fs")


class Header(NamedTuple):
    shape: tuple[int, ...]
    fortran_order: bool
    dtype: np.dtype


def open_npy(path: Path, selector: str | None) -> Recording:
    return _recording(Bytes.of(path), selector)


def open_npz(path: Path, selector: str | None) -> Recording:
    wanted, channel = split_channel(selector)
    with zipfile.ZipFile(path) as archive:
        headers = {}
        for member in archive.namelist():
            if member.endswith(".npy"):
                with archive.open(member) as stream:
                    headers[member.removesuffix(".npy")] = _read_header(stream)
        candidates = [key for key, header in headers.items() if holds_samples(header)]
        name = wanted if wanted in headers else choose(candidates, wanted, "variable")
        recording = _recording(zip_member(path, archive, f"{name}.npy"), channel)
        for key, (shape, _, dtype) in headers.items():
            if key.lower() in RATE_NAMES and math.prod(shape) == 1 and dtype.kind in "iuf":
                with archive.open(f"{key}.npy") as stream:
                    recording.rate_hz = float(np.lib.format.read_array(stream).item())
    return recording


def _read_header(stream: IO[bytes]) -> Header:
    if np.lib.format.read_magic(stream) == (1, 0):
        return Header(*np.lib.format.read_array_header_1_0(stream))
    return Header(*np.lib.format.read_array_header_2_0(stream))


def _recording(data: Bytes, channel: str | None) -> Recording:
    start = io.BytesIO(data.read(0, 1 << 16).tobytes())
    shape, fortran_order, dtype = _read_header(start)
    if dtype.hasobject:
        raise InputError("holds pickled Python objects, which are never loaded; save plain numbers")
    rows, columns = as_matrix(shape[::-1] if fortran_order else shape)
    promised = rows * columns * dtype.itemsize
    body = data.within([Extent(start.tell(), promised)])
    if body.size == promised:
        return from_array(DiskArray(body, dtype, rows, columns), channel)
    if 1 < rows < columns:
        raise InputError("is truncated, and its last row is incomplete; copy it again")
    array = whole_rows(body, dtype, 1 if rows == 1 else columns, [])
    recording = from_array(array, channel, time_axis=0)
    recording.notes.append(
        f"it is truncated: {recording.length:,} of its {max(rows, columns):,} samples are there"
    )
    return recording
