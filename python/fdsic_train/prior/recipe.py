"""Train the `prior` kind end to end, through its solves, on the residual in dB."""

import contextlib
import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from fdsic_core.errors import InputError
from fdsic_core.filters.shape import DEFAULT_SHAPE, Shape
from fdsic_core.prior import memory, rounds
from fdsic_core.prior.encoding import FEATURES
from fdsic_core.prior.rounds import FEW
from fdsic_core.prior.solve import host
from torch import Tensor

from fdsic_train.captures import Captures, load_captures
from fdsic_train.prior import family, tasks
from fdsic_train.prior.network import PriorNetwork
from fdsic_train.recipe import Export, Recipe, Step, TrainingConfig
from fdsic_train.soap import Soap

DB = 10 / math.log(10)
STRIDED_SHARE = 0.12  # of crowded cold starts, in which the rx between the examples is withheld
LEVEL_WEIGHT = 0.05  # dB of loss for a noise variance that is off by a factor of e
# A table's learning rate, as a multiple of the transformer's: their entries differ in size.
TABLE_RATES = {"log_variance": 8, "amplifier_modes": 0.7, "compression": 2, "half_share": 1}


@dataclass(frozen=True)
class PriorConfig(TrainingConfig):
    steps: int = 1600
    batch_size: int = 6  # radios
    learning_rate: float = 2.5e-3
    betas: tuple[float, float] = (0.9, 0.98)
    weight_decay: float = 0.05  # without it the attention logits grow for as long as a run lasts
    clip_norm: float = 8.0
    # A window that is solved as nearly free of noise can have a gradient thousands of times the
    # usual one. A large batch often holds such a window, which would then decide the whole step.
    clip_parts: bool = True
    layers: int = 2
    heads: int = 4
    width: int = 64
    adapts: bool = True  # False: the same prior for every radio
    windows: int = 4  # short ones of each radio, whose residuals are averaged as powers
    shortest: int = 3
    longest: int = 1024
    warm_share: float = 0.16  # of the steps, which train recalibration from memory
    capture_share: float = 0.7  # of the other steps, when there are captures; the rest simulate
    crowded: bool = False  # adds remote stations, other transmitters, far echoes, strided windows
    # The filter's shape. A file that lacks these is read with these values, so they must stay.
    linear_reach: int = 32
    distortion_reach: int = 5
    memory_reach: int = 3
    margin: int = 48

    @property
    def shape(self) -> Shape:
        return Shape.stated(vars(self))

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_at_least(0, "layers", "warm_share", "capture_share")
        self.require_at_least(1, "heads", "width", "windows", "shortest")
        if not self.shortest <= self.longest <= 2048:
            raise InputError(f"longest must lie between shortest and 2048, not {self.longest}")
        if self.width % (2 * self.heads):
            raise InputError(f"width must be a multiple of twice the heads, not {self.width}")
        most = DEFAULT_SHAPE
        if self.shape.linear_reach > most.linear_reach or self.margin > most.margin:
            raise InputError(
                f"The blocks run a linear_reach up to {most.linear_reach} and a margin up to "
                f"{most.margin}, not {self.linear_reach} and {self.margin}."
            )


class PriorRecipe(Recipe[PriorConfig]):
    uses_captures = True
    captures: Captures | None = None

    def prepare(self) -> None:
        if (c := self.config).captures:
            self.captures = load_captures(c.captures, c.hold_out, c.margin)

    def records(
        self, draws: family.Draws, count: int, length: int, part: str | None
    ) -> list[tasks.Record]:
        """Where windows of `length` come from: that part of the captures, if any, or simulation."""
        if self.captures is not None and part is not None:
            return tasks.measured(draws.rng, self.captures, count, length, part)
        samples, margin = 2048 if length <= 512 else 4096, self.config.margin
        return [
            tasks.record(draws, family.draw_radio(draws, samples), margin) for _ in range(count)
        ]

    def network(self) -> PriorNetwork:
        c = self.config
        return PriorNetwork(c.shape, c.layers, c.heads, c.width)

    def optimiser(self, network: Any) -> torch.optim.Optimizer:
        c = self.config
        rest = [p for name, p in network.named_parameters() if not name.startswith("tables.")]
        optimiser = Soap(rest, c.learning_rate, c.betas, c.weight_decay)
        for name, rate in TABLE_RATES.items():
            table = {"params": [network.tables[name]], "lr": c.learning_rate * rate}
            optimiser.add_param_group(table | {"decays": False})
        return optimiser

    def loss(self, network: PriorNetwork, step: Step) -> tuple[Tensor, dict[str, Any]]:
        # About one batch in thousands is too near to noise-free to factor. Draw another.
        for _ in range(3):
            with contextlib.suppress(np.linalg.LinAlgError):
                return self._draw_loss(network, step)
        raise InputError("Training diverged: no solve succeeds. Lower learning_rate.")

    def _draw_loss(self, network: PriorNetwork, step: Step) -> tuple[Tensor, dict[str, Any]]:
        solver = network.for_solver(self.config.adapts)
        draws = family.Draws(step.rng, self.config.crowded)
        if draws.chance(self.config.warm_share):
            return self._recalibration_loss(solver, draws, step.batch_size)
        length = self._length(draws)
        part = "train" if draws.chance(self.config.capture_share) else None
        records = self.records(draws, step.batch_size, length, part)
        windows = min(max(2 * FEW // length, 1), self.config.windows)
        stride = int(draws.ratio(2, 9)) if draws.crowded and draws.chance(STRIDED_SHARE) else 1
        batch = tasks.cut(self.config.shape, step.rng, records, length, windows, stride)
        losses, penalty = score(batch, rounds.cold_start(solver, batch.context))
        return _overall(losses).mean() + penalty, {"residual_db": losses[-1].mean()}

    def validate(self, network: PriorNetwork, device: torch.device) -> dict[str, float]:
        scores = {}
        for length in (16, 64, 256):
            draws = family.Draws(np.random.default_rng((1 << 40, length)), self.config.crowded)
            records = self.records(draws, 32, length, "val")
            batch = tasks.cut(
                self.config.shape, draws.rng, records, length, 2 if length < 256 else 1
            )
            estimate = rounds.cold_start(network.for_solver(self.config.adapts), batch.context)
            scores[f"from_{length}_db"] = float(score(batch, estimate)[0][-1].mean())
        return scores

    def export(self, network: PriorNetwork) -> Export:
        generator = torch.Generator().manual_seed(0)
        shapes = {"parts": (1, network.atoms.tokens), "examples": (1, 5), "summary": (1,)}
        inputs = {k: torch.randn(*shapes[k], FEATURES[k], generator=generator) for k in shapes}
        return Export(
            network,
            inputs | {"stage": torch.tensor([1])},
            ("revision", *rounds.Tables._fields),
            {"examples": {1: "examples"}},
        )

    def _length(self, draws: family.Draws) -> int:
        """Any length, but mostly those at which a prior matters most."""
        c = self.config
        spans = {"few": (11, 33), "some": (33, 300), "any": (c.shortest, c.longest + 1)}
        length = int(draws.ratio(*spans[draws.pick(few=30, some=25, any=45)]))
        return min(max(length, c.shortest), c.longest)

    def _recalibration_loss(
        self, solver: rounds.Network, draws: family.Draws, count: int
    ) -> tuple[Tensor, dict[str, Any]]:
        shape, radios = self.config.shape, [family.draw_radio(draws, 4096) for _ in range(count)]
        lengths = [int(draws.ratio(24, 2048)) if draws.chance(0.4) else 768, self._length(draws)]
        history = np.ones(count)  # how many windows like the first the memory stands for
        if steady := draws.chance(0.3):  # automatic refreshes under a remote signal
            lengths, history = [768, min(768, self.config.longest)], 40 ** draws.rng.random(count)
            radios = [replace(radio, noise_level=draws.level(-32, -3)) for radio in radios]
        changed = [family.change(draws, radio, steady) for radio in radios]
        radios = [
            replace(radio, noise_level=radio.noise_level / math.sqrt(windows))
            for radio, windows in zip(radios, history, strict=True)
        ]
        first, second = (
            tasks.cut(
                shape, draws.rng, [tasks.record(draws, r, shape.margin) for r in group], length, 1
            )
            for group, length in zip((radios, changed), lengths, strict=True)
        )
        with torch.no_grad():
            past = rounds.cold_start(solver, first.context)
        last = map(host, (past.thetas[-1], past.atoms, past.log_variances[-1]))
        theta, atoms, log_variance, noise = *last, np.exp(past.log_noise)
        old = memory.posterior(first.context.data, theta, atoms, log_variance, noise)
        old = old._replace(noise=old.noise * history)
        old = old.scaled(first.context.scale / second.context.scale)
        cold = rounds.cold_start(solver, second.context)
        warm = rounds.warm_start(solver, second.context, old, rounds.ColdScore.of(cold))
        cold_db, cold_penalty = score(second, cold, 2)
        warm_db, warm_penalty = score(second, warm, 2)
        # Logistic regression on which is better, weighted by how much the choice matters.
        # Memory that misleads counts double: a cold start is what users can always have.
        gain = (cold_db[-1] - warm_db[-1]).detach()
        choice = torch.maximum(gain, -2 * gain).clamp(max=6) * torch.nn.functional.softplus(
            -gain.sign() * warm.preference
        )
        chosen = torch.sigmoid(warm.preference.detach())
        loss = _overall(cold_db) / 2 + (0.2 + chosen) * _overall(warm_db) + choice / 2
        gained = (gain * (chosen > 0.5)).mean()
        return loss.mean() + (cold_penalty + warm_penalty) / 2, {"memory_gain_db": gained}


def score(
    batch: tasks.Tasks, estimate: rounds.Estimate, slack: float = 16
) -> tuple[Tensor, Tensor]:
    """Each round's residual in dB, (rounds, radios), and a penalty on wrongly stated levels."""
    queries, radios = torch.from_numpy(batch.queries), len(batch.queries)
    scale = torch.from_numpy(batch.context.scale).view(radios, -1)
    thetas = torch.stack(estimate.thetas, 1).unflatten(0, (radios, -1)) * scale[..., None, None]
    error = thetas.flatten(1, 2) @ queries[:, :-1] - queries[:, -1:]
    misfit = torch.view_as_real(error).square().sum(-1).mean(-1).view(thetas.shape[:3])
    noise = torch.from_numpy(batch.noise)[:, None]
    # Under a remote signal the misfit matters even when it is far below what hides it: down to
    # the error that fitting `slack` coefficients would leave.
    floor = noise * min(1, slack / float(batch.context.data.samples[0])) + 1e-9
    # A filter depends only on the ratios of the variances, so the residual gives their common level
    # no gradient. Left free, it drifts to the limits and out of the range of the next round's
    # tokens. So each round's noise variance is tied to the noise found.
    assumed = torch.stack([prior[:, -1] for prior in estimate.log_variances[1:]])
    penalty = LEVEL_WEIGHT * (assumed - torch.from_numpy(estimate.log_noise)).square().mean()
    last = misfit[..., -1].detach() + 1e-9
    pairs = [(estimate.log_residual, last + noise), (estimate.log_misfit, last)]
    for predicted, actual in pairs if noise.any() else pairs[:1]:  # captures hide their noise
        # The Gamma likelihood, least at the mean, with its exponential side made linear.
        excess = (actual / scale**2).log().flatten() - predicted
        capped = excess.clamp(max=2)
        penalty = penalty + 0.15 * (capped.exp() * (1 + excess - capped) - excess - 1).mean()
    return DB * (misfit.mean(1) + floor).log().T, penalty


def _overall(losses: Tensor) -> Tensor:
    return losses[-1] + 0.1 * losses[:-1].sum(0)


RECIPE = PriorRecipe
PRESETS = {
    "prior": PriorConfig(),
    "prior-evidence": replace(PriorConfig(), layers=0, steps=2000),
    "prior-fixed": replace(PriorConfig(), layers=0, steps=2000, adapts=False),
}
