import json

import numpy as np
import pytest
from fdsic_core import link
from fdsic_core.calibrators import BASELINES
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
    assert cancel(model) > (28 if model == "linear" else 31)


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
    assert cancel(model) >= 0  # two steps teach it nothing, and it must then do no harm
