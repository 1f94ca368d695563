"""Letting leave-one-out scores choose: the scale in softmax(scale × scores), and any other setting."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

SCALES = torch.logspace(-4, 6, 31, base=2)
_USUAL_SCALE = 8
_VALUES_AT_ONCE = 2**21
EVIDENCE_WEIGHT = 0.5  # against a prior: left-out scores share most of their labels, so are not independent


class Calibration(NamedTuple):
    scale: float  # the inverse of a temperature
    evidence: float  # the logarithm of the chance of the labels, given their scores


def scale_prior(usual: float) -> Tensor:
    """Return the log-chance of each of the `SCALES`. One time in ten, the scores mean nothing."""
    near_usual = torch.exp(-((SCALES / usual).log() ** 2) / (2 * 0.6**2))
    return (0.9 * near_usual / near_usual.sum() + 0.1 / len(SCALES)).log()


def log_chances(scores: Tensor, labels: Tensor) -> Tensor:
    """Return the logarithm of the chance that each scale gives to each label, as (scales, labels)."""
    blocks = (scores := scores.float()).split(max(1, _VALUES_AT_ONCE // (len(SCALES) * scores.shape[1])))
    totals = torch.cat([(SCALES[:, None, None] * block).logsumexp(2) for block in blocks], 1)
    return SCALES[:, None] * scores.gather(1, labels[:, None]).T - totals


def calibrate(scores: Tensor, labels: Tensor) -> Calibration:
    """Return the mean scale, where each counts by its prior and by the chance that it gives to the labels."""
    chances = scale_prior(_USUAL_SCALE) + log_chances(scores, labels).sum(1)
    return Calibration(float((chances.softmax(0) @ SCALES.log()).exp()), float(chances.logsumexp(0)))


def posterior_mean(
    prior: dict[float, float], evidence: Callable[[float], float], geometric: bool = False
) -> float:
    """Return the mean of a setting's values, weighed by their `prior` chances and by their `evidence`."""
    logs = [EVIDENCE_WEIGHT * evidence(value) + np.log(chance) for value, chance in prior.items()]
    chances, values = torch.tensor(logs).softmax(0).numpy(), np.array(list(prior))
    mean = np.exp(chances @ np.log(values)) if geometric else chances @ values
    return float(np.clip(mean, values.min(), values.max()))
