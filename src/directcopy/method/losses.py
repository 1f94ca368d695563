"""The losses. Each takes online outputs z and targets t of shape (views, batch, dim), in float32.

Nothing here passes a gradient to t.
"""

from torch import Tensor
from torch.nn.functional import normalize


def mean_of_others(t: Tensor) -> Tensor:
    """Return what each view must predict: the mean unit target of the other views."""
    t = normalize(t.detach(), dim=-1)
    return (t.sum(0) - t) / (len(t) - 1)


def _dot(a: Tensor, b: Tensor) -> Tensor:
    return (a * b).sum(-1)


def cosine_loss(p: Tensor, t: Tensor) -> Tensor:
    """Return the paper's loss, ‖ p/‖p‖ − sg(t/‖t‖) ‖², for predictions p = W_p z."""
    return (normalize(p, dim=-1) - normalize(t.detach(), dim=-1)).square().sum(-1).mean()


def iso_loss(z: Tensor, p: Tensor, t: Tensor) -> Tensor:
    """Return IsoLoss (Halvagal, Laborieux, Zenke 2023), in which F's eigendirections learn equally fast.

    The gradient is IsoLoss's. Its own value is not informative, so the value is the paper's loss.
    """
    t = normalize(t.detach(), dim=-1)
    length = p.detach().norm(dim=-1).clamp(min=1e-8)
    surrogate = -2 * (_dot(z, t) / length - 0.5 * _dot(p.detach(), t) / length**3 * _dot(z, p)).mean()
    return cosine_loss(p.detach(), t) + (surrogate - surrogate.detach())


def euclidean_loss(u: Tensor, p: Tensor, t: Tensor) -> Tensor:
    """Return IsoLoss in its Euclidean form, ‖ p − sg(t) ‖², for unit outputs u and p = W_p u.

    The error goes straight to u, as 2 (p − t). The paper's loss sends it back through W_p, which starves the
    directions in which F is weak. The value that is shown is the distance between u itself and its targets.
    """
    surrogate = 2 * _dot(u, (p - t).detach()).mean()
    return (2 - 2 * _dot(u, t)).mean().detach() + (surrogate - surrogate.detach())


def unigrad_loss(u: Tensor, p: Tensor, t: Tensor, balance: float) -> Tensor:
    """Return UniGrad's loss (Tao et al. 2022), whose gradient is 2 (−t + λ F u), for unit u and p = F u.

    The first term pulls views together. The second pushes u out of the directions that are crowded.
    The value is that of the first term alone, which is the paper's loss with no predictor.
    """
    crowding = balance * _dot(u, p).mean()
    return (2 - 2 * _dot(u, t.detach())).mean() + (crowding - crowding.detach())
