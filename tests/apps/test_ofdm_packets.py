"""The example with GNU Radio's stock OFDM modem at both ends."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLE = Path(__file__).parents[2] / "examples" / "ofdm_packets.py"
PACKETS = 150


@pytest.mark.parametrize(("slots", "most_lost"), [("offset", 12), ("aligned", 8), ("random", 5)])
def test_the_canceller_saves_the_remote_stations_packets(slots, most_lost):
    command = [sys.executable, EXAMPLE, "--slots", slots, "--packets", str(PACKETS), "--json"]
    lost = json.loads(subprocess.run(command, capture_output=True, check=True, timeout=200).stdout)
    assert lost["transmitter off"] <= 1
    assert lost["without it"] > 0.8 * PACKETS
    assert lost["with the canceller"] <= most_lost
