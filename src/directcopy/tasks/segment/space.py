"""How a pixel is described. All of it is fitted to the images, and none of it to the marks.

frozen      its patch's vector, on the principal axes
adapted     the same through the adapter, whose pairs are a patch and its view, or its nearest patches in
            other images
fine        its own colour and texture, standardised
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import normalize

from directcopy.core.errors import InputError
from directcopy.method.adapter import AdapterConfig, CovarianceAccumulator, Moments, solve
from directcopy.tasks.segment.fine import DETAIL, at_points, fine_features
from directcopy.tasks.segment.patches import Patches, Window, part_to_view
from directcopy.vectors.arrays import principal_axes, seeded_rows

FROZEN, ADAPTED, LANDMARKS = 192, 96, 48
STRENGTH = AdapterConfig(alpha=1 / 8, eta=0.01, kappa=0.1, eps=0.03)
GAMMA = 0.25  # γ in exp(−γ ‖a − b‖²), for fine features whose mean squared length is 1
_NEIGHBOURS, _NEIGHBOUR_SHARE, _MOST_PAIRED, _MOST_VIEWS = 5, 0.5, 3000, 8
_POOL = 12_000  # pixels


class Points(NamedTuple):
    """Some pixels: the frozen and the adapted features side by side, and the fine ones."""

    deep: Tensor
    fine: Tensor

    def select(self, rows: object) -> "Points":
        return Points(self.deep[rows], self.fine[rows])  # type: ignore[index]


class Maps(NamedTuple):
    """A window's features, each kind as (n, height, width) at its own resolution."""

    deep: Tensor
    fine: Tensor

    def at(self, across: Tensor, down: Tensor) -> Points:
        """Return the features at some places, which count from 0 to 1."""
        return Points(at_points(self.deep, across, down), at_points(self.fine, across, down))


class FeatureSpace(NamedTuple):
    mean: Tensor
    axes: Tensor
    adapter: Tensor
    fine_mean: Tensor
    fine_scale: Tensor
    landmarks: Tensor  # some pixels' fine features

    def deep(self, vectors: Tensor) -> Tensor:
        frozen = normalize((vectors - self.mean) @ self.axes, dim=-1)
        return torch.cat([frozen, normalize(frozen @ self.adapter, dim=-1)], -1)

    def fine(self, features: Tensor) -> Tensor:
        return (features - self.fine_mean) * self.fine_scale

    def expanded(self, fine: Tensor) -> Tensor:
        """Append each pixel's kernel with the landmarks, so that a linear rule can pick a middling colour."""
        return torch.cat([fine, rbf_kernel(fine, self.landmarks, GAMMA)], 1)

    def maps(self, patches: Patches, window: Window) -> Maps:
        fine = fine_features(window.grid.read(window.region, DETAIL, patches.format)[0])
        return Maps(
            self.deep(patches(window)).permute(2, 0, 1), self.fine(fine.permute(1, 2, 0)).permute(2, 0, 1)
        )


def rbf_kernel(a: Tensor, b: Tensor, gamma: float) -> Tensor:
    squared = torch.addmm(b.square().sum(1), a, b.T, alpha=-2).add_(a.square().sum(1, keepdim=True))
    return squared.mul_(-gamma).clamp_(min=-30).exp_()


def joined(parts: Sequence[Points]) -> Points:
    return Points(*map(torch.cat, zip(*parts, strict=True)))


def random_places(patches: Patches, window: Window, count: int, seed: int) -> tuple[Tensor, Tensor]:
    """Draw up to `count` places in the window that have data."""
    across, down = torch.rand(2, count, generator=torch.Generator().manual_seed(seed))
    valid = window.grid.read(window.region, DETAIL, patches.format)[1]
    if valid is None:
        return across, down
    kept = at_points(valid[None].float(), across, down)[:, 0] > 0.5
    return across[kept], down[kept]


def fit_space(patches: Patches, windows: Sequence[Window], adapt: bool = True) -> tuple[FeatureSpace, Points]:
    """Fit the features to some windows. Also return the pool, which is a random sample of their pixels."""
    drawn = [(w, random_places(patches, w, _POOL // len(windows), at)) for at, w in enumerate(windows)]
    if not (drawn := [(window, places) for window, places in drawn if len(places[0])]):
        raise InputError("The images have next to no pixels with data. Name images that show something.")
    vectors, fines = [], []
    for window, (across, down) in drawn:
        dense = patches(window)
        under = (down * dense.shape[0]).long() * dense.shape[1] + (across * dense.shape[1]).long()
        vectors.append(dense.flatten(0, 1)[under.unique()])
        x = window.grid.read(window.region, DETAIL, patches.format)[0]
        fines.append(at_points(fine_features(x), across, down))
    sample, fine = torch.cat(vectors), torch.cat(fines)
    mean = sample.mean(0)
    axes = principal_axes(sample[seeded_rows(len(sample), 4000)] - mean, FROZEN)
    scale = 1 / (fine.std(0, correction=0).clamp(min=1e-5) * fine.shape[1] ** 0.5)
    space = FeatureSpace(mean, axes, torch.empty(axes.shape[1], 0), fine.mean(0), scale, fine[:0])
    fine = space.fine(fine)
    space = space._replace(landmarks=fine[seeded_rows(len(fine), LANDMARKS)])
    if adapt:
        seen = [window for window, _ in drawn]
        space = space._replace(adapter=_adapter(space, patches, seen, [*map(space.deep, vectors)]))
    deep = [at_points(space.deep(patches(window)).permute(2, 0, 1), *places) for window, places in drawn]
    return space, Points(torch.cat(deep), fine)


def _adapter(
    space: FeatureSpace, patches: Patches, windows: Sequence[Window], frozen: Sequence[Tensor]
) -> Tensor:
    of_views = CovarianceAccumulator(space.axes.shape[1])
    for seed, window in enumerate(windows[:_MOST_VIEWS]):
        part = part_to_view(window, seed)
        pair = patches(window)[part.region.slices_in(window.region)], patches(part, view=True)
        of_views.add(*(space.deep(dense).flatten(0, 1) for dense in pair))
    moments = of_views.moments()
    if len(frozen) > 1:
        moments = moments.mixed(_of_neighbours(frozen), _NEIGHBOUR_SHARE)
    if not moments.C.trace() > 1e-9:  # blank images
        return space.adapter
    _, _, gains, directions = solve(moments, STRENGTH)
    return ((gains + STRENGTH.eps * gains.max())[:, None] * directions)[:ADAPTED].T.float().contiguous()


def _of_neighbours(frozen: Sequence[Tensor]) -> Moments:
    x = torch.cat(list(frozen))
    window = torch.arange(len(frozen)).repeat_interleave(torch.tensor([len(part) for part in frozen]))
    sums = CovarianceAccumulator(x.shape[1])
    for rows in torch.from_numpy(seeded_rows(len(x), _MOST_PAIRED)).split(500):
        similarity = (x[rows] @ x.T).masked_fill_(window[rows, None] == window, -2)
        sums.add(x[rows], x[similarity.topk(min(_NEIGHBOURS, len(x))).indices].mean(1))
    # The mean of several neighbours gives the same C′ as they do one by one, but it varies less.
    return sums.moments()._replace(C=x.T.cov().double())
