"""From maps of scores to objects: each peak is one, unless a higher peak lies too near."""

from typing import NamedTuple

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor
from torch.nn.functional import interpolate, max_pool2d, pad

APART = 0.4  # times the narrower one's width


class Peaks(NamedTuple):
    places: np.ndarray  # (peaks, 2), across and down, in patches
    scores: np.ndarray
    groups: np.ndarray  # the map that each is in

    def select(self, rows: np.ndarray) -> "Peaks":
        return Peaks(*(column[rows] for column in self))


def find_peaks(maps: Tensor, least: float) -> Peaks:
    """Return the local maxima of maps (n, rows, columns) that reach `least`, to a fraction of a patch."""
    maps = interpolate(maps[None], scale_factor=2, mode="bicubic")[0]
    group, y, x = torch.nonzero((max_pool2d(maps, 3, 1, 1) == maps) & (maps >= least)).T
    padded, top = pad(maps, (1, 1, 1, 1), mode="replicate"), maps[group, y, x]
    before = torch.stack([padded[group, y + 1, x], padded[group, y, x + 1]], 1)
    after = torch.stack([padded[group, y + 1, x + 2], padded[group, y + 2, x + 1]], 1)
    shift = (after - before) / (2 * (2 * top[:, None] - before - after)).clamp(
        min=1e-9
    )  # to a parabola's top
    places = (torch.stack([x, y], 1) + 0.5 + shift.clamp(-0.25, 0.25)) / 2
    return Peaks(places.double().numpy(), top.numpy(), group.numpy())


def distinct(peaks: Peaks, widths: np.ndarray) -> np.ndarray:
    """Return the rows of the peaks that have no higher one close by. `widths` are those of the groups."""
    order = np.argsort(-peaks.scores, kind="stable")
    places, reach = peaks.places[order], APART * widths[peaks.groups[order]]
    kept, pairs = (
        np.ones(len(order), bool),
        KDTree(places).query_pairs(APART * widths.max(), output_type="ndarray"),
    )
    pairs = pairs[np.linalg.norm(np.diff(places[pairs], axis=1)[:, 0], axis=1) < reach[pairs].min(1)]
    for higher, lower in sorted(pairs.tolist()):
        kept[lower] &= not kept[higher]
    return order[kept]


def matches(peaks: Peaks, places: np.ndarray, reach: np.ndarray) -> np.ndarray:
    """Give each peak, the highest first, the nearest free place that it is within `reach` of, or -1."""
    found, free = np.full(len(peaks.scores), -1), np.ones(len(places), bool)
    for row in np.argsort(-peaks.scores, kind="stable") if len(places) else ():
        gaps = np.where(free, np.hypot(*(places - peaks.places[row]).T) / reach, np.inf)
        if gaps[nearest := gaps.argmin()] <= 1:
            found[row], free[nearest] = nearest, False
    return found
