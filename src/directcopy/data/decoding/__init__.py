"""Bytes to upright pixels. The format is told from the content, never from the name."""

import hashlib
from io import BytesIO

import numpy as np
from PIL import Image

from directcopy.data.axes import band_order
from directcopy.data.decoding import pieces, pillow, whole
from directcopy.data.decoding.files import SIGNATURE_BYTES, head_of, kind_of
from directcopy.data.decoding.picture import Header, Picture, picture
from directcopy.data.items import WHOLE_FILE, InMemory, Item, Unreadable
from directcopy.data.limits import check_dimensions

__all__ = ["SIGNATURE_BYTES", "content_hash", "decode", "from_memory", "kind_of", "probe"]


def probe(item: Item) -> Header:
    """Size and bands, as cheaply as the format allows. Raises `Unreadable`."""
    return pieces.probe(item) if item.piece else whole.probe(item)


def decode(item: Item, size: int | None = None) -> Picture:
    """The pixels. Given `size`, a large JPEG may come reduced, never below it. Raises `Unreadable`."""
    return pieces.decode(item) if item.piece else whole.decode(item, size)


def from_memory(image: Image.Image | np.ndarray | BytesIO, bands: int | None = None) -> Picture:
    """An image that is no file. `bands` is the number that the encoder takes. Raises `Unreadable`."""
    if isinstance(image, BytesIO):
        return whole.decode_file(Item("", 0), image.getvalue(), None)
    try:
        if isinstance(image, Image.Image):
            check_dimensions(*image.size, 1)
            return pillow.from_image(image)
        pixels = np.asarray(image)
        if pixels.ndim not in (2, 3) or pixels.dtype.kind not in "buif":
            raise Unreadable(f"is a {type(image).__name__} of {pixels.dtype} with shape {pixels.shape}")
        pixels = pixels[..., None] if pixels.ndim == 2 else pixels.transpose(band_order(pixels.shape, bands))
        check_dimensions(pixels.shape[1], pixels.shape[0], pixels.shape[2])
        return picture(pixels, rgb=None)
    except (OSError, TypeError, ValueError) as error:
        raise Unreadable(f"cannot be read ({error})") from error


def content_hash(item: Item) -> bytes:
    if item.piece:
        return hashlib.sha256(np.ascontiguousarray(decode(item).pixels).data).digest()
    if isinstance(item.raw, InMemory):
        return item.key.to_bytes(8)
    if item.offset != WHOLE_FILE:
        return hashlib.sha256(head_of(item)).digest()
    with open(item.file, "rb") as file:  # noqa: PTH123
        return hashlib.file_digest(file, "sha256").digest()
