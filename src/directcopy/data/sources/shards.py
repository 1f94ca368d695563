"""WebDataset shards: tar files in which `0001.jpg` has its label in `0001.cls` or `0001.json`.

They are indexed once and read in place. Only a compressed one has to be unpacked, as one plain tar file.
"""

import json
import re
import tarfile
from contextlib import suppress
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from directcopy import progress
from directcopy.data.decoding import SIGNATURE_BYTES, kind_of
from directcopy.data.items import Unreadable, ranges
from directcopy.data.sources.archives import DAMAGE
from directcopy.data.sources.labels import LABEL_COLUMNS, column_key
from directcopy.data.sources.unpacking import SizeLimit, unpacked
from directcopy.data.sources.walk import is_litter

_LABELS = (".cls", ".json")
_NUMBERED = re.compile(r"\d\.t(ar|gz)[.\w]*$")
_MOST_LABEL_BYTES = 1 << 20


class Shard(NamedTuple):
    paths: list[str]
    items: np.ndarray
    labels: list[Any]  # None where there is none


def is_numbered(name: str) -> bool:
    return bool(_NUMBERED.search(name))


def has_labels(file: Path) -> bool:
    """Whether this is a tar file that begins with samples which have their labels beside them."""
    with suppress(*DAMAGE, OSError), tarfile.open(file) as archive:
        keys = [_key(member.name) for member in islice(archive, 24) if member.isfile()]
        labelled = {key for key, suffix in keys if suffix in _LABELS}
        return any(key in labelled and suffix not in _LABELS for key, suffix in keys)
    return False


def _key(name: str) -> tuple[str, str]:
    """A sample's files share their path up to the first dot of the name."""
    folder, slash, base = name.rpartition("/")
    return folder + slash + base.partition(".")[0], Path(base).suffix.lower()


def read_shard(file: Path) -> Shard:
    try:
        folder = unpacked(file, partial(_index, file))
    except DAMAGE as error:
        raise Unreadable(f"is a damaged or incomplete archive ({error})") from error
    members = json.loads((folder / "index.json").read_text())
    paths, offsets, lengths, labels = ([member[at] for member in members] for at in range(4))
    plain = folder / "plain.tar" if (folder / "plain.tar").exists() else file
    return Shard(paths, ranges(plain, offsets, np.array(lengths, np.int64)), labels)


def _index(file: Path, folder: Path, limit: SizeLimit) -> None:
    try:
        tarfile.open(file, "r:").close()
    except tarfile.ReadError:
        with tarfile.open(file) as packed, (folder / "plain.tar").open("wb") as target:
            packed.fileobj.seek(0)
            limit.copy(packed.fileobj, target)  # type: ignore[arg-type]
        return _index(folder / "plain.tar", folder, limit)
    images, labels = [], dict[str, Any]()
    with (
        tarfile.open(file, "r:") as archive,
        progress.task(f"Indexing {file.name}", file.stat().st_size) as task,
    ):
        for member in archive:
            name = member.name.removeprefix("./")
            if any(map(is_litter, name.split("/"))) or not (
                member.isfile() and (data := archive.extractfile(member))
            ):
                continue
            suffix = _key(name)[1]
            if suffix in _LABELS:
                label = _label(data.read(_MOST_LABEL_BYTES), suffix)
                stem = name[: -len(suffix)]
                if label is not None and (suffix == ".cls" or stem not in labels):
                    labels[stem] = label
            elif kind_of(data.read(SIGNATURE_BYTES)) or suffix in (".jpg", ".jpeg", ".png", ".webp"):
                images.append((name, member.offset_data, member.size))
            task.update(member.offset_data)
        if file.stat().st_size < archive.offset + tarfile.BLOCKSIZE:
            raise tarfile.ReadError("its list of files breaks off")
    index = [(*image, _label_of(image[0], labels)) for image in sorted(images)]
    (folder / "index.json").write_text(json.dumps(index))


def _label_of(name: str, labels: dict[str, Any]) -> Any:
    """By the longest name that fits: `cat.1.cls` is for `cat.1.jpg`, and `0001.cls` for `0001.left.jpg`."""
    stems = (name, name.rpartition(".")[0], _key(name)[0])
    return next((labels[stem] for stem in stems if stem in labels), None)


def _label(data: bytes, suffix: str) -> Any:
    if suffix == ".cls":
        return data.decode(errors="replace").strip()
    try:
        found = json.loads(data)
    except (ValueError, RecursionError):
        return None
    if isinstance(found, dict):
        named = {column_key(key): value for key, value in found.items()}
        found = next((named[title] for title in (*LABEL_COLUMNS, "cls") if title in named), None)
    return None if isinstance(found, dict) else found
