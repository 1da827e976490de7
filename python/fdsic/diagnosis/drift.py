"""How the gain from tx to rx moves over a recording, from probes spread along it."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from fdsic_core.calibrators import open_calibrator
from fdsic_core.filters.filter import NoFilterError
from fdsic_core.filters.shape import DEFAULT_SHAPE
from fdsic_core.filters.window import cut_window
from fdsic_core.measurement.levels import finite
from fdsic_core.measurement.power import energy

from .match import Match
from .streams import Streams
from .timing import Timing, place_probes

GAIN_PROBE = 8192  # samples, at most
BANDS = 8
BLOCK = 32  # samples over which an oscillator's phase holds, and distortion averages out
SIGMAS = 3  # chance passes this in one of 32 probes for one recording in 12
LARGEST_ERROR = 0.03  # of a gain that is worth showing: 0.25 dB


@dataclass(frozen=True)
class Drift:
    """One entry for each probe that could be compared with earlier ones."""

    sample: np.ndarray
    gain: np.ndarray  # complex, against the first probe's, less any frequency offset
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


def _range(values: np.ndarray, errors: np.ndarray) -> float:
    """What noise cannot account for."""
    return max(float(np.max(values - SIGMAS * errors) - np.min(values + SIGMAS * errors)), 0.0)


class Probe(NamedTuple):
    middle: int  # in rx
    expected: np.ndarray
    received: np.ndarray


def predict_probes(streams: Streams, match: Match, timing: Timing) -> list[Probe]:
    """rx beside one fixed filter of the canceller's, which holds the amplifier's curve.

    A probe that may hold the start or end of the interference, or a jump, is left out.
    """
    margin = DEFAULT_SHAPE.margin
    x, y = (v.astype(np.complex64) for v in match.pair(streams, margin))
    try:
        window = cut_window(x, np.pad(y, margin), margin, len(y))
        fixed = open_calibrator().calibrate(window)
    except NoFilterError:
        return []
    probes: list[Probe] = []
    spoilt, delay, jumps, slides = set(), match.delay, timing.jumps, timing.slide
    for start, length in place_probes(streams, match, GAIN_PROBE):
        if jumps or slides:
            nearest = np.argmin(abs(timing.sample - start - length // 2))
            slip = timing.delay[nearest] - timing.delay[np.argmin(abs(timing.sample - match.start))]
            if jumps and delay != match.delay + round(slip):
                spoilt.add(len(probes))
            delay = match.delay + round(slip)
        first = streams.clock(start) - delay - margin
        sent = match.correction.sent(streams, first, length + 2 * margin)
        received = match.correction.received(streams, start, length)
        if not (np.isfinite(sent).all() and np.isfinite(received).all() and sent.any()):
            continue
        x, y = (v - v.mean() for v in (fixed.predict(sent)[margin:-margin], finite(received)))
        if abs(np.vdot(x, y)) ** 2 <= 0.3 * match.coherence * energy(x) * energy(y):
            spoilt.add(len(probes))
        probes.append(Probe(start + length // 2, x, y))
    return [probe for k, probe in enumerate(probes) if spoilt.isdisjoint((k - 1, k, k + 1))]


def measure_drift(probes: list[Probe]) -> Drift | None:
    """Each probe is compared with earlier ones only at the frequencies that both have.

    So a tx that sweeps or hops does not turn the channel's shape into drift. None unless those
    that can be compared span half of them: where echoes move, no one gain describes the path.
    """
    found: list[tuple[int, complex, float]] = []
    reference = _Reference()
    for middle, *signals in probes:
        taper = np.hanning(len(signals[0]))
        expected, heard = (np.fft.fft(taper * (v - np.average(v, weights=taper))) for v in signals)
        if measured := reference.compare(heard * expected.conj(), np.abs(expected) ** 2):
            found.append((middle, *measured))
    if len(found) < 2 or found[-1][0] < (probes[0].middle + probes[-1].middle) / 2:
        return None
    found[0] = (*found[0][:2], found[1][2])
    return Drift(*(np.array(column) for column in zip(*found, strict=True)))


def _block_errors(probes: list[Probe]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """For each probe, its blocks' energies, and their gains' errors against the probe's."""
    for _, expected, received in probes:
        x, y = (v[: len(v) // BLOCK * BLOCK].reshape(-1, BLOCK) for v in (expected, received))
        sent, along = np.sum(np.abs(x) ** 2, axis=1), np.sum(x.conj() * y, axis=1)
        if along.sum():
            yield sent, (along * sent.sum() / along.sum() - sent) / np.where(sent > 0, sent, 1)


def phase_wanders(probes: list[Probe]) -> bool:
    """Whether the phase moves far more than the gain in most probes, and not in a steady turn."""
    votes = []
    for sent, error in _block_errors(probes):
        time = np.arange(len(sent)) - np.average(np.arange(len(sent)), weights=sent)
        left = error - time * np.sum(sent * time * error) / (sent @ time**2 or 1)
        votes.append(sent @ left.imag**2 > 3 * sent @ left.real**2)
    return len(votes) >= 4 and bool(np.mean(votes) > 2 / 3)


def measure_phase_noise_deg(probes: list[Probe]) -> float:
    """RMS, within the probes. Anything else moves the gain as much as it moves the phase."""
    excess = total = 0.0
    for sent, error in _block_errors(probes):
        excess += sent @ (error.imag**2 - error.real**2)
        total += sent.sum()
    return math.degrees(math.sqrt(max(excess, 0) / (total or 1)))


class _Reference:
    """The channel's response in each frequency bin, from the probes so far."""

    def __init__(self) -> None:
        self.cross: np.ndarray | None = None
        self.power = self.variance = np.zeros(1)  # the variance of the gains that built each bin
        self.gain, self.error = 1 + 0j, 0.0

    def compare(self, cross: np.ndarray, power: np.ndarray) -> tuple[complex, float] | None:
        """A probe's gain and its error. One in a new band is taken to have the last one's."""
        if self.cross is None:
            self.cross, self.power = cross, power
            return self.gain, self.error
        weight = 1 / (power + self.power + 1e-9 * power.max())
        shared, measured = weight * power * self.power, None
        if shared.sum() > 0.1 * power.sum():
            now, before = weight * self.power * cross, weight * power * self.cross
            gain = now.sum() / before.sum()
            error = math.hypot(
                _scatter(now - gain * before, np.abs(before)) / abs(now.sum()),
                math.sqrt(np.sum(shared * self.variance) / shared.sum()),
            )
            if error < LARGEST_ERROR:
                self.gain, self.error = measured = gain, error
        # Only a bin that this probe is the first to fill inherits its error.
        self.variance = self.variance + (weight * power) ** 2 * (self.error**2 - self.variance)
        self.cross, self.power = self.cross + cross / self.gain, self.power + power
        return measured


def _scatter(misfit: np.ndarray, weight: np.ndarray) -> float:
    """The standard deviation of each part of a sum over bins.

    Noise shows from bin to bin, where the taper makes each count for half. What an echo or
    distortion does to a narrow signal shows only between wider bands.
    """
    edges = np.searchsorted(np.cumsum(weight), np.arange(BANDS) / BANDS * weight.sum())
    return math.sqrt(max(energy(misfit), energy(np.add.reduceat(misfit, np.unique(edges)))))
