"""Several transmitters and receivers, and a coupler, through real flowgraphs."""

import functools
import os

import numpy as np
import pmt
import pytest
from fdsic_core import Canceller, joint
from fdsic_core.calibrators import open_calibrator
from fdsic_core.errors import InputError
from fdsic_core.link import Echo, Link, power_db, simulate
from flowgraphs import Sink, Source, tag, time_tag
from gnuradio import blocks, fdsic, gr

LENGTH = 400_000
END = slice(-100_000, -1000)


@functools.cache
def simulated(**fields):
    return simulate(Link(**{"tx_channels": 2, "rx_channels": 2} | fields), LENGTH)


def rises_db(out, noise, span=END):
    """For each receiver. With no remote signal, a perfect canceller leaves the noise."""
    return np.array(
        [power_db(o[span]) - power_db(n[span]) for o, n in zip(out, noise, strict=True)]
    )


def run(tx, rx, tags=None, chunks=(1 << 20,), **options):
    """Returns the outputs' sinks, and the block. `tags` are by input."""
    block = fdsic.canceller(tx_channels=len(tx), rx_channels=len(rx), **{"live": False} | options)
    top, sinks = gr.top_block(), [Sink() for _ in rx]
    sources = [Source(s, (tags or {}).get(k, ()), chunks) for k, s in enumerate((*tx, *rx))]
    for port, source in enumerate(sources):
        top.connect(source, (block, port))
    for port, sink in enumerate(sinks):
        top.connect((block, port), sink)
    top.run()
    return sinks, block


def outputs(*arguments, **options):
    return np.array([sink.data for sink in run(*arguments, **options)[0]])


def heard(tx, delays, gains_db, seed=0):
    """rx and its noise, with a delay and a level for each [receiver][transmitter]."""
    noise = simulated().noise
    rx = noise.copy()
    for j, k in np.ndindex(2, len(tx)):
        level = 0.1 * 10 ** (gains_db[j][k] / 20)
        link = Link(delay=delays[j][k], rx_rms=level, phase_rad=j + 2 * k, bits=None, seed=seed)
        rx[j] += simulate(link, tx=tx[k]).interference
    return rx, noise


def test_two_by_two_is_cancelled_the_same_however_it_is_cut():
    s = simulated()
    out = fdsic.cancel(s.tx, s.rx)
    assert out.shape == s.rx.shape
    assert max(rises_db(out, s.noise)) < 0.8
    assert np.array_equal(outputs(s.tx, s.rx, chunks=(363, 9000, 4097)), out)
    assert np.array_equal(fdsic.cancel(s.tx.T, s.rx.T), out.T)


@pytest.mark.parametrize(
    "fields",
    [
        {"scene": "room", "waveform": "framed"},
        {"tx_channels": 1, "scene": "room"},
        {"tx_channels": 1, "rx_channels": 1},
    ],
)
def test_one_core_gives_the_same_as_several(fields):
    cores = os.sched_getaffinity(0)
    if len(cores) == 1:
        pytest.skip("this machine has one core")
    s = simulated(**fields)
    several = fdsic.cancel(s.tx, s.rx)
    os.sched_setaffinity(0, [min(cores)])
    try:
        assert np.array_equal(fdsic.cancel(s.tx, s.rx), several)
    finally:
        os.sched_setaffinity(0, cores)


@pytest.mark.parametrize("model", [None, "", [None]])  # as Python, GRC and the command give it
def test_three_transmitters_get_an_automatic_filter_only_on_request(model):
    s = simulated(tx_channels=3, rx_channels=1)
    canceller = Canceller(model=model, tx_channels=3)
    out = canceller.process(s.tx[:, :200_000], s.rx[..., :200_000]).ravel()
    assert canceller.status()["filters"] == 0
    settled = slice(len(out) - 50_000, len(out))
    assert rises_db([out], [s.noise.ravel()], settled) < 0.5
    canceller.recalibrate()
    canceller.flush(s.tx[:, 200_000:], s.rx[..., 200_000:])
    assert canceller.status()["filters"] == 1


def test_each_receiver_has_its_own_status_and_tags():
    s = simulated()
    rx = np.array([s.rx[0], s.noise[1]])
    sinks, block = run(s.tx, rx, {2: [tag(5, "first")], 3: [tag(70_000, "second")]})
    assert [sink.tags for sink in sinks] == [[(5, "first", True)], [(70_000, "second", True)]]
    first, second = block.status(), block.status(1)
    assert (first["receiver"], first["state"], first["prediction"]) == (0, "cancelling", "tracker")
    assert first["cancellation_db"] > 49
    assert list(first["delays"]) == pytest.approx([137, 137], abs=1)
    assert second["receiver"] == 1
    assert second["state"] != "cancelling"
    assert rises_db([sinks[1].data], rx[1:]) < 0.05
    with pytest.raises(ValueError, match="no receiver 2"):
        block.status(2)


def test_one_transmitter_has_a_filter_for_each_receiver():
    s = simulated(tx_channels=1)
    sinks, block = run([s.tx], s.rx, calibrate=(2000, 20_000), track=False)
    for sink, rx in zip(sinks, s.rx, strict=True):
        alone = fdsic.cancel(s.tx, rx, calibrate=(2000, 20_000), track=False)
        assert power_db(sink.data[END]) == pytest.approx(power_db(alone[END]), abs=0.1)
    assert max(rises_db([sink.data for sink in sinks], s.noise)) < 1.5
    assert [block.status(j)["filters"] for j in (0, 1)] == [1, 1]


@pytest.mark.parametrize(
    ("delays", "gains_db"),
    [
        ([[137.3, 50_000.5], [139, 50_003]], [[0, -6], [-6, 0]]),
        ([[137.3, 500], [400.6, 210]], [[-10, 0], [0, -10]]),
        ([[137.3, 9000], [137.3, 9000]], [[-45, 0], [0, -45]]),
        ([[137.3, 150], [137.3, 160]], [[0, -32], [0, -32]]),
    ],
    ids=["far-apart", "weaker-path-first", "each-in-the-other-receiver", "too-faint-to-find"],
)
def test_paths_may_differ_in_delay_and_level(delays, gains_db):
    tx = simulated().tx
    rx, noise = heard(tx, delays, gains_db)
    assert max(rises_db(fdsic.cancel(tx, rx), noise)) < 1.2


@pytest.mark.parametrize("kind", ["silent", "identical", "late"])
def test_the_second_transmitter_may_be(kind):
    first, second = simulated().tx
    late = second * (np.arange(LENGTH) > 100_000)
    tx = np.array([first, {"silent": 0 * second, "identical": first, "late": late}[kind]])
    rx, noise = heard(tx, [[137.3, 2000 if kind == "late" else 140]] * 2, [[0, -6], [-6, 0]])
    assert max(rises_db(fdsic.cancel(tx, rx), noise)) < 1


@pytest.mark.parametrize(
    ("alike", "samples", "most_db"),
    [(0, 256, 5.9), (0, 8192, 1.8), (0.95, 8192, 1.5), (1, 8192, 1.5)],
)
def test_the_transformer_calibrates_them_with_no_tracker(alike, samples, most_db):
    first, other = simulated().tx[:, :40_000]
    tx = np.array([first, alike * first + np.sqrt(1 - alike**2) * other], np.complex64)
    s = simulate(Link(tx_channels=2, rx_channels=2), tx=tx)
    out = fdsic.cancel(tx, s.rx, calibrate=(1000, samples), track=False)
    assert np.array_equal(out[:, : 1000 + samples], s.rx[:, : 1000 + samples])
    assert max(rises_db(out, s.noise, slice(10_000, -1000))) < most_db


def test_the_transformer_cancels_until_the_tracker_has_converged():
    s = simulated()
    sinks, block = run(s.tx[:, :10_000], s.rx[:, :10_000])
    assert max(rises_db([sink.data for sink in sinks], s.noise, slice(1200, 9000))) < 3.8
    assert [block.status(j)["filters"] for j in (0, 1)] == [1, 1]


def fixed_rise_db(tx, rx, calibrate, span=slice(26_000, -1000), model=None):
    out = fdsic.cancel(tx, rx[:1], calibrate=calibrate, delay=137, track=False, model=model)
    return rises_db(out, simulated().noise[:1, : rx.shape[1]], span)[0]


@pytest.mark.parametrize("damage", ["impulse", "burst", "nan", "spike"])
def test_damage_in_a_joint_window_is_left_out(damage):
    tx, rx = (part[:, :30_000].copy() for part in (simulated().tx, simulated().rx))
    rx[0, 3000] += 100 * (damage == "impulse")
    rx[0, 2000:2200] += 0.5 * tx[0, 20_000:20_200] * (damage == "burst")
    tx[1, 2000 : 3500 if damage == "nan" else 2000] = np.nan
    tx[1, 4000] += 1e6 * (damage == "spike")
    assert fixed_rise_db(tx, rx, (1000, 4096)) < 1.9


@pytest.mark.parametrize("samples", [16, 32, 128])
def test_a_short_joint_window_keeps_what_a_long_one_taught(samples):
    tx, rx = simulated().tx[:, :30_000], simulated().rx[:, :30_000]
    assert fixed_rise_db(tx, rx, [(1000, 4096), (10_000, samples)]) < 2.1


def test_a_path_that_has_vanished_is_no_longer_subtracted():
    tx = simulated().tx[:, :30_000]
    aired = tx * [[True] * 30_000, np.arange(30_000) < 15_000]
    rx = simulate(Link(tx_channels=2, rx_channels=2), tx=aired).rx
    assert fixed_rise_db(tx, rx, [(1000, 4096), (20_000, 4096)]) < 1.5


def test_a_loaded_path_serves_a_transmitter_that_is_silent_in_the_window(tmp_path):
    tx, rx = simulated().tx[:, :30_000].copy(), simulated().rx[:, :30_000]
    fixed_rise_db(tx, rx, (1000, 4096), model=(taught := [joint.JointCalibrator()]))
    joint.save(tmp_path / "radio.cal", taught)
    joint.load(tmp_path / "radio.cal", fresh := [joint.JointCalibrator()], 2)
    tx[1, :20_000] = 0
    rx = simulate(Link(tx_channels=2, rx_channels=2), tx=tx).rx
    assert fixed_rise_db(tx, rx, (1000, 4096), model=fresh) < 1.8


def test_a_calibrator_needs_only_calibrate():
    class Own:
        def __init__(self):
            self.inner = open_calibrator()

        def calibrate(self, window):
            return self.inner.calibrate(window)

    tx, rx = simulated().tx[:, :30_000], simulated().rx[:, :30_000]
    assert fixed_rise_db(tx, rx, (1000, 4096), model=Own()) < 1.8


@pytest.mark.parametrize("frozen", [False, True])
def test_a_transmitter_that_first_keys_up_leaves_the_others_paths_known(frozen):
    link = Link(echoes=(Echo(1.4, -20, 1), Echo(120, -20, 2)))
    s = simulate(link, 200_000)
    late = simulated().tx[1, :200_000] * (np.arange(200_000) > 150_000)
    bench = fdsic.canceller(tx_channels=2, delay=137, live=False)
    bench.set_freeze(frozen)
    top, sink = gr.top_block(), Sink()
    for port, samples in enumerate((s.tx, late, s.rx)):
        top.connect(blocks.vector_source_c(samples), (bench, port))
    top.connect(bench, sink)
    top.run()
    assert rises_db([sink.data], [s.noise], slice(147_000, -1000))[0] < 0.5


def test_a_path_is_remembered_while_its_transmitter_is_silent():
    tx = simulated().tx[:, :60_000].copy()
    tx[1, 20_000:40_000] = 0
    s = simulate(Link(tx_channels=2, rx_channels=2), tx=tx)
    out = fdsic.cancel(tx, s.rx, calibrate=[(1000, 4096), (25_000, 4096)], track=False)
    assert max(rises_db(out, s.noise, slice(41_000, -1000))) < 1.7


def test_transmitters_may_take_turns():
    first_on = np.arange(LENGTH) // 10_000 % 2 == 1
    tx = simulated().tx * [first_on, ~first_on]
    rx, noise = heard(tx, [[137.3, 138]] * 2, [[0, -6], [-6, 0]])
    assert max(rises_db(fdsic.cancel(tx, rx), noise)) < 1


@pytest.mark.parametrize("fault", ["dead", "nan", "slip", "tagged slip", "gain"])
def test_a_fault_in_one_receiver_leaves_the_other_alone(fault):
    s, at = simulated(), 200_000
    rx, tags = s.rx.copy(), {port: [time_tag(0, "rx_time", 0)] for port in (2, 3)}
    rest = rx[0, at:]
    rest[:] = {"dead": 0, "nan": np.nan, "gain": 3 * rest}.get(fault, np.roll(rest, -3000))
    if fault == "tagged slip":
        tags[2].append(time_tag(at, "rx_time", at + 3000))
    out = outputs(s.tx, rx, tags)
    assert rises_db(out[1:], s.noise[1:], slice(at, -1000)) < 0.8


@pytest.mark.parametrize("tagged", [True, False])
def test_a_loss_on_every_receiver_is_followed(tagged):
    s, at, lost = simulated(), 150_000, 5808
    kept = np.r_[:at, at + lost : LENGTH]
    stamps = [time_tag(0, "rx_time", 0), time_tag(at, "rx_time", at + lost)] * tagged
    out = outputs(s.tx, s.rx[:, kept], {2: stamps, 3: stamps})
    span = slice(at + 1000, at + 20_000) if tagged else END
    assert max(rises_db(out, s.noise[:, kept], span)) < 1


def test_timed_bursts_are_placed_for_each_transmitter():
    s, period, length = simulated(tx_duty=0.5, tx_period=20_000), 20_000, 10_000
    tx = s.tx.reshape(2, -1, period)[..., :length].reshape(2, -1)
    bursts = []
    for k in range(LENGTH // period):
        bursts += [time_tag(k * length, "tx_time", k * period), tag((k + 1) * length - 1, "tx_eob")]
    clock = [time_tag(0, "rx_time", 0)]
    out = outputs(tx, s.rx, {0: bursts, 1: bursts, 2: clock, 3: clock})
    assert max(rises_db(out, s.noise)) < 1
    # As gr-uhd's sink takes them: from its first input alone.
    assert np.array_equal(outputs(tx, s.rx, {0: bursts, 2: clock, 3: clock}), out)
    untimed = [t for t in bursts if str(t.key) == "tx_eob"]
    assert max(rises_db(outputs(tx, s.rx, {0: untimed, 1: untimed}), s.noise)) < 1


@pytest.mark.parametrize("alone", [False, True])
def test_a_coupler_cancels_transmitter_noise_and_shares_the_receivers_losses(alone):
    link = Link(couplers=1, tx_noise_db=-35, delay=20_000.3)
    radio = fdsic.simulated_radio(link=link, faults=[("rx_loss", 300_000, 7260)], lead=30_000)
    block = fdsic.canceller(tx_channels=1 if alone else 2, live=False)
    top, source, sink = gr.top_block(), Source(link.transmit_signal(LENGTH)), Sink()
    top.connect(source, radio)
    inputs = [(source, 0), (radio, 1), (radio, 0)][alone:]
    for port, end in enumerate(inputs):
        top.connect(end, (block, port))
    top.connect(block, sink)
    top.run()
    rise_db = power_db(sink.data[301_000:-1000]) - 10 * np.log10(link.noise_power)
    assert rise_db < (2.6 if alone else 1.2)
    assert abs(block.status()["delays"][-1]) <= 2


def test_a_canceller_that_starts_frozen_still_learns_first():
    s = simulated()
    block, top = fdsic.canceller(tx_channels=2, rx_channels=2, live=False), gr.top_block()
    block.set_freeze(True)
    assert (block.freeze(), block.bypass()) == (True, False)
    store = blocks.message_debug()
    for port, samples in enumerate((*s.tx, *s.rx)):
        top.connect(blocks.vector_source_c(samples[:150_000]), (block, port))
    for port in (0, 1):
        top.connect((block, port), blocks.null_sink(gr.sizeof_gr_complex))
    top.msg_connect(block, "status", store, "store")
    top.run()
    said = [pmt.to_python(store.get_message(k)) for k in range(store.num_messages())]
    assert {status["receiver"] for status in said} == {0, 1}
    assert block.status(1)["state"] == "frozen"
    assert block.status(1)["cancellation_db"] > 45


@pytest.mark.parametrize(
    ("tx", "rx", "options", "message"),
    [
        (np.ones((9, 99), complex), np.ones(99), {}, "up to 8 channels"),
        (np.ones((99, 2)), np.ones(99), {}, "I and Q"),
        ([np.ones(9), np.ones(8)], np.ones(9), {}, "as many samples"),
        (np.ones(99), np.ones((2, 99), complex), {"model": ["linear", None]}, "all or none"),
        (np.ones(99), np.ones((2, 99), complex), {"model": [open_calibrator()] * 2}, "its own"),
        (np.ones((2, 99), complex), np.ones(99), {"delay": [1, 2, 3]}, "each of the 2 tx"),
    ],
)
def test_what_cannot_work_is_refused(tx, rx, options, message):
    with pytest.raises(InputError, match=message):
        fdsic.cancel(tx, rx, **options)


@pytest.mark.filterwarnings("ignore:.*passed through")
@pytest.mark.parametrize("shape", [(500,), (1, 500), (500, 1), (3, 500), (500, 3), (2, 0)])
def test_the_result_has_the_shape_of_rx(shape):
    rx = np.ones(shape, np.complex64)
    assert np.array_equal(fdsic.cancel(np.zeros((2, 500), complex), rx), rx)
