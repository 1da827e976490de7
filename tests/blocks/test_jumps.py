"""Where tx jumps, the echoes on each side are still cancelled."""

import numpy as np
import pmt
import pytest
from fdsic_core import Canceller
from fdsic_core.link import Echo, Link, power_db, simulate
from flowgraphs import Bench, run_canceller, tag, time_tag
from gnuradio import fdsic

LENGTH = 1 << 19
ECHOES = (Echo(150.3, -12.0), Echo(420.0, -25.0))


def rise_db(out, link):
    return power_db(out[len(out) // 2 : -8192] / link.noise_power**0.5)


@pytest.mark.parametrize("ppm", [10, -10])
def test_a_delay_that_slides(ppm):
    link = Link(clock_offset_ppm=ppm, echoes=ECHOES)
    heard = simulate(link, LENGTH)
    assert rise_db(run_canceller(heard.tx, heard.rx).out, link) < 1.6


@pytest.mark.parametrize("track", [True, False])
@pytest.mark.parametrize("buffer", [4096, 20_000])
def test_gaps_between_buffers(buffer, track):
    link = Link(echoes=ECHOES)
    heard = simulate(link, LENGTH)
    starts = np.r_[0, np.arange(100_000, LENGTH - buffer, buffer + 777)]
    parts = [heard.rx[:90_000], *(heard.rx[at : at + buffer] for at in starts[1:])]
    joins = np.cumsum([0, *map(len, parts[:-1])]).tolist()
    rx, canceller = np.concatenate(parts), Canceller(25e6, track=track)
    for join, lost in zip(joins[1:], np.diff(starts - joins).tolist(), strict=True):
        canceller.declare_gap(lost, after=join)
    stamps = [time_tag(join, "rx_time", at) for join, at in zip(joins, starts, strict=True)]
    assert rise_db(canceller.flush(heard.tx, rx), link) < 0.8
    assert rise_db(run_canceller(heard.tx, rx, rx_tags=stamps, track=track).out, link) < 0.8


@pytest.mark.parametrize("samples", [[], [1.0] * 100, [np.nan] * 544])
def test_a_bad_jump_tag_is_ignored(samples):
    heard = simulate(Link(), 60_000)
    stray = tag(30_000, "fdsic_jump", pmt.init_c32vector(len(samples), samples))
    bench = Bench(fdsic.subtract(), np.roll(heard.tx, 137), heard.rx, [stray])
    bench.run()
    assert power_db(bench.sinks[0].data[29_000:32_000] / Link().noise_power ** 0.5) < 0.8
