"""Whether the delay holds still, slides or jumps, from probes spread along a recording.

The canceller's own delay cannot tell: it is lost where the slide is fast or the jumps are many.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from fdsic_core.filters.window import measure_bandwidth
from fdsic_core.measurement.levels import finite
from fdsic_core.measurement.power import energy

from .match import FAR, NEAR, SHORT_PROBE, Match, search, tap_rows
from .streams import Streams

PROBES = 32
WIDE_SEARCHES = 2  # each takes a tenth of a second
UNCHANGED = 0.7  # of a path's gain. A probe that straddles a jump has under half at the old delay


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
    def slide(self) -> float:
        """Samples a sample. Zero unless the delay moves alike from each probe to the next."""
        if len(self.delay) < 6:
            return 0.0
        slopes = np.diff(self.delay) / np.diff(self.sample)
        typical = np.median(slopes)
        smooth = self._jumps(typical) == 0
        slope = np.average(slopes, weights=smooth * np.diff(self.sample)) if smooth.any() else 0.0
        resolution = np.median(self.resolution)
        # A probe cannot be timed at all if the delay slides far within it.
        possible = resolution / np.ptp(self.sample) < abs(slope) < 4 * resolution / SHORT_PROBE
        steady = np.mean(smooth & (abs(slopes - slope) < abs(slope))) > 2 / 3
        return float(slope) if possible and steady else 0.0

    @property
    def clock_offset_ppm(self) -> float:
        """The slide, if it is too even to be a stair of slips that tx cannot resolve."""
        if not (slide := self.slide):
            return 0.0
        uneven = np.quantile(abs(np.diff(self.delay - slide * self.sample)), 2 / 3)
        return slide * 1e6 if uneven < np.median(self.resolution) / 4 else 0.0

    @property
    def jumps(self) -> list[Jump]:
        steps = self._jumps(self.slide)
        return [
            Jump(int(self.sample[k]), int(self.sample[k + 1]), round(steps[k]))
            for k in np.flatnonzero(steps)
        ]


def _place_probes(streams: Streams, match: Match) -> Iterator[tuple[int, int]]:
    first = streams.sample_at(match.delay)
    last = streams.sample_at(streams.tx.length + match.delay)
    if match.ambiguous:  # the true delay may be some periods of tx later
        first += min((last - first) // 8, match.length)
    length = min(max((last - first) // PROBES, 256), SHORT_PROBE, last - first)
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
        _, length = next(streams.unbroken(gap.at, min(SHORT_PROBE, streams.rx.length - gap.at)))
        y = finite(match.correction.received(streams, gap.at, length))
        first = gap.at + lost - match.delay
        straight_on, after_loss = (
            abs(np.vdot(x, y)) ** 2 / (energy(x) * energy(y) or 1)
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
    last: tuple[int, np.ndarray] | None = None  # the clock and rx of the last probe in `found`
    lag = 0.0  # of the strongest path, which is the one followed, behind the first
    for start, length in _place_probes(streams, match):
        y = finite(match.correction.received(streams, start, length))
        for reach in (SHORT_PROBE, NEAR, FAR)[: 3 if wide_searches < WIDE_SEARCHES else 2]:
            first = streams.clock(start) - delay - reach - 1
            x = match.correction.sent(streams, first, length + 2 * reach + 2)
            wide_searches += reach == FAR
            peak = search(x, y, reach + 1, -reach, reach)
            if peak or not x[reach:-reach].any():
                break
        if not peak or peak.coherence < 0.3 * match.coherence:
            continue
        rows = tap_rows(finite(x[reach - peak.delay :][: length + 2]), 1)
        if peak.ambiguous:  # Two strong paths can be timed. A tx that resembles itself cannot.
            own = search(x, rows[:, 1], reach + 1, -reach, reach)
            if not own or own.ambiguous:
                continue
        y = y - y.mean()
        later, at, earlier = np.abs(y @ rows.conj())
        fraction = 0.5 * (earlier - later) / (earlier - 2 * at + later or 1)
        # About its own centre, since a hopping tx is narrow wherever it is.
        resolution = 0.5 / max(measure_bandwidth(rows[:, 1]), 1e-3)
        before = finite(x[reach + 1 :][:length])
        if abs(peak.delay) > resolution and not _is_weaker(y, before, rows[:, 1]):
            continue
        place = delay + peak.delay + np.clip(fraction, -1, 1)
        if last and abs(peak.delay) > max(2 * resolution, 1):
            old, new = (
                _gain(finite(match.correction.sent(streams, last[0] - d, length)), last[1])
                for d in (delay, delay + peak.delay)
            )
            # In a jump the old path goes and the new one comes. Otherwise an echo has taken over.
            if _gain(before, y) > UNCHANGED * old or new > UNCHANGED * _gain(rows[:, 1], y):
                lag = place - found[-1][1]
        delay, last = delay + peak.delay, (streams.clock(start), y)
        found.append((start + length // 2, place - lag, resolution))
    return Timing(*np.reshape(found, (-1, 3)).T)


def _gain(x: np.ndarray, y: np.ndarray) -> float:
    return float(abs(np.vdot(x, y)) / (energy(x) or 1))


def _is_weaker(y: np.ndarray, before: np.ndarray, now: np.ndarray) -> bool:
    """Whether tx is weaker at its earlier delay. In a pause of tx, rx holds only late echoes."""
    if energy(before) < 0.1 * energy(now):
        return False
    return _gain(before, y) < _gain(now, y)
