"""Sends untimed packets at odd moments through stock gr-uhd blocks and a default canceller.

emulate.py --listen-first -- python send_packets.py OUT.npz eob|length
"""

import sys
import time

import numpy as np
import pmt
from fdsic_core.link import Link
from gnuradio import blocks, fdsic, gr, uhd
from n210.isolation import require_only_loopback

RATE = 500e3
PACKETS, LENGTH = 40, 2000
LISTENS = 50_000  # samples, before the first packet and after the last


class Packets(gr.sync_block):
    """Each waits for the last one's echo in rx and then some, so the gaps are real."""

    def __init__(self, ends, received):
        super().__init__("packets", None, [np.complex64])
        self.ends, self.received = ends, received
        self.waiting = list(Link().transmit_signal(PACKETS * LENGTH).reshape(PACKETS, -1))
        self.due, self.rng = LISTENS, np.random.default_rng(0)
        self.set_output_multiple(LENGTH)

    def work(self, _, outputs):
        if not self.waiting or self.received() < self.due:
            time.sleep(0.002)
            return 0
        self.due = self.received() + LENGTH + self.rng.integers(500, 5000)
        outputs[0][:LENGTH] = self.waiting.pop()
        first = self.nitems_written(0)
        if self.ends == "length":
            self.add_item_tag(0, first, pmt.intern("packet_len"), pmt.from_long(LENGTH))
        else:
            self.add_item_tag(0, first, pmt.intern("tx_sob"), pmt.PMT_T)
            self.add_item_tag(0, first + LENGTH - 1, pmt.intern("tx_eob"), pmt.PMT_T)
        return LENGTH


def main(path, ends):
    require_only_loopback()
    stream = uhd.stream_args(cpu_format="fc32", channels=[0])
    source = uhd.usrp_source("type=usrp2,addr=127.0.0.1", stream)
    sink = uhd.usrp_sink("type=usrp2,addr=127.0.0.1", stream, "packet_len" * (ends == "length"))
    for end in source, sink:
        end.set_samp_rate(RATE)
        end.set_center_freq(915e6)

    flowgraph, canceller = gr.top_block(), fdsic.canceller(RATE)
    packets = Packets(ends, lambda: source.nitems_written(0))
    rx, out = blocks.vector_sink_c(), blocks.vector_sink_c()
    flowgraph.connect(packets, sink)
    flowgraph.connect(packets, (canceller, 0))
    flowgraph.connect(source, (canceller, 1))
    flowgraph.connect(source, rx)
    flowgraph.connect(canceller, out)
    flowgraph.msg_connect(sink, "async_msgs", canceller, "async_msgs")
    flowgraph.start()
    while packets.waiting or out.nitems_read(0) < packets.due + LISTENS:
        time.sleep(0.05)
    state = canceller.status()["state"]
    flowgraph.stop()
    flowgraph.wait()
    np.savez(path, rx=np.complex64(rx.data()), out=np.complex64(out.data()), state=state)


if __name__ == "__main__":
    main(*sys.argv[1:])
