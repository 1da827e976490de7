"""The way from the modulator to the receiver's mixer: the amplifier, then every path."""

import cmath
import math
from typing import Any

import numpy as np
from scipy import fft

from fdsic_core.link.parameters import DRIFT_DOPPLER_HZ, Link
from fdsic_core.link.scenes import Echo
from fdsic_core.signals import impairments
from fdsic_core.signals.impairments import amplitude, phasor

BLOCK = 1 << 14  # samples computed at a time, whatever the caller's chunks are
_HOP = 1024  # new samples in each FFT
_ROWS = BLOCK // _HOP
_ROWS_IN_CACHE = 4
_REACH = 28  # of each converter's filter, in samples
_STEADY = 128  # samples over which a mover keeps one speed


class Propagation:
    """Overlap-save: each row holds _HOP new samples, and what both filters read around them."""

    def __init__(self, link: Link) -> None:
        self.slip = 0.0  # samples by which the paths have become longer since the start
        self._retuned_hz = 0.0
        delays = [path.delay for path in link.paths]
        self._before = 2 * _REACH + math.ceil(max(delays)) + 1
        self._after = 2 * _REACH + math.ceil(-min(delays))
        self._size = fft.next_fast_len(self._before + _HOP + self._after)
        self._link = link
        self._interpolator = self._response(0.0).astype(np.complex64)
        self._responses = np.array([self._response(link.delay % 1 + delay) for delay in delays])
        self._radians = fft.fftfreq(len(self._interpolator), 1 / (2 * np.pi * link.oversample))
        self._radians = self._radians.astype(np.float32)  # of each bin, in one sample
        self._cycles = np.zeros(len(delays))  # that each path's Doppler has built up
        self.change(link)

    def change(self, link: Link, retune_hz: float = 0.0) -> None:
        """The delays must be the same. A retune turns each path by its own delay."""
        self._link = link
        self._retuned_hz += retune_hz
        turn = 2 * math.pi * self._retuned_hz / link.rate_hz
        self._echoes = [p._replace(phase_rad=p.phase_rad - turn * p.delay) for p in link.paths]
        self._drifter = len(link.echoes) if link.drifting and link.echoes else None
        moving = np.array(
            [np.any(p.doppler_hz) or k == self._drifter for k, p in enumerate(self._echoes)]
        )
        self._movers = np.flatnonzero(moving)
        gains = _path_gain(link, self._echoes) * np.array([_gain(p) for p in self._echoes])
        gains *= np.where(moving, 1, phasor(2 * np.pi * self._cycles))  # where it stopped
        self._paths = (gains[:, None] * self._responses / link.oversample**2).astype(np.complex64)
        self._still = self._paths[~moving].sum(axis=0)

    def reads(self, position: int) -> tuple[int, int]:
        """The range of tx that the BLOCK of rx from `position` depends on."""
        first = position - int(self._link.delay) - self._before
        last = first + BLOCK - _HOP - round(self._slip_in(_ROWS - 1))
        return first - round(self._slip_in(0)), last + self._size

    def advance(self, position: int, tx: np.ndarray) -> np.ndarray:
        """That BLOCK, from that range of tx."""
        link = self._link
        signal = self._drive(tx)
        for rows in signal.reshape(-1, _ROWS_IN_CACHE, signal.shape[1]):
            rows[:] = impairments.rapp(rows, link.saturation, link.smoothness, link.am_pm_rad)
        wide = fft.fft(signal, overwrite_x=True)
        heard = self._arriving(wide, self._still)
        for mover, turn in zip(self._movers, self._dopplers(position), strict=True):
            turn *= self._arriving(wide, self._paths[mover])
            heard += turn
        self.slip += link.clock_offset_ppm * 1e-6 * BLOCK
        return heard.ravel()

    def _response(self, delay: float) -> np.ndarray:
        time = fft.fftfreq(self._size * self._link.oversample, 1 / self._size)
        time[time < -self._after] += self._size  # late echoes may lie past the middle of the row
        return fft.fft(impairments.windowed_sinc(time - delay, _REACH))

    def _slip_in(self, row: Any) -> Any:
        return self.slip + self._link.clock_offset_ppm * 1e-6 * _HOP * (row + 0.5)

    def _drive(self, tx: np.ndarray) -> np.ndarray:
        """The amplifier's input: oversampled, and on the receiver's clock."""
        link, slips = self._link, self._slip_in(np.arange(_ROWS))
        starts = _HOP * np.arange(_ROWS) - np.rint(slips).astype(int)
        rows = np.lib.stride_tricks.sliding_window_view(tx, self._size)[starts - starts[0]]
        wide = fft.fft(rows, overwrite_x=True)[:, None] * self._interpolator.reshape(-1, self._size)
        wide = wide.reshape(_ROWS, -1)
        if slips.any():
            wide *= phasor(np.outer((np.rint(slips) - slips).astype(np.float32), self._radians))
        if not link.clock_offset_ppm:
            return fft.ifft(wide, overwrite_x=True)
        # Within a row the slip is so small that the signal's slope gives it.
        time = np.arange(wide.shape[1]) / link.oversample - self._before - _HOP / 2
        slope = fft.ifft(wide * (1j * self._radians), overwrite_x=True)
        slope *= (link.clock_offset_ppm * 1e-6 * time).astype(np.float32)
        return fft.ifft(wide, overwrite_x=True) - slope

    def _arriving(self, wide: np.ndarray, response: np.ndarray) -> np.ndarray:
        folded = wide[:, : self._size] * response[: self._size]
        for image in range(self._size, len(response), self._size):
            band = slice(image, image + self._size)
            folded += wide[:, band] * response[band]
        return fft.ifft(folded, overwrite_x=True)[:, self._before : self._before + _HOP]

    def _dopplers(self, position: int) -> np.ndarray:
        """Each mover's phasor, as rows."""
        if not len(self._movers):
            return np.zeros(0)
        rate_hz = self._link.rate_hz
        seconds = np.arange(position + _STEADY / 2, position + BLOCK, _STEADY) / rate_hz
        steps = np.array([self._echoes[mover].doppler_at(seconds) for mover in self._movers])
        steps[self._movers == self._drifter] += DRIFT_DOPPLER_HZ
        steps /= rate_hz
        ends = self._cycles[self._movers, None] + _STEADY * np.cumsum(steps, axis=1)
        self._cycles[self._movers] = ends[:, -1] % 1
        radians = 2 * np.pi * np.array([(ends - _STEADY * steps) % 1, steps])
        start, step = radians.astype(np.float32)[..., None]
        phase = step * np.arange(_STEADY, dtype=np.float32)
        phase += start
        return phasor(phase).reshape(-1, _ROWS, _HOP)


def _gain(path: Echo) -> complex:
    return cmath.rect(amplitude(path.level_db), path.phase_rad)


def _path_gain(link: Link, paths: list[Echo]) -> complex:
    """The gain that brings a nominal Gaussian tx to rx_rms."""
    quantiles = (np.arange(4096) + 0.5) / 4096
    envelope = link.tx_rms * np.sqrt(-np.log(quantiles)) + 0j
    amplified = impairments.rapp(envelope, link.saturation, link.smoothness)
    delays, gains = np.array([p.delay for p in paths]), np.array([_gain(p) for p in paths])
    channel = gains.conj() @ np.sinc(link.bandwidth * (delays[:, None] - delays)) @ gains
    power = np.mean(np.abs(amplified) ** 2) * channel.real
    return cmath.rect(link.rx_rms / math.sqrt(power), link.phase_rad)
