"""The adapter: where the paper's linear network, DirectSet(α), ends up when it is trained on frozen features.

With x and x′ the centred features of two views of one image:

    C  = mean[ x xᵀ ] over both views          C′ = mean[ x x′ᵀ ], made symmetric
    A  = (C + κ · tr(C)/d · I)^(−1/2)          whitening, so that inputs are the theory's N(0, I)
    A C′ A = R diag(ρ) Rᵀ                      ρ is the share of a direction's variance that views share
    λ  = ( (ρ + √(ρ² − 4η)) / 2 )^(1/2α)       if ρ² > 4η, and otherwise 0: Theorem 1
    W  = R diag(λ) Rᵀ A

docs/method.md derives it.
"""

from typing import NamedTuple

import torch
from torch import Tensor


class Moments(NamedTuple):
    C: Tensor
    shared: Tensor  # C′

    def mixed(self, other: "Moments", share: float) -> "Moments":
        """Return the moments of a mixture in which this `share` of the pairs are `other`'s."""
        return Moments(self.C.lerp(other.C, share), self.shared.lerp(other.shared, share))


class CovarianceAccumulator:
    """Sums the products of pairs (x, x′), which give C and C′, in memory that does not grow."""

    def __init__(self, dim: int) -> None:
        self.dim = dim
        self.products = torch.zeros(2 * dim + 1, 2 * dim + 1, dtype=torch.float64)  # Σ v vᵀ, v = (x, x′, 1)

    def add(self, x: Tensor, other: Tensor) -> None:
        v = torch.cat([x, other, x.new_ones(len(x), 1)], dim=1)
        self.products += v.T @ v

    def moments(self) -> Moments:
        """Return C and C′. Each kind of view is centred on its own mean."""
        means = self.products / self.products[-1, -1]
        covariance, d = means[:-1, :-1] - means[-1, :-1].outer(means[-1, :-1]), self.dim
        return Moments(
            (covariance[:d, :d] + covariance[d:, d:]) / 2, (covariance[:d, d:] + covariance[d:, :d]) / 2
        )


class AdapterConfig(NamedTuple):
    """The α, η, κ and ε that say how hard to adapt."""

    alpha: float  # a small α grades the directions steeply, and a large one treats the survivors alike
    eta: float  # the weight decay: directions with ρ² ≤ 4η die
    kappa: float  # keeps the whitening from blowing up directions that are nearly empty
    eps: float = 0  # this share of the largest λ is added to each, so that some of every direction is left


class Solution(NamedTuple):
    W: Tensor
    rho: Tensor  # descending
    gains: Tensor  # λ
    directions: Tensor  # Rᵀ A: a row for each ρ


def limit(rho: Tensor, alpha: float, eta: float) -> Tensor:
    """Return the λ at which dλ/dt = λ (ρ λ^2α − λ^4α − η) comes to rest, from λ = 1. This is Theorem 1."""
    root = (rho.square() - 4 * eta).clamp(min=0).sqrt()
    return torch.where((rho > 0) & (root > 0), ((rho + root).clamp(min=0) / 2) ** (1 / (2 * alpha)), 0)


def solve(moments: Moments, config: AdapterConfig) -> Solution:
    """Return the adapter W = R diag(λ) Rᵀ A, with its ρ and λ."""
    variances, axes = torch.linalg.eigh(moments.C)
    deviations = (variances.clamp(min=0) + config.kappa * variances.mean()).sqrt()
    A = axes / deviations @ axes.T
    rho, R = (ascending.flip(-1) for ascending in torch.linalg.eigh(A @ moments.shared @ A))
    gains = limit(rho, config.alpha, config.eta)
    W = R * (gains + config.eps * gains.max()) @ R.T @ A
    return Solution(W, rho, gains, R.T @ A)
