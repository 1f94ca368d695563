"""A label stays with its picture, wherever that is moved and whatever takes its name."""

import shutil
import zlib

import numpy as np
import pytest
import tifffile
from PIL import Image

from directcopy import InputError
from directcopy.data import ReadOptions, checksums, decoding, open_collection
from directcopy.data.items import file_item, iter_items
from directcopy.data.labels import read_labels
from directcopy.data.tables.writing import write_table


def earlier_checksum(file):
    """As tables of the first releases hold it, for a file of 64 kB or less."""
    return f"c{zlib.crc32(file.read_bytes(), file.stat().st_size):08x}"


def fingerprint(item):
    return f"p{zlib.crc32(decoding.decode(item).pixels.tobytes())}"


def label_all(images, file, sums=None):
    """Each image's label is made from its pixels, so a label on another picture shows."""
    columns = {"path": images.paths, "label": list(map(fingerprint, iter_items(images.items)))}
    columns["found_in"] = [images.source.as_posix()] * len(images)
    write_table(file, columns | {"checksum": sums or checksums.checksums(images)})
    return set(columns["label"])


def right_labels(file, beside=None, reading=None):
    labelled = read_labels(file, reading or ReadOptions(), 3, beside).labelled()
    assert labelled.label_names() == list(map(fingerprint, iter_items(labelled.items)))
    return set(labelled.label_names())


def noise(file, rng, width=8):
    file.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(rng.integers(0, 256, (8, width, 3), "u1")).save(file, "png")


@pytest.mark.parametrize("seed", range(12))
def test_no_change_of_a_folder_misplaces_or_loses_a_label(tmp_path, seed):
    rng, folder, reading = np.random.default_rng(seed), tmp_path / "photos", ReadOptions(tile=8 * (seed % 2))
    for number in range(8):
        noise(folder / f"{number}.png", rng, 16)
    images = open_collection(folder, reading=reading)
    old_sums = [earlier_checksum(folder / path.partition("#")[0]) for path in images.paths]
    labels = label_all(images, tmp_path / "l.csv", old_sums if seed % 3 == 0 else None)
    for step in range(6):
        one, other = rng.choice(sorted(folder.rglob("*.png")), 2, replace=False)
        (new := folder / f"sub/{step}-new.png").parent.mkdir(exist_ok=True)
        match rng.choice(["move", "swap", "replace", "remove"]):
            case "move":
                one.rename(new)
                noise(one, rng, 16)
            case "swap":
                one.rename(new), other.rename(one), new.rename(other)
            case "replace":
                noise(one, rng, 16)
            case "remove":
                one.unlink()
        present = set(map(fingerprint, iter_items(open_collection(folder, reading=reading).items)))
        assert right_labels(tmp_path / "l.csv", reading=reading) == labels & present


def test_images_that_left_for_the_data_that_is_named_now(tmp_path, rng):
    for number in range(4):
        noise(tmp_path / f"inbox/{number}.png", rng)
    labels = label_all(open_collection(tmp_path / "inbox"), tmp_path / "l.csv")
    (tmp_path / "done").mkdir()
    for number in range(4):  # at last the inbox is empty
        (tmp_path / f"inbox/{number}.png").rename(tmp_path / f"done/{3 - number}.png")
        assert right_labels(tmp_path / "l.csv", open_collection(tmp_path / "done")) == labels
    shutil.make_archive(tmp_path / "packed", "zip", tmp_path / "done")
    assert right_labels(tmp_path / "l.csv", open_collection(tmp_path / "packed.zip")) == labels


def test_rows_of_an_array_that_was_shuffled(tmp_path, rng):
    np.save(tmp_path / "x.npy", images := rng.integers(0, 256, (5, 8, 8, 3), "u1"))
    labels = label_all(open_collection(tmp_path / "x.npy"), tmp_path / "l.csv")
    np.save(tmp_path / "x.npy", images[[4, 2, 0, 1]])
    assert len(kept := right_labels(tmp_path / "l.csv")) == 4
    assert kept < labels


def test_rows_that_are_left_over(tmp_path, rng):
    folder, file = tmp_path / "photos", tmp_path / "l.csv"
    for name in "abc":
        noise(folder / f"{name}.png", rng)
    a, b, gone = checksums.checksums(open_collection(folder))
    (folder / "c.png").unlink()

    def labels(*rows, **options):
        file.write_text("\n".join(["path,label,checksum,found_in", *(f"{row},{folder}" for row in rows)]))
        labelled = read_labels(file, ReadOptions(), 3, **options)
        readable = labelled.select(labelled.items["length"] > 0)
        return dict(zip(readable.paths, readable.label_names(), strict=True))

    assert labels(f"a.png,old,{gone}", f"a.png,new,{a}") == {"a.png": "new"}
    assert labels(f"copy.png,cat,{a}", f"a.png,dog,{a}") == {"a.png": "dog"}
    assert labels(f"a.png,cat,{gone}", f"b.png,dog,{b}") == {"b.png": "dog"}
    assert labels("a.png,cat,", f"b.png,dog,{b}") == {"a.png": "cat", "b.png": "dog"}
    with pytest.raises(InputError, match="missing"):
        labels(f"a.png,cat,{gone}", f"b.png,dog,{b}", strict=True)
    with pytest.raises(InputError, match="None of the files"):  # all that can be checked was replaced
        labels("a.png,cat,", f"b.png,dog,{gone}")


def test_a_table_among_its_images_needs_no_found_in(tmp_path, rng):
    for name in "ab":
        noise(tmp_path / f"{name}.png", rng)
    a, b = checksums.checksums(open_collection(tmp_path))
    (tmp_path / "l.csv").write_text(f"path,label,checksum\na.png,cat,{a}\nb.png,dog,{b}")
    (tmp_path / "a.png").rename(tmp_path / "c.png")
    noise(tmp_path / "a.png", rng)
    assert open_collection(tmp_path / "l.csv").labelled().paths == ["b.png"]
    assert open_collection(tmp_path / "l.csv", beside=open_collection(tmp_path)).paths == ["c.png", "b.png"]


def test_pictures_that_differ_in_one_corner(tmp_path, monkeypatch):
    for number in range(2):
        pixels = np.zeros((600, 600), "u1")
        pixels[-1, -1] = number
        tifffile.imwrite(tmp_path / f"{number}.tif", pixels)
    for blocks in (64, 4):  # read whole, and sampled as a large file is
        monkeypatch.setattr(checksums, "_BLOCKS", blocks)
        monkeypatch.setattr(checksums, "_BLOCK_BYTES", 10_000)
        assert len({checksums.checksum(file_item(file)) for file in tmp_path.iterdir()}) == 2
    assert checksums.checksum(file_item(tmp_path / "none.tif")) == ""
