import json
import subprocess
import sys

import numpy as np
import pytest
from fdsic_core.link import Link, simulate
from gnuradio.fdsic.cli import COMMANDS, main


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


def test_the_demo_cancels_and_what_it_saves_can_be_inspected(capsys, folder):
    assert main(["demo", "--json", "--seconds", "0.01", "--save", "link"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert report["cancellation_db"] > 49.4
    assert report["cancellation_db"] + report["noise_rise_db"] == pytest.approx(50, abs=0.2)
    assert (folder / "fdsic-demo.png").stat().st_size > 10_000

    assert main(["inspect", "--tx", "link/tx", "--rx", "link/rx"]) == 0
    printed = capsys.readouterr().out
    for words in ("137 samples, certain", "stride 2", "25,000,000 Hz", "something white"):
        assert words in printed
    assert (folder / "fdsic-inspect.png").stat().st_size > 10_000


def test_the_demo_does_not_count_the_remote_signal_as_residual(capsys):
    assert main(["demo", "--seconds", "0.01", "--remote-db", "15", "--drifting", "--no-plot"]) == 0
    rows = {line[:14].strip(): line[14:] for line in capsys.readouterr().out.splitlines()}
    assert float(rows["cancellation"].split()[0]) > 44


@pytest.mark.parametrize("length", [0, 1, 200, 3000])
@pytest.mark.parametrize("gain", [0, 1, np.nan])
def test_inspect_reports_on_anything(capsys, length, gain):
    link = simulate(Link(delay=3), 3000)
    link.tx.tofile("tx.fc32")
    (link.rx[:length] * np.float32(gain)).tofile("rx.fc32")
    words = ["inspect", "--tx", "tx.fc32", "--rx", "rx.fc32"]
    assert main([*words, "--json", "--no-plot"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert report["delay"] == (3 if gain == 1 and length >= 200 else None)
    assert main(words if length in (0, 200) and gain == 1 else [*words, "--no-plot"]) == 0
    assert report["limit"]["message"] in capsys.readouterr().out


def test_help_imports_nothing_heavy():
    script = f"""
import contextlib, sys
from gnuradio.fdsic.cli import main
for words in [[], *([name] for name in {list(COMMANDS)})]:
    with contextlib.suppress(SystemExit):
        main([*words, "--help"])
sys.exit(", ".join({{"numpy", "gnuradio.gr", "torch"}} & set(sys.modules)) or None)
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
    assert result.stdout.count("usage: fdsic") == len(COMMANDS) + 1
