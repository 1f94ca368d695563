"""Ridge regression from a cheap network's features to the teacher's probabilities.

Ridge regression can tell exactly what it would have said of an image that was left out. Those answers choose
the network and the settings, give the agreement, and set the confidence. The saved classifier also keeps
them, so that an audit of the images that it learned from judges it as if they were new.
"""

import copy
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import avg_pool1d, binary_cross_entropy, normalize, pad

from directcopy.encoder.encoder import Encoder
from directcopy.encoder.networks.depths import Joined
from directcopy.encoder.networks.student import HASHED, Student
from directcopy.method.ridge import fit_kernel, fit_ridge
from directcopy.tasks.classify.confidence import Trust
from directcopy.tasks.classify.distilling.candidates import Candidate
from directcopy.tasks.classify.distilling.lesson import Fold, Lesson
from directcopy.tasks.classify.distilling.turning import turned_views
from directcopy.tasks.classify.fitting import INTERCEPT, Weights
from directcopy.tasks.classify.head import Head
from directcopy.tasks.classify.memory import Memory
from directcopy.tasks.classify.novelty import USUAL, fit_novelty_detector, novel_images
from directcopy.vectors.anchor_graph import AnchorGraph, AnchorIndex, FeatureBlock, locate
from directcopy.vectors.arrays import gram, seeded_rows

RIDGES = (0.2, 0.05, 0.6)  # the usual one first
OWN_SHARES = (0.0, 0.3, 0.7)  # of the features' length, for a network that the teacher trained
POINTS_PER_HALVING = 0.3  # of agreement, which half the time is worth
_POINTS_FOR_VIEWS = 1.0  # that they may lose, since they also unlearn some of the teacher's mistakes
# The student sees a little that the teacher does not, so its own probabilities count too, to this power.
# Without that its confidence is 3 points too low.
_OWN_OPINION = 0.2
_MOST_FOR_CHOOSING, _MOST_ANCHORS, _FEWEST_CHECKED = 1000, 2000, 200  # images
# The doubt lies in the lead of the best score, or else in its height. One start does not find both.
_TRUST_STARTS = torch.tensor([[2.0, 3, 0, 2], [3, 3, 8, -1]])
_FAINT = 2**-8  # scores are scaled by this in a vector, so that they do not bear on `unknown`


class Trial(NamedTuple):
    """A candidate with its settings, and its agreement in percent on the images that chose those."""

    candidate: Candidate
    own_share: float
    ridge: float
    agreement: float

    @property
    def worth(self) -> float:
        own_cost = self.candidate.own_cost * bool(self.own_share)
        return self.agreement - POINTS_PER_HALVING * math.log2(self.candidate.cost + own_cost)


class Learnt(NamedTuple):
    encoder: Encoder
    head: Head
    # For the images that were checked, each left out in turn: the teacher's class and the student's.
    taught: np.ndarray
    copied: np.ndarray


def best_trial(candidate: Candidate, lesson: Lesson) -> Trial:
    """Choose the share of the teacher's network, and then the penalty."""
    rows = seeded_rows(len(lesson.images), _MOST_FOR_CHOOSING)
    images = lesson.embedded(candidate.encoder, f"Trying {candidate.name}", rows)
    features, problem = torch.from_numpy(images.vectors), lesson.problem(rows)
    blocks = features.tensor_split([features.shape[1] - candidate.own_width], 1)
    kernels = [gram((block - block.mean(0)) * _scale(block)) for block in blocks if block.shape[1]]

    def trial(own_share: float, ridge: float) -> Trial:
        kernel = torch.lerp(kernels[0], kernels[-1], own_share).double()
        lengths = kernel.diagonal().sqrt().clamp(min=1e-6)
        held_out = fit_kernel(kernel / lengths.outer(lengths) + INTERCEPT**2, problem, ridge).held_out
        return Trial(candidate, own_share, ridge, _agreement(held_out, lesson.guesses[rows]))

    first = best([trial(share, RIDGES[0]) for share in (OWN_SHARES if candidate.own_width else (0,))])
    return best([first, *(trial(first.own_share, ridge) for ridge in RIDGES[1:])])


def best(trials: Sequence[Trial]) -> Trial:
    return max(trials, key=lambda trial: trial.worth)


def _scale(features: Tensor) -> Tensor:
    """Return factors that give the columns one spread, and the rows a length of about 1.

    A column that hardly varies is mostly noise. So a little of its neighbours' spread is added to its own.
    """
    spread = features.std(0)
    around = avg_pool1d(spread[None], 65, 1, 32, count_include_pad=False)[0]
    scale = 1 / (spread + 0.1 * around + 1e-3 * spread.mean()).clamp(min=1e-12)
    return scale / (spread * scale).norm().clamp(min=1e-12)


def learn(trial: Trial, lesson: Lesson, folds: Sequence[Fold]) -> Learnt:
    """Fit to all the images, and return the classifier."""
    images = lesson.embedded(trial.candidate.encoder, "Learning")
    student, vectors, scores, bias = _student(trial, lesson, torch.from_numpy(images.vectors), folds)
    held_out = scores.split(classes := len(bias), 1)
    anchored = seeded_rows(len(vectors), _MOST_ANCHORS)
    index = AnchorIndex(0, torch.zeros(vectors.shape[1]), None, normalize(vectors[anchored]))
    places = locate([index], vectors)
    graph = AnchorGraph([FeatureBlock(index, index.anchors, places[0])], anchored, len(vectors))
    familiar = anchored[~lesson.unknown[anchored]]
    detector = fit_novelty_detector(graph, familiar if len(familiar) else anchored, lesson.groups)
    unknown_rate = max(1 - USUAL, float(novel_images(detector, places).mean()))

    scale, trust = fit_trust(held_out[0], lesson.chances)
    opinion = trust.probabilities(scale * held_out[0]) ** _OWN_OPINION
    scale, trust = fit_trust(held_out[0], normalize(lesson.chances * opinion, p=1))
    own = torch.cat([torch.zeros(HASHED, classes), torch.eye(classes) * scale / _FAINT])
    weights = Weights([own], [torch.zeros(len(anchored), classes)], scale * bias, trust)
    order = np.concatenate([anchored, np.setdiff1d(np.arange(len(vectors)), anchored)])
    memory = _memory(
        lesson, images.digests, [trust.probabilities(scale * each) for each in held_out], folds, order
    )
    teacher, model = lesson.teacher, trial.candidate.encoder
    head = Head(
        teacher.classes, [index], weights, detector, memory, teacher.input, unknown_rate, distilled=True
    )

    name, spec = student.features.name, model.spec
    encoder = Encoder(
        student, name, spec.size, spec.format, spec.mean, spec.std, pretrained=True, precision="auto"
    )
    encoder.reading = lesson.images.reading.of_all_files().remembered()
    # Images with labels are easier to agree on than new ones, so they count only if the others are too few.
    checked = ~lesson.is_labelled | ((~lesson.is_labelled).sum() < _FEWEST_CHECKED)
    copied = held_out[0].argmax(1).numpy()
    return Learnt(encoder.eval().to(model.device), head, lesson.guesses[checked], copied[checked])


def _student(
    trial: Trial, lesson: Lesson, features: Tensor, folds: Sequence[Fold]
) -> tuple[Student, Tensor, Tensor, Tensor]:
    """Return the network, its vectors, the left-out scores with the columns of the `folds`, and the bias."""
    joined = trial.candidate.encoder.backbone
    assert isinstance(joined, Joined)
    blocks = features.tensor_split([features.shape[1] - trial.candidate.own_width], 1)
    shares = [1 - trial.own_share, trial.own_share] if trial.own_share else [1]
    scale = torch.cat([_scale(block) * share**0.5 for block, share in zip(blocks, shares, strict=False)])
    (count, classes), width = lesson.chances.shape, len(scale)
    student = Student(copy.deepcopy(Joined(joined.parts[: len(shares)])).cpu(), width, classes)
    features, general = features[:, :width], trial.candidate.general
    student.signs[general] = torch.from_numpy(np.random.default_rng(0).choice([-1, 1], width))[general]
    student.mean, student.scale, student.centre = features.mean(0), scale, student.hashed(features).mean(0)

    def fit(rows: np.ndarray, *parts: Tensor) -> tuple[float, Tensor, Tensor]:
        x = torch.cat([pad(student.standardised(part[:, :width]), (0, 1), value=INTERCEPT) for part in parts])
        ridge = trial.ridge * (len(rows) / count) ** 0.75
        weight, held_out, _ = fit_ridge(x, lesson.problem(rows, folds), ridge)
        return _agreement(held_out[:count, :classes], lesson.guesses), weight[:, :classes], held_out[:count]

    agreement, weight, held_out = fit(np.arange(count), features)
    if turned := turned_views(trial.candidate.encoder, lesson):
        with_views = fit(np.concatenate([np.arange(count), turned.rows]), features, turned.features)
        if with_views[0] >= agreement - _POINTS_FOR_VIEWS:
            _, weight, held_out = with_views
    student.weight = _FAINT * weight[:-1]
    return student, student.shortened(features), held_out.float(), INTERCEPT * weight[-1]


def _agreement(scores: Tensor, guesses: np.ndarray) -> float:
    return 100 * float(np.mean(scores.argmax(1).numpy() == guesses))


def fit_trust(scores: Tensor, chances: Tensor) -> tuple[float, Trust]:
    """Return the scale of the logits and the trust in them, given left-out `scores`.

    A guess is right as often as the teacher's `chances` say of its class. The confidence is fitted to
    that, and not to the agreement, which would count the teacher's mistakes as right.
    """
    guesses = scores.argmax(1, keepdim=True)

    def settings(values: Tensor) -> tuple[Tensor, Trust]:
        scale = values[0].clamp(-2, 5).exp()
        return scale, Trust(values[1].sigmoid(), values[2] / scale, values[3])

    def fitted(start: Tensor) -> tuple[float, Tensor]:
        values = start.clone().requires_grad_()
        optimiser = torch.optim.LBFGS([values], max_iter=30, line_search_fn="strong_wolfe")

        def loss() -> Tensor:
            optimiser.zero_grad()
            scale, trust = settings(values)
            own = trust.probabilities(scale * scores).clamp(1e-6, 1 - 1e-6)
            total = binary_cross_entropy(own.gather(1, guesses), chances.gather(1, guesses).clamp(0, 1))
            total = total - 0.05 * (chances * own.log()).sum(1).mean()  # the other classes count a little
            total = total + 0.003 * (values - start).square().sum() / len(scores)
            total.backward()
            return total

        with torch.enable_grad():
            optimiser.step(loss)
            return float(loss().detach()), values.detach()

    scale, trust = settings(min(map(fitted, _TRUST_STARTS), key=lambda fit: fit[0])[1])
    return float(scale), trust


def _memory(
    lesson: Lesson, digests: np.ndarray, held_out: Sequence[Tensor], folds: Sequence[Fold], order: np.ndarray
) -> Memory:
    """Keep what the student says of each image without its answer or its label. The anchors come first."""
    confidence, guesses = held_out[0].max(1)
    guesses[lesson.is_labelled] = -1
    for fold, chances in zip(folds, held_out[1:], strict=True):
        confidence[fold.rows], guesses[fold.rows] = chances[fold.rows].max(1)
    fields = (digests.view(np.int64), lesson.groups, lesson.chances.argmax(1), guesses, confidence)
    return Memory._make(
        [*(torch.as_tensor(field)[order] for field in fields), torch.zeros(0), torch.zeros(0)]
    )
