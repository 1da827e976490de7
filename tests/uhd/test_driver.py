"""What UHD and stock gr-uhd blocks do with the emulated N210. The apps are built on these facts."""

import json
import os
import shutil
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from scipy.signal import correlate

STOCK_LOOPBACK = Path(__file__).with_name("stock_loopback.py")
RATE = 500e3
START_S = 0.02
PACKET = 363
DELAY = 137
WINDOW = 4096


class Recording:
    def __init__(self, emulate, folder, seconds, faults=(), center_hz=915e6):
        path = folder / "loopback.npz"
        run = emulate(sys.executable, STOCK_LOOPBACK, path, RATE, seconds, center_hz, faults=faults)
        assert run.status == 0
        self.device = run.device
        with np.load(path) as saved:
            self.tx, self.rx = saved["tx"], saved["rx"]
            notes = json.loads(str(saved["notes"]))
        self.events = Counter(notes["events"])
        self.times = [(at, sum(value)) for at, key, value in notes["tags"] if key == "rx_time"]

    def delay_at(self, start):
        """The delay of rx behind the repeating tx, measured on one window of rx."""
        window = self.rx[start:][:WINDOW]
        match = np.abs(correlate(np.tile(self.tx, 2), window, "valid"))
        assert match.max() > 0.9 * np.linalg.norm(window) * np.std(self.tx) * WINDOW**0.5
        half = len(self.tx) // 2
        return (start - match.argmax() + half) % len(self.tx) - half


def test_commands_see_only_loopback_in_a_namespace_of_their_own(emulate):
    script = (
        "import os, socket; print(os.readlink('/proc/self/ns/net'), *socket.if_nameindex()[-1])"
    )
    namespace, index, last_interface = emulate(sys.executable, "-c", script).stdout.split()
    assert (index, last_interface) == ("1", "lo")
    assert namespace != os.readlink("/proc/self/ns/net")


def test_probe_lists_an_n210(emulate):
    if not shutil.which("uhd_usrp_probe"):
        pytest.skip("uhd_usrp_probe is not installed")
    run = emulate("uhd_usrp_probe", "--args", "type=usrp2,addr=127.0.0.1")
    assert run.status == 0
    assert "Mboard: N210" in run.stdout
    assert "SBXv4 RX" in run.stdout
    assert "SBXv4 TX" in run.stdout


def test_a_timed_loopback_keeps_its_alignment_through_late_packets(emulate, tmp_path):
    recording = Recording(emulate, tmp_path, 0.8, ["0.1:underflow:0.05"])
    assert recording.times == [(0, pytest.approx(START_S))]
    assert recording.delay_at(1000) == recording.delay_at(100_000) == DELAY
    assert np.std(recording.rx[60_000:70_000]) < 0.01 * np.std(recording.rx[1000:40_000])

    device = recording.device
    assert device["tx_untimed_packets"] == 0
    assert device["tx_most_packets_queued"] <= 712  # 1 MiB of frames
    assert device["time_error"] >= 0.05 * RATE // PACKET
    assert recording.events["underflow"] == device["underflow"] == 1
    assert recording.events["time_error"] == device["time_error"]
    assert device["burst_ack"] == 1


def test_only_some_receive_losses_are_tagged_and_an_overflow_is_final(emulate, tmp_path):
    faults = ["0.1:drop-rx:3", "0.2:drop-rx:16", "0.4:overflow"]
    recording = Recording(emulate, tmp_path, 0.8, faults)
    _, (offset, time_s) = recording.times
    assert round((time_s - START_S) * RATE) - offset == 3 * PACKET
    assert recording.delay_at(offset) == DELAY - 3 * PACKET
    assert recording.delay_at(len(recording.rx) - WINDOW) == DELAY - 19 * PACKET
    assert recording.device["rx_starts"] == 1
    assert len(recording.rx) < 0.41 * RATE


def test_a_bare_frequency_is_partly_tuned_digitally_and_the_image_turns(emulate, tmp_path):
    recording = Recording(emulate, tmp_path, 0.2, center_hz=868e6)
    offset_hz = recording.device["tx_dsp_hz"]
    assert abs(offset_hz) == 2442
    assert recording.device["rx_dsp_hz"] == -offset_hz
    tx, rx = np.roll(recording.tx, DELAY), recording.rx[: 1 << 16]
    wanted = np.abs(np.fft.fft(rx * tx.conj()))
    assert wanted.argmax() == 0
    image = np.abs(np.fft.fft((rx - np.vdot(tx, rx) / np.vdot(tx, tx) * tx) * tx, 1 << 20))
    assert np.fft.fftfreq(1 << 20, 1 / RATE)[image.argmax()] == pytest.approx(-2 * offset_hz, abs=2)
    assert 20 * np.log10(image.max() / wanted.max()) == pytest.approx(-34, abs=1)
