"""What `fdsic cancel` reports: one pair in full, or a line for each receiver."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from fdsic_core.measurement.levels import decibels

from ..diagnosis import channels
from ..diagnosis.findings import Diagnosis
from ..diagnosis.limits import LOWEST_RISE_DB, MEASURE_NOISE, Finding
from ..recorded_run import Outcome
from . import options

POOR_DB = 30
Report = dict[str, Any]


def of_pair(
    args: argparse.Namespace, diagnosis: Diagnosis, outcome: Outcome, notes: list[str]
) -> Report:
    return _figures(outcome) | {
        "noise_rise_db": _noise_rise_db(diagnosis, outcome, notes),
        "noise_measured": bool(args.noise),
        "delay": outcome.delay,
        "diagnosis": _explain(args, diagnosis, outcome),
        "out": args.out[0],
    }


def of_channels(
    args: argparse.Namespace, paths: channels.Paths, outcomes: Sequence[Outcome], notes: list[str]
) -> Report:
    receivers, paths = [], channels.without(paths, args.keep_tx)
    for j, (row, outcome) in enumerate(zip(paths, outcomes, strict=True)):
        lines = [outcome.describe_missed(), *_describe(args, channels.faults(row), outcome)]
        notes += [f"receiver {j}: {line}" for line in lines if line]
        words = {key: outcome.status[key] for key in ("reason", "note")}
        receivers.append({"rx": row[0].streams.rx.name} | _figures(outcome) | words)
    return {
        "receivers": receivers,
        "cancellation_db": min(outcome.cancellation_db for outcome in outcomes),
        "whole_db": min(outcome.whole_db for outcome in outcomes),
        "cancelled": all(outcome.cancelled for outcome in outcomes),
        "delays": outcomes[0].status["delays"],
        "out": args.out,
    }


def _figures(outcome: Outcome) -> Report:
    names = ("cancellation_db", "span", "whole_db", "cancelled")
    return {name: getattr(outcome, name) for name in names} | {"state": outcome.status["state"]}


def _describe(args: argparse.Namespace, faults: Sequence[Finding], outcome: Outcome) -> list[str]:
    turned = outcome.correction.frequency or (args.rx_offset and outcome.cancelled)
    corrected = {"conjugated": outcome.correction.conjugated, "frequency_offset": turned}
    return [text + ("; allowed for" if corrected.get(cause) else "") for cause, text in faults]


def _noise_rise_db(diagnosis: Diagnosis, outcome: Outcome, notes: list[str]) -> float | None:
    """It takes --noise: nothing in tx and rx tells the receiver's noise from the transmitter's."""
    if diagnosis.noise is None or not outcome.cancelled:
        return None
    rise_db = decibels(outcome.out.power(outcome.scored)) - decibels(diagnosis.noise.power)
    if rise_db > LOWEST_RISE_DB:
        return rise_db
    notes.append(
        f"--noise is {-rise_db:.1f} dB louder than the output, so it gives no noise rise; "
        "record it with rx's gain and format, and with the transmitter off"
    )
    return None


def _explain(args: argparse.Namespace, diagnosis: Diagnosis, outcome: Outcome) -> list[str]:
    """What is wrong with the recordings and, when the result is poor, what else limits it."""
    status, match, poor = outcome.status, diagnosis.match, outcome.cancellation_db < POOR_DB
    faults = diagnosis.faults() if match or not outcome.cancelled else []
    lines = _describe(args, faults, outcome)
    if outcome.unscored:
        lines.insert(0, "rx is too short for a span to be scored; see the whole file's figure")
    elif not outcome.cancelled:
        reason = status["reason"] if match else lines.pop()
        what = "nothing was cancelled, and rx is passed through unchanged"
        if outcome.whole_db:
            what = "nothing is cancelled in samples {:,} to {:,}".format(*outcome.span)
        lines.insert(0, f"{what}: {reason}" if reason else what)
    elif poor and status["reason"]:
        lines.insert(0, f"the canceller ended in the state '{status['state']}': {status['reason']}")
    if outcome.cancelled and outcome.began > diagnosis.streams.rx.length / 2:
        lines.append(f"the interference, or its cancellation, begins at sample {outcome.began:,}")
    if missed := outcome.describe_missed():
        lines.append(missed)
    if status["model_fault"] and outcome.cancelled:
        lines.append(f"the tracker ran alone: {status['model_fault']}")
    if status["note"]:
        lines.append(status["note"])
    if poor and outcome.cancelled and match is None:
        lines.append("tx hardly shows in the excerpts of rx, so there may be little to cancel")
    if match and (poor or args.delay is not None):
        moved = outcome.delay is not None and abs(outcome.delay - match.delay) > 8
        if moved and not match.ambiguous and "lost_samples" not in dict(faults):
            lines.append(f"the delay used was {outcome.delay}, but tx lies at {match.delay}")
        if poor and args.keep_moving:
            lines.append("the moving echoes that were kept count as residual")
        elif poor and diagnosis.residual:
            lines.append(f"the limit is {diagnosis.limit().message}")
    return lines


def print_pair(report: Report) -> None:
    rise = report["noise_rise_db"]
    asked = report["noise_measured"] or not report["cancelled"]
    unknown = None if asked else f"not measured; {MEASURE_NOISE}"
    options.print_rows(
        [
            ("cancellation", options.cancellation_text(report)),
            ("noise rise", unknown if rise is None else f"{rise:.1f} dB"),
            ("delay", None if report["delay"] is None else f"{report['delay']:,} samples"),
            ("speed", options.speed_text(report) if report["cancelled"] else None),
            ("output", f"{report['out']}, {report['samples']:,} samples"),
            ("channel", report["channel"]),
            ("spectrum", report["plot"]),
            *(("diagnosis", line) for line in report["diagnosis"]),
        ]
    )


def print_channels(report: Report) -> None:
    rows: list[tuple[str, str | Path | None]] = []
    for index, facts in enumerate(report["receivers"]):
        parts = [options.cancellation_text(facts), facts["reason"], facts["note"]]
        rows.append((f"receiver {index}", "; ".join(filter(None, parts))))
    delays = ("none" if delay is None else f"{delay:,}" for delay in report["delays"])
    rows.append(("delays", f"{' and '.join(delays)} samples"))
    rows.append(("speed", f"{report['speed_msps']:.3g} MS/s on each channel"))
    rows += [("output", f"{out}, {report['samples']:,} samples") for out in report["out"]]
    options.print_rows([*rows, ("channel", report["channel"]), ("spectrum", report["plot"])])
