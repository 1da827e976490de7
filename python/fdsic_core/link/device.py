"""A USRP around the simulated link: its clock, its transmit queue, its reports and its faults.

Time is the device's sample count. It runs on through lost samples, as `rx_time` does.
"""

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
from fdsic_core.signals import impairments

PACKET = 363  # samples in an N210's Ethernet packet
N210_LEAD = 712 * PACKET  # its transmit buffer
MAX_LEAD = 1 << 24
MAX_REPORTS = 1000  # UHD keeps this many async messages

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
    tagged: bool  # UHD would put rx_time, rx_rate and rx_freq on it
    center_hz: float
    signals: tuple[np.ndarray, ...]  # rx, then the remote signal and the noise within it


class Device:
    """Not thread-safe: its block calls it from one thread."""

    def __init__(
        self,
        link: Link,
        lead: int = N210_LEAD,
        center_hz: float = 915e6,
        faults: Iterable[Fault] = (),
    ) -> None:
        if not 0 <= lead <= MAX_LEAD:
            raise InputError(f"the transmit lead must be from 0 to {MAX_LEAD} samples, not {lead}")
        self.stream = LinkStream(link)
        self.lead = lead
        self.center_hz = center_hz
        self.tx_time = 0  # of the next sample that `transmit` is given
        self.in_burst = True
        self.halted = False
        self.needs_tag = True
        self._queue: deque[np.ndarray] = deque([_silence(0)])  # waiting to go on the air
        self._aired = 0
        self._order = itertools.count()
        self._tx_faults: list[tuple[int, int, Fault]] = []
        self._rx_faults: list[tuple[int, int, Fault]] = []
        self._reports: deque[Report] = deque(maxlen=MAX_REPORTS)
        self._rng = np.random.default_rng([link.seed, 99])
        self._tx_gain = self._rx_gain = 1.0
        self._to_skip = 0  # tx samples
        self._muted_until = self._lost_until = self._nan_until = 0
        for fault in faults:
            self.inject(fault)

    def inject(self, fault: Fault) -> None:
        pending = self._tx_faults if fault.kind in TX_FAULTS else self._rx_faults
        heapq.heappush(pending, (int(fault.at or 0), next(self._order), fault))

    def restart_rx(self) -> None:
        """A stream command."""
        self.halted, self.needs_tag = False, True

    def start_burst(self, time: int | None) -> None:
        """What follows airs at `time`, or at once. The part that is already late never airs."""
        self.in_burst, self._to_skip = True, 0
        if time is None:
            return
        if time < self.tx_time:
            self._to_skip = self.tx_time - time
            self._report_late(self._to_skip)
        self.idle(time - self.tx_time)

    def end_burst(self) -> None:
        self.in_burst = False
        self._reports.append(Report(self.tx_time, "burst_ack"))

    def idle(self, samples: int) -> None:
        if samples > 0:
            self._enqueue(_silence(samples))

    def transmit(self, tx: np.ndarray) -> None:
        self.in_burst = True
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
                    self._enqueue(_scaled(tx[:count], self._tx_gain))
            tx = tx[count:]

    def can_receive(self, tx_ended: bool = False) -> bool:
        """Within a burst, rx comes only once tx is a whole lead ahead of it."""
        ahead = self.tx_time - self.stream.position
        if tx_ended:
            return ahead > 0
        return ahead >= BLOCK + self.stream.lookahead + (self.lead if self.in_burst else 0)

    def receive(self) -> list[Received]:
        """Advance by one BLOCK, or to the end of tx, and return what reaches the host."""
        start = time = self.stream.position
        stop = min(start + BLOCK, self.tx_time)
        heard = self.stream.push(self._air(start + BLOCK + self.stream.lookahead - self._aired))
        pieces = []
        while time < stop:
            while self._rx_faults and self._rx_faults[0][0] <= time:
                self._rx_fault(heapq.heappop(self._rx_faults)[2], time)
            end = _next(time, stop, self._rx_faults, self._lost_until, self._nan_until)
            if not self.halted and time >= self._lost_until:
                span = slice(time - start, end - start)
                signals = self._deliver(time, heard.rx[span], heard.remote[span], heard.noise[span])
                pieces.append(Received(time, self.needs_tag, self.center_hz, signals))
                self.needs_tag = False
            time = end
        return pieces

    def reports(self) -> list[Report]:
        """Take the reports of events that have happened by now."""
        due = [report for report in self._reports if report.time <= self.stream.position]
        for report in due:
            self._reports.remove(report)
        return due

    def _enqueue(self, samples: np.ndarray) -> None:
        self._queue.append(samples)
        self.tx_time += len(samples)

    def _air(self, count: int) -> np.ndarray:
        air = np.zeros(count, np.complex64)
        filled = 0
        while self._queue and filled < count:
            head = self._queue.popleft()
            taken = min(len(head), count - filled)
            air[filled : filled + taken] = head[:taken]
            filled += taken
            if taken < len(head):
                self._queue.appendleft(head[taken:])
        self._aired += count
        return air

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
        elif fault.kind == "rx_gain":
            self._rx_gain *= impairments.amplitude(fault.amount)
        elif fault.kind == "nan":
            self._nan_until = max(self._nan_until, time + int(fault.amount))
        else:
            self._retune(fault.amount)

    def _retune(self, step_hz: float) -> None:
        """The tag comes at once and the change up to a BLOCK later, in UHD's order."""
        self.stream.retune(step_hz, self._rng.uniform(0, 2 * math.pi))
        self.center_hz += step_hz
        self.needs_tag = True

    def _deliver(self, time: int, *signals: np.ndarray) -> tuple[np.ndarray, ...]:
        if self._rx_gain != 1:
            rx, *parts = (signal * self._rx_gain for signal in signals)
            signals = (impairments.clip(rx) if self.stream.link.bits else rx, *parts)
        if time < self._nan_until:
            even = (time + np.arange(len(signals[0]))) % 2 == 0
            signals[0][:] = np.where(even, np.nan, np.inf)
        return signals


def _silence(samples: int) -> np.ndarray:
    """Zeros that take no memory, since a gap between bursts may be minutes long."""
    return np.broadcast_to(np.complex64(0), samples)


def _scaled(tx: np.ndarray, gain: float) -> np.ndarray:
    if gain == 1:
        return tx.copy()
    return (tx.view(tx.real.dtype) * gain).view(tx.dtype)  # by parts: Inf·0j would be NaN


def _next(now: int, limit: int, pending: list[tuple[int, int, Any]], *marks: int) -> int:
    """The first time after `now` at which something changes."""
    return min(limit, *(t for t in (limit, *marks, *(p[0] for p in pending[:1])) if t > now))
