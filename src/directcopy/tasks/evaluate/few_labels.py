"""Accuracy from a handful of labels, by the very classifier that `classify` fits."""

from collections.abc import Sequence

import numpy as np
from torch import Tensor

from directcopy.tasks.classify import fitting
from directcopy.vectors.anchor_graph import MOST_ANCHORS, fit_anchor_graph
from directcopy.vectors.arrays import seeded_rows

LABELS_PER_CLASS = (1, 5, 10, 50)
DRAWS = 10

Curve = dict[str, list[float]]


def few_label_accuracy(
    features: Tensor, labels: Tensor, known: np.ndarray, test: np.ndarray, block_starts: Sequence[int] = ()
) -> Curve:
    """Return the accuracy of each seeded draw, for each count that the typical class can supply.

    The `known` images are the collection, and the `test` images come later. A smaller class gives all the
    labels that it has. The draws are the same for every encoder.
    """
    truth, rng = labels.cpu().numpy(), np.random.default_rng(0)
    classes = np.unique(truth[known])
    members = [known[truth[known] == label] for label in classes]
    counts = [count for count in LABELS_PER_CLASS if count <= np.median([len(rows) for rows in members])]
    draws = {
        str(count): [
            np.concatenate([rng.permutation(rows)[:count] for rows in members]) for _ in range(DRAWS)
        ]
        for count in counts
    }
    # Only the images that are used get a place in the anchor graph.
    anchors = known[seeded_rows(len(known), MOST_ANCHORS)]
    used = np.unique(np.concatenate([anchors, test, *(rows for drawn in draws.values() for rows in drawn)]))
    graph = fit_anchor_graph(features[used].cpu(), block_starts, np.searchsorted(used, anchors))._replace(
        images=len(known)
    )
    queries = graph.places(np.searchsorted(used, test))

    def accuracy(rows: np.ndarray) -> float:
        fit = fitting.fit(
            graph, np.searchsorted(used, rows), np.searchsorted(classes, truth[rows]), calibrated=False
        )
        return 100 * float(np.mean(classes[fit.weights.logits(queries).argmax(1)] == truth[test]))

    return {count: [accuracy(rows) for rows in drawn] for count, drawn in draws.items()}
