import numpy as np
import pytest
from fdsic_core.signals import waveforms
from fdsic_core.signals.impairments import fractional_delay, white_noise
from flowgraphs import Bench, tag, time_tag, wait_until
from gnuradio import blocks, fdsic, gr
from hypothesis import given
from hypothesis import strategies as st

TX = waveforms.gaussian(200_000, 0.65, 1)


def shifted(x, delay, length):
    index = np.arange(length) - delay
    return np.where((index >= 0) & (index < len(x)), x[index % max(len(x), 1)], 0)


def aligned(tx, rx, tx_tags=(), rx_tags=(), chunks=(1 << 20,), tx_ends=True, **options):
    bench = Bench(fdsic.align(**options), tx, rx, tx_tags, rx_tags, chunks, tx_ends)
    bench.run()
    np.testing.assert_array_equal(bench.sinks[1].data, rx)
    return bench.sinks


def delays(sink):
    return [value for _, key, value in sink.tags if key == "fdsic_delay"]


@pytest.mark.parametrize("delay", [0, 1, -1, 137, 20_000, 65_536, -65_536])
def test_finds_a_delay_of_either_sign(delay):
    noise = white_noise(np.random.default_rng(0), 120_000)
    rx = (0.3j * shifted(TX, delay, 120_000) + noise + 2).astype(np.complex64)  # 10 dB under
    tx, _ = aligned(TX, rx)
    assert delays(tx)[-1] == delay
    start = max(delay, 0) + 4096
    np.testing.assert_array_equal(tx.data[start:], shifted(TX, delay, 120_048)[start:])


@given(
    st.integers(-3000, 3000),
    st.integers(1, 4000),
    st.integers(1, 4000),
    st.lists(st.integers(7, 900), min_size=1, max_size=3),
)
def test_a_given_delay_shifts_tx(delay, tx_length, rx_length, chunks):
    tx, _ = aligned(TX[:tx_length], TX[-rx_length:], chunks=chunks, delay=delay)
    np.testing.assert_array_equal(tx.data, shifted(TX[:tx_length], delay, rx_length + 48))


@pytest.mark.parametrize("period", [64, 1000, 4096])
def test_a_periodic_signal_gets_its_shortest_delay(period):
    tx = np.resize(waveforms.gaussian(period, 0.5, 2), 50 * 4096 // period * period)
    assert delays(aligned(tx, fractional_delay(tx, 37.4).astype(np.complex64))[0]) == [37]


@pytest.mark.parametrize(
    ("tx", "rx", "reason"),
    [
        (TX, waveforms.gaussian(100_000, 0.65, 2), "does not correlate"),
        (waveforms.gaussian(99_999, 0.02, 1), waveforms.gaussian(99_999, 0.02, 2), "not correlate"),
        (0 * TX, TX, "tx is silent"),
        (TX, 0 * TX + 1, "rx is silent"),
        (TX[:20], TX[:20], "too short"),
    ],
)
def test_says_why_there_is_no_delay(tx, rx, reason):
    out, _ = aligned(tx, rx)
    assert reason in delays(out)[-1]
    assert not out.data.any()


@given(st.lists(st.tuples(st.integers(1, 5000), st.integers(0, 20_000)), max_size=4))
def test_tagged_losses_realign_on_the_exact_sample(runs):
    kept, tags, time = [], [], 0
    for length, lost in [*runs, (500, 0)]:
        tags.append(time_tag(len(kept), "rx_time", time))
        kept += range(time, time + length)
        time += length + lost
    rx = shifted(TX, 9, time)[kept]
    tx, out = aligned(TX, rx, rx_tags=tags, delay=9)
    np.testing.assert_array_equal(tx.data[:-48], rx)
    assert [offset for offset, *_ in out.tags] == [t.offset for t in tags]


@pytest.mark.parametrize("slip", [5808, -300, 4])
def test_an_untagged_slip_is_found(slip):
    rx = np.concatenate([shifted(TX, 137, 50_000), shifted(TX, 137 - slip, 150_000)[50_000:]])
    tx, _ = aligned(TX, rx)
    assert delays(tx) == [137, 137 - slip]
    np.testing.assert_array_equal(tx.data[100_000:-48], rx[100_000:])


@pytest.mark.parametrize("tx_ends", [True, False])
def test_timed_bursts_are_placed_and_rx_keeps_flowing(tx_ends):
    air, tags = np.zeros(400_000, np.complex64), []
    for i, start in enumerate([100, 30_000, 35_000, 250_000]):
        air[start : start + 5000] = TX[5000 * i : 5000 * (i + 1)]
        tags += [tag(5000 * i, "tx_sob"), time_tag(5000 * i, "tx_time", start)]
        tags += [tag(5000 * i + 4999, "tx_eob")]
    rx = shifted(air, 50, len(air))
    tx, _ = aligned(TX[:20_000], rx, tags, [time_tag(0, "rx_time", 0)], tx_ends=tx_ends)
    np.testing.assert_array_equal(tx.data[:-48], rx)
    assert [at for at, key, _ in tx.tags if key == "tx_sob"] == [150, 30_050, 35_050, 250_050]


def test_a_later_stamp_does_not_count_an_untagged_loss_twice():
    kept = np.r_[:40_000, 45_808:150_000, 150_363:190_000]
    tags = [time_tag(0, "rx_time", 0), time_tag(150_000 - 5808, "rx_time", 150_363)]
    rx = shifted(TX, 9, 190_000)[kept]
    tx, _ = aligned(TX, rx, rx_tags=tags)
    assert delays(tx) == [9, 9 - 5808, 9]
    np.testing.assert_array_equal(tx.data[100_000:-48], rx[100_000:])


@pytest.mark.parametrize("delay", [900_000, -900_000])
def test_live_streams_that_started_far_apart(delay):
    air = waveforms.gaussian(1 << 22, 0.65, 7)
    tx, rx = air[max(delay, 0) :], air[max(-delay, 0) :]
    bench = Bench(fdsic.align(), tx[:1], rx[:1], rx_tags=[time_tag(0, "rx_time", 0)], tx_ends=False)
    sending, receiving = bench.sources
    receiving.ends = False
    for source in bench.sources:  # rx's head start, if it came slowly, would mean that tx is idle
        source.set_min_output_buffer(0, 1 << 21)
    bench.top.start()
    try:
        for now in range(1 << 20, 1 << 22, 1 << 16):  # a radio's pace, with tx 200,000 ahead
            sending.samples = tx[: now + 200_000 - max(delay, 0)]
            receiving.samples = rx[: now - max(-delay, 0)]
            wait_until(lambda: all(s.position == len(s.samples) for s in bench.sources))
            if delay in delays(bench.sinks[0]):
                break
    finally:
        bench.top.stop()
        bench.top.wait()
    assert delays(bench.sinks[0])[-1] == delay


def test_a_slip_is_found_when_checks_fall_between_frames():
    tx = TX * ((np.arange(len(TX)) + 500) % 8192 >= 2048)
    assert delays(aligned(tx, np.delete(tx, slice(60_000, 60_363)))[0]) == [0, -363]


def test_a_remote_burst_does_not_move_a_given_delay():
    rx = fractional_delay(TX, 9.8).astype(np.complex64)
    rx[70_000:140_000] += 1.5 * white_noise(np.random.default_rng(0), 70_000)
    assert delays(aligned(TX, rx, delay=9)[0]) == [9]


def test_the_first_burst_after_a_long_dither_is_aligned_from_its_start():
    tx = np.concatenate([1e-4 * waveforms.gaussian(700_000, 0.65, 3), TX[:30_000]])
    rx = shifted(tx, 137, len(tx)) + 0.003 * white_noise(np.random.default_rng(0), len(tx))
    out, _ = aligned(tx, rx.astype(np.complex64))
    np.testing.assert_array_equal(out.data[700_137:730_000], tx[700_000:729_863])


def test_stamps_that_show_no_loss_do_not_shorten_the_search():
    tags = [time_tag(n, "rx_time", n) for n in range(0, 5000, 50)]
    assert delays(aligned(TX, shifted(TX, 9, 5000), rx_tags=tags)[0]) == [9]


@pytest.mark.parametrize("length", [60_000, 66_520, 80_000])
def test_ends_with_the_blocks_after_it(length):
    top, block, sink = gr.top_block(), fdsic.align(delay=0), blocks.vector_sink_c()
    for port, end in enumerate((blocks.null_sink(8), sink)):
        top.connect(blocks.vector_source_c(TX[:length]), (block, port), blocks.head(8, 1000), end)
    top.run()
    assert len(sink.data()) == 1000


def test_a_clock_that_is_set_is_not_a_loss():
    tags = [time_tag(0, "rx_time", 5e6), time_tag(900, "rx_time", 0), tag(950, "rx_time")]
    tags.append(time_tag(1000, "rx_time", 1e12))
    tx, _ = aligned(TX, TX[:2000], rx_tags=tags, delay=0)
    np.testing.assert_array_equal(tx.data, TX[:2048])


@pytest.mark.parametrize("options", [{"max_delay": 0}, {"max_delay": 1 << 22}, {"samp_rate": 0}])
def test_limits(options):
    with pytest.raises(ValueError, match="must be"):
        fdsic.align(**options)
