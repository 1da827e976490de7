"""Write complex64 samples as SigMF, raw or `.npy`, a piece at a time and atomically."""

import contextlib
import os
import tarfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from fdsic_core.errors import InputError
from fdsic_core.output.safe_output import check_outputs, is_stream, replacing
from fdsic_core.recordings.formats import named_format
from fdsic_core.recordings.gaps import Gap
from fdsic_core.recordings.recording import Recording
from fdsic_core.recordings.sigmf_files import DATA, META, format_time

SAMPLE = np.dtype("<c8")


class Writer:
    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self.length = 0
        self.captures: dict[int, dict[str, Any]] = {0: {}}
        self.moved: list[Path] = []  # where an earlier recording of this name went, once closed

    def write(self, samples: np.ndarray) -> None:
        """A recording of several channels takes a column for each."""
        self._file.write(np.ascontiguousarray(samples, SAMPLE).data)
        self.length += len(samples)

    def keep_captures(self, source: Recording, gaps: Sequence[Gap]) -> None:
        """For a recording that is `source` sample for sample: its tunings, times and gaps."""
        lost, skipped = dict(gaps), 0
        for start, index, time_s, resolution_s, frequency_hz in source.captures:
            skipped += lost.get(start, 0)
            fields: dict[str, Any] = {"core:global_index": index, "core:frequency": frequency_hz}
            if time_s is not None and resolution_s:
                fields["core:datetime"] = format_time(time_s, resolution_s)
            elif gaps and index is None and time_s is not None:
                # A radio's own clock, which tells no date.
                fields["core:global_index"] = start + skipped
            self.captures[start] = {k: value for k, value in fields.items() if value is not None}

    def mark_gap(self, global_index: int) -> None:
        """The next sample is number `global_index` of the stream. SigMF starts a capture there."""
        self.captures[self.length] = {"core:global_index": global_index}


def output_paths(path: str | os.PathLike[str]) -> list[Path]:
    """The files that writing `path` makes, samples first."""
    path = Path(path)
    if path.suffix in (META, DATA):
        return [path.with_suffix(DATA), path.with_suffix(META)]
    writable = named_format(path) in (None, "fc32", "cf32", "npy") or path.suffix == ".sigmf"
    if not writable and not is_stream(path):
        raise InputError(
            f"cannot write {path} in that format; end its name with .fc32, .npy, {META} or .sigmf"
        )
    if is_stream(path) and path.suffix.lower() in (".npy", ".sigmf"):
        raise InputError(f"{path} is a pipe or a device, which takes raw samples; name it .fc32")
    return [path]


@contextlib.contextmanager
def create_recording(
    path: str | os.PathLike[str],
    rate_hz: float | None = None,
    *,
    frequency_hz: float | None = None,
    description: str = "",
    fields: dict[str, Any] | None = None,
    overwrite: bool = False,
    channels: int = 1,
) -> Iterator[Writer]:
    """A recording that appears when the block ends without an exception.

    The name's ending chooses the format. Only SigMF stores the other arguments; `fields` joins its
    global object. Unless `overwrite` is set, a recording already there is renamed, not lost.
    """
    paths = output_paths(path)
    check_outputs(paths)
    suffix, name = paths[0].suffix.lower(), paths[0].stem
    if channels > 1:
        if suffix not in (DATA, ".sigmf", ".npy"):
            raise InputError(
                f"{path} cannot say that it holds {channels} channels; end its name with {META}, "
                ".sigmf or .npy, or name a file for each"
            )
        fields = {"core:num_channels": channels, **(fields or {})}
    moved: list[Path] = []
    with replacing(paths, None if overwrite else moved) as files:
        writer = Writer(files[0])
        writer.moved = moved
        _write_header(files[0], suffix, name, 0, channels)
        yield writer
        if suffix in (DATA, ".sigmf"):
            metadata = _sigmf_metadata(writer, rate_hz, frequency_hz, description, fields or {})
            if suffix == ".sigmf":
                padding = bytes(-writer.length * channels * SAMPLE.itemsize % tarfile.BLOCKSIZE)
                member = padding + _tar_header(f"{name}/{name}{META}", len(metadata)) + metadata
                end = bytes(-len(metadata) % tarfile.BLOCKSIZE + 2 * tarfile.BLOCKSIZE)
                metadata = member + end
            files[-1].write(metadata)
        if suffix in (".npy", ".sigmf"):
            files[0].seek(0)
            _write_header(files[0], suffix, name, writer.length, channels)


def write_recording(
    path: str | os.PathLike[str], samples: np.ndarray, rate_hz: float | None = None, **options: Any
) -> None:
    """`create_recording` for samples that are already in memory."""
    with create_recording(path, rate_hz, **options) as writer:
        writer.write(samples)


def _write_header(file: BinaryIO, suffix: str, name: str, length: int, channels: int) -> None:
    """Its size does not depend on `length`, so it can be written again once that is known."""
    if suffix == ".npy":
        shape = (length, channels) if channels > 1 else (length,)
        header = {"descr": SAMPLE.str, "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(file, header)
    elif suffix == ".sigmf":
        file.write(_tar_header(f"{name}/{name}{DATA}", length * channels * SAMPLE.itemsize))


def _tar_header(name: str, size: int) -> bytes:
    member = tarfile.TarInfo(name)
    member.size, member.mtime = size, int(time.time())
    # Needed from 8 GB on. It is always there, so that the header is always as long.
    member.pax_headers = {"size": f"{size:020}"}
    return member.tobuf(tarfile.PAX_FORMAT)


def _sigmf_metadata(
    writer: Writer,
    rate_hz: float | None,
    frequency_hz: float | None,
    description: str,
    fields: dict[str, Any],
) -> bytes:
    from sigmf import SigMFFile

    known = {"core:sample_rate": rate_hz, "core:description": description}
    metadata = SigMFFile(
        global_info={"core:datatype": "cf32_le", "core:recorder": "gr-fdsic"}
        | {key: value for key, value in known.items() if value}
        | fields
    )
    tuning = {} if frequency_hz is None else {"core:frequency": frequency_hz}
    for start, capture in writer.captures.items():
        metadata.add_capture(start, tuning | capture)
    return f"{metadata.dumps()}\n".encode()
