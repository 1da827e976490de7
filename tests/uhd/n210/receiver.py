"""The receive chain: stream commands in, timestamped packets out."""

from collections import Counter, deque
from collections.abc import Callable
from dataclasses import dataclass

from . import vita
from .air import Antennas
from .converter import Converter

_AT_ONCE, _CHAINED, _CONTINUOUS, _STOP = (1 << bit for bit in (31, 30, 29, 28))
_LATE_COMMAND, _BROKEN_CHAIN, _OVERFLOW = 2, 4, 8


@dataclass
class _Command:
    flags: int
    tick: int
    remaining: int


class Receiver:
    def __init__(self, send: Callable[[bytes], None], counts: Counter[str]) -> None:
        self.converter = Converter(cic_order=4)
        self.to_drop = 0  # fault: this many packets never reach the host
        self.overflowed = False  # and has had no command since
        self._send, self._counts = send, counts
        self._commands: deque[_Command] = deque()
        self._next_tick: int | None = None  # of the next sample to send, while streaming
        self._word = self._high_ticks = self._stream = self._packet_count = 0
        self._packet_samples = 1

    @property
    def busy(self) -> bool:
        return bool(self._commands)

    @property
    def streaming(self) -> bool:
        return self._next_tick is not None

    @property
    def starts_at(self) -> int:
        """The tick of its first command, while it is busy."""
        return self._commands[0].tick

    def write(self, register: int, value: int, now: int) -> None:
        if register == 0:
            self._word = value
        elif register == 1:
            self._high_ticks = value
        elif register == 2:
            self._command(self._high_ticks << 32 | value, now)
        elif register == 3 and value:
            raise NotImplementedError("the emulator carries only sc16 samples")
        elif register == 5:
            self._stream, self._packet_count = value, 0
        elif register == 7:
            self._packet_samples = value
        elif register == 8:
            self._halt()

    def overflow(self, now: int) -> None:
        """Stop as the FPGA does when its FIFO fills. Only a new command restarts it."""
        self._fail("overflow", _OVERFLOW, now)
        self.overflowed = True

    def deliver(self, air: Antennas) -> None:
        """Send every packet whose last sample has been received."""
        period = self.converter.period
        while self._commands:
            command = self._commands[0]
            tick = command.tick if self._next_tick is None else self._next_tick
            continuous = command.flags & _CONTINUOUS
            count = self._packet_samples
            if not continuous:
                count = min(count, command.remaining)
            samples = air.received(tick, count)
            if samples is None:
                return
            if self._next_tick is None:
                self.converter.started_at = tick
            samples = self.converter.tuned(tick, samples)
            self._next_tick = tick + count * period
            command.remaining -= count
            finished = not continuous and not command.remaining
            self._emit(tick, self.converter.encode(samples), finished)
            if finished:
                self._finish(tick)

    def _command(self, tick: int, now: int) -> None:
        self.overflowed = False
        if self._word & _STOP:
            self._counts["rx_stops"] += 1
            self._halt()
            return
        if self._word & _AT_ONCE:
            # A real command lands on any tick, so let this one fall between two samples.
            tick = now + self.converter.period // 3
        elif tick < now and not self._commands:
            self._fail("late_command", _LATE_COMMAND, now)
            return
        self._commands.append(_Command(self._word, tick, self._word % _STOP))
        if self._word & _CONTINUOUS:
            self._counts["rx_starts"] += 1

    def _emit(self, tick: int, payload: bytes, finished: bool) -> None:
        self._counts.setdefault("rx_first_tick", tick)
        if self.to_drop:
            self.to_drop -= 1
            self._counts["rx_dropped_packets"] += 1
        else:
            last = finished and not self._commands[0].flags & _CHAINED
            self._send(vita.data(self._stream, self._packet_count, tick, payload, last))
            self._counts["rx_samples"] += len(payload) // 4
        self._packet_count += 1

    def _finish(self, tick: int) -> None:
        if not self._commands.popleft().flags & _CHAINED:
            self._next_tick = None
        elif not self._commands:
            self._fail("broken_chain", _BROKEN_CHAIN, tick)

    def _fail(self, event: str, code: int, tick: int) -> None:
        self._halt()
        self._counts[event] += 1
        self._send(vita.context(self._stream, tick, code))

    def _halt(self) -> None:
        self._commands.clear()
        self._next_tick = None
