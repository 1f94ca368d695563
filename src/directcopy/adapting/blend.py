"""An adapted encoder's vector: the frozen model's own output, beside the adapter's.

    [ √(1 − w) · frozen | √w · adapted ]          each block centred, and as long as the other on average

The inner product of two vectors is then (1 − w) · frozen + w · adapted, and w is called the blend. What
the adapter drops is still in the frozen block, which makes one strong adapter safe on any images.
"""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from directcopy.encoder.file import linear_layer
from directcopy.method.ridge import class_problem, fit_kernel

USUAL_BLEND = 0.5
LENGTH = 3  # of a whole vector. At 1, scikit-learn's usual penalties hold its classifiers back too much
BLENDS = (0.1, 0.25, 0.5, 0.75, 0.9)  # never 0 or 1: a classifier must find both blocks


def blended(adapted: Tensor, sample: Tensor, frozen_dim: int, blend: float) -> nn.Linear:
    """Return one layer for both blocks, given the adapter's matrix and a `sample` of the features."""
    mean, frozen = sample.mean(0), torch.eye(frozen_dim, sample.shape[1])

    def scaled(weight: Tensor, share: float) -> Tensor:
        squared_length = ((sample - mean) @ weight.T).square().sum(1).mean()
        return LENGTH * weight * (share / squared_length).sqrt().nan_to_num(posinf=0)

    weight = torch.cat([scaled(frozen, 1 - blend), scaled(adapted, blend)])
    return linear_layer(weight, -weight @ mean)


def cross_validated(vectors: Tensor, labels: np.ndarray) -> np.ndarray:
    """Return, for each image, whether ridge regression on the other labels gets it right."""
    x, y = normalize(vectors.double()), torch.from_numpy(np.unique(labels, return_inverse=True)[1])
    held_out = fit_kernel(x @ x.T, class_problem(y), ridge=1).held_out
    return (held_out.argmax(1) == y).float().numpy()


def clear_winner(scores: list[np.ndarray], usual: int) -> int:
    """Return the `usual` choice, unless another beats it, image by image, by more than the standard error."""
    gains = np.stack(scores) - scores[usual]
    leads = gains.mean(1) - gains.std(1) / gains.shape[1] ** 0.5
    return int(leads.argmax()) if leads.max() > 0 else usual
