"""An encoder's features for cached images."""

from collections.abc import Iterator
from contextlib import nullcontext

import numpy as np
import torch

from directcopy import progress
from directcopy.artifacts.encoder import Encoder, batch_size, encode
from directcopy.nn.winograd import fast_convolutions
from directcopy.runtime.device import autocast, pick_precision


def feature_batches(
    encoder: Encoder, images: np.ndarray, description: str = "Embedding", fast: bool = False
) -> Iterator[np.ndarray]:
    """float32 (n, dim) for one batch after another of uint8 `images` (N, size, size, C).

    `fast` uses the device's fastest arithmetic, which is good for statistics but not for stored vectors.
    """
    device, size = encoder.mean.device, batch_size(encoder)
    precision = pick_precision(device) if fast else torch.float32
    with progress.task(description, len(images)) as task:
        for at in range(0, len(images), size):
            convolutions = fast_convolutions(device, precision) if fast else nullcontext()
            with autocast(device, precision), convolutions:
                batch = encode(encoder, images[at : at + size])
            yield batch
            task.advance(len(batch))


def features(
    encoder: Encoder, images: np.ndarray, description: str = "Embedding", fast: bool = False
) -> np.ndarray:
    """All of `feature_batches` in one array."""
    result, at = np.empty((len(images), encoder.dim), np.float32), 0
    for batch in feature_batches(encoder, images, description, fast):
        result[at : at + len(batch)] = batch
        at += len(batch)
    return result
