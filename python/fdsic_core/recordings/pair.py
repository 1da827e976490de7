"""A transmit recording and the receive recording that goes with it."""

import math
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from fdsic_core.errors import InputError
from fdsic_core.recordings.formats import is_unnamed, locate, open_recording
from fdsic_core.recordings.gaps import Gap, find_gaps
from fdsic_core.recordings.recording import Recording, SeveralChannelsError


@dataclass(frozen=True)
class Pair:
    tx: Recording
    rx: Recording
    rate_hz: float | None  # None when neither the user nor a file says
    notes: list[str]  # both recordings' and the pair's own
    tx_gaps: Sequence[Gap] = ()  # as the files declare them
    rx_gaps: Sequence[Gap] = ()
    rx_format: str | None = None  # the option that applied to rx

    @property
    def paths(self) -> list[Path]:
        return self.tx.paths + self.rx.paths


def open_pair(
    tx: str | os.PathLike[str],
    rx: str | os.PathLike[str],
    rate_hz: float | None = None,
    format: str | None = None,
    tx_format: str | None = None,
    rx_format: str | None = None,
) -> Pair:
    """`format` is for whichever file's name gives none; when both give one, it overrides both."""
    specs = os.fspath(tx), os.fspath(rx)
    sent = _open("tx", tx, tx_format or _shared_format(format, specs[0], specs))
    rx_format = rx_format or _shared_format(format, specs[1], specs)
    return _paired(sent, _open("rx", rx, rx_format), rate_hz, rx_format)


def _shared_format(format: str | None, spec: str, specs: Sequence[str]) -> str | None:
    unnamed = [other for other in specs if is_unnamed(locate(other)[0])]
    return format if spec in unnamed or not unnamed else None


def open_channels(
    tx: Sequence[str],
    rx: Sequence[str],
    rate_hz: float | None = None,
    format: str | None = None,
    tx_format: str | None = None,
    rx_format: str | None = None,
) -> list[list[Pair]]:
    """A row for each receiver, with a pair for each transmitter. A file gives all its channels."""

    def channels(side: str, specs: Sequence[str], own: str | None) -> Iterator[Recording]:
        for spec in specs:
            chosen = own or _shared_format(format, spec, (*tx, *rx))
            yield from _open_all(side, spec, chosen, rx if side == "tx" else tx)

    sent, received = list(channels("tx", tx, tx_format)), list(channels("rx", rx, rx_format))
    rates = sorted({r.rate_hz for r in (*sent, *received) if r.rate_hz})
    if rate_hz is None and rates and len(sent) + len(received) > 2:
        if not math.isclose(rates[0], rates[-1], rel_tol=1e-7):
            raise InputError(
                f"the channels have different sample rates, {rates[0]:.9g} and {rates[-1]:.9g} Hz; "
                "resample some, or give --rate if a label is wrong"
            )
        rate_hz = rates[0]
    rx_format = rx_format or _shared_format(format, rx[0], (*tx, *rx))
    return [[_paired(s, r, rate_hz, rx_format) for s in sent] for r in received]


def _paired(
    sent: Recording, received: Recording, rate_hz: float | None, rx_format: str | None
) -> Pair:
    notes = sent.notes + received.notes

    stated = [recording for recording in (received, sent) if recording.rate_hz is not None]
    rates = [recording.rate_hz or 0.0 for recording in stated]
    if len(rates) == 2 and not math.isclose(*rates, rel_tol=1e-7):
        clash = f"tx and rx have different sample rates, {rates[1]:.9g} and {rates[0]:.9g} Hz"
        if rate_hz is None:
            raise InputError(f"{clash}; resample one, or give --rate if a label is wrong")
        notes.append(f"{clash} by their labels; --rate {rate_hz:.9g} is used for both")
    elif rates and rate_hz is not None and not math.isclose(rates[0], rate_hz, rel_tol=1e-7):
        notes.append(f"--rate {rate_hz:.9g} overrides the {rates[0]:.9g} Hz in {stated[0].name}")

    rate_hz = rate_hz or next(iter(rates), None)
    gaps, lengths = [], []
    for recording in (sent, received):
        gaps.append(find_gaps(recording.captures, rate_hz))
        lost = sum(gap.lost for gap in gaps[-1])
        lengths.append(recording.length + lost)
        if lost:
            notes.append(
                f"{recording.name}: it declares {lost:,} lost samples, in {len(gaps[-1])} gap(s)"
            )
        if len({capture.frequency_hz for capture in recording.captures} - {None}) > 1:
            notes.append(f"{recording.name}: the radio is retuned during it")
    if sent.length != received.length and lengths[0] != lengths[1]:
        notes.append(
            f"tx and rx differ in length: {sent.length:,} and {received.length:,} samples. "
            "Every rx sample is kept; where tx has none, nothing is cancelled"
        )
    return Pair(sent, received, rate_hz, notes, gaps[0], gaps[1], rx_format)


def _open_all(side: str, spec: str, format: str | None, others: Sequence[str]) -> list[Recording]:
    """Every channel of `spec`. If the `others` side has one of them, the user must choose."""
    try:
        return [_open(side, spec, format)]
    except SeveralChannelsError as error:
        found = [r for name in error.names for r in _open_all(side, f"{spec}:{name}", format, ())]
        if locate(spec)[1]:
            shared = any(f"{other}:".startswith(f"{spec}:") for other in others)
        else:
            files = {path.resolve() for recording in found for path in recording.paths}
            shared = any(locate(other)[0].resolve() in files for other in others)
        if shared:
            raise
        return found


def _open(side: str, spec: str | os.PathLike[str], format: str | None) -> Recording:
    """An error names the option that applies to this file alone."""
    try:
        return open_recording(spec, format)
    except InputError as error:
        error.args = (str(error).replace(" --format", f" --{side}-format"),)
        raise
