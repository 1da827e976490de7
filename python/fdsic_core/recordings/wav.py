"""WAV and RF64, with I and Q as a pair of channels.

libsndfile reads the format. The samples are located here, because it trusts the header's length,
which a recorder writes last and which cannot count past 4 GiB.
"""

import io
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from fdsic_core.errors import InputError
from fdsic_core.recordings.raw import component_type, interleaved
from fdsic_core.recordings.recording import Recording, from_array
from fdsic_core.recordings.storage import Bytes, DiskArray, Extent, whole_rows

BYTE_ORDERS = {b"RIFF": "<", b"RF64": "<", b"RIFX": ">"}
COMPONENTS = {"PCM_U8": "u1", "PCM_16": "i2", "PCM_32": "i4", "FLOAT": "f4", "DOUBLE": "f8"}
PACKED_BYTES = {"PCM_24": 3, "ULAW": 1, "ALAW": 1}  # types that numpy lacks
SIZE_LIMIT = 1 << 32


class _Unpacked:
    """Rows of packed bytes as a (frames, channels) array."""

    dtype = np.dtype(np.float32)

    def __init__(self, rows: DiskArray, sound: Any, order: str) -> None:
        self._rows = rows
        self._layout = {
            name: getattr(sound, name) for name in ("samplerate", "channels", "subtype")
        }
        self._layout |= {"format": "RAW", "endian": "BIG" if order == ">" else "LITTLE"}
        self.shape: tuple[int, ...] = (rows.shape[0], sound.channels)

    def __getitem__(self, index: Any) -> np.ndarray:
        import soundfile

        packed = io.BytesIO(self._rows[index[0], :].tobytes())
        return soundfile.read(packed, dtype="float32", **self._layout)[0][:, index[1]]


def open_wav(path: Path, selector: str | None, given: np.dtype | None = None) -> Recording:
    file = Bytes.of(path)
    order = BYTE_ORDERS.get(file.read(0, 4).tobytes())
    if order is None:
        raise InputError("has no WAV header; if it holds bare samples, give their --format")
    sound, (start, stated) = _header(file, order)
    if sound.channels % 2:
        raise InputError(f"has {sound.channels} channel(s), where I and Q need two")
    data = file.within([Extent(start, _true_size(file, start, stated, order))])
    if sound.subtype in COMPONENTS:
        component = component_type(data, np.dtype(order + COMPONENTS[sound.subtype]), given)
        recording = interleaved(data, component, sound.channels // 2, selector)
    elif sound.subtype in PACKED_BYTES:
        notes: list[str] = []
        rows = whole_rows(data, np.dtype("u1"), sound.channels * PACKED_BYTES[sound.subtype], notes)
        recording = from_array(_Unpacked(rows, sound, order), selector, time_axis=0)
        recording.notes += notes
    else:
        raise InputError(f"is compressed, as {sound.subtype}; save it as integers or floats")
    recording.rate_hz = float(sound.samplerate)
    if data.size != stated:
        why = "truncated or unfinished" if data.size < stated else "unfinished"
        recording.notes.append(
            f"it is {'too long for a WAV header' if data.size >= SIZE_LIMIT else why}: its header "
            f"counts {stated:,} bytes of samples, and all {data.size:,} that are there are read"
        )
    return recording


def _chunks(file: Bytes, position: int, order: str) -> Iterator[tuple[bytes, Extent]]:
    """The name and content of each, until something that is no chunk."""
    while position + 8 <= file.size:
        name, size = struct.unpack(order + "4sI", file.read(position, 8).tobytes())
        if not all(32 <= letter < 127 for letter in name):
            return
        yield name, Extent(position + 8, size)
        position += 8 + size + size % 2


def _header(file: Bytes, order: str) -> tuple[Any, Extent]:
    """The format as libsndfile describes it, and where the header says that the samples are."""
    import soundfile

    found: dict[bytes, Extent] = {}
    for name, content in _chunks(file, 12, order):
        found.setdefault(name, content)
        if b"fmt " in found and b"data" in found:
            break
    else:
        raise InputError("its WAV header is damaged or truncated: it lacks the format or the data")
    start, size = found[b"data"]
    if b"ds64" in found:  # RF64's sizes: the file's, then the data's
        (size,) = struct.unpack("<8xQ", file.read(found[b"ds64"].offset, 16).tobytes())
    form = file.read(found[b"fmt "].offset - 8, min(found[b"fmt "].size, 1024) + 8).tobytes()
    empty = b"WAVE" + form + bytes(len(form) % 2) + b"data" + bytes(4)
    riff = (b"RIFX" if order == ">" else b"RIFF") + struct.pack(order + "I", len(empty))
    return soundfile.info(io.BytesIO(riff + empty)), Extent(start, size)


def _true_size(file: Bytes, start: int, stated: int, order: str) -> int:
    """The stated size, or one that wrapped round to it, if only metadata follows. Else the rest."""
    for size in range(stated, file.size - start + 1, SIZE_LIMIT):
        for end in {start + size, start + size + size % 2}:  # not every program pads
            for _, content in _chunks(file, end, order):
                if sum(content) <= file.size:
                    end = sum(content) + content.size % 2
            rest = file.read(end, 3).tobytes()
            # Taggers append ID3 outside any chunk: version 2, or version 1's 128 bytes.
            if not rest or rest == b"ID3" or (rest, file.size - end) == (b"TAG", 128):
                return size
    return file.size - start
