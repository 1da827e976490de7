"""What a quiet interval taught outlasts any remote signal, and yields to a real change."""

import numpy as np
import pytest
from fdsic_core.link import Link, noise_rise_db, simulate
from fdsic_core.signals import waveforms
from flowgraphs import run_canceller
from gnuradio import fdsic
from hypothesis import given, settings
from hypothesis import strategies as st

LENGTH = 1 << 20
SECOND_HALF = slice(LENGTH // 2, -8192)
LOUD = {"rx_rms": 0.05}  # leaves the converter room for a station above the interference
KEYED = {"remote_duty": 0.5, "remote_period": 100_000}


def both(waveform, **fields):
    return {"waveform": waveform, "remote_waveform": waveform, **fields}


def loss_db(link, quiet):
    heard = simulate(link, LENGTH)
    tracked, fixed = (
        noise_rise_db(
            fdsic.cancel(heard.tx, heard.rx, calibrate=(0, quiet), track=track), heard, SECOND_HALF
        )
        for track in (True, False)
    )
    return tracked - fixed


@pytest.mark.parametrize(
    ("quiet", "fields"),
    [
        (60_000, {"remote_db": 40}),
        (60_000, {"remote_db": 30, "remote_bandwidth": 0.001, **KEYED}),
        (4096, both("ofdm", seed=31, remote_db=55, remote_lag=800, **LOUD)),
        (16_384, both("framed", seed=1, remote_db=45)),
        (65_536, both("framed", seed=137, remote_db=55, **LOUD)),
        (65_536, both("hopping", remote_db=45)),
        (4096, both("hopping", seed=146, remote_db=50, **LOUD)),
        (400_000, both("multitone", seed=1, remote_db=30)),
        (65_536, {"waveform": "multitone", "remote_waveform": "framed", "remote_db": 30}),
        (60_000, {"seed": 72, "bandwidth": 0.004, "remote_db": 40}),
        (400_000, {"seed": 3, "bandwidth": 0.001, "remote_db": 40}),
        (65_536, {"seed": 105, "bandwidth": 0.0005, "remote_db": 45, **KEYED}),
        (65_536, {"seed": 147, "bandwidth": 0.02, "remote_db": 55, **KEYED, **LOUD}),
        (65_536, both("qpsk", bandwidth=0.0005, interference_db=40, remote_db=50, rx_rms=0.004)),
        (65_536, {"tx_duty": 0.4, "rx_dc_db": 20, "remote_db": 45, "remote_bandwidth": 0.001}),
    ],
    ids=str,
)
def test_tracking_keeps_what_the_interval_taught(quiet, fields):
    assert loss_db(Link(remote_start=quiet + 20_000, **fields), quiet) < 0.5


@st.composite
def stations(draw):
    waveform = draw(st.sampled_from(["gaussian", "qpsk", "ofdm", "framed"]))
    widths = st.floats(-3.3, -0.2).map(lambda exponent: 10**exponent)
    single_carrier = waveform in ("gaussian", "qpsk")
    quiet = draw(st.integers(4096, 300_000))
    return quiet, Link(
        seed=draw(st.integers(0, 999)),
        **both(waveform, **LOUD),
        bandwidth=draw(widths) if single_carrier else 0.65,
        remote_bandwidth=draw(st.none() | widths) if single_carrier else None,
        remote_start=quiet + draw(st.integers(1000, 100_000)),
        remote_db=draw(st.floats(10, 55)),
        remote_offset_hz=draw(st.just(0.0) | st.floats(-1e3, 1e3)),
        remote_duty=draw(st.just(1.0) | st.floats(0.1, 0.9)),
        remote_period=draw(st.integers(2000, 100_000)),
        remote_lag=draw(st.sampled_from([0, 3, 800, 901])),
    )


def test_a_station_that_keys_on_just_after_the_interval():
    keyed = {"remote_start": 7813, "remote_duty": 0.5, "remote_period": 7422}
    assert loss_db(Link(**both("ofdm", seed=2, remote_db=40, **keyed, **LOUD)), 6808) < 0.5


@pytest.mark.parametrize(
    ("quiet", "start", "fields"),
    [
        (21_163, 25_093, both("ofdm", seed=414, remote_db=37)),
        (4096, 5096, both("gaussian", bandwidth=0.01, remote_db=21)),
        (5052, 6528, both("qpsk", bandwidth=0.00487, remote_db=54)),
        (35_145, 36_345, both("qpsk", seed=903, bandwidth=0.01462, remote_db=12)),
        (40_925, 42_124, both("qpsk", seed=485, bandwidth=0.04648, remote_db=48)),
    ],
    ids=str,
)
def test_a_station_that_starts_soon_after_the_interval(quiet, start, fields):
    assert loss_db(Link(remote_start=start, **fields, **LOUD), quiet) < 0.5


@settings(max_examples=15)
@given(stations())
def test_whatever_the_remote_signal(station):
    quiet, link = station
    assert loss_db(link, quiet) < 0.5


def test_the_status_says_when_a_signal_with_the_loops_period_is_spared():
    heard = simulate(Link(**both("multitone", remote_db=30, remote_start=100_000)), 300_000)
    status = run_canceller(heard.tx, heard.rx[:280_000], calibrate=(0, 65_536)).status
    assert status["state"] == "cancelling"
    assert "taken for a remote station" in status["note"]


@pytest.mark.parametrize("step", [0.9, 0.5j])
@pytest.mark.parametrize(
    "fields", [{}, {"waveform": "multitone"}, {"waveform": "framed"}, {"bandwidth": 0.004}], ids=str
)
def test_a_step_in_gain_is_still_followed(fields, step):
    heard = simulate(Link(**fields), LENGTH)
    rx = heard.rx + (step - 1) * heard.interference * (np.arange(LENGTH) > 300_123)
    out = fdsic.cancel(heard.tx, rx, calibrate=(0, 65_536))
    assert noise_rise_db(out, heard, SECOND_HALF) < 0.6


def packets(length, period, preamble, seed):
    """Every station's packets begin alike."""
    slots = np.zeros((LENGTH // period + 1, period), np.complex64)
    slots[:, :length] = np.resize(waveforms.gaussian(LENGTH, 0.6, seed), (len(slots), length))
    slots[:, :preamble] = waveforms.gaussian(preamble, 0.6, 99)
    return slots.ravel()[:LENGTH]


@pytest.mark.parametrize(
    ("tx", "remote", "remote_db"),
    [
        *(
            pytest.param(packets(*layout, 1), packets(*layout, 2), level, id=f"packets-{layout}")
            for layout, level in [
                ((600, 2000, 256), 45),
                ((1000, 2500, 48), 30),
                ((3000, 10_000, 256), 50),
                ((40_000, 50_000, 1000), 35),
            ]
        ),
        pytest.param(
            waveforms.tone(LENGTH, 0.01), waveforms.tone(LENGTH, 0.010002), 20, id="tones"
        ),
    ],
)
def test_a_station_that_sends_what_tx_does_is_spared(tx, remote, remote_db):
    link = Link(**LOUD)
    heard = simulate(link, tx=0.15 * tx)
    remote = np.roll(remote, 137) * (link.noise_power * 10 ** (remote_db / 10)) ** 0.5
    remote[:400_000] = 0
    tracked, fixed = (
        fdsic.cancel(heard.tx, heard.rx + remote, calibrate=(0, 300_000), track=track) - remote
        for track in (True, False)
    )
    assert (
        noise_rise_db(tracked, heard, SECOND_HALF) < noise_rise_db(fixed, heard, SECOND_HALF) + 0.5
    )


@pytest.mark.parametrize(
    ("change", "seed"), [("slip", 0), ("slip", 6), ("slip", 8), ("louder", 0), ("other tones", 0)]
)
def test_a_loop_is_followed_through_what_no_station_could_cause(change, seed):
    tx = 0.1 * np.resize(waveforms.gaussian(512, 0.65, seed), LENGTH)
    tx[200_000:] = {
        "slip": tx,
        "louder": 2 * tx,
        "other tones": 0.1 * waveforms.multitone(LENGTH),
    }[change][200_000:]
    heard = simulate(Link(seed=seed), tx=np.insert(tx, 200_000, 0)[:-1] if change == "slip" else tx)
    out = fdsic.cancel(tx, heard.rx, calibrate=(0, 65_536))
    assert noise_rise_db(out, heard, slice(-200_000, -8192)) < 0.8


@pytest.mark.parametrize("seed", [2, 3])
def test_a_slip_under_a_loop_is_not_taken_for_motion(seed):
    tx = 0.1 * np.resize(waveforms.gaussian(512, seed=seed), 450_000)
    heard = simulate(Link(seed=seed), tx=np.insert(tx, 200_000, 0)[:-1])
    out = fdsic.cancel(tx, heard.rx, calibrate=(0, 65_536))
    assert noise_rise_db(out, heard, slice(330_000, -8192)) < 0.6


def test_one_packet_over_and_over_is_a_loop_and_is_followed():
    packet = 0.15 * waveforms.gaussian(1000)
    gaps = np.random.default_rng(0).integers(500, 2000, 500)
    heard = simulate(Link(), tx=np.concatenate([np.pad(packet, (0, g)) for g in gaps])[:LENGTH])
    rx = heard.rx + heard.interference * (np.arange(LENGTH) > 300_000)
    result = run_canceller(heard.tx, rx, calibrate=(0, 65_536))
    assert noise_rise_db(result.out, heard, SECOND_HALF) < 1
    assert "loop" in result.status["note"]


def test_a_narrow_tx_keeps_its_delay_through_an_underflow():
    message = waveforms.gaussian(2 * LENGTH, 0.00025).real
    tx = 0.15 * np.exp(2j * np.pi * 0.00035 * np.cumsum(message, dtype=float))
    aired = tx.copy()
    aired[800_000:820_000] = 0
    heard = simulate(Link(), tx=aired)
    out = fdsic.cancel(tx, heard.rx, calibrate=(0, 300_000))
    assert noise_rise_db(out, heard, slice(LENGTH, -8192)) < 0.5
