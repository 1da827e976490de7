"""Times what users call, small and large. `fdsic bench` measures the flowgraph itself.

Run it on an idle machine: ./run benchmarks/speed.py [--gigabytes 10]
"""

import argparse
import os
import queue
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pmt
from fdsic_core.link import Link, simulate
from fdsic_core.output.console import tune_allocator
from gnuradio import blocks, fdsic, gr

# Not the reference link, which the sample path was tuned on.
LINK = Link(waveform="ofdm", bandwidth=0.4, delay=5021.6, saturation=0.3, remote_db=10, seed=5)
LOOP = 1 << 22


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


def row(what: str, result: str) -> None:
    print(f"| {what} | {result} |", flush=True)


def time_python(tx: np.ndarray, rx: np.ndarray) -> None:
    for count, runs in ((20_000, 9), (1_000_000, 5), (100_000_000, 3)):
        a, b = np.resize(tx, count), np.resize(rx, count)
        took = seconds(lambda a=a, b=b: fdsic.cancel(a, b), runs)  # type: ignore[misc]
        row(f"`fdsic.cancel`, {count:,} samples", f"{took:.2f} s, {count / took / 1e6:.3g} MS/s")
    row("Delay search, ±65,536", f"{(search(tx, rx, None) - search(tx, rx, 5021)) * 1e3:.1f} ms")
    pair = tx[:40_000], rx[5021:45_021]
    cold, warm = (window_to_filter(*pair, remembered) * 1e3 for remembered in (False, True))
    row("A 128-example window to its filter", f"{cold:.1f} ms cold, {warm:.1f} ms with memory")
    took = seconds(lambda: simulate(LINK, tx=tx), 3)
    row("The simulated link", f"{len(tx) / took / 1e6:.0f} MS/s")


def time_commands(tx: np.ndarray, rx: np.ndarray, gigabytes: float, folder: Path) -> None:
    row("`fdsic --help`", f"{seconds(lambda: command('fdsic', '--help')):.2f} s")
    demo = seconds(lambda: command("fdsic", "demo", "--plot", folder / "demo.png"), 3)
    row("`fdsic demo`, with its plot", f"{demo:.1f} s")
    files = {name: folder / f"{name}.fc32" for name in ("tx", "rx", "out")}
    cancel = ["fdsic", "cancel", "--overwrite", *(f"--{k}={path}" for k, path in files.items())]
    tx[:20_000].tofile(files["tx"])
    rx[:20_000].tofile(files["rx"])
    plotted, bare = (seconds(lambda o=o: command(*cancel, o), 3) for o in ("--json", "--no-plot"))  # type: ignore[misc]
    row("`fdsic cancel`, 20,000 samples", f"{plotted:.1f} s; {bare:.1f} s with `--no-plot`")
    loops = max(round(gigabytes * 1e9 / rx.nbytes), 1)
    for name, samples in (("tx", tx), ("rx", rx)):
        with files[name].open("wb") as file:
            for _ in range(loops):
                samples.tofile(file)
    os.sync()
    began = time.perf_counter()
    mebibytes = peak_mebibytes(*cancel)
    took = time.perf_counter() - began
    row(
        f"`fdsic cancel`, {loops * rx.nbytes / 1e9:.0f} GB in each file",
        f"{took:.0f} s, {loops * len(rx) / took / 1e6:.0f} MS/s, {mebibytes:.0f} MiB at most",
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gigabytes", type=float, default=1, help="of each of the large files")
    args = parser.parse_args()
    tune_allocator()
    tx = LINK.transmit_signal(LOOP)
    rx = simulate(LINK, tx=np.r_[tx[-16384:], tx]).rx[16384:]  # so that it loops without a seam
    print("| What | Measured |\n|---|---|")
    time_python(tx, rx)
    with tempfile.TemporaryDirectory() as folder:
        time_commands(tx, rx, args.gigabytes, Path(folder))


if __name__ == "__main__":
    main()
