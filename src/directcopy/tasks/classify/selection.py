"""Which images are most worth labelling, and in which order to show them."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from directcopy.vectors.anchor_graph import WITHOUT_LABELS, AnchorGraph
from directcopy.vectors.arrays import gram, seeded_rows

_MOST_CONSIDERED, _CANDIDATES = 3000, 0.9  # the share of the images that a seed lets be picked
_SECOND = 0.03  # the weight of the next nearest label, without which a large class could not be checked


def facility_location(
    graph: AnchorGraph, offered: np.ndarray, weights: np.ndarray, count: int, seen: np.ndarray, seed: int
) -> np.ndarray:
    """Return the `count` images that bring a label closest to all those `offered`, the most telling first.

    An image costs its cosine distance from the nearest image that a person has `seen`, times its weight. Each
    pick is the one that lowers the sum of those costs most. So a small class that is far from every label
    counts for more than the middle of a large class that has one. Many picks are made in rounds, each among a
    sample of the images, so that memory does not grow with `count`.
    """
    rng, picked = np.random.default_rng(seed), offered[:0]
    while len(picked) < count:
        left, step = ~np.isin(offered, picked), min(count - len(picked), _MOST_CONSIDERED // 2)
        more = _round(graph, offered[left], weights[left], step, np.concatenate([seen, picked]), rng)
        picked = np.concatenate([picked, more])
    return picked


def _round(
    graph: AnchorGraph,
    offered: np.ndarray,
    weights: np.ndarray,
    count: int,
    seen: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    chances = weights**0.5  # of many images, the doubtful ones are considered more often
    size = min(_MOST_CONSIDERED, max(count, round(_CANDIDATES * len(offered))))
    some = rng.choice(len(offered), size, replace=False, p=chances / chances.sum())
    if size >= _MOST_CONSIDERED:
        weights = weights / chances
    rows, weight = offered[some], torch.from_numpy(weights[some]).float()

    points = joined_points(graph, rows)
    lowest = torch.full((size, 2), 2.0)  # each image's costs to its nearest label, and to the next
    for block in np.array_split(seen, 1 + len(seen) // 2000) if len(seen) else ():
        lowest = _two_lowest(lowest, _cost(points @ joined_points(graph, block).T))
    costs, picked, shares = _cost(gram(points)), [], (1 - _SECOND, _SECOND)
    savings = torch.tensor(shares) @ torch.stack(
        [weight @ (cost[:, None] - costs).relu_() for cost in lowest.T]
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


def joined_points(graph: AnchorGraph, rows: np.ndarray) -> Tensor:
    """Return the blocks' two descriptions of each image, side by side."""
    return normalize(
        torch.cat([part for block in graph.blocks[WITHOUT_LABELS] for part in block.features(rows)], 1)
    )


def stood_for(graph: AnchorGraph, rows: np.ndarray) -> np.ndarray:
    """Return for how many images each of `rows` stands: itself, and those of a sample that it is nearest."""
    others = np.setdiff1d(graph.anchored, rows)
    others = others[seeded_rows(len(others), _MOST_CONSIDERED)]
    nearest = (
        (joined_points(graph, others) @ joined_points(graph, rows).T).argmax(1).numpy()
        if len(others)
        else others
    )
    return 1 + np.bincount(nearest, minlength=len(rows))


def side_by_side(graph: AnchorGraph, rows: np.ndarray) -> np.ndarray:
    """Return the same rows, in an order in which like images follow one another."""
    from scipy.cluster.hierarchy import leaves_list, linkage

    if len(rows) < 3:
        return rows
    tree = linkage(joined_points(graph, rows).numpy(), "ward", optimal_ordering=len(rows) <= 300)
    return rows[leaves_list(tree)]  # type: ignore[no-any-return]
