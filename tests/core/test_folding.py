import numpy as np
import pytest
from fdsic_core.filters import basis, folding
from fdsic_core.filters.filter import Filter
from fdsic_core.filters.shape import DEFAULT_SHAPE, Shape
from fdsic_core.link import Link, simulate
from hypothesis import given, settings
from hypothesis import strategies as st


def least_squares(link, samples=9000, shape=DEFAULT_SHAPE):
    sim = simulate(link, samples)
    x = sim.tx[:-137].astype(complex) / link.tx_rms
    features, rx = shape.features(x), sim.rx[137 + shape.margin : -shape.margin]
    gram = features.conj().T @ features / len(rx)
    weights = np.linalg.solve(gram + 1e-7 * np.eye(shape.size), features.conj().T @ rx / len(rx))
    noise = np.mean(abs(rx - features @ weights) ** 2)
    return x, Filter(weights, 1.0, noise, gram, noise, shape=shape)


def output(bank, x):
    mixed = bank.mixes @ basis.signals(np.pad(x, basis.REACH + folding.MAX_LAG))
    return bank.dc + sum(np.convolve(s, h, "valid") for s, h in zip(mixed, bank.taps, strict=True))


SHAPES = st.sampled_from([DEFAULT_SHAPE, Shape(9, 2, 1, 20)])


@given(SHAPES)
def test_the_exact_bank_is_the_filter(shape):
    x, filter_ = least_squares(Link(), shape=shape)
    np.testing.assert_allclose(output(folding.exact(filter_), x), filter_.predict(x), atol=1e-9)


@settings(max_examples=6)
@given(SHAPES, st.floats(0.05, 0.9), st.floats(0.25, 2), st.floats(20, 60), st.integers(0, 99))
def test_reducing_costs_what_it_says_and_no_more_than_allowed(shape, beta, saturation, level, seed):
    link = Link(bandwidth=beta, saturation=saturation, interference_db=level, seed=seed)
    x, filter_ = least_squares(link, shape=shape)
    bank = folding.reduced(filter_, 9000, quiet=True)
    added = np.mean(abs(output(bank, x) - filter_.predict(x))[48:-48] ** 2)
    assert added <= 1.001 * bank.error <= 1.01 * folding.LOSS * filter_.noise_power


def test_a_simple_radio_costs_little():
    _, filter_ = least_squares(Link(saturation=100, image_db=None, interference_db=30), 30_000)
    assert np.count_nonzero(folding.reduced(filter_, 30_000, quiet=True).taps) <= 18


def test_noise_that_may_be_a_remote_signal_buys_little_pruning():
    _, filter_ = least_squares(Link(remote_db=20), 30_000)
    quiet, unsure = (folding.reduced(filter_, 30_000, quiet).error for quiet in (True, False))
    assert quiet == pytest.approx(folding.LOSS * filter_.noise_power, rel=0.3)
    assert unsure < quiet / 25
