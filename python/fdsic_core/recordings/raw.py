"""Interleaved I and Q with no header, and the check that its bytes are what they claim to be."""

from pathlib import Path

import numpy as np

from fdsic_core.errors import InputError
from fdsic_core.recordings.recording import Recording, from_array
from fdsic_core.recordings.storage import Bytes, whole_rows

# UHD's names, then SigMF's and RTL-SDR's for the same things.
COMPONENT_TYPES = {
    **{"fc32": "<f4", "fc64": "<f8", "sc32": "<i4", "sc16": "<i2", "sc8": "i1"},
    **{"cf32": "<f4", "cf64": "<f8", "ci32": "<i4", "ci16": "<i2", "ci8": "i1"},
    **{"cs16": "<i2", "cs8": "i1", "cu8": "u1"},
}


def open_raw(path: Path, selector: str | None, format: str) -> Recording:
    return interleaved(Bytes.of(path), np.dtype(COMPONENT_TYPES[format]), 1, selector)


def interleaved(data: Bytes, component: np.dtype, channels: int, channel: str | None) -> Recording:
    if component == np.dtype("<f4") and _cannot_be_floats(_words(data)):
        raise InputError(
            "is labelled as 32-bit floats but does not hold them, most likely integers; "
            "give the real format, such as --format sc16 (or sc8, fc64)"
        )
    notes: list[str] = []
    if component.kind == "f":  # already complex: no conversion, no copy
        dtype = np.dtype(f"{component.byteorder}c{2 * component.itemsize}")
        array = whole_rows(data, dtype, channels, notes)
    else:
        array = whole_rows(data, component, 2 * channels, notes)
    recording = from_array(array, channel, time_axis=0)
    recording.notes += notes
    return recording


def refuse_floats_named_as_integers(path: Path) -> None:
    """A rich integer signal passes near zero, and as a float that is an absurd number."""
    words = _words(Bytes.of(path))
    size = np.abs(words[np.isfinite(words)])
    if len(np.unique(size)) > 1000 and np.mean((size > 2.0**-40) & (size < 2.0**30)) > 0.999:
        raise InputError(
            "is named as integers but holds 32-bit floats; give --format fc32 or rename it"
        )


def _words(data: Bytes) -> np.ndarray:
    """Non-zero 32-bit words from all over the file, as floats."""
    starts = np.unique(np.linspace(0, max(data.size - 4096, 0), 32).astype(np.int64) // 8 * 8)
    pieces = [data.read(int(start), 4096) for start in starts]
    words = np.concatenate([piece[: len(piece) // 4 * 4] for piece in pieces]).view("<u4")
    return words[words << 1 != 0].view("<f4")


def _cannot_be_floats(words: np.ndarray) -> bool:
    """As floats, small positive integers are vanishing and small negative ones huge or NaN.

    A real recording can have a run of NaNs or a tail that dies away, but hardly both.
    """
    exponent = (words.view("<u4") >> 23 & 0xFF).astype(int) - 127
    return len(words) >= 16 and min(np.mean(exponent < -60), np.mean(exponent > 60)) > 0.03
