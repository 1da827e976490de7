"""One fault at a time, planted in a simulated link, with the causes that would be true of it."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from fdsic_core.link import Link, simulate
from scipy import signal

LENGTH = 60_000
TIME = np.arange(LENGTH)


class Planted(NamedTuple):
    tx: np.ndarray
    rx: np.ndarray
    noise: np.ndarray
    true_causes: set[str]


def turning(cycles):
    return np.exp(2j * np.pi * cycles)


def level(samples, rng, low_db, high_db):
    """Scaled against the link's interference, whose RMS is 0.1."""
    return samples * 0.1 * 10 ** (rng.uniform(low_db, high_db) / 20) / np.std(samples)


def white(rng):
    return rng.standard_normal((LENGTH, 2)) @ [1, 1j]


def narrow(rng, width):
    return np.fft.ifft(np.fft.fft(white(rng)) * (abs(np.fft.fftfreq(LENGTH)) < width / 2))


def hunting_agc(rng, heard):
    steps_db = rng.integers(-2, 3, LENGTH)[TIME // rng.integers(300, 3000)]
    return heard.rx * 10 ** (steps_db / 20)


def late_q(rng, heard):
    return heard.rx.real + 1j * np.roll(heard.rx.imag, rng.choice([-1, 1]))


def two_clocks(rng, heard):
    return signal.resample(heard.rx, LENGTH + rng.choice([-1, 1]) * rng.integers(3, 30))


def dc_removal(rng, heard):
    return signal.lfilter([1, -1], [1, 1 / rng.uniform(300, 5000) - 1], heard.rx)


def underflows(rng, heard):
    """Evenly spaced and all alike, which is the most like a clock offset."""
    every = rng.integers(2000, 12_000)
    places = np.repeat(np.arange(every, LENGTH, every), every // 100)
    return np.insert(heard.interference, places, 0)[:LENGTH] + heard.noise


def late_loss(rng, heard):
    return np.delete(heard.rx, rng.integers(50_000, 56_000) + np.arange(rng.integers(100, 2000)))


def clipping(rng, heard):
    rail = rng.uniform(0.1, 0.22)
    return np.clip(heard.rx.real, -rail, rail) + 1j * np.clip(heard.rx.imag, -rail, rail)


def far_echo(rng, heard):
    return heard.rx + level(np.roll(heard.interference, rng.integers(2000, 6000)), rng, -35, -15)


def fast_mover(rng, heard):
    echo = np.roll(heard.interference, rng.integers(3, 20)) * turning(
        rng.uniform(2e-4, 1e-3) * TIME
    )
    return heard.rx + level(echo, rng, -30, -15)


def phase_noise(rng, heard):
    phase = signal.lfilter([1], [1, -0.975], rng.standard_normal(LENGTH))
    return heard.rx * turning(phase / phase.std() * rng.uniform(2, 8) / 360)


def overdrive(rng, heard):
    wide = signal.resample(heard.interference, 4 * LENGTH)
    wide /= np.sqrt(1 + abs(wide / rng.uniform(0.05, 0.15)) ** 2)
    return level(signal.resample(wide, LENGTH), rng, 0, 0) + heard.noise


def remote(rng, heard):
    return heard.rx + level(narrow(rng, rng.choice([0.002, 0.05, 0.6])), rng, -35, -7)


def neighbour(rng, heard):
    """A station that fills the band which tx leaves empty."""
    return heard.rx + level(narrow(rng, 0.34) * turning(TIME / 2), rng, -35, -7)


def jammer(rng, heard):
    """White, but only for a moment."""
    on = abs(TIME - rng.integers(50_000, 58_000)) < rng.integers(100, 1500)
    return heard.rx + level(white(rng), rng, -20, 0) * on


def impulses(rng, heard):
    return heard.rx + level(white(rng) * (rng.random(LENGTH) < 0.005), rng, -30, -7)


def transmitter_noise(rng, heard):
    return heard.rx + level(white(rng), rng, -40, -20)


FAULTS: dict[Callable, set[str]] = {
    hunting_agc: {"gain", "channel"},
    late_q: {"image"},
    two_clocks: {"sample_rates", "channel"},
    dc_removal: {"channel"},
    underflows: {"lost_samples", "channel"},
    late_loss: {"lost_samples", "channel"},
    clipping: {"clipping", "distortion"},
    far_echo: {"echo"},
    fast_mover: {"moving_echoes", "echo", "channel"},
    phase_noise: {"phase_noise", "channel"},
    overdrive: {"distortion"},
    remote: set(),
    neighbour: set(),
    jammer: set(),
    impulses: set(),
    transmitter_noise: {"transmitter_noise", "noise"},
}


def plant(fault: Callable, seed: int, **link) -> Planted:
    heard = simulate(Link(seed=seed, **link), LENGTH)
    rx = fault(np.random.default_rng(seed), heard).astype(np.complex64)
    return Planted(heard.tx, rx, heard.noise, FAULTS[fault])
