#!/usr/bin/env python3
"""Several antennas and a coupler on the simulated link: cancellation, time and memory.

The timed runs are short, and count the start. With one tx, the memory includes a model for each
receiver.
"""

import argparse
import multiprocessing
import tempfile
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from fdsic_core import cancel
from fdsic_core.link import Link, power_db, simulate
from tables import Row, print_table

LENGTH = 1 << 20
SIZES = ((1, 1), (1, 2), (2, 1), (2, 2), (4, 4), (8, 8))
LEAST_SAMPLES = 2_600_000  # so that the last status interval holds none of the start
TWO_BY_TWO: dict[str, Any] = {"tx_channels": 2, "rx_channels": 2}


def rise_db(left: np.ndarray, noise: np.ndarray) -> float:
    """Over the second half, in the worst receiver."""
    half = slice(left.shape[-1] // 2, -8192)
    pairs = zip(np.atleast_2d(left), np.atleast_2d(noise), strict=True)
    return max(power_db(ours[half]) - power_db(floor[half]) for ours, floor in pairs)


def noise_table(length: int = LENGTH) -> Iterator[Row]:
    yield "Link", "Noise rise (dB)"
    links: dict[str, dict[str, Any]] = {
        "room": {"scene": "room"},
        "room, remote signal at 20 dB": {"scene": "room", "remote_db": 20.0},
        "separate oscillators, 1° of phase noise": {
            "separate_oscillators": True,
            "phase_noise_deg": 1.0,
        },
    }
    for name, fields in links.items():
        heard = simulate(Link(**TWO_BY_TWO, **fields), length)
        yield f"2×2, {name}", rise_db(cancel(heard.tx, heard.rx) - heard.remote, heard.noise)
    heard = simulate(Link(couplers=1, tx_noise_db=-35.0), length)
    rx, coupler = heard.rx
    for name, tx in {
        "Transmitter noise at −35 dB, given tx": heard.tx,
        "The same, given the coupler": coupler,
        "The same, given both": np.vstack([heard.tx, coupler]),
    }.items():
        yield name, rise_db(cancel(tx, rx), heard.noise[0])


def _time(size: tuple[int, int], scene: str, samples: int) -> dict[str, float]:
    from gnuradio.fdsic.bench import recording, throughput

    with tempfile.TemporaryDirectory() as folder:
        return throughput.several(
            recording.LoopedLink(Path(folder), scene, *size), samples, 1, None
        )


def speed_table(
    sizes: Sequence[tuple[int, int]] = SIZES, scene: str = "room", samples: float = 1e8
) -> Iterator[Row]:
    """The first size is the one that the others' CPU is compared with."""
    yield "tx×rx", "MS/s", "CPU ns", "Times the first", "Memory (MB)", "Cancellation (dB)"
    first_ns = 0.0
    for size in sizes:  # a process for each, so that none reuses another's memory
        count = max(int(samples) // (size[0] * size[1]), LEAST_SAMPLES)
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as child:
            row = child.submit(_time, size, scene, count).result()
        first_ns = first_ns or row["cpu_ns"]
        yield (
            f"{size[0]}×{size[1]}",
            row["msps"],
            round(row["cpu_ns"]),
            row["cpu_ns"] / first_ns,
            round(row["memory_mb"]),
            row["cancellation_db"],
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scene", default="room", help="of the timed runs")
    parser.add_argument("--samples", type=float, default=1e8, help="over the number of paths")
    args = parser.parse_args()
    print_table(noise_table())
    print_table(speed_table(SIZES, args.scene, args.samples))


if __name__ == "__main__":
    main()
