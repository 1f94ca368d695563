"""Marks as other tools save them are read in their one way, or refused with the flag to add."""

import re
import shlex
import unicodedata
from pathlib import Path

import numpy as np
import pytest
import rasterio
import tifffile
from PIL import Image, ImageDraw

from directcopy import InputError
from directcopy.data import open_collection
from directcopy.data.checksums import checksum
from directcopy.data.items import file_item
from directcopy.data.reading import ReadOptions
from directcopy.tasks.segment.clicks import read_clicks
from directcopy.tasks.segment.painted import read_masks

RED, BLUE, BLACK, WHITE = (255, 0, 0), (0, 0, 255), (0, 0, 0), (255, 255, 255)
PLACES = [(20, 30, "a"), (180, 40, "b"), (100, 150, "b")]  # in an image of 200×160


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("images", "masks"):
        (tmp_path / name).mkdir()


def three_strokes(ground, *values, dtype="u1"):
    """A stroke in each third of 60×20 pixels."""
    mask = np.full((20, 60, *np.shape(ground)), ground, dtype)
    for third, value in enumerate(values):
        mask[4:16, 20 * third + 8 : 20 * third + 12] = value
    return mask


def full(*values):
    return np.array([values], "u1").repeat(20, 0).repeat(20, 1)


def read(mask, listed="", list_name="classes.txt", **flags):
    """For each class, its value and the thirds of the image in which its marks lie."""
    Image.new("RGB", mask.shape[1::-1]).save("images/a.jpg")
    Image.fromarray(mask).save("masks/a_mask.png")
    if listed:
        (Path("masks") / list_name).write_text(listed)
    marks = read_masks(Path("masks"), open_collection("images"), **flags)
    (image,) = marks.images
    thirds = [
        "".join(map(str, np.unique(image.x[image.labels == at] // 20))) for at in range(len(marks.values))
    ]
    return dict(zip(marks.classes, zip(marks.values, thirds, strict=True), strict=True))


ABC = {"a": (1, "0"), "b": (2, "1"), "c": (3, "2")}
FROM_ZERO = {"a": (0, "0"), "b": (1, "1"), "c": (2, "2")}


@pytest.mark.parametrize(
    ("mask", "listed", "flags", "classes"),
    [
        (three_strokes(0, 1, 2), "", {}, {"1": (1, "0"), "2": (2, "1")}),
        (three_strokes(0, 1, 2, 3), "a\nb\nc", {}, ABC),
        (three_strokes(0, 1, 2, 3), "3: c\n1: a\n2: b\n4: d", {}, ABC),
        (three_strokes(0, 2, 3), "\n\na\nb", {}, {"a": (2, "0"), "b": (3, "1")}),
        (three_strokes(255, 0, 1, 2), "a\nb\nc\nd", {}, FROM_ZERO),
        (three_strokes(65535, 0, 1, 2, dtype="u2"), "a\nb\nc", {}, FROM_ZERO),
        (full(0, 1, 2), "a\nb\nc", {}, FROM_ZERO),
        (full(0, 1, 2), "a\nb", {"unpainted": 0}, {"a": (1, "1"), "b": (2, "2")}),
        (full(0, 0, 1), "a\nb", {"unpainted": "none"}, {"a": (0, "01"), "b": (1, "2")}),
        (full(0, 0, 255), "", {"unpainted": "none"}, {"0": (0, "01"), "255": (1, "2")}),
        (full(1, 1, 2), "", {}, {"1": (1, "01"), "2": (2, "2")}),
        (three_strokes(BLACK, RED, BLUE), "", {}, {"#0000ff": (0, "1"), "#ff0000": (1, "0")}),
        (full(7, 8, 9), "", {"classes": {"7-8": "a", 9: "b"}}, {"a": (0, "01"), "b": (1, "2")}),
        (
            full(RED, BLUE, BLACK),
            "",
            {"classes": "#FF0000=a, b,#000000=c"},
            {"a, b": (0, "0"), "c": (1, "2")},
        ),
    ],
)
def test_masks_with_one_reading(mask, listed, flags, classes):
    assert read(mask, listed, **flags) == classes


def test_a_label_map_names_colours_and_makes_black_a_class():
    listed = "# label:color_rgb:parts:actions\na:0,0,0::\nb:255,0,0::\nc:0,0,255::\nd:9,9,9::"
    assert read(full(BLACK, RED, BLUE), listed, "labelmap.txt") == FROM_ZERO


def with_wall():
    mask = full(0, 0, 255)
    mask[:, 39] = 128
    return mask


def objects(count):
    mask = np.zeros((20, 60), "u2")
    mask[::2, ::2].flat[:count] = np.arange(count) + 1
    return mask


@pytest.mark.parametrize(
    ("mask", "listed", "reason", "first_reading"),
    [
        (three_strokes(0, 1, 2, 3), "a\nb\nc\nd", "count from 1 or from 0", ABC),
        (three_strokes(255, 1, 2, 3), "a\nb\nc\nd", "count from 1 or from 0", ABC),
        (three_strokes(0, 10, 20), "a\nb", "fits no values", {"a": (10, "0"), "b": (20, "1")}),
        (
            three_strokes(0, 1, 2, 3),
            "1: a\n2: b",
            "lacks 3",
            {"a": (1, "0"), "b": (2, "1"), "NAME": (3, "2")},
        ),
        (full(0, 1, 2), "", "0 may be a class", {"NAME1": (1, "1"), "NAME2": (2, "2")}),
        (three_strokes(99, 1, 2), "", "99 may be a class", {"NAME1": (1, "0"), "NAME2": (2, "1")}),
        (three_strokes(0, 1, 2, 255), "", "0 may be a class", None),
        (with_wall(), "", "may be a class", None),
        (three_strokes(BLACK, RED, BLUE), "a\nb", "fits no values", None),
        (full(0, 0, 255), "", "fewer than two", None),
        (objects(7), "", "may be an object", {"background": (0, "012"), "object": (1, "0")}),
        (objects(200), "", "may be an object", {"background": (0, "012"), "object": (1, "012")}),
    ],
)
def test_masks_with_several_readings_are_refused_with_a_flag_that_works(mask, listed, reason, first_reading):
    with pytest.raises(InputError, match=reason) as refusal:
        read(mask, listed)
    flag = shlex.split(str(refusal.value).partition("as in ")[2])
    assert flag[0] == "--classes"
    settled = read(mask, classes=flag[1])
    assert settled == first_reading if first_reading else len(settled) > 1


def test_a_thin_class_is_no_rim():
    assert read(with_wall(), unpainted="none") == {"0": (0, "01"), "128": (1, "1"), "255": (2, "2")}
    with pytest.raises(InputError, match="thin class, or a brush's soft rim"):
        read(np.where(with_wall() == 0, 10, with_wall()).clip(max=200))


def test_further_marks_must_name_their_classes():
    with pytest.raises(InputError, match="nothing says which values are disc, ground"):
        read(three_strokes(0, 1, 2), known=["disc", "ground"])
    assert read(three_strokes(0, 1), classes="1=disc", known=["disc", "ground"]) == {"disc": (1, "0")}


def strokes(background, left, right, soft=False):
    """Two slanting lines, one in each half of 64×48 pixels."""
    zoom = 4 if soft else 1
    image = Image.new("RGBA" if len(background) == 4 else "RGB", (64 * zoom, 48 * zoom), background)
    for x, colour in ((6, left), (38, right)):
        ImageDraw.Draw(image).line([zoom * at for at in (x, 5, x + 17, 40)], colour, 6 * zoom)
    return image.resize((64, 48), Image.Resampling.BILINEAR)


def halves_by_class(folder, images):
    """For each class, whether its marks lie in the left half or in the right one, or in both."""
    for name in images:
        Image.new("RGB", (64, 48)).save(folder / f"{name}.jpg")
    marks = read_masks(folder / "masks", open_collection(folder, reading=ReadOptions(include=("*.jpg",))))
    x, labels = (np.concatenate([getattr(each, name) for each in marks.images]) for name in ("x", "labels"))
    return {name: set(x[labels == at] // 32) for at, name in enumerate(marks.classes)}


@pytest.mark.parametrize(
    ("masks", "left", "right"),
    [
        ([strokes(WHITE, RED, BLACK)], "#ff0000", "#000000"),
        ([strokes(BLACK, RED, WHITE)], "#ff0000", "#ffffff"),
        ([strokes((0, 0, 0, 0), RED, BLACK)], "#ff0000", "#000000"),
        ([strokes((0, 0, 0, 0), (*RED, 100), (*BLUE, 100))], "#ff0000", "#0000ff"),
        ([strokes(WHITE, RED, BLUE, soft=True)], "#ff0000", "#0000ff"),
        ([strokes((0, 0, 0, 0), (200, 90, 30), BLUE, soft=True)], "#c85a1e", "#0000ff"),
        ([strokes(WHITE, RED, BLACK), strokes(WHITE, WHITE, BLACK)], "#ff0000", "#000000"),
        (
            [strokes(BLACK, RED, BLACK).quantize(), strokes(BLACK, BLACK, BLUE).quantize()],
            "#ff0000",
            "#0000ff",
        ),
    ],
    ids=["white", "black", "layer", "faint", "soft", "soft layer", "one is grey", "palettes differ"],
)
def test_strokes_from_a_paint_program(tmp_path, masks, left, right):
    for name, mask in enumerate(masks):
        mask.save(tmp_path / f"masks/{name}.png")
    assert halves_by_class(tmp_path, range(len(masks))) == {left: {0}, right: {1}}


@pytest.mark.parametrize(("dtype", "blank"), [("u2", 65535), ("f4", np.finfo("f4").min), ("i2", -9999)])
def test_polygons_that_a_gis_has_rasterised(scenes, tmp_path, dtype, blank):
    values = np.full((48, 64, 1), blank, dtype)
    values[5:9, 5:9], values[5:9, 40:50] = 0, 1
    scenes.write_map(tmp_path / "masks/a.tif", values, nodata=blank)
    assert halves_by_class(tmp_path, "a") == {"0": {0}, "1": {1}}


def test_a_tiff_mask_is_turned_upright_and_holds_whole_numbers(tmp_path):
    values = np.ones((48, 64), "u1").cumsum(1, "u1") // 33 + 1
    tifffile.imwrite(tmp_path / "masks/a.tif", np.rot90(values), extratags=[(274, "H", 1, 6)])
    assert halves_by_class(tmp_path, "a") == {"1": {0}, "2": {1}}
    tifffile.imwrite(tmp_path / "masks/a.tif", (values * 0.7).astype("f4"))
    with pytest.raises(InputError, match="fractions"):
        halves_by_class(tmp_path, "a")


@pytest.mark.parametrize(
    ("name", "size", "said"),
    [
        ("a", (10, 30), "is 10×30, but a.jpg is 30×10"),
        ("b", (30, 10), "no image"),
        ("a", (30, 10), "fewer than two"),
    ],
)
def test_bad_masks_are_refused(tmp_path, name, size, said):
    Image.new("RGB", (30, 10)).save(tmp_path / "a.jpg")
    Image.new("L", size, 1).save(tmp_path / f"masks/{name}.png")
    with pytest.raises(InputError, match=said):
        read_masks(tmp_path / "masks", open_collection(tmp_path / "a.jpg"))


def test_a_mask_that_is_not_one_flat_picture_in_its_images_place_is_refused(scenes):
    scenes.write_map("images/a.tif", np.ones((20, 60, 3), "u1"))
    mask, data = three_strokes(0, 1, 2), open_collection("images")
    moved = rasterio.Affine(2, 0, 500_010, 0, -2, 5_000_000)
    for write, reason in [
        (lambda file: tifffile.imwrite(file, np.stack([mask] * 5)), "5 pages"),
        (lambda file: scenes.write_map(file, np.dstack([mask] * 2)), "2 pages or bands"),
        (lambda file: scenes.write_map(file, mask[..., None], transform=moved), "lies 5 pixels from"),
        (lambda file: scenes.write_map(file, mask[..., None], "EPSG:32634"), "another projection"),
    ]:
        write("masks/a.tif")
        with pytest.raises(InputError, match=reason):
            read_masks(Path("masks"), data)
    scenes.write_map("masks/a.tif", mask[..., None])
    with rasterio.open("masks/a.tif", "r+") as opened:
        opened.build_overviews([2])
    assert read_masks(Path("masks"), data).classes == ["1", "2"]


def test_no_mask_is_passed_over_for_its_name_or_its_format():
    for name in (unicodedata.normalize("NFD", "prés.png"), "b.png"):
        Image.new("RGB", (60, 20)).save(f"images/{name}")
    Image.fromarray(three_strokes(0, 1, 2)).save(f"masks/{unicodedata.normalize('NFC', 'prés.png')}")
    assert read_masks(Path("masks"), open_collection("images")).classes == ["1", "2"]
    for name in ("b.jpg", "b_seg.npy"):
        (file := Path("masks", name)).touch()
        with pytest.raises(InputError, match=f"{name} is named as the mask of b.png"):
            read_masks(Path("masks"), open_collection("images"))
        file.unlink()


def clicked(rows, header="path,x,y,label", units=None, **reading):
    Path("m.csv").write_text("\n".join([header, *(",".join(map(str, row)) for row in rows)]))
    marks = read_clicks(Path("m.csv"), open_collection("images", reading=ReadOptions().but(reading)), units)
    return marks, [
        (m.raster.name, *mark[:2], marks.classes[mark[2]])
        for m in marks.images
        for mark in zip(*m[1:4], strict=True)
    ]


@pytest.mark.parametrize(
    ("units", "across", "down", "corner"),
    [
        ("calibrated", 0.25, 0.25, (0, 0)),
        ("calibrated", 2, -2, (500_000, 5_000_000)),
        ("percent", 100 / 200, 100 / 160, (0, 0)),
        ("fraction", 1 / 200, 1 / 160, (0, 0)),
    ],
)
def test_clicks_in_other_units_are_refused_with_their_flag(scenes, units, across, down, corner):
    pixels = np.ones((160, 200, 3), "u1")
    tifffile.imwrite("images/a.tif", pixels, imagej=True, resolution=(4, 4), metadata={"unit": "micron"})
    if any(corner):
        scenes.write_map("images/a.tif", pixels)
    rows = [("a.tif", corner[0] + (x + 0.5) * across, corner[1] + (y + 0.5) * down, n) for x, y, n in PLACES]
    with pytest.raises(InputError, match=f"--units {units}"):
        clicked(rows)
    expected = [("a.tif", *place) for place in PLACES]
    assert clicked(rows, units=units)[1] == expected
    assert clicked([("a.tif", x + 0.5, y + 0.25, name) for x, y, name in PLACES])[1] == expected


def test_clicks_on_a_stack_name_their_plane():
    tifffile.imwrite("images/a.tif", np.ones((5, 160, 200), "u1"), imagej=True)
    rows = [("a.tif", *place, 2) for place in PLACES]
    assert clicked(rows, "path,X,Y,label,Slice", planes="each")[1] == [("a.tif#plane=1", *p) for p in PLACES]
    assert clicked(rows, "path,X,Y,label,Slice", planes="max")[1] == [("a.tif", *p) for p in PLACES]
    assert clicked(rows, "path,x,y,label,z", columns="plane=z")[1] == [("a.tif#plane=2", *p) for p in PLACES]
    for title, planes in (("z", None), ("note", "each")):
        with pytest.raises(InputError, match=re.escape("a.tif#plane=0")):
            clicked(rows, f"path,x,y,label,{title}", planes=planes)


def test_columns_say_which_are_the_points():
    Image.new("RGB", (200, 160)).save("images/a.png")
    rows, expected = [("a.png", *place, 9, 9) for place in PLACES], [("a.png", *place) for place in PLACES]
    with pytest.raises(InputError, match="corners of boxes"):
        clicked(rows, "path,x,y,label,width,height")
    assert clicked(rows, "path,col,row,label,width,height", columns="x=col,y=row")[1] == expected


def test_the_brushs_marks_keep_their_values_and_follow_their_picture(scenes):
    for seed, name in enumerate(("a.png", "b.png")):
        Image.fromarray(scenes.draw(seed, 200, 160)[0]).save(f"images/{name}")
    rows = [
        (
            name,
            x,
            y,
            label,
            f"s{x}",
            {"a": 3, "b": 1}[label],
            Path("images").absolute(),
            checksum(file_item(f"images/{name}")),
        )
        for name in ("a.png", "b.png")
        for x, y, label in PLACES
    ]
    Path("images/a.png").rename("images/moved.png")
    for name in ("a.png", "b.png"):
        Image.new("RGB", (200, 160)).save(f"images/{name}")
    marks, clicks = clicked(rows, "path,x,y,label,stroke,value,found_in,checksum")
    assert (marks.classes, marks.values) == (["b", "a"], [1, 3])
    assert clicks == [("moved.png", *place) for place in PLACES]
