"""A timed loopback of stock gr-uhd blocks, which records what the driver delivers.

emulate.py -- python stock_loopback.py OUT.npz RATE SECONDS FREQUENCY
"""

import json
import sys
import time

import numpy as np
import pmt
from fdsic_core.link import Link
from gnuradio import blocks, gr, uhd
from n210.isolation import require_only_loopback

START_S = 0.02


def events_of(message):
    codes = pmt.dict_ref(pmt.cdr(message), pmt.intern("event_code"), pmt.PMT_NIL)
    return [str(pmt.nth(index, codes)) for index in range(pmt.length(codes))]


def main(path, rate, seconds, center_hz):
    require_only_loopback()
    stream = uhd.stream_args(cpu_format="fc32", channels=[0])
    source = uhd.usrp_source("type=usrp2,addr=127.0.0.1", stream)
    sink = uhd.usrp_sink("type=usrp2,addr=127.0.0.1", stream)
    source.set_time_now(uhd.time_spec(0))
    for end in source, sink:
        end.set_samp_rate(rate)
        end.set_center_freq(center_hz)
        end.set_start_time(uhd.time_spec(START_S))

    tx = Link().transmit_signal(1 << 16)
    flowgraph, rx, messages = gr.top_block(), blocks.vector_sink_c(), blocks.message_debug()
    flowgraph.connect(blocks.vector_source_c(tx, True), sink)
    flowgraph.connect(source, rx)
    flowgraph.msg_connect(sink, "async_msgs", messages, "store")
    flowgraph.start()
    # Device time, so that the run also ends when the receiver has halted.
    while source.get_time_now().get_real_secs() < START_S + seconds:
        time.sleep(0.05)
    flowgraph.stop()
    flowgraph.wait()

    stored = [messages.get_message(index) for index in range(messages.num_messages())]
    notes = {
        "tags": [[tag.offset, str(tag.key), pmt.to_python(tag.value)] for tag in rx.tags()],
        "events": [event for message in stored for event in events_of(message)],
    }
    np.savez(path, tx=tx, rx=np.array(rx.data(), np.complex64), notes=json.dumps(notes))


if __name__ == "__main__":
    main(sys.argv[1], *map(float, sys.argv[2:]))
