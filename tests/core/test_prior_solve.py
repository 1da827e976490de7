"""The linear algebra of the prior kind, against the plain formulas."""

import numpy as np
import pytest
from fdsic_core.filters import basis
from fdsic_core.filters.filter import Filter
from fdsic_core.filters.shape import DEFAULT_SHAPE, Shape
from fdsic_core.prior import coordinates as co
from fdsic_core.prior import gram, memory
from fdsic_core.prior.atoms import Atoms, Factors
from fdsic_core.prior.solve import Data, apply, apply_adjoint, solve
from fdsic_core.signals import waveforms
from fdsic_core.signals.impairments import fractional_delay, white_noise
from hypothesis import given, settings
from hypothesis import strategies as st

MARGIN, SIZE = DEFAULT_SHAPE.margin, DEFAULT_SHAPE.size
SHAPES = [DEFAULT_SHAPE, Shape(8, 1, 0, 14), Shape(140, 7, 7, 150)]


def noise(rng, *shape):
    return white_noise(rng, shape).astype(complex)


@settings(max_examples=12)
@given(
    st.sampled_from(SHAPES),
    st.integers(1, 5000),
    st.floats(0.04, 1),
    st.sampled_from([0, 0.001, 0.5]),
    st.integers(0, 99),
)
def test_the_gram_matrix_is_that_of_exactly_the_kept_rows(shape, n, bandwidth, dropped, seed):
    rng = np.random.default_rng(seed)
    x = waveforms.gaussian(n + 2 * shape.margin, bandwidth, rng)
    rx = x[shape.margin : -shape.margin] + 0.1 * white_noise(rng, n)
    keep = rng.random(n) >= dropped
    keep[0] = True
    rows = np.column_stack([shape.features(x.astype(complex)), rx])[keep]
    expected = rows.conj().T @ rows
    size = np.sqrt(expected.diagonal().real)
    error = (gram.gram(shape, basis.signals(x), rx, keep) - expected) / np.outer(size, size)
    assert abs(error).max() < 2e-5


@pytest.mark.parametrize("n", [1, 2, 256, gram.RECURSIVE - 1])
@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_the_gram_matrix_of_a_short_unbroken_window_is_exact(shape, n):
    rng = np.random.default_rng(n)
    x, rx = noise(rng, n + 2 * shape.margin), noise(rng, n)
    rows = np.column_stack([shape.features(x), rx])
    found = gram.gram(shape, basis.signals(x), rx, np.ones(n, bool))
    np.testing.assert_allclose(found, rows.conj().T @ rows, atol=1e-12 * n)


@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_the_fast_prediction_is_the_design_matrix_times_the_taps(shape):
    x, taps = waveforms.gaussian(5000), white_noise(np.random.default_rng(0), shape.size)
    taps[-1] = 0
    expected = shape.features(x) @ taps
    assert np.allclose(gram.predict(shape, basis.signals(x), taps), expected, atol=1e-4)
    plain = Filter(taps, 1.0, 1.0, shape=shape).predict(x)
    assert np.allclose(plain[shape.margin : -shape.margin], expected, atol=1e-4)


def test_the_amplitude_orders_are_orthonormal_for_a_gaussian_signal():
    features = (
        DEFAULT_SHAPE.features(waveforms.gaussian(40_000, 1.0))
        @ co.to_basis(DEFAULT_SHAPE).toarray()
    )
    orders = features[:, [DEFAULT_SHAPE.centre, *DEFAULT_SHAPE.taps(basis.WHOLE)[:, 5]]]
    assert np.allclose(orders.conj().T @ orders / len(orders), np.eye(5), atol=0.15)


def test_the_delay_atom_delays():
    x, atoms = waveforms.gaussian(2048, 0.7), Atoms(DEFAULT_SHAPE)
    radio = Factors(
        np.eye(65)[[DEFAULT_SHAPE.centre]] + 0j, np.zeros((1, 9), complex), np.array([0.5])
    )
    anchor = atoms.through_channel(radio, 1.0, radio.amplifier)
    delay = atoms.build(radio, anchor, np.eye(9) + 0j)[0, -2]
    moved = DEFAULT_SHAPE.features(x) @ (anchor[0] + 0.01 * delay)
    assert np.std(moved - fractional_delay(x, 0.01)[MARGIN:-MARGIN]) < 2e-4


def problem(count, seed=0):
    rng = np.random.default_rng(seed)
    log_variance = rng.uniform(-8, 0, (1, SIZE + 6))
    return noise(rng, 1, count, SIZE + 1), noise(rng, 1, SIZE), noise(rng, 1, 5, SIZE), log_variance


def covariance(directions, log_variance):
    every = np.vstack([np.eye(SIZE), directions[0]]).T
    return (every * np.exp(log_variance[0, :-1])) @ every.conj().T


def conditioned(rows, mean, prior, noise_power):
    """The posterior mean, and the log evidence at the best common scale of prior and noise."""
    features, innovation = rows[0, :, :-1], rows[0, :, -1] - rows[0, :, :-1] @ mean[0]
    kernel = features @ prior @ features.conj().T + noise_power * np.eye(len(features))
    weights = np.linalg.solve(kernel, innovation)
    scale = np.vdot(innovation, weights).real / len(kernel)
    evidence = -np.linalg.slogdet(scale * kernel)[1] - len(kernel)
    return mean[0] + prior @ features.conj().T @ weights, evidence


@pytest.mark.parametrize("count", [1, 40])
def test_both_forms_of_the_solve_are_bayes_rule(count):
    rows, mean, directions, log_variance = problem(count)
    prior = covariance(directions, log_variance)
    theta, evidence = conditioned(rows, mean, prior, np.exp(log_variance[0, -1]))
    data = Data(rows, np.array([count]))
    forms = (data, data._replace(matrix=data.gram()))
    by_rows, by_gram = (solve(form, mean, directions, log_variance) for form in forms)
    for solution in (by_rows, by_gram):
        assert np.allclose(solution.theta[0], theta, atol=1e-7)
        assert solution.log_evidence[0] == pytest.approx(evidence, rel=1e-5)
    assert np.allclose(by_rows.learned, by_gram.learned, atol=1e-6)


def test_a_warm_solve_is_bayes_rule_on_the_old_posterior_plus_the_change():
    rows, mean, directions, log_variance = problem(30)
    level = np.exp(log_variance[:, -1])
    earlier = Data(problem(100, seed=1)[0], np.array([100]))
    old = memory.posterior(earlier, mean, directions, log_variance, level)
    prior = np.linalg.inv(old.precision[0]) + covariance(directions, log_variance - 2)
    theta, evidence = conditioned(rows, mean, prior, level[0])

    data = Data(rows, np.array([30]))
    whitened, roots, log_det = memory.marginalise(data, old, level)
    log_variance[:, :-1] -= 2
    change = solve(whitened, 0 * mean, directions, log_variance)
    moved = mean + change.theta
    corrected = moved + apply_adjoint(roots, apply(roots, data.misfit(moved)[0]))
    assert np.allclose(corrected[0], theta, atol=1e-6)
    assert change.log_evidence[0] - log_det[0] == pytest.approx(evidence, rel=1e-5)


@pytest.mark.parametrize("strong", [0, 12])
@pytest.mark.parametrize("faintness", [2e-4, 2e-3, 0.015])
def test_the_shortcut_for_faint_atoms_stays_close_to_bayes_rule(strong, faintness):
    rows, mean, directions, log_variance = problem(150)
    log_variance[:] = np.log(faintness / 150)
    log_variance[:, SIZE:] -= np.log(SIZE)
    log_variance[:, :strong] = log_variance[:, -1] = 0
    theta, evidence = conditioned(rows, 0 * mean, covariance(directions, log_variance), 1)
    data = Data(rows, np.array([150]))
    exact = solve(data, 0 * mean, directions, log_variance)
    solution = solve(data._replace(matrix=data.gram()), 0 * mean, directions, log_variance)
    assert np.linalg.norm(solution.theta[0] - theta) < faintness / 10 * np.linalg.norm(theta)
    assert solution.log_evidence[0] == pytest.approx(evidence, abs=0.1)
    assert np.allclose(solution.learned, exact.learned, rtol=3 * faintness)
