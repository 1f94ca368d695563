"""Exact t-SNE (van der Maaten and Hinton 2008), for the few hundred points of a map.

Every `train` draws a map, and this takes less time than importing scikit-learn.
"""

import math

import numpy as np
import torch
from torch import Tensor

from directcopy.report.search import unit

_PERPLEXITY = 30
_STEPS, _EARLY_STEPS, _EXAGGERATION = 350, 100, 12


def tsne(vectors: np.ndarray) -> np.ndarray:
    """(N, 2) places for (N, d) vectors, compared by cosine. It starts from their principal axes."""
    x = unit(vectors).double()
    x = x - x.mean(0)
    gram = x @ x.T
    P = _affinities(gram.diagonal()[:, None] + gram.diagonal() - 2 * gram).float()
    values, axes = torch.linalg.eigh(gram)
    y = axes[:, -2:].flip(1) * values[-2:].flip(0).clamp(min=0).sqrt()
    y = (1e-4 * y / y[:, 0].std().clamp(min=1e-30)).float()
    velocity, gains = torch.zeros_like(y), torch.ones_like(y)
    for step in range(_STEPS):
        early = step < _EARLY_STEPS
        squares = y.square().sum(1)
        kernel = torch.addmm(squares + 1, y, y.T, alpha=-2).add_(squares[:, None]).reciprocal_()
        kernel.fill_diagonal_(0)
        strength = _EXAGGERATION if early else 1
        pull = torch.add(P, kernel, alpha=-1 / (strength * float(kernel.sum()))).mul_(kernel)
        gradient = 4 * strength * (pull.sum(1, keepdim=True) * y - pull @ y)
        gains = torch.where(gradient * velocity < 0, gains + 0.2, gains * 0.8).clamp(min=0.01)
        velocity = (0.5 if early else 0.8) * velocity - len(y) / (4 * strength) * gains * gradient
        y = y + velocity
    return y.numpy()


def _affinities(squared_distances: Tensor) -> Tensor:
    """The symmetric P. Each point's bandwidth is found by bisection, to give it the same perplexity."""
    count = len(squared_distances)
    wanted = math.log(max(1.5, min(_PERPLEXITY, (count - 1) / 3)))
    scaled = (
        (squared_distances / squared_distances.mean().clamp(min=1e-300)).float().fill_diagonal_(torch.inf)
    )
    log_precision, stride = torch.zeros(count, 1), 8.0
    for _ in range(14):
        chances = (scaled * -log_precision.exp()).softmax(1)
        too_wide = torch.special.entr(chances).sum(1, keepdim=True) > wanted
        log_precision += torch.where(too_wide, stride, -stride)
        stride /= 2
    return ((chances + chances.T) / (2 * count)).clamp(min=1e-12)
