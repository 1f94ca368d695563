"""Muon (Jordan et al. 2024): momentum, made nearly orthogonal, so that weak directions learn too.

`torch.optim.Muon` takes no convolutions, and always computes in bfloat16, which many CPUs only emulate.
"""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

_POLYNOMIAL = (3.4445, -4.7750, 2.0315)


def orthogonalise(matrices: Tensor, steps: int) -> Tensor:
    """Take Newton-Schulz steps, which keep the singular vectors and bring the singular values towards 1.

    For a stack (k, m, n), best with m ≤ n. Columns of zeros stay zero and change nothing else.
    """
    a, b, c = _POLYNOMIAL
    x = matrices / torch.linalg.vector_norm(matrices, dim=(1, 2), keepdim=True).clamp(min=1e-20)
    # A step is x ← q x, with q = a + b G + c G² and G = x xᵀ. All of that but the first G and the last x
    # can be had from the small square matrices alone.
    gram, product = x @ x.mT, None
    for left in reversed(range(steps)):
        q = torch.baddbmm(gram, gram, gram, beta=b, alpha=c)
        q.diagonal(dim1=1, dim2=2).add_(a)
        product = q if product is None else q @ product
        if left:
            gram = q @ gram @ q
    return x if product is None else product @ x


def _wide(weight: Tensor) -> Tensor:
    """Return a weight as a matrix with no more rows than columns. Channels-last needs no copy."""
    matrix = weight.movedim(1, -1).flatten(1)
    return matrix.T if _tallness(weight) > 1 else matrix


def _tallness(weight: Tensor) -> float:
    return max(1, len(weight) ** 2 / weight.numel())


def _updates(directions: list[Tensor], precision: torch.dtype, stacked: bool) -> list[Tensor]:
    """Orthogonalise each direction. If `stacked`, matrices of one height are padded and go together."""
    matrices = [_wide(direction) for direction in directions]
    stacks: dict[int, list[int]] = {}
    for index, matrix in enumerate(matrices):
        stacks.setdefault(len(matrix) if stacked else index, []).append(index)
    updates = list(directions)
    for members in stacks.values():
        height, width = len(matrices[members[0]]), max(matrices[index].shape[1] for index in members)
        stack = directions[0].new_zeros(len(members), height, width, dtype=precision)
        for place, index in zip(stack, members, strict=True):
            place[:, : matrices[index].shape[1]] = matrices[index]
        for update, index in zip(orthogonalise(stack, steps=3), members, strict=True):
            update, like = update[:, : matrices[index].shape[1]], directions[index]
            shaped = (update.T if _tallness(like) > 1 else update).reshape(like.movedim(1, -1).shape)
            updates[index] = shaped.movedim(-1, 1)
    return updates


class Muon(torch.optim.Optimizer):
    """Optimises weights with two axes or more, with Nesterov momentum and decoupled weight decay."""

    def __init__(
        self, params: Iterable[Any], lr: float, momentum: float, weight_decay: float, precision: torch.dtype
    ) -> None:
        super().__init__(params, {"lr": lr, "momentum": momentum, "weight_decay": weight_decay})
        self.precision = precision

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            weights = [w for w in group["params"] if w.grad is not None]
            if not weights:
                continue
            for w in weights:
                if not self.state[w]:
                    self.state[w]["momentum"] = torch.zeros_like(w)
            gradients, momenta = [w.grad for w in weights], [self.state[w]["momentum"] for w in weights]
            torch._foreach_lerp_(momenta, gradients, 1 - group["momentum"])
            ahead = torch._foreach_lerp(gradients, momenta, group["momentum"])
            torch._foreach_mul_(weights, 1 - group["lr"] * group["weight_decay"])
            stacked = weights[0].device.type != "cpu"  # a GPU pays more for launches than for padding
            for w, update in zip(weights, _updates(list(ahead), self.precision, stacked), strict=True):
                if isinstance(lr := group["lr"], Tensor):
                    w.addcmul_(update, lr, value=-(_tallness(w) ** 0.5))
                else:
                    w.sub_(update, alpha=lr * _tallness(w) ** 0.5)
