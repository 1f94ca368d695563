"""The standard data sets by name. torchvision knows their addresses and checksums, and downloads them.

Files that a user has put in place by hand are not verified. Any folder or archive that holds these data sets'
published files is read too.
"""

import shutil
from http.client import HTTPException
from pathlib import Path

from directcopy.core import progress
from directcopy.core.errors import InputError
from directcopy.data import cache
from directcopy.data.sources import imagenet

_TORCHVISION_NAMES = {name: name.upper() for name in ("cifar10", "cifar100", "stl10", "mnist")}
_TORCHVISION_NAMES["fashion-mnist"] = "FashionMNIST"
NAMES = (*_TORCHVISION_NAMES, "imagenet")


def standard_name(word: str) -> str | None:
    """Return the data set that a word such as `CIFAR-10` names, if any."""
    plain = word.lower().replace("-", "").replace("_", "")
    return next((name for name in NAMES if name.replace("-", "") == plain), None)


def fetch(name: str) -> Path:
    """Return the folder of a data set's files, downloading them if nobody has put any there."""
    folder = cache.cache_folder() / "datasets" / name
    with cache.locked("datasets", name, name):
        if not any(folder.glob("[!.]*")):
            if name == "imagenet":
                raise InputError(
                    f"ImageNet cannot be downloaded without an account. Get {imagenet.TRAIN}, {imagenet.VAL} "
                    f"and {imagenet.DEVKIT} from https://image-net.org and put them, or links to them, in "
                    f"{folder}. Or name the folder of your own copy."
                )
            _download(name, folder)
    return folder


def _download(name: str, folder: Path) -> None:
    """Download into another folder first, so that half a download is never taken for the data."""
    from torchvision import datasets

    known = getattr(datasets, _TORCHVISION_NAMES[name])
    if hasattr(known, "resources"):
        files = [(file, [mirror + file for mirror in known.mirrors], md5) for file, md5 in known.resources]
    else:
        files = [(known.filename, [known.url], known.tgz_md5)]
    staging = folder.with_name(f".{name}")
    staging.mkdir(parents=True, exist_ok=True)
    progress.note(f"Downloading {name} to {folder}.")
    for file, urls, md5 in files:
        for url in urls:
            try:
                datasets.utils.download_url(url, str(staging), file, md5)
                break
            except (OSError, HTTPException, RuntimeError) as error:
                failure = error
        else:
            shutil.rmtree(staging)
            addresses = ", ".join(urls[0] for _, urls, _ in files)
            raise InputError(
                f"Could not download {name}: {str(failure).rstrip('.')}. On a machine with a network, "
                f"get {addresses} and put {'it' if len(files) == 1 else 'them'} in {folder}"
            ) from failure
    folder.mkdir(exist_ok=True)
    for file, _, _ in files:
        (staging / file).replace(folder / file)
    shutil.rmtree(staging)
