"""Stacks of images in .npy, .npz and idx files, paired with their labels by name.

Object arrays are never unpickled. In a folder, a .npy file of two or three axes is one image, unless it is
named like a stack, and so is a .npz that holds one image. Stacks without labels take their folder's class.
"""

import gzip
import math
import re
import struct
import zipfile
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from tokenize import TokenError
from typing import NamedTuple

import numpy as np

from directcopy.core import progress
from directcopy.core.errors import InputError
from directcopy.data.axes import band_order, is_one_image
from directcopy.data.buckets import is_url
from directcopy.data.collection import SourceRows, source_rows
from directcopy.data.decoding.files import head_of
from directcopy.data.decoding.npy import ArrayHeader, array_header, headers_in
from directcopy.data.items import Item, Raw, Unreadable, first_bytes, ranges, refusing
from directcopy.data.limits import check_dimensions
from directcopy.data.sources import archives
from directcopy.data.sources.naming import split_of_file, words
from directcopy.data.sources.unpacking import SizeLimit, unpacked
from directcopy.data.tables.class_names import TASK, class_list, label_names

_IDX_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
_ROLES = {
    **dict.fromkeys(("x", "xs", "images", "imgs", "image", "img", "data", "pixels"), "images"),
    **dict.fromkeys(("y", "ys", "labels", "label", "targets", "target", "masks", "mask"), "labels"),
}
_CLASS_LISTS = ("classes", "class_names", "label_names", "target_names")
_FORMAT_WORDS = re.compile(r"\.(npy|npz|gz)\b|[-._]?idx\d?([-._]u?[a-z]+)?")
_BAD_HEADER = (ValueError, SyntaxError, TokenError, EOFError)


class StoredArray(NamedTuple):
    """An array that lies uncompressed in `file`. `name` is its path as the user knows it."""

    name: str
    file: Path
    offset: int
    dtype: np.dtype
    shape: tuple[int, ...]
    fortran: bool = False

    def mapped(self) -> np.ndarray:
        if self.dtype.hasobject:
            raise InputError(
                f"{self.name} holds Python objects, which are never unpickled. "
                "Save it as numbers or text, for example with `.astype(str)`."
            )
        if not math.prod(self.shape):
            return np.empty(self.shape, self.dtype)
        if is_url(self.file):
            data = head_of(Item(str(self.file), self.offset, math.prod(self.shape) * self.dtype.itemsize))
            return np.frombuffer(data, self.dtype).reshape(self.shape, order="F" if self.fortran else "C")
        return np.memmap(self.file, self.dtype, "r", self.offset, self.shape, "F" if self.fortran else "C")


def open_npy(name: str, file: Path) -> StoredArray:
    try:
        with file.open("rb") as opened:
            shape, fortran, dtype, offset = array_header(opened)
    except _BAD_HEADER as error:
        raise Unreadable("is a damaged .npy file") from error
    return _require_complete(StoredArray(name, file, offset, dtype, shape, fortran))


def npz_headers(file: Path) -> dict[str, ArrayHeader]:
    try:
        with file.open("rb") as opened, zipfile.ZipFile(opened) as archive:
            return headers_in(archive)
    except (*archives.DAMAGE, *_BAD_HEADER) as error:
        raise Unreadable("is a damaged .npz file") from error


def open_npz(name: str, file: Path) -> list[StoredArray]:
    shapes = {member: header.shape for member, header in npz_headers(file).items()}
    if all(len(shape) < 3 for shape in shapes.values()):  # embeddings, say: not worth unpacking
        raise no_images(shapes)
    folder = archives.unpack(file)
    members = sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*.npy"))
    return [open_npy(f"{name}/{member.removesuffix('.npy')}", folder / member) for member in members]


def is_idx(file: Path) -> bool:
    with suppress(OSError, *archives.DAMAGE), file.open("rb") as opened:
        if (head := opened.read(4)).startswith(b"\x1f\x8b"):
            opened.seek(0)
            head = gzip.GzipFile(fileobj=opened).read(4)
        return len(head) == 4 and head[:2] == b"\0\0" and head[2] in _IDX_TYPES and 1 <= head[3] <= 4
    return False


def open_idx(name: str, file: Path) -> StoredArray:
    """Open an idx file: two zero bytes, a type code, the number and lengths of its axes, and its values."""
    if (head := first_bytes(file, 20)).startswith(b"\x1f\x8b"):
        try:
            return open_idx(name, unpacked(file, partial(_gunzip, file)) / "idx")
        except archives.DAMAGE as error:
            raise Unreadable("is a damaged or incomplete gzip file") from error
    offset = 4 + 4 * head[3]
    if len(head) < offset:
        raise Unreadable("is truncated")
    shape = struct.unpack(f">{head[3]}I", head[4:offset])
    return _require_complete(StoredArray(name, file, offset, np.dtype(_IDX_TYPES[head[2]]), shape))


def _gunzip(file: Path, folder: Path, limit: SizeLimit) -> None:
    with file.open("rb") as packed, gzip.open(packed) as source, (folder / "idx").open("wb") as target:
        limit.copy(source, target)  # type: ignore[arg-type]


def _require_complete(array: StoredArray) -> StoredArray:
    needed = array.offset + math.prod(array.shape) * array.dtype.itemsize
    if not array.dtype.hasobject and array.file.stat().st_size < needed:
        raise Unreadable(f"is truncated: it is too short for its shape, {array.shape}")
    return array


def no_images(shapes: dict[str, tuple[int, ...]]) -> Unreadable:
    listed = ", ".join(f"{name.removesuffix('.npy')} has shape {shape}" for name, shape in shapes.items())
    return Unreadable(
        f"holds no array of images, shaped (N, H, W), (N, H, W, C) or (N, C, H, W): {listed or 'it is empty'}"
    )


def role(name: str) -> tuple[str, tuple[str, ...]]:
    """Return whether a name says "images" or "labels", and the rest of it, which partners share."""
    folder, _, base = name.rpartition("/")
    name_words = words(_FORMAT_WORDS.sub(" ", base))
    roles = {_ROLES[word] for word in name_words if word in _ROLES}
    return max(roles, default=""), (folder, *(word for word in name_words if word not in _ROLES))


def image_parts(arrays: Sequence[StoredArray], alone: str = "") -> list[SourceRows]:
    """Return the rows of each stack among `arrays`, with the splits that their names give.

    `alone` is the file that the user named: its own name makes it neither a split nor a stack of masks.
    """
    roles = {array.name: role(array.name) for array in arrays}
    stacks = [array for array in arrays if len(array.shape) in (3, 4) and array.dtype.kind in "buif"]
    stacks = [array for array in stacks if roles[array.name][0] != "labels" or array.name == alone]
    labels = [array for array in arrays if len(array.shape) in (1, 2)]
    lists = [array for array in labels if _base(array) in _CLASS_LISTS and array.dtype.kind in "US"]
    known = class_list(lists[0].mapped().ravel().tolist()) if lists else []
    partners = {roles[array.name][1]: array for array in labels if roles[array.name][0] == "labels"}
    if len(stacks) == 1:  # no need for the names to match
        only = [*partners.values()] or [array for array in labels if re.fullmatch(r"arr_\d", _base(array))]
        if len(only) == 1 and only[0].shape[0] == stacks[0].shape[0]:
            partners = {roles[stacks[0].name][1]: only[0]}

    parts = []
    for stack in stacks:
        partner = partners.get(roles[stack.name][1])
        names = _labels(partner, known) if partner else None
        split = split_of_file(stack.name.removeprefix(alone))
        parts.append(source_rows(stack.name, _rows(stack), names, split, known))
    return parts


def _base(array: StoredArray) -> str:
    return array.name.rpartition("/")[2].removesuffix(".npy")


def _labels(array: StoredArray, known: Sequence[str]) -> list[str] | None:
    values = array.mapped()
    if values.ndim == 2 and values.shape[1] != 1:
        if TASK.get() == "tags" and np.isin(values, (0, 1)).all():
            return label_names([np.flatnonzero(row).tolist() for row in values], known)
        if not (np.isin(values, (0, 1)).all() and (values.sum(axis=1) <= 1).all()):
            progress.warn(f"Left out {array.name}: it holds several values for each image, not one class.")
            return None
        values = np.where(values.any(axis=1), values.argmax(axis=1), -1)  # one-hot
    return label_names(values.ravel().tolist(), known)


def _rows(stack: StoredArray) -> np.ndarray:
    shape = stack.shape
    if len(shape) == 3:
        shape = (1, *shape) if is_one_image(shape) else (*shape, 1)
    raw = Raw(stack.dtype.str, (shape[1], shape[2], shape[3]), band_order(shape[1:]))
    height, width, bands = (raw.shape[axis] for axis in raw.axes)
    with refusing(f"Each image in {stack.name}", ""):
        check_dimensions(width, height, bands)
    file, offset = stack.file, stack.offset
    if stack.fortran:  # an image's values are scattered over the whole file
        file, offset = unpacked(file, partial(_in_row_order, stack)) / "rows", 0
    length = math.prod(raw.shape) * stack.dtype.itemsize
    return ranges(file, offset + length * np.arange(shape[0]), length, raw)


def _in_row_order(stack: StoredArray, folder: Path, limit: SizeLimit) -> None:
    values = stack.mapped()
    limit.expect(values.nbytes)
    with (folder / "rows").open("wb") as target:
        for row in values:
            limit.write(row.tobytes(), target)
