import dataclasses

import numpy as np
import pytest
from fdsic_core.errors import InputError
from fdsic_core.filters.shape import DEFAULT_SHAPE
from fdsic_core.link import BLOCK, Echo, Link, LinkStream, noise_rise_db, power_db, simulate
from fdsic_core.link.device import FAULTS, Device, Fault
from fdsic_core.signals import impairments, waveforms
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import fft

BUSY = Link(
    clock_offset_ppm=-90,
    tuning_offset_hz=2442,
    drifting=True,
    remote_db=20,
    tx_noise_db=-50,
    phase_noise_deg=1,
    frequency_offset_hz=90,
)
IDEAL = Link(image_db=None, saturation=1e3, echoes=(), bits=None)


def test_the_reference_link_has_its_stated_levels():
    heard = simulate(Link(), 8000)
    assert power_db(heard.interference[200:]) - power_db(heard.noise) == pytest.approx(50, abs=0.3)
    rows = DEFAULT_SHAPE.features(
        heard.tx[: 6000 + 2 * DEFAULT_SHAPE.margin].astype(complex) / 0.15
    )
    rx = heard.rx[137 + DEFAULT_SHAPE.margin :][:6000]

    def cancellation(columns):
        return power_db(rx) - power_db(rx - columns @ np.linalg.lstsq(columns, rx, rcond=None)[0])

    assert cancellation(rows[:, :65]) == pytest.approx(29, abs=0.7)
    assert cancellation(rows) > 47.5


def test_agrees_with_an_eightfold_oversampled_model_of_a_periodic_signal():
    link = Link(bits=None)
    tx = link.transmit_signal(4096)
    wide = impairments.upsample(impairments.iq_imbalance(tx, 10 ** (-34 / 20) * np.exp(0.5j)), 8)
    amplified = impairments.downsample(impairments.rapp(wide, 0.4, 2.0, link.am_pm_rad), 8)
    expected = sum(
        impairments.amplitude(path.level_db)
        * np.exp(1j * path.phase_rad)
        * impairments.fractional_delay(amplified, 137.3 + path.delay)
        for path in link.paths
    )
    found = simulate(link, tx=np.tile(tx, 3)).interference[4096:8192]
    inside = np.abs(fft.fftfreq(4096)) < 0.44  # the converters' filters roll off beyond
    expected, found = fft.fft(expected)[inside], fft.fft(found)[inside]
    gain = np.vdot(expected, found) / np.vdot(expected, expected)
    assert power_db(found - gain * expected) - power_db(found) < -70


@settings(max_examples=8)
@given(st.lists(st.integers(0, 3 * BLOCK)), st.sampled_from([0.0, 3.5, 137.3, 20_000.9]))
def test_any_chunking_gives_the_same_samples(cuts, delay):
    link = dataclasses.replace(BUSY, delay=delay)
    tx = link.transmit_signal(3 * BLOCK)
    stream = LinkStream(link)
    rx = np.concatenate([stream.push(chunk).rx for chunk in np.split(tx, sorted(cuts))])
    assert len(rx) >= 2 * BLOCK
    np.testing.assert_array_equal(rx, simulate(link, tx=tx).rx[: len(rx)])


@pytest.mark.parametrize(
    ("delay", "late"), [(0, 2), (40, 900), (70, -64), (3, -64), (30_000, 1024)]
)
def test_paths_arrive_when_stated(delay, late):
    link = dataclasses.replace(IDEAL, delay=delay, echoes=(Echo(late, -6),), phase_rad=0.0)
    tx = link.transmit_signal(60_000)
    expected = (np.roll(tx, delay) + 10 ** (-6 / 20) * np.roll(tx, delay + late))[35_000:59_000]
    found = simulate(link, tx=tx).interference[35_000:59_000]
    gain = np.vdot(expected, found).real / np.vdot(expected, expected).real
    assert power_db(found - gain * expected) - power_db(found) < -70


def test_each_impairment_has_its_stated_size():
    def changed(**fields):
        return simulate(dataclasses.replace(IDEAL, **fields), 200_000).interference[200:]

    clean = changed()
    phase = np.angle(changed(phase_noise_deg=2) / clean)
    assert np.degrees(phase.std()) == pytest.approx(2, rel=0.05)
    turn = np.angle(changed(frequency_offset_hz=10, drifting=True) / clean)[-1]
    assert turn == pytest.approx((2 * np.pi * 10 + 0.5) * 200_000 / 25e6, rel=1e-3)
    for fields, level_db in (({"tx_noise_db": -40}, -40), ({"image_db": -30}, -30)):
        assert power_db(changed(**fields) - clean) - power_db(clean) == pytest.approx(
            level_db, abs=0.5
        )


@pytest.mark.parametrize("separate", [False, True])
def test_paths_share_the_phase_noise_of_the_oscillators_that_they_share(separate):
    clean = dataclasses.replace(IDEAL, tx_channels=2, rx_channels=2)
    noisy = dataclasses.replace(clean, phase_noise_deg=2, separate_oscillators=separate)
    phases = []  # of the paths tx0-rx0, tx0-rx1, tx1-rx0 and tx1-rx1
    for alone in np.eye(2):
        tx = alone[:, None] * np.full(200_000, 0.1)
        after, before = (simulate(link, tx=tx).interference[:, 1000:] for link in (noisy, clean))
        phases += list(np.degrees(np.angle(after / before)))
    ends_shared = np.array([[2, 1, 1, 0], [1, 2, 0, 1], [1, 0, 2, 1], [0, 1, 1, 2]])
    np.testing.assert_allclose(np.std(phases, axis=1), 2, rtol=0.05)
    np.testing.assert_allclose(np.corrcoef(phases), ends_shared / 2 if separate else 1, atol=0.05)


def test_separate_oscillators_share_their_frequency_and_ignore_chunking():
    link = dataclasses.replace(BUSY, tx_channels=2, couplers=1, separate_oscillators=True)
    tx, stream = link.transmit_signal(3 * BLOCK), LinkStream(link)
    rx = np.hstack([stream.push(chunk).rx for chunk in np.split(tx, [5, BLOCK + 700], axis=1)])
    np.testing.assert_array_equal(rx, simulate(link, tx=tx).rx)

    faint = dataclasses.replace(link, phase_noise_deg=1e-3)
    shared = simulate(dataclasses.replace(faint, separate_oscillators=False), tx=tx).rx
    assert power_db(simulate(faint, tx=tx).rx - shared) - power_db(shared) < -70


def test_an_echo_turns_at_its_doppler():
    def echo(doppler_hz):
        link = dataclasses.replace(IDEAL, echoes=(Echo(3.0, 60, 0, doppler_hz),))
        return simulate(link, 100_000).interference[-2000:]

    turn = np.angle(np.vdot(echo(0), echo(50)))
    assert turn == pytest.approx(2 * np.pi * 50 * 99_000 / 25e6, rel=0.01)


def test_rx_is_the_sum_of_its_parts_and_a_perfect_canceller_scores_zero():
    heard = simulate(dataclasses.replace(BUSY, remote_start=5000), 40_000)
    np.testing.assert_allclose(heard.rx, heard.interference + heard.remote + heard.noise, atol=1e-7)
    assert not heard.remote[:5000].any()
    assert power_db(heard.remote[5000:]) - power_db(heard.noise) == pytest.approx(20, abs=0.2)
    assert noise_rise_db(heard.rx - heard.interference, heard) == pytest.approx(0, abs=0.01)


def test_converters_saturate_each_part_and_swallow_nan():
    x = np.array([2 - 0.5j, np.nan, complex(-np.inf, 1e-9)], np.complex64)
    np.testing.assert_allclose(impairments.quantise(x), [1 - 0.5j, 0, -1], atol=2e-5)
    np.testing.assert_array_equal(impairments.clip(x[:1]), [1 - 0.5j])


@given(
    st.sampled_from(["gaussian", "ofdm", "multitone", "qpsk"]),
    st.floats(0.05, 0.9),
    st.integers(0, 99),
)
def test_waveforms_have_unit_power_and_fill_their_band(name, bandwidth, seed):
    x = waveforms.make(name, 8192, bandwidth, seed)
    assert (x.dtype, x.shape) == (np.complex64, (8192,))
    assert power_db(x) == pytest.approx(0, abs=1e-3)
    share, offset = np.abs(fft.fft(x)) ** 2 / 8192**2, np.abs(fft.fftfreq(8192)) * 2 / bandwidth
    assert share[offset > 1.1].sum() < 1e-6
    assert share[offset > 0.5].sum() > 0.2
    np.testing.assert_array_equal(x, waveforms.make(name, 8192, bandwidth, seed))


@pytest.mark.parametrize(
    "fields",
    [
        {"bandwidth": 1.5},
        {"rate_hz": 0},
        {"delay": float("nan")},
        {"scene": "moon"},
        {"tx_duty": 2},
    ],
)
def test_refuses_an_impossible_link(fields):
    with pytest.raises(InputError, match=next(iter(fields))):
        Link(**fields)


faults = st.builds(
    Fault,
    st.sampled_from(sorted(set(FAULTS) - {"overflow"})),
    st.integers(0, 40_000),
    st.integers(1, 99),
)


@settings(max_examples=12)
@given(st.lists(faults, max_size=6), st.integers(300, 40_000))
def test_a_faulty_device_does_not_depend_on_how_tx_is_cut(scheduled, chunk):
    tx = Link().transmit_signal(40_000)

    def run(size):
        device, pieces = Device(Link(), lead=0, faults=scheduled), []
        for start in range(0, len(tx), size):
            device.transmit(tx[start : start + size])
            while device.can_receive(tx_ended=start + size >= len(tx)):
                pieces += device.receive()
        tags = [piece.time for piece in pieces if piece.tagged]
        return np.concatenate([piece.signals[0] for piece in pieces]), tags, device.reports()

    np.testing.assert_equal(run(chunk), run(len(tx)))
