"""A recording, whatever its format, and the rule that turns a stored array into samples."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np

from fdsic_core.errors import InputError

CHUNK = 1 << 18


class SeveralChannelsError(InputError):
    """No channel was chosen in a recording that has several. `FILE:name` opens each of `names`."""

    names: Sequence[str] = ()


class Capture(NamedTuple):
    """What a file states about its samples from `start` on. The word is SigMF's."""

    start: int
    global_index: int | None = None  # that sample's number in the stream, counting lost ones
    time_s: Fraction | None = None
    resolution_s: float = 0.0  # of `time_s`
    frequency_hz: float | None = None


@dataclass
class Recording:
    """Complex samples that are read a piece at a time, from any thread."""

    length: int
    fetch: Callable[[int, int], np.ndarray]  # (start, stop), both within the recording
    rate_hz: float | None = None
    captures: list[Capture] = field(default_factory=list)
    name: str = ""  # as the user gave it
    format: str = ""
    paths: list[Path] = field(default_factory=list)  # every file that belongs to it
    notes: list[str] = field(default_factory=list)  # oddities that the user should hear of

    def __len__(self) -> int:
        return self.length

    @property
    def frequency_hz(self) -> float | None:
        """Where the radio was tuned at the start."""
        return self.captures[0].frequency_hz if self.captures else None

    def read(self, start: int = 0, count: int | None = None) -> np.ndarray:
        """Up to `count` complex64 samples from `start`; everything by default. NaNs stay."""
        if start < 0:
            raise IndexError(f"a recording has no sample {start}")
        stop = self.length if count is None else min(start + count, self.length)
        return self.fetch(start, stop) if start < stop else np.zeros(0, np.complex64)

    def padded(self, start: int, count: int) -> np.ndarray:
        """Exactly `count` samples, with zeros before the recording's start and after its end."""
        if 0 <= start <= self.length - count:
            return self.read(start, count)
        samples = np.zeros(count, np.complex64)
        lead = min(max(-start, 0), count)
        inside = self.read(max(start, 0), count - lead)
        samples[lead : lead + len(inside)] = inside
        return samples

    def chunks(self, size: int = CHUNK) -> Iterator[np.ndarray]:
        for start in range(0, self.length, size):
            yield self.read(start, size)


class Shaped(Protocol):
    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def dtype(self) -> np.dtype: ...


class Sliceable(Shaped, Protocol):
    """What numpy arrays, HDF5 data sets and `DiskArray` have in common."""

    def __getitem__(self, index: Any) -> np.ndarray: ...


def is_complex(dtype: np.dtype) -> bool:
    """Complex, or a record of two numbers, which is how HDF5 and integer I/Q store one."""
    if dtype.names:
        return len(dtype.names) == 2 and all(dtype[name].kind in "iuf" for name in dtype.names)
    return dtype.kind == "c"


def to_complex64(values: np.ndarray) -> np.ndarray:
    """(n,) complex or records, or (n, 2) I and Q → (n,). Integers' full scale becomes 1."""
    if values.dtype.names:
        first, second = values.dtype.names
        if first.lower() in ("q", "im", "imag"):
            first, second = second, first
        values = np.stack([values[first], values[second]], axis=-1)
    with np.errstate(over="ignore", invalid="ignore"):
        if values.dtype.kind == "c":
            return np.ascontiguousarray(values, np.complex64)
        parts = np.ascontiguousarray(values, np.float32)
    # 64-bit integers are a language's default type, not a converter's word: they keep their value.
    if values.dtype.kind in "iu" and values.dtype.itemsize < 8:
        half_range = 2.0 ** (8 * values.dtype.itemsize - 1)
        if values.dtype.kind == "u":
            parts -= half_range
        parts *= 1 / half_range
    return parts.view(np.complex64).reshape(-1)


def from_array(
    array: Sliceable, channel: str | None = None, time_axis: int | None = None
) -> Recording:
    """A row or column of complex numbers, two of I and Q, or one channel among several."""
    shape, paired = array.shape, not is_complex(array.dtype)
    if paired and array.dtype.kind not in "iuf":
        raise InputError(f"holds {array.dtype} values, not numbers")
    if math.prod(shape) == 0:
        return Recording(0, lambda start, stop: np.zeros(0, np.complex64))
    if not shape or sum(size > 1 for size in shape) > 2:
        raise InputError(f"holds an array of shape {shape}; save the samples as one row or column")
    if time_axis is None:
        time_axis = 0 if paired and shape == (1, 2) else shape.index(max(shape))
    others = [axis for axis, size in enumerate(shape) if size > 1 and axis != time_axis]
    width = shape[others[0]] if others else 1
    if paired and width % 2:
        raise InputError(
            "holds real numbers where I and Q are needed; save complex numbers or two columns "
            "(for interleaved values, reshape to N x 2)"
        )
    channels = width // 2 if paired else width
    if channels > 64:
        raise InputError(f"holds a matrix of shape {shape}; save the samples as one row or column")
    chosen = int(choose([str(k) for k in range(channels)], channel, "channel", channels=True))
    index: list[Any] = [0] * len(shape)
    if others:
        index[others[0]] = slice(2 * chosen, 2 * chosen + 2) if paired else chosen

    def fetch(start: int, stop: int) -> np.ndarray:
        values = array[(*index[:time_axis], slice(start, stop), *index[time_axis + 1 :])]
        return to_complex64(values.T if others and others[0] < time_axis else values)

    return Recording(shape[time_axis], fetch)


def choose(candidates: Sequence[str], wanted: str | None, noun: str, channels: bool = False) -> str:
    """The candidate that `FILE:wanted` names, or the only one.

    If they are `channels`, recorded together, the error lets a caller open them all.
    """
    if wanted in candidates:
        return str(wanted)
    if not candidates:
        raise InputError(f"holds no {noun} with complex samples or with I and Q columns")
    if wanted is None and len(candidates) == 1:
        return candidates[0]
    listed = ", ".join(candidates[:12]) + (", ..." if len(candidates) > 12 else "")
    problem = f"has no {noun} '{wanted}'" if wanted else f"holds more than one {noun}"
    message = f"{problem}; choose among {listed}, as in FILE:{candidates[0]}"
    if wanted or not channels:
        raise InputError(message)
    several = SeveralChannelsError(message)
    several.names = candidates
    raise several
