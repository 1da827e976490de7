"""Recordings from GNU Radio's File Meta Sink, with inline or detached headers.

A header is a serialised PMT dictionary of fixed size. Its few numbers are unpacked here, and not
with `pmt`, because training reads recordings on machines that have no GNU Radio.
"""

import itertools
import struct
from pathlib import Path
from typing import Any

import numpy as np

from fdsic_core.errors import InputError
from fdsic_core.recordings.raw import interleaved
from fdsic_core.recordings.recording import Recording
from fdsic_core.recordings.storage import Bytes, Extent

HEADER_SIZE = 149
# How each key's value is laid out, PMT type tags skipped.
FIELDS = {
    "strt": ">xQ",
    "bytes": ">xQ",
    "rx_rate": ">xd",
    "rx_time": ">6xQxd",
    "size": ">xi",
    "type": ">xi",
    "cplx": ">B",  # PMT's true is 0
}
COMPONENTS = {0: "i1", 1: "<i2", 2: "<i4", 3: "<i4", 4: "<i8", 5: "<f4", 6: "<f8"}


def is_file_meta(path: Path) -> bool:
    return _header_path(path) is not None


def open_file_meta(path: Path, selector: str | None) -> Recording:
    if path.suffix == ".hdr" and path.with_suffix("").is_file():
        path = path.with_suffix("")
    header_path = _header_path(path)
    if header_path is None:
        raise InputError(f"has no GNU Radio file-meta header, neither inline nor in {path}.hdr")
    headers, extents = _segments(header_path, path)
    first = headers[0]
    if first["type"] not in COMPONENTS:
        raise InputError(f"its header names an unknown sample type, {first['type']}")
    component = np.dtype(COMPONENTS[first["type"]])
    channels, odd = divmod(first["size"], 2 * component.itemsize)
    if odd or channels < 1:
        raise InputError("its header says that it holds real samples, where I and Q are needed")
    rates = sorted({header["rx_rate"] for header in headers if header["bytes"]})
    if len(rates) > 1:
        raise InputError(
            f"its sample rate changes, from {rates[0]:g} to {rates[-1]:g} Hz; record at one rate"
        )
    # Vectors are consecutive samples of one stream, not channels.
    recording = interleaved(Bytes.of(path, extents), component, 1, selector)
    rate_hz = rates[0] if rates else first["rx_rate"]
    recording.rate_hz = None if rate_hz == 1 else rate_hz  # 1 is the sink's default
    recording.paths = [header_path, path]
    if gaps := _count_gaps(headers):
        recording.notes.append(f"its timestamps jump {gaps} time(s): the recorder lost samples")
    return recording


def _header_path(path: Path) -> Path | None:
    for candidate in (path, Path(f"{path}.hdr")):
        if candidate.is_file() and _parse(Bytes.of(candidate), 0):
            return candidate
    return None


def _parse(data: Bytes, offset: int) -> dict[str, Any] | None:
    blob = data.read(offset, HEADER_SIZE).tobytes()
    header: dict[str, Any] = {}
    for key, layout in FIELDS.items():
        _, found, value = blob.partition(struct.pack(">BH", 2, len(key)) + key.encode())
        if not found or len(value) < struct.calcsize(layout):
            return None
        numbers = struct.unpack_from(layout, value)
        header[key] = numbers if len(numbers) > 1 else numbers[0]
    return header if header["strt"] >= HEADER_SIZE else None


def _segments(header_path: Path, path: Path) -> tuple[list[dict[str, Any]], list[Extent]]:
    data, end, inline = Bytes.of(header_path), path.stat().st_size, header_path == path
    headers, extents, position = [], [], 0
    while position + HEADER_SIZE <= data.size:
        header = _parse(data, position)
        if header is None:
            raise InputError(f"its file-meta header at byte {position} is damaged")
        headers.append(header)
        position += header["strt"]
        if inline:
            # A recorder that was killed never went back to fill in its last segment's size.
            unfinished = header["bytes"] == 0 and _parse(data, position) is None
            size = end - position if unfinished else header["bytes"]
            extents.append(Extent(position, size))
            position += size
    if not headers:
        raise InputError("its file-meta header is truncated")
    return headers, extents if inline else [Extent(0, end)]


def _count_gaps(headers: list[dict[str, Any]]) -> int:
    filled = [header for header in headers if header["bytes"]]
    gaps = 0
    for before, after in itertools.pairwise(filled):
        seconds = sum(b - a for a, b in zip(before["rx_time"], after["rx_time"], strict=True))
        gaps += abs(seconds * before["rx_rate"] - before["bytes"] / before["size"]) > 1.5
    return gaps
