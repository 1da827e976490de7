"""The transformer that gives each round of a room's search its prior."""

import numpy as np
import torch
from fdsic_core.room import radio
from fdsic_core.room.rounds import ECHO, FEATURES, FIRST_VARIANCES
from torch import Tensor, nn

from fdsic_train.transformer import Transformer, mlp

OUTPUTS = 4 * 4 + 3  # four for each part of a token, and the outlook
PADDING = -2  # the owner of a token that only fills a batch


class RoomNetwork(nn.Module):
    """With no layers there is no transformer: evidence updates, with constants for each role."""

    def __init__(self, layers: int, heads: int, width: int) -> None:
        super().__init__()
        self.layers = layers
        constant = torch.zeros(ECHO + 1, OUTPUTS)
        constant[ECHO, :4] = -0.4
        self.constant = nn.Parameter(constant)
        # Only weights whose phase means something can have a mean.
        has_mean = np.ones(2 + radio.WEIGHTS)
        has_mean[[0, 1, 2 + radio.IMAGE]] = 0
        units = np.sqrt(FIRST_VARIANCES) * has_mean.repeat(2).reshape(-1, 4)
        self.mean_units: Tensor
        self.register_buffer("mean_units", torch.tensor(np.vstack([units, [0] * 4])).float(), False)
        if layers:
            self.of_role = nn.Parameter(0.5 * torch.randn(ECHO + 1, width))
            self.embed = mlp(FEATURES, 2 * width, width)
            # For each head: how attention falls with the distance between two echoes, between
            # transmitters, and between an echo and a radio.
            self.reach = nn.Parameter(torch.linspace(0, 1, heads) * torch.tensor([[1], [3], [1]]))
            self.transformer = Transformer(layers, heads, width, 2 * width)
            self.head = nn.Linear(width, OUTPUTS)
            nn.init.zeros_(self.head.weight)
            nn.init.zeros_(self.head.bias)

    def forward(
        self, features: Tensor, updates: Tensor, place: Tensor, role: Tensor, owner: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """A batch of `Search.ask`'s tokens → the fields of an `Answer`."""
        out = self.constant[role]
        if self.layers:
            tokens = self.embed(features) + self.of_role[role]
            bias = self._bias(place, role, owner)
            for block in self.transformer.blocks:  # fused attention with a bias does not export
                q, k, v = block.split(tokens)
                tokens = block.finish(
                    tokens, (q @ k.mT * q.shape[-1] ** -0.5 + bias).softmax(-1) @ v
                )
            out = out + self.head(self.transformer.norm(tokens))
        level, apart, anchored, mean, outlook = out.split([4, 4, 4, 4, 3], -1)
        pooled, own, usual, ceiling = updates.unbind(-1)
        log_variance = (
            pooled + apart * (own - pooled) + torch.sigmoid(2 * anchored - 1) * (usual - pooled)
        ) + 3 * level
        log_variance = ceiling - nn.functional.softplus(2 * (ceiling - log_variance)) / 2
        mean = self.mean_units[role] * mean * (0.2 + mean.abs())
        return log_variance.clamp(min=-34), mean, outlook[:, 0]

    def _bias(self, place: Tensor, role: Tensor, owner: Tensor) -> Tensor:
        echo = (role == ECHO).float()
        both = echo[:, :, None] * echo[:, None]
        distances = [
            torch.log(1 + (place[:, :, None] - place[:, None]).abs()) * both,
            (owner[:, :, None] != owner[:, None]).float() * (owner[:, :, None] >= 0).float(),
            (echo[:, :, None] - echo[:, None]).abs(),
        ]
        bias = -(torch.stack(distances, -1) @ self.reach).permute(0, 3, 1, 2)
        return bias - 1e4 * (owner == PADDING).float()[:, None, None]
