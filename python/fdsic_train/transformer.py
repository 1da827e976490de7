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
    """Prefix attention, at a cost linear in the number of tokens after the first `context`.

    `q` may leave out leading tokens. Written out, because torch's fused attention has a slow
    bfloat16 backward pass on CPUs, and would need a mask over all pairs.
    """
    skipped = k.shape[2] - q.shape[2]
    q = q / math.sqrt(q.shape[-1])
    in_context = torch.arange(skipped, k.shape[2], device=q.device)[:, None] < context
    own = (q * k[:, :, skipped:]).sum(-1, keepdim=True, dtype=q.dtype)
    own = own.masked_fill(in_context, -math.inf)  # those meet themselves in the context
    weights = torch.cat([q @ k[:, :, :context].mT, own], -1).softmax(-1)
    to_context, to_self = weights.split([context, 1], -1)
    return to_context @ v[:, :, :context] + to_self * v[:, :, skipped:]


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
            if block is self.blocks[-1]:  # nothing reads the context's last output
                x, q = x[:, n:], q[:, :, n:]
            x = block.finish(x, attend_to_context_and_self(q, k, v, n))
        return self.norm(x)
