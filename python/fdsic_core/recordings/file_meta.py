"""Recordings from GNU Radio's File Meta Sink, with inline or detached headers.

A header is a serialised PMT dictionary of fixed size. Its few numbers are unpacked here, and not
with `pmt`, because training reads recordings on machines that have no GNU Radio.
"""

import itertools
import re
import struct
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np

from fdsic_core.errors import InputError
from fdsic_core.recordings.raw import component_type, interleaved
from fdsic_core.recordings.recording import Capture, Recording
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
# A dictionary's entry: the tags of a pair and a symbol, and the key.
FIRST_ENTRY = re.compile(rb"\x07\x02\x00.(?:version|%b)" % "|".join(FIELDS).encode(), re.S)
PMT_DOUBLE = 4
SEARCH_BYTES = 1 << 22
COMPONENTS = {0: "i1", 1: "<i2", 2: "<i4", 3: "<i4", 4: "<i8", 5: "<f4", 6: "<f8"}


def is_file_meta(path: Path) -> bool:
    return _header_path(path) is not None


def open_file_meta(path: Path, selector: str | None, given: np.dtype | None = None) -> Recording:
    if path.suffix == ".hdr" and path.with_suffix("").is_file():
        path = path.with_suffix("")
    header_path = _header_path(path)
    if header_path is None:
        raise InputError(f"has no GNU Radio file-meta header, neither inline nor in {path}.hdr")
    headers, extents = _segments(header_path, path)
    filled = [(h, e.size) for h, e in zip(headers, extents, strict=True) if e.size > 0]
    first = filled[0][0] if filled else headers[-1]
    if first["type"] not in COMPONENTS:
        raise InputError(f"its header names an unknown sample type, {first['type']}")
    component = np.dtype(COMPONENTS[first["type"]])
    channels, odd = divmod(first["size"], 2 * component.itemsize)
    if odd or channels < 1:
        raise InputError("its header says that it holds real samples, where I and Q are needed")
    rates = sorted({header["rx_rate"] for header, _ in filled})
    if len(rates) > 1:
        raise InputError(
            f"its sample rate changes, from {rates[0]:g} to {rates[-1]:g} Hz; record at one rate"
        )
    # Vectors are consecutive samples of one stream, not channels.
    data = Bytes.of(path, extents)
    component = component_type(data, component, given)
    recording = interleaved(data, component, 1, selector)
    recording.rate_hz = None if first["rx_rate"] == 1 else first["rx_rate"]  # the sink's default
    recording.captures = _captures(filled, 2 * component.itemsize)
    recording.paths = [header_path, path]
    return recording


def _header_path(path: Path) -> Path | None:
    for candidate in (path, Path(f"{path}.hdr")):
        if candidate.is_file() and _parse(Bytes.of(candidate), 0):
            return candidate
    return None


def _field(blob: bytes, key: str, layout: str) -> Any:
    _, found, value = blob.partition(struct.pack(">BH", 2, len(key)) + key.encode())
    if not found or len(value) < struct.calcsize(layout):
        return None
    numbers = struct.unpack_from(layout, value)
    return numbers if len(numbers) > 1 else numbers[0]


def _parse(data: Bytes, offset: int) -> dict[str, Any] | None:
    blob = data.read(offset, HEADER_SIZE).tobytes()
    header = {key: _field(blob, key, layout) for key, layout in FIELDS.items()}
    if None in header.values() or header["strt"] < HEADER_SIZE:
        return None
    extras = data.read(offset + HEADER_SIZE, min(header["strt"] - HEADER_SIZE, 1 << 16)).tobytes()
    tag, frequency_hz = _field(extras, "rx_freq", ">Bd") or (None, None)
    return header | {"rx_freq": frequency_hz if tag == PMT_DOUBLE else None}


def _segments(header_path: Path, path: Path) -> tuple[list[dict[str, Any]], list[Extent]]:
    """A header claims zero bytes until the sink goes back to it, which does not always happen."""
    data, end, inline = Bytes.of(header_path), path.stat().st_size, header_path == path
    headers, extents, position = [], [], 0
    while position + HEADER_SIZE <= data.size:
        header = _parse(data, position)
        if header is None:
            raise InputError(f"its file-meta header at byte {position} is damaged")
        headers.append(header)
        position += header["strt"]
        if inline:
            size = header["bytes"] or _next_header(data, position) - position
            extents.append(Extent(position, size))
            position += size
    if not headers:
        raise InputError("its file-meta header is truncated")
    if not inline:
        sizes = [header["bytes"] for header in headers]
        unfinished = 0 if sizes[-1] and not sizes[0] else -1
        sizes[unfinished] += max(end - sum(sizes), 0)
        extents = list(map(Extent, itertools.accumulate(sizes, initial=0), sizes))
    return headers, extents


def _next_header(data: Bytes, position: int) -> int:
    """Where it begins, or the end of the file."""
    if _parse(data, position):
        return position
    for start in range(position, data.size, SEARCH_BYTES):
        for entry in FIRST_ENTRY.finditer(data.read(start, SEARCH_BYTES + HEADER_SIZE).data):
            if _parse(data, offset := start + entry.start() - 1):
                return offset
    return max(data.size, position)


def _captures(segments: list[tuple[dict[str, Any], int]], sample_bytes: int) -> list[Capture]:
    """Only a header that an rx_time tag began has a time that can be trusted.

    At any other tag the sink repeats the last header's time. At the end of a full segment it adds
    that segment's length to it, whether that time was stale or not.
    """
    captures: list[Capture] = []
    start, unstamped = 0, list[Fraction]()
    for header, size in segments:
        seconds, fraction = header["rx_time"]
        time_s = seconds + Fraction(fraction)
        stamped = all(abs(time_s - other) > 1e-9 for other in unstamped)
        if stamped or header["rx_freq"] != captures[-1].frequency_hz:
            captures.append(Capture(start, None, time_s if stamped else None, 0, header["rx_freq"]))
        start += size // sample_bytes
        unstamped = [time_s, time_s + Fraction(size / header["size"] / (header["rx_rate"] or 1))]
    return captures
