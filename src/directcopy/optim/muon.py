"""Muon (Jordan et al. 2024): momentum, made nearly orthogonal, so that weak directions learn too.

`torch.optim.Muon` takes no convolutions, and always computes in bfloat16, which many CPUs only emulate.
"""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

_POLYNOMIAL = (3.4445, -4.7750, 2.0315)


def orthogonalise(matrix: Tensor, steps: int) -> Tensor:
    """Newton-Schulz steps, which keep the singular vectors and bring the singular values towards 1."""
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalise(matrix.T, steps).T
    a, b, c = _POLYNOMIAL
    x = matrix / matrix.norm().clamp(min=1e-20)
    # A step is x ← q x, with q = a + b G + c G² and G = x xᵀ. All of that but the first G and the last x
    # can be had from the small square matrices alone.
    gram, product = x @ x.T, None
    for left in reversed(range(steps)):
        q = torch.addmm(gram, gram, gram, beta=b, alpha=c)
        q.diagonal().add_(a)
        product = q if product is None else q @ product
        if left:
            gram = q @ gram @ q
    return x if product is None else product @ x


class Muon(torch.optim.Optimizer):
    """For weights with two axes or more, with Nesterov momentum and decoupled weight decay."""

    def __init__(
        self, params: Iterable[Any], lr: float, momentum: float, weight_decay: float, precision: torch.dtype
    ) -> None:
        super().__init__(params, {"lr": lr, "momentum": momentum, "weight_decay": weight_decay})
        self.precision = precision

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for w in group["params"]:
                if w.grad is None:
                    continue
                if not self.state[w]:
                    self.state[w]["momentum"] = torch.zeros_like(w)
                momentum = self.state[w]["momentum"].lerp_(w.grad, 1 - group["momentum"])
                ahead = w.grad.lerp(momentum, group["momentum"]).movedim(1, -1)  # channels-last: no copy
                update = orthogonalise(ahead.flatten(1).to(self.precision), steps=3)
                tall = max(1, update.shape[0] / update.shape[1]) ** 0.5
                w.mul_(1 - group["lr"] * group["weight_decay"])
                w.movedim(1, -1).sub_(update.reshape(ahead.shape), alpha=group["lr"] * tall)
