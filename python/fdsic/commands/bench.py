"""Measure whether this machine keeps up with a radio, beside a canceller of stock blocks."""

import argparse
import tempfile
from pathlib import Path
from typing import Any

from fdsic_core.errors import InputError
from fdsic_core.output.console import print_json

from . import options

_LIMITS = {"samples": (1e5, 1e11), "runs": (1, 99), "paced": (0, 3600), "rate": (1e4, 1e9)}
_LIMITS |= {"tx_channels": (1, 8), "rx_channels": (1, 8)}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--rate", type=float, default=25e6, metavar="HZ", help="the radio's rate (default 25e6)")
    add(
        "--samples",
        type=float,
        metavar="N",
        help="in each run (default 4e8, over the number of paths)",
    )
    add("--runs", type=int, default=3, metavar="N", help="to take medians of (default 3)")
    add(
        "--paced",
        type=float,
        default=3,
        metavar="SECONDS",
        help="how long to feed packets at the radio's pace; 0 skips it (default 3)",
    )
    options.add_scene(parser)
    for side in ("tx", "rx"):
        add(f"--{side}-channels", type=int, default=1, metavar="N", help="1 to 8 (default 1)")
    add("--simd", default="", metavar="NAME", help="force an instruction set, such as AVX2")
    add("--model", metavar="FILE", help="a model other than the shipped one")
    add("--json", action="store_true", help="print one JSON object")


def run(args: argparse.Namespace) -> int:
    paths = args.tx_channels * args.rx_channels
    if args.samples is None:
        args.samples = 4e8 / max(paths, 1)
    for name, (low, high) in _LIMITS.items():
        if not low <= getattr(args, name) <= high:
            raise InputError(f"--{name.replace('_', '-')} must be from {low:g} to {high:g}")
    from fdsic_core import kernel

    from ..bench import paced, recording, throughput

    try:
        kernel.use_simd_target(args.simd.upper())
    except ValueError as error:
        raise InputError(str(error)) from None
    report: dict[str, Any] = {"scene": args.scene, "simd": kernel.simd_targets()[0]}
    with tempfile.TemporaryDirectory() as folder:
        link = recording.LoopedLink(Path(folder), args.scene, args.tx_channels, args.rx_channels)
        report |= link.channels
        if paths > 1:
            report["fdsic"] = throughput.several(link, int(args.samples), args.runs, args.model)
            report["stock"] = throughput.time_stock(link, int(args.samples))._asdict()
            report["speedup"] = report["fdsic"]["msps"] / report["stock"]["msps"]
        else:
            report |= throughput.compare(link, int(args.samples), args.runs, args.model)
            report["kernel"] = throughput.kernel_share(link, int(args.samples) // 4)
        if args.paced:
            report["paced"] = paced.run_paced(link, args.rate, args.paced, args.model)
    if args.json:
        print_json(report)
    else:
        (_print_several if paths > 1 else _print)(report)
        _print_paced(report, args.rate)
    return 0


def _print_several(report: dict[str, Any]) -> None:
    ours = report["fdsic"]
    print(
        f"{report['scene'].capitalize()}, {report['tx_channels']} tx and {report['rx_channels']} "
        f"rx, {report['simd']}: {ours['msps']:.3g} MS/s on each channel, for {ours['cpu_ns']:.0f} "
        f"ns of CPU a sample period and {ours['memory_mb']:.0f} MB. The worst receiver is "
        f"cancelled by {ours['cancellation_db']:.1f} dB. That is {report['speedup']:.2g}× the "
        f"rate of stock blocks on one channel."
    )


def _print(report: dict[str, Any]) -> None:
    ours, kernel = report["fdsic"], report["kernel"]
    print(f"{report['scene'].capitalize() + ', ' + report['simd']:34}{'MS/s':>6}  CPU ns/sample")
    for key, name in (
        ("fdsic", f"fdsic, {ours['taps']} taps, {ours['cancellation_db']:.1f} dB"),
        ("stock", "stock blocks, fixed taps"),
    ):
        print(f"{name:34}{report[key]['msps']:6.0f}  {report[key]['cpu_ns']:6.1f}")
    print(
        f"\nfdsic has {report['speedup']:.1f}× the stock blocks' throughput, for "
        f"{report['cpu_ratio']:.1f}× less CPU. Its kernel runs at {kernel['share']:.0%} of this "
        f"core's peak of {kernel['peak_gmacs']:.0f} billion multiply-adds a second."
    )


def _print_paced(report: dict[str, Any], rate_hz: float) -> None:
    if paced := report.get("paced"):
        verdict = "keeps up" if paced["keeps_up"] else f"FALLS BEHIND at {paced['msps']:.1f} MS/s"
        print(
            f"In 363-sample packets at {rate_hz / 1e6:g} MS/s it {verdict}, on "
            f"{paced['canceller_cores']:.2f} cores; the sources and throttles take another "
            f"{paced['harness_cores']:.2f}. "
            f"Delay {paced['median_delay_ms']:.2f} ms; "
            f"longest stall {paced['longest_stall_ms']:.1f} ms, and "
            f"{paced['start_up_stall_ms']:.0f} ms at start-up."
        )
