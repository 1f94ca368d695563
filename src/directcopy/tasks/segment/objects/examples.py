"""Marks as a regression problem: the windows to learn from, and each patch's target, weight and fold."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from directcopy.tasks.segment.grid import Grid, PatchRange
from directcopy.tasks.segment.marks import marks_need
from directcopy.tasks.segment.objects.marks import MarkedImage, ObjectMarks
from directcopy.tasks.segment.objects.sizes import all_labels, widths
from directcopy.tasks.segment.patches import Patches, Window

FOLDS = 5
_MOST_PATCHES, _MOST_WITH_TURNS = 60_000, 28_000
_OTHER_SIZE, _OTHER_THAN_ITS_CLASS = 1.45, 1.6  # factors
_NARROWEST = 2  # patches: no narrower object looks any different
_SIGMA, _LEAST_SIGMA = 0.16, 0.5  # of a bump: times the width, and in patches


class Targets(NamedTuple):
    """All marked objects. `places` and `widths` are in patches, and `sizes` in the model's pixels."""

    images: np.ndarray
    places: np.ndarray
    widths: np.ndarray
    groups: np.ndarray
    labels: np.ndarray
    sizes: np.ndarray
    folds: np.ndarray

    def select(self, rows: np.ndarray) -> "Targets":
        return Targets(*(column[rows] for column in self))


class Example(NamedTuple):
    """A window of a marked image. The last three have a value for each of its patches, row by row."""

    image: int
    window: Window
    vectors: dict[int, Tensor]  # by the number of quarter turns
    places: Tensor
    own: Tensor  # whether the patch has data, and is further from the rim than in any other window
    complete: Tensor  # whether it is known to be background unless a mark says otherwise

    def gaps(self, places: np.ndarray) -> Tensor:
        """Return the distances (patches, places)."""
        return torch.cdist(self.places, torch.tensor(places).reshape(-1, 2)).float()

    def near(self, targets: Targets) -> Targets:
        """Return the objects that reach into the window."""
        start, size = np.reshape(self.window.region, (2, 2))
        beyond = (abs(targets.places - start - size / 2) - size / 2).max(1)
        return targets.select((targets.images == self.image) & (beyond < targets.widths))

    def bumps(self, targets: Targets) -> Tensor:
        """Return (patches, objects): a Gaussian around each object's middle."""
        sigma = torch.tensor(_SIGMA * targets.widths).clamp(min=_LEAST_SIGMA).float()
        return (self.gaps(targets.places) / sigma).square_().mul_(-0.5).clamp_(min=-30).exp_()


def targets_of(marks: ObjectMarks, sizes: np.ndarray, of_class: np.ndarray, patch: float) -> Targets:
    """Sort the objects into small, usual and large ones, and into folds of objects that lie together."""
    is_odd = abs(np.log(sizes.max(1) / of_class.max(1))) > np.log(_OTHER_THAN_ITS_CLASS)
    across = (widths(np.where(is_odd[:, None], sizes, of_class)) / patch).clip(min=_NARROWEST)
    ratios = np.log(across / np.median(across)) / np.log(_OTHER_SIZE)
    groups = np.unique(np.trunc(ratios).clip(-1, 1), return_inverse=True)[1]
    across = np.array([np.median(across[groups == group]) for group in range(groups.max() + 1)])[groups]
    images = np.repeat(np.arange(len(marks.images)), [len(image.x) for image in marks.images])
    places = np.concatenate([in_patches(image, patch, np.c_[image.x, image.y]) for image in marks.images])
    folds = np.lexsort((places[:, 0], images)).argsort() * min(FOLDS, len(images)) // len(images)
    return Targets(images, places, across, groups, all_labels(marks), sizes, folds)


def in_patches(image: MarkedImage, patch: float, pixels: object) -> np.ndarray:
    grid = Grid(image.raster, patch)
    return np.array(pixels, float).reshape(-1, 2) / (grid.across, grid.down)


def usable_turns(patches: Patches) -> tuple[int, ...]:
    """Return the numbers of quarter turns after which a window still fits the network."""
    fixed = patches.maps.fixed
    return (0, 2) if fixed and fixed[0] != fixed[1] else (0, 2, 1, 3)


def examples_of(
    patches: Patches,
    marks: ObjectMarks,
    targets: Targets,
    patch: float,
    turns: tuple[int, ...],
    describe: Callable[[Window, int], tuple[Tensor, Tensor]],
) -> list[Example]:
    """Return the windows that have marks, and then those with only background, as far as time allows.

    `describe` gives the vectors of a window after so many quarter turns, and which patches have data.
    """
    ranked = []
    for number, image in enumerate(marks.images):
        grid = Grid(image.raster, patch)
        regions, is_whole = patches.regions(grid), image.areas is not None and not image.areas
        areas = in_patches(image, patch, [(0, 0, *image.raster.size)] if is_whole else image.areas or [])
        starts, ends = areas[::2], areas[::2] + areas[1::2]
        clicks = np.vstack([targets.places[targets.images == number], in_patches(image, patch, image.misses)])
        for region, (low, high) in zip(regions, _own_parts(regions), strict=True):
            has_marks = ((clicks >= low - 1) & (clicks <= high + 1)).all(1).any()
            if has_marks or ((starts < high) & (ends > low)).all(1).any():
                ranked.append((not has_marks, number, Window(grid, region), (low, high), (starts, ends)))
    ranked = sorted(
        (ranked[row] for row in np.random.default_rng(0).permutation(len(ranked))), key=lambda r: r[0]
    )
    totals = np.cumsum([window.region.columns * window.region.rows for _, _, window, _, _ in ranked])
    ranked = ranked[: (totals <= _MOST_PATCHES).sum()]
    turns = turns[: max(1, _MOST_WITH_TURNS // totals[len(ranked) - 1])]
    examples = []
    for _, number, window, own, bounds in ranked:
        left, top, columns, rows = window.region
        places = np.mgrid[left : left + columns, top : top + rows].T.reshape(-1, 2) + 0.5
        with marks_need(window.grid.raster.name):
            described = {turn: describe(window, turn) for turn in turns}
        is_own = torch.from_numpy(((places >= own[0]) & (places < own[1])).all(1)) & described[0][1].flatten()
        complete = ((places[:, None] >= bounds[0]) & (places[:, None] < bounds[1])).all(2).any(1)
        vectors = {turn: vectors for turn, (vectors, _) in described.items()}
        examples.append(
            Example(number, window, vectors, torch.tensor(places), is_own, torch.tensor(complete))
        )
    return examples


def _own_parts(regions: list[PatchRange]) -> np.ndarray:
    """Return (windows, 2, 2): where each window's own part starts and ends, halfway through each overlap."""
    boxes, parts = np.array(regions), np.empty((len(regions), 2, 2))
    for axis in (0, 1):
        (starts, at), side = np.unique(boxes[:, axis], return_inverse=True), boxes[0, axis + 2]
        cuts = np.r_[0, (starts[:-1] + side + starts[1:]) // 2, starts[-1] + side]
        parts[:, 0, axis], parts[:, 1, axis] = cuts[at], cuts[at + 1]
    return parts
