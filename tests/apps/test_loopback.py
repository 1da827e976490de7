import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import sigmf
from fdsic_core.link import power_db
from fdsic_core.recordings import open_recording
from fdsic_core.signals import waveforms
from gnuradio import fdsic
from gnuradio.fdsic.loopback import app
from gnuradio.fdsic.loopback.live_meter import LiveMeter
from gnuradio.fdsic.loopback.session import Session
from gnuradio.fdsic.loopback.transceiver import SimulatedTransceiver
from gnuradio.fdsic.loopback.transmit import Transmission, open_waveform
from hypothesis import given
from hypothesis import strategies as st
from radio_rig import wait_for

# Every run here is simulated: a test must never look for a device.
COMMAND = [sys.executable, Path(__file__).parents[2] / "apps" / "fd_loopback.py", "--simulate"]


def simulate(capsys, *options):
    assert app.main(["--simulate", "--json", *map(str, options)]) == 0
    return json.loads(capsys.readouterr().out)


def recorded(folder):
    return [
        open_recording(folder / f"{name}.sigmf-meta").read() for name in ("tx", "rx", "residual")
    ]


def test_cancels_the_reference_link_and_prints_only_json():
    done = subprocess.run(
        [*COMMAND, "--duration", "0.02", "--json"], capture_output=True, check=True
    )
    result = json.loads(done.stdout)
    assert result["cancellation_db"] > 44
    assert (result["state"], result["delay"], result["samples"]) == ("cancelling", 137, 500_000)


def test_recordings_line_up_across_a_gap_and_bear_out_the_result(capsys, tmp_path):
    options = [
        "--duration",
        "0.02",
        "--waveform",
        "ofdm",
        "--bandwidth",
        "0.4",
        "--scale",
        "0.1",
        "--freq",
        "2.4e9",
    ]
    faults = ["--fault", "0.004:rx_loss:1000", "--fault", "0.006:underflow:726"]
    result = simulate(capsys, *options, *faults, "--record", tmp_path)
    assert (result["rx_gaps"], result["rx_lost_samples"]) == (1, 1000)
    assert (result["tx_underflows"], result["tx_late_packets"]) == (1, 2)
    tx, rx, residual = recorded(tmp_path)
    assert len(tx) == len(rx) == len(residual) == 499_000
    assert power_db(tx) == pytest.approx(-20, abs=0.1)
    measured = power_db(rx[-240_000:]) - power_db(residual[-240_000:])
    assert result["cancellation_db"] == pytest.approx(measured, abs=0.2)
    assert measured > 42
    for start in (0, 400_000):
        x, y = tx[start:][:5000], rx[start + 137 :][:5000]
        assert abs(np.vdot(x, y)) > 0.9 * np.linalg.norm(x) * np.linalg.norm(y)
    metadata = sigmf.fromfile(str(tmp_path / "rx.sigmf-meta"))
    metadata.validate()
    segment = metadata.get_captures()[1]
    assert (segment["core:sample_start"], segment["core:global_index"]) == (100_000, 101_000)
    assert segment["core:frequency"] == 2.4e9

    simulate(capsys, "--duration", 1e-4, "--record", tmp_path)
    np.testing.assert_array_equal(open_recording(tmp_path / "rx.old1.sigmf-meta").read(), rx)


def test_ctrl_c_leaves_whole_recordings_even_when_pressed_twice(tmp_path):
    command = [*COMMAND, "--json", "--record", tmp_path]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        try:
            wait_for(lambda: any(path.stat().st_size > 1e5 for path in tmp_path.iterdir()), 120)
        finally:
            process.send_signal(signal.SIGINT)
            process.send_signal(signal.SIGTERM)
        result = json.load(process.stdout)
    assert process.returncode == 0
    assert result["interrupted"]
    assert [len(samples) for samples in recorded(tmp_path)] == [result["samples"]] * 3
    assert len(list(tmp_path.iterdir())) == 6


def test_the_watchdog_restarts_a_halted_receiver():
    radio = SimulatedTransceiver(1e6, 915e6, [(0.2, "overflow", None)])
    meter, canceller = LiveMeter(1e6, None), fdsic.canceller(1e6, live=False)
    session = Session(radio, [open_waveform("gaussian", None, 0.15, 0)], [meter], None, canceller)
    with session.running():
        wait_for(lambda: not session.poll() or session.tap.time - session.tap.lost > 500_000)
    assert session.faults()["rx_restarts"] >= 1
    assert session.tap.lost > 250_000
    assert meter.figures()["cancellation_db"] > 44


def test_gives_up_on_a_receiver_that_will_not_restart():
    radio = SimulatedTransceiver(1e4, 915e6, [(0, "overflow", None)])
    radio.restart_rx = lambda: None
    session = Session(radio, [Transmission([np.ones(8)])], [], None)
    session.run()
    assert "restarting it does not help" in str(session.error)


def test_a_failing_consumer_ends_the_run_and_is_reported():
    def full_disk(time, signals):
        raise OSError("no space")

    session = Session(
        SimulatedTransceiver(25e6, 915e6, []), [Transmission([np.ones(8)])], [full_disk], None
    )
    session.run()
    assert str(session.error) == "no space"


def test_per_sample_runs_the_direct_model(capsys):
    result = simulate(capsys, "--per-sample", "--duration", 0.0005, "--delay", 137)
    assert (result["state"], result["samples"]) == ("cancelling", 12_500)
    assert result["cancellation_db"] > 15


def test_a_file_is_scaled_by_its_active_part_clipped_and_looped(tmp_path, capsys):
    burst = np.r_[3000 * waveforms.gaussian(1000), np.zeros(9000)].astype(np.complex64)
    np.save(tmp_path / "burst.npy", burst)
    sent = open_waveform(str(tmp_path / "burst.npy"), None, 0.1, 0).read(10**9 + 5000, 15_000)
    np.testing.assert_allclose(sent[5000:], burst / 30_000, rtol=1e-5)
    loud = open_waveform(str(tmp_path / "burst.npy"), None, 0.9, 0).read(0, 1000)
    assert np.abs(loud.view(np.float32)).max() == 1
    assert "clips at the DAC" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("options", "advice"),
    [
        ("--waveform square", "gaussian, ofdm"),
        ("--waveform silent.npy", "is silent"),
        ("--waveform nan.npy", "NaN"),
        ("--waveform nan.npy --bandwidth 0.5", "sent as it is"),
        ("--model missing.onnx", "does not exist"),
        ("--per-sample --model default", "direct"),
        ("--fault 1:gremlin", "rx_loss"),
        ("--remote-db nan", "remote_db"),
        ("--record . --duration 1e7", "shorten --duration"),
        ("--record nan.npy", "nan.npy"),
        ("--gui", "display"),
    ],
)
def test_refuses_in_one_line(options, advice, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("DISPLAY", "WAYLAND_DISPLAY", "QT_QPA_PLATFORM"):
        monkeypatch.delenv(name, raising=False)
    np.save("silent.npy", np.zeros(100, np.complex64))
    np.save("nan.npy", np.full(100, np.nan, np.complex64))
    assert app.main(["--simulate", "--rate", "25e6", *options.split()]) == 2
    out, err = capsys.readouterr()
    assert out == ""
    assert advice in err.splitlines()[-1]


@pytest.mark.parametrize("options", ["--duration 0", "--rate nan", "--scale 2", "--args x"])
def test_refuses_impossible_options(options):
    with pytest.raises(SystemExit, match="2"):
        app.make_parser().parse_args(["--simulate", *options.split()])


def test_the_window_shows_the_run():
    pytest.importorskip("pyqtgraph")
    command = [*COMMAND, "--gui", "--duration", "0.02", "--json"]
    environment = os.environ | {"QT_QPA_PLATFORM": "offscreen"}
    done = subprocess.run(command, capture_output=True, check=True, env=environment)
    assert json.loads(done.stdout)["cancellation_db"] > 44


SHOW_ECHOES = """
import json
from gnuradio.fdsic.echoes import list_echoes
from gnuradio.fdsic.loopback import gui
application, plot = gui.QtWidgets.QApplication([]), gui.ChannelPlot()
status = {"echo_lags": [-3, 7, 54], "echo_db": [-30, -25, -34], "echo_doppler_hz": [0, 17.2, -180]}
for shown in (status, {key: [] for key in status}):
    echoes = list_echoes(shown | {"phase_noise_deg": 0})
    plot.show([echo._asdict() for echo in echoes], found=True)
    drawn = {kind: head.scatter for kind, head in plot.heads.items() if head.scatter.isVisible()}
    lags = {kind: dots.data["x"].tolist() for kind, dots in drawn.items()}
    print(json.dumps([lags, [label.toPlainText() for label in plot.labels[:3]]]))
"""


def test_the_window_tells_moving_echoes_from_still_ones():
    pytest.importorskip("pyqtgraph")
    environment = os.environ | {"QT_QPA_PLATFORM": "offscreen"}
    command = [sys.executable, "-c", SHOW_ECHOES]
    done = subprocess.run(command, capture_output=True, check=True, env=environment)
    assert [json.loads(line) for line in done.stdout.splitlines()] == [
        [{"still": [0, -3], "moving": [7, 54]}, ["+17 Hz", "-180 Hz", ""]],
        [{"still": [0]}, ["", "", ""]],
    ]


# Prints the lag and Doppler of the map's brightest moving cell, as the window closes.
SHOW_DOPPLER = """
import numpy as np
from gnuradio.fdsic.loopback import app, gui
def close(window):
    window.refresh()
    item = window.doppler.image
    cells = np.argsort(-item.image, axis=None)
    for row, column in zip(*np.unravel_index(cells, item.image.shape)):
        point = item.mapToParent(column + 0.5, row + 0.5)
        if abs(point.y()) > 50:
            return print("brightest", point.x(), point.y())
gui.Window.close = close
app.main("--simulate --scene street --rate 1e6 --duration 0.8 --gui".split())
"""


def test_the_window_shows_a_car_at_its_delay_and_doppler():
    pytest.importorskip("pyqtgraph")
    environment = os.environ | {"QT_QPA_PLATFORM": "offscreen"}
    command = [sys.executable, "-c", SHOW_DOPPLER]
    done = subprocess.run(command, capture_output=True, check=True, env=environment, text=True)
    lag, doppler_hz = map(float, done.stdout.partition("brightest")[2].split()[:2])
    assert (lag, doppler_hz) == pytest.approx((54.6, -180), abs=1.5)


@given(st.lists(st.integers(0, 4000), max_size=8))
def test_the_meter_scores_the_second_half_however_it_is_fed(cuts):
    rx = waveforms.gaussian(4000)
    residual = np.r_[rx[:2000], rx[2000:] / 100]
    rx += 3 - 4j  # DC that is removed is not cancellation
    rx[3000] = np.nan
    meter, time = LiveMeter(1e6, 4000), 0
    for pair in zip(np.split(rx, sorted(cuts)), np.split(residual, sorted(cuts)), strict=True):
        meter(time, list(pair))
        time += len(pair[0])
    assert meter.figures()["cancellation_db"] == pytest.approx(40, abs=5e-3)
    assert meter.history()[1][-1] == pytest.approx(40, abs=0.2)
