"""The result of `segment`."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from directcopy.data.tables.frames import Columns, frame

if TYPE_CHECKING:
    import pandas


@dataclass(frozen=True)
class Segmentation:
    """The masks that `segment` wrote, and each class's area in them.

    Attributes:
        out: The folder that was written.
        classes, values: The names of the classes, and the number that stands for each in a mask.
        patch: The side of a patch, in the images' pixels.
        paths, masks: Each image's path, and the path of its mask within `out`.
        pixels, areas: Arrays (images, classes). An area is NaN where the file gives no scale.
        units: The unit of each image's areas.
        unlike: Whether any images are unlike those that were learned from. The table then says which.

    Example:
        >>> result = directcopy.segment("facebook/dinov2-small", "slides/", marks="clicks.csv", out="masks")
        >>> pixels_by_class = result.to_frame().groupby("label")["pixels"].sum()
    """

    out: Path
    classes: list[str]
    values: list[int]
    patch: float
    paths: list[str] = field(repr=False)
    masks: list[str] = field(repr=False)
    pixels: np.ndarray = field(repr=False)
    areas: np.ndarray = field(repr=False)
    units: list[str] = field(repr=False)
    unlike: bool
    _columns: Columns = field(repr=False)

    def to_frame(self) -> "pandas.DataFrame":
        """Return these images' rows of `areas.csv` as a pandas DataFrame."""
        return frame(self._columns)
