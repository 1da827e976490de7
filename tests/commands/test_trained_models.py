import dataclasses
import json

import numpy as np
import pytest
from fdsic_core import link
from fdsic_core.calibrators import BASELINES
from fdsic_core.errors import InputError
from fdsic_core.filters.shape import Shape
from fdsic_core.filters.window import cut_window
from fdsic_core.prior import PriorCalibrator
from gnuradio.fdsic import cli


@pytest.fixture
def cancel(tmp_path, capsys):
    simulation = link.simulate(link.Link(), 12_000)
    files = {name: tmp_path / f"{name}.fc32" for name in ("tx", "rx", "out")}
    simulation.tx.tofile(files["tx"])
    simulation.rx.tofile(files["rx"])

    def run(model):
        options = [f"--{name}={path}" for name, path in files.items()]
        options += ["--delay=137", "--calibrate=1000:1024", "--no-track", f"--model={model}"]
        assert cli.main(["cancel", *options]) == 0
        out = np.fromfile(files["out"], np.complex64)
        assert len(out) == len(simulation.rx)
        return link.cancellation_db(out, simulation, slice(4000, None))

    return run


@pytest.mark.parametrize("model", ["direct", *BASELINES])
def test_fdsic_cancel_takes_a_model_by_name(cancel, model):
    least = {"direct": 34, "linear": 28, "rls-mp": 32, "mp-wl": 36.5, "bayes": 32, "wl-als": 37.8}
    assert cancel(model) > least[model]


def test_the_papers_model_trains_exports_and_runs(cancel, tmp_path, capsys):
    pytest.importorskip("torch")
    from fdsic_train import checkpoint, export
    from fdsic_train.cli import main

    run, model = tmp_path / "run", tmp_path / "paper.onnx"
    assert main(f"train --preset paper --steps 2 --batch-size 4 --out {run}".split()) == 0
    capsys.readouterr()
    assert main(["export", str(run), "--out", str(model), "--json"]) == 0
    facts = json.loads(capsys.readouterr().out)
    assert facts["bytes"] < 4.1 * facts["parameters"]
    trained, recovered = checkpoint.load(run).network, export.recover(model)[2].weights
    assert all(trained[name].equal(recovered[name]) for name in trained)
    assert b"site-packages" not in model.read_bytes()
    cancel(model)  # two steps teach it nothing, and it must then leave rx as it is
    assert (tmp_path / "out.fc32").read_bytes() == (tmp_path / "rx.fc32").read_bytes()


def test_a_model_carries_its_filters_shape_into_the_flowgraph(cancel, tmp_path):
    pytest.importorskip("torch")
    from fdsic_train.cli import main

    run, model, saved = tmp_path / "run", tmp_path / "short.onnx", tmp_path / "short.cal"
    shape = Shape(linear_reach=12, distortion_reach=3, memory_reach=1, margin=20)
    settings = [f"--set={name}={value}" for name, value in dataclasses.asdict(shape).items()]
    assert main(["train", "--preset=prior-evidence", "--steps=2", f"--out={run}", *settings]) == 0
    assert main(["export", str(run), "--out", str(model)]) == 0
    assert cancel(model) > 45

    made, calibrator = link.simulate(link.Link(), 2000), PriorCalibrator(model)
    assert calibrator.fit_short(cut_window(made.tx, made.rx[137:], 100, 500))[0].shape == shape
    calibrator.save(saved)
    PriorCalibrator(model).load(saved)
    with pytest.raises(InputError, match=r"linear_reach=12.* the model has .*linear_reach=32"):
        PriorCalibrator().load(saved)
