import json

import numpy as np
import pytest
from fdsic_core.filters.window import measure_bandwidth
from fdsic_core.link import power_db
from fdsic_core.recordings import open_recording
from gnuradio.fdsic.loopback import capture, transceiver

SMALL = ["--simulate", "--json", "--samples", "16384", "--scales", "0.05", "0.15"]


def run(capsys, folder, *options):
    status = capture.main([*SMALL, "--out", str(folder), *options])
    out, err = capsys.readouterr()
    return json.loads(out) if status == 0 else err


def assert_aligned(cell):
    tx, rx = (open_recording(cell[side]).read() for side in ("tx", "rx"))
    assert len(tx) == len(rx) == 16384
    assert power_db(tx) == pytest.approx(20 * np.log10(cell["tx_rms"]), abs=0.01)
    assert measure_bandwidth(tx) == pytest.approx(cell["bandwidth"], rel=0.05)
    for x, y in zip(tx.reshape(-1, 512), rx.reshape(-1, 512), strict=True):
        assert abs(np.vdot(x, y)) > 0.85 * np.linalg.norm(x) * np.linalg.norm(y)


def test_sweeps_the_grid_and_finds_the_compression_point(capsys, tmp_path):
    result = run(capsys, tmp_path, "--bandwidths", "0.1", "0.65")
    assert len(result["captures"]) == 4
    assert result["retakes"] == 0
    for cell in result["captures"]:
        assert cell["delay"] == 137
        assert_aligned(cell)
    rapp_p1db = 0.4 * (10 ** (4 / 20) - 1) ** 0.25
    assert result["amplifier"]["tone_p1db_scale"] == pytest.approx(rapp_p1db, rel=0.02)
    assert 0.2 < result["amplifier"]["gaussian_p1db_scale"] < 0.3
    assert (tmp_path / "amplifier.png").read_bytes().startswith(b"\x89PNG")
    assert len(json.loads((tmp_path / "amplifier.json").read_text())["tone"]["output_db"]) == 40

    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert "already holds captures" in run(capsys, tmp_path)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


@pytest.mark.parametrize("fault", ["rx_loss:363", "rx_loss_untagged", "underflow:363", "tx_slip:3"])
def test_a_spoiled_take_is_repeated(fault, capsys, tmp_path):
    options = "--bandwidths", "0.65", "--no-amplifier", "--fault", f"0.0033:{fault}"
    result = run(capsys, tmp_path, *options)
    assert result["retakes"] == 1
    assert len(result["captures"]) == 2
    for cell in result["captures"]:
        assert_aligned(cell)


def test_says_so_when_the_cable_is_missing(capsys, tmp_path, monkeypatch):
    def unplugged(args):
        return transceiver.SimulatedTransceiver(25e6, args.freq, [], interference_db=-40)

    monkeypatch.setattr(capture, "open_transceiver", unplugged)
    assert "loopback cable" in run(capsys, tmp_path, "--bandwidths", "0.65", "--no-amplifier")
    assert not list(tmp_path.iterdir())


def test_refuses_a_grid_that_is_too_large_before_it_transmits(capsys, tmp_path):
    bandwidths = map(str, np.linspace(0.1, 0.9, 40))
    assert "lower --samples" in run(
        capsys, tmp_path, "--samples", "8e6", "--bandwidths", *bandwidths
    )
