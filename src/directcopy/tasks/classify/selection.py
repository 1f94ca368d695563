"""Which images to label: the most telling ones to learn from, and random ones to check by."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from directcopy.vectors.anchor_graph import AnchorGraph
from directcopy.vectors.arrays import gram

_MOST_CONSIDERED, _CANDIDATES = 3000, 0.9  # the share of the images that a seed lets be picked
_SECOND = 0.03  # the weight of the next nearest label, without which a large class could not be checked


def facility_location(
    graph: AnchorGraph,
    offered: np.ndarray,
    count: int,
    seen: np.ndarray,
    doubt: np.ndarray | None,
    seed: int,
) -> np.ndarray:
    """Of the images `offered`, `count` that bring a label closest to all of them, the most telling first.

    An image costs its cosine distance from the nearest image that a person has `seen`, times the squared
    `doubt` in its class. Each pick is the one that lowers the sum of those costs most. So a small class
    that is far from every label counts for more than the middle of a large class that has one.
    """
    weights = np.ones(len(offered)) if doubt is None else doubt[offered].astype(float) ** 2 + 1e-6
    chances = weights**0.5  # of many images, the doubtful ones are considered more often
    size = min(max(_MOST_CONSIDERED, 2 * count), max(count, round(_CANDIDATES * len(offered))))
    some = np.random.default_rng(seed).choice(len(offered), size, replace=False, p=chances / chances.sum())
    if size >= _MOST_CONSIDERED:
        weights = weights / chances
    rows, weight = offered[some], torch.from_numpy(weights[some]).float()

    points = _points(graph, rows)
    lowest = torch.full((size, 2), 2.0)  # each image's costs to its nearest label, and to the next
    for block in np.array_split(seen, 1 + len(seen) // 2000) if len(seen) else ():
        lowest = _two_lowest(lowest, _cost(points @ _points(graph, block).T))
    costs, picked, shares = _cost(gram(points)), [], (1 - _SECOND, _SECOND)
    savings = torch.tensor(shares) @ torch.stack(
        [weight @ (own[:, None] - costs).relu_() for own in lowest.T]
    )
    for _ in range(count):
        picked.append(best := int(savings.argmax()))
        earlier, lowest = lowest, _two_lowest(lowest, costs[best, :, None])
        # What another pick could save has shrunk, for the images that now have a label closer by.
        for share, before, after in zip(shares, earlier.T[..., None], lowest.T[..., None], strict=True):
            closer = (after < before).nonzero()[:, 0]
            lost = before[closer] - costs[closer].clamp_(after[closer], before[closer])
            savings -= share * weight[closer] @ lost
        savings[best] = -torch.inf
    return rows[picked]


def _two_lowest(known: Tensor, more: Tensor) -> Tensor:
    return torch.cat([known, more], 1).topk(2, largest=False).values


def _cost(similarity: Tensor) -> Tensor:
    return similarity.neg_().add_(1).clamp_(min=0)


def _points(graph: AnchorGraph, rows: np.ndarray) -> Tensor:
    """Every block's two descriptions of each image, side by side."""
    return normalize(torch.cat([each for block in graph.blocks for each in block.features(rows)], 1))


def audit_sample(guesses: np.ndarray, confidence: np.ndarray, count: int, seed: int) -> np.ndarray:
    """`count` rows in a random order, for which every row has the same chance.

    The rows are lined up by their guess and their confidence, and one is drawn from each of `count` equal
    stretches of that line. So every class and every degree of doubt gets its share.
    """
    rng = np.random.default_rng(seed)
    line = np.roll(np.lexsort((confidence, guesses)), rng.integers(len(guesses)))
    ends = np.arange(count + 1) * len(line) // count
    return rng.permutation(line[rng.integers(ends[:-1], ends[1:])])


def side_by_side(graph: AnchorGraph, rows: np.ndarray) -> np.ndarray:
    """The same rows, in an order in which like images follow one another."""
    from scipy.cluster.hierarchy import leaves_list, linkage

    if len(rows) < 3:
        return rows
    tree = linkage(_points(graph, rows).numpy(), "ward", optimal_ordering=len(rows) <= 300)
    return rows[leaves_list(tree)]  # type: ignore[no-any-return]
