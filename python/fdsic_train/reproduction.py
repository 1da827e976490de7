"""What a figure is given: where to draw, and the models that it needs."""

from dataclasses import dataclass, replace
from pathlib import Path

from fdsic_core import model_file
from fdsic_core.errors import InputError

from fdsic_train import checkpoint, presets, trainer
from fdsic_train.export import export


@dataclass(frozen=True)
class Reproduction:
    out: Path  # the figure goes to out / "NAME.png"
    steps: int | None = None  # overrides every preset's, for a quick trial
    trials: int | None = None  # overrides the number of test cases
    device: str = "auto"

    def model(self, preset: str, **settings: int) -> Path:
        """PRESET.onnx under `out`: trained, resumed, or reused if it is there and as long."""
        kind, config = presets.find_preset(preset)
        changed = [f"{key}{value}" for key, value in settings.items() if vars(config)[key] != value]
        name, config = "-".join([preset, *changed]), presets.override(config, settings)
        path, run = self.out / f"{name}.onnx", self.out / name
        if self.steps is not None:
            config = replace(config, steps=self.steps)
        if path.exists():
            there = model_file.load(path, kind)
            stored, steps = presets.stored_config(kind, there.config), there.training["steps"]
            if replace(stored, steps=config.steps) != config:
                raise InputError(f"{path} was trained with other settings. Choose another --out.")
            if steps < config.steps:
                raise InputError(
                    f"{path} was trained for {steps} steps, not {config.steps}. Choose another "
                    f"--out, or give --steps {steps}."
                )
            return path
        trainer.train(kind, config, run, device=self.device)
        return export(checkpoint.load(run), path).path
