"""Whole slides, through OpenSlide: the scanned area at its finest level, with missing parts in white.

It reads Leica, Ventana, Mirax, Zeiss and Hamamatsu VMS slides, Aperio's YCbCr ones, and sparse DICOM slides.
tifffile and pydicom read the rest.
"""

import numpy as np
import openslide
from PIL import Image

from directcopy.data.decoding.files import head_of
from directcopy.data.decoding.other_formats import BIO_FORMATS
from directcopy.data.decoding.picture import Box, Header, Picture, Reader, picture
from directcopy.data.items import Item, Unreadable


class Slide(Reader):
    def __init__(self, item: Item) -> None:
        if not item.is_on_disk:
            raise Unreadable("is a kind of slide that can only be read from a disk: copy it there")
        try:
            self.source = slide = openslide.OpenSlide(item.file)
        except openslide.OpenSlideError as error:
            if not head_of(item).startswith(b"ZISRAWFILE"):
                raise
            raise Unreadable(
                f"is a CZI file, of which only whole colour slides are read ({error}): {BIO_FORMATS}"
            ) from error
        whole = zip(("x", "y", "width", "height"), (0, 0, *slide.dimensions), strict=True)
        self._bounds = [int(slide.properties.get(f"openslide.bounds-{name}", value)) for name, value in whole]

    def header(self, plane: float) -> Header:
        return Header(self._bounds[2], self._bounds[3], 3, True, False)

    def has_windows(self, plane: float) -> bool:
        return True

    def read(self, plane: float, box: Box | None) -> Picture:
        left, top, *size = box or (0, 0, *self.size(0))
        region = self.source.read_region((self._bounds[0] + left, self._bounds[1] + top), 0, tuple(size))
        (page := Image.new("RGB", region.size, "white")).paste(region, mask=region)
        return picture(np.asarray(page), rgb=True)
