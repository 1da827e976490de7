"""Scenes, movers, clocks and remote stations of the simulated link."""

import dataclasses

import numpy as np
import pytest
from fdsic_core.errors import InputError
from fdsic_core.link import BLOCK, Echo, Link, LinkStream, power_db, simulate
from fdsic_core.signals import impairments, waveforms
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import fft, signal

IDEAL = Link(image_db=None, saturation=1e3, echoes=(), bits=None, delay=100.0, phase_rad=0.0)
N = 1 << 17


def ideal(**fields):
    return simulate(dataclasses.replace(IDEAL, **fields), N)


def mismatch_db(found, expected):
    """After one real gain, away from the ends."""
    found, expected = found[2000:-2000], expected[2000:-2000]
    gain = np.vdot(expected, found).real / np.vdot(expected, expected).real
    return power_db(found - gain * expected) - power_db(found)


def test_a_mover_follows_its_course_smoothly_at_a_low_rate():
    course = ((0, 0), (0.2, 0), (0.4, 150), (0.6, 150), (0.9, -40), (1.0, 0))
    heard = ideal(rate_hz=1e5, echoes=(Echo(5, 0, 0, course),))
    hertz = np.interp((np.arange(N) - 0.5) / 1e5 % 1, *np.transpose(course))
    turn = np.exp(2j * np.pi * np.cumsum(hertz) / 1e5)
    expected = np.roll(heard.tx, 100) + turn * np.roll(heard.tx, 105)
    assert mismatch_db(heard.interference, expected) < -60


def test_a_mover_that_is_stopped_stays_where_it_is():
    link = dataclasses.replace(IDEAL, echoes=(Echo(5, 0, 0, 300),))
    stream, tx = LinkStream(link), link.transmit_signal(2 * BLOCK)
    stream.push(tx[: BLOCK + 10])
    stream.change(echoes=(Echo(5, 0),))
    expected = np.roll(tx, 100) + np.exp(2j * np.pi * 300 * BLOCK / 25e6) * np.roll(tx, 105)
    assert mismatch_db(stream.push(tx[BLOCK + 10 :]).interference, expected[BLOCK:]) < -70


@pytest.mark.parametrize("doppler", [((1, 5), (0.5, 0)), ((0, 1),), "fast", (1, 2), np.nan])
def test_refuses_a_course_that_cannot_be_followed(doppler):
    with pytest.raises(InputError, match="Doppler"):
        Link(echoes=(Echo(1, -20, 0, doppler),))


@pytest.mark.parametrize(("ppm", "limit_db"), [(3, -75), (-40, -70), (100, -57)])
def test_a_clock_offset_stretches_tx(ppm, limit_db):
    tones = np.linspace(-0.3, 0.3, 7)

    def tx(time):
        return 0.05 * np.exp(2j * np.pi * np.outer(time, tones)).sum(axis=1)

    time, link = np.arange(N), dataclasses.replace(IDEAL, clock_offset_ppm=ppm, delay=2.0)
    found = simulate(link, tx=tx(time)).interference
    assert mismatch_db(found, tx((time - 2) * (1 - ppm * 1e-6) - 2e-6 * ppm)) < limit_db


def test_the_image_turns_at_twice_the_tuning_offset():
    heard = ideal(image_db=-20, tuning_offset_hz=2442)
    image = 0.1 * np.exp(0.5j + 2j * np.pi * 2 * 2442 / 25e6 * np.arange(N))
    assert mismatch_db(heard.interference, np.roll(heard.tx + image * heard.tx.conj(), 100)) < -70


def test_receiver_dc_is_there_with_tx_off():
    heard = simulate(Link(rx_dc_db=30), tx=np.zeros(20_000))
    assert power_db(heard.rx.mean(keepdims=True)) - power_db(heard.noise) == pytest.approx(30, 0.01)


def test_dc_removal_is_one_pole():
    link = dataclasses.replace(IDEAL, dc_removal_s=20_000 / 25e6, rx_dc_db=30)
    heard = simulate(link, tx=np.full(60_000, 0.1))
    step = abs(heard.interference[[10_000, 30_000, 50_000]])
    assert step[1:] / step[:-1] == pytest.approx(1 / np.e, rel=1e-3)


@pytest.mark.parametrize("scene", ["room", "street"])
def test_a_scene_is_the_sum_of_its_paths(scene):
    link = dataclasses.replace(IDEAL, scene=scene)
    heard, seconds = simulate(link, N), np.arange(N) / link.rate_hz
    expected = sum(
        impairments.amplitude(path.level_db)
        * np.exp(1j * path.phase_rad + 2j * np.pi * path.doppler_at(seconds) * seconds)
        * impairments.fractional_delay(heard.tx, 100 + path.delay)
        for path in link.paths
    )
    assert mismatch_db(heard.interference, expected) < -70
    assert power_db(heard.interference) - power_db(heard.noise) == pytest.approx(50, abs=0.2)


@settings(max_examples=8)
@given(st.floats(0.005, 0.3), st.floats(-0.3, 0.3))
def test_a_remote_station_keeps_to_its_own_band(bandwidth, centre):
    heard = ideal(remote_db=20, remote_bandwidth=bandwidth, remote_offset_hz=centre * 25e6)
    frequency, density = signal.welch(
        heard.remote, nperseg=1 << 14, detrend=False, return_onesided=False
    )
    outside = np.abs(frequency - centre) > 0.6 * bandwidth
    assert density[outside].sum() < 1e-3 * density.sum()
    assert power_db(heard.remote) - power_db(heard.noise) == pytest.approx(20, abs=0.6)


@pytest.mark.parametrize(
    ("lag", "share"), [(0, 0.1 + 0.9 * 4 / 40), (3, 0.19), (800, 0.8 * 4 / 40)]
)
def test_the_same_modem_shares_preambles_and_pilots_with_tx(lag, share):
    heard = ideal(waveform="framed", remote_waveform="framed", remote_db=20, remote_lag=lag)
    ours, theirs = heard.tx[: -100 - lag], heard.remote[100 + lag :]
    if lag == 800:
        ours = heard.tx[800:-100]
    alike = abs(np.vdot(ours, theirs)) / np.linalg.norm(ours) / np.linalg.norm(theirs)
    assert alike == pytest.approx(share, abs=0.015)


def test_two_keyed_stations_take_turns():
    heard = ideal(tx_duty=0.4, remote_duty=0.4, remote_lag=8000, remote_db=20)
    slot = np.arange(N) % 16_000
    np.testing.assert_array_equal(heard.tx != 0, slot < 6400)
    np.testing.assert_array_equal(heard.remote != 0, (slot >= 8100) & (slot < 14_500))


@pytest.mark.parametrize("name", ["hopping", "chirp"])
def test_hops_and_sweeps_are_narrow_at_a_time_and_cover_the_band(name):
    x = waveforms.make(name, waveforms.whole_periods(name, 1), 0.64)
    assert power_db(x) == pytest.approx(0, abs=0.01)
    spectra = np.abs(fft.fft(x.reshape(-1, 4096) * np.hanning(4096))) ** 2
    centres = spectra @ fft.fftfreq(4096) / spectra.sum(axis=1)
    near = np.abs(fft.fftfreq(4096) - centres[:, None]) < 0.03
    assert spectra[near].sum() > 0.999 * spectra.sum()
    assert np.histogram(centres, 8, (-0.32, 0.32))[0].min() >= len(centres) // 8 - 1


@pytest.mark.parametrize("name", ["lora", "fsk"])
@pytest.mark.parametrize("bandwidth", [0.01, 0.2, 0.8])
def test_lora_and_fsk_have_a_constant_envelope_and_keep_to_their_band(name, bandwidth):
    x = waveforms.make(name, 1 << 16, bandwidth, seed=1)
    np.testing.assert_allclose(np.abs(x), 1, atol=1e-5)
    share = np.abs(fft.fft(x, norm="forward")) ** 2
    offset = np.abs(fft.fftfreq(len(x))) * 2 / bandwidth
    assert share[offset > 1.1].sum() < 0.01 < share[offset > 0.5].sum()


@pytest.mark.parametrize("spreading_factor", [7, 10])
def test_each_lora_symbol_dechirps_to_one_tone(spreading_factor):
    chips = 1 << spreading_factor
    x = waveforms.lora(4 * 32 * chips, 0.25, 1, spreading_factor)[3::4].reshape(-1, chips)
    down = np.exp(-1j * np.pi * np.arange(1, chips + 1) ** 2 / chips)
    spectra = np.abs(fft.fft(x * down, norm="forward"))
    assert spectra.max(axis=1).min() > 0.95
    assert len(set(spectra.argmax(axis=1))) > 16


@pytest.mark.parametrize("levels", [2, 4])
def test_fsk_rests_on_its_tones(levels):
    """With an index of 1 and 32 samples a symbol, they are 1/32 apart."""
    x = waveforms.fsk(32 * 512, levels / 32, 1, levels, index=1)
    tones = np.angle(x * np.roll(x, 1).conj())[::32] * 32 / (2 * np.pi) + (levels - 1) / 2
    assert set(np.rint(tones)) == set(range(levels))
    assert np.abs(tones - np.rint(tones)).max() < 0.25
