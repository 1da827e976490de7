"""What earlier releases wrote still opens and gives its figures.

The files are simulated, and are kept byte for byte: never write them again. The large ones are
packed with xz, and 0.2.1's two-channel capture is cut to its first 4,096 samples.
"""

import json
import lzma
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

RELEASES = Path(__file__).parent
FIRST, SECOND = RELEASES / "0.1.0", RELEASES / "0.2.1"
PAIR = [f"--{end}={FIRST}/captures/unit1/bw0.65_rms0.15_{end}.sigmf-meta" for end in ("tx", "rx")]
TWO_PAIRS = [f"--{end}={SECOND}/{end}2.npy" for end in ("tx", "rx")]
SHORT = ["--calibrate=1000:16", "--delay=0", "--no-track"]
PRIOR = f"--model={FIRST}/prior.onnx"


@pytest.fixture
def cancellation_db(tmp_path, capsys):
    def cancel(*options):
        assert (
            cli.main(["cancel", f"--out={tmp_path}/out.npy", "--json", "--no-plot", *options]) == 0
        )
        return json.loads(capsys.readouterr().out)["cancellation_db"]

    return cancel


@pytest.mark.parametrize(
    ("options", "figure"),
    [
        ([PRIOR], 49.0),
        ([f"--model={FIRST}/direct.onnx"], 36.4),
        ([f"--load-calibration={FIRST}/radio.cal", *SHORT], 48.5),
        ([PRIOR, f"--load-calibration={FIRST}/radio.cal", *SHORT], 48.5),
        ([PRIOR, *SHORT], 40.1),
        ([f"--model={SECOND}/direct.onnx", "--no-track"], 41.7),
    ],
)
def test_models_and_the_calibration_cancel_the_capture(options, figure, cancellation_db):
    assert cancellation_db(*PAIR, *options) > figure - 0.3


@pytest.mark.parametrize(
    ("name", "options", "figure"),
    [
        ("radio.cal", [*PAIR, *SHORT], 48.5),
        ("radio2x2.cal", [*TWO_PAIRS, "--calibrate=1000:48", "--delay=137", "--no-track"], 48.8),
    ],
)
def test_calibrations_of_version_2_still_save_samples(
    name, options, figure, cancellation_db, tmp_path
):
    calibration = tmp_path / name
    calibration.write_bytes(lzma.decompress((SECOND / f"{name}.xz").read_bytes()))
    assert cancellation_db(*options, f"--load-calibration={calibration}") > figure - 0.3
    assert cancellation_db(*options) < figure - 3


def test_files_that_state_no_shape_have_the_one_of_their_release():
    shapes = (
        PriorCalibrator(FIRST / "prior.onnx").shape,
        saved.read(FIRST / "radio.cal")[0][0].shape,
    )
    assert set(shapes) == {Shape(linear_reach=32, distortion_reach=5, memory_reach=3, margin=48)}


def test_the_detector_decodes():
    rng, detector = np.random.default_rng(0), Detector(96, 32, model=FIRST / "detector.onnx")
    bits = rng.integers(2, size=(500, 128))
    frames = 1j * qpsk.build_frames(bits, detector.pilots).reshape(500, -1)
    soft = detector.soft_bits(frames + 10**-0.25 * white_noise(rng, frames.shape))
    assert np.logaddexp(0, soft * (1 - 2 * bits)).mean() == pytest.approx(0.105, abs=0.005)


@pytest.mark.parametrize(
    ("release", "kind"),
    [("0.1.0", "prior"), ("0.1.0", "direct"), ("0.1.0", "detector"), ("0.2.1", "direct")],
)
def test_models_give_back_their_weights_for_fine_tuning(release, kind):
    pytest.importorskip("torch")
    from fdsic_train import export, presets

    found, config, start = export.recover(RELEASES / release / f"{kind}.onnx")
    network = presets.make_recipe(found, config).network()
    network.load_state_dict(start.weights)
    count = model_file.load(RELEASES / release / f"{kind}.onnx", kind).training["parameters"]
    assert sum(p.numel() for p in network.parameters()) == count


@pytest.mark.parametrize(
    ("release", "kind"), [("0.1.0", "prior"), ("0.1.0", "direct"), ("0.2.1", "direct")]
)
def test_a_run_has_its_held_out_scores_and_carries_on(release, kind, tmp_path):
    torch = pytest.importorskip("torch")
    from fdsic_train import checkpoint, metrics, presets, trainer
    from fdsic_train.cli import main
    from fdsic_train.processes import Processes

    run = shutil.copytree(RELEASES / release / f"{kind}-run", tmp_path / "run")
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

    (capture,) = load_captures(FIRST / "captures").all
    assert (capture.device, capture.delay, capture.rx.length) == ("simulated radio", 0, 16384)
    assert capture.tx_rms == pytest.approx(0.15, rel=0.03)


@pytest.mark.parametrize(
    ("release", "example"), [("0.1.0", "full_duplex_link"), ("0.2.1", "coupler")]
)
def test_the_flowgraphs_compile_and_their_blocks_connect(release, example, tmp_path):
    for needed in ("grc", "qtgui", "uhd"):
        pytest.importorskip(f"gnuradio.{needed}")
    settings = {"GRC_BLOCKS_PATH": str(RELEASES.parents[1] / "grc"), "QT_QPA_PLATFORM": "offscreen"}
    environment = os.environ | settings | {"HOME": str(tmp_path)}

    def run(*command):
        done = subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    run("grcc", "-o", tmp_path, *(RELEASES / release / "flowgraphs").iterdir())
    # The USRP flowgraph is only imported, since building it would look for a radio.
    script = (
        "from PyQt5 import Qt; application = Qt.QApplication([])\n"
        f"import {example}, simulation, usrp_canceller\n"
        f"graphs = {example}.{example}(), simulation.simulation()"
    )
    run(sys.executable, "-c", script)
    printed = run(sys.executable, "separate_blocks.py", "--seconds", "0.06")
    assert float(re.findall(r"cancellation_db \. (\S+?)\)", printed)[-1]) > 44
