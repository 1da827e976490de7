"""`fdsic cancel`, from the command line to the file it leaves."""

import errno
import json
import os
import re
import signal
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from fdsic_core.link import Link, power_db, simulate
from fdsic_core.recordings import create_recording, load_public, open_recording, write_recording
from gnuradio import fdsic
from gnuradio.fdsic.cli import main
from scipy.signal import resample_poly

LINK = simulate(Link(), 20_000)
TX, RX = LINK.tx, LINK.rx
SCORED = slice(16_000, -64)
COMMAND = [sys.executable, "-m", "gnuradio.fdsic.cli"]
FILES = ["--tx", "tx.fc32", "--rx", "rx.fc32"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    TX.tofile("tx.fc32")
    RX.tofile("rx.fc32")
    return tmp_path


@pytest.fixture
def cancel(capsys):
    def run(*options, tx=TX, rx=RX):
        tx.astype(np.complex64).tofile("tx.fc32")
        rx.astype(np.complex64).tofile("rx.fc32")
        assert main(["cancel", *FILES, "--out", "out.fc32", "--json", "--no-plot", *options]) == 0
        report = json.loads(capsys.readouterr().out)
        out = np.fromfile("out.fc32", np.complex64)
        assert len(out) == len(rx)
        return out, report, " ".join(report["notes"] + report["diagnosis"])

    return run


@pytest.fixture
def refusal(capsys, folder):
    def contents():
        return {path: path.is_file() and path.read_bytes() for path in folder.iterdir()}

    def run(*options):
        before = contents()
        assert main(["cancel", *options]) == 2
        assert contents() == before
        printed = capsys.readouterr()
        assert not printed.out
        assert printed.err.count("\n") == 1
        return printed.err

    return run


def achieved_db(out, rx=RX, span=SCORED):
    return 10 * np.log10(rx[span].var()) - power_db(out[span])


def test_stdout_is_one_json_object_and_the_output_is_the_blocks():
    words = [*COMMAND, "cancel", *FILES, "--out", "out.npy", "--json"]
    result = subprocess.run(words, capture_output=True, text=True, check=True)
    report, out = json.loads(result.stdout), np.load("out.npy")
    np.testing.assert_array_equal(out, fdsic.cancel(TX, RX))
    assert report["cancellation_db"] == pytest.approx(achieved_db(out), abs=0.01)
    assert report["cancellation_db"] > 49
    assert (report["span"], report["delay"], report["diagnosis"]) == ([16_000, 19_936], 137, [])
    assert not result.stderr
    with open(report["plot"], "rb") as plot:
        assert plot.read(4) == b"\x89PNG"


def test_the_measured_radio(cancel, data_dir):
    capture = load_public("fd-testbed", data_dir=data_dir)
    span = slice(16_384, -64)
    out, report, words = cancel(tx=capture.tx, rx=capture.rx)
    assert achieved_db(out, capture.rx, span) >= 46.2
    assert report["cancellation_db"] == pytest.approx(achieved_db(out, capture.rx, span), abs=0.01)
    assert not words
    residuals = [
        cancel("--calibrate", f"{start}:64", "--no-track", tx=capture.tx, rx=capture.rx)[0][span]
        for start in np.linspace(0, 16_320, 16, dtype=int)
    ]
    assert 10 * np.log10(capture.rx[span].var()) - power_db(np.concatenate(residuals)) >= 41.5


def test_the_report_is_readable(capsys):
    LINK.noise.tofile("noise.fc32")
    assert main(["cancel", *FILES, "--out", "o.fc32", "--noise", "noise.fc32", "--no-plot"]) == 0
    out, printed = np.fromfile("o.fc32", np.complex64), capsys.readouterr().out
    assert f"{achieved_db(out):.1f} dB over samples 16,000 to 19,936" in printed
    assert f"{achieved_db(out, span=slice(None)):.1f} dB over the whole file" in printed
    rise = float(printed.partition("noise rise")[2].split()[0])
    assert rise == pytest.approx(power_db(out[SCORED]) - power_db(LINK.noise), abs=0.1)


def test_with_a_given_delay_and_no_tracking_only_the_calibration_counts(cancel):
    options = ("--calibrate", "1e3:512", "--delay", "137", "--no-track", "--overwrite")
    other = RX.conj() * np.exp(0.01j * np.arange(len(RX))).astype(np.complex64)
    other[1000:1512] = RX[1000:1512]
    predictions = [rx - cancel(*options, rx=rx)[0] for rx in (RX, other)]
    assert not predictions[0][:1512].any()
    np.testing.assert_allclose(*predictions, atol=1e-6)


@pytest.mark.parametrize(
    ("tx", "rx", "cause"),
    [
        (TX[:0], RX, "tx is empty"),
        (TX, RX[:0], "rx is empty"),
        (TX[:10], RX[:10], "too short"),
        (TX[:200], RX[:200], "too short"),
        (0 * TX, RX, "tx is silent"),
        (TX, 0 * RX, "rx is silent"),
        (simulate(Link(seed=1), 20_000).tx, RX, "unrelated"),
        (resample_poly(TX, 4, 5), RX, "different sample rates: rx's is 1.25 times"),
    ],
    ids=range(8),
)
def test_rx_comes_through_intact_with_the_reason(cancel, tx, rx, cause):
    out, report, words = cancel(tx=tx, rx=rx)
    np.testing.assert_array_equal(out, rx)
    assert (report["cancelled"], report["cancellation_db"]) == (False, 0)
    assert cause in words


@pytest.mark.parametrize(
    ("tx", "rx", "cause"),
    [
        (TX, RX.conj(), "conjugated"),
        (TX.imag + 1j * TX.real, RX, "I and Q are swapped"),
        (
            TX,
            (RX + 0.02) * np.exp(2j * np.pi * 3e3 / 25e6 * np.arange(20_000)),
            "frequency offset of +",
        ),
        (
            TX,
            RX * np.exp(-2j * np.pi * 1e6 / 25e6 * np.arange(20_000)) + 0.02,
            "offset of -1e+06 Hz",
        ),
        (np.r_[np.zeros(100_000), TX], RX, "rx leads tx by 99,863"),
        (np.r_[TX, TX], 3e4 * RX, "differ in length"),
    ],
    ids=range(6),
)
def test_what_can_be_allowed_for_is_and_is_named(cancel, tx, rx, cause):
    out, report, words = cancel("--rate", "25M", tx=tx, rx=rx)
    assert achieved_db(out, rx) > 49
    assert report["cancellation_db"] == pytest.approx(achieved_db(out, rx), abs=0.2)
    assert cause in words


def test_a_remote_signal_keeps_its_frequency_when_an_offset_is_allowed_for(cancel):
    time = np.arange(len(RX))
    remote = 3e-3 * np.exp(0.7j * time)
    out, _, _ = cancel(rx=RX * np.exp(2e-3j * time) + remote)
    assert power_db((out - remote)[SCORED]) < power_db(remote) - 10


def test_the_figure_covers_the_part_where_tx_is_on(cancel):
    out, report, _ = cancel(tx=TX[:10_000])
    start, stop = report["span"]
    assert 8000 <= start < stop <= 10_137
    assert report["cancellation_db"] == pytest.approx(
        achieved_db(out, span=slice(start, stop)), abs=0.01
    )
    assert report["cancellation_db"] > 48.1


def test_the_whole_files_figure_shows_what_a_short_span_hides(cancel, capsys):
    out, report, words = cancel(tx=TX[:4000])
    assert report["cancellation_db"] > 40
    assert report["whole_db"] == pytest.approx(achieved_db(out, span=slice(None)), abs=0.01)
    assert report["whole_db"] < 1.1
    said = re.search(r"under 3 dB is cancelled in (\d+) % of rx, between .* and 20,000", words)
    missed = [achieved_db(out, span=slice(n, n + 100)) < 3 for n in range(0, len(RX), 100)]
    assert int(said[1]) == pytest.approx(100 * np.mean(missed), abs=1.5)
    assert int(said[1]) >= 79  # tx is over for that much of rx
    assert main(["inspect", *FILES, "--json", "--no-plot"]) == 0
    assert json.loads(capsys.readouterr().out)["whole_db"] == pytest.approx(report["whole_db"])


@pytest.mark.parametrize("length", [70_000, 76_000])
def test_a_late_start_of_the_interference_is_not_averaged_in(cancel, length):
    link, late = simulate(Link(), length), 60_000
    _, report, words = cancel(tx=link.tx, rx=np.r_[link.noise[-late:], link.rx[: length - late]])
    assert report["span"][0] == pytest.approx(late + 0.8 * (length - late), abs=500)
    assert report["cancellation_db"] > 48.3
    assert "begins at sample" in words


@pytest.mark.parametrize("end", [14_000, 18_100])
def test_nor_is_an_early_end(cancel, end):
    _, report, _ = cancel(rx=np.r_[RX[:end], LINK.noise[end:]])
    assert report["span"] == pytest.approx([0.8 * end, end], abs=200)
    assert report["cancellation_db"] > 48.3


@pytest.mark.parametrize("padded", [slice(14_000, None), slice(16_500, 19_000)])
def test_zero_padding_is_neither_interference_nor_noise(cancel, padded):
    rx = RX.copy()
    rx[padded] = 0
    np.r_[LINK.noise[:5000], np.zeros(20_000)].astype(np.complex64).tofile("noise.fc32")
    out, report, words = cancel("--noise", "noise.fc32", rx=rx)
    assert not out[padded].any()
    assert report["cancellation_db"] > 48.3
    assert 0 < report["noise_rise_db"] + 0.3 < 1.5
    assert "NaN" not in words


def test_nothing_is_called_cancelled_once_the_interference_is_lost(cancel):
    _, report, words = cancel(rx=np.r_[RX[:10_000], simulate(Link(seed=1), 10_000).rx])
    assert not report["cancelled"]
    assert abs(report["cancellation_db"]) < 0.5
    assert "nothing is cancelled in samples 16,000" in words


def test_a_noise_rise_is_given_only_against_measured_noise(cancel):
    assert cancel()[1]["noise_rise_db"] is None
    LINK.noise.tofile("noise.fc32")
    out, report, _ = cancel("--noise", "noise.fc32", rx=np.r_[RX[:15_000], np.full(5000, np.nan)])
    assert report["span"][1] <= 15_000
    rise_db = power_db(out[slice(*report["span"])]) - power_db(LINK.noise)
    assert 0 < report["noise_rise_db"] == pytest.approx(rise_db, abs=0.01)
    (10 * LINK.noise).tofile("noise.fc32")
    _, report, words = cancel("--noise", "noise.fc32")
    assert report["noise_rise_db"] is None
    assert "louder than the output" in words


@pytest.mark.parametrize("sides", [["rx"], ["tx"], ["tx", "rx"]])
def test_declared_gaps_are_used_and_kept(capsys, sides):
    link, at, lost = simulate(Link(), 120_000), 10_000, 80_000
    for side in ("tx", "rx"):
        with create_recording(f"{side}.sigmf-meta", 25e6) as writer:
            writer.write(getattr(link, side)[:at])
            if side in sides:
                writer.mark_gap(at + lost)
            writer.write(getattr(link, side)[at + lost * (side in sides) :])
    files = ["--tx", "tx.sigmf-meta", "--rx", "rx.sigmf-meta", "--json", "--no-plot"]
    assert main(["cancel", *files, "--out", "out.sigmf-meta"]) == 0
    missed = [line.partition(",")[0] for line in json.loads(capsys.readouterr().out)["diagnosis"]]
    assert missed == ["under 3 dB is cancelled in 67 % of rx"] * (sides == ["tx"])
    out, rx = open_recording("out.sigmf-meta"), open_recording("rx.sigmf-meta")
    assert (out.length, out.captures) == (rx.length, rx.captures)
    # Without the tx before the gap's end, the delay's worth of rx after it cannot be cancelled.
    after = slice(-30_000 + (400 if "tx" in sides else 100), -28_000)
    assert achieved_db(out.read(), rx.read(), after) > 48.5
    assert main(["inspect", *files]) == 0
    report = json.loads(capsys.readouterr().out)
    assert (report["delay"], report["faults"]) == (137, [])
    assert report["nonlinear_db"] > 49.2


def test_a_few_nans_cost_only_their_own_samples(cancel):
    tx, rx = TX.copy(), RX.copy()
    tx[[300, 9000]], rx[[400, 5000, 17_000]] = np.nan, np.inf
    out, report, words = cancel(tx=tx, rx=rx)
    assert np.isfinite(out).all()
    assert min(achieved_db(out), report["cancellation_db"]) > 49.1
    assert "rx has 3 NaN" in words
    assert "tx has 2 NaN" in words


@pytest.mark.parametrize(
    ("options", "tx", "rx", "cause"),
    [
        ((), RX, TX, "tx and rx look swapped"),
        (("--delay", "40"), TX, RX, "tx lies at 137"),
        (("--model", "linear", "--no-track"), TX, RX, "the limit is distortion"),
        ((), TX, simulate(Link(remote_db=30), 20_000).rx, "the limit is not known"),
        (("--calibrate", "30000:64", "--no-track"), TX, RX, "too short"),
    ],
    ids=range(5),
)
def test_a_poor_or_suspect_result_is_explained(cancel, options, tx, rx, cause):
    assert cause in cancel(*options, tx=tx, rx=rx)[2]


def test_what_is_cancelled_in_an_rx_too_short_to_score_is_not_denied(cancel, capsys):
    out, report, words = cancel(tx=TX[:300], rx=RX[:300])
    whole_db = achieved_db(out, RX[:300], slice(None))
    assert 20 < report["whole_db"] == pytest.approx(whole_db, abs=0.01)
    assert "too short for a span" in words
    assert "nothing" not in words
    assert main(["cancel", *FILES, "--out", "o.fc32", "--no-plot"]) == 0
    assert f"cancellation  {whole_db:.1f} dB over the whole file" in capsys.readouterr().out
    assert main(["inspect", *FILES, "--json", "--no-plot"]) == 0
    assert json.loads(capsys.readouterr().out)["limit"]["cause"] == "too_short"


def test_a_right_delay_is_not_remarked_on(cancel):
    assert not cancel("--delay", "137")[2]


def test_a_saved_calibration_lifts_a_short_one(cancel):
    cancel("--save-calibration", "radio.npz")
    options = ("--calibrate", "1000:16", "--delay", "137", "--no-track")
    cold = cancel(*options)[1]["cancellation_db"]
    both = ("--load-calibration", "radio.npz", "--save-calibration", "radio.npz")
    assert cancel(*options, *both)[1]["cancellation_db"] > cold + 6


@pytest.mark.parametrize("alias", ["rx.fc32", "./sub/../tx.fc32", "soft.fc32", "hard.npy"])
def test_no_alias_of_an_input_is_overwritten(refusal, alias):
    os.mkdir("sub")
    os.symlink("rx.fc32", "soft.fc32")
    os.link("tx.fc32", "hard.npy")
    assert "overwrite an input" in refusal(*FILES, "--out", alias, "--overwrite")


def test_nor_is_any_other_file_that_belongs_to_an_input(refusal):
    write_recording("rx.sigmf-meta", RX)
    np.savez("both.npz", tx=TX, rx=RX)
    os.symlink("rx.sigmf-data", "picture.png")
    for rx, *outputs in [
        ("rx.sigmf-meta", "--out", "rx.sigmf-data"),
        ("rx.sigmf-data", "--out", "rx.sigmf-meta"),
        ("rx", "--out", "o.fc32", "--plot", "picture.png"),
        ("both.npz:rx", "--out", "o.fc32", "--save-calibration", "both.npz"),
    ]:
        assert "overwrite an input" in refusal(
            "--tx", "tx.fc32", "--rx", rx, *outputs, "--overwrite"
        )
    assert "not a calibration" in refusal(
        *FILES, "--out", "o.npy", "--save-calibration", "both.npz"
    )


def test_earlier_plots_and_calibrations_are_kept(folder):
    words = ["cancel", *FILES, "--out", "o.fc32", "--save-calibration", "radio.npz"]
    (folder / "o.spectrum.png").write_bytes(b"figure 3")
    for extra in (["--calibrate", "1000:64"], ["--no-plot"], ["--no-plot", "--overwrite"]):
        assert main(words + extra) == 0
    kept = {path.name for path in folder.glob("*.old*")}
    assert kept == {"o.old1.fc32", "o.spectrum.old1.png", "radio.old1.npz"}
    assert (folder / "o.spectrum.old1.png").read_bytes() == b"figure 3"


def test_samples_go_to_stdout_and_the_report_to_stderr(folder):
    (folder / "log").write_bytes(bytes(8))
    with open("log", "ab") as log:
        words = [*COMMAND, "cancel", *FILES, "--out", "/dev/stdout"]
        result = subprocess.run(words, stdout=log, stderr=subprocess.PIPE, text=True, check=True)
    np.testing.assert_array_equal(np.fromfile("log", np.complex64)[1:], fdsic.cancel(TX, RX))
    assert result.stderr.startswith("cancellation")


@pytest.mark.parametrize("number", [signal.SIGHUP, signal.SIGTERM])
def test_a_signal_leaves_no_partial_file(folder, monkeypatch, number):
    def interrupt(*_):
        signal.raise_signal(number)

    monkeypatch.setattr("fdsic_core.recordings.writers._write_header", interrupt)
    assert main(["cancel", *FILES, "--out", "out.fc32"]) == 130
    assert {path.name for path in folder.iterdir()} == {"tx.fc32", "rx.fc32"}


def test_an_earlier_output_is_kept(cancel):
    TX[:5].tofile("out.fc32")
    assert "out.old1.fc32" in cancel(rx=RX[:10])[2]
    np.testing.assert_array_equal(open_recording("out.old1.fc32").read(), TX[:5])


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--out", "out.csv"], ".fc32, .npy"),
        (["--out", "absent/out.fc32"], "does not exist"),
        (["--out", "~nouser/out.fc32"], "does not exist"),
        (["--out", "-", "--json"], "both the samples"),
        (["--out", "o.fc32", "--save-calibration", "/dev/stdout"], "report"),
        (["--out", "o.fc32", "--save-calibration", "a.png", "--plot", "a.png"], "another output"),
        (["--out", "."], "is a folder"),
        (["--out", "o.fc32", "--model", "tx.fc32"], "tx.fc32"),
        (["--out", "o.fc32", "--format", "int"], "unknown format"),
        (["--out", "o.fc32", "--calibrate", "0:5e6"], "4194304"),
        (["--out", "o.fc32", "--model", "linear", "--save-calibration", "c"], "no calibration"),
    ],
    ids=range(11),
)
def test_a_bad_option_is_one_line_and_leaves_nothing(refusal, options, cause):
    assert cause in refusal(*FILES, *options)


def test_a_full_disk_is_refused_before_any_work(refusal, monkeypatch):
    monkeypatch.setattr("shutil.disk_usage", lambda _: SimpleNamespace(free=100_000))
    assert "needs 0.16 MB of space" in refusal(*FILES, "--out", "out.fc32")


def test_a_disk_that_fills_on_the_way_leaves_the_old_output_alone(refusal, folder, monkeypatch):
    def write(self, samples):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    (folder / "out.fc32").write_bytes(b"earlier")
    monkeypatch.setattr("fdsic_core.recordings.writers.Writer.write", write)
    assert "disk is full" in refusal(*FILES, "--out", "out.fc32")
