"""What every format of boxes is reduced to: images, and the objects that are marked in them."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from directcopy.core.errors import InputError
from directcopy.data.buckets import is_url

Edges = tuple[float, float, float, float]  # left, top, right and bottom, in pixels of the upright image


class Frame(NamedTuple):
    """An image's upright size, and what else decides where a box lies in it."""

    width: int
    height: int
    orientation: int = 1  # from its EXIF
    planes: int = 1

    def holds(self, edges: Sequence[float], slack: float = 1) -> bool:
        """Whether a box lies within the image, give or take the `slack` that rounding may have cost."""
        left, top, right, bottom = edges
        return (
            -slack <= left < min(right, self.width)
            and -slack <= top < min(bottom, self.height)
            and 0 < right <= self.width + slack
            and 0 < bottom <= self.height + slack
        )

    def described(self) -> str:
        turned = " once it is turned upright, as its EXIF asks" * (self.orientation != 1)
        return f"{self.width}×{self.height}{turned}"


class Object(NamedTuple):
    row: int  # of its image
    edges: Edges | None  # None if the row is an image as it stands
    label: str = ""


# Given the frames of some rows, returns their objects. It refuses one that does not lie within its frame.
ObjectReader = Callable[[Mapping[int, Frame]], Iterable[Object]]


def require_on_disk(source: Path) -> None:
    if is_url(source):
        raise InputError(
            f"{source} lies in a bucket, where only tables of boxes are read. Copy it to a disk."
        )
