"""Runs arrays through the simulated radio block, and optionally a canceller behind it."""

import time
from types import SimpleNamespace

import numpy as np
import pmt
from gnuradio import blocks, fdsic, gr


def tag(offset, key, value):
    return gr.tag_utils.python_to_tag((offset, pmt.intern(key), value, pmt.PMT_F))


def burst_tags(bursts, start_time=0.0, rate_hz=25e6):
    """Tags for bursts sent back to back, each given as (device time in samples, length)."""
    tags, offset = [], 0
    for at, length in bursts:
        seconds, fraction = divmod(start_time + at / rate_hz, 1)
        stamp = pmt.make_tuple(pmt.from_uint64(int(seconds)), pmt.from_double(fraction))
        tags += [tag(offset, "tx_sob", pmt.PMT_T), tag(offset, "tx_time", stamp)]
        offset += length
        tags.append(tag(offset - 1, "tx_eob", pmt.PMT_T))
    return tags


def wait_for(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.005)


def run_radio(tx, tx_tags=(), packet=None, **options):
    graph, radio = gr.top_block(), fdsic.simulated_radio(truth=True, **options)
    if packet:
        radio.set_max_noutput_items(packet)
    graph.connect(blocks.vector_source_c(tx, False, 1, list(tx_tags)), radio)
    sinks = [blocks.vector_sink_c() for _ in range(3)]
    for port, sink in enumerate(sinks):
        graph.connect((radio, port), sink)
    messages = blocks.message_debug()
    graph.msg_connect(radio, "async_msgs", messages, "store")
    graph.run()

    rx, remote, noise = (np.array(sink.data(), np.complex64) for sink in sinks)
    tags, events = {}, []
    for found in sinks[0].tags():
        tags.setdefault(found.offset, {})[str(found.key)] = pmt.to_python(found.value)
    for index in range(messages.num_messages()):
        name, body = pmt.car(messages.get_message(index)), pmt.cdr(messages.get_message(index))
        assert str(name) == "uhd_async_msg"
        fields = pmt.to_python(body)
        if "overflows" in fields:
            events.append(("overflow", fields["overflows"]))
            continue
        seconds = sum(fields["time_spec"]) - options.get("start_time", 0)
        events.append((fields["event_code"][0], round(seconds * radio.link.rate_hz)))
    return SimpleNamespace(rx=rx, remote=remote, noise=noise, tags=tags, events=events)
