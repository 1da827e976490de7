"""Whole flowgraphs, flat out, and the kernel against the core's peak."""

import mmap
import statistics
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pmt
from fdsic_core.filters.filter import Filter
from fdsic_core.filters.fir_bank import FirBank
from fdsic_core.filters.shape import DEFAULT_SHAPE
from fdsic_core.kernel import multiply_adds
from gnuradio import blocks, gr

from .. import extension
from ..canceller_block import canceller
from ..flowgraph import WatchedFlowgraph
from ..messages import filter_to_pmt
from .recording import LoopedLink, buffered
from .stock import TAPS, StockCanceller


class Timing(NamedTuple):
    msps: float
    cpu_ns: float  # process time per sample


def discard_later_outputs(top: gr.top_block, block: Any) -> None:
    for port in range(1, block.output_signature().max_streams()):
        top.connect((block, port), blocks.null_sink(gr.sizeof_gr_complex))


def time_block(block: Any, sources: Sequence[Any], samples: int) -> Timing:
    """From start() to the end of `samples`, so start-up and every recalibration count."""
    top, head = WatchedFlowgraph(), buffered(blocks.head(gr.sizeof_gr_complex, samples))
    for port, source in enumerate(sources):
        top.connect(source, (block, port))
    discard_later_outputs(top, block)
    top.connect(block, head, blocks.null_sink(gr.sizeof_gr_complex))
    wall, cpu = time.perf_counter(), time.process_time()
    top.run()
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    return Timing(samples / wall / 1e6, cpu / samples * 1e9)


def time_stock(link: LoopedLink, samples: int) -> Timing:
    """On the first tx and the first rx."""
    tx, rx = (np.atleast_2d(side)[0] for side in (link.tx, link.rx))
    early_tx = np.roll(tx, round(link.link.delay) - TAPS // 2)
    sources = [link.source(early_tx), link.source(rx)]
    return time_block(StockCanceller(early_tx, rx), sources, samples)


def compare(link: LoopedLink, samples: int, runs: int, model: str | None) -> dict[str, Any]:
    """Ours and the stock blocks, taking turns; medians, less a bare sub_cc."""
    status: dict[str, Any] = {}

    def ours() -> Timing:
        block = canceller(model=model)
        timing = time_block(block, link.sources(), samples)
        status.update(block.status())
        return timing

    subjects: dict[str, Callable[[], Timing]] = {
        "bare": lambda: time_block(buffered(blocks.sub_cc()), link.sources(), samples),
        "fdsic": ours,
        "stock": lambda: time_stock(link, samples // 4),
    }
    rounds = [{name: run() for name, run in subjects.items()} for _ in range(runs)]
    report: dict[str, Any] = {}
    for name in subjects:
        overhead = 0 if name == "bare" else report["bare"]["cpu_ns"]
        report[name] = {
            "msps": statistics.median(r[name].msps for r in rounds),
            "cpu_ns": statistics.median(r[name].cpu_ns for r in rounds) - overhead,
        }
    report["fdsic"] |= {key: status[key] for key in ("cancellation_db", "taps")}
    report["speedup"] = report["fdsic"]["msps"] / report["stock"]["msps"]
    report["cpu_ratio"] = report["stock"]["cpu_ns"] / report["fdsic"]["cpu_ns"]
    return report


def several(link: LoopedLink, samples: int, runs: int, model: str | None) -> dict[str, float]:
    """Several channels, with their sources. The memory is what the first run adds."""
    timings, memory_mb = [], []
    for _ in range(runs):
        sources = link.sources()
        before = _resident_mb()
        block = canceller(model=model, **link.channels)
        timings.append(time_block(block, sources, samples))
        memory_mb.append(_resident_mb() - before)
    return {
        "msps": statistics.median(timing.msps for timing in timings),
        "cpu_ns": statistics.median(timing.cpu_ns for timing in timings),
        "memory_mb": memory_mb[0],
        "cancellation_db": least_cancellation_db(block, link),
    }


def least_cancellation_db(block: canceller, link: LoopedLink) -> float:
    return min(block.status(j)["cancellation_db"] for j in range(link.link.rx_channels))


def _resident_mb() -> float:
    return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE / 1e6


def kernel_share(link: LoopedLink, samples: int) -> dict[str, float]:
    """The largest filter's multiply-adds a second in `subtract`, and what the core can do."""
    filter_ = Filter(np.ones(DEFAULT_SHAPE.size), link.link.tx_rms**2, 1.0)

    def cpu_ns(filtered: bool) -> float:
        block = buffered(extension.subtract(track=False) if filtered else blocks.sub_cc())
        if filtered:
            message = filter_to_pmt(filter_, FirBank.of(filter_))
            block.to_basic_block()._post(pmt.intern("filter"), message)
        return time_block(block, link.sources(), samples).cpu_ns

    rate = 4 * (DEFAULT_SHAPE.size - 1) / (cpu_ns(True) - cpu_ns(False))
    began = time.thread_time()
    peak = multiply_adds(20_000_000) / (time.thread_time() - began) / 1e9
    return {"gmacs": rate, "peak_gmacs": peak, "share": rate / peak}
