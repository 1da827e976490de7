"""The simulated rooms that the `room` kind is trained on: the `prior` kind's radios, and echoes.

Everything is periodic in the record's length. The channel is given over twice the sample rate's
band, since a converter's filter may let a little of the rest alias.
"""

from typing import NamedTuple

import numpy as np
from fdsic_core.room.scene import EARLIEST, LATEST
from fdsic_core.signals import impairments, waveforms
from fdsic_core.signals.impairments import phasor, white_noise
from scipy import fft, special

from fdsic_train.prior import family
from fdsic_train.prior.family import Draws

SAMPLES = 3072


class Record(NamedTuple):
    tx: np.ndarray  # (transmitters, SAMPLES) near unit power
    images: list[complex]  # of the modulators, where known
    interference: np.ndarray  # at unit power, DC aside
    noise: np.ndarray


def draw_record(draws: Draws) -> Record:
    count = int(draws.rng.integers(2, 4)) if draws.chance(0.08) else 1
    bandwidth = draws.ratio(0.03, 0.4) if draws.chance(0.15) else draws.between(0.25, 0.92)
    tx = np.array([_waveform(draws, bandwidth) for _ in range(count)], np.complex64)
    if count > 1 and draws.chance(0.25):  # beams, or a coupler
        alike = 1 - draws.ratio(1e-4, 0.3)
        tx[1] = alike**0.5 * tx[0] + (1 - alike) ** 0.5 * tx[1]
    f = fft.fftfreq(2 * SAMPLES, 0.5).astype(np.float32)
    near = abs(f) < 0.6
    wide, images = np.zeros(2 * SAMPLES, np.complex64), []
    for index, x in enumerate(tx):
        sent, image = _transmitter(draws, x, bandwidth)
        level = draws.level(-25, 3) if index else 1
        wide[near] += level * sent[near] * _echoes(draws, f[near]) * _filters(draws, f[near])
        images.append(image)
    spectrum = wide[:SAMPLES] + wide[SAMPLES:]
    spectrum *= SAMPLES / np.linalg.norm(spectrum)
    dc = {"none": 0j, "usual": draws.gain(-60, -5), "strong": draws.gain(-5, 20)}
    noise = {"quiet": (-72, -55), "usual": (-55, -42), "noisy": (-42, -25), "remote": (-25, 5)}
    radio = family.Radio(
        tx[0],
        bandwidth,
        spectrum,
        np.ones(1, np.complex64),
        image=draws.gain(-58, -30) * draws.chance(0.65),
        dc=dc[draws.pick(none=30, usual=67, strong=3)],
        noise_level=draws.level(*noise[draws.pick(quiet=6, usual=68, noisy=15, remote=11)]),
    )
    interference = radio.interference()
    if radio.noise_level < 0.02 and draws.chance(0.7):
        return Record(tx, images, interference, radio.noise_level * white_noise(draws.rng, SAMPLES))
    return Record(tx, images, interference, family.disturbance(draws, radio, interference))


def _waveform(draws: Draws, bandwidth: float) -> np.ndarray:
    kind = draws.pick(others=72, fsk=14, ofdm=14)
    if kind == "others":
        return family.waveform(draws, SAMPLES, bandwidth)
    if kind == "fsk":
        x = waveforms.fsk(SAMPLES, bandwidth, draws.rng, int(draws.rng.choice([2, 2, 4])))
    else:  # short symbols, whose steps are left unfiltered
        size = 1 << int(draws.rng.integers(6, 10))
        grid = white_noise(draws.rng, (SAMPLES // size, size))
        bodies = fft.ifft(grid / abs(grid) * (abs(fft.fftfreq(size)) < bandwidth / 2 + 1 / size))
        x = np.hstack([bodies[:, -size // int(draws.ratio(4, 16)) :], bodies]).ravel()[:SAMPLES]
    offset = draws.between(-1, 1) * max(0.9 - bandwidth, 0) / 2 * draws.chance(0.25)
    return x / x.std() * waveforms.tone(SAMPLES, offset)


def _transmitter(draws: Draws, x: np.ndarray, bandwidth: float) -> tuple[np.ndarray, complex]:
    """The spectrum of what it sends, at twice the rate, and its modulator's image."""
    if draws.chance(0.35):
        return fft.fft(impairments.upsample(family.amplifier(draws, x, bandwidth), 2)), 0j
    image = draws.gain(-48, -27) * draws.chance(0.85)
    driven = impairments.upsample(impairments.iq_imbalance(x, image), 2)
    smoothness = draws.ratio(1.6, 2.5) if draws.chance(0.5) else draws.ratio(0.9, 4)
    am_pm = draws.between(-1, 1) * draws.ratio(0.1, 0.8) * draws.chance(0.9)
    saturation = draws.ratio(2.2, 8) if draws.chance(0.85) else draws.ratio(1.6, 30)
    return fft.fft(impairments.rapp(driven, saturation, smoothness, am_pm)), image


def _echoes(draws: Draws, f: np.ndarray) -> np.ndarray:
    rng, place = draws.rng, draws.pick(bare=4, near=12, room=72, reverberant=12)
    if place == "near":
        inner = family.near_channel(draws, fft.fftfreq(SAMPLES).astype(np.float32))
        return inner[np.rint(f * SAMPLES).astype(int) % SAMPLES]
    reach = draws.ratio(3, 250) if draws.chance(0.85) else draws.between(200, LATEST)
    count = int(rng.integers(1, 14) if draws.chance(0.9) else rng.integers(14, 30))
    count *= place != "bare"
    spacing = draws.pick(even=35, random=40, crowding=25)
    shares = np.sort(rng.random(count) ** (2 if spacing == "crowding" else 1))
    if spacing == "even":
        shares = np.linspace(0, 1, count) + rng.normal(0, draws.ratio(0.003, 0.3), count) / (
            count + 1
        )
    first = draws.between(0.5, 3) if draws.chance(0.7) else draws.between(0, 0.3) * reach
    delays = first + (reach - first) * shares
    if count and draws.chance(0.15):
        early = rng.random(count) < 0.25
        delays[early] = -np.minimum(delays[early], -EARLIEST * rng.random(early.sum()))
    loudest, faintest = draws.between(-28, -2), draws.between(-52, -25)
    levels = loudest + (faintest - loudest) * shares + rng.normal(0, draws.ratio(0.3, 7), count)
    gains = impairments.amplitude(np.minimum(levels, 0)) * phasor(2 * np.pi * rng.random(count))
    if place == "reverberant":
        tail = rng.uniform(0, min(reach, 150), 40)
        scatter = white_noise(rng, 40) * np.exp(-3 * tail / tail.max()) * draws.level(-55, -25)
        delays, gains = np.r_[delays, tail], np.r_[gains, scatter]
    offset = draws.between(-1, 1) * (0.55 if draws.chance(0.88) else draws.ratio(1, 30))
    delays = np.clip(np.r_[0, delays] + offset, EARLIEST, LATEST)
    if draws.chance(0.05):  # as the simplest simulators have them
        delays = np.rint(delays)
    paths = phasor(np.outer((-2 * np.pi * delays).astype(np.float32), f))
    return (np.r_[1, gains] * draws.gain()).astype(np.complex64) @ paths


def _filters(draws: Draws, f: np.ndarray) -> np.ndarray:
    """The converters' and the analog filters."""
    response = special.ndtr(
        (0.5 - abs(f)) / (draws.ratio(0.008, 0.03) if draws.chance(0.4) else 1e-5)
    )
    if draws.chance(0.65):
        response /= 1 + np.maximum(abs(f) / draws.between(0.36, 0.5), 0.1) ** draws.between(6, 28)
    if draws.chance(0.25):
        corner = draws.ratio(0.3, 1.5)
        response = response * (phasor(f / corner) / (1 + 1j * f / corner)) ** draws.rng.integers(
            1, 4
        )
    return response.astype(np.complex64)
