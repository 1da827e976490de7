import json
import math

import numpy as np
import pytest
from fdsic_core import model_file
from fdsic_core.signals import impairments
from fdsic_train import cli
from fdsic_train.direct import amplifier, radios
from fdsic_train.direct.episodes import nmse
from fdsic_train.direct.scoring import examples_to_reach
from fdsic_train.reproduction import Reproduction


def test_the_reference_amplifier_fits_as_the_paper_reports(data_dir):
    for split, reported in (("val", -29.98), ("test", -30.04)):
        features, y = amplifier.regression(amplifier.POLYNOMIAL, split)
        assert round(10 * math.log10(nmse(features @ amplifier.reference(), y)), 2) == reported


@pytest.mark.parametrize("ofdm", [False, True])
def test_drift_has_the_powers_of_table_2(data_dir, ofdm):
    task = amplifier.Drift(14, ofdm=ofdm)
    episodes = task.draw(np.random.default_rng(0), 400, 4, 64)
    assert np.mean(abs(episodes.queries) ** 2) == pytest.approx(1, rel=0.05)
    assert np.var(episodes.target - episodes.interference) * 0.1 == pytest.approx(1e-2, rel=0.05)
    features = task.features(episodes.queries)
    drift = np.mean(abs(episodes.interference - features @ amplifier.reference()) ** 2)
    assert drift == pytest.approx(
        np.mean(abs(features) ** 2 @ abs(0.1 * amplifier.reference()) ** 2), rel=0.15
    )


def test_the_rician_task_follows_appendix_b3(data_dir):
    episodes = amplifier.Rician(14, "test").draw(np.random.default_rng(0), 300, 128, 128)
    snr_db = -10 * np.log10(nmse(episodes.target, episodes.interference))
    assert np.quantile(snr_db, [0.05, 0.5, 0.95]) == pytest.approx([-8.5, 5, 18.5], abs=0.6)
    assert np.sum(amplifier.CHANNEL_VARIANCE + amplifier.CHANNEL_MEAN**2) == pytest.approx(1)
    assert np.mean(abs(episodes.image) ** 2) == pytest.approx(0.013, rel=0.15)
    context, queries = episodes.positions[:, :128], episodes.positions[:, 128:]
    assert np.abs(context[:, :, None] - queries[:, None]).min() >= 14  # no shared sample


def test_a_unit_compresses_by_1_db_where_the_papers_n210_does():
    x = impairments.white_noise(np.random.default_rng(0), 100_000)
    output = impairments.rapp(x, impairments.amplitude(radios.P1DB_BACKOFF_DB))
    assert 10 * np.log10(np.var(output) / np.var(x)) == pytest.approx(-1, abs=0.1)


@pytest.mark.parametrize(("stride", "step"), [(True, 10), (False, 1)])
def test_examples_are_a_stride_apart(stride, step):
    task = radios.Radios(radios.unit(1, bandwidth=(0.1, 0.1)), -6, 14, stride)
    spans = task.spans(np.random.default_rng(0), 2, 16, 8)
    assert (np.diff(spans.examples) == step).all()
    assert spans.queries.min() > spans.examples.max() + 14


def test_the_saving_is_read_between_points():
    assert examples_to_reach(-15, (128, 512), (-12, -18)) == pytest.approx(256)
    assert examples_to_reach(-19, (128, 512), (-12, -18)) == math.inf


@pytest.mark.parametrize("figure", ["1ab", "1c", "5", "alpha", "stride", "scaling"])
def test_figures_are_drawn(request, tmp_path, monkeypatch, capsys, figure):
    """With the shipped model standing in, since the figures' own take minutes to train."""
    if figure[0] in "15":
        request.getfixturevalue("data_dir")
    monkeypatch.setattr(Reproduction, "model", lambda *_, **__: model_file.locate("direct"))
    assert cli.main(["reproduce", figure, "--out", str(tmp_path), "--trials", "4", "--json"]) == 0
    results = json.loads(capsys.readouterr().out)[figure]
    assert results == json.loads((tmp_path / f"{figure}.json").read_text())
    assert (tmp_path / f"{figure}.png").stat().st_size > 10_000
    if figure == "1c":
        curves = results["nmse_db"]
        assert curves["genie: estimates only the channel"][7] < curves["WL-ALS (Appendix C)"][7] - 6
    if figure == "stride":
        dense, strided = (panel["RLS-MP+WL, D = 84"] for panel in results["nmse_db"].values())
        assert strided[4] < dense[4]


def test_a_missing_data_set_is_explained(tmp_path, monkeypatch, capsys):
    monkeypatch.delenv("FDSIC_DATA", raising=False)
    amplifier.measured.cache_clear()
    assert cli.main(["train", "--preset", "direct-rician", "--out", str(tmp_path / "run")]) == 2
    assert "FDSIC_DATA" in capsys.readouterr().err
