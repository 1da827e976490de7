"""Files of named variables: which of them are signals, and which one the user means."""

import math
import re
from collections.abc import Callable, Iterable, Mapping

import numpy as np

from fdsic_core.errors import InputError
from fdsic_core.recordings.recording import (
    Recording,
    Shaped,
    Sliceable,
    choose,
    from_array,
    is_complex,
    to_complex64,
)

RATE_NAMES = ("rate_hz", "samp_rate", "sample_rate", "samplerate", "sampling_rate", "fs")
IN_PHASE = {"i", "re", "real", "inphase"}
QUADRATURE = {"q", "im", "imag", "imaginary", "quadrature"}


def select(
    variables: Mapping[str, Shaped], load: Callable[[str], Sliceable], selector: str | None
) -> Recording:
    """The signal that `NAME`, `NAME:CHANNEL` or `I,Q` names, or the only one, with its rate."""
    signals = {name: (name,) for name, array in variables.items() if _holds_samples(array)}
    vectors = [name for name, array in variables.items() if _is_real_vector(array)]
    known = signals | iq_pairs(vectors)
    name, _, channel = (selector or "").rpartition(":")
    if name not in variables or selector in variables:
        name, channel = selector or "", ""
    if name.isdigit() and name not in known and name not in variables and len(signals) == 1:
        name, channel = "", name  # a lone signal needs no name
    parts = tuple(part.strip() for part in name.split(","))
    if not all(part in variables for part in parts):
        if not known and len(vectors) > 1:
            raise InputError(
                f"holds the real vectors {', '.join(vectors[:12])}; say which are I and Q, "
                f"as in FILE:{vectors[0]},{vectors[1]}"
            )
        parts = known[choose(list(known), name or None, "variable")]
    if len(parts) == 1:
        recording = from_array(load(parts[0]), channel or None)
    elif len(parts) == 2 and all(part in vectors for part in parts):
        recording = _from_parts(*map(load, parts))
    else:
        raise InputError(f"{name} should be two rows or columns of real numbers, I and Q")
    for key, array in variables.items():
        is_number = math.prod(array.shape) == 1 and array.dtype.kind in "iuf"
        if is_number and key.rpartition(".")[2].lower() in RATE_NAMES:
            scalar = load(key)
            recording.rate_hz = float(scalar[(0,) * len(scalar.shape)])
    return recording


def iq_pairs(names: Iterable[str]) -> dict[str, tuple[str, ...]]:
    """tx_I and tx_Q, txReal and txImag, or Re(tx) and Im(tx) → {'tx': (I's name, Q's name)}."""
    stems: tuple[dict[str, str], dict[str, str]] = {}, {}
    for name in names:
        joined = re.sub(r"(?i)in[- _]?phase", "inphase", name)
        words = re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", joined))
        for found, spellings in zip(stems, (IN_PHASE, QUADRATURE), strict=True):
            if len(stem := [word for word in words if word.lower() not in spellings]) < len(words):
                found["_".join(stem)] = name
    pairs = {stem: (name, stems[1][stem]) for stem, name in stems[0].items() if stem in stems[1]}
    return {stem or ",".join(pair): pair for stem, pair in pairs.items()}


def _holds_samples(array: Shaped) -> bool:
    """Whether a variable could be a signal, as against a setting, a label or a time axis."""
    sizes = [size for size in array.shape if size != 1]
    if is_complex(array.dtype):
        return 1 <= len(sizes) <= 2
    return array.dtype.kind in "iuf" and len(sizes) == 2 and min(sizes) == 2 and max(sizes) > 2


def _is_real_vector(array: Shaped) -> bool:
    return array.dtype.kind in "iuf" and sum(size != 1 for size in array.shape) == 1


def _from_parts(i: Sliceable, q: Sliceable) -> Recording:
    if (length := math.prod(i.shape)) != math.prod(q.shape):
        raise InputError(f"I has {length:,} samples and Q has {math.prod(q.shape):,}")
    if (i.dtype.kind == "f") != (q.dtype.kind == "f"):
        raise InputError(f"I holds {i.dtype} and Q holds {q.dtype}; save both as one type")

    def fetch(start: int, stop: int) -> np.ndarray:
        span = slice(start, stop)
        parts = [part[tuple(0 if n == 1 else span for n in part.shape)] for part in (i, q)]
        return to_complex64(np.stack(parts, axis=-1))

    return Recording(length, fetch)
