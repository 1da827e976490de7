"""How the path from tx to rx moves over a recording, from probes spread along it."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from fdsic_core.calibrators import open_calibrator
from fdsic_core.filters.filter import NoFilterError
from fdsic_core.filters.shape import DEFAULT_SHAPE
from fdsic_core.filters.window import cut_window, measure_bandwidth
from fdsic_core.measurement.levels import finite

from .match import FAR, NEAR, Match, search, tap_rows
from .streams import Streams

PROBES = 32
TIMING_PROBE, GAIN_PROBE = 2048, 8192  # samples, at most
WIDE_SEARCHES = 2  # each takes a tenth of a second
BANDS = 8
BLOCK = 32  # samples over which an oscillator's phase holds, and distortion averages out
SIGMAS = 3  # chance passes this in one of 32 probes for one recording in 12
LARGEST_ERROR = 0.03  # of a gain that is worth showing: 0.25 dB


class Jump(NamedTuple):
    after: int  # it lies between these two rx samples
    before: int
    size: int


@dataclass(frozen=True)
class Timing:
    """One entry for each probe whose delay is certain."""

    sample: np.ndarray
    delay: np.ndarray  # with its fraction
    resolution: np.ndarray  # echoes can move the peak by this much, as tx's spectrum changes

    def _jumps(self, slope: float) -> np.ndarray:
        """The steps that a slide of `slope` does not account for."""
        steps = np.diff(self.delay - slope * self.sample)
        return steps * (abs(steps) > np.maximum(self.resolution[1:], self.resolution[:-1]))

    @property
    def clock_offset_ppm(self) -> float:
        """Zero unless the delay slides from each probe to the next. A stair of slips does not."""
        if len(self.delay) < 6:
            return 0.0
        slopes = np.diff(self.delay) / np.diff(self.sample)
        typical = np.median(slopes)
        smooth = self._jumps(typical) == 0
        slope = np.average(slopes, weights=smooth * np.diff(self.sample)) if smooth.any() else 0.0
        resolution = np.median(self.resolution)
        # A probe cannot be timed at all if the delay slides far within it.
        possible = resolution / np.ptp(self.sample) < abs(slope) < 4 * resolution / TIMING_PROBE
        steady = np.mean(smooth & (abs(slopes - slope) < abs(slope))) > 2 / 3
        return float(slope * 1e6) if possible and steady else 0.0

    @property
    def jumps(self) -> list[Jump]:
        steps = self._jumps(self.clock_offset_ppm * 1e-6)
        return [
            Jump(int(self.sample[k]), int(self.sample[k + 1]), round(steps[k]))
            for k in np.flatnonzero(steps)
        ]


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


def _probes(streams: Streams, match: Match, longest: int) -> Iterator[tuple[int, int]]:
    first = streams.sample_at(match.delay)
    last = streams.sample_at(streams.tx.length + match.delay)
    if match.ambiguous:  # the true delay may be some periods of tx later
        first += min((last - first) // 8, match.length)
    length = min(max((last - first) // PROBES, 256), longest, last - first)
    count = min(PROBES, (last - first) // max(length, 1))
    places = np.linspace(first, last - length, count)
    # Uneven, so that slips which come regularly do not look like a slide.
    places[1:-1] += np.random.default_rng(0).uniform(-0.25, 0.25, count)[1:-1] * np.diff(places)[1:]
    for start in places.astype(np.int64).tolist():
        if streams.longest_run(start, length)[1] == length:
            yield start, length


def without_false_gaps(streams: Streams, match: Match) -> Streams:
    """A host's clock jitters and is set, so rx may carry straight on where a stamp says it did not.

    The `align` block finds that out for itself. The measurements here have to know it too.
    """
    kept, lost = [], 0
    for gap in streams.gaps:
        _, length = next(streams.unbroken(gap.at, min(TIMING_PROBE, streams.rx.length - gap.at)))
        y = finite(match.correction.received(streams, gap.at, length))
        first = gap.at + lost - match.delay
        straight_on, after_loss = (
            abs(np.vdot(x, y)) ** 2 / (_energy(x) * _energy(y) or 1)
            for x in (
                finite(match.correction.sent(streams, first + n, length)) for n in (0, gap.lost)
            )
        )
        if gap.at <= match.start or straight_on <= max(2 * after_loss, match.coherence / 2):
            kept.append(gap)
            lost += gap.lost
    return replace(streams, gaps=kept)


def measure_timing(streams: Streams, match: Match) -> Timing:
    delay, wide_searches = match.delay, 0
    found: list[tuple[int, float, float]] = []
    for start, length in _probes(streams, match, TIMING_PROBE):
        y = finite(match.correction.received(streams, start, length))
        for reach in (TIMING_PROBE, NEAR, FAR)[: 3 if wide_searches < WIDE_SEARCHES else 2]:
            first = streams.clock(start) - delay - reach - 1
            x = match.correction.sent(streams, first, length + 2 * reach + 2)
            wide_searches += reach == FAR
            peak = search(x, y, reach + 1, -reach, reach)
            if peak or not x[reach:-reach].any():
                break
        if not peak or peak.ambiguous or peak.coherence < 0.3 * match.coherence:
            continue
        rows = tap_rows(finite(x[reach - peak.delay :][: length + 2]), 1)
        later, at, earlier = np.abs((y - y.mean()) @ rows.conj())
        fraction = 0.5 * (earlier - later) / (earlier - 2 * at + later or 1)
        # About its own centre, since a hopping tx is narrow wherever it is.
        resolution = 0.5 / max(measure_bandwidth(rows[:, 1]), 1e-3)
        before = finite(x[reach + 1 :][:length])
        if abs(peak.delay) > resolution and not _has_left(y - y.mean(), before, rows[:, 1]):
            continue
        delay += peak.delay
        found.append((start + length // 2, delay + np.clip(fraction, -1, 1), resolution))
    return Timing(*np.reshape(found, (-1, 3)).T)


def _has_left(y: np.ndarray, before: np.ndarray, now: np.ndarray) -> bool:
    """Whether tx is weaker at its earlier delay. In a pause of tx, rx holds only late echoes."""
    if _energy(before) < 0.1 * _energy(now):
        return False
    return abs(np.vdot(before, y)) / _energy(before) < abs(np.vdot(now, y)) / _energy(now)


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
    spoilt, delay, jumps, slides = set(), match.delay, timing.jumps, timing.clock_offset_ppm
    for start, length in _probes(streams, match, GAIN_PROBE):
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
        if abs(np.vdot(x, y)) ** 2 <= 0.3 * match.coherence * _energy(x) * _energy(y):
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


def measure_phase_noise_deg(probes: list[Probe]) -> float:
    """RMS, within the probes. Anything else moves the gain as much as it moves the phase."""
    excess = total = 0.0
    for _, expected, received in probes:
        x, y = (v[: len(v) // BLOCK * BLOCK].reshape(-1, BLOCK) for v in (expected, received))
        energy, along = np.sum(np.abs(x) ** 2, axis=1), np.sum(x.conj() * y, axis=1)
        if along.sum():
            error = along * energy.sum() / along.sum() - energy
            excess += np.sum((error.imag**2 - error.real**2)[energy > 0] / energy[energy > 0])
            total += energy.sum()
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
    return math.sqrt(max(_energy(misfit), _energy(np.add.reduceat(misfit, np.unique(edges)))))


def _energy(values: np.ndarray) -> float:
    return float(np.vdot(values, values).real)
