"""Images that are copies of one another, even after resizing, compression or a change of exposure.

They are found from the pixels, not by the encoder, so an encoder that is poor cannot hide or invent any.
"""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import interpolate, normalize

from directcopy.data import Pixels
from directcopy.report.search import nearest

_SIDE = 16
_CANDIDATES = 12
_FEWEST_TO_GENERALISE = 20
# Correlations. Edges must agree too, because images that share only their lighting agree in tone.
_ALIKE_TONES, _ALIKE_EDGES = 0.98, 0.95
_SAME_EDGES = 0.995
_CLOSER_THAN_CROWD = 4


def duplicate_groups(pixels: Pixels) -> list[list[int]]:
    """The rows of each group of two or more, the largest group first."""
    _, distinct, copy_of = np.unique(pixels.digests, return_index=True, return_inverse=True)
    step = max(1, 2**24 // pixels.images[0].size)
    small = torch.cat(
        [_shrunk(pixels.images[distinct[at : at + step]]) for at in range(0, len(distinct), step)]
    )
    pairs = _suspects(small)
    alike = torch.cat([_alike(small[block[:, 0]], small[block[:, 1]]) for block in pairs.split(1024)])

    members: dict[int, list[int]] = {}
    for row, group in enumerate(_connected(len(distinct), pairs[alike].tolist())[copy_of].tolist()):
        members.setdefault(group, []).append(row)
    return sorted((rows for rows in members.values() if len(rows) > 1), key=len, reverse=True)


def _shrunk(images: np.ndarray) -> Tensor:
    """uint8 (N, size, size, C) to uint8 (N, C, _SIDE, _SIDE)."""
    x = torch.from_numpy(np.array(images)).permute(0, 3, 1, 2)
    return interpolate(x, (_SIDE, _SIDE), mode="bilinear", antialias=True)


def _suspects(small: Tensor) -> Tensor:
    """Pairs of rows (n, 2) whose outlines agree far better than is usual in this collection."""
    outlines = torch.cat([_edges(block.float().mean(1, keepdim=True)) for block in small.split(1024)])
    many = len(outlines) >= _FEWEST_TO_GENERALISE
    if many:  # what all images share, such as a microscope's vignette, is no sign of a copy
        background = normalize(outlines.mean(0), dim=0)
        outlines.addr_(outlines @ background, background, alpha=-1)
    similarity, rows = nearest(outlines.numpy(), _CANDIDATES)
    # Nor is it enough to be one of a crowd, such as a catalogue's trousers.
    needed = 1 - (1 - similarity[:, -1:]) / _CLOSER_THAN_CROWD if many else 0
    ones, places = np.nonzero(similarity >= np.clip(needed, _ALIKE_EDGES, _SAME_EDGES))
    return torch.from_numpy(np.stack([ones, rows[ones, places]], axis=1))


def _edges(images: Tensor) -> Tensor:
    return torch.cat([images.diff(dim=2).flatten(1), images.diff(dim=3).flatten(1)], dim=1)


def _alike(ones: Tensor, others: Tensor) -> Tensor:
    def cosine(a: Tensor, b: Tensor) -> Tensor:
        return (normalize(a.flatten(1)) * normalize(b.flatten(1))).sum(1)

    a, b = (x.float() - x.float().mean((1, 2, 3), keepdim=True) for x in (ones, others))
    return (cosine(a, b) >= _ALIKE_TONES) & (cosine(_edges(a), _edges(b)) >= _ALIKE_EDGES)


def _connected(count: int, pairs: list[list[int]]) -> np.ndarray:
    """For each of `count` nodes, a number that it shares with all that `pairs` link it to."""
    parent = list(range(count))

    def root(node: int) -> int:
        while parent[node] != node:
            parent[node] = parent[parent[node]]
            node = parent[node]
        return node

    for one, other in pairs:
        parent[root(one)] = root(other)
    return np.array([root(node) for node in range(count)])
