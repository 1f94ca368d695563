"""What can be told of features without labels, and with them. Arrays in, numbers out."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from directcopy.analysis.ridge import Problem, fit_ridge

# docs/method.md lists the collections that these were read from.
FAMILIAR_AGREEMENT, FAMILIAR_SPREAD = 0.76, 0.60
ALIKE_AGREEMENT, ALIKE_SPREAD = 0.58, 0.38
SYMMETRIC_SHIFT = 0.006


def _centred(x: Tensor) -> Tensor:
    return normalize(x - x.mean(0))


def agreement(whole: Tensor, view: Tensor) -> float:
    """The mean cosine between an image's centred features and its view's."""
    return float((_centred(whole) * _centred(view)).sum(1).mean())


def spread(whole: Tensor) -> float:
    """1 − the mean cosine between two images. To a model, strange images all look much alike."""
    return 1 - float(normalize(whole).mean(0).square().sum())


def shift(whole: Tensor, mirrored: Tensor) -> float:
    """How far mirroring moves the collection's mean, beyond chance, as a share of its variance."""
    moves = mirrored - whole
    return float(
        (moves.mean(0).square().sum() - moves.var(0).sum() / len(moves)) / whole.var(0).sum().clamp(min=1e-12)
    )


def recognition(whole: Tensor, view: Tensor) -> np.ndarray:
    """For each view: 1 ÷ the rank of its own image among all. Features must both differ and agree."""
    cosines = _centred(view) @ _centred(whole).T
    return (1 / (cosines >= cosines.diagonal()[:, None] - 1e-6).sum(1)).numpy()


def cross_validated(vectors: Tensor, labels: np.ndarray) -> np.ndarray:
    """For each image: whether ridge regression on the other labels gets it right."""
    y = torch.from_numpy(np.unique(labels, return_inverse=True)[1])
    x = _centred(vectors)
    problem = Problem(torch.eye(int(y.max()) + 1).double()[y], torch.ones(len(y)).double())
    return (fit_ridge(x, problem, 1).held_out.argmax(1) == y).float().numpy()


def clear_winner(scores: list[np.ndarray], usual: int) -> int:
    """The `usual` choice stands unless another beats it, image by image, by more than the standard error."""
    gains = np.stack(scores) - scores[usual]
    leads = gains.mean(1) - gains.std(1) / gains.shape[1] ** 0.5
    return int(leads.argmax()) if leads.max() > 0 else usual
