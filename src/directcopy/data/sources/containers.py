"""Files that hold many images: telling which kind each is, and reading them together."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from directcopy.data.collection import SourceRows
from directcopy.data.decoding.npy import only_image
from directcopy.data.items import Unreadable, first_bytes
from directcopy.data.sources import arrays, cifar, parquet, stl10
from directcopy.data.sources.naming import split_of_file
from directcopy.data.tables.parsing import is_table

SUFFIXES = (".npy", ".npz", ".parquet", ".pq", ".arrow", ".gz", ".bin", "ubyte")
_NAMED = re.compile(rf"({'|'.join(map(re.escape, SUFFIXES))}|idx[^/]*|_batch(_\d)?)$", re.IGNORECASE)
_CANDIDATE = re.compile(rf"{_NAMED.pattern}|(^|/)[^./]*$", re.IGNORECASE)
_SCRATCH = re.compile(r"cache-[0-9a-f]{16}\w*\.arrow")  # what `datasets` keeps of a `map` or a `filter`
# Past this many, .npy files in a folder are one image each, and their headers are not read for the index.
_MOST_STACKS, _MOST_REMOTE_STACKS = 2000, 32


class Contents(NamedTuple):
    parts: list[SourceRows]
    used: set[str]  # the files that the parts came from, labels and class lists included
    failed: dict[str, str]  # path -> reason
    pictures: set[str]  # .npz files that are one image each


def candidates(paths: list[str], remote: bool) -> list[int]:
    """Return the rows of the files that may be containers, by name alone. In a bucket, it must say so."""
    names = _NAMED if remote else _CANDIDATE
    plain = (".jpg", ".jpeg", ".png", ".JPEG", ".JPG", ".tif")
    rows = [row for row, path in enumerate(paths) if not path.endswith(plain) and names.search(path)]
    others = [row for row in rows if not paths[row].lower().endswith(".npy")]
    return rows if len(rows) - len(others) <= (_MOST_REMOTE_STACKS if remote else _MOST_STACKS) else others


def kind_of(file: Path) -> str | None:
    try:
        head = first_bytes(file, 8)
    except OSError:
        return None
    if head.startswith(b"\x93NUMPY"):
        return "npy"
    if head.startswith(b"PAR1") or (file.suffix == ".arrow" and head.startswith(b"\xff" * 4)):
        return "parquet"
    if file.suffix.lower() == ".npz":
        return "npz"
    if file.name in stl10.IMAGE_FILES:
        return "stl10"
    if cifar.is_batch(file):
        return "cifar"
    return "idx" if arrays.is_idx(file) else None


def read_containers(files: Mapping[str, Path], columns: Mapping[str, str], alone: str = "") -> Contents:
    """Read files of many images. `alone` is the file that the user named, whose name gives it no split."""
    contents = Contents([], set(), {}, set())
    loose: list[arrays.StoredArray] = []
    for path, file in files.items():
        packed = path.removesuffix(".gz") in files and path.endswith(".gz")  # torchvision keeps both
        if packed or (not alone and _SCRATCH.fullmatch(file.name)):
            contents.used.add(path)
            continue
        try:
            kind = kind_of(file)
            if kind in ("npy", "idx"):
                loose.append((arrays.open_npy if kind == "npy" else arrays.open_idx)(path, file))
            elif kind == "npz" and not alone and only_image(arrays.npz_headers(file)):
                contents.pictures.add(path)
            elif kind and not is_table(file):
                contents.parts.extend(_read(kind, path, file, columns, alone))
                extras = {"cifar": cifar.EXTRAS, "stl10": stl10.EXTRAS}.get(kind, ())
                contents.used.update([path, *(path.removesuffix(file.name) + extra for extra in extras)])
        except Unreadable as error:
            contents.failed[path] = str(error)

    labelled = {arrays.role(array.name)[1] for array in loose if _is_labels(array)}
    stacks = [array for array in loose if array.name == alone or _is_stack(array, labelled)]
    if stacks:
        together = stacks + [array for array in loose if array.name != alone and _is_labels(array)]
        parts = arrays.image_parts(together, alone)
        contents.parts.extend(parts)
        contents.used.update(array.name for array in together if parts)
        if alone and not parts:
            contents.failed[alone] = str(arrays.no_images({alone: stacks[0].shape}))
    return contents


def _is_labels(array: arrays.StoredArray) -> bool:
    return len(array.shape) == 1 or (len(array.shape) == 2 and arrays.role(array.name)[0] == "labels")


def _is_stack(array: arrays.StoredArray, labelled: set[tuple[str, ...]]) -> bool:
    """Whether an array holds many images. In a folder, one of three axes does only if its name says so."""
    if len(array.shape) != 3:
        return len(array.shape) == 4
    role, rest = arrays.role(array.name)
    numbered = any(character.isdigit() for word in rest[1:] for character in word)
    says_images = role == "images" or bool(split_of_file(" ".join(rest[1:])))
    named = rest in labelled or (says_images and not numbered)
    return not array.name.lower().endswith(".npy") or (named and not arrays.is_one_image(array.shape))


def _read(kind: str, path: str, file: Path, columns: Mapping[str, str], alone: str) -> list[SourceRows]:
    if kind == "parquet":
        return [parquet.read_images(path, file, "" if alone else split_of_file(path), columns)]
    if kind == "npz":
        members = arrays.open_npz(path, file)
        if not (parts := arrays.image_parts(members, alone)):
            raise arrays.no_images({member.name: member.shape for member in members})
        return parts
    part = cifar.read_batch(path, file) if kind == "cifar" else stl10.read_split(path, file)
    return [part._replace(splits=[""] * len(part.paths)) if alone else part]
