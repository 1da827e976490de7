"""`simulated_radio`: one block in place of a USRP sink and source."""

import math
import queue
import time
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import pmt
from fdsic_core.errors import InputError
from fdsic_core.link import BLOCK, Link
from fdsic_core.link.device import BURST_GAP, N210_LEAD, Device, Fault, Received, Report
from gnuradio import blocks, gr

from .burst_tags import BurstReader
from .lifetime import HierBlock, KeptWhileConnected

BUFFER = 1 << 17
INLET_BUFFER = 1 << 15  # unlock() drops what it holds: a tx slip that a delay search must span
# Waiting for tx makes runs repeat, but a tx that has stopped must not stop rx.
IDLE_PATIENCE_S, BURST_PATIENCE_S = 0.45, 2.0
PORTS = ("command", "fault")


class simulated_radio(HierBlock):
    """tx in, rx out, through the reference link or any other `Link`.

    Keywords that are not listed here set fields of the link: `drifting=True`, `remote_db=20`. With
    `tx_channels`, `rx_channels` and `couplers` there is an input for each tx, and an output for
    each rx and then for each coupler. Input 0's tags time the bursts, and a fault strikes all.

    lead: samples by which tx must run ahead of rx, as a USRP's transmit buffer makes it.
    faults: each a `Fault` or a tuple (kind, device time in samples, size).
    start_time: the device's clock at the first sample, in seconds.
    realtime: never outrun the wall clock, and keep rx flowing while no burst is waiting.
        Otherwise only tx moves the clock, and every run gives the same samples. Either way,
        once tx has kept it waiting for 0.5 s (2 s in a burst), it runs on the wall clock for good.
    length_tag: the key of the tags that give each burst's length, as in gr-uhd's sink.
    burst_gap: the fewest and most samples of silence before an untimed burst.
    truth: add outputs for the remote signal that each of those holds, and then for the noise.
    """

    def __init__(
        self,
        samp_rate: float | None = None,
        link: Link | None = None,
        *,
        lead: int = N210_LEAD,
        center_freq: float = 915e6,
        faults: Iterable[Fault | Sequence[Any]] = (),
        start_time: float = 0.0,
        realtime: bool = False,
        truth: bool = False,
        length_tag: str = "",
        burst_gap: tuple[int, int] = BURST_GAP,
        **fields: Any,
    ) -> None:
        if samp_rate is not None:
            fields["rate_hz"] = float(samp_rate)
        if not 0 <= start_time < 2**63:
            raise InputError(f"start_time must be 0 or more seconds, not {start_time}")
        link = Link(**(vars(link or Link()) | fields))
        scheduled = [fault if isinstance(fault, Fault) else Fault(*fault) for fault in faults]
        self._device = Device(link, int(lead), center_freq, scheduled, burst_gap)
        outputs = link.receivers * (3 if truth else 1)
        super().__init__("simulated_radio", inputs=link.tx_channels, outputs=outputs)

        # A Python block cannot ask whether its input has ended, but it can ask the block before it.
        self._inlet = blocks.copy(gr.sizeof_gr_complex)
        self._radio = _DeviceBlock(
            self._device, self._inlet, outputs, start_time, realtime, length_tag
        )
        self._outputs = outputs
        self.set_min_output_buffer(BUFFER)
        for port in range(link.tx_channels):
            self._inlet.set_min_output_buffer(port, INLET_BUFFER)
            self.connect((self, port), (self._inlet, port), (self._radio, port))
        for port in range(outputs):
            self.connect((self._radio, port), (self, port))
        for name in PORTS:
            self._message_in(name, self._radio)
        self._message_out("async_msgs", self._radio)
        self._constructed()

    @property
    def link(self) -> Link:
        return self._device.stream.link

    def time_now(self) -> float:
        """The device's clock, in seconds."""
        return self._radio.start_time + self._device.stream.position / self.link.rate_hz

    def samples_received(self) -> int:
        return self._radio.nitems_written(0)

    def inject(self, kind: str, size: float | None = None) -> None:
        """Cause a fault now. One on the transmit side is heard a lead later."""
        fault = Fault(kind, None, size)
        self._radio.requests.put(lambda: self._device.inject(fault))

    def restart_rx(self, timed: bool = True) -> None:
        """Restart a receiver that an overflow halted: on the sample grid, or else at once."""
        self._radio.requests.put(lambda: self._device.restart_rx(timed))

    def set_center_freq(self, center_hz: float) -> None:
        self._radio.requests.put(lambda: self._radio.tune(center_hz))

    def set_link(self, **fields: Any) -> None:
        """Change fields of the link while it runs, such as `remote_db`."""
        self._device.stream.check_change(**fields)  # here, so that the caller gets the error
        self._radio.requests.put(lambda: self._device.stream.change(**fields))

    def set_min_output_buffer(self, *arguments: int) -> None:
        """Takes (samples) or (port, samples), as any block does."""
        *ports, samples = arguments
        for port in ports or range(self._outputs):  # by port, or GNU Radio logs it to stdout
            self._radio.set_min_output_buffer(port, samples)

    def set_max_noutput_items(self, items: int) -> None:
        """363 delivers rx one N210 packet at a time."""
        self._radio.set_max_noutput_items(items)


class _DeviceBlock(KeptWhileConnected, gr.basic_block):
    def __init__(
        self,
        device: Device,
        inlet: Any,
        outputs: int,
        start_time: float,
        realtime: bool,
        length_tag: str,
    ) -> None:
        self._inputs = device.stream.link.tx_channels
        gr.basic_block.__init__(
            self, "radio", [np.complex64] * self._inputs, [np.complex64] * outputs
        )
        self.start_time = start_time
        self.requests: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self._device, self._inlet, self._realtime = device, inlet, realtime
        self._rate_hz = device.stream.link.rate_hz
        self._ready: deque[Received] = deque()
        self._epoch = 0.0  # the wall-clock time of sample 0
        self._inlet_done = self._tx_ended = False
        self._outputs, self._overflows = outputs, 0
        self._log = gr.logger("simulated_radio")
        self._bursts = BurstReader(device, length_tag, start_time, self._log.warn)
        self._waiting_since: float | None = None  # for tx, on the wall clock
        self._free_running = False
        self.set_tag_propagation_policy(gr.TPP_DONT)
        self.message_port_register_out(pmt.intern("async_msgs"))
        for name, handler in zip(PORTS, (self.on_command, self.on_fault), strict=True):
            self.message_port_register_in(pmt.intern(name))
            self.set_msg_handler(pmt.intern(name), handler)
        self._constructed()

    def start(self) -> bool:
        self._inlet_done = self._tx_ended = False
        self._waiting_since, self._free_running = None, False
        self._set_epoch()
        if self._ready:
            self._ready[0] = self._ready[0]._replace(tagged=True)
        else:
            self._device.needs_tag = True
        return True

    def stop(self) -> bool:
        # GNU Radio keeps a run's buffer size as a maximum, which would shrink the next run's.
        for port in range(self._inputs):
            self._inlet.set_max_output_buffer(port, -1)
        for port in range(self._outputs):
            self.set_max_output_buffer(port, -1)
        return True

    def tune(self, center_hz: float) -> None:
        if math.isfinite(center_hz) and 0 < abs(center_hz - self._device.center_hz) <= 1e10:
            self._device.inject(Fault("retune", None, center_hz - self._device.center_hz))

    def on_command(self, message: Any) -> None:
        """UHD's command port, of which `freq` and `tag` are followed."""
        try:
            command = _fields(message)
            if "freq" in command:
                self.tune(float(command["freq"]))
            self._device.needs_tag |= "tag" in command
        except (TypeError, ValueError) as error:
            self._log.warn(f"dropped a command: {error}")

    def on_fault(self, message: Any) -> None:
        """A kind as a symbol, a pair (kind . size), or a dict of such pairs."""
        try:
            for kind, size in _fields(message).items():
                self._device.inject(Fault(kind, None, size))
        except (TypeError, ValueError) as error:
            self._log.warn(f"dropped a fault: {error}")

    def forecast(self, noutput_items: int, ninputs: int) -> list[int]:
        if self._ready or self._can_receive():
            return [0] * ninputs
        if self._waiting_since is None:
            self._waiting_since = time.monotonic()
        # A block that waits for input is asked again every 0.25 s.
        needs_a_look = self._runs_without_tx() or self._tired() or self._inlet.detail().done()
        return [0 if needs_a_look and not self._tx_ended else 1] * ninputs

    def general_work(self, inputs: list[np.ndarray], outputs: list[np.ndarray]) -> int:
        while not self.requests.empty():
            self.requests.get()()
        count = min(BLOCK, *map(len, inputs))
        # Only input that was counted after the inlet finished is known to be the last.
        self._tx_ended = self._inlet_done and not count
        self._inlet_done = self._inlet.detail().done()
        if not self._ready and (self._can_receive() or self._take(inputs, count)):
            self._advance()
        self._waiting_since = None
        return self._emit(outputs)

    def _can_receive(self) -> bool:
        return self._device.can_receive(self._tx_ended)

    def _runs_without_tx(self) -> bool:
        between_bursts = self._device.tx_time > 0 and not self._device.in_burst
        return self._free_running or (self._realtime and between_bursts)

    def _tired(self) -> bool:
        patience_s = BURST_PATIENCE_S if self._device.in_burst else IDLE_PATIENCE_S
        return time.monotonic() - (self._waiting_since or math.inf) > patience_s

    def _take(self, inputs: list[np.ndarray], count: int) -> bool:
        """Says whether the next BLOCK of rx can now be made."""
        if count:
            tx = np.column_stack([samples[:count] for samples in inputs])
            self._bursts.send(tx, self.get_tags_in_window(0, 0, count), self.nitems_read(0))
            self.consume_each(count)
            return self._can_receive()
        if self._inlet_done:
            return False
        if self._tired() and not self._runs_without_tx():
            self._free_running = True
            self._set_epoch()
        if self._runs_without_tx():
            self._device.run_on()
        return self._runs_without_tx()

    def _set_epoch(self) -> None:
        self._epoch = time.monotonic() - self._device.stream.position / self._rate_hz

    def _time_of(self, sample: int, later: float = 0.0) -> tuple[int, float]:
        whole, part = divmod(self.start_time, 1)
        seconds, rest = divmod(sample, self._rate_hz)
        carry, fraction = divmod(part + (rest + later) / self._rate_hz, 1)
        return int(whole) + int(seconds + carry), fraction

    def _advance(self) -> None:
        self._ready.extend(self._device.receive())
        for report in self._device.reports():
            self.message_port_pub(pmt.intern("async_msgs"), self._message(report))
        if self._realtime or self._free_running:
            due = self._epoch + self._device.stream.position / self._rate_hz
            time.sleep(max(due - time.monotonic(), 0))

    def _message(self, report: Report) -> Any:
        if report.event == "overflow":
            self._overflows += 1
            fields = {"overflows": pmt.from_uint64(self._overflows)}
        else:
            seconds, fraction = self._time_of(report.time)
            fields = {
                "event_code": pmt.list1(pmt.intern(report.event)),
                "time_spec": pmt.cons(pmt.from_long(seconds), pmt.from_double(fraction)),
                "channel": pmt.from_uint64(0),
            }
        body = pmt.make_dict()
        for key, value in fields.items():
            body = pmt.dict_add(body, pmt.intern(key), value)
        return pmt.cons(pmt.intern("uhd_async_msg"), body)

    def _emit(self, outputs: list[np.ndarray]) -> int:
        if not self._ready:
            return 0
        piece = self._ready.popleft()
        if piece.tagged:
            seconds, fraction = self._time_of(piece.time, piece.fraction)
            for key, value in (
                ("rx_time", pmt.make_tuple(pmt.from_uint64(seconds), pmt.from_double(fraction))),
                ("rx_rate", pmt.from_double(self._rate_hz)),
                ("rx_freq", pmt.from_double(piece.center_hz)),
            ):
                for port in range(self._device.stream.link.receivers):
                    self.add_item_tag(port, self.nitems_written(port), pmt.intern(key), value)
        count = min(len(outputs[0]), len(piece.signals[0]))
        for output, signal in zip(outputs, piece.signals, strict=False):
            output[:count] = signal[:count]
        if count < len(piece.signals[0]):
            rest = tuple(signal[count:] for signal in piece.signals)
            self._ready.appendleft(
                piece._replace(time=piece.time + count, tagged=False, signals=rest)
            )
        return count


def _fields(message: Any) -> dict[str, Any]:
    """A symbol, a pair or a dict, as a dict."""
    value = pmt.to_python(message)
    if isinstance(value, str):
        return {value: None}
    return dict([value] if isinstance(value, tuple) else value)
