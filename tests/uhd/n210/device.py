"""The whole device: its registers, and a clock that waits for the host.

A real N210's clock never stops, so a host that is kept from running for 10 ms loses samples. This
clock runs no faster than real time, and stands still while the host owes it transmit samples or has
received ones unread. Faults therefore happen only when a test asks for them, or when the host makes
no progress for PATIENCE_S, as it would if its flowgraph were deadlocked.
"""

import struct
import time
from collections import Counter
from functools import partial

from . import network, vita
from .air import Air
from .firmware import Firmware
from .receiver import Receiver
from .transmitter import Transmitter

PATIENCE_S = 60.0
_STEP = 4096  # samples
_POLL_S = 0.005
_UNWATCHED_TICKS = vita.TICK_RATE // 20
_UNREAD_LIMIT = 128 * 1024  # with one more burst, still well inside Linux's default socket buffer

# Where each part's settings registers begin
_TIME, _RX_CONTROL, _RX_CONVERTER, _TX_CONTROL, _TX_CONVERTER = 10, 32, 48, 144, 160
_FIXED_READBACK = {
    9: 0x0001_0001,  # daughterboard pins: both synthesisers are locked
    12: 11 << 16 | 1,  # FPGA version
    13: 1 << 11,  # the reference clock is locked
}
_TICKS_HIGH, _TICKS_LOW = 10, 11
_FIFO_WRITE = 1 << 8


class N210:
    def __init__(self, listens_first: bool = False) -> None:
        self._listens_first = listens_first
        self.counts: Counter[str] = Counter()
        self.network = network.Network()
        self.receiver = Receiver(partial(self.network.send, network.RX), self.counts)
        self.transmitter = Transmitter(partial(self.network.send, network.TX), self.counts)
        self.now = 0  # ticks
        self.commands_to_lose = 0  # fault
        self._firmware = Firmware(self._read, self._write)
        self._time_registers = [0] * 4
        self._air: Air | None = None  # exists while the clock runs
        self._due = self._stepped_at = time.monotonic()
        self._nap_s = _POLL_S
        self._read_at = 0  # the time that the host last saw

    @property
    def streaming(self) -> bool:
        return self._air is not None

    @property
    def streamed_s(self) -> float:
        """Device time since the first received sample."""
        return (self.now - self.counts.get("rx_first_tick", self.now)) / vita.TICK_RATE

    def serve(self) -> None:
        """Answer what has arrived, and advance the clock by at most one step."""
        for port, datagram in self.network.receive(max(self._due - time.monotonic(), self._nap_s)):
            self._handle(port, datagram)
        wall, self._nap_s = time.monotonic(), _POLL_S
        if not (self.receiver.busy or self.transmitter.busy or self.transmitter.in_burst):
            self._air, self._stepped_at = None, wall
        elif wall >= self._due and self.network.connected:
            count = self._samples_allowed()
            if count:
                self._stepped_at = wall
            elif wall - self._stepped_at > PATIENCE_S:
                self.counts["impatient_steps"] += 1
                count = _STEP
            else:
                self.transmitter.acknowledge(self.now)
                return
            self._step(count)
            duration = count * self.transmitter.converter.period / vita.TICK_RATE
            self._due, self._nap_s = max(self._due, wall - duration / 2) + duration, 0.0

    def play_out(self) -> None:
        """Transmit what the host left behind."""
        for port, datagram in self.network.receive(0):
            self._handle(port, datagram)
        while self.transmitter.busy:
            self._step(_STEP)

    def _samples_allowed(self) -> int:
        # A timed start must not pass before the host has scheduled both directions.
        tx_ready = self.transmitter.busy or self._listens_first
        if self._air is None and not (self.receiver.busy and tx_ready):
            return 0
        unread = self.network.unread_bytes(network.RX)
        if self.receiver.busy and unread > _UNREAD_LIMIT:
            return 0
        # However slow the host's watchdog is, it sees a halt early, and its restart is on time.
        if self.receiver.overflowed and (unread or self.now - self._read_at > _UNWATCHED_TICKS):
            return 0
        supply = self.transmitter.supply(self.now)
        return _STEP if supply is None else min(supply, _STEP)

    def _step(self, count: int) -> None:
        period = self.transmitter.converter.period
        if self.receiver.busy and self.receiver.converter.period != period:
            raise NotImplementedError("the emulator needs equal transmit and receive rates")
        if self._air is None:
            self.now -= self.now % period
            self._air = Air(self.now, period)
            self.counts["ticks_per_sample"] = period
            for name, end in (("tx", self.transmitter), ("rx", self.receiver)):
                self.counts[f"{name}_dsp_hz"] = round(
                    end.converter.cycles_per_tick * vita.TICK_RATE
                )
        self.transmitter.play(self._air, self.now, count)
        self.now += count * period
        self._air.advance(self.now)
        self.receiver.deliver(self._air)

    def _handle(self, port: int, datagram: bytes) -> None:
        if port == network.CONTROL:
            self.network.send(port, self._firmware.answer(datagram))
        elif vita.is_greeting(datagram):
            pass
        elif port == network.TX:
            self.transmitter.accept(vita.parse(datagram))
        elif port == network.FIFO and self.commands_to_lose:
            self.commands_to_lose -= 1
            self.counts["lost_commands"] += 1
        elif port == network.FIFO:
            command, value = struct.unpack(">II", vita.parse(datagram).payload)
            if command & _FIFO_WRITE:
                self._write(command & 0xFF, value)
            else:
                value = self._read(command & 0xFF)
            self.network.send(port, vita.context(0, self.now, command, value))

    def _read(self, register: int) -> int:
        if register == _TICKS_HIGH:
            return self.now >> 32
        if register == _TICKS_LOW:
            if self._air is None:
                self.now += 12_345  # even an idle clock is never on a round number for long
            self._read_at = self.now
            return self.now % 2**32
        return _FIXED_READBACK.get(register, 0)

    def _write(self, register: int, value: int) -> None:
        if 0 <= register - _TIME < 4:
            self._write_time(register - _TIME, value)
        elif 0 <= register - _RX_CONTROL < 9:
            self.receiver.write(register - _RX_CONTROL, value, self.now)
        elif 0 <= register - _RX_CONVERTER < 4:
            self.receiver.converter.write(register - _RX_CONVERTER, value)
        elif 0 <= register - _TX_CONTROL < 6:
            self.transmitter.write(register - _TX_CONTROL, value)
        elif 0 <= register - _TX_CONVERTER < 3:
            self.transmitter.converter.write(register - _TX_CONVERTER, value)

    def _write_time(self, register: int, value: int) -> None:
        self._time_registers[register] = value
        high, low, _, at_once = self._time_registers
        if register == 0 and at_once:  # no PPS is connected, so the other kind never latches
            self.now, self._air = high << 32 | low, None
