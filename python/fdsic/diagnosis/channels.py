"""What the paths between several transmitters and receivers say together."""

from collections.abc import Sequence
from dataclasses import replace

from .findings import Diagnosis
from .limits import Finding
from .match import Correction
from .run import Run, run_canceller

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
    left = (run.out.read(DC_SAMPLES // 4) for run in trial(paths, rough, DC_SAMPLES))
    return [replace(shared, receiver_dc=complex(row.sum() / max(len(row), 1))) for row in left]


def trial(paths: Paths, allowed_for: Sequence[Correction], samples: int) -> list[Run]:
    """The canceller's work on the first samples."""
    length = min(samples, *(row[0].streams.rx.length for row in paths))
    delays = [
        min((path.match.delay for path in column if path.match), default=0)
        for column in zip(*paths, strict=True)
    ]
    streams = [
        [p.streams.excerpt(0, length, d) for p, d in zip(row, delays, strict=True)] for row in paths
    ]
    return run_canceller(streams, allowed_for)


def faults(row: Sequence[Diagnosis]) -> list[Finding]:
    """Of one receiver. To each path the others are noise, so one that is not found says nothing."""
    found = {fault.cause: fault for path in row if path.match for fault in path.faults()}
    return list(found.values())
