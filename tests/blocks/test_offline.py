"""Nothing hangs or grows: a flowgraph whose block dies, `fdsic.cancel`, and the model's queue."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pmt
import pytest
import threadpoolctl
from fdsic_core.calibrators import open_calibrator
from fdsic_core.errors import BlockError
from fdsic_core.filters.filter import NoFilterError
from fdsic_core.link import Link, simulate
from flowgraphs import Bench, cancellation_db, tag, wait_until
from gnuradio import blocks, fdsic, gr
from gnuradio.fdsic.backlog import STALE_SAMPLES
from gnuradio.fdsic.flowgraph import WatchedFlowgraph

HEARD = simulate(Link(), 200_000)
TX, RX = HEARD.tx, HEARD.rx


def doomed():
    """A C++ block throws: this one cannot read its length tag."""
    top = WatchedFlowgraph()
    source = blocks.vector_source_c(TX[:100], True, 1, [tag(0, "length", pmt.intern("long"))])
    top.connect(source, blocks.tagged_stream_mux(8, "length"), blocks.null_sink(8))
    return top


@pytest.mark.parametrize("level", [gr.log_levels.info, gr.log_levels.off])
def test_a_dead_block_ends_its_own_flowgraph_with_the_reason(level):
    before, healthy = gr.logging().default_level(), WatchedFlowgraph()
    healthy.connect(blocks.null_source(8), blocks.throttle(8, 1e5), blocks.null_sink(8))
    healthy.start()
    gr.logging().set_default_level(level)
    try:
        with pytest.raises(BlockError, match=r"the tagged_stream_mux block failed: .*wrong_type"):
            doomed().run()
        assert gr.logging().default_level() == level
        healthy.check()
    finally:
        gr.logging().set_default_level(before)
        healthy.stop()
        healthy.wait()


def test_a_flowgraph_ends_when_a_python_block_dies(monkeypatch):
    def _receive(self, window):
        raise ZeroDivisionError("no luck")

    monkeypatch.setattr(fdsic.icl_predictor, "_receive", _receive)
    top, block = WatchedFlowgraph(), fdsic.canceller()
    for port, samples in enumerate((TX, RX)):
        top.connect(blocks.vector_source_c(samples[:20_000]), (block, port))
    top.connect(block, blocks.null_sink(gr.sizeof_gr_complex))
    with pytest.raises(BlockError, match="icl_predictor block failed: ZeroDivisionError: no luck"):
        top.run()


class Refusing:
    """Notes where each window starts, once `gate` is open."""

    def __init__(self, error=NoFilterError):
        self.starts, self.error = [], error
        self.entered, self.gate = threading.Event(), threading.Event()

    def calibrate(self, window):
        self.entered.set()
        assert self.gate.wait(60)
        self.starts.append(window.start)
        raise self.error("refused")


def test_a_model_that_exits_does_not_hang():
    model = Refusing(SystemExit)
    model.gate.set()
    with pytest.warns(UserWarning, match="SystemExit"):
        fdsic.cancel(TX[:5000], RX[:5000], model=model)


def test_cancel_warns_when_its_filter_cancels_nothing():
    rx = np.r_[RX[:3000], HEARD.noise[3000:]]
    with pytest.warns(UserWarning, match="the end of rx may not be cancelled: ."):
        fdsic.cancel(TX, rx, calibrate=(500, 2000), delay=137)


@pytest.mark.parametrize("delay", [None, 137])
def test_an_amplifier_that_is_switched_on_late_is_cancelled_at_once(delay):
    rx = np.r_[HEARD.noise[:70_000], RX[70_000:100_000]]
    out = fdsic.cancel(TX, rx, delay=delay)
    assert cancellation_db(rx, out, slice(73_000, 80_000)) > 48


def test_a_room_with_a_frequency_offset_is_found_and_cancelled():
    heard = simulate(Link(scene="room", frequency_offset_hz=3000), 300_000)
    out = fdsic.cancel(heard.tx, heard.rx)
    assert cancellation_db(heard.rx, out, slice(240_000, -64)) > 49


def test_a_live_flood_of_tags_behind_a_stuck_model_holds_few_windows():
    model, length = Refusing(), 3 * STALE_SAMPLES
    block, top = fdsic.canceller(25e6, model, delay=137, live=True), gr.top_block()
    flood = [tag(at, "calibrate") for at in range(0, len(TX), 200)]
    for port, (samples, tags) in enumerate([(TX, flood), (RX, [])]):
        source = blocks.vector_source_c(samples, True, 1, tags)
        top.connect(source, blocks.throttle(gr.sizeof_gr_complex, 25e6), (block, port))
    sink = blocks.null_sink(gr.sizeof_gr_complex)
    top.connect(block, blocks.head(gr.sizeof_gr_complex, length), sink)
    top.start()
    try:
        assert model.entered.wait(60)
        wait_until(lambda: sink.nitems_read(0) == length)
        (predictor,) = block.predictors
        held = sum(len(window["rx"]) for window in predictor._backlog._windows)
    finally:
        model.gate.set()
        top.stop()
        top.wait()
    assert 0 < held < 2.1 * STALE_SAMPLES


def test_a_flood_of_tags_holds_each_sample_at_most_twice():
    capture = fdsic.calibration_capture(length=20_000)
    bench = Bench(capture, TX, RX, [tag(at, "calibrate") for at in range(0, len(TX), 200)])
    windows = bench.listen(capture, "window")
    bench.run()
    starts = [fdsic.messages.field(window, "start") for window in windows()]
    assert starts == list(range(0, 180_001, 10_000))


def test_a_slow_model_gets_the_newest_windows_and_every_one_is_answered():
    model, top, answers = Refusing(), gr.top_block(), blocks.message_debug()
    predictor = fdsic.icl_predictor(model)
    top.msg_connect(predictor, "filter", answers, "store")
    samples = {"tx": TX[:160], "rx": RX[:64], "examples": np.arange(64, dtype=np.int32)}
    top.start()
    try:
        for k in range(21):
            fields = {"id": k, "start": k << 22, "due": (k << 22) + 64, "automatic": k != 18}
            message = pmt.to_pmt(samples | fields | {"tx_power": 1.0, "stride": 1, "alpha": 1j})
            predictor.to_basic_block()._post(pmt.intern("window"), message)
            assert model.entered.wait(60)
        wait_until(lambda: answers.num_messages() == 15)
        model.gate.set()
        wait_until(lambda: answers.num_messages() == 21)
    finally:
        model.gate.set()
        top.stop()
        top.wait()
    assert model.starts == [k << 22 for k in (0, 16, 17, 18, 19, 20)]
    answered = [pmt.to_python(answers.get_message(k)) for k in range(21)]
    assert sorted(answer["id"] for answer in answered) == list(range(21))
    assert all("too slow" in answer["reason"] for answer in answered[:15])


def test_two_cancellers_share_the_limit_on_blas_threads():
    def threads():
        pools = threadpoolctl.threadpool_info()
        return {pool["num_threads"] for pool in pools if pool["user_api"] == "blas"}

    def set_threads(count):
        """The empty `with` gives up this thread's claim on the limit."""
        threadpoolctl.threadpool_limits(count, "blas")
        with threadpoolctl.threadpool_limits(count, "blas"):
            pass

    class Overlapping(Refusing):
        def calibrate(self, window):
            self.entered.set()
            assert self.gate.wait(60)
            self.threads = threads()
            return open_calibrator("linear").calibrate(window)

    options = {"calibrate": (1000, 2000), "delay": 137, "track": False}
    models, runs = [Overlapping(), Overlapping()], []
    original = threads()
    set_threads(2)
    try:
        before = threads()
        with ThreadPoolExecutor(2) as pool:
            for model in models:
                runs.append(pool.submit(fdsic.cancel, TX[:5000], RX[:5000], model=model, **options))
                assert model.entered.wait(60)
            for model, run in zip(models, runs, strict=True):  # the first in is the first out
                model.gate.set()
                run.result()
        assert [model.threads for model in models] == [{1}, {1}]
        assert threads() == before
    finally:
        set_threads(max(original))
