"""A simulated full-duplex link: what a receiver hears while its own transmitter is on.

    tx → DAC → I/Q image, noise → oversampled amplifier → paths → oscillators ─┐
                                                  remote signal, noise → sum → ADC → rx

`simulate` runs it over an array; `LinkStream` runs it chunk by chunk, with the same result.
"""

import cmath
import dataclasses
import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import fft

from fdsic_core.errors import InputError
from fdsic_core.measurement import power
from fdsic_core.measurement.power import power_db
from fdsic_core.signals import impairments, waveforms
from fdsic_core.signals.impairments import amplitude, phasor, white_noise

BLOCK = 1 << 14  # samples computed at a time, whatever the caller's chunks are
MAX_DELAY = 1 << 22
MAX_ECHO_DELAY = 1024
DRIFT_RAD_S = 0.5
DRIFT_DOPPLER_HZ = 5.0
_HOP = 1024  # new samples in each FFT; an echo's Doppler phase is held this long
_REACH = 28  # of each converter's filter, in samples


class Echo(NamedTuple):
    delay: float  # samples after the direct path
    level_db: float  # against the direct path
    phase_rad: float = 0.0
    doppler_hz: float = 0.0


@dataclass(frozen=True)
class Link:
    """The defaults are the reference link. Amplitudes are fractions of full scale."""

    rate_hz: float = 25e6
    seed: int = 0
    # The nominal transmit signal. It sets the path gain, so a louder tx gives a louder rx.
    waveform: str = "gaussian"
    bandwidth: float = 0.65
    tx_rms: float = 0.15
    # Transmitter
    image_db: float | None = -34.0
    tx_noise_db: float | None = None  # white, against the nominal tx
    saturation: float = 0.4
    smoothness: float = 2.0
    am_pm_rad: float = 0.1
    oversample: int = 2
    # Channel
    delay: float = 137.3
    phase_rad: float = 0.7
    echoes: tuple[Echo, ...] = (Echo(1.4, -20.0, 1.0), Echo(3.7, -35.0, -2.0))
    drifting: bool = False  # the phase turns 0.5 rad/s and the last echo gains 5 Hz of Doppler
    # Between the tx and rx oscillators
    frequency_offset_hz: float = 0.0
    phase_noise_deg: float = 0.0  # RMS
    phase_noise_bandwidth_hz: float = 100e3  # flat inside, falling 20 dB a decade outside
    # Receiver
    rx_rms: float = 0.1  # of the interference under the nominal tx
    interference_db: float = 50.0  # that level, above the noise
    remote_db: float | None = None  # above the noise
    remote_waveform: str = "gaussian"
    remote_start: int = 0  # the remote end is silent before this sample
    bits: int | None = 16  # of both converters; None for ideal ones that never clip

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if isinstance(value, float) and not abs(value) <= (200 if "_db" in name else 1e12):
                raise InputError(f"the link's {name} is out of range: {value}")
        for name in _POSITIVE:
            if getattr(self, name) <= 0:
                raise InputError(f"the link's {name} must be above 0, not {getattr(self, name)}")
        waveforms.check_name(self.waveform)
        waveforms.check_name(self.remote_waveform)
        limits = [
            ("bandwidth", self.bandwidth, 0, 1),
            ("delay", self.delay, 0, MAX_DELAY),
            ("oversample", self.oversample, 2, 16),
            ("bits", 16 if self.bits is None else self.bits, 2, 24),
            ("seed", self.seed, 0, math.inf),
            *(("echo delay", echo[0], 0, MAX_ECHO_DELAY) for echo in self.echoes),
        ]
        for name, value, low, high in limits:
            if not low <= value <= high:
                raise InputError(f"the link's {name} must be from {low} to {high}, not {value}")

    @property
    def paths(self) -> list[Echo]:
        """The direct path, then the echoes."""
        return [Echo(0.0, 0.0), *(Echo(*echo) for echo in self.echoes)]

    @property
    def noise_power(self) -> float:
        return (self.rx_rms / amplitude(self.interference_db)) ** 2

    def transmit_signal(self, samples: int) -> np.ndarray:
        """The nominal tx."""
        return self.tx_rms * waveforms.make(self.waveform, samples, self.bandwidth, self.seed)


_POSITIVE = [
    "rate_hz",
    "bandwidth",
    "tx_rms",
    "rx_rms",
    "saturation",
    "smoothness",
    "phase_noise_bandwidth_hz",
]


@dataclass(frozen=True)
class Simulation:
    """Equally long complex64 arrays, with rx = interference + remote + noise."""

    tx: np.ndarray
    rx: np.ndarray
    interference: np.ndarray  # everything the radio did to itself, the ADC's error included
    remote: np.ndarray
    noise: np.ndarray


class LinkStream:
    """The link as a stream. Output depends on the samples pushed, never on how they were cut."""

    def __init__(self, link: Link) -> None:
        self.link = link
        self.position = 0  # samples returned so far
        self._tx_rng, self._phase_rng, self._remote_rng, self._noise_rng = (
            np.random.Generator(np.random.SFC64([link.seed, stream])) for stream in range(4)
        )
        self._phase_state = self._phase_rng.standard_normal(1)
        self._phase = 0.0  # that the frequency offset has built up

        # Overlap-save: each row holds _HOP new samples, and what both filters read around them.
        self._before = 2 * _REACH + math.ceil(max(path.delay for path in link.paths)) + 1
        self._size = fft.next_fast_len(self._before + _HOP + 2 * _REACH)
        self._interpolator = self._response(0.0).astype(np.complex64)
        self.change()

        self._span = BLOCK - _HOP + self._size
        lag = int(link.delay) + self._before
        # tx samples that must follow a block before it can be computed
        self.lookahead = max(self._span - lag - BLOCK, 0)
        self._on_air = np.zeros(lag, np.complex64)
        self._waiting = np.zeros(0, np.complex64)
        self._converted = 0  # how many of _waiting are in _on_air already

    def check_change(self, **fields: Any) -> Link:
        """The link as `change` would leave it."""
        link = dataclasses.replace(self.link, **fields)
        if _geometry(link) != _geometry(self.link):
            raise InputError("a running link's rate, delays and oversampling cannot change")
        return link

    def change(self, **fields: Any) -> None:
        """Alter fields of the link from the next BLOCK on."""
        self.link = link = self.check_change(**fields)
        self._doppler_hz = np.array([path.doppler_hz for path in link.paths])
        if link.drifting and link.echoes:
            self._doppler_hz[-1] += DRIFT_DOPPLER_HZ
        self._offset_hz = link.frequency_offset_hz + link.drifting * DRIFT_RAD_S / (2 * math.pi)
        gains = _path_gain(link) * np.array([_gain(path) for path in link.paths])
        responses = np.array([self._response(link.delay % 1 + path.delay) for path in link.paths])
        self._paths = (gains[:, None] * responses / link.oversample**2).astype(np.complex64)
        self._channel = self._paths.sum(axis=0)

    def push(self, tx: np.ndarray) -> Simulation:
        """Transmit `tx`, and return the whole BLOCKs that are now complete: possibly none."""
        waiting = np.concatenate([self._waiting, tx], dtype=np.complex64)
        count = max(len(waiting) - self.lookahead, 0) // BLOCK * BLOCK
        rx, interference, remote, noise = np.zeros((4, count), np.complex64)
        for start in range(0, count, BLOCK):
            fresh = waiting[start + self._converted : start + BLOCK + self.lookahead]
            self._converted = self.lookahead
            self._on_air = np.concatenate([self._on_air, self._modulate(fresh)])
            block = slice(start, start + BLOCK)
            self._receive(rx[block], interference[block], remote[block], noise[block])
            self._on_air = self._on_air[BLOCK:]
            self.position += BLOCK
        self._waiting = waiting[count:].copy() if count else waiting
        return Simulation(waiting[:count], rx, interference, remote, noise)

    def _response(self, delay: float) -> np.ndarray:
        factor = self.link.oversample
        time = fft.fftfreq(self._size * factor, 1 / self._size)
        time[time < -2 * _REACH] += self._size  # late echoes may lie past the middle of the row
        return fft.fft(impairments.windowed_sinc(time - delay, _REACH))

    def _modulate(self, tx: np.ndarray) -> np.ndarray:
        link = self.link
        if link.bits:
            tx = impairments.quantise(tx, link.bits)
        if link.image_db is not None:
            tx = impairments.iq_imbalance(tx, cmath.rect(amplitude(link.image_db), 0.5))
        if link.tx_noise_db is not None:
            tx = tx + link.tx_rms * amplitude(link.tx_noise_db) * white_noise(self._tx_rng, len(tx))
        return tx

    def _propagate(self) -> np.ndarray:
        link, size = self.link, self._size
        rows = np.lib.stride_tricks.sliding_window_view(self._on_air[: self._span], size)[::_HOP]
        wide = fft.fft(rows)[:, None] * self._interpolator.reshape(-1, size)
        drive = fft.ifft(wide.reshape(len(rows), -1), overwrite_x=True)
        output = impairments.rapp(drive, link.saturation, link.smoothness, link.am_pm_rad)
        wide = fft.fft(output, overwrite_x=True)
        if self._doppler_hz.any():
            time = (self.position + _HOP * (np.arange(len(rows)) + 0.5)) / link.rate_hz
            turn = phasor(2 * np.pi * np.outer(time, self._doppler_hz)).astype(np.complex64)
            channel = self._channel
            for path in np.flatnonzero(self._doppler_hz):
                channel = channel + (turn[:, path, None] - 1) * self._paths[path]
            wide *= channel
        else:
            wide *= self._channel
        narrow = fft.ifft(wide.reshape(len(rows), -1, size).sum(axis=1), overwrite_x=True)
        return narrow[:, self._before : self._before + _HOP].ravel()

    def _oscillators(self) -> np.ndarray:
        link = self.link
        step = 2 * math.pi * self._offset_hz / link.rate_hz
        phase = np.arange(BLOCK, dtype=np.float32) * np.float32(step)
        phase += self._phase
        self._phase = (self._phase + step * BLOCK) % (2 * math.pi)
        if link.phase_noise_deg:
            from scipy.signal import lfilter  # half a second to import, and seldom needed

            pole = math.exp(-2 * math.pi * link.phase_noise_bandwidth_hz / link.rate_hz)
            kicks = self._phase_rng.standard_normal(BLOCK)
            wander, self._phase_state = lfilter(
                [math.sqrt(1 - pole**2)], [1, -pole], kicks, zi=self._phase_state
            )
            phase += math.radians(link.phase_noise_deg) * wander
        return phasor(phase)

    def _receive(
        self, rx: np.ndarray, interference: np.ndarray, remote: np.ndarray, noise: np.ndarray
    ) -> None:
        link = self.link
        noise_rms = math.sqrt(link.noise_power)
        interference[:] = self._propagate()
        if self._offset_hz or self._phase or link.phase_noise_deg:
            interference *= self._oscillators()
        np.multiply(white_noise(self._noise_rng, BLOCK), noise_rms, out=noise)
        others = noise
        if link.remote_db is not None:
            signal = waveforms.make(link.remote_waveform, BLOCK, link.bandwidth, self._remote_rng)
            np.multiply(signal, noise_rms * amplitude(link.remote_db), out=remote)
            remote[: max(link.remote_start - self.position, 0)] = 0
            others = noise + remote
        np.add(interference, others, out=rx)
        if link.bits:
            rx[:] = impairments.quantise(rx, link.bits)
            np.subtract(rx, others, out=interference)


def _gain(path: Echo) -> complex:
    return cmath.rect(amplitude(path.level_db), path.phase_rad)


def _geometry(link: Link) -> list[float]:
    return [link.rate_hz, link.oversample, link.delay, *(path.delay for path in link.paths)]


def _path_gain(link: Link) -> complex:
    """The gain that brings a nominal Gaussian tx to rx_rms."""
    paths = link.paths
    quantiles = (np.arange(4096) + 0.5) / 4096
    envelope = link.tx_rms * np.sqrt(-np.log(quantiles)) + 0j
    amplified = impairments.rapp(envelope, link.saturation, link.smoothness)
    delays, gains = np.array([p.delay for p in paths]), np.array([_gain(p) for p in paths])
    channel = gains.conj() @ np.sinc(link.bandwidth * (delays[:, None] - delays)) @ gains
    power = np.mean(np.abs(amplified) ** 2) * channel.real
    return cmath.rect(link.rx_rms / math.sqrt(power), link.phase_rad)


def simulate(link: Link, samples: int | None = None, tx: np.ndarray | None = None) -> Simulation:
    """`samples` of the link under its nominal tx, or under `tx`, cut or zero-padded to fit."""
    if samples is None:
        if tx is None:
            raise InputError("simulate needs a number of samples or a tx signal")
        samples = len(tx)
    if tx is None:
        tx = link.transmit_signal(fft.next_fast_len(max(samples, 1)))
    stream = LinkStream(link)
    tx = tx[:samples]
    whole = stream.push(np.pad(tx, (0, samples - len(tx) + -samples % BLOCK + stream.lookahead)))
    return Simulation(*(getattr(whole, part.name)[:samples] for part in dataclasses.fields(whole)))


def noise_rise_db(out: np.ndarray, simulation: Simulation, span: slice = slice(None)) -> float:
    """(leftover interference + noise) / noise over `span`. Harm to the remote signal counts too."""
    return power_db(out[span] - simulation.remote[span]) - power_db(simulation.noise[span])


def cancellation_db(out: np.ndarray, simulation: Simulation, span: slice = slice(None)) -> float:
    """Cancellation over `span`, with the remote signal left out of both rx and `out`."""
    remote = simulation.remote[span]
    return power.cancellation_db(simulation.rx[span] - remote, out[span] - remote)
