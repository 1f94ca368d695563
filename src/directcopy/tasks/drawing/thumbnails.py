"""Small pictures of a collection's images, decoded only when they are shown."""

import base64
import io
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from PIL import Image

from directcopy.data import Collection, PixelFormat, decoding
from directcopy.data.decoding.picture import Picture
from directcopy.data.items import Item, Unreadable, item_at
from directcopy.data.preprocess import fit, shown_bands

SIDE = 112
_LARGEST_LOSSLESS_SIDE = 48


class Thumbnail(NamedTuple):
    uri: str
    path: str
    label: str


def small_picture(item: Item, format: PixelFormat, largest: int) -> Image.Image:
    try:
        return shrunk(decoding.decode(item, largest), format, largest)
    except Unreadable:  # removed since it was embedded
        return Image.new("L", (largest, largest), 238)


def shrunk(decoded: Picture, format: PixelFormat, largest: int) -> Image.Image:
    """Shrink a picture to the encoder's bands, keeping its proportions. It is never enlarged."""
    longest = max(decoded.width, decoded.height)
    side = min(largest, longest)
    shape = (max(1, round(decoded.width * side / longest)), max(1, round(decoded.height * side / longest)))
    return as_picture(fit(decoded.pixels, shape, replace(format, resize="squash")))


def as_picture(pixels: np.ndarray) -> Image.Image:
    """Turn uint8 pixels (H, W, C) into a PIL image."""
    shown = pixels[..., shown_bands(pixels.shape[2])]
    return Image.fromarray(np.ascontiguousarray(shown[..., 0] if shown.shape[2] == 1 else shown))


def data_uri(picture: Image.Image) -> str:
    kind, file = "png" if max(picture.size) <= _LARGEST_LOSSLESS_SIDE else "jpeg", io.BytesIO()
    picture.save(file, kind, quality=85)
    return f"data:image/{kind};base64,{base64.b64encode(file.getvalue()).decode()}"


class Thumbnails:
    def __init__(self, collection: Collection, format: PixelFormat) -> None:
        self.collection, self.format = collection, format

    def __call__(self, row: int, largest: int = SIDE) -> Thumbnail:
        picture = small_picture(item_at(self.collection.items, row), self.format, largest)
        label = self.collection.labels[row]
        return Thumbnail(
            data_uri(picture),
            self.collection.paths[row],
            self.collection.classes[label] if label >= 0 else "",
        )

    def __getitem__(self, rows: slice) -> Sequence[str]:
        """Return the thumbnails of some rows, as a table's column does."""
        return [self(row).uri for row in range(len(self.collection))[rows]]
