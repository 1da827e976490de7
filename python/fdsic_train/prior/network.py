"""The transformer that revises the prior between solves, and the tables learned with it."""

import numpy as np
import torch
from fdsic_core.filters import basis
from fdsic_core.filters.shape import Shape
from fdsic_core.prior import rounds
from fdsic_core.prior.atoms import AMPLIFIER_TERMS, ECHO_DELAYS, Atoms
from fdsic_core.prior.encoding import FEATURES
from fdsic_core.prior.rounds import COLD, OUTPUTS, STAGES, WARM
from torch import Tensor, nn
from torch.nn import functional

from fdsic_train.transformer import Transformer, mlp


class PriorNetwork(nn.Module):
    """With no layers there is no transformer, and each round's outputs are learned constants."""

    def __init__(self, shape: Shape, layers: int, heads: int, width: int) -> None:
        super().__init__()
        self.atoms, self.layers, self.heads = Atoms(shape), layers, heads
        first = _first_tables(self.atoms)
        self.tables = nn.ParameterDict(
            {name: torch.tensor(value, dtype=torch.float32) for name, value in first}
        )
        self.constant = nn.Parameter(torch.zeros(STAGES, self.atoms.tokens, OUTPUTS))
        if layers:
            self.identity = nn.Parameter(0.5 * torch.randn(self.atoms.tokens, width))
            self.of_stage = nn.Parameter(0.3 * torch.randn(STAGES, width))
            self.part = mlp(FEATURES["parts"], width, width)
            self.summary = mlp(FEATURES["summary"], width, width)
            self.example = mlp(FEATURES["examples"], width, width)
            self.query = nn.Linear(width, width // 2)
            self.gather = nn.Linear(width // 2, width)
            self.transformer = Transformer(layers, heads, width, 2 * width)
            self.head = nn.Linear(width, OUTPUTS)
            nn.init.zeros_(self.head.weight)
            nn.init.zeros_(self.head.bias)

    def read(self, parts: Tensor, examples: Tensor, summary: Tensor, stage: Tensor) -> Tensor:
        """(batch, tokens, ·), (batch, K, ·), (batch, ·), (batch,) → (batch, tokens, OUTPUTS)."""
        if not self.layers:
            return self.constant[stage]
        x = (
            self.part(parts)
            + self.identity
            + (self.summary(summary) + self.of_stage[stage])[:, None]
        )
        # The examples are keys and values only, which keeps the cost linear in their number.
        keys, values = self.example(examples)[:, None].chunk(2, dim=-1)
        found = functional.scaled_dot_product_attention(self.query(x)[:, None], keys, values)
        return self.constant[stage] + self.head(self.transformer(x + self.gather(found[:, 0])))

    def forward(
        self, parts: Tensor, examples: Tensor, summary: Tensor, stage: Tensor
    ) -> tuple[Tensor, ...]:
        tables = (self.tables[name].clone() for name in rounds.Tables._fields)
        return self.read(parts, examples, summary, stage), *tables

    def for_solver(self, adapts: bool) -> rounds.Network:
        """The solve runs on the CPU in float64, wherever the transformer is."""

        def read(inputs: dict[str, np.ndarray]) -> Tensor:
            device = self.constant.device
            tensors = {name: torch.as_tensor(v, device=device) for name, v in inputs.items()}
            return self.read(**tensors).cpu().double()

        tables = (self.tables[name].cpu().double() for name in rounds.Tables._fields)
        return rounds.Network(self.atoms, rounds.Tables(*tables), read, adapts)


def _first_tables(atoms: Atoms) -> list[tuple[str, np.ndarray]]:
    """A rough guess at a radio, for training to start from."""
    shape, span, linear = atoms.shape, atoms.span, atoms.shape.taps(basis.LINEAR)
    distance, delays = np.abs(atoms.lag_of), np.array(ECHO_DELAYS)
    cold = -12 - 0.5 * distance
    cold[linear] = -10 - 0.12 * distance[linear]
    for branches in (basis.WHOLE, basis.HALF):
        cold[shape.taps(branches)] -= np.arange(len(branches))[:, None]
    cold[shape.size - 1] = -5
    cold[span["echo"]] = -4 - 0.8 * np.abs(delays)
    cold[span["amplifier"]] = (-9, -6, -8, -9.5, -11, -7, -7, -8, -8)
    cold[span["aliasing"]], cold[span["skew"]], cold[span["own"]] = -2, -3.5, -5
    cold[span["drift"]], cold[span["noise"]] = (0, -4, -6), -8

    log_variance = np.zeros((STAGES, len(cold)))
    log_variance[list(COLD)] = cold
    log_variance[list(WARM), :-1] = -4
    log_variance[list(WARM), span["echo"]] = -1
    log_variance[WARM[0], atoms.jumps] = (-6, 0, -5)
    log_variance[WARM[1], atoms.jumps] = 0

    return [
        ("log_variance", log_variance),
        ("amplifier_modes", np.tile(np.eye(AMPLIFIER_TERMS), (STAGES, 1, 1))),
        ("compression", np.full(STAGES, -1.0)),
        ("half_share", np.full(STAGES, 0.4)),
    ]
