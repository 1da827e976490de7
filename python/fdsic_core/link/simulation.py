"""A simulated full-duplex link: what a receiver hears while its own transmitter is on.

    tx → DAC → I/Q image, noise → oversampled amplifier → paths → oscillators ─┐
                                                  remote signal, noise → sum → ADC → rx

`simulate` runs it over an array; `LinkStream` runs it chunk by chunk, with the same result.
"""

import cmath
import dataclasses
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import fft

from fdsic_core.errors import InputError
from fdsic_core.link.parameters import DRIFT_RAD_S, Link
from fdsic_core.link.propagation import BLOCK, Propagation
from fdsic_core.link.remote import RemoteStation
from fdsic_core.measurement import power
from fdsic_core.measurement.power import power_db
from fdsic_core.signals import impairments
from fdsic_core.signals.impairments import amplitude, phasor, white_noise

_HISTORY = 2  # tx samples kept beyond need, since the receiver's clock may step back


@dataclass(frozen=True)
class Simulation:
    """Equally long complex64 arrays, with rx = interference + remote + noise."""

    tx: np.ndarray
    rx: np.ndarray
    interference: np.ndarray  # everything the radio did to itself, the ADC's error and DC included
    remote: np.ndarray
    noise: np.ndarray


class LinkStream:
    """The link as a stream. Output depends on the samples pushed, never on how they were cut."""

    def __init__(self, link: Link) -> None:
        self.link = link
        self.position = 0  # samples returned so far
        self._tx_rng, self._phase_rng, remote_rng, self._noise_rng = (
            np.random.Generator(np.random.SFC64([link.seed, stream])) for stream in range(4)
        )
        self._phase_state = self._phase_rng.standard_normal(1)
        self._phase = 0.0  # that the frequency offset has built up
        self._image_cycles = 0.0  # and the tuning offset
        self._remote = RemoteStation(remote_rng)
        self._propagation = Propagation(link)
        self._waiting = np.zeros(0, np.complex64)  # tx from `position` on
        # Modulated tx, which ends at sample _modulated
        self._on_air = np.zeros(_HISTORY - self._propagation.reads(0)[0], np.complex64)
        self._modulated = 0

    @property
    def lookahead(self) -> int:
        """tx samples that must follow the next BLOCK before it can be computed."""
        return max(self._propagation.reads(self.position)[1] - self.position - BLOCK, 0)

    def check_change(self, **fields: Any) -> Link:
        """The link as `change` would leave it."""
        link = dataclasses.replace(self.link, **fields)
        if _geometry(link) != _geometry(self.link):
            raise InputError("a running link's rate, scene, delays and oversampling cannot change")
        return link

    def change(self, **fields: Any) -> None:
        """Alter fields of the link from the next BLOCK on."""
        self.link = self.check_change(**fields)
        self._propagation.change(self.link)

    def retune(self, step_hz: float, phase_rad: float) -> None:
        """Move the carrier. The direct path takes this phase, and each echo turns by its delay."""
        self.link = self.check_change(phase_rad=phase_rad)
        self._propagation.change(self.link, step_hz)

    def shift_rx_clock(self, samples: float) -> None:
        """Sample rx later by up to one sample, or earlier, from the next BLOCK on."""
        self._propagation.slip -= samples

    def push(self, tx: np.ndarray) -> Simulation:
        """Transmit `tx`, and return the whole BLOCKs that are now complete: possibly none."""
        waiting = np.concatenate([self._waiting, tx], dtype=np.complex64)
        parts = np.empty((4, len(waiting) // BLOCK * BLOCK), np.complex64)
        count = 0
        while (end := count + BLOCK + self.lookahead) <= len(waiting):
            self._send(waiting[count + self._modulated - self.position : end])
            self._receive(*parts[:, count : count + BLOCK])
            self.position += BLOCK
            count += BLOCK
        self._waiting = waiting[count:].copy() if count else waiting
        return Simulation(waiting[:count], *parts[:, :count])

    def _send(self, tx: np.ndarray) -> None:
        oldest = self._propagation.reads(self.position)[0] - _HISTORY
        kept = self._on_air[max(len(self._on_air) - (self._modulated - oldest), 0) :]
        self._on_air = np.concatenate([kept, self._modulate(tx)])
        self._modulated += len(tx)

    def _modulate(self, tx: np.ndarray) -> np.ndarray:
        link = self.link
        if link.bits:
            tx = impairments.quantise(tx, link.bits)
        if link.image_db is not None:
            tx = impairments.iq_imbalance(tx, self._image(link.image_db, len(tx)))
        if link.tx_noise_db is not None:
            tx = tx + link.tx_rms * amplitude(link.tx_noise_db) * white_noise(self._tx_rng, len(tx))
        return tx

    def _image(self, level_db: float, samples: int) -> complex | np.ndarray:
        gain = cmath.rect(amplitude(level_db), 0.5 + 2 * math.pi * self._image_cycles)
        step = 2 * self.link.tuning_offset_hz / self.link.rate_hz
        self._image_cycles = (self._image_cycles + step * samples) % 1
        return gain * impairments.carrier(step, 0, samples) if step else gain

    def _propagate(self) -> np.ndarray:
        origin = self._modulated - len(self._on_air)
        first, stop = self._propagation.reads(self.position)
        return self._propagation.advance(
            self.position, self._on_air[first - origin : stop - origin]
        )

    def _oscillators(self) -> np.ndarray:
        link = self.link
        offset_hz = link.frequency_offset_hz + link.drifting * DRIFT_RAD_S / (2 * math.pi)
        step = 2 * math.pi * offset_hz / link.rate_hz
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
        if link.frequency_offset_hz or link.drifting or self._phase or link.phase_noise_deg:
            interference *= self._oscillators()
        if link.rx_dc_db is not None:
            interference += cmath.rect(noise_rms * amplitude(link.rx_dc_db), 2.0)
        np.multiply(white_noise(self._noise_rng, BLOCK), noise_rms, out=noise)
        others = noise
        if link.remote_db is None:
            remote[:] = 0
        else:
            signal = self._remote.send(link, self.position)
            np.multiply(signal, noise_rms * amplitude(link.remote_db), out=remote)
            others = noise + remote
        np.add(interference, others, out=rx)
        if link.bits:
            rx[:] = impairments.quantise(rx, link.bits)
            np.subtract(rx, others, out=interference)


def _geometry(link: Link) -> list[float]:
    return [link.rate_hz, link.oversample, link.delay, *(path.delay for path in link.paths)]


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
    whole_blocks = samples + -samples % BLOCK
    gained = math.ceil(max(-link.clock_offset_ppm, 0) * 1e-6 * whole_blocks + 1)
    whole = stream.push(np.pad(tx, (0, whole_blocks - len(tx) + stream.lookahead + gained)))
    return Simulation(*(getattr(whole, part.name)[:samples] for part in dataclasses.fields(whole)))


def noise_rise_db(out: np.ndarray, simulation: Simulation, span: slice = slice(None)) -> float:
    """(leftover interference + noise) / noise over `span`. Harm to the remote signal counts too."""
    return power_db(out[span] - simulation.remote[span]) - power_db(simulation.noise[span])


def cancellation_db(out: np.ndarray, simulation: Simulation, span: slice = slice(None)) -> float:
    """Cancellation over `span`, with the remote signal left out of both rx and `out`."""
    remote = simulation.remote[span]
    return power.cancellation_db(simulation.rx[span] - remote, out[span] - remote)
