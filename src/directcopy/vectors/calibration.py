"""Letting leave-one-out scores choose: the scale in softmax(scale × scores), and any other setting."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

_SCALES = torch.logspace(-4, 6, 31, base=2)
# Before any label is checked, the scores probably mean something. But one time in ten, they mean nothing.
_USUAL = torch.exp(-((_SCALES / 8).log() ** 2) / (2 * 0.6**2))
_PRIOR = (0.9 * _USUAL / _USUAL.sum() + 0.1 / len(_SCALES)).log()
_VALUES_AT_ONCE = 2**21
EVIDENCE_WEIGHT = 0.5  # against a prior: left-out scores share most of their labels, so are not independent


class Calibration(NamedTuple):
    scale: float  # the inverse of a temperature
    evidence: float  # the logarithm of the chance of the labels, given their scores


def calibrate(scores: Tensor, labels: Tensor) -> Calibration:
    """Return the mean scale, where each counts by its prior and by the chance that it gives to the labels."""
    scores = scores.float()
    chances = _PRIOR + _SCALES * scores.gather(1, labels[:, None]).sum()
    for some in scores.split(max(1, _VALUES_AT_ONCE // (len(_SCALES) * scores.shape[1]))):
        chances -= (_SCALES[:, None, None] * some).logsumexp(2).sum(1)
    return Calibration(float((chances.softmax(0) @ _SCALES.log()).exp()), float(chances.logsumexp(0)))


def posterior_mean(
    prior: dict[float, float], evidence: Callable[[float], float], geometric: bool = False
) -> float:
    """Return the mean of a setting's values, weighed by their `prior` chances and by their `evidence`."""
    logs = [EVIDENCE_WEIGHT * evidence(value) + np.log(chance) for value, chance in prior.items()]
    chances, values = torch.tensor(logs).softmax(0).numpy(), np.array(list(prior))
    mean = np.exp(chances @ np.log(values)) if geometric else chances @ values
    return float(np.clip(mean, values.min(), values.max()))
