"""Places on a map, such that images with like vectors lie together."""

import numpy as np

from directcopy.analysis.arrays import principal_axes, unit

FEWEST = 5


def tsne(vectors: np.ndarray) -> np.ndarray:
    """(N, 2) places for (N, d) vectors, compared by cosine."""
    from sklearn.manifold import TSNE

    x = unit(vectors)
    x = x - x.mean(0)
    x = x @ principal_axes(x, 50)
    x = x / x.std().clamp(min=1e-300)
    return TSNE(perplexity=min(30, (len(x) - 1) / 3), max_iter=350, random_state=0).fit_transform(x.numpy())  # type: ignore[no-any-return]
