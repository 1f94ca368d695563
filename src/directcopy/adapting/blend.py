"""An adapted encoder's vector: the frozen model's own output, the adapter's, and the trained networks'.

    [ √s₁ · frozen | √s₂ · adapted | √s₃ · upright | √s₄ · turned ]    each centred, of unit length on average

The inner product of two vectors is then the mean of the blocks' own, weighted by their shares s. What the
adapter drops is still in the frozen block, which makes one strong adapter safe on any images.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from directcopy.encoder.file import linear_layer
from directcopy.method.ridge import class_problem, fit_kernel

LENGTH = 3  # of a whole vector. At 1, scikit-learn's usual penalties hold its classifiers back too much
_NAMES = ("frozen", "adapted", "upright", "turned")
# Never 0 or 1: a classifier must find every block.
CHOICES = {"blend": (0.1, 0.25, 0.5, 0.75, 0.9), "upright": (0.05, 0.3, 0.6), "turned": (0.05, 0.3, 0.6)}


class Mixture(NamedTuple):
    """Each later block's share, against all the blocks before it. A block that is not there has 0."""

    blend: float
    upright: float = 0
    turned: float = 0

    @property
    def shares(self) -> list[float]:
        shares = [1.0]
        for share in self:
            shares = [*(earlier * (1 - share) for earlier in shares), share]
        return shares

    def __str__(self) -> str:
        return ", ".join(
            f"{share:.0%} {name}" for share, name in zip(self.shares, _NAMES, strict=True) if share
        )


USUAL = Mixture(0.5, 0.05, 0.05)


def blended(blocks: Sequence[Tensor], sample: Tensor, mixture: Mixture) -> nn.Linear:
    """Return one layer for all blocks, given the matrix of each and a `sample` of the features."""
    mean = sample.mean(0)

    def scaled(weight: Tensor, share: float) -> Tensor:
        squared_length = ((sample - mean) @ weight.T).square().sum(1).mean()
        return LENGTH * weight * (share / squared_length).sqrt().nan_to_num(posinf=0)

    weight = torch.cat([scaled(*each) for each in zip(blocks, mixture.shares, strict=False)])
    return linear_layer(weight, -weight @ mean)


def cross_validated(vectors: Tensor, labels: np.ndarray) -> np.ndarray:
    """Return, for each image, whether ridge regression on the other labels gets it right."""
    x, y = normalize(vectors.double()), torch.from_numpy(np.unique(labels, return_inverse=True)[1])
    held_out = fit_kernel(x @ x.T, class_problem(y), ridge=1).held_out
    return (held_out.argmax(1) == y).float().numpy()


def choose(
    usual: Mixture, are_right: Callable[[Mixture], np.ndarray]
) -> tuple[Mixture, dict[Mixture, float]]:
    """Return the mixture that the labels favour, and the accuracy in percent of all that were tried.

    A setting keeps its usual value unless another beats it, image by image, by more than the standard error.
    """
    chosen, hits = usual, dict[Mixture, np.ndarray]()
    for name, values in CHOICES.items():
        if getattr(usual, name):
            tried = [chosen._replace(**{name: value}) for value in values]
            hits |= {mixture: are_right(mixture).astype(float) for mixture in tried}
            gains = np.stack([hits[mixture] - hits[chosen] for mixture in tried])
            leads = gains.mean(1) - gains.std(1) / gains.shape[1] ** 0.5
            chosen = tried[leads.argmax()] if leads.max() > 0 else chosen
    return chosen, {mixture: round(100 * float(each.mean()), 1) for mixture, each in hits.items()}
