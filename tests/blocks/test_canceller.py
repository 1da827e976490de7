"""The whole canceller, on a radio that behaves."""

import gc
import threading
import time
import weakref
from pathlib import Path

import numpy as np
import pmt
import pytest
from fdsic_core.calibrators import open_calibrator
from fdsic_core.errors import InputError
from fdsic_core.link import Link, noise_rise_db, simulate
from fdsic_core.recordings.public import load_public
from fdsic_core.signals import waveforms
from flowgraphs import Bench, cancellation_db, run_canceller, tag, wait_until
from gnuradio import blocks, fdsic, gr

SIM = simulate(Link(), 160_000)
TX, RX = SIM.tx, SIM.rx
END = slice(-30_000, None)


@pytest.fixture(scope="module")
def reference():
    return run_canceller(TX, RX, rx_tags=[tag(0, "first"), tag(len(RX) - 1, "last")])


def test_cancels_the_reference_link(reference):
    assert len(reference.out) == len(RX)
    assert cancellation_db(RX, reference.out, END) > 49.4
    assert cancellation_db(RX, reference.out, slice(-48, None)) > 49.5  # the last samples too
    assert reference.status["delay"] == 137
    assert reference.status["state"] == "cancelling"
    assert reference.status["cancellation_db"] == pytest.approx(
        cancellation_db(RX, reference.out, END), abs=1
    )


def test_only_a_fixed_canceller_waits_for_its_first_filter(reference):
    assert cancellation_db(RX, reference.out, slice(200, 512)) > 35
    np.testing.assert_array_equal(fdsic.cancel(TX, RX, track=False)[:512], RX[:512])


def test_a_frozen_canceller_takes_the_calibration_that_was_asked_for():
    rx = np.where(np.arange(len(RX)) < 70_000, RX, RX * np.exp(0.3j)).astype(np.complex64)
    block = fdsic.canceller(calibrate=(72_000, 8192))
    block.set_freeze(True)
    bench = Bench(block, TX, rx)
    bench.top.run()
    assert block.status()["state"] == "frozen"
    assert cancellation_db(rx, bench.sinks[0].data, slice(90_000, -200)) > 47


def test_only_rx_tags_come_through(reference):
    assert reference.tags == [(0, "first", True), (len(RX) - 1, "last", True)]


@pytest.mark.parametrize("chunks", [(363,), (1, 4095, 29), (8191, 1 << 20)])
def test_output_does_not_depend_on_chunks(reference, chunks):
    np.testing.assert_array_equal(run_canceller(TX, RX, chunks=chunks).out, reference.out)


def test_output_does_not_depend_on_the_scheduler(reference):
    bench = Bench(fdsic.canceller(), TX, RX)
    bench.top.run(max_noutput_items=100)
    np.testing.assert_array_equal(bench.sinks[0].data, reference.out)
    np.testing.assert_array_equal(fdsic.cancel(TX, RX), reference.out)


@pytest.mark.parametrize(("tx_scale", "rx_scale"), [(1e-4, 32768), (32768, 1e-4), (1e-4, 1e-4)])
@pytest.mark.parametrize("options", [{}, {"calibrate": (5000, 64), "track": False}])
def test_scale_does_not_matter(tx_scale, rx_scale, options):
    tx, rx, tail = TX[:20_000], RX[:20_000], slice(-4000, None)
    expected = cancellation_db(rx, fdsic.cancel(tx, rx, **options), tail)
    out = fdsic.cancel(tx * tx_scale, rx * rx_scale, **options)
    assert cancellation_db(rx * rx_scale, out, tail) == pytest.approx(expected, abs=0.1)


def test_without_tracking_only_the_intervals_count():
    options = {"calibrate": [(1000, 300), (9000, 5000)], "delay": 137, "track": False}
    rx = RX[:30_000]
    other = waveforms.gaussian(len(rx), 0.5, 9) * np.float32(0.1)
    for start, length in options["calibrate"]:
        other[start : start + length] = rx[start : start + length]
    out = fdsic.cancel(TX, rx, **options)
    np.testing.assert_array_equal(out[:1300], rx[:1300])
    assert cancellation_db(rx, out, slice(1300, 1400)) > 47
    assert cancellation_db(rx, out, slice(14_000, None)) > 48.4
    with pytest.warns(UserWarning, match="may not be cancelled"):
        np.testing.assert_allclose(other - fdsic.cancel(TX, other, **options), rx - out, atol=1e-6)


def test_a_tag_on_tx_calibrates():
    marks = [tag(20_000, "calibrate", pmt.from_long(900))]
    options = {"calibrate": (1 << 20, 1), "track": False}
    out = run_canceller(TX, RX[:30_000], tx_tags=marks, **options).out
    np.testing.assert_array_equal(out[:21_037], RX[:21_037])
    assert cancellation_db(RX[:30_000], out, slice(21_037, None)) > 46.8


def test_the_measured_radio(data_dir):
    capture = load_public("fd-testbed", data_dir=data_dir)
    tail = slice(int(0.8 * len(capture.rx)), None)
    assert cancellation_db(capture.rx, fdsic.cancel(capture.tx, capture.rx), tail) >= 46.2
    out = fdsic.cancel(capture.tx, capture.rx, calibrate=(8000, 64), track=False)
    assert cancellation_db(capture.rx, out, tail) >= 43.8


@pytest.mark.parametrize(
    ("tx", "rx", "reason"),
    [
        (TX[:0], RX[:0], "no rx samples"),
        (TX, RX[:0], "no rx samples"),
        (TX[:0], RX, "tx is silent"),
        (TX[:10], RX[:10], "too short"),
        (0 * TX, RX, "tx is silent"),
        (TX, 0 * RX, "rx is silent"),
        (TX * np.nan, RX, "tx is silent"),
        (TX, waveforms.gaussian(100_000, 0.65, 5), "does not correlate"),
    ],
)
def test_rx_comes_through_with_the_reason(tx, rx, reason):
    with pytest.warns(UserWarning, match=reason):
        np.testing.assert_array_equal(fdsic.cancel(tx, rx), rx)


def test_unrelated_input_passes_even_with_a_given_delay():
    rx = waveforms.gaussian(150_000, 0.65, 5)
    with pytest.warns(UserWarning, match="passed through"):
        np.testing.assert_array_equal(fdsic.cancel(TX, rx, delay=0), rx)


def test_a_calibration_past_the_end_is_reported():
    with pytest.warns(UserWarning, match="ends at sample 9100"):
        fdsic.cancel(TX, RX[:9000], calibrate=(9000, 100))


@pytest.mark.parametrize(
    "options",
    [
        {"calibrate": (1, 2, 3)},
        {"calibrate": (-1, 5)},
        {"calibrate": (0, 1e9)},
        {"calibrate": "0:64"},
        {"delay": 1.5},
        {"delay": float("nan")},
        {"samp_rate": 0},
        {"samp_rate": float("inf")},
        {"model": "no-such.onnx"},
    ],
)
def test_bad_arguments_are_refused(options):
    with pytest.raises(InputError):
        fdsic.cancel(TX, RX, **options)


def test_rows_columns_and_lists_are_alike():
    tx, rx = TX[:3000], RX[:3000]
    expected = fdsic.cancel(tx, rx)
    np.testing.assert_array_equal(fdsic.cancel(tx[None].astype(complex), rx[:, None]), expected)
    np.testing.assert_array_equal(fdsic.cancel(tx.tolist(), rx.tolist()), expected)
    with pytest.raises(InputError, match="one row or column"):
        fdsic.cancel(tx.reshape(10, -1), rx)


class Faulty:
    def __init__(self, working_from):
        self.calls, self.working_from, self.model = 0, working_from, open_calibrator()

    def calibrate(self, window):
        self.calls += 1
        if self.calls < self.working_from:
            raise RuntimeError("out of {luck}")
        return self.model.calibrate(window)


def test_an_exception_in_the_model_does_not_hang():
    with pytest.warns(UserWarning, match="RuntimeError: out of {luck}"):
        assert cancellation_db(RX, fdsic.cancel(TX, RX, model=Faulty(99)), END) > 49.4
    with pytest.warns(UserWarning, match="RuntimeError: out of {luck}"):
        np.testing.assert_array_equal(fdsic.cancel(TX, RX, model=Faulty(99), track=False), RX)
    assert cancellation_db(RX, fdsic.cancel(TX, RX, model=Faulty(3)), END) > 49.4


def test_the_last_window_is_answered_as_the_streams_end():
    options = {"calibrate": (1000, 299), "delay": 137, "track": False}
    for _ in range(20):
        assert abs(run_canceller(TX[:1300], RX[:1300], **options).out[-1]) < 0.01
    assert abs(fdsic.cancel(TX[:1300], RX[:1300], **options)[-1]) < 0.01


def test_it_runs_when_the_caller_keeps_no_reference():
    top, sink = gr.top_block(), blocks.vector_sink_c()
    block = fdsic.canceller()
    top.connect(blocks.vector_source_c(TX[:20_000]), (block, 0))
    top.connect(blocks.vector_source_c(RX[:20_000]), (block, 1))
    top.connect(block, sink)
    del block
    gc.collect()
    top.run()
    assert cancellation_db(RX[:20_000], np.array(sink.data()), slice(-4000, None)) > 49.3


def test_a_finished_call_leaves_nothing_behind():
    def shared_mappings():  # GNU Radio's buffers; the system allows only a few thousand
        gc.collect()
        return Path("/proc/self/maps").read_text().count(" rw-s ")

    run_canceller(TX[:3000], RX[:3000])
    before, model = shared_mappings(), open_calibrator()
    for _ in range(3):
        run_canceller(TX[:3000], RX[:3000], model=model)
        fdsic.cancel(TX[:3000], RX[:3000], model=model)
    held = weakref.ref(model)
    del model
    run_canceller(TX[:3000], RX[:3000])  # a block is let go when the next one is made
    assert shared_mappings() <= before
    assert held() is None


def test_rx_may_be_computed_from_the_same_source():
    """Default buffers, and a search that looks far further ahead than they hold."""
    top, sink, block = gr.top_block(), blocks.vector_sink_c(), fdsic.canceller()
    source = blocks.vector_source_c(TX)
    top.connect(source, (block, 0))
    top.connect(source, blocks.delay(8, 20), blocks.multiply_const_cc(0.5j), (block, 1))
    top.connect(block, sink)
    top.run()
    assert cancellation_db(0.5 * TX, np.array(sink.data()), END) > 100


class Looping:
    """An endless flowgraph."""

    def __init__(self, **options):
        tx = Link().transmit_signal(1 << 15)
        rx = simulate(Link(), tx=np.tile(tx, 3)).rx[1 << 15 : 2 << 15]
        self.top, self.block = gr.top_block(), fdsic.canceller(samp_rate=1e6, **options)
        for port, samples in enumerate((tx, rx)):
            source = blocks.vector_source_c(samples, True)
            source.set_min_output_buffer(0, 8192 << port)  # unlock() drops what they hold
            self.top.connect(source, (self.block, port))
        self.sink = blocks.null_sink(8)
        self.top.connect(self.block, self.sink)

    def settles(self, state, above=40.0, below=99.0):
        first = self.block.status()["sample"]

        def there():
            status = self.block.status()
            level = above <= status["cancellation_db"] <= below
            return status["state"] == state and level and status["sample"] > first + 200_000

        wait_until(there)

    def __enter__(self):
        self.top.start()
        return self

    def __exit__(self, *_):
        self.top.stop()
        self.top.wait()


def test_a_head_downstream_ends_the_flowgraph():
    loop, sink = Looping(), blocks.vector_sink_c()
    loop.top.connect(loop.block, blocks.head(8, 50_000), sink)
    loop.top.run()
    assert len(sink.data()) == 50_000


def test_stop_and_restart():
    loop = Looping()
    for _ in range(3):
        with loop:
            loop.settles("cancelling")


def test_a_restart_while_the_model_is_busy():
    busy, model = threading.Event(), open_calibrator()

    class Slow:
        def calibrate(self, window):
            if not busy.is_set():
                busy.set()
                time.sleep(0.5)
            return model.calibrate(window)

    block = fdsic.canceller(model=Slow(), calibrate=(1000, 3000), delay=137, track=False)
    bench = Bench(block, TX[:30_000], RX[:30_000])
    bench.top.start()
    busy.wait()
    time.sleep(0.2)
    bench.top.stop()
    bench.top.wait()
    for source in bench.sources:
        source.position = 0
    bench.run()
    out = bench.sinks[0].data[-30_000:]
    np.testing.assert_array_equal(out[:4000], RX[:4000])
    assert cancellation_db(RX[:30_000], out, slice(4000, None)) > 48.4


@pytest.mark.parametrize("track", [True, False])
def test_lock_and_unlock_keep_the_filter(track):
    with Looping(track=track) as loop:
        loop.settles("cancelling")
        for _ in range(3):
            before = loop.block.status()
            loop.top.lock()
            loop.top.disconnect(loop.block, loop.sink)
            loop.sink = blocks.null_sink(8)
            loop.top.connect(loop.block, loop.sink)
            loop.top.unlock()
            assert loop.block.status()["sample"] >= before["sample"]
            loop.settles("cancelling")
            assert loop.block.status()["filters"] >= before["filters"]


def test_setters_and_control_messages():
    def post(message):
        loop.block.subtract.to_basic_block()._post(pmt.intern("control"), message)

    with Looping(track=False) as loop:
        loop.settles("cancelling")
        loop.block.set_bypass(True)
        loop.settles("bypassed", 0, 0)
        post(pmt.intern("no such command"))
        post(pmt.to_pmt({"bypass": False, "freeze": True}))
        loop.settles("frozen")
        post(pmt.cons(pmt.intern("freeze"), pmt.from_long(0)))
        loop.settles("cancelling")
        filters = loop.block.status()["filters"]
        post(pmt.intern("recalibrate"))
        wait_until(lambda: loop.block.status()["filters"] > filters)


@pytest.mark.parametrize(("remote_db", "most_db"), [(None, 0.5), (20, 1.9)])
def test_tracks_the_drifting_link(remote_db, most_db):
    sim = simulate(Link(drifting=True, remote_db=remote_db), 2_500_000)
    out = fdsic.cancel(sim.tx, sim.rx)
    assert noise_rise_db(out, sim, slice(2_000_000, None)) < most_db
    if remote_db:
        gain = np.vdot(sim.remote[-500_000:], out[-500_000:]) / np.sum(
            abs(sim.remote[-500_000:].astype(complex)) ** 2
        )
        assert gain == pytest.approx(1, abs=0.002)
