"""Untimed packets through real UHD and the emulated N210, as most flowgraphs send them."""

import json
import sys
from pathlib import Path

import numpy as np
import pytest
from fdsic_core.link import Link, power_db

SEND_PACKETS = Path(__file__).with_name("send_packets.py")
STREAM_PACKETS = Path(__file__).with_name("stream_packets.py")
PACKETS, LENGTH = 40, 2000
STRETCH = 100


@pytest.mark.parametrize("ends", ["eob", "length"])
def test_untimed_packets_are_cancelled_and_rx_flows_around_them(emulate, tmp_path, ends):
    run = emulate(sys.executable, SEND_PACKETS, tmp_path / "run.npz", ends, listen_first=True)
    assert run.status == 0
    assert run.device["tx_samples"] >= PACKETS * LENGTH
    assert run.device["burst_ack"] >= PACKETS
    assert run.device["tx_untimed_packets"] >= PACKETS * (LENGTH // 363)
    with np.load(tmp_path / "run.npz") as saved:
        count = len(saved["out"]) // STRETCH * STRETCH
        rx, out = (saved[name][:count].reshape(-1, STRETCH) for name in ("rx", "out"))
        assert saved["state"] == "idle"  # the last packet is long past

    noise = Link().noise_power
    on_air = np.flatnonzero(np.mean(np.abs(rx) ** 2, axis=1) > 1000 * noise)  # above their tails
    assert on_air[0] * STRETCH >= 50_000
    assert np.count_nonzero(np.diff(on_air) > 1) > PACKETS // 4  # so there were gaps
    later = on_air[len(on_air) // 2 :]
    assert power_db(rx[later] / noise**0.5) == pytest.approx(49.8, abs=0.5)
    assert power_db(out[later] / noise**0.5) < 2


def test_an_armed_pair_cancels_back_to_back_packets_and_exits_cleanly(emulate):
    run = emulate(sys.executable, STREAM_PACKETS, 25e6)
    assert run.status == 0
    lead_ticks = run.device["rx_first_tick"] - run.device["tx_first_tick"]
    assert lead_ticks / run.device["ticks_per_sample"] < 2**20
    assert json.loads(run.stdout.splitlines()[-1])["cancellation_db"] > 44
