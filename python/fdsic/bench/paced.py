"""The canceller fed as a radio feeds it: small packets, at the radio's pace."""

import time
from typing import Any

import numpy as np
from fdsic_core.link.device import PACKET
from gnuradio import blocks, gr

from ..canceller_block import canceller
from ..flowgraph import WatchedFlowgraph
from .recording import LoopedLink, buffered
from .throughput import discard_later_outputs, least_cancellation_db

SETTLING_SECONDS = 1.0  # the first calibrations follow each other with no gap
HARNESS_SECONDS = 5.0
_TX_LEAD = 60_000  # a transmitter is fed ahead of the air


def run_paced(
    link: LoopedLink, rate_hz: float, seconds: float, model: str | None
) -> dict[str, Any]:
    """The lag is how far the output is behind the samples delivered, read every millisecond.

    The canceller's share of the CPU is what it takes beyond a bare subtraction in its place.
    """
    block = canceller(rate_hz, model, live=True, **link.channels)
    cores, readings = _feed(block, link, rate_hz, seconds + SETTLING_SECONDS)
    bare = buffered(blocks.sub_cc())
    harness_cores, _ = _feed(bare, link, rate_hz, min(seconds, HARNESS_SECONDS) + SETTLING_SECONDS)
    times, output, lag = readings.T
    lag_ms, settled = lag / rate_hz * 1e3, times >= SETTLING_SECONDS
    status = block.status()
    return {
        "keeps_up": bool(output[-1] / rate_hz > times[-1] - 0.1),
        "late_filters": status["late_filters"],
        "msps": output[-1] / times[-1] / 1e6,
        "cores": cores,
        "harness_cores": harness_cores,
        "canceller_cores": cores - harness_cores,
        "median_delay_ms": np.median(lag_ms[settled]),
        "longest_stall_ms": lag_ms[settled].max(),
        "start_up_stall_ms": lag_ms[~settled].max(),
        "cancellation_db": least_cancellation_db(block, link),
    }


def _feed(block: Any, link: LoopedLink, rate_hz: float, seconds: float) -> tuple[float, np.ndarray]:
    """The cores that the whole process used, and rows of (seconds, samples out, lag)."""
    top, sink, pacers = WatchedFlowgraph(), blocks.null_sink(gr.sizeof_gr_complex), []
    for port, samples in enumerate(np.vstack([np.roll(link.tx, -_TX_LEAD, axis=-1), link.rx])):
        pacers.append(blocks.throttle(gr.sizeof_gr_complex, rate_hz))
        pacers[-1].set_max_noutput_items(PACKET)
        top.connect(link.source(samples), pacers[-1], (block, port))
    top.connect(block, sink)
    discard_later_outputs(top, block)

    readings = []
    cpu = time.process_time()
    top.start()
    began = time.perf_counter()
    try:
        while (now := time.perf_counter() - began) < seconds:
            done = sink.nitems_read(0)
            readings.append((now, done, pacers[-1].nitems_written(0) - done))
            time.sleep(0.001)
        top.check()
    finally:
        top.stop()
        top.wait()
    return (time.process_time() - cpu) / now, np.array(readings)
