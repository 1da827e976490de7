"""Training steps a second on one core, and the share of them that goes to making tasks."""

import cProfile
import time

import torch
from fdsic_train import presets
from fdsic_train.processes import join
from fdsic_train.trainer import Learner

STEPS = 40
# The functions that simulate each preset's tasks; none calls another in its list.
TASK_FUNCTIONS = {
    "prior": {"draw_radio", "change", "record", "cut"},
    "direct": {"draw", "_tensors"},
}


def main() -> None:
    torch.set_num_threads(1)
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


if __name__ == "__main__":
    main()
