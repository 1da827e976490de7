"""Which delay is taken and kept, among false peaks and time stamps that mislead."""

import numpy as np
import pmt
import pytest
from fdsic_core.link import Echo, Link, simulate
from fdsic_core.signals import impairments, waveforms
from flowgraphs import tag, time_tag
from packets import START, align, told

N = 400_000
TIME = np.arange(N)
SIM = simulate(Link(), N)


def late(x, samples):
    return np.concatenate([np.zeros(samples, x.dtype), x[: len(x) - samples]])


def test_spoilt_first_bursts_are_soon_made_up_for():
    tx = SIM.tx * (TIME % 10_000 < 2000)
    off_frequency = tx * np.exp(2j * np.pi * 0.003 * TIME * (TIME < 20_000))
    aligned = align(tx, simulate(Link(), tx=off_frequency.astype(tx.dtype)).rx)
    np.testing.assert_array_equal(aligned.data[30_000:N], late(tx, 137)[30_000:])


def test_a_faint_false_peak_is_left_at_once():
    false = 0.05 * late(SIM.tx, 9000) + 0.05 * waveforms.gaussian(N, 1, 5)
    aligned = align(SIM.tx, np.where(TIME < 30_000, false, SIM.rx).astype(np.complex64))
    assert told(aligned)[-2:] == [9000, 137]
    assert aligned.tags[-1][0] < 66_000


@pytest.mark.parametrize("skew", [150_000, -150_000, -1_500_000])
def test_files_that_start_far_apart(skew):
    tx = waveforms.gaussian(N + abs(skew), 0.65, 1)
    aligned = align(tx, late(tx, skew)[:N] if skew > 0 else tx[-skew:], live=False)
    assert told(aligned)[-1] == skew
    assert aligned.tags[-1][0] <= max(skew, 0)


def test_a_long_unmarked_loss():
    aligned = align(SIM.tx, np.delete(SIM.rx, slice(100_000, 300_000)))
    assert told(aligned) == [137, 137 - 200_000]
    assert told(aligned, "fdsic_lost") == [200_000]
    assert aligned.tags[-1][0] < 100_000 + 32_768


def test_a_lowered_max_delay_bounds_the_search():
    assert "correlate" in told(align(SIM.tx, late(SIM.tx, 3000)[:60_000], max_delay=100))[-1]


@pytest.mark.parametrize("given", [None, 137])
@pytest.mark.parametrize("louder_db", [2, 20])
@pytest.mark.parametrize("remote_from", [0, 70_000])
def test_a_relayed_signal_does_not_take_the_delay(remote_from, louder_db, given):
    remote = np.roll(SIM.tx, -5000) * 0.667 * 10 ** (louder_db / 20) * (remote_from <= TIME)
    aligned = align(SIM.tx, (SIM.rx + remote).astype(np.complex64), delay=given)
    assert told(aligned) == [137]
    assert told(aligned, "fdsic_ambiguous") == [True] or given


def test_a_relay_whose_tx_begins_after_the_remote_signal():
    tx = late(SIM.tx, 30_000)
    aligned = align(tx, simulate(Link(), tx=tx).rx + SIM.tx)
    assert told(aligned)[-1] == 137
    assert aligned.tags[-1][0] < 70_000


def test_a_relayed_signal_is_not_taken_during_an_underflow():
    remote = np.roll(SIM.tx, -5000) * (TIME > 50_000)
    rx = np.where(abs(TIME - 200_000) < 50_000, SIM.noise, SIM.rx) + remote
    assert told(align(SIM.tx, rx)) == [137]


@pytest.mark.parametrize("louder_db", [6, 25])
@pytest.mark.parametrize("period", [16_000, 96_000])
@pytest.mark.parametrize("first", ["ours", "theirs"])
def test_a_louder_station_with_the_same_frames_in_other_slots(first, period, louder_db):
    ours = (TIME % period < period // 2) == (first == "ours")
    tx = 0.15 * waveforms.framed(N, seed=1) * ours
    remote = 0.1 * 10 ** (louder_db / 20) * late(waveforms.framed(N, seed=2) * ~ours, 300)
    delays = told(align(tx, (simulate(Link(bits=None), tx=tx).rx + remote).astype(tx.dtype)))
    assert [delay for delay in delays if isinstance(delay, int)] == [137]


@pytest.mark.parametrize("seed", [0, 1, 2])
def test_a_very_narrow_signal_does_not_wander(seed):
    sim = simulate(Link(bandwidth=0.0005, remote_db=20, seed=seed), 1 << 20)
    (delay,) = told(align(sim.tx, sim.rx))
    assert abs(delay - 137) < 32


def test_a_hopping_signal_does_not_wander():
    link = Link(waveform="hopping", echoes=(Echo(6.4, -6.0, 1.0), Echo(30.0, -15.0)))
    sim = simulate(link, 1 << 21)
    (delay,) = told(align(sim.tx, sim.rx))
    assert abs(delay - 137) < 16


@pytest.mark.parametrize("ppm", [5, -12])
@pytest.mark.parametrize("given", [None, 130])
def test_a_clock_offset_is_followed_in_steps_of_one(ppm, given):
    sim = simulate(Link(clock_offset_ppm=ppm), 1 << 20)
    aligned = align(sim.tx, sim.rx, delay=given)
    delays = told(aligned)
    assert set(np.diff(delays)) == {np.sign(ppm)}
    assert delays[-1] - delays[0] == pytest.approx(ppm * 1.05, abs=1.2)
    assert not told(aligned, "fdsic_lost")


@pytest.mark.parametrize(("off_for", "doubted"), [(200_000, False), (700_000, True)])
def test_a_delay_that_no_longer_matches_is_doubted_but_kept(off_for, doubted):
    sim = simulate(Link(), 1 << 20)
    sim.rx[100_000 : 100_000 + off_for] = sim.noise[100_000 : 100_000 + off_for]
    aligned = align(sim.tx, sim.rx)
    reason = "rx no longer matches tx at any delay in range"
    assert told(aligned) == ([137, reason, 137] if doubted else [137])
    np.testing.assert_array_equal(aligned.data[: 1 << 20], late(sim.tx, 137))


def stamps(seen_as, every=4096):
    return [time_tag(at, "rx_time", seen_as(at)) for at in range(0, N, every)]


@pytest.mark.parametrize(
    "tags",
    [
        stamps(lambda at: at + 0.6 * np.sin(at + 1)),
        stamps(lambda at: round(at / 25) * 25, every=363),
        stamps(lambda at: at * 25),
        stamps(lambda at: at * 1.25, every=363),
        stamps(lambda at: at / 2),
        [*START, time_tag(100_000, "rx_time", 100_000 + 2 * 25e6)],
    ],
    ids=["jitter", "microseconds", "slow rate", "other rate", "fast rate", "clock set"],
)
def test_stamps_that_the_signal_contradicts_are_no_loss(tags):
    aligned = align(SIM.tx, SIM.rx, rx_tags=tags)
    np.testing.assert_array_equal(aligned.data[:N], late(SIM.tx, 137))
    assert not told(aligned, "fdsic_lost")


def test_a_real_loss_among_stamps_that_round():
    tags = stamps(lambda at: round((at + 7001 * (at >= 102_400)) / 25) * 25)
    rx = np.delete(SIM.rx, slice(102_400, 109_401))
    aligned = align(SIM.tx, rx, rx_tags=tags).data
    np.testing.assert_allclose(aligned[140_000:390_000], SIM.tx[146_864:396_864], atol=5e-4)


@pytest.mark.parametrize("silent_after", [False, True])
def test_a_recording_may_declare_a_gap_of_hours(silent_after):
    rate, lost = 1000.0, 9_000_000
    tx = np.resize(SIM.tx[:399_989], lost + 100_000)
    tx[lost + 49_000 : lost + 70_000] *= not silent_after
    rx = np.delete(late(tx, 9), slice(50_000, 50_000 + lost))
    tags = [tag(0, "rx_rate", pmt.from_double(rate))] + [
        tag(at, "rx_time", pmt.make_tuple(pmt.from_uint64(seconds), pmt.from_double(0)))
        for at, seconds in [(0, 0), (50_000, (50_000 + lost) // 1000)]
    ]
    aligned = align(tx, rx, rx_tags=tags, live=False)
    np.testing.assert_array_equal(aligned.data[: len(rx)], rx)
    assert told(aligned, "fdsic_lost") == [lost]


def test_an_unmarked_slip_between_samples_keeps_the_filter_valid():
    slipped = simulate(Link(delay=1137.8), tx=SIM.tx).rx
    aligned = align(SIM.tx, np.where(TIME < 100_000, SIM.rx, slipped)).data
    expected = impairments.fractional_delay(SIM.tx, 1137.5)
    assert abs(aligned - np.pad(expected, (0, 48)))[140_000:390_000].max() < 0.003
