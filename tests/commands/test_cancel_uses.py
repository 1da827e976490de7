"""`fdsic cancel` for radar, sensing, decoded signals and a tuned-away rx."""

import json

import numpy as np
import pytest
from fdsic_core import cancel
from fdsic_core.link import Echo, Link, noise_rise_db, power_db, simulate
from gnuradio.fdsic import cli

LENGTH = 250_000
SETTLED = slice(150_000, -4096)
LINEAR = {"saturation": 100, "image_db": None}


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Cancels those samples into out.npy, and gives the status and what was printed."""
    monkeypatch.chdir(tmp_path)

    def command(tx, rx, options):
        np.save("tx.npy", tx)
        np.save("rx.npy", rx)
        line = f"cancel --tx tx.npy --rx rx.npy --out out.npy --no-plot {options}"
        return cli.main(line.split()), capsys.readouterr()

    return command


def test_keep_moving(run):
    heard = simulate(Link(500e3, echoes=(Echo(31.4, -15, 0, 80),)), LENGTH)
    status, printed = run(heard.tx, heard.rx, "--rate 500k --keep-moving")
    assert status == 0 and "moving echoes that were kept" in printed.out
    assert np.array_equal(np.load("out.npy"), cancel(heard.tx, heard.rx, 500e3, keep_moving=True))


@pytest.mark.parametrize("remote_rms", [0.03, 0.2], ids=["fainter", "louder"])
def test_keep_tx_with_a_carrier_of_its_own(run, remote_rms):
    heard = simulate(Link(scene="room"), LENGTH)
    air = Link(seed=5, delay=411.6, frequency_offset_hz=1500, rx_rms=remote_rms, **LINEAR)
    remote = simulate(air, LENGTH)
    status, printed = run([heard.tx, remote.tx], heard.rx + remote.interference, "--keep-tx 1")
    assert status == 0 and "137 and 412" in printed.out and not printed.err
    assert noise_rise_db(np.load("out.npy").T - remote.interference, heard, SETTLED) < 0.6


@pytest.mark.parametrize("more", ["", "--delay 137"])
def test_rx_offset(run, more):
    heard = simulate(Link(frequency_offset_hz=1e6), LENGTH)
    status, printed = run(heard.tx, heard.rx, f"--rate 25M --rx-offset=-1M --json {more}")
    assert status == 0 and json.loads(printed.out)["cancellation_db"] > 49.5
    assert noise_rise_db(np.load("out.npy"), heard, SETTLED) < 0.5


@pytest.mark.parametrize(
    ("fields", "options"),
    [
        ({"scene": "room"}, ""),
        ({"tx_channels": 2, "rx_channels": 2}, ""),
        ({"frequency_offset_hz": 1e6}, "--rx-offset=-1M"),
        ({"frequency_offset_hz": 30e3}, ""),
    ],
    ids=["room", "2x2", "offset given", "offset found"],
)
def test_the_channel_file_alone_says_how_tx_became_rx(run, fields, options):
    heard = simulate(Link(**LINEAR, **fields), LENGTH)
    options += " --rate 25M --save-channel taps.npz --channel-rate 7k"
    status, printed = run(heard.tx, heard.rx, options)
    assert status == 0 and "taps.npz" in printed.out
    saved = np.load("taps.npz")
    assert (saved["version"], saved["channel_rate_hz"], saved["conjugated"]) == (1, 7000, False)
    assert len(saved["taps"]) == 70 and saved["taps"].dtype == np.complex64

    seconds = np.arange(LENGTH) / saved["rate_hz"]
    tx = np.atleast_2d(heard.tx) * np.exp(-2j * np.pi * saved["rx_offset_hz"] * seconds)
    rx = np.atleast_2d(heard.interference) * np.exp(-2j * np.pi * saved["removed_hz"] * seconds)
    sample, delays, taps = (saved[name][10:] for name in ("sample", "delays", "taps"))
    index = (sample[:, None] - delays.astype(int))[..., None] - saved["lags"]
    made = np.einsum("tjak,tak->jt", taps, tx[np.arange(len(tx))[:, None], index])
    assert power_db(made - rx[:, sample]) < power_db(rx) - 30


def test_an_earlier_channel_file_is_kept(run, tmp_path):
    heard = simulate(Link(), 20_000)
    (tmp_path / "taps.npz").write_text("mine")
    run(heard.tx, heard.rx, "--rate 25M --save-channel taps.npz")
    assert (tmp_path / "taps.old1.npz").read_text() == "mine"
    assert np.load("taps.npz")["channel_rate_hz"] == 100


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--keep-moving", "give --rate"),
        ("--rx-offset 1k", "give --rate"),
        ("--save-channel taps.npz", "give --rate"),
        ("--keep-tx 0", "leave one to cancel"),
        ("--keep-tx 1", "from 0 to 0"),
        ("--rate 1M --channel-rate 10", "needs --save-channel"),
        ("--rate 1M --rx-offset 2M", "less than the sample rate"),
        ("--rate 1M --rx-offset nan", "less than the sample rate"),
        ("--rate 1M --save-channel taps.npz --channel-rate 10k", "1/256 of the sample rate"),
        ("--rate 1M --save-channel rx.npy", "overwrite an input"),
        ("--rate 1M --save-channel out.npy", "another output"),
        ("--rate 1M --save-channel a.npz --save-calibration a.npz", "another output"),
        ("--rate 1M --save-channel nowhere/taps.npz", "does not exist"),
    ],
)
def test_a_refusal_writes_nothing(run, tmp_path, options, message):
    heard = simulate(Link(), 20_000)
    status, printed = run(heard.tx, heard.rx, options)
    assert status == 2 and message in printed.err.splitlines()[-1]
    assert {path.name for path in tmp_path.iterdir()} == {"tx.npy", "rx.npy"}
