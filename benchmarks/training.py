"""Training steps a second on one core, and the share of them that goes to making tasks.

With --cuda, steps a second on a GPU, without workers and with them.
"""

import argparse
import cProfile
import time
from contextlib import ExitStack

import torch
from fdsic_train import batches, presets
from fdsic_train.processes import join
from fdsic_train.trainer import Learner

STEPS = 40
# The functions that simulate each preset's tasks; none calls another in its list.
TASK_FUNCTIONS = {
    "prior": {"draw_radio", "change", "record", "cut"},
    "direct": {"draw"},
}
GPU_SECONDS = 3
GPU_RUNS: list[tuple[str, dict[str, int]]] = [
    ("prior", {}),
    ("detector", {}),
    ("direct", {}),
    ("direct", {"batch_size": 256}),
    ("paper", {}),
    ("paper", {"micro_batch": 0}),
]


def gpu_rate(preset: str, changes: dict[str, int], workers: int, device: str = "cuda") -> float:
    kind, config = presets.find_preset(preset)
    config = presets.override(config, changes)
    recipe = presets.make_recipe(kind, config)
    recipe.prepare()
    with join(device) as processes, ExitStack() as held:
        learner = Learner(kind, recipe, processes)
        learner.done = config.steps // 2
        if workers:
            ahead = batches.drawn_ahead(kind, config, processes, learner.done, workers)
            learner.drawn_ahead = held.enter_context(ahead)
        for _ in range(max(workers, 2) if preset == "paper" else STEPS):
            learner.step()
        first, began = learner.done, time.perf_counter()
        while (spent := time.perf_counter() - began) < GPU_SECONDS:
            learner.step()
        return (learner.done - first) / spent


def gpu_table() -> None:
    workers = batches.USUAL_WORKERS
    print(f"| Steps a second on {torch.cuda.get_device_name()} | No workers | {workers} workers |")
    print("|---|---|---|")
    for preset, changes in GPU_RUNS:
        counts = (0,) if preset == "prior" else (0, workers)
        rates = " | ".join(f"{gpu_rate(preset, changes, count):.1f}" for count in counts)
        settings = "".join(f", `{name}={value}`" for name, value in changes.items())
        print(f"| `{preset}`{settings} | {rates} |", flush=True)


def cpu_table() -> None:
    print("| Preset | Steps a second | Making tasks |\n|---|---|---|")
    for preset, names in TASK_FUNCTIONS.items():
        kind, config = presets.find_preset(preset)
        recipe = presets.make_recipe(kind, config)
        recipe.prepare()
        with join("cpu") as processes:
            learner = Learner(kind, recipe, processes)
            learner.done = config.steps // 2  # past the short contexts of a curriculum's start

            def run(learner: Learner = learner) -> None:
                for _ in range(STEPS):
                    learner.step()

            run()
            began = time.perf_counter()
            run()
            rate = STEPS / (time.perf_counter() - began)
            with cProfile.Profile() as profile:
                run()
        longest: dict[str, float] = {}  # of the functions with each name, the outermost
        for entry in profile.getstats():
            name = getattr(entry.code, "co_name", "")
            longest[name] = max(longest.get(name, 0), entry.totaltime)
        share = sum(longest[name] for name in names) / longest["run"]
        print(f"| `{preset}` | {rate:.1f} | {share:.0%} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cuda", action="store_true")
    torch.set_num_threads(1)
    gpu_table() if parser.parse_args().cuda else cpu_table()


if __name__ == "__main__":
    main()
