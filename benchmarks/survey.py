"""The noise rise on random simulated links, with no option but the rate. Prints Markdown.

A link has a fault if it ends in a state other than cancelling or idle, if its output is ever 1 dB
louder than rx, or if the remote signal's level changes by 0.2 dB.
"""

import argparse
import multiprocessing
import os
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from itertools import repeat

import numpy as np
from fdsic_core.output.console import tune_allocator
from gnuradio.fdsic.loopback.transceiver import quieten_gnuradio
from random_links import GROUPS, Score, draw, score
from tables import Row, print_table
from tqdm import tqdm

Results = dict[str, dict[int, Score]]  # by group and link
TITLES = {
    "alone": "No remote station",
    "remote": "A remote station",
    "2x2": "2×2 antennas",
    "hard-still": "Sweeps, hops, tones or loops",
    "hard-moving": "The same, among moving echoes",
    "loud-remote": "A loud, keyed station",
    "compressing": "A compressing receiver",
}


def prepare_worker() -> None:
    tune_allocator()
    quieten_gnuradio()


def run_link(group: str, seed: int, number: int) -> Score:
    case = draw(group, seed, number)
    try:
        return score(case.simulate(), case.link.rate_hz)
    except Exception as error:
        error.add_note(f"The link was: {group} --seed {seed} --link {number}")
        raise


def measure(groups: Iterable[str], seed: int, numbers: Sequence[int], jobs: int | None) -> Results:
    results = {}
    context = multiprocessing.get_context("spawn")  # the libraries' threads do not survive a fork
    with ProcessPoolExecutor(jobs, context, prepare_worker) as workers:
        for group in groups:
            scores = workers.map(run_link, repeat(group), repeat(seed), numbers)
            progress = tqdm(scores, group, len(numbers), leave=False, disable=None)
            results[group] = dict(zip(numbers, progress, strict=True))
    return results


def summary_table(results: Results) -> Iterator[Row]:
    yield "Noise rise (dB)", "Links", "Median", "90th percentile", "Worst", "With a fault"
    for group, scores in results.items():
        figures = np.percentile([each.rise_db for each in scores.values()], [50, 90, 100])
        faulty = sum(bool(each.faults) for each in scores.values())
        yield TITLES.get(group, group), len(scores), *figures, faulty


def poorest_table(results: Results, seed: int, count: int) -> Iterator[Row]:
    """Each group's poorest links, and any other with a fault."""
    yield "To run it again", "Noise rise (dB)", "Faults", "Link"
    for group, scores in results.items():
        ranked = sorted(scores.items(), key=lambda item: -item[1].rise_db)
        for rank, (number, result) in enumerate(ranked):
            if rank < count or result.faults:
                again = f"`{group} --seed {seed} --link {number}`"
                yield again, result.rise_db, ", ".join(result.faults), draw(group, seed, number)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", help=f"of {', '.join(GROUPS)} (default: all)")
    parser.add_argument("--seed", type=int, default=0, help="each gives other links")
    parser.add_argument("--count", type=int, default=50, help="links in each group")
    parser.add_argument("--link", type=int, help="run only the link with this number")
    parser.add_argument("--poorest", type=int, default=3, help="links to list from each group")
    parser.add_argument("--jobs", type=int, default=os.cpu_count() or 1, help="links run at once")
    args = parser.parse_args()
    if unknown := [group for group in args.groups if group not in GROUPS]:
        parser.error(f"unknown group {unknown[0]!r}; choose from {', '.join(GROUPS)}")
    for name, least in {"seed": 0, "count": 1, "link": 0, "poorest": 0, "jobs": 1}.items():
        if (value := getattr(args, name)) is not None and value < least:
            parser.error(f"--{name} must be at least {least}, not {value}")
    return args


def main() -> None:
    args = parse_arguments()
    numbers = range(args.count) if args.link is None else [args.link]
    results = measure(args.groups or GROUPS, args.seed, numbers, args.jobs)
    print_table(summary_table(results))
    print_table(poorest_table(results, args.seed, args.poorest))


if __name__ == "__main__":
    main()
