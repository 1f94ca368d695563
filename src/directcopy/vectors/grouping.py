"""Combining several groupings of the same images."""

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components


def merge_groups(*groupings: np.ndarray) -> np.ndarray:
    """One grouping in which images are together if they are in any. Each group takes the least number that
    its members have in the first."""
    count, first = len(groupings[0]), groupings[0]
    leaders = [
        index[inverse]
        for _, index, inverse in (
            np.unique(each, return_index=True, return_inverse=True) for each in groupings
        )
    ]
    links = (np.tile(np.arange(count), len(leaders)), np.concatenate(leaders))
    group = connected_components(coo_array((np.ones(len(links[0])), links), (count, count)), False)[1]
    least = np.full(group.max() + 1, first.max())
    np.minimum.at(least, group, first)
    return least[group]
