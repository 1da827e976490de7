import numpy as np
import pytest
from fdsic_core.paper import als
from fdsic_core.paper.als import widely_linear_als
from fdsic_core.paper.polynomial import (
    MemoryPolynomial,
    apply,
    posterior_error,
    posterior_mean,
    ridge,
)
from fdsic_core.paper.tokens import tap_windows
from fdsic_core.signals.impairments import white_noise
from hypothesis import given
from hypothesis import strategies as st


def noise(rng, *shape):
    return white_noise(rng, shape).astype(complex)


def test_the_terms_are_equation_8():
    x = noise(np.random.default_rng(0), 20)
    polynomial = MemoryPolynomial(order=5, taps=3, first_lag=-1, conjugate=True, dc=True)
    plain = [x[9 - m] * abs(x[9 - m]) ** (2 * p) for p in range(3) for m in (-1, 0, 1)]
    (row,) = polynomial.features(x, np.array([9]))
    np.testing.assert_allclose(row, [*plain, *np.conj(plain), 1])
    assert row @ polynomial.identity() == x[9]
    orders, lags = polynomial.orders_and_lags()
    np.testing.assert_allclose(abs(row[:-1]), (abs(x[9 - lags]) ** orders)[:-1])


@given(st.integers(1, 12), st.floats(0.01, 10))
def test_ridge_is_what_recursive_least_squares_reaches(count, weight):
    rng = np.random.default_rng(count)
    features, y, anchor = noise(rng, count, 6), noise(rng, count), noise(rng, 6)
    a, covariance = anchor, np.eye(6) / weight
    for row, sample in zip(features, y, strict=True):
        gain = covariance @ row.conj() / (1 + row @ covariance @ row.conj())
        a, covariance = a + gain * (sample - row @ a), covariance - np.outer(gain, row @ covariance)
    np.testing.assert_allclose(ridge(features, y, weight, anchor), a, atol=1e-8)


@pytest.mark.parametrize("count", [2, 20])
def test_the_bayes_predictor_makes_the_error_of_equation_12(count):
    rng, trials = np.random.default_rng(0), 4000
    mean, variance = noise(rng, 5), np.logspace(0, -3, 5)
    truth = mean + np.sqrt(variance) * noise(rng, trials, 5)
    features = noise(rng, trials, count + 4, 5)
    y = apply(features, truth) + 0.1 * noise(rng, trials, count + 4)
    seen, asked = features[:, :count], features[:, count:]

    def error(estimate):
        return np.mean(abs(apply(asked, estimate) - y[:, count:]) ** 2)

    bayes = error(posterior_mean(seen, y[:, :count], mean, variance, 0.01))
    assert bayes == pytest.approx(posterior_error(seen, asked, variance, 0.01).mean(), rel=0.05)
    assert all(bayes < error(ridge(seen, y[:, :count], w, mean)) for w in (0.01, 0.1, 1))


@pytest.mark.parametrize(("alternations", "left"), [(als.ALTERNATIONS, 1e-3), (300, 1e-5)])
def test_als_converges_on_an_amplifier_a_channel_and_an_image(monkeypatch, alternations, left):
    monkeypatch.setattr(als, "ALTERNATIONS", alternations)
    rng, polynomial = np.random.default_rng(0), MemoryPolynomial(order=3, taps=2)
    x, everywhere = noise(rng, 600), np.arange(600)
    nominal = np.array([1, 0.2j, -0.1, 0.03])
    amplified = polynomial.features(x, everywhere) @ (nominal * (1 + 0.1 * noise(rng, 4)))
    y = tap_windows(amplified, everywhere, 0, 3) @ [0.9j, 0.3, -0.1]
    y += 0.1 * y.conj()
    windows = tap_windows(x, everywhere, 0, 4)
    fit = widely_linear_als(
        polynomial, windows[:300], y[:300], nominal, abs(0.1 * nominal) ** 2, 1e-6
    )
    assert np.var(fit.predict(windows[300:]) - y[300:]) < left * np.var(y)
