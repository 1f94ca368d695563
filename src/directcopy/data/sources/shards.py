"""WebDataset shards: tar files in which `0001.jpg` has its label in `0001.cls` or `0001.json`.

They are indexed once and read in place. Only a compressed one has to be unpacked, as one plain tar file.
"""

import json
import re
import tarfile
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from directcopy.core import progress
from directcopy.data.decoding import SIGNATURE_BYTES, kind_of
from directcopy.data.items import Unreadable, ranges
from directcopy.data.sources.archives import DAMAGE
from directcopy.data.sources.unpacking import SizeLimit, unpacked
from directcopy.data.sources.walk import is_litter
from directcopy.data.tables.columns import column_among

_LABELS = (".cls", ".json")
NUMBERED = re.compile(r"\d\.t(ar|gz)[.\w]*$")
_MOST_LABEL_BYTES = 1 << 20


class Shard(NamedTuple):
    paths: list[str]
    items: np.ndarray
    labels: list[Any]  # None where there is none


def has_labels(file: Path) -> bool:
    """Whether this is a tar file that begins with samples which have their labels beside them."""
    with suppress(*DAMAGE, OSError), file.open("rb") as opened, tarfile.open(fileobj=opened) as archive:
        keys = [_key(member.name) for member in islice(archive, 24) if member.isfile()]
        labelled = {key for key, suffix in keys if suffix in _LABELS}
        return any(key in labelled and suffix not in _LABELS for key, suffix in keys)
    return False


def _key(name: str) -> tuple[str, str]:
    """Return a file's sample, which is its path up to the first dot of its name, and its suffix."""
    folder, slash, base = name.rpartition("/")
    return folder + slash + base.partition(".")[0], Path(base).suffix.lower()


def read_shard(file: Path, nested: bool = False) -> Shard:
    """Index a shard, or read its index from the cache. `nested` is for a tar file of tar files."""
    try:
        folder = unpacked(file, partial(_index, file, nested))
    except DAMAGE as error:
        raise Unreadable(f"is a damaged or incomplete archive ({error})") from error
    members = json.loads((folder / "index.json").read_text())
    paths, offsets, lengths, labels = ([member[at] for member in members] for at in range(4))
    plain = folder / "plain.tar" if (folder / "plain.tar").exists() else file
    return Shard(paths, ranges(plain, offsets, np.array(lengths, np.int64)), labels)


def _index(file: Path, nested: bool, folder: Path, limit: SizeLimit) -> None:
    images, labels = [], dict[str, Any]()
    with file.open("rb") as opened, tarfile.open(fileobj=opened) as archive:
        if archive.fileobj is not opened:  # it is compressed
            with (folder / "plain.tar").open("wb") as target:
                archive.fileobj.seek(0)
                limit.copy(archive.fileobj, target)  # type: ignore[arg-type]
            return _index(folder / "plain.tar", nested, folder, limit)
        with progress.task(f"Indexing {file.name}", size := file.stat().st_size) as task:
            for name, offset, length, data in _members(archive, nested):
                if (suffix := _key(name)[1]) in _LABELS:
                    label, stem = _label(data.read(_MOST_LABEL_BYTES), suffix), name[: -len(suffix)]
                    if label is not None and (suffix == ".cls" or stem not in labels):
                        labels[stem] = label
                elif suffix in (".jpg", ".jpeg", ".png", ".webp") or kind_of(data.read(SIGNATURE_BYTES)):
                    images.append((name, offset, length))
                task.update(offset)
        if size < archive.offset + tarfile.BLOCKSIZE:
            raise tarfile.ReadError("its list of files breaks off")
    # Beside a picture, an array holds its features or its targets.
    pictured = {_key(name)[0] for name, _, _ in images if _key(name)[1] != ".npy"}
    images = sorted(
        entry for entry in images if _key(entry[0])[1] != ".npy" or _key(entry[0])[0] not in pictured
    )
    # By the longest name that fits: `cat.1.cls` is for `cat.1.jpg`, and `x.output.cls` for `x.input.jpg`.
    stems = {stem for name, _, _ in images for stem in (name, name.rpartition(".")[0])}
    shared = {_key(stem)[0]: label for stem, label in labels.items() if stem not in stems}
    known = shared | labels
    names = ((name, name.rpartition(".")[0], _key(name)[0]) for name, _, _ in images)
    image_labels = (next((known[stem] for stem in candidates if stem in known), None) for candidates in names)
    index = [(*image, label) for image, label in zip(images, image_labels, strict=True)]
    (folder / "index.json").write_text(json.dumps(index))


def _members(archive: tarfile.TarFile, nested: bool) -> Iterator[tuple[str, int, int, Any]]:
    """Yield the name, offset, length and content of each file."""
    for member in filter(tarfile.TarInfo.isfile, archive):
        name, data = member.name.removeprefix("./"), archive.extractfile(member)
        if nested:
            with tarfile.open(fileobj=data, mode="r:") as inner:
                for path, offset, length, content in _members(inner, False):
                    yield f"{name}/{path}", member.offset_data + offset, length, content
        elif not any(map(is_litter, name.split("/"))):
            yield name, member.offset_data, member.size, data


def _label(data: bytes, suffix: str) -> Any:
    if suffix == ".cls":
        return data.decode(errors="replace").strip()
    try:
        label = json.loads(data)
    except (ValueError, RecursionError):
        return None
    if isinstance(label, dict):
        label = label.get(column_among(label, "label") or "cls")
    return None if isinstance(label, dict) else label
