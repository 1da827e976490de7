"""Packets as a USRP sink is given them, and as they then go on the air."""

from typing import NamedTuple

import numpy as np
import pmt
from fdsic_core.link import Link, simulate
from fdsic_core.signals import impairments, waveforms
from flowgraphs import Bench, tag, time_tag
from gnuradio import fdsic

START = [time_tag(0, "rx_time", 0), tag(0, "rx_rate", pmt.from_double(25e6))]


class Packets(NamedTuple):
    tx: np.ndarray  # back to back
    tags: list
    air: np.ndarray  # with gaps, fractions and phases
    rx: np.ndarray
    wanted: np.ndarray  # the remote signal and the noise
    noise: np.ndarray
    on: np.ndarray  # where rx holds a packet


def packets(
    link=Link(),  # noqa: B008
    *,
    length=2000,
    slot=5000,
    count=48,
    ends="packet_len",
    timed=False,
    turned=False,
    preamble=0,
    zeros=0,
    dropped=(),
    clock=1.0,
    ticks=None,
    channels=(0,),
    seed=0,
):
    """Each starts between samples, on any of `ticks` if given. `clock` scales their stamps."""
    rng = np.random.default_rng(seed)
    tx = link.tx_rms * waveforms.gaussian(count * length, link.bandwidth, seed).reshape(count, -1)
    tx[:, :preamble], tx[:, :zeros] = tx[0, :preamble], 0
    tx *= np.exp(2j * np.pi * np.outer(np.resize(channels, count), np.arange(length)))
    air, on, tags = np.zeros((count, slot), np.complex64), np.zeros((count, slot), bool), []
    for k, packet in enumerate(tx):
        start, fraction, first = 40 + rng.integers(slot - length - 80), rng.random(), k * length
        fraction = int(fraction * ticks) / ticks if ticks else fraction
        if k not in dropped:
            air[k, start : start + length], on[k, start : start + length] = packet, True
        turn = np.exp(2j * np.pi * rng.random() * turned)
        air[k] = turn * impairments.fractional_delay(air[k], fraction)
        if ends == "tx_eob":
            tags += [tag(first, "tx_sob"), tag(first + length - 1, "tx_eob")]
        else:
            tags.append(tag(first, ends, pmt.from_long(length)))
        if timed:
            tags.append(time_tag(first, "tx_time", (k * slot + start + fraction) * clock))
    sim = simulate(link, tx=air.ravel())
    on = np.roll(on.ravel(), round(link.delay))
    on[: round(link.delay)] = False
    return Packets(tx.ravel(), tags, air.ravel(), sim.rx, sim.remote + sim.noise, sim.noise, on)


def align(tx, rx, tx_tags=(), rx_tags=(), chunks=(1 << 20,), **options):
    """The sink of the aligned tx."""
    bench = Bench(fdsic.align(**options), tx, rx, tx_tags, rx_tags, chunks)
    bench.run()
    np.testing.assert_array_equal(bench.sinks[1].data, rx)
    return bench.sinks[0]


def told(sink, key="fdsic_delay"):
    return [value for _, name, value in sink.tags if name == key]


def misalignment_db(aligned, reference, where):
    """The share of `reference` that no one short filter can make from `aligned`."""
    # A receiver passes nothing near half the sample rate, where a burst's edges ring.
    passed = np.abs(np.fft.fftfreq(len(reference))) < 0.42
    aligned, reference = (
        np.fft.ifft(np.fft.fft(x[: len(reference)]) * passed) for x in (aligned, reference)
    )
    rows = np.flatnonzero(where[20:-20])[::7] + 20
    shifts = np.stack([aligned[rows + lag] for lag in range(-14, 15)], axis=1)
    error = reference[rows] - shifts @ np.linalg.lstsq(shifts, reference[rows], rcond=1e-5)[0]
    return 10 * np.log10(np.mean(abs(error) ** 2) / np.mean(abs(reference[rows]) ** 2))
