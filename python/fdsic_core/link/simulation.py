"""A simulated full-duplex link: what a receiver hears while its own transmitter is on.

    tx → DAC → I/Q image, noise → oversampled amplifier → paths → oscillators ─┐
                                                  remote signal, noise → sum → ADC → rx

`simulate` runs it over an array; `LinkStream` runs it chunk by chunk, with the same result.
"""

import cmath
import dataclasses
import functools
import itertools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import fft

from fdsic_core.errors import InputError
from fdsic_core.link import antennas
from fdsic_core.link.oscillators import Oscillators, Turns, turned
from fdsic_core.link.parameters import Link
from fdsic_core.link.propagation import BLOCK, Propagation
from fdsic_core.link.remote import RemoteStation
from fdsic_core.measurement import power
from fdsic_core.measurement.power import power_db
from fdsic_core.signals import impairments
from fdsic_core.signals.impairments import amplitude, white_noise

_HISTORY = 2  # tx samples kept beyond need, since the receiver's clock may step back


@dataclass(frozen=True)
class Simulation:
    """Equally long complex64 arrays, with rx = interference + remote + noise.

    With several transmitters tx has a row for each, and likewise the rest with several receivers.
    """

    tx: np.ndarray
    rx: np.ndarray
    interference: np.ndarray  # everything the radio did to itself, the ADC's error and DC included
    remote: np.ndarray
    noise: np.ndarray


def _generator(link: Link, purpose: int, channel: int = 0) -> np.random.Generator:
    return np.random.Generator(np.random.SFC64([link.seed, purpose + 4 * channel]))


class _Modulator:
    """One transmitter, up to its amplifier's input."""

    def __init__(self, rng: np.random.Generator, history: int) -> None:
        self._rng = rng
        self._image_cycles = 0.0  # that the tuning offset has built up
        self._on_air = np.zeros(history, np.complex64)
        self.end = 0  # the sample that follows those

    def send(self, link: Link, tx: np.ndarray, oldest: int) -> None:
        kept = self._on_air[max(len(self._on_air) - (self.end - oldest), 0) :]
        self._on_air = np.concatenate([kept, self._modulate(link, tx)])
        self.end += len(tx)

    def read(self, first: int, stop: int) -> np.ndarray:
        origin = self.end - len(self._on_air)
        return self._on_air[first - origin : stop - origin]

    def _modulate(self, link: Link, tx: np.ndarray) -> np.ndarray:
        if link.bits:
            tx = impairments.quantise(tx, link.bits)
        if link.image_db is not None:
            tx = impairments.iq_imbalance(tx, self._image(link, link.image_db, len(tx)))
        if link.tx_noise_db is not None:
            tx = tx + link.tx_rms * amplitude(link.tx_noise_db) * white_noise(self._rng, len(tx))
        return tx

    def _image(self, link: Link, level_db: float, samples: int) -> complex | np.ndarray:
        gain = cmath.rect(amplitude(level_db), 0.5 + 2 * math.pi * self._image_cycles)
        step = 2 * link.tuning_offset_hz / link.rate_hz
        self._image_cycles = (self._image_cycles + step * samples) % 1
        return gain * impairments.carrier(step, 0, samples) if step else gain


class LinkStream:
    """The link as a stream. Output depends on the samples pushed, never on how they were cut."""

    def __init__(self, link: Link) -> None:
        self.link = link
        self.position = 0  # samples returned so far
        self._oscillators = Oscillators(link, functools.partial(_generator, link, 1))
        self._remotes = [RemoteStation(_generator(link, 2, j)) for j in range(link.rx_channels)]
        self._noise_rngs = [_generator(link, 3, j) for j in range(link.receivers)]
        self._removal_states = np.zeros((link.receivers, 4, 1), complex)
        self._paths = {pair: Propagation(path) for pair, path in _paths(link).items()}
        self._modulators = [
            _Modulator(_generator(link, 0, k), _HISTORY - self._reads()[0])
            for k in range(link.tx_channels)
        ]
        self._waiting = np.zeros((link.tx_channels, 0), np.complex64)  # tx from `position` on

    @property
    def lookahead(self) -> int:
        """tx samples that must follow the next BLOCK before it can be computed."""
        return max(self._reads()[1] - self.position - BLOCK, 0)

    def check_change(self, **fields: Any) -> Link:
        """The link as `change` would leave it."""
        link = dataclasses.replace(self.link, **fields)
        if _geometry(link) != _geometry(self.link):
            raise InputError(
                "a running link's rate, scene, delays and oversampling cannot change, "
                "nor can its channels"
            )
        return link

    def change(self, **fields: Any) -> None:
        """Alter fields of the link from the next BLOCK on."""
        self.link = self.check_change(**fields)
        self._change_paths()

    def retune(self, step_hz: float, phase_rad: float) -> None:
        """Move the carrier. The direct path takes this phase, and each echo turns by its delay."""
        self.link = self.check_change(phase_rad=phase_rad)
        self._change_paths(step_hz)

    def shift_rx_clock(self, samples: float) -> None:
        """Sample rx later by up to one sample, or earlier, from the next BLOCK on."""
        for path in self._paths.values():
            path.slip -= samples

    def push(self, tx: np.ndarray) -> Simulation:
        """Transmit `tx`, and return the whole BLOCKs that are now complete: possibly none."""
        rows, channels = np.atleast_2d(tx), self.link.tx_channels
        if len(rows) != channels:
            raise InputError(f"tx needs {channels} row(s) of samples, not shape {np.shape(tx)}")
        waiting = np.concatenate([self._waiting, rows], axis=1, dtype=np.complex64)
        parts = np.empty((4, self.link.receivers, waiting.shape[1] // BLOCK * BLOCK), np.complex64)
        count = 0
        while (end := count + BLOCK + self.lookahead) <= waiting.shape[1]:
            oldest = self._reads()[0] - _HISTORY
            for modulator, row in zip(self._modulators, waiting, strict=True):
                modulator.send(self.link, row[count + modulator.end - self.position : end], oldest)
            turns = self._oscillators.advance(self.link)
            for j in range(self.link.receivers):
                self._receive(j, turns, *parts[:, j, count : count + BLOCK])
            self.position += BLOCK
            count += BLOCK
        self._waiting = waiting[:, count:].copy() if count else waiting
        return Simulation(
            *(p[0, :count] if len(p) == 1 else p[:, :count] for p in (waiting, *parts))
        )

    def _reads(self) -> tuple[int, int]:
        firsts, stops = zip(*(p.reads(self.position) for p in self._paths.values()), strict=True)
        return min(firsts), max(stops)

    def _change_paths(self, retune_hz: float = 0.0) -> None:
        for pair, path in _paths(self.link).items():
            self._paths[pair].change(path, retune_hz)

    def _propagate(self, receiver: int, turns: Turns) -> np.ndarray:
        first, *others = (
            turned(
                path.advance(self.position, self._modulators[k].read(*path.reads(self.position))),
                turns.tx[k],
            )
            for (k, j), path in self._paths.items()
            if j == receiver
        )
        return turned(sum(others, first), turns.rx[receiver])

    def _receive(
        self,
        receiver: int,
        turns: Turns,
        rx: np.ndarray,
        interference: np.ndarray,
        remote: np.ndarray,
        noise: np.ndarray,
    ) -> None:
        link = self.link
        noise_rms = math.sqrt(link.noise_power)
        interference[:] = self._propagate(receiver, turns)
        if link.rx_dc_db is not None and link.dc_removal_s is None:
            interference += cmath.rect(noise_rms * amplitude(link.rx_dc_db), 2.0)
        np.multiply(white_noise(self._noise_rngs[receiver], BLOCK), noise_rms, out=noise)
        others = noise
        if link.remote_db is None or receiver >= link.rx_channels:
            remote[:] = 0
        else:
            sent = self._remotes[receiver].send(link, self.position)
            np.multiply(sent, noise_rms * amplitude(link.remote_db), out=remote)
            others = noise + remote
        np.add(interference, others, out=rx)
        if link.bits:
            rx[:] = impairments.quantise(rx, link.bits)
            np.subtract(rx, others, out=interference)
        if link.dc_removal_s is not None:
            from scipy.signal import lfilter  # half a second to import, and seldom needed

            pole, states = (
                1 - 1 / (link.dc_removal_s * link.rate_hz),
                self._removal_states[receiver],
            )
            for part, state in zip((rx, interference, remote, noise), states, strict=True):
                part[:], state[:] = lfilter([1, -1], [1, -pole], part, zi=state)


def _paths(link: Link) -> dict[tuple[int, int], Link]:
    pairs = itertools.product(range(link.tx_channels), range(link.receivers))
    return {pair: path for pair in pairs if (path := antennas.path(link, *pair))}


def _geometry(link: Link) -> list[float]:
    channels = link.tx_channels, link.rx_channels, link.couplers
    return [
        *channels,
        link.rate_hz,
        link.oversample,
        link.delay,
        *(path.delay for path in link.paths),
    ]


def simulate(link: Link, samples: int | None = None, tx: np.ndarray | None = None) -> Simulation:
    """`samples` of the link under its nominal tx, or under `tx`, cut or zero-padded to fit."""
    if samples is None:
        if tx is None:
            raise InputError("simulate needs a number of samples or a tx signal")
        samples = np.shape(tx)[-1]
    if tx is None:
        tx = link.transmit_signal(fft.next_fast_len(max(samples, 1)))
    stream = LinkStream(link)
    tx = np.atleast_2d(tx)[:, :samples]
    whole_blocks = samples + -samples % BLOCK
    gained = math.ceil(max(-link.clock_offset_ppm, 0) * 1e-6 * whole_blocks + 1)
    padding = whole_blocks - tx.shape[1] + stream.lookahead + gained
    whole = stream.push(np.pad(tx, [(0, 0), (0, padding)]))
    return Simulation(
        *(getattr(whole, part.name)[..., :samples] for part in dataclasses.fields(whole))
    )


def noise_rise_db(out: np.ndarray, simulation: Simulation, span: slice = slice(None)) -> float:
    """(leftover interference + noise) / noise over `span`. Harm to the remote signal counts too."""
    left = out[..., span] - simulation.remote[..., span]
    return power_db(left) - power_db(simulation.noise[..., span])


def cancellation_db(out: np.ndarray, simulation: Simulation, span: slice = slice(None)) -> float:
    """Cancellation over `span`, with the remote signal left out of both rx and `out`."""
    remote = simulation.remote[..., span]
    return power.cancellation_db(simulation.rx[..., span] - remote, out[..., span] - remote)
