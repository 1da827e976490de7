"""Samples that a recording says it has lost."""

import bisect
import dataclasses
import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fdsic_core.recordings.recording import Capture, Recording


class Gap(NamedTuple):
    at: int  # the first recorded sample after it
    lost: int


def find_gaps(captures: Sequence[Capture], rate_hz: float | None) -> list[Gap]:
    """From the captures' indices or, where there are none, from their times.

    A step that the stamps' rounding explains is no gap. Nor is a step back: a clock was set.
    """
    if any(capture.global_index is not None for capture in captures[1:]):
        indices = {c.start: c.global_index for c in captures if c.global_index is not None}
        skipped = {start: index - start for start, index in indices.items()}
        steps = itertools.pairwise(skipped.items())
        return [Gap(at, now - before) for (_, before), (at, now) in steps if now > before]
    gaps = []
    stamps = [(c.start, c.time_s, c.resolution_s) for c in captures if c.time_s is not None]
    for (first, before, coarse), (at, now, fine) in itertools.pairwise(stamps if rate_hz else []):
        lost = float(now - before) * (rate_hz or 0) - (at - first)
        if lost > max(min(coarse, fine) * (rate_hz or 0), 0.5):
            gaps.append(Gap(at, round(lost)))
    return gaps


def with_gaps_filled(recording: Recording, gaps: Sequence[Gap]) -> Recording:
    """The stream that was recorded, with zeros for what was lost."""
    if not gaps:
        return recording
    edges = [0, *(gap.at for gap in gaps), recording.length]
    shifts = [0, *itertools.accumulate(gap.lost for gap in gaps)]
    starts = [edge + shift for edge, shift in zip(edges, shifts, strict=False)]

    def fetch(start: int, stop: int) -> np.ndarray:
        samples = np.zeros(stop - start, np.complex64)
        for k in range(bisect.bisect_right(starts, start) - 1, bisect.bisect_left(starts, stop)):
            first, last = max(start - shifts[k], edges[k]), min(stop - shifts[k], edges[k + 1])
            piece = recording.read(first, last - first)
            samples[first + shifts[k] - start :][: len(piece)] = piece
        return samples

    return dataclasses.replace(recording, length=recording.length + shifts[-1], fetch=fetch)
