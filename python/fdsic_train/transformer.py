"""GPT-2's pre-norm transformer without positional encoding, shared by every model kind."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional


def mlp(inputs: int, hidden: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(inputs, hidden), nn.GELU(), nn.Linear(hidden, outputs))


class Block(nn.Module):
    def __init__(self, width: int, heads: int, hidden: int) -> None:
        super().__init__()
        self.heads = heads
        self.attention_norm = nn.LayerNorm(width)
        self.qkv = nn.Linear(width, 3 * width)
        self.project = nn.Linear(width, width)
        self.mlp_norm = nn.LayerNorm(width)
        self.mlp = mlp(width, hidden, width)

    def split(self, x: Tensor) -> tuple[Tensor, ...]:
        """(batch, n, width) → queries, keys and values, each (batch, heads, n, width / heads)."""
        qkv = self.qkv(self.attention_norm(x)).unflatten(-1, (3, self.heads, -1))
        return qkv.permute(2, 0, 3, 1, 4).unbind(0)

    def finish(self, x: Tensor, attended: Tensor) -> Tensor:
        """Add the heads' outputs, (batch, heads, n, width / heads), and then the MLP's to x."""
        x = x + self.project(attended.transpose(1, 2).flatten(2))
        return x + self.mlp(self.mlp_norm(x))

    def forward(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        q, k, v = self.split(x)
        return self.finish(x, functional.scaled_dot_product_attention(q, k, v, mask))


def attend_to_context_and_self(q: Tensor, k: Tensor, v: Tensor, context: int) -> Tensor:
    """Attention for the tokens after the first `context`, at a cost linear in their number."""
    q = q[:, :, context:] / math.sqrt(q.shape[-1])
    own = (q * k[:, :, context:]).sum(-1, keepdim=True)
    weights = torch.cat([q @ k[:, :, :context].mT, own], -1).softmax(-1)
    return weights[..., :-1] @ v[:, :, :context] + weights[..., -1:] * v[:, :, context:]


class Transformer(nn.Module):
    """Tokens (batch, n, width) in and out, with a final LayerNorm."""

    def __init__(self, layers: int, heads: int, width: int, hidden: int) -> None:
        super().__init__()
        self.blocks: list[Block] = nn.ModuleList(  # type: ignore[assignment]
            Block(width, heads, hidden) for _ in range(layers)
        )
        self.norm = nn.LayerNorm(width)

    def forward(self, tokens: Tensor, mask: Tensor | None = None) -> Tensor:
        """Every token sees every other, unless `mask` (True: may attend) says otherwise."""
        for block in self.blocks:
            tokens = block(tokens, mask)
        return self.norm(tokens)

    def prefix(self, context: Tensor, queries: Tensor) -> Tensor:
        """The queries' outputs. Context tokens see each other; a query sees them and itself."""
        n = context.shape[1]
        x = torch.cat([context, queries], 1)
        for block in self.blocks:
            q, k, v = block.split(x)
            attended = attend_to_context_and_self(q, k, v, n)
            if block is self.blocks[-1]:  # nothing reads the context's last output
                x = x[:, n:]
            else:
                among = functional.scaled_dot_product_attention(*(t[:, :, :n] for t in (q, k, v)))
                attended = torch.cat([among, attended], 2)
            x = block.finish(x, attended)
        return self.norm(x)
