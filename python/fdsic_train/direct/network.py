"""Section 4's transformer: a linear embedding, prefix attention and an MLP head."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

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

    A context is one group of tokens, which attend to each other. Each query is a group of one,
    which attends to itself and the cache. The graph is laid out for ONNX Runtime's speed on
    queries: every product is of whole matrices, with a row for each token.
    """

    def __init__(self, network: DirectNetwork) -> None:
        super().__init__()
        self.network = network

    def forward(self, tokens: Tensor, keys: Tensor, values: Tensor) -> tuple[Tensor, ...]:
        """Tokens (groups, n, size) and a cache (layers, heads, K, width / heads) give answers
        (groups, n, 2), and the first group's keys and values (layers, heads, n, width / heads)."""
        groups, n, heads = tokens.shape[0], tokens.shape[1], keys.shape[1]
        alone = (torch.ones(n).sum() == 1).to(tokens.dtype)  # a tensor, so that the graph decides
        x = self.network.embed(tokens.flatten(0, 1))
        width = x.shape[1]
        thirds = [slice(start, start + width) for start in range(0, 3 * width, width)]
        members = torch.eye(heads).repeat_interleave(width // heads, 1)  # (heads, width)
        new_keys, new_values = [], []
        for layer, block in enumerate(self.network.body.blocks):
            normal, qkv = block.attention_norm(x), block.qkv
            q, k, v = (functional.linear(normal, qkv.weight[at], qkv.bias[at]) for at in thirds)
            new_keys.append(_by_head(k[:n], heads))
            new_values.append(_by_head(v[:n], heads))
            # A token's logit for itself rides as one more element of its query. If tokens are
            # alone, the group's one key picks out that element, so one product gives every logit.
            q = torch.cat([_by_head(q, heads), ((q * k) @ members.T).T[..., None]], -1)
            group = torch.cat([(1 - alone) * new_keys[-1], alone.expand(heads, n, 1)], -1)
            seen = torch.cat([functional.pad(keys[layer], (0, 1)), group], 1)
            weights = (q @ (seen / math.sqrt(width // heads)).mT).softmax(-1)
            others = weights @ torch.cat([values[layer], (1 - alone) * new_values[-1]], 1)
            own = (weights[..., -1].T @ (alone * members)) * v
            x = x + block.project(others.transpose(0, 1).flatten(1) + own)
            x = x + _mlp(block.mlp, block.mlp_norm(x))
        answers = _mlp(self.network.head, self.network.body.norm(x))
        return answers.unflatten(0, (groups, n)), torch.stack(new_keys), torch.stack(new_values)


def _by_head(x: Tensor, heads: int) -> Tensor:
    """(tokens, width) → (heads, tokens, width / heads)."""
    return x.unflatten(1, (heads, -1)).transpose(0, 1)


def _mlp(layers: nn.Sequential, x: Tensor) -> Tensor:
    """With GELU in the order of operations that ONNX Runtime fuses into one."""
    x = layers[0](x)
    return layers[2](x * (torch.erf(x / math.sqrt(2)) + 1) * 0.5)
