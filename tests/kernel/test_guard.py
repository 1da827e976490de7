"""What protects the state and the output: tile fits, jumps, the output guard and the supervisor."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from kernel import probe, reference
from kernel.probe import BINS, FRAME, TILE
from kernel.scenes import (
    Receiver,
    Stream,
    band_noise,
    echoes,
    energy,
    error_db,
    generators,
    known_channel,
    length,
    ratio_db,
    white,
)

TAPS = {0: 1, 1: 0.3j, 5: -0.2, 30: 0.05}
NOISE = 1e-3


@given(generators, st.integers(8, FRAME), st.sampled_from([0, 1e-3j, -1]))
def test_a_fit_matches_the_reference(rng, count, error):
    y = white(rng, count).astype(np.complex64)
    rx = ((1 + error) * y + 0.01 * white(rng, count) + 0.25).astype(np.complex64)
    frame, left = probe.Frame(rx, y, 0.25), rx.astype(complex) - 0.25 - y
    assert error_db(frame.residual, left) < -90
    for fit, part in [(frame.whole(), slice(None)), (frame.tile(0), slice(TILE))]:
        gain, explained, noise = reference.gain_fit(left[part], y[part].astype(complex))
        assert fit.error() == pytest.approx(gain, rel=1e-5, abs=1e-7)
        assert fit.explained() == pytest.approx(explained, rel=1e-3)
        # It is the difference of two sums in single precision.
        assert fit.noise() == pytest.approx(noise, abs=3e-6 * explained, rel=1e-4)
        assert [fit.rx, fit.rx_ac] == pytest.approx(
            [energy(rx[part]), energy(rx[part] - 0.25)], rel=1e-5
        )


@pytest.mark.parametrize("bandwidth", [1, 1 / 32])
def test_chance_gives_a_fit_x_nats_with_probability_e_to_the_minus_x(bandwidth):
    rng = np.random.default_rng(1)
    y, remote = (band_noise(rng, 1024 * TILE, bandwidth).reshape(-1, TILE) for _ in range(2))
    pairs = zip(y + 10 * remote, y, strict=True)
    nats = np.array([probe.Frame(*pair, 0).whole().evidence(bandwidth) for pair in pairs])
    assert nats.mean() == pytest.approx(1, abs=0.15)
    assert np.mean(nats > 3) == pytest.approx(np.exp(-3), abs=0.02)


class Link:
    """A still link whose state is known exactly."""

    def __init__(self, rng, frames=1, bandwidth=0.65):
        self.rng, self.bandwidth = rng, bandwidth
        self.stream = Stream(band_noise(rng, length(frames), bandwidth), bandwidth)
        self.state, self.jumps = known_channel(TAPS), probe.Jumps()

    def step(self, count=FRAME):
        """The frame's times, and its interference."""
        place = self.stream.step(count)
        self.state.advance(count)
        times = np.arange(place.start, place.stop)
        y = sum(tap * self.stream.x[times - lag] for lag, tap in TAPS.items())
        return times, y * self.stream.tx.scale()

    def follow(self, rx):
        rx = rx + NOISE * white(self.rng, len(rx))
        frame = probe.Frame(rx, self.state.predict([self.stream.tx], len(rx)), 0)
        return frame, self.jumps.follow(
            frame, self.state, self.stream.all, self.bandwidth, NOISE**2
        )


@pytest.mark.parametrize("factor", [0.1, 1.05, 1j, -1, 10])
@pytest.mark.parametrize("tile", [0, 3, 5])
def test_a_step_in_gain_is_mended_from_its_own_tile(factor, tile):
    link = Link(np.random.default_rng(2))
    _, y = link.step()
    frame, step = link.follow(y * np.where(np.arange(FRAME) < tile * TILE, 1, factor))
    assert step == pytest.approx(factor, abs=2e-4)
    assert energy(frame.residual) < 1.1 * FRAME * NOISE**2


def test_steps_that_make_up_for_one_turn_become_a_frequency_offset():
    link = Link(np.random.default_rng(3), frames=3)
    for _ in range(3):
        times, y = link.step()
        frame, _ = link.follow(y * np.exp(3e-4j * times))
    assert link.state.turn == pytest.approx(3e-4, rel=0.1)
    assert ratio_db(frame.residual, y) < -30


@given(generators, st.floats(0.005, 0.9), st.floats(0.002, 0.9), st.floats(-2, 2))
def test_a_remote_station_that_keys_on_is_no_step(rng, bandwidth, remote_bandwidth, decades):
    link = Link(rng, bandwidth=bandwidth)
    _, y = link.step()
    remote = 10**decades * band_noise(rng, 4 * BINS, remote_bandwidth)[:FRAME]
    frame, step = link.follow(y + remote * (np.arange(FRAME) > rng.integers(FRAME)))
    assert step == 1 and not frame.whole().misfit


def test_an_underflow_is_a_misfit_and_no_step():
    link = Link(np.random.default_rng(4))
    _, y = link.step()
    frame, step = link.follow(y * (np.arange(FRAME) // TILE != 2))
    assert step == 1
    assert [frame.tile(t).misfit for t in range(FRAME // TILE)] == [0, 0, 1, 0, 0, 0]


def guarded(link, received, frames):
    """rx, the output, and the samples passed. `received` takes times and the interference."""
    guard, rx, out, passed = probe.OutputGuard(), [], [], 0
    for _ in range(frames):
        times, y = link.step()
        rx.append(received(times, y) + NOISE * white(link.rng, FRAME))
        frame = probe.Frame(rx[-1], y, 0)
        passed += guard.protect(link.stream.all, frame, link.bandwidth)
        out.append(frame.residual)
    return np.concatenate(rx), np.concatenate(out), passed


@given(generators, st.integers(0, FRAME), st.integers(2 * TILE, FRAME))
def test_rx_passes_for_as_long_as_the_interference_is_missing(rng, offset, duration):
    start = probe.END + FRAME + offset
    rx, out, passed = guarded(
        Link(rng, frames=4), lambda t, y: y * ((t < start) | (t >= start + duration)), 4
    )
    same = np.flatnonzero(out == rx.astype(np.complex64)) + probe.END
    assert passed == len(same) == same[-1] + 1 - same[0]
    assert abs(same[0] - start) < TILE and abs(same[-1] - start - duration) < TILE


@given(generators, st.floats(0.005, 0.9), st.floats(0.002, 0.9), st.floats(-1, 2))
def test_a_remote_signal_does_not_make_rx_pass(rng, bandwidth, remote_bandwidth, decades):
    remote = 10**decades * band_noise(rng, length(4), remote_bandwidth)
    _, _, passed = guarded(Link(rng, 4, bandwidth), lambda t, y: y + remote[t], 4)
    assert passed == 0


class Supervised:
    """A receiver that has settled on a still link."""

    def __init__(self, rate_hz):
        self.rng, self.count = np.random.default_rng(5), probe.frame_length(rate_hz)
        self.stream = Stream(band_noise(self.rng, length(80), 0.65))
        self.interference = echoes(self.stream.x, TAPS)
        self.receiver = Receiver(rate_hz)
        assert self.run(self.interference, 24)[-1] < 0.5

    def run(self, rx, frames):
        """The noise rise in dB over each FRAME samples. Leaves every verdict in `verdicts`."""
        self.verdicts, out = [], []
        for _ in range(frames * FRAME // self.count):
            heard = rx[self.stream.step(self.count)] + NOISE * white(self.rng, self.count)
            out.append(self.receiver.listen(self.stream, heard))
            self.verdicts.append(self.receiver.verdict)
        return 10 * np.log10(np.mean(np.abs(np.reshape(out, (frames, -1)) / NOISE) ** 2, axis=1))


@pytest.fixture(params=[20e6, 4e6], ids=["long frames", "short frames"])
def link(request):
    return Supervised(request.param)


def test_nothing_is_learnt_from_an_underflow(link):
    taps = link.receiver.state.still.taps(0)
    link.run(0 * link.interference, 5)
    assert not any(verdict.learn or verdict.stepped for verdict in link.verdicts)
    np.testing.assert_array_equal(link.receiver.state.still.taps(0), taps)
    assert link.run(link.interference, 2).max() < 0.5


def test_the_proved_state_outlasts_a_long_underflow(link):
    link.run(0 * link.interference, 40)
    assert not any(verdict.lost for verdict in link.verdicts)
    assert link.run(link.interference, 5).max() < 0.5


@pytest.mark.parametrize("damage", [0.01, 3])
def test_a_state_that_goes_bad_returns_within_the_frame(link, damage):
    echo = np.exp(-2j * np.pi * 50 * np.arange(BINS) / BINS)
    link.receiver.state.still.take_over(0, np.ones(1), 50, echo, damage)
    assert link.run(link.interference, 5).max() < 0.5


def test_a_fault_that_has_been_learnt_is_undone_when_it_ends(link):
    link.run(link.interference + 0.1 * np.roll(link.stream.x, 12), 6)
    assert link.run(link.interference, 8).max() < 0.5


def test_a_harmful_state_is_given_up(link):
    """rx is far weaker and by other paths, which at first looks like an underflow."""
    rise = link.run(echoes(link.stream.x, {60: 0.1, 63: 0.05j}), 55)
    assert not link.verdicts[0].learn
    assert rise[-5:].max() < 0.5


def test_a_loud_remote_station_does_not_spoil_the_state(link):
    link.run(link.interference + 3 * band_noise(link.rng, len(link.interference), 0.3), 40)
    assert link.run(link.interference, 2).max() < 0.5
