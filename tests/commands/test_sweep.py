"""`fdsic sweep`: its figures against the library's own, and a user's function beside them."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest
from fdsic_core.calibrators import open_calibrator
from fdsic_core.link import Link, simulate
from fdsic_core.measurement import scoring
from fdsic_core.recordings import write_recording
from gnuradio.fdsic.cli import main
from gnuradio.fdsic.sweep import results
from matplotlib.image import imread

EXAMPLE = f"{Path(__file__).parents[2]}/examples/my_canceller.py:cancel"
OWN = """
def tenth(tx, rx):
    print("working")
    rx *= 0.1
    return rx

def peek(tx, rx, calibrate):
    return 0 * rx

def short(tx, rx):
    return rx[1:]

def broken(tx, rx):
    return 1 / 0
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "own.py").write_text(OWN)
    return tmp_path


@pytest.fixture
def sweep(capsys):
    def run(*words):
        assert main(["sweep", *words, "--samples", "8192", "--json"]) == 0
        return json.loads(capsys.readouterr().out)["points"]

    return run


def curve(points, canceller):
    return [point["cancellation_db"] for point in points if point["canceller"] == canceller]


def test_against_level_on_the_simulated_radio(sweep, folder):
    points = sweep("level", "--levels", "-36", "-30", "--cancellers", "default", "own.py:tenth")
    # The reference link's noise is 50 dB under the interference of a tx at -16.5 dB.
    assert curve(points, "default") == pytest.approx([30.7, 36.7], abs=0.5)
    assert curve(points, "own.py:tenth") == pytest.approx([20, 20], abs=0.05)
    with open("fdsic-sweep.csv") as file:
        written = [float(row["cancellation_db"]) for row in csv.DictReader(file)]
    assert written == pytest.approx([point["cancellation_db"] for point in points], abs=1e-3)
    assert (folder / "fdsic-sweep.png").stat().st_size > 10_000


@pytest.mark.parametrize("source", [(), ("--tx", "run.npz:tx", "--rx", "run.npz:rx")])
def test_no_short_calibration_falls_before_tx_has_arrived(sweep, source):
    link = simulate(Link(), 8192)
    np.savez("run.npz", tx=link.tx, rx=link.rx)
    points = sweep("calibration", *source, "--calibration", "64", "--cancellers", "default")
    assert curve(points, "default") == pytest.approx([48.5 if source else 48.8], abs=0.5)


def test_against_calibration_length_nothing_leaks(sweep):
    link = simulate(Link(delay=11), 8192)
    np.savez("run.npz", tx=link.tx, rx=link.rx)
    points = sweep(
        *("calibration", "--tx", "run.npz:tx", "--rx", "run.npz:rx", "--calibration", "512"),
        *("--cancellers", "linear", "own.py:peek", EXAMPLE, "--out", "a.json", "--no-plot"),
    )
    linear = scoring.cold(open_calibrator("linear"))
    expected = scoring.score(linear, np.pad(link.tx, (11, 0))[:8192], link.rx, 512)
    assert curve(points, "linear") == pytest.approx([expected], abs=0.01)
    assert curve(points, "own.py:peek") == pytest.approx([0], abs=0.05)
    assert curve(points, EXAMPLE)[0] > expected + 5
    assert json.loads(Path("a.json").read_text())["points"] == points


def test_each_capture_of_a_set_is_its_own_point(sweep, folder, capsys):
    (folder / "=unit").mkdir()
    for bandwidth in (0.2, 0.6):
        link = simulate(Link(bandwidth=bandwidth), 10_000)
        link.rx[300] = np.nan
        for side in ("tx", "rx"):
            fields = {"fdsic:bandwidth": bandwidth, "fdsic:tx_rms": 0.15}
            path = f"=unit/{bandwidth}_{side}.sigmf-meta"
            write_recording(path, getattr(link, side), 25e6, fields=fields)
    points = sweep("bandwidth", "--captures", ".", "--cancellers", "default", "--no-plot")
    assert [(p["radio"], p["bandwidth"]) for p in points] == [("=unit", 0.2), ("=unit", 0.6)]
    assert min(curve(points, "default")) > 46
    assert Path("fdsic-sweep.csv").read_text().splitlines()[1].startswith("'=unit,'=unit/0.2_rx")


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("level --cancellers own.py", "own.py:cancel"),
        ("level --cancellers own.py:absent", "no function absent"),
        ("level --cancellers own.py:short", "one sample for each"),
        ("level --cancellers own.py:broken", "ZeroDivisionError"),
        ("calibration --cancellers own.py:tenth", "(tx, rx, calibrate)"),
        ("calibration --calibration 5000", "too few"),
        ("level --levels 3", "from -100 to 0"),
        ("level --tx a.fc32", "both --tx and --rx"),
        ("level --out a.xls", ".csv or .json"),
    ],
)
def test_a_mistake_is_named_and_leaves_nothing(capsys, folder, words, cause):
    assert main(["sweep", *words.split(), "--samples", "2048"]) == 2
    assert cause in capsys.readouterr().err.splitlines()[-1]
    assert not list(folder.glob("*.csv"))


def test_long_names_stay_inside_the_plot(folder):
    names = ["default", "mp-wl", "linear", "/home/lab/experiments/duplex/my_canceller.py:cancel"]
    points = [results.Point("radio", "a", -20, 0.5, None, 1024, name, 30) for name in names]
    results.plot(folder / "plot.png", {"radio": points}, "level")
    assert (imread(folder / "plot.png")[:, [0, -1]] == 1).all()
