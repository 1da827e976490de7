"""What release 0.1.0 wrote still opens and gives its figures. The files are simulated, and are
kept byte for byte: never write them again."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from fdsic_core import model_file, qpsk
from fdsic_core.detection import Detector
from fdsic_core.filters.shape import Shape
from fdsic_core.prior import PriorCalibrator, saved
from fdsic_core.signals.impairments import white_noise
from gnuradio.fdsic import cli

FILES = Path(__file__).parent / "0.1.0"
SHORT = ["--calibrate=1000:16", "--delay=0", "--no-track"]
PRIOR = f"--model={FILES}/prior.onnx"


@pytest.mark.parametrize(
    ("options", "figure"),
    [
        ([PRIOR], 49.0),
        ([f"--model={FILES}/direct.onnx"], 36.4),
        ([f"--load-calibration={FILES}/radio.cal", *SHORT], 48.5),
        ([PRIOR, f"--load-calibration={FILES}/radio.cal", *SHORT], 48.5),
        ([PRIOR, *SHORT], 40.1),
    ],
)
def test_models_and_the_calibration_cancel_the_capture(options, figure, tmp_path, capsys):
    pair = [
        f"--{end}={FILES}/captures/unit1/bw0.65_rms0.15_{end}.sigmf-meta" for end in ("tx", "rx")
    ]
    assert cli.main(["cancel", *pair, f"--out={tmp_path}/out.fc32", "--json", *options]) == 0
    assert json.loads(capsys.readouterr().out)["cancellation_db"] > figure - 0.3


def test_files_that_state_no_shape_have_the_one_of_their_release():
    shapes = (
        PriorCalibrator(FILES / "prior.onnx").shape,
        saved.read(FILES / "radio.cal")[0][0].shape,
    )
    assert set(shapes) == {Shape(linear_reach=32, distortion_reach=5, memory_reach=3, margin=48)}


def test_the_detector_decodes():
    rng, detector = np.random.default_rng(0), Detector(96, 32, model=FILES / "detector.onnx")
    bits = rng.integers(2, size=(500, 128))
    frames = 1j * qpsk.build_frames(bits, detector.pilots).reshape(500, -1)
    soft = detector.soft_bits(frames + 10**-0.25 * white_noise(rng, frames.shape))
    assert np.logaddexp(0, soft * (1 - 2 * bits)).mean() == pytest.approx(0.105, abs=0.005)


@pytest.mark.parametrize("kind", ["prior", "direct", "detector"])
def test_models_give_back_their_weights_for_fine_tuning(kind):
    pytest.importorskip("torch")
    from fdsic_train import export, presets

    found, config, start = export.recover(FILES / f"{kind}.onnx")
    network = presets.make_recipe(found, config).network()
    network.load_state_dict(start.weights)
    count = model_file.load(FILES / f"{kind}.onnx", kind).training["parameters"]
    assert sum(p.numel() for p in network.parameters()) == count


@pytest.mark.parametrize("kind", ["prior", "direct"])
def test_a_run_has_its_held_out_scores_and_carries_on(kind, tmp_path):
    torch = pytest.importorskip("torch")
    from fdsic_train import checkpoint, metrics, presets, trainer
    from fdsic_train.cli import main
    from fdsic_train.processes import Processes

    run = shutil.copytree(FILES / f"{kind}-run", tmp_path / "run")
    stored, row = checkpoint.load(run), metrics.read(run)[-1]
    recipe = presets.make_recipe(kind, stored.config)
    recipe.prepare()
    learner = trainer.Learner(kind, recipe, Processes(torch.device("cpu")))
    learner.resume(stored)
    scores = learner.validate()
    assert len(scores) >= 2
    assert scores == pytest.approx({name: row[name] for name in scores}, abs=0.05)
    assert torch.isfinite(learner.step()["gradient_norm"])
    assert learner.done == row["step"] + 1
    assert main(["train", "--out", str(run)]) == 0


def test_the_capture_set_opens_for_training():
    from fdsic_train.captures import load_captures

    (capture,) = load_captures(FILES / "captures").all
    assert (capture.device, capture.delay, capture.rx.length) == ("simulated radio", 0, 16384)
    assert capture.tx_rms == pytest.approx(0.15, rel=0.03)


def test_the_flowgraphs_compile_and_their_blocks_connect(tmp_path):
    for needed in ("grc", "qtgui", "uhd"):
        pytest.importorskip(f"gnuradio.{needed}")
    settings = {"GRC_BLOCKS_PATH": str(FILES.parents[2] / "grc"), "QT_QPA_PLATFORM": "offscreen"}
    environment = os.environ | settings | {"HOME": str(tmp_path)}

    def run(*command):
        done = subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    run("grcc", "-o", tmp_path, *(FILES / "flowgraphs").iterdir())
    # The USRP flowgraph is only imported, since building it would look for a radio.
    script = (
        "from PyQt5 import Qt; application = Qt.QApplication([])\n"
        "import full_duplex_link, simulation, usrp_canceller\n"
        "graphs = full_duplex_link.full_duplex_link(), simulation.simulation()"
    )
    run(sys.executable, "-c", script)
    printed = run(sys.executable, "separate_blocks.py", "--seconds", "0.06")
    assert float(re.findall(r"cancellation_db \. (\S+?)\)", printed)[-1]) > 44
