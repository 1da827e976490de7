#!/usr/bin/env python3
"""Prints the table of time and memory in docs/antennas.md."""

import argparse
import multiprocessing
import tempfile
from pathlib import Path

SIZES = ((1, 1), (1, 2), (2, 1), (2, 2), (4, 4), (8, 8))
LEAST_SAMPLES = 2_600_000  # so that the last status interval holds none of the start


def print_row(tx_channels: int, rx_channels: int, scene: str, samples: float) -> None:
    from gnuradio.fdsic.bench import recording, throughput

    count = max(int(samples) // (tx_channels * rx_channels), LEAST_SAMPLES)
    with tempfile.TemporaryDirectory() as folder:
        link = recording.LoopedLink(Path(folder), scene, tx_channels, rx_channels)
        row = throughput.several(link, count, 1, None)
    layout = "{msps:.3g} | {cpu_ns:.0f} | {memory_mb:.0f} | {cancellation_db:.1f}"
    print(f"| {tx_channels} × {rx_channels} | {layout.format(**row)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scene", default="room")
    parser.add_argument("--samples", type=float, default=1e8, help="over the number of paths")
    args = parser.parse_args()
    print(
        "| tx × rx | MS/s | CPU ns | MB | Worst receiver, dB |\n|---|---|---|---|---|", flush=True
    )
    for size in SIZES:  # a process for each, so that none reuses another's memory
        child = multiprocessing.Process(target=print_row, args=(*size, args.scene, args.samples))
        child.start()
        child.join()


if __name__ == "__main__":
    main()
