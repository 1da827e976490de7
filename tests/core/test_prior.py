"""The shipped model on one window of a simulated link: depth, bad windows, caution."""

import contextlib
import ctypes
import dataclasses
import tracemalloc

import numpy as np
import pytest
from fdsic_core.filters.filter import NoFilterError
from fdsic_core.filters.shape import DEFAULT_SHAPE
from fdsic_core.filters.window import cut_window
from fdsic_core.link import Link, power_db, simulate
from fdsic_core.prior import screening
from fdsic_core.signals import waveforms
from fdsic_core.signals.impairments import clip, white_noise
from hypothesis import given
from hypothesis import strategies as st
from prior_links import DELAY, depth, fit, fit_short, fresh, left_db, link

MARGIN = DEFAULT_SHAPE.margin


@pytest.mark.parametrize(("length", "least"), [(8, 31.2), (32, 43.3), (128, 45), (2048, 48.2)])
def test_more_samples_cancel_deeper(length, least):
    tx, rx, _ = link()
    assert np.median([depth(fit(tx, rx, s, length), tx, rx) for s in (500, 5000, 9000)]) > least


@pytest.mark.parametrize("settings", [{}, {"bandwidth": 0.04}, {"interference_db": 90}], ids=str)
def test_the_prior_gives_way_to_data(settings):
    tx, rx, _ = link(**settings)
    features = DEFAULT_SHAPE.features(tx[: 12_000 + 2 * MARGIN].astype(complex) / tx.std())
    best = np.linalg.lstsq(features, rx[MARGIN:][:12_000], rcond=1e-5)[0]
    fitted = fit(tx, rx, MARGIN, 12_000)
    plain = dataclasses.replace(fitted, coefficients=best, tx_power=tx.var())
    assert depth(fitted, tx, rx) > min(depth(plain, tx, rx) - 0.5, 65)


def test_the_prior_gives_way_to_a_radio_unlike_any_in_training():
    tx = waveforms.gaussian(40_000, 0.6)
    rx = np.roll(tx, -25) + 0.003 * waveforms.gaussian(40_000, 1.0, seed=1)
    assert depth(fit(tx, rx, 100, 2048), tx, rx) > 49.7


@pytest.mark.parametrize(
    ("tx", "least"), [(waveforms.tone(40_000, 0.1), 61.3), (waveforms.gaussian(40_000, 0.04), 78)]
)
def test_no_noise_at_all(tx, least):
    assert depth(fit(tx, 0.3j * tx, 100, 20_000), tx, 0.3j * tx) > least


@given(st.floats(-4, 4.6), st.floats(-4, 4.6), st.sampled_from([16, 200, 1500]))
def test_scale_does_not_matter(tx_exponent, rx_exponent, length):
    tx, rx, _ = link()
    scaled = tx * 10**tx_exponent, rx * 10**rx_exponent
    expected = depth(fit(tx, rx, 700, length), tx, rx)
    assert depth(fit(*scaled, 700, length), *scaled) == pytest.approx(expected, abs=0.02)


def test_the_same_window_gives_the_same_filter():
    tx, rx, _ = link()
    assert np.array_equal(*(fit(tx, rx, 700, 3000).predict(tx[:2000]) for _ in range(2)))


def test_the_heaps_layout_does_not_change_what_is_inferred():
    """Before 2.0.2, numpy rounds a strided complex operand by where its result is allocated."""
    for start in range(500, 20_000, 1000):
        window = cut_window(*link()[:2], start, 8196)
        # With the heap's holes filled, the next array of about this size lies just behind rx.
        clutter = [np.empty(6000, np.uint8) for _ in range(8000)]
        crowded = dataclasses.replace(window, rx=window.rx.copy())
        units = {
            screening.screen(DEFAULT_SHAPE, w, window.tx_power).unit for w in (crowded, window)
        }
        assert len(units) == 1
        del clutter


def spoil_with_nans(tx, rx):
    rx[1000::97], tx[1200], rx[1300] = np.nan, np.inf, np.inf


def spoil_with_impulses(tx, rx):
    rx[1010::211] += 1
    rx[1100] = 1e30


def spoil_with_a_dropout(tx, rx):
    rx[1100:1200] = 0


def spoil_with_remote_bursts(tx, rx):
    on = np.arange(len(rx)) % 400 < 150
    rx += 0.03 * on * waveforms.gaussian(len(rx), 0.5, seed=9)


def spoil_with_clipping(tx, rx):
    rx[:] = clip(rx, 0.19)


def spoil_by_cutting_tx(tx, rx):
    tx[:1100] = 0


@pytest.mark.parametrize("length", [700, 6000])
@pytest.mark.parametrize(
    "spoil",
    [
        spoil_with_nans,
        spoil_with_impulses,
        spoil_with_a_dropout,
        spoil_with_remote_bursts,
        spoil_with_clipping,
        spoil_by_cutting_tx,
    ],
)
def test_bad_samples_do_not_spoil_the_fit(spoil, length):
    tx, rx, _ = link()
    bad = tx.copy(), rx.copy()
    spoil(*bad)
    assert depth(fit(*bad, 1000, length), tx, rx) > depth(fit(tx, rx, 1000, length), tx, rx) - 0.5


@pytest.mark.parametrize("lost", [slice(0, 66_000), slice(65_000, None), slice(60_000, 135_000)])
def test_a_loss_that_empties_whole_runs_of_a_window_prints_nothing(lost, capfd):
    tx, rx, _ = link(140_000)
    gapped = rx.copy()
    gapped[lost] = np.nan
    assert depth(fit(tx, gapped, 100, 139_000), tx, rx) > 48.6
    ctypes.CDLL(None).fflush(None)  # BLAS complains through C's buffered stdout
    assert capfd.readouterr() == ("", "")


def test_one_impulse_does_not_spoil_a_short_window():
    tx, rx, _ = link()
    struck = rx.copy()
    struck[1030] += 3
    assert depth(fit(tx, struck, 1000, 64), tx, rx) > 44.3


@pytest.mark.parametrize(("length", "least"), [(64, 44.5), (4000, 48.4)])
def test_a_receiver_dc_far_above_the_signal(length, least):
    tx, rx, _ = link()
    assert left_db(fit(tx, rx + 3j, 1000, length), tx, rx + 3j) < power_db(rx) - least


@pytest.mark.parametrize(("offset", "least"), [(-3, 47.5), (4, 45)])
def test_a_delay_that_is_a_little_off(offset, least):
    tx, rx, _ = link()
    rx = np.roll(rx, offset)
    assert depth(fit(tx, rx, 1000, 2048), tx, rx) > least


def test_a_turning_phase_is_referred_to_the_end_of_the_window():
    tx, rx, _ = link()
    turn = np.exp(2j * np.pi * 500 / 25e6 * (np.arange(len(rx)) - 33_000))
    assert depth(fit(tx, rx * turn + 0.02, 1000, 32_000), tx, rx + 0.02) > 48.5


@pytest.mark.parametrize(
    "tx", [waveforms.tone(40_000, 0.11), waveforms.multitone(40_000, period=16)]
)
def test_periodic_signals(tx):
    made = simulate(Link(), tx=0.15 * tx)
    tx, rx = made.tx[:-DELAY], made.rx[DELAY:]
    assert depth(fit(tx, rx, 1000, 4096), tx, rx) > 49.4


def test_a_remote_signal_louder_than_the_interference():
    tx, rx, interference = link(remote_db=55)
    assert depth(fit(tx, rx, 200, 32_000), tx, interference) > 29.2


@pytest.mark.parametrize("length", [32, 512, 8192])
def test_nothing_to_learn_is_refused_in_words(length):
    tx, rx, _ = link()
    unrelated = 0.1 * waveforms.gaussian(len(rx), 0.65, seed=5)
    cases = [
        (0 * tx, rx, "tx is silent"),
        (tx, 0 * rx, "rx is silent"),
        (tx, 0 * rx + 1, "rx is constant"),
        (tx, np.nan * rx, "not finite"),
        (tx, unrelated, "unrelated"),
    ]
    for sent, received, reason in cases:
        with pytest.raises(NoFilterError, match=reason):
            fit(sent, received, 1000, length)


@pytest.mark.parametrize(
    ("length", "given_filters", "worst", "median"),
    [(2, 18, 3.6, 14.2), (3, 41, 11.6, 21.4), (4, 50, 12.8, 22.8), (7, 50, 22.3, 27.3)],
)
def test_a_few_samples_give_a_filter_that_helps_or_none(length, given_filters, worst, median):
    tx, rx, _ = link()
    depths = []
    for start in range(100, 30_000, 600):
        with contextlib.suppress(NoFilterError):
            depths.append(depth(fit(tx, rx, start, length), tx, rx))
    assert len(depths) >= given_filters
    assert min(depths) > worst
    assert np.median(depths) > median


def test_a_filter_that_helps_is_given_under_a_louder_remote_signal():
    tx, rx, interference = link(remote_db=55)
    depths = []
    for start in range(100, 30_000, 1000):
        with contextlib.suppress(NoFilterError):
            depths.append(depth(fit(tx, rx, start, 256), tx, interference))
    assert len(depths) == 30
    assert min(depths) > 8.2


def test_one_sample_is_refused():
    with pytest.raises(NoFilterError, match="too short"):
        fit(*link()[:2], 100, 1)


@pytest.mark.parametrize(
    ("gap", "leakage", "starts_on"),
    [(0, 0, True), (1e-4, 0, False), (1e-3, 3, False), (0.03, 0, False)],
)
def test_a_short_calibration_anywhere_in_a_bursty_signal_is_never_louder(gap, leakage, starts_on):
    n = 4000
    idle = gap * (white_noise(np.random.default_rng(3), n) + leakage)
    on = (np.arange(n) // 400 % 2 == 0) == starts_on
    made = simulate(Link(interference_db=40), tx=0.15 * np.where(on, waveforms.ofdm(n, 0.8), idle))
    tx, rx = made.tx[:-DELAY], made.rx[DELAY:] + 0.003
    depths = []
    for start in [*range(0, 340, 20), *range(340, 420, 3), *range(750, 820, 3)]:
        try:
            depths.append(depth(fit(tx, rx, start, 32), tx, rx, slice(1000, 3700)))
        except NoFilterError:
            continue
    assert len(depths) >= 30
    assert min(depths) > 6


@pytest.mark.parametrize("length", [16, 64, 256, 4096])
@pytest.mark.parametrize("settings", [{}, {"remote_db": 25}, {"bandwidth": 0.2}], ids=str)
def test_the_predicted_residual_is_honest(settings, length):
    # A known weakness: a short window of a narrow signal misses the peaks that dominate later.
    tolerance_db = 4.5 if "bandwidth" in settings and length in (64, 256) else 1.5
    tx, rx, _ = link(**settings)
    filters = [fit(tx, rx, start, length) for start in range(500, 30_000, 3000)]
    predicted = np.mean([fitted.predicted_residual for fitted in filters])
    measured = np.mean([10 ** (left_db(fitted, tx, rx) / 10) for fitted in filters])
    assert abs(10 * np.log10(predicted / measured)) < tolerance_db
    assert all(fitted.expected_error <= fitted.predicted_residual for fitted in filters)


def test_the_modulators_image_goes_into_the_basis_and_the_receivers_does_not():
    tx, rx, interference = link()
    fitted = fit_short(tx, rx, 1000, 8000)
    assert 20 * np.log10(abs(fitted.image)) == pytest.approx(-34, abs=1)
    assert depth(fitted, tx, interference) > 55.5
    tx, rx, _ = link(image_db=-90)
    assert fit_short(tx, rx + 0.03 * rx.conj(), 1000, 8000).image == 0


def test_a_long_window_takes_little_memory():
    tx, rx, _ = link()
    window = cut_window(*(np.tile(v[200:], 27) for v in (tx, rx)), 100, 1 << 20)
    tracemalloc.start()
    fitted = fresh().calibrate(window)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 60e6
    assert depth(fitted, tx, rx) > 48.5
