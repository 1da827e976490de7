import numpy as np
import pmt
import pytest
from fdsic_core import link
from fdsic_core.errors import InputError
from flowgraphs import Bench, cancellation_db, tag
from gnuradio import fdsic

LENGTH, PERIOD = 5000, 1024


@pytest.fixture(scope="module")
def radio():
    return link.simulate(link.Link(), 20_000)


def run(tx, rx, chunks=(1 << 20,), rx_tags=(), before=None, **options):
    block = fdsic.per_sample_canceller(**{"delay": 137, "period": PERIOD, **options})
    bench = Bench(block, tx, rx, rx_tags=rx_tags, chunks=chunks)
    if before:
        before(block)
    bench.run()
    return bench.sinks[0], block.status()


def test_it_finds_the_delay_and_cancels_more_than_a_linear_filter_can(radio):
    sink, status = run(radio.tx, radio.rx, delay=None, period=4096)
    assert len(sink.data) == len(radio.rx)
    assert cancellation_db(radio.rx, sink.data, slice(-4000, None)) > 39.7
    assert (status["state"], status["delay"], status["reason"]) == ("cancelling", 137, "")
    assert status["cancellation_db"] > 39


def test_chunks_do_not_matter_and_rx_keeps_its_tags(radio):
    tx, rx = radio.tx[:LENGTH], radio.rx[:LENGTH]
    whole, _ = run(tx, rx)
    pieces, _ = run(tx, rx, chunks=(1, 333, 47), rx_tags=[tag(3001, "mine")])
    np.testing.assert_allclose(pieces.data, whole.data, atol=1e-5)
    np.testing.assert_array_equal(whole.data[:PERIOD], rx[:PERIOD])
    assert cancellation_db(rx, whole.data, slice(-40, None)) > 20
    assert pieces.tags == [(3001, "mine", True)]


def test_a_new_context_follows_a_change_unless_frozen(radio):
    tx, rx = radio.tx[:LENGTH], radio.rx[:LENGTH].copy()
    rx[2 * PERIOD :] *= 1j
    last = slice(3 * PERIOD, None)
    assert cancellation_db(rx, run(tx, rx)[0].data, last) > 28
    frozen, status = run(tx, rx, before=lambda block: block.set_freeze(True))
    assert cancellation_db(rx, frozen.data, last) < 0
    assert (status["state"], status["filters"]) == ("mismatched", 1)


def test_the_state_is_cancelling_or_frozen_only_while_something_is_cancelled(radio):
    tx, rx = radio.tx[:LENGTH].copy(), radio.rx[:LENGTH].copy()
    assert run(tx, rx, before=lambda block: block.set_freeze(True))[1]["state"] == "frozen"
    assert run(tx, np.r_[rx[:2500], np.nan * rx[2500:]])[1]["state"] == "mismatched"
    tx[2500:], rx[2637:] = 0, radio.noise[2637:LENGTH]
    status = run(tx, rx)[1]
    assert status["state"] == "idle"
    assert "silent" in status["reason"]


@pytest.mark.parametrize("message", [pmt.intern("bypass"), pmt.to_pmt({"bypass": True})], ids=str)
def test_control_messages_are_obeyed_and_bad_ones_dropped(radio, message):
    def post(block):
        for one in (pmt.from_long(3), message):
            block.subtract.to_basic_block()._post(pmt.intern("control"), one)

    sink, status = run(radio.tx[:3000], radio.rx[:3000], before=post)
    np.testing.assert_array_equal(sink.data, radio.rx[:3000])
    assert status["state"] == "bypassed"


def test_rx_comes_through_intact_with_the_reason(radio):
    tx, rx = radio.tx[:3000], radio.rx[:3000]
    for signals, reason in (
        ((0 * tx, rx), "silent"),
        ((tx, radio.noise[:3000]), "unrelated"),
        ((tx[:9], rx[:9]), "not complete"),
    ):
        sink, status = run(*signals)
        np.testing.assert_array_equal(sink.data, signals[1])
        assert reason in status["reason"]


def test_a_nan_stays_where_it_is(radio):
    tx, rx = radio.tx[:4000].copy(), radio.rx[:4000].copy()
    tx[1500], rx[1200] = np.nan, np.nan
    out = run(tx, rx)[0].data
    assert np.flatnonzero(~np.isfinite(out)).tolist() == [1200]
    assert cancellation_db(rx, out, slice(2 * PERIOD, None)) > 28


def test_a_model_that_fails_does_not_hang_the_flowgraph(radio):
    def sabotage(block):
        block.subtract.calibrator.learn = lambda _: 1 / 0

    sink, status = run(radio.tx[:3000], radio.rx[:3000], before=sabotage)
    np.testing.assert_array_equal(sink.data, radio.rx[:3000])
    assert "ZeroDivisionError" in status["reason"]


def test_only_a_direct_model_will_do():
    with pytest.raises(InputError, match="needs a 'direct' one"):
        fdsic.per_sample_canceller(model="default")
