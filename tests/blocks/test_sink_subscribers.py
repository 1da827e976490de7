"""gr-uhd's sink publishes until it is destroyed, and cannot bear a subscriber to go first."""

import gc
import weakref

import numpy as np
import pmt
import pytest
from gnuradio import blocks, fdsic, gr
from gnuradio.fdsic.extension import identifier_of

PORT = pmt.intern("async_msgs")


class Sink(gr.sync_block):
    """Has the name and the port of gr-uhd's."""

    def __init__(self):
        super().__init__("usrp_sink", [np.complex64], None)
        self.message_port_register_out(PORT)

    def work(self, inputs, _):
        return len(inputs[0])


def run(sink, block):
    graph, source = gr.top_block(), blocks.vector_source_c(np.zeros(1000))
    for end in (sink, (block, 0), (block, 1)):
        graph.connect(source, end)
    graph.connect(block, blocks.null_sink(gr.sizeof_gr_complex))
    graph.msg_connect(sink, "async_msgs", block, "async_msgs")
    graph.run()


@pytest.mark.parametrize("make", [fdsic.canceller, fdsic.per_sample_canceller, fdsic.subtract])
def test_a_subscriber_lives_as_long_as_the_sink_and_no_longer(make):
    def drop_what_is_unused():
        gc.collect()
        fdsic.canceller()  # making a block releases those that their flowgraphs have let go
        gc.collect()

    sink = Sink()
    run(sink, make())
    drop_what_is_unused()
    sink.message_port_pub(PORT, pmt.PMT_T)
    subscriber = str(pmt.caar(sink.message_subscribers(PORT)))
    identifier = identifier_of(subscriber)

    gone = weakref.ref(sink)
    del sink
    drop_what_is_unused()
    assert gone() is None
    with pytest.raises(RuntimeError, match="block not found"):
        assert identifier_of(subscriber) == identifier
