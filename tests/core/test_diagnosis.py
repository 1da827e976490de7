"""The diagnosis, against simulated links whose truth is known."""

import numpy as np
import pytest
from fdsic_core.diagnosis.findings import Diagnosis
from fdsic_core.diagnosis.match import correlate
from fdsic_core.link import Echo, Link, simulate
from fdsic_core.measurement.meter import Meter
from fdsic_core.recordings import PUBLIC_CAPTURES, load_public
from fdsic_core.recordings.recording import from_array
from fdsic_core.signals.impairments import clip
from hypothesis import given
from hypothesis import strategies as st
from scipy.signal import resample

LENGTH = 40_000
LINK = simulate(Link(), LENGTH)
TIME = np.arange(LENGTH)


def diagnose(tx, rx):
    return Diagnosis(from_array(tx), from_array(rx), 25e6)


def causes(diagnosis):
    return [fault.cause for fault in diagnosis.faults()]


@pytest.mark.parametrize("scale", [1e-4, 32768])
def test_the_reference_link_is_measured_as_it_is_defined(scale):
    report = diagnose(LINK.tx / scale, (LINK.rx + 0.01) * scale).report()
    level_db = 20 * np.log10(scale)
    assert (report["delay"], report["delay_certainty"], report["stride"]) == (137, "certain", 2)
    assert report["bandwidth"] == pytest.approx(0.65, abs=0.02)
    assert report["linear_db"] == pytest.approx(29, abs=0.7)
    assert 47 < report["nonlinear_db"] < 50
    assert report["noise_floor_db"] - level_db == pytest.approx(-70, abs=2)
    assert report["rx"]["dc_db"] - level_db == pytest.approx(-40, abs=1)
    assert (report["limit"]["cause"], report["faults"]) == ("noise", [])


@pytest.mark.parametrize(
    ("link", "limit"),
    [
        (Link(remote_db=20), "other_signal"),
        (Link(phase_noise_deg=1.0), "phase_noise"),
        (Link(echoes=(Echo(90, -25),)), "echo"),
        (Link(bandwidth=1.0), "distortion"),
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
    assert (match.delay, match.conjugated) == (delay - 10_000, conjugated)
    assert match.frequency == pytest.approx(frequency, abs=1e-3 / 4000)


def test_a_repeating_tx_has_an_ambiguous_delay():
    simulation = simulate(Link(), tx=np.tile(LINK.tx[:1000], 20))
    report = diagnose(simulation.tx, simulation.rx).report()
    assert (report["delay"], report["delay_certainty"]) == (137, "ambiguous")


def test_one_short_burst_in_a_long_recording_is_found():
    tx = np.pad(LINK.tx[:3000], (610_000, 1_400_000))
    rx = np.pad(LINK.rx[:3137], (610_000, 1_400_000)) + np.resize(LINK.noise, len(tx) + 137)
    assert diagnose(tx, rx).match.delay == 137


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


@given(long=st.integers(1, 2000), short=st.integers(1, 60))
def test_correlation_in_pieces_is_the_plain_one(long, short):
    x, y = LINK.tx[:long], LINK.rx[500 : 500 + short]
    np.testing.assert_allclose(correlate(x, y), np.correlate(x, y, "full").conj(), atol=1e-5)


@given(length=st.integers(1, 3000), chunk=st.integers(7, 4000))
def test_the_meter_gives_the_variance_for_any_chunking(length, chunk):
    samples, meter = LINK.tx[:length] + np.float32(0.1), Meter(length, with_mean=True)
    for start in range(0, length, chunk):
        meter.add(start, samples[start : start + chunk])
    start = length * 4 // 5
    assert meter.variance(meter.bins(start, length)) == pytest.approx(
        samples[start:].var(), abs=1e-6
    )
