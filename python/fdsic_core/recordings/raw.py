"""Interleaved I and Q, and the check that its bytes are what its name or header claims."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np

from fdsic_core.errors import InputError
from fdsic_core.recordings.recording import Recording, from_array
from fdsic_core.recordings.storage import Bytes, spill, whole_rows

# UHD's names, then SigMF's and RTL-SDR's for the same things.
_TYPES = {
    **{"fc32": "f4", "fc64": "f8", "sc32": "i4", "sc16": "i2", "sc8": "i1"},
    **{"cf32": "f4", "cf64": "f8", "ci32": "i4", "ci16": "i2", "ci8": "i1"},
    **{"cs16": "i2", "cs8": "i1", "cu8": "u1", "cu16": "u2", "cu32": "u4"},
}
COMPONENT_TYPES = {
    name + ending: np.dtype(order + code)
    for ending, order in (("", "<"), ("_le", "<"), ("_be", ">"))
    for name, code in _TYPES.items()
}


def open_raw(
    path: Path, selector: str | None, named: np.dtype, given: np.dtype | None
) -> Recording:
    data = Bytes.of(path)
    return interleaved(data, component_type(data, named, given), 1, selector)


def interleaved(data: Bytes, component: np.dtype, channels: int, channel: str | None) -> Recording:
    notes: list[str] = []
    if component.kind == "f":  # already complex: no conversion, no copy
        dtype = np.dtype(f"{component.byteorder}c{2 * component.itemsize}")
        array = whole_rows(data, dtype, channels, notes)
    else:
        array = whole_rows(data, component, 2 * channels, notes)
        if _has_other_sign(data, component):  # and the user has confirmed the type
            holds, format = _other_sign(component)
            notes.append(f"it is read as asked, but {holds}: their format is {format}")
    recording = from_array(array, channel, time_axis=0)
    recording.notes += notes
    return recording


def spilled(pieces: Iterable[np.ndarray]) -> Recording:
    """Complex64 samples that can only be decoded in order, kept in a temporary file."""
    return interleaved(spill(piece.data for piece in pieces), np.dtype(np.float32), 1, None)


def component_type(data: Bytes, label: np.dtype, given: np.dtype | None) -> np.dtype:
    """What the user gave, or else the file's label, unless the bytes contradict it.

    Integers can be any bytes, so a user who confirms a label of integers is believed.
    """
    component = label if given is None else given
    words = _sample(data).view(">u4" if component.byteorder == ">" else "<u4").reshape(-1, 2)
    # A double's upper word looks like a float in any case, and its lower word never does.
    lower, upper = (words[:, 1], words[:, 0]) if component.byteorder == ">" else words.T
    single = component.kind == "f" and component.itemsize == 4
    if not single and (given is None or given != label) and _surely_floats(lower):
        holds, format = "holds 32-bit floats", "fc32"
    elif component.kind == "f" and _cannot_be_floats(words if single else upper):
        holds, format = "does not hold them, most likely integers", "sc16 (or sc8, cu8, fc64)"
    elif given is None and _has_other_sign(data, component):
        holds, format = _other_sign(component)
    else:
        return component
    noun = {"f": "floats", "i": "integers", "u": "unsigned integers"}[component.kind]
    kind = f"{8 * component.itemsize}-bit {noun}"
    raise InputError(
        f"is {'labelled' if given is None else 'to be read'} as {kind} but {holds}; "
        f"give the real format, as in --format {format}"
    )


def _sample(data: Bytes) -> np.ndarray:
    """Bytes from all over the file, in whole groups of 8."""
    starts = np.unique(np.linspace(0, max(data.size - 4096, 0), 32).astype(np.int64) // 8 * 8)
    pieces = [data.read(int(start), 4096) for start in starts]
    return np.concatenate([piece[: len(piece) // 8 * 8] for piece in pieces])


def _has_other_sign(data: Bytes, component: np.dtype) -> bool:
    """With the wrong sign, a signal's zero lies on the rails, and it jumps from one to the other.

    A clipped signal is on the rails too, but passes through the middle on its way. Unshaped
    symbols near full scale jump too, but keep their distance from the rails.
    """
    if component.kind == "f" or component.itemsize > 4:
        return False
    values, rails = _sample(data).view(component), np.iinfo(component)
    inside = values[(values != rails.min) & (values != rails.max)]
    level = (inside.astype(float) - rails.min) / (rails.max - rails.min)
    if len(level) < 256:
        return False
    at_both_ends = min(np.mean(level < 1 / 32), np.mean(level > 31 / 32)) > 1 / 32
    if not at_both_ends or np.mean(abs(level - 0.5) < 0.25) >= 0.2:
        return False
    # Their sizes if the sign is wrong. Noise and carriers are under half the median for a quarter.
    sizes = 0.5 + np.minimum(values.astype(float) - rails.min, rails.max - values.astype(float))
    return bool(np.mean(sizes < np.median(sizes[sizes > 1]) / 2) > 0.1)


def _other_sign(component: np.dtype) -> tuple[str, str]:
    """The words for what the file holds, and its format."""
    word, prefix = ("signed", "sc") if component.kind == "u" else ("unsigned", "cu")
    ending = "_be" if component.byteorder == ">" else ""
    return f"holds {word} integers", f"{prefix}{8 * component.itemsize}{ending}"


def _exponents(words: np.ndarray) -> np.ndarray:
    """Of the words that are not zero, read as 32-bit floats."""
    return (words[words << 1 != 0] >> 23 & 0xFF).astype(int) - 127


def _surely_floats(words: np.ndarray) -> bool:
    """A rich integer signal passes near zero, and as a float that is an absurd number."""
    exponent = _exponents(words[(words != 0x7FC00000) & (words != 0xFFC00000)])  # but for NaNs
    return len(np.unique(words)) > 500 and float(np.mean(abs(exponent + 5) < 35)) > 0.999


def _cannot_be_floats(words: np.ndarray) -> bool:
    """As floats, small positive integers are vanishing and small negative ones huge or NaN.

    A real recording can have a run of NaNs or a tail that dies away, but hardly both.
    """
    exponent = _exponents(words)
    return len(exponent) >= 16 and min((exponent < -60).mean(), (exponent > 60).mean()) > 0.03
