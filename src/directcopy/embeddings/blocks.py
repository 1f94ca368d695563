"""The vectors of cached images, a few megabytes at a time."""

from collections.abc import Generator

import numpy as np

from directcopy import progress
from directcopy.artifacts.encoder import Encoder, batch_size, encode
from directcopy.data.mapped import release
from directcopy.errors import InputError

BLOCK_BYTES = 4_000_000


def vector_blocks(
    encoder: Encoder, images: np.ndarray, rows: np.ndarray
) -> Generator[np.ndarray, None, None]:
    """float32 (n, dim) for consecutive runs of `images[rows]`. Memory does not grow with their number."""
    batch = batch_size(encoder)
    block = batch * max(1, BLOCK_BYTES // (4 * encoder.dim * batch))
    with progress.task("Embedding", len(rows)) as task:
        for start in range(0, len(rows), block):
            chosen = rows[start : start + block]
            vectors = np.empty((len(chosen), encoder.dim), np.float32)
            for at in range(0, len(chosen), batch):
                vectors[at : at + batch] = encode(encoder, images[chosen[at : at + batch]])
                release(images)
                task.update(start + min(at + batch, len(chosen)))
            yield require_finite(vectors)


def require_finite(vectors: np.ndarray) -> np.ndarray:
    if not np.isfinite(vectors).all():
        raise InputError(
            "The encoder gives values that are not finite: its training diverged. "
            "Train again with a lower --lr."
        )
    return vectors
