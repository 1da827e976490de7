"""What the paths between several transmitters and receivers say together."""

from collections.abc import Sequence
from dataclasses import replace

from .findings import TRIAL_SAMPLES, Diagnosis
from .limits import Finding
from .match import Correction, fit_offset
from .run import Run, run_canceller

Paths = Sequence[Sequence[Diagnosis]]  # [receiver][transmitter]


def without(paths: Paths, transmitters: Sequence[int]) -> Paths:
    return [[path for a, path in enumerate(row) if a not in transmitters] for row in paths]


def corrections(paths: Paths) -> list[Correction]:
    """One radio has one frequency offset, which its plainest path shows."""
    found = [(p.match, j) for j, row in enumerate(paths) for p in row if p.match]
    if not found:
        return [Correction()] * len(paths)
    match, plainest = max(found, key=lambda both: both[0].coherence)
    if len(found) == len(paths) == 1 or not match.correction.frequency:
        return [match.correction] * len(paths)
    # A receiver's own DC shows only beside a filter for every transmitter.
    delays, fitted = _delays(paths), []
    for row in paths:
        own = (p.match.delay if p.match else d for p, d in zip(row, delays, strict=True))
        fitted.append(fit_offset([(p.streams, d) for p, d in zip(row, own, strict=True)], match))
    return [replace(fitted[plainest], receiver_dc=each.receiver_dc) for each in fitted]


def _delays(paths: Paths) -> list[int]:
    """Each transmitter's earliest."""
    columns = zip(*paths, strict=True)
    return [min((p.match.delay for p in column if p.match), default=0) for column in columns]


def trial(paths: Paths) -> list[Run]:
    """The canceller's work on the first samples."""
    length = min(TRIAL_SAMPLES, *(row[0].streams.rx.length for row in paths))
    delays = _delays(paths)
    streams = [
        [p.streams.excerpt(0, length, d) for p, d in zip(row, delays, strict=True)] for row in paths
    ]
    return run_canceller(streams, corrections(paths))


def faults(row: Sequence[Diagnosis]) -> list[Finding]:
    """Of one receiver. To each path the others are noise, so one that is not found says nothing."""
    found = {fault.cause: fault for path in row if path.match for fault in path.faults()}
    return list(found.values())
