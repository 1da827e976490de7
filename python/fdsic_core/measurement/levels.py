"""What one recording shows by itself: level, DC, clipping and spectrum."""

import math
from dataclasses import dataclass

import numpy as np

from fdsic_core.recordings import Recording
from fdsic_core.recordings.recording import CHUNK

EXCERPTS = 64
EXCERPT_LENGTH = 4096
BINS = 512
PADDING = 32  # exact zeros in a row, which a receiver's own noise rules out


@dataclass(frozen=True)
class Levels:
    power: float  # about the mean, so without DC
    dc: complex
    peak: float  # the largest I or Q
    clipped: float  # the share of samples that sit on a rail
    spectrum: np.ndarray  # see `power_spectrum`
    loud_at: int  # where the first excerpt that is about as loud as any begins

    @property
    def occupied(self) -> float:
        """The share of the sample rate that holds 99 % of the power."""
        held = np.cumsum(np.sort(self.spectrum)[::-1])
        return (int(np.searchsorted(held, 0.99 * held[-1])) + 1) / len(held)


def decibels(power: float) -> float:
    """Silence gives -300."""
    return 10 * math.log10(max(power, 1e-30))


def finite(samples: np.ndarray) -> np.ndarray:
    """In double precision, with zero for every NaN and infinity."""
    return np.where(np.isfinite(samples), samples, 0).astype(np.complex128)


def read_unpadded(recording: Recording, start: int, count: int) -> tuple[np.ndarray, int]:
    """Samples with NaN for the zeros that a driver or an editor filled in, and how many."""
    samples = recording.read(start, count)
    if np.count_nonzero(samples.real) == len(samples):
        return samples, 0
    lead = min(start, PADDING)
    zero = recording.read(start - lead, lead + len(samples) + PADDING) == 0
    runs = np.flatnonzero(np.diff(zero, prepend=False, append=False)).reshape(-1, 2)
    filled = np.zeros(len(zero), bool)
    for first, stop in runs[runs[:, 1] - runs[:, 0] >= PADDING]:
        filled[first:stop] = True
    filled = filled[lead : lead + len(samples)]
    return np.where(filled, np.complex64(np.nan), samples), int(np.count_nonzero(filled))


def measure_levels(
    recording: Recording, start: int = 0, stop: int | None = None, unpadded: bool = False
) -> Levels:
    """From all of a short span, or from excerpts spread over a long one."""
    stop = recording.length if stop is None else stop
    length = min(EXCERPT_LENGTH, stop - start)
    count = min(EXCERPTS, math.ceil((stop - start) / EXCERPT_LENGTH))
    if count == 0:
        return Levels(0.0, 0j, 0.0, 0.0, np.zeros(BINS), start)
    starts = np.linspace(start, stop - length, count).astype(np.int64)
    read = (lambda *span: read_unpadded(recording, *span)[0]) if unpadded else recording.read
    excerpts = np.stack([read(int(first), length) for first in starts])
    usable = np.isfinite(excerpts)
    values = excerpts[usable]
    dc = complex(values.mean(dtype=np.complex128)) if len(values) else 0j
    centred = np.where(usable, finite(excerpts) - dc, 0)
    powers = centred.var(axis=1)
    parts = values.view(np.float32)
    return Levels(
        power=float(np.vdot(centred, centred).real / max(len(values), 1)),
        dc=dc,
        peak=float(np.abs(parts).max(initial=0)),
        clipped=_clipped_share(parts),
        spectrum=power_spectrum(np.where(usable, centred, np.nan)),
        loud_at=int(starts[np.argmax(powers >= 0.5 * powers.max())]),
    )


def survey(recording: Recording) -> Levels:
    """`measure_levels`, but where the excerpts are all silent, of the first burst between them."""
    levels = measure_levels(recording)
    if levels.power == 0 and recording.length > EXCERPTS * EXCERPT_LENGTH:
        for index, chunk in enumerate(recording.chunks(CHUNK)):
            if len(changes := np.flatnonzero((chunk != levels.dc) & np.isfinite(chunk))):
                start = index * CHUNK + int(changes[0])
                return measure_levels(recording, start, min(start + CHUNK, recording.length))
    return levels


def power_spectrum(samples: np.ndarray) -> np.ndarray:
    """Welch's estimate along the last axis, lowest frequency first. Its mean is the power.

    Frames that hold a NaN are left out, unless all do.
    """
    size = min(BINS, samples.shape[-1])
    window = np.kaiser(size, 12)  # side lobes 90 dB down: the noise lies 50 dB under the signal
    frames = np.lib.stride_tricks.sliding_window_view(samples, size, axis=-1)[..., :: BINS // 2, :]
    frames = frames.reshape(-1, size)
    whole = np.isfinite(frames).all(axis=1)
    spectra = np.fft.fft((frames[whole] if whole.any() else finite(frames)) * window, BINS)
    return np.fft.fftshift(np.mean(spectra.real**2 + spectra.imag**2, axis=0)) / np.sum(window**2)


def noise_floor(residual_spectrum: np.ndarray, tx_spectrum: np.ndarray) -> float | None:
    """The most white noise that the residual can hold, judged where tx is empty and overall.

    Leftover distortion and other stations lie there too, so a low quantile is nearer the truth.
    """
    empty = tx_spectrum < 1e-2 * tx_spectrum.mean()
    if empty.mean() < 0.05:
        return None
    return float(min(np.quantile(s, 0.3) for s in (residual_spectrum[empty], residual_spectrum)))


def _clipped_share(parts: np.ndarray) -> float:
    """A rail is an extreme value that far more samples take than lie just inside it."""
    clipped = 0
    for side in (parts, -parts):
        rail = side.max(initial=0)
        on_rail = np.count_nonzero(side >= rail * (1 - 1e-6))
        # The next value down counts in any case: a weak signal has only a few of an ADC's.
        nearest = side.max(initial=0, where=side < rail * (1 - 1e-6))
        inside = np.count_nonzero(side >= min(rail * 0.98, nearest)) - on_rail
        # A constellation has its corners too, but nothing just inside them.
        below = np.count_nonzero(side >= rail * 0.8) - on_rail
        if on_rail >= 8 and on_rail > 2 * inside and below > 0:
            clipped += on_rail
    return min(2 * clipped / max(len(parts), 1), 1.0)
