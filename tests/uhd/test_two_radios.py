"""Two emulated N210s, opened by real UHD as one device."""

import json
import sys
from pathlib import Path

import pytest
from fdsic_core.measurement import power
from fdsic_core.recordings import open_recording

APP = Path(__file__).parents[2] / "apps" / "fd_loopback.py"
STALL_RX, OPEN_RADIOS = (Path(__file__).with_name(n) for n in ("stall_rx.py", "open_radios.py"))
PAIR = ["--args", "addr0=127.0.0.1,addr1=127.0.0.3", "--rate", 500_000]
MIMO_CABLE = ["--clock-source", "internal,mimo", "--time-source", "none,mimo"]


def test_two_by_two_is_cancelled_through_a_loss_on_one_radio(emulate, tmp_path):
    options = ["--channels", 2, "--duration", 1, "--json", "--record", tmp_path]
    run = emulate(
        sys.executable, APP, *PAIR, *MIMO_CABLE, *options, faults=["0.5:drop-rx:3"], boards=2
    )
    assert run.status == 0
    result = json.loads(run.stdout)
    assert result["delays"] == pytest.approx([137, 137], abs=1)
    assert [each["cancellation_db"] > 49 for each in result["receivers"]] == [True, True]
    assert (result["rx_gaps"], result["rx_lost_samples"]) == (1, 3 * 363)
    assert not run.device["left_receiving"]
    for channel in (0, 1):
        rx, residual = (
            open_recording(f"{tmp_path}/{name}.sigmf-meta:{channel}") for name in ("rx", "residual")
        )
        after = rx.captures[1].start + 1000, 20_000
        assert power.cancellation_db(rx.read(*after), residual.read(*after)) > 48


def test_both_receivers_are_restarted_when_one_overflows(emulate):
    options = [*PAIR, *MIMO_CABLE, "--channels", 2, "--duration", 1.3, "--json"]
    run = emulate(sys.executable, APP, *options, faults=["0.2:overflow"], boards=2)
    result = json.loads(run.stdout)
    assert result["rx_restarts"] >= 1
    assert result["rx_gaps"] == 1  # so the loss was tagged
    assert result["cancellation_db"] > 49


def test_radios_that_share_no_clock_are_refused(emulate):
    run = emulate(sys.executable, APP, *PAIR, "--channels", 2, "--duration", 1, boards=2)
    assert run.status == 2
    assert "must share their clock" in run.stderr
    assert not run.device["tx_samples"]


def test_a_stall_downstream_restarts_neither_receiver(emulate):
    run = emulate(sys.executable, STALL_RX, PAIR[1], boards=2, switches=["--free-running"])
    assert run.status == 0
    assert run.device["rx_starts"] == run.device["rx_stops"] == 2


def test_what_a_pair_lacks_is_named_and_its_default_rate_fits_one_cable(emulate):
    run = emulate(sys.executable, OPEN_RADIOS, PAIR[1], boards=2, switches=["--no-reference"])
    told = json.loads(run.stdout)
    assert told["rate_hz"] == 12.5e6
    assert "USRP 1 did not lock to its mimo clock; check the MIMO cable" in told["mimo"]
    assert "USRP 1 did not lock to its external clock; check the 10 MHz" in told["external"]
    assert "PPS IN" in told["internal"]
    assert "has no 3 channels" in told["channels"]
    assert not run.device["tx_samples"]
