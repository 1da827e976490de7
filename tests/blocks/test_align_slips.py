"""Where an unmarked slip takes effect, and delays that are hard to see."""

import numpy as np
import pytest
from fdsic_core.link import Echo, Link, simulate
from fdsic_core.signals import impairments, waveforms
from flowgraphs import time_tag
from packets import START, align, told

N = 300_000
SIM = simulate(Link(), N)


def changes(aligned):
    """Each delay that is told, and the sample at which it is."""
    found = [(at, value) for at, key, value in aligned.tags if key == "fdsic_delay"]
    return [value for _, value in found], [at for at, _ in found]


def under_remote(rx, louder_db):
    level = Link().rx_rms * impairments.amplitude(louder_db)
    return (rx + level * waveforms.gaussian(len(rx), 0.65, 9)).astype(np.complex64)


@pytest.mark.parametrize(
    "link",
    [Link(), Link(scene="street", remote_db=50), Link(frequency_offset_hz=3000)],
    ids=["cable", "street under a remote signal", "frequency offset"],
)
def test_a_recording_follows_underflows_from_where_they_began(link):
    tx = SIM.tx
    sent = np.r_[tx[:70_000], np.zeros(900), tx[70_000:150_000], np.zeros(40_000), tx[150_000:]]
    sent = sent[:N].astype(np.complex64)
    aligned = align(tx, simulate(link, tx=sent).rx, live=False)
    delays, places = changes(aligned)
    assert delays == [137, 1037, 41_037]
    assert places[1] == pytest.approx(70_137, abs=32)
    assert told(aligned, "fdsic_lost") == [0, 0]
    wrong = abs(aligned.data[137:N] - sent[:-137]) > 0.05
    wrong[150_900 : places[2] - 137] = False  # tx goes on until a search has found it again
    assert places[2] <= 191_037
    assert np.count_nonzero(wrong) < 3 * 32


@pytest.mark.parametrize("size", [4096, 32_768])
def test_a_recording_follows_gaps_between_buffers(size):
    gaps = np.random.default_rng(0).integers(100, 3000, 4)
    starts = np.r_[0, 40_000 + size * np.arange(4)]
    kept = np.arange(220_000)
    kept += np.r_[0, np.cumsum(gaps)][np.searchsorted(starts, kept, "right") - 1]
    whole = align(SIM.tx, SIM.rx[kept], live=False)
    delays, places = changes(whole)
    assert delays == [137, *(137 - np.cumsum(gaps))]
    assert places == pytest.approx(starts, abs=16)
    assert told(whole, "fdsic_lost") == list(gaps)
    pieces = align(SIM.tx, SIM.rx[kept], chunks=(700, 9001), live=False)
    assert pieces.tags == whole.tags
    np.testing.assert_array_equal(pieces.data, whole.data)


def test_the_end_of_a_narrow_signals_path_is_found():
    sim = simulate(Link(bandwidth=0.02), 150_000)
    delays, places = changes(align(sim.tx, np.delete(sim.rx, slice(50_000, 53_000)), live=False))
    assert np.diff(delays) == pytest.approx([-3000], abs=1)
    assert places[1] == pytest.approx(50_000, abs=200)


def test_looking_ahead_does_not_take_a_tagged_loss_for_a_slip():
    tags = [*START, time_tag(50_000, "rx_time", 57_000)]
    aligned = align(SIM.tx, np.delete(SIM.rx, slice(50_000, 57_000)), rx_tags=tags, live=False)
    assert (told(aligned), told(aligned, "fdsic_lost")) == ([137], [7000])


def test_looking_ahead_does_not_tell_of_a_match_before_it_returns():
    sim = simulate(Link(), 800_000)
    sim.rx[50_000:700_000] = sim.noise[50_000:700_000]
    delays, places = changes(align(sim.tx, sim.rx, live=False))
    assert delays == [137, "rx no longer matches tx at any delay in range", 137]
    assert 699_000 < places[-1] < 705_000


@pytest.mark.parametrize("live", [False, None])
def test_a_faint_peak_after_a_slip_is_left_for_the_path(live):
    faint = under_remote(0.02 * np.roll(SIM.rx, 8000), -15)
    rx = np.r_[SIM.rx[:30_000], faint[30_000:70_000], np.roll(SIM.rx, 1000)[70_000:]]
    assert told(align(SIM.tx, rx, live=live)) == [137, 8137, 1137]


@pytest.mark.parametrize("side", ["tx", "rx"])
@pytest.mark.parametrize("garbage", [[1e10], [1e4j, np.nan, 1e30, -1e12, 1e12, 3e8]])
def test_garbage_at_the_start_does_not_hide_the_delay(garbage, side):
    pair = {"tx": SIM.tx[:60_000].copy(), "rx": SIM.rx[:60_000].copy()}
    pair[side][: len(garbage)] = garbage
    assert changes(align(**pair)) == ([137], [0])


@pytest.mark.parametrize("louder_db", [27, 34])
def test_a_far_louder_station_takes_a_longer_search(louder_db):
    rx = under_remote(simulate(Link(), 600_000).rx, louder_db)
    tx = Link().transmit_signal(600_000)
    assert changes(align(tx, rx, live=False)) == ([137], [0])
    assert told(align(tx, rx))[1:] == [137]  # a stream is not held up for it


def test_a_slip_is_found_under_a_far_louder_station():
    sim = simulate(Link(), 700_000)
    rx = under_remote(np.delete(sim.rx, slice(200_000, 203_000)), 28)
    delays, places = changes(align(sim.tx, rx, live=False))
    assert delays == [137, 137 - 3000]
    assert places[1] == pytest.approx(200_000, abs=10_000)


@pytest.mark.parametrize("lag", [25, 40, 300])
def test_a_relay_that_repeats_at_once_has_the_causal_delay(lag):
    donor = np.roll(SIM.tx, -lag) * 0.667 * impairments.amplitude(6)
    rx = (simulate(Link(delay=12.4), tx=SIM.tx).rx + donor).astype(np.complex64)
    aligned = align(SIM.tx, rx[:100_000])
    assert (told(aligned), told(aligned, "fdsic_ambiguous")) == ([12], [True])


def test_an_echo_is_not_preferred_to_its_path_in_files_that_start_apart():
    sim = simulate(Link(echoes=(Echo(150.0, -15.0),)), 100_000)
    assert told(align(sim.tx, sim.rx[237:])) == [-100]
