"""Remove tx's interference from a recording of rx. The output has one sample for each of rx's."""

import argparse
import contextlib
import os
import sys
from pathlib import Path

from fdsic_core.errors import InputError
from fdsic_core.output.safe_output import descriptor, user_path

from . import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_pair(parser, several=True)
    group = parser.add_argument_group("output")
    group.add_argument(
        "--out",
        required=True,
        nargs="+",
        action="extend",
        type=user_path,
        metavar="FILE",
        help=".fc32, .npy, .sigmf-meta, .sigmf; - for stdout. One for each rx, or one for all",
    )
    group = parser.add_argument_group("canceller")
    group.add_argument(
        "--calibrate",
        action="append",
        type=interval,
        metavar="START:LENGTH",
        help="rx samples with no remote signal; may be repeated (default: learn throughout)",
    )
    group.add_argument(
        "--delay",
        type=options.samples,
        metavar="N",
        help="rx[n] holds tx[n - N] (default: find it)",
    )
    group.add_argument("--no-track", action="store_true", help="keep the filter as calibrated")
    options.add_model(group)
    group.add_argument(
        "--load-calibration",
        type=user_path,
        metavar="FILE",
        help="start from this radio's last one",
    )
    group.add_argument(
        "--save-calibration", type=user_path, metavar="FILE", help="keep what was learnt, as .npz"
    )
    options.add_noise(group)
    group = parser.add_argument_group("radar, sensing and other duplex schemes")
    group.add_argument("--keep-moving", action="store_true", help="subtract only what holds still")
    group.add_argument(
        "--keep-tx",
        type=int,
        nargs="+",
        action="extend",
        default=[],
        metavar="N",
        help="model these tx channels, numbered from 0, and leave them in the output",
    )
    group.add_argument(
        "--rx-offset",
        type=options.hertz,
        metavar="HZ",
        help="rx's centre frequency less tx's, as 100k or --rx-offset=-1M (default: find it)",
    )
    group.add_argument(
        "--save-channel", type=user_path, metavar="FILE", help="the taps against time, as .npz"
    )
    group.add_argument(
        "--channel-rate",
        type=options.rate,
        metavar="HZ",
        help="sets of taps in a second of signal (default: 100)",
    )
    options.add_report(parser, "beside the output, as NAME.spectrum.png")


def interval(text: str) -> tuple[int, int]:
    try:
        start, length = map(options.samples, text.split(":"))
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text} is not START:LENGTH, as in 1000:256") from None
    if start < 0 or length < 1:
        raise argparse.ArgumentTypeError(f"{text} needs a start from 0 and a length from 1")
    return start, length


def run(args: argparse.Namespace) -> int:
    from .cancel_files import cancel_files

    if not any(out == Path("-") or descriptor(out) == 1 for out in args.out):
        return cancel_files(args)
    if len(args.out) > 1:
        raise InputError("with several channels, give --out files rather than stdout")
    if args.json:
        raise InputError("stdout cannot carry both the samples and --json; give --out a file")
    if sys.stdout.isatty():
        raise InputError("stdout is a terminal; pipe the samples somewhere, or give --out a file")
    with open(os.dup(sys.stdout.fileno()), "wb") as stdout, contextlib.redirect_stdout(sys.stderr):
        args.out = [Path(f"/dev/fd/{stdout.fileno()}")]
        return cancel_files(args)
