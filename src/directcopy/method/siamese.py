"""The one model behind every method: an online network, a target, a predictor and a loss."""

import copy

import torch
from torch import Tensor, nn

from directcopy.core.config.schema import Settings
from directcopy.core.device import exact, memory_format
from directcopy.method import losses
from directcopy.method.predictors import Correlation, DirectSet


def mlp(inputs: int, hidden: int, outputs: int, affine: bool = True) -> nn.Sequential:
    return nn.Sequential(
        nn.Linear(inputs, hidden, bias=False),  # batch norm would cancel a bias
        nn.BatchNorm1d(hidden, affine=affine),
        nn.ReLU(inplace=True),
        nn.Linear(hidden, outputs),
    )


def build_predictor(s: Settings) -> nn.Module:
    dim = s.projector_dim
    if s.direct:
        alpha = s.alpha or {"directcopy": 1.0, "directpred": 0.5}[s.method]
        predictor = DirectSet(dim, alpha, eps=s.eps, mu=s.mu, norm=s.norm, freq=s.freq)
        predictor.patience += s.views * s.accumulate
        if s.random_predictor:
            predictor.weight.data.copy_(nn.Linear(dim, dim, bias=False).weight.data)
        return predictor
    return nn.Linear(dim, dim, bias=False) if s.method == "linear" else mlp(dim, s.predictor_hidden, dim)


class Branch(nn.Module):
    """A backbone and a projector, which turn views (V, B, C, H, W) into outputs (V, B, dim)."""

    def __init__(self, backbone: nn.Module, width: int, s: Settings) -> None:
        super().__init__()
        self.backbone = backbone
        self.projector = mlp(width, s.projector_hidden, s.projector_dim, s.projector_affine)
        if s.output_norm:
            self.projector[-1].bias = None  # type: ignore[assignment]
            self.projector.append(nn.BatchNorm1d(s.projector_dim, affine=False))
        self.joint_views = s.joint_views

    def forward(self, views: Tensor) -> Tensor:
        # One pass for all views is faster. One pass each, as in the paper, keeps their batch norms apart.
        passes = [views.flatten(0, 1)] if self.joint_views else list(views)
        z = [
            self.projector(self.backbone(x.contiguous(memory_format=memory_format(x.device)))) for x in passes
        ]
        return exact(torch.cat(z).unflatten(0, views.shape[:2]))


class Siamese(nn.Module):
    """Holds the online network θ, the predictor and the target θ_a: a copy, or else a `second` backbone."""

    def __init__(
        self, backbone: nn.Module, width: int, settings: Settings, second: nn.Module | None = None
    ) -> None:
        super().__init__()
        self.settings = settings
        self.online = Branch(backbone, width, settings)
        self.target: Branch | None = None
        if settings.averaged:
            # It normalises by each batch, like the online network. Its running statistics go unused.
            self.target = copy.deepcopy(self.online) if second is None else Branch(second, width, settings)
            self.target.requires_grad_(False)
        self.predictor = build_predictor(settings)
        # A learned predictor needs no F, but the health monitor does.
        self.observer = None if settings.direct else Correlation(settings.projector_dim, settings.mu)

    @property
    def correlation(self) -> Correlation:
        holder = self.observer or self.predictor
        assert isinstance(holder, Correlation)
        return holder

    def forward(self, views: Tensor) -> tuple[Tensor, Tensor]:
        """Return the online outputs z (V, B, dim), and the targets t that they should predict."""
        z = self.online(views)
        return z, losses.mean_of_others(z if self.target is None else self.target(views))

    def loss(self, z: Tensor, t: Tensor, set_first: bool = False) -> tuple[Tensor, Tensor]:
        """Return the mean loss of a view, and the predictor's inputs, which F is made from.

        The paper sets the predictor after the optimiser step. `set_first` does it here, one step fresher.
        """
        s = self.settings
        if s.loss in ("euclidean", "unigrad"):
            z = nn.functional.normalize(z, dim=-1)
        if set_first:
            self.correlation.update(z)
        p = torch.stack([self.predictor(view) for view in z])
        if s.loss == "unigrad":
            return losses.unigrad_loss(z, p, t, s.balance), z.detach()
        if s.loss == "euclidean":
            return losses.euclidean_loss(z, p, t), z.detach()
        return losses.iso_loss(z, p, t) if s.loss == "iso" else losses.cosine_loss(p, t), z.detach()

    @torch.no_grad()
    def update_target(self, tau: float) -> None:
        """Move the target towards the online network: θ_a ← τ θ_a + (1 − τ) θ."""
        if self.target is not None:
            torch._foreach_lerp_(list(self.target.parameters()), list(self.online.parameters()), 1 - tau)
