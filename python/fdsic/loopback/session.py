"""One run of a radio: the flowgraph around it, a watchdog, and an orderly stop."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from fdsic_core.errors import BlockError, InputError
from gnuradio import blocks, gr

from ..flowgraph import WatchedFlowgraph
from ..watchdog import POLL_S, Watchdog
from .taps import ChannelHistory, Consumer, EventCounter, StreamTap
from .transceiver import RX_BUFFER_S, SIMULATED_BUFFER, Transceiver, buffer_items
from .transmit import Transmission
from .unplugged import exiting_if_unplugged

TX_BUFFER_S = 0.6  # covers a full receive socket, so that late rx never starves the transmitter


class Session:
    """tx → radio → rx → consumers; with a canceller, they get its residual after rx.

    A simulation's remote signal and noise follow. Those signals come for each receiver in turn,
    and the couplers come last.
    """

    def __init__(
        self,
        radio: Transceiver,
        transmissions: Sequence[Transmission],
        consumers: Sequence[Consumer],
        samples: int | None,
        canceller: Any = None,
        channels: ChannelHistory | None = None,
    ) -> None:
        self.radio, self.canceller, self.channels = radio, canceller, channels
        self.interrupted = False
        self.error: Exception | None = None
        self.on_unplugged: Callable[[], None] = lambda: None  # the last chance to close files
        self._watchdog = Watchdog(radio)
        self._graph = graph = WatchedFlowgraph("full duplex")
        self._events = EventCounter()

        tx_buffer, rx_buffer = (buffer_items(s, radio.rate_hz) for s in (TX_BUFFER_S, RX_BUFFER_S))
        if radio.simulated:
            tx_buffer = rx_buffer = SIMULATED_BUFFER
        sent = [(transmission.source, 0) for transmission in transmissions]
        for port, (source, _) in enumerate(sent):
            source.set_min_output_buffer(0, tx_buffer)
            graph.connect(source, (radio.sink, port))
        graph.msg_connect(radio.sink, "async_msgs", self._events, "async_msgs")
        receivers = radio.channels + radio.couplers
        received = [(radio.source, port) for port in range(radio.channels)]
        couplers = [(radio.source, port) for port in range(radio.channels, receivers)]
        if canceller:
            for port, output in enumerate([*sent, *couplers, *received]):
                graph.connect(output, (canceller, port))
            graph.msg_connect(radio.sink, "async_msgs", canceller, "async_msgs")
            canceller.set_min_output_buffer(rx_buffer)
        if channels:
            graph.msg_connect(canceller, "channel", channels, "channel")
        watched = []
        for j in range(radio.channels):
            watched += [received[j], *([(canceller, j)] if canceller else [])]
            watched += [(radio.source, k * receivers + j) for k in (1, 2) if radio.simulated]
        watched += couplers
        for _, port in couplers:
            if radio.simulated:
                for k in (1, 2):
                    unused = radio.source, k * receivers + port
                    graph.connect(unused, blocks.null_sink(gr.sizeof_gr_complex))
            else:
                graph.connect(blocks.null_source(gr.sizeof_gr_complex), (radio.sink, port))
        self.tap = StreamTap(len(watched), radio.rate_hz, samples, consumers)
        for port, output in enumerate(watched):
            graph.connect(output, (self.tap, port))

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        """Whatever ends the body, the transmitter stops."""
        with exiting_if_unplugged(self._abandon):
            self.radio.arm()
            try:
                self._graph.start()
                yield
            finally:
                self._graph.stop()
                self._graph.wait()
                self._graph.disconnect_all()
                del self._graph  # it still holds the blocks of its last run
                self.radio.close()
                self.error = self.error or self.tap.error

    def run(self, on_poll: Callable[[], None] = lambda: None) -> None:
        with self.running():
            while self.poll():
                on_poll()
                self.tap.finished.wait(POLL_S)

    def interrupt(self) -> None:
        self.interrupted = True

    def poll(self) -> bool:
        """Look after the radio, and say whether the run goes on."""
        try:
            self._graph.check()
            self._watchdog.poll()
        except (InputError, BlockError) as error:
            self.error = error
        return not (self.interrupted or self.error or self.tap.finished.is_set())

    def faults(self) -> dict[str, int]:
        events = self._events.counts
        return {
            "rx_gaps": self.tap.gaps,
            "rx_lost_samples": self.tap.lost,
            "rx_restarts": self._watchdog.restarts,
            "tx_underflows": events["underflow"] + events["underflow_in_packet"],
            "tx_late_packets": events["time_error"],
            "tx_sequence_errors": events["seq_error"] + events["seq_error_in_burst"],
        }

    def _abandon(self) -> None:
        self.tap.finish()
        self.on_unplugged()


def by_receiver(
    radio: Transceiver, signals: list[np.ndarray]
) -> tuple[list[list[np.ndarray]], list[np.ndarray]]:
    """What a consumer is given, as each receiver's signals and the couplers'."""
    each = (len(signals) - radio.couplers) // radio.channels
    starts = range(0, each * radio.channels, each)
    return [signals[start : start + each] for start in starts], signals[starts.stop :]
