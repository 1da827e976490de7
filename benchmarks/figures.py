#!/usr/bin/env python3
"""Measures the manual's figures, and writes them into README.md, docs/ and docs/images/.

    ./run python benchmarks/figures.py              # all of them
    ./run python benchmarks/figures.py untimed      # those that a busy machine does not change
    ./run python benchmarks/figures.py timed        # those that need an idle one
    ./run python benchmarks/figures.py survey       # one, by its name
    ./run python benchmarks/figures.py --quick      # a small trial, which only prints

Each is written as soon as it is measured, between <!--NAME--> and <!--end--> in whichever page has
that region. `captures` needs FDSIC_DATA.
"""

import argparse
import contextlib
import itertools
import json
import multiprocessing
import os
import re
import subprocess
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import antennas
import bursts
import cancellation
import packets
import quiet_slot
import speed
import survey
import tracking
from fdsic_core import kernel
from fdsic_core.link import Link
from tables import Row, markdown, print_table
from threadpoolctl import threadpool_limits

ROOT = Path(__file__).resolve().parents[1]
SURVEY_SEED, SURVEY_LINKS = 30, 40

Size = TypeVar("Size")
Regions = dict[str, str]  # Markdown, by the region's name


@dataclass(frozen=True)
class Run:
    quick: bool
    images: Path
    machine: str

    def size(self, full: Size, quick: Size) -> Size:
        return quick if self.quick else full

    def rows(self, table: Iterator[Row]) -> list[Row]:
        """A trial measures only the first row."""
        return list(itertools.islice(table, self.size(None, 2)))


def fdsic(*words: object) -> Any:
    command = ["fdsic", *map(str, words), "--json", "--overwrite"]
    return json.loads(subprocess.check_output(command))


def survey_figures(run: Run) -> Regions:
    numbers = range(run.size(SURVEY_LINKS, 1))
    results = survey.measure(survey.GROUPS, SURVEY_SEED, numbers, run.size(None, 1))
    print_table(survey.poorest_table(results, SURVEY_SEED, 1))
    return {"survey": markdown(survey.summary_table(results))}


def tracking_figures(name: str) -> Callable[[Run], Regions]:
    return lambda run: {name: markdown(run.rows(tracking.TABLES[name]()))}


def quiet_slot_figures(run: Run) -> Regions:
    curves = quiet_slot.measure(quiet_slot.METHODS, run.size(9, 1))
    quiet_slot.plot(curves, run.images / "quiet-slot.png")
    return {"slot": markdown(quiet_slot.table(curves)), "slot-headline": quiet_slot.saving(curves)}


def capture_figures(run: Run) -> Regions:
    shown = run.size((16, 64, 128, 256, 512, None), (64, None))
    args = cancellation.parse_arguments([])
    with threadpool_limits(1):
        lengths = run.size(cancellation.LENGTHS, shown)
        curves = cancellation.measure_curves({"shipped": args.model}, args.split, lengths)
        defaults = list(cancellation.defaults_table(args))
        published = list(cancellation.published_table(args))
    cancellation.plot(curves, run.images / "cancellation.png")
    _, _, peer_db, fixed_db, _ = published[1]
    return {
        "curves": markdown(cancellation.curve_rows(curves, shown)),
        "defaults": markdown(defaults),
        "published": markdown(published),
        "captures-headline": f"{defaults[1][1]:.1f} dB of cancellation with no options. A fixed "
        f"filter gets {curves['fd-testbed']['shipped'][64]:.1f} dB from 64 samples, and "
        f"{fixed_db:.1f} dB where a published neural canceller gets {peer_db:.1f}",
    }


def burst_figures(run: Run) -> Regions:
    return {"bursts": markdown(run.rows(bursts.table(SURVEY_SEED, run.size(bursts.LINKS, 1))))}


def packet_figures(run: Run) -> Regions:
    snr_db, count = run.size((packets.SNR_DB, packets.PACKETS), ([15.0, 25.0], 100))
    curves = packets.measure(Link(), snr_db, count)
    packets.plot(run.images / "packets.png", snr_db, curves, count)
    return {"packets": markdown(packets.table(snr_db, curves))}


def antenna_figures(run: Run) -> Regions:
    return {"antennas": markdown(antennas.noise_table(run.size(antennas.LENGTH, 1 << 17)))}


def link_figures(run: Run) -> Regions:
    report = fdsic("link", "--bits", run.size(1_000_000, 10_000), "--plot", run.images / "link.png")
    rows: list[Row] = [("`cases`", "Noise rise (dB)", f"Errors in {report['bits']:,} bits")]
    for name, case in report["cases"].items():
        rows.append((f"`{name}`", case["noise_rise_db"], f"{case['errors']:,}"))
    return {"link": markdown(rows)}


def command_plots(run: Run) -> Regions:
    demo = "demo", "--seconds", run.size(0.25, 0.02)
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(ROOT):
        fdsic(*demo, "--scene=room", "--plot", run.images / "room.png")
        fdsic(*demo, "--scene=street", "--no-plot", "--save", f"{folder}/street")
        pair = (f"--{end}={folder}/street/{end}.sigmf-meta" for end in ("tx", "rx"))
        fdsic("inspect", *pair, "--plot", run.images / "inspect.png")
        fdsic(
            *("sweep", "level", *run.size((), ("--samples=32768", "--levels", -20, -15))),
            *("--cancellers", "default", "mp-wl", "linear", "examples/my_canceller.py:cancel"),
            *("--out", f"{folder}/sweep.csv", "--plot", run.images / "sweep.png"),
        )
    return {}


def flowgraph_figures(run: Run) -> Regions:
    reports = speed.bench(*run.size((2e8, 3, 3.0), (6e6, 1, 0.1)))
    cable, street = reports["Cable"], reports["Street"]
    return {
        "flowgraphs": f"{markdown(speed.flowgraph_table(reports))}\n\nOn {run.machine}.",
        "speed-headline": f"{cable['fdsic']['msps']:.0f} MS/s on a cable, {cable['speedup']:.1f} "
        f"times a canceller of stock blocks, and {street['fdsic']['msps']:.0f} MS/s in a street, "
        f"on {run.machine}",
    }


def size_figures(run: Run) -> Regions:
    sizes, samples = run.size((((1, 1), (2, 2), (4, 4), (8, 8)), 1e8), (((1, 1), (1, 2)), 0))
    table = markdown(antennas.speed_table(sizes, samples=samples))
    return {"sizes": f"{table}\n\nOn {run.machine}."}


def waveform_figures(run: Run) -> Regions:
    table = markdown(run.rows(speed.waveform_table(run.size(1 << 23, 1 << 18))))
    return {"waveforms": f"{table}\n\nOn {run.machine}."}


def call_figures(run: Run) -> Regions:
    tx, rx = speed.looping_pair()
    rows = [("Call", "Measured"), *speed.time_calls(tx, rx, run.size(100_000_000, 2_000_000))]
    with tempfile.TemporaryDirectory() as folder:
        rows += speed.time_files(tx, rx, run.size(1, 0.03), Path(folder))
    return {"calls": f"{markdown(rows)}\n\nOn {run.machine}."}


UNTIMED = {
    "survey": survey_figures,
    "slot": quiet_slot_figures,
    "captures": capture_figures,
    **{name: tracking_figures(name) for name in ("scenes", "drift", "remote", "quiet", "recovery")},
    "bursts": burst_figures,
    "packets": packet_figures,
    "antennas": antenna_figures,
    "link": link_figures,
    "plots": command_plots,
}
TIMED = {
    "flowgraphs": flowgraph_figures,
    "waveforms": waveform_figures,
    "sizes": size_figures,
    "calls": call_figures,
}
FIGURES = UNTIMED | TIMED
GROUPS = {"untimed": list(UNTIMED), "timed": list(TIMED)}


def measure(name: str, run: Run) -> Regions:
    survey.prepare_worker()
    return FIGURES[name](run)


def write(name: str, text: str, root: Path = ROOT) -> None:
    """A region on lines of its own stays so, and one within a line stays there."""
    region = re.compile(rf"(<!--{re.escape(name)}-->\n*).*?(\n*<!--end-->)", re.DOTALL)
    pages = [root / "README.md", *(root / "docs").glob("*.md")]
    if not (pages := [page for page in pages if region.search(page.read_text("utf-8"))]):
        raise LookupError(f"no page has the region <!--{name}-->")
    for page in pages:
        filled = region.sub(lambda found: found[1] + text + found[2], page.read_text("utf-8"))
        page.write_text(filled, "utf-8")


def describe_machine(processor: str | None) -> str:
    found = re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text())
    name = processor or (found[1] if found else os.uname().machine)
    simd = kernel.simd_targets()[0]
    return f"{len(os.sched_getaffinity(0))} cores of {name} with {simd}"


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__,
        epilog="\n".join(f"{group}: {', '.join(names)}" for group, names in GROUPS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("names", nargs="*", metavar="NAME", help="default: all of them")
    parser.add_argument("--quick", action="store_true", help="small sizes; the manual is untouched")
    parser.add_argument("--processor", metavar="NAME", help="where a virtual machine hides it")
    args = parser.parse_args()
    args.names = [each for name in args.names or GROUPS for each in GROUPS.get(name, [name])]
    if unknown := [name for name in args.names if name not in FIGURES]:
        parser.error(f"unknown figure {unknown[0]!r}; choose from {', '.join([*GROUPS, *FIGURES])}")
    return args


def main() -> int:
    args = parse_arguments()
    images = Path(tempfile.mkdtemp(prefix="fdsic-")) if args.quick else ROOT / "docs" / "images"
    run, failed = Run(args.quick, images, describe_machine(args.processor)), []
    for name in args.names:
        began = time.monotonic()
        try:  # in a process of its own, so that it is the same alone as among the others
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as child:
                regions = child.submit(measure, name, run).result()
            for region, text in regions.items():
                print(text, end="\n\n", flush=True)
                if not run.quick:
                    write(region, text)
        except Exception:  # the other figures are still worth having
            traceback.print_exc()
            failed.append(name)
        print(f"{name}: {time.monotonic() - began:.0f} s\n", file=sys.stderr)
    print(f"The plots are in {images}.", file=sys.stderr)
    if failed:
        print(f"Failed: {', '.join(failed)}", file=sys.stderr)
    return 1 if failed else 0


if __name__ == "__main__":
    raise SystemExit(main())
