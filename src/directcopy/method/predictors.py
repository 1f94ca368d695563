"""DirectSet(α) and its two named cases: linear predictors that are set, not learned.

    F   ← μ F + (1 − μ) · mean[ z zᵀ ]
    W_p = F^α / ‖F^α‖ + ε I

DirectCopy is α = 1, and needs no eigendecomposition. DirectPred is α = ½.
"""

import math
import warnings
from collections.abc import Callable
from typing import Self, get_args

import torch
from torch import Tensor, nn

from directcopy.core.config.choices import Norm
from directcopy.core.errors import InputError
from directcopy.core.process_group import add_up, world_size
from directcopy.method.spectral import fold_in, matrix_power, power_iteration


class Correlation(nn.Module):
    """Keeps the correlation matrix F, the moving average of z zᵀ, in float32 at least.

    Under `torch.distributed` it averages over all processes, so each of them must call `update`.
    """

    F: Tensor

    def __init__(self, dim: int, mu: float) -> None:
        super().__init__()
        if dim < 1 or not 0 <= mu < 1:
            raise InputError(f"dim must be at least 1 and mu at least 0 and below 1, not {dim} and {mu}.")
        self.dim, self.mu = dim, mu
        # Updates since the weight was last set, and -1 before the first. On the host: no waiting for a GPU.
        self.phase = -1
        self.register_buffer("F", torch.zeros(dim, dim))

    @torch.no_grad()
    def update(self, *z: Tensor) -> None:
        """Fold a batch (..., dim) into F. Several tensors, such as two views, count as one batch."""
        if not z or any(part.shape[-1:] != (self.dim,) for part in z):
            raise InputError(
                f"update needs outputs of shape (batch, {self.dim}), not {[p.shape for p in z]}."
            )
        with torch.autocast(self.F.device.type, enabled=False):
            rows = torch.cat([part.reshape(-1, self.dim) for part in z]).to(self.F.dtype)
            mu = self.mu if self.phase >= 0 else 0.0  # the first batch starts F
            if world_size() > 1:
                total = add_up(torch.cat([(rows.T @ rows).flatten(), rows.new_full((1,), len(rows))]))
                self.F.mul_(mu).add_(total[:-1].view_as(self.F) / total[-1], alpha=1 - mu)
            elif len(rows):
                fold_in(self.F, rows, mu)
            else:
                raise InputError("update was given an empty batch. Give it at least one row.")
        self.phase = 0

    def get_extra_state(self) -> Tensor:
        return torch.tensor(self.phase)

    def set_extra_state(self, state: Tensor) -> None:
        self.phase = int(state)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        before = dict(self.named_buffers())
        super()._apply(fn, recurse)
        for name, after in self.named_buffers():  # undo `.half()` and `.bfloat16()`
            if after.element_size() < 4:
                setattr(self, name, before[name].to(after.device, torch.float32))
        return self


class DirectSet(Correlation):
    """A predictor for any BYOL or SimSiam loop, whose weight is set from its inputs instead of learned.

    The weight is F^α / ‖F^α‖ + ε I, where F is the moving average of z zᵀ over the outputs z that `update` is
    given. Until the first update, whose batch starts F, the weight is the identity.

    F is part of the `state_dict`, and stays in float32 under autocast and in a half-precision model. The
    spectral norm comes from a fixed number of power iterations, so that it never stalls a GPU. Above a width
    of 256 there are fewer (2 at 2048), started from the last answer, so the norm can lag if F changes
    abruptly.

    Args:
        dim: The width of z.
        alpha: The exponent α > 0.
        eps: ε, which is added to the diagonal.
        mu: μ, the share of the old F that an update keeps.
        norm: ‖·‖: "spectral", "frobenius" or "none".
        freq: Set the weight on every `freq`-th update. Above 1 the weight takes gradients, so give it to your
            optimiser, which trains it in between.

    Example:
        >>> import torch
        >>> predictor = directcopy.DirectSet(2, alpha=2, eps=0)
        >>> z = torch.tensor([[2.0, 0.0], [0.0, 1.0]])  # so F is diag(2, ½)
        >>> predictor.update(z)
        >>> predictor(torch.ones(2))
        tensor([1.0000, 0.0625])
    """

    top_vector: Tensor

    def __init__(
        self,
        dim: int,
        alpha: float,
        *,
        eps: float = 0.3,
        mu: float = 0.5,
        norm: Norm = "spectral",
        freq: int = 1,
    ) -> None:
        super().__init__(dim, mu)
        if not (0 < alpha < math.inf and 0 <= eps < math.inf and freq >= 1):
            raise InputError(f"Give alpha > 0, eps ≥ 0 and freq ≥ 1, not {alpha}, {eps} and {freq}.")
        if norm not in get_args(Norm):
            raise InputError(f"Unknown norm {norm!r}. Choose from: {', '.join(get_args(Norm))}.")
        self.alpha, self.eps, self.norm, self.freq = alpha, eps, norm, freq
        self.weight = nn.Parameter(torch.eye(dim), requires_grad=freq > 1)
        self.register_buffer("top_vector", torch.zeros(dim))
        self.patience = 10  # calls in training before a missing `update` is warned of

    def forward(self, z: Tensor) -> Tensor:
        """Return the prediction p = W_p z, for `z` of shape (..., dim)."""
        if self.phase < 0 and self.training and z.requires_grad and not torch.compiler.is_compiling():
            self.patience -= 1
            if self.patience == 0:
                warnings.warn(
                    "This predictor is still the identity, because its `update` has never been called. "
                    "Call predictor.update(z) in each training step.",
                    stacklevel=4,
                )
        # The copy lets `update` overwrite the weight between this call and the backward pass.
        return nn.functional.linear(z, self.weight.clone())

    @torch.no_grad()
    def update(self, *z: Tensor) -> None:
        """Fold the outputs `z`, such as those of two views, into F, and set the weight from F.

        Call it once in each step, before or after the backward pass. Under `torch.distributed` it averages
        over all processes, so each of them must call it.
        """
        before = self.phase
        super().update(*z)
        self.phase = (before + 1) % self.freq
        if self.phase == 0:
            with torch.autocast(self.F.device.type, enabled=False):
                self._set_weight(cold=before < 0)

    def _set_weight(self, cold: bool) -> None:
        # F^α / ‖F^α‖ does not depend on F's scale, so a large α need not overflow.
        """Set W_p = F^α / ‖F^α‖ + ε I. `cold` says that no earlier F has given a top eigenvector."""
        power = self.F if self.alpha == 1 else matrix_power(self.F, self.alpha, unit=self.norm != "none")
        if self.norm == "none" or (self.norm == "spectral" and self.alpha != 1):
            size = power.new_ones(())
        elif self.norm == "frobenius":
            size = torch.linalg.matrix_norm(power)
        else:
            size = power_iteration(power, self.top_vector, cold)
        torch.div(power, size.clamp(min=torch.finfo(size.dtype).tiny), out=self.weight)
        self.weight.diagonal().add_(self.eps)

    def extra_repr(self) -> str:
        return ", ".join(f"{n}={getattr(self, n)!r}" for n in ("dim", "alpha", "eps", "mu", "norm", "freq"))


class DirectCopy(DirectSet):
    """The paper's predictor, F / ‖F‖ + ε I. It is `DirectSet` with α = 1, and needs no eigendecomposition.

    Args:
        dim, eps, mu, norm, freq: As for `DirectSet`. The defaults are the paper's for CIFAR.

    Example:
        >>> import torch
        >>> predictor = directcopy.DirectCopy(256)
        >>> z1, z2 = torch.randn(2, 32, 256)  # your network's outputs for two views
        >>> p1, p2 = predictor(z1), predictor(z2)  # for your loss
        >>> predictor.update(z1, z2)
    """

    def __init__(
        self, dim: int, *, eps: float = 0.3, mu: float = 0.5, norm: Norm = "spectral", freq: int = 1
    ) -> None:
        super().__init__(dim, 1.0, eps=eps, mu=mu, norm=norm, freq=freq)


class DirectPred(DirectSet):
    """The predictor of Tian, Chen and Ganguli (2021). It is `DirectSet` with α = ½, by eigendecomposition.

    Args:
        dim, eps, mu, norm, freq: As for `DirectSet`. μ is its authors', and ε is our choice.

    Example:
        >>> import torch
        >>> predictor = directcopy.DirectPred(2, eps=0)
        >>> predictor.update(torch.tensor([[2.0, 0.0], [0.0, 1.0]]))  # so F is diag(2, ½)
        >>> predictor(torch.ones(2))
        tensor([1.0000, 0.5000])
    """

    def __init__(
        self, dim: int, *, eps: float = 0.1, mu: float = 0.3, norm: Norm = "spectral", freq: int = 1
    ) -> None:
        super().__init__(dim, 0.5, eps=eps, mu=mu, norm=norm, freq=freq)
