"""ImageNet (ILSVRC 2012) as it is published. Its tar files are indexed and read in place, not unpacked."""

import io
import tarfile
from pathlib import Path

from directcopy.core import progress
from directcopy.core.errors import InputError
from directcopy.data.collection import SourceRows
from directcopy.data.items import Unreadable
from directcopy.data.sources.archives import DAMAGE
from directcopy.data.sources.shards import read_shard

TRAIN, VAL = "ILSVRC2012_img_train.tar", "ILSVRC2012_img_val.tar"
DEVKIT = "ILSVRC2012_devkit_t12.tar.gz"


def read_tar(name: str, file: Path) -> SourceRows:
    """Read the training or the validation images. Classes are WordNet ids, as in an unpacked copy."""
    inner, items, _ = read_shard(file, nested=file.name == TRAIN)
    if not inner:
        raise Unreadable("holds no images")
    if file.name == TRAIN:
        split, names = "train", [path.partition(".tar/")[0] for path in inner]
    else:
        split, names = "val", _validation_classes(file.with_name(DEVKIT), len(inner))
    return SourceRows([f"{name}/{path}" for path in inner], items, names, [split] * len(inner))


def _validation_classes(devkit: Path, count: int) -> list[str]:
    """Read the validation images' classes, in the order of their names, from the development kit."""
    from scipy.io import loadmat

    if not devkit.is_file():
        progress.warn(f"The validation images have no labels: put {DEVKIT} in {devkit.parent}.")
        return [""] * count
    try:
        with tarfile.open(fileobj=io.BytesIO(devkit.read_bytes())) as archive:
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
