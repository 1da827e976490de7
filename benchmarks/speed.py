"""Times what users call, small and large, and whole flowgraphs as `fdsic bench` does.

Run it on an idle machine: ./run benchmarks/speed.py [--gigabytes 10]
"""

import argparse
import itertools
import json
import os
import queue
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import direct
import numpy as np
import pmt
from fdsic_core import Canceller
from fdsic_core.link import Link, noise_rise_db, simulate
from fdsic_core.output.console import tune_allocator
from gnuradio import blocks, fdsic, gr
from gnuradio.fdsic.bench import recording, throughput
from tables import Row, print_table

# Not the reference link, which the sample path was tuned on.
LINK = Link(waveform="ofdm", bandwidth=0.4, delay=5021.6, saturation=0.3, remote_db=10, seed=5)
LOOP = 1 << 22
FLOWGRAPHS = {  # the options of `fdsic bench`, and the number of paths
    "Cable": ([], 1),
    "Street": (["--scene=street"], 1),
    "2×2 room": (["--scene=room", "--tx-channels=2", "--rx-channels=2"], 4),
}
WAVEFORMS = {  # what tx sends, as the fields of a link
    "OFDM, 0.9 wide": Link(waveform="ofdm", bandwidth=0.9),
    "QPSK, 0.2 wide": Link(waveform="qpsk", bandwidth=0.2),
    "FSK, 0.02 wide": Link(waveform="fsk", bandwidth=0.02),
    "Packets with a preamble": Link(waveform="framed"),
    "LoRa": Link(waveform="lora"),
    "A sweep": Link(waveform="chirp"),
    "Hops": Link(waveform="hopping"),
}


def seconds(work: Callable[[], object], runs: int = 5) -> float:
    def once() -> float:
        began = time.perf_counter()
        work()
        return time.perf_counter() - began

    return statistics.median(once() for _ in range(runs))


def command(*words: object) -> None:
    subprocess.run([str(word) for word in words], check=True, capture_output=True)


def peak_mebibytes(*words: object) -> float:
    """Through a small parent, since a child's peak starts at its parent's size."""
    watcher = (
        "import resource, subprocess, sys;"
        "subprocess.run(sys.argv[1:], check=True, capture_output=True);"
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    return int(subprocess.check_output([sys.executable, "-c", watcher, *map(str, words)])) / 1024


class Stopwatch(gr.basic_block):
    def __init__(self) -> None:
        super().__init__("stopwatch", None, None)
        self.times: queue.SimpleQueue[float] = queue.SimpleQueue()
        self.message_port_register_in(pmt.intern("in"))
        self.set_msg_handler(pmt.intern("in"), self.note)

    def note(self, _: object) -> None:
        self.times.put(time.perf_counter())


def window_to_filter(tx: np.ndarray, rx: np.ndarray, remembered: bool) -> float:
    """From a captured window of 128 examples, through the message blocks, to its filter."""
    top, store = gr.top_block(), blocks.message_debug()
    capture = fdsic.calibration_capture([(start, 256) for start in range(1000, 32_000, 1000)])
    for port, samples in enumerate((tx, rx)):
        top.connect(blocks.vector_source_c(samples), (capture, port), blocks.null_sink(8))
    top.msg_connect(capture, "window", store, "store")
    top.run()

    top, watch, predictor = gr.top_block(), Stopwatch(), fdsic.icl_predictor()
    decimator, normalizer = fdsic.stride_decimator(0.5), fdsic.alpha_normalizer()
    top.msg_connect(decimator, "window", normalizer, "window")
    top.msg_connect(normalizer, "window", predictor, "window")
    top.msg_connect(predictor, "filter", watch, "in")
    top.start()
    delays = []
    for index in range(store.num_messages()):
        if not remembered:
            predictor.calibrator.forget()
        began = time.perf_counter()
        decimator._post(pmt.intern("window"), store.get_message(index))
        delays.append(watch.times.get(timeout=60) - began)
        time.sleep(0.1)
    top.stop()
    top.wait()
    return statistics.median(delays)


def search(tx: np.ndarray, rx: np.ndarray, delay: int | None) -> float:
    def run() -> float:
        top, block = gr.top_block(), fdsic.align(delay)
        for port, samples in enumerate((tx[:100_000], rx[:30_000])):
            top.connect(blocks.vector_source_c(samples), (block, port), blocks.null_sink(8))
        return seconds(top.run, 1)

    return statistics.median(run() for _ in range(9))


def bench(samples: float = 2e8, runs: int = 3, paced_seconds: float = 3) -> dict[str, Any]:
    """The report of `fdsic bench` on each of FLOWGRAPHS."""
    common = ["fdsic", "bench", "--json", f"--runs={runs}", f"--paced={paced_seconds}"]
    return {
        name: json.loads(
            subprocess.check_output([*common, f"--samples={samples / paths}", *options])
        )
        for name, (options, paths) in FLOWGRAPHS.items()
    }


def pace(report: dict[str, Any]) -> str:
    paced = report["paced"]
    return "keeps up" if paced["keeps_up"] else f"falls behind, at {paced['msps']:.0f} MS/s"


def flowgraph_table(reports: dict[str, Any]) -> Iterator[Row]:
    def keeping_up(key: str) -> Callable[[Any], object]:
        return lambda report: report["paced"][key] if report["paced"]["keeps_up"] else "–"

    rows: dict[str, Callable[[Any], object]] = {
        "MS/s": lambda report: report["fdsic"]["msps"],
        "CPU ns a sample period": lambda report: report["fdsic"]["cpu_ns"],
        "Times the stock blocks' rate": lambda report: report["speedup"],
        "Times less CPU": lambda report: report.get("cpu_ratio", "–"),
        "In packets at 25 MS/s": pace,
        "Median delay (ms)": keeping_up("median_delay_ms"),
        "Longest stall, first second (ms)": keeping_up("start_up_stall_ms"),
        "Longest stall later (ms)": keeping_up("longest_stall_ms"),
    }
    yield "Flowgraph", *reports
    for name, read in rows.items():
        yield name, *map(read, reports.values())


def looping_pair() -> tuple[np.ndarray, np.ndarray]:
    tx = LINK.transmit_signal(LOOP)
    return tx, simulate(LINK, tx=np.r_[tx[-16384:], tx]).rx[16384:]  # so that it has no seam


def time_cancel(tx: np.ndarray, rx: np.ndarray, count: int, runs: int) -> float:
    a, b = np.resize(tx, count), np.resize(rx, count)
    return seconds(lambda: fdsic.cancel(a, b), runs)


def time_stock(count: int) -> float:
    with tempfile.TemporaryDirectory() as folder:
        link = recording.LoopedLink(Path(folder))
        return (
            count
            / 1e6
            / statistics.median(throughput.time_stock(link, count).msps for _ in range(5))
        )


def time_calls(tx: np.ndarray, rx: np.ndarray, largest: int = 100_000_000) -> Iterator[Row]:
    yield "`fdsic.cancel`, 20,000 samples", f"{time_cancel(tx, rx, 20_000, 9) * 1e3:.0f} ms"
    took = time_cancel(tx, rx, 1_000_000, 5)
    against = f"{took / time_stock(1_000_000):.1f} times the stock blocks' time"
    yield "A million samples", f"{took * 1e3:.0f} ms, {against}"
    yield f"{largest:,} samples", f"{largest / time_cancel(tx, rx, largest, 3) / 1e6:.0f} MS/s"
    block, heard = fdsic.per_sample_canceller(delay=direct.DELAY), simulate(Link(), 1 << 18)
    rate = direct.rate(block, heard, max(largest // 100, 1 << 15))
    depth_db = block.status()["cancellation_db"]
    yield "`per_sample_canceller`, reference link", f"{rate / 1e3:.0f} kS/s, {depth_db:.0f} dB"


def waveform_table(samples: int = 1 << 23) -> Iterator[Row]:
    """Over the second half, when the time that solves had saved up is spent."""

    def measure(link: Link) -> tuple[float, float]:
        heard, canceller, half = simulate(link, samples), Canceller(), samples // 2
        first = canceller.process(heard.tx[:half], heard.rx[:half])
        began = time.perf_counter()
        rest = canceller.flush(heard.tx[half:], heard.rx[half:])
        msps = len(rest) / (time.perf_counter() - began) / 1e6
        return msps, noise_rise_db(np.r_[first, rest], heard, slice(half, -8192))

    yield "tx", "Cable (MS/s)", "Noise rise (dB)", "Room (MS/s)", "Noise rise (dB)"
    for name, link in WAVEFORMS.items():
        yield name, *measure(link), *measure(replace(link, scene="room"))


def time_parts(tx: np.ndarray, rx: np.ndarray) -> Iterator[Row]:
    yield "Delay search, ±65,536", f"{(search(tx, rx, None) - search(tx, rx, 5021)) * 1e3:.1f} ms"
    pair = tx[:40_000], rx[5021:45_021]
    cold, warm = (window_to_filter(*pair, remembered) * 1e3 for remembered in (False, True))
    yield "A 128-example window to its filter", f"{cold:.1f} ms cold, {warm:.1f} ms with memory"
    took = seconds(lambda: simulate(LINK, tx=tx), 3)
    yield "The simulated link", f"{len(tx) / took / 1e6:.0f} MS/s"


def time_commands(folder: Path) -> Iterator[Row]:
    yield "`fdsic --help`", f"{seconds(lambda: command('fdsic', '--help')):.2f} s"
    demo = seconds(lambda: command("fdsic", "demo", "--plot", folder / "demo.png"), 3)
    yield "`fdsic demo`, with its plot", f"{demo:.1f} s"


def time_files(tx: np.ndarray, rx: np.ndarray, gigabytes: float, folder: Path) -> Iterator[Row]:
    files = {name: folder / f"{name}.fc32" for name in ("tx", "rx", "out")}
    cancel = ["fdsic", "cancel", "--overwrite", *(f"--{k}={path}" for k, path in files.items())]
    tx[:20_000].tofile(files["tx"])
    rx[:20_000].tofile(files["rx"])
    plotted, bare = (seconds(lambda o=o: command(*cancel, o), 3) for o in ("--json", "--no-plot"))  # type: ignore[misc]
    yield "`fdsic cancel`, 20,000 samples", f"{plotted:.1f} s; {bare:.1f} s with `--no-plot`"
    loops = max(round(gigabytes * 1e9 / rx.nbytes), 1)
    for name, samples in (("tx", tx), ("rx", rx)):
        with files[name].open("wb") as file:
            for _ in range(loops):
                samples.tofile(file)
    os.sync()
    began = time.perf_counter()
    mebibytes = peak_mebibytes(*cancel)
    took = time.perf_counter() - began
    yield (
        f"`fdsic cancel`, {loops * rx.nbytes / 1e9:.1g} GB in each file",
        f"{took:.0f} s, {loops * len(rx) / took / 1e6:.0f} MS/s, {mebibytes:.0f} MiB at most",
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gigabytes", type=float, default=1, help="of each of the large files")
    args = parser.parse_args()
    tune_allocator()
    print_table(flowgraph_table(bench()))
    print_table(waveform_table())
    tx, rx = looping_pair()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        print_table(
            itertools.chain(
                [("What", "Measured")],
                time_calls(tx, rx),
                time_parts(tx, rx),
                time_commands(folder),
                time_files(tx, rx, args.gigabytes, folder),
            )
        )


if __name__ == "__main__":
    main()
