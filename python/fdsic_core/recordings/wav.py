"""WAV and RF64, with I and Q as a pair of channels."""

import threading
from pathlib import Path
from typing import Any

import numpy as np

from fdsic_core.errors import InputError
from fdsic_core.recordings.raw import component_type, interleaved
from fdsic_core.recordings.recording import Recording, from_array
from fdsic_core.recordings.storage import Bytes, Extent

COMPONENTS = {"PCM_U8": "u1", "PCM_16": "<i2", "PCM_32": "<i4", "FLOAT": "<f4", "DOUBLE": "<f8"}


class _Frames:
    """A sound file as a (frames, channels) array."""

    dtype = np.dtype(np.float32)

    def __init__(self, sound: Any) -> None:
        self._sound = sound
        self._lock = threading.Lock()
        self.shape: tuple[int, ...] = (sound.frames, sound.channels)

    def __getitem__(self, index: Any) -> np.ndarray:
        frames, channels = index
        with self._lock:
            self._sound.seek(frames.start)
            return self._sound.read(frames.stop - frames.start, "float32")[:, channels]


def open_wav(path: Path, selector: str | None, given: np.dtype | None = None) -> Recording:
    import soundfile

    sound = soundfile.SoundFile(bytes(path))
    if sound.channels % 2:
        raise InputError(f"has {sound.channels} channel(s), where I and Q need two")
    recording = from_array(_Frames(sound), selector, time_axis=0)
    if sound.subtype in COMPONENTS and sound.endian != "BIG":
        label = np.dtype(COMPONENTS[sound.subtype])
        with path.open("rb") as file, soundfile.SoundFile(file):  # which stops at the first sample
            extent = Extent(file.tell(), sound.frames * sound.channels * label.itemsize)
        data = Bytes.of(path, [extent])
        if (component := component_type(data, label, given)) != label:
            recording = interleaved(data, component, sound.channels // 2, selector)
    recording.rate_hz = float(sound.samplerate)
    if any(
        line.startswith("data") and "should be" in line for line in sound.extra_info.split("\n")
    ):
        recording.notes.append(f"it is truncated: {recording.length:,} samples are there")
    return recording
