"""Find and remove a small frequency offset of rx against the rough fit."""

import numpy as np
from scipy import fft

from fdsic_core.prior import gram
from fdsic_core.prior.rough_fit import BLOCK, TRAINED_LENGTH, Residual
from fdsic_core.signals.impairments import phasor

LARGEST = 1e-3  # radians a sample: 4 kHz at 25 MS/s


def measure(residual: Residual, left: float, count: int) -> float:
    """Radians a sample by which rx turns against the fit, or 0 if removing that gains little."""
    match = residual.match
    if count < TRAINED_LENGTH or not match.any():
        return 0.0
    rates = 2 * np.pi * fft.fftfreq(size := fft.next_fast_len(8 * len(match)))
    rate = rates[np.argmax(abs(fft.fft(match, size)) * (abs(rates) <= LARGEST * BLOCK))]
    weight = abs(match)
    time = np.arange(len(match)) - np.average(np.arange(len(match)), weights=weight)
    for _ in range(3):
        turned = match * phasor(-rate * time)
        rate += np.imag(turned @ time * np.exp(-1j * np.angle(turned.sum()))) / (
            weight @ time**2 + 1e-300
        )
    gained = (abs(match @ phasor(-rate * time)) ** 2 - abs(match.sum()) ** 2) / residual.energy
    worthwhile = gained > left * max(0.01, 25 * max(residual.colour, 1) / count)
    return float(rate) / BLOCK if worthwhile else 0.0


def remove(rx: np.ndarray, rate: float, residual: Residual, total: complex, count: int) -> None:
    """Give every sample the phase that the last one has. Receiver DC does not turn."""
    turn = phasor(rate * BLOCK * np.arange(len(residual.match)))
    gain = np.vdot(turn, residual.match) / residual.energy
    dc = complex(total - gain * (turn @ residual.sums)) / count
    for start in range(0, len(rx), gram.CHUNK):
        part = rx[start : start + gram.CHUNK]
        part[:] = (part - dc) * phasor(rate * (len(rx) - start - np.arange(len(part)))) + dc
