"""SigMF: a metadata file with its data set, a collection of them, or an archive.

The `sigmf` package names the types. The samples are read here, because it maps or unpacks a whole
data set into memory, and refuses one whose last sample is cut off.
"""

import json
import re
from datetime import UTC, datetime
from fractions import Fraction
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from fdsic_core.errors import InputError
from fdsic_core.recordings.archives import members
from fdsic_core.recordings.raw import component_type, interleaved
from fdsic_core.recordings.recording import Capture, Recording, choose
from fdsic_core.recordings.storage import Bytes, Extent

META, DATA, COLLECTION = ".sigmf-meta", ".sigmf-data", ".sigmf-collection"
ARCHIVES = (".sigmf", ".sigmf.gz", ".sigmf.xz", ".sigmf.zip")


def open_sigmf(path: Path, selector: str | None, given: np.dtype | None = None) -> Recording:
    if path.name.lower().endswith(ARCHIVES):
        return _open_archive(path, selector, given)
    meta_path, others = path.with_suffix(META) if path.suffix == DATA else path, []
    if path.suffix == COLLECTION:
        metas = _streams(path.read_bytes())
        others = [path.parent / meta.with_suffix(end) for meta in metas for end in (META, DATA)]
        chosen, selector = _choose_meta(metas, selector, collection=True)
        meta_path = path.parent / chosen
    if not meta_path.is_file():
        raise InputError(
            f"its metadata, {meta_path.name}, is missing; put it alongside, or give --format"
        )
    metadata = json.loads(meta_path.read_bytes())
    data_path = meta_path.with_name(_dataset_name(meta_path.name, metadata))
    if not data_path.is_file():
        raise InputError(f"its samples, {data_path.name}, are missing; put them alongside")
    recording = _recording(metadata, Bytes.of(data_path), selector, given)
    recording.paths = [meta_path, data_path, *others]
    return recording


def _dataset_name(meta_name: str, metadata: dict[str, Any]) -> str:
    named = metadata["global"].get("core:dataset")
    return PurePosixPath(named).name if named else PurePosixPath(meta_name).stem + DATA


def _streams(collection: bytes) -> list[PurePosixPath]:
    """The metadata files of a collection, in its order."""
    streams = json.loads(collection)["collection"].get("core:streams", [])
    # A stream is an object, or in the first version of the format a (name, hash) pair.
    names = [stream["name"] if isinstance(stream, dict) else stream[0] for stream in streams]
    return [PurePosixPath(name.removesuffix(META) + META) for name in names]


def _choose_meta(
    paths: list[PurePosixPath], selector: str | None, collection: bool
) -> tuple[PurePosixPath, str | None]:
    """The metadata file and the channel that `NAME:CHANNEL` picks. A lone one needs no name."""
    metas = {path.stem: path for path in paths}
    if len(metas) < len(set(paths)):  # only their folders tell them apart
        metas = {str(path.with_suffix("")): path for path in paths}
    wanted, channel = selector or "", ""
    if wanted not in metas and (":" in wanted or len(metas) == 1):
        wanted, _, channel = wanted.rpartition(":")
    return metas[choose(list(metas), wanted or None, "recording", collection)], channel or None


def _open_archive(path: Path, selector: str | None, given: np.dtype | None) -> Recording:
    with members(path) as named:
        content = {PurePosixPath(name): read for name, read in named.items()}

        def ending_with(suffix: str) -> list[PurePosixPath]:
            return [p for p in content if p.suffix == suffix and not p.name.startswith("._")]

        def text(member: PurePosixPath) -> bytes:
            data = content[member]()
            return data.read(0, data.size).tobytes()

        # Its recordings are channels only if a collection says so, which also gives their order.
        metas = ending_with(META)
        streams = [s.name for member in ending_with(COLLECTION)[:1] for s in _streams(text(member))]
        if collection := sorted(streams) == sorted(meta.name for meta in metas):
            metas.sort(key=lambda meta: streams.index(meta.name))
        meta, channel = _choose_meta(metas, selector, collection)
        metadata = json.loads(text(meta))
        dataset = meta.with_name(_dataset_name(meta.name, metadata))
        if dataset not in content:
            raise InputError(f"the archive lacks {dataset.name}, which should hold the samples")
        return _recording(metadata, content[dataset](), channel, given)


def _recording(
    metadata: dict[str, Any], data: Bytes, channel: str | None, given: np.dtype | None
) -> Recording:
    from sigmf.sigmffile import dtype_info

    fields, captures = metadata["global"], metadata.get("captures") or [{}]
    datatype, channels = fields.get("core:datatype"), int(fields.get("core:num_channels", 1))
    if re.fullmatch(r"[cr](f32|f64|[iu](8|16|32))(_[lb]e)?", str(datatype)):
        info = dtype_info(datatype)
        label = np.dtype(info["component_dtype"])
        if not info["is_complex"]:
            if channels != 2 and given is None:
                raise InputError(f"holds real samples ({datatype}), where I and Q are needed")
            channels = max(channels // 2, 1)
    elif given is not None:
        label = given
    else:
        raise InputError(f"its core:datatype is {datatype!r}, which is no SigMF type like cf32_le")
    frame = 2 * channels * (label if given is None else given).itemsize

    # Indices count from core:offset, though some programs count from 0 all the same.
    starts = [int(capture.get("core:sample_start", 0)) for capture in captures]
    offset = int(fields.get("core:offset") or 0)
    starts = [start - (offset if offset <= starts[0] else 0) for start in starts]
    # A non-conforming data set has other bytes before each capture and at its end.
    extents, position, sample = [], 0, 0
    for start, capture in zip(starts, captures, strict=True):
        if skip := capture.get("core:header_bytes", 0):
            extents.append(Extent(position, (start - sample) * frame))
            position, sample = position + (start - sample) * frame + skip, start
    extents.append(Extent(position, data.size - position - fields.get("core:trailing_bytes", 0)))

    data = data.within(extents)
    recording = interleaved(data, component_type(data, label, given), channels, channel)
    if (rate_hz := fields.get("core:sample_rate")) is not None:
        recording.rate_hz = float(rate_hz)
    recording.captures = _indexed(
        sorted(map(_capture, starts, captures), key=lambda c: c.start), offset
    )
    return recording


def _indexed(captures: list[Capture], offset: int) -> list[Capture]:
    """Gives the first capture the global index that later ones count from, if it states none.

    That is its own absolute index, unless the later ones show that they count from 0.
    """
    first, *later = captures
    skipped = [c.global_index - c.start for c in later if c.global_index is not None]
    if first.global_index is None and skipped:
        first = first._replace(global_index=first.start + (offset if offset <= skipped[0] else 0))
    return [first, *later]


def _capture(start: int, fields: dict[str, Any]) -> Capture:
    index, frequency_hz = fields.get("core:global_index"), fields.get("core:frequency")
    return Capture(
        start,
        None if index is None else int(index),
        *_time(str(fields.get("core:datetime"))),
        None if frequency_hz is None else float(frequency_hz),
    )


def _time(stamp: str) -> tuple[Fraction | None, float]:
    """Seconds since 1970, and their last digit's worth. `datetime` stops at microseconds."""
    try:
        moment = datetime.fromisoformat(stamp).replace(microsecond=0)
    except ValueError:
        return None, 0.0
    digits = "".join(re.findall(r"\.(\d+)", stamp))
    whole = round(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp())
    return whole + Fraction(int(digits or 0), 10 ** len(digits)), 10.0 ** -len(digits)


def format_time(time_s: Fraction, resolution_s: float) -> str:
    """As core:datetime, with as many digits as it was known to."""
    digits = round(-np.log10(resolution_s))
    whole, part = divmod(round(time_s * 10**digits), 10**digits)
    stamp = datetime.fromtimestamp(whole, UTC).replace(tzinfo=None).isoformat()
    return f"{stamp}.{part:0{digits}}Z" if digits else f"{stamp}Z"
