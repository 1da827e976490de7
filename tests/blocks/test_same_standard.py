"""Both ends follow one standard, so only their payloads differ."""

import numpy as np
import pytest
from fdsic_core.link import Link, noise_rise_db, simulate
from fdsic_core.signals import waveforms
from fdsic_core.signals.impairments import amplitude, carrier
from gnuradio import fdsic

LENGTH = 1 << 20
SECOND_HALF = slice(LENGTH // 2, -8192)


class Standard:
    """OFDM packets, with a preamble and with pilots whose signs begin again in each."""

    def __init__(self, rng):
        self.size = rng.choice([64, 128, 256])
        half = int(self.size * rng.uniform(0.2, 0.42))
        self.used = np.r_[-half:0, 1 : half + 1]
        self.pilots = self.used[rng.integers(4) :: rng.integers(5, 14)]
        self.preamble = 1j ** rng.integers(4, size=(rng.integers(2, 5), len(self.used)))
        self.signs = rng.choice([-1, 1], (rng.integers(20, 100), len(self.pilots)))

    def slots(self, rng):
        """The data symbols of each packet, and the gap before it."""
        return rng.integers([4, 150], [len(self.signs), 3000], (LENGTH // 1000, 2))

    def send(self, rng, slots):
        packets, head = [], len(self.preamble)
        for symbols, gap in slots:
            grid = np.zeros((head + symbols, self.size), np.complex64)
            grid[:, self.used] = 1j ** (rng.integers(4, size=(len(grid), len(self.used))) + 0.5)
            grid[:head, self.used], grid[head:, self.pilots] = self.preamble, self.signs[:symbols]
            bodies = np.fft.ifft(grid) * self.size / len(self.used) ** 0.5
            packets += [np.zeros(gap), np.c_[bodies[:, -self.size // 4 :], bodies].ravel()]
            if sum(map(len, packets)) >= LENGTH:
                break
        return np.concatenate(packets)[:LENGTH].astype(np.complex64)


def stations(seed, loudest_db):
    """Our link, and the other station as it is heard. It answers in our slots, and as long."""
    rng = np.random.default_rng(seed)
    standard, link = Standard(rng), Link(seed=seed, rx_rms=0.05)
    slots = standard.slots(rng)
    heard = simulate(link, tx=0.15 * standard.send(rng, slots))
    remote = np.roll(standard.send(rng, slots), 137 + rng.integers(-8, 40))
    offset_hz = seed % 2 * 10 ** rng.uniform(1, 3.5)
    level = link.noise_power**0.5 * amplitude(rng.uniform(loudest_db - 15, loudest_db))
    return heard, (level * remote * carrier(offset_hz / link.rate_hz, 0, LENGTH)).astype("c8")


def rise_db(heard, remote, **options):
    out = fdsic.cancel(heard.tx, heard.rx + remote, **options)
    return noise_rise_db(out - remote, heard, SECOND_HALF)


@pytest.mark.parametrize(("seed", "expected_db"), [(0, 0.3), (1, 1.6)])
def test_packets_of_any_length_keep_their_pilots(seed, expected_db):
    """The stations are 19 and 29 dB above the noise."""
    assert rise_db(*stations(seed, 30)) < expected_db + 0.5


@pytest.mark.parametrize("seed", range(2, 8))
def test_a_quiet_interval_is_kept_whatever_the_packets(seed):
    heard, remote = stations(seed, 55)
    quiet, later = np.random.default_rng(seed).integers([60_000, 1000], [300_000, 100_000]).tolist()
    remote[: quiet + later] = 0
    tracked, fixed = (rise_db(heard, remote, calibrate=(0, quiet), track=t) for t in (True, False))
    assert tracked < fixed + 0.5


@pytest.mark.parametrize(("factor", "bandwidth"), [(7, 0.125), (9, 0.25), (12, 0.25)])
def test_lora_at_both_ends(factor, bandwidth):
    link = Link(rate_hz=1e6)
    ours, theirs = (waveforms.lora(LENGTH, bandwidth, seed, factor) for seed in (0, 1))
    remote = np.roll(theirs, 300) * link.noise_power**0.5 * amplitude(20)
    assert rise_db(simulate(link, tx=0.15 * ours), remote, samp_rate=link.rate_hz) < 0.6


@pytest.mark.parametrize("seed", range(2))
def test_lora_at_both_ends_among_movers(seed):
    link = Link(2e6, seed, "lora", 0.25, scene="room", remote_db=20, remote_waveform="lora")
    heard = simulate(link, LENGTH)
    out = fdsic.cancel(heard.tx, heard.rx, samp_rate=link.rate_hz)
    assert noise_rise_db(out, heard, SECOND_HALF) < 1.7


@pytest.mark.parametrize("seed", range(2))
def test_lora_packets_in_the_same_slots(seed):
    """The first packet's preamble is fitted as an echo, which then cancels every later one."""
    link, symbol, slot = Link(rate_hz=250e3, interference_db=40), 256, 62 * 256
    chirp = np.exp(2j * np.pi * np.cumsum(np.arange(symbol) / symbol - 0.5) / 2)

    def station(rng):
        slots = np.zeros((LENGTH // slot + 1, slot), np.complex64)
        for packet in slots[1:]:
            shifts = np.r_[[0] * 12, 2 * rng.integers(symbol // 2, size=rng.integers(20, 45))]
            packet[: len(shifts) * symbol] = np.ravel([np.roll(chirp, k) for k in shifts])
        return slots.ravel()[:LENGTH]

    rng = np.random.default_rng(seed)
    heard = simulate(link, tx=0.15 * station(rng))
    remote = np.roll(station(rng), 150) * link.noise_power**0.5 * amplitude(20)
    assert rise_db(heard, remote, samp_rate=link.rate_hz) < 0.6
