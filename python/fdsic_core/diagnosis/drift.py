"""How the path from tx to rx moves over a recording."""

from dataclasses import dataclass

import numpy as np

from fdsic_core.diagnosis.levels import finite
from fdsic_core.diagnosis.match import TAPS, Match, correlate, tap_rows
from fdsic_core.recordings import Recording

PROBES = 32
LONGEST = 2048
SEARCH = 2048  # on each side of the last probe's delay


@dataclass(frozen=True)
class Drift:
    """One entry for each probe in which tx was found."""

    sample: np.ndarray
    delay: np.ndarray  # with its fraction
    gain: np.ndarray  # complex, against the first probe's, less the match's frequency offset

    @property
    def gain_range_db(self) -> float:
        return float(np.ptp(20 * np.log10(np.abs(self.gain)))) if len(self.gain) else 0.0

    @property
    def phase_deg(self) -> np.ndarray:
        return np.degrees(np.unwrap(np.angle(self.gain)))

    @property
    def phase_range_deg(self) -> float:
        return float(np.ptp(self.phase_deg)) if len(self.gain) else 0.0

    @property
    def clock_offset_ppm(self) -> float:
        """Zero unless the delay slides steadily, by half a sample or more."""
        if len(self.delay) < 6 or np.ptp(self.delay) < 0.5:
            return 0.0
        line = np.polyfit(self.sample, self.delay, 1)
        scatter = np.std(self.delay - np.polyval(line, self.sample))
        return float(line[0] * 1e6) if scatter < 0.08 * np.ptp(self.delay) else 0.0

    @property
    def jump(self) -> tuple[int, int] | None:
        """The sample by which the delay has first jumped, and by how much."""
        steps = np.diff(self.delay)
        jumps = np.flatnonzero(np.abs(steps) > 0.8)
        if self.clock_offset_ppm or not 0 < len(jumps) < len(steps) / 3:
            return None
        return int(self.sample[jumps[0] + 1]), round(steps[jumps[0]])


def measure_drift(tx: Recording, rx: Recording, match: Match) -> Drift:
    first, last = max(match.delay, 0), min(rx.length, tx.length + match.delay)
    length = min(max((last - first) // PROBES, 256), LONGEST, last - first)
    count = min(PROBES, (last - first) // length)
    shift, path = 0, None
    found: list[tuple[int, float, complex]] = []
    for start in np.linspace(first, last - length, count).astype(np.int64).tolist():
        y = finite(match.received(rx, start, length))
        y -= y.mean()
        x = finite(match.sent(tx, start - shift - SEARCH - TAPS, length + 2 * (SEARCH + TAPS)))
        if not (y.any() and x.any()):
            continue
        sums = correlate(x / np.abs(x).max(), y / np.abs(y).max())
        size = np.abs(sums[length - 1 + TAPS : len(x) - TAPS])
        # A repeating tx matches equally well elsewhere, so staying put wins a tie.
        near = SEARCH - TAPS + int(np.argmax(size[SEARCH - TAPS : SEARCH + TAPS + 1]))
        peak = near if size[near] > 0.8 * size.max() else int(np.argmax(size))
        rows = tap_rows(x[peak:])[:length]
        centre = rows[:, TAPS]
        explained = abs(np.vdot(centre, y)) ** 2
        if explained <= 0.3 * match.coherence * np.vdot(centre, centre).real * np.vdot(y, y).real:
            continue
        if explained < 25 * np.sum(np.abs(centre * y) ** 2) or not 0 < peak < len(size) - 1:
            continue
        before, at, after = size[peak - 1 : peak + 2]
        fraction = 0.5 * (before - after) / (before - 2 * at + after or 1)
        if path is None:
            path, anchor = np.linalg.lstsq(rows, y, rcond=1e-4)[0], shift + SEARCH - peak
        # Half a sample of fractional delay flips the peak between neighbours: that is no jump.
        slip = anchor - (shift + SEARCH - peak)
        if abs(slip) == 1 and abs(fraction) > 0.3:
            rows = tap_rows(x[peak - slip :])[:length]
        expected = rows @ path
        shift += SEARCH - peak
        gain = np.vdot(expected, y) / np.vdot(expected, expected)
        found.append((start + length // 2, match.delay + shift - fraction, gain))
    return Drift(*(np.array([entry[column] for entry in found]) for column in range(3)))
