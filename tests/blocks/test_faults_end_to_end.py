"""The canceller behind the simulated radio block, with its tags, messages and transmit lead."""

import numpy as np
import pytest
from fdsic_core.link import Link, noise_rise_db, power_db
from fdsic_core.link.device import PACKET
from fdsic_core.signals import impairments
from gnuradio import blocks, fdsic, gr
from gnuradio.fdsic.loopback.trial import run_trial
from radio_rig import burst_tags, wait_for

MS = 25_000
AT = 12 * MS + 1234
LINK = Link(drifting=True, remote_db=10.0)
TX = LINK.transmit_signal(1 << 19)
LAST = slice(-2 * MS, None)


def test_a_tagged_loss_costs_nothing_from_64_samples_on():
    trial = run_trial(TX, LINK, [("rx_loss", AT, 3 * PACKET), ("rx_loss", AT + 2 * MS, MS + 1)])
    assert len(trial.out) == len(TX) - 3 * PACKET - MS - 1
    for index in (AT, AT + 2 * MS - 3 * PACKET):
        assert noise_rise_db(trial.out, trial.simulation, slice(index + 64, index + 8000)) <= 0.8
    assert trial.statuses[-1]["delay"] == 137


@pytest.mark.parametrize(
    ("kind", "size", "delay"),
    [
        ("rx_loss_untagged", 16 * PACKET, 137 - 16 * PACKET),
        ("tx_slip", 1000, 1137),
        ("tx_slip", -PACKET, 137 - PACKET),
        ("underflow", MS, 137),
        ("late", 2 * PACKET, 137),
        ("retune", 5e6, 137),
        ("rx_gain", -10, 137),
        ("nan", 100, 137),
    ],
)
def test_recovers_and_never_makes_rx_louder(kind, size, delay):
    trial = run_trial(np.tile(TX, 2)[: 30 * MS], LINK, [(kind, AT, size)])
    assert trial.recovery(AT + 300) is not None
    assert trial.loudest_db() < 0.5
    assert (trial.statuses[-1]["state"], trial.statuses[-1]["delay"]) == ("cancelling", delay)


def test_a_spell_of_adc_clipping_does_not_poison_the_filter():
    trial = run_trial(TX, LINK, [("rx_gain", AT, 25), ("rx_gain", AT + 2 * MS, -25)])
    assert np.mean(np.abs(trial.simulation.rx[AT : AT + 2 * MS].real) == 1) > 0.2
    assert noise_rise_db(trial.out, trial.simulation, LAST) <= 0.7


def test_a_spell_of_dac_clipping_does_not_poison_the_filter():
    tx = TX.copy()
    tx[AT : AT + 2 * MS] = impairments.clip(10 * tx[AT : AT + 2 * MS])
    trial = run_trial(tx, LINK)
    assert trial.loudest_db() < 0.5
    assert noise_rise_db(trial.out, trial.simulation, LAST) <= 0.9


def test_timed_bursts_are_placed_and_their_gaps_left_alone():
    bursts = [(3000 + 70_001 * index, 40_000) for index in range(8)]
    trial = run_trial(TX[:320_000], LINK, tx_tags=burst_tags(bursts))
    start, length = bursts[-1]
    assert len(trial.out) == start + length
    assert noise_rise_db(trial.out, trial.simulation, slice(start, start + length)) <= 0.7
    assert noise_rise_db(trial.out, trial.simulation, slice(start - 25_000, start)) <= 0.1


class Loop:
    """One source with a default buffer feeds both radio and canceller, as a user would wire it."""

    def __init__(self, source, live=False, **radio_options):
        self.graph, self.canceller = gr.top_block(), fdsic.canceller(1e6, live=live)
        self.radio = fdsic.simulated_radio(1e6, **radio_options)
        self.sink = blocks.probe_signal_vc(4096)
        self.graph.connect(source, self.radio, (self.canceller, 1))
        self.graph.connect(source, (self.canceller, 0))
        self.graph.connect(self.canceller, blocks.stream_to_vector(8, 4096), self.sink)

    def wait_until_cancelling(self):
        first = self.sink.nitems_read(0)
        wait_for(lambda: self.sink.nitems_read(0) > first + 50)
        wait_for(lambda: power_db(np.array(self.sink.level())) < -65)

    def stop(self):
        self.graph.stop()
        self.graph.wait()


def test_survives_lock_unlock_and_a_restart():
    loop = Loop(blocks.vector_source_c(TX[: 1 << 18], True))
    loop.graph.start()
    try:
        loop.wait_until_cancelling()
        loop.graph.lock()
        loop.graph.unlock()
        loop.wait_until_cancelling()
        loop.stop()
        loop.graph.start()
        loop.wait_until_cancelling()
    finally:
        loop.stop()


def test_rx_keeps_flowing_while_no_burst_is_waiting():
    source = blocks.vector_source_c(TX[:20_000], False, 1, burst_tags([(0, 20_000)]))
    # A mux whose second input never ends nor yields keeps tx open and silent.
    mux, silent = blocks.stream_mux(8, [20_000, 1]), blocks.copy(8)
    silent.set_enabled(False)
    loop = Loop(mux, live=None, realtime=True)
    loop.graph.connect(source, (mux, 0))
    loop.graph.connect(blocks.null_source(8), blocks.throttle(8, 1e5), silent, (mux, 1))
    loop.graph.start()
    try:
        wait_for(lambda: loop.sink.nitems_read(0) > 50, 30)
    finally:
        loop.stop()
    assert power_db(np.array(loop.sink.level())) == pytest.approx(-70, abs=0.5)
