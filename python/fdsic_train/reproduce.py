"""Draw the papers' figures, training whatever they need."""

import contextlib
import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from fdsic_core import model_file
from fdsic_core.errors import InputError
from fdsic_core.output.console import print_json

from fdsic_train import checkpoint, presets, trainer
from fdsic_train.recipe import Reproduction

Figure = Callable[[Reproduction], dict[str, Any]]


def figures() -> dict[str, Figure]:
    return {
        name: figure
        for kind in presets.KINDS
        for name, figure in getattr(presets.kind_module(kind), "FIGURES", {}).items()
    }


def reproduce(job: Reproduction, names: Sequence[str]) -> dict[str, Any]:
    """Each figure's results, which are also kept in NAME.json."""
    known = figures()
    for name in set(names) - known.keys():
        raise InputError(f"There is no figure {name!r}. Choose from: {', '.join(known)}.")
    if job.trials is not None and job.trials < 1:
        raise InputError(f"--trials must be at least 1, not {job.trials}.")
    job.out.mkdir(parents=True, exist_ok=True)
    results = {}
    for name in names:
        print(f"Figure {name}", file=sys.stderr)
        results[name] = known[name](job)
        with (job.out / f"{name}.json").open("w") as file, contextlib.redirect_stdout(file):
            print_json(results[name])
    return results


def trained_model(job: Reproduction, preset: str) -> Path:
    """PRESET.onnx under the job's folder. One that is there is used as it is, if it is as long."""
    path, run = job.out / f"{preset}.onnx", job.out / preset
    kind, config = presets.find_preset(preset)
    if job.steps is not None:
        config = replace(config, steps=job.steps)
    if path.exists():
        steps = model_file.load(path, kind).training["steps"]
        if steps < config.steps:
            raise InputError(
                f"{path} was trained for {steps} steps, not {config.steps}. Choose another --out, "
                f"or give --steps {steps}."
            )
        return path
    from fdsic_train.export import export

    trainer.train(kind, config, run, device=job.device)
    return export(checkpoint.load(run), path).path
