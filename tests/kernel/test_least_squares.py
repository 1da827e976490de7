"""From a residual to the still taps: the evidence, its normal equations and their solve."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from kernel import probe, reference
from kernel.probe import BANDS, BINS, EARLY_TAPS, END, FRAME, TAPS
from kernel.scenes import (
    IN_EDGE,
    OMEGA,
    Stream,
    band_noise,
    dense,
    echoes,
    energy,
    error_db,
    generators,
    length,
    response,
    white,
    whitened,
)

NOTHING = np.zeros(BINS)
NEAR = range(-8, 9)


def by_bin(per_band):
    return np.repeat(per_band, BINS // BANDS)


def whitened_tx(frame):
    return frame.sent[0][0] * by_bin(frame.whitening) * by_bin(frame.sounded)


def keyed(rng, count):
    return white(rng, count) * np.where(np.arange(count) % 2300 < 1000, 30, 1)


NOISES = {
    "white": white,
    "keyed": keyed,
    "narrow": lambda rng, count: white(rng, count) + 30 * band_noise(rng, count, 0.02, 0.1),
}


def gradients(noise, bandwidth, count, frames=100):
    """At each of a few lags in each frame, with the frame's information. There is only noise."""
    rng = np.random.default_rng(1)
    samples = length(1 + frames * count // FRAME)
    stream, heard = Stream(band_noise(rng, samples, bandwidth), bandwidth), noise(rng, samples)
    frame, found, information = probe.Evidence(1), [], []
    for _ in range(frames):
        assert frame.measure(heard[stream.step(count)], stream.all, [0])
        z = whitened_tx(frame)
        found.append(BINS * np.fft.ifft(z.conj() * frame.error)[NEAR])
        information.append(energy(z))
    return np.array(found), np.array(information)


@pytest.mark.parametrize("noise", NOISES)
@pytest.mark.parametrize("bandwidth", [0.3, 0.65])
def test_the_information_is_the_variance_of_the_gradient(noise, bandwidth):
    found, information = gradients(NOISES[noise], bandwidth, FRAME)
    assert 0.8 < np.mean(np.abs(found) ** 2 / information[:, None]) < 1.25


@pytest.mark.parametrize("noise", NOISES)
@pytest.mark.parametrize(("bandwidth", "count"), [(0.65, 256), (0.05, 512), (0.01, FRAME)])
def test_few_independent_samples_are_never_trusted_too_far(noise, bandwidth, count):
    """Their noise is smoothed over frames and bands, so it may well be taken for louder."""
    found, information = gradients(NOISES[noise], bandwidth, count)
    assert np.mean(np.abs(found) ** 2 / information[:, None]) < 1.25


@pytest.mark.parametrize("bandwidth", [0.05, 0.3, 0.9])
def test_only_the_band_that_tx_fills_counts(bandwidth):
    rng, frame = np.random.default_rng(8), probe.Evidence(1)
    stream = Stream(band_noise(rng, length(1), bandwidth), bandwidth)
    stream.step()
    assert frame.measure(white(rng, FRAME), stream.all, [0])
    assert frame.bandwidth == pytest.approx(bandwidth, rel=0.2)
    assert frame.time == pytest.approx(-FRAME / 2, rel=0.1)
    counted = by_bin(frame.sounded) > 0
    assert counted[np.abs(OMEGA) < 0.8 * np.pi * bandwidth].all()
    assert not counted[np.abs(np.abs(OMEGA) - np.pi * (bandwidth + 0.04)) < 0.03].any()


@pytest.mark.parametrize(("noise", "quiet"), [("white", 1), ("keyed", 0.56), ("narrow", 0.97)])
def test_a_remote_signal_costs_little_more_than_the_samples_that_it_covers(noise, quiet):
    _, information = gradients(NOISES[noise], 0.65, FRAME, frames=20)
    assert 0.6 < information.mean() / (quiet * FRAME) < 1.1


@given(generators, st.integers(256, FRAME), st.integers(-EARLY_TAPS, 500))
def test_tx_and_the_residual_are_weighted_alike(rng, count, lag):
    stream = Stream(white(rng, length(2)))
    stream.step()
    place = stream.step(count)
    residual, frame = keyed(rng, count), probe.Evidence(1)
    assert frame.measure(residual, stream.all, [lag])
    window = np.array(frame.window())
    late = np.roll(stream.x, lag)[place] * stream.tx.scale()
    left, sent = np.fft.fft(np.pad([residual, late] * window, [(0, 0), (END - count, BINS - END)]))
    assert error_db(frame.error, left * by_bin(frame.whitening)) < -100
    assert error_db(frame.sent[0][0] * np.exp(-1j * OMEGA * lag), sent) < -100
    assert frame.error_energy() == pytest.approx(energy(left), rel=1e-4)
    assert set(frame.sounded) <= {0, 1}


@pytest.mark.parametrize(("tx", "rx"), [(0, 1), (1, 0), (1, np.nan)])
def test_silence_and_damage_are_no_evidence(tx, rx):
    rng = np.random.default_rng(2)
    stream = Stream(tx * white(rng, length(1)))
    stream.step()
    assert not probe.Evidence(1).measure(rx * white(rng, FRAME), stream.all, [0])


@given(generators, st.floats(0.01, 0.95), st.floats(-0.3, 0.3), st.sampled_from(list(NOISES)))
def test_a_step_never_overshoots(rng, bandwidth, centre, noise):
    stream = Stream(band_noise(rng, length(1), bandwidth, centre), bandwidth)
    place = stream.step()
    x = stream.x * stream.tx.scale()
    wrong = echoes(x, dict(zip([0, 3, -5], 30 * white(rng, 3), strict=True)))[place]
    frame, equations = probe.Evidence(1), probe.NormalEquations(1)
    assert frame.measure(wrong + NOISES[noise](rng, FRAME), stream.all, [0])
    frame.sent = [[whitened_tx(frame), NOTHING]]
    equations.add(frame, [NOTHING] * 2, [frame.sounded])
    (taps, _), nats = probe.solve_sparse(equations, [(0, lag) for lag in NEAR], 0)

    step = {lag: taps[EARLY_TAPS + lag] for lag in NEAR}
    assert nats <= energy(frame.error)
    assert energy(frame.error - frame.sent[0][0] * response(step)) <= energy(frame.error)
    assert energy(wrong - echoes(x, step)[place]) <= energy(wrong)


class Problem:
    """Two transmitters' four branches, whitened, and what was heard through `taps`."""

    def __init__(self, rng, taps, bandwidth=1.0, likeness=0.5, level=30):
        first, other = (band_noise(rng, BINS, bandwidth) for _ in range(2))
        second = likeness * first + np.sqrt(1 - likeness**2) * other
        edges = np.fft.ifft(np.fft.fft(white(rng, 2, BINS)) * IN_EDGE)
        self.signals = level * np.array([first, edges[0], second, edges[1]])
        self.heard = self.through(taps) + white(rng, BINS)

    def through(self, taps):
        return sum(tap * np.roll(self.signals[b], lag) for (b, lag), tap in taps.items())

    def equations(self, now=None):
        now = now or {}
        sent = np.fft.fft(self.signals, norm="ortho").reshape(2, 2, BINS)
        error = np.fft.fft(self.heard - self.through(now), norm="ortho")
        equations = probe.NormalEquations(2)
        equations.add(whitened(sent, error), responses(now), np.ones((2, BANDS)))
        return equations


def responses(taps):
    return [
        response({0: 0} | {lag: tap for (b, lag), tap in taps.items() if b == branch})
        for branch in range(4)
    ]


PLACES = [(branch, lag) for branch in range(4) for lag in (-EARLY_TAPS, -1, 0, 2, 500)]


def some_taps(rng):
    return dict(zip(PLACES, white(rng, len(PLACES)), strict=True))


def as_matrices(equations, now=None, places=PLACES):
    """The information and the gradient over these taps."""
    lags = {
        (a, b): BINS * np.fft.ifft(equations.information(a, b).astype(complex))
        for b in range(4)
        for a in range(b + 1)
    }
    information = [
        [lags[a, b][p - q] if a <= b else lags[b, a][q - p].conjugate() for b, q in places]
        for a, p in places
    ]
    at = responses(now or {})
    pulls = [BINS * np.fft.ifft(equations.gradient(b, at).astype(complex)) for b in range(4)]
    return np.array(information), np.array([pulls[b][lag] for b, lag in places])


def test_frames_add_up_whatever_taps_they_were_seen_with():
    rng = np.random.default_rng(3)
    problems = [Problem(rng, some_taps(rng)) for _ in range(2)]
    equations, other = (problem.equations(some_taps(rng)) for problem in problems)
    equations.absorb(other)
    now = some_taps(rng)
    columns = np.vstack([reference.design(problem.signals, PLACES) for problem in problems])
    left = np.concatenate([problem.heard - problem.through(now) for problem in problems])
    information, gradient = as_matrices(equations, now)
    assert error_db(information, columns.conj().T @ columns) < -110
    assert error_db(gradient, columns.conj().T @ left) < -110
    assert np.sum(equations.levels()[1]) == pytest.approx(energy(columns[:, 10]), rel=1e-5)
    assert not any(part.any() for part in as_matrices(other))


@pytest.mark.parametrize("branch", range(4))
def test_a_move_is_as_if_that_echo_had_been_heard(branch):
    rng = np.random.default_rng(4)
    problem = Problem(rng, some_taps(rng))
    moved = problem.equations()
    moved.move(branch, response({2: 1}), 3 - 1j)
    problem.heard += problem.through({(branch, 2): 3 - 1j})
    assert error_db(as_matrices(moved)[1], as_matrices(problem.equations())[1]) < -110


def test_forgetting_a_band_is_as_if_it_had_been_noisier():
    rng = np.random.default_rng(5)
    problem, now = Problem(rng, some_taps(rng)), some_taps(rng)
    kept = rng.random(BANDS) * (rng.random(BANDS) < 0.7)
    equations = problem.equations()
    equations.forget([kept, kept], responses(now))
    problem.signals, problem.heard = (
        np.fft.ifft(np.fft.fft(x) * np.sqrt(by_bin(kept))) for x in (problem.signals, problem.heard)
    )
    for actual, expected in zip(*map(as_matrices, (equations, problem.equations())), strict=True):
        assert error_db(actual, expected) < -110


@pytest.mark.parametrize("likeness", [0, 0.999])
def test_forgetting_one_transmitter_adds_no_evidence(likeness):
    problem = Problem(np.random.default_rng(6), {(0, 0): 1, (2, 0): 1}, likeness=likeness)
    equations = problem.equations()
    before = reference.explained(*as_matrices(equations))
    equations.forget([np.ones(BANDS), np.full(BANDS, 0.25)], responses({}))
    assert reference.explained(*as_matrices(equations)) <= before


@given(generators, st.floats(0.1, 1), st.sampled_from([3, 300]))
def test_the_solve_is_least_squares_on_the_taps_that_it_chooses(rng, bandwidth, level):
    planted = {(0, 0): 1, (0, 1): 0.3j, (0, 9): -0.1, (1, 0): 0.1, (2, -4): 0.5, (2, 7): 0.03j}
    problem = Problem(rng, planted, bandwidth, level=level)
    candidates = [(branch, lag) for branch in range(4) for lag in range(-12, 13)]
    taps, nats = probe.solve_sparse(problem.equations(), candidates, 0)
    found = {(b, tap - EARLY_TAPS): taps[b][tap] for b, tap in np.argwhere(taps)}
    assert set(found) <= set(candidates)

    # In units of the noise: chance moves each tap by 1, and the prior by less.
    columns, fitted = reference.design(problem.signals, found), problem.through(found)
    best = columns @ reference.least_squares(columns, problem.heard)
    assert energy(fitted - best) < len(found)
    prior = sum(abs(tap) ** 2 / (0.1 + 1 / (1 + 4 * lag**2)) for (_, lag), tap in found.items())
    assert nats == pytest.approx(energy(best) - prior, rel=1e-5, abs=2 * len(found))
    assert energy(fitted - problem.through(planted)) < 3 * len(found) + 30


def test_the_solve_finds_lone_echoes_and_no_others():
    planted = {-EARLY_TAPS: 1e-3, 0: 1, 40: 1e-2j, TAPS - EARLY_TAPS - 1: -1e-3}
    problem = Problem(np.random.default_rng(7), {(0, k): v for k, v in planted.items()}, level=300)
    everywhere = [(0, tap - EARLY_TAPS) for tap in range(TAPS)]
    taps, _ = probe.solve_sparse(problem.equations(), everywhere, 0)
    np.testing.assert_allclose(taps[0], dense(planted), atol=2e-4)
    assert np.count_nonzero(taps) <= len(planted) + 3  # neighbours are let in more easily
    taps, _ = probe.solve_sparse(problem.equations(), everywhere, 1e-5)
    assert list(np.flatnonzero(taps[0]) - EARLY_TAPS) == [0, 40]


@given(generators, st.floats(0.02, 1))
def test_the_solve_takes_nothing_from_noise(rng, bandwidth):
    everywhere = [(branch, tap - EARLY_TAPS) for branch in (0, 2) for tap in range(TAPS)]
    taps, nats = probe.solve_sparse(Problem(rng, {}, bandwidth).equations(), everywhere, 0)
    assert nats == 0 and not np.any(taps)
