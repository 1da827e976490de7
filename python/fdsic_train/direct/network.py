"""Section 4's transformer: a linear embedding, prefix attention and an MLP head."""

import math

import torch
from torch import Tensor, nn

from fdsic_train.transformer import Transformer, mlp

HEAD_HIDDEN = 128


class DirectNetwork(nn.Module):
    def __init__(self, token_size: int, layers: int, heads: int, width: int, hidden: int) -> None:
        super().__init__()
        self.embed = nn.Linear(token_size, width)
        self.body = Transformer(layers, heads, width, hidden)
        self.head = mlp(width, HEAD_HIDDEN, 2)
        # A large constant part keeps LayerNorm nearly linear in the token, as the radio is.
        nn.init.normal_(self.embed.weight, std=0.5 / math.sqrt(token_size))
        nn.init.normal_(self.embed.bias)

    def forward(self, context: Tensor, queries: Tensor) -> Tensor:
        """Tokens (batch, K, size) and (batch, Q, size) → (batch, Q, 2): real and imaginary."""
        # bfloat16 rounds at about −50 dB, so the path that carries the linear part avoids it.
        full_precision = torch.autocast(context.device.type, enabled=False)
        with full_precision:
            context, queries = self.embed(context), self.embed(queries)
        answers = self.body.prefix(context, queries)
        with full_precision:
            return self.head(answers)


class CachedNetwork(nn.Module):
    """The same network as one graph that can both fill a key-value cache and read it.

    Tokens come in groups, and attend to their own group and to the cache. A context is one group
    with an empty cache; each query is a group of one.
    """

    def __init__(self, network: DirectNetwork) -> None:
        super().__init__()
        self.network = network

    def forward(self, tokens: Tensor, keys: Tensor, values: Tensor) -> tuple[Tensor, ...]:
        """Tokens (groups, n, size) and a cache (layers, heads, K, width / heads) give answers
        (groups, n, 2), and the first group's keys and values (layers, heads, n, width / heads)."""
        groups, n, cached = tokens.shape[0], tokens.shape[1], keys.shape[2]
        x = self.network.embed(tokens)
        new_keys, new_values = [], []
        for layer, block in enumerate(self.network.body.blocks):
            q, k, v = block.split(x)  # (groups, heads, n, width / heads)
            new_keys.append(k[0])
            new_values.append(v[0])
            q, k, v = (t.transpose(0, 1) for t in (q / math.sqrt(q.shape[-1]), k, v))
            own = (q @ k.mT).flatten(1, 2)
            weights = torch.cat([q.flatten(1, 2) @ keys[layer].mT, own], -1).softmax(-1)
            from_cache = (weights[..., :cached] @ values[layer]).unflatten(1, (groups, n))
            from_group = weights[..., cached:].unflatten(1, (groups, n)) @ v
            x = block.finish(x, (from_cache + from_group).transpose(0, 1))
        answers = self.network.head(self.network.body.norm(x))
        return answers, torch.stack(new_keys), torch.stack(new_values)
