"""The noise rise on random simulated links, with no option but the rate. Prints Markdown."""

import argparse
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from itertools import repeat

import numpy as np
from fdsic_core.output.console import tune_allocator
from gnuradio.fdsic.loopback.transceiver import quieten_gnuradio
from random_links import GROUPS, Score, draw, score
from tqdm import tqdm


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


def print_summary(results: dict[str, dict[int, Score]]) -> None:
    print("| Group | Links | Median (dB) | 90th percentile (dB) | Worst (dB) |")
    print("|---" * 5 + "|")
    for group, scores in results.items():
        figures = np.percentile([each.rise_db for each in scores.values()], [50, 90, 100])
        print(f"| {group} | {len(scores)} |", *(f"{figure:.1f} |" for figure in figures))


def print_poorest(results: dict[str, dict[int, Score]], seed: int, count: int) -> None:
    """Each group's poorest links, and any other with a fault."""
    print("| To run it again | Noise rise (dB) | Faults | Link |")
    print("|---" * 4 + "|")
    for group, scores in results.items():
        ranked = sorted(scores.items(), key=lambda item: -item[1].rise_db)
        for rank, (number, result) in enumerate(ranked):
            if rank < count or result.faults:
                print(
                    f"| `{group} --seed {seed} --link {number}` | {result.rise_db:.1f} "
                    f"| {', '.join(result.faults)} | {draw(group, seed, number)} |"
                )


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
    results = {}
    context = multiprocessing.get_context("spawn")  # the libraries' threads do not survive a fork
    with ProcessPoolExecutor(args.jobs, context, prepare_worker) as workers:
        for group in args.groups or GROUPS:
            scores = workers.map(run_link, repeat(group), repeat(args.seed), numbers)
            progress = tqdm(scores, group, len(numbers), leave=False, disable=None)
            results[group] = dict(zip(numbers, progress, strict=True))
    print_summary(results)
    print()
    print_poorest(results, args.seed, args.poorest)


if __name__ == "__main__":
    main()
