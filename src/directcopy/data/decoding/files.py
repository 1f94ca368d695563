"""Opening an item's bytes, telling their format, and turning every decoder's failure into a reason."""

import errno
import logging
import re
import warnings
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from io import BytesIO
from typing import Any, BinaryIO

import numpy as np
import PIL

from directcopy.core.errors import InputError, import_extra
from directcopy.data import buckets
from directcopy.data.buckets import is_url
from directcopy.data.decoding.other_formats import reason_for
from directcopy.data.items import CANNOT_OPEN, NOT_THERE, WHOLE_FILE, Item, Unreadable, hash64, iter_items

VIDEO_SUFFIXES = (
    *(".mp4", ".m4v", ".mov", ".3gp", ".avi", ".mkv", ".webm", ".ogv", ".mxf"),
    *(".mpg", ".mpeg", ".vob", ".mts", ".m2ts", ".wmv", ".asf", ".flv"),
)
_SLIDE_SUFFIXES = (".mrxs", ".vms", ".vmu", ".svslide", ".czi")  # those that are no TIFF
IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".png", ".tif", ".tiff", ".webp", ".bmp", ".gif", ".heic", ".avif", ".npy", ".dcm"),
    *(".jp2", ".svs", ".ndpi", ".scn", *_SLIDE_SUFFIXES, *VIDEO_SUFFIXES),
)
IS_RAW = "is a camera's raw file: develop it to TIFF or JPEG first"
EXTRAS = {"HEIC": ("pillow_heif", "heic"), "DICOM": ("pydicom", "dicom"), "VIDEO": ("av", "video")}
SIGNATURE_BYTES = 400
_VERSION = 4  # raise it when the same file would give other pixels
_HEAD_BYTES = 1 << 16
_DECODER_LOGS = [logging.getLogger(name) for name in ("imagecodecs", "tifffile", "pydicom", "rasterio._env")]
_REQUESTS, _MOST_FETCHED_BYTES = ThreadPoolExecutor(32), 16_000_000
_SIGNATURES = re.compile(
    rb"(?P<DICOM>.{128}DICM|[\x02\x08]\0[\0-\x20]\0(?:[A-Z]{2}|[\0-\x40]\0\0\0))"  # also with no header
    rb"|(?P<JPEG>\xff\xd8\xff)|(?P<PNG>\x89PNG)|(?P<TIFF>II[*+]\0|MM\0[*+])|(?P<WEBP>RIFF....WEBP)"
    rb"|(?P<GIF>GIF8[79]a)|(?P<BMP>BM.{12}[\x0c-\x7c]\0\0\0)|(?P<NPY>\x93NUMPY)|(?P<PPM>P[1-6]\s+[#\d])"
    rb"|(?P<AVIF>....ftyp(?:avi[fs]|mif1.{4,16}avif))|(?P<HEIC>....ftyp(?:he[iv][cxms]|m[is]f1))"
    rb"|(?P<JPEG2K>\0\0\0\x0cjP  .{,80}colr\x01..\0\0\0[\x0c\x12])"  # CMYK or YCbCr, for Pillow
    rb"|(?P<JPEG2000>\0\0\0\x0cjP  |\xff\x4f\xff\x51)"
    rb"|(?P<VIDEO>....ftyp(?!crx |M4A )|\x1a\x45\xdf\xa3|RIFF....AVI |\0\0\x01\xba|G[\0\x40].{186}G.{187}G)"
    rb"|(?P<RAW>....ftypcrx |FUJIFILMCCD-RAW|IIR[OS]|MMOR|IIU\0)",
    re.DOTALL,
)


def module(name: str) -> Any:
    """Import a format's module when it is first needed, since their libraries slow every worker's start."""
    return import_module(f"{__package__}.{name}")


def kind_of(head: bytes) -> str | None:
    """Return the format that a file's first `SIGNATURE_BYTES` announce."""
    match = _SIGNATURES.match(head)
    return match.lastgroup if match else None


def head_of(item: Item) -> bytes:
    """Read all the bytes of a range, but only the start of a whole file, which may be huge."""
    data = item.file.head if isinstance(item.file, _Fetched) else _head(item, _HEAD_BYTES)
    if isinstance(data, Unreadable):
        raise data
    if item.offset != WHOLE_FILE and len(data) < item.length:
        raise Unreadable("is truncated")
    return data


def _head(item: Item, most: int) -> bytes | Unreadable:
    start, count = (0, most) if item.offset == WHOLE_FILE else (item.offset, item.length)
    try:
        if is_url(item.file):
            return buckets.fetch(item.file, start, start + min(count, item.length))
        with open(item.file, "rb", buffering=0) as file:  # noqa: PTH123  (a Path costs as much as the read)
            file.seek(start)
            return file.read(count)
    except OSError as error:
        return Unreadable(NOT_THERE if error.errno == errno.ENOENT else f"{CANNOT_OPEN}: {error.strerror}")


class _Fetched(str):
    """An item's URL, with the bytes that have come from it."""

    head: bytes | Unreadable


def fetched(items: np.ndarray, whole: bool = True) -> np.ndarray:
    """Fetch the items that lie in a bucket: their starts, or all their bytes if small and `whole`."""

    def fetch(item: Item) -> str:
        if item.region or isinstance(item.file, _Fetched) or not is_url(item.file):
            return item.file
        most = item.length if whole and item.length <= _MOST_FETCHED_BYTES else _HEAD_BYTES
        (file := _Fetched(item.file)).head = _head(item, most)
        return file

    if any(map(is_url, items["file"])):
        (items := items.copy())["file"] = np.array(list(_REQUESTS.map(fetch, iter_items(items))), object)
    return items


def is_fetched_whole(item: Item) -> bool:
    head = item.file.head if isinstance(item.file, _Fetched) else None
    return isinstance(head, bytes) and len(head) == item.length


def image_kind(item: Item, head: bytes) -> str:
    name = item.file.lower() if head else ""
    kind = "SLIDE" if name.endswith(_SLIDE_SUFFIXES) else kind_of(head)
    kind = "VIDEO" if name.endswith(VIDEO_SUFFIXES) and (item.region or not kind) else kind
    if kind is None and head.startswith(b"PK\3\4") and name.endswith(".npz"):
        return "NPZ"
    if kind is None and (reason := reason_for(name, head)):
        raise Unreadable(reason)
    if kind is None and head.startswith((b"PK\3\4", b"PAR1", b"\x1f\x8b")):
        raise Unreadable("is an archive or a table from which no images were read")
    if kind is None or kind == "RAW":
        raise Unreadable(IS_RAW if kind else "is not an image" if head else "is empty")
    if kind in EXTRAS:
        try:
            import_extra(*EXTRAS[kind], "reading it")
        except InputError as error:
            raise Unreadable(f"is {kind.replace('VIDEO', 'a video')}, and {error}") from error
    return kind


def opened(item: Item, head: bytes) -> BinaryIO:
    if item.offset != WHOLE_FILE or len(head) == item.length:
        return BytesIO(head)
    if is_url(item.file):
        return buckets.stream(item.file, item.length)
    return open(item.file, "rb")  # noqa: PTH123


@contextmanager
def explained(kind: str, item: Item) -> Iterator[None]:
    """Turn a decoder's errors into `Unreadable`, and silence its remarks on odd tags."""
    disabled = [log.disabled for log in _DECODER_LOGS]
    try:
        for log in _DECODER_LOGS:
            log.disabled = True
        with warnings.catch_warnings(action="ignore"):
            yield
    except (Unreadable, MemoryError, InputError):
        raise
    except Exception as error:  # on damaged input, decoders raise errors of every type
        if isinstance(error, OSError) and error.errno and error.errno != errno.EINVAL:  # that is a wild seek
            raise Unreadable(f"{CANNOT_OPEN}: {error.strerror}") from error
        detail = " ".join(str(error.__cause__ or error).split())[:100] or type(error).__name__
        # GDAL does not tell a failed request from damage, and only damage may be remembered.
        unsure = f"{CANNOT_OPEN}, or " * (is_url(item.file) and "rasterio" in type(error).__module__)
        raise Unreadable(f"{unsure}is a damaged or truncated {kind} file ({detail})") from error
    finally:
        for log, was in zip(_DECODER_LOGS, disabled, strict=True):
            log.disabled = was


@cache
def decoder_version() -> int:
    """Return a number that changes when a file might be decoded differently, or become readable."""
    extras = [find_spec(name) is not None for name in ("pillow_heif", "pydicom")]
    return hash64(f"{_VERSION} {PIL.__version__} {extras}".encode())
