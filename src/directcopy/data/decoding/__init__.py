"""Bytes to upright pixels. The format is told from the content, never from the name."""

import hashlib
import logging
import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from io import BytesIO
from typing import BinaryIO, TypeVar

import numpy as np
from PIL import Image

from directcopy.data.axes import band_order
from directcopy.data.decoding import npy, pillow, small_jpeg
from directcopy.data.decoding.picture import Header, Picture, header, picture
from directcopy.data.items import WHOLE_FILE, InMemory, Item, Unreadable
from directcopy.data.limits import check_dimensions

Found = TypeVar("Found")

CANNOT_OPEN = "cannot be opened"  # the one reason that can pass while the file stays the same
_HEAD_BYTES = 1 << 16
_DECODER_LOGS = [logging.getLogger(name) for name in ("imagecodecs", "tifffile")]
_SIGNATURES = re.compile(
    rb"(?P<JPEG>\xff\xd8\xff)|(?P<PNG>\x89PNG)|(?P<TIFF>II[*+]\0|MM\0[*+])|(?P<WEBP>RIFF....WEBP)"
    rb"|(?P<GIF>GIF8[79]a)|(?P<BMP>BM.{12}[\x0c-\x7c]\0\0\0)|(?P<NPY>\x93NUMPY)|(?P<PPM>P[1-6]\s+[#\d])"
    rb"|(?P<AVIF>....ftyp(?:avi[fs]|mif1.{4,16}avif))|(?P<HEIC>....ftyp(?:he[iv][cxms]|m[is]f1))"
    rb"|(?P<JPEG2000>\0\0\0\x0cjP  |\xff\x4f\xff\x51)",
    re.DOTALL,
)


def kind_of(head: bytes) -> str | None:
    """The image format that a file's first 32 bytes announce."""
    match = _SIGNATURES.match(head)
    return match.lastgroup if match else None


def probe(item: Item) -> Header:
    """Size and bands, as cheaply as the format allows. Raises `Unreadable`."""
    if isinstance(item.raw, InMemory):
        pixels, rgb, width, height = item.raw.picture()
        return header(width, height, pixels.shape[2], rgb, pixels.dtype != np.uint8)
    if item.raw:
        height, width, bands = (item.raw.shape[axis] for axis in item.raw.axes)
        deep = np.dtype(item.raw.dtype) not in (np.uint8, np.bool_)
        return header(width, height, bands, not deep, deep)
    head = _head(item)
    return small_jpeg.probe(head) or _with_file(item, head, _probe_file)


def decode(item: Item, size: int | None = None) -> Picture:
    """The pixels. Given `size`, a large JPEG may come reduced, never below it. Raises `Unreadable`."""
    if isinstance(item.raw, InMemory):
        return item.raw.picture()  # type: ignore[no-any-return]
    head = _head(item)
    if item.raw:
        return picture(
            np.frombuffer(head, item.raw.dtype).reshape(item.raw.shape).transpose(item.raw.axes), rgb=None
        )
    if small_jpeg.probe(head):
        try:
            return small_jpeg.decode(head)
        except (RuntimeError, ValueError):
            pass  # Pillow either manages, or gives the reason
    return _with_file(item, head, partial(_decode_file, size=size))


def from_memory(image: Image.Image | np.ndarray | BytesIO, bands: int | None = None) -> Picture:
    """An image that is no file. `bands` is the number that the encoder takes. Raises `Unreadable`."""
    if isinstance(image, BytesIO):
        return _with_file(Item("", 0), image.getvalue(), partial(_decode_file, size=None))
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
    if isinstance(item.raw, InMemory):
        return item.key.to_bytes(8)
    if item.offset != WHOLE_FILE:
        return hashlib.sha256(_head(item)).digest()
    with open(item.file, "rb") as file:  # noqa: PTH123
        return hashlib.file_digest(file, "sha256").digest()


def _head(item: Item) -> bytes:
    """All of a range, but only the start of a file: it may be a video."""
    try:
        with open(item.file, "rb", buffering=0) as file:  # noqa: PTH123  (a Path costs as much as the read)
            if item.offset == WHOLE_FILE:
                return file.read(_HEAD_BYTES)
            file.seek(item.offset)
            data = file.read(item.length)
    except FileNotFoundError as error:
        raise Unreadable("does not exist") from error
    except OSError as error:
        raise Unreadable(f"{CANNOT_OPEN}: {error.strerror}") from error
    if len(data) < item.length:
        raise Unreadable("is truncated")
    return data


def _with_file(item: Item, head: bytes, read: Callable[[BinaryIO, str], Found]) -> Found:
    kind = kind_of(head)
    if kind is None:
        if head.startswith((b"PK\3\4", b"PAR1", b"\x1f\x8b")):
            raise Unreadable("is an archive or a table from which no images were read")
        raise Unreadable("is not an image" if head else "is empty")
    whole = item.offset != WHOLE_FILE or len(head) == item.length
    try:
        with (
            BytesIO(head) if whole else open(item.file, "rb") as file,  # noqa: PTH123
            _quietly(),
        ):
            return read(file, kind)
    except (Unreadable, MemoryError):
        raise
    except Exception as error:  # on damaged input, decoders raise errors of every type
        detail = " ".join(str(error).split())[:100] or type(error).__name__
        raise Unreadable(f"is a damaged or truncated {kind} file ({detail})") from error


@contextmanager
def _quietly() -> Iterator[None]:
    """Without the decoders' remarks on odd tags, which would come once per file."""
    disabled = [log.disabled for log in _DECODER_LOGS]
    try:
        for log in _DECODER_LOGS:
            log.disabled = True
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        for log, was in zip(_DECODER_LOGS, disabled, strict=True):
            log.disabled = was


def _probe_file(file: BinaryIO, kind: str) -> Header:
    if kind == "TIFF":
        from directcopy.data.decoding import tiff  # slow to import, in every worker

        return tiff.probe(file)
    return npy.probe(file) if kind == "NPY" else pillow.probe(file, kind)


def _decode_file(file: BinaryIO, kind: str, size: int | None) -> Picture:
    if kind == "TIFF":
        from directcopy.data.decoding import tiff

        return tiff.decode(file)
    return npy.decode(file) if kind == "NPY" else pillow.decode(file, kind, size)
