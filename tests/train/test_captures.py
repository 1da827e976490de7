import json

import numpy as np
import pytest
import torch
from fdsic_core import link
from fdsic_core.errors import InputError
from fdsic_core.filters.shape import DEFAULT_SHAPE
from fdsic_core.recordings import write_recording
from fdsic_train import checkpoint, cli
from fdsic_train.captures import PARTS, load_captures
from fdsic_train.export import recover

MARGIN = DEFAULT_SHAPE.margin
LENGTH = 30_000


def save(folder, tx, rx, name="a", suffix=".fc32"):
    folder.mkdir(parents=True, exist_ok=True)
    write_recording(folder / f"{name}_tx{suffix}", tx, 25e6)
    write_recording(folder / f"{name}_rx{suffix}", rx, 25e6)


@pytest.fixture(scope="module")
def radio():
    return link.simulate(link.Link(), LENGTH)


@pytest.fixture(scope="module")
def folder(tmp_path_factory, radio):
    folder = tmp_path_factory.mktemp("captures")
    save(folder / "one", radio.tx, radio.rx, suffix=".sigmf-meta")
    save(folder / "two", 300 * radio.tx[200:], 1j * radio.rx, suffix=".npy")
    return folder


def test_pairs_are_found_aligned_and_scaled(folder):
    captures = load_captures(folder)
    assert [(c.device, c.delay) for c in captures.all] == [("one", 137), ("two", 337)]
    tx, rx = captures.draw(np.random.default_rng(0), 8, 1000)
    for x, y in zip(tx[:, MARGIN:-MARGIN], rx, strict=True):
        assert np.std(x) == pytest.approx(1, abs=0.1)
        assert abs(np.vdot(x, y)) > 0.9 * np.linalg.norm(x) * np.linalg.norm(y)


def test_no_sample_is_in_two_parts(tmp_path, radio):
    save(tmp_path, radio.tx, radio.rx)
    captures, rng = load_captures(tmp_path), np.random.default_rng(0)
    drawn = {part: captures.draw(rng, 60, captures.all[0].room(part) - 20, part) for part in PARTS}
    for side in (0, 1):
        train, val, test = (np.unique(drawn[part][side]) for part in PARTS)
        assert len(train) > 0.55 * LENGTH
        # 16-bit samples repeat by chance, but no more often than that.
        assert all(
            len(np.intersect1d(*pair)) < 15 for pair in ((train, val), (train, test), (val, test))
        )
    edges = [edge for part in PARTS for edge in captures.all[0].limits(part)]
    assert min(np.diff(edges)) >= 2 * MARGIN


def test_a_held_out_device_is_never_drawn(folder):
    assert [capture.device for capture in load_captures(folder, ["one"]).all] == ["two"]
    with pytest.raises(InputError, match="There are: one, two"):
        load_captures(folder, ["three"])
    with pytest.raises(InputError, match="nothing to train on"):
        load_captures(folder, ["one", "two"])


def test_gaps_and_nans_are_stepped_over(tmp_path, radio):
    tx, rx = radio.tx.copy(), radio.rx.copy()
    tx[2000:9000], rx[2137:9137], rx[12_000] = 0, 0, np.nan
    save(tmp_path, tx, rx)
    tx, rx = load_captures(tmp_path).draw(np.random.default_rng(0), 50, 500)
    assert np.isfinite(rx).all()
    assert np.std(tx, 1).min() > 0.3


def test_unusable_folders_are_explained(tmp_path, radio):
    with pytest.raises(InputError, match="holds no captures"):
        load_captures(tmp_path)
    save(tmp_path / "short", radio.tx[:1000], radio.rx[:1000])
    save(tmp_path / "unrelated", radio.tx, radio.noise)
    save(tmp_path / "alone", radio.tx, radio.rx)
    (tmp_path / "alone" / "a_rx.fc32").unlink()
    for name, reason in (
        ("short", "too short"),
        ("unrelated", "does not follow"),
        ("alone", "a_rx"),
    ):
        with pytest.raises(InputError, match=reason):
            load_captures(tmp_path / name)


@pytest.mark.parametrize("model", ["default", "direct"])
def test_fine_tuning_starts_from_the_shipped_weights(folder, tmp_path, model):
    start = ["--from", model] if model != "default" else []
    options = ["--steps", "2", "--batch-size", "2", "--hold-out", "two", "--out", str(tmp_path)]
    assert cli.main(["train", "--captures", str(folder), *start, *options]) == 0
    tuned, shipped = checkpoint.load(tmp_path).network, recover(model)[2].weights
    torch.testing.assert_close(tuned, shipped, rtol=0, atol=0.002)
    assert any(not torch.equal(tuned[name], shipped[name]) for name in shipped)


def test_evaluate_scores_each_model_on_each_device(folder, tmp_path, capsys):
    options = ["--examples", "2", "128", "--trials", "2", "--plot", str(tmp_path / "a.png")]
    models = ["--models", "default", "direct", "linear"]
    assert cli.main(["evaluate", "--captures", str(folder), *models, *options, "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert list(report["nmse_db"]) == ["one", "two"]
    for curves in report["nmse_db"].values():
        assert all(few > many + 3 for few, many in curves.values())
        assert -29 < curves["linear"][1] < -27.6  # the link's nonlinearity is 29 dB down
        assert curves["default"][1] < -43.8
    assert (tmp_path / "a.png").stat().st_size > 10_000


def test_evaluate_refuses_more_examples_than_a_capture_holds(folder, capsys):
    arguments = ["evaluate", "--captures", str(folder), "--models", "linear", "--examples", "9999"]
    assert cli.main(arguments) == 2
    assert "has room for" in capsys.readouterr().err
