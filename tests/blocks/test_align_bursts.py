"""Every kind of burst must reach rx through one fixed filter."""

import numpy as np
import pmt
import pytest
from fdsic_core.link import Echo, Link, simulate
from fdsic_core.signals import impairments, waveforms
from flowgraphs import power_db, run_canceller, tag, time_tag
from hypothesis import given, settings
from hypothesis import strategies as st
from packets import START, align, misalignment_db, packets, told

ECHOES = (Echo(2.4, -3.0, 1.0), Echo(19.6, -10.0, 2.0), Echo(170.2, -15.0), Echo(-30.5, -20.0))


def error_db(sent, after=0, rx_tags=START):
    aligned = align(sent.tx, sent.rx, sent.tags, rx_tags).data
    where = sent.on & (np.arange(len(sent.on)) >= after)
    return misalignment_db(aligned, np.roll(sent.air, 137), where)


def late_rise_db(sent):
    out = run_canceller(sent.tx, sent.rx, sent.tags, START).out
    late = sent.on & (np.arange(len(out)) > len(out) // 2)
    return power_db(out[late] - sent.wanted[late] + sent.noise[late]) - power_db(sent.noise[late])


@pytest.mark.parametrize("timed", [True, False])
@pytest.mark.parametrize("ends", ["tx_eob", "packet_len", "burst"])
def test_every_burst_is_aligned_from_its_first_sample(ends, timed):
    assert error_db(packets(ends=ends, timed=timed, turned=True)) < -61.7


@pytest.mark.parametrize(
    ("link", "options", "expected_db"),
    [
        (Link(), {"length": 200, "slot": 600, "count": 200}, -52.6),
        (Link(), {"length": 1600, "slot": 1700}, -60.6),
        (Link(), {"length": 40_000, "slot": 45_000, "count": 6}, -64.8),
        (Link(), {"zeros": 500}, -60.8),
        (Link(), {"preamble": 1500, "dropped": (9, 20, 21, 22, 23)}, -66.7),
        (Link(), {"timed": True, "dropped": (0, 20, 21, 22, 23)}, -62.8),
        (Link(remote_db=20), {}, -58.5),
        (Link(remote_db=30), {}, -50.8),
        (Link(remote_db=30, remote_bandwidth=0.002), {}, -59.6),
        (Link(echoes=ECHOES), {}, -59.0),
        (Link(bandwidth=0.05), {}, -46.6),
    ],
)
def test_harder_bursts(link, options, expected_db):
    assert error_db(packets(link, turned=True, **options)) < expected_db + 0.5


@pytest.mark.parametrize(("ticks", "expected_db"), [(4, -69.9), (10, -70.7)])
def test_bursts_that_begin_on_the_radios_ticks_are_timed_by_them(ticks, expected_db):
    sent = packets(Link(remote_db=30), ticks=ticks, count=96)
    assert error_db(sent, after=len(sent.on) // 2) < expected_db + 0.5


def test_a_remote_station_with_the_same_preamble_does_not_pull_them():
    sent = packets(preamble=256, count=200)
    remote = np.zeros_like(sent.rx)
    for start in np.flatnonzero(np.diff(sent.on.astype(int)) == 1) + 1:
        remote[start : start + 256] = 0.1 * sent.tx[:256]
    assert error_db(sent._replace(rx=sent.rx + remote)) < -61.5


def test_bursts_whose_stamps_are_right_are_not_moved_by_a_remote_signal():
    assert error_db(packets(Link(remote_db=40), timed=True)) < -70


@pytest.mark.parametrize(
    ("link", "channels"),
    [(Link(bandwidth=0.04), (-0.3, 0.1, -0.1, 0.3, 0)), (Link(frequency_offset_hz=20), (0,))],
)
def test_nor_are_they_moved_by_hops_or_by_drift(link, channels):
    assert error_db(packets(link, timed=True, channels=channels)) < -70


@pytest.mark.parametrize("in_oscillator", [False, True])
def test_the_canceller_keeps_its_depth_wherever_the_phase_arises(in_oscillator):
    sent = packets(turned=not in_oscillator, count=60)
    rx = sent.rx
    if in_oscillator:  # which turns the I/Q image along with the signal
        edges = np.flatnonzero(np.diff(sent.on.astype(int)) > 0) - 40
        steps = np.zeros(len(rx))
        steps[edges] = np.random.default_rng(0).uniform(0, 6, len(edges))
        rx = ((rx - sent.wanted) * np.exp(1j * np.cumsum(steps)) + sent.wanted).astype(rx.dtype)
    out = run_canceller(sent.tx, rx, sent.tags, START).out
    late = sent.on & (np.arange(len(rx)) > len(rx) // 2)
    assert power_db(out[late]) - power_db(sent.wanted[late]) < 1.8


@pytest.mark.parametrize(("timed", "rise_db"), [(True, 1.0), (False, 2.2)])
def test_a_frequency_offset_runs_on_between_bursts(timed, rise_db):
    sent = packets(Link(frequency_offset_hz=2000), timed=timed, turned=not timed, count=320)
    assert late_rise_db(sent) < rise_db + 0.5


@pytest.mark.parametrize("timed", [False, True])
@pytest.mark.parametrize("ppm", [3, -10, 10])
def test_long_bursts_between_two_radios_with_free_clocks(ppm, timed):
    link = Link(interference_db=45, clock_offset_ppm=ppm, frequency_offset_hz=915 * ppm)
    assert late_rise_db(packets(link, length=9000, slot=16_000, count=60, timed=timed)) < 0.9


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_burst_that_is_no_numbers_does_not_hide_the_next(value):
    sent = packets()
    sent.tx[20_000:22_000] = value
    assert late_rise_db(sent) < 0.9


@pytest.mark.parametrize("seed", range(3))
def test_short_bursts_that_turn_by_cycles_between_them(seed):
    link = Link(bandwidth=0.25, interference_db=40, frequency_offset_hz=-10_000)
    assert late_rise_db(packets(link, length=480, slot=2500, count=200, seed=seed)) < 0.6


def test_a_delay_that_has_drifted_does_not_turn_bursts_off_centre():
    link = Link(bandwidth=0.3, interference_db=45, clock_offset_ppm=5)
    assert late_rise_db(packets(link, timed=True, turned=True, channels=(0.2,), count=96)) < 0.8


@pytest.mark.parametrize(("channels", "rise_db"), [((0,), 0.3), ((-0.3, 0.1, -0.1, 0.3), 2.8)])
def test_narrow_bursts_are_timed_by_their_edges(channels, rise_db):
    link = Link(bandwidth=0.04, interference_db=45, echoes=ECHOES[1:3])
    rises = [
        late_rise_db(packets(link, count=96, ticks=4, channels=channels, seed=seed))
        for seed in range(3)
    ]
    assert np.median(rises) < rise_db + 0.5


@pytest.mark.parametrize("tagged", [True, False])
@pytest.mark.parametrize("timed", [True, False])
def test_bursts_are_found_again_after_a_loss(timed, tagged):
    sent = packets(timed=timed)
    kept = np.r_[:50_000, 81_234 : len(sent.rx)]
    tags = START + [time_tag(50_000, "rx_time", 81_234)] * tagged
    aligned = align(sent.tx, sent.rx[kept], sent.tags, tags).data
    where = sent.on[kept] & (np.arange(len(kept)) > (100_000 if timed and not tagged else 56_000))
    assert misalignment_db(aligned, np.roll(sent.air, 137)[kept], where) < -60


@pytest.mark.parametrize("clock", [1.04, 5])
def test_burst_stamps_at_another_rate_are_given_up(clock):
    sent = packets(timed=True, clock=clock)
    assert error_db(sent, after=140_000, rx_tags=START[:1]) < -60


def test_a_louder_station_with_the_same_preamble_is_not_taken_for_a_burst():
    sent = packets(preamble=400, slot=8000)
    others = packets(preamble=400, slot=8000, seed=1).tx.reshape(48, -1)
    others[:, :400] = sent.tx[:400]
    rx = sent.rx.copy()
    for packet, start in zip(others, np.flatnonzero(np.diff(sent.on * 1) > 0), strict=True):
        if start > 2600 and not sent.on[start - 2600 : start].any():
            rx[start - 2300 : start - 300] += 3 * packet
    assert error_db(sent._replace(rx=rx)) < -60


def test_bursts_that_cannot_be_found_are_not_called_silence():
    sent, other = packets(count=500), packets(count=500, seed=1)
    rx = np.r_[sent.rx[:100_000], other.rx[100_000:]]
    status = run_canceller(sent.tx, rx, sent.tags, START).status
    assert status["state"] == "searching"
    assert "burst" in status["reason"]


@pytest.mark.parametrize("interference_db", [50, -10])
def test_length_tags_leave_a_continuous_stream_as_it_is(interference_db):
    sim = simulate(Link(interference_db=interference_db, rx_rms=0.01), 200_000)
    tags = [tag(at, "packet_len", pmt.from_long(500)) for at in range(0, 200_000, 500)]
    aligned = align(sim.tx, sim.rx, tags)
    assert told(aligned) == [137]
    np.testing.assert_array_equal(aligned.data[137:200_000], sim.tx[:-137])


def test_a_length_tagged_stream_that_pauses_once():
    tx = 0.15 * waveforms.gaussian(200_000, 0.65, 1)
    air = np.concatenate([tx[:100_000], np.zeros(33_333, tx.dtype), tx[100_000:]])
    tags = [tag(at, "packet_len", pmt.from_long(2000)) for at in range(0, 200_000, 2000)]
    aligned = align(tx, simulate(Link(), tx=air).rx, tags).data
    np.testing.assert_array_equal(aligned[137 : len(air)], air[:-137])


@pytest.mark.parametrize("stamp_error", [0, 0.25])
def test_a_receiver_that_restarts_between_samples(stamp_error):
    tx = 0.15 * waveforms.gaussian(200_000, 0.65, 1)
    later = impairments.fractional_delay(tx, -0.4)

    def spliced(before, after):
        return np.concatenate([before[:80_000], after[110_000:]]).astype(np.complex64)

    rx = spliced(simulate(Link(), tx=tx).rx, 1j * simulate(Link(), tx=later).rx)
    tags = [*START, time_tag(80_000, "rx_time", 110_000.4 - stamp_error)]
    aligned = align(tx, rx, rx_tags=tags).data
    where = (np.arange(len(rx)) > 1000) & (abs(np.arange(len(rx)) - 80_000) > 200)
    where[-1000:] = False
    assert misalignment_db(aligned, spliced(np.roll(tx, 137), np.roll(later, 137)), where) < -55


@settings(max_examples=8)
@given(st.lists(st.integers(100, 9000), min_size=1, max_size=3), st.booleans(), st.integers(0, 9))
def test_the_output_does_not_depend_on_chunks(chunks, timed, seed):
    sent = packets(
        length=700, slot=3000, count=24, timed=timed, turned=True, dropped=(9,), seed=seed
    )
    whole = align(sent.tx, sent.rx, sent.tags, START, live=False)
    cut = align(sent.tx, sent.rx, sent.tags, START, chunks, live=False)
    np.testing.assert_array_equal(cut.data, whole.data)
    assert cut.tags == whole.tags


VALUES = st.sampled_from(
    [
        pmt.PMT_NIL,
        pmt.PMT_T,
        pmt.intern("word"),
        *map(pmt.from_long, (-5, 0, 17, 3000, 2**62)),
        pmt.from_uint64(2**64 - 1),
        *map(pmt.from_double, (np.nan, np.inf, -1.0, 1e-300)),
        pmt.make_tuple(pmt.from_uint64(2**64 - 1), pmt.from_double(0.5)),
        pmt.make_tuple(pmt.from_long(1), pmt.from_double(np.nan)),
        pmt.make_tuple(pmt.from_long(1_700_000_002), pmt.from_double(0.5)),
        pmt.make_tuple(pmt.PMT_T),
    ]
)
KEYS = [
    "fdsic_lost",
    "fdsic_jump",
    "fdsic_delay",
    "rx_time",
    "rx_rate",
    "tx_time",
    "tx_eob",
    "packet_len",
]
STRAYS = st.lists(st.builds(tag, st.integers(1, 39_000), st.sampled_from(KEYS), VALUES), max_size=6)
PLAIN = simulate(Link(), 60_000)


@given(STRAYS, STRAYS)
def test_stray_tags_do_no_harm(tx_tags, rx_tags):
    aligned = align(PLAIN.tx, PLAIN.rx, tx_tags, START + rx_tags, live=False)
    assert [tag for tag in aligned.tags if tag[1].startswith("fdsic")] == [(0, "fdsic_delay", 137)]
    np.testing.assert_array_equal(aligned.data[137:60_000], PLAIN.tx[:-137])
