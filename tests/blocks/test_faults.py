"""The whole canceller, on a radio that misbehaves. Every fault strikes at sample AT."""

import threading
import time

import numpy as np
import pmt
import pytest
from fdsic_core.calibrators import open_calibrator
from fdsic_core.link import Echo, Link, simulate
from fdsic_core.signals import impairments, waveforms
from flowgraphs import Bench, power_db, run_canceller, time_tag, wait_until
from gnuradio import fdsic

LINK, LENGTH, AT = Link(), 700_000, 300_007
SIM = simulate(LINK, LENGTH)
END = slice(-100_000, None)


def rise_db(out, span):
    return power_db(out[span]) - 10 * np.log10(LINK.noise_power)


def after(first, last=None):
    return slice(AT + first, None if last is None else AT + last)


def spliced(later_rx):
    return np.concatenate([SIM.rx[:AT], later_rx[AT:]]).astype(np.complex64)


def assert_never_louder(out, rx):
    def energies(x):
        return np.sum(abs(x[: len(x) // 2048 * 2048].reshape(-1, 2048)) ** 2, axis=1)

    assert np.all(energies(out) <= 1.03 * energies(rx))


@pytest.mark.parametrize("lost", [363, 100_000])
def test_tagged_loss(lost):
    rx = np.delete(SIM.rx, slice(AT, AT + lost))
    tags = [time_tag(0, "rx_time", 0), time_tag(AT, "rx_time", AT + lost)]
    out = run_canceller(SIM.tx, rx, rx_tags=tags).out
    assert rise_db(out, after(64, 2000)) < 0.7
    assert rise_db(out, after(64)) < 0.8


@pytest.mark.parametrize("slip", [16 * 363, -1000, 1])
def test_untagged_slip(slip):
    rx = spliced(np.roll(SIM.rx, -slip))[:-6000]
    result = run_canceller(SIM.tx, rx)
    assert result.status["delay"] == 137 - slip
    assert rise_db(result.out, after(200_000)) < 0.8
    assert_never_louder(result.out, rx)


def test_transmit_underflow_passes_rx_and_keeps_the_filter():
    rx = SIM.rx.copy()
    rx[after(0, 200_000)] = SIM.noise[after(0, 200_000)]
    result = run_canceller(SIM.tx, rx)
    np.testing.assert_array_equal(result.out[after(16, 199_984)], rx[after(16, 199_984)])
    assert rise_db(result.out, after(200_512, 205_000)) < 0.6
    assert rise_db(result.out, END) < 0.7
    passing = [s for s in result.history if s["state"] == "passing"]
    assert "louder" in passing[0]["reason"]
    assert AT < passing[0]["sample"] < AT + 10_000


def test_async_messages_are_counted():
    bench = Bench(fdsic.subtract(), SIM.tx[:2000], SIM.rx[:2000])
    for code in ("underflow", "burst_ack", "time_error"):
        details = pmt.dict_add(
            pmt.make_dict(), pmt.intern("event_code"), pmt.list1(pmt.intern(code))
        )
        bench.post("async_msgs", pmt.cons(pmt.intern("uhd_async_msg"), details))
    bench.post("async_msgs", pmt.PMT_T)
    bench.run()
    assert pmt.to_python(bench.block.status())["tx_faults"] == 2


@pytest.mark.parametrize("gain", [0.5, 3.0, -1.0, 0.1j])
def test_gain_and_phase_steps(gain):
    out = fdsic.cancel(SIM.tx, spliced(gain * SIM.rx))
    assert rise_db(out / gain, after(1024, 10_000)) < 0.7
    assert rise_db(out / gain, END) < 1.0


def test_a_long_loss_while_an_echo_drifts():
    sim = simulate(Link(drifting=True), 1_300_000)
    rx = np.delete(sim.rx, slice(1_000_000, 1_250_000))
    tags = [time_tag(0, "rx_time", 0), time_tag(1_000_000, "rx_time", 1_250_000)]
    assert rise_db(run_canceller(sim.tx, rx, rx_tags=tags).out, slice(1_000_064, 1_004_000)) < 0.7


def test_a_lower_drive_is_relearned_under_a_remote_signal():
    remote = simulate(Link(remote_db=20), LENGTH).remote
    rx = spliced(simulate(LINK, tx=0.3 * SIM.tx).rx) + remote
    assert rise_db(fdsic.cancel(SIM.tx, rx) - remote, END) < 1.8


def test_a_far_lower_power_is_still_followed():
    tx = np.concatenate([SIM.tx[:150_000], SIM.tx[150_000:] / 18])
    rx = simulate(LINK, tx=tx).rx
    rx[AT:] += 0.3 * np.roll(rx, 20)[AT:]
    assert rise_db(fdsic.cancel(tx, rx), END) < 0.9


def test_a_spike_in_tx_does_not_set_its_power():
    tx = SIM.tx[:200_000].copy()
    tx[300:303] = 1e3
    assert rise_db(fdsic.cancel(tx, SIM.rx[:200_000]), END) < 0.6


def test_a_slip_under_phase_noise_is_never_louder():
    rx = simulate(Link(phase_noise_deg=3, phase_noise_bandwidth_hz=5e3), tx=SIM.tx).rx
    rx = np.delete(rx, slice(AT, AT + 363))
    assert_never_louder(fdsic.cancel(SIM.tx, rx), rx)


def test_retune_to_another_channel():
    other = Link(delay=139.8, phase_rad=3, echoes=(Echo(2.2, -6, 1), Echo(17, -25)))
    retuned = simulate(other, tx=SIM.tx).rx
    rx = spliced(retuned)
    out, never_moved = fdsic.cancel(SIM.tx, rx), fdsic.cancel(SIM.tx, retuned)
    assert rise_db(out, after(250_000)) < rise_db(never_moved, after(250_000)) + 0.2 < 0.8
    assert_never_louder(out, rx)


@pytest.mark.parametrize(("before_db", "after_db"), [(-10, 0), (0, -10)])
def test_power_step(before_db, after_db):
    level = np.where(np.arange(LENGTH) < AT, before_db, after_db)
    tx = (SIM.tx * impairments.amplitude(level)).astype(np.complex64)
    assert rise_db(fdsic.cancel(tx, simulate(LINK, tx=tx).rx), after(100_000)) < 1.5


@pytest.mark.parametrize("floor", [0, 1e-4])
def test_bursts_and_a_late_start(floor):
    n = np.arange(LENGTH)
    on = (n > 200_000) & (n % 30_000 < 4000)
    tx = (SIM.tx * np.where(on, 1, floor)).astype(np.complex64)
    rx = simulate(LINK, tx=tx).rx
    out = fdsic.cancel(tx, rx)
    assert rise_db(out, np.roll(on, 137) & (n > 400_000)) < 0.8
    assert_never_louder(out, rx)


def test_a_spell_of_tone_does_not_spoil_the_filter():
    tx = SIM.tx.copy()
    tx[after(0, 200_000)] = 0.15 * waveforms.tone(200_000, 0.07)
    out = fdsic.cancel(tx, simulate(LINK, tx=tx).rx)
    assert rise_db(out, after(5000, 195_000)) < 0.5
    assert rise_db(out, END) < 0.7


def test_multitone_needs_no_delay():
    sim = simulate(Link(waveform="multitone"), 200_000)
    found, given = fdsic.cancel(sim.tx, sim.rx), fdsic.cancel(sim.tx, sim.rx, delay=137)
    assert rise_db(found, END) < rise_db(given, END) + 0.3 < 0.8


@pytest.mark.parametrize("converter", ["dac", "adc"])
def test_a_spell_of_clipping(converter):
    sent, span = SIM.tx.copy(), after(0, 150_000)
    if converter == "dac":
        sent[span] = 0.15 * impairments.clip(sent[span] / 0.15)
    rx = simulate(LINK, tx=sent).rx
    if converter == "adc":
        rx[span] = 0.1 * impairments.clip(rx[span] / 0.1)
    out = fdsic.cancel(SIM.tx, rx)
    assert rise_db(out, END) < {"dac": 0.7, "adc": 0.5}[converter]
    assert_never_louder(out, rx)


@pytest.mark.parametrize("value", [np.nan, np.inf, 1e30])
@pytest.mark.parametrize("track", [True, False])
def test_values_that_are_not_samples(value, track):
    tx, rx = SIM.tx[:200_000].copy(), SIM.rx[:200_000].copy()
    bad_tx, bad_rx = [3, 1000, 60_000, 150_000], [5, 2000, 70_000, 170_000, 199_999]
    tx[bad_tx], rx[bad_rx] = value, value
    out = fdsic.cancel(tx, rx, track=track)
    np.testing.assert_array_equal(out[bad_rx], rx[bad_rx])
    assert np.isfinite(np.delete(out, bad_rx)).all()
    assert rise_db(out, slice(171_000, 199_000)) < (0.6 if track else 1.6)


def test_a_remote_station_that_comes_and_goes():
    remote = simulate(Link(remote_db=35), LENGTH).remote * (np.arange(LENGTH) % 100_000 > 60_000)
    out = fdsic.cancel(SIM.tx, SIM.rx + remote)
    assert rise_db(out - remote, after(0)) < 0.9


@pytest.mark.parametrize("calibrate", [None, (1000, 2000)])
@pytest.mark.parametrize("live", [True, None])
def test_a_live_stream_goes_on_without_a_late_filter(live, calibrate):
    release, model = threading.Event(), open_calibrator()

    class Slow:
        def calibrate(self, window):
            release.wait(120)
            return model.calibrate(window)

    tx, rx = np.resize(SIM.tx, 5_100_000), np.resize(SIM.rx, 5_000_000)
    block = fdsic.canceller(model=Slow(), live=live, calibrate=calibrate)
    # A radio's samples come in a lump after the machine has been busy, and then at their rate.
    bench = Bench(block, tx, rx[:1_000_000], rx_tags=[time_tag(0, "rx_time", 0)])
    bench.sources[1].ends = False
    bench.top.start()
    try:
        for end in range(1_250_000, len(rx) + 1, 250_000):
            time.sleep(0.01)
            bench.sources[1].samples = rx[:end]
        wait_until(lambda: sum(map(len, bench.sinks[0].chunks)) > 4_900_000)
    finally:
        release.set()
        bench.top.stop()
        bench.top.wait()
    assert rise_db(bench.sinks[0].data, slice(4_500_000, 4_800_000)) < 0.5
    assert bench.block.status()["filters"] == 0


def test_the_channel_is_still_followed_under_clipping_that_lasts():
    link = Link(echoes=(Echo(5.3, -10, 1, 30),))
    heard = simulate(link, 1_500_000)
    rx = heard.rx.copy()
    rx[100_000:] = 0.14 * impairments.clip(rx[100_000:] / 0.14)
    assert power_db(rx[-500_000:]) - power_db(fdsic.cancel(heard.tx, rx)[-500_000:]) > 21.9


def test_a_tx_far_below_its_first_level_is_followed_through_a_change():
    tx = Link().transmit_signal(LENGTH)
    tx[50_000:] *= 0.008
    rx = np.roll(tx, 100) * np.where(np.arange(LENGTH) < 150_000, 1, 1j)
    rx = (rx + 1e-5 * Link(seed=1).transmit_signal(LENGTH)).astype(np.complex64)
    assert power_db(fdsic.cancel(tx, rx)[END][:-8192]) < power_db(rx[END]) - 50


def test_each_path_may_have_its_own_image():
    tx = np.array([Link(seed=seed).transmit_signal(1 << 18) for seed in (1, 2)])
    paths = [np.roll(tx[0], 50) + 0.5 * np.roll(tx[0], 57), np.roll(tx[1], 50) - np.roll(tx[1], 53)]
    rx = sum(y + image * y.conj() for y, image in zip(paths, (0.02, -0.01j), strict=True))
    out = fdsic.cancel(tx, (0.4 * rx + SIM.noise[: 1 << 18]).astype(np.complex64))
    assert rise_db(np.ravel(out), slice(-100_000, -8192)) < 0.3
