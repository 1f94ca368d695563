"""How unusual each image is: its distance from its nearest neighbours, or from a set of normal images."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from directcopy.vectors.arrays import Rows, blocks, seeded_rows
from directcopy.vectors.neighbours import Nearest, nearest_others

NEIGHBOURS = 5
FEWEST = 10
_CHECKED = 200
_MOST_NORMAL, _FOLDS, _QUANTILE = 3000, 10, 0.95
_AXES, _SHRINKAGE = 256, 0.1


def outlier_scores(vectors: Rows, found: Nearest | None = None) -> np.ndarray:
    """As a multiple of the median image's distance. `found` is `nearest_others`, if it is at hand."""
    distance = _distance(found or nearest_others(vectors, NEIGHBOURS))
    typical = max(float(np.median(distance)), 1e-6)
    # A long search may miss neighbours, so the images that would top the list get an exact one.
    suspects = np.argsort(-distance, kind="stable")[:_CHECKED]
    distance[suspects] = _distance(nearest_others(vectors, NEIGHBOURS, suspects))
    return distance / typical


def _distance(found: Nearest) -> np.ndarray:
    return np.sqrt((1 - found.similarity).clip(min=0)).mean(1)  # type: ignore[no-any-return]


def against_normal(
    vectors: Rows, digests: np.ndarray, normal: Rows, normal_digests: np.ndarray
) -> tuple[np.ndarray, float]:
    """Scores, as a multiple of the median normal image's, and the one that 95% of normal images stay under.

    The distance is Mahalanobis's: a fault shows in a direction in which normal images hardly differ. Each
    normal image is scored by a fit that left it out, as a new one would be.
    """
    rows = np.random.default_rng(0).permutation(seeded_rows(len(normal), _MOST_NORMAL))
    good = torch.as_tensor(normal[rows])
    folds = torch.arange(len(good)) % _FOLDS
    fits = [_mahalanobis(good[folds != fold]) for fold in range(_FOLDS)]
    own = torch.empty(len(good))
    for fold, distance in enumerate(fits):
        own[folds == fold] = distance(good[folds == fold])
    scores = torch.cat([fits[0](block) for _, block in blocks(vectors)]).numpy()
    _, among, at = np.intersect1d(digests, normal_digests[rows], return_indices=True)
    known = np.isin(digests, digests[among])
    scores[known] = own.numpy()[at][np.searchsorted(digests[among], digests[known])]
    typical = max(float(own.median()), 1e-12)
    return scores / typical, round(float(own.quantile(_QUANTILE)) / typical, 4)


def _mahalanobis(good: Tensor) -> Callable[[Tensor], Tensor]:
    """Beyond the strongest axes, every direction counts as having only the variance that is added to all."""
    mean, scale = good.mean(0), good.std(0)
    scale = (scale + 0.1 * scale.mean()).clamp(min=1e-12)
    x = (good - mean) / scale
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        _, singular, axes = torch.svd_lowrank(x, min(_AXES, *x.shape), niter=1)
    floor = _SHRINKAGE * x.square().mean().clamp(min=1e-12)
    explained = 1 - floor / (singular.square() / len(x) + floor)

    def distance(vectors: Tensor) -> Tensor:
        x = (vectors - mean) / scale
        return (x.square().sum(1) - (x @ axes).square() @ explained).clamp(min=0).sqrt()

    return distance
