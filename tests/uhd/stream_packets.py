"""Sends length-tagged packets back to back through an armed pair, and prints the cancellation.

emulate.py -- python stream_packets.py RATE
"""

import json
import sys
import time

import numpy as np
from fdsic_core.link import Link
from fdsic_core.measurement.power import cancellation_db
from gnuradio import blocks, fdsic, gr, uhd
from n210.isolation import require_only_loopback

LENGTH, SAMPLES = 2000, 200_000
PATIENCE_S = 30


def run(sink, source, rate):
    flowgraph, canceller = gr.top_block(), fdsic.canceller(rate)
    packets = blocks.stream_to_tagged_stream(gr.sizeof_gr_complex, 1, LENGTH, "packet_len")
    rx, out = blocks.vector_sink_c(), blocks.vector_sink_c()
    flowgraph.connect(blocks.vector_source_c(Link().transmit_signal(1 << 21), True), packets, sink)
    flowgraph.connect(packets, (canceller, 0))
    flowgraph.connect(source, (canceller, 1))
    flowgraph.connect(source, rx)
    flowgraph.connect(canceller, out)
    flowgraph.msg_connect(sink, "async_msgs", canceller, "async_msgs")
    radio = fdsic.UsrpPair(sink, source)
    radio.tune(915e6)
    radio.add_watchdog(flowgraph)
    radio.arm()
    flowgraph.start()
    deadline = time.monotonic() + PATIENCE_S
    while out.nitems_read(0) < SAMPLES and time.monotonic() < deadline:
        time.sleep(0.05)
    flowgraph.stop()
    flowgraph.wait()
    return cancellation_db(*(np.complex64(s.data()[SAMPLES // 2 : SAMPLES]) for s in (rx, out)))


def main(rate):
    require_only_loopback()
    stream = uhd.stream_args(cpu_format="fc32", channels=[0])
    source = uhd.usrp_source("type=usrp2,addr=127.0.0.1", stream)
    sink = uhd.usrp_sink("type=usrp2,addr=127.0.0.1", stream, "packet_len")
    for end in source, sink:
        end.set_samp_rate(rate)
    figure = run(sink, source, rate)
    time.sleep(0.3)  # the sink reports the packets that were still queued, to blocks now dropped
    print(json.dumps({"cancellation_db": figure}))


if __name__ == "__main__":
    main(float(sys.argv[1]))
