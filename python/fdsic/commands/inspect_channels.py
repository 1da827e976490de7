"""What `fdsic inspect` reports of several transmitters or receivers."""

import argparse
import math
from pathlib import Path
from typing import Any

from ..diagnosis import channels
from ..diagnosis.findings import Diagnosis, describe_levels
from ..echoes import list_echoes
from ..recorded_run import Outcome
from . import options
from .spectrum import least_cancelled, save_spectrum


def report(
    args: argparse.Namespace, paths: list[list[Diagnosis]], plot: Path | None, notes: list[str]
) -> dict[str, Any]:
    runs = channels.trial(paths)
    outcomes = [run.outcome for run in runs]
    j, words = least_cancelled(outcomes)
    return {
        "tx": [describe_levels(path.streams.tx, path.tx_levels) for path in paths[0]],
        "receivers": [_receiver(*both) for both in zip(paths, outcomes, strict=True)],
        "rate_hz": paths[0][0].streams.rate_hz,
        "plot": save_spectrum(
            args, plot, runs[j].streams, outcomes[j], runs[j].out, notes, of=words
        ),
    }


def _receiver(paths: list[Diagnosis], outcome: Outcome) -> dict[str, Any]:
    matches = [path.match for path in paths]
    return {
        "rx": describe_levels(paths[0].streams.rx, paths[0].rx_levels),
        "paths": [m and {"delay": m.delay, "correlation": math.sqrt(m.coherence)} for m in matches],
        "nonlinear_db": outcome.cancellation_db if outcome.cancelled else None,
        "span": outcome.span,
        "whole_db": outcome.whole_db,
        "tried_samples": int(outcome.rx.edges[-1]),
        "reason": outcome.status["reason"],
        "moving_echoes": sum(
            bool(echo.lag and echo.doppler_hz) for echo in list_echoes(outcome.status)
        ),
        "faults": [fault._asdict() for fault in channels.faults(paths)],
    }


def print_report(report: dict[str, Any]) -> None:
    rate_hz = report["rate_hz"]
    rows: list[tuple[str, str | Path | None]] = [
        *((f"tx {a}", options.describe_recording(side)) for a, side in enumerate(report["tx"])),
        ("sample rate", f"{rate_hz:,.0f} Hz" if rate_hz else "not stated (see --rate)"),
    ]
    for j, facts in enumerate(report["receivers"]):
        rows.append((f"rx {j}", options.describe_recording(facts["rx"])))
        for a, path in enumerate(facts["paths"]):
            found = path and "delay {delay:,} samples, correlation {correlation:.2f}".format(**path)
            rows.append((f"  from tx {a}", found or "not found"))
        figure, movers = facts["nonlinear_db"], facts["moving_echoes"]
        rows.append(
            (
                "  together",
                options.TRIAL_TEXT.format(**facts)
                if figure
                else f"nothing is cancelled; {facts['reason']}".rstrip("; "),
            )
        )
        rows.append(("  found", f"{movers} moving echo(es)" if movers else None))
        rows += [("  fault", fault["message"]) for fault in facts["faults"]]
    options.print_rows([*rows, ("plot", report["plot"])])
