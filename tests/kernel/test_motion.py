"""What moves: its gains, its shapes, the test that finds it, and the prediction."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from kernel import probe, reference
from kernel.probe import BANDS, BINS, FRAME, Kind
from kernel.scenes import (
    OMEGA,
    Stream,
    dense,
    error_db,
    generators,
    known_channel,
    length,
    ratio_db,
    response,
    white,
)


def values(gains, time=0):
    return np.array([gains.value(k, time) for k in range(gains.size())])


@given(generators, st.integers(1, 4))
def test_the_gains_are_a_kalman_filter(rng, size):
    """With variances that are set from outside, so that there is no process noise to adapt."""
    gains, dense_filter = probe.Gains(), reference.Kalman(size)
    for k in range(size):
        gains.add(Kind.level, 1e9)
        gains.shift(k, 0, 1e-4)
        dense_filter.covariance[3 * k + 1, 3 * k + 1] = 1e-8
    gains.coast(0)  # which turns those velocities into doubt
    for _ in range(6):
        k, variance, gap, time = rng.integers(size), rng.random(), *rng.uniform(256, FRAME, 2)
        gains.allow_jump(k, variance)
        dense_filter.covariance[3 * k, 3 * k] += variance
        gains.advance(gap), dense_filter.advance(gap)
        signals, residual = white(rng, 12, size) + white(rng, 12, 1), white(rng, 12)
        information, before = signals.conj().T @ signals, dense_filter.values(-time)
        step = gains.update(information, signals.conj().T @ residual, -time)
        dense_filter.update(signals, residual, -time)

        assert error_db(step, dense_filter.values(-time) - before) < -80
        assert error_db(values(gains, 500), dense_filter.values(500)) < -75
        expected = np.trace(dense_filter.covariance[::3, ::3] @ information).real
        assert gains.expected_error(information) == pytest.approx(expected, rel=1e-4)


@given(st.floats(0, 1e4))
def test_the_doubt_grows_to_match_an_error_only_if_that_is_beyond_chance(nats):
    gains = probe.Gains()
    gains.add(Kind.echo, 100)
    gains.allow_jump(0, 1e-6)
    gains.admit([[1e6]], [np.sqrt(nats * 1e6)])
    doubt = gains.expected_error([[1e6]])
    if nats < 39:
        assert doubt == pytest.approx(1)
    if nats > 41:
        assert doubt == pytest.approx(nats - 1, rel=0.01)


def followed(rng, course, frames, information=1e6):
    """One echo's gain, and the error of each prediction in units of a frame's noise."""
    gains, errors = probe.Gains(), []
    gains.add(Kind.echo, 100)
    gains.loosen(np.array([0.3]), 8 * FRAME)
    for frame in range(1, frames + 1):
        gains.advance(FRAME)
        error = np.sqrt(information) * (course((frame - 0.5) * FRAME) - gains.value(0, -FRAME / 2))
        gains.update([[information]], np.sqrt(information) * (error + white(rng, 1)), -FRAME / 2)
        errors.append(error)
    return gains, np.array(errors)


@pytest.mark.parametrize("radians_a_frame", [0.02, -0.1, 0.5])
def test_a_steady_doppler_is_predicted_to_below_the_noise(radians_a_frame):
    doppler = radians_a_frame / FRAME
    rng = np.random.default_rng(1)
    gains, errors = followed(rng, lambda t: np.exp(1j * doppler * t) - 1, 1000)
    velocity, acceleration = gains.velocity(0, 0), gains.acceleration(0)
    assert (acceleration / velocity).imag == pytest.approx(doppler, rel=0.01)
    assert np.mean(np.abs(errors[-300:]) ** 2) < 0.3

    omega = gains.doppler(0)
    beyond_the_turn = acceleration - 1j * omega * velocity
    for time in (-FRAME, 0.1, 50 * FRAME):
        expected = reference.transition(omega, time) @ [
            gains.value(0, 0),
            velocity,
            beyond_the_turn,
        ]
        assert gains.value(0, time) == pytest.approx(expected[0], abs=1e-7)


def test_a_doppler_that_swings_is_not_lost():
    rng = np.random.default_rng(2)
    _, errors = followed(rng, lambda t: np.exp(10j * np.sin(t / FRAME / 100)) - 1, 1500, 1e4)
    assert np.mean(np.abs(errors[100:]) ** 2) < 3


def test_halting_keeps_only_what_clocks_do():
    gains = probe.Gains()
    for k, kind in enumerate([Kind.level, Kind.delay, Kind.echo]):
        gains.add(kind, 1)
        gains.shift(k, k, 1e-3 + 2e-3j)
    gains.coast(0)
    np.testing.assert_allclose(values(gains, 1000), [2j, 2, 2])
    gains.remove(0)
    np.testing.assert_allclose(values(gains, 500), [1.5, 2])


IN_BAND = np.abs(OMEGA) < 0.65 * np.pi


@given(st.floats(-64, 512))
def test_a_shape_starts_as_a_delay(lag):
    shape = probe.EchoShape(lag)
    assert (
        error_db(shape.response(), reference.response(shape.taps(), shape.first_lag(), BINS)) < -110
    )
    assert error_db(shape.response()[IN_BAND], np.exp(-1j * OMEGA * lag)[IN_BAND]) < -60


def test_a_shape_learns_the_filters_that_its_echo_carries():
    rng, shape = np.random.default_rng(3), probe.EchoShape(30.3)
    true = np.exp(-30.3j * OMEGA) * response({-1: 0.1j, 0: 1, 1: 0.2, 3: -0.05})
    for _ in range(6):
        for gain in np.exp(2j * np.pi * np.arange(8) * 3 / 8):
            sent = 10 * white(rng, BINS) * IN_BAND
            error = sent * gain * (true - shape.response()) + white(rng, BINS)
            shape.add(sent, error, gain, np.sum(np.abs(sent * shape.response()) ** 2), 1)
        shape.solve(1)
    learnt, true = shape.response()[IN_BAND], true[IN_BAND]  # its size is left to the gain
    assert error_db(learnt * np.vdot(learnt, true) / np.vdot(learnt, learnt), true) < -50


def test_a_shape_learns_nothing_from_a_gain_that_holds_still():
    rng, shape = np.random.default_rng(4), probe.EchoShape(5)
    start = shape.taps()
    for _ in range(8):
        sent = white(rng, BINS)
        shape.add(sent, sent * response({7: 1}), 0.5j, BINS, 1)
    assert shape.mean_gain() == pytest.approx(0.5j)
    shape.solve(1)
    np.testing.assert_allclose(shape.taps(), start, atol=1e-9)


STILL = {0: 1, 1: 0.4j, 6: -0.2, 90: 0.05}
HELD = response(STILL)


def innovation(rng, change, bandwidth=0.65, movers=(), older=10):
    """From frames that hold 1e7 nats of the path, against a belief with `older` times as many."""
    information = rng.gamma(4, size=BINS) * (np.abs(OMEGA) < bandwidth * np.pi)
    information *= 1e7 / information.sum()
    noise = white(rng, BINS) * np.sqrt(information * (1 + 1 / older))
    fresh = information.reshape(BANDS, -1).sum(1)
    gradient = information * change + noise
    return probe.innovation(gradient, information, fresh, older * fresh, HELD, dense(STILL), movers)


@pytest.mark.parametrize(("bandwidth", "older"), [(0.02, 10), (0.65, 10), (0.65, 0.1), (1, 1)])
def test_false_alarms_are_rare(bandwidth, older):
    rng, movers = np.random.default_rng(5), [response({20: 1})]
    trials = [innovation(rng, 0, bandwidth, movers[: k % 2], older) for k in range(200)]
    assert not any(found.excess or found.forgets or found.strongest.nats for found in trials)


@given(generators, st.floats(-64, 512).filter(lambda lag: abs(lag) > 10))
def test_an_echo_50_db_down_is_found(rng, lag):
    found = innovation(rng, 4e-3j * np.exp(-1j * OMEGA * lag)).strongest
    assert found.kind == Kind.echo and found.lag == pytest.approx(lag, abs=0.3)
    assert found.error[-1] == pytest.approx(4e-3j, abs=1e-3)


@pytest.mark.parametrize(("kind", "change"), [(Kind.level, 1), (Kind.delay, -1j * OMEGA)])
def test_a_change_of_the_whole_path_is_told_from_an_echo(kind, change):
    found = innovation(np.random.default_rng(6), 0.01 * change * HELD).strongest
    assert found.kind == kind
    assert found.error[-1] == pytest.approx(0.01, abs=1e-3)


def test_an_error_in_a_known_mover_costs_the_taps_nothing():
    movers = [response({20: 1}), response({200: 1})]
    found = innovation(np.random.default_rng(7), 0.1 * movers[1], movers=movers)
    assert found.strongest.kind is None and found.strongest.nats > 1e4
    np.testing.assert_allclose(found.strongest.error, [0, 0.1], atol=2e-3)
    assert not found.forgets


def test_the_bands_that_changed_are_forgotten_far_more_than_the_rest():
    changed = (np.pi / 8 < OMEGA) & (np.pi / 4 > OMEGA)
    found = innovation(np.random.default_rng(8), 0.03 * changed * HELD)
    kept = np.repeat(found.kept, BINS // BANDS)
    assert found.forgets and kept[changed].max() < 0.01
    assert np.median(kept[IN_BAND & ~changed]) > 10 * kept[changed].max()


def tones(rng, count=FRAME):
    """A transmitter that has taken a frame, and what it sends at any time after that frame."""
    omega, weights = rng.uniform(-0.65 * np.pi, 0.65 * np.pi, 6), white(rng, 6)

    def signal(times):
        return np.exp(1j * np.outer(times, omega)) @ weights

    stream = Stream(signal(np.arange(length(2)) - probe.END - FRAME - count))
    stream.step(), stream.step(count)
    return stream.tx, lambda times: signal(times) * stream.tx.scale()


@given(generators, st.integers(1, FRAME), st.sampled_from([0, 0.02]), st.sampled_from([0, -0.1]))
def test_a_still_prediction_is_a_convolution(rng, count, turn, image_turn):
    taps = [{-96: 0.1, 0: 1, 543: 0.2j}, {3: 0.5, 4: -0.5j}]
    tx, sent = zip(*(tones(rng, count) for _ in taps), strict=True)
    state, times = known_channel(*taps), np.arange(-count, 0.0)
    state.rotor, state.turn, state.image = 2 - 1j, turn, probe.Image(0.03j, 0.4, image_turn)
    assert state.shift(1, 5)
    paths = [reference.Path(sent[0], taps[0]), reference.Path(sent[1], taps[1], delay=lambda t: -5)]
    expected = reference.prediction(paths, times, 2 - 1j, turn, 0.03j, 0.4 + image_turn * times)
    np.testing.assert_allclose(state.predict(tx, count), expected, atol=1e-5)
    derotated = expected / (2 - 1j) * np.exp(-1j * turn * times)
    assert error_db(state.derotate(expected), derotated) < -110


@pytest.mark.parametrize("count", [FRAME, 257])
@pytest.mark.parametrize("kinds", ["level", "delay", "echo", "level delay echo echo"])
def test_a_moving_prediction_is_a_time_varying_convolution(kinds, count):
    """Each gain changes by up to 1 % in the frame, so that without its slope −50 dB is left."""
    rng = np.random.default_rng(9)
    (quiet_tx, quiet), (tx, sent) = tones(rng, count), tones(rng, count)
    state = known_channel({2: 0.1}, STILL)
    path = reference.Path(sent, STILL)
    for k, name in enumerate(kinds.split()):
        value, velocity = (0.3, 0.01 / count) if name == "delay" else (0.2j, 0.01j / count)
        lag = 20.4 * k
        assert state.follow(probe.Finding(1, getattr(Kind, name), lag, np.zeros(k + 1)), FRAME)
        state.gains.shift(k, value, velocity)
        course = np.polynomial.Polynomial([value, velocity])
        if name == "echo":
            shape = probe.EchoShape(lag)
            path.movers.append((course, dict(enumerate(shape.taps(), shape.first_lag()))))
        else:
            setattr(path, name, course)
    paths = [reference.Path(quiet, {2: 0.1}), path]
    expected = reference.prediction(paths, np.arange(-count, 0.0), 1, 0)
    # A fraction of a sample has the tails of a sinc, which the end of the buffer cuts off.
    limit_db = -65 if "delay" in kinds else -70
    assert error_db(state.predict([quiet_tx, tx], count), expected) < limit_db


def test_a_motion_that_is_dropped_leaves_what_it_came_to():
    tx, state = [tones(np.random.default_rng(10))[0]], known_channel(STILL)
    for k, kind in enumerate([Kind.level, Kind.delay, Kind.echo]):
        assert state.follow(probe.Finding(0, kind, 33.3, np.zeros(k + 1)), FRAME)
        state.gains.shift(k, 0.2 + 0.1j, 0)
    before = state.predict(tx, FRAME)
    state.forget_motion(0)
    assert state.gains.size() == 0
    assert error_db(state.predict(tx, FRAME), before) < -110


@pytest.mark.parametrize("second_offset", [1e-5, 0], ids=["shared", "its own"])
def test_each_transmitter_keeps_its_frequency_offset(second_offset):
    rng = np.random.default_rng(11)
    silent = Stream(np.zeros(length(1)))
    silent.step()
    tx, state = [silent.tx, tones(rng)[0]], known_channel({0: 1}, {0: 0.5})
    start = state.predict(tx, 256)
    offsets = np.array([1e-5, second_offset])
    state.jump(1, 1e-5, 0, 1e-6)
    for frame in range(1, 1001):  # both gains are measured exactly, at 60 dB
        state.advance(FRAME)
        phases = np.angle(state.rotor) + values(state.gains).imag
        errors = np.angle(np.exp(1j * (offsets[: len(phases)] * frame * FRAME - phases)))
        state.gains.update(1e6 * np.eye(len(phases)), 1e6j * errors, 0)
        state.settle(0)
    expected = start * np.exp(1j * second_offset * (1000 * FRAME + np.arange(-256, 0)))
    assert ratio_db(state.predict(tx, 256) - expected, expected) < -60
