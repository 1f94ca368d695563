"""Groups of like images."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from directcopy import progress
from directcopy.analysis.groups import Groups, find_groups
from directcopy.answers.frames import Columns, frame
from directcopy.embedding.embeddings import Embeddings
from directcopy.errors import InputError

if TYPE_CHECKING:
    import pandas

_TYPICAL = 6


@dataclass(frozen=True)
class Clusters:
    """`paths`, `groups` and `typicality` have an entry for each image.

    Groups count from 0, the largest first. Typicality is the cosine with the group's centre.
    """

    paths: list[str] = field(repr=False)
    groups: np.ndarray = field(repr=False)
    sizes: list[int]
    typical: list[list[str]] = field(repr=False)  # a few paths for each group
    typicality: np.ndarray = field(default_factory=lambda: np.empty(0), repr=False)

    def members(self) -> list[np.ndarray]:
        """The rows of each group, the most typical first."""
        return Groups(self.groups, self.typicality).members()

    def columns(self) -> Columns:
        return {
            "path": self.paths,
            "group": self.groups,
            "typicality": self.typicality.astype(float).round(4),
        }

    def to_frame(self) -> "pandas.DataFrame":
        """The table that `cluster` writes."""
        return frame(self.columns())


def find_clusters(embedded: Embeddings, count: int | None, seed: int) -> Clusters:
    """With no `count`, as many groups as are best apart."""
    require_enough(len(np.unique(embedded.digests)), count)
    with progress.task("Grouping", 1):
        groups = find_groups(embedded.stored, count, seed)
    members, paths = groups.members(), list(embedded.paths)
    typical = [[paths[row] for row in rows[:_TYPICAL]] for rows in members]
    return Clusters(paths, groups.of_image, [len(rows) for rows in members], typical, groups.typicality)


def require_enough(images: int, count: int | None) -> None:
    if count and count > images:
        raise InputError(
            f"Cannot make {count:,} groups of {progress.counted(images, 'different image')}. Give "
            "fewer --groups."
        )
