"""Find tx in rx, even when it is conjugated, shifted in frequency or at another sample rate."""

import dataclasses
import math
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from fdsic_core.diagnosis.levels import Levels, finite, power_spectrum
from fdsic_core.recordings import Recording

PROBE = 1 << 14  # rx samples that are searched for
NEAR, FAR = 1 << 16, 1 << 21  # the largest delay of the first search, and of the second
SHORTEST = 64
TAPS = 8  # on each side
# Chance alone gives a score near the logarithm of the number of delays and frequencies tried.
CONVINCING = 40.0


@dataclass(frozen=True)
class Match:
    """rx[n] is about gain · tx[n - delay] · exp(2πj · frequency · n), with tx maybe conjugated."""

    delay: int
    conjugated: bool
    frequency: float  # cycles a sample
    coherence: float  # the share of rx's power that this one tap explains
    score: float  # that share over what unrelated signals would give
    rival: float  # the next best delay's share, relative to this one's
    start: int  # the rx samples that it was found on
    length: int
    receiver_dc: complex = 0j  # the DC that does not turn with the frequency offset

    def sent(self, tx: Recording, start: int, count: int) -> np.ndarray:
        """The tx that lines up with `received`."""
        samples = tx.padded(start - self.delay, count)
        return samples.conj() if self.conjugated else samples

    def received(self, rx: Recording, start: int, count: int) -> np.ndarray:
        """rx without the frequency offset. Turning rx, not tx, keeps the I/Q image still too."""
        samples = rx.read(start, count)
        if not self.frequency:
            return samples
        with np.errstate(invalid="ignore"):
            return (samples - np.complex64(self.receiver_dc)) * self.turn(
                start, len(samples)
            ).conj()

    def turn(self, start: int, count: int) -> np.ndarray:
        """The frequency offset's phasor, as a product of two short tables, which is fast."""
        coarse, fine = (
            np.exp(2j * np.pi * (self.frequency * n % 1)).astype(np.complex64)
            for n in (np.arange(start, start + count, 1024), np.arange(1024))
        )
        return np.outer(coarse, fine).ravel()[:count]


def tap_rows(x: np.ndarray) -> np.ndarray:
    """(n + 2·TAPS,) → (n, 2·TAPS + 1): the design matrix of a short linear filter."""
    return np.lib.stride_tricks.sliding_window_view(x, 2 * TAPS + 1)


def find_match(tx: Recording, rx: Recording, tx_levels: Levels, rx_levels: Levels) -> Match | None:
    """The quick search first; the others run only where it fails."""
    if min(tx.length, rx.length) < SHORTEST or not tx_levels.power or not rx_levels.power:
        return None
    length = min(PROBE, rx.length)
    places = (rx_levels.loud_at, tx_levels.loud_at)
    starts = list(dict.fromkeys(min(place, rx.length - length) for place in places))
    searches = [(start, NEAR) for start in starts]
    if max(tx.length, rx.length) > NEAR:
        searches.append((starts[0], FAR))
    for start, reach in searches:
        first = max(start - reach, 0)
        x = _centred(tx.read(first, max(start + length + reach - first, 0)))
        y = _centred(rx.read(start, length))
        match = _search(x, y, start - first, reach == NEAR) if len(x) >= SHORTEST else None
        if match:
            match = dataclasses.replace(match, start=start)
            return _refine_frequency(tx, rx, match) if match.frequency else match
    return None


def _refine_frequency(tx: Recording, rx: Recording, match: Match) -> Match:
    """One Gauss-Newton step with a whole linear filter, which also separates the two DCs."""
    start, length = match.start, match.length
    y = finite(match.received(rx, start, length))
    x = finite(match.sent(tx, start - TAPS, length + 2 * TAPS))
    rows = tap_rows(x / np.sqrt(np.mean(np.abs(x) ** 2)))
    columns = np.column_stack([rows, np.ones(length), match.turn(start, length).conj()])
    columns *= ((y != 0) & (rows[:, TAPS] != 0))[:, None]
    path = np.linalg.lstsq(columns, y, rcond=1e-3)[0]
    ramp = 1j * np.linspace(-0.5, 0.5, length) * (columns[:, :-1] @ path[:-1])
    scale = np.sqrt(np.mean(np.abs(ramp) ** 2)) or 1
    *_, dc, turned = np.linalg.lstsq(np.column_stack([columns, ramp / scale]), y, rcond=1e-3)[0]
    frequency = match.frequency + float(turned.real / scale / (2 * np.pi * length))
    return dataclasses.replace(match, frequency=frequency, receiver_dc=complex(dc))


def find_rate_ratio(
    tx: Recording, rx: Recording, tx_levels: Levels, rx_levels: Levels
) -> Fraction | None:
    """rx's sample rate over tx's, if resampling by a ratio that they hint at makes them match."""
    if min(tx.length, rx.length) < 16 * SHORTEST or not tx_levels.power or not rx_levels.power:
        return None
    hints = [rx.length / tx.length, tx_levels.occupied / rx_levels.occupied]
    ratios = [Fraction(hint).limit_denominator(most) for hint in hints for most in (4, 10, 1000)]
    y = _centred(rx.read(0, PROBE // 4))
    for ratio in dict.fromkeys(ratios):
        size = min(tx.length, 2 * PROBE) // ratio.denominator * ratio.denominator
        if ratio == 1 or not 1 / 16 <= ratio <= 16 or size == 0:
            continue
        spectrum = np.fft.fft(_centred(tx.read(0, size)))
        resampled = np.zeros(int(size * ratio), complex)
        half = min(size, len(resampled)) // 2
        resampled[:half], resampled[-half:] = spectrum[:half], spectrum[-half:]
        match = _search(np.fft.ifft(resampled), y, 0, shifted=False)
        if match and match.coherence > 0.2:
            return ratio
    return None


def correlate(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Element k sums y[n]·conj(x[n + k - (len(y) - 1)]). A long x goes in pieces, for memory."""
    total = len(x) + len(y) - 1
    size = 1 << (min(total, 8 * len(y)) - 1).bit_length()
    kernel = np.fft.fft(y[::-1], size)
    step = size - len(y) + 1
    result = np.zeros(total, np.complex64)
    for first in range(0, len(x), step):
        piece = np.fft.ifft(np.fft.fft(x[first : first + step].conj(), size) * kernel)
        result[first : first + size] += piece[: total - first]
    return result


def _centred(samples: np.ndarray) -> np.ndarray:
    """Zero mean and unit power, so that single precision is safe at any scale."""
    values = finite(samples)
    if len(values):
        values -= values.mean()
        values /= math.sqrt(np.vdot(values, values).real / len(values)) or 1
    return values.astype(np.complex64)


def _search(x: np.ndarray, y: np.ndarray, origin: int, shifted: bool) -> Match | None:
    """With no delay, y[0] lines up with x[origin]."""

    def turning(v: np.ndarray) -> np.ndarray:  # a frequency offset only rotates this
        return _centred(v[1:] * v[:-1].conj())

    best = None
    for differential in (False, True)[: 1 + shifted]:
        for conjugated in (False, True):
            sent = x.conj() if conjugated else x
            a, b = (turning(sent), turning(y)) if differential else (sent, y)
            position, rival = _peak(a, b, origin)
            frequency, coherence, score = _coherence(sent, y, position)
            match = Match(
                origin - position, conjugated, frequency, coherence, score, rival, 0, len(y)
            )
            if coherence > 0.5 and not frequency:
                return match
            # Two unrelated tones always match at some offset; only the score can tell.
            if score > CONVINCING and (best is None or coherence > 1.5 * best.coherence):
                best = match
        if best and best.coherence > 0.5:
            break
    return best


def _peak(x: np.ndarray, y: np.ndarray, origin: int) -> tuple[int, float]:
    """Where in x y begins, and the rival. Of a repeated tx's equal peaks, the nearest is taken."""
    power = np.abs(correlate(x, y)) ** 2
    top = float(power.max())
    if top == 0:
        return origin, 1.0
    high = np.flatnonzero(power >= 0.8 * top)
    nearest = high[np.argmin(np.abs(high - (len(y) - 1) - origin))]
    low = max(nearest - 32, 0)
    index = int(low + np.argmax(power[low : nearest + 33]))
    chosen = float(power[index])
    power[max(index - 32, 0) : index + 33] = 0  # the filter's taps span these
    return index - (len(y) - 1), min(float(power.max()) / chosen, 1.0)


def _coherence(x: np.ndarray, y: np.ndarray, position: int) -> tuple[float, float, float]:
    """The frequency offset, coherence and score, over the samples that x and y share."""
    first, last = max(-position, 0), min(len(y), len(x) - position)
    sent, received = finite(x[first + position : last + position]), finite(y[first:last])
    product = received * sent.conj()
    energy = np.vdot(sent, sent).real * np.vdot(received, received).real
    if len(product) < SHORTEST // 2 or not product.any():
        return 0.0, 0.0, 0.0
    frequency = _frequency(product)
    turned = product * np.exp(-2j * np.pi * frequency * np.arange(len(product)))
    explained = abs(turned.sum()) ** 2
    # Bursts and narrow spectra both leave fewer independent samples than there are samples.
    a, b = power_spectrum(sent), power_spectrum(received)
    overlap = np.mean(np.roll(a, round(frequency * len(a))) * b) / (a.mean() * b.mean() or 1)
    chance = np.vdot(product, product).real * max(overlap, 1)
    return frequency, float(explained / energy), float(explained / chance)


def _frequency(product: np.ndarray) -> float:
    """The strongest line, refined on the phase of 16 blocks. Zero unless it plainly turns."""
    n = len(product)
    size = 4 << (n - 1).bit_length()
    coarse = float(np.fft.fftfreq(size)[np.argmax(np.abs(np.fft.fft(product, size)))])
    block = n // 16
    time = np.arange(16 * block).reshape(16, block)
    sums = (product[time] * np.exp(-2j * np.pi * coarse * time)).sum(axis=1)
    weights = np.abs(sums)
    if np.count_nonzero(weights > 0.1 * weights.max()) < 4:  # one short burst
        return coarse if abs(coarse) * block > 0.25 else 0.0
    phase = np.angle(sums * sums.sum().conj())
    (slope, _), covariance = np.polyfit(time.mean(axis=1), phase, 1, w=weights, cov=True)
    frequency = coarse + slope / (2 * np.pi)
    turn = 2 * np.pi * abs(frequency)
    return float(frequency) if turn > 8 * math.sqrt(covariance[0, 0]) and turn * n > 0.01 else 0.0
