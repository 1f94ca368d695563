"""Ordinary inputs that are easy to misread, each built here and checked against its right result."""

import io
import json
import struct
import tarfile
import zipfile
import zlib

import numpy as np
import pyarrow as pa
import pytest
import tifffile
from PIL import Image
from pyarrow import parquet

import directcopy
from directcopy import InputError, read_image
from directcopy.data import ReadOptions, open_collection, survey

PIXELS = np.asarray(
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (6, 8, 3), "u1")).resize((64, 48))
)


def encoded(pixels=PIXELS, kind="PNG", **options):
    Image.fromarray(pixels).save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def levels(path):
    return np.rint(read_image(path) * 255)


def check(data, **flags):
    return directcopy.check(data, quiet=True, **flags)


def chunk(name, data, wrong=0):
    return struct.pack(">I", len(data)) + name + data + struct.pack(">I", zlib.crc32(name + data) ^ wrong)


@pytest.mark.parametrize("after_pixels", [False, True])
@pytest.mark.parametrize(
    "extra",
    [
        chunk(b"iCCP", b"p\0\0" + zlib.compress(bytes(3_000_000))),
        chunk(b"zTXt", b"k\0\0" + zlib.compress(bytes(3_000_000))),
        chunk(b"eXIf", b"MM\0*"),
        chunk(b"tEXt", b"k\0v", wrong=1),
        chunk(b"pHYs", b"\0"),
    ],
    ids=lambda extra: extra[4:8].decode(),
)
def test_metadata_never_costs_a_picture(tmp_path, extra, after_pixels):
    data = encoded()
    at = len(data) - 12 if after_pixels else 33
    (tmp_path / "a.png").write_bytes(data[:at] + extra + data[at:])
    np.testing.assert_array_equal(levels(tmp_path / "a.png"), PIXELS)
    assert survey(open_collection(tmp_path)).format.channels == 3


@pytest.mark.parametrize("progressive", [False, True])
def test_a_jpeg_needs_its_pixels_but_not_its_end_marker(tmp_path, progressive):
    data = encoded(kind="JPEG", quality=95, progressive=progressive)
    for name, cut in (("whole", None), ("unended", -2), ("short", -60)):
        (tmp_path / f"{name}.jpg").write_bytes(data[:cut])
    np.testing.assert_array_equal(levels(tmp_path / "unended.jpg"), levels(tmp_path / "whole.jpg"))
    assert [each.path for each in check(tmp_path).unreadable] == ["short.jpg"]


def test_a_maps_fourth_band_is_data_unless_it_is_a_mask(tmp_path):
    geo = [(34735, "H", 4, (1, 1, 0, 0), True)]
    infrared, mask = 40 + PIXELS[..., 0] // 2, np.uint8(255 * (PIXELS[..., 0] > 99))
    for name, band, tags in (("infrared", infrared, geo), ("masked", mask, geo), ("rgba", infrared, [])):
        tifffile.imwrite(
            tmp_path / f"{name}.tif", np.dstack([PIXELS, band]), photometric="rgb", extratags=tags
        )
    np.testing.assert_array_equal(levels(tmp_path / "infrared.tif"), np.dstack([PIXELS, infrared]))
    np.testing.assert_array_equal(levels(tmp_path / "masked.tif"), np.where(mask[..., None], PIXELS, 255))
    assert levels(tmp_path / "rgba.tif").shape[2] == 3


@pytest.mark.parametrize("shape", [(1, 5, 48, 64), (5, 1, 48, 64), (1, 48, 64, 5)])
def test_an_axis_of_length_one_changes_nothing(tmp_path, shape):
    bands = np.dstack([PIXELS, PIXELS[..., :2]])
    stored = bands if shape[-1] == 5 else bands.transpose(2, 0, 1)
    tifffile.imwrite(tmp_path / "a.tif", stored.reshape(shape), photometric="minisblack")
    np.testing.assert_array_equal(levels(tmp_path / "a.tif"), bands)


def test_a_raw_file_is_not_taken_for_its_thumbnail(tmp_path):
    tifffile.imwrite(tmp_path / "a.dng", PIXELS, extratags=[(50706, "B", 4, (1, 4, 0, 0), True)])
    (tmp_path / "b.cr3").write_bytes(b"\0\0\0\x18ftypcrx " + bytes(200))
    assert ["raw" in each.reason for each in check(tmp_path).unreadable] == [True, True]


def test_white_ink_is_laid_on_black(tmp_path):
    for band in range(3):
        (tmp_path / f"{band}.png").write_bytes(
            encoded(np.dstack([np.full_like(PIXELS, 255), PIXELS[..., band]]))
        )
    np.testing.assert_array_equal(levels(tmp_path / "1.png")[..., 0], PIXELS[..., 1])
    assert not check(tmp_path).duplicates


def test_no_data_plays_no_part_in_the_range(tmp_path, rng):
    for name, fill in (("a", 0), ("b", 65535)):
        values = rng.integers(29_000, 31_000, (48, 64), "u2")
        values[:20] = fill
        tifffile.imwrite(tmp_path / f"{name}.tif", values, extratags=[(42113, "s", 0, str(fill), True)])
    ((low, high),) = survey(open_collection(tmp_path)).format.ranges
    assert (65535 * low, 65535 * high) == pytest.approx((29_000, 31_000), abs=20)


def test_side_files_are_left_out_and_not_unreadable(cli, tmp_path, make):
    make(tmp_path, "images/train/a.png", "images/val/b.png")
    for name in ("labels/train/a.txt", "labels/val/b.txt", "data.yaml", "README"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("0 0.5 0.5 0.2 0.2")
    done = cli("check", tmp_path)
    assert done.err.splitlines() == [
        "The images are read whole. If data.yaml holds YOLO's boxes, name it to use them.",
        f"Read {tmp_path.name}: 2 images; 1 train, 1 val; no labels; left out: 4 side files.",
    ]
    assert "No problems found" in done.out


@pytest.mark.parametrize("name", ["metadata.csv", "metadata.jsonl"])
def test_a_hub_folders_metadata_gives_the_labels(tmp_path, make, table, name):
    make(tmp_path, "train/0.png", "train/1.png", "test/0.png")
    for split, labels in (("train", ["dog", "cat"]), ("test", ["cat"])):
        rows = [{"file_name": f"{at}.png", "label": label} for at, label in enumerate(labels)]
        lines = (
            map(json.dumps, rows)
            if "json" in name
            else ["file_name,label", *(",".join(r.values()) for r in rows)]
        )
        (tmp_path / split / name).write_text("\n".join(lines))
    expected = {
        "test/0.png": ("test", "cat"),
        "train/0.png": ("train", "dog"),
        "train/1.png": ("train", "cat"),
    }
    assert table(open_collection(tmp_path)) == expected


def test_bare_ids_are_found_and_their_table_is_pointed_to(tmp_path, make, table):
    make(tmp_path, "train_images/a0.png", "train_images/a1.png", "test_images/a0.png")
    for name in ("train.csv", "labels.csv"):
        (tmp_path / name).write_text("image_id,label\na0,Na\na1,Cl\n")
    found = table(open_collection(tmp_path / "train.csv"))
    assert found == {"train_images/a0.png": ("", "Na"), "train_images/a1.png": ("", "Cl")}
    with pytest.raises(InputError, match=r"could be test_images/a0\.png or train_images/a0\.png"):
        open_collection(tmp_path / "labels.csv")
    assert "labels.csv holds labels" in check(tmp_path).warnings[0]


def test_a_long_cell_is_no_unclosed_quote(tmp_path, make):
    make(tmp_path, "a.png", "b.png")
    (tmp_path / "m.csv").write_text(f"path,label,mask\na.png,x,{'1 ' * 100_000}\nb.png,y,\n")
    assert open_collection(tmp_path / "m.csv").label_names() == ["x", "y"]


@pytest.mark.parametrize("shape", [(3, 32, 32), (32, 32, 3)])
def test_an_npz_for_each_image(tmp_path, rng, load, shape):
    arrays = rng.integers(0, 256, (4, *shape), "u1")
    for at, array in enumerate(arrays):
        (tmp_path / "ab"[at // 2]).mkdir(exist_ok=True)
        np.savez_compressed(tmp_path / "ab"[at // 2] / f"{at}.npz", image=array)
    pixels = load(tmp_path, 32)
    assert pixels.labels.tolist() == [0, 0, 1, 1]
    np.testing.assert_array_equal(pixels.images, np.moveaxis(arrays, shape.index(3) + 1, 3))


@pytest.mark.parametrize(("suffix", "mode"), [(".cls", "w"), (".json", "w"), (".cls", "w:gz")])
def test_webdataset_shards(tmp_path, rng, load, cache, suffix, mode):
    images = rng.integers(0, 256, (6, 8, 8, 3), "u1")
    for shard in range(2):
        with tarfile.open(tmp_path / f"train-{shard:04}.tar{'.gz' * (mode != 'w')}", mode) as archive:
            for at in range(3 * shard, 3 * shard + 3):
                label = str(at % 2) if suffix == ".cls" else json.dumps({"label": at % 2, "url": "x"})
                for name, data in ((".png", encoded(images[at])), (suffix, label.encode()), (".txt", b"a")):
                    (member := tarfile.TarInfo(f"img.{at:03}{name}")).size = len(data)
                    archive.addfile(member, io.BytesIO(data))
    pixels = load(tmp_path)
    assert (pixels.labels.tolist(), set(pixels.splits)) == ([0, 1] * 3, {"train"})
    np.testing.assert_array_equal(pixels.images, images)
    assert not list(cache.rglob("*.png"))
    assert open_collection(next(tmp_path.iterdir())).classes == ("0", "1")


def test_hugging_face_data(tmp_path, make, load, caplog):
    datasets = pytest.importorskip("datasets")
    made = make(tmp_path, "files/a.png", "files/b.png")
    features = datasets.Features(
        {"picture": datasets.Image(), "breed": datasets.ClassLabel(names=["pug", "fox"])}
    )
    rows = {"picture": [str(tmp_path / name) for name in made], "breed": [1, 0]}
    data = datasets.Dataset.from_dict(rows, features)
    parquet.write_table(data.data.table, tmp_path / "paths.parquet")
    assert data.data.table["picture"][0].as_py()["bytes"] is None
    datasets.DatasetDict(train=data, test=data).save_to_disk(tmp_path / "saved")
    for source in ("paths.parquet", "saved"):
        pixels = load(tmp_path / source, strict=True)
        assert [pixels.classes[label] for label in pixels.labels[:2]] == ["fox", "pug"]
        np.testing.assert_array_equal(pixels.images[:2], list(made.values()))
    assert pixels.splits.tolist() == ["test", "test", "train", "train"]

    parquet.write_table(
        pa.table({"image": [encoded()] * 2, "labels": [[1, 2], [3]]}), tmp_path / "lists.parquet"
    )
    assert not open_collection(tmp_path / "lists.parquet").classes
    assert "have a list of them" in caplog.text


def test_an_archive_nested_too_deep(cli, tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("d/" * 1100 + "a.png", encoded())
    assert "over the limit of 100" in cli("check", tmp_path / "a.zip").refusal


def test_include_and_exclude(tmp_path, make, caplog):
    make(tmp_path, "images/a.png", "images/b.jpg", "masks/a.png")
    assert "--exclude 'masks'" in check(tmp_path).warnings[0]
    for flags in (
        {"exclude": "masks"},
        {"exclude": "masks/*"},
        {"exclude": "**/masks/**"},
        {"include": "images/"},
    ):
        found = open_collection(tmp_path, reading=ReadOptions().but(flags))
        assert (found.paths, found.classes) == (["images/a.png", "images/b.jpg"], ())
    assert check(tmp_path, include="*.png", exclude=["masks"]).images == 1
    assert "'nothing' matches nothing" in check(tmp_path, exclude="nothing").warnings[-1]
    with pytest.raises(InputError, match="leaves no image"):
        check(tmp_path, include="nothing")


def test_the_shared_examples(cli, shared_data):
    def found(name):
        return cli("check", shared_data / "awkward" / name, "--json").json

    for name, images, splits, classes, said in [
        ("white-icons", 3, {}, 0, ""),
        ("z-stacks", 3, {}, 0, "15 planes of 3 files went unread"),
        ("stray-cover", 9, {"train": 4, "test": 4}, 2, "cover.png"),
        ("locomotives", 6, {}, 2, ""),
        ("with-masks", 8, {}, 2, "--exclude 'masks'"),
        ("parts", 16, {"train": 4, "test": 8}, 2, "--exclude 'ground_truth'"),
        ("hub-folder", 8, {"train": 4, "test": 4}, 2, ""),
        ("bare-ids/train.csv", 4, {}, 2, ""),
        ("elements/labels.csv", 4, {}, 2, ""),
        ("npz-each", 4, {}, 2, ""),
        ("shards", 6, {}, 2, ""),
    ]:
        got = found(name)
        assert (got["images"], got["splits"], len(got["classes"])) == (images, splits, classes), name
        assert said in " ".join(got["warnings"]) if said else not got["warnings"], name
        assert not got["unreadable"], name
        assert not (name in ("white-icons", "z-stacks") and got["duplicates"]), name
    files = shared_data / "awkward/files"
    assert [each["path"] for each in found("files")["unreadable"]] == ["camera-raw.dng"]
    reference = levels(files / "reference.png")
    for name, bands in (
        ("large-profile.png", 3),
        ("short-exif.png", 3),
        ("rgb-infrared.tif", 4),
        ("leading-axis.tif", 5),
    ):
        assert levels(files / name).shape[2] == bands
        np.testing.assert_array_equal(levels(files / name)[..., :3], reference)
    assert np.abs(levels(files / "no-end-marker.jpg") - reference).mean() < 4
    np.testing.assert_array_equal(np.rint(read_image(files / "scan.dcm") * 65535), reference[..., :1] * 16)


def test_a_hub_table_speaks_only_for_its_own_folder(tmp_path, make):
    make(tmp_path, "test/cat/a.png", "test/dog/a.png", "train/0.png")
    (tmp_path / "train/metadata.csv").write_text("file_name,label\n0.png,dog\n")
    (tmp_path / "captions.jsonl").write_text('{"path": "\\ud83d"}')
    assert open_collection(tmp_path).label_names() == ["cat", "dog", "dog"]
