"""The whole device: its boards, and a clock that waits for the host.

A real N210's clock never stops, so a host that is kept from running for 10 ms loses samples. This
clock runs no faster than real time, and stands still while the host owes it transmit samples or has
received ones unread. Faults therefore happen only when a test asks for them, or when the host makes
no progress for PATIENCE_S, as it would if its flowgraph were deadlocked. A free-running clock
waits for nothing once it has started.
"""

import time
from collections import Counter

from . import network, vita
from .air import Air
from .board import Board

PATIENCE_S = 60.0
_STEP = 4096  # samples
_POLL_S = 0.005
_UNWATCHED_TICKS = vita.TICK_RATE // 20
_START_MARGIN_TICKS = vita.TICK_RATE // 100
_UNREAD_LIMIT = 128 * 1024  # with one more burst, still well inside Linux's default socket buffer

ADDRESSES = ("127.0.0.1", "127.0.0.3")


class N210:
    """One, or two that share their clock and time as a MIMO cable makes them."""

    def __init__(
        self, listens_first: bool = False, boards: int = 1, free_running: bool = False
    ) -> None:
        self._listens_first, self._free_running = listens_first, free_running
        self.counts: Counter[str] = Counter()  # over all boards
        self.boards = [Board(address, self, self.counts) for address in ADDRESSES[:boards]]
        self.now = 0  # ticks
        self._air: Air | None = None  # exists while the clock runs
        self._due = self._stepped_at = time.monotonic()
        self._nap_s = _POLL_S
        self._zero_at = time.monotonic()  # when the clock would have shown 0
        self._read_at = 0  # the time that the host last saw

    @property
    def streaming(self) -> bool:
        return self._air is not None

    @property
    def streamed_s(self) -> float:
        """Device time since the first received sample."""
        return (self.now - self.counts.get("rx_first_tick", self.now)) / vita.TICK_RATE

    def read_time(self) -> int:
        if self._air is None:
            self.now += 12_345  # even an idle clock is never on a round number for long
        self._read_at = self.now
        return self.now

    def set_time(self, ticks: int) -> None:
        self.now, self._air = ticks, None
        self._zero_at = time.monotonic() - ticks / vita.TICK_RATE

    def serve(self) -> None:
        """Answer what has arrived, and advance the clock by at most one step."""
        networks = [board.network for board in self.boards]
        network.wait(networks, max(self._due - time.monotonic(), self._nap_s))
        self._approach_start()
        for board in self.boards:
            board.answer()
        wall, self._nap_s = time.monotonic(), _POLL_S
        if not any(board.busy for board in self.boards):
            self._air, self._stepped_at = None, wall
        elif wall >= self._due and all(each.connected for each in networks):
            count = min(map(self._samples_allowed, self.boards))
            if count:
                self._stepped_at = wall
            elif wall - self._stepped_at > PATIENCE_S:
                self.counts["impatient_steps"] += 1
                count = _STEP
            else:
                for board in self.boards:
                    board.transmitter.acknowledge(self.now)
                return
            keeps_time = self._free_running and self.streaming
            self._step(count)
            duration = count * self.boards[0].transmitter.converter.period / vita.TICK_RATE
            began = self._due if keeps_time else max(self._due, wall - duration / 2)
            self._due, self._nap_s = began + duration, 0.0

    def play_out(self) -> None:
        """Transmit what the host left behind."""
        for board in self.boards:
            board.answer()
        while any(board.transmitter.busy for board in self.boards):
            self._step(_STEP)

    def _approach_start(self) -> None:
        """While a timed rx start waits for tx, follow the wall clock until just before it."""
        if self._air is None and all(
            board.receiver.busy and not board.transmitter.busy for board in self.boards
        ):
            wall = round((time.monotonic() - self._zero_at) * vita.TICK_RATE)
            start = min(board.receiver.starts_at for board in self.boards)
            self.now = max(self.now, min(wall, start - _START_MARGIN_TICKS))

    def _samples_allowed(self, board: Board) -> int:
        # A timed start must not pass before the host has scheduled both directions.
        tx_ready = board.transmitter.busy or self._listens_first
        if self._air is None and not (board.receiver.busy and tx_ready):
            return 0
        if self._free_running:
            return _STEP
        unread = board.network.unread_bytes(network.RX)
        # The host cannot read one receiver while it waits for another that has halted.
        others_flow = all(each.receiver.streaming for each in self.boards if each is not board)
        if board.receiver.busy and others_flow and unread > _UNREAD_LIMIT:
            return 0
        # However slow the host's watchdog is, it sees a halt early, and its restart is on time.
        # With two boards, it reads of the halt only after a further packet from the other.
        unseen = unread and len(self.boards) == 1
        if board.receiver.overflowed and (unseen or self.now - self._read_at > _UNWATCHED_TICKS):
            return 0
        supply = board.transmitter.supply(self.now)
        return _STEP if supply is None else min(supply, _STEP)

    def _step(self, count: int) -> None:
        first = self.boards[0]
        period = first.transmitter.converter.period
        if any(b.receiver.busy and b.receiver.converter.period != period for b in self.boards):
            raise NotImplementedError("the emulator needs equal transmit and receive rates")
        if self._air is None:
            self.now -= self.now % period
            self._air = Air(self.now, period, len(self.boards))
            self.counts["ticks_per_sample"] = period
            for name, end in (("tx", first.transmitter), ("rx", first.receiver)):
                self.counts[f"{name}_dsp_hz"] = round(
                    end.converter.cycles_per_tick * vita.TICK_RATE
                )
        radios = list(zip(self.boards, self._air.antennas, strict=True))
        for board, antennas in radios:
            board.transmitter.play(antennas, self.now, count)
        self.now += count * period
        self._air.advance(self.now)
        for board, antennas in radios:
            board.receiver.deliver(antennas)
