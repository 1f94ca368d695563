"""All the probes on one encoder's features. Their settings are chosen without the test images."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import mode

import numpy as np
import torch
from torch import Tensor

from directcopy.core.progress import Task
from directcopy.tasks.evaluate.few_labels import Curve, few_label_accuracy
from directcopy.tasks.evaluate.knn import NEIGHBOURS, knn_predict
from directcopy.tasks.evaluate.linear import PENALTIES, LinearProbe
from directcopy.tasks.evaluate.splits import Split
from directcopy.vectors.arrays import BLOCK_VALUES, Rows

STAGES = 2 + len(PENALTIES)  # of one fold: kNN, a fit for each penalty, and the rest
_ROUGH = 2e-4  # the change of the loss at which a fit is good enough to choose a penalty by


@dataclass(frozen=True)
class Scores:
    """One encoder's test accuracies, in percent. An `Evaluation` holds two.

    Attributes:
        knn: Of a vote among the nearest images by cosine, each with the weight exp(cosine / 0.1).
        linear: Of logistic regression on the standardised vectors.
        per_class, balanced: The linear accuracy on each class, and the mean of those.
        few_labels: Of the classifier of `classify`, from "1", "5", "10" and "50" labels a class: the "mean"
            and "std" over ten draws, which are the same for both encoders. A count is left out if the typical
            class has fewer labels. A smaller class gives all that it has.
        chosen: What validation images chose: "k" from 1, 5, 20, 50 and 200, and the L2 "penalty" from 1 to
            10⁻⁵.

    Example:
        >>> scores = directcopy.evaluate("run", "labelled/").trained
        >>> sorted(scores.few_labels["5"])
        ['mean', 'std']
    """

    knn: float
    linear: float
    balanced: float
    per_class: dict[str, float]
    few_labels: dict[str, dict[str, float]]
    chosen: dict[str, float]


def percent(correct: Tensor | np.ndarray) -> float:
    return round(100 * int(correct.sum()) / len(correct), 2)


def probe_inputs(
    vectors: Rows, labels: np.ndarray, split: Split, device: torch.device
) -> tuple[Tensor, Tensor, Split]:
    """Load the split's rows alone, in its order, on CUDA if that is the device, or else on the CPU."""
    device = device if device.type == "cuda" else torch.device("cpu")
    rows, step = np.concatenate(split[:3]), max(1, BLOCK_VALUES // vectors.shape[1])
    x = torch.empty(len(rows), vectors.shape[1], device=device)
    for at in range(0, len(rows), step):
        x[at : at + step] = torch.as_tensor(vectors[rows[at : at + step]])
    train, val, test = np.split(np.arange(len(rows)), [len(split.train), len(split.known)])
    return x, torch.from_numpy(labels[rows]).to(device), Split(train, val, test, split.drawn)


def _take(x: Tensor, rows: np.ndarray) -> Tensor:
    """Return `x[rows]`, with no copy where they are consecutive."""
    return x[rows[0] : rows[-1] + 1] if len(rows) and (np.diff(rows) == 1).all() else x[rows]


def knn_test(x: Tensor, y: Tensor, split: Split) -> tuple[Tensor, int]:
    """Return the predictions for the test images, and the k that was chosen."""
    k = 1
    if len(split.val):
        tried = knn_predict(_take(x, split.train), y[split.train], _take(x, split.val), NEIGHBOURS)
        k = NEIGHBOURS[int((tried == y[split.val]).sum(1).argmax())]
    return knn_predict(_take(x, split.known), y[split.known], _take(x, split.test), [k])[0], k


def linear_test(
    x: Tensor, y: Tensor, split: Split, fitted: Callable[[], None] = lambda: None
) -> tuple[Tensor, float]:
    """Return the predictions for the test images, and the penalty that was chosen."""
    probe = LinearProbe(_take(x, split.known), int(y.max()) + 1)
    best, penalty, start = -1, 1e-2, (probe.weight, probe.bias)
    for candidate in PENALTIES if len(split.val) else ():
        probe.fit(_take(x, split.train), y[split.train], candidate, _ROUGH)
        right = int((probe.predict(_take(x, split.val)) == y[split.val]).sum())
        fitted()
        if right > best:
            best, penalty, start = right, candidate, (probe.weight, probe.bias)
        elif right < best - 2:  # past the peak
            break
    probe.weight, probe.bias = start
    return probe.fit(_take(x, split.known), y[split.known], penalty).predict(_take(x, split.test)), penalty


def score(
    vectors: Rows,
    labels: np.ndarray,
    classes: Sequence[str],
    folds: Sequence[Split],
    device: torch.device,
    task: Task | None = None,
    block_starts: Sequence[int] = (),
) -> tuple[Scores, np.ndarray]:
    """Return the scores over all folds' test images, and which of those the linear probe got right.

    Each fold advances the `task` by `STAGES`.
    """
    task = task or Task("", 0)
    truth = np.concatenate([labels[split.test] for split in folds])
    by_knn, by_linear, ks, penalties, curves = zip(
        *(_probes(*probe_inputs(vectors, labels, split, device), task, block_starts) for split in folds),
        strict=True,
    )
    correct = np.concatenate(by_linear) == truth
    per_class = {classes[label]: percent(correct[truth == label]) for label in np.unique(truth)}
    weights = [len(split.test) for split in folds]
    scores = Scores(
        knn=percent(np.concatenate(by_knn) == truth),
        linear=percent(correct),
        balanced=round(float(np.mean(list(per_class.values()))), 2),
        per_class=per_class,
        few_labels={
            count: _over_draws(np.average([curve[count] for curve in curves], axis=0, weights=weights))
            for count in min(curves, key=len)
        },
        chosen={"k": mode(ks), "penalty": mode(penalties)},
    )
    return scores, correct


def _probes(
    x: Tensor, y: Tensor, split: Split, task: Task, block_starts: Sequence[int]
) -> tuple[np.ndarray, np.ndarray, int, float, Curve]:
    end = task.done + STAGES
    by_knn, k = knn_test(x, y, split)
    task.advance()
    by_linear, penalty = linear_test(x, y, split, task.advance)
    curve = few_label_accuracy(x, y, split.known, split.test, block_starts)
    task.update(end)
    return by_knn.cpu().numpy(), by_linear.cpu().numpy(), k, penalty, curve


def _over_draws(scores: np.ndarray) -> dict[str, float]:
    return {"mean": round(float(scores.mean()), 2), "std": round(float(scores.std(ddof=1)), 2)}
