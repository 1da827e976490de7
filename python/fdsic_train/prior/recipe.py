"""Train the `prior` kind end to end, through its solves, on the residual in dB."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fdsic_core.prior import memory, rounds
from fdsic_core.prior.atoms import TOKENS
from fdsic_core.prior.solve import host
from fdsic_core.prior.tokens import FEATURES
from fdsic_train.prior import family, tasks
from fdsic_train.prior.network import PriorNetwork
from fdsic_train.recipe import Export, Recipe, Step, TrainingConfig
from fdsic_train.soap import Soap

DB = 10 / math.log(10)
# A table's learning rate, as a multiple of the transformer's: their entries differ in size.
TABLE_RATES = {"log_variance": 8, "amplifier_modes": 0.7, "amplifier_mean": 2, "half_share": 1}


@dataclass(frozen=True)
class PriorConfig(TrainingConfig):
    steps: int = 12000
    batch_size: int = 8  # radios
    learning_rate: float = 2e-3
    betas: tuple[float, float] = (0.9, 0.98)
    clip_norm: float = 8.0
    layers: int = 2
    heads: int = 2
    width: int = 48
    adapts: bool = True  # False: the same prior for every radio
    windows: int = 2  # of each radio; their residuals are averaged as powers, as they are scored
    shortest: int = 3
    longest: int = 1024
    warm_share: float = 0.15  # of the steps, which train recalibration from memory


class PriorRecipe(Recipe[PriorConfig]):
    def network(self) -> PriorNetwork:
        return PriorNetwork(self.config.layers, self.config.heads, self.config.width)

    def optimiser(self, network: Any) -> torch.optim.Optimizer:
        c = self.config
        rest = [p for name, p in network.named_parameters() if not name.startswith("tables.")]
        optimiser = Soap(rest, c.learning_rate, c.betas)
        for name, rate in TABLE_RATES.items():
            table = network.tables[name]
            optimiser.add_param_group({"params": [table], "lr": c.learning_rate * rate})
        return optimiser

    def loss(self, network: PriorNetwork, step: Step) -> tuple[Tensor, dict[str, Any]]:
        solver, dice = network.for_solver(self.config.adapts), family.Dice(step.rng)
        if dice.chance(self.config.warm_share):
            return self._recalibration_loss(solver, dice, step.batch_size)
        length = self._length(dice)
        samples = 2048 if length <= 512 else 4096
        radios = [family.draw_radio(dice, samples) for _ in range(step.batch_size)]
        records = [tasks.record(dice, radio) for radio in radios]
        batch = tasks.cut(step.rng, records, length, self.config.windows if length <= 160 else 1)
        losses, honesty = score(batch, rounds.cold_start(solver, batch.context))
        return _overall(losses).mean() + honesty, {"residual_db": losses[-1].mean()}

    def validate(self, network: PriorNetwork, device: torch.device) -> dict[str, float]:
        scores = {}
        for length in (16, 64, 256):
            dice = family.Dice(np.random.default_rng((1 << 40, length)))
            records = [tasks.record(dice, family.draw_radio(dice, 2048)) for _ in range(32)]
            batch = tasks.cut(dice.rng, records, length, 2 if length < 256 else 1)
            estimate = rounds.cold_start(network.for_solver(self.config.adapts), batch.context)
            scores[f"from_{length}_db"] = float(score(batch, estimate)[0][-1].mean())
        return scores

    def export(self, network: PriorNetwork) -> Export:
        generator = torch.Generator().manual_seed(0)
        shapes = {"parts": (1, TOKENS), "examples": (1, 5), "summary": (1,)}
        inputs = {k: torch.randn(*shapes[k], FEATURES[k], generator=generator) for k in shapes}
        return Export(
            network,
            inputs | {"stage": torch.tensor([1])},
            ("revision", *rounds.Tables._fields),
            {"examples": {1: "examples"}},
        )

    def _length(self, dice: family.Dice) -> int:
        """Any length, but mostly those at which a prior matters most."""
        c = self.config
        if dice.chance(0.5):
            return min(max(int(dice.ratio(12, 300)), c.shortest), c.longest)
        return int(dice.ratio(c.shortest, c.longest + 1))

    def _recalibration_loss(
        self, solver: rounds.Network, dice: family.Dice, count: int
    ) -> tuple[Tensor, dict[str, Any]]:
        radios = [family.draw_radio(dice, 4096) for _ in range(count)]
        lengths = (int(dice.ratio(24, 2048)) if dice.chance(0.4) else 1024, self._length(dice))
        first, second = (
            tasks.cut(dice.rng, [tasks.record(dice, radio) for radio in group], length, 1)
            for group, length in zip(
                (radios, [family.change(dice, radio) for radio in radios]), lengths, strict=True
            )
        )
        with torch.no_grad():
            past = rounds.cold_start(solver, first.context)
        prior = (host(part) for part in (past.thetas[-1], past.atoms, past.log_variance))
        old = memory.posterior(first.context.data, *prior, np.exp(past.log_noise))
        old = old.scaled(first.context.scale / second.context.scale)
        cold = rounds.cold_start(solver, second.context)
        warm = rounds.warm_start(solver, second.context, old, cold)
        (cold_db, cold_honesty), (warm_db, warm_honesty) = score(second, cold), score(second, warm)
        # Logistic regression on which is better, weighted by how much the choice matters.
        gain = (cold_db[-1] - warm_db[-1]).detach()
        choice = gain.abs().clamp(max=6) * torch.nn.functional.softplus(
            -gain.sign() * warm.preference
        )
        chosen = torch.sigmoid(warm.preference.detach())
        loss = _overall(cold_db) / 2 + (0.2 + chosen) * _overall(warm_db) + choice / 2
        gained = (gain * (chosen > 0.5)).mean()
        return loss.mean() + (cold_honesty + warm_honesty) / 2, {"memory_gain_db": gained}


def score(batch: tasks.Tasks, estimate: rounds.Estimate) -> tuple[Tensor, Tensor]:
    """Each round's residual in dB, (rounds, radios), and the loss of the predicted residual."""
    queries, radios = torch.from_numpy(batch.queries), len(batch.queries)
    scale = torch.from_numpy(batch.context.scale).view(radios, -1)
    thetas = torch.stack(estimate.thetas, 1).unflatten(0, (radios, -1)) * scale[..., None, None]
    error = thetas.flatten(1, 2) @ queries[:, :-1] - queries[:, -1:]
    misfit = torch.view_as_real(error).square().sum(-1).mean(-1).view(thetas.shape[:3])
    noise = torch.from_numpy(batch.noise)[:, None]
    # Under a remote signal the misfit matters even when it is far below what hides it.
    floor = noise * min(1, 24 / float(batch.context.data.count[0])) + 1e-9
    honesty = torch.zeros(())
    last = misfit[..., -1].detach() + 1e-9
    for predicted, actual in ((estimate.log_residual, last + noise), (estimate.log_misfit, last)):
        # The Gamma likelihood, least at the mean, with its exponential side tamed.
        excess = (actual / scale**2).log().flatten() - predicted
        tamed = excess.clamp(max=2)
        honesty = honesty + 0.15 * (tamed.exp() * (1 + excess - tamed) - excess - 1).mean()
    return DB * (misfit.mean(1) + floor).log().T, honesty


def _overall(losses: Tensor) -> Tensor:
    return losses[-1] + 0.1 * losses[:-1].sum(0)


RECIPE = PriorRecipe
PRESETS = {
    "prior": PriorConfig(),
    "prior-evidence": replace(PriorConfig(), layers=0, steps=2500),
    "prior-fixed": replace(PriorConfig(), layers=0, steps=2500, adapts=False),
}
