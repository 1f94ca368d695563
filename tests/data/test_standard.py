"""Tiny copies in the published formats. torchvision's readers are the reference; nothing is downloaded."""

import gzip
import io
import pickle
import shutil
import struct
import tarfile
from pathlib import Path
from urllib.error import URLError

import numpy as np
import pytest
import scipy.io
from torchvision import datasets

from directcopy import InputError
from directcopy.data import open_collection


@pytest.fixture(autouse=True)
def server(tmp_path, monkeypatch):
    """Downloads come from this folder, and fail as if offline when it lacks the file."""
    folder = tmp_path / "server"
    folder.mkdir()

    def download_url(url, root, filename, md5):
        assert url.endswith(filename)
        assert len(md5) == 32
        if not (folder / filename).exists():
            Path(root, filename).write_bytes(b"half")
            raise URLError("Name or service not known")
        shutil.move(folder / filename, root)

    monkeypatch.setattr(datasets.utils, "download_url", download_url)
    monkeypatch.setattr(datasets.cifar, "check_integrity", lambda *_: True)
    monkeypatch.setattr(datasets.stl10, "check_integrity", lambda *_: True)
    monkeypatch.chdir(tmp_path)
    return folder


def tar(file, *members):
    with tarfile.open(file, "w:gz" if file.suffix == ".gz" else "w") as archive:
        for member in members:
            archive.add(member, member.name)
    return file


class Python2Pickler(pickle._Pickler):
    """As the published files were written: text and bytes are one type, and NumPy had `numpy.core`."""

    def save(self, thing, save_persistent_id=True):
        if isinstance(thing, str | bytes):
            data = thing.encode() if isinstance(thing, str) else thing
            self.write(pickle.BINSTRING + struct.pack("<i", len(data)) + data)
        elif getattr(thing, "__name__", "") == "_reconstruct":
            self.write(pickle.GLOBAL + b"numpy.core.multiarray\n_reconstruct\n")
        else:
            super().save(thing)


def dump(file, value):
    buffer = io.BytesIO()
    Python2Pickler(buffer, 2).dump(value)
    file.parent.mkdir(exist_ok=True)
    file.write_bytes(buffer.getvalue())


def assert_same(pixels, split, images, labels):
    rows = np.flatnonzero(pixels.splits == split)
    np.testing.assert_array_equal(pixels.images[rows], images)
    assert pixels.labels[rows].tolist() == list(labels)
    assert pixels.skipped == []


@pytest.mark.filterwarnings(
    "ignore::DeprecationWarning", "ignore::numpy.exceptions.VisibleDeprecationWarning"
)
@pytest.mark.parametrize(
    ("name", "reference"), [("cifar10", datasets.CIFAR10), ("CIFAR-100", datasets.CIFAR100)]
)
def test_cifar(tmp_path, server, rng, load, name, reference):
    folder, key = tmp_path / reference.base_folder, "labels" if name == "cifar10" else "fine_labels"
    for file, _ in reference.train_list + reference.test_list:
        data = rng.integers(0, 256, (4, 3072), dtype=np.uint8)
        dump(folder / file, {"data": data, key: rng.integers(0, 3, 4).tolist(), "coarse_labels": [0] * 4})
    dump(folder / reference.meta["filename"], {reference.meta["key"]: ["plane", "car", "bird"]})
    archive = shutil.copy(tar(server / reference.filename, folder), tmp_path)
    for data in (name, name, folder, archive):  # the server gives each file only once
        pixels = load(data, 32)
        assert pixels.classes == ("plane", "car", "bird")
        for split in ("train", "test"):
            expected = reference(tmp_path, train=split == "train")
            assert_same(pixels, split, expected.data, expected.targets)


@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_cifar_saved_again_by_python_3(tmp_path, rng, load, protocol):
    data = rng.integers(0, 256, (2, 3072), dtype=np.uint8)
    (tmp_path / "test_batch").write_bytes(pickle.dumps({b"data": data, b"labels": [1, 0]}, protocol))
    (tmp_path / "batches.meta").write_bytes(pickle.dumps({b"label_names": [b"x", b"a"]}, protocol))
    assert_same(load(tmp_path, 32), "test", data.reshape(2, 3, 32, 32).transpose(0, 2, 3, 1), [1, 0])


def test_a_pickle_cannot_run_code(tmp_path):
    class Payload:
        def __reduce__(self):
            return open, (str(tmp_path / "opened"), "w")

    dump(tmp_path / "c/batches.meta", {"label_names": ["a"]})
    (tmp_path / "c/data_batch_1").write_bytes(pickle.dumps({"data": Payload()}))
    with pytest.raises(InputError, match=r"asks for _?io\.open"):
        open_collection(tmp_path / "c")
    assert not (tmp_path / "opened").exists()


def test_stl10(tmp_path, server, rng, load):
    folder = tmp_path / "stl10_binary"
    folder.mkdir()
    for split, count in (("train", 3), ("test", 2), ("unlabeled", 4)):
        (folder / f"{split}_X.bin").write_bytes(rng.bytes(count * 3 * 96 * 96))
    (folder / "train_y.bin").write_bytes(bytes([3, 1, 2]))
    (folder / "test_y.bin").write_bytes(bytes([1, 3]))
    (folder / "class_names.txt").write_text("plane\nbird\ncar\n")
    (folder / "fold_indices.txt").write_text("0 1\n")
    tar(server / "stl10_binary.tar.gz", folder)
    for data in ("stl10", folder):
        pixels = load(data, 96)
        assert pixels.classes == ("plane", "bird", "car")
        assert len(open_collection(data).training()) == 7
        for split in ("train", "test", "unlabeled"):
            expected = datasets.STL10(tmp_path, split)
            assert_same(pixels, split, expected.data.transpose(0, 2, 3, 1), expected.labels)


@pytest.mark.parametrize(
    ("name", "reference"), [("mnist", datasets.MNIST), ("fashion-mnist", datasets.FashionMNIST)]
)
def test_mnist(tmp_path, server, rng, load, name, reference):
    raw = tmp_path / "root" / reference.__name__ / "raw"
    raw.mkdir(parents=True)
    for file, _ in reference.resources:
        images = struct.pack(">4I", 0x803, 3, 28, 28) + rng.bytes(3 * 28 * 28)
        data = images if "images" in file else struct.pack(">2I", 0x801, 3) + bytes([2, 0, 1])
        (raw / file.removesuffix(".gz")).write_bytes(data)
        for folder in (raw, server):
            (folder / file).write_bytes(gzip.compress(data))
    for data in (name, tmp_path / "root"):
        for split in ("train", "test"):
            expected = reference(tmp_path / "root", train=split == "train")
            assert_same(load(data, 28, 1), split, expected.data[..., None], expected.targets.tolist())


def test_imagenet(tmp_path, cache, make, load):
    home = cache / "datasets/imagenet"
    with pytest.raises(InputError, match=f"ILSVRC2012_img_train.tar.*{home}"):
        open_collection("imagenet")
    home.mkdir(parents=True)
    made = make(tmp_path, "n01_7.JPEG", "n02_1.JPEG", "n02_2.JPEG", "val_01.JPEG", "val_02.JPEG")
    a, b, c, first, second = (tmp_path / name for name in made)
    tar(home / "ILSVRC2012_img_train.tar", tar(tmp_path / "n02.tar", c, b), tar(tmp_path / "n01.tar", a))
    tar(home / "ILSVRC2012_img_val.tar", second, first)
    kit = tmp_path / "ILSVRC2012_devkit_t12/data"
    kit.mkdir(parents=True)
    fields = [(name, "O") for name in ("ILSVRC2012_ID", "WNID", "words", "gloss", "num_children")]
    synsets = np.array([(1, "n02", "fox", "a fox", 0), (2, "n01", "eel", "an eel", 0)], fields)
    scipy.io.savemat(kit / "meta.mat", {"synsets": synsets})
    (kit / "ILSVRC2012_validation_ground_truth.txt").write_text("1\n2\n")
    tar(home / "ILSVRC2012_devkit_t12.tar.gz", kit.parent)

    pixels, images = load("imagenet"), list(made.values())
    assert pixels.classes == ("n01", "n02")
    assert_same(pixels, "train", images[:3], [0, 1, 1])
    assert_same(pixels, "val", images[3:], [1, 0])
    assert len(list(home.iterdir())) == 3


def test_offline_the_message_says_where_to_put_the_files(cache):
    for _ in range(2):  # the half download of the first try is not taken for the data
        with pytest.raises(InputError) as refusal:
            open_collection("cifar10")
        assert datasets.CIFAR10.url in str(refusal.value)
        assert str(cache / "datasets/cifar10") in str(refusal.value)


def test_an_existing_path_wins(tmp_path, make):
    make(tmp_path, "cifar10/mine.png")
    assert open_collection("cifar10").paths == ["mine.png"]
