"""The canceller over a pair of recordings: put right what can be, stream, and measure."""

import contextlib
import itertools
import math
import statistics
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np
from fdsic_core.canceller import Canceller
from fdsic_core.channel import Channels
from fdsic_core.errors import InputError
from fdsic_core.measurement.levels import read_unpadded
from fdsic_core.measurement.meter import LAST_SAMPLES, Meter
from fdsic_core.measurement.power import cancellation_from_powers_db
from fdsic_core.pieces import PIECE

from .diagnosis.match import Correction
from .diagnosis.streams import Streams

Write = Callable[[np.ndarray], object]  # takes each piece of the output

DEFAULT_RATE_HZ = 25e6  # for files that state none
STRETCH = 1 << 19  # samples
LEAST_DB = 0.05  # of cancellation that counts as any: 1 % of rx's power
MISSED = 0.1  # the share of rx that may go uncancelled without a word, as its start always does
ONSET = 0.01  # the share of its greatest power at which the interference has begun


@dataclass(frozen=True)
class Outcome:
    status: dict[str, Any]  # the canceller's last
    correction: Correction
    speed_msps: float  # with the start-up and every calibration
    steady_msps: float | None  # the median over stretches, which leaves calibrations out
    tx: Meter
    rx: Meter
    out: Meter
    scored: slice  # of rx's and out's bins
    began: int  # the rx sample from which anything much was removed

    @property
    def delay(self) -> int | None:
        return self.status["delay"]

    @property
    def span(self) -> tuple[int, int]:
        return int(self.rx.edges[self.scored.start]), int(self.rx.edges[self.scored.stop])

    @property
    def cancellation_db(self) -> float:
        return self._cancellation_db(self.scored)

    @property
    def whole_db(self) -> float:
        """The same over every sample, those before the first filter included."""
        return self._cancellation_db(slice(None))

    def _cancellation_db(self, bins: slice) -> float:
        """DC is not counted as cancelled power, but any that is left counts as residual."""
        before, after = self.rx.variance(bins), self.out.power(bins)
        if not before or math.isclose(after, self.rx.power(bins), rel_tol=1e-5):
            return 0.0
        return cancellation_from_powers_db(before, after)

    def describe_missed(self) -> str | None:
        """Words for the part of rx that the span's figure is far from true of, if it is large."""
        left = self.out.powers()
        missed = left > np.maximum(self.rx.variances() / 2, 10 * self.out.power(self.scored))
        share = self.out.counts @ missed / max(self.out.counts.sum(), 1)
        if not self.cancelled or share < MISSED:
            return None
        first, last = self.out.active_span(missed)
        return (
            f"under 3 dB is cancelled in {100 * share:.0f} % of rx, "
            f"between samples {first:,} and {last:,}"
        )

    @property
    def cancelled(self) -> bool:
        """By measurement, not by the canceller's word."""
        return self.cancellation_db > LEAST_DB

    @property
    def unscored(self) -> bool:
        """Whether something was cancelled in an rx so short that its span is empty."""
        first, last = self.span
        return first >= last and self.whole_db > 0


class _Transmitter:
    def __init__(self, streams: Streams, correction: Correction) -> None:
        self.streams, self._correction, self.sent = streams, correction, Meter(streams.tx.length)

    def read(self, start: int, count: int) -> np.ndarray:
        samples = self._correction.sent(self.streams, start, count)
        self.sent.add(start, samples)
        return samples


class _Receiver:
    def __init__(self, streams: Streams, correction: Correction) -> None:
        self.streams, self.correction, self._written = streams, correction, 0
        length = streams.rx.length
        self.received, self.cleaned = Meter(length, with_mean=True), Meter(length)
        self.progress: list[tuple[int, float]] = []

    def read(self, start: int, count: int) -> np.ndarray:
        samples, padding = read_unpadded(self.streams.rx, start, count)
        self.received.add(start, samples)
        self.received.not_finite -= padding
        if not self.correction.frequency:
            return samples
        turned = self.correction.received(self.streams, start, count)
        return np.where(np.isnan(samples), samples, turned) if padding else turned

    def finish(self, samples: np.ndarray) -> None:
        """Measures the next piece of the output, and puts it back as rx was."""
        if not self.cleaned.add(self._written, samples):
            samples[~np.isfinite(samples)] = 0
        if self.correction.frequency:
            samples *= self.correction.turn(self.streams, self._written, len(samples))
        self._written += len(samples)
        if not self.progress or self._written - self.progress[-1][0] >= STRETCH:
            self.progress.append((self._written, time.perf_counter()))


def cancel_channels(
    streams: Sequence[Sequence[Streams]],
    write: Write,
    corrections: Sequence[Correction] | None = None,
    write_channels: Callable[[Channels], object] | None = None,
    **options: Any,
) -> list[Outcome]:
    """`streams` has a row for each receiver, and a column for each transmitter.

    `options` are the canceller's. `write` gets (receivers, samples), with zeros for those that
    are not finite, and `write_channels` what `channel_rate_hz` gathers.
    """
    corrections = corrections or [Correction()] * len(streams)
    tx = [_Transmitter(column, corrections[0]) for column in streams[0]]
    rx = [_Receiver(row[0], c) for row, c in zip(streams, corrections, strict=True)]
    rate_hz = streams[0][0].rate_hz or DEFAULT_RATE_HZ
    started = time.perf_counter()
    if len({r.streams.rx.length for r in rx}) > 1:
        lengths = ", ".join(f"{r.streams.rx.length:,}" for r in rx)
        raise InputError(f"the receivers must have as many samples as each other, not {lengths}")
    canceller = Canceller(rate_hz, tx_channels=len(tx), rx_channels=len(rx), **options)
    # A radio loses the same samples on all its channels.
    marked = [set(r.streams.gaps) for r in rx if r.streams.gaps]
    for gap in set.intersection(*marked) if marked else ():
        canceller.declare_gap(gap.lost, after=gap.at)
    reads = [_ahead(_pieces(t.read, t.streams.tx.length)) for t in tx]
    reads += [_ahead(_pieces(r.read, r.streams.rx.length)) for r in rx]
    outs = _ahead(canceller.stream(reads[: len(tx)], reads[len(tx) :]))
    with contextlib.ExitStack() as stack:
        for pieces in (*reads, outs):
            stack.callback(pieces.close)
        for out in outs:
            for receiver, samples in zip(rx, out, strict=True):
                receiver.finish(samples)
            write(out)
            if write_channels:
                write_channels(canceller.take_channels())
    statuses = [canceller.status(j) for j in range(len(rx))]
    speed = streams[0][0].rx.length / (time.perf_counter() - started) / 1e6
    ends = [start + length for start, length in options.get("calibrate") or []]
    return [
        _outcome(tx, receiver, status, speed, min(ends, default=0))
        for receiver, status in zip(rx, statuses, strict=True)
    ]


def _outcome(
    tx: list[_Transmitter], receiver: _Receiver, status: dict[str, Any], speed: float, ready_at: int
) -> Outcome:
    streams, received, cleaned = receiver.streams, receiver.received, receiver.cleaned
    rx, progress = streams.rx, receiver.progress
    rates = [(m - n) / (b - a) / 1e6 for (n, a), (m, b) in itertools.pairwise(progress)]
    steady = statistics.median(rates) if len(rates) >= 8 else None

    removed = received.variances() - cleaned.powers()
    began, ended = received.active_span(removed, ONSET)
    heard = [
        streams.sample_at(edge + (delay or 0))
        for transmitter, delay in zip(tx, status["delays"], strict=True)
        for edge in transmitter.sent.active_span()
    ]
    first, last = min(heard), max(heard)
    if first >= last:
        first, last = 0, rx.length
    if removed.max(initial=0) > 0 and ended > last + rx.length / 100:  # a time stamp was wrong
        last = ended
    last = min(last, received.active_span(share=0)[1])  # rx may end in NaNs or zeros
    # An rx that is too quiet to hold the interference tells its end from a loss of the delay.
    loud = np.flatnonzero(received.variances() > ONSET * removed.max(initial=0))
    if removed.max(initial=0) > 0 and received.edges[loud[-1] + 1] < last - rx.length / 100:
        last = int(received.edges[loud[-1]])
    span = _scored_span(max(first, began), last, rx.length, ready_at)
    scored = received.bins(*span)
    return Outcome(
        status, receiver.correction, speed, steady, tx[0].sent, received, cleaned, scored, began
    )


def _pieces(read: Callable[[int, int], np.ndarray], length: int) -> Iterator[np.ndarray]:
    return (read(start, min(PIECE, length - start)) for start in range(0, length, PIECE))


def _ahead(pieces: Iterator[np.ndarray]) -> Generator[np.ndarray, None, None]:
    """Each piece is made on another thread while the last is used."""
    with ThreadPoolExecutor(1) as thread:
        coming = thread.submit(next, pieces, None)
        while (piece := coming.result()) is not None:
            coming = thread.submit(next, pieces, None)
            yield piece


def _scored_span(first: int, last: int, length: int, calibrated_at: int) -> tuple[int, int]:
    """The last fifth of rx or, if the interference fills much less of it, of `first` to `last`."""
    stop, start = max(last - LAST_SAMPLES, 0), length * 4 // 5
    if last < 0.99 * length or first > length / 2:
        start = math.ceil((min(first, last) + 4 * last) / 5)
    return (calibrated_at if start < calibrated_at < stop else start), stop
