"""Places on a map, such that images with like vectors lie together."""

import numpy as np

from directcopy.vectors.arrays import Rows, directions, principal_axes, seeded_rows, unit
from directcopy.vectors.neighbours import nearest

FEWEST = 5
_MOST_LAID_OUT = 4000


def tsne(vectors: np.ndarray) -> np.ndarray:
    """Return (N, 2) places for (N, d) vectors, compared by cosine."""
    from sklearn.manifold import TSNE

    x = unit(vectors)
    x = x - x.mean(0)
    x = x @ principal_axes(x, 50)
    x = x / x.std().clamp(min=1e-300)
    return TSNE(perplexity=min(30, (len(x) - 1) / 3), max_iter=350, random_state=0).fit_transform(x.numpy())  # type: ignore[no-any-return]


def places(vectors: Rows) -> np.ndarray:
    """Place any number of rows: t-SNE places a sample, and the others go among their nearest in it."""
    points, rng = directions(vectors, 50).numpy(), np.random.default_rng(0)
    if len(points) < FEWEST or not points.any():
        return rng.random((len(points), 2), np.float32)
    rows = seeded_rows(len(points), _MOST_LAID_OUT)
    sample = tsne(points[rows])
    around = sample[nearest(points[rows], points, 3).rows]
    placed = np.median(around, axis=1) + rng.normal(size=(len(points), 2)) * 0.01 * sample.std()
    placed[rows] = sample
    return placed.astype(np.float32)  # type: ignore[no-any-return]
