"""Appendix A: how the direct model is trained."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from fdsic_core.errors import InputError
from fdsic_core.filters.shape import DEFAULT_SHAPE
from fdsic_core.filters.window import MAX_EXAMPLES, estimate_alpha
from fdsic_core.paper.tokens import tokens
from torch import Tensor, nn

from fdsic_train.captures import load_captures
from fdsic_train.direct import amplifier, radios
from fdsic_train.direct.capture_task import CaptureTask
from fdsic_train.direct.episodes import Episodes, Task
from fdsic_train.direct.network import CachedNetwork, DirectNetwork, Plain, Turned
from fdsic_train.recipe import Export, Recipe, Step, TrainingConfig, tensors
from fdsic_train.soap import Soap

TASKS = ("radios", "unit", "drift", "rician")
OPTIMISERS = ("adam", "soap")


@dataclass(frozen=True)
class DirectConfig(TrainingConfig):
    """The defaults are the paper's Table 1."""

    steps: int = 350_000
    batch_size: int = 1024
    micro_batch: int = 64
    learning_rate: float = 1e-4
    learning_rate_floor: float = 1e-6
    warmup_steps: int = 2000
    precision: str = "mixed"
    optimiser: str = "adam"
    delta: float = 1.0  # of the reverse pseudo-Huber loss

    layers: int = 12
    heads: int = 4
    width: int = 256
    hidden: int = 1024
    taps: int = 14  # M + 1, so that a token has 30 numbers
    first_lag: int = -6  # the window reads this far ahead of the sample that it predicts
    turned: bool = False  # see `network.Turned`; the paper's model is not

    max_examples: int = MAX_EXAMPLES
    ramp: float = 0.5  # the fraction of the steps over which the longest context grows
    hold: float = 0.25  # the last fraction, with long contexts only
    burst: float = 0.1  # the chance of a short context, after the ramp
    burst_examples: tuple[int, int] = (2, 4)

    task: str = "radios"
    alpha: bool = True  # eq. 14
    stride: bool = True
    queries: int = 1  # for each context
    noisy_targets: bool = True  # False gives the same optimum with less noise in the gradient

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_at_least(1, "layers", "heads", "width", "hidden", "taps", "queries")
        self.require_at_least(0, "ramp", "hold", "burst")
        self.require_at_least(1e-6, "delta")
        last_lag, margin = self.first_lag + self.taps - 1, DEFAULT_SHAPE.margin
        for holds, message in (
            (self.task in TASKS, f"task must be one of {TASKS}"),
            (self.optimiser in OPTIMISERS, f"optimiser must be one of {OPTIMISERS}"),
            (self.width % self.heads == 0, "width must be a multiple of heads"),
            (self.ramp + self.hold <= 1 and self.burst <= 1, "ramp + hold and burst cannot pass 1"),
            (
                len(self.burst_examples) == 2
                and 1 <= self.burst_examples[0] <= self.burst_examples[1],
                "burst_examples must be a least and a most, from 1 up",
            ),
            (1 <= self.max_examples <= MAX_EXAMPLES, f"max_examples must be 1 to {MAX_EXAMPLES}"),
            (
                -margin <= self.first_lag <= 0 <= last_lag <= margin,
                f"the lags from first_lag must include 0 and stay within ±{margin}",
            ),
            (
                self.task in ("radios", "unit") or (self.first_lag == 0 and self.taps >= 5),
                f"task {self.task!r} is causal: it needs first_lag = 0 and at least 5 taps",
            ),
        ):
            if not holds:
                raise InputError(f"{message}.")


def context_length(config: DirectConfig, progress: float, rng: np.random.Generator) -> int:
    """The three-phase curriculum, with short-context bursts after the ramp."""
    longest = config.max_examples
    if progress < config.ramp:
        low, high = 1, round(1 + (longest - 1) * progress / config.ramp)
    elif rng.random() < config.burst:
        low, high = (min(limit, longest) for limit in config.burst_examples)
    else:
        low, high = (1 if progress < 1 - config.hold else max(longest // 2, 1)), longest
    return int(rng.integers(low, high, endpoint=True))


def reverse_pseudo_huber(error: Tensor, delta: float) -> Tensor:
    """Eq. 15: L1 near zero and L2 in the tails."""
    u = error.abs() / delta
    return delta**2 / 2 * (u * torch.sqrt(u * u + 1) + torch.asinh(u))


def gains(episodes: Episodes, config: DirectConfig) -> np.ndarray:
    """Each episode's α̂, as a column; ones when it is off."""
    if not config.alpha:
        return np.ones((len(episodes.rx), 1))
    centre = episodes.context[..., -config.first_lag]
    return np.array([[estimate_alpha(x, y, 1.0)] for x, y in zip(centre, episodes.rx, strict=True)])


class DirectRecipe(Recipe[DirectConfig]):
    uses_captures = draws_ahead = True
    task: Task
    held_out: Episodes

    def network(self) -> DirectNetwork:
        c = self.config
        ends = Turned(c.taps, c.first_lag) if c.turned else Plain(c.taps)
        return DirectNetwork(ends, c.layers, c.heads, c.width, c.hidden)

    def prepare(self) -> None:
        self.task, validation = self._tasks()
        self.held_out = validation.draw(np.random.default_rng(0), 32, self.config.max_examples, 32)

    def _tasks(self) -> Sequence[Task]:
        """To train on, and to validate on."""
        c, parts = self.config, ("train", "val")
        if c.captures:
            captures = load_captures(c.captures, c.hold_out)
            return [CaptureTask(captures, part, c.first_lag, c.taps, c.stride) for part in parts]
        if c.task == "drift":
            return 2 * [amplifier.Drift(c.taps)]
        if c.task == "rician":
            return [amplifier.Rician(c.taps, part) for part in parts]
        population = radios.unit(1) if c.task == "unit" else radios.FAMILY
        return 2 * [radios.Radios(population, c.first_lag, c.taps, c.stride)]

    def draw(self, step: Step) -> tuple[np.ndarray, ...]:
        c = self.config
        examples = context_length(c, step.progress, step.rng)
        return self._arrays(self.task.draw(step.rng, step.batch_size, examples, c.queries))

    def loss(self, network: DirectNetwork, step: Step) -> tuple[Tensor, Mapping[str, Any]]:
        context, queries, target = tensors(step.drawn, step.device)
        with step.autocast():
            error = network(context, queries) - target
        loss = reverse_pseudo_huber(error, self.config.delta).mean()
        return loss, {"nmse_db": _nmse_db(error.detach(), target), "examples": context.shape[1]}

    def validate(self, network: DirectNetwork, device: torch.device) -> Mapping[str, float]:
        scores = {}
        for examples in {min(8, self.config.max_examples), self.config.max_examples}:
            context, queries, target = tensors(self._arrays(self.held_out.first(examples)), device)
            error = network(context, queries) - target
            scores[f"held_out_k{examples}_db"] = float(_nmse_db(error, target))
        return scores

    def _arrays(self, episodes: Episodes) -> tuple[np.ndarray, ...]:
        alpha = gains(episodes, self.config)
        target = (episodes.target if self.config.noisy_targets else episodes.interference) / alpha
        parts = np.stack([target.real, target.imag], -1, dtype=np.float32)
        return tokens(episodes.context, episodes.rx / alpha), tokens(episodes.queries), parts

    def optimiser(self, network: nn.Module) -> torch.optim.Optimizer:
        if (c := self.config).optimiser == "soap":
            return Soap(network.parameters(), c.learning_rate, c.betas, c.weight_decay)
        return super().optimiser(network)

    def export(self, network: DirectNetwork) -> Export:
        c, generator = self.config, torch.Generator().manual_seed(0)
        cache = (c.layers, c.heads, 2, c.width // c.heads)
        shapes = {"tokens": (3, 5, 2 * c.taps + 2), "keys": cache, "values": cache}
        return Export(
            CachedNetwork(network),
            {name: torch.randn(shape, generator=generator) for name, shape in shapes.items()},
            ("answers", "new_keys", "new_values"),
            {"tokens": {0: "groups", 1: "n"}, "keys": {2: "cached"}, "values": {2: "cached"}},
        )


def _nmse_db(error: Tensor, target: Tensor) -> Tensor:
    power = target.square().sum((1, 2))
    return 10 * torch.log10((error.square().sum((1, 2)) / power).mean())


_SMALL = DirectConfig(
    steps=12_000,
    batch_size=8,
    micro_batch=0,
    optimiser="soap",
    learning_rate=6e-3,
    learning_rate_floor=1e-5,
    warmup_steps=100,
    betas=(0.95, 0.99),
    clip_norm=1.0,
    layers=3,
    width=64,
    hidden=128,
    ramp=0.25,
    hold=0.1,
    queries=64,
    noisy_targets=False,
)
_FAMILY = replace(
    _SMALL,
    turned=True,
    layers=4,
    hidden=64,
    steps=50_000,
    batch_size=16,
    learning_rate=4e-3,
    ramp=0.05,
    hold=0.25,
)
_SYNTHETIC = replace(_SMALL, first_lag=0, alpha=False, burst=0.0)
_UNIT = replace(_SMALL, task="unit", turned=True, steps=2500, queries=48)

RECIPE = DirectRecipe
PRESETS = {
    "paper": DirectConfig(),
    "direct": _FAMILY,
    "direct-gpu": replace(_FAMILY, batch_size=128, precision="float32"),  # the shipped model
    "direct-drift": replace(
        _SYNTHETIC, task="drift", steps=7000, queries=32, burst=0.5, burst_examples=(1, 8)
    ),
    "direct-rician": replace(_SYNTHETIC, task="rician", batch_size=16, queries=16, delta=0.2),
    "direct-unit": _UNIT,
    "direct-unit-plain": replace(_UNIT, turned=False),
    "direct-unit-no-alpha": replace(_UNIT, alpha=False),
    "direct-unit-no-stride": replace(_UNIT, stride=False),
}
