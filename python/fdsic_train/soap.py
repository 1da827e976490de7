"""SOAP (Vyas et al., 2024): Adam, run in the eigenbasis of each weight matrix's gradients.

Regression to −35 dB is badly conditioned, and this gets there in far fewer steps than Adam.
"""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

REFRESH_STEPS = 20


class Soap(torch.optim.Optimizer):
    """Vectors get plain Adam. Matrices of one shape are updated together, as one batch."""

    def __init__(
        self,
        parameters: Iterable[Tensor],
        lr: float,
        betas: tuple[float, float],
        decay: float = 0.0,
    ) -> None:
        by_shape: dict[torch.Size, list[Tensor]] = {}
        for parameter in parameters:
            by_shape.setdefault(parameter.shape, []).append(parameter)
        groups = [{"params": alike} for alike in by_shape.values()]
        super().__init__(groups, {"lr": lr, "betas": betas, "steps": 0})
        self.decay = decay  # of matrices only, as AdamW applies it

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            parameters, (beta1, beta2) = group["params"], group["betas"]
            gradient = torch.stack([p.grad for p in parameters])
            state = self.state[parameters[0]]
            if not state:
                state.update(mean=torch.zeros_like(gradient), square=torch.zeros_like(gradient))
            mean = state["mean"].lerp_(gradient, 1 - beta1)
            if is_matrix := gradient.ndim == 3:
                refresh = group["steps"] % REFRESH_STEPS == 0 or group["steps"] < REFRESH_STEPS
                left = _basis(state, "left", gradient, beta2, refresh)
                right = _basis(state, "right", gradient.mT, beta2, refresh)
                gradient, mean = left.mT @ gradient @ right, left.mT @ mean @ right
            update = mean / state["square"].lerp_(gradient.square(), 1 - beta2).sqrt().add_(1e-12)
            group["steps"] += 1
            unbias = (1 - beta2 ** group["steps"]) ** 0.5 / (1 - beta1 ** group["steps"])
            if is_matrix:
                # The first bases turn so fast that `square` can be nearly empty where `mean` is
                # not, which would throw away a trained model's weights.
                if group["steps"] <= REFRESH_STEPS:
                    update.clamp_(-1 / unbias, 1 / unbias)
                update = left @ update @ right.mT
            if is_matrix and group.get("decays", True):
                torch._foreach_mul_(parameters, 1 - group["lr"] * self.decay)
            torch._foreach_add_(parameters, update.unbind(), alpha=-group["lr"] * unbias)


def _basis(
    state: dict[str, Any], side: str, gradient: Tensor, beta: float, refresh: bool
) -> Tensor:
    """The eigenvectors of the running mean of G·Gᵀ, followed by one power iteration at a time."""
    covariance = f"{side}_covariance"
    if side not in state:
        state[covariance] = gradient @ gradient.mT
        state[side] = torch.linalg.eigh(state[covariance].double())[1].flip(-1).float()
        return state[side]
    state[covariance].baddbmm_(gradient, gradient.mT, beta=beta, alpha=1 - beta)
    if refresh:
        state[side] = torch.linalg.qr(state[covariance] @ state[side])[0]
    return state[side]
