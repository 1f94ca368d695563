"""Groups of like images."""

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Unpack

import numpy as np

from directcopy.core import progress
from directcopy.core.errors import InputError
from directcopy.core.files import PathLike
from directcopy.core.outputs import Outputs
from directcopy.data import Data
from directcopy.data.tables.frames import Columns, frame
from directcopy.data.tables.writing import TABLE_SUFFIXES
from directcopy.encoder.embedding.embeddings import Embeddings
from directcopy.encoder.model import ModelLike
from directcopy.tasks.context import Flags, open_context, whole_number
from directcopy.tasks.drawing.maps import claim_map, claim_tile_maps, draw_map, tile_columns
from directcopy.tasks.drawing.sheet import PICTURE_SUFFIXES, write_group_sheet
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
        """Return the rows of each group, the most typical first."""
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
    """Sort the images into `count` groups or, with no count, into as many as lie best apart."""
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


def cluster(
    model: ModelLike,
    data: Data,
    out: PathLike | None = None,
    *,
    groups: int | None = None,
    sheet: PathLike | None = None,
    map: PathLike | None = None,
    seed: int = 0,
    overwrite: bool = False,
    device: str = "auto",
    strict: bool = False,
    quiet: bool = False,
    **flags: Unpack[Flags],
) -> Clusters:
    """Sort the images into groups of like ones, without labels.

    Args:
        model, data: An encoder, and the images. See `help(directcopy)`.
        out: A table to write, .csv or .parquet.
        groups: How many groups to make. By default, the fewest that are about as well apart as any.
        sheet: A .png or .jpg file to draw, with a row of typical images for each group.
        map: A file that shows the tiles' groups over their whole images: .png or .jpg, or .tif as data.
        seed: Another number gives other random choices.
        overwrite, device, strict, quiet, flags: See `help(directcopy)`.

    Returns:
        `Clusters`, with each image's group.

    Example:
        >>> clusters = directcopy.cluster("run", "photos/", groups=3, sheet="groups.png")
        >>> len(clusters.sizes)
        3
    """
    count = None if groups is None else whole_number("groups", groups, 1)
    seed, outputs = whole_number("seed", seed, 0), Outputs(overwrite)
    path, drawing = outputs.claim(out, TABLE_SUFFIXES), outputs.claim(sheet, PICTURE_SUFFIXES)
    mapped = claim_map(outputs, map)
    with open_context(model, device, strict, quiet, flags, outputs) as context:
        collection = context.open(data)
        claim_tile_maps(outputs, mapped, collection)
        require_enough(len(collection), count)
        embedded = context.embed(collection)
        result = find_clusters(embedded, count, seed)
        result = replace(result, _more_columns=tile_columns(result.paths, embedded.collection))
        context.write(path, result.columns())
        if drawing and context.group.first:
            write_group_sheet(outputs, drawing, embedded.collection, result.members(), context.spec.format)
        draw_map(context, mapped, embedded, result.groups, [f"group {at}" for at in range(len(result.sizes))])
        return result
