"""All the probes on one encoder's features. Their settings are chosen without the test images."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from directcopy.evaluate.few_labels import few_label_accuracy
from directcopy.evaluate.knn import NEIGHBOURS, knn_predict
from directcopy.evaluate.linear import PENALTIES, LinearProbe
from directcopy.evaluate.splits import Split

_ROUGH = 2e-4  # the change of the loss at which a fit is good enough to choose a penalty by


class Scores(NamedTuple):
    summary: dict[str, Any]  # accuracies in percent
    correct: np.ndarray  # which test images the linear probe got right


def percent(correct: Tensor | np.ndarray) -> float:
    return round(100 * int(correct.sum()) / len(correct), 2)


def probe_inputs(features: np.ndarray, labels: np.ndarray, device: torch.device) -> tuple[Tensor, Tensor]:
    """The probes run on CUDA where that is the device, and otherwise on the CPU."""
    device = device if device.type == "cuda" else torch.device("cpu")
    return torch.from_numpy(features).to(device), torch.from_numpy(labels).to(device)


def knn_test(x: Tensor, y: Tensor, split: Split) -> tuple[Tensor, int]:
    """Predictions for the test images, and the k that was chosen."""
    k = 1
    if len(split.val):
        tried = knn_predict(x[split.train], y[split.train], x[split.val], NEIGHBOURS)
        k = NEIGHBOURS[int((tried == y[split.val]).sum(1).argmax())]
    return knn_predict(x[split.known], y[split.known], x[split.test], [k])[0], k


def linear_test(x: Tensor, y: Tensor, split: Split) -> tuple[Tensor, float]:
    """Predictions for the test images, and the penalty that was chosen."""
    probe = LinearProbe(x[split.known], int(y.max()) + 1)
    best, penalty, start = -1, 1e-2, (probe.weight, probe.bias)
    for candidate in PENALTIES if len(split.val) else ():
        right = int(
            (
                probe.fit(x[split.train], y[split.train], candidate, _ROUGH).predict(x[split.val])
                == y[split.val]
            ).sum()
        )
        if right > best:
            best, penalty, start = right, candidate, (probe.weight, probe.bias)
        elif right < best - 2:  # past the peak
            break
    probe.weight, probe.bias = start
    return probe.fit(x[split.known], y[split.known], penalty).predict(x[split.test]), penalty


def score(
    features: np.ndarray, labels: np.ndarray, classes: Sequence[str], split: Split, device: torch.device
) -> Scores:
    x, y = probe_inputs(features, labels, device)
    if not x.sum().isfinite():  # a diverged encoder; the others are spared the copy
        x = x.nan_to_num(0, 0, 0)
    by_knn, k = knn_test(x, y, split)
    by_linear, penalty = linear_test(x, y, split)
    correct, truth = (by_linear == y[split.test]).cpu().numpy(), labels[split.test]
    per_class = {classes[label]: percent(correct[truth == label]) for label in np.unique(truth)}
    summary = {
        "knn": percent(by_knn == y[split.test]),
        "linear": percent(correct),
        "balanced": round(float(np.mean(list(per_class.values()))), 2),
        "per_class": per_class,
        "few_labels": few_label_accuracy(x, y, split.known, split.test),
        "chosen": {"k": k, "penalty": penalty},
    }
    return Scores(summary, correct)
