"""How unusual each image is: its distance from its nearest neighbours, or from a set of normal images."""

import numpy as np
import torch
from torch import Tensor

from directcopy.vectors.arrays import Rows, map_rows, seeded_rows
from directcopy.vectors.gaussian import conformal_quantile, cross_fit_gaussian, fit_gaussian
from directcopy.vectors.neighbours import Nearest, nearest_others

NEIGHBOURS = 5
FEWEST = 10
_CHECKED = 200
_MOST_NORMAL, _FOLDS, _QUANTILE = 3000, 10, 0.95
_SHRINKAGE = 0.1


def outlier_scores(vectors: Rows, neighbours: Nearest | None = None) -> np.ndarray:
    """Return each image's distance from its `neighbours`, as a multiple of the median image's."""
    distance = _distance(neighbours or nearest_others(vectors, NEIGHBOURS))
    typical = max(float(np.median(distance)), 1e-6)
    # A long search may miss neighbours, so the images that would top the list get an exact one.
    suspects = np.argsort(-distance, kind="stable")[:_CHECKED]
    distance[suspects] = _distance(nearest_others(vectors, NEIGHBOURS, suspects))
    return distance / typical


def _distance(neighbours: Nearest) -> np.ndarray:
    return np.sqrt((1 - neighbours.similarity).clip(min=0)).mean(1)  # type: ignore[no-any-return]


def against_normal(
    vectors: Rows, digests: np.ndarray, normal: Rows, normal_digests: np.ndarray
) -> tuple[np.ndarray, float]:
    """Return scores, in multiples of the median normal image's, and the limit for 95% of normal images.

    The distance is Mahalanobis's: a fault shows in a direction in which normal images hardly differ. Each
    normal image is scored by a fit that left it out, as a new one would be.
    """
    rows = np.random.default_rng(0).permutation(seeded_rows(len(normal), _MOST_NORMAL))
    good, folds = torch.as_tensor(normal[rows]), np.arange(len(rows)) % _FOLDS
    held_out = cross_fit_gaussian(good, folds, _added_variance)[1].sqrt()
    gaussian = fit_gaussian(
        good[np.flatnonzero(folds)], _added_variance
    )  # to as many images as each of those fits
    scores = map_rows(lambda x: [gaussian.squared_distances(x).sqrt()], vectors)[0].numpy()
    by_digest = dict(zip(normal_digests[rows].tolist(), held_out.tolist(), strict=True))
    known = np.isin(digests, normal_digests[rows])
    scores[known] = [by_digest[digest] for digest in digests[known].tolist()]
    typical = max(float(held_out.median()), 1e-12)
    return scores / typical, round(float(conformal_quantile(held_out, _QUANTILE)) / typical, 4)


def _added_variance(variances: Tensor) -> Tensor:
    """Return a share of each column's own variance, since the columns may differ much in scale."""
    scales = (variances.sqrt() + 0.1 * variances.sqrt().mean()).square().clamp(min=1e-24)
    return _SHRINKAGE * (variances / scales).mean() * scales
