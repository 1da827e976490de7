"""From what the user typed to the reader of its format."""

import math
import os
from collections.abc import Callable
from pathlib import Path

from fdsic_core.errors import InputError
from fdsic_core.output.console import describe
from fdsic_core.recordings import raw
from fdsic_core.recordings.file_meta import is_file_meta, open_file_meta
from fdsic_core.recordings.matlab import open_mat
from fdsic_core.recordings.numpy_files import open_npy, open_npz
from fdsic_core.recordings.recording import Recording
from fdsic_core.recordings.sigmf_files import ARCHIVES, COLLECTION, DATA, META, open_sigmf
from fdsic_core.recordings.text import open_text
from fdsic_core.recordings.wav import open_wav

# Those of LABELLED hold bare samples under a header, whose sample type the user may override.
LABELLED = {"sigmf": open_sigmf, "file-meta": open_file_meta, "wav": open_wav}
READERS: dict[str, Callable[[Path, str | None], Recording]] = {
    **LABELLED,
    "npy": open_npy,
    "npz": open_npz,
    "mat": open_mat,
    "csv": open_text,
}
FORMATS = (*(name for name in raw.COMPONENT_TYPES if "_" not in name), *READERS)
SUFFIXES = {
    **{f".{name}": name for name in FORMATS},
    **dict.fromkeys((META, DATA, COLLECTION, *ARCHIVES), "sigmf"),
    **{".cfile": "fc32", ".txt": "csv", ".tsv": "csv", ".h5": "mat", ".hdf5": "mat"},
}
# A file that says what it is outranks a name that only promises bare samples.
SIGNATURES = {b"\x93NUMPY": "npy", b"MATLAB ": "mat", b"RIFF": "wav", b"RF64": "wav"}


def open_recording(spec: str | os.PathLike[str], format: str | None = None) -> Recording:
    """Open `FILE` or `FILE:variable`. `format`, one of FORMATS, overrides the file's name.

    A raw type also overrides the type in a SigMF, file-meta or WAV header.
    """
    name = os.fspath(spec)
    if format is not None and format not in (*READERS, *raw.COMPONENT_TYPES):
        raise InputError(f"unknown format '{format}'; choose among {', '.join(FORMATS)}")
    path, selector = locate(name)
    given, assumed = raw.COMPONENT_TYPES.get(format or ""), False
    try:
        if format is None or given is not None:
            headed = header_format(path)
            assumed = not (headed or format or named_format(path))
            format = headed or format or named_format(path) or "fc32"
        if format not in ("sigmf", "csv") and path.stat().st_size == 0:
            format = "fc32"  # a recorder that never started: no header, no samples
        if format in raw.COMPONENT_TYPES:
            recording = raw.open_raw(path, selector, raw.COMPONENT_TYPES[format], given)
        elif format in LABELLED:
            recording = LABELLED[format](path, selector, given)
        else:
            recording = READERS[format](path, selector)
    except ImportError:
        raise
    except MemoryError:
        raise InputError(f"{path}: is damaged, or too large for this machine's memory") from None
    except InputError as error:
        error.args = (f"{path}: {str(error).replace('FILE:', f'{path}:')}",)
        raise
    except Exception as error:  # every library has its own exceptions for a damaged file
        if isinstance(error, PermissionError):
            raise InputError(describe(error)) from error
        raise InputError(f"{path}: is damaged, or is not {format} ({describe(error)})") from error
    if assumed:
        recording.notes.append("its name gives no format, so it is read as fc32 (see --format)")
    if recording.rate_hz is not None and not 0 < recording.rate_hz < math.inf:
        recording.notes.append(f"its sample rate, {recording.rate_hz:g}, is impossible and ignored")
        recording.rate_hz = None
    recording.captures = [c for c in recording.captures if 0 <= c.start < max(recording.length, 1)]
    recording.name, recording.format = name, format
    recording.paths = list(dict.fromkeys([path, *recording.paths]))
    if path.suffix == DATA:  # even when --format bypasses it
        recording.paths.append(path.with_suffix(META))
    recording.notes = [f"{name}: {note}" for note in recording.notes]
    return recording


def locate(spec: str) -> tuple[Path, str | None]:
    """Split `FILE:variable` at the last place that leaves a file, since names may hold colons."""
    end = len(spec)
    while end > 0:
        name = os.path.expanduser(spec[:end])
        for candidate in (name, name + META, name + ".sigmf"):
            if os.path.isfile(candidate):
                return Path(candidate), spec[end + 1 :] or None
        end = spec.rfind(":", 0, end)
    if os.path.isdir(spec):
        raise InputError(f"{spec}: is a folder; name the recording inside it")
    if os.path.exists(spec):
        raise InputError(f"{spec}: is a pipe or a device; save the samples to a file first")
    raise InputError(f"{spec}: no such file")


def named_format(path: Path) -> str | None:
    name = path.name.lower()
    return next((format for suffix, format in SUFFIXES.items() if name.endswith(suffix)), None)


def header_format(path: Path) -> str | None:
    """The format of a file that describes itself."""
    named = named_format(path)
    if named == "sigmf" and (path.suffix != DATA or path.with_suffix(META).is_file()):
        return named
    if named == "csv":
        return None
    if is_file_meta(path):
        return "file-meta"
    with path.open("rb") as file:
        start = file.read(8)
    return next((format for mark, format in SIGNATURES.items() if start.startswith(mark)), None)


def is_unnamed(path: Path) -> bool:
    """Whether only the user can say what is in it."""
    return named_format(path) is None and not (os.access(path, os.R_OK) and header_format(path))
