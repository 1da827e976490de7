"""When the watchdog takes a receiver for halted. tests/uhd has it restart one."""

from types import SimpleNamespace

import pytest
from gnuradio import blocks, gr
from gnuradio.fdsic.extension import has_room
from gnuradio.fdsic.watchdog import POLL_S, Watchdog
from radio_rig import wait_for

FLOWING = [(n * POLL_S, 1000 * n, True) for n in range(1, 11)]  # (time, samples, room)


def silence(start_s, seconds, room):
    return [(start_s + n * POLL_S, 10_000, room) for n in range(round(seconds / POLL_S))]


@pytest.mark.parametrize(
    ("later", "restarts"),
    [
        pytest.param(silence(0.55, 0.4, True), 1, id="halted"),
        pytest.param(silence(0.55, 9, False) + silence(9.55, 0.1, True), 0, id="held up"),
        pytest.param(silence(0.55, 9, False) + silence(9.55, 0.4, True), 1, id="and then halted"),
        pytest.param([*silence(3, 0.1, True), (3.1, 11_000, True)], 0, id="machine stood still"),
    ],
)
def test_only_a_receiver_that_could_deliver_and_does_not_is_restarted(later, restarts):
    receiver = SimpleNamespace(
        time_now=lambda: state[0],
        samples_received=lambda: state[1],
        rx_has_room=lambda: state[2],
        restart_rx=lambda: None,
    )
    watchdog = Watchdog(receiver)
    for state in FLOWING + later:  # noqa: B007
        watchdog.poll()
    assert watchdog.restarts == restarts


def test_a_source_whose_readers_have_finished_has_no_room():
    size = gr.sizeof_gr_complex
    graph, source = gr.top_block(), blocks.null_source(size)
    slow, head = blocks.throttle(size, 1e4), blocks.head(size, 5000)
    graph.connect(source, slow, head, blocks.null_sink(size))
    graph.start()
    wait_for(lambda: has_room(slow.to_basic_block()) and not has_room(source.to_basic_block()))
    graph.wait()
    assert not has_room(slow.to_basic_block())
