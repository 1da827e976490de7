"""The canceller over a pair of recordings: put right what can be, stream, and measure."""

import dataclasses
import itertools
import math
import statistics
import time
from dataclasses import dataclass
from typing import Any

import numpy as np
from fdsic_core.diagnosis.findings import Diagnosis
from fdsic_core.diagnosis.match import NEAR, Match
from fdsic_core.measurement.meter import LAST_SAMPLES, Meter
from fdsic_core.measurement.power import cancellation_from_powers_db

from .offline import Write, run_stream

AS_RECORDED = Match(0, False, 0.0, 0.0, 0.0, 0.0, 0, 0)
STRETCH = 1 << 19  # samples
TRACKABLE_TURN = 0.1  # radians over the samples that the match was found on


@dataclass(frozen=True)
class Outcome:
    status: dict[str, Any]  # the canceller's last
    delay: int | None
    speed_msps: float  # from building the flowgraph to its end
    steady_msps: float | None  # the median over stretches, which leaves calibrations out
    tx: Meter  # all three are on rx's time axis, to within the canceller's own delay
    rx: Meter
    out: Meter
    scored: slice  # of the meters' bins

    @property
    def span(self) -> tuple[int, int]:
        return int(self.rx.edges[self.scored.start]), int(self.rx.edges[self.scored.stop])

    @property
    def cancellation_db(self) -> float:
        """DC is not counted as cancelled power, but any that is left counts as residual."""
        if not self.status["filters"] or not self.rx.variance(self.scored):
            return 0.0
        return cancellation_from_powers_db(
            self.rx.variance(self.scored), self.out.power(self.scored)
        )


def choose_correction(diagnosis: Diagnosis) -> Match:
    """What the canceller cannot follow: conjugation, a frequency offset, a very long delay."""
    match = diagnosis.match
    if match is None:
        return AS_RECORDED
    turning = 2 * math.pi * abs(match.frequency) * match.length > TRACKABLE_TURN
    return dataclasses.replace(
        match,
        delay=match.delay if abs(match.delay) > NEAR - 1024 else 0,
        frequency=match.frequency if turning else 0.0,
    )


def cancel_recordings(
    diagnosis: Diagnosis, correction: Match, write: Write, **options: Any
) -> Outcome:
    """`options` are the canceller's. Samples that are not finite come out as zeros."""
    tx, rx = diagnosis.tx, diagnosis.rx
    tx_length = max(tx.length + correction.delay, 0)
    sent, received, cleaned = Meter(tx_length), Meter(rx.length, with_mean=True), Meter(rx.length)
    written = 0
    progress: list[tuple[int, float]] = []

    def read_tx(start: int, count: int) -> np.ndarray:
        samples = correction.sent(tx, start, count)
        sent.add(start, samples)
        return samples

    def read_rx(start: int, count: int) -> np.ndarray:
        samples = correction.received(rx, start, count)
        received.add(start, rx.read(start, count) if correction.frequency else samples)
        return samples

    def write_out(samples: np.ndarray) -> None:
        nonlocal written
        if not cleaned.add(written, samples):
            samples = np.where(np.isfinite(samples), samples, np.complex64(0))
        write(samples * correction.turn(written, len(samples)) if correction.frequency else samples)
        written += len(samples)
        if not progress or written - progress[-1][0] >= STRETCH:
            progress.append((written, time.perf_counter()))

    began = time.perf_counter()
    status = run_stream(read_tx, tx_length, read_rx, rx.length, write_out, **options)
    speed = rx.length / (time.perf_counter() - began) / 1e6
    rates = [(m - n) / (b - a) / 1e6 for (n, a), (m, b) in itertools.pairwise(progress)]
    steady = statistics.median(rates) if len(rates) >= 8 else None
    delay = None if status["delay"] is None else status["delay"] + correction.delay
    ends = [start + length for start, length in options.get("calibrate") or []]
    start, stop = _scored_span(sent, status["delay"] or 0, rx.length, min(ends, default=0))
    scored = received.bins(start, stop)
    return Outcome(status, delay, speed, steady, sent, received, cleaned, scored)


def _scored_span(tx: Meter, delay: int, length: int, calibrated_at: int) -> tuple[int, int]:
    """The last fifth of rx, or of the part of it during which tx is on."""
    first, last = (edge + delay for edge in tx.active_span() or (0, length))
    if last <= 0 or first >= length:
        first, last = 0, length
    stop = max(min(last, length) - LAST_SAMPLES, 0)
    start = length * 4 // 5
    if last < 0.99 * length or first > start:
        start = (max(first, 0) + 4 * min(last, length)) // 5
    return (calibrated_at if start < calibrated_at < stop else start), stop
