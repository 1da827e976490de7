"""Plot cancellation against transmit level, bandwidth or calibration length, for any cancellers."""

import argparse
import contextlib
import itertools
import sys
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from fdsic_core.errors import InputError
from fdsic_core.output.console import as_json, print_json
from fdsic_core.output.safe_output import check_outputs, replacing, user_path

from . import options

if TYPE_CHECKING:
    from ..sweep.captures import Capture
    from ..sweep.results import Panels

TABLE = "fdsic-sweep.csv"
LEVELS_DB = (-34.0, -30.0, -26.0, -22.0, -18.0, -14.0, -10.0)
BANDWIDTHS = (0.1, 0.2, 0.35, 0.5, 0.65, 0.8)
LENGTHS = (16, 64, 256, 1024, 4096)
STREAMED, CALIBRATED, MOST_SAMPLES = 1 << 20, 1 << 16, 1 << 24


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("against", choices=("level", "bandwidth", "calibration"), help="the horizontal axis")
    add(
        "--cancellers",
        nargs="+",
        default=["default", "mp-wl", "linear"],
        metavar="NAME",
        help="models, baselines, or your own FILE.py:FUNCTION (default: default mp-wl linear)",
    )
    add(
        "--calibration",
        nargs="+",
        type=options.samples,
        metavar="N",
        help="score fixed filters from N samples (default: stream and track; or 16 to 4096)",
    )
    add(
        "--samples",
        type=options.samples,
        metavar="N",
        help=f"of each capture, at most (default: {STREAMED}, or {CALIBRATED} to calibrate)",
    )
    add(
        "--out",
        type=user_path,
        default=Path(TABLE),
        metavar="FILE",
        help=f"every point, as .csv or .json (default: {TABLE})",
    )
    options.add_pair(parser, required=False).add_argument(
        "--captures", type=user_path, metavar="DIR", help="a folder of pairs, as from fd_capture.py"
    )
    group = parser.add_argument_group("the simulated radio, used when no recording is given")
    options.add_scene(group, None)
    add = group.add_argument
    add("--levels", nargs="+", type=float, metavar="DB", help="of tx, against full scale")
    add("--bandwidths", nargs="+", type=float, metavar="SHARE", help="of the sample rate")
    add("--seed", type=int, help="of tx and the noise")
    options.add_report(parser, "beside --out, as NAME.png")


def run(args: argparse.Namespace) -> int:
    from ..sweep import results

    if args.out.suffix.lower() not in (".csv", ".json"):
        raise InputError(f"--out must end with .csv or .json, which {args.out} does not")
    lengths = sorted(set(args.calibration or LENGTHS * (args.against == "calibration")))
    if args.samples is None:
        args.samples = CALIBRATED if lengths else STREAMED
    if not 1024 <= args.samples <= MOST_SAMPLES or min(lengths, default=1) < 1:
        raise InputError(f"--samples must be from 1024 to {MOST_SAMPLES}, and --calibration from 1")
    captures, inputs = _recorded(args) if args.captures or args.tx or args.rx else _simulated(args)
    check_outputs([args.out], inputs)
    plot = options.choose_plot(args, args.out.with_suffix(".png"), inputs, [args.out])

    with contextlib.redirect_stdout(sys.stderr):  # a user's function may print
        panels = _measure(args, captures, lengths or (None,))
    points = [point for panel in panels.values() for point in panel]
    report = {"against": args.against, "points": [point._asdict() for point in points]}
    with replacing([options.make_way(args, args.out)]) as (file,):
        is_csv = args.out.suffix.lower() == ".csv"
        text = results.as_csv(points) if is_csv else f"{as_json(report)}\n"
        file.write(text.encode(errors="replace"))
    if plot:
        results.plot(options.make_way(args, plot), panels, args.against)
        if len(panels) > results.MOST_PANELS:
            options.print_notes([f"the plot has {results.MOST_PANELS} of {len(panels)} panels"])
    if args.json:
        print_json(report | {"out": args.out, "plot": plot})
    else:
        print(results.as_text(panels, args.against))
        options.print_rows([("points", args.out), ("plot", plot)])
    return 0


def _simulated(args: argparse.Namespace) -> tuple[list[Callable[[], "Capture"]], list[Path]]:
    from fdsic_core.link import Link

    from ..sweep.captures import simulated

    levels = args.levels or (LEVELS_DB if args.against == "level" else [None])
    bandwidths = args.bandwidths or (BANDWIDTHS if args.against == "bandwidth" else [None])
    if not all(-100 <= level <= 0 for level in args.levels or []):
        raise InputError("--levels are in dB against full scale, from -100 to 0")
    if not all(0 < bandwidth <= 1 for bandwidth in args.bandwidths or []):
        raise InputError("--bandwidths are shares of the sample rate, above 0 and up to 1")
    link = Link(args.rate or Link.rate_hz, seed=args.seed or 0, scene=args.scene or "cable")
    grid = dict.fromkeys(itertools.product(levels, bandwidths))
    return [partial(simulated, link, *cell, args.samples) for cell in grid], []


def _recorded(args: argparse.Namespace) -> tuple[list[Callable[[], "Capture"]], list[Path]]:
    from fdsic_core.recordings import open_pair
    from fdsic_core.recordings.capture_set import find_pairs

    from ..sweep.captures import recorded

    if args.scene or args.levels or args.bandwidths or args.seed is not None:
        raise InputError("--scene, --levels, --bandwidths and --seed are for the simulated radio")
    if (args.tx or args.rx) if args.captures else not (args.tx and args.rx):
        raise InputError("give either --captures, or both --tx and --rx")
    if not args.captures:
        pair = open_pair(args.tx, args.rx, args.rate, args.format, args.tx_format, args.rx_format)
        options.print_notes(pair.notes)
        return [partial(recorded, pair, args.samples)], pair.paths

    def load(tx: Path, rx: Path) -> "Capture":  # one at a time, so a folder may be any size
        pair = open_pair(tx, rx, args.rate, args.format, args.tx_format, args.rx_format)
        options.print_notes(pair.notes)
        return recorded(pair, args.samples, args.captures)

    pairs = find_pairs(args.captures)
    return [partial(load, *pair) for pair in pairs], [path for pair in pairs for path in pair]


def _measure(
    args: argparse.Namespace, captures: list[Callable[[], "Capture"]], lengths: Sequence[int | None]
) -> "Panels":
    from tqdm import tqdm

    from ..sweep.cancellers import open_canceller, score
    from ..sweep.results import Point

    cancellers = [open_canceller(name, any(lengths)) for name in dict.fromkeys(args.cancellers)]
    trials = list(itertools.product(lengths, cancellers))
    panels: Panels = {}
    with tqdm(total=len(captures) * len(trials), unit="point", disable=None, leave=False) as bar:
        for capture in (load() for load in captures):
            where = capture.radio, capture.name, capture.level_db, capture.bandwidth
            for length, canceller in trials:
                achieved_db = score(canceller, capture, length)
                point = Point(*where, length, len(capture.rx), canceller.name, achieved_db)
                panels.setdefault(_title(args.against, capture, length), []).append(point)
                bar.update()

    def order(title: str) -> tuple[str, float, float]:
        first = panels[title][0]
        return first.radio, first.bandwidth, first.level_db

    return {title: panels[title] for title in sorted(panels, key=order)}


def _title(against: str, capture: "Capture", length: int | None) -> str:
    """All that a panel holds fixed."""
    parts = [capture.radio]
    if capture.nominal and against != "level":
        parts.append(f"{capture.level_db:.1f} dB")
    if capture.nominal and against != "bandwidth":
        parts.append(f"bandwidth {capture.bandwidth:g}")
    if against == "calibration":
        return ", ".join(parts if capture.nominal else [capture.name])
    return ", ".join(parts + [f"from {length} samples"] * bool(length))
