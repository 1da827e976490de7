"""The apps' defaults on the USRPs that nothing emulates."""

import pytest
from fdsic_core.errors import InputError
from gnuradio.fdsic.loopback.usrp import UsrpSettings, UsrpTransceiver
from gnuradio.fdsic.usrp_families import family_of
from hypothesis import given
from hypothesis import strategies as st
from stand_in_radios import StandInUsrp


@pytest.mark.parametrize(
    ("board", "channels", "clock_hz", "rate_hz"),
    [
        ("N210r4", 1, 100e6, 25e6),
        ("N210r4", 2, 100e6, 12.5e6),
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
    for board in ("n310", "n320", "e320"):
        assert family_of(board, 1).socket_advice(tmp_path).endswith("net.core.wmem_max=25000000")
    (tmp_path / "rmem_max").write_text("212992\n")
    assert family_of("N210r4", 1).socket_advice(tmp_path).endswith("rmem_max=50000000")
    assert family_of("B210", 1).socket_advice(tmp_path) == ""


@pytest.fixture
def open_usrp(monkeypatch):
    pytest.importorskip("gnuradio.uhd")

    def opened(usrp, args="", center_hz=915e6, **settings):
        usrp.install(monkeypatch.setattr)
        return UsrpTransceiver(UsrpSettings(args, None, center_hz, 0, 0, **settings))

    return opened


@pytest.mark.parametrize(
    ("daughterboard", "settings", "clock_hz"),
    [
        ("UBX", {}, 20e6),
        ("UBX", {"master_clock_rate": 184.32e6}, 18.432e6),
        ("UBX", {"args": "dboard_clock_rate=50e6"}, 50e6),
        ("UBX", {"center_hz": 2.45e9}, None),
        ("SBXv3", {}, None),
    ],
)
def test_an_x310_is_opened_with_the_clock_that_a_ubx_needs(
    open_usrp, daughterboard, settings, clock_hz
):
    usrp = StandInUsrp("X310", daughterboard)
    open_usrp(usrp, channels=2, **settings)
    assert usrp.opened_with.get("dboard_clock_rate") == clock_hz


@pytest.mark.parametrize("board", ["B210", "X310", "n320"])
def test_a_missing_channel_is_named(open_usrp, board):
    with pytest.raises(InputError, match="has no 3 channels each way"):
        open_usrp(StandInUsrp(board), channels=2, couplers=1)


def test_a_b210_on_its_own_clock_needs_no_lock_and_keeps_the_clock_given(open_usrp):
    usrp = StandInUsrp("B210")
    radio = open_usrp(usrp, channels=2, master_clock_rate=10e6)
    radio.arm()
    assert (usrp.clock_hz, radio.rate_hz) == (10e6, 5e6)
