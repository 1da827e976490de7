"""What is formed from tx: the amplifier's terms, the sent spectra, and the part that is new."""

import numpy as np
import pytest
from fdsic_core.signals import waveforms
from hypothesis import given
from hypothesis import strategies as st
from kernel import probe, reference
from kernel.probe import BINS, END, FRAME, TERMS, TILE
from kernel.scenes import (
    EDGE_WIDTH,
    IN_EDGE,
    NO_IMAGE,
    Stream,
    band_noise,
    error_db,
    generators,
    length,
    modem,
    white,
)

LINEAR = np.eye(TERMS)[0]


def some_weights(rng):
    return LINEAR + 0.03 * white(rng, TERMS)


@given(generators, st.integers(1, TILE), st.floats(-6, 6), st.sampled_from([0, 1e-3, -0.3]))
def test_a_tile_matches_the_reference(rng, count, decades, turn):
    x, weights, window = white(rng, 600), some_weights(rng), rng.random(count)
    first, scale = 40, 10.0**decades
    whole, half, *terms, _ = probe.amplify(
        x / scale, first, window, scale, probe.Image(0.05j, 0.7, turn), weights
    )
    signals = reference.terms(reference.with_image(x, 0.05j, 0.7 + turn * (np.arange(600) - END)))
    signals = signals[:, first : first + count]
    np.testing.assert_allclose([whole, half], reference.phases(signals, weights), 1e-5, 1e-5)
    np.testing.assert_allclose(terms, window * signals, 1e-4, 1e-4)


def test_the_orders_are_orthonormal_for_a_gaussian_tx():
    a = (np.arange(TILE) + 0.5) * 7 / TILE
    root_density = np.sqrt(2 * a * np.exp(-(a**2)) * 7 / TILE)
    formed = probe.amplify(np.pad(a, 16), 16, root_density, 1, NO_IMAGE, LINEAR)
    orders = np.array(formed[2 : 3 + probe.ORDERS], complex)
    np.testing.assert_allclose(orders @ orders.conj().T, np.eye(len(orders)), atol=1e-4)


def test_the_image_term_is_the_derivative_in_the_image():
    rng = np.random.default_rng(1)
    x, weights = white(rng, 600), some_weights(rng) * (np.arange(TERMS) <= probe.ORDERS)

    def change(gain):
        ends = [weights @ reference.terms(reference.with_image(x, g)) for g in (gain, -gain)]
        return (ends[0] - ends[1]) / (2 * gain)

    expected = (change(1e-5) + change(1e-5j)) / 2  # the part that is linear in a complex gain
    actual = probe.amplify(x, 40, np.ones(TILE), 1, NO_IMAGE, weights)[-1]
    assert error_db(actual, expected[40 : 40 + TILE]) < -100


def assert_branches(actual, whole, half):
    main, edge = reference.branches(whole, half, EDGE_WIDTH)
    assert error_db(actual[0], main) < -100
    assert error_db(actual[1][probe.EDGE_BINS], edge[probe.EDGE_BINS]) < -90


@given(generators, st.lists(st.integers(1, FRAME), max_size=4), st.sampled_from([0, 0.01]))
def test_the_sent_spectra_do_not_depend_on_frame_lengths(rng, counts, turn):
    stream, weights = Stream(0.1 * band_noise(rng, length(6), 0.8)), some_weights(rng)
    origin = stream.step().stop
    stream.tx.set_amplifier(weights, probe.Image(0.03, 1, turn))
    for count in counts:
        stream.step(count)
    place = stream.buffer()
    phase = 1 + turn * (np.arange(place.start, place.stop) - origin)
    x = reference.with_image(stream.x[place] * stream.tx.scale(), 0.03, phase)

    main, edge = reference.branches(*reference.phases(reference.terms(x), weights), EDGE_WIDTH)
    sent = stream.tx.sent()
    # The ends of the buffer are beyond the taps' reach, and may hold anything.
    reached = slice(192, BINS - 192)
    assert error_db(*np.fft.ifft([sent[0], main])[:, reached]) < -100
    assert error_db(*np.fft.ifft([sent[1] * IN_EDGE, edge])[:, reached]) < -70


def test_samples_that_are_not_numbers_are_sent_as_zeros():
    x = white(np.random.default_rng(2), length(2))
    damaged, places = x.copy(), [7500, 8000, 8500]
    damaged[places], x[places] = [np.nan, np.inf, 1e30], 0
    streams = Stream(damaged), Stream(x)
    for stream in streams:
        stream.step(), stream.step()
    np.testing.assert_array_equal(streams[0].tx.sent(), streams[1].tx.sent())


@pytest.mark.parametrize("period", [None, 2000])
@pytest.mark.parametrize(("count", "lag"), [(FRAME, 0), (700, 500), (1001, -90)])
def test_the_new_part_matches_the_reference(period, count, lag):
    rng = np.random.default_rng(3)
    stream = Stream(modem(rng, length(10), period) if period else white(rng, length(10)))
    weights, window = some_weights(rng), rng.random(count)
    stream.step()
    stream.tx.set_amplifier(weights, NO_IMAGE)
    for frame in [FRAME] * 7 + [777, count]:
        stream.step(frame)
    assert stream.tx.is_partly_repeated() == bool(period)

    under = slice(END - count - lag, END - lag)
    x = stream.x * stream.tx.scale()
    now = x[stream.buffer()]
    signals = reference.terms(now)[:, under]
    if period:
        then = np.roll(x, period)[stream.buffer()]
        earlier = reference.terms(then)[:, under]
        signals = reference.new_part(signals, earlier, now[under], then[under])
    expected = np.zeros((TERMS, BINS), complex)
    expected[:, under] = window * signals
    assert error_db(stream.tx.new_terms(window, lag)[:TERMS], expected) < -90
    assert_branches(stream.tx.new_part(window, lag), *reference.phases(expected, weights))


def watched(x, bandwidth):
    """The finder, and for each frame of x whether it repeats and what came earlier."""
    finder = probe.Repetition()
    frames = x[: len(x) // FRAME * FRAME].reshape(-1, FRAME)
    repeats, earlier = zip(*(finder.push(frame, bandwidth) for frame in frames), strict=True)
    return finder, np.array(repeats), np.concatenate(earlier)


LONG = length(46)  # for both the first search and the full one


@pytest.mark.parametrize("period", [400, 1500, 4000, 20_000])
def test_a_modem_frame_is_found_beyond_the_reach_of_the_taps(period):
    x = modem(np.random.default_rng(period), LONG, period).astype(np.complex64)
    finder, repeats, earlier = watched(x, 0.65)
    assert repeats[-1] and not finder.nothing_new()
    last = np.arange(len(earlier) - FRAME, len(earlier))
    lags = [lag for lag in range(period, 40_000, period) if (earlier[last] == x[last - lag]).all()]
    assert len(lags) == 1 and lags[0] > probe.TAPS


@pytest.mark.parametrize("bandwidth", np.arange(5, 91, 5) / 100)
def test_flat_noise_has_no_period(bandwidth):
    """The sidelobes of its autocorrelation are evenly spaced, as a frame's peaks are."""
    rng = np.random.default_rng(int(100 * bandwidth))
    finder, repeats, _ = watched(band_noise(rng, LONG, bandwidth), bandwidth)
    assert not repeats.any() and not finder.nothing_new()


@pytest.mark.parametrize("loop", [100, 1000, 2500, 9000])
@pytest.mark.parametrize("frames", [1, 4])
def test_a_loop_is_never_compared_with_an_echo_of_itself(loop, frames):
    once = modem(np.random.default_rng(loop), loop, loop // frames).astype(np.complex64)
    x = np.resize(once, LONG)
    finder, repeats, earlier = watched(x, 0.65)
    assert finder.nothing_new() and finder.loop_length() == loop
    last = np.arange(len(earlier) - FRAME, len(earlier))
    reach = range(-probe.TAPS, probe.TAPS + 1)
    assert not (repeats[-1] and any((earlier[last] == x[last - loop - d]).all() for d in reach))


def test_a_burst_is_compared_with_the_last_that_reached_as_far():
    rng = np.random.default_rng(4)
    x, preamble = np.zeros(length(12), np.complex64), np.exp(2j * np.pi * rng.random(200))
    starts = np.cumsum(rng.integers(2000, 2900, 13))
    for start, size in zip(starts, [1000] * 10 + [1500, 700, 1800], strict=True):
        x[start : start + size] = np.concatenate([preamble, white(rng, size - 200)])
    _, repeats, earlier = watched(x, 1)
    assert repeats[-1]
    long, short, last = (x[start:] for start in starts[-3:])
    expected = np.r_[short[:700], long[700:1500], last[1500:1800]]  # nothing is new beyond them
    np.testing.assert_array_equal(earlier[starts[-1] :][:1800], expected)


@pytest.mark.parametrize(("factor", "bandwidth"), [(7, 1), (7, 0.125), (9, 0.65), (12, 0.25)])
def test_the_length_of_chirped_symbols_is_found(factor, bandwidth):
    finder, *_ = watched(waveforms.lora(LONG, bandwidth, spreading_factor=factor), bandwidth)
    assert 0.5 < finder.chirp_length() * bandwidth / 2**factor < 2


@pytest.mark.parametrize("bandwidth", [0.001, 0.05, 0.65])
def test_no_other_waveform_has_chirped_symbols(bandwidth):
    for name in waveforms.WAVEFORMS.keys() - {"lora"}:
        finder, *_ = watched(waveforms.make(name, 1 << 19, bandwidth)[:LONG], bandwidth)
        assert finder.chirp_length() == 0, name
