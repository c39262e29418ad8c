"""Orthogonalised momentum (Muon) for the hidden convolutions.

`torch.optim.Muon` takes only 2-D weights and computes in bfloat16, which most CPUs emulate.
"""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

MOMENTUM = 0.92
DAMPING = 1e-3


class Muon(torch.optim.Optimizer):
    """Steps along the momentum with all of its singular values made equal."""

    def __init__(self, weights: Iterable[Tensor], lr: float, weight_decay: float) -> None:
        super().__init__(weights, {"lr": lr, "weight_decay": weight_decay})

    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        """Update the weights."""
        (group,) = self.param_groups
        with torch.no_grad():
            for weight in group["params"]:
                gradient = weight.grad.flatten(1)
                momentum = self.state[weight].setdefault("momentum", torch.zeros_like(gradient))
                update = gradient.lerp(momentum.lerp_(gradient, 1 - MOMENTUM), MOMENTUM)
                values, vectors = torch.linalg.eigh(update @ update.T)
                whiten = vectors * (values.clamp(min=0) + DAMPING * values.mean() + 1e-20).rsqrt()
                weight.mul_(1 - group["lr"] * group["weight_decay"])
                weight.sub_((whiten @ vectors.T @ update).view(weight.shape), alpha=group["lr"])
