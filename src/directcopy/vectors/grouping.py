"""Combining several groupings of the same images."""

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components


def merge_groups(*groupings: np.ndarray) -> np.ndarray:
    """Put images in one group if any grouping does. It takes its members' least number in the first."""
    count, first = len(groupings[0]), groupings[0]
    uniques = (np.unique(grouping, return_index=True, return_inverse=True) for grouping in groupings)
    leaders = [index[inverse] for _, index, inverse in uniques]
    links = (np.tile(np.arange(count), len(leaders)), np.concatenate(leaders))
    group = connected_components(coo_array((np.ones(len(links[0])), links), (count, count)), False)[1]
    least = np.full(group.max() + 1, first.max())
    np.minimum.at(least, group, first)
    return least[group]
