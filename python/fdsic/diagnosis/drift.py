"""How the gain from tx to rx moves over a recording, against one set of the canceller's taps."""

import itertools
import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from fdsic_core.measurement.power import energy

from .run import Run, Taps

STRETCH = 4096  # samples over which a gain is measured, at most
SIGMAS = 3
LARGEST_CHANGE = 1e-3  # in the channel's shape, as a share of its power, that one gain describes
MEDIAN_SIZE = 0.6745  # of a Gaussian, in standard deviations


@dataclass(frozen=True)
class Drift:
    """One entry for each stretch in which the channel has its usual shape."""

    sample: np.ndarray
    gain: np.ndarray  # complex, against the first entry's, less any frequency offset
    error: np.ndarray  # the standard error of its logarithm's real or imaginary part

    @property
    def gain_db(self) -> np.ndarray:
        return 20 * np.log10(np.abs(self.gain))

    @property
    def phase_deg(self) -> np.ndarray:
        return np.degrees(np.unwrap(np.angle(self.gain)))

    @property
    def gain_range_db(self) -> float:
        return _range(self.gain_db, 20 / math.log(10) * self.error)

    @property
    def phase_range_deg(self) -> float:
        return _range(self.phase_deg, np.degrees(self.error))

    @property
    def phase_jitter_deg(self) -> float:
        """RMS. Zero unless the phase wanders far more than the gain, which an echo moves alike."""
        phase, gain = _jitter(self.phase_deg), math.degrees(_jitter(np.log(abs(self.gain))))
        return phase if phase > SIGMAS * gain else 0.0


def _jitter(values: np.ndarray) -> float:
    """RMS, of each value about two that lie some way to each side. A step or a turn adds none."""
    if len(values) < 32:
        return 0.0
    apart = range(len(values) // 32, len(values) // 8)
    bends = [values[2 * k :] - 2 * values[k:-k] + values[: -2 * k] for k in apart]
    sizes = np.concatenate([abs(bend - np.median(bend)) for bend in bends])
    return float(np.median(sizes) / MEDIAN_SIZE / math.sqrt(6))


def _range(values: np.ndarray, errors: np.ndarray) -> float:
    """What noise cannot account for."""
    return max(float(np.max(values - SIGMAS * errors) - np.min(values + SIGMAS * errors)), 0.0)


class _Stretch(NamedTuple):
    start: int
    length: int
    taps: Taps  # at its end
    spectrum: np.ndarray  # tx's


def measure_drift(run: Run) -> Drift | None:
    """None unless the taps keep one shape most of the time, as they do not where echoes move."""
    if not (stretches := _comparable_stretches(run)):
        return None
    reference = run.best_taps().values
    alike = [stretch for stretch in stretches if _has_shape(stretch, reference)]
    if len(alike) < max(len(stretches) / 2, 2):
        return None
    pairs = [run.through(s.taps._replace(values=reference), s.start, s.length) for s in alike]
    power = float(np.median([energy(x) / max(len(x), 1) for x, _ in pairs])) or 1
    measured = (_gain(*pair, power, s) for pair, s in zip(pairs, alike, strict=True))
    gain, error = map(np.array, zip(*measured, strict=True))
    # One that fits far worse than the rest holds a jump, or the interference's start or end.
    usual = np.isfinite(error) & (error <= SIGMAS * np.median(error))
    sample = np.array([stretch.start + stretch.length // 2 for stretch in alike])
    return Drift(sample[usual], gain[usual] / gain[usual][0], error[usual]) if usual.any() else None


def _comparable_stretches(run: Run) -> list[_Stretch]:
    """Those with one delay, whose frequencies tx has in another too.

    Otherwise, as under a single sweep, nothing tells drift from the channel's shape.
    """
    found = []
    for before, taps in itertools.pairwise(run.history):
        count = min(taps.sample - before.sample, STRETCH)
        start, length = run.streams.longest_run(taps.sample - count, count)
        sent = np.hanning(length) * run.sent(start, length, taps.delay)
        if before.delay == taps.delay:
            found.append(_Stretch(start, length, taps, abs(np.fft.fft(sent, STRETCH)) ** 2))
    if len(found) < 2:
        return []
    second = np.sort([stretch.spectrum for stretch in found], axis=0)[-2]
    return [s for s in found if s.spectrum @ (second > 0.1 * s.spectrum) > 0.9 * s.spectrum.sum()]


def _has_shape(stretch: _Stretch, reference: np.ndarray) -> bool:
    weight = np.sqrt(stretch.spectrum)
    a, b = (weight * np.fft.fft(taps, STRETCH) for taps in (stretch.taps.values, reference))
    return abs(np.vdot(a, b)) ** 2 > (1 - LARGEST_CHANGE) * energy(a) * energy(b)


def _gain(x: np.ndarray, y: np.ndarray, power: float, stretch: _Stretch) -> tuple[complex, float]:
    """From `x` to `y`, with its error. Peaks above `power` are compressed, so they count less."""
    weight = np.exp(-(abs(x) ** 2) / power / 2)
    x, y, spectrum = weight * x, weight * y, stretch.spectrum
    if not (along := np.vdot(x, y)):
        return 0j, math.inf
    misfit = max(energy(x) * energy(y) / abs(along) ** 2 - 1, 0)
    # Distortion averages out only as fast as tx varies.
    independent = spectrum.sum() ** 2 / (spectrum @ spectrum) * stretch.length / STRETCH
    return along / energy(x), math.sqrt(misfit / independent / 2)
