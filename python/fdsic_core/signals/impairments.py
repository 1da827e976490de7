"""What a radio does to a signal. The simulated link and the training radios are built from these.

Time runs along the last axis. Parameters broadcast, so a (batch, 1) column gives each row its own
radio, and complex64 stays complex64 when the parameters are Python numbers or float32.
"""

from typing import Any

import numpy as np
from scipy import fft, special

Parameter = Any  # a number, or an array that broadcasts against the signal
SHIFT_REACH = 24  # samples that `shifted` reads on each side


def amplitude(level_db: Parameter) -> Parameter:
    return 10 ** (level_db / 20)


def phasor(phase: np.ndarray) -> np.ndarray:
    """exp(j·phase). numpy vectorises cos and sin but not complex exp, which is ten times slower."""
    out = np.empty(phase.shape, np.result_type(phase, np.complex64))
    out.real, out.imag = np.cos(phase), np.sin(phase)
    return out


def carrier(frequency: float, start: int, samples: int) -> np.ndarray:
    """A complex64 tone at `frequency` cycles a sample, from its sample `start` on."""
    cycles = frequency * start % 1 + frequency * np.arange(samples)
    return phasor((2 * np.pi * (cycles - np.rint(cycles))).astype(np.float32))


def white_noise(rng: np.random.Generator, shape: int | tuple[int, ...]) -> np.ndarray:
    """Unit-power circular Gaussian noise, complex64. Box-Muller, since that vectorises."""
    noise = phasor(rng.random(shape, np.float32) * np.float32(2 * np.pi))
    noise *= np.sqrt(-np.log(1 - rng.random(shape, np.float32)))
    return noise


def rapp(
    x: np.ndarray, saturation: Parameter, smoothness: Parameter = 2, am_pm: Parameter = 0.0
) -> np.ndarray:
    """Rapp's amplifier with unit small-signal gain. Its phase approaches `am_pm` radians."""
    drive = (x.real**2 + x.imag**2) / saturation**2
    if np.isscalar(smoothness) and smoothness == 2:
        compression = np.sqrt(np.sqrt(1 + drive * drive))
    else:
        compression = (1 + drive**smoothness) ** (0.5 / smoothness)
    out = phasor(am_pm * drive / (1 + drive))
    out *= x
    out *= 1 / compression
    return out


def iq_imbalance(x: np.ndarray, image: Parameter) -> np.ndarray:
    """Add the mirror image, with complex gain `image`."""
    return x + image * np.conj(x)


def clip(x: np.ndarray, full_scale: Parameter = 1.0) -> np.ndarray:
    """Saturate I and Q separately, as a converter does."""
    out = np.empty_like(x)
    out.real = np.clip(x.real, -full_scale, full_scale)
    out.imag = np.clip(x.imag, -full_scale, full_scale)
    return out


def quantise(x: np.ndarray, bits: int = 16) -> np.ndarray:
    """A converter with full scale 1.0. It saturates, and turns NaN into zero."""
    steps = 2 ** (bits - 1) - 1
    parts = np.clip(np.ascontiguousarray(x).view(x.real.dtype), -1, 1)
    parts[np.isnan(parts)] = 0
    parts *= steps
    np.rint(parts, out=parts)
    parts *= 1 / steps
    return parts.view(x.dtype)


def upsample(x: np.ndarray, factor: int) -> np.ndarray:
    """Band-limited interpolation of a periodic signal: (..., n) → (..., n·factor)."""
    n = x.shape[-1]
    spectrum = fft.fft(x, norm="forward")
    wide = np.zeros((*x.shape[:-1], n * factor), spectrum.dtype)
    wide[..., _signed_bins(n)] = spectrum
    return fft.ifft(wide, norm="forward", overwrite_x=True)


def downsample(x: np.ndarray, factor: int) -> np.ndarray:
    """Brick-wall decimation of a periodic signal: (..., n·factor) → (..., n)."""
    kept = fft.fft(x, norm="forward")[..., _signed_bins(x.shape[-1] // factor)]
    return fft.ifft(kept, norm="forward", overwrite_x=True)


def delay_response(n: int, delay: Parameter) -> np.ndarray:
    """The n-point spectrum of a delay of any real number of samples."""
    return phasor(-2 * np.pi * fft.fftfreq(n) * delay)


def fractional_delay(x: np.ndarray, delay: Parameter) -> np.ndarray:
    """Delay a periodic signal by any real number of samples."""
    spectrum = fft.fft(x)
    spectrum *= delay_response(x.shape[-1], delay)
    return fft.ifft(spectrum, overwrite_x=True)


def windowed_sinc(time: np.ndarray, reach: float) -> np.ndarray:
    """A converter's low-pass filter at `time` (in samples): 80 dB down, zero beyond ±reach."""
    inside = np.maximum(1 - (time / reach) ** 2, 0)
    return np.sinc(time) * np.where(inside > 0, special.i0(8 * np.sqrt(inside)) / special.i0(8), 0)


def shifted(x: np.ndarray, fraction: float) -> np.ndarray:
    """A vector delayed by up to one sample either way, less SHIFT_REACH samples at each end."""
    if not fraction:
        return x[SHIFT_REACH:-SHIFT_REACH]
    taps = windowed_sinc(np.arange(-SHIFT_REACH, SHIFT_REACH + 1) - fraction, SHIFT_REACH)
    return np.convolve(x, taps, "valid").astype(x.dtype)


def _signed_bins(n: int) -> np.ndarray:
    return fft.ifftshift(np.arange(n) - n // 2)
