"""Boxes as images: every format against crops made by Pillow, and what is refused."""

import csv
import json

import numpy as np
import pandas as pd
import pytest
import tifffile
from PIL import Image, ImageOps, PngImagePlugin

import directcopy
from directcopy.core.errors import InputError
from directcopy.data import ReadOptions, decoding, open_collection, read_data, workers
from directcopy.data.decoding import regions
from directcopy.data.items import iter_items
from directcopy.data.labels import read_labels
from directcopy.data.raster import Raster

SIZE = (300, 200)
BOXES = [
    ("a", 10, 20, 74, 68, "red"),
    ("a", 150, 100, 300, 200, "blue"),
    ("a", 0, 120, 30, 180, "red"),
    ("b", 200, 0, 260, 90, "blue"),
]
HEADER = "path,left,top,right,bottom,label\n"


@pytest.fixture
def scenes(tmp_path, rng):
    """`images/{a,b,c}.png`, of which c has no object."""
    (tmp_path / "images").mkdir()
    for name in "abc":
        Image.fromarray(rng.integers(0, 256, (200, 300, 3), np.uint8)).save(tmp_path / f"images/{name}.png")
    return tmp_path


def written(file, text):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(text)
    return file


def as_table(root, numbers=lambda *edges: edges, header=HEADER):
    rows = [f"images/{n}.png,{','.join(map(str, numbers(*edges)))},{label}\n" for n, *edges, label in BOXES]
    return written(root / "boxes.csv", header + "".join(rows) + "images/c.png,,,,,\n")


def as_coco(root, bbox=lambda x, y, right, bottom: [x, y, right - x, bottom - y], size=SIZE):
    images = [{"id": ord(n), "file_name": f"{n}.png", "width": size[0], "height": size[1]} for n in "abc"]
    annotations = [
        {"image_id": ord(n), "category_id": len(label), "bbox": bbox(*edges)} for n, *edges, label in BOXES
    ]
    annotations.append({"image_id": ord("a"), "category_id": 3, "bbox": [0, 0, 300, 200], "iscrowd": 1})
    categories = [{"id": 4, "name": "blue"}, {"id": 3, "name": "red"}]
    coco = {"images": images, "annotations": annotations, "categories": categories}
    return written(root / "annotations/instances.json", json.dumps(coco))


def middle_and_size(left, top, right, bottom):
    return (left + right) / 2, (top + bottom) / 2, right - left, bottom - top


def as_yolo(root, numbers=middle_and_size, more="", folder="labels"):
    lines = {"a": "", "b": ""}
    for name, *edges, label in BOXES:
        words = (f"{number:.6f}" for number in numbers(*np.divide(edges, SIZE * 2)))
        lines[name] += f"{int(label == 'blue')} {' '.join(words)}\n"
    for name, text in lines.items():
        written(root / f"{folder}/{name}.txt", text)
    return written(root / "data.yaml", f"path: /gone\ntrain: ../images\nnames:\n  0: red\n  1: blue\n{more}")


def as_darknet(root):
    as_yolo(root, folder="images")
    return written(root / "images/classes.txt", "red\nblue\n")


def as_masks(root, folder="images", step=1, suffix=".png"):
    (root / folder).mkdir(exist_ok=True)
    for name in "abc":
        mask = np.zeros(SIZE[::-1], np.uint16 if suffix == ".png" else np.int32)
        for number, (image, left, top, right, bottom, _) in enumerate(BOXES, 1):
            mask[top:bottom, left:right] = number * step * (image == name) or mask[top:bottom, left:right]
        Image.fromarray(mask).save(root / f"{folder}/{name}_cp_masks{suffix}")
    return root / f"{folder}/*_cp_masks{suffix}"


FORMATS = {
    "table": as_table,
    "decimals": lambda root: as_table(root, lambda *edges: [edge + 0.3 for edge in edges]),
    "coco": as_coco,
    "yolo": as_yolo,
    "yolo's labels": lambda root: as_yolo(root).with_name("labels"),
    "darknet": as_darknet,
    "outlines": lambda root: as_yolo(root, lambda x, y, r, b: (x, y, r, y, (x + r) / 2, b)),
    "keypoints": lambda root: as_yolo(root, lambda *e: (*middle_and_size(*e), 0, 1), "kpt_shape: [1, 2]"),
    "masks": as_masks,
    "masks on 8-bit steps": lambda root: as_masks(root, "images/masks", 257),
    "masks of 32 bits": lambda root: as_masks(root, "masks", 100_000, ".tif"),
}


@pytest.mark.parametrize("form", FORMATS)
def test_each_format_gives_the_same_crops(scenes, form):
    boxes = open_collection(FORMATS[form](scenes))
    assert boxes.paths[0].endswith("a.png#x=10,y=20,w=64,h=48")
    assert (
        (boxes.source if boxes.source.is_dir() else boxes.source.parent)
        .joinpath(boxes.paths[0].partition("#")[0])
        .samefile(scenes / "images/a.png")
    )
    for item, (name, *edges, _) in zip(iter_items(boxes.items), BOXES, strict=True):
        crop = np.asarray(Image.open(scenes / f"images/{name}.png").crop(edges))
        assert np.array_equal(decoding.decode(item).pixels, crop)
        assert decoding.probe(item)[:2] == crop.shape[1::-1]
    assert boxes.label_names() == [label * ("masks" not in form) for *_, label in BOXES]
    assert [path[-5:] for path in boxes.empty.paths] == ["c.png"]
    assert np.unique(boxes.groupings()[0], return_counts=True)[1].max() == 3
    assert boxes.items["key"].tolist() == open_collection(as_table(scenes)).items["key"].tolist()


@pytest.mark.parametrize(
    ("write", "fix"),
    [
        (lambda root: as_table(root, lambda *e: np.divide(e, SIZE * 2)), "fractions, not pixels"),
        (lambda root: as_table(root, lambda *e: np.divide(e, SIZE * 2) * 100), "in percent"),
        (lambda root: as_table(root, lambda x, y, r, b: (x, y, r + 2, b)), "Line 3 .* outside .* 300×200"),
        (lambda root: as_table(root, lambda x, y, r, b: (x - 5, y, r, b)), "Line 4 .* outside"),
        (lambda root: as_table(root, lambda x, y, r, b: (x, y, "wide", b)), "'wide' as its right"),
        (lambda root: as_table(root, lambda x, y, r, b: (x, y, "", b)), "'' as its right"),
        (lambda root: written(root / "t.csv", f"{HEADER}images/a.png,,,,,red"), "but no box"),
        (lambda root: written(root / "t.csv", f"{HEADER}images/a.png,,,,,"), "marks no object"),
        (
            lambda root: written(root / "t.csv", HEADER + "images/a.png,2,2,9,9,a\nimages/a.png,2,2,9,9,b"),
            "per box",
        ),
        (
            lambda root: written(root / "t.csv", f'{HEADER}"images/a.png#x=1,y=1,w=5,h=5",2,2,9,9,'),
            "another in",
        ),
        (lambda root: written(root / "t.csv", 'path,label\n"images/a.png#x=299,y=1,w=5,h=5",a'), "300×200"),
        (lambda root: as_coco(root, lambda *edges: edges), "left, top, width, height"),
        (lambda root: as_coco(root, size=(600, 400)), "is 600×400, but it is 300×200"),
        (lambda root: written(root / "t.json", '[{"image_id": 1}]'), "not in COCO's format"),
        (lambda root: as_yolo(root, lambda *e: np.multiply(middle_and_size(*e), 100)), "from 0 to 1"),
        (lambda root: as_yolo(root, lambda *edges: edges), "Line 1 of .*a.txt is no box"),
        (lambda root: as_yolo(root, more="names: [red]"), "has the class 1"),
        (lambda root: written(root / "t.yaml", "a: ["), "not a data.yaml"),
        (lambda root: root / "images/*.png", "name their folder"),
        (lambda root: root / "images/*_masks.png", "No file matches"),
    ],
)
def test_bad_boxes_are_refused_with_the_fix(scenes, write, fix):
    with pytest.raises(InputError, match=fix):
        open_collection(write(scenes))


@pytest.mark.parametrize(
    "numbers",
    [
        lambda x, y, r, b: (x, y, r - x, b - y),
        lambda x, y, r, b: (y, x, b, r),
        lambda x, y, r, b: (x, r, y, b),
        lambda x, y, r, b: (x, b, r, y),
    ],
)
def test_the_flag_that_is_offered_for_another_order_mends_it(scenes, cli, numbers):
    right = open_collection(as_table(scenes)).paths
    flag = cli("check", as_table(scenes, numbers)).refusal.partition("--columns ")[2].strip("'\" \n")
    assert open_collection(scenes / "boxes.csv", reading=ReadOptions().but({"columns": flag})).paths == right


def test_a_bad_image_can_be_excluded_and_a_missing_one_is_not_empty(scenes):
    table = written(scenes / "t.csv", as_table(scenes).read_text().replace("260,90", "999,90"))
    (scenes / "images/c.png").unlink()
    boxes = open_collection(table, reading=ReadOptions(exclude=("b.png",)))
    assert (len(boxes), boxes.paths[-1], len(boxes.empty)) == (4, "images/c.png", 0)


@pytest.mark.parametrize(
    ("header", "cells"),
    [("left,top", "5,5"), ("xmin,ymin,xmax,ymax", "5,5,9,9"), ("left,top,right,bottom", "0,1,0,0")],
)
def test_other_tables_still_list_whole_images(scenes, header, cells):
    images = open_collection(written(scenes / "t.csv", f"path,label,{header}\nimages/a.png,red,{cells}"))
    assert images.items.tolist() == open_collection(scenes / "images").items[:1].tolist()


def test_folders_are_read_whole_and_point_to_their_boxes(scenes, caplog):
    as_table(scenes), as_coco(scenes), as_yolo(scenes), as_masks(scenes)
    caplog.set_level("INFO", "directcopy")
    assert len(open_collection(scenes)) == 6
    for pointer in ("boxes.csv holds boxes", "COCO's", "data.yaml holds YOLO's", "/*_cp_masks.png"):
        assert pointer in caplog.text


@pytest.mark.parametrize("orientation", range(2, 9))
def test_boxes_lie_in_the_upright_image(scenes, orientation):
    file, exif = scenes / "images/a.png", Image.Exif()
    exif[0x0112] = orientation
    Image.open(file).save(file, exif=exif)
    upright = ImageOps.exif_transpose(Image.open(file))
    boxes = open_collection(written(scenes / "t.csv", f"{HEADER}images/a.png,10,20,174,68,red"))
    assert np.array_equal(
        decoding.decode(next(iter_items(boxes.items))).pixels, upright.crop((10, 20, 174, 68))
    )
    pattern = as_masks(scenes)  # of the stored pixels
    if orientation < 5:
        with pytest.raises(InputError, match="nothing tells whether the mask is"):
            open_collection(pattern)
        return
    mask = Image.open(scenes / "images/a_cp_masks.png")
    mask.getexif()[0x0112] = orientation
    y, x = np.nonzero(np.asarray(ImageOps.exif_transpose(mask)) == 1)
    assert open_collection(pattern).paths[0] == f"a.png#x={x.min()},y={y.min()},w=48,h=64"
    with pytest.raises(InputError, match="200×300 once it is turned upright"):
        open_collection(as_coco(scenes))


def test_a_mask_must_number_the_objects_of_its_own_image(scenes):
    pattern, file = as_masks(scenes), scenes / "images/a_cp_masks.png"
    binary = (np.asarray(Image.open(file)) > 0).astype(np.uint8) * 255
    for pixels, fix in (
        (binary, "share a number"),
        (binary[:70], "300×70"),
        (np.dstack([binary] * 3), "one band"),
    ):
        Image.fromarray(pixels).save(file)
        with pytest.raises(InputError, match=fix):
            open_collection(pattern)


def test_a_box_in_a_deep_stack_is_a_whole_image_to_windows(tmp_path, rng):
    stack = rng.integers(0, 4000, (3, 200, 300), np.uint16)
    tifffile.imwrite(tmp_path / "s.tif", stack, photometric="minisblack", tile=(64, 64))
    table = written(tmp_path / "t.csv", f"{HEADER}s.tif#plane=1,110,20,174,68,\ns.tif,110,20,174,68,")
    boxes = open_collection(table, reading=ReadOptions(planes="max", tile=32))
    assert (boxes.paths[0], boxes.reading.tile) == ("s.tif#plane=1,x=110,y=20,w=64,h=48", 0)
    for item, plane in zip(iter_items(boxes.items), (stack[1], stack.max(0)), strict=True):
        assert (raster := Raster("", item)).size == (64, 48)
        assert np.array_equal(raster.stored((4, 40, 60, 8)).values[..., 0], plane[60:68, 114:174])


def test_a_box_in_a_video_names_its_frame(tmp_path):
    av = pytest.importorskip("av")
    with av.open(tmp_path / "v.mp4", "w") as video:
        stream = video.add_stream("mpeg4", rate=1, width=128, height=128)
        for second in range(3):
            pixels = np.zeros((128, 128, 3), np.uint8)
            pixels[64:, 64:] = 100 * second
            video.mux(stream.encode(av.VideoFrame.from_ndarray(pixels)))
        video.mux(stream.encode())
    boxes = open_collection(written(tmp_path / "t.csv", f"{HEADER}v.mp4#t=2,80,80,120,110,"))
    assert boxes.paths == ["v.mp4#t=2,x=80,y=80,w=40,h=30"]
    assert decoding.decode(next(iter_items(boxes.items))).pixels.mean() == pytest.approx(200, abs=5)
    with pytest.raises(InputError, match="Name each one's frame"):
        open_collection(written(tmp_path / "t.csv", f"{HEADER}v.mp4,80,80,120,110,"))


def test_each_image_is_decoded_once_and_rows_keep_their_order(scenes, tinted_run, monkeypatch):
    rows = [(str(scenes / f"images/{'abc'[n % 3]}.png"), 9 * n, n, 9 * n + 40, 150) for n in range(24)]
    frame, decoded = pd.DataFrame(rows, columns=HEADER.split(",")[:5]), []
    real = PngImagePlugin.PngImageFile.load_end
    monkeypatch.setattr(PngImagePlugin.PngImageFile, "load_end", lambda png: decoded.append(1) or real(png))
    monkeypatch.setattr(regions, "_KEPT_BYTES", 1)  # so that only the last image is kept
    monkeypatch.setattr(regions, "_recent", regions._Recent())
    monkeypatch.setattr(workers, "TRIAL_SECONDS", np.inf)
    embedded = directcopy.embed(tinted_run, frame, precision="float32", quiet=True)
    assert len(decoded) == 3
    crops = [Image.open(path).crop(edges) for path, *edges in rows]
    assert np.allclose(embedded.vectors, directcopy.embed(tinted_run, crops, quiet=True).vectors, atol=1e-4)


def test_from_picks_to_counts_for_each_file(tmp_path, tinted_run, rng, caplog):
    truth, lines = {}, ["path,left,top,right,bottom,patient", "none.png,,,,,7"]
    for name in ("none", "unlisted", *"abcdefgh"):
        pixels = rng.integers(0, 120, (120, 320, 3), np.uint8)
        for left in range(0, 300, 50) if len(name) == 1 else ():
            pixels[60:100, left : left + 30, band := rng.integers(2)] += 120
            truth[f"{name}.png#x={left},y=60,w=30,h=40"] = ("red", "green")[band]
            lines.append(f"{name}.png,{left},60,{left + 30},100,{name < 'e':d}")
        Image.fromarray(pixels).save(tmp_path / f"{name}.png")
    data = written(tmp_path / "boxes.csv", "\n".join(lines))
    options = {"quiet": True, "columns": "label="}
    picks = directcopy.pick(tinted_run, data, 12, copy_to=tmp_path / "sort", **options).to_frame()
    assert (picks["right"] - picks["left"]).tolist() == [30] * 12
    labels, out, summary = (
        picks.assign(label=picks["path"].map(truth)),
        tmp_path / "c.csv",
        tmp_path / "s.csv",
    )
    result = directcopy.classify(tinted_run, data, labels, out, summary=summary, by="file", quiet=True)
    assert dict(zip(result.paths, result.labels, strict=True)) == truth
    counts = {(row["group"], row["label"]): row for row in csv.DictReader(summary.read_text().splitlines())}
    assert (counts["none.png", "red"]["count"], counts["none.png", "red"]["share"]) == ("0", "")
    assert int(counts["a.png", "red"]["count"]) == list(truth.values())[:6].count("red")
    assert "unlisted.png" in caplog.text
    assert open_collection(data).empty_groups("patient") == ["7"]
    assert pd.read_csv(out)[["left", "top", "right", "bottom"]].values[1].tolist() == [50, 60, 80, 100]

    # The result reads back as labels, even when its boxes' table has changed, and so do sorted copies.
    written(data, "\n".join(lines[::2]))
    again = read_labels(out, ReadOptions(), 3).labelled()
    assert dict(zip(again.paths, again.label_names(), strict=True)) == dict(labels[["path", "label"]].values)
    written(data, "\n".join(lines))
    for copy in list((tmp_path / "sort").glob("*.png")):
        (folder := copy.parent / ("red", "green")[np.mean(Image.open(copy), (0, 1)).argmax()]).mkdir(
            exist_ok=True
        )
        copy.rename(folder / copy.name)
    given = directcopy.classify(tinted_run, data, tmp_path / "sort", quiet=True).to_frame().query("given")
    assert set(given["path"]) == set(picks["path"])


def test_a_sample_is_random_nested_and_steady(tmp_path, make):
    def sample(count):
        return set(read_data(tmp_path, ReadOptions().but({"sample": count})).paths)

    make(tmp_path, *(f"{name}/{n}.png" for name in "ab" for n in range(100)))
    assert len(before := sample(60)) == 60
    assert sample(20) < before
    assert 20 <= sum(path.startswith("a/") for path in before) <= 40
    added = make(tmp_path, *(f"a/0{n}.png" for n in range(20)))
    assert sample(60) - before <= set(added)
    assert len(sample(1000)) == 220
    with pytest.raises(InputError, match="--sample cannot be 0"):
        sample(0)


def test_a_sample_is_not_remembered_and_leaves_labels_whole(tinted, tinted_run, train_tiny, tmp_path, cli):
    labels = {
        f"train/{name}/{file.name}": name
        for name in ("red", "blue")
        for file in (tinted / "train" / name).iterdir()
    }
    saved = tmp_path / "mine.safetensors"
    result = directcopy.classify(tinted_run, tinted, labels, save=saved, sample=30, quiet=True)
    assert (len(result.paths), result.labelled, result.sampled_from) == (30, 100, 210)
    assert len(directcopy.classify(saved, tinted, quiet=True).paths) == 210
    train_tiny(tinted, tmp_path / "run", sample=60)
    assert len(directcopy.embed(tmp_path / "run", tinted, quiet=True)) == 210
    query = min(set(labels) - set(result.paths))
    assert {match.path for match in directcopy.similar(tinted_run, tinted, query, sample=30)} < set(
        result.paths
    )
    picked = cli("pick", tinted_run, tinted, "--count", 5, "--sample", 30, "--out", tmp_path / "p.csv")
    assert "--sample 30" in picked.out
    assert set(pd.read_csv(tmp_path / "p.csv")["path"]) < set(result.paths)


def test_an_audit_of_a_whole_sample_is_still_unsure_of_the_collection(tinted, tinted_run):
    from scipy.stats import binomtest

    audit = directcopy.pick(tinted_run, tinted, 40, audit=True, sample=40, quiet=True).to_frame()
    audit["label"] = audit["path"].str.split("/").str[1]
    result = directcopy.classify(tinted_run, tinted, audit, sample=40, quiet=True)
    for name, (_, low, high) in result.shares.items():
        expected = binomtest(int((audit["label"] == name).sum()), 40).proportion_ci(method="wilson")
        assert (low, high) == pytest.approx((100 * expected.low, 100 * expected.high), abs=2)
        assert result.recall[name].low < 90
