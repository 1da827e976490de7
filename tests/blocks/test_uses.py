"""Radar, sensing, decoded signals and a tuned-away rx, in the object and in the block."""

import dataclasses

import numpy as np
import pmt
import pytest
from fdsic_core import Canceller, cancel
from fdsic_core.channel import LAGS, as_channels, delay_doppler
from fdsic_core.errors import InputError
from fdsic_core.link import SCENES, Echo, Link, noise_rise_db, simulate
from flowgraphs import Sink, Source, power_db
from gnuradio import blocks, fdsic, gr

LENGTH = 1 << 19
SETTLED = slice(LENGTH // 2, -4096)
CLUTTER = tuple(echo for echo in SCENES["street"] if not echo.doppler_hz)


def watched(target, length=LENGTH, **fields):
    """The clutter alone, and what the target adds to it."""
    link = Link(echoes=CLUTTER, bits=None, **fields)
    both = simulate(dataclasses.replace(link, echoes=(*CLUTTER, target)), length)
    still = simulate(link, length)
    return still, both.interference - still.interference


def remote_station(link, offset_hz, **fields):
    """40 dB above the noise, from a linear transmitter."""
    levels = {"rx_rms": 100 * link.noise_power**0.5, "saturation": 10, "image_db": None}
    air = Link(link.rate_hz, seed=5, delay=411.6, frequency_offset_hz=offset_hz, **levels, **fields)
    return simulate(air, LENGTH)


@pytest.mark.parametrize(
    ("target", "fields"),
    [
        (Echo(31.4, -40, 0, 80), {"rate_hz": 2e6}),
        (Echo(500.4, -40, 0, -80), {"rate_hz": 2e6, "bandwidth": 0.1}),
        (Echo(90.1, -40, 0, 30), {"rate_hz": 250e3, "waveform": "ofdm", "rx_channels": 2}),
    ],
)
def test_keep_moving_leaves_the_target_and_removes_the_clutter(target, fields):
    still, echo = watched(target, **fields)
    out = cancel(still.tx, still.rx + echo, fields["rate_hz"], keep_moving=True)
    assert noise_rise_db(out - echo, still, SETTLED) < 0.5


@pytest.mark.parametrize(("lag", "loss_db"), [(0, 6.6), (1, 1.5)])
def test_a_target_in_the_direct_paths_cell_loses_some_level(lag, loss_db):
    still, echo = watched(Echo(lag, -40, 0, 80), rate_hz=2e6)
    out = cancel(still.tx, still.rx + echo, 2e6, keep_moving=True) - still.noise
    kept = np.vdot(echo[SETTLED], out[SETTLED]) / np.vdot(echo[SETTLED], echo[SETTLED])
    assert -20 * np.log10(abs(kept)) < loss_db + 0.5


def test_by_default_the_target_is_erased():
    still, echo = watched(Echo(31.4, -40, 0, 80), rate_hz=2e6)
    assert noise_rise_db(cancel(still.tx, still.rx + echo, 2e6), still, SETTLED) < 0.5


@pytest.mark.parametrize(
    ("target", "error_db"), [(Echo(31.4, -20, 0, 80), -23), (Echo(31.4, -20, 0, 0.5), -1.5)]
)
def test_strong_and_slow_targets_leak_into_the_mean(target, error_db):
    still, echo = watched(target, rate_hz=LENGTH)
    error = cancel(still.tx, still.rx + echo, LENGTH, keep_moving=True) - echo - still.noise
    assert power_db(error[SETTLED]) - power_db(echo) == pytest.approx(error_db, abs=0.5)


@pytest.mark.parametrize(
    ("place", "offset_hz", "channels"), [(1, 1500, 1), (0, -20e3, 1), (2, 1500, 2)]
)
def test_a_kept_tx_is_left_in_and_is_no_noise_to_the_tracker(place, offset_hz, channels):
    link = Link(scene="room", tx_channels=channels, rx_channels=channels)
    heard, remote = simulate(link, LENGTH), remote_station(link, offset_hz, rx_channels=channels)
    tx = np.insert(np.atleast_2d(heard.tx), place, remote.tx, axis=0)
    out = cancel(tx, heard.rx + remote.interference, keep_tx=[place])
    assert noise_rise_db(out - remote.interference, heard, SETTLED) < 0.5


def test_a_kept_tx_with_a_distant_carrier_needs_only_its_delay():
    link = Link(1e6)
    heard, remote = simulate(link, LENGTH), remote_station(link, 5000)
    rx = heard.rx + remote.interference
    out = cancel([heard.tx, remote.tx], rx, 1e6, keep_tx=[1], delay=[None, 411])
    assert noise_rise_db(out - remote.interference, heard, SETTLED) < 0.5


@pytest.mark.parametrize(
    ("offset_hz", "fields"),
    [
        (100e3, {"rx_dc_db": 30}),
        (-3e6, {"bandwidth": 0.3, "scene": "room"}),
        (200e3, {"rate_hz": 1e6, "bandwidth": 0.3}),
        (1e6, {"tx_channels": 2, "rx_channels": 2}),
        (1e6, {"tx_duty": 0.3}),
    ],
)
def test_a_tuned_away_rx_is_cancelled(offset_hz, fields):
    link = Link(frequency_offset_hz=-offset_hz, **fields)
    heard = simulate(link, LENGTH)
    out = cancel(heard.tx, heard.rx, link.rate_hz, rx_offset_hz=offset_hz)
    assert noise_rise_db(out, heard, SETTLED) < 0.5


@pytest.mark.parametrize(
    ("fields", "options"),
    [
        ({"scene": "street"}, {}),
        ({"tx_channels": 2, "rx_channels": 3}, {}),
        ({"clock_offset_ppm": 20}, {}),
        ({}, {"track": False}),
        ({}, {"keep_moving": True}),
        ({"frequency_offset_hz": -1e6}, {"rx_offset_hz": 1e6}),
    ],
)
def test_the_taps_have_the_stated_lags_scale_and_phase(fields, options):
    link = Link(saturation=100, image_db=None, **fields)
    heard = simulate(link, LENGTH // 2)
    channels = {"tx_channels": link.tx_channels, "rx_channels": link.rx_channels}
    canceller = Canceller(channel_rate_hz=7000, **channels, **options)
    canceller.flush(heard.tx, heard.rx)
    sample, delays, taps = (rows[10:-1] for rows in canceller.take_channels())
    assert np.ptp(np.diff(sample)) <= 1 and len(canceller.take_channels().taps) == 0

    cycles = options.get("rx_offset_hz", 0) / link.rate_hz * np.arange(LENGTH // 2)
    tx = np.atleast_2d(heard.tx) * np.exp(-2j * np.pi * cycles)
    index = (sample[:, None] - delays.astype(int))[..., None] - LAGS
    made = np.einsum("tjak,tak->jt", taps, tx[np.arange(len(tx))[:, None], index])
    true = np.atleast_2d(heard.interference)[:, sample]
    assert power_db(made - true) < power_db(true) - 42


def test_the_taps_are_continuous_across_refreshes():
    heard = simulate(Link(), LENGTH)
    intervals = [(200_000, 2048), (400_000, 512)]
    canceller = Canceller(calibrate=intervals, channel_rate_hz=10e3)
    canceller.process(heard.tx[:300_000], heard.rx[:300_000])
    canceller.recalibrate()
    canceller.flush(heard.tx[300_000:], heard.rx[300_000:])
    taps = canceller.take_channels().taps[20:, 0, 0]
    steps = np.linalg.norm(np.diff(taps, axis=0), axis=1) / np.linalg.norm(taps[0])
    assert canceller.status()["filters"] >= 3
    assert 20 * np.log10(steps.max()) < -70


def test_the_taps_show_breathing():
    heard = simulate(Link(100e3), LENGTH)
    chest = np.exp(0.6j * np.sin(2 * np.pi * 0.4 * np.arange(LENGTH) / 100e3))
    canceller = Canceller(100e3, channel_rate_hz=20)
    canceller.flush(heard.tx, heard.rx + 0.03 * np.roll(heard.interference, 6) * chest)
    sample, _, taps = (rows[10:] for rows in canceller.take_channels())
    assert abs(np.corrcoef(taps[:, 0, 0, LAGS == 6].T, chest[sample])[0, 1]) > 0.98


def test_delay_against_doppler_finds_an_echo_beside_a_strong_one():
    band = 0.6 * np.sinc(0.6 * (LAGS - np.array([[0.3], [54]])))
    taps = band[0] + 0.003 * band[1] * np.exp(-2j * np.pi * 125 / 500 * np.arange(256))[:, None]
    doppler_hz, power = delay_doppler(taps, 500)
    moving = power * (abs(doppler_hz) > 10)[:, None]
    row, column = np.unravel_index(moving.argmax(), moving.shape)
    assert (doppler_hz[row], LAGS[column]) == (-125, 54)
    assert 10 * np.log10(moving.max() / power.max()) == pytest.approx(-50.4, abs=0.5)


@pytest.mark.parametrize(
    "options", [{"keep_moving": True}, {"keep_tx": [0]}, {"rx_offset_hz": 1e5}]
)
def test_the_block_gives_the_objects_output_and_taps(options):
    channels = {"tx_channels": 2, "rx_channels": 2}
    heard = simulate(Link(frequency_offset_hz=-options.get("rx_offset_hz", 0), **channels), 100_000)
    options = options | channels | {"channel_rate_hz": 2000}
    graph, block, store = gr.top_block(), fdsic.canceller(**options), blocks.message_debug()
    sources, sinks = [Source(row) for row in (*heard.tx, *heard.rx)], [Sink(), Sink()]
    for port, source in enumerate(sources):
        graph.connect(source, (block, port))
    for port, sink in enumerate(sinks):
        graph.connect((block, port), sink)
    graph.msg_connect(block, "channel", store, "store")
    graph.run()

    canceller = Canceller(**options)
    assert np.array_equal([sink.data for sink in sinks], canceller.flush(heard.tx, heard.rx))
    assert block.channel().shape == (2, 2, len(LAGS)) and block.channel().any()
    assert np.array_equal(block.channel(), canceller.channel())
    messages = [pmt.to_python(store.get_message(i)) for i in range(store.num_messages())]
    assert [message["receiver"] for message in messages] == [0, 1] * 8
    np.testing.assert_equal(as_channels(messages, 2, 2), canceller.take_channels())


def test_there_are_no_taps_before_any_samples():
    canceller = Canceller(channel_rate_hz=100)
    assert canceller.channel().shape == (1, 1, 640) and not canceller.channel().any()
    assert canceller.take_channels().taps.shape == (0, 1, 1, 640)


@pytest.mark.parametrize("make", [Canceller, fdsic.canceller])
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"keep_tx": [1]}, "numbered from 0 to 0"),
        ({"keep_tx": [-1]}, "keep_tx lists"),
        ({"keep_tx": True}, "keep_tx lists"),
        ({"keep_tx": "0"}, "keep_tx lists"),
        ({"rx_offset_hz": 25e6}, "less than the sample rate"),
        ({"rx_offset_hz": float("nan")}, "rx_offset_hz"),
        ({"rx_offset_hz": "1M"}, "number of Hz"),
        ({"channel_rate_hz": -1}, "1/256 of the sample rate"),
        ({"channel_rate_hz": 1e6}, "1/256 of the sample rate"),
    ],
)
def test_bad_values_are_named(make, options, message):
    with pytest.raises(InputError, match=message):
        make(**options)


def test_one_call_has_nowhere_to_put_the_taps():
    with pytest.raises(InputError, match="use a Canceller"):
        cancel(np.ones(10), np.ones(10), channel_rate_hz=100)
