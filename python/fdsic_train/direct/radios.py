"""Simulated radios for the direct model: a broad family, and three N210-like units.

A population is a range for each property. Every episode is a new session of a radio drawn from it.
"""

import math
from dataclasses import dataclass

import numpy as np
from fdsic_core.signals import impairments
from fdsic_core.signals.impairments import amplitude, phasor, white_noise
from scipy import fft

from fdsic_train.direct.episodes import Episodes, Spans

Range = tuple[float, float]  # drawn uniformly
TURN = (-math.pi, math.pi)
OVERSAMPLE = 2


@dataclass(frozen=True)
class Population:
    bandwidth: Range
    backoff_db: Range  # of tx's RMS from the amplifier's saturation
    smoothness: Range
    am_pm_rad: Range
    image_db: Range
    image_rad: Range
    gain_db: Range
    phase_rad: Range
    delay: Range  # samples, from the tap that alignment chose
    echoes: tuple[tuple[Range, Range, Range], ...]  # each one's delay, level in dB and phase
    snr_db: Range
    dc_db: Range = (-200, -200)  # against the interference


FAMILY = Population(
    bandwidth=(0.1, 0.9),
    backoff_db=(6, 18),
    smoothness=(1, 3),
    am_pm_rad=(-0.3, 0.3),
    image_db=(-50, -28),
    image_rad=TURN,
    gain_db=(0, 0),
    phase_rad=TURN,
    delay=(-0.55, 0.55),
    echoes=(((0.5, 2), (-40, -13), TURN), ((2, 4.5), (-50, -25), TURN)),
    snr_db=(30, 55),
    dc_db=(-70, -35),
)

# Appendix E: a transmit scale of 0.78 compresses a Gaussian signal by 1 dB. This Rapp curve does
# that 4 dB below saturation.
P1DB_SCALE, P1DB_BACKOFF_DB = 0.78, 4.0
SCALES = (0.2, 0.7)


def unit(number: int, bandwidth: Range = (0.1, 0.8), scale: Range = SCALES) -> Population:
    """Unit 1, 2 or 3. They share a design, and differ as three of one product might."""
    saturation_db, am_pm, image_db, image_rad, gain_db, phase, delay = {
        1: (0.0, 0.10, -38, 0.5, 0.0, 0.0, 0.20),
        2: (0.4, 0.12, -40, 1.1, -1.0, 0.15, 0.23),
        3: (-0.5, 0.08, -37, -0.2, 1.5, 0.9, 0.16),
    }[number]

    def about(centre: float, spread: float) -> Range:
        return centre - spread, centre + spread

    low, high = (P1DB_BACKOFF_DB + saturation_db + 20 * math.log10(P1DB_SCALE / s) for s in scale)
    return Population(
        bandwidth=bandwidth,
        backoff_db=(high - 0.3, low + 0.3),
        smoothness=about(2, 0.1),
        am_pm_rad=about(am_pm, 0.02),
        image_db=about(image_db, 1),
        image_rad=about(image_rad, 0.2),
        gain_db=about(gain_db, 0.5),
        phase_rad=about(phase, 0.1),
        delay=about(delay, 0.06),
        echoes=((about(1.5, 0.1), about(-28, 2), about(1.0, 0.5)),),
        snr_db=about(42, 2),
    )


@dataclass(frozen=True)
class Radios:
    population: Population
    first_lag: int
    taps: int
    stride: bool = True  # d = ceil(1/β) between examples, or consecutive samples

    def draw(self, rng: np.random.Generator, batch: int, examples: int, queries: int) -> Episodes:
        return self.spans(rng, batch, examples, queries).episodes(self.first_lag, self.taps)

    def spans(self, rng: np.random.Generator, batch: int, examples: int, queries: int) -> Spans:
        bandwidth = rng.uniform(*self.population.bandwidth, (batch, 1))
        stride = np.ceil(1 / bandwidth - 1e-6).astype(int)
        guard = 4 * self.taps  # so that no query is a near copy of an example
        context_end = int(stride.max()) * examples + guard
        n = fft.next_fast_len(context_end + max(2 * queries, 256) + guard)
        tx, interference, rx = simulate(self.population, rng, bandwidth, n)
        positions = np.arange(examples) * (stride if self.stride else np.ones_like(stride))
        later = rng.integers(context_end, n - guard, (batch, queries))
        return Spans(tx, rx, interference, positions, later)


def simulate(
    population: Population, rng: np.random.Generator, bandwidth: np.ndarray, n: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Periodic unit-power tx, its interference, and that with noise: each (batch, n)."""
    p, batch = population, len(bandwidth)

    def draw(limits: Range) -> np.ndarray:
        return rng.uniform(*limits, (batch, 1)).astype(np.float32)

    def path(level_db: Range, phase_rad: Range) -> np.ndarray:
        return amplitude(draw(level_db)) * phasor(draw(phase_rad))

    frequency = fft.fftfreq(n).astype(np.float32)
    occupied = np.abs(frequency) <= bandwidth / 2
    level = np.sqrt(n / occupied.sum(1, keepdims=True), dtype=np.float32)
    tx = fft.ifft(white_noise(rng, (batch, n)) * (occupied * level), norm="ortho")
    drive = impairments.iq_imbalance(tx, path(p.image_db, p.image_rad))
    amplifier = amplitude(draw(p.backoff_db)), draw(p.smoothness), draw(p.am_pm_rad)
    output = impairments.rapp(impairments.upsample(drive, OVERSAMPLE), *amplifier)

    slope, delay = np.float32(-2 * np.pi) * frequency, draw(p.delay)
    response = phasor(slope * delay)
    for lateness, level_db, phase_rad in p.echoes:
        response += path(level_db, phase_rad) * phasor(slope * (delay + draw(lateness)))
    received = fft.ifft(fft.fft(impairments.downsample(output, OVERSAMPLE)) * response)
    gain = path(p.gain_db, p.phase_rad)
    interference = gain * (received + path(p.dc_db, TURN))
    noise = gain / amplitude(draw(p.snr_db)) * white_noise(rng, (batch, n))
    return tx, interference, interference + noise
