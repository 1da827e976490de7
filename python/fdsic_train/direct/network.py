"""Section 4's transformer: a linear embedding, prefix attention and an MLP head."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from fdsic_train.transformer import Transformer, mlp

HEAD_HIDDEN = 128


class Plain(nn.Module):
    """The paper's tokens and answers, as they are."""

    def __init__(self, taps: int) -> None:
        super().__init__()
        self.features = 2 * taps + 2

    def read(self, tokens: Tensor) -> Tensor:
        return tokens

    def answer(self, tokens: Tensor, said: Tensor) -> Tensor:
        return said


class Turned(Plain):
    """Each token is turned to the phase of its tap at lag 0, and rx is read less that tap.

    An amplifier and a channel treat every phase alike, and after α̂ rx is nearly tx. A network
    spends most of a short run learning those two things, unless it is given them.
    """

    GAIN = 6.0  # brings what is left of rx to about the size of the other numbers

    def __init__(self, taps: int, first_lag: int) -> None:
        super().__init__(taps)
        self.taps, self.centre = taps, -first_lag
        self.features += 5

    def read(self, tokens: Tensor) -> Tensor:
        x, c, s = self._centre(tokens)
        re, im, rx = tokens.split([self.taps, self.taps, 2], -1)
        known = rx.abs().sum(-1, keepdim=True).sign()  # 0 for a query
        left = (rx - x) * (self.GAIN * known)
        re, im = torch.cat([re, left[..., :1]], -1), torch.cat([im, left[..., 1:]], -1)
        # DC and the I/Q image do depend on the phase.
        phase = [c, s, c * c - s * s, 2 * c * s]
        return torch.cat([re * c + im * s, im * c - re * s, *phase, known], -1)

    def answer(self, tokens: Tensor, said: Tensor) -> Tensor:
        x, c, s = self._centre(tokens)
        re, im = said[..., :1], said[..., 1:]
        return x + torch.cat([re * c - im * s, im * c + re * s], -1) / self.GAIN

    def _centre(self, tokens: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The tap at lag 0, and the cosine and sine of its phase."""
        re, im = (tokens[..., at : at + 1] for at in (self.centre, self.centre + self.taps))
        along = re + (re * re + im * im < 1e-12).to(re.dtype)  # zero is given the phase 0
        size = (along * along + im * im).sqrt()
        return torch.cat([re, im], -1), along / size, im / size


class DirectNetwork(nn.Module):
    def __init__(self, ends: Plain, layers: int, heads: int, width: int, hidden: int) -> None:
        super().__init__()
        self.ends = ends
        self.embed = nn.Linear(ends.features, width)
        self.body = Transformer(layers, heads, width, hidden)
        self.head = mlp(width, HEAD_HIDDEN, 2)
        # A large constant part keeps LayerNorm nearly linear in the token, as the radio is.
        nn.init.normal_(self.embed.weight, std=0.5 / math.sqrt(ends.features))
        nn.init.normal_(self.embed.bias)

    def forward(self, context: Tensor, queries: Tensor) -> Tensor:
        """Tokens (batch, K, size) and (batch, Q, size) → (batch, Q, 2): real and imaginary."""
        # bfloat16 rounds at about −50 dB, so the path that carries the linear part avoids it.
        full_precision = torch.autocast(context.device.type, enabled=False)
        with full_precision:
            embedded = [self.embed(self.ends.read(tokens)) for tokens in (context, queries)]
        answers = self.body.prefix(*embedded)
        with full_precision:
            return self.ends.answer(queries, self.head(answers))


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
        ends, tokens = self.network.ends, tokens.flatten(0, 1)
        x = self.network.embed(ends.read(tokens))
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
        answers = ends.answer(tokens, _mlp(self.network.head, self.network.body.norm(x)))
        return answers.unflatten(0, (groups, n)), torch.stack(new_keys), torch.stack(new_values)


def _by_head(x: Tensor, heads: int) -> Tensor:
    """(tokens, width) → (heads, tokens, width / heads)."""
    return x.unflatten(1, (heads, -1)).transpose(0, 1)


def _mlp(layers: nn.Sequential, x: Tensor) -> Tensor:
    """With GELU in the order of operations that ONNX Runtime fuses into one."""
    x = layers[0](x)
    return layers[2](x * (torch.erf(x / math.sqrt(2)) + 1) * 0.5)
