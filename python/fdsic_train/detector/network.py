"""The multi-layer estimator: a causal transformer over pilots, and a softmax read-out for data.

Turning every sample by one phase changes nothing, and turning a data sample by 90° permutes its
posterior. The network has both symmetries built in, so that it need not learn them. Its residual
stream holds only what that phase leaves alone. Complex samples are touched only by
`PilotAttention`, which is linear in them.

Complex vectors are real here, as `split_complex` lays them out. B frames, N pilots, Q data
symbols, A antennas, H heads, C components.
"""

import math
from typing import NamedTuple

import torch
from fdsic_core.qpsk import POINTS
from torch import Tensor, nn

from fdsic_train.transformer import Block, mlp

LAGS = 16  # pilots further back than this share one attention bias
LOG_ODDS_RANGE = 70.0  # of an exported posterior, which keeps it clear of float32's denormals
FLOOR = 1e-5  # under each logarithm, relative to the pilots' power


def times_i(x: Tensor) -> Tensor:
    real, imaginary = x.chunk(2, -1)
    return torch.cat([-imaginary, real], -1)


class PilotAttention(nn.Module):
    """Attention whose weights come from the stream and whose values are the pilots themselves."""

    def __init__(self, width: int, heads: int, antennas: int, ordered: bool, spatial: bool) -> None:
        super().__init__()
        self.heads = heads
        self.norm = nn.LayerNorm(width)
        self.query_key = nn.Linear(width, 2 * heads * 4)
        # Head h starts out favouring the pilot h places back.
        self.lag_bias = nn.Parameter(torch.eye(heads, LAGS)) if ordered else None
        shape = (2, heads, antennas, antennas)
        self.mixing = nn.Parameter(0.5 / antennas**0.5 * torch.randn(shape)) if spatial else None

    def forward(self, stream: Tensor, pilots: Tensor, lag: Tensor) -> Tensor:
        """(B, N, width), (B, N, 2A) and (N, N) → (B, N, H, 2A)."""
        query_key = self.query_key(self.norm(stream)).unflatten(-1, (2, self.heads, -1))
        query, key = query_key.permute(2, 0, 3, 1, 4).unbind(0)
        bias = torch.where(lag < 0, -1e4, 0.0)
        if self.lag_bias is not None:
            bias = bias + 5 * self.lag_bias[:, lag.clamp(0, LAGS - 1)]
        weights = (0.25 * query @ key.mT + bias).softmax(-1)
        values = (weights.flatten(1, 2) @ pilots).unflatten(1, (self.heads, -1))
        if self.mixing is not None:
            rows = torch.cat(self.mixing.unbind(0), -1)
            values = values + values @ torch.cat([rows, times_i(rows)], -2)
        return values.transpose(1, 2)


class Belief(NamedTuple):
    """What the pilots say of the next de-rotated sample: a mixture of circular Gaussians."""

    mean: Tensor  # (..., C, 2A)
    log_precision: Tensor  # (..., C)
    log_weight: Tensor  # (..., C)


class Estimator(nn.Module):
    """Switches leave out what a family of channels cannot reward.

    ordered: the pilots' order matters. spatial: the antennas' order does. absolute: the level
    of the samples does, because the noise power is known.
    """

    def __init__(
        self,
        antennas: int,
        layers: int,
        heads: int,
        width: int,
        components: int,
        *,
        ordered: bool,
        spatial: bool,
        absolute: bool,
    ) -> None:
        super().__init__()
        self.antennas, self.heads, self.absolute = antennas, heads, absolute
        self.embed = nn.Linear(4, width)
        self.attentions = nn.ModuleList(
            PilotAttention(width, heads, antennas, ordered, spatial) for _ in range(layers + 1)
        )
        self.reads = nn.ModuleList(nn.Linear(6 * heads, width) for _ in range(layers))
        self.blocks = nn.ModuleList(Block(width, 4, 2 * width) for _ in range(layers))
        self.norm = nn.LayerNorm(width)
        self.head = mlp(width, 2 * width, components * (2 * heads + 2))
        self.register_buffer("points", torch.view_as_real(torch.tensor(POINTS)), persistent=False)

    def believe(self, pilots: Tensor, last_only: bool = False) -> Belief:
        """De-rotated pilots, (B, N, 2A) → the belief after each of them, (B, N, ...)."""
        position = torch.arange(pilots.shape[1], device=pilots.device)
        lag = position[:, None] - position
        count = (position + 1.0)[:, None]
        own_power = pilots.square().sum(-1, keepdim=True) / self.antennas
        level = own_power.cumsum(1) / count + 1e-30
        unit = (level * self.antennas).rsqrt()  # scales a typical pilot to length 1
        own, mean = unit * pilots, unit * pilots.cumsum(1) / count
        references = torch.stack([own, times_i(own), mean, times_i(mean)], -1)

        seen = torch.ones_like(level) * count
        known_level = level.log() * float(self.absolute)
        stream = self.embed(torch.cat([own_power / level, known_level, seen.log(), 1 / seen], -1))
        for attend, read, block in zip(self.attentions, self.reads, self.blocks, strict=False):
            values = unit[..., None] * attend(stream, pilots, lag)
            # Distances are taken directly: at high SNR they vanish from inner products.
            distance = (values - own[:, :, None]).square().sum(-1)
            invariants = [
                2 * (values @ references).flatten(2),
                values.square().sum(-1),
                0.5 * (distance + FLOOR).log(),
            ]
            stream = block(stream + read(torch.cat(invariants, -1)), lag >= 0)

        values = self.attentions[-1](stream, pilots, lag)
        if last_only:
            stream, values, level = stream[:, -1:], values[:, -1:], level[:, -1:]
        out = self.head(self.norm(stream)).unflatten(-1, (-1, 2 * self.heads + 2))
        gains = out[..., :-2] / self.heads
        estimate = gains @ torch.cat([values, times_i(values)], -2)
        estimate = estimate + values.mean(-2, keepdim=True)
        return Belief(estimate, 2 * out[..., -2] - level.log(), (2 * out[..., -1]).log_softmax(-1))

    def score(self, belief: Belief, received: Tensor) -> Tensor:
        """log p(component, received | symbol): (..., Q, 2A) → (..., C·4, Q).

        This is the poster's single layer again, with 4·C keys made by the transformer in place of
        the raw pilots. It is all that a data symbol costs, so a frame's symbols go in one product.
        """
        real, imaginary = self.get_buffer("points").mT[..., None].unbind(0)
        mean = belief.mean[..., None, :]
        precision = belief.log_precision.exp()[..., None, None]
        centres = real * mean + imaginary * times_i(mean)  # (..., C, 4, 2A)
        scale = belief.log_weight + self.antennas * (belief.log_precision - math.log(math.pi))
        offset = scale[..., None, None] - precision * centres.square().sum(-1, keepdim=True)
        keys = torch.cat([2 * precision * centres, -precision.expand_as(offset), offset], -1)
        y = received.mT
        energy = y.square().sum(-2, keepdim=True)
        return keys.flatten(-3, -2) @ torch.cat([y, energy, torch.ones_like(energy)], -2)

    def forward(self, pilots: Tensor, received: Tensor) -> Tensor:
        """log p(received | symbol), with data of its own for each prefix of the pilots.

        (B, N, 2A) and (B, N, Q, 2A) → (B, N, 4, Q).
        """
        scores = self.score(self.believe(pilots), received)
        return scores.unflatten(-2, (-1, len(POINTS))).logsumexp(-3)


class FrameEstimator(nn.Module):
    """What a model file holds: (B, N, 2A) pilots, (B, Q, 2A) data → (B, 4, Q) posteriors."""

    def __init__(self, estimator: Estimator) -> None:
        super().__init__()
        self.estimator = estimator

    def forward(self, pilots: Tensor, data: Tensor) -> Tensor:
        belief = self.estimator.believe(pilots, last_only=True)
        scores = self.estimator.score(Belief(*(part[:, 0] for part in belief)), data)
        # Spelt out, since ONNX Runtime's softmax and logsumexp are slow on any axis but the last.
        odds = (scores - scores.amax(1, keepdim=True)).clamp_min(-LOG_ODDS_RANGE).exp()
        symbols = torch.eye(len(POINTS)).repeat(1, scores.shape[1] // len(POINTS))
        odds = symbols @ odds
        return odds / odds.sum(1, keepdim=True)
