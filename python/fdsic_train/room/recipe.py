"""Train the `room` kind on its own searches: each round's prior, on the error of its solve.

The gradient through a solve has a closed form, so torch sees only the transformer.
"""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from fdsic_core.errors import InputError
from fdsic_core.room.rounds import Answer
from torch import Tensor

from fdsic_train.prior.family import Draws
from fdsic_train.recipe import Export, Recipe, Step, TrainingConfig
from fdsic_train.room import family
from fdsic_train.room.network import PADDING, RoomNetwork
from fdsic_train.room.tasks import Task
from fdsic_train.soap import Soap

DB = 10 / math.log(10)
STEEPEST = 1.5  # dB for a unit of log variance: the most that one round's gradient may be
OUTLOOK_WEIGHT = 0.1


@dataclass(frozen=True)
class RoomConfig(TrainingConfig):
    steps: int = 7000
    batch_size: int = 8  # rooms
    learning_rate: float = 2e-3
    betas: tuple[float, float] = (0.9, 0.98)
    weight_decay: float = 0.02
    clip_norm: float = 4.0
    layers: int = 2
    heads: int = 4
    width: int = 64

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_at_least(0, "layers")
        self.require_at_least(1, "heads", "width")
        if self.width % self.heads:
            raise InputError(f"width must be a multiple of the heads, not {self.width}")


class RoomRecipe(Recipe[RoomConfig]):
    def network(self) -> RoomNetwork:
        return RoomNetwork(self.config.layers, self.config.heads, self.config.width)

    def optimiser(self, network: Any) -> torch.optim.Optimizer:
        c = self.config
        return Soap(network.parameters(), c.learning_rate, c.betas, c.weight_decay)

    def loss(self, network: RoomNetwork, step: Step) -> tuple[Tensor, dict[str, Any]]:
        draws = Draws(step.rng)
        spans = {"few": (24, 90), "slot": (90, 300), "long": (300, 1500)}
        span = spans[draws.pick(few=17, slot=68, long=15)]
        tasks = [
            Task(family.draw_record(draws), step.rng, int(draws.ratio(*span)))
            for _ in range(step.batch_size)
        ]
        loss, rises = search(network, tasks, 12 if draws.chance(0.25) else 7)
        return loss, {"rise_db": rises.mean()}

    def validate(self, network: RoomNetwork, device: torch.device) -> dict[str, float]:
        scores = {}
        for length in (128, 512):
            draws = Draws(np.random.default_rng((1 << 42, length)))
            tasks = [Task(family.draw_record(draws), draws.rng, length) for _ in range(32)]
            scores[f"from_{length}_db"] = float(search(network, tasks, 8)[1].mean())
        return scores

    def export(self, network: RoomNetwork) -> Export:
        draws = Draws(np.random.default_rng(0))
        tokens = Task(family.draw_record(draws), draws.rng, 32).search.ask()
        inputs = _batch([tokens], torch.device("cpu"))
        return Export(network, inputs, Answer._fields, {name: {1: "tokens"} for name in inputs})


def search(network: RoomNetwork, tasks: list[Task], rounds: int) -> tuple[Tensor, np.ndarray]:
    """The loss, and each task's noise rise after the last round."""
    device, noise = network.constant.device, np.array([task.noise for task in tasks])
    # An error matters even when it is well below the noise, which may be a remote signal.
    floor = noise * np.array([min(0.3, 64 / task.search.samples) for task in tasks]) + 1e-9
    loss, residuals, outlooks = torch.zeros((), device=device), [], []
    for _ in range(rounds):
        asked = [task.search.ask() for task in tasks]
        log_variance, mean, outlook = network(**_batch(asked, device))
        outputs = [v.detach().cpu().numpy() for v in (log_variance, mean, outlook)]
        slopes, errors = np.zeros((2, *mean.shape), np.float32), np.zeros(len(tasks))
        for i, task in enumerate(tasks):
            count = len(asked[i]["role"])
            task.search.answer(Answer(outputs[0][i, :count], outputs[1][i, :count], outputs[2][i]))
            errors[i], by_variance, by_mean = task.error()
            scale = DB / (errors[i] + floor[i])
            by_deviation = by_mean * np.exp(outputs[0][i, :count] / 2)
            size = scale * math.hypot(np.linalg.norm(by_variance), np.linalg.norm(by_deviation))
            slopes[:, i, :count] = (
                np.array([by_variance, by_mean]) * scale / max(1, size / STEEPEST)
            )
        by_variance, by_mean = torch.from_numpy(slopes).to(device)
        linear = (by_variance * log_variance + by_mean * mean).sum() / len(tasks)
        loss = loss + linear - linear.detach() + DB * float(np.log(errors + floor).mean())

        stated = np.array([(task.search.error, task.search.residual_power) for task in tasks])
        excess = np.log(np.stack([errors + 1e-12, errors + noise], 1) / stated)
        loss = loss + OUTLOOK_WEIGHT * _level_loss(excess, outlook[:, :2], 0.25)
        residuals.append(errors + noise)
        outlooks.append(outlook[:, 2])
    # What further rounds gain is known only where some followed.
    for residual, outlook in zip(residuals[:-3], outlooks, strict=False):
        gain = np.maximum(np.log(residual / np.mean(residuals[-2:], axis=0)), 0) + 0.005
        excess = np.log(gain) - outlook.detach().cpu().numpy()
        loss = loss + OUTLOOK_WEIGHT * _level_loss(excess, outlook, 1)
    return loss / rounds, DB * np.log(residuals[-1] / noise)


def _level_loss(excess: np.ndarray, log_level: Tensor, order: float) -> Tensor:
    """Its gradient vanishes where the level is the power mean of that order.

    The plain mean of a filter's error would be set by the few searches that fail.
    """
    slope = torch.from_numpy((1 - np.exp(order * np.minimum(excess, 2))) / order).to(log_level)
    return (slope * (log_level - log_level.detach())).sum() / len(excess)


def _batch(asked: list[dict[str, np.ndarray]], device: torch.device) -> dict[str, Tensor]:
    return {
        name: torch.nn.utils.rnn.pad_sequence(
            [torch.from_numpy(tokens[name]) for tokens in asked],
            batch_first=True,
            padding_value=PADDING if name == "owner" else 0,
        ).to(device)
        for name in asked[0]
    }


RECIPE = RoomRecipe
PRESETS = {
    "room": RoomConfig(),
    "room-evidence": replace(
        RoomConfig(), layers=0, steps=200, learning_rate=2e-2, warmup_steps=10
    ),
}
