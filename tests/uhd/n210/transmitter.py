"""The transmit chain: a packet queue played on the device's clock, flow control and errors."""

from collections import Counter, deque
from collections.abc import Callable

import numpy as np

from . import vita
from .air import Antennas
from .converter import Converter

_CODES = {"burst_ack": 1, "underflow": 2, "seq_error": 4, "time_error": 8, "seq_error_in_burst": 32}
_NEXT_BURST = 4
_ENABLED = 1 << 31
_IDLE_TICKS = vita.TICK_RATE // 100  # after which the up-converter stops, as at the end of a burst


class Transmitter:
    """Like the FPGA, it reads a packet's time only when idle: at first, or after an error."""

    def __init__(self, send: Callable[[bytes], None], counts: Counter[str]) -> None:
        self.converter = Converter(cic_order=3)
        self._rng = np.random.default_rng(0)
        self._stops_at = 0
        self._phase = 0  # ticks by which its samples follow multiples of the period
        self.withheld_until = 0  # fault: until this tick, packets are as if not yet sent
        self.to_lose = 0  # fault: this many packets never arrive
        self._send, self._counts = send, counts
        self._stream = self._policy = 0
        self._ticks_per_update = self._packets_per_update = 0
        self._clear()

    def _clear(self) -> None:
        self.in_burst = False  # the host has begun a burst and not ended it
        self._queue: deque[vita.HostPacket] = deque()
        self._queued = 0  # samples
        self._playing = np.zeros(0, np.complex64)
        self._last_of_burst = self._running = self._skipping_burst = False
        self._sequence = self._acknowledged = -1
        self._updated_at = 0

    def write(self, register: int, value: int) -> None:
        if register == 0:
            self._clear()
        elif register == 1 and value:
            raise NotImplementedError("the emulator carries only sc16 samples")
        elif register == 2:
            self._stream = value
        elif register == 3:
            self._policy = value
        elif register == 4:
            self._ticks_per_update = value & ~_ENABLED
        elif register == 5:
            self._packets_per_update = value & ~_ENABLED

    @property
    def busy(self) -> bool:
        return bool(self._queue) or self._running

    def accept(self, packet: vita.HostPacket) -> None:
        if self.to_lose:
            self.to_lose -= 1
            return
        self._queue.append(packet)
        self._queued += len(packet.payload) // 4
        self.in_burst = not packet.ends_burst
        counts = self._counts
        counts["tx_packets"] += 1
        counts["tx_untimed_packets"] += packet.tick is None and not packet.ends_burst
        counts["tx_most_packets_queued"] = max(counts["tx_most_packets_queued"], len(self._queue))
        counts["tx_most_samples_queued"] = max(counts["tx_most_samples_queued"], self._queued)

    def supply(self, now: int) -> int | None:
        """How many samples can play before the host has to send more; None for any number."""
        if not self.in_burst or now < self.withheld_until:
            return None
        self._settle(now)
        return len(self._playing) + self._queued

    def play(self, air: Antennas, now: int, count: int) -> None:
        """Transmit for `count` samples from tick `now`."""
        period = self.converter.period
        done = 0
        while done < count:
            tick = now + done * period
            if not len(self._playing):
                done += self._load(tick)
                if not len(self._playing):
                    continue
            piece, self._playing = np.split(self._playing, [count - done])
            tick = now + done * period + self._phase
            air.transmit(tick, self.converter.tuned(tick, piece))
            done += len(piece)
            self._counts["tx_samples"] += len(piece)
            self._stops_at = now + done * period + _IDLE_TICKS
            if self._last_of_burst and not len(self._playing):
                self._stops_at = 0
                self._report("burst_ack", now + done * period)
        if 0 < self._ticks_per_update <= abs(now - self._updated_at):
            self.acknowledge(now)

    def acknowledge(self, now: int) -> None:
        """Tell the host which packet last left the queue, so that it may send more."""
        self._updated_at = now
        if self._sequence != self._acknowledged:
            self._acknowledged = self._sequence
            self._send(vita.context(self._stream, now, 0, self._sequence))

    def _load(self, tick: int) -> int:
        """Start playing the next packet, or return how many samples of silence come first."""
        period = self.converter.period
        withheld = -((tick - self.withheld_until) // period)
        if withheld <= 0:
            self._settle(tick)
        if withheld > 0 or not self._queue:
            if self._running:
                self._fail("underflow", tick)
            return withheld if withheld > 0 else 1 << 62
        if not self._running:
            start = self._queue[0].tick
            if start is None:  # it begins on whichever tick it arrives
                start = tick + int(self._rng.integers(period))
            if start >= tick + period:
                return (start - tick) // period
            self._running, self._phase = True, start % period
            if start >= self._stops_at:
                self.converter.started_at = start
            self._counts.setdefault("tx_first_tick", start)
        packet = self._take(tick)
        self._playing = self.converter.decode(packet.payload)
        peak = np.abs(self._playing.view(np.float32)).max(initial=0) / self.converter.gain
        self._counts["tx_packets_at_full_scale"] += int(peak > 0.9999)
        self._last_of_burst = packet.ends_burst
        return 0

    def _settle(self, tick: int) -> None:
        """Discard the packets at the head of the queue that must not play."""
        while self._queue and not len(self._playing):
            packet = self._queue[0]
            if not self._skipping_burst:
                if packet.sequence != (self._sequence + 1) % 2**32:
                    self._fail("seq_error_in_burst" if self._running else "seq_error", tick)
                elif not self._running and packet.tick is not None and packet.tick < tick:
                    self._fail("time_error", tick)
                else:
                    return
            if self._take(tick).ends_burst:
                self._skipping_burst = False

    def _take(self, tick: int) -> vita.HostPacket:
        packet = self._queue.popleft()
        self._queued -= len(packet.payload) // 4
        self._sequence = packet.sequence
        if 0 < self._packets_per_update <= self._sequence - self._acknowledged:
            self.acknowledge(tick)
        return packet

    def _fail(self, event: str, tick: int) -> None:
        self._skipping_burst = self._policy == _NEXT_BURST
        self._report(event, tick)

    def _report(self, event: str, tick: int) -> None:
        self._running = False
        self._counts[event] += 1
        self._send(vita.context(self._stream, tick, _CODES[event], 0))
