"""Draws random links and scores the canceller on them, for survey.py and its test."""

import functools
import math
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeVar

import numpy as np
from fdsic_core import Canceller
from fdsic_core.link import Echo, Link, Simulation, noise_rise_db, simulate
from fdsic_core.signals import impairments, waveforms
from numpy.random import Generator

LENGTH = 1 << 20
SETTLED = slice(LENGTH // 2, -8192)
WINDOW = 4096  # samples over which the output is compared with rx

RATES_HZ = (1e6, 2e6, 4e6, 6.25e6, 10e6, 12.5e6, 20e6, 25e6, 50e6)
FAST_RATES_HZ = RATES_HZ[4:]

Item = TypeVar("Item")
Waveform = Callable[[int, float, Generator], np.ndarray]  # of samples and bandwidth; unit power


def _bpsk(samples: int, bandwidth: float, rng: Generator) -> np.ndarray:
    """Real samples, so that tx is its own I/Q image."""
    return math.sqrt(2) * waveforms.qpsk(samples, bandwidth, rng).real


def _ook(samples: int, bandwidth: float, rng: Generator) -> np.ndarray:
    """Unfiltered, with its main lobe as wide as the band."""
    symbol = round(2 / bandwidth)
    return math.sqrt(2) * rng.integers(2, size=samples // symbol + 1).repeat(symbol)[:samples]


ORDINARY: dict[str, Waveform] = {
    name: waveforms.WAVEFORMS[name] for name in ("gaussian", "ofdm", "qpsk", "framed", "fsk")
}


@dataclass(frozen=True)
class Case:
    """A link, and what `Link` cannot say of its tx and its receiver."""

    link: Link
    name: str  # of the waveform
    waveform: Waveform
    centre: float = 0.0  # cycles a sample
    loop: int = LENGTH  # samples after which tx repeats
    rx_headroom_db: float | None = None  # of the receiver's saturation over the interference

    def simulate(self) -> Simulation:
        link, rng = self.link, np.random.default_rng(self.link.seed)
        heard = simulate(link, tx=np.array([self._tx(rng) for _ in range(link.tx_channels)]))
        if self.rx_headroom_db is None:
            return heard
        saturation = link.rx_rms * impairments.amplitude(self.rx_headroom_db)
        # The noise is left alone, or compressing it would count as cancellation.
        compressed = impairments.rapp(heard.interference, saturation, smoothness=1)
        return replace(heard, rx=compressed + heard.remote + heard.noise, interference=compressed)

    def _tx(self, rng: Generator) -> np.ndarray:
        link = self.link
        tx = np.resize(self.waveform(self.loop, link.bandwidth, rng), LENGTH)
        tx = link.tx_rms * tx * impairments.carrier(self.centre, 0, LENGTH)
        return waveforms.keyed(tx, link.tx_duty, link.tx_period).astype(np.complex64)

    def __str__(self) -> str:
        link = self.link
        movers = sum(bool(path.doppler_hz) for path in link.paths)
        width = "" if self.name == "tone" else f" {link.bandwidth:.2g} wide"
        parts = [f"{self.name}{width} at {self.centre:+.2f}"]
        if self.loop < LENGTH:
            parts.append(f"loop of {self.loop}")
        if link.tx_duty < 1:
            parts.append(f"on for {link.tx_duty:.0%} of {link.tx_period}")
        parts.append(f"{link.rate_hz / 1e6:g} MS/s, {link.interference_db:.0f} dB")
        if link.scene == "cable":
            reach = max(path.delay for path in link.paths)
            parts.append(f"{len(link.echoes)} echoes to lag {reach:.0f}, {movers} moving")
        else:
            parts.append(link.scene)
        if link.remote_db is not None:
            band = link.remote_bandwidth or link.bandwidth
            parts.append(f"remote {link.remote_waveform} {band:.2g} wide, {link.remote_db:.0f} dB")
        if link.remote_duty < 1:
            parts.append(f"on for {link.remote_duty:.0%} of {link.remote_period}")
        if self.rx_headroom_db is not None:
            parts.append(f"rx saturates {self.rx_headroom_db:.0f} dB up")
        return ", ".join(parts)


def _pick(rng: Generator, items: Sequence[Item]) -> Item:
    return items[rng.integers(len(items))]


def _spread(rng: Generator, low: float, high: float) -> float:
    """As likely in each octave."""
    return low * (high / low) ** rng.random()


def _centre(rng: Generator, bandwidth: float, chance: float) -> float:
    """Off zero with this chance, and inside the 90 % of the rate that a radio's filters pass."""
    room = (0.9 - bandwidth) / 2
    return rng.uniform(-room, room) if rng.random() < chance else 0.0


def _radio(rng: Generator, rates_hz: Sequence[float]) -> Link:
    return Link(
        rate_hz=_pick(rng, rates_hz),
        seed=int(rng.integers(1 << 31)),
        image_db=rng.uniform(-50, -28),
        saturation=_spread(rng, 0.35, 1.2),
        smoothness=rng.uniform(1.5, 3),
        am_pm_rad=rng.uniform(-0.15, 0.15),
        delay=_spread(rng, 10, 4000),
        phase_rad=rng.uniform(0, math.tau),
        interference_db=rng.uniform(30, 55),
        rx_dc_db=rng.uniform(-10, 20),
    )


def _placed(rng: Generator, link: Link, moving: bool) -> Link:
    """In one of the named scenes, or among random echoes that fade with their lag."""
    if moving and rng.random() < 0.4:
        # The street's lags would be tens of kilometres at a low rate.
        scenes = ("room", "street") if link.rate_hz in FAST_RATES_HZ else ("room",)
        return replace(link, scene=_pick(rng, scenes))
    reach, first_db = _spread(rng, 4, 300), rng.uniform(-25, -6)

    def echo(share: float, level_db: float, doppler_hz: float = 0.0) -> Echo:
        return Echo(share * reach, level_db, rng.uniform(0, math.tau), doppler_hz)

    still = [echo(share, first_db - 25 * share) for share in rng.random(rng.integers(2, 11))]
    movers = [
        echo(share, rng.uniform(-40, -20), rng.uniform(-50, 50))  # up to 3 m/s at 2.4 GHz
        for share in rng.random(rng.integers(1, 4) if moving else 0)
    ]
    return replace(link, echoes=(*still, *movers))


def _ordinary(rng: Generator, rates_hz: Sequence[float], narrowest: float, moving: bool) -> Case:
    link = _placed(rng, _radio(rng, rates_hz), moving)
    link = replace(link, bandwidth=rng.uniform(narrowest, 0.9))
    if rng.random() < 0.3:
        link = replace(link, tx_duty=rng.uniform(0.2, 0.8), tx_period=int(_spread(rng, 4e3, 1e5)))
    name = _pick(rng, list(ORDINARY))
    loop = int(_spread(rng, 4096, 131_072)) if rng.random() < 0.2 else LENGTH
    return Case(link, name, ORDINARY[name], _centre(rng, link.bandwidth, 0.35), loop)


def _with_remote(rng: Generator, case: Case, level_db: float, keyed: bool) -> Case:
    """A station in tx's channel, with any waveform and its own oscillator."""
    link = replace(
        case.link,
        remote_db=level_db,
        remote_waveform=_pick(rng, list(waveforms.WAVEFORMS)),
        remote_bandwidth=case.link.bandwidth * rng.uniform(0.4, 1),
        remote_offset_hz=case.centre * case.link.rate_hz + rng.uniform(-5e3, 5e3),
        remote_duty=rng.uniform(0.2, 0.8) if keyed else 1.0,
        remote_period=int(_spread(rng, 4e3, 2e5)),
        remote_lag=int(rng.integers(200_000)),
    )
    return replace(case, link=link)


def alone(rng: Generator) -> Case:
    return _ordinary(rng, RATES_HZ, 0.05, moving=rng.random() < 0.7)


def remote(rng: Generator) -> Case:
    """Weaker among movers, since a station hides the changes that have to be followed."""
    moving = rng.random() < 0.7
    case = _ordinary(rng, FAST_RATES_HZ, 0.2, moving)
    return _with_remote(rng, case, rng.uniform(5, 20 if moving else 30), rng.random() < 0.4)


def antennas(rng: Generator) -> Case:
    case = _ordinary(rng, FAST_RATES_HZ, 0.2, moving=rng.random() < 0.7)
    link = replace(case.link, tx_channels=2, rx_channels=2, cross_db=rng.uniform(-20, 0))
    return _with_remote(rng, replace(case, link=link), rng.uniform(0, 15), rng.random() < 0.4)


def hard(rng: Generator, moving: bool) -> Case:
    """A tx that shows little of the channel or of the amplifier at a time."""
    factor, levels = int(rng.integers(7, 13)), _pick(rng, (2, 4))
    sweep, dwell = 1 << int(rng.integers(15, 21)), int(_spread(rng, 2e3, 6e4))
    wide, any_width = rng.uniform(0.2, 0.9), _spread(rng, 0.01, 0.8)
    narrow = _pick(rng, ("gaussian", "qpsk", "fsk"))
    partial = functools.partial
    kinds: list[tuple[str, Waveform, float]] = [
        (f"lora SF{factor}", partial(waveforms.lora, spreading_factor=factor), any_width),
        (f"sweep of {sweep}", partial(waveforms.chirp, sweep=sweep), wide),
        (f"hops of {dwell}", partial(waveforms.hopping, dwell=dwell), wide),
        (f"{levels}-FSK", partial(waveforms.fsk, levels=levels, index=1.0), any_width),
        ("OOK", _ook, any_width / 2),
        ("real BPSK", _bpsk, any_width),
        ("tone", lambda samples, *_: np.ones(samples), 1 / LENGTH),
        ("multitone", partial(waveforms.multitone, period=_pick(rng, (16, 64, 256))), wide),
        ("short loop", waveforms.gaussian, wide),
        (f"narrow {narrow}", ORDINARY[narrow], _spread(rng, 0.001, 0.03)),
    ]
    name, waveform, bandwidth = _pick(rng, kinds)
    link = replace(_placed(rng, _radio(rng, RATES_HZ), moving), bandwidth=bandwidth)
    centre = _centre(rng, bandwidth, {"tone": 1, "real BPSK": 0}.get(name, 0.5))
    loop = int(_spread(rng, 32, 4096)) if name == "short loop" else LENGTH
    return Case(link, name, waveform, centre, loop)


def loud_remote(rng: Generator) -> Case:
    case = _ordinary(rng, FAST_RATES_HZ, 0.2, moving=rng.random() < 0.5)
    # The gain is turned down until the station does not clip the converter.
    level_db = rng.uniform(30, 50)
    excess_db = max(level_db - case.link.interference_db, 0)
    link = replace(case.link, rx_rms=case.link.rx_rms * impairments.amplitude(-excess_db))
    return _with_remote(rng, replace(case, link=link), level_db, keyed=True)


def compressing(rng: Generator) -> Case:
    """The receiver distorts a Gaussian signal by −37 to −55 dB."""
    return replace(alone(rng), rx_headroom_db=rng.uniform(17, 26))


GROUPS: dict[str, Callable[[Generator], Case]] = {
    "alone": alone,
    "remote": remote,
    "2x2": antennas,
    "hard-still": functools.partial(hard, moving=False),
    "hard-moving": functools.partial(hard, moving=True),
    "loud-remote": loud_remote,
    "compressing": compressing,
}


def draw(group: str, seed: int, number: int) -> Case:
    """The same link whichever others are drawn, and whichever groups are added."""
    return GROUPS[group](np.random.default_rng([seed, zlib.crc32(group.encode()), number]))


class Score(NamedTuple):
    """Of the worst receiver."""

    rise_db: float
    loudest_db: float  # the output over rx, in the worst WINDOW of the whole run
    remote_change_db: float  # in the remote signal's level
    state: str  # at the end

    @property
    def faults(self) -> list[str]:
        """What is wrong, whatever the noise rise."""
        checks = (
            (self.state not in ("cancelling", "idle"), f"ends {self.state}"),
            (self.loudest_db > 1, f"{self.loudest_db:.1f} dB louder than rx"),
            (abs(self.remote_change_db) > 0.2, f"remote level {self.remote_change_db:+.2f} dB"),
        )
        return [text for failed, text in checks if failed]


def score(heard: Simulation, rate_hz: float) -> Score:
    """Runs the canceller with no option but the rate."""
    rows = [
        np.atleast_2d(part) for part in (heard.rx, heard.interference, heard.remote, heard.noise)
    ]
    tx = np.atleast_2d(heard.tx)
    canceller = Canceller(rate_hz, tx_channels=len(tx), rx_channels=len(rows[0]))
    outs = np.atleast_2d(canceller.flush(tx, rows[0]))
    statuses = map(canceller.status, range(len(outs)))
    scores = [
        _score_receiver(Simulation(heard.tx, *parts), out, status["state"])
        for out, status, *parts in zip(outs, statuses, *rows, strict=True)
    ]
    return Score(
        max(each.rise_db for each in scores),
        max(each.loudest_db for each in scores),
        max((each.remote_change_db for each in scores), key=abs),
        max(scores, key=lambda each: each.state not in ("cancelling", "idle")).state,
    )


def _score_receiver(heard: Simulation, out: np.ndarray, state: str) -> Score:
    def powers(x: np.ndarray) -> np.ndarray:
        return np.mean(np.abs(x.reshape(-1, WINDOW)) ** 2, axis=1)

    gain, remote = 1.0, heard.remote[SETTLED].astype(complex)
    if remote.any():
        gain = abs(np.vdot(remote, (out - heard.noise)[SETTLED]) / np.vdot(remote, remote))
    loudest = np.max(powers(out) / powers(heard.rx))
    rise_db = noise_rise_db(out, heard, SETTLED)
    return Score(rise_db, 10 * math.log10(loudest), 20 * math.log10(gain), state)
