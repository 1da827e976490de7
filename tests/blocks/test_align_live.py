"""rx flows whatever tx does."""

import numpy as np
import pmt
import pytest
from fdsic_core.link import Link, simulate
from fdsic_core.signals import impairments, waveforms
from flowgraphs import Bench, Sink, Source, power_db, tag, time_tag, wait_until
from gnuradio import blocks, fdsic, gr
from packets import START, told

RATE = 1e6
PACKET = 0.15 * waveforms.gaussian(1600, 0.65, 1)
LENGTH = [tag(0, "packet_len", pmt.from_long(1600))]


def noise(samples):
    return (3e-4 * impairments.white_noise(np.random.default_rng(0), samples)).astype(np.complex64)


def count(sink):
    return sum(map(len, sink.chunks))


@pytest.mark.parametrize(
    ("sent", "tags", "stamped"),
    [(0, [], True), (0, [], False), (1600, LENGTH, True), (1600, [], True)],
    ids=["never started", "no stamps", "one packet", "no tags"],
)
def test_the_output_keeps_up_with_rx_while_tx_is_idle(sent, tags, stamped):
    rx = noise(700_000)
    rx[300_000 : 300_000 + sent] += PACKET[:sent]
    top, block = gr.top_block(), fdsic.align(samp_rate=RATE)
    tx_source = Source(PACKET[:sent], tags, ends=False)
    rx_source = Source(rx, [time_tag(0, "rx_time", 0)] * stamped, ends=False)
    sinks = Sink(), Sink()
    top.connect(tx_source, (block, 0), sinks[0])
    top.connect(rx_source, blocks.throttle(8, RATE), (block, 1), sinks[1])
    top.start()
    try:
        wait_until(lambda: count(sinks[1]) >= len(rx) - 8192 - 64)
    finally:
        top.stop()
        top.wait()
    if tags:
        np.testing.assert_array_equal(sinks[0].data[300_000:301_600], PACKET)
    elif not sent:
        assert told(sinks[0])[-1] == "tx is silent"


def test_a_packet_after_a_long_silence_is_found():
    tx = np.concatenate([PACKET, PACKET[::-1]])
    rx = noise(500_000)
    rx[1000:2600] += tx[:1600]
    rx[400_000:401_600] += tx[1600:]
    tags = [*LENGTH, tag(1600, "packet_len", pmt.from_long(1600))]
    bench = Bench(fdsic.align(), tx[:1600], rx[:300_000], tags, START, tx_ends=False)
    sending, receiving = bench.sources
    receiving.ends = False
    bench.top.start()
    try:
        wait_until(lambda: count(bench.sinks[1]) > 290_000)
        sending.samples = tx
        wait_until(lambda: sending.nitems_written(0) == len(tx))
        receiving.samples = rx
        wait_until(lambda: count(bench.sinks[1]) > 490_000)
    finally:
        bench.top.stop()
        bench.top.wait()
    np.testing.assert_array_equal(bench.sinks[0].data[400_000:401_600], tx[1600:])


@pytest.mark.parametrize("rx_tags", [START, []], ids=["stamped", "unstamped"])
def test_a_relay_that_sends_our_own_output(rx_tags):
    loop, total = 20_000, 220_000
    heard = simulate(Link(remote_db=52), tx=np.zeros(total, np.complex64))
    tx, rx = np.zeros(total + loop, np.complex64), heard.rx.copy()
    bench = Bench(fdsic.canceller(), tx[:0], rx[:0], rx_tags=rx_tags, tx_ends=False)
    sending, receiving = bench.sources
    receiving.ends = False
    done = 0

    def relay():
        nonlocal done
        out = bench.sinks[0].data
        tx[loop : loop + len(out)] = out
        end = min(loop + len(out), total)
        first = max(done, 137)
        rx[first:end] += 0.7j * tx[first - 137 : end - 137]
        done, sending.samples, receiving.samples = end, tx[: loop + len(out)], rx[:end]
        return len(out) > total - loop

    bench.top.start()
    try:
        wait_until(relay)
    finally:
        bench.top.stop()
        bench.top.wait()
    late = slice(150_000, 200_000)
    assert bench.block.status()["delay"] == 137
    assert power_db(bench.sinks[0].data[late] - heard.rx[late]) < power_db(0.7 * tx[late]) - 30
