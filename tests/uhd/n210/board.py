"""One motherboard: its ports and its registers."""

import struct
from collections import Counter
from functools import partial
from typing import Protocol

from . import network, vita
from .firmware import Firmware
from .receiver import Receiver
from .transmitter import Transmitter

# Where each part's settings registers begin
_TIME, _RX_CONTROL, _RX_CONVERTER, _TX_CONTROL, _TX_CONVERTER = 10, 32, 48, 144, 160
_FIXED_READBACK = {
    9: 0x0001_0001,  # daughterboard pins: both synthesisers are locked
    12: 11 << 16 | 1,  # FPGA version
}
_TICKS_HIGH, _TICKS_LOW = 10, 11
_LOCKS, _MIMO_LOCKED, _REFERENCE_LOCKED = 13, 1 << 10, 1 << 11
_FIFO_WRITE = 1 << 8


class Clock(Protocol):
    now: int  # ticks

    def read_time(self) -> int: ...

    def set_time(self, ticks: int) -> None: ...


class Board:
    def __init__(self, address: str, clock: Clock, counts: Counter[str]) -> None:
        self.network = network.Network(address)
        self.receiver = Receiver(partial(self.network.send, network.RX), counts)
        self.transmitter = Transmitter(partial(self.network.send, network.TX), counts)
        self.commands_to_lose = 0  # fault
        self.has_references = True  # at its REF IN and on its MIMO cable
        self._clock, self._counts = clock, counts
        self._firmware = Firmware(address, self._read, self._write)
        self._time_registers = [0] * 4

    @property
    def busy(self) -> bool:
        return self.receiver.busy or self.transmitter.busy or self.transmitter.in_burst

    def answer(self) -> None:
        for port, datagram in self.network.receive():
            self._handle(port, datagram)

    def _handle(self, port: int, datagram: bytes) -> None:
        if port == network.CONTROL:
            self.network.send(port, self._firmware.answer(datagram))
        elif vita.is_greeting(datagram):
            pass
        elif port == network.TX:
            self.transmitter.accept(vita.parse(datagram))
        elif port == network.FIFO and self.commands_to_lose:
            self.commands_to_lose -= 1
            self._counts["lost_commands"] += 1
        elif port == network.FIFO:
            command, value = struct.unpack(">II", vita.parse(datagram).payload)
            if command & _FIFO_WRITE:
                self._write(command & 0xFF, value)
            else:
                value = self._read(command & 0xFF)
            self.network.send(port, vita.context(0, self._clock.now, command, value))

    def _read(self, register: int) -> int:
        if register == _TICKS_HIGH:
            return self._clock.now >> 32
        if register == _TICKS_LOW:
            return self._clock.read_time() % 2**32
        if register == _LOCKS:
            return (_MIMO_LOCKED | _REFERENCE_LOCKED) * self.has_references
        return _FIXED_READBACK.get(register, 0)

    def _write(self, register: int, value: int) -> None:
        if 0 <= register - _TIME < 4:
            self._write_time(register - _TIME, value)
        elif 0 <= register - _RX_CONTROL < 9:
            self.receiver.write(register - _RX_CONTROL, value, self._clock.now)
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
            self._clock.set_time(high << 32 | low)
