"""Decoding bytes to upright pixels. The content tells the format; only videos and slides go by name."""

import hashlib
from io import BytesIO

import numpy as np
from PIL import Image

from directcopy.data.axes import BandsLast, band_order
from directcopy.data.decoding import pillow, regions, small_jpeg
from directcopy.data.decoding.files import SIGNATURE_BYTES, explained, fetched, head_of, kind_of, opened
from directcopy.data.decoding.picture import Header, Picture, picture
from directcopy.data.decoding.readers import ImageFile
from directcopy.data.items import InMemory, Item, Unreadable
from directcopy.data.limits import check_dimensions

__all__ = ["SIGNATURE_BYTES", "content_hash", "decode", "fetched", "from_memory", "kind_of", "probe"]


def probe(item: Item) -> Header:
    """Read an image's size and bands, as cheaply as its format allows. Raises `Unreadable`."""
    if item.region:
        return regions.probe(item)
    head = b"" if item.raw else head_of(item)
    return small_jpeg.probe(head) or ImageFile(item, head).header()


def decode(item: Item, size: int | None = None) -> Picture:
    """Read an image's pixels. Given `size`, a large JPEG may come reduced to it. Raises `Unreadable`."""
    if item.region:
        return regions.decode(item)
    head = b"" if item.raw else head_of(item)
    return small_jpeg.decode(head) or ImageFile(item, head, size=size).read()


def from_memory(image: Image.Image | np.ndarray | BytesIO, bands: int | None = None) -> Picture:
    """Read an image that is no file. `bands` is the number that the encoder takes. Raises `Unreadable`."""
    if isinstance(image, BytesIO):
        return ImageFile(Item("", 0), image.getvalue()).read()
    try:
        if isinstance(image, Image.Image):
            check_dimensions(*image.size, 1)
            return pillow.from_image(image)
        pixels = np.asarray(image)
        if pixels.ndim not in (2, 3) or pixels.dtype.kind not in "buif":
            raise Unreadable(f"is a {type(image).__name__} of {pixels.dtype} with shape {pixels.shape}")
        if pixels.ndim == 3 and not isinstance(image, BandsLast):
            pixels = pixels.transpose(band_order(pixels.shape, bands))
        check_dimensions(pixels.shape[1], pixels.shape[0], np.atleast_3d(pixels).shape[2])
        return picture(pixels, rgb=None)
    except (OSError, TypeError, ValueError) as error:
        raise Unreadable(f"cannot be read ({error})") from error


def content_hash(item: Item) -> bytes:
    """Hash all the stored bytes of a whole image."""
    if isinstance(item.raw, InMemory):
        return item.key.to_bytes(8)
    with explained("image", item), opened(item, head_of(item)) as file:
        return hashlib.file_digest(file, "sha256").digest()  # type: ignore[call-overload]
