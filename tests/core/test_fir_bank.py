import numpy as np
import pytest
from fdsic_core.filters import basis
from fdsic_core.filters.filter import Filter
from fdsic_core.filters.fir_bank import MAX_LAG, FirBank
from fdsic_core.filters.shape import DEFAULT_SHAPE, Shape
from fdsic_core.signals.impairments import white_noise


@pytest.mark.parametrize("shape", [DEFAULT_SHAPE, Shape(9, 2, 1, 20)])
def test_the_bank_is_the_filter(shape):
    rng = np.random.default_rng(0)
    x, weights = (white_noise(rng, n).astype(complex) for n in (500, shape.size))
    filter_ = Filter(weights, 1.0, 1.0, shape=shape)
    bank = FirBank.of(filter_)
    mixed = bank.mixes @ basis.signals(np.pad(x, basis.REACH + MAX_LAG))
    out = bank.dc + sum(np.convolve(s, h, "valid") for s, h in zip(mixed, bank.taps, strict=True))
    np.testing.assert_allclose(out, filter_.predict(x), atol=1e-9)
