"""What the canceller's output is made of: the share of it that each cause explains."""

import math
from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from fdsic_core.filters.window import measure_bandwidth
from fdsic_core.measurement.levels import Levels, decibels, finite, noise_floor, power_spectrum
from fdsic_core.measurement.power import energy, mean_power

from ..recorded_run import Outcome
from .match import TAPS, search, tap_rows
from .run import Run

EARLIEST_ECHO, LATEST_ECHO = -64, 512  # the canceller's reach, in samples from the main path
ECHO_SEARCH = 1 << 14
EXCERPTS, EXCERPT, FEWEST = 8, 4096, 256  # the last two in samples
STILL = 512  # samples over which a channel is taken to hold still
INDEPENDENT = 20  # samples of tx over which a gain or a phase is, and distortion averages out


class Excerpt(NamedTuple):
    start: int
    received: np.ndarray
    removed: np.ndarray  # the canceller's prediction, without its DC
    left: np.ndarray
    usable: np.ndarray  # elsewhere those two are zero


def _read(run: Run, middle: int) -> Excerpt:
    """Samples of the scored span, with no gap and no frequency offset."""
    first, last = run.outcome.span
    length = min(EXCERPT, last - first)
    start = min(max(middle - length // 2, first), last - length)
    start, length = run.streams.longest_run(start, length)
    received, out = run.streams.rx.read(start, length), run.out.read(start, length)
    usable = np.isfinite(received) & (received != 0)
    removed, left = finite(received - out) * usable, finite(out) * usable
    removed -= usable * removed.sum() / max(usable.sum(), 1)
    turn = run.outcome.correction.turn(run.streams, start, length).conj()
    return Excerpt(start, finite(received), removed * turn, left * turn, usable)


class Echo(NamedTuple):
    lag: int
    power: float


@dataclass(frozen=True)
class Residual:
    """Powers are in rx's units, over the scored span."""

    power: float
    interference: float  # the power that was removed, where it is loudest
    shares: dict[str, float]  # of `power`, by cause. They overlap
    floor: float | None  # steady white noise; None if tx fills the band
    quiet: float | None  # the same with the transmitter off, where that is known
    echo: Echo | None  # the strongest copy of tx


def examine(run: Run, noise: Levels | None, rx_levels: Levels, timed: bool) -> Residual | None:
    """None when too little was scored. Unless tx has one delay, `timed`, no echo can be placed."""
    outcome, scored = run.outcome, run.outcome.scored
    edges, energies = outcome.out.edges[scored.start :], outcome.out.energies[scored]
    middles, power = (edges[:-1] + edges[1:]) // 2, outcome.out.power(scored)
    if not power:
        return None
    # Each excerpt stands for an equal part of the residual's energy, so a burst is not missed.
    marks = (np.arange(EXCERPTS) + 0.5) / EXCERPTS * energies.sum()
    chosen = np.searchsorted(energies.cumsum(), marks)
    excerpts = [_read(run, int(middles[k])) for k in chosen]
    if min(np.count_nonzero(excerpt.usable) for excerpt in excerpts) < FEWEST:
        return None
    shares: dict[str, float] = defaultdict(float)
    for k, excerpt in zip(chosen, excerpts, strict=True):
        # An excerpt that is quieter than the longer bin around it speaks for only part of that.
        covered = mean_power(excerpt.left) * max(edges[k + 1] - edges[k], EXCERPT) / energies[k]
        for cause, share in _explain(excerpt, rx_levels).items():
            shares[cause] += min(covered, 1) * share / EXCERPTS

    loud = max(excerpts, key=lambda excerpt: mean_power(excerpt.removed))
    sent = run.sent(
        loud.start, len(loud.left) + 2 * ECHO_SEARCH, (outcome.delay or 0) + ECHO_SEARCH
    )
    echo, peak = None, search(sent, loud.left, ECHO_SEARCH, -ECHO_SEARCH, ECHO_SEARCH)
    if peak and timed and outcome.delay is not None and not peak.ambiguous:
        echo = Echo(peak.delay, peak.coherence * min(mean_power(loud.left), power))
    removed = mean_power(loud.removed[loud.usable]) or power
    return Residual(power, removed, shares, *_floors(outcome, excerpts, noise), echo)


def followed_phase_noise_deg(outcome: Outcome) -> float:
    """The canceller's figure, if that much stands above what it leaves. Otherwise 0."""
    degrees = float(outcome.status["phase_noise_deg"])
    return degrees * (above_residual_db(degrees, outcome) > 0)


def above_residual_db(degrees: float, outcome: Outcome) -> float:
    """What so much phase noise would leave if it were not followed, against what is left."""
    return decibels(math.radians(degrees) ** 2) + outcome.cancellation_db


def _floors(
    outcome: Outcome, excerpts: list[Excerpt], noise: Levels | None
) -> tuple[float | None, float | None]:
    """White noise with the transmitter on and off: not what comes in pulses or varies with tx."""
    spectra, steady = [], []
    for excerpt in excerpts:
        signals = excerpt.removed, excerpt.left
        spectra.append([power_spectrum(np.where(excerpt.usable, v, np.nan)) for v in signals])
        size, power = (np.abs(v[excerpt.usable]) ** 2 for v in signals)
        quarters = np.array_split(power[np.argsort(size)], 4)
        steady.append(min(map(np.median, quarters)) / np.log(2))  # the mean, if it is Gaussian
    band, left = np.mean(spectra, axis=0)
    quiet = noise_floor(noise.spectrum, band) if noise else outcome.rx.lowest_variance()
    if floor := noise_floor(left, band):
        powers = outcome.out.powers()[outcome.scored]
        floor = min(floor, float(np.mean(steady)), float(np.median(powers[powers > 0])))
        if followed_phase_noise_deg(outcome):
            floor = quiet if quiet and quiet < floor else None  # what is left of that is white too
    return floor, quiet


def _explain(excerpt: Excerpt, rx_levels: Levels) -> dict[str, float]:
    """Each cause makes the residual a certain function of the interference, which is fitted."""
    left, total = excerpt.left, energy(excerpt.left) or 1
    x = excerpt.removed / (np.sqrt(mean_power(excerpt.removed)) or 1)
    linear, size = tap_rows(np.pad(x, TAPS)), np.abs(x) / (np.abs(x).max() or 1)
    cubic = tap_rows(np.pad(x * size**2, 2), 2)
    curve = np.column_stack([linear, cubic, *(x * size**order for order in (1, 3, 4, 6))])
    mirrored = linear.conj()  # which also bends a constant envelope, as distortion would

    def share(columns: np.ndarray, given: int = 0, block: int = EXCERPT) -> float:
        """What columns add to the first `given`, less what they add from another time."""
        chance = np.column_stack([columns[:, :given], np.roll(columns[:, given:], len(x) // 3, 0)])
        return (energy(_fit(chance, left, block)) - energy(_fit(columns, left, block))) / total

    changing = _fit(curve, left)
    # What real multiples of x explain, less imaginary ones. Chance gives both alike.
    starts = np.arange(0, len(x), round(INDEPENDENT / max(measure_bandwidth(x), 1e-3)))
    along, weight = (np.add.reduceat(x.conj() * v, starts) for v in (changing, x))
    gain = float(np.sum((along**2).real / np.maximum(weight.real, 1e-9))) / total
    parts = np.maximum(abs(excerpt.received.real), abs(excerpt.received.imag))
    return {
        "clipping": energy(left[parts > 0.99 * rx_levels.peak]) / total * bool(rx_levels.clipped),
        "distortion": share(np.column_stack([mirrored, curve]), 2 * linear.shape[1]),
        "image": share(np.column_stack([linear, mirrored]), linear.shape[1]),
        "phase_noise": -gain,
        "gain": gain,
        "channel": share(linear, block=STILL),
    }


def _fit(columns: np.ndarray, target: np.ndarray, block: int = EXCERPT) -> np.ndarray:
    """What least squares leaves, with weights of its own for each block."""
    remainder = []
    for start in range(0, len(target), block):
        rows, part = (v[start:][:block] for v in (columns, target))
        gram = rows.conj().T @ rows
        gram += (1e-10 * gram.trace().real / len(gram) or 1) * np.eye(len(gram))
        remainder.append(part - rows @ np.linalg.solve(gram, rows.conj().T @ part))
    return np.concatenate(remainder)
