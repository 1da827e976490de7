import gc
import time

import numpy as np
import pmt
import pytest
from fdsic_core.errors import InputError
from fdsic_core.link import Link, power_db, simulate
from fdsic_core.link.device import N210_LEAD, PACKET, Fault
from gnuradio import blocks, fdsic, gr
from radio_rig import burst_tags, run_radio, wait_for

LINK = Link(drifting=True, remote_db=10.0)
TX = LINK.transmit_signal(60_000)
CLEAN = simulate(LINK, tx=TX)


def heard(on_air):
    return simulate(LINK, tx=on_air).rx


@pytest.mark.parametrize(("lead", "packet"), [(0, None), (20_000, PACKET), (N210_LEAD, None)])
def test_gives_the_link_sample_for_sample(lead, packet):
    run = run_radio(TX, link=LINK, lead=lead, packet=packet)
    np.testing.assert_array_equal(run.rx, CLEAN.rx)
    np.testing.assert_array_equal(run.remote, CLEAN.remote)
    np.testing.assert_array_equal(run.noise, CLEAN.noise)
    assert run.tags == {0: {"rx_time": (0, 0.0), "rx_rate": 25e6, "rx_freq": 915e6}}


def test_runs_when_only_the_flowgraph_holds_it():
    graph, sink = gr.top_block(), blocks.vector_sink_c()
    graph.connect(blocks.vector_source_c(TX[:1000]), fdsic.simulated_radio(), sink)
    gc.collect()
    graph.run()
    assert len(sink.data()) == 1000


def test_airs_its_last_samples_after_lock_and_unlock():
    graph, radio = gr.top_block(), fdsic.simulated_radio(2e5, lead=20_000, realtime=True)
    sink = blocks.vector_sink_c()
    graph.connect(blocks.vector_source_c(np.tile(TX, 4)), radio, sink)
    graph.start()
    wait_for(radio.samples_received)
    graph.lock()
    graph.unlock()
    graph.wait()
    expected = simulate(radio.link, tx=TX).rx[-1000:]
    assert power_db(np.array(sink.data()[-1000:]) - expected) < -60


def test_empty_tx_ends_the_flowgraph():
    assert len(run_radio(TX[:0]).rx) == 0


def test_tx_leads_rx_by_an_n210s_buffer():
    graph, radio = gr.top_block(), fdsic.simulated_radio()
    source, head = blocks.vector_source_c(TX[:1000], True), blocks.head(8, 1)
    graph.connect(source, radio, head, blocks.null_sink(8))
    graph.run()
    assert source.nitems_written(0) >= N210_LEAD


def test_tagged_loss_can_be_counted_from_rx_time():
    run = run_radio(TX, link=LINK, faults=[("rx_loss", 16_000, 1089)], start_time=1.7e9 + 0.5)
    np.testing.assert_array_equal(run.rx, np.delete(CLEAN.rx, slice(16_000, 17_089)))
    (s0, f0), (s1, f1) = run.tags[0]["rx_time"], run.tags[16_000]["rx_time"]
    assert round((s1 - s0 + (f1 - f0)) * 25e6) - 16_000 == 1089


def test_untagged_loss_leaves_no_trace():
    run = run_radio(TX, link=LINK, faults=[Fault("rx_loss_untagged", 30_000)])
    np.testing.assert_array_equal(run.rx, np.delete(CLEAN.rx, slice(30_000, 30_000 + 16 * PACKET)))
    assert list(run.tags) == [0]
    assert run.events == []


@pytest.mark.parametrize(("kind", "first"), [("underflow", ["underflow"]), ("late", [])])
def test_late_samples_never_air_and_alignment_returns(kind, first):
    run = run_radio(TX, link=LINK, faults=[(kind, 20_000, 2 * PACKET)])
    on_air = TX.copy()
    on_air[20_000 : 20_000 + 2 * PACKET] = 0
    np.testing.assert_array_equal(run.rx, heard(on_air))
    assert run.events == [(event, 20_000) for event in [*first, "time_error", "time_error"]]


def test_tx_slips_either_way():
    run = run_radio(TX, link=LINK, faults=[("tx_slip", 10_000, 7), ("tx_slip", 30_007, -100)])
    on_air = np.concatenate(
        [TX[:10_000], np.zeros(7, np.complex64), TX[10_000:30_000], TX[30_100:]]
    )
    np.testing.assert_array_equal(run.rx, heard(on_air))
    assert run.events == [("underflow", 10_000), ("seq_error", 30_007)]


def test_gain_steps_clipping_and_nan():
    faults = [("tx_gain", 10_000, -10), ("rx_gain", 30_000, 30), ("nan", 50_000, 4)]
    run = run_radio(TX, faults=faults)
    assert power_db(run.rx[11_000:30_000]) - power_db(run.rx[:10_000]) == pytest.approx(
        -10, abs=0.5
    )
    assert np.abs(run.rx[30_000:50_000].view(np.float32)).max() == 1
    assert np.flatnonzero(~np.isfinite(run.rx)).tolist() == [50_000, 50_001, 50_002, 50_003]
    assert np.isinf(run.rx).any() and np.isnan(run.rx).any()


def test_a_retune_tag_predates_the_change():
    run = run_radio(TX, link=LINK, faults=[("retune", 20_000, 5e6)])
    assert run.tags[20_000]["rx_freq"] == 920e6
    np.testing.assert_array_equal(run.rx[:20_100], CLEAN.rx[:20_100])
    assert power_db(run.rx[40_000:] - CLEAN.rx[40_000:]) > power_db(CLEAN.rx) - 25


def test_timed_bursts_air_on_time_and_a_late_one_is_cut():
    tags = burst_tags([(5000, 10_000), (40_000, 10_000), (49_900, 1000)], start_time=2.0)
    run = run_radio(TX[:21_000], tx_tags=tags, link=LINK, start_time=2.0)
    on_air = np.zeros(50_900, np.complex64)
    on_air[5000:15_000], on_air[40_000:50_000] = TX[:10_000], TX[10_000:20_000]
    on_air[50_000:] = TX[20_100:21_000]
    np.testing.assert_array_equal(run.rx, heard(on_air))
    assert [event for event, _ in run.events] == ["burst_ack"] * 2 + ["time_error", "burst_ack"]


def test_faults_on_demand_and_a_halted_receiver():
    graph, radio = gr.top_block(), fdsic.simulated_radio(1e6, lead=0, realtime=True)
    tags, messages = blocks.vector_sink_c(), blocks.message_debug()
    graph.connect(blocks.vector_source_c(TX[:1000], True), radio, tags)
    graph.msg_connect(radio, "async_msgs", messages, "store")

    def tunings():
        return [pmt.to_double(tag.value) for tag in tags.tags() if str(tag.key) == "rx_freq"]

    began = time.monotonic()
    graph.start()
    try:
        wait_for(lambda: len(tunings()) == 1)
        for bad in (pmt.from_long(3), pmt.intern("no such fault"), pmt.to_pmt({"nan": "many"})):
            radio._radio._post(pmt.intern("fault"), bad)
        radio._radio._post(pmt.intern("command"), pmt.to_pmt({"freq": 900e6}))
        wait_for(lambda: len(tunings()) == 2)
        radio._radio._post(pmt.intern("fault"), pmt.intern("overflow"))
        wait_for(lambda: messages.num_messages() == 1)
        halted_at = radio.time_now()
        wait_for(lambda: radio.time_now() > halted_at + 0.05)
        radio.restart_rx()
        wait_for(lambda: len(tunings()) == 3)
    finally:
        graph.stop()
        graph.wait()
    assert pmt.to_python(pmt.cdr(messages.get_message(0))) == {"overflows": 1}
    assert tunings() == [915e6, 900e6, 900e6]
    assert radio.time_now() - tags.nitems_read(0) / 1e6 > 0.05
    assert radio.time_now() <= time.monotonic() - began


@pytest.mark.parametrize(
    "options",
    [
        {"samp_rate": 0},
        {"lead": -1},
        {"delay": -3.0},
        {"remote_db": float("nan")},
        {"remote_db": 10, "remote_waveform": "square"},
        {"faults": [("gremlin", 5)]},
        {"faults": [("rx_loss", 5, -1)]},
    ],
)
def test_refuses_bad_settings_at_construction(options):
    with pytest.raises(InputError):
        fdsic.simulated_radio(**options)
