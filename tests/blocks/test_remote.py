"""The remote signal comes through whole, however like tx it is."""

import numpy as np
import pytest
from fdsic_core.calibrators import open_calibrator
from fdsic_core.link import Link, noise_rise_db, simulate
from fdsic_core.signals import waveforms
from flowgraphs import run_canceller
from gnuradio import fdsic
from hypothesis import given, settings
from hypothesis import strategies as st

LENGTH = 1 << 20
SAME_MODEM = {"waveform": "framed", "remote_waveform": "framed"}
NARROW = {"remote_bandwidth": 0.001}
KEYED = {"remote_duty": 0.5, "remote_period": 100_000}


def second_half(out):
    return slice(len(out) // 2, -8192)


def rise_db(out, heard):
    return noise_rise_db(out, heard, second_half(out))


def level_change_db(out, heard):
    span = second_half(out)
    remote = heard.remote[span].astype(complex)
    gain = np.vdot(remote, out[span] - heard.noise[span]) / np.vdot(remote, remote)
    return 20 * np.log10(abs(gain))


@pytest.mark.parametrize(
    ("link", "most_db"),
    [
        pytest.param(Link(remote_db=30, **SAME_MODEM), 2.8, id="same-slots"),
        pytest.param(Link(remote_db=30, remote_lag=800, **SAME_MODEM), 2.4, id="same-pilots"),
        pytest.param(
            Link(remote_db=53, tx_duty=0.4, remote_duty=0.4, remote_lag=8000, **SAME_MODEM),
            0.5,
            id="louder-in-other-slots",
        ),
        pytest.param(Link(remote_db=30, **NARROW), 0.5, id="narrow"),
        pytest.param(Link(remote_db=30, **NARROW, **KEYED), 0.5, id="narrow-keyed"),
        pytest.param(Link(remote_db=20, bandwidth=0.004), 4.3, id="both-100-khz"),
        pytest.param(Link(remote_db=20, bandwidth=0.0005), 7.2, id="both-12-khz"),
    ],
)
def test_a_remote_signal_that_could_pass_for_interference(link, most_db):
    heard = simulate(link, LENGTH)
    result = run_canceller(heard.tx, heard.rx)
    assert rise_db(result.out, heard) < most_db
    assert abs(level_change_db(result.out, heard)) < 0.2
    assert (result.status["state"], result.status["note"]) == ("cancelling", "")


@pytest.mark.parametrize("seed", [1, 3])
@pytest.mark.parametrize("quiet", [0, 400_000])
def test_a_loud_station_as_narrow_as_tx_keeps_its_level(seed, quiet):
    link = Link(seed=seed, bandwidth=0.0005, remote_db=40, remote_start=quiet and quiet + 20_000)
    heard = simulate(link, 1 << 21)
    out = fdsic.cancel(heard.tx, heard.rx, calibrate=(0, quiet) if quiet else None)
    assert abs(level_change_db(out, heard)) < 0.2


@pytest.mark.parametrize("bandwidth", [0.6, 0.63])
def test_the_tracker_stays_still_under_a_station_with_the_same_band_edges(bandwidth):
    heard = simulate(Link(remote_db=20, bandwidth=bandwidth), 3_000_000)
    left = (fdsic.cancel(heard.tx, heard.rx) - heard.remote)[200_000:].reshape(-1, 20_000)
    assert np.var(left, axis=1).max() < 1.26 * np.var(heard.noise)  # 1 dB


@pytest.mark.parametrize(
    ("tx", "offset_hz", "most_db"),
    [
        pytest.param(waveforms.gaussian(LENGTH, 0.004), 2, 0.5, id="100-khz-by-2"),
        pytest.param(waveforms.gaussian(LENGTH, 0.004), 20, 0.5, id="100-khz-by-20"),
        pytest.param(waveforms.tone(LENGTH, 0.07), 50, 1.8, id="tone-by-50"),
        pytest.param(waveforms.tone(LENGTH, 0.07), 200, 0.7, id="tone-by-200"),
        pytest.param(waveforms.gaussian(LENGTH, 0.002), 300, 0.5, id="50-khz-by-300"),
    ],
)
def test_a_narrow_tx_is_still_followed_under_a_frequency_offset(tx, offset_hz, most_db):
    heard = simulate(Link(frequency_offset_hz=offset_hz), tx=0.15 * tx)
    assert rise_db(fdsic.cancel(heard.tx, heard.rx), heard) < most_db


def test_a_tone_is_followed_roughly_under_a_small_frequency_offset():
    tx = 0.15 * waveforms.tone(LENGTH, 0.07)
    heard = (simulate(Link(seed=seed, frequency_offset_hz=20), tx=tx) for seed in range(5))
    assert np.median([rise_db(fdsic.cancel(h.tx, h.rx), h) for h in heard]) < 2.5


def test_after_a_quiet_interval_a_remote_sweep_of_our_slope_is_no_far_echo():
    time = np.arange(LENGTH)
    sweep = np.exp(2j * np.pi * np.cumsum(0.6 * (time % 20_000 / 20_000 - 0.5)))
    heard = simulate(Link(delay=20), tx=0.15 * sweep)
    keyed = (time > 120_000) & (time % 100_000 < 15_000)
    remote = 0.01 * np.roll(sweep, 300) * np.exp(0.003j * time) * keyed
    out = fdsic.cancel(heard.tx, heard.rx + remote, calibrate=(0, 100_000))
    assert abs(np.vdot(remote, out) / np.vdot(remote, remote)) > 0.98


def test_a_large_frequency_offset_is_kept_when_tx_becomes_a_tone():
    tx = np.r_[waveforms.gaussian(LENGTH // 4, 0.6), waveforms.tone(3 * LENGTH // 4, 0.07)]
    heard = simulate(Link(frequency_offset_hz=5000), tx=0.15 * tx)
    assert rise_db(fdsic.cancel(heard.tx, heard.rx), heard) < 0.5


@pytest.mark.parametrize(("apart_hz", "level_db"), [(1e3, 10), (5e3, -26), (30e3, -26)])
def test_a_carrier_beside_a_tone_is_no_frequency_offset(apart_hz, level_db):
    """The weak carriers are all that is heard during an underflow."""
    heard = simulate(Link(), tx=0.15 * waveforms.tone(3 * LENGTH, 0.07))
    carrier = waveforms.tone(3 * LENGTH, 0.07 + apart_hz / 25e6)
    carrier *= np.std(heard.rx) * 10 ** (level_db / 20) * (np.arange(3 * LENGTH) > LENGTH)
    rx = heard.rx + carrier
    if level_db < 0:
        rx[LENGTH : LENGTH + 100_000] -= heard.interference[LENGTH : LENGTH + 100_000]
    assert rise_db(fdsic.cancel(heard.tx, rx) - carrier, heard) < 0.5


@pytest.mark.parametrize("off_from", [0, LENGTH // 8])
@pytest.mark.parametrize("remote_db", [10, 25])
def test_a_tone_is_cancelled_once_it_is_on_the_air_again(off_from, remote_db):
    heard = simulate(Link(remote_db=remote_db), tx=0.15 * waveforms.tone(LENGTH, 0.07))
    rx, off = heard.rx.copy(), slice(off_from, LENGTH // 4)
    rx[off] -= heard.interference[off]
    assert rise_db(fdsic.cancel(heard.tx, rx, delay=137), heard) < 0.5


def test_a_narrow_tx_that_keys_on_and_off_is_found():
    heard = simulate(Link(bandwidth=0.004, tx_duty=0.4, seed=389), LENGTH)
    assert rise_db(fdsic.cancel(heard.tx, heard.rx), heard) < 0.5


def test_a_keyed_carrier_at_the_centre_is_not_taken_for_dc():
    heard = simulate(Link(), LENGTH)
    carrier = waveforms.keyed(np.full(LENGTH, 0.01j, np.complex64), 0.5, 20_000)
    result = run_canceller(heard.tx, heard.rx + carrier)
    assert rise_db(result.out - carrier, heard) < 0.5
    assert "keyed signal" in result.status["note"]


def test_a_keyed_remote_station_causes_no_recalibrations():
    class Counting:
        def __init__(self):
            self.windows, self.model = 0, open_calibrator()

        def calibrate(self, window):
            self.windows += 1
            return self.model.calibrate(window)

    def windows(**keying):
        heard, model = simulate(Link(remote_db=35, **keying), LENGTH), Counting()
        fdsic.cancel(heard.tx, heard.rx, model=model)
        return model.windows

    assert windows(**KEYED) <= windows()


@pytest.mark.parametrize(
    ("tx", "noted"),
    [
        pytest.param(waveforms.tone(200_000, 0.07), True, id="tone"),
        pytest.param(np.resize(waveforms.gaussian(5000), 200_000), True, id="loop"),
        pytest.param(waveforms.chirp(1 << 19)[:200_000], True, id="sweep"),
        pytest.param(waveforms.gaussian(200_000, 0.0005), False, id="narrower"),
        pytest.param(waveforms.framed(200_000), False, id="modem"),
        pytest.param(waveforms.gaussian(200_000, 0.004), False, id="narrow"),
    ],
)
def test_the_status_says_when_tx_holds_nothing_new(tx, noted):
    heard = simulate(Link(), tx=0.15 * tx)
    status = run_canceller(heard.tx, heard.rx, delay=137).status
    assert ("tone or a loop" in status["note"]) == noted


def test_the_status_says_when_tx_has_a_carrier():
    keying = np.repeat(np.random.default_rng(0).integers(2, size=10_000), 20)
    heard = simulate(Link(), tx=0.15 * keying * waveforms.tone(200_000, 0.01))
    assert "tx has a carrier" in run_canceller(heard.tx, heard.rx).status["note"]


@pytest.mark.parametrize("fields", [{}, {"bandwidth": 0.02}], ids=str)
def test_removing_phase_noise_keeps_the_remote_signals_level(fields):
    heard = simulate(Link(phase_noise_deg=1, remote_db=10, **fields), 500_000)
    assert abs(level_change_db(fdsic.cancel(heard.tx, heard.rx), heard)) < 0.2


def test_nor_does_it_take_a_narrow_station_that_has_just_come_on():
    keyed = {"remote_db": 10, "remote_duty": 0.1, "remote_start": 300_000}
    heard = simulate(Link(phase_noise_deg=1.5, bandwidth=0.004, tx_rms=0.08, **keyed), LENGTH)
    out = fdsic.cancel(heard.tx, heard.rx)
    assert abs(level_change_db(out, heard)) < 0.2


def test_a_modem_that_starts_after_another_signal_is_recognised():
    link = Link(remote_db=30, remote_start=320_000, **SAME_MODEM)
    tx = link.transmit_signal(2 * LENGTH)
    tx[:160_000] = 0.15 * waveforms.tone(160_000, 0.05)
    heard = simulate(link, tx=tx)
    result = run_canceller(heard.tx, heard.rx)
    assert abs(level_change_db(result.out, heard)) < 0.2
    assert result.status["note"] == ""


def test_a_remote_signal_far_above_the_interference_is_no_mismatch():
    heard = simulate(Link(interference_db=20, remote_db=45, rx_rms=0.005), LENGTH)
    assert run_canceller(heard.tx, heard.rx).status["state"] == "cancelling"


@st.composite
def remote_stations(draw):
    likeness = draw(
        st.sampled_from([{}, {"remote_waveform": "qpsk"}, SAME_MODEM, {"bandwidth": 0.01}])
    )
    bandwidth = draw(st.none() | st.floats(-3, -0.2).map(lambda exponent: 10**exponent))
    return Link(
        seed=draw(st.integers(0, 999)),
        remote_bandwidth=None if likeness is SAME_MODEM else bandwidth,
        remote_offset_hz=draw(st.just(0.0) | st.floats(-1e3, 1e3) | st.floats(-4e6, 4e6)),
        remote_db=draw(st.floats(5, 45)),
        remote_duty=draw(st.just(1.0) | st.floats(0.1, 0.9)),
        remote_period=draw(st.integers(2000, 100_000)),
        remote_lag=draw(st.sampled_from([0, 3, 800, 901])),
        **likeness,
    )


@settings(max_examples=20)
@given(remote_stations())
def test_the_remote_signal_keeps_its_level(link):
    heard = simulate(link, 500_000)
    assert abs(level_change_db(fdsic.cancel(heard.tx, heard.rx), heard)) < 0.2
