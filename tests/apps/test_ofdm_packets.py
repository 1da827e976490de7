"""The example with GNU Radio's stock OFDM modem at both ends."""

import json
import statistics
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLE = Path(__file__).parents[2] / "examples" / "ofdm_packets.py"
PACKETS = 150


def packets_lost(slots, seed):
    options = ["--slots", slots, "--packets", str(PACKETS), "--seed", str(seed), "--json"]
    command = [sys.executable, EXAMPLE, *options]
    return json.loads(subprocess.run(command, capture_output=True, check=True, timeout=200).stdout)


@pytest.mark.parametrize(("slots", "most_lost"), [("offset", 11), ("aligned", 10), ("random", 5)])
def test_the_canceller_saves_the_remote_stations_packets(slots, most_lost):
    """Those that it loses are among the first twenty or so, while it learns under the station."""
    runs = [packets_lost(slots, seed) for seed in range(3)]
    assert all(lost["transmitter off"] <= 1 for lost in runs)
    assert all(lost["without it"] > 0.8 * PACKETS for lost in runs)
    assert statistics.mean(lost["with the canceller"] for lost in runs) <= most_lost
