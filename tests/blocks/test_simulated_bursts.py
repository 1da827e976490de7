"""The simulated radio's bursts and restarts, and its receiver while tx is idle."""

import queue

import numpy as np
import pmt
import pytest
from fdsic_core.link import BLOCK, Link, power_db, simulate
from fdsic_core.link.device import Device, Fault
from fdsic_core.signals.impairments import fractional_delay
from flowgraphs import Sink, Source
from gnuradio import blocks, fdsic, gr
from radio_rig import burst_tags, run_radio, tag, wait_for

PLAIN = {"image_db": None, "saturation": 1e3, "echoes": (), "interference_db": 100.0}
LINK = Link(delay=0.0, phase_rad=0.0, **PLAIN)
GAIN = LINK.rx_rms / LINK.tx_rms
# Each packet fades in and out, so that it stays within the converters' band.
PACKETS = LINK.transmit_signal(8000).reshape(8, -1) * np.hanning(1000).astype(np.float32)


def locate(packet, rx):
    """The quarter sample at which it arrives, and its phase."""
    padded = np.pad(packet, (0, len(rx) - len(packet)))
    cross = np.fft.fft(rx) * np.fft.fft(padded).conj()
    cross = np.insert(cross, len(rx) // 2, np.zeros(3 * len(rx)))
    match = np.fft.ifft(cross)
    at = np.abs(match).argmax()
    turn = match[at] / abs(match[at])
    expected = GAIN * turn * fractional_delay(padded, at / 4)
    span = slice(at // 4, at // 4 + len(packet))
    assert power_db((rx - expected)[span]) - power_db(rx[span]) < -60
    return at / 4, turn


def length_tags(offsets):
    return [tag(offset, "packet_len", pmt.from_long(1000)) for offset in offsets]


@pytest.mark.parametrize("length_tag", ["", "packet_len"])
def test_untimed_bursts_air_after_gaps_on_any_tick(length_tag):
    tags = [t for t in burst_tags([(0, 1000)] * 8) if str(t.key) != "tx_time"]
    tags = length_tags(range(0, 8000, 1000)) if length_tag else tags
    options = {"link": LINK, "length_tag": length_tag, "burst_gap": (300, 900)}
    run = run_radio(PACKETS.ravel(), tags, **options)
    starts, turns = np.transpose([locate(packet, run.rx) for packet in PACKETS])
    assert starts[0] == 0
    assert 1299 <= np.diff(starts.real).min() < np.diff(starts.real).max() <= 1901
    assert len(set(starts.real % 1)) > 2
    np.testing.assert_allclose(turns, 1, atol=1e-3)
    assert [event for event, _ in run.events] == ["burst_ack"] * 8
    np.testing.assert_array_equal(run_radio(PACKETS.ravel(), tags, lead=0, **options).rx, run.rx)


def test_a_length_tag_drops_what_it_does_not_cover_and_overrides_eob():
    tx = np.r_[PACKETS[7, :500], PACKETS[0], PACKETS[7, 500:], PACKETS[1]]
    tags = [*length_tags([500, 2000]), tag(900, "tx_eob", pmt.PMT_T)]
    tags.append(tag(1600, "packet_len", pmt.intern("long")))
    run = run_radio(tx, tags, link=LINK, length_tag="packet_len", burst_gap=(0, 0))
    np.testing.assert_array_equal(run.rx, simulate(LINK, tx=PACKETS[:2].ravel()).rx)


def test_a_timed_burst_keeps_its_tick_and_restarts_the_digital_oscillator():
    times = [500.25, BLOCK - 499.5, 2 * BLOCK + 0.75, 50_000]
    tags = burst_tags([(time, 1000) for time in times])
    run = run_radio(PACKETS[:4].ravel(), tags, link=LINK, tuning_offset_hz=2442.0)
    for packet, time in zip(PACKETS, times, strict=False):
        turn = np.exp(2j * np.pi * 2442 / 25e6 * time)
        assert locate(packet, run.rx) == (time, pytest.approx(turn, abs=1e-3))


def test_a_receiver_that_restarts_itself_is_off_the_grid_with_a_new_phase():
    tx = LINK.transmit_signal(1 << 17)
    faults = [("rx_restart", 20_000, 15_000), ("rx_restart", 70_000, 100)]
    run = run_radio(tx, link=LINK, tuning_offset_hz=2442.0, faults=faults)
    starts = {at: round(sum(tags["rx_time"]) * 25e6, 3) for at, tags in run.tags.items()}
    assert [int(time) for time in starts.values()] == [0, 35_000, 5 * BLOCK]
    assert any(time % 1 for time in starts.values())
    for at, time in list(starts.items())[1:]:
        turn = np.exp(-2j * np.pi * 2442 / 25e6 * time)
        expected = GAIN * turn * fractional_delay(tx, -time)[:10_000]
        assert power_db(run.rx[at:][:10_000] - expected) - power_db(expected) < -60
    assert run.events == [("overflow", 1), ("overflow", 2)]


def test_only_an_untimed_restart_leaves_the_grid():
    device, fractions = Device(Link(rate_hz=1e6), lead=0), []
    for timed in (False, True):
        device.inject(Fault("overflow"))
        device.run_on()
        assert device.receive() == []
        device.restart_rx(timed)
        device.run_on()
        fractions += [piece.fraction for piece in device.receive()]
    assert fractions[0] > fractions[1] == 0


@pytest.mark.parametrize("realtime", [False, True])
@pytest.mark.parametrize("packets", [0, 1])
def test_rx_flows_while_tx_is_idle(packets, realtime):
    graph, radio, sink = gr.top_block(), fdsic.simulated_radio(5e6, realtime=realtime), Sink()
    source = Source(PACKETS[:packets].ravel(), burst_tags([(0, 1000)] * packets), ends=False)
    graph.connect(source, radio, sink)
    graph.start()
    try:
        wait_for(lambda: sink.nitems_read(0) > 100_000)
    finally:
        graph.stop()
        graph.wait()
    assert power_db(sink.data[2000:]) == pytest.approx(-70, abs=0.1)
    assert (power_db(sink.data[:1000]) > -30) == bool(packets)


def test_a_relay_runs_though_its_tx_is_made_from_its_rx():
    heard = queue.SimpleQueue()

    class Listener(gr.sync_block):
        def work(self, inputs, _):
            for start in range(0, len(inputs[0]), 1024):
                heard.put(inputs[0][start : start + 1024].copy())
            return len(inputs[0])

    class Talker(gr.sync_block):
        def work(self, _, outputs):
            try:
                samples = heard.get(timeout=0.01)
            except queue.Empty:
                return 0
            outputs[0][: len(samples)] = 0.5 * samples
            return len(samples)

    talker, listener = Talker("tx", None, [np.complex64]), Listener("rx", [np.complex64], None)
    talker.set_output_multiple(1024)
    graph, radio = gr.top_block(), fdsic.simulated_radio(2e6, remote_db=50, truth=True)
    graph.connect(talker, radio, listener)
    sinks = [Sink(), Sink()]
    graph.connect(radio, sinks[0])
    graph.connect((radio, 1), sinks[1])
    graph.connect((radio, 2), blocks.null_sink(8))
    graph.start()
    try:
        wait_for(lambda: min(sink.nitems_read(0) for sink in sinks) > 600_000)
    finally:
        graph.stop()
        graph.wait()
    rx, remote = (sink.data[:600_000] for sink in sinks)
    assert power_db(rx - remote) - power_db(remote) > -20
