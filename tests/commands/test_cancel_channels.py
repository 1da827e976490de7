"""`fdsic cancel`, the loopback app and `fdsic bench` with several channels."""

import json

import numpy as np
import pytest
from fdsic_core.link import Link, noise_rise_db, simulate
from fdsic_core.measurement import power
from fdsic_core.recordings import open_recording, write_recording
from gnuradio.fdsic import cli
from gnuradio.fdsic.loopback import app

HEARD = simulate(Link(tx_channels=2, rx_channels=2), 250_000)


@pytest.fixture
def fdsic(tmp_path, monkeypatch, capsys):
    """Runs a command line among the recordings, and gives its status and what it printed."""
    monkeypatch.chdir(tmp_path)
    for name, samples in zip("abcd", (*HEARD.tx, *HEARD.rx), strict=True):
        samples.tofile(f"{name}.fc32")
    np.save("tx.npy", HEARD.tx)
    write_recording("rx.sigmf-meta", HEARD.rx.T, 25e6, channels=2)
    return lambda line: (cli.main(line.split()), capsys.readouterr())


def test_files_and_channels_give_the_same(fdsic):
    status, printed = fdsic("cancel --tx a.fc32 b.fc32 --rx c.fc32 d.fc32 --out e.fc32 f.npy")
    assert status == 0
    assert "receiver 1    50." in printed.out
    out = np.array([open_recording(name).read() for name in ("e.fc32", "f.npy")])
    assert noise_rise_db(out, HEARD, slice(150_000, -1000)) < 1
    for name in ("both.sigmf-meta", "both.sigmf", "both.npy"):
        status, printed = fdsic(f"cancel --tx tx.npy --rx rx.sigmf-meta --out {name} --json")
        assert [r["cancellation_db"] > 49.5 for r in json.loads(printed.out)["receivers"]] == [1, 1]
        assert np.array_equal([open_recording(f"{name}:{k}").read() for k in (0, 1)], out)


def test_a_collection_is_cancelled_in_all_its_channels(fdsic, tmp_path):
    for name, samples in zip(("west", "east"), HEARD.rx, strict=True):
        write_recording(f"{name}.sigmf-meta", samples[:50_000], 25e6)
    streams = [{"name": name, "hash": ""} for name in ("west", "east")]
    (tmp_path / "r.sigmf-collection").write_text(
        json.dumps({"collection": {"core:streams": streams}})
    )
    _, printed = fdsic("cancel --tx tx.npy --rx r.sigmf-collection --out o.npy --no-plot --json")
    receivers = json.loads(printed.out)["receivers"]
    assert [facts["rx"].rpartition(":")[2] for facts in receivers] == ["west", "east"]
    for facts, rx, out in zip(receivers, HEARD.rx, np.load("o.npy").T, strict=True):
        assert facts["cancellation_db"] > 40
        assert facts["whole_db"] == pytest.approx(power.cancellation_db(rx[:50_000], out), abs=0.01)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ("--tx tx.npy --rx c.fc32 --out e.fc32 f.fc32", "--out names 2 files"),
        ("--tx tx.npy --rx rx.sigmf-meta --out e.fc32", "cannot say that it holds 2"),
        ("--tx tx.npy --rx rx.sigmf-meta --out e.fc32 e.fc32", "another output"),
        ("--tx a.fc32 b.fc32 --rx c.fc32 d.fc32 --out e.fc32 b.fc32", "overwrite an input"),
        ("--tx tx.npy --rx tx.npy --out e.npy", "choose among 0, 1"),
        ("--tx tx.npy --rx c.fc32 short.fc32 --out e.npy", "as many samples"),
        ("--tx tx.npy --rx c.fc32 --out e.npy --noise d.fc32", "one channel"),
        ("--tx tx.npy --rx c.fc32 --out e.npy --save-calibration tx.npy", "overwrite an input"),
    ],
)
def test_a_refusal_writes_nothing(fdsic, tmp_path, files, message):
    HEARD.rx[1, :999].tofile("short.fc32")
    before = set(tmp_path.iterdir())
    status, printed = fdsic(f"cancel {files}")
    assert (status, set(tmp_path.iterdir())) == (2, before)
    assert message in printed.err


def test_a_saved_calibration_of_every_path_shortens_the_next(fdsic, tmp_path):
    def cancellation_db(more):
        status, printed = fdsic(f"cancel --tx tx.npy --rx rx.sigmf-meta --out o.npy --json {more}")
        assert status == 0
        return json.loads(printed.out)["cancellation_db"]

    cancellation_db("--no-track --calibrate 1000:8192 --save-calibration k.npz")
    assert (tmp_path / "o.spectrum.png").exists()
    short = "--no-track --calibrate 20000:32 --no-plot"
    assert cancellation_db(short) == pytest.approx(19.6, abs=0.5)
    assert cancellation_db(f"{short} --load-calibration k.npz") == pytest.approx(50.6, abs=0.5)
    status, printed = fdsic("cancel --tx a.fc32 --rx c.fc32 --out e.fc32 --load-calibration k.npz")
    assert status == 2
    assert "2 tx and 2 rx channel(s), not 1 and 1" in printed.err


def test_a_frequency_offset_is_allowed_for_and_named(fdsic):
    np.save("turned.npy", HEARD.rx * np.exp(2j * np.pi * 8e-4 * np.arange(HEARD.rx.shape[1])))
    _, printed = fdsic("cancel --tx tx.npy --rx turned.npy --rate 25M --out o.npy --no-plot --json")
    assert json.loads(printed.out)["cancellation_db"] > 49.5
    assert "receiver 1: rx has a frequency offset" in printed.err


@pytest.mark.parametrize("second", [1, 0, np.nan])
def test_each_receivers_dc_is_told_from_a_small_offset(fdsic, second):
    turned = HEARD.rx[:, :100_000] * np.exp(2j * np.pi * 1.2e-5 * np.arange(100_000))
    np.save("turned.npy", (turned + np.c_[[0.01, -0.02j]]) * [[1], [second]])
    _, printed = fdsic("cancel --tx tx.npy --rx turned.npy --out o.npy --no-plot --json")
    figures_db = [facts["cancellation_db"] for facts in json.loads(printed.out)["receivers"]]
    assert figures_db == pytest.approx([50.7, 50.7 * (second == 1)], abs=0.5)


def test_a_calibration_stays_where_it_is_when_none_succeeds(fdsic, tmp_path):
    fdsic("cancel --tx a.fc32 --rx c.fc32 --out e.fc32 --no-plot --save-calibration k.npz")
    before = (tmp_path / "k.npz").read_bytes()
    HEARD.noise[0].tofile("noise.fc32")
    fdsic("cancel --tx a.fc32 --rx noise.fc32 --out f.fc32 --no-plot --save-calibration k.npz")
    assert (tmp_path / "k.npz").read_bytes() == before


def test_inspect_finds_every_path(fdsic, tmp_path):
    status, printed = fdsic("inspect --tx tx.npy --rx rx.sigmf-meta --json")
    assert (status, (tmp_path / "fdsic-inspect.png").exists()) == (0, True)
    for j, facts in enumerate(json.loads(printed.out)["receivers"]):
        assert {path["delay"] for path in facts["paths"]} <= {137, 138}
        assert np.argmax([path["correlation"] for path in facts["paths"]]) == j
        assert facts["nonlinear_db"] > 49.4
        assert facts["faults"] == []
    assert "from tx 1" in fdsic("inspect --tx a.fc32 b.fc32 --rx c.fc32 --no-plot")[1].out


def test_the_app_records_a_coupler_through_a_loss_for_cancel_to_use(fdsic, capsys):
    options = "--simulate --couplers 1 --tx-noise-db -35 --duration 0.02 --fault 0.008:rx_loss"
    assert app.main([*options.split(), "--record", "run", "--json"]) == 0
    live = json.loads(capsys.readouterr().out)
    assert live["rx_gaps"] == 1
    assert live["noise_rise_db"] < 1.2
    _, printed = fdsic("cancel --tx run/tx.sigmf-meta --rx run/rx.sigmf-meta --out o.npy --json")
    assert json.loads(printed.out)["cancellation_db"] == pytest.approx(
        live["cancellation_db"], abs=0.5
    )


def test_bench_takes_channel_counts(fdsic):
    _, printed = fdsic("bench --tx-channels 2 --samples 3e6 --runs 1 --paced 0 --json")
    report = json.loads(printed.out)
    assert (report["tx_channels"], report["rx_channels"]) == (2, 1)
    assert report["fdsic"]["cancellation_db"] > 45
