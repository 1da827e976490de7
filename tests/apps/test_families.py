"""The apps' defaults on the USRPs that nothing emulates."""

import pytest
from fdsic_core.errors import InputError
from gnuradio.fdsic.loopback.families import family_of
from hypothesis import given
from hypothesis import strategies as st


@pytest.mark.parametrize(
    ("board", "channels", "clock_hz", "rate_hz"),
    [
        ("N210r4", 1, 100e6, 25e6),
        ("X310", 1, 200e6, 25e6),
        ("X310", 2, 200e6, 12.5e6),
        ("X310", 1, 184.32e6, 23.04e6),
        ("n320", 1, 245.76e6, 24.576e6),
        ("e320", 2, 16e6, 8e6),
        ("B210", 2, 16e6, 12.5e6),
    ],
)
def test_the_default_rate_is_one_that_the_radio_has(board, channels, clock_hz, rate_hz):
    assert family_of(board, channels).default_rate(clock_hz) == pytest.approx(rate_hz)


@given(st.floats(1e5, 30.72e6), st.integers(1, 2))
def test_a_b210_gets_a_clock_that_the_rate_divides(rate_hz, channels):
    clock_hz = family_of("B210", channels).clock_for(rate_hz)
    assert 5e6 <= clock_hz <= 61.44e6 / channels * (1 + 1e-12)
    assert (clock_hz / rate_hz).is_integer()


def test_a_b210_refuses_two_channels_at_a_rate_for_one():
    with pytest.raises(InputError, match="up to 30720000"):
        family_of("B210", 2).clock_for(40e6)


def test_socket_advice_is_for_the_radio_found(tmp_path):
    (tmp_path / "rmem_max").write_text("50000000\n")
    (tmp_path / "wmem_max").write_text("1048576\n")
    assert family_of("N210r4", 1).socket_advice(tmp_path) == ""
    assert family_of("X310", 1).socket_advice(tmp_path).endswith("net.core.wmem_max=33554432")
    (tmp_path / "rmem_max").write_text("212992\n")
    assert family_of("N210r4", 1).socket_advice(tmp_path).endswith("rmem_max=50000000")
    assert family_of("B210", 1).socket_advice(tmp_path) == ""
