"""Groups of like images."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from directcopy.core import progress
from directcopy.core.errors import InputError
from directcopy.data.tables.frames import Columns, frame
from directcopy.encoder.embedding.embeddings import Embeddings
from directcopy.vectors.kmeans import Groups, find_groups

if TYPE_CHECKING:
    import pandas

_TYPICAL = 6


@dataclass(frozen=True)
class Clusters:
    """The groups that `cluster` found. They are numbered from 0, the largest first.

    Attributes:
        paths, groups: Each image's path, and the number of its group.
        sizes: How many images each group has.
        typical: For each group, the paths of its six most typical images.
        typicality: For each image, the cosine between its vector and its group's centre.

    Example:
        >>> clusters = directcopy.cluster("run", "photos/")
        >>> list(clusters.to_frame().columns)
        ['path', 'group', 'typicality']
    """

    paths: list[str] = field(repr=False)
    groups: np.ndarray = field(repr=False)
    sizes: list[int]
    typical: list[list[str]] = field(repr=False)
    typicality: np.ndarray = field(default_factory=lambda: np.empty(0), repr=False)
    _more_columns: Columns = field(default_factory=dict, repr=False, compare=False)  # where tiles lie

    def members(self) -> list[np.ndarray]:
        """The rows of each group, the most typical first."""
        return Groups(self.groups, self.typicality).members()

    def columns(self) -> Columns:
        return {
            "path": self.paths,
            "group": self.groups,
            "typicality": self.typicality.astype(float).round(4),
            **self._more_columns,
        }

    def to_frame(self) -> "pandas.DataFrame":
        """Return the table that `cluster` writes, as a pandas DataFrame."""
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
