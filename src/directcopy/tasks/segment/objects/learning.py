"""From marked objects to a rule that finds all objects, in three steps.

1. Ridge regression learns a Gaussian bump at each object's middle. Small, usual and large objects each have a
   map of their own, and the peaks of those maps are the objects.
2. Each fifth of the marks is left out in turn. The peaks found there set the threshold and the confidence.
   If many high ones have no mark, their image was only partly marked, and they are not learned as background.
3. The patches at the objects' middles teach their classes and the shapes of their boxes.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import logsigmoid, one_hot

from directcopy.tasks.segment.fine import at_points
from directcopy.tasks.segment.objects.counter import ObjectRule
from directcopy.tasks.segment.objects.examples import FOLDS, Example, Targets
from directcopy.tasks.segment.objects.features import with_neighbours
from directcopy.tasks.segment.objects.peaks import Peaks, distinct, find_peaks, matches
from directcopy.vectors.arrays import gram

RIDGE, _CLASS_RIDGE = 1.0, 0.3
_UNKNOWN = 0.05  # the weight of unmarked patches, where no part of any image is complete
_AROUND = 0.5  # times its width: so far a lone click says that there is no other middle
_LOWEST = 0.15  # of the peaks that are looked at; a marked object's is about 1
_USUAL_THRESHOLD, _THRESHOLD_SPREAD = 0.58, 0.06  # times the usual left-out peak of a marked object
_ALIKE = 4  # the peaks of one image err alike, so those of this many images count half
_SLOPES = torch.tensor([6.0, 9, 13, 20])
_SUSPECT = 0.4  # times the usual peak
_UNMARKED_SHARE, _FEWEST_UNMARKED = 0.3, 3


class Check(NamedTuple):
    """How the marks fared when they were left out, and what looks like them but has no mark."""

    marked: int
    found: int
    extra: int
    unmarked: dict[int, Peaks]  # by image, for those that seem to be only partly marked


class _HeldOut(NamedTuple):
    peaks: Peaks
    images: np.ndarray
    is_marked: np.ndarray
    complete: np.ndarray


def learn(
    examples: Sequence[Example], targets: Targets, misses: Sequence[np.ndarray], classes: int
) -> tuple[ObjectRule, Check]:
    """Fit a rule. `misses` are each image's places with no object."""
    widths = np.array(
        [targets.widths[targets.groups == group][0] for group in range(targets.groups.max() + 1)]
    )
    features = [
        torch.stack([with_neighbours(map_.float(), turns).flatten(0, 1) for turns, map_ in e.vectors.items()])
        for e in examples
    ]
    middles, held = _fit_middles(examples, features, targets, misses, widths)
    if unmarked := _unmarked(held):
        examples = [_without_suspects(e, held, widths) if e.image in unmarked else e for e in examples]
        middles, held = _fit_middles(examples, features, targets, misses, widths)
        held = held._replace(complete=held.complete & ~np.isin(held.images, list(unmarked)))
    threshold, slope = _calibrate(held)
    counted, is_marked = held.peaks.scores >= threshold, held.is_marked
    found, extra = int((counted & is_marked).sum()), int((counted & held.complete & ~is_marked).sum())
    check = Check(sum(int(_own(e, e.near(targets).places).sum()) for e in examples), found, extra, unmarked)
    details = _fit_details(examples, features, targets, classes)
    return ObjectRule(middles, *details, *map(torch.tensor, (widths, threshold, slope))), check


def _fit_middles(
    examples: Sequence[Example],
    features: Sequence[Tensor],
    targets: Targets,
    misses: Sequence[np.ndarray],
    widths: np.ndarray,
) -> tuple[Tensor, _HeldOut]:
    """Return the weights whose maps are about 1 at a marked object, and the peaks of the left-out folds."""
    (turns, _, size), groups = features[0].shape, len(widths)
    unknown = 0 if any((e.complete & e.own).any() for e in examples) else _UNKNOWN
    grams, sums, folds = torch.zeros(FOLDS, size, size), torch.zeros(FOLDS, size, groups), []
    for at, (example, x) in enumerate(zip(examples, features, strict=True)):
        near, y = example.near(targets), torch.zeros(x.shape[1], groups)
        y.scatter_reduce_(1, torch.tensor(near.groups).expand(len(y), -1), example.bumps(near), "amax")
        gaps = example.gaps(near.places)
        is_missed = (example.gaps(misses[example.image]) < _AROUND * np.median(targets.widths)).any(1)
        known = example.complete | is_missed | (gaps < torch.tensor(_AROUND * near.widths)).any(1)
        roots = (torch.where(known, 1.0, unknown) * example.own).sqrt()[:, None]
        fold = (
            torch.tensor(near.folds)[gaps.argmin(1)] if len(near.folds) else torch.full([len(y)], at % FOLDS)
        )
        for each in fold.unique():
            rows = (fold == each) & (roots[:, 0] > 0)
            some = (x[:, rows] * roots[rows]).flatten(0, 1)
            grams[each] += gram(some.T)
            sums[each] += some.T @ (y * roots)[rows].repeat(turns, 1)
        folds.append(fold)
    if len(targets.folds) > 1:
        grams, sums = (torch.cat([part.sum(0) - part, part.sum(0)[None]]) for part in (grams, sums))
    else:  # nothing can be left out
        grams, sums = (part.sum(0).expand(FOLDS + 1, -1, -1) for part in (grams, sums))
    weights = torch.cholesky_solve(sums, torch.linalg.cholesky(grams + RIDGE * turns**0.5 * torch.eye(size)))
    weights /= _levels(examples, [x[0] @ weights[-1] for x in features], targets, groups)
    maps = [(x[0] @ weights)[fold, torch.arange(len(fold))] for x, fold in zip(features, folds, strict=True)]
    return weights[-1], _held_out(examples, maps, targets, widths)


def _as_maps(example: Example, scores: Tensor) -> Tensor:
    return scores.T.unflatten(1, (example.window.region.rows, -1))


def _patch_at(example: Example, places: np.ndarray) -> np.ndarray:
    left, top, columns, rows = example.window.region
    return (places - (left, top)).astype(int).clip(0, (columns - 1, rows - 1)) @ (1, columns)  # type: ignore[no-any-return]


def _own(example: Example, places: np.ndarray) -> np.ndarray:
    start, size = np.reshape(example.window.region, (2, 2))
    return ((places >= start) & (places < start + size)).all(1) & example.own.numpy()[
        _patch_at(example, places)
    ]  # type: ignore[no-any-return]


def _levels(examples: Sequence[Example], scores: Sequence[Tensor], targets: Targets, groups: int) -> Tensor:
    """Return each group's mean score at the middles of its objects, which is low for a rare group."""
    totals, counts = torch.zeros(groups), torch.zeros(groups)
    for example, score in zip(examples, scores, strict=True):
        near = example.near(targets)
        near = near.select(_own(example, near.places))
        start, size = np.reshape(example.window.region, (2, 2))
        members = one_hot(torch.tensor(near.groups), groups)
        totals += (
            at_points(_as_maps(example, score), *torch.tensor((near.places - start) / size).float().T)
            * members
        ).sum(0)
        counts += members.sum(0)
    return torch.where(totals > 0, totals / counts, torch.inf)


def _held_out(
    examples: Sequence[Example], scores: Sequence[Tensor], targets: Targets, widths: np.ndarray
) -> _HeldOut:
    parts = []
    for example, score in zip(examples, scores, strict=True):
        peaks, near = find_peaks(_as_maps(example, score), _LOWEST), example.near(targets)
        peaks = peaks._replace(places=peaks.places + example.window.region[:2])
        peaks = peaks.select(distinct(peaks, widths))
        is_marked = matches(peaks, near.places, np.maximum(near.widths, np.median(targets.widths)) / 2) >= 0
        complete = example.complete.numpy()[_patch_at(example, peaks.places)]
        columns = *peaks, np.full(len(complete), example.image), is_marked, complete
        parts.append([column[_own(example, peaks.places)] for column in columns])
    places, heights, groups, *others = map(np.concatenate, zip(*parts, strict=True))
    return _HeldOut(Peaks(places, heights, groups), *others)


def _usual_peak(held: _HeldOut) -> float:
    return float(np.median(held.peaks.scores[held.is_marked])) if held.is_marked.any() else 1


def _unmarked(held: _HeldOut) -> dict[int, Peaks]:
    """Return the high peaks without a mark, for each image in which, or in all of which, they are many."""
    high = held.complete & (held.peaks.scores >= _usual_peak(held))
    stray = high & ~held.is_marked

    def are_many(among: np.ndarray) -> bool:
        return bool((stray & among).sum() >= max(_FEWEST_UNMARKED, _UNMARKED_SHARE * (high & among).sum()))

    own = {image: held.images == image for image in np.unique(held.images[stray]).tolist()}
    # With few objects to an image, no single one may show it.
    images = [image for image in own if are_many(own[image])]
    if are_many(~np.isin(held.images, images)):
        images = list(own)
    return {image: held.peaks.select(stray & own[image]) for image in images}


def _without_suspects(example: Example, held: _HeldOut, widths: np.ndarray) -> Example:
    """Return an example in which nothing that looks somewhat like an object counts as background."""
    suspects = held.peaks.select(
        (held.images == example.image) & (held.peaks.scores >= _SUSPECT * _usual_peak(held))
    )
    is_near = example.gaps(suspects.places) < torch.tensor(_AROUND * widths[suspects.groups])
    return example._replace(complete=example.complete & ~is_near.any(1))


def _calibrate(held: _HeldOut) -> tuple[float, float]:
    """Return the posterior means of the threshold and the slope, in a logistic curve of a peak's height."""
    usual, thresholds = _usual_peak(held), torch.linspace(0.3, 1.3, 51)
    heights = torch.tensor(held.peaks.scores[held.complete] / usual).float()
    signs = torch.tensor(held.is_marked[held.complete]) * 2 - 1
    logits = _SLOPES[:, None, None] * (heights - thresholds[:, None]) * signs
    chances = logsigmoid(logits).exp().add(0.01).log().sum(2)  # a person, too, overlooks some
    chances *= (images := len(np.unique(held.images))) / (images + _ALIKE)
    chances -= ((thresholds - _USUAL_THRESHOLD) / _THRESHOLD_SPREAD) ** 2 / 2
    chances = chances.flatten().softmax(0).view_as(chances)
    return float(chances.sum(0) @ thresholds) * usual, float(chances.sum(1) @ _SLOPES) / usual


def _fit_details(
    examples: Sequence[Example], features: Sequence[Tensor], targets: Targets, classes: int
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the weights for the classes and for the shapes, and each group's and class's usual size."""
    sizes = np.zeros((targets.groups.max() + 1, classes, 2))
    for group, of_group in enumerate(sizes):
        members = targets.select(targets.groups == group)
        for label in set(members.labels.tolist()) - {-1}:
            of_group[label] = np.median(members.sizes[members.labels == label], 0)
        if not of_group.any():  # none of its objects has a class
            of_group[:] = np.median(members.sizes, 0)
    parts = []
    for example, x in zip(examples, features, strict=True):
        if len((near := example.near(targets)).labels):
            weights, nearest = example.bumps(near).max(1)
            rows = (weights > 0.3) & example.own & torch.tensor(near.labels >= 0)[nearest]
            owners = near.select(nearest[rows].numpy())
            shapes = np.log(owners.sizes / sizes[owners.groups, owners.labels])
            columns = weights[rows], torch.tensor(owners.labels), torch.tensor(shapes).float()
            parts += [(turned[rows], *columns) for turned in x]
            if len(x) > 2:  # after the third and the fourth turn, a width is a height
                parts[-len(x) + 2 :] = [(*part[:3], part[3].flip(1)) for part in parts[-len(x) + 2 :]]
    x, weights, labels, shapes = map(torch.cat, zip(*parts, strict=True))
    counts = torch.zeros(classes).index_add_(0, labels, weights)
    roots = (weights * (counts.mean() / counts[labels]).sqrt()).sqrt()[:, None]
    y = torch.cat([one_hot(labels, classes) - 1 / classes, shapes], 1) * roots
    x, ridge = x * roots, _CLASS_RIDGE * len(features[0]) * torch.eye(x.shape[1])
    solved = torch.linalg.solve(gram(x.T) + ridge, x.T @ y)
    return solved[:, :-2], solved[:, -2:], torch.tensor(sizes).float()
