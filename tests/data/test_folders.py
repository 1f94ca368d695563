import io
import tarfile
import zipfile

import numpy as np
import pytest

from directcopy import InputError
from directcopy.data import limits, open_collection

LAYOUTS = {
    "flat": {"a.png": ("", None), "b": ("", None)},
    "nested classes": {"cat/x/a.png": ("", "cat"), "dog/a.png": ("", "dog"), "loose.png": ("", None)},
    "wrapped": {"all/v1/cat/a.png": ("", "cat"), "all/v1/dog/a.png": ("", "dog")},
    "one folder is no class": {"test_photos/a.png": ("", None)},
    "spellings": {
        "Training/Cat/a.png": ("train", "Cat"),
        "Training/dog/a.png": ("train", "dog"),
        "valid/dog/a.png": ("val", "dog"),
        "TEST_set/cat/a.png": ("test", "Cat"),
        "unlabelled/2020/a.png": ("unlabeled", None),
    },
    "case is the class": {"train/A/a.png": ("train", "A"), "train/a/b.png": ("train", "a")},
    "composed and not": {
        "train/caf\xe9/a.png": ("train", "caf\xe9"),
        "val/cafe\u0301/a.png": ("val", "caf\xe9"),
    },
    "train is a vehicle": {"train/a.png": ("", "train"), "car/a.png": ("", "car")},
    "doubled": {"seg_train/seg_train/sea/a.png": ("train", "sea"), "seg_test/images/a.png": ("test", None)},
    "coco": {"train2017/a.png": ("train", None), "val2017/a.png": ("val", None)},
    "partly labelled": {"cat/a.png": ("", "cat"), "dog/a.png": ("", "dog"), "unlabeled/a.png": ("", None)},
    "labelled apart": {"labeled/cat/a.png": ("", "cat"), "unlabeled/a.png": ("", None)},
}


@pytest.mark.parametrize("expected", LAYOUTS.values(), ids=LAYOUTS)
def test_layouts(tmp_path, make, table, expected):
    make(tmp_path, *expected)
    collection = open_collection(tmp_path)
    assert table(collection) == expected
    assert list(collection.paths) == sorted(expected)


def test_training_never_holds_test_images(tmp_path, make, caplog):
    make(tmp_path, "train/10/a.png", "train/9/a.png", "unlabeled/a.png", "val/9/a.png", "test/a.png", "x.png")
    collection = open_collection(tmp_path)
    assert collection.classes == ("9", "10")
    assert collection.training().paths == ["train/10/a.png", "train/9/a.png", "unlabeled/a.png"]
    assert collection.training().labels.tolist() == [1, 0, -1]
    assert "x.png" in caplog.text
    assert len(collection.select([])) == 0
    with pytest.raises(InputError, match="test and val images, but no train"):
        collection.select(np.isin(collection.splits, ["val", "test"])).training()
    assert open_collection(tmp_path / "test").training().paths == ["a.png"]
    assert open_collection(tmp_path / "x.png").paths == ["x.png"]


def test_litter_is_ignored(tmp_path, make, monkeypatch):
    kept = make(tmp_path, "cat/a.png", "dog/a.png")
    make(tmp_path, ".git/a.png", "__MACOSX/cat/a.png", "cat/._a.png", "cat/Thumbs.db", "store/a.png")
    make(tmp_path, "run/config.toml", "run/metrics.jsonl", "run/plot.png")
    make(tmp_path, "study/results.png", "study/results.csv", "study/results.md")
    monkeypatch.setenv("DIRECTCOPY_CACHE", str(tmp_path / "store"))
    for link, target in {"cat/up": tmp_path, "cat/out": tmp_path.parent, "a": "dog", "self": "self"}.items():
        (tmp_path / link).symlink_to(target)
    assert set(open_collection(tmp_path).paths) == set(kept)
    with pytest.raises(InputError, match="is a run folder"):
        open_collection(tmp_path / "run")


def test_links_to_other_places_are_followed(tmp_path, make, load):
    make(tmp_path, "elsewhere/a.png", "data/cat/a.png")
    (tmp_path / "data/dog").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "data/cat/gone.png").symlink_to("nothing")
    pixels = load(tmp_path / "data")
    assert pixels.paths == ["cat/a.png", "dog/a.png"]
    assert pixels.skipped == [("cat/gone.png", "does not exist")]


def test_other_files_make_no_class_and_any_name_works(tmp_path, make, load):
    made = make(tmp_path, "猫 [1]/a#0 %s,'\".png", "d\udcffg/line\nbreak", "d\udcffg/-=*?.JPG")
    (tmp_path / "notes").mkdir()
    (tmp_path / "notes/read.me").write_text("hello")
    for _ in range(2):
        pixels = load(tmp_path)
        assert pixels.classes == ("d\udcffg", "猫 [1]")
        np.testing.assert_array_equal(pixels.images, [made[path] for path in sorted(made)])
        assert pixels.skipped == [("notes/read.me", "is not an image")]


def test_missing_and_empty(tmp_path):
    (tmp_path / "photos").mkdir()
    with pytest.raises(InputError, match=r"does not exist\. Did you mean .*photos\?"):
        open_collection(tmp_path / "fotos")
    with pytest.raises(InputError, match="no images"):
        open_collection(tmp_path / "photos")


def pack(file, members):
    if file.suffix == ".zip":
        with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, data in members.items():
                archive.writestr(name, data)
        return file
    with tarfile.open(file, "w:" + file.suffix[1:].replace("tar", "")) as archive:
        for name, data in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return file


@pytest.mark.parametrize("suffix", ["zip", "tar", "tar.gz", "tar.bz2", "tar.xz"])
def test_archives(tmp_path, make, load, table, cache, suffix):
    made = make(tmp_path, "set/train/é/a.png", "set/train/dog/a.png", "set/test/é/a.png")
    members = {name: (tmp_path / name).read_bytes() for name in made}
    file = pack(tmp_path / f"a.{suffix}", members | {"__MACOSX/set/._a.png": b"x"})
    pixels = load(file)
    assert table(pixels) == {name: tuple(name.split("/")[1:3]) for name in made}
    np.testing.assert_array_equal(pixels.images, [made[path] for path in pixels.paths])

    members.popitem()
    assert len(open_collection(pack(file, members))) == 2
    assert len(list((cache / "unpacked").iterdir())) == 1
    file.write_bytes(file.read_bytes()[: 600 if suffix == "tar" else -30])
    with pytest.raises(InputError, match="damaged or incomplete archive"):
        open_collection(file)


@pytest.mark.parametrize("suffix", ["zip", "tar"])
def test_nothing_is_written_outside_the_cache(tmp_path, make, load, cache, suffix):
    make(tmp_path, "a.png")
    image = (tmp_path / "a.png").read_bytes()
    names = ["../../../up.png", "..\\..\\..\\back.png", f"{tmp_path}/absolute.png", "door/through.png"]
    file = pack(tmp_path / f"a.{suffix}", dict.fromkeys(names, image))
    if suffix == "tar":
        with tarfile.open(file, "a") as archive:
            link, member = tarfile.TarInfo("link"), tarfile.TarInfo("link/linked.png")
            link.type, link.linkname, member.size = tarfile.SYMTYPE, str(tmp_path), len(image)
            archive.addfile(link)
            archive.addfile(member, io.BytesIO(image))
    assert "door/through.png" in load(file).paths
    assert {path.name for path in tmp_path.iterdir()} == {"a.png", file.name}
    assert list(cache.glob("*.png")) == []


@pytest.mark.parametrize("suffix", ["zip", "tar.gz"])
def test_an_archive_that_expands_too_far_is_refused(tmp_path, cache, monkeypatch, suffix):
    monkeypatch.setattr(limits, "ALWAYS_UNPACKED_BYTES", 1000)
    with pytest.raises(InputError, match="unpacks to more than"):
        open_collection(pack(tmp_path / f"a.{suffix}", {"a.png": bytes(4_000_000)}))
    assert list((cache / "unpacked").iterdir()) == []


def test_one_damaged_member_of_a_zip_is_skipped(tmp_path, make, load):
    members = {name: (tmp_path / name).read_bytes() for name in make(tmp_path, "a.png", "b.png")}
    data = bytearray(pack(tmp_path / "a.zip", members).read_bytes())
    data[100] ^= 0xFF
    (tmp_path / "a.zip").write_bytes(data)
    pixels = load(tmp_path / "a.zip")
    assert (pixels.paths, [path for path, _ in pixels.skipped]) == (["b.png"], ["a.png"])


def test_a_folder_with_an_archive_for_each_split(tmp_path, make, table):
    make(tmp_path, ".a.png")
    for split in ("train", "test"):
        pack(tmp_path / f"{split}.zip", {f"{split}/cat/a.png": (tmp_path / ".a.png").read_bytes()})
    assert list(table(open_collection(tmp_path)).values()) == [("test", "cat"), ("train", "cat")]


def test_a_zip_as_powershell_writes_it_and_one_with_a_link(tmp_path, make, load):
    make(tmp_path, "a.png")
    image = (tmp_path / "a.png").read_bytes()
    file = pack(tmp_path / "a.zip", {"train\\": b"", "train\\cat\\": b"", "train\\cat\\a.png": image})
    with zipfile.ZipFile(file, "a") as archive:
        link = zipfile.ZipInfo("train/cat/link.png")
        link.external_attr = 0o120777 << 16
        archive.writestr(link, "a.png")
    assert load(file, strict=True).paths == ["train/cat/a.png"]


@pytest.mark.parametrize("damage", ["cut before a header", "cut in a header", "changed header"])
def test_a_tar_that_breaks_off_between_files_is_refused(tmp_path, make, damage):
    members = {name: (tmp_path / name).read_bytes() for name in make(tmp_path, "a.png", "b.png")}
    file = pack(tmp_path / "a.tar", members)
    data = file.read_bytes()
    at = data.index(b"b.png")
    damaged = {
        "cut before a header": data[:at],
        "cut in a header": data[: at + 100],
        "changed header": data.replace(b"b.png", b"c.png"),
    }
    file.write_bytes(damaged[damage])
    with pytest.raises(InputError, match="damaged or incomplete archive"):
        open_collection(file)


def test_hard_links_in_a_tar_and_a_file_that_was_added_twice(tmp_path, make, load):
    made = make(tmp_path, "a.png")
    file = pack(tmp_path / "a.tar", {"a.png": (tmp_path / "a.png").read_bytes()})
    with tarfile.open(file, "a") as archive:
        for name in ("./a.png", "b.png"):
            link = tarfile.TarInfo(name)
            link.type, link.linkname = tarfile.LNKTYPE, "a.png"
            archive.addfile(link)
    np.testing.assert_array_equal(load(file).images, [made["a.png"]] * 2)
