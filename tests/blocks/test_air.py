"""Long and moving channels, and what oscillators and clocks add to them."""

import functools

import numpy as np
import pytest
from fdsic_core import Canceller
from fdsic_core.link import SCENES, Echo, Link, noise_rise_db, simulate
from fdsic_core.signals.impairments import amplitude, carrier
from fdsic_core.signals.waveforms import SWEEP, chirp, gaussian, hopping, keyed, qpsk
from flowgraphs import run_canceller
from gnuradio import fdsic
from gnuradio.fdsic.echoes import list_echoes
from gnuradio.fdsic.loopback.trial import run_trial

LENGTH = 1 << 20
SETTLED = slice(LENGTH // 2, -8192)


@functools.lru_cache(3)
def cancelled(link):
    heard = simulate(link, LENGTH)
    return heard, run_canceller(heard.tx, heard.rx, samp_rate=link.rate_hz)


def rise_db(link):
    if link.tx_channels > 1:
        heard = simulate(link, LENGTH)
        return noise_rise_db(fdsic.cancel(heard.tx, heard.rx), heard, SETTLED)
    heard, result = cancelled(link)
    return noise_rise_db(result.out, heard, SETTLED)


def rise_under_db(link, tx):
    heard = simulate(link, tx=tx.astype(np.complex64))
    return noise_rise_db(fdsic.cancel(heard.tx, heard.rx, samp_rate=link.rate_hz), heard, SETTLED)


@pytest.mark.parametrize("scene", ["room", "street"])
def test_the_status_lists_the_scenes_echoes(scene):
    """Those within a few samples of a stronger one cannot be resolved, and are not looked for."""
    link = Link(scene=scene)
    status = cancelled(link)[1].status
    assert (status["state"], status["prediction"]) == ("cancelling", "tracker")
    listed = np.transpose([status[key] for key in ("echo_lags", "echo_db", "echo_doppler_hz")])
    for lag, _, _ in listed:
        assert min(abs(lag - path.delay) for path in link.paths) < 1.5
    for echo in SCENES[scene]:
        doppler_hz = echo.doppler_at(np.array(LENGTH / link.rate_hz))
        near = listed[abs(listed[:, 0] - echo.delay) < 1.5]
        if doppler_hz:
            (mover,) = near[near[:, 2] != 0]
            assert mover[2] == pytest.approx(doppler_hz, rel=0.1)
            assert mover[1] == pytest.approx(echo.level_db, abs=1.5)
        elif sum(abs(path.delay - echo.delay) < 3 for path in link.paths) == 1:
            assert near[:, 1:].tolist() == [[pytest.approx(echo.level_db, abs=1), 0]]


@pytest.mark.parametrize("rate_hz", [2e6, 5e6])
def test_neighbouring_movers_get_their_own_doppler_or_none(rate_hz):
    """The room's first two are five samples apart, and the tracker's gains mix them."""
    link = Link(rate_hz, scene="room")
    heard, lags = simulate(link, LENGTH), set()
    canceller, movers = Canceller(rate_hz), [p.delay for p in link.paths if p.doppler_hz]
    for tx, rx in zip(np.split(heard.tx, 8), np.split(heard.rx, 8), strict=True):
        canceller.process(tx, rx)
        status = canceller.status()
        for mover in filter(lambda echo: echo.doppler_hz, list_echoes(status)):
            (path,) = (p for p in link.paths if p.doppler_hz and abs(p.delay - mover.lag) < 1.5)
            doppler_hz = path.doppler_at(np.array(status["sample"] / rate_hz))
            assert mover.doppler_hz == pytest.approx(doppler_hz, rel=0.25)
            assert mover.level_db == pytest.approx(path.level_db, abs=2.5)
            lags.add(path.delay)
    assert {min(movers), max(movers)} <= lags


@pytest.mark.parametrize("chunks", [(363,), (1, 4095, 29, 70_001)])
def test_the_trackers_output_does_not_depend_on_chunks(chunks):
    heard = simulate(Link(scene="room", phase_noise_deg=1, waveform="framed"), 300_000)
    result = run_canceller(heard.tx, heard.rx, chunks=chunks)
    assert result.status["prediction"] == "tracker"
    assert result.status["phase_noise_deg"] > 0
    np.testing.assert_array_equal(result.out, fdsic.cancel(heard.tx, heard.rx))


@pytest.mark.parametrize(
    ("link", "most_db"),
    [
        pytest.param(Link(scene="room"), 0.6, id="room"),
        pytest.param(Link(scene="street"), 0.7, id="street"),
        pytest.param(Link(scene="room", remote_db=20), 1.3, id="room-remote"),
        pytest.param(Link(scene="street", remote_db=20), 1.5, id="street-remote"),
        pytest.param(Link(scene="room", rate_hz=1e6, waveform="qpsk"), 0.8, id="room-1-msps"),
        pytest.param(Link(echoes=(Echo(-64, -25), Echo(512, -25))), 0.5, id="furthest-echoes"),
        pytest.param(Link(clock_offset_ppm=2), 1.6, id="clock-offset"),
        pytest.param(Link(clock_offset_ppm=-20), 1.4, id="large-clock-offset"),
        pytest.param(Link(scene="room", frequency_offset_hz=20), 0.7, id="room-20-hz"),
        pytest.param(Link(scene="room", frequency_offset_hz=100), 0.7, id="room-100-hz"),
        pytest.param(Link(waveform="framed", frequency_offset_hz=20), 0.5, id="modem-20-hz"),
        pytest.param(Link(tuning_offset_hz=2442), 0.5, id="turning-image"),
        pytest.param(Link(waveform="hopping"), 0.5, id="hopping"),
        pytest.param(Link(scene="room", tx_duty=0.2), 0.5, id="room-bursts"),
        pytest.param(Link(scene="room", waveform="lora"), 0.8, id="room-lora"),
        pytest.param(
            Link(1e6, waveform="lora", bandwidth=0.125, scene="room"), 3.6, id="slow-lora"
        ),
        pytest.param(
            Link(scene="room", phase_noise_deg=1, phase_noise_bandwidth_hz=1e3),
            1.1,
            id="room-slow-phase-noise",
        ),
        pytest.param(
            Link(tx_channels=2, rx_channels=2, phase_noise_deg=1, separate_oscillators=True),
            5.5,
            id="an-oscillator-each",
        ),
    ],
)
def test_the_interference_is_taken_down_to_the_noise(link, most_db):
    assert rise_db(link) < most_db


def test_a_chirp_is_cancelled_once_it_has_crossed_the_band_a_few_times():
    heard = simulate(Link(waveform="chirp"), 5 * SWEEP)
    assert noise_rise_db(fdsic.cancel(heard.tx, heard.rx), heard, slice(4 * SWEEP, -8192)) < 0.7


@pytest.mark.parametrize(("seed", "centre", "offset_hz"), [(0, 0, 0), (1, 0, 0), (2, 0.2, 1250)])
def test_on_off_keying_is_cancelled(seed, centre, offset_hz):
    keys = np.random.default_rng(seed).integers(2, size=LENGTH // 16).repeat(16)
    link = Link(seed=seed, frequency_offset_hz=offset_hz)
    assert rise_under_db(link, 0.2 * keys * carrier(centre, 0, LENGTH)) < 0.5


@pytest.mark.parametrize("seed", range(2))
def test_a_real_tx_is_followed_under_a_frequency_offset(seed):
    """It is its own I/Q image, so an image that turned could pass for the offset."""
    keys = np.random.default_rng(seed).integers(2, size=LENGTH // 16).repeat(16)
    bpsk = qpsk(LENGTH, 0.12, seed).real
    assert rise_under_db(Link(2e6, seed, frequency_offset_hz=390), 0.2 * keys) < 0.5
    assert rise_under_db(Link(1e6, seed, frequency_offset_hz=180), 0.2 * bpsk) < 0.5


@pytest.mark.parametrize(("seed", "offset_hz"), [(2, 200), (0, 1000)])
def test_a_real_tx_is_followed_with_an_offset_and_a_receivers_image(seed, offset_hz):
    link = Link(2e6, seed, frequency_offset_hz=offset_hz)
    heard = simulate(link, tx=0.2 * qpsk(LENGTH, 0.4, seed).real.astype(np.complex64))
    out = fdsic.cancel(heard.tx, heard.rx + 0.01 * heard.interference.conj(), samp_rate=2e6)
    assert noise_rise_db(out, heard, SETTLED) < 0.6


@pytest.mark.parametrize("seed", [0, 6])
def test_an_image_that_seemed_to_turn_at_the_start_is_checked_again(seed):
    assert rise_db(Link(2e6, seed, "qpsk", bandwidth=0.11, frequency_offset_hz=17)) < 0.5


@pytest.mark.parametrize("seed", range(4))
def test_fast_movers_are_followed_from_burst_to_burst(seed):
    """The fastest turns by two thirds of a cycle in each pause."""
    link = Link(12.5e6, seed, scene="street", tx_duty=0.24, tx_period=57_000, remote_db=12)
    assert rise_db(link) < 0.6


@pytest.mark.parametrize(("offset_hz", "given_hz"), [(1000, 0), (100e3, -100e3)])
def test_the_carriers_leakage_is_cancelled_under_an_offset(offset_hz, given_hz):
    heard = simulate(Link(frequency_offset_hz=offset_hz), LENGTH)
    leakage = 0.003 * carrier(offset_hz / 25e6, 0, LENGTH)
    out = fdsic.cancel(heard.tx, heard.rx + leakage, rx_offset_hz=given_hz)
    assert noise_rise_db(out, heard, SETTLED) < 0.5


@pytest.mark.parametrize(("seed", "offset_hz"), [(1, 100), (5, 20)])
def test_a_frequency_offset_is_followed_from_hop_to_hop(seed, offset_hz):
    assert rise_db(Link(seed=seed, waveform="hopping", frequency_offset_hz=offset_hz)) < 0.9


@pytest.mark.parametrize("seed", range(4))
def test_bursts_from_a_radio_with_a_free_clock_are_not_taken_for_phase_noise(seed):
    clocks = {"clock_offset_ppm": 10, "frequency_offset_hz": 2000}
    heard = simulate(Link(seed=seed, tx_duty=1 / 3, tx_period=45_000, **clocks), 450_000)
    result = run_canceller(heard.tx, heard.rx, samp_rate=25e6)
    assert {status["phase_noise_deg"] for status in result.history} == {0}
    assert noise_rise_db(result.out, heard, slice(225_000, -8192)) < 1.2


def test_movers_under_a_hopping_tx():
    links = [Link(seed=seed, scene="room", waveform="hopping") for seed in range(5)]
    assert np.median([rise_db(link) for link in links]) < 6


@pytest.mark.parametrize(
    ("rate_hz", "lag", "waveform", "median_db"),
    [(10e6, 250, functools.partial(chirp, sweep=1 << 16), 1.6), (1e6, 140, hopping, 13.5)],
    ids=["sweep", "hops"],
)
def test_a_far_mover_under_a_tx_that_moves_on(rate_hz, lag, waveform, median_db):
    def rise(seed):
        link = Link(rate_hz, seed, echoes=(Echo(lag, -25, 0, 40),))
        return rise_under_db(link, 0.15 * waveform(LENGTH, 0.8, seed))

    assert np.median([rise(seed) for seed in range(3)]) < median_db


@pytest.mark.parametrize("seed", range(3))
def test_a_narrow_tx_is_followed_among_movers_and_under_a_clock_offset(seed):
    assert rise_db(Link(12.5e6, seed, scene="room", waveform="fsk", bandwidth=0.02)) < 1.1
    assert rise_db(Link(4e6, seed, waveform="qpsk", bandwidth=0.015, clock_offset_ppm=4)) < 0.5


@pytest.mark.parametrize("seed", range(2))
def test_a_sweep_among_movers_stays_cancelled_once_solves_are_rationed(seed):
    heard = simulate(Link(seed=seed, scene="room", waveform="chirp"), 4 * LENGTH)
    assert noise_rise_db(fdsic.cancel(heard.tx, heard.rx), heard, slice(3 * LENGTH, -8192)) < 1.5


@pytest.mark.parametrize(("centre", "most_db"), [(-0.35, 2.9), (0.26, 0.9)])
def test_a_keyed_loop_away_from_the_centre_is_not_taken_for_a_modems_frames(centre, most_db):
    loop = np.resize(gaussian(1827, 0.18), LENGTH) * carrier(centre, 0, LENGTH)
    assert rise_under_db(Link(scene="room"), 0.15 * keyed(loop, 0.67, 24_661)) < most_db


def test_a_loop_is_found_under_a_frequency_offset():
    link = Link(2e6, delay=1900, frequency_offset_hz=280)
    assert rise_under_db(link, 0.15 * np.resize(gaussian(27_000, 0.5), LENGTH)) < 0.5


def test_unresolved_movers_under_narrow_bursts():
    movers = (Echo(1.9, -26, 0, 50), Echo(2.5, -26, 1, -21), Echo(8.7, -29, 2, 8))
    bursts = {"bandwidth": 0.08, "tx_duty": 0.55, "tx_period": 33_000, "interference_db": 40}
    assert max(rise_db(Link(2e6, seed, echoes=movers, **bursts)) for seed in range(3)) < 2.7


def test_movers_that_start_reverse_and_stop():
    course = ((0, 0), (0.1, 0), (0.15, 40), (0.25, 40), (0.35, -40), (0.45, 0), (1, 0))
    link = Link(rate_hz=2e6, echoes=(Echo(9.4, -25, 0, course), Echo(71.2, -33, 1, course)))
    heard, result = cancelled(link)
    spans = (slice(first, first + 50_000) for first in range(150_000, 950_001, 50_000))
    assert max(noise_rise_db(result.out, heard, span) for span in spans) < 1.6


@pytest.mark.parametrize(("remote_db", "most_db"), [(None, 2.6), (20, 8.9)])
def test_phase_noise_is_measured_and_removed(remote_db, most_db):
    link = Link(phase_noise_deg=1, remote_db=remote_db)
    assert rise_db(link) < most_db
    assert cancelled(link)[1].status["phase_noise_deg"] == pytest.approx(1, abs=0.15)


@pytest.mark.parametrize("remote", [{}, {"remote_db": 30, "remote_bandwidth": 0.001}])
def test_the_phase_smoother_is_off_with_clean_oscillators(remote):
    heard = simulate(Link(**remote), 400_000)
    history = run_canceller(heard.tx, heard.rx, samp_rate=5e6).history
    assert {status["phase_noise_deg"] for status in history} == {0}


def test_slow_phase_noise_is_removed_on_most_links():
    links = [Link(seed=seed, phase_noise_deg=1, phase_noise_bandwidth_hz=5e3) for seed in range(3)]
    assert np.median([rise_db(link) for link in links]) < 1.3


def test_samples_that_are_no_numbers_do_not_hide_the_phase_noise():
    heard = simulate(Link(phase_noise_deg=1), 500_000)
    rx = heard.rx.copy()
    rx[300_000:330_000] = np.nan
    assert noise_rise_db(fdsic.cancel(heard.tx, rx), heard, slice(340_000, -8192)) < 2.5


def test_a_frozen_state_does_not_turn_on_with_the_phase_noise():
    """Unfollowed, 1° is 14.9 dB above the noise."""
    heard, canceller = simulate(Link(phase_noise_deg=1), LENGTH), Canceller()
    before = canceller.process(heard.tx[:500_000], heard.rx[:500_000])
    canceller.set_freeze(True)
    out = np.r_[before, canceller.flush(heard.tx[500_000:], heard.rx[500_000:])]
    assert noise_rise_db(out, heard, slice(-200_000, -8192)) < 15.5
    assert canceller.status()["phase_noise_deg"] == 0


def test_the_phase_smoother_switches_off_when_the_phase_noise_ends():
    noisy, clean = (simulate(Link(phase_noise_deg=v), LENGTH) for v in (1, 0))
    rx = np.r_[noisy.rx[:250_000], clean.rx[250_000:]]
    result = run_canceller(clean.tx, rx, samp_rate=4e6)
    assert max(status["phase_noise_deg"] for status in result.history) > 0.8
    assert result.status["phase_noise_deg"] == 0
    assert noise_rise_db(result.out, clean, SETTLED) < 0.6


@pytest.mark.parametrize(("before_db", "after_db"), [(0, -12), (-6, 0)])
def test_after_a_step_in_power_the_result_soon_equals_a_fresh_starts(before_db, after_db):
    link, at, last = Link(scene="room", tx_rms=0.2), 300_000, slice(-200_000, -8192)
    level_db = np.where(np.arange(700_000) < at, before_db, after_db)
    heard = simulate(link, tx=link.transmit_signal(700_000) * amplitude(level_db))
    fresh = fdsic.cancel(heard.tx[at:], heard.rx[at:])
    stepped = fdsic.cancel(heard.tx, heard.rx)
    assert noise_rise_db(stepped, heard, last) < noise_rise_db(fresh, heard, last) + 0.5


@pytest.mark.parametrize(("side", "length", "value"), [("tx", 100, 100), ("rx", 300_000, 0)])
def test_a_room_is_relearnt_after_a_damaged_stretch(side, length, value):
    heard = simulate(Link(scene="room"), 2 * LENGTH)
    streams = {"tx": heard.tx.copy(), "rx": heard.rx.copy()}
    streams[side][400_000 : 400_000 + length] = value
    assert noise_rise_db(fdsic.cancel(**streams), heard, slice(LENGTH, -8192)) < 0.7


def test_a_far_echo_that_appears_is_soon_learnt():
    heard = simulate(Link(), 2_200_000)
    echo = np.roll(heard.interference, 300) * np.float32(0.03) * (np.arange(2_200_000) > 1_700_000)
    out = fdsic.cancel(heard.tx, heard.rx + echo)
    assert noise_rise_db(out, heard, slice(2_000_000, -8192)) < 0.7


def test_a_retune_in_a_room_is_relearnt():
    link, at = Link(scene="room"), 300_000
    trial = run_trial(link.transmit_signal(LENGTH), link, [("retune", at, 5e6)])
    assert trial.recovery(at) <= 120_000
    assert noise_rise_db(trial.out, trial.simulation, slice(-200_000, -8192)) < 0.7
    assert trial.loudest_db() < 0.5
