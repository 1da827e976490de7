"""The states that subtract reports, and the tags that it must survive."""

import numpy as np
import pmt
import pytest
from fdsic_core.filters.filter import Filter
from fdsic_core.filters.fir_bank import FirBank
from fdsic_core.filters.shape import DEFAULT_SHAPE
from fdsic_core.link import Link, noise_rise_db, simulate
from flowgraphs import Bench, run_canceller, tag
from gnuradio import fdsic
from gnuradio.fdsic.messages import filter_to_pmt

HEARD = simulate(Link(), 300_000)
AT = 100_001
KEYS = ("fdsic_delay", "fdsic_lost", "fdsic_filter_due", "fdsic_ambiguous")


def subtracted(tx_tags=(), rx_tags=()):
    """A bare subtract, whose tracker takes over from an empty filter."""
    empty = Filter(np.zeros(DEFAULT_SHAPE.size, complex), 0.15**2, 1.0)
    bench = Bench(fdsic.subtract(), np.roll(HEARD.tx, 137), HEARD.rx, tx_tags, rx_tags)
    message = filter_to_pmt(empty, FirBank.of(empty))
    bench.post("filter", pmt.dict_add(message, pmt.intern("linear"), pmt.PMT_F))
    bench.run()
    return bench.sinks[0]


@pytest.fixture(scope="module")
def untagged():
    out = subtracted().data
    assert noise_rise_db(out, HEARD, slice(200_000, -8192)) < 0.6
    return out


def test_malformed_tags_on_tx_change_nothing(untagged):
    values = (pmt.PMT_NIL, pmt.from_double(np.nan), pmt.to_pmt([1, 2]), pmt.from_complex(1j))
    tags = [tag(AT, key, value) for key in KEYS for value in values]
    tags += [tag(AT, key, pmt.from_long(-5)) for key in KEYS[1:]]
    tags += [tag(AT, key, pmt.intern("words")) for key in KEYS[1:]]
    tags += [tag(AT, "fdsic_other", pmt.from_long(3))]
    sink = subtracted(tx_tags=tags)
    np.testing.assert_array_equal(sink.data, untagged)
    assert sink.tags == []


def test_our_keys_on_rx_are_only_passed_on(untagged):
    sink = subtracted(rx_tags=[tag(AT, key, pmt.from_long(7)) for key in KEYS])
    np.testing.assert_array_equal(sink.data, untagged)
    assert sorted(sink.tags) == [(AT, key, 7) for key in sorted(KEYS)]


@pytest.mark.parametrize(("key", "most_db"), [("fdsic_delay", 1.8), ("fdsic_lost", 0.8)])
def test_absurd_numbers_in_tags_are_recovered_from(key, most_db):
    tags = [tag(0, key, pmt.from_long(0)), tag(AT, key, pmt.from_long(1 << 62))]
    out = subtracted(tx_tags=tags).data
    assert np.isfinite(out).all()
    assert noise_rise_db(out, HEARD, slice(250_000, -8192)) < most_db


def test_a_silent_transmitter_is_idle_until_it_sends_again():
    tx = HEARD.tx.copy()
    tx[AT:200_000] = 0
    history = run_canceller(tx, simulate(Link(), tx=tx).rx, samp_rate=1e6).history
    idle = [status for status in history if status["state"] == "idle" and status["sample"] > AT]
    assert "silent" in idle[0]["reason"]
    assert idle[0]["sample"] == pytest.approx(AT + 50_000, abs=2000)  # 50 ms
    assert idle[-1]["sample"] < 201_000
    assert history[-1]["state"] == "cancelling"


def test_a_filter_that_no_longer_fits_is_not_called_cancelling():
    rx = np.r_[HEARD.rx[:AT], 1j * HEARD.rx[AT:]]
    result = run_canceller(HEARD.tx, rx, calibrate=(1000, 5000), delay=137, track=False)
    assert [status["state"] for status in result.history][-3:-1] == ["cancelling", "mismatched"]
    assert result.history[-2]["sample"] < AT + 20_000
    assert "little or none" in result.status["reason"]
