"""The unmodified apps and the USRP example, through real UHD, against the emulated N210."""

import importlib.util
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from fdsic_core.measurement import power
from fdsic_core.recordings import open_recording

ROOT = Path(__file__).parents[2]
RADIO = ["--args", "type=usrp2,addr=127.0.0.1"]
RATE = 500_000
PACKET = 363
DELAY = 137


@pytest.fixture
def app(emulate):
    def run(name, *options, faults=()):
        script = ROOT / "apps" / f"fd_{name}.py"
        return emulate(sys.executable, script, *RADIO, "--rate", RATE, *options, faults=faults)

    return run


def result_of(run):
    """The app's JSON, once the device has confirmed a timed start and a clean stop."""
    assert run.status == 0
    assert_started_and_stopped(run.device)
    return json.loads(run.stdout)


def assert_started_and_stopped(device):
    assert device["rx_first_tick"] == device["tx_first_tick"] > 0
    assert device["tx_untimed_packets"] == 0
    assert device["burst_ack"] == device["rx_stops"] > 0
    assert not device["left_receiving"]


def read(folder, name):
    return open_recording(str(folder / f"{name}.sigmf-meta")).read()


def cancellation_db(folder, start_s, end_s):
    span = slice(round(start_s * RATE), round(end_s * RATE))
    return power.cancellation_db(read(folder, "rx")[span], read(folder, "residual")[span])


@pytest.mark.parametrize("rate", [RATE, 25_000_000])
def test_loopback_finds_the_delay_and_cancels(app, rate):
    run = app("loopback", "--rate", rate, "--duration", 300_000 / rate, "--json")
    result = result_of(run)
    assert result["delay"] == DELAY
    assert result["cancellation_db"] > 40
    assert result["radio"].startswith("N210")
    assert result["rx_gaps"] == result["rx_restarts"] == run.device["underflow"] == 0
    # The canceller holds tx until rx comes, and that must not keep the transmitter short.
    assert run.device["tx_most_packets_queued"] > 700


@pytest.mark.parametrize("center_hz", [868e6, 433.92e6])
def test_loopback_tunes_both_ends_with_no_digital_offset(app, center_hz):
    run = app("loopback", "--freq", center_hz, "--duration", 0.4, "--json")
    result = result_of(run)
    assert run.device["tx_dsp_hz"] == run.device["rx_dsp_hz"] == 0
    assert 0 < abs(result["center_hz"] - center_hz) < 3000
    assert result["cancellation_db"] > 48


def test_loopback_recovers_from_3_and_then_16_lost_packets(app, tmp_path):
    faults = ["0.3:drop-rx:3", "0.8:drop-rx:16"]
    run = app("loopback", "--duration", 1.4, "--record", tmp_path, "--json", faults=faults)
    result = result_of(run)
    assert run.device["rx_dropped_packets"] == 19
    assert result["rx_lost_samples"] == 3 * PACKET  # UHD does not see the 16
    assert cancellation_db(tmp_path, 0.35, 0.7) > 40
    assert cancellation_db(tmp_path, 0.7, 0.9) < 30  # so the second loss did break the alignment
    assert cancellation_db(tmp_path, 1.0, 1.4) > 40


def test_loopback_recovers_from_an_underflow_and_a_lost_transmit_packet(app, tmp_path):
    # The lost packet is the next that the host sends, so it is missed up to 0.5 s later.
    faults = ["0.1:drop-tx", "1:underflow:0.05"]
    run = app("loopback", "--duration", 1.8, "--record", tmp_path, "--json", faults=faults)
    result = result_of(run)
    assert result["tx_underflows"] == run.device["underflow"] == 1
    assert result["tx_late_packets"] == run.device["time_error"] > 50
    assert run.device["seq_error_in_burst"] == 1
    assert result["delay"] == DELAY
    assert cancellation_db(tmp_path, 0.75, 0.95) > 40
    assert cancellation_db(tmp_path, 1.2, 1.8) > 40


def test_loopback_restarts_a_receiver_that_overflowed(app):
    # The lost control packet is the watchdog's question, which it must simply ask again.
    faults = ["0.2:overflow", "0.2:drop-control"]
    run = app("loopback", "--duration", 1.5, "--json", faults=faults)
    result = result_of(run)
    assert run.device["overflow"] == run.device["lost_commands"] == 1
    assert result["rx_restarts"] >= 1
    assert result["rx_gaps"] == 1
    assert result["samples"] > 0.7 * RATE  # so the figures below are from after the restart
    assert result["delay"] == DELAY
    assert result["cancellation_db"] > 40


@pytest.mark.parametrize("fault", ["vanish", "unplug"])
def test_loopback_explains_a_lost_device_and_keeps_its_recordings(app, tmp_path, fault):
    run = app("loopback", "--record", tmp_path, "--json", faults=[f"1.2:{fault}"])
    assert run.status == 2
    assert "fd_loopback.py: error: the USRP stopped answering" in run.stderr.splitlines()[-1]
    assert "Traceback" not in run.stderr
    assert run.stdout == ""
    assert len(read(tmp_path, "tx")) == len(read(tmp_path, "residual")) > 0


def test_ctrl_c_stops_the_transmitter(app):
    run = app("loopback", "--json", faults=["0.3:interrupt"])
    assert result_of(run)["interrupted"]
    assert run.device["underflow"] == 0  # the burst was ended, not abandoned


def test_loopback_runs_a_direct_model_on_every_sample(app):
    run = app("loopback", "--per-sample", "--model", "direct", "--duration", 0.04, "--json")
    result = result_of(run)
    assert result["delay"] == DELAY
    assert result["cancellation_db"] > 34.6  # only the tracker follows the receiver's DC removal


@pytest.mark.parametrize(
    ("rate", "nearest"), [(22e6, "20000000"), (30e6, "25000000"), (50e6, "25000000")]
)
def test_a_rate_that_the_n210_or_its_link_lacks_is_refused_before_it_transmits(app, rate, nearest):
    run = app("loopback", "--rate", rate)
    assert run.status == 2
    assert f"the nearest it offers is --rate {nearest}\n" in run.stderr
    assert run.device["tx_packets"] == 0


@pytest.mark.parametrize("divisor", [13, 20, 104])
def test_tx_is_not_clipped_unseen_at_rates_where_uhd_doubles_it(app, divisor):
    rate = 100e6 / divisor
    run = app("loopback", "--rate", rate, "--scale", 0.2, "--duration", 200_000 / rate, "--json")
    assert result_of(run)["cancellation_db"] > 40
    assert run.device["tx_packets_at_full_scale"] == 0


def test_capture_repeats_a_take_that_lost_packets_unseen(app, tmp_path):
    grid = ["--bandwidths", 0.65, "--scales", 0.15, "--samples", 65536]
    run = app("capture", "--out", tmp_path, *grid, "--json", faults=["0.2:drop-rx:16"])
    result = result_of(run)
    assert result["retakes"] == 1
    assert result["captures"][0]["delay"] == DELAY
    tx, rx = (read(tmp_path, f"bw0.65_rms0.15_{side}") for side in ("tx", "rx"))
    assert abs(np.vdot(tx, rx)) > 0.9 * np.linalg.norm(tx) * np.linalg.norm(rx)
    # The link's Rapp amplifier (saturation 0.4, p = 2) compresses a tone 1 dB at 0.35.
    assert result["amplifier"]["tone_p1db_scale"] == pytest.approx(0.35, abs=0.01)


def test_the_example_for_uhds_python_api_cancels_through_losses(emulate):
    if not importlib.util.find_spec("uhd"):
        pytest.skip("UHD's Python API is not installed")
    command = [ROOT / "examples" / "uhd_buffers.py", RADIO[1], "--rate", RATE, "--seconds", 1]
    run = emulate(sys.executable, *command, faults=["0.3:drop-rx:3", "0.6:overflow"])
    assert run.status == 0
    assert (run.device["rx_dropped_packets"], run.device["overflow"]) == (3, 1)
    assert run.device["burst_ack"] == 1 and not run.device["left_receiving"]
    state, figure, *_, delay = run.stdout.split()
    assert (state, int(delay)) == ("cancelling:", DELAY)  # which a gap not declared would move
    assert float(figure) > 49.5


def test_the_companion_example_cancels_after_an_overflow(emulate, tmp_path):
    pytest.importorskip("gnuradio.qtgui")
    environment = {**os.environ, "HOME": str(tmp_path), "GRC_BLOCKS_PATH": str(ROOT / "grc")}
    example = ROOT / "examples" / "usrp_canceller.grc"
    subprocess.run(["grcc", "-o", tmp_path, example], env=environment, check=True)

    watcher, script = Path(__file__).with_name("watch_example.py"), tmp_path / "usrp_canceller.py"
    options = [*RADIO, "--samp-rate", RATE, "--freq", "868M"]
    run = emulate(sys.executable, watcher, 40, RATE // 2, script, *options, faults=["0.2:overflow"])
    assert run.status == 0
    assert_started_and_stopped(run.device)
    assert run.device["underflow"] == run.device["tx_dsp_hz"] == run.device["rx_dsp_hz"] == 0
    assert run.device["overflow"] == 1
    assert run.device["rx_starts"] >= 2
    (status,) = (json.loads(line) for line in run.stdout.splitlines() if line.startswith("{"))
    assert status["delay"] == DELAY
    assert status["cancellation_db"] > 40
