"""From frozen features to the adapter's matrix.

Two kinds of pairs teach it: an image with its own view, which says what to ignore, and an image with its
nearest neighbours, which stand in for views that no augmentation can draw. The first kind finds the second.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from directcopy.adapting.adapter import Moments, Solution, Strength, Sums, solve
from directcopy.analysis.arrays import Rows, blocks, seeded_rows
from directcopy.analysis.neighbours import nearest_others
from directcopy.errors import InputError
from directcopy.runtime.group import ALONE, ProcessGroup

WIDTH = 512
_NEIGHBOUR_SHARE, _MUTUAL_SHARE, _ROUNDS = 0.85, 0.6, 2
_IMAGES_PER_NEIGHBOUR, _MOST_NEIGHBOURS = 128, 10
_SAMPLED = 1500
_SHOWN_DIRECTIONS = 3


@dataclass(frozen=True, eq=False)
class Fit:
    """The adapter's inputs are the centred features @ `basis`."""

    sample: Tensor  # of the features
    basis: Tensor
    moments: Moments
    solution: Solution

    @property
    def weight(self) -> Tensor:
        """Scaling, principal axes and W, folded into one matrix."""
        return (self.solution.W / self.solution.W.abs().max()).float() @ self.basis.T

    def spectrum(self) -> dict[str, Any]:
        """For the report: ρ and λ, and the directions that carry most of what is kept and is dropped."""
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


def usual_strength(images: int) -> Strength:
    """The more images there are, the better their weak directions are known, and the fuller the whitening."""
    return Strength(alpha=1 / 8, eta=0.01, kappa=max(40 / images, 0.015), eps=0.03)


def fit_adapter(
    wholes: Rows,
    views: np.ndarray,
    viewed: np.ndarray,
    widths: Sequence[int],
    weights: Sequence[float],
    strength: Strength,
    group: ProcessGroup = ALONE,
) -> Fit:
    """The processes of `group` share the pairs out.

    Args:
        wholes, views: The features of the images, and of views of the rows `viewed` among them.
        widths, weights: Of the features' pieces. Each piece is scaled to a variance of its weight.
    """
    sample = torch.as_tensor(wholes[seeded_rows(len(wholes), _SAMPLED)])
    mean, basis = (
        sample.mean(0),
        group.on_first(lambda: _basis(sample, torch.from_numpy(views), widths, weights)),
    )
    x, other = (torch.cat([(block - mean) @ basis for _, block in blocks(each)]) for each in (wholes, views))
    of_views = moments = _moments(x, other, viewed, np.arange(len(other)), group)
    k = int(np.clip(len(x) // _IMAGES_PER_NEIGHBOUR, 2, _MOST_NEIGHBOURS))
    for _ in range(_ROUNDS):
        W = solve(moments, strength._replace(eta=0)).W.float()
        of_neighbours = _neighbour_moments(x, nearest_others(x @ W.T, k).rows, group)
        moments = of_views.mixed(of_neighbours, _NEIGHBOUR_SHARE)
    solution = solve(moments, strength)
    if not solution.gains.max() > 0:
        highest = float(solution.rho[0].clamp(min=0))
        raise InputError(
            f"Nothing is left of the features: the most shared direction has ρ = {highest:.2f}, so --eta "
            f"must be below {highest**2 / 4:.3f}, and --alpha not so small that ρ^(1/2α) is zero."
        )
    return Fit(sample, basis, moments, solution)


def _basis(whole: Tensor, view: Tensor, widths: Sequence[int], weights: Sequence[float]) -> Tensor:
    """For the scaled features, or beyond `WIDTH` of them for their strongest directions.

    That basis is turned at random. A probe that standardised the principal axes themselves would undo λ.
    """
    variances = torch.stack([piece.sum() for piece in whole.var(0).split(list(widths))])
    scales = (torch.tensor(weights) / variances).sqrt().nan_to_num(posinf=0)
    scales = scales.repeat_interleave(torch.tensor(widths))
    if len(scales) <= WIDTH:
        return scales.diag()
    sample = torch.cat([whole - whole.mean(0), view - view.mean(0)]).mul_(scales)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        axes = torch.svd_lowrank(sample, min(WIDTH, len(sample) - 2), niter=1)[2]
        return scales[:, None] * axes @ torch.linalg.qr(torch.randn(axes.shape[1], axes.shape[1])).Q  # type: ignore[no-any-return]


def _neighbour_moments(x: Tensor, neighbours: np.ndarray, group: ProcessGroup) -> Moments:
    """Images that are each other's neighbours count more. In a small class, others lead out of it."""
    rows, others = np.arange(len(x)).repeat(neighbours.shape[1]), neighbours.ravel()
    mutual, of_all = (neighbours[others] == rows[:, None]).any(1), _moments(x, x, rows, others, group)
    if not mutual.any():
        return of_all
    return of_all.mixed(_moments(x, x, rows[mutual], others[mutual], group), _MUTUAL_SHARE)


def _moments(
    x: Tensor, other: Tensor, rows: np.ndarray, other_rows: np.ndarray, group: ProcessGroup
) -> Moments:
    sums = Sums(x.shape[1])
    for some in torch.arange(len(rows))[group.rank :: group.size].split(4096):
        sums.add(x[rows[some.numpy()]], other[other_rows[some.numpy()]])
    if group.size > 1:
        sums.add_other_processes()
    return sums.moments()
