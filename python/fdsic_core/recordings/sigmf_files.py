"""SigMF: a metadata file with its data set, or an archive of them.

The `sigmf` package names the files and the types. The samples are read here, because it maps or
unpacks a whole data set into memory, and refuses one whose last sample is cut off.
"""

import json
import re
import tarfile
import zipfile
from collections.abc import Callable
from pathlib import Path, PurePosixPath
from typing import Any

from fdsic_core.errors import InputError
from fdsic_core.recordings.raw import interleaved
from fdsic_core.recordings.recording import Recording, choose, split_channel
from fdsic_core.recordings.storage import Bytes, Extent, unpack, zip_member

META, DATA = ".sigmf-meta", ".sigmf-data"
ARCHIVES = (".sigmf", ".sigmf.gz", ".sigmf.xz", ".sigmf.zip")


def open_sigmf(path: Path, selector: str | None) -> Recording:
    if path.name.lower().endswith(ARCHIVES):
        return _open_archive(path, selector)
    meta_path = path.with_suffix(META) if path.suffix == DATA else path
    if not meta_path.is_file():
        raise InputError(
            f"its metadata, {meta_path.name}, is missing; put it alongside, or give --format"
        )
    metadata = json.loads(meta_path.read_bytes())
    data_path = meta_path.with_name(_dataset_name(meta_path.name, metadata))
    if not data_path.is_file():
        raise InputError(f"its samples, {data_path.name}, are missing; put them alongside")
    recording = _recording(metadata, Bytes.of(data_path), selector)
    recording.paths = [meta_path, data_path]
    return recording


def _dataset_name(meta_name: str, metadata: dict[str, Any]) -> str:
    named = metadata["global"].get("core:dataset")
    return PurePosixPath(named).name if named else PurePosixPath(meta_name).stem + DATA


def _open_archive(path: Path, selector: str | None) -> Recording:
    if path.suffix.lower() == ".zip":
        with zipfile.ZipFile(path) as zipped:
            names = zipped.namelist()
            return _from_members(names, lambda name: zip_member(path, zipped, name), selector)
    with path.open("rb") as file, tarfile.open(fileobj=file) as archive:
        members = {member.name: member for member in archive if member.isfile()}

        def content(name: str) -> Bytes:
            member = members[name]
            if archive.fileobj is file and not member.issparse():  # not compressed
                return Bytes.of(path, [Extent(member.offset_data, member.size)])
            stream = archive.extractfile(member)
            assert stream is not None
            return unpack(stream)

        return _from_members(list(members), content, selector)


def _from_members(
    names: list[str], content: Callable[[str], Bytes], selector: str | None
) -> Recording:
    members = {PurePosixPath(name): name for name in names}
    metas = {m.stem: m for m in members if m.suffix == META and not m.name.startswith("._")}
    wanted, channel = split_channel(selector)
    if len(metas) == 1 and wanted not in metas and channel is None:
        wanted, channel = None, wanted
    meta = metas[choose(list(metas), wanted, "recording")]
    text = content(members[meta])
    metadata = json.loads(text.read(0, text.size).tobytes())
    dataset = meta.with_name(_dataset_name(meta.name, metadata))
    if dataset not in members:
        raise InputError(f"the archive lacks {dataset.name}, which should hold the samples")
    return _recording(metadata, content(members[dataset]), channel)


def _recording(metadata: dict[str, Any], data: Bytes, channel: str | None) -> Recording:
    from sigmf.sigmffile import dtype_info

    fields, captures = metadata["global"], metadata.get("captures") or [{}]
    datatype = fields.get("core:datatype")
    if not re.fullmatch(r"[cr](f32|f64|[iu](8|16|32))(_[lb]e)?", str(datatype)):
        raise InputError(f"its core:datatype is {datatype!r}, which is no SigMF type like cf32_le")
    info, channels = dtype_info(datatype), int(fields.get("core:num_channels", 1))
    frame = info["sample_size"] * channels
    if not info["is_complex"]:
        if channels != 2:
            raise InputError(f"holds real samples ({datatype}), where I and Q are needed")
        channels = 1

    # A non-conforming data set has other bytes before each capture and at its end.
    extents, position, sample = [], 0, 0
    for capture in captures:
        if skip := capture.get("core:header_bytes", 0):
            size = (capture.get("core:sample_start", 0) - sample) * frame
            extents.append(Extent(position, size))
            position, sample = position + size + skip, sample + size // frame
    extents.append(Extent(position, data.size - position - fields.get("core:trailing_bytes", 0)))

    recording = interleaved(data.within(extents), info["component_dtype"], channels, channel)
    if (rate_hz := fields.get("core:sample_rate")) is not None:
        recording.rate_hz = float(rate_hz)
    if (frequency_hz := captures[0].get("core:frequency")) is not None:
        recording.frequency_hz = float(frequency_hz)
    offsets = {
        capture["core:global_index"] - capture.get("core:sample_start", 0)
        for capture in [{"core:global_index": 0} | captures[0], *captures[1:]]
        if "core:global_index" in capture
    }
    if len(offsets) > 1:
        recording.notes.append(f"it has {len(offsets) - 1} gap(s): the recorder lost samples")
    return recording
