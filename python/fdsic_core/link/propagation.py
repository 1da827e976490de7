"""The way from the modulator to the receiver's mixer: the amplifier, then every path."""

import cmath
import math

import numpy as np
from scipy import fft

from fdsic_core.link.parameters import DRIFT_DOPPLER_HZ, Link
from fdsic_core.link.scenes import Echo
from fdsic_core.signals import impairments
from fdsic_core.signals.impairments import amplitude, phasor

BLOCK = 1 << 14  # samples computed at a time, whatever the caller's chunks are
_HOP = 1024  # new samples in each FFT
_ROWS = BLOCK // _HOP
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
        starts = self._row_starts(position, self._slips())
        return int(starts[0]), int(starts[-1]) + self._size

    def advance(self, position: int, tx: np.ndarray) -> np.ndarray:
        """That BLOCK, from that range of tx."""
        link = self._link
        output = impairments.rapp(self._drive(tx), link.saturation, link.smoothness, link.am_pm_rad)
        wide = fft.fft(output, overwrite_x=True)
        heard = self._arriving(wide, self._still)
        for mover in self._movers:
            turn = self._doppler(mover, position).reshape(heard.shape)
            turn *= self._arriving(wide, self._paths[mover])
            heard += turn
        self.slip += link.clock_offset_ppm * 1e-6 * BLOCK
        return heard.ravel()

    def _response(self, delay: float) -> np.ndarray:
        time = fft.fftfreq(self._size * self._link.oversample, 1 / self._size)
        time[time < -self._after] += self._size  # late echoes may lie past the middle of the row
        return fft.fft(impairments.windowed_sinc(time - delay, _REACH))

    def _slips(self) -> np.ndarray:
        """At the middle of each row."""
        return self.slip + self._link.clock_offset_ppm * 1e-6 * _HOP * (np.arange(_ROWS) + 0.5)

    def _row_starts(self, position: int, slips: np.ndarray) -> np.ndarray:
        first = position - int(self._link.delay) - self._before
        return first + _HOP * np.arange(_ROWS) - np.rint(slips).astype(int)

    def _drive(self, tx: np.ndarray) -> np.ndarray:
        """The amplifier's input: oversampled, and on the receiver's clock."""
        link, slips = self._link, self._slips()
        starts = self._row_starts(0, slips)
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
        folded = (wide * response).reshape(_ROWS, -1, self._size).sum(axis=1)
        return fft.ifft(folded, overwrite_x=True)[:, self._before : self._before + _HOP]

    def _doppler(self, mover: int, position: int) -> np.ndarray:
        rate_hz = self._link.rate_hz
        seconds = (position + np.arange(_STEADY / 2, BLOCK, _STEADY)) / rate_hz
        hertz = self._echoes[mover].doppler_at(seconds) + DRIFT_DOPPLER_HZ * (
            mover == self._drifter
        )
        steps = hertz / rate_hz
        cycles = (self._cycles[mover] + _STEADY * np.r_[0, np.cumsum(steps)]) % 1
        self._cycles[mover] = cycles[-1]
        start, step = (2 * np.pi * np.array([cycles[:-1], steps])).astype(np.float32)[..., None]
        return phasor(start + step * np.arange(_STEADY, dtype=np.float32))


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
