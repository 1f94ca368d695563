"""Photographs and graphics, through Pillow."""

import struct
import warnings
import zlib
from functools import cached_property
from importlib import import_module
from io import BytesIO
from typing import Any, BinaryIO

import imagecodecs
import numpy as np
from PIL import ExifTags, Image

from directcopy.data.decoding import small_jpeg
from directcopy.data.decoding.picture import Box, Header, Picture, Reader, on_white, picture, upright

_WITH_PLANES = ("GIF", "PNG", "WEBP", "AVIF", "TIFF")
_GREY = ("1", "L", "LA", "La")
_DEEP = ("I", "F", "I;16", "I;16L", "I;16B", "I;16N")
# The JPEG decoder's own reduction is a box filter: leave some of the shrinking to a better one.
_DRAFT_MARGIN = 1.5
_PNG_PIXEL_CHUNKS = (b"IHDR", b"PLTE", b"tRNS", b"IDAT", b"IEND")
_END_OF_JPEG = b"\xff\xd9"


class Photo(Reader):
    """Reads a file through Pillow. Given `size`, a large JPEG comes reduced, though never below it."""

    def __init__(self, file: BinaryIO, kind: str, size: int | None = None) -> None:
        self._file, self._kind, self._size, self._image = file, kind, size, _open(file, kind)

    @property
    def planes(self) -> int:  # type: ignore[override]
        return getattr(self._image, "n_frames", 1) if self._kind in _WITH_PLANES else 1

    def header(self, plane: Any) -> Header:
        if self._kind in _WITH_PLANES:
            self._image.seek(plane)
        deep_png = _deep_png_bands(self._file, self._kind)
        width, height = self.size(0) if self._kind == "JPEG" else self._image.size
        deep = bool(deep_png) or self._image.mode in _DEEP
        return Header(width, height, deep_png or _bands(self._image), True, deep)

    def size(self, plane: Any) -> tuple[int, int]:
        if self._kind == "TIFF":  # its pages differ, and Pillow turns them itself
            return self.header(plane)[:2]
        width, height = self._image.size
        return (height, width) if self.orientation > 4 else (width, height)

    @cached_property
    def orientation(self) -> int:  # type: ignore[override]
        if self._kind == "PNG" and not _may_hold_exif(self._file):  # Pillow would decode it to find out
            return 1
        return next((n for n in range(2, 9) if n == _orientation(self._image)), 1)

    def gaps(self, box: Box) -> np.ndarray | None:
        left, top, width, height = box
        return None if self._clear is None else self._clear[top : top + height, left : left + width, None]

    @cached_property
    def _clear(self) -> np.ndarray | None:
        """The pixels that are wholly transparent, as around a cut-out or a map that was saved as PNG."""
        if not self._image.has_transparency_data or self.planes > 1:
            return None
        alpha = np.asarray(self._image.convert("RGBA"))[..., 3]
        return upright(alpha == 0, _orientation(self._image))

    def read(self, plane: Any, box: Box | None) -> Picture:
        try:
            return self._decode()
        except (OSError, SyntaxError, ValueError) as error:
            if getattr(error, "errno", None) or plane or self._kind not in ("PNG", "JPEG"):
                raise
            if self._kind == "PNG":  # metadata after the pixels is read only now
                return Photo(_without_metadata(self._file), "PNG")._decode()
            # If only the end marker is missing, it makes no difference what follows the last byte.
            self._file.seek(0)
            data = self._file.read()
            ended = (BytesIO(data + tail * 64 + _END_OF_JPEG) for tail in (b"\0", b"\xb7"))
            one, other = (Photo(file, "JPEG", self._size)._decode() for file in ended)
            if np.array_equal(one.pixels, other.pixels):
                return one
            raise

    def _decode(self) -> Picture:
        image = self._image
        if _deep_png_bands(self._file, self._kind) and not image.tell():  # Pillow keeps only the high byte
            self._file.seek(0)
            pixels = imagecodecs.png_decode(self._file.read())
            pixels = on_white(pixels) if pixels.ndim == 3 and pixels.shape[2] in (2, 4) else pixels
            return picture(upright(pixels, _orientation(image)), rgb=True)
        if self._size is None or self._kind != "JPEG" or max(image.size) <= small_jpeg.MAX_SIDE:
            return from_image(image)
        width, height = self.size(0)
        image.draft(None, (round(self._size * _DRAFT_MARGIN),) * 2)
        return from_image(image)._replace(width=width, height=height)


def _may_hold_exif(file: BinaryIO) -> bool:
    """Whether a PNG has a chunk that can state an orientation: EXIF itself, or text that holds it or XMP."""
    place, is_stated = file.tell(), False
    file.seek(8)
    while not is_stated and len(head := file.read(8)) == 8:
        end = file.tell() + int.from_bytes(head[:4]) + 4
        is_text = head[4:] in (b"tEXt", b"zTXt", b"iTXt")
        is_stated = head[4:] == b"eXIf" or (is_text and file.read(4) in (b"exif", b"Raw ", b"XML:"))
        file.seek(end)
    file.seek(place)
    return is_stated


def _without_metadata(file: BinaryIO) -> BinaryIO:
    """Strip a PNG to its pixels and a sound orientation, since Pillow refuses large or broken metadata."""
    file.seek(0)
    kept = [file.read(8)]
    while len(head := file.read(8)) == 8:
        rest = file.read(int.from_bytes(head[:4]) + 4)
        sound = head[4:] == b"eXIf" and zlib.crc32(head[4:] + rest[:-4]).to_bytes(4) == rest[-4:]
        kept += [head, rest] if sound or head[4:] in _PNG_PIXEL_CHUNKS else []
    return BytesIO(b"".join(kept))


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
    """Open a file with its format's class, since `Image.open` would apply Pillow's own pixel limit."""
    file.seek(0)
    if kind == "HEIC":
        return import_module("pillow_heif").HeifImageFile(file)
    name = "WebP" if kind == "WEBP" else kind.title()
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
    """Count the bands of a 16-bit PNG, without alpha. Any other file gives 0."""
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
