"""Say what is in a tx and rx pair, what can be cancelled, and what limits that."""

import argparse
from pathlib import Path
from typing import Any

from fdsic_core.output.console import print_json

from . import options

PLOT = "fdsic-inspect.png"
ECHO_ROWS = 6


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_pair(parser, several=True)
    options.add_noise(parser)
    options.add_report(parser, PLOT)


def run(args: argparse.Namespace) -> int:
    from . import inspect_channels
    from .inputs import Inputs

    inputs = Inputs(args)
    plot = options.choose_plot(args, Path(PLOT), inputs.files)
    paths = inputs.diagnose()
    if inputs.is_one_pair:
        report = paths[0][0].report()
        report["plot"] = plot
        report["tx"]["samples"] = inputs.pairs[0][0].tx.length  # without what fills its gaps
        if plot:
            from ..plots import plot_diagnosis

            plot_diagnosis(options.make_way(args, plot), "What is in tx and rx", paths[0][0])
    else:
        report = inspect_channels.report(args, paths, plot, inputs.notes)
    options.print_notes(inputs.notes)
    if args.json:
        print_json(report | {"notes": inputs.notes})
    else:
        (_print if inputs.is_one_pair else inspect_channels.print_report)(report)
    return 0


def _print(report: dict[str, Any]) -> None:
    def row(key: str, template: str) -> str | None:
        return None if report[key] is None else template.format(**report)

    limit = report["limit"]
    options.print_rows(
        [
            ("tx", options.describe_recording(report["tx"])),
            ("rx", options.describe_recording(report["rx"])),
            ("sample rate", row("rate_hz", "{rate_hz:,.0f} Hz") or "not stated (see --rate)"),
            (
                "delay",
                row(
                    "delay",
                    "{delay:,} samples, {delay_certainty}: "
                    "correlation {correlation:.2f}, next best {next_correlation:.2f}",
                )
                or "not found",
            ),
            ("bandwidth", row("bandwidth", "{bandwidth:.0%} of the sample rate, stride {stride}")),
            ("DC", ", ".join(f"{side} {_dc(report[side])}" for side in ("tx", "rx"))),
            ("clipping", ", ".join(f"{side} {_clipped(report[side])}" for side in ("tx", "rx"))),
            (
                "drift",
                row(
                    "gain_drift_db",
                    "{gain_drift_db:.2f} dB of gain, {phase_drift_deg:.1f}° of phase",
                ),
            ),
            (
                "noise floor",
                row("noise_floor_db", "at most about {noise_floor_db:.1f} dB, from the empty band"),
            ),
            ("linear", row("linear_db", "cancels {linear_db:.1f} dB")),
            ("nonlinear", row("nonlinear_db", options.TRIAL_TEXT)),
            *(("echo", _echo(echo)) for echo in _strongest(report["echoes"])),
            *(("fault", fault["message"]) for fault in report["faults"] if fault != limit),
            *(("found", found["message"]) for found in report["impairments"] if found != limit),
            ("limit", limit["message"]),
            ("plot", report["plot"]),
        ]
    )


def _strongest(echoes: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Moving ones first. The plot and the JSON have them all."""
    echoes = [echo for echo in echoes if echo["lag"] or echo["moving"]]  # not the main path
    ranked = sorted(echoes, key=lambda echo: (not echo["moving"], -echo["level_db"]))
    return sorted(ranked[:ECHO_ROWS], key=lambda echo: echo["lag"])


def _echo(echo: dict[str, Any]) -> str:
    doppler = "moving" if echo["doppler_hz"] is None else f"Doppler {echo['doppler_hz']:+.0f} Hz"
    return "{lag:+} samples, {level_db:.0f} dB, ".format(**echo) + (
        doppler if echo["moving"] else "still"
    )


def _dc(side: dict[str, Any]) -> str:
    if side["dc_db"] is None or side["power_db"] is None:
        return "none" if side["dc_db"] is None else "nothing else"
    relative_db = side["dc_db"] - side["power_db"]
    return f"{relative_db:+.0f} dB against its signal" if relative_db > -80 else "none"


def _clipped(side: dict[str, Any]) -> str:
    return f"{100 * side['clipped']:.2g} % of samples" if side["clipped"] else "none"
