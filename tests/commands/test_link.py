import json

import numpy as np
import pytest
from gnuradio.fdsic import cli
from gnuradio.fdsic.remote_link import FRAME_BITS, Reception


def test_the_station_decodes_only_through_the_canceller(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert cli.main(["link", "--json", "--bits", "100000"]) == 0
    report = json.loads(capsys.readouterr().out)
    cases = report["cases"]
    assert report["bits"] >= 100_000
    assert report["ber"] == cases["fdsic"]["ber"] < 1e-3
    assert cases["transmitter_off"]["ber"] < 1e-3
    assert min(cases["none"]["ber"], cases["linear"]["ber"]) > 0.1
    assert 15 < cases["linear"]["noise_rise_db"] < 25 < cases["none"]["noise_rise_db"]
    assert (tmp_path / report["plot"]).read_bytes().startswith(b"\x89PNG")


def test_missed_frames_count_as_guesses_and_repeats_only_once():
    bits = np.ones((6, FRAME_BITS), np.uint8)
    soft = np.ones((4, FRAME_BITS))
    soft[0], soft[1, :3] = -1, -1
    reception = Reception(np.zeros(0), np.array([0, 1, 1, 3]), soft)
    assert reception.count_errors(bits, range(1, 5)) == (3 + FRAME_BITS, 1)


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        (["--bits", "0"], "--bits must be"),
        (["--bits", "1000000000"], "--bits must be"),
        (["--remote-db", "nan"], "--remote-db must be"),
        (["--plot", "capture.fc32"], "must end with .png"),
        (["--model", "detector"], "is a 'detector' model"),
        (["--detector", "default"], "needs a 'detector'"),
        (["--detector", "detector-mobility"], "4 antenna"),
    ],
)
def test_bad_options_are_refused_in_one_line(options, reason, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert cli.main(["link", *options]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert reason in line
