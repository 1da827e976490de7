"""The canceller's work on one receiver, kept for the diagnosis to read."""

import io
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from fdsic_core.channel import LAGS, Channels
from fdsic_core.measurement.levels import decibels, finite
from fdsic_core.recordings import Recording
from fdsic_core.recordings.recording import from_array
from scipy.fft import next_fast_len

from ..recorded_run import DEFAULT_RATE_HZ, Outcome, cancel_channels
from .match import Correction
from .streams import Streams

SETS_OF_TAPS, CLOSEST = 128, 1024  # along a run, and the fewest samples between them


class Taps(NamedTuple):
    """The channel as the canceller knew it at one sample."""

    sample: int
    delay: int
    values: np.ndarray  # at LAGS


class Run(NamedTuple):
    streams: Streams  # with the first tx, as the history is
    outcome: Outcome
    out: Recording
    first: int = 0  # the sample of the whole rx at which the streams begin
    history: Sequence[Taps] = ()

    def sent(self, start: int, count: int, delay: int) -> np.ndarray:
        """The tx that those samples of rx hold at `delay`."""
        first = self.streams.clock(start) - delay
        return finite(self.outcome.correction.sent(self.streams, first, count))

    def through(self, taps: Taps, start: int, count: int) -> tuple[np.ndarray, np.ndarray]:
        """tx through `taps`, and rx, for samples with no gap. Neither has its DC or any NaN."""
        sent = self.sent(start, count + len(LAGS) - 1, taps.delay + LAGS[-1])
        spectra = (np.fft.fft(v, next_fast_len(len(sent))) for v in (sent, taps.values))
        expected = np.fft.ifft(np.multiply(*spectra))[len(LAGS) - 1 : len(sent)]
        heard = self.outcome.correction.received(self.streams, start, count)
        usable = np.isfinite(heard) & (heard != 0)
        x, y = (finite(v[usable]) for v in (expected, heard))
        return x - x.sum() / max(len(x), 1), y - y.sum() / max(len(y), 1)

    def best_taps(self) -> Taps:
        """The last of the `history` from where about the most is cancelled."""
        rx, out = self.outcome.rx, self.outcome.out
        edges = [0, *(taps.sample for taps in self.history)]
        spans = [rx.bins(*span) for span in itertools.pairwise(edges)]
        depths_db = np.array([decibels(rx.variance(s)) - decibels(out.power(s)) for s in spans])
        return self.history[np.flatnonzero(depths_db >= np.quantile(depths_db, 0.9) - 3)[-1]]


def run_canceller(
    streams: Sequence[Sequence[Streams]],
    corrections: Sequence[Correction] | None = None,
    first: int = 0,
    **options: Any,
) -> list[Run]:
    """`cancel_channels`, with the output held in memory."""
    outputs, histories = [io.BytesIO() for _ in streams], [list[Taps]() for _ in streams]

    def write(rows: np.ndarray) -> None:
        for output, row in zip(outputs, rows, strict=True):
            output.write(row.data)

    def keep(channels: Channels) -> None:
        for sample, delays, every in zip(*channels, strict=True):
            for history, taps in zip(histories, every[:, 0], strict=True):
                if taps.any() and np.isfinite(delays[0]):
                    history.append(Taps(int(sample), int(delays[0]), taps))

    apart = max(streams[0][0].rx.length / SETS_OF_TAPS, CLOSEST)
    options["channel_rate_hz"] = (streams[0][0].rate_hz or DEFAULT_RATE_HZ) / apart
    outcomes = cancel_channels(streams, write, corrections, keep, **options)
    return [
        Run(row[0], outcome, from_array(np.frombuffer(out.getbuffer(), np.complex64)), first, taps)
        for row, outcome, out, taps in zip(streams, outcomes, outputs, histories, strict=True)
    ]
