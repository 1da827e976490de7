"""The checkpoint of a training run: plain tensors and numbers, replaced atomically."""

import dataclasses
import io
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from fdsic_core.errors import InputError, brief, require_known_version
from fdsic_core.output.safe_output import is_stream, replacing
from torch import nn

from fdsic_train import presets
from fdsic_train.recipe import Recipe, TrainingConfig

VERSION = 1
NAME = "checkpoint.pt"


@dataclass(frozen=True)
class Checkpoint:
    kind: str
    config: TrainingConfig
    step: int  # steps done
    cpu_seconds: float  # of the first process
    network: dict[str, torch.Tensor]
    optimiser: dict[str, Any]
    scaler: dict[str, Any]  # float16 loss scaling
    origin: str = ""  # the SHA-256 of the model file that a fine-tuning run started from

    def restore(self) -> tuple[Recipe, nn.Module]:
        recipe = presets.make_recipe(self.kind, self.config)
        network = recipe.network()
        load_weights(network, self.network)
        return recipe, network


def load_weights(network: nn.Module, weights: dict[str, torch.Tensor]) -> None:
    try:
        network.load_state_dict(weights)
    except RuntimeError as error:
        detail = brief(error, 300)
        raise InputError(
            f"The stored weights need the network size that they were trained at. {detail}"
        ) from error


def replace_file(path: Path, data: bytes) -> None:
    """After a kill or a power cut, `path` holds either the old bytes or the new."""
    with replacing([path]) as (file,):
        file.write(data)
        file.flush()
        if not is_stream(path):
            os.fsync(file.fileno())


def save(checkpoint: Checkpoint, run: Path) -> None:
    buffer = io.BytesIO()
    config = dataclasses.asdict(checkpoint.config)
    torch.save({**vars(checkpoint), "config": config, "version": VERSION}, buffer)
    replace_file(run / NAME, buffer.getvalue())


def load(run: Path) -> Checkpoint:
    """Takes a run's folder or the checkpoint in it."""
    path = run if run.is_file() else run / NAME
    if not path.is_file():
        raise InputError(f"{run} holds no {NAME}. Give the --out folder of `fdsic-train train`.")
    try:
        fields = torch.load(path, map_location="cpu", weights_only=True)
        require_known_version(path, "checkpoint", fields.pop("version"), VERSION)
        config = presets.stored_config(fields["kind"], fields["config"])
        return Checkpoint(**{**fields, "config": config})
    except InputError:
        raise
    except Exception as error:  # torch.load raises nearly anything on a foreign file
        raise InputError(
            f"{path} is damaged or is not an fdsic checkpoint ({type(error).__name__})."
        ) from error
