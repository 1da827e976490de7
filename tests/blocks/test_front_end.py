"""calibration_capture, stride_decimator and alpha_normalizer."""

import numpy as np
import pmt
import pytest
from fdsic_core.filters.window import cut_window
from fdsic_core.signals import waveforms
from flowgraphs import Bench, tag
from gnuradio import fdsic
from gnuradio.fdsic.messages import field, window_from_pmt
from hypothesis import example, given
from hypothesis import strategies as st

TX = waveforms.gaussian(20_000, 0.5, 1)


def front_end(tx, rx, bandwidth=0.0, trigger=None, tags=((), ()), **options):
    bench = Bench(fdsic.calibration_capture(**options), tx, rx, *tags, chunks=(777, 5000))
    decimator, normalizer = fdsic.stride_decimator(bandwidth), fdsic.alpha_normalizer()
    bench.top.msg_connect(bench.block, "window", decimator, "window")
    bench.top.msg_connect(decimator, "window", normalizer, "window")
    messages = bench.listen(normalizer, "window")
    if trigger is not None:
        bench.post("trigger", trigger)
    bench.run()
    np.testing.assert_array_equal(bench.sinks[0].data, tx)
    np.testing.assert_array_equal(bench.sinks[1].data, rx)
    return messages(), bench.sinks[0].tags


def spans(messages):
    return [(field(m, "start"), len(field(m, "rx"))) for m in messages]


@given(
    start=st.integers(0, 5000),
    length=st.integers(1, 3000),
    bandwidth=st.sampled_from([0.2, 0.3, 0.65, 0.9]),
    tx_scale=st.sampled_from([1e-4, 1.0, 32768.0]),
    gain=st.sampled_from([1e-4j, 0.5 - 0.2j, -3e4]),
)
def test_the_blocks_equal_their_python_twins(start, length, bandwidth, tx_scale, gain):
    tx = waveforms.gaussian(8000, bandwidth, 3) * np.float32(tx_scale)
    rx = (gain * (tx / tx_scale + 0.1 * TX[:8000])).astype(np.complex64)
    tx[700], rx[900] = np.nan, np.inf
    (message,), _ = front_end(tx, rx, intervals=[(start, length)])
    with np.errstate(invalid="ignore"):
        actual, expected = window_from_pmt(message), cut_window(tx, rx, start, length)
    assert (actual.start, actual.stride) == (start, expected.stride)
    np.testing.assert_array_equal(actual.examples, expected.examples)
    for part in ("before", "tx", "after"):
        np.testing.assert_array_equal(getattr(actual, part), getattr(expected, part))
    assert actual.tx_power == pytest.approx(expected.tx_power, rel=1e-6)
    assert actual.alpha == pytest.approx(expected.alpha, rel=1e-6)
    finite = np.isfinite(expected.rx)
    np.testing.assert_allclose(actual.rx[finite], expected.rx[finite], rtol=1e-5)


@given(
    at=st.integers(0, 7000),
    width=st.sampled_from([1, 3, 40, 5000]),
    factor=st.sampled_from([0, 0.01, 2.5, 300, 1e20]),
)
@example(at=3000, width=3, factor=300)
@example(at=7030, width=3, factor=300)
def test_tx_power_equals_its_twin_through_spikes_gaps_and_steps(at, width, factor):
    tx = TX[:8000].copy()
    tx[at : at + width] *= factor
    (message,), _ = front_end(tx, TX[:8000], intervals=[(100, 7000)])
    expected = cut_window(tx, TX[:8000], 100, 7000).tx_power
    assert field(message, "tx_power") == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize(("beta", "stride"), [(1.0, 1), (0.65, 2), (0.5, 2), (0.25, 4), (0.1, 10)])
@pytest.mark.parametrize("given_beta", [True, False])
def test_stride_is_the_ceiling_of_one_over_beta(beta, stride, given_beta):
    tx = waveforms.gaussian(20_000, beta, 1)
    (message,), _ = front_end(tx, tx, beta if given_beta else 0, intervals=[(100, 16_000)])
    window = window_from_pmt(message)
    assert window.stride == stride
    assert len(window.examples) == 128
    assert not (np.diff(window.examples) % stride).any()


def test_alpha_is_the_gain_or_falls_back_to_the_power_ratio():
    (message,), _ = front_end(TX, (2 - 1j) * TX, intervals=[(0, 500)])
    assert field(message, "alpha") == pytest.approx(2 - 1j, rel=1e-5)
    ones = np.ones(64, np.complex64)
    orthogonal = 300 * np.resize(np.complex64([1, -1]), 64)
    (message,), _ = front_end(ones, orthogonal, 1.0, intervals=[(0, 64)])
    assert field(message, "alpha") == pytest.approx(300)


def test_intervals_may_overlap_and_their_filters_are_due_at_their_ends():
    messages, tags = front_end(
        TX, TX, intervals=[(500, 100), (10, 1000), (19_990, 10), (19_999, 2)]
    )
    assert spans(messages) == [(500, 100), (10, 1000), (19_990, 10)]
    due = {value: offset for offset, key, value in tags if key == "fdsic_filter_due"}
    assert due == {field(messages[0], "id"): 600, field(messages[1], "id"): 1010}


def test_a_period_begins_when_tx_does():
    tx = np.where(np.arange(20_000) < 1234, 0, TX)
    messages, _ = front_end(tx, tx, period=6000, length=100)
    assert spans(messages) == [(1234, 100), (7234, 100), (13_234, 100), (19_234, 100)]


def test_tags_on_either_stream():
    tags = [tag(300, "calibrate")], [tag(900, "calibrate", pmt.from_long(7)), tag(5, "other")]
    assert spans(front_end(TX, TX, tags=tags, length=50)[0]) == [(300, 50), (900, 7)]


@pytest.mark.parametrize(
    ("message", "expected"),
    [(pmt.PMT_T, [(0, 50)]), ({"start": 70, "length": 9}, [(70, 9)]), ({"length": -1}, [])],
)
def test_messages(message, expected):
    trigger = pmt.to_pmt(message) if isinstance(message, dict) else message
    assert spans(front_end(TX, TX, trigger=trigger, length=50)[0]) == expected


@pytest.mark.parametrize(
    "options",
    [{"intervals": [(-1, 5)]}, {"intervals": [(0, 0)]}, {"length": 1 << 23}, {"period": 5}],
)
def test_limits(options):
    with pytest.raises(ValueError, match=r"calibration|period"):
        fdsic.calibration_capture(**options)
