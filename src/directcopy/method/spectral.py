"""The linear algebra of a correlation matrix F: symmetric, with no negative eigenvalue."""

import torch
from torch import Tensor

_NARROW = 256  # up to this width, squaring F costs less than the many steps that it saves
_SQUARINGS = 6
_PANEL = 512


def fold_in(F: Tensor, rows: Tensor, mu: float) -> None:
    """Update F ← μ F + (1 − μ) · mean[ z zᵀ ] over the `rows` z, in place.

    On a CPU, a wide F is computed in panels up to its diagonal, and the rest is mirrored.
    """
    panel = _PANEL if F.device.type == "cpu" else len(F)
    for start in range(0, len(F), panel):
        end = start + panel
        F[start:end, :end].addmm_(rows[:, start:end].T, rows[:, :end], beta=mu, alpha=(1 - mu) / len(rows))
        for left in range(0, start, panel):
            F[left : left + panel, start:end] = F[start:end, left : left + panel].T


def power_iteration(F: Tensor, vector: Tensor, cold: bool) -> Tensor:
    """Return ‖F‖, the top eigenvalue. `vector` holds the last call's eigenvector, and gets this one's.

    The number of steps is fixed, because a test for convergence would stall a GPU. A narrow or `cold` F
    gets 512. A wide one gets as few as 2, and relies on F moving slowly.
    """
    dim, tiny = len(F), torch.finfo(F.dtype).tiny
    matrix, steps = F, 512 if cold else max(2, 2**23 // dim**2)
    if dim <= _NARROW:
        steps = 512 >> _SQUARINGS
        for _ in range(_SQUARINGS):
            matrix = matrix / matrix.trace().clamp(min=tiny)
            matrix = matrix @ matrix
    # A pinch of every direction, in case the old vector is zero or at right angles to the new one.
    v = vector + 1e-3 * torch.arange(1, dim + 1, device=F.device, dtype=F.dtype).square().sin() / dim**0.5
    for _ in range(steps):
        v = matrix @ v
        length = v.norm()
        v = v / length.clamp(min=tiny)
    vector.copy_(v)
    return (F @ v).norm() if dim <= _NARROW else length


def matrix_power(F: Tensor, alpha: float, unit: bool) -> Tensor:
    """Return F^α by eigendecomposition. With `unit`, it is scaled so that its top eigenvalue is 1."""
    source = F.cpu() if F.device.type == "mps" or len(F) <= _NARROW else F  # MPS has no eigh
    if not source.isfinite().all():
        return F  # a diverged run: let the loss say so
    try:
        values, vectors = torch.linalg.eigh(source)
    except torch.linalg.LinAlgError:
        values, vectors = torch.linalg.eigh(source.double())
    values = values.clamp(min=0)
    if unit:
        values = values / values[-1].clamp(min=torch.finfo(values.dtype).tiny)
    return ((vectors * values**alpha) @ vectors.T).to(F)


def effective_rank(eigenvalues: Tensor) -> float:
    """Return RankMe (Garrido et al. 2023): exp of the entropy of the singular values √λ(F)."""
    singular = eigenvalues.clamp(min=0).sqrt()
    if not singular.sum() > 0:
        return 0.0
    return torch.special.entr(singular / singular.sum()).sum().exp().item()
