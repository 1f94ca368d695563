"""From features to the adapter's matrix, and to those of the trained blocks.

Two kinds of pairs teach it: an image with its own view, which says what to ignore, and an image with its
nearest neighbours, which stand in for views that no augmentation can draw. The first kind finds the second.

An adapter that finds its own neighbours can settle on colours or backgrounds, where the model knew the
objects. So it is averaged with a second adapter, whose neighbours are those of the model's own output.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor
from torch.nn.functional import normalize, pad

from directcopy.core.errors import InputError
from directcopy.method.adapter import AdapterConfig, CovarianceAccumulator, Moments, Solution, solve
from directcopy.vectors.arrays import Rows, blocks, seeded_rows
from directcopy.vectors.graph import neighbour_links

WIDTH, TRAINED_WIDTH = 512, 256
_TRAINED_KAPPA = 1
_NEIGHBOUR_SHARE = 0.85  # of all pairs
_MUTUAL_SHARE = 0.6  # of the links between neighbours
_TWO_STEP_SHARE = 0.7  # of the pairs of neighbours: an image with a neighbour's neighbour
_SECOND_ADAPTER_SHARE = 0.25  # of the output's variance
_ROUNDS = 2
_IMAGES_PER_NEIGHBOUR, _MOST_NEIGHBOURS = 128, 10
_SAMPLED = 1500
_SHOWN_DIRECTIONS = 3


@dataclass(frozen=True, eq=False)
class AdapterFit:
    """A fitted adapter, whose inputs are the centred features @ `basis`."""

    sample: Tensor  # of the features
    basis: Tensor
    W: Tensor  # the average of both adapters
    moments: Moments  # of the first adapter
    solution: Solution

    @property
    def weight(self) -> Tensor:
        """Scaling, principal axes and W, folded into one matrix."""
        return self.W.float() @ self.basis.T

    def spectrum(self) -> dict[str, Any]:
        """Return ρ and λ for the report, with the directions that carry most of what is kept and dropped."""
        _, rho, gains, directions = self.solution
        kept = gains >= 0.1 * gains.max()
        variances = (directions @ self.moments.C).square().sum(1)  # of the features, along each direction
        dropped = variances.masked_fill(kept, -1).argsort(descending=True)[: int((~kept).sum())]
        shown = [*range(min(_SHOWN_DIRECTIONS, int(kept.sum()))), *dropped[:_SHOWN_DIRECTIONS].tolist()]
        axes = normalize(directions[shown].float() @ self.basis.T).double().round(decimals=5)
        return {
            "rho": rho.round(decimals=4).tolist(),
            "kept": (gains / gains.max()).round(decimals=4).tolist(),
            "directions_kept": int(kept.sum()),
            "directions": [
                {"kept": bool(kept[at]), "rho": round(float(rho[at]), 4), "axis": axis.tolist()}
                for at, axis in zip(shown, axes, strict=True)
            ],
        }


def usual_strength(images: int) -> AdapterConfig:
    """Return the default settings. More images reveal their weak directions, and so get fuller whitening."""
    return AdapterConfig(alpha=1 / 8, eta=0.01, kappa=max(40 / images, 0.015), eps=0.03)


def fit_adapter(
    wholes: Rows,
    views: np.ndarray,
    viewed: np.ndarray,
    widths: Sequence[int],
    weights: Sequence[float],
    strength: AdapterConfig,
) -> AdapterFit:
    """Fit both adapters, and average them.

    Args:
        wholes, views: The features of the images, and of views of the rows `viewed` among them.
        widths, weights: Of the features' pieces. Each piece is scaled to a variance of its weight. The first
            piece is the model's own output.
    """
    sample = torch.as_tensor(wholes[seeded_rows(len(wholes), _SAMPLED)])
    mean, basis = sample.mean(0), _basis(sample, torch.from_numpy(views), widths, weights, WIDTH)
    x = torch.cat([(block - mean) @ basis for _, block in blocks(wholes)])
    own_output = torch.cat([(block - mean)[:, : widths[0]].clone() for _, block in blocks(wholes)])
    sums = CovarianceAccumulator(x.shape[1])
    sums.add(x[viewed], (torch.from_numpy(views) - mean) @ basis)
    of_views = moments = sums.moments()

    def with_neighbours_in(space: Tensor) -> Moments:
        return of_views.mixed(neighbour_moments(x, _pair_weights(space)), _NEIGHBOUR_SHARE)

    for _ in range(_ROUNDS):
        moments = with_neighbours_in(x @ solve(moments, strength._replace(eta=0)).W.float().T)
    first, second = solve(moments, strength), solve(with_neighbours_in(own_output), strength)
    if not first.gains.max() > 0:
        highest = float(first.rho[0].clamp(min=0))
        raise InputError(
            f"Nothing is left of the features: the most shared direction has ρ = {highest:.2f}, so --eta "
            f"must be below {highest**2 / 4:.3f}, and --alpha not so small that ρ^(1/2α) is zero."
        )
    return AdapterFit(sample, basis, averaged(first.W, second.W, _SECOND_ADAPTER_SHARE, x), moments, first)


def whitening(sample: Tensor, start: int, end: int) -> Tensor:
    """Return the matrix that makes a block of a trained network's features, which are these columns.

    It only whitens them, and gently. Their training has already dropped what views do not share.
    """
    x = sample[:, start:end]
    basis = _basis(x, x[:0], [end - start], [1], TRAINED_WIDTH)
    variances, axes = torch.linalg.eigh((x @ basis).T.cov().double())
    A = axes / (variances.clamp(min=0) + _TRAINED_KAPPA * variances.mean()).sqrt() @ axes.T
    return pad(A.float().nan_to_num(0, 0, 0) @ basis.T, (start, sample.shape[1] - end))


def averaged(first: Tensor, second: Tensor, share: float, x: Tensor) -> Tensor:
    """Return one matrix that gives the same inner products as both adapters' outputs, side by side.

    On the centred inputs `x`, the second adapter has this `share` of the variance.
    """
    covariance, metric = (x.T @ x).double() / len(x), torch.zeros_like(first)
    for W, weight in ((first, 1 - share), (second, share)):
        metric += (weight * W.T @ W / (W @ covariance * W).sum()).nan_to_num(0, 0, 0)
    values, axes = torch.linalg.eigh(metric)
    return axes * values.clamp(min=0).sqrt() @ axes.T  # type: ignore[no-any-return]


def _basis(whole: Tensor, view: Tensor, widths: Sequence[int], weights: Sequence[float], most: int) -> Tensor:
    """Return the matrix that scales the features, and keeps at `most` so many of their strongest directions.

    That basis is turned at random. A probe that standardised the principal axes themselves would undo λ.
    """
    variances = torch.stack([region.sum() for region in whole.var(0).split(list(widths))])
    scales = (torch.tensor(weights) / variances).sqrt().nan_to_num(posinf=0)
    scales = scales.repeat_interleave(torch.tensor(widths))
    if len(scales) <= most:
        return scales.diag()
    sample = torch.cat([whole - whole.mean(0), view - view.mean(0)]).mul_(scales)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        axes = torch.svd_lowrank(sample, min(most, len(sample) - 2), niter=1)[2]
        return scales[:, None] * axes @ torch.linalg.qr(torch.randn(axes.shape[1], axes.shape[1])).Q  # type: ignore[no-any-return]


def _pair_weights(points: Tensor) -> csr_array:
    """Return symmetric weights for the pairs of neighbours, which add up to 1."""
    k = int(np.clip(len(points) // _IMAGES_PER_NEIGHBOUR, 2, _MOST_NEIGHBOURS))
    either, mutual = (links.astype(float) for links in neighbour_links(points, k))
    graph = (1 - _MUTUAL_SHARE) * either / either.sum() + _MUTUAL_SHARE * mutual / max(mutual.sum(), 1)
    return graph / graph.sum()


def neighbour_moments(inputs: Tensor, graph: csr_array) -> Moments:
    """Return the moments of the pairs at the two ends of a walk of one or two steps on the `graph`."""
    weights, x = graph.sum(1)[:, None], inputs.double().numpy()
    x = x - weights.T @ x
    one_step = graph @ x
    ends = (1 - _TWO_STEP_SHARE) * one_step + _TWO_STEP_SHARE * (graph @ (one_step / weights))
    C, shared = (torch.from_numpy(x).T @ torch.from_numpy(other) for other in (weights * x, ends))
    return Moments(C, (shared + shared.T) / 2)
