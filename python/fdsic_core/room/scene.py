"""A receiver's view of its transmitters, and the model that is fitted to it:

    y = Σ_a response_a · Σ_k (gain_k + slope_k·d/dτ) · delay(τ_k) · amplifier_a(tx_a)
    rx = y + image·y* + DC

That is linear in each factor, so a round solves it as linearised about the last estimate.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import fft

from fdsic_core.filters.echoes import EARLY_TAPS, TAPS, Echoes
from fdsic_core.room import radio
from fdsic_core.room.solve import Equations
from fdsic_core.signals.impairments import phasor

EARLIEST, LATEST = -64, 512  # of an echo, in samples
MOVED_IMAGE = 6e-3  # a smaller change of the I/Q image does nothing to the distortion
_LAGS = np.arange(2 * EARLIEST - 1, 2 * LATEST + 2) / 2  # where echoes are looked for
# The log odds against an echo at each: they thin out with distance, and few come early.
_RARITY = np.log(abs(_LAGS) + 3) + 2 * (_LAGS < -2)


class Room(NamedTuple):
    """An estimate. Its weights lie in pairs: the receiver's, each transmitter's, each echo's."""

    weights: np.ndarray  # (pairs, 2) complex
    source: np.ndarray  # (echoes,) the transmitter of each
    delay: np.ndarray  # (echoes,) in samples
    turn: np.ndarray  # (echoes,) the phase against which its gain and slope are given

    @property
    def first_echo(self) -> int:
        return len(self.weights) - len(self.delay)

    @property
    def receiver(self) -> np.ndarray:
        """Its I/Q image and DC."""
        return self.weights[0]

    @property
    def radios(self) -> np.ndarray:
        return self.weights[1 : self.first_echo].reshape(-1, radio.WEIGHTS)

    @property
    def gains(self) -> np.ndarray:
        """Each echo's gain and slope."""
        return self.weights[self.first_echo :]

    def pairs_of(self, echoes: np.ndarray) -> np.ndarray:
        """Where the weights lie that remain with only these echoes."""
        return np.concatenate([np.arange(self.first_echo), self.first_echo + echoes])

    def only(self, echoes: np.ndarray) -> "Room":
        return Room(self.weights[self.pairs_of(echoes)], *(field[echoes] for field in self[1:]))

    def joined(self, source: np.ndarray, delay: np.ndarray, gain: np.ndarray) -> "Room":
        """With more echoes, which have the phase of `gain` but as yet no weight."""
        added = (np.zeros((len(delay), 2)), source, delay, np.exp(1j * np.angle(gain)))
        return Room(*map(np.concatenate, zip(self, added, strict=True)))


class Source:
    """One transmitter's periodic signal, near unit power."""

    def __init__(self, x: np.ndarray) -> None:
        self.x, self.band, self.amplifier = x, radio.band_of(len(x)), radio.Amplifier(x, 0j)
        power, f = abs(self.amplifier.linear) ** 2 + 1e-20, self.band.frequencies
        self.centre = float(power @ f / power.sum())
        self.spread = max(float(power @ (f - self.centre) ** 2 / power.sum()) ** 0.5, 0.004)


class Path(NamedTuple):
    """One transmitter's estimate, as spectra."""

    channel: np.ndarray  # of the echoes alone
    # With the radio's response, as the solve had it. A cluster of echoes can mimic that response,
    # so the two may trade large amounts, and their product would then be far off.
    total: np.ndarray


class Linearised(NamedTuple):
    """The spectra that one transmitter's columns were made from."""

    echoes: np.ndarray  # the indices of its own
    delays: np.ndarray  # (echoes, bins)
    slope: np.ndarray
    response: np.ndarray
    weights: np.ndarray  # of that response
    channel: np.ndarray


class Scene:
    """`x` is (transmitters, size), and `rx` is what was heard under its samples `rows`."""

    def __init__(self, x: np.ndarray, rows: np.ndarray, rx: np.ndarray) -> None:
        self.rows, self.rx, self.band = rows, rx, radio.band_of(x.shape[1])
        self._at = slice(rows[0], rows[-1] + 1) if rows[-1] - rows[0] < len(rows) else rows
        self.sources = [Source(row) for row in x]
        self.spreads = np.array([source.spread for source in self.sources])
        self._sent = np.array([source.amplifier.linear for source in self.sources])
        # The energy that an echo of unit gain would put into the rows, at each lag.
        under = fft.ifft(fft.fft(abs(x) ** 2).conj() * self._spectrum(np.ones(len(rows)))).real
        self._energies = np.maximum(under[:, np.floor(_LAGS).astype(int)], 0) + 0.02 * len(rows)

    def empty_room(self) -> Room:
        weights = np.zeros((1 + len(self.sources) * radio.WEIGHTS // 2, 2), complex)
        return Room(weights, np.zeros(0, int), np.zeros(0), np.zeros(0, complex))

    def search(
        self, residual: np.ndarray, count: int
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray, float]:
        """The sources, delays and gains of the likeliest further echoes, and the residual's colour.

        That is its density in tx's band, over that of white noise.
        """
        size = self.band.size
        product = np.zeros((len(self.sources), 2 * size), np.complex64)
        product[:, self.band.bins] = self._sent.conj() * self.band.unfold(self._spectrum(residual))
        match = 2 * fft.ifft(product, overwrite_x=True)[:, (2 * _LAGS).astype(int)]
        power = np.vdot(residual, residual).real / len(residual) + 1e-30
        odds = abs(match) ** 2 / (self._energies * power)
        colour = float(odds.mean(axis=1).max()) + 1e-3
        before, middle, after = odds[:, :-2], odds[:, 1:-1], odds[:, 2:]
        source, at = np.nonzero((middle > before) & (middle >= after))
        best = np.argsort(_RARITY[at + 1] - middle[source, at] / max(colour, 0.5))[:count]
        source, at = source[best], at[best]
        low, top, high = (np.sqrt(v[source, at]) for v in (before, middle, after))
        delay = _LAGS[at + 1] + (high - low) / (4 * (2 * top - low - high) + 1e-12)
        centres = np.array([s.centre for s in self.sources])[source]
        gain = match[source, at + 1] / self._energies[source, at + 1]
        return source, delay, gain * np.exp(-2j * np.pi * centres * _LAGS[at + 1]), colour

    def linearise(self, room: Room, channels: list[np.ndarray]) -> list[Linearised]:
        points = []
        for index, (source, channel) in enumerate(zip(self.sources, channels, strict=True)):
            # Delays turn about tx's centre, so that a slope is orthogonal to its gain.
            offset = self.band.frequencies - np.float32(source.centre)
            own, weights = np.flatnonzero(room.source == index), room.radios[index, radio.RESPONSE]
            phase = (-2 * np.pi * room.delay[own, None]).astype(np.float32) * offset
            phase += np.angle(room.turn[own, None]).astype(np.float32)
            slope = offset * np.complex64(-1j / source.spread)
            response = 1 + weights.astype(np.complex64) @ self.band.modes
            points.append(Linearised(own, phasor(phase), slope, response, weights, channel))
        return points

    @staticmethod
    def channel(room: Room, point: Linearised) -> np.ndarray:
        gain, slope = room.gains[point.echoes].T.astype(np.complex64)
        return gain @ point.delays + point.slope * (slope @ point.delays)

    def power(self, index: int, response: np.ndarray) -> float:
        """Of one transmitter's signal at unit power, after that response."""
        density = abs(self.sources[index].amplifier.linear) ** 2
        return float(density @ abs(response) ** 2 / density.sum())

    def paths(self, room: Room, points: list[Linearised]) -> list[Path]:
        paths = []
        for weights, point in zip(room.radios, points, strict=True):
            channel = self.channel(room, point)
            change = (weights[radio.RESPONSE] - point.weights).astype(
                np.complex64
            ) @ self.band.modes
            paths.append(Path(channel, channel * point.response + point.channel * change))
        return paths

    def equations(self, room: Room, paths: list[Path], points: list[Linearised]) -> Equations:
        band, first = self.band, room.first_echo
        spectra = np.empty((2 * len(room.weights), len(band.bins)), np.complex64)
        pairs, radios = spectra.reshape(-1, 2, len(band.bins)), spectra[2 : 2 * first]
        spectra[:2] = 0
        for index, (sent, terms) in enumerate(self._amplify(room)):
            own, point, path = radios[index * radio.WEIGHTS :], points[index], paths[index]
            np.multiply(terms, path.total, out=own[radio.AMPLIFIER])
            np.multiply(band.modes, path.channel * sent, out=own[radio.RESPONSE])
            spectra[0] += sent * path.total
            self._sent[index] = sent = sent * point.response
            pairs[first + point.echoes, 0] = point.delays * sent
            pairs[first + point.echoes, 1] = point.delays * (sent * point.slope)
        columns = fft.ifft(band.fold(spectra), overwrite_x=True)[:, self._at]
        columns[0], columns[1] = columns[0].conj(), 1
        # The echoes' columns already hold what the radios' weights add at present.
        held = room.radios.ravel().astype(np.complex64) @ columns[2 : 2 * first]
        return Equations(columns, self.rx + held)

    def heard(self, room: Room, paths: list[Path]) -> np.ndarray:
        """Each transmitter's part of rx at every sample, without DC: (transmitters, size)."""
        spectra = [sent * p.total for (sent, _), p in zip(self._amplify(room), paths, strict=True)]
        heard = fft.ifft(self.band.fold(np.array(spectra)))
        return heard + np.complex64(room.receiver[0]) * heard.conj()

    def filter(
        self, room: Room, index: int, total: np.ndarray, tx_power: float, unit: float
    ) -> Echoes:
        """For a tx of that power, and an rx that is `unit` times this one."""
        taps, weights = fft.ifft(self.band.fold(total * self.band.phases)), room.radios[index]
        return Echoes(
            unit * taps[:, np.arange(TAPS) - EARLY_TAPS].astype(complex),
            radio.polynomials(weights),
            weights[radio.MEMORY] @ radio.MEMORY_MODES,
            complex(weights[radio.IMAGE]),
            complex(room.receiver[0]),
            tx_power,
        )

    def describe(self) -> np.ndarray:
        """Each transmitter's band, level and peaks: (transmitters, 5)."""
        facts = []
        for source in self.sources:
            power = abs(source.x[self._at]) ** 2
            mean = float(power.mean()) + 1e-3
            peaks = float(power.max()) + 1e-2, float(power @ power) / len(power) / mean**2 + 1e-2
            logs = [math.log(v) for v in (6 * source.spread, mean, peaks[0] / 4, peaks[1])]
            facts.append([*logs, 8 * abs(source.centre)])
        return np.array(facts)

    def _amplify(self, room: Room) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        for source, weights in zip(self.sources, room.radios, strict=True):
            if abs((image := complex(weights[radio.IMAGE])) - source.amplifier.image) > MOVED_IMAGE:
                source.amplifier = radio.Amplifier(source.x, image)
            yield source.amplifier.send(weights)

    def _spectrum(self, values: np.ndarray) -> np.ndarray:
        signal = np.zeros(self.band.size, np.complex64)
        signal[self._at] = values
        return fft.fft(signal, overwrite_x=True)
