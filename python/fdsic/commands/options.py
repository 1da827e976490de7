"""Options that several commands share, and the way they all report."""

import argparse
import math
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from fdsic_core.errors import InputError
from fdsic_core.output.console import say
from fdsic_core.output.safe_output import check_outputs, keep_earlier, user_path

PLOT_SUFFIXES = (".png", ".svg", ".pdf")
TRIAL_TEXT = (
    "cancels {nonlinear_db:.1f} dB over samples {span[0]:,} to {span[1]:,}, "
    "{whole_db:.1f} dB over all {tried_samples:,} tried"
)


def add_pair(
    parser: argparse.ArgumentParser, required: bool = True, several: bool = False
) -> "argparse._ArgumentGroup":
    group = parser.add_argument_group(
        "recordings",
        "SigMF, .fc32, .cfile, .sc16, GNU Radio file-meta, .npy, .npz, .mat, .wav or .csv. "
        "FILE:NAME picks a variable, a column or a channel.",
    )
    for flag, text in (("--tx", "what was transmitted"), ("--rx", "what was received")):
        more: dict[str, Any] = {"nargs": "+", "action": "extend"} if several else {}
        text += "; several files, or channels, are cancelled jointly" * several
        group.add_argument(flag, required=required, metavar="FILE", help=text, **more)
    group.add_argument(
        "--rate", type=rate, metavar="HZ", help="sample rate, as 25e6 or 25M (default: the files')"
    )
    group.add_argument(
        "--format",
        type=str.lower,
        help="of files whose name does not say, like .dat and .bin: fc32, sc16, sc8, fc64, ...",
    )
    for side in ("tx", "rx"):
        group.add_argument(
            f"--{side}-format", type=str.lower, metavar="FORMAT", help=f"of {side} alone"
        )
    return group


def add_noise(parser: "argparse._ActionsContainer") -> None:
    parser.add_argument(
        "--noise",
        metavar="FILE",
        help="rx with the transmitter off, to measure the residual against",
    )


def add_model(parser: "argparse._ActionsContainer") -> None:
    parser.add_argument(
        "--model",
        metavar="FILE",
        help="a model file, or a baseline: linear, rls-mp, mp-wl, bayes, wl-als "
        "(default: the shipped model)",
    )


def add_scene(parser: "argparse._ActionsContainer", default: str | None = "cable") -> None:
    parser.add_argument(
        "--scene",
        default=default,
        metavar="NAME",
        help="cable (default), room (walls and people walking) or street (buildings and cars)",
    )


def add_report(parser: argparse.ArgumentParser, default_plot: str) -> None:
    group = parser.add_argument_group("report")
    group.add_argument("--json", action="store_true", help="print one JSON object")
    group.add_argument(
        "--plot", type=user_path, metavar="FILE", help=f"where it goes (default: {default_plot})"
    )
    group.add_argument("--no-plot", action="store_true", help="save no plot")
    group.add_argument(
        "--overwrite",
        action="store_true",
        help="replace existing files, which are otherwise kept as NAME.old1.EXT",
    )


def choose_plot(
    args: argparse.Namespace, default: Path, inputs: list[Path], outputs: Sequence[Path] = ()
) -> Path | None:
    """A plot that was asked for has to be writable; the default one is merely left out."""
    if args.no_plot:
        return None
    if args.plot and args.plot.suffix.lower() not in PLOT_SUFFIXES:
        raise InputError(f"--plot {args.plot} must end with {', '.join(PLOT_SUFFIXES)}")
    try:
        check_outputs([args.plot or default], inputs, others=outputs)
    except InputError as error:
        if args.plot:
            raise
        print_notes([f"no plot is saved: {error}"])
        return None
    return args.plot or default


def make_way(args: argparse.Namespace, path: Path) -> Path:
    """Call it just before `path` is written."""
    print_notes(keep_earlier(path, args.overwrite))
    return path


def hertz(text: str) -> float:
    digits = text.removesuffix("Hz").strip()
    factor = {"k": 1e3, "M": 1e6, "G": 1e9}.get(digits[-1:])
    return float(digits[:-1]) * factor if factor else float(digits)


def rate(text: str) -> float:
    if not 0 < hertz(text) <= 1e12:
        raise argparse.ArgumentTypeError(f"{text} is not a sample rate above 0 and up to 1e12 Hz")
    return hertz(text)


def samples(text: str) -> int:
    """Takes 1e4 as well as 10000."""
    number = float(text)
    if not (math.isfinite(number) and number.is_integer() and abs(number) <= 1e15):
        raise argparse.ArgumentTypeError(f"{text} is not a whole number of samples")
    return int(number)


def print_rows(rows: Iterable[tuple[str, str | Path | None]]) -> None:
    for label, text in rows:
        if text:
            print(f"{label:<14}{text}")


def describe_recording(side: dict[str, Any]) -> str:
    level = "silent" if side["power_db"] is None else f"power {side['power_db']:.1f} dB"
    return "{file} ({format}), {samples:,} samples, {0}, peak {peak:.4g}".format(level, **side)


def cancellation_text(report: dict[str, Any]) -> str:
    """The span's figure, and the whole file's beside it."""
    if not report["cancelled"] and report["whole_db"] == 0:
        return "none"
    if report["span"][0] >= report["span"][1]:
        return f"{report['whole_db']:.1f} dB over the whole file"
    figure = f"{report['cancellation_db']:.1f} dB" if report["cancelled"] else "none"
    return "{} over samples {:,} to {:,}, {:.1f} dB over the whole file".format(
        figure, *report["span"], report["whole_db"]
    )


def speed_text(report: dict[str, Any]) -> str:
    overall = f"{report['speed_msps']:.3g} MS/s"
    if report["steady_msps"] is None:
        return f"{overall}, with the waits for calibration"
    return (
        f"{report['steady_msps']:.3g} MS/s between calibrations, {overall} with the waits for them"
    )


def print_notes(notes: Iterable[str]) -> None:
    for note in notes:
        say(f"fdsic: note: {note}")
