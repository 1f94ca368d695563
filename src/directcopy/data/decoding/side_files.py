"""Letting GDAL read an image's side files: its `.aux.xml`, which overrules the image, and its world file.

The image is opened a second time for this, and no pixel is read from it. GDAL would otherwise also open the
masks and overviews that lie beside it, in any format, and some formats name further files or addresses.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from importlib import import_module
from typing import Any

from directcopy.data.decoding.files import explained, head_of, kind_of
from directcopy.data.items import Item, stated_no_data

_DRIVERS = {"TIFF": "GTiff", "JPEG2000": "JP2OpenJPEG", "JPEG2K": "JP2OpenJPEG"}
_DRIVERS |= {kind: kind for kind in ("PNG", "JPEG", "BMP", "GIF", "WEBP")}


@contextmanager
def with_side_files(item: Item) -> Iterator[Any]:
    """Yield the image as rasterio opens it with its side files, or None if GDAL cannot open it by name."""
    rasterio, dataset = import_module("rasterio"), None
    driver = item.is_on_disk and item.file.isprintable() and _DRIVERS.get(kind_of(head_of(item)) or "")
    # With TRUE, GDAL asks for each side file by name, where it would otherwise list a large folder.
    with explained("image", item), rasterio.Env(GDAL_DISABLE_READDIR_ON_OPEN="TRUE"):
        with suppress(rasterio.RasterioIOError):
            dataset = rasterio.open(item.file, driver=driver) if driver else None
        with dataset or nullcontext():
            yield dataset


def side_no_data(item: Item) -> list[float] | None:
    """Return each band's no-data value, with NaN for none, if the image's `.aux.xml` states any."""
    if not (item.is_on_disk and stated_no_data(item.file)):
        return None
    with with_side_files(item) as dataset:
        return dataset and [math.nan if value is None else value for value in dataset.nodatavals]
