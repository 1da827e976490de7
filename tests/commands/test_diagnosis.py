"""The diagnosis, against simulated links whose truth is known."""

import numpy as np
import planted_faults as planted
import pytest
from fdsic_core.link import Echo, Link, simulate
from fdsic_core.measurement.levels import measure_levels
from fdsic_core.measurement.meter import Meter
from fdsic_core.measurement.power import cancellation_db
from fdsic_core.recordings import PUBLIC_CAPTURES, load_public
from fdsic_core.recordings.gaps import Gap
from fdsic_core.recordings.recording import from_array
from fdsic_core.signals.impairments import clip
from gnuradio import fdsic
from gnuradio.fdsic.diagnosis.findings import Diagnosis
from gnuradio.fdsic.diagnosis.run import run_canceller
from gnuradio.fdsic.diagnosis.streams import Streams
from hypothesis import given
from hypothesis import strategies as st
from scipy.signal import resample

LENGTH = 40_000
LINK = simulate(Link(), LENGTH)
TIME = np.arange(LENGTH)


def diagnose(tx, rx):
    return Diagnosis(Streams(from_array(tx), from_array(rx), 25e6))


def causes(diagnosis):
    return [fault.cause for fault in diagnosis.faults()]


@pytest.mark.parametrize("scale", [1e-4, 32768])
def test_the_reference_link_is_measured_as_it_is_defined(scale):
    report = diagnose(LINK.tx / scale, (LINK.rx + 0.01) * scale).report()
    level_db = 20 * np.log10(scale)
    assert (report["delay"], report["delay_certainty"], report["stride"]) == (137, "certain", 2)
    assert report["bandwidth"] == pytest.approx(0.65, abs=0.02)
    assert report["linear_db"] == pytest.approx(29, abs=0.7)
    out = fdsic.cancel(LINK.tx / scale, (LINK.rx + 0.01) * scale)
    achieved_db = cancellation_db(scale * LINK.rx[32_000:-64], out[32_000:-64])
    assert report["nonlinear_db"] == pytest.approx(achieved_db, abs=0.01)
    assert (report["transmitter_noise_db"], report["far_echo"]) == (None, None)
    assert report["noise_floor_db"] - level_db == pytest.approx(-70, abs=2)
    assert report["rx"]["dc_db"] - level_db == pytest.approx(-40, abs=1)
    assert (report["limit"]["cause"], report["faults"]) == ("noise", [])


@pytest.mark.parametrize(
    ("link", "limit"),
    [
        (Link(remote_db=20), "unknown"),
        (Link(echoes=(Echo(700, -25),)), "echo"),
        (Link(waveform="qpsk"), "noise"),
        (Link(waveform="multitone"), "noise"),
        (Link(delay=20.5), "noise"),
    ],
)
def test_the_limit_is_named_and_no_fault_is_invented(link, limit):
    simulation = simulate(link, LENGTH)
    diagnosis = diagnose(simulation.tx, simulation.rx)
    assert (diagnosis.limit().cause, causes(diagnosis)) == (limit, [])


@pytest.mark.parametrize(
    ("rx", "cause", "words"),
    [
        (clip(LINK.rx, 0.2), "clipping", "rx is clipped"),
        (np.delete(LINK.rx, slice(30_000, 30_363)), "lost_samples", "by -363 samples"),
        (resample(LINK.rx, LENGTH + 4), "sample_rates", "ppm"),
        (LINK.rx[::2], "sample_rates", "0.5 times"),
        (LINK.noise, "unrelated", "unrelated"),
        (np.full(LENGTH, 0.3 + 0j), "silent", "rx is silent"),
    ],
    ids=range(6),
)
def test_a_fault_is_named_alone(rx, cause, words):
    (fault,) = diagnose(LINK.tx, rx).faults()
    assert fault.cause == cause
    assert words in fault.message


@given(
    delay=st.integers(-5000, 5000),
    conjugated=st.booleans(),
    frequency=st.just(0) | st.floats(1e-4, 0.4) | st.floats(-0.4, -1e-4),
)
def test_tx_is_found_at_any_delay_and_offset(delay, conjugated, frequency):
    rx = LINK.rx[10_137 - delay :][:4000]
    rx = (rx.conj() if conjugated else rx) * np.exp(2j * np.pi * frequency * TIME[:4000])
    match = diagnose(LINK.tx[:20_000], rx).match
    assert (match.delay, match.correction.conjugated) == (delay - 10_000, conjugated)
    assert match.correction.frequency == pytest.approx(frequency, abs=1e-3 / 4000)


def test_a_fade_through_zero_is_no_frequency_offset():
    heard = simulate(Link(seed=1099, tx_duty=0.5, tx_period=9000), planted.LENGTH)
    rx = heard.interference * np.cos(planted.TIME / 5869) + heard.noise
    assert not causes(diagnose(heard.tx, rx))


@pytest.mark.parametrize("offset_hz", [50, 200])
def test_allowing_for_a_small_offset_costs_nothing(offset_hz):
    heard = simulate(Link(seed=5, bandwidth=0.2, frequency_offset_hz=offset_hz), planted.LENGTH)
    diagnosis = diagnose(heard.tx, heard.rx + 0.01)
    assert diagnosis.correction.frequency * 25e6 == pytest.approx(offset_hz, abs=0.2)
    assert diagnosis.run.outcome.cancellation_db > 49.3


@pytest.mark.parametrize("rms", [2, 3, 3.5, 5, 60])
def test_an_adc_clips_at_its_rail_and_not_at_a_weak_signals_last_step(rms):
    rx = clip(np.round(rms * LINK.rx / LINK.rx.real.std()), 127)
    assert bool(diagnose(LINK.tx, rx).rx_levels.clipped) == (rms == 60)


def test_a_late_q_under_a_constant_envelope_is_no_distortion():
    tx, rx, *_ = planted.plant(planted.late_q, 1007, waveform="fsk")
    assert diagnose(tx, rx).limit().cause in ("image", "unknown")


def test_a_gap_that_the_signal_belies_is_dropped():
    rx, gaps = np.delete(LINK.rx, slice(30_000, 30_363)), [Gap(20_000, 5_000_000), Gap(30_000, 363)]
    diagnosis = Diagnosis(Streams(from_array(LINK.tx), from_array(rx), 25e6, gaps))
    assert (diagnosis.streams.gaps, causes(diagnosis)) == (gaps[1:], [])
    assert diagnosis.linear_db == pytest.approx(29, abs=0.7)


def test_a_hole_in_tx_does_not_make_it_look_like_rx():
    heard = simulate(Link(delay=0), LENGTH)
    heard.tx[5000:6000] = np.nan
    assert not causes(diagnose(heard.tx, heard.rx))


def test_a_repeating_tx_has_an_ambiguous_delay():
    simulation = simulate(Link(), tx=np.tile(LINK.tx[:1000], 20))
    report = diagnose(simulation.tx, simulation.rx).report()
    assert (report["delay"], report["delay_certainty"]) == (137, "ambiguous")


def test_one_short_burst_in_a_long_recording_is_found():
    tx = np.pad(LINK.tx[:3000], (610_000, 1_400_000))
    rx = np.pad(LINK.rx[:3137], (610_000, 1_400_000)) + np.resize(LINK.noise, len(tx) + 137)
    assert diagnose(tx, rx).match.delay == 137


@pytest.mark.parametrize(
    "tx",
    [
        0.2 * np.tile(np.exp(0.6j * np.pi * np.arange(-2048, 2048) ** 2 / 4096), 9),
        Link(bandwidth=0.005).transmit_signal(8000),
        Link(waveform="hopping").transmit_signal(400_000),
        0.15 * np.exp(0.3j * np.arange(100_000)),
        LINK.tx * np.where(TIME < LENGTH / 2, 0.3, 1.3),
    ],
    ids=["chirp", "narrow", "hopping", "tone", "two levels"],
)
def test_a_still_channel_shows_no_drift_whatever_is_sent(tx):
    heard = simulate(Link(echoes=(Echo(3, -15), Echo(25, -20))), tx=tx)
    diagnosis = diagnose(heard.tx, heard.rx)
    assert diagnosis.drift.gain_range_db < 0.2
    assert diagnosis.drift.phase_range_deg < 1
    assert not causes(diagnosis)


@pytest.mark.parametrize("lag", [-200, 900])
def test_an_echo_beyond_the_cancellers_reach_is_named(lag):
    report = diagnose(LINK.tx, LINK.rx + 0.05 * np.roll(LINK.interference, lag)).report()
    assert report["far_echo"] == {"lag": lag, "level_db": pytest.approx(-26, abs=1)}
    assert "beyond the canceller's -64 to +512" in report["limit"]["message"]


def test_echoes_are_listed_against_delay_and_doppler():
    heard = simulate(Link(echoes=(Echo(34, -20), Echo(200, -28, 0, 150), Echo(500, -35))), 300_000)
    report = diagnose(heard.tx, heard.rx).report()
    lags, levels_db, moving, dopplers_hz = zip(*map(dict.values, report["echoes"]), strict=True)
    assert (lags, moving) == ((0, 34, 200, 500), (False, False, True, False))
    assert levels_db == pytest.approx((0, -20, -28, -35), abs=1)
    assert dopplers_hz == pytest.approx((0, 0, 150, 0), abs=5)
    assert [found["cause"] for found in report["impairments"]] == ["moving_echoes"]
    assert report["limit"]["cause"] == "noise"


@pytest.mark.parametrize(("degrees", "bandwidth_hz"), [(1, 5e3), (1, 100e3), (2, 100e3)])
def test_phase_noise_is_measured_and_is_no_moving_echo(degrees, bandwidth_hz):
    heard = simulate(Link(phase_noise_deg=degrees, phase_noise_bandwidth_hz=bandwidth_hz), 300_000)
    report = diagnose(heard.tx, heard.rx).report()
    assert report["phase_noise_deg"] == pytest.approx(degrees, rel=0.15)
    assert [found["cause"] for found in report["impairments"]] == ["phase_noise"]
    gained_db = report["nonlinear_db"] + 20 * np.log10(np.radians(report["phase_noise_deg"]))
    assert ("followed" in report["impairments"][0]["message"]) == (gained_db > 1)


def test_phase_noise_too_slow_for_the_canceller_to_smooth_is_measured_as_well():
    heard = simulate(Link(phase_noise_deg=3, phase_noise_bandwidth_hz=1000, seed=3), 300_000)
    turned = heard.interference * simulate(Link(seed=3), 300_000).interference.conj()
    true_deg = np.degrees(np.std(np.angle(turned[1000:])))
    assert diagnose(heard.tx, heard.rx).phase_noise_deg == pytest.approx(true_deg, rel=0.15)


def test_a_clock_offset_is_no_moving_echo():
    heard = simulate(Link(clock_offset_ppm=10), 300_000)
    report = diagnose(heard.tx, heard.rx).report()
    assert report["clock_offset_ppm"] == pytest.approx(10, abs=0.2)
    assert not report["impairments"]


def test_a_keyed_tx_is_judged_where_it_is_on():
    heard = simulate(Link(tx_duty=0.4, tx_period=23_000), 190_000)
    assert diagnose(heard.tx, heard.rx).linear_db == pytest.approx(29, abs=0.7)


SLOW_TURN = planted.turning(1e-4 * planted.TIME)
WAVEFORMS = [{}, {"waveform": "ofdm"}, {"bandwidth": 0.2}, {"tx_duty": 0.5, "tx_period": 9000}]


@pytest.mark.parametrize("noise_known", [False, True])
@pytest.mark.parametrize("fault", planted.FAULTS)
def test_whatever_is_named_for_a_planted_fault_is_true(fault, noise_known):
    seed = list(planted.FAULTS).index(fault) + 101 * noise_known
    tx, rx, noise, true_causes = planted.plant(fault, seed, **WAVEFORMS[seed % len(WAVEFORMS)])
    levels = measure_levels(from_array(noise)) if noise_known else None
    diagnosis = Diagnosis(Streams(from_array(tx), from_array(rx), 25e6), levels)
    outcome = diagnosis.run.outcome
    allowed = true_causes | {"unknown" if outcome.cancelled else "not_cancelled"}
    if outcome.out.power(outcome.scored) < 2.2 * np.var(noise):  # the canceller coped
        allowed |= {"noise"}
    named = [diagnosis.limit(), *diagnosis.faults(), *diagnosis.impairments()]
    assert {finding.cause for finding in named} <= allowed


@pytest.mark.parametrize(
    ("fault", "model", "cause"),
    [
        (lambda rng, heard: heard.rx * (1 + 0.1 * np.sin(planted.TIME / 100)), None, "gain"),
        (planted.phase_noise, None, "phase_noise"),
        (lambda rng, heard: heard.rx + 0.1 * np.roll(heard.rx, 3) * SLOW_TURN, None, "channel"),
        (planted.clipping, None, "clipping"),
        (lambda rng, heard: np.delete(heard.rx, slice(57_000, 57_500)), None, "lost_samples"),
        (planted.overdrive, "linear", "distortion"),
        (lambda rng, heard: heard.rx + 0.1 * heard.rx.conj(), "linear", "image"),
    ],
)
def test_what_a_fixed_filter_leaves_is_named(fault, model, cause):
    heard = simulate(Link(), planted.LENGTH)
    rx = fault(np.random.default_rng(0), heard).astype(np.complex64)
    diagnosis = diagnose(heard.tx, rx)
    fixed = {"model": model, "track": False, "delay": 137, "calibrate": [(1000, 30_000)]}
    (diagnosis.run,) = run_canceller([[diagnosis.streams]], **fixed)
    assert diagnosis.limit().cause == cause


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("fault", "cause"), [(planted.underflows, "lost_samples"), (planted.two_clocks, "sample_rates")]
)
def test_slips_and_a_slide_are_told_apart(fault, cause, seed):
    tx, rx, *_ = planted.plant(fault, seed)
    assert causes(diagnose(tx, rx)) == [cause]


def test_slips_too_small_for_a_narrow_tx_to_time_are_no_slide():
    tx, rx, *_ = planted.plant(planted.underflows, 34, bandwidth=0.03)
    assert "sample_rates" not in causes(diagnose(tx, rx))


def test_a_late_echo_in_a_pause_of_tx_is_no_jump():
    heard = simulate(Link(tx_duty=0.5, tx_period=9000), planted.LENGTH)
    assert not causes(diagnose(heard.tx, heard.rx + 0.2 * np.roll(heard.interference, 4500)))


RAMP = TIME / LENGTH


@pytest.mark.parametrize(
    ("main", "echo", "lag"),
    [
        (1, 1.5 * RAMP, 10),
        (1, 1.5 * RAMP, 40),
        (1 - 0.7 * RAMP, 0.5, 10),
        (1 - RAMP, RAMP, 40),
        (1, 1.5 * (RAMP > 0.4), 10),
        (1 - 0.7 * (RAMP > 0.4), 0.5, 10),
    ],
    ids=range(6),
)
def test_an_echo_that_outgrows_the_main_path_is_no_jump_and_hides_none(main, echo, lag):
    rx = main * LINK.interference + echo * np.roll(LINK.interference, lag) + LINK.noise
    assert not causes(diagnose(LINK.tx, rx))
    (jump,) = diagnose(LINK.tx, np.delete(rx, slice(36_000, 36_100))).timing.jumps
    assert jump.size == -100


def test_a_noise_file_louder_than_the_output_is_no_noise_floor():
    heard = simulate(Link(remote_db=20), LENGTH)
    loud = measure_levels(from_array(100 * heard.noise))
    limit = Diagnosis(Streams(from_array(heard.tx), from_array(heard.rx)), loud).limit()
    assert limit.cause == "unknown"
    assert "--noise is ignored" in limit.message


def test_only_measured_noise_is_called_the_noise_floor():
    rng = np.random.default_rng(1)
    station = planted.level(planted.narrow(rng, 0.9), rng, -7, -7)[:LENGTH]
    message = diagnose(LINK.tx, LINK.rx + station).limit().message
    assert "wide station" in message
    assert "noise floor" not in message
    streams, noise = Streams(from_array(LINK.tx), from_array(LINK.rx)), from_array(LINK.noise)
    limit = Diagnosis(streams, measure_levels(noise)).limit()
    assert limit == ("noise", "the noise floor, which is within 3 dB")


@pytest.mark.parametrize("phase", [0.3 * (RAMP > 0.5), 2 * RAMP**2], ids=["step", "turn"])
def test_a_step_or_turn_of_the_phase_is_no_phase_noise(phase):
    assert diagnose(LINK.tx, LINK.rx * np.exp(1j * phase)).phase_noise_deg == 0


def test_an_unmarked_loss_is_no_drift():
    heard = simulate(Link(), 150_000)
    drift = diagnose(heard.tx, np.delete(heard.rx, slice(30_000, 77_777))).drift
    assert drift.gain_range_db < 0.05


def test_a_late_start_is_no_drift():
    heard = simulate(Link(), 100_000)
    drift = diagnose(heard.tx, np.r_[heard.noise[:70_000], heard.rx[70_000:]]).drift
    assert drift.gain_range_db < 0.05


def test_drift_has_no_figure_where_no_one_gain_describes_the_path():
    heard = simulate(Link(echoes=(Echo(5, -15, 0, 100),)), 300_000)
    assert diagnose(heard.tx, heard.rx).drift is None


def test_nor_under_a_single_sweep_where_it_is_one_with_the_channels_shape():
    heard = simulate(Link(), tx=0.15 * np.exp(0.6j * np.pi * (TIME - LENGTH / 2) ** 2 / LENGTH))
    assert diagnose(heard.tx, heard.rx).drift is None


def test_transmitter_noise_is_named_only_against_the_transmitter_being_off():
    rx = LINK.rx + 10 * np.roll(LINK.noise, 999)  # 30 dB under the interference
    streams = Streams(from_array(LINK.tx), from_array(rx))
    assert Diagnosis(streams).report()["transmitter_noise_db"] is None
    noise = np.where(TIME < 10_000, LINK.noise, np.nan)
    report = Diagnosis(streams, measure_levels(from_array(noise))).report()
    assert report["transmitter_noise_db"] == pytest.approx(-30, abs=1)
    assert report["limit"]["cause"] == "transmitter_noise"
    idle = diagnose(np.pad(LINK.tx, (LENGTH, 0)), np.r_[LINK.noise, rx])
    assert idle.report()["transmitter_noise_db"] == pytest.approx(-30, abs=1)


def test_a_long_recording_is_judged_on_an_excerpt_with_its_gaps(monkeypatch):
    monkeypatch.setattr("gnuradio.fdsic.diagnosis.findings.TRIAL_SAMPLES", 20_000)
    rx = np.r_[np.tile(LINK.noise, 2), np.delete(LINK.rx, slice(9000, 12_000))]
    streams = Streams(from_array(LINK.tx), from_array(rx), 25e6, [Gap(89_000, 3000)])
    diagnosis = Diagnosis(streams)
    assert (diagnosis.match.delay, causes(diagnosis)) == (80_137, [])
    assert diagnosis.run.out.length == 20_000
    assert diagnosis.report()["nonlinear_db"] > 47


def test_drift_is_measured():
    gain = 10 ** (TIME / LENGTH / 20) * np.exp(0.3j * (TIME > 30_000))
    drift = diagnose(LINK.tx, LINK.rx * gain).drift
    assert drift.gain_range_db == pytest.approx(1, abs=0.15)
    assert drift.phase_range_deg == pytest.approx(17.2, abs=0.5)


@pytest.mark.parametrize("name", PUBLIC_CAPTURES)
def test_measured_captures_have_no_fault_until_they_are_swapped(data_dir, name):
    capture = load_public(name, "val", data_dir)
    diagnosis = diagnose(capture.tx, capture.rx)
    assert (diagnosis.match.delay, causes(diagnosis)) == (capture.delay, [])
    assert "swapped" in diagnose(capture.rx, capture.tx).faults()[0].message


@given(length=st.integers(1, 3000), chunk=st.integers(7, 4000))
def test_the_meter_gives_the_variance_for_any_chunking(length, chunk):
    samples, meter = LINK.tx[:length] + np.float32(0.1), Meter(length, with_mean=True)
    for start in range(0, length, chunk):
        meter.add(start, samples[start : start + chunk])
    start = length * 4 // 5
    assert meter.variance(meter.bins(start, length)) == pytest.approx(
        samples[start:].var(), abs=1e-6
    )
