"""Photographs and graphics, through Pillow."""

import struct
import warnings
import zlib
from importlib import import_module
from io import BytesIO
from typing import BinaryIO

import imagecodecs
import numpy as np
from PIL import ExifTags, Image

from directcopy.data.decoding import small_jpeg
from directcopy.data.decoding.picture import Header, Picture, header, on_white, picture, upright
from directcopy.data.items import Unreadable
from directcopy.errors import InputError, import_extra

_PLUGINS = {
    "AVIF": "Avif",
    "BMP": "Bmp",
    "GIF": "Gif",
    "JPEG": "Jpeg",
    "JPEG2000": "Jpeg2K",
    "PNG": "Png",
    "PPM": "Ppm",
    "TIFF": "Tiff",
    "WEBP": "WebP",
}
_GREY = ("1", "L", "LA", "La")
_DEEP = ("I", "F", "I;16", "I;16L", "I;16B", "I;16N")
# The JPEG decoder's own reduction is a box filter: leave some of the shrinking to a better one.
_DRAFT_MARGIN = 1.5
_PNG_PIXEL_CHUNKS = (b"IHDR", b"PLTE", b"tRNS", b"IDAT", b"IEND")
_END_OF_JPEG = b"\xff\xd9"


def probe(file: BinaryIO, kind: str) -> Header:
    deep_png = _deep_png_bands(file, kind)
    image = _open(file, kind)
    turned = kind == "JPEG" and _orientation(image) in (5, 6, 7, 8)
    width, height = image.size[::-1] if turned else image.size
    return header(width, height, deep_png or _bands(image), True, bool(deep_png) or image.mode in _DEEP)


def decode(file: BinaryIO, kind: str, size: int | None) -> Picture:
    try:
        return _decode(file, kind, size)
    except (OSError, SyntaxError, ValueError) as error:
        if getattr(error, "errno", None):
            raise
        if kind == "PNG":  # metadata after the pixels is read only now
            return _decode(_without_metadata(file), kind, size)
        if kind == "JPEG" and (found := _without_end_marker(file, size)):
            return found
        raise


def _without_end_marker(file: BinaryIO, size: int | None) -> Picture | None:
    """The picture, if every pixel is there: then it makes no difference what follows the file's last byte."""
    file.seek(0)
    data = file.read()
    one, other = (
        _decode(BytesIO(data + tail * 64 + _END_OF_JPEG), "JPEG", size) for tail in (b"\0", b"\xb7")
    )
    return one if np.array_equal(one.pixels, other.pixels) else None


def _without_metadata(file: BinaryIO) -> BinaryIO:
    """A PNG's pixels, and its orientation if that is sound. Pillow refuses large or broken metadata."""
    file.seek(0)
    kept = [file.read(8)]
    while len(head := file.read(8)) == 8:
        rest = file.read(int.from_bytes(head[:4]) + 4)
        sound = head[4:] == b"eXIf" and zlib.crc32(head[4:] + rest[:-4]).to_bytes(4) == rest[-4:]
        kept += [head, rest] if sound or head[4:] in _PNG_PIXEL_CHUNKS else []
    return BytesIO(b"".join(kept))


class Frames:
    """An animation, or the pages of a TIFF that tifffile leaves to Pillow."""

    def __init__(self, file: BinaryIO, kind: str) -> None:
        self._image = _open(file, kind)
        self.planes: int = getattr(self._image, "n_frames", 1)

    def size(self, plane: int) -> tuple[int, int]:
        if self._image.format == "TIFF":  # an animation has one size
            self._image.seek(plane)
        width, height = self._image.size
        turned = self._image.format != "TIFF" and _orientation(self._image) in (5, 6, 7, 8)
        return (height, width) if turned else (width, height)

    def read(self, plane: int) -> Picture:
        self._image.seek(plane)
        header(*self._image.size, 1, True, False)
        return from_image(self._image)


def _decode(file: BinaryIO, kind: str, size: int | None) -> Picture:
    deep_png = _deep_png_bands(file, kind)
    image = _open(file, kind)
    width, height = header(*image.size, _bands(image), True, False)[:2]
    if deep_png:  # Pillow keeps only the high byte of 16-bit colour
        orientation = _orientation(image)
        file.seek(0)
        pixels = imagecodecs.png_decode(file.read())
        pixels = on_white(pixels) if pixels.ndim == 3 and pixels.shape[2] in (2, 4) else pixels
        return picture(upright(pixels, orientation), rgb=True)
    if size is None or kind != "JPEG" or max(width, height) <= small_jpeg.MAX_SIDE:
        return from_image(image)
    image.draft(None, (round(size * _DRAFT_MARGIN),) * 2)
    if _orientation(image) in (5, 6, 7, 8):
        width, height = height, width
    return from_image(image)._replace(width=width, height=height)


def from_image(image: Image.Image) -> Picture:
    mode = "L" if _bands(image) == 1 else "RGB"
    image.load()
    orientation = _orientation(image)  # after loading, which itself turns a TIFF
    if image.mode in _DEEP:
        pixels = np.asarray(image)
        if image.mode == "I" and image.format == "PPM":
            pixels = pixels.astype(np.uint16)
    elif image.has_transparency_data:
        pixels = np.asarray(image.convert("LA" if image.mode == "La" else "RGBA"))
        pixels = on_white(pixels[..., [0, -1]] if mode == "L" else pixels)
    else:
        pixels = np.asarray(image if image.mode == mode else image.convert(mode))
    return picture(upright(pixels, orientation), rgb=True)


def _open(file: BinaryIO, kind: str) -> Image.Image:
    """By the format's own class: `Image.open` would apply Pillow's pixel limit in place of ours."""
    file.seek(0)
    if kind == "HEIC":
        try:
            return import_extra("pillow_heif", "heic", "reading it").HeifImageFile(file)
        except InputError as error:
            raise Unreadable(f"is HEIC, and {error}") from error
    name = _PLUGINS[kind]
    reader = getattr(import_module(f"PIL.{name}ImagePlugin"), f"{name}ImageFile")
    try:
        return reader(file)
    except (SyntaxError, ValueError):
        if kind != "PNG":
            raise
        return reader(_without_metadata(file))


def _bands(image: Image.Image) -> int:
    if image.mode in ("P", "PA") and image.palette is not None:
        # Read as stored, where possible: `getpalette` decodes the image.
        stored = image.palette.rawmode in (None, "RGB") and image.palette.mode == "RGB"
        colours = bytes(image.palette.palette if stored else image.getpalette() or [])
        return 1 if colours[0::3] == colours[1::3] == colours[2::3] else 3
    return 1 if image.mode in _GREY + _DEEP else 3


def _deep_png_bands(file: BinaryIO, kind: str) -> int:
    """The bands of a 16-bit PNG, without alpha. 0 for any other file."""
    if kind != "PNG":
        return 0
    file.seek(24)
    bits, colour_type = file.read(2)
    return 0 if bits != 16 else 3 if colour_type & 2 else 1


def _orientation(image: Image.Image) -> object:
    try:
        with warnings.catch_warnings(action="ignore"):
            return image.getexif().get(ExifTags.Base.Orientation)
    except (SyntaxError, ValueError, TypeError, struct.error):  # damaged EXIF does not spoil the pixels
        return None
