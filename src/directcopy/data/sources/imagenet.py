"""ImageNet (ILSVRC 2012) as it is published. Its tar files are indexed and read in place, not unpacked."""

import io
import json
import tarfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from directcopy import progress
from directcopy.data.collection import Part
from directcopy.data.items import Unreadable, ranges
from directcopy.data.sources.archives import DAMAGE
from directcopy.data.sources.unpacking import SizeLimit, unpacked
from directcopy.errors import InputError

TRAIN, VAL = "ILSVRC2012_img_train.tar", "ILSVRC2012_img_val.tar"
DEVKIT = "ILSVRC2012_devkit_t12.tar.gz"


def read_tar(name: str, file: Path) -> Part:
    """Classes are WordNet ids, as in an unpacked copy."""
    try:
        members = json.loads((unpacked(file, partial(_index, file)) / "index.json").read_text())
    except DAMAGE as error:
        raise Unreadable(f"is a damaged or incomplete archive ({error})") from error
    if not members:
        raise Unreadable("holds no images")
    inner, offsets, lengths = zip(*members, strict=True)
    if file.name == TRAIN:
        split, names = "train", [path.partition(".tar/")[0] for path in inner]
    else:
        split, names = "val", _validation_classes(file.with_name(DEVKIT), len(inner))
    items = ranges(file, offsets, np.array(lengths))
    return Part([f"{name}/{path}" for path in inner], items, names, [split] * len(inner))


def _index(file: Path, folder: Path, _: SizeLimit) -> None:
    with (
        tarfile.open(file, "r:") as archive,
        progress.task(f"Indexing {file.name}", file.stat().st_size) as task,
    ):
        members = []
        for member in _members(archive):
            members.append(member)
            task.update(member[1])
    (folder / "index.json").write_text(json.dumps(sorted(members)))


def _members(archive: tarfile.TarFile) -> Iterator[tuple[str, int, int]]:
    """The name, offset and length of each file. The training set is a tar of one tar per class."""
    for member in filter(tarfile.TarInfo.isfile, archive):
        name = member.name.removeprefix("./")
        if not name.endswith(".tar"):
            yield name, member.offset_data, member.size
            continue
        with tarfile.open(fileobj=archive.extractfile(member), mode="r:") as nested:
            for inner, offset, length in _members(nested):
                yield f"{name}/{inner}", member.offset_data + offset, length


def _validation_classes(devkit: Path, count: int) -> list[str]:
    """The development kit numbers the class of each image, in the order of their names."""
    from scipy.io import loadmat

    if not devkit.is_file():
        progress.warn(f"The validation images have no labels: put {DEVKIT} in {devkit.parent}.")
        return [""] * count
    try:
        with tarfile.open(devkit) as archive:
            files = {
                Path(member.name).name: opened.read()
                for member in archive
                if member.name.endswith(("/meta.mat", "_ground_truth.txt"))
                and (opened := archive.extractfile(member))
            }
        synsets = loadmat(io.BytesIO(files["meta.mat"]), squeeze_me=True)["synsets"]
        wordnet_ids = {int(synset[0]): str(synset[1]) for synset in synsets}
        numbers = files["ILSVRC2012_validation_ground_truth.txt"].split()
        names = [wordnet_ids[int(number)] for number in numbers]
    except (*DAMAGE, KeyError, ValueError) as error:
        raise InputError(f"{devkit} is damaged. Download it again.") from error
    if len(names) != count:
        raise InputError(
            f"{VAL} has {count:,} images, but {devkit} has {len(names):,} labels. Get both again."
        )
    return names
