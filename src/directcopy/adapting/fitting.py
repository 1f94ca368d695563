"""From frozen features to the adapter as one linear layer.

Two kinds of pairs teach it: an image with its own view, which says what to ignore, and an image with its
nearest neighbours, which stand in for views that no augmentation can draw. The first kind finds the second.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from directcopy.adapting.adapter import Moments, Solution, Strength, Sums, solve
from directcopy.analysis.arrays import Rows, blocks, seeded_rows
from directcopy.analysis.neighbours import nearest_others
from directcopy.encoder.file import linear_layer
from directcopy.runtime.group import ALONE, ProcessGroup

STRONG = Strength(alpha=1 / 8, eta=0.01, kappa=0.1, eps=0.03)
CAUTIOUS = STRONG._replace(kappa=3)
GENTLE = Strength(alpha=1 / 4, eta=0, kappa=0.1, eps=1, gentle=True)
WIDTH = 512
_NEIGHBOUR_SHARE, _ROUNDS, _MOST_NEIGHBOURS = 0.7, 2, 10
_SAMPLED = 1500


class Pieces(NamedTuple):
    """The features' parts, such as one block's class token. Each is scaled to a variance of its weight."""

    widths: Sequence[int]
    weights: Sequence[float]

    def scales(self, sample: Tensor) -> Tensor:
        variances = torch.stack([piece.sum() for piece in sample.var(0).split(list(self.widths))])
        scales = (torch.tensor(self.weights) / variances).sqrt().nan_to_num(posinf=0)
        return scales.repeat_interleave(torch.tensor(self.widths))


class Statistics(NamedTuple):
    """The adapter's inputs are (features − mean) @ basis."""

    mean: Tensor
    basis: Tensor
    moments: Moments

    def layer(self, strength: Strength) -> tuple[nn.Linear, Solution]:
        """Centring, scaling, principal axes and W, folded into one. Its outputs have a length of about 1."""
        solution = solve(self.moments, strength)
        length = (solution.W @ self.moments.C @ solution.W.T).trace().sqrt().clamp(min=1e-300)
        weight = (solution.W / length).float() @ self.basis.T
        return linear_layer(weight, -weight @ self.mean), solution


def gather_statistics(
    wholes: Rows,
    views: Rows,
    viewed: np.ndarray,
    pieces: Pieces,
    strength: Strength,
    group: ProcessGroup = ALONE,
) -> Statistics:
    """`views` are of the rows `viewed` of `wholes`. The processes of `group` share the pairs out."""
    mean, basis = group.on_first(lambda: _basis(wholes, views, pieces))
    x, other = (torch.cat([(block - mean) @ basis for _, block in blocks(each)]) for each in (wholes, views))
    of_views = moments = _moments(x, other, viewed, np.arange(len(other)), group)
    # A model that knows the images tells many classes apart, each of which has few members.
    k = int(np.clip(len(x) // (300 if strength.gentle else 128), 2, _MOST_NEIGHBOURS))
    for _ in range(_ROUNDS):
        W = solve(moments, strength._replace(eta=0)).W.float()
        neighbours = nearest_others(x @ W.T, k).rows
        of_neighbours = _moments(x, x, np.arange(len(x)).repeat(k), neighbours.ravel(), group)
        moments = of_views.mixed(of_neighbours, _NEIGHBOUR_SHARE)
    return Statistics(mean, basis, moments)


def _basis(wholes: Rows, views: Rows, pieces: Pieces) -> tuple[Tensor, Tensor]:
    """The mean, and a basis for the scaled features: beyond `WIDTH`, one for their strongest directions.

    That basis is turned at random. A probe that standardised the principal axes themselves would undo λ.
    """
    whole, view = (torch.as_tensor(each[seeded_rows(len(each), _SAMPLED)]) for each in (wholes, views))
    mean, scales = whole.mean(0), pieces.scales(whole)
    if len(mean) <= WIDTH or (len(pieces.widths) == 1 and len(mean) <= 4 * WIDTH):  # a model's own output
        return mean, scales.diag()
    sample = torch.cat([whole - mean, view - view.mean(0)]).mul_(scales)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        axes = torch.svd_lowrank(sample, min(WIDTH, len(sample) - 2), niter=1)[2]
        return mean, scales[:, None] * axes @ torch.linalg.qr(torch.randn(axes.shape[1], axes.shape[1])).Q


def _moments(
    x: Tensor, other: Tensor, rows: np.ndarray, other_rows: np.ndarray, group: ProcessGroup
) -> Moments:
    sums = Sums(x.shape[1])
    for some in torch.arange(len(rows))[group.rank :: group.size].split(4096):
        sums.add(x[rows[some.numpy()]], other[other_rows[some.numpy()]])
    if group.size > 1:
        sums.add_other_processes()
    return sums.moments()
