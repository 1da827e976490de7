"""What the paths between several transmitters and receivers say together."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..recorded_run import Outcome, cancel_channels
from .findings import Diagnosis
from .limits import Finding
from .match import Correction
from .streams import Streams

DC_SAMPLES = 1 << 16
Paths = Sequence[Sequence[Diagnosis]]  # [receiver][transmitter]


def without(paths: Paths, transmitters: Sequence[int]) -> Paths:
    return [[path for a, path in enumerate(row) if a not in transmitters] for row in paths]


def corrections(paths: Paths) -> list[Correction]:
    """One radio has one frequency offset, which its plainest path shows."""
    every = [path for row in paths for path in row]
    shared = max(every, key=lambda path: path.match.coherence if path.match else 0).correction
    if len(every) == 1:
        return [shared]
    rough = [replace(shared, receiver_dc=0j)] * len(paths)
    if not shared.frequency:
        return rough
    # Each receiver's own DC shows only once every transmitter is cancelled.
    means = trial(paths, rough, DC_SAMPLES).out[:, DC_SAMPLES // 4 :]
    return [replace(shared, receiver_dc=complex(row.sum() / max(len(row), 1))) for row in means]


class Trial(NamedTuple):
    streams: list[list[Streams]]
    outcomes: list[Outcome]
    out: np.ndarray  # (receivers, samples)


def trial(paths: Paths, allowed_for: Sequence[Correction], samples: int) -> Trial:
    """The canceller's work on the first samples."""
    length = min(samples, *(row[0].streams.rx.length for row in paths))
    delays = [
        min((path.match.delay for path in column if path.match), default=0)
        for column in zip(*paths, strict=True)
    ]
    streams = [
        [p.streams.excerpt(0, length, d) for p, d in zip(row, delays, strict=True)] for row in paths
    ]
    pieces = [np.zeros((len(paths), 0), np.complex64)]
    outcomes = cancel_channels(streams, pieces.append, allowed_for)
    return Trial(streams, outcomes, np.hstack(pieces))


def faults(row: Sequence[Diagnosis]) -> list[Finding]:
    """Of one receiver. To each path the others are noise, so one that is not found says nothing."""
    found = {fault.cause: fault for path in row if path.match for fault in path.faults()}
    return list(found.values())
