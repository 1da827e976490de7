"""Sources, sinks and runners for testing blocks in real flowgraphs."""

import itertools
import time
from typing import NamedTuple

import numpy as np
import pmt
from fdsic_core.measurement import power
from gnuradio import blocks, fdsic, gr

RATE = 25e6


def tag(offset, key, value=pmt.PMT_T):
    made = gr.tag_t()
    made.offset, made.key, made.value = offset, pmt.intern(key), value
    return made


def time_tag(offset, key, samples):
    """UHD's time stamp, `samples` periods after a moment years into the device's clock."""
    seconds, fraction = divmod(0.999 + samples / RATE, 1)
    stamp = pmt.make_tuple(pmt.from_uint64(1_700_000_000 + int(seconds)), pmt.from_double(fraction))
    return tag(offset, key, stamp)


def power_db(samples):
    return 10 * np.log10(np.mean(np.abs(samples.astype(complex)) ** 2))


def cancellation_db(rx, out, span=slice(None)):
    return power.cancellation_db(rx[span], out[span])


class Source(gr.sync_block):
    """Plays samples in chunks of the given sizes. With `ends=False` it then idles."""

    def __init__(self, samples, tags=(), chunks=(1 << 20,), ends=True):
        super().__init__("source", None, [np.complex64])
        self.samples, self.tags, self.ends = samples, tags, ends
        self.chunks, self.position = itertools.cycle(chunks), 0

    def work(self, _, outputs):
        first = self.position
        count = min(len(outputs[0]), next(self.chunks), len(self.samples) - first)
        if count == 0:
            time.sleep(0 if self.ends else 0.002)
            return -1 if self.ends else 0
        outputs[0][:count] = self.samples[first : first + count]
        for t in self.tags:
            if first <= t.offset < first + count:
                self.add_item_tag(0, t)
        self.position += count
        return count


class Sink(gr.sync_block):
    def __init__(self):
        super().__init__("sink", [np.complex64], None)
        self.chunks, self.tags = [np.zeros(0, np.complex64)], []
        self.finished = False

    def stop(self):
        self.finished = True
        return True

    def work(self, inputs, _):
        self.chunks.append(inputs[0].copy())
        found = self.get_tags_in_window(0, 0, len(inputs[0]))
        for t in found:
            value = pmt.to_python(t.value)
            plain = value.tolist() if isinstance(value, np.ndarray) else value  # for comparing
            self.tags.append((t.offset, str(t.key), plain))
        return len(inputs[0])

    @property
    def data(self):
        return np.concatenate(self.chunks)


class Bench:
    """A two-input block between sources and sinks."""

    def __init__(self, block, tx, rx, tx_tags=(), rx_tags=(), chunks=(1 << 20,), tx_ends=True):
        self.block, self.top = block, gr.top_block()
        self.sources = Source(tx, tx_tags, chunks, tx_ends), Source(rx, rx_tags, chunks[::-1])
        self.sinks = [Sink() for _ in range(block.output_signature().max_streams())]
        for port, source in enumerate(self.sources):
            self.top.connect(source, (block, port))
        for port, sink in enumerate(self.sinks):
            self.top.connect((block, port), sink)

    def run(self):
        if self.sources[0].ends:
            return self.top.run()
        self.top.start()  # an idle source never finishes, so the flowgraph has to be stopped
        try:
            wait_until(lambda: all(sink.finished for sink in self.sinks))
        finally:
            self.top.stop()
            self.top.wait()

    def listen(self, block, port):
        """Returns a function that gives the messages published so far."""
        store = blocks.message_debug()
        self.top.msg_connect(block, port, store, "store")
        return lambda: [store.get_message(i) for i in range(store.num_messages())]

    def post(self, port, message):
        self.block.to_basic_block()._post(pmt.intern(port), message)


class Result(NamedTuple):
    out: np.ndarray
    tags: list
    status: dict
    history: list


def run_canceller(tx, rx, tx_tags=(), rx_tags=(), chunks=(1 << 20,), tx_ends=True, **options):
    bench = Bench(fdsic.canceller(**options), tx, rx, tx_tags, rx_tags, chunks, tx_ends)
    messages = bench.listen(bench.block, "status")
    bench.run()
    history = [pmt.to_python(message) for message in messages()]
    return Result(bench.sinks[0].data, bench.sinks[0].tags, bench.block.status(), history)


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.005)
