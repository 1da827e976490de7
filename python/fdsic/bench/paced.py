"""The canceller fed as a radio feeds it: small packets, at the radio's pace."""

import time
from typing import Any

import numpy as np
from gnuradio import blocks, gr

from ..canceller_block import canceller
from ..flowgraph import WatchedFlowgraph
from .recording import LoopedLink

PACKET_SAMPLES = 363  # an N210's
SETTLING_SECONDS = 1.0  # the first calibrations follow each other with no gap
_TX_LEAD = 60_000  # a transmitter is fed ahead of the air


def run_paced(
    link: LoopedLink, rate_hz: float, seconds: float, model: str | None
) -> dict[str, Any]:
    """The lag is how far the output is behind the samples delivered, read every millisecond."""
    top, block = WatchedFlowgraph(), canceller(rate_hz, model, live=True)
    sink, pacers = blocks.null_sink(gr.sizeof_gr_complex), []
    for port, samples in enumerate((np.roll(link.tx, -_TX_LEAD), link.rx)):
        pacers.append(blocks.throttle(gr.sizeof_gr_complex, rate_hz))
        pacers[-1].set_max_noutput_items(PACKET_SAMPLES)
        top.connect(link.source(samples), pacers[-1], (block, port))
    top.connect(block, sink)

    readings = []
    cpu = time.process_time()
    top.start()
    began = time.perf_counter()
    try:
        while (now := time.perf_counter() - began) < seconds + SETTLING_SECONDS:
            done = sink.nitems_read(0)
            readings.append((now, done, pacers[1].nitems_written(0) - done))
            time.sleep(0.001)
        top.check()
    finally:
        top.stop()
        top.wait()
    cores = (time.process_time() - cpu) / now
    times, output, lag = np.array(readings).T
    lag_ms, settled = lag / rate_hz * 1e3, times >= SETTLING_SECONDS
    status = block.status()
    return {
        "keeps_up": bool(output[-1] / rate_hz > now - 0.1),
        "late_filters": status["late_filters"],
        "msps": output[-1] / times[-1] / 1e6,
        "cores": cores,
        "median_delay_ms": np.median(lag_ms[settled]),
        "longest_stall_ms": lag_ms[settled].max(),
        "start_up_stall_ms": lag_ms[~settled].max(),
        "cancellation_db": status["cancellation_db"],
    }
