"""The smaller beliefs: the amplifier, local gains, tx's bands, phase noise and DC."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from kernel import probe, reference
from kernel.probe import BANDS, BINS, FRAME, TERMS
from kernel.scenes import (
    EDGE_WIDTH,
    OMEGA,
    Receiver,
    Stream,
    band_noise,
    echoes,
    error_db,
    generators,
    length,
    ratio_db,
    white,
)
from scipy import signal

ECHOES = [{0: 1, 1: 0.3j, 5: -0.2, 30: 0.05}, {2: 0.5j, 3: 0.4, 11: 0.1}]


def learnt_amplifier(weights, image=0.0, rx_images=(0.0,), turn=0.0, frames=24):
    """The belief, tx's image, and the error in dB of what tx is now taken to send, at any gain."""
    rng = np.random.default_rng(1)
    x = band_noise(rng, length(frames), 0.65)
    first, stream = Stream(x), Stream(x)
    first.step()
    x, phase = x * first.tx.scale(), turn * np.arange(len(x))
    signals = reference.terms(reference.with_image(x, image, phase))
    sent = np.fft.ifft(reference.branches(*reference.phases(signals, weights), EDGE_WIDTH)[0])
    rx = [
        reference.with_image(echoes(sent, taps), gain, phase) + 1e-3 * white(rng, len(x))
        for taps, gain in zip(ECHOES, rx_images, strict=False)
    ]
    belief, receivers = probe.AmplifierBelief(0, len(rx), 25e6), [Receiver() for _ in rx]
    for _ in range(frames):
        place, own = stream.step(), stream.tx.image()
        belief.advance(FRAME)
        for j, receiver in enumerate(receivers):
            receiver.state.image = probe.Image(belief.rx_image(j), own.phase, own.turn)
            receiver.listen(stream, rx[j][place], amplifier_due=True)
            if receiver.learner.has_epoch() and receiver.state.is_known():
                belief.learn(stream.tx, j, receiver.state, receiver.learner)
        belief.apply(stream.tx)

    found = np.fft.ifft(stream.tx.sent()[0])[probe.BEFORE : probe.END]
    _, shared, left = reference.gain_fit(found, sent[place])
    return belief, stream.tx.image(), 10 * np.log10(left / shared)


def planted(**terms):
    weights = np.eye(TERMS, dtype=complex)[0]
    for first, values in terms.items():
        start = {"whole": 1, "half": 1 + probe.ORDERS, "memory": 1 + 2 * probe.ORDERS}[first]
        weights[start : start + len(values)] = values
    return weights


CURVE = [-0.03 + 0.01j, 0.008j, -0.002]


@pytest.mark.parametrize(
    "weights",
    [
        planted(),
        planted(whole=CURVE, half=CURVE),
        planted(whole=CURVE),
        planted(whole=CURVE, half=CURVE, memory=[0.005, -0.003j]),
    ],
    ids=["linear", "two phases", "one phase", "memory"],
)
def test_a_planted_amplifier_is_recovered(weights):
    _, image, left_db = learnt_amplifier(weights, image=0.02 - 0.01j)
    assert left_db < -60
    assert image.gain == pytest.approx(0.02 - 0.01j, abs=5e-4)


@pytest.mark.parametrize("turn", [0, 2e-3])
def test_each_receiver_has_its_own_image(turn):
    planted_images = [0.01j, -0.01]
    belief, image, _ = learnt_amplifier(planted(), 0.02, planted_images, turn)
    assert image.turn == pytest.approx(turn, abs=1e-6)
    # A turning image's phase has no origin, so each is taken against the transmitter's.
    found = [belief.rx_image(j) * 0.02 / image.gain for j in range(2)]
    np.testing.assert_allclose(found, planted_images, atol=5e-4)


def test_local_gains_explain_an_error_that_drifts():
    rng = np.random.default_rng(2)
    x, noise = band_noise(rng, FRAME, 0.3), 1e-3 * white(rng, FRAME)
    residual = x * 0.1 * np.exp(1j * np.arange(FRAME) / FRAME) + noise
    assert (
        ratio_db(noise, residual) - 0.1 < 10 * np.log10(probe.local_gains(residual, x, 0.3)) < -30
    )


@given(generators, st.floats(0.002, 1), st.floats(0.002, 1), st.integers(256, FRAME))
def test_local_gains_explain_no_remote_signal(rng, bandwidth, remote_bandwidth, count):
    x, remote = (band_noise(rng, 4 * BINS, b)[:count] for b in (bandwidth, remote_bandwidth))
    assert probe.local_gains(remote, x, bandwidth) == 1


def test_bands_forget_when_tx_arrives_and_hold_when_it_leaves():
    rng, bands = np.random.default_rng(3), probe.TxBands()
    here, there = (OMEGA >= 0) & (np.pi / 4 > OMEGA), (-np.pi / 2 <= OMEGA) & (-np.pi / 4 > OMEGA)
    whitening = rng.uniform(0.1, 10, BANDS)

    def sent(inside):
        return white(rng, BINS) * np.where(inside, 1, 0.01)

    def take(inside):
        return bands.take(
            sent(inside) * np.repeat(whitening, BINS // BANDS), whitening, 0 * whitening
        )

    for _ in range(20):
        verdict = take(here)
        assert min(verdict.kept) == min(verdict.heeded) == 1 and bands.stays()
    assert bands.familiar_share(sent(here)) > 0.99 and bands.familiar_share(sent(there)) < 0.01
    verdict = take(there)
    assert verdict.moved and not bands.stays()
    np.testing.assert_array_equal(verdict.kept, here[:: BINS // BANDS])
    np.testing.assert_array_equal(verdict.heeded, ~here[:: BINS // BANDS])
    assert not any([take(there).moved for _ in range(200)][5:]) and bands.stays()
    # Once tx stays, a band that it has left is ignored only if much is known there.
    assert min(take(there).heeded) == 1
    known = bands.take(sent(there), np.ones(BANDS), np.full(BANDS, 1e6))
    np.testing.assert_array_equal(known.heeded, ~here[:: BINS // BANDS])


def smoothed(rng, phase_rms, remote_level, pole=0.99, frames=40):
    """The smoother, and in the last ten frames its output and the remote signal."""
    count = frames * FRAME
    y, remote = band_noise(rng, count, 0.65), remote_level * white(rng, count)
    phase = signal.lfilter([np.sqrt(1 - pole**2)], [1, -pole], rng.standard_normal(count))
    rx = y * np.exp(1j * phase_rms * phase) + remote
    smoother, out = probe.PhaseSmoother(), []
    for heard, predicted in zip(rx.reshape(-1, FRAME), y.reshape(-1, FRAME), strict=True):
        frame = probe.Frame(heard + 0.1, predicted, 0.1)
        smoother.measure(frame)
        if smoother.is_on():
            smoother.remove(frame, 0.65)
        out.append(frame.residual)
    return smoother, np.concatenate(out[-10:]), remote[-10 * FRAME :]


@pytest.mark.parametrize("remote_level", [3e-3, 3e-2])
def test_phase_noise_is_removed_nearly_as_by_a_wiener_filter(remote_level):
    smoother, out, remote = smoothed(np.random.default_rng(4), 0.01, remote_level)
    assert smoother.rms_radians() == pytest.approx(0.01, rel=0.15)
    density = 1e-4 * (1 - 0.99**2) / np.abs(1 - 0.99 * np.exp(1j * OMEGA)) ** 2
    least = np.mean(1 / (1 / density + 2 / remote_level**2))
    gain, _, left = reference.gain_fit(out, remote)
    assert abs(gain - 1) < 0.02
    assert left < 2 * least


@pytest.mark.parametrize("remote_level", [1e-3, 1])
def test_the_smoother_stays_off_without_phase_noise(remote_level):
    smoother, out, remote = smoothed(np.random.default_rng(5), 0, remote_level)
    assert not smoother.is_on() and error_db(out, remote) < -70


def tracked_dc(rx, tracker=None):
    tracker = tracker or probe.DcTracker()
    for frame in rx.reshape(-1, 512):
        tracker.measure(frame - tracker.value(), tracker.value())
    return tracker


def test_dc_is_measured_where_the_remote_station_is_silent():
    rng = np.random.default_rng(6)
    levels = np.repeat(np.tile([1, 1e-3], 50), 512)
    tracker = tracked_dc(0.01 - 0.02j + levels * white(rng, len(levels)))
    assert tracker.value() == pytest.approx(0.01 - 0.02j, abs=3e-3 / np.sqrt(50 * 512))


def test_a_step_in_dc_is_followed():
    rng = np.random.default_rng(7)
    tracker = tracked_dc(0.01 + 1e-3 * white(rng, 1000 * 512))
    tracked_dc(0.02j + 1e-3 * white(rng, 300 * 512), tracker)
    assert tracker.value() == pytest.approx(0.02j, abs=2e-5)


def test_a_keyed_carrier_is_not_taken_for_dc():
    rng = np.random.default_rng(8)
    carrier = np.repeat(rng.integers(2, size=3200), 32) * (0.6 + 0.8j)
    across = 0.1 * (0.8 - 0.6j)
    tracker = tracked_dc(across + carrier + 1e-3 * white(rng, len(carrier)))
    assert tracker.is_ambiguous()
    assert tracker.value() == pytest.approx(across, abs=1e-3)
