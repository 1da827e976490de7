"""The transmit signal: scaled, clipped to the DAC's range, and looped from a temporary file."""

import math
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from fdsic_core.errors import InputError
from fdsic_core.output.console import say
from fdsic_core.output.safe_output import check_outputs
from fdsic_core.recordings import open_recording
from fdsic_core.signals import waveforms
from fdsic_core.signals.impairments import clip
from gnuradio import blocks, gr

PERIOD = 1 << 20  # far longer than any delay that the canceller searches
MAX_FILE_SAMPLES = 1 << 28


class Transmission:
    """A looped signal. It is clipped here, so the canceller sees exactly what the DAC does."""

    def __init__(self, chunks: Iterable[np.ndarray]) -> None:
        clipped = length = 0
        with tempfile.NamedTemporaryFile(prefix="fdsic-tx-") as file:
            for chunk in chunks:
                limited = clip(chunk.astype(np.complex64, copy=False))
                clipped += np.count_nonzero(limited != chunk)
                length += len(chunk)
                file.write(limited.data)
            # A file source rewinds slowly, so a short loop is laid out many times over.
            file.flush()
            if length < PERIOD:
                file.write(np.tile(np.fromfile(file.name, np.complex64), PERIOD // length).data)
                file.flush()
            self.samples = np.memmap(file.name, np.complex64, "r")
            self.source: Any = blocks.file_source(gr.sizeof_gr_complex, file.name, True)
        if clipped > 1e-3 * length:
            say(f"{clipped / length:.1%} of the waveform clips at the DAC; lower the scale")

    def read(self, start: int, count: int) -> np.ndarray:
        """What was transmitted from sample `start` on."""
        start %= len(self.samples)
        first = self.samples[start : start + count]
        return np.concatenate([first, np.resize(self.samples[:count], count - len(first))])


def open_waveform(name: str, bandwidth: float | None, rms: float, seed: int) -> Transmission:
    """A built-in waveform or a recording, at `rms` of full scale."""
    if name in waveforms.WAVEFORMS:
        samples = waveforms.whole_periods(name, PERIOD)
        return Transmission([rms * waveforms.make(name, samples, bandwidth or 0.65, seed)])
    if name.isalnum() and not Path(name).exists():
        raise InputError(
            f"--waveform {name} is no file, nor one of {', '.join(waveforms.WAVEFORMS)}"
        )
    if bandwidth:
        raise InputError("--bandwidth shapes the built-in waveforms; a file is sent as it is")
    recording = open_recording(name)
    if not 0 < recording.length <= MAX_FILE_SAMPLES:
        raise InputError(
            f"{name} holds {recording.length:,} samples; a waveform needs 1 to {MAX_FILE_SAMPLES:,}"
        )
    check_outputs([Path(tempfile.gettempdir()) / "fdsic-tx"], size=8 * recording.length)
    for note in recording.notes:
        say(note)
    energy, active = 0.0, 0
    for chunk in recording.chunks():
        energy += float(np.sum(np.abs(chunk.astype(np.complex128)) ** 2))
        active += np.count_nonzero(chunk)
    if not 0 < energy < math.inf:
        raise InputError(
            f"{name} cannot be sent: it {'holds NaN or Inf' if energy else 'is silent'}"
        )
    gain = rms / math.sqrt(energy / active)  # gaps do not count, or short bursts would clip
    return Transmission(
        (gain * chunk.astype(np.complex128)).astype(np.complex64) for chunk in recording.chunks()
    )
