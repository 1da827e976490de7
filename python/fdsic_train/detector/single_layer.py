"""The poster's single-layer softmax attention estimator, and the experiment behind its theorem.

Vectors are real: the real parts of the antennas, then the imaginary parts. With noise covariance
Σ the known-channel posterior is ∝ exp(yᵀ·Σ⁻¹·H·x − ½·xᵀHᵀ·Σ⁻¹·H·x). The second term is the same
for every unit symbol only if Σ is that of circular complex noise, so the noise here is circular,
and correlated between antennas so that Σ⁻¹ is no multiple of the identity.
"""

from typing import NamedTuple

import numpy as np
import torch
from fdsic_core.detection import split_complex
from fdsic_core.qpsk import POINTS
from torch import Tensor, nn

from fdsic_train.detector.priors import complex_normal

NEIGHBOUR_CORRELATION = 0.4 * np.exp(0.7j)


class Prompts(NamedTuple):
    context: Tensor  # (B, N, 2·antennas) received pilots
    context_symbols: Tensor  # (B, N)
    queries: Tensor  # (B, Q, 2·antennas)
    query_symbols: Tensor  # (B, Q)
    known_channel: Tensor  # (B, Q, 4) the log posterior given the true channel and noise


class SoftmaxAttention(nn.Module):
    """p(i) = Σ_{n: s_n = i} exp(y_qᵀ·W·y_n) / Σ_m exp(y_qᵀ·W·y_m). W is all that it learns."""

    def __init__(self, antennas: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(2 * antennas, 2 * antennas))

    def forward(self, context: Tensor, context_symbols: Tensor, queries: Tensor) -> Tensor:
        """The log posterior, (B, Q, 4). A symbol that no pilot carries gets almost nothing."""
        attention = torch.softmax(queries @ self.weight @ context.mT, -1)
        values = nn.functional.one_hot(context_symbols, len(POINTS)).to(attention.dtype)
        return (attention @ values).clamp_min(1e-30).log()


class StaticChannel:
    """Rayleigh gains that hold still for a prompt, in noise of one fixed covariance."""

    def __init__(self, antennas: int, snr_db: float) -> None:
        lags = np.subtract.outer(np.arange(antennas), np.arange(antennas))
        correlation = abs(NEIGHBOUR_CORRELATION) ** abs(lags)
        turn = np.exp(1j * np.angle(NEIGHBOUR_CORRELATION) * lags)
        covariance = 10 ** (-snr_db / 10) * correlation * turn
        self.antennas = antennas
        self._root = np.linalg.cholesky(covariance).astype(np.complex64)
        real = np.block([[covariance.real, -covariance.imag], [covariance.imag, covariance.real]])
        self.inverse_covariance = torch.from_numpy(np.linalg.inv(real / 2)).float()

    def draw(
        self, rng: np.random.Generator, count: int, pilots: int | None, queries: int
    ) -> Prompts:
        """With `pilots` None, the context is each symbol once and without noise.

        That gives exactly the estimate that the law of large numbers gives an endless prompt.
        """
        points = complex_normal(rng, count, 1, self.antennas) * POINTS[:, None]

        def receive(length: int) -> tuple[Tensor, Tensor]:
            symbols = rng.integers(len(POINTS), size=(count, length))
            noise = complex_normal(rng, count * length, self.antennas) @ self._root.T
            clean = points[np.arange(count)[:, None], symbols]
            samples = split_complex(clean + noise.reshape(clean.shape))
            return torch.from_numpy(samples), torch.from_numpy(symbols)

        keys = torch.from_numpy(split_complex(points))
        context = receive(pilots) if pilots else (keys, torch.arange(len(POINTS)).expand(count, -1))
        y, sent = receive(queries)
        known = torch.log_softmax(y @ self.inverse_covariance @ keys.mT, -1)
        return Prompts(*context, y, sent, known)

    def distance(self, estimator: SoftmaxAttention) -> float:
        """‖W − Σ⁻¹‖ / ‖Σ⁻¹‖, in the Frobenius norm."""
        error = estimator.weight.detach() - self.inverse_covariance
        return float(error.norm() / self.inverse_covariance.norm())


def fit(
    channel: StaticChannel, pilots: int | None, steps: int = 300, seed: int = 0
) -> tuple[SoftmaxAttention, list[float]]:
    """Train W from zero on the sent symbols alone. Also returns `distance` after each step."""
    rng = np.random.default_rng(seed)
    estimator = SoftmaxAttention(channel.antennas)
    optimizer = torch.optim.Adam(estimator.parameters(), betas=(0.9, 0.95))
    peak = 0.05 * float(channel.inverse_covariance.diagonal().mean())
    distances = []
    for step in range(steps):
        optimizer.param_groups[0]["lr"] = peak * (1 - step / steps) ** 2
        prompts = channel.draw(rng, 16, pilots, 64 if pilots else 1024)
        log_posterior = estimator(prompts.context, prompts.context_symbols, prompts.queries)
        optimizer.zero_grad()
        nn.functional.nll_loss(log_posterior.mT, prompts.query_symbols).backward()
        optimizer.step()
        distances.append(channel.distance(estimator))
    return estimator, distances


@torch.no_grad()
def divergence(
    estimator: SoftmaxAttention, channel: StaticChannel, pilots: int, prompts: int = 256
) -> float:
    """Mean KL divergence, in nats, of the estimate from the known-channel posterior."""
    rng, total = np.random.default_rng([1, pilots]), 0.0
    for first in range(0, prompts, 16):  # a few at a time, since long prompts are large
        drawn = channel.draw(rng, min(16, prompts - first), pilots, 16)
        known = drawn.known_channel
        estimate = estimator(drawn.context, drawn.context_symbols, drawn.queries)
        total += float((known.exp() * (known - estimate)).sum(-1).mean(-1).sum())
    return total / prompts
