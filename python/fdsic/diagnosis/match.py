"""Find tx in rx, even when it is conjugated, shifted in frequency or at another sample rate."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import NamedTuple

import numpy as np
from fdsic_core.kernel import search_delay
from fdsic_core.measurement.levels import Levels, finite
from fdsic_core.measurement.power import mean_power

from .streams import Streams

PROBE, SHORT_PROBE = 1 << 14, 2048  # rx samples that are searched for
NEAR, FAR = 1 << 16, 1 << 21  # the largest delay of the first search, and of the second
SHORTEST = 64
TAPS = 8  # on each side
OFFSET_GAIN = 1.25  # an offset is real if allowing for it gains 1 dB over a still filter


@dataclass(frozen=True)
class Correction:
    """What the canceller cannot follow: rx is gain · tx · exp(2πj · frequency · n), or tx*'s."""

    conjugated: bool = False
    frequency: float = 0.0  # cycles a sample
    receiver_dc: complex = 0j  # the DC that does not turn with the frequency offset

    def sent(self, streams: Streams, start: int, count: int) -> np.ndarray:
        samples = streams.tx.padded(start, count)
        return samples.conj() if self.conjugated else samples

    def received(self, streams: Streams, start: int, count: int) -> np.ndarray:
        """rx without the frequency offset. Turning rx, not tx, keeps the I/Q image still too."""
        samples = streams.rx.read(start, count)
        if not self.frequency:
            return samples
        turn = self.turn(streams, start, len(samples))
        with np.errstate(invalid="ignore"):
            return (samples - np.complex64(self.receiver_dc)) * turn.conj()

    def turn(self, streams: Streams, start: int, count: int) -> np.ndarray:
        """The frequency offset's phasor, as a product of two short tables, which is fast."""

        def phasor(periods: np.ndarray) -> np.ndarray:
            return np.exp(2j * np.pi * (self.frequency * periods % 1)).astype(np.complex64)

        fine = phasor(np.arange(1024))
        return np.concatenate(
            [
                np.outer(phasor(streams.clock(first) + np.arange(0, size, 1024)), fine).flat[:size]
                for first, size in streams.unbroken(start, count)
            ]
        )


@dataclass(frozen=True)
class Match:
    delay: int  # rx[n] holds tx[n - delay], before any samples were lost
    correction: Correction
    coherence: float  # the share of rx's power that this one path explains
    significance: float  # that share over what unrelated signals would give
    rival: float  # the next best delay's share, relative to this one's
    ambiguous: bool
    start: int  # the rx samples that it was found on, which have no gap
    length: int

    def pair(self, streams: Streams, margin: int) -> tuple[np.ndarray, np.ndarray]:
        """Those samples of rx, corrected, after the tx under them and `margin` more at each end."""
        first = streams.clock(self.start) - self.delay - margin
        sent = self.correction.sent(streams, first, self.length + 2 * margin)
        return finite(sent), finite(self.correction.received(streams, self.start, self.length))


class Peak(NamedTuple):
    """What `search_delay` found."""

    delay: int
    coherence: float
    significance: float
    rival: float
    ambiguous: bool


def search(sent: np.ndarray, received: np.ndarray, lead: int, *limits: int) -> Peak | None:
    """The canceller's own search, for a `sent` that begins `lead` samples before `received`."""
    found = search_delay(sent, received, *(limit - lead for limit in limits))
    if found.outcome != "found":
        return None
    return Peak(found.delay + lead, *(getattr(found, name) for name in Peak._fields[1:]))


def tap_rows(x: np.ndarray, taps: int = TAPS) -> np.ndarray:
    """(n + 2·taps,) → (n, 2·taps + 1): the design matrix of a short linear filter."""
    return np.lib.stride_tricks.sliding_window_view(x, 2 * taps + 1)


def find_match(streams: Streams, tx_levels: Levels, rx_levels: Levels) -> Match | None:
    """The quick search first; the others run only where it fails."""
    tx, rx = streams.tx, streams.rx
    if min(tx.length, rx.length) < SHORTEST or not tx_levels.power or not rx_levels.power:
        return None
    length = min(PROBE, rx.length)
    places = (rx_levels.loud_at, streams.sample_at(tx_levels.loud_at))
    runs = [streams.longest_run(min(place, rx.length - length), length) for place in places]
    searches = [(run, NEAR) for run in dict.fromkeys(runs)]
    if max(tx.length, rx.length) > NEAR:
        searches.append((runs[0], FAR))
    if runs[0][1] > SHORT_PROBE:  # for a delay that does not hold still for long
        searches.append(((runs[0][0], SHORT_PROBE), NEAR))
    for (start, length), reach in searches:
        if match := _best_match(streams, start, length, reach):
            if match.correction.frequency:
                match = replace(match, correction=fit_offset([(streams, match.delay)], match))
            return match
    return None


def _best_match(streams: Streams, start: int, length: int, reach: int) -> Match | None:
    clock = streams.clock(start)
    lead = min(reach, clock)
    x, y = streams.tx.read(clock - lead, lead + length + reach), streams.rx.read(start, length)
    best = None
    for differential, conjugated in itertools.product((False, True), repeat=2):
        if (differential and reach == FAR) or (best and best.coherence > 0.5):
            break
        sent = x.conj() if conjugated else x
        a, b = (_turning(sent), _turning(y)) if differential else (sent, y)
        peak = search(a, b, lead, -reach, reach)
        if peak is None:
            continue
        if peak.ambiguous and lead:  # of a repeating tx's peaks, take the first that is causal
            causal = search(a[lead:], b, 0, 0, length // 2)
            if causal and causal.coherence > 0.5 * peak.coherence:
                peak = peak._replace(delay=causal.delay)
        match = Match(peak.delay, Correction(conjugated), *peak[1:], start, length)
        frequency, coherence = _coherence(*match.pair(streams, 0))
        # The differential search also matches envelopes, which says nothing of the signals.
        if differential and coherence < math.sqrt(peak.coherence) / 4:
            continue
        if best is None or coherence > 1.5 * best.coherence:
            best = replace(match, correction=Correction(conjugated, frequency), coherence=coherence)
    return best


def _turning(samples: np.ndarray) -> np.ndarray:
    """Each sample against the one before. A frequency offset only rotates this."""
    values = _centred(samples)
    return _centred(values[1:] * values[:-1].conj())


def _centred(samples: np.ndarray) -> np.ndarray:
    """Zero mean and unit power, so that single precision is safe at any scale."""
    values = finite(samples)
    if len(values):
        values -= values.mean()
        values /= math.sqrt(mean_power(values)) or 1
    return values


def fit_offset(paths: Sequence[tuple[Streams, int]], match: Match) -> Correction:
    """Refines `match`'s offset with a whole filter, which also separates the two DCs.

    `paths` has each tx that the receiver hears, with its delay. Under a chirp a still channel
    turns rx too, so the offset has to beat a still filter.
    """
    rough = replace(match.correction, receiver_dc=0j)
    pairs = [replace(match, delay=d, correction=rough).pair(streams, TAPS) for streams, d in paths]
    y = np.pad(pairs[0][1], (0, match.length - len(pairs[0][1])))
    turn = rough.turn(paths[0][0], match.start, match.length)
    if not (heard := (y != 0) & np.any([x[TAPS:-TAPS] for x, _ in pairs], axis=0)).any():
        return rough
    terms = [_filter_terms(x / (math.sqrt(mean_power(x)) or 1)) for x, _ in pairs]
    columns = np.column_stack([*terms, np.ones(len(y)), turn.conj()])[heard]

    def fit(columns: np.ndarray, target: np.ndarray) -> tuple[np.ndarray, float]:
        taps = np.linalg.lstsq(columns, target[heard], rcond=1e-4)[0]
        return taps, mean_power(target[heard] - columns @ taps)

    ramp = 1j * np.linspace(-0.5, 0.5, len(y))[heard] * (columns[:, :-1] @ fit(columns, y)[0][:-1])
    scale = math.sqrt(mean_power(ramp)) or 1
    (*_, dc, turned), left = fit(np.column_stack([columns, ramp / scale]), y)
    if fit(columns[:, :-1], y * turn)[1] < OFFSET_GAIN * left:
        return Correction(rough.conjugated)
    frequency = rough.frequency + float(turned.real / scale / (2 * np.pi * len(y)))
    return Correction(rough.conjugated, frequency, complex(dc))


def _filter_terms(x: np.ndarray) -> np.ndarray:
    """With distortion, or that is taken for DC: over less than a turn the two DCs look alike."""
    near = x[TAPS - 2 : 2 - TAPS]
    distortion = (near.conj(), *(near * abs(near) ** order for order in (2, 4)))
    return np.column_stack([tap_rows(x), *(tap_rows(term, 2) for term in distortion)])


def find_rate_ratio(streams: Streams, tx_levels: Levels, rx_levels: Levels) -> Fraction | None:
    """rx's sample rate over tx's, if resampling by a ratio that they hint at makes them match."""
    from scipy.signal import resample

    tx, rx = streams.tx, streams.rx
    if min(tx.length, rx.length) < 16 * SHORTEST or not tx_levels.power or not rx_levels.power:
        return None
    hints = [rx.length / tx.length, tx_levels.occupied / rx_levels.occupied]
    ratios = [Fraction(hint).limit_denominator(most) for hint in hints for most in (4, 10, 1000)]
    for ratio in dict.fromkeys(ratios):
        size = min(tx.length, 2 * PROBE) // ratio.denominator * ratio.denominator
        if ratio != 1 and 1 / 16 <= ratio <= 16 and size:
            sent = resample(finite(tx.read(0, size)), int(size * ratio))
            peak = search(sent, rx.read(0, PROBE // 4), 0)
            if peak and peak.coherence > 0.2:
                return ratio
    return None


def _coherence(sent: np.ndarray, received: np.ndarray) -> tuple[float, float]:
    """The frequency offset, and the share of rx that tx explains with it, where tx is on."""
    on = np.flatnonzero(sent)
    if len(on) < SHORTEST // 2:
        return 0.0, 0.0
    x, y = (_centred(samples[on[0] : on[-1] + 1]) for samples in (sent, received))
    product = y * x.conj()
    frequency = _frequency(product) if product.any() else 0.0
    turned = product * np.exp(-2j * np.pi * frequency * np.arange(len(product)))
    return frequency, float(abs(turned.mean()) ** 2)


def _frequency(product: np.ndarray) -> float:
    """The strongest line, refined on the phase of 16 blocks. Zero unless it turns steadily."""
    n = len(product)
    size = 4 << (n - 1).bit_length()
    coarse = float(np.fft.fftfreq(size)[np.argmax(np.abs(np.fft.fft(product, size)))])
    block = n // 16
    time = np.arange(16 * block).reshape(16, block)
    sums = (product[time] * np.exp(-2j * np.pi * coarse * time)).sum(axis=1)
    weights = np.abs(sums)
    if np.count_nonzero(on := weights > 0.1 * weights.max()) < 4:  # one short burst
        return coarse if abs(coarse) * block > 0.25 else 0.0
    phase = np.angle(sums * sums.sum().conj())
    (slope, _), covariance = np.polyfit(time.mean(axis=1), phase, 1, w=weights, cov=True)
    frequency = coarse + slope / (2 * np.pi)
    turn = 2 * np.pi * abs(frequency)
    is_plain = turn > 8 * math.sqrt(covariance[0, 0]) and turn * n > 0.01
    # A step in phase tilts that line too, but leaves most blocks like their neighbours.
    turns = np.angle(sums[on][1:] * sums[on][:-1].conj()) / np.diff(time[on, 0])
    return float(frequency) if is_plain and abs(np.median(turns) - slope) < turn / 2 else 0.0
