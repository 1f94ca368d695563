"""Opening an item's bytes, telling their format, and turning every decoder's failure into a reason."""

import errno
import logging
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from io import BytesIO
from typing import BinaryIO

from directcopy.data.decoding import video
from directcopy.data.items import CANNOT_OPEN, NOT_THERE, WHOLE_FILE, Item, Unreadable
from directcopy.errors import InputError

IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".png", ".tif", ".tiff", ".webp", ".bmp", ".gif", ".heic", ".npy", ".dcm"),
    *video.SUFFIXES,
)
SIGNATURE_BYTES = 132
_HEAD_BYTES = 1 << 16
_DECODER_LOGS = [logging.getLogger(name) for name in ("imagecodecs", "tifffile")]
_SIGNATURES = re.compile(
    rb"(?P<DICOM>.{128}DICM)|(?P<JPEG>\xff\xd8\xff)|(?P<PNG>\x89PNG)|(?P<TIFF>II[*+]\0|MM\0[*+])|(?P<WEBP>RIFF....WEBP)"
    rb"|(?P<GIF>GIF8[79]a)|(?P<BMP>BM.{12}[\x0c-\x7c]\0\0\0)|(?P<NPY>\x93NUMPY)|(?P<PPM>P[1-6]\s+[#\d])"
    rb"|(?P<AVIF>....ftyp(?:avi[fs]|mif1.{4,16}avif))|(?P<HEIC>....ftyp(?:he[iv][cxms]|m[is]f1))"
    rb"|(?P<JPEG2000>\0\0\0\x0cjP  |\xff\x4f\xff\x51)"
    rb"|(?P<VIDEO>....ftyp(?!crx |M4A )|\x1a\x45\xdf\xa3|RIFF....AVI )"
    rb"|(?P<RAW>....ftypcrx |FUJIFILMCCD-RAW|IIR[OS]|MMOR|IIU\0)",
    re.DOTALL,
)


def kind_of(head: bytes) -> str | None:
    """The format that a file's first `SIGNATURE_BYTES` announce."""
    match = _SIGNATURES.match(head)
    return match.lastgroup if match else None


def head_of(item: Item) -> bytes:
    """All of a range, but only the start of a file: it may be a video."""
    try:
        with open(item.file, "rb", buffering=0) as file:  # noqa: PTH123  (a Path costs as much as the read)
            if item.offset == WHOLE_FILE:
                return file.read(_HEAD_BYTES)
            file.seek(item.offset)
            data = file.read(item.length)
    except FileNotFoundError as error:
        raise Unreadable(NOT_THERE) from error
    except OSError as error:
        raise Unreadable(f"{CANNOT_OPEN}: {error.strerror}") from error
    if len(data) < item.length:
        raise Unreadable("is truncated")
    return data


def image_kind(item: Item, head: bytes) -> str:
    kind = kind_of(head)
    if kind is None and head.startswith(b"PK\3\4") and item.file.lower().endswith(".npz"):
        return "NPZ"
    if kind == "RAW":
        raise Unreadable("is a camera's raw file: develop it to TIFF or JPEG first")
    if kind is None and head.startswith((b"PK\3\4", b"PAR1", b"\x1f\x8b")):
        raise Unreadable("is an archive or a table from which no images were read")
    if kind is None:
        raise Unreadable("is not an image" if head else "is empty")
    return kind


def opened(item: Item, head: bytes) -> BinaryIO:
    whole = item.offset != WHOLE_FILE or len(head) == item.length
    return BytesIO(head) if whole else open(item.file, "rb")  # noqa: PTH123


@contextmanager
def explained(kind: str) -> Iterator[None]:
    """Around a decoder's work."""
    try:
        with _quietly():
            yield
    except (Unreadable, MemoryError, InputError):
        raise
    except Exception as error:  # on damaged input, decoders raise errors of every type
        if isinstance(error, OSError) and error.errno and error.errno != errno.EINVAL:  # that is a wild seek
            raise Unreadable(f"{CANNOT_OPEN}: {error.strerror}") from error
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
