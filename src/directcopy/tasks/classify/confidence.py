"""From ridge regression's scores to probabilities that hold with few labels, and with classes that have none.

    probabilities = trust · softmax(scale × scores) + (1 − trust) / classes
    trust         = (1 − lapse) · P(the image's class has a label | its top score)

The labels' leave-one-out scores choose the scale and the lapse: the share of guesses that are wrong however
sure they look. Few labels cannot rule out a lapse, so they never give near-certainty.

An image of a class with no label has a low top score. How low is seen by leaving each whole class out. Three
things tell how common such images are: how far the unlabelled images' top scores fall short of the labels',
how much further they lie from a label, and how many classes were seen only once (Good and Turing's estimate).

The constants were fitted to six collections, and benchmarks/saved.py checks them on four others.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from directcopy.vectors.arrays import gram
from directcopy.vectors.calibration import EVIDENCE_WEIGHT, SCALES, log_chances, scale_prior

_LAPSES = torch.tensor([0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.4])
_LAPSE_PRIOR = 0.25 * _LAPSES.log()
_USUAL_SCALE = 4.5  # times the logarithm of the number of classes
_SPREAD = 0.16  # the standard deviation of top scores
# Labelled classes' top scores usually exceed the others' by this gap, which counts as this many labels.
_USUAL_GAP, _GAP_LABELS = 0.18, 3
_MIDPOINT_SHIFT = 0.06  # images of other classes score a little higher than the labels that stand in for them
_GOOD_TURING = 0.7  # the weight of that estimate
_LEAST_COSINE_GAP, _FEWEST_PAIRED = 0.1, 4
_MOST_MISSING, _LEAST_TRUST = 0.9, 0.02
_NEARLY_EVEN = 0.003  # the untrusted share follows the scores this faintly, to keep the classes in order


class Trust(NamedTuple):
    """trust = `most` · sigmoid(`slope` × the top logit + `offset`)."""

    most: Tensor
    slope: Tensor
    offset: Tensor

    def probabilities(self, logits: Tensor) -> Tensor:
        trust = self.most * torch.sigmoid(self.slope * logits.amax(1, keepdim=True) + self.offset)
        trust = trust.clamp(min=_LEAST_TRUST)
        return trust * logits.softmax(1) + (1 - trust) * (_NEARLY_EVEN * logits).softmax(1)


def distant_share(points: Tensor, labels: Tensor, groups: Tensor, unlabelled: Tensor) -> float:
    """Estimate the share of the `unlabelled` points whose class has no label, by their nearest label.

    An image of a labelled class is as near to one as the labels are to each other. An image of another class
    is only as near as a label is to those of other classes.
    """
    cosines, is_apart = gram(points), groups[:, None] != groups
    is_paired = ((labels[:, None] == labels) & is_apart).any(1)
    if is_paired.sum() < _FEWEST_PAIRED or not len(unlabelled):
        return 0
    known = cosines.masked_fill_(~is_apart, -1).amax(1)[is_paired]
    foreign = cosines.masked_fill_(labels[:, None] == labels, -1).amax(1)
    shortfall = known.mean() - (unlabelled @ points.T).amax(1).mean() - known.std() / len(known) ** 0.5 / 2
    return float(shortfall.clamp(min=0) / (known.mean() - foreign.mean()).clamp(min=_LEAST_COSINE_GAP))


def fit_confidence(
    held_out: Tensor,
    labels: Tensor,
    foreign_top: float,
    unlabelled_tops: Tensor,
    seen_once: float,
    distant: float,
) -> tuple[float, Trust]:
    """Return the scale that turns scores into logits, and the trust in those.

    Args:
        held_out, labels: The leave-one-out scores of the labels that can be checked, and their classes.
        foreign_top: The mean top score of a label whose whole class is left out.
        unlabelled_tops: The top scores of some images without a label.
        seen_once: The share of the labels whose class was met only once, if they were drawn blind to class.
        distant: The `distant_share`.
    """
    classes, checked = held_out.shape[1], len(labels)
    lapses = _LAPSES[:, None, None]
    chances = (1 - lapses) * log_chances(held_out, labels).exp() + lapses / classes
    prior = _LAPSE_PRIOR[:, None] + scale_prior(_USUAL_SCALE * math.log(classes))
    posterior = (EVIDENCE_WEIGHT * chances.log().sum(2) + prior).flatten().softmax(0).view_as(prior)
    scale, lapse = float((posterior.sum(0) @ SCALES.log()).exp()), float(posterior.sum(1) @ _LAPSES)

    usual_top = foreign_top + _USUAL_GAP
    known_top = (float(held_out.amax(1).sum()) + _GAP_LABELS * usual_top) / (checked + _GAP_LABELS)
    gap, missing = max(0.0, known_top - foreign_top), 0.0
    if gap and len(unlabelled_tops):
        error = _USUAL_GAP / 2 * math.sqrt(1 / (checked + 1) + 1 / len(unlabelled_tops))
        missing = max(0.0, known_top - float(unlabelled_tops.mean()) - error) * gap / (gap**2 + 0.02**2)
    missing = 1 - (1 - min(max(missing, distant), 1)) * (1 - _GOOD_TURING * seen_once)
    missing = min(max(missing, 1e-4), _MOST_MISSING)

    # The log-odds of two Gaussians with one spread.
    slope, midpoint = gap / _SPREAD**2, (known_top + foreign_top) / 2 + _MIDPOINT_SHIFT
    offset = math.log((1 - missing) / missing) - slope * midpoint
    return scale, Trust(*map(torch.tensor, (1 - lapse, slope / scale, offset)))
