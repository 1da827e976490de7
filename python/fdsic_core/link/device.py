"""A USRP around the simulated link: its clock, its transmit queue, its reports and its faults.

Time is the device's sample count. It runs on through lost samples, as `rx_time` does.
"""

import cmath
import heapq
import itertools
import math
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from fdsic_core.errors import InputError
from fdsic_core.link.parameters import Link
from fdsic_core.link.propagation import BLOCK
from fdsic_core.link.simulation import LinkStream
from fdsic_core.link.tx_queue import TxQueue
from fdsic_core.signals import impairments

PACKET = 363  # samples in an N210's Ethernet packet
N210_LEAD = 712 * PACKET  # its transmit buffer
MAX_LEAD = 1 << 24
MAX_REPORTS = 1000  # UHD keeps this many async messages
TICK_RATE_HZ = 100e6  # a burst or a restart may begin on any tick
BURST_GAP = (200, 4000)  # samples that a host takes over the next untimed burst

# Each fault's default size.
TX_FAULTS = {
    "underflow": 20 * PACKET,  # samples never aired; a timed stream comes back aligned
    "late": 20 * PACKET,  # the same, reported only as late packets
    "tx_slip": 1000,  # samples by which tx falls behind for good; negative skips ahead
    "tx_gain": 10.0,  # dB more drive into the amplifier
}
RX_FAULTS = {
    "rx_loss": 3 * PACKET,  # samples lost, then an rx_time tag
    "rx_loss_untagged": 16 * PACKET,  # the packet counter wraps, so UHD does not notice
    "overflow": 0,  # the receiver halts until `restart_rx`
    "rx_restart": 20_000,  # at least this many samples lost, then it restarts off the sample grid
    "rx_gain": 10.0,  # dB; enough of it clips the ADC
    "nan": 100,  # rx samples that become NaN and Inf
    "retune": 1e6,  # Hz; every path takes a new phase
}
FAULTS = TX_FAULTS | RX_FAULTS


@dataclass(frozen=True)
class Fault:
    kind: str
    at: int | None = None  # device time in samples; None is as soon as possible
    size: float | None = None  # in the kind's unit; None is its default

    def __post_init__(self) -> None:
        if self.kind not in FAULTS:
            raise InputError(f"unknown fault {self.kind!r}; choose from {', '.join(FAULTS)}")
        limit = 100 if self.kind.endswith("gain") else 1e10
        low = -limit if self.kind in ("tx_slip", "tx_gain", "rx_gain", "retune") else 0
        if not low <= self.amount <= limit:
            raise InputError(f"{self.kind} takes a size from {low:g} to {limit:g}, not {self.size}")
        if not 0 <= (self.at or 0) < math.inf:
            raise InputError(f"a fault cannot happen at sample {self.at}")

    @property
    def amount(self) -> float:
        return FAULTS[self.kind] if self.size is None else self.size


class Report(NamedTuple):
    time: int
    event: str  # one of UHD's event codes, or "overflow" from the receiver


class Received(NamedTuple):
    time: int  # of the first sample
    fraction: float  # of a sample, by which it is later than that
    tagged: bool  # UHD would put rx_time, rx_rate and rx_freq on it
    center_hz: float
    signals: tuple[np.ndarray, ...]  # every rx, then the remote signal in each, then the noise


class Device:
    """Not thread-safe: its block calls it from one thread."""

    def __init__(
        self,
        link: Link,
        lead: int = N210_LEAD,
        center_hz: float = 915e6,
        faults: Iterable[Fault] = (),
        burst_gap: tuple[int, int] = BURST_GAP,
    ) -> None:
        if not (np.shape(burst_gap) == (2,) and 0 <= burst_gap[0] <= burst_gap[1] <= 1e12):
            raise InputError(f"burst_gap must be (fewest, most) samples, not {burst_gap}")
        if not 0 <= lead <= MAX_LEAD:
            raise InputError(f"the transmit lead must be from 0 to {MAX_LEAD} samples, not {lead}")
        self.stream = LinkStream(link)
        self.lead = lead
        self.center_hz = center_hz
        self.tx_time = 0  # of the next sample that `transmit` is given
        self.in_burst = False
        self.halted = False
        self.needs_tag = True
        self._queues = [TxQueue() for _ in range(link.tx_channels)]
        self._burst_gap = int(burst_gap[0]), int(burst_gap[1])
        self._ticks = max(round(TICK_RATE_HZ / link.rate_hz), 1)  # in a sample
        self._tx_fraction = self._rx_fraction = 0.0
        self._tx_turn: complex = 1
        self._rx_turn: complex = 1
        self._order = itertools.count()
        self._tx_faults: list[tuple[int, int, Fault]] = []
        self._rx_faults: list[tuple[int, int, Fault]] = []
        self._reports: deque[Report] = deque(maxlen=MAX_REPORTS)
        # One for each side, since how far tx runs ahead differs from run to run.
        self._rx_rng, self._tx_rng = (np.random.default_rng([link.seed, k]) for k in (99, 98))
        self._tx_gain = self._rx_gain = 1.0
        self._to_skip = 0  # tx samples
        self._muted_until = self._lost_until = self._nan_until = 0
        for fault in faults:
            self.inject(fault)

    def inject(self, fault: Fault) -> None:
        pending = self._tx_faults if fault.kind in TX_FAULTS else self._rx_faults
        heapq.heappush(pending, (int(fault.at or 0), next(self._order), fault))

    def restart_rx(self, timed: bool = True) -> None:
        """A stream command. One that is not timed lands on any tick."""
        if self.halted:
            self._restart(self.stream.position, 0.0 if timed else self._any_tick(self._rx_rng))
        self.halted, self.needs_tag = False, True

    def start_burst(self, time: float | None) -> None:
        """What follows airs at `time`, or after a gap. The part that is already late never airs."""
        follows_on = self.in_burst or not self.tx_time or not self._burst_gap[1]
        self.in_burst, self._to_skip = True, 0
        if time is None:
            if follows_on:
                return
            gap = self._tx_rng.integers(self._burst_gap[0], self._burst_gap[1] + 1)
            time = self.tx_time + int(gap) + self._any_tick(self._tx_rng)
        start, tick = divmod(round(time * self._ticks), self._ticks)
        self._tx_fraction = tick / self._ticks
        self._tx_turn = self._digital_turn(time)
        if start < self.tx_time:
            self._to_skip = self.tx_time - start
            self._report_late(self._to_skip)
        self.idle(start - self.tx_time)

    def end_burst(self) -> None:
        self.in_burst = False
        self._reports.append(Report(self.tx_time, "burst_ack"))

    def idle(self, samples: int) -> None:
        self.tx_time += max(samples, 0)

    def run_on(self) -> None:
        """Let the next BLOCK pass without waiting for tx. A burst that runs dry underflows."""
        missing = self.stream.position + self._needed_ahead() - self.tx_time
        if missing > 0 and self.in_burst:
            self.in_burst = False
            self._reports.append(Report(self.tx_time, "underflow"))
        self.idle(missing)

    def transmit(self, tx: np.ndarray) -> None:
        """With several transmitters, tx has a column for each."""
        if not self.in_burst:
            self.start_burst(None)
        while len(tx):
            while self._tx_faults and self._tx_faults[0][0] <= self.tx_time:
                self._tx_fault(heapq.heappop(self._tx_faults)[2])
            if self._to_skip:
                count = min(self._to_skip, len(tx))
                self._to_skip -= count
            else:
                end = _next(self.tx_time, self.tx_time + len(tx), self._tx_faults)
                if self._muted_until > self.tx_time:
                    count = min(end, self._muted_until) - self.tx_time
                    self.idle(count)
                else:
                    count = end - self.tx_time
                    sent = _scaled(tx[:count], self._tx_gain, self._tx_turn)
                    for queue, samples in zip(self._queues, sent.reshape(count, -1).T, strict=True):
                        queue.put(self.tx_time, samples, self._tx_fraction)
                    self.tx_time += count
            tx = tx[count:]

    def can_receive(self, tx_ended: bool = False) -> bool:
        """Within a burst, rx comes only once tx is a whole lead ahead of it."""
        ahead = self.tx_time - self.stream.position
        if tx_ended:
            return ahead > 0
        return ahead >= self._needed_ahead() + (self.lead if self.in_burst else 0)

    def receive(self) -> list[Received]:
        """Advance by one BLOCK, or to the end of tx, and return what reaches the host."""
        start = time = self.stream.position
        stop = min(start + BLOCK, self.tx_time)
        needed = start + BLOCK + self.stream.lookahead
        on_air = np.array([queue.take(needed - queue.time) for queue in self._queues])
        heard, fraction = self.stream.push(on_air), self._rx_fraction
        pieces = []
        while time < stop:
            while self._rx_faults and self._rx_faults[0][0] <= time:
                self._rx_fault(heapq.heappop(self._rx_faults)[2], time)
            end = _next(time, stop, self._rx_faults, self._lost_until, self._nan_until)
            if not self.halted and time >= self._lost_until:
                span = ..., slice(time - start, end - start)
                signals = self._deliver(time, heard.rx[span], heard.remote[span], heard.noise[span])
                pieces.append(Received(time, fraction, self.needs_tag, self.center_hz, signals))
                self.needs_tag = False
            time = end
        return pieces

    def reports(self) -> list[Report]:
        """Take the reports of events that have happened by now."""
        due = [report for report in self._reports if report.time <= self.stream.position]
        for report in due:
            self._reports.remove(report)
        return due

    def _needed_ahead(self) -> int:
        return BLOCK + self.stream.lookahead + impairments.SHIFT_REACH

    def _any_tick(self, rng: np.random.Generator) -> float:
        return int(rng.integers(self._ticks)) / self._ticks

    def _digital_turn(self, time: float) -> complex:
        """A converter's digital oscillator starts from zero with each burst, and each restart."""
        link = self.stream.link
        return cmath.rect(1, 2 * math.pi * (link.tuning_offset_hz / link.rate_hz * time % 1))

    def _restart(self, time: int, fraction: float) -> None:
        self.stream.shift_rx_clock(fraction - self._rx_fraction)
        self._rx_fraction, self._rx_turn = fraction, self._digital_turn(-time - fraction)

    def _report_late(self, samples: int) -> None:
        packets = min(math.ceil(samples / PACKET), MAX_REPORTS // 2)
        self._reports.extend([Report(self.tx_time, "time_error")] * packets)

    def _tx_fault(self, fault: Fault) -> None:
        samples = int(fault.amount)
        if fault.kind == "tx_gain":
            self._tx_gain *= impairments.amplitude(fault.amount)
        elif fault.kind == "tx_slip":
            self._reports.append(Report(self.tx_time, "underflow" if samples > 0 else "seq_error"))
            self._to_skip += max(-samples, 0)
            self.idle(samples)
        else:
            if fault.kind == "underflow":
                self._reports.append(Report(self.tx_time, "underflow"))
            self._report_late(samples)
            self._muted_until = max(self._muted_until, self.tx_time + samples)

    def _rx_fault(self, fault: Fault, time: int) -> None:
        if fault.kind.startswith("rx_loss"):
            self._lost_until = max(self._lost_until, time + int(fault.amount))
            self.needs_tag |= fault.kind == "rx_loss"
        elif fault.kind == "overflow":
            self.halted = True
            self._reports.append(Report(time, "overflow"))
        elif fault.kind == "rx_restart":
            next_block = self.stream.position  # the link moves its clock only between blocks
            self._lost_until = max(self._lost_until, time + int(fault.amount), next_block)
            self._restart(self._lost_until, self._any_tick(self._rx_rng))
            self._reports.append(Report(time, "overflow"))
            self.needs_tag = True
        elif fault.kind == "rx_gain":
            self._rx_gain *= impairments.amplitude(fault.amount)
        elif fault.kind == "nan":
            self._nan_until = max(self._nan_until, time + int(fault.amount))
        else:
            self._retune(fault.amount)

    def _retune(self, step_hz: float) -> None:
        """The tag comes at once and the change up to a BLOCK later, in UHD's order."""
        self.stream.retune(step_hz, self._rx_rng.uniform(0, 2 * math.pi))
        self.center_hz += step_hz
        self.needs_tag = True

    def _deliver(self, time: int, *signals: np.ndarray) -> tuple[np.ndarray, ...]:
        if (gain := self._rx_gain * self._rx_turn) != 1:
            rx, *parts = (signal * gain for signal in signals)
            signals = (impairments.clip(rx) if self.stream.link.bits else rx, *parts)
        if time < self._nan_until:
            even = (time + np.arange(signals[0].shape[-1])) % 2 == 0
            signals[0][:] = np.where(even, np.nan, np.inf)
        return tuple(row for signal in signals for row in np.atleast_2d(signal))


def _scaled(tx: np.ndarray, gain: float, turn: complex) -> np.ndarray:
    scaled = (tx.view(tx.real.dtype) * gain).view(tx.dtype)  # by parts: Inf·0j would be NaN
    return scaled if turn == 1 else scaled * turn


def _next(now: int, limit: int, pending: list[tuple[int, int, Any]], *marks: int) -> int:
    """The first time after `now` at which something changes."""
    return min(limit, *(t for t in (limit, *marks, *(p[0] for p in pending[:1])) if t > now))
