"""Holds up two receivers for a while, under the watchdog.

emulate.py --boards 2 --free-running -- python stall_rx.py ARGS
"""

import sys
import time

import numpy as np
from gnuradio import blocks, fdsic, gr, uhd
from n210.isolation import require_only_loopback

RATE = 100e6 / 512
STALL_S, SAMPLES = 0.7, 200_000


class Stalls(gr.sync_block):
    def __init__(self):
        super().__init__("stalls", [np.complex64] * 2, None)

    def work(self, inputs, _):
        if self.nitems_read(0) == 0:
            time.sleep(STALL_S)
        return len(inputs[0])


def main(args):
    require_only_loopback()
    stream = uhd.stream_args(cpu_format="fc32", channels=[0, 1])
    source, sink = uhd.usrp_source(args, stream), uhd.usrp_sink(args, stream)
    source.set_clock_source("mimo", 1)
    source.set_time_source("mimo", 1)
    for end in source, sink:
        end.set_samp_rate(RATE)
    flowgraph, stalls = gr.top_block(), Stalls()
    for port in (0, 1):
        flowgraph.connect(blocks.null_source(gr.sizeof_gr_complex), (sink, port))
        flowgraph.connect((source, port), (stalls, port))
    radio = fdsic.UsrpPair(sink, source)
    radio.add_watchdog(flowgraph)
    radio.arm()
    flowgraph.start()
    while stalls.nitems_read(0) < SAMPLES:
        time.sleep(0.05)
    flowgraph.stop()
    flowgraph.wait()


if __name__ == "__main__":
    main(sys.argv[1])
