"""fdsic_core.Canceller, alone and beside the blocks that share its kernel."""

import inspect
import itertools
import sys
import threading

import numpy as np
import pmt
import pytest
from fdsic_core import Canceller
from fdsic_core.calibrators import open_calibrator
from fdsic_core.errors import InputError
from fdsic_core.link import Link, simulate
from flowgraphs import Sink, Source, cancellation_db, tag, time_tag
from gnuradio import fdsic, gr

HEARD = simulate(Link(scene="room"), 200_000)
TX, RX = HEARD.tx, HEARD.rx
END = slice(-20_000, None)


def from_blocks(tx, rx, rx_tags=(), **options):
    top, block = gr.top_block(), fdsic.canceller(**options)
    sources = [Source(row) for row in np.atleast_2d(tx)]
    sources += [Source(row, rx_tags) for row in np.atleast_2d(rx)]
    sinks = [Sink() for _ in np.atleast_2d(rx)]
    for port, source in enumerate(sources):
        top.connect(source, (block, port))
    for port, sink in enumerate(sinks):
        top.connect((block, port), sink)
    top.run()
    return np.array([sink.data for sink in sinks]).reshape(rx.shape), block.status()


def in_pieces(canceller, tx, rx, most=20_000):
    """tx and rx are cut at other places, and pass through buffers that are then overwritten."""
    rng, outs = np.random.default_rng(1), []
    edges = np.cumsum(rng.integers(0, most, (2, 2 * rx.shape[-1] // most)), axis=1)
    for pair in zip(np.split(tx, edges[0], -1), np.split(rx, edges[1], -1), strict=True):
        buffers = [piece.copy() for piece in pair]
        outs.append(canceller.process(*buffers))
        for buffer in buffers:
            buffer.fill(np.nan)
    return np.concatenate([*outs, canceller.flush()], axis=-1)


def two_by_two():
    heard = simulate(Link(tx_channels=2, rx_channels=2), 60_000)
    return heard.tx, heard.rx, {"tx_channels": 2, "rx_channels": 2}


def long_cable():
    """Its amplifier settles, so the block forms tx ahead on a spare core. The object never does."""
    heard = simulate(Link(), 1 << 22)
    return heard.tx, heard.rx


STREAMS = {
    "room": lambda: (TX, RX, {}),
    "long": lambda: (*long_cable(), {}),
    "slow": lambda: (TX[:50_000], RX[:50_000], {"samp_rate": 1e6}),
    "fixed": lambda: (TX, RX[:90_000], {"track": False, "bandwidth": 0.5}),
    "quiet": lambda: (TX, RX[:50_000], {"calibrate": [(1000, 64), (9000, 5000)], "delay": 137}),
    "slip": lambda: (TX, np.r_[RX[:70_000], RX[71_000:]], {}),
    "short tx": lambda: (TX[5000:40_000], RX[:60_000], {}),
    "2x2": two_by_two,
}


@pytest.mark.parametrize("name", STREAMS)
def test_it_gives_the_blocks_output_and_status_bit_for_bit(name):
    tx, rx, options = STREAMS[name]()
    expected, status = from_blocks(tx, rx, live=False, **options)
    assert not np.array_equal(expected, rx)
    canceller = Canceller(**options)
    np.testing.assert_array_equal(in_pieces(canceller, tx, rx), expected)
    assert canceller.status() == status


def test_a_callers_own_calibrator_gets_the_same_windows():
    class Noting:
        def __init__(self):
            self.model, self.windows = open_calibrator("linear"), []

        def calibrate(self, window):
            self.windows.append((window.start, window.stride, window.alpha, window.rx.tobytes()))
            return self.model.calibrate(window)

    ours, theirs = Noting(), Noting()
    expected, _ = from_blocks(TX, RX, model=theirs, live=False)
    np.testing.assert_array_equal(in_pieces(Canceller(model=ours), TX, RX), expected)
    assert len(ours.windows) > 3
    assert ours.windows == theirs.windows


def test_gaps_and_quiet_intervals_are_taken_as_they_come():
    cable = simulate(Link(), 200_000)
    tx, rx = cable.tx, np.r_[cable.rx[:150_000], cable.rx[160_000:]]
    options = {"calibrate": (1000, 16), "delay": 137, "track": False}
    canceller = Canceller(**options)
    outs = [canceller.process(tx[:130_000], rx[:130_000])]
    canceller.declare_quiet(4096, after=10_000)
    outs.append(canceller.process(tx[130_000:], rx[130_000:150_000]))
    canceller.declare_gap(10_000)
    out = np.concatenate([*outs, canceller.flush(rx=rx[150_000:])])
    assert cancellation_db(rx, out, slice(100_000, 140_000)) < 40
    assert cancellation_db(rx, out, slice(150_100, None)) > 48.2

    tags = [time_tag(0, "rx_time", 0), time_tag(150_000, "rx_time", 160_000)]
    tags.append(tag(140_000, "calibrate", pmt.from_long(4096)))
    np.testing.assert_allclose(out, from_blocks(tx, rx, tags, live=False, **options)[0], atol=1e-6)


def test_single_samples_and_other_types_are_pieces_too():
    tx, rx, canceller = TX[:4000], RX[:4000], Canceller()
    outs = [canceller.process([x], np.array([[y]], complex)) for x, y in zip(tx, rx, strict=True)]
    np.testing.assert_array_equal(np.concatenate([*outs, canceller.flush()]), fdsic.cancel(tx, rx))


def test_a_stream_draws_only_on_the_tx_that_it_needs():
    endless = itertools.chain([TX], itertools.repeat(np.zeros(1000)))
    outs = list(Canceller().stream([endless], [np.array_split(RX[:100_000], 7)]))
    np.testing.assert_array_equal(np.hstack(outs)[0], fdsic.cancel(TX, RX[:100_000]))


def test_a_live_one_waits_neither_for_the_model_nor_for_an_idle_transmitter():
    gate = threading.Event()

    class Stuck:
        def calibrate(self, window):
            assert gate.wait(60)
            raise RuntimeError

    canceller = Canceller(model=Stuck(), live=True)
    try:
        pieces = zip(np.split(TX, 50), np.split(RX, 50), strict=True)
        out = np.concatenate([canceller.process(*pair) for pair in pieces])
        assert len(out) > len(RX) - 20_000
        assert cancellation_db(RX[: len(out)], out, END) > 45
        assert canceller.status()["state"] == "cancelling"
        more = sum(len(canceller.process((), piece)) for piece in np.split(HEARD.noise, 50))
        assert len(out) + more > 2 * len(RX) - 65_536 - 4096
    finally:
        gate.set()
    assert len(out) + more + len(canceller.flush()) == 2 * len(RX)


def test_the_blocks_methods_work_between_pieces():
    canceller = Canceller(1e6, live=True)
    pieces = zip(np.split(TX, 4), np.split(RX, 4), strict=True)
    done = sum(len(canceller.process(*next(pieces))) for _ in range(2))
    canceller.set_bypass(True)
    passed = canceller.process(*next(pieces))
    np.testing.assert_array_equal(passed, RX[done : done + len(passed)])
    assert canceller.bypass() and canceller.status()["state"] == "bypassed"
    canceller.set_bypass(False)
    canceller.set_freeze(True)
    canceller.process(*next(pieces))
    assert canceller.freeze() and canceller.status()["state"] == "frozen"


def test_recalibrate_brings_another_filter():
    canceller = Canceller()
    canceller.process(TX[:20_000], RX[:20_000])
    canceller.recalibrate()
    canceller.flush(TX[20_000:], RX[20_000:])
    assert canceller.status()["filters"] == 2


def test_other_threads_run_while_it_works():
    """Python is told never to take the GIL from a thread, so only the kernel can give it up."""
    canceller, seen, stop = Canceller(1e6, delay=137), set(), threading.Event()

    def watch():
        while not stop.wait(1e-4):
            seen.add(canceller.status()["sample"])

    canceller.process(TX[:70_000], RX[:20_000])  # the model has answered, and is not waited for
    interval, watcher = sys.getswitchinterval(), threading.Thread(target=watch)
    sys.setswitchinterval(1000)
    try:
        watcher.start()
        canceller.process(TX[70_000:], RX[20_000:150_000])
        last = canceller.status()["sample"]
    finally:
        stop.set()
        watcher.join()
        sys.setswitchinterval(interval)
    assert any(20_000 < sample < last for sample in seen)


def test_the_streams_stay_in_step_after_ctrl_c():
    class Interrupted:
        """Python raises it as soon as the kernel returns."""

        def __getattr__(self, name):
            return getattr(kernel, name)

        def run(self, *arguments):
            kernel.run(*arguments)
            raise KeyboardInterrupt

    canceller = Canceller()
    canceller.process(TX[:100_000], RX[:100_000])
    kernel, canceller._kernel = canceller._kernel, Interrupted()
    with pytest.raises(KeyboardInterrupt):
        canceller.process(TX[100_000:120_000], RX[100_000:120_000])
    canceller._kernel = kernel
    out = canceller.flush(TX[120_000:], RX[120_000:])
    np.testing.assert_array_equal(out, fdsic.cancel(TX, RX)[-len(out) :])


def test_it_takes_the_blocks_arguments():
    assert inspect.signature(Canceller) == inspect.signature(fdsic.canceller)
    assert next(iter(inspect.signature(Canceller).parameters)) == "samp_rate"


@pytest.mark.parametrize(
    ("misuse", "words"),
    [
        (lambda c: c.process(TX[:20].reshape(2, 10), RX[:10]), r"tx must be \(1, samples\)"),
        (lambda c: c.process(TX[:10], None), "rx must hold numbers"),
        (lambda c: c.declare_gap(-1), "gap cannot be"),
        (lambda c: c.declare_gap(0.5), "whole number"),
        (lambda c: c.declare_quiet(0), "quiet interval is 1 to"),
        (lambda c: c.declare_quiet(10, after=-1), "before those samples"),
        (lambda c: (c.flush(), c.process(TX, RX)), "make a new Canceller"),
    ],
)
def test_misuse_is_refused(misuse, words):
    with pytest.raises(InputError, match=words):
        misuse(Canceller())
