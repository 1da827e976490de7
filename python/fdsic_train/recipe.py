"""What a model kind gives the trainer.

A kind is a module `fdsic_train.KIND.recipe` that defines

    RECIPE    a subclass of `Recipe`
    PRESETS   dict of name → instance of a frozen dataclass that extends `TrainingConfig`
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

import numpy as np
import torch
from fdsic_core.errors import InputError
from torch import nn

PRECISIONS = ("float32", "mixed")


@dataclass(frozen=True)
class TrainingConfig:
    """Settings that every kind has. Fields hold numbers, strings, booleans or tuples of them."""

    steps: int = 1000
    batch_size: int = 32  # over all processes
    micro_batch: int = 0  # the most that one process holds in memory at a time; 0 is no limit
    seed: int = 0
    learning_rate: float = 1e-3
    learning_rate_floor: float = 1e-5
    warmup_steps: int = 100
    betas: tuple[float, float] = (0.9, 0.999)
    weight_decay: float = 0.0
    clip_norm: float = 0.0  # 0 leaves gradients as they are
    clip_parts: bool = False  # also clip each process's and micro-batch's gradient, before the sum
    precision: str = "float32"  # "mixed" turns `Step.autocast` on
    captures: str = ""  # a folder of the user's captures, for kinds that set `uses_captures`
    hold_out: tuple[str, ...] = ()  # devices in that folder to leave for `evaluate`

    def __post_init__(self) -> None:
        self.require_at_least(1, "steps", "batch_size")
        self.require_at_least(0, "seed", "micro_batch", "warmup_steps", "weight_decay", "clip_norm")
        self.require_at_least(0, "learning_rate", "learning_rate_floor")
        if len(self.betas) != 2 or not all(0 <= beta < 1 for beta in self.betas):
            raise InputError(f"betas must be two numbers in [0, 1), not {self.betas}")
        if self.hold_out and not self.captures:
            raise InputError("hold_out names devices in a folder of captures: give --captures too")
        if self.precision not in PRECISIONS:
            raise InputError(f"precision must be one of {PRECISIONS}, not {self.precision!r}")

    def require_at_least(self, least: float, *names: str) -> None:
        for name in names:
            if not least <= getattr(self, name) < math.inf:
                raise InputError(f"{name} must be at least {least}, not {getattr(self, name)}")


@dataclass(frozen=True)
class Step:
    """One optimiser step on one process.

    Draw all randomness from `rng` or from torch's global CPU generator. Both are seeded by
    (seed, step, rank) before each step, which is what makes a resumed run exact.
    """

    index: int  # from 0
    progress: float  # index / steps
    batch_size: int  # this process's share, or one micro-batch of it
    rng: np.random.Generator
    device: torch.device
    half: torch.dtype | None = None  # set under mixed precision
    drawn: Any = None  # what `Recipe.draw` gave for this step

    def autocast(self) -> torch.autocast:
        """Wrap the network in this. Simulation, solves and the loss belong outside it."""
        return torch.autocast(self.device.type, self.half, enabled=self.half is not None)


def tensors(arrays: Iterable[np.ndarray], device: torch.device) -> list[torch.Tensor]:
    return [torch.from_numpy(array).to(device) for array in arrays]


@dataclass(frozen=True)
class Export:
    """The graph that goes into a model file. ONNX takes no complex tensors."""

    module: nn.Module  # forward(*inputs.values()) returns a tensor, or a tuple of them
    # Also the golden vector, so keep it small. Each dynamic axis needs a size of 2 or more.
    inputs: dict[str, torch.Tensor]
    outputs: tuple[str, ...]
    dynamic: dict[str, dict[int, str]] = field(default_factory=dict)  # input → axis → its name


Config = TypeVar("Config", bound=TrainingConfig)


class Recipe(ABC, Generic[Config]):
    """Keep `__init__` and `network` cheap and free of data: `export` calls them too."""

    uses_captures = False  # whether `loss` draws from `config.captures` when that is set
    draws_ahead = False  # whether `draw` takes all of a step's randomness, and `loss` none

    def __init__(self, config: Config) -> None:
        self.config = config

    @abstractmethod
    def network(self) -> nn.Module:
        """A fresh network. Its state_dict is all that a checkpoint keeps of it."""

    @abstractmethod
    def loss(self, network: Any, step: Step) -> tuple[torch.Tensor, Mapping[str, Any]]:
        """The mean loss on the step's batch, and scalars to log, such as {"nmse_db": ...}."""

    @abstractmethod
    def export(self, network: Any) -> Export:
        """The part of the network that runs in ONNX Runtime."""

    def prepare(self) -> None:
        """Load whatever `loss` needs. Nothing is written before this, so bad data stops early."""

    def draw(self, step: Step) -> Any:
        """The batch, as numpy arrays and numbers. It may be made early, in another process."""
        return None

    def validate(self, network: Any, device: torch.device) -> Mapping[str, float]:
        """Scores on held-out data, logged with each checkpoint. Runs without gradients."""
        return {}

    def optimiser(self, network: nn.Module) -> torch.optim.Optimizer:
        """Each parameter group's own rate is its peak: the trainer scales it by `schedule`."""
        c = self.config
        return torch.optim.AdamW(
            network.parameters(), c.learning_rate, c.betas, weight_decay=c.weight_decay, fused=True
        )

    def schedule(self, index: int) -> float:
        """The learning rate as a fraction of its peak: linear warm-up, then cosine decay."""
        c = self.config
        if index < c.warmup_steps:
            return (index + 1) / c.warmup_steps
        floor = min(c.learning_rate_floor / c.learning_rate, 1) if c.learning_rate else 0
        done = (index - c.warmup_steps) / max(c.steps - 1 - c.warmup_steps, 1)
        return floor + (1 - floor) * (1 + math.cos(math.pi * done)) / 2
