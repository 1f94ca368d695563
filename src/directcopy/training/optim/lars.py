"""LARS (You et al. 2017) as BYOL uses it. torch has none, and timm's differs."""

from collections.abc import Iterable
from typing import Any

import torch


class LARS(torch.optim.Optimizer):
    """SGD with momentum, with each layer's step scaled to its weights:

        g ← ∇w + η w,    g ← trust · ‖w‖ / ‖g‖ · g,    m ← momentum · m + g,    w ← w − lr · m

    Biases and norm layers, which are the parameters with one axis, skip the first two.
    """

    def __init__(
        self,
        params: Iterable[Any],
        lr: float,
        momentum: float = 0.9,
        weight_decay: float = 0,
        trust: float = 1e-3,
    ) -> None:
        super().__init__(
            params, {"lr": lr, "momentum": momentum, "weight_decay": weight_decay, "trust": trust}
        )

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for w in group["params"]:
                if (g := w.grad) is None:
                    continue
                if w.ndim > 1:
                    g = g.add(w, alpha=group["weight_decay"])
                    w_norm, g_norm = w.norm(), g.norm()
                    g *= torch.where((w_norm > 0) & (g_norm > 0), group["trust"] * w_norm / g_norm, 1)
                if not self.state[w]:
                    self.state[w]["momentum"] = torch.zeros_like(w)
                w.sub_(self.state[w]["momentum"].mul_(group["momentum"]).add_(g), alpha=group["lr"])
