"""Seeded test signals: complex64, unit power, and periodic, so that they loop without a seam.

`bandwidth` is the occupied fraction of the sample rate, in (0, 1].
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import fft

from fdsic_core.errors import InputError
from fdsic_core.signals.impairments import phasor, white_noise

Seed = Any  # whatever numpy.random.default_rng takes, a Generator included

FRAME = 1600  # samples in a frame of `framed`
DWELL = 1 << 15  # on each channel of `hopping`
SWEEP = 1 << 19  # of `chirp`, up and down again
_CARRIERS, _SYMBOL = 64, 80
_HOPS = (0, 3, 6, 1, 4, 7, 2, 5)
_FSK_BT = 0.5  # the Gaussian filter's 3 dB bandwidth, in symbol rates


def gaussian(samples: int, bandwidth: float = 0.65, seed: Seed = 0) -> np.ndarray:
    """Noise with a flat spectrum."""
    occupied = _occupied(samples, bandwidth)
    spectrum = np.zeros(samples, np.complex64)
    spectrum[occupied] = white_noise(np.random.default_rng(seed), np.count_nonzero(occupied))
    return _unit_power(fft.ifft(spectrum, overwrite_x=True))


def ofdm(samples: int, bandwidth: float = 0.65, seed: Seed = 0, size: int = 1024) -> np.ndarray:
    """16-QAM on a `size`-point grid, with an empty DC carrier and a cyclic prefix of 1/8."""
    occupied = _occupied(size, bandwidth)
    occupied[0] = not occupied[1:].any()
    prefix = size // 8
    symbols = -(-samples // (size + prefix))
    grid = np.zeros((symbols, size), np.complex64)
    grid[:, occupied] = _qam(seed, (symbols, np.count_nonzero(occupied)), levels=4)
    return _modulated(grid, prefix, samples, bandwidth)


def framed(samples: int, bandwidth: float = 0.65, seed: Seed = 0) -> np.ndarray:
    """A packet modem: QPSK on a 64-point grid, in symbols of 80 samples. Loop it in whole frames.

    The first two symbols of each frame and four pilot carriers are the same whatever the seed.
    """
    occupied = _occupied(_CARRIERS, bandwidth)
    occupied[0] = not occupied[1:].any()
    carriers = np.flatnonzero(occupied)
    frames, symbols = -(-samples // FRAME), FRAME // _SYMBOL
    known = _qam(_CARRIERS, (3, len(carriers)), levels=2)
    payload = _qam(seed, (frames, symbols, len(carriers)), levels=2)
    payload[:, :2] = known[:2]
    pilots = len(carriers) * np.arange(1, 8 if len(carriers) > 8 else 0, 2) // 8
    payload[:, 2:, pilots] = known[2, pilots]
    grid = np.zeros((frames * symbols, _CARRIERS), np.complex64)
    grid[:, carriers] = payload.reshape(len(grid), -1)
    return _modulated(grid, _SYMBOL - _CARRIERS, samples, bandwidth)


def hopping(
    samples: int, bandwidth: float = 0.65, seed: Seed = 0, dwell: int = DWELL
) -> np.ndarray:
    """Noise that visits eight channels across the band in turn, and fills half of each."""
    _check(samples, bandwidth)
    centres = bandwidth * ((np.array(_HOPS) + 0.5) / len(_HOPS) - 0.5)
    frequency = centres[np.arange(samples) // dwell % len(_HOPS)]
    return gaussian(samples, bandwidth / len(_HOPS) / 2, seed) * _swept(frequency)


def chirp(samples: int, bandwidth: float = 0.65, seed: Seed = 0, sweep: int = SWEEP) -> np.ndarray:
    """A tone that crosses the band and comes back, in about `sweep` samples. Seeds start apart."""
    _check(samples, bandwidth)
    sweeps = max(round(samples / sweep), 1)
    progress = np.arange(samples) * sweeps / samples + np.random.default_rng(seed).random()
    return _swept(bandwidth * (2 * np.abs(progress % 1 - 0.5) - 0.5))


def lora(
    samples: int, bandwidth: float = 0.65, seed: Seed = 0, spreading_factor: int = 7
) -> np.ndarray:
    """LoRa's modulation, with no preamble: rising chirps that start where their symbols say.

    A symbol has 2^spreading_factor chips, and a chip lasts 1 / bandwidth samples.
    """
    _check(samples, bandwidth)
    chips = 1 << spreading_factor
    time = (np.arange(samples) + 0.5) * (bandwidth / chips)  # in symbols
    starts = np.random.default_rng(seed).integers(chips, size=int(time[-1]) + 1) / chips
    return _swept(bandwidth * ((time + starts[time.astype(int)]) % 1 - 0.5))


def fsk(
    samples: int, bandwidth: float = 0.65, seed: Seed = 0, levels: int = 2, index: float = 0.5
) -> np.ndarray:
    """Gaussian FSK with BT = 0.5, whose `levels` tones are `index` symbol rates apart.

    The symbol rate is such that Carson's rule gives `bandwidth`.
    """
    _check(samples, bandwidth)
    symbols = max(1, round(samples * bandwidth / (1 + index * (levels - 1))))
    tones = np.random.default_rng(seed).integers(levels, size=symbols) - (levels - 1) / 2
    bins = np.arange(samples // 2 + 1)
    pulse = np.sinc(bins / symbols) * 2 ** (-0.5 * (bins / symbols / _FSK_BT) ** 2)
    return _swept(index * fft.irfft(fft.fft(tones)[bins % symbols] * pulse, samples))


def multitone(
    samples: int, bandwidth: float = 0.65, seed: Seed = 0, period: int = 64
) -> np.ndarray:
    """Equal tones with random phases at multiples of 1/period. Loop it in whole periods."""
    phases = np.random.default_rng(seed).uniform(0, 2 * np.pi, period)
    cycle = fft.ifft(phasor(phases) * _occupied(period, bandwidth))
    return np.resize(_unit_power(cycle), samples)


def qpsk(
    samples: int, bandwidth: float = 0.65, seed: Seed = 0, rolloff: float = 0.25
) -> np.ndarray:
    """One carrier, root-raised-cosine pulses, at bandwidth / (1 + rolloff) symbols a sample."""
    _check(samples, bandwidth)
    symbols = max(1, round(samples * bandwidth / (1 + rolloff)))
    bins = np.rint(fft.fftfreq(samples) * samples).astype(int)
    into_skirt = (np.abs(bins) / symbols - (1 - rolloff) / 2) / max(rolloff, 1e-9)
    pulse = np.cos(np.pi / 2 * np.clip(into_skirt, 0, 1))
    return _unit_power(fft.ifft(fft.fft(_qam(seed, (symbols,), levels=2))[bins % symbols] * pulse))


def tone(samples: int, frequency: float) -> np.ndarray:
    """One tone at `frequency` cycles a sample, rounded so that whole cycles fit."""
    turns = round(frequency * samples) * np.arange(samples) % samples / samples
    return phasor(2 * np.pi * turns).astype(np.complex64)


WAVEFORMS: dict[str, Callable[[int, float, Seed], np.ndarray]] = {
    "gaussian": gaussian,
    "ofdm": ofdm,
    "multitone": multitone,
    "qpsk": qpsk,
    "framed": framed,
    "hopping": hopping,
    "chirp": chirp,
    "lora": lora,
    "fsk": fsk,
}
_PERIODS = {"framed": FRAME, "hopping": DWELL * len(_HOPS), "chirp": SWEEP}  # of their patterns


def check_name(name: str) -> None:
    if name not in WAVEFORMS:
        raise InputError(f"unknown waveform {name!r}; choose from {', '.join(WAVEFORMS)}")


def make(name: str, samples: int, bandwidth: float = 0.65, seed: Seed = 0) -> np.ndarray:
    check_name(name)
    return WAVEFORMS[name](samples, bandwidth, seed)


def whole_periods(name: str, samples: int) -> int:
    """At least `samples`, and such that the waveform's frames, hops or sweeps run on in a loop."""
    return samples + -samples % _PERIODS.get(name, 1)


def keyed(x: np.ndarray, duty: float, period: int, start: int = 0) -> np.ndarray:
    """`x`, which begins at sample `start`, silent but for the first `duty` of every period."""
    if duty == 1:
        return x
    return x * ((start + np.arange(len(x))) % period < round(duty * period))


def _modulated(grid: np.ndarray, prefix: int, samples: int, bandwidth: float) -> np.ndarray:
    size = grid.shape[1]
    bodies = fft.ifft(grid, overwrite_x=True)
    stream = np.concatenate([bodies[:, size - prefix :], bodies], axis=1).ravel()[:samples]
    # The steps between symbols splatter; a transmitter filters that off.
    spectrum = fft.fft(stream) * _occupied(samples, min(1.05 * bandwidth + 2 / size, 1))
    return _unit_power(fft.ifft(spectrum, overwrite_x=True))


def _swept(frequency: np.ndarray) -> np.ndarray:
    cycles = np.cumsum(frequency)
    cycles -= np.linspace(0, cycles[-1] - round(cycles[-1]), len(cycles))  # so that it loops
    return phasor((2 * np.pi * (cycles % 1)).astype(np.float32))


def _check(samples: int, bandwidth: float) -> None:
    if samples < 1:
        raise InputError(f"a waveform needs at least one sample, not {samples}")
    if not 0 < bandwidth <= 1:
        raise InputError(
            f"bandwidth is a fraction of the sample rate, above 0 and at most 1, not {bandwidth}"
        )


def _occupied(bins: int, bandwidth: float) -> np.ndarray:
    _check(bins, bandwidth)
    index = np.arange(bins)
    return np.minimum(index, bins - index) * (1 / bins) <= bandwidth / 2


def _qam(seed: Seed, shape: tuple[int, ...], levels: int) -> np.ndarray:
    parts = np.random.default_rng(seed).integers(levels, size=(*shape, 2)) - (levels - 1) / 2
    return parts.astype(np.float32).view(np.complex64)[..., 0]


def _unit_power(x: np.ndarray) -> np.ndarray:
    x = x.astype(np.complex64, copy=False)
    x *= float(np.mean(x.real**2 + x.imag**2, dtype=np.float64)) ** -0.5
    return x
