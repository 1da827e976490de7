"""The flowgraph behind `fdsic.cancel` and the commands."""

import numpy as np
import pmt
from fdsic_core.link import Link, simulate
from flowgraphs import cancellation_db, tag, time_tag
from gnuradio.fdsic.offline import run_stream

HEARD = simulate(Link(), 200_000)
TX, RX = HEARD.tx, HEARD.rx


def stream(tx, rx, **options):
    chunks = []
    status = run_stream(
        lambda start, count: tx[start : start + count],
        len(tx),
        lambda start, count: rx[start : start + count],
        len(rx),
        lambda chunk: chunks.append(chunk.copy()),
        **options,
    )
    return np.concatenate(chunks), status


def test_tags_reach_the_canceller():
    rx = np.r_[RX[:150_000], RX[160_000:]]
    out, _ = stream(
        TX,
        rx,
        tx_tags=[tag(140_000, "calibrate", pmt.from_long(4096))],
        rx_tags=[time_tag(150_000, "rx_time", 160_000), time_tag(0, "rx_time", 0)],
        calibrate=(1000, 16),
        delay=137,
        track=False,
    )
    assert cancellation_db(rx, out, slice(100_000, 140_000)) < 40
    assert cancellation_db(rx, out, slice(150_100, None)) > 47
