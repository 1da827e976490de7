import functools

import numpy as np
import pytest
from fdsic_core import model_file, qpsk
from fdsic_core.detection import MAX_SOFT_BIT, Detector
from fdsic_core.errors import InputError
from fdsic_core.signals.impairments import white_noise
from hypothesis import given, settings
from hypothesis import strategies as st

detector_for = functools.cache(Detector)


def send(detector, count, snr_db, seed=0):
    """Bits, their frames through a random phase and noise, and the known-channel soft bits."""
    rng = np.random.default_rng(seed)
    bits = rng.integers(2, size=(count, 2 * detector.data_length))
    channel = np.exp(2j * np.pi * rng.random((count, 1)))
    noise_power = 10 ** (-snr_db / 10)
    clean = channel * qpsk.build_frames(bits, detector.pilots).reshape(count, -1)
    frames = clean + noise_power**0.5 * white_noise(rng, clean.shape)
    data = frames[:, len(detector.pilots) :] * channel.conj()
    known = np.stack([data.imag, data.real], -1).reshape(count, -1) * 8**0.5 / noise_power
    return bits, frames, known


def nats_per_bit(soft, bits):
    return np.logaddexp(0, -soft * (2 * bits - 1)).mean()


@pytest.mark.parametrize("snr_db", [-5, 0, 5, 10, 20, 30, 60])
def test_soft_bits_are_nearly_as_good_as_with_a_known_channel(snr_db):
    detector = detector_for(160, 32)
    bits, frames, known = send(detector, 200, snr_db)
    soft = detector.soft_bits(frames)
    assert nats_per_bit(soft, bits) < nats_per_bit(known, bits) + 0.02
    assert np.mean((soft > 0) != bits) <= 1.25 * np.mean((known > 0) != bits)


@pytest.mark.parametrize(("snr_db", "nats"), [(-5, 0.66), (0, 0.46), (10, 0.005)])
def test_four_pilots_are_enough_at_high_snr_and_safe_at_low(snr_db, nats):
    detector = detector_for(68, 4)
    bits, frames, _ = send(detector, 1000, snr_db)
    frames[0, 5] = np.nan  # among the symbols that would join the pilots
    soft = detector.soft_bits(frames)
    assert nats_per_bit(soft, bits) < nats
    assert np.flatnonzero(soft[0] == 0).tolist() == [2, 3]


@pytest.mark.parametrize("pilots", [1, 2, 7, 64])
def test_any_number_of_pilots_decodes_a_clean_link(pilots):
    detector = Detector(pilots + 20, pilots)
    bits, frames, _ = send(detector, 20, 200)
    np.testing.assert_array_equal(detector.soft_bits(frames) > 0, bits)


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.floats(-20, 20), st.floats(0, 6.3))
def test_gain_and_phase_change_nothing(exponent, phase):
    detector = detector_for(160, 32)
    _, frames, _ = send(detector, 3, 5)
    turned = detector.soft_bits(frames * 10**exponent * np.exp(1j * phase))
    np.testing.assert_allclose(turned, detector.soft_bits(frames), atol=0.01)


def test_soft_bits_are_the_posteriors_marginals():
    detector = detector_for(160, 32)
    _, frames, _ = send(detector, 3, 0)
    posterior = detector.posterior(frames)
    np.testing.assert_allclose(posterior.sum(1), 1, atol=1e-5)
    ones = 1 / (1 + np.exp(-detector.soft_bits(frames)))
    np.testing.assert_allclose(ones[:, 0::2], posterior[:, qpsk.POINTS.imag > 0].sum(1), atol=1e-5)
    np.testing.assert_allclose(ones[:, 1::2], posterior[:, qpsk.POINTS.real > 0].sum(1), atol=1e-5)


@pytest.mark.parametrize("bad", [np.nan, np.inf, 1e30])
def test_a_bad_data_sample_erases_only_its_own_bits(bad):
    detector = detector_for(160, 32)
    _, frames, _ = send(detector, 2, 10)
    expected = detector.soft_bits(frames)
    frames[0, 33], expected[0, 2:4] = bad, 0
    np.testing.assert_allclose(detector.soft_bits(frames), expected, atol=1e-4)


@pytest.mark.parametrize("bad", [np.nan, np.inf, 0])
def test_useless_pilots_erase_only_their_frame(bad):
    detector = detector_for(160, 32)
    _, frames, _ = send(detector, 2, 10)
    expected = detector.soft_bits(frames)
    frames[1, :32], expected[1] = bad, 0
    np.testing.assert_allclose(detector.soft_bits(frames), expected, atol=1e-4)


def test_noise_alone_gives_small_soft_bits():
    soft = detector_for(160, 32).soft_bits(white_noise(np.random.default_rng(0), (100, 160)))
    assert np.abs(soft).mean() < 0.8 < MAX_SOFT_BIT


def test_own_pilots_of_any_magnitude():
    detector = Detector(40, [3, -3, 3, 3, -3, 3, -3, -3])
    bits, frames, _ = send(detector, 10, 20)
    np.testing.assert_array_equal(detector.soft_bits(frames) > 0, bits)


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        ((32, 32), "from 33 to 65536"),
        ((1 << 20, 32), "from 33 to 65536"),
        ((64.5, 32), "whole number"),
        ((512, 0), "1 to 64 pilots"),
        ((512, []), "1 to 64 pilots"),
        ((512, 65), "1 to 64 pilots"),
        ((512, [0, 1, 2, 3]), "one magnitude"),
        ((512, [1, np.nan]), "one magnitude"),
        ((512, "pilots"), "flat list"),
        ((512, 32, 4), r"1 antenna\(s\), not 4"),
        ((512, 8, 1, "detector-mobility"), r"4 antenna\(s\), not 1"),
    ],
)
def test_wrong_settings_are_refused_with_the_reason(arguments, reason):
    with pytest.raises(InputError, match=reason):
        Detector(*arguments)


@pytest.mark.parametrize("shape", [(3, 159), (3, 160, 2), (160,)])
def test_wrong_shapes_are_refused(shape):
    with pytest.raises(InputError, match="160 symbols on 1 antenna"):
        detector_for(160, 32).soft_bits(np.ones(shape, complex))


def test_model_kinds_are_not_interchangeable():
    with pytest.raises(InputError, match="is a 'prior' model, but this needs a 'detector'"):
        Detector(512, 32, model="default")
    with pytest.raises(InputError, match="is a 'detector' model"):
        model_file.load("detector", "prior")
