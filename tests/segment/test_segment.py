import shutil
import tarfile
from pathlib import Path
from types import SimpleNamespace
from xml.etree import ElementTree

import numpy as np
import pytest
import rasterio
import rasterio.shutil
import tifffile
from PIL import Image, ImageOps

import directcopy
from directcopy.encoder.head_file import load_head
from directcopy.tasks.drawing.mask_files import unique_names
from directcopy.tasks.segment import segmenter

STORED = Path(__file__).parent / "stored"


def iou(a, b):
    return (a & b).sum() / (a | b).sum()


def mask(folder, name):
    return np.asarray(Image.open(folder / "masks" / name))


@pytest.fixture(scope="module")
def done(scenes, tinted_run, tmp_path_factory):
    """Three images, segmented from clicks on the first."""
    top = tmp_path_factory.mktemp("segmented")
    truths = scenes.folder(top / "images")
    marks = scenes.write_table(top / "clicks.csv", scenes.clicks("images/0.png", truths["0.png"]))
    saved = top / "discs.safetensors"
    result = directcopy.segment(
        tinted_run, top / "images", marks, top / "out", save=saved, patch=8, quiet=True
    )
    return SimpleNamespace(data=top / "images", out=top / "out", **locals())


def test_edges_follow_the_image_and_a_rare_class_keeps_its_area(done, scenes):
    rows = scenes.read_table(done.out / "areas.csv")
    assert list(rows[0]) == ["path", "label", "value", "pixels", "share", "mask"]
    assert done.result.to_frame()["pixels"].tolist() == [int(row["pixels"]) for row in rows]
    for row in (row for row in rows if row["label"] == "disc"):
        with Image.open(done.out / row["mask"]) as image:
            assert image.mode == "P"
            disc, truth = np.asarray(image) == int(row["value"]), done.truths[row["path"]]
        assert iou(disc, truth) > 0.93  # the patches alone are a quarter of the disc's width
        assert int(row["pixels"]) == disc.sum() == pytest.approx(truth.sum(), rel=0.07)
        assert float(row["share"]) == pytest.approx(100 * disc.mean(), abs=1e-3)
    assert len(list((done.out / "overlays").glob("*.jpg"))) == 3


def test_a_saved_segmenter_gives_the_same_masks(done, cli, tmp_path):
    found = cli("segment", done.saved, done.data, "--out", tmp_path, "--json").json
    assert found["classes"]["disc"]["pixels"] == done.result.pixels[:, 0].sum()
    assert all((mask(tmp_path, name) == mask(done.out, name)).all() for name in done.truths)
    assert (
        "fitted at --patch 8"
        in cli("segment", done.saved, done.data, "--out", tmp_path, "--patch", 9).refusal
    )


@pytest.mark.parametrize("version", [1, 2])
def test_a_segmenter_of_each_version_still_opens(done, tmp_path, version):
    directcopy.segment(STORED / f"version-{version}.safetensors", done.data, out=tmp_path)
    assert all(iou(mask(tmp_path, name) == 0, truth) > 0.93 for name, truth in done.truths.items())


def test_marks_follow_the_orientation_and_two_images_with_one_stem_get_two_masks(
    scenes, tinted_run, tmp_path
):
    (data := tmp_path / "images").mkdir()
    pixels, truth = scenes.draw(3, 140, 80)
    (exif := Image.Exif())[0x0112] = 6
    Image.fromarray(pixels).transpose(Image.Transpose.ROTATE_90).save(data / "a.jpg", exif=exif, quality=95)
    assert ImageOps.exif_transpose(Image.open(data / "a.jpg")).size == (140, 80)
    other, other_truth = scenes.draw(4)
    Image.fromarray(other).save(data / "a.png")
    marks = scenes.write_table(tmp_path / "clicks.csv", scenes.clicks("a.jpg", truth))
    found = directcopy.segment(tinted_run, data, marks, tmp_path / "out", patch=8, quiet=True)
    assert found.masks == ["masks/a.jpg.png", "masks/a.png.png"]
    assert iou(mask(tmp_path / "out", "a.jpg.png") == 0, truth) > 0.88
    assert iou(mask(tmp_path / "out", "a.png.png") == 0, other_truth) > 0.88


def test_a_large_map_keeps_its_place_and_its_gaps_and_shows_no_seam(done, scenes, tmp_path, monkeypatch):
    pixels, truth = scenes.draw(5, 600, 330)
    pixels[:40, :270] = 0
    file = scenes.write_map(tmp_path / "field.tif", pixels, nodata=0)
    whole = directcopy.segment(done.saved, file, out=tmp_path / "whole", quiet=True)
    monkeypatch.setattr(segmenter, "_PATCHES_IN_A_BLOCK", 8)
    found = directcopy.segment(done.saved, file, out=tmp_path / "blocks", quiet=True)
    with rasterio.open(tmp_path / "blocks" / found.masks[0]) as written, rasterio.open(file) as source:
        assert (written.crs, written.transform, written.nodata) == (source.crs, source.transform, 255)
        assert written.colormap(1)[0] != written.colormap(1)[1]
        values = written.read(1)
        colour = written.colormap(1)[1][:3]
    # What GDAL makes of the file beside the mask.
    rasterio.shutil.copy(tmp_path / "blocks" / found.masks[0], tmp_path / "a.vrt", driver="VRT")
    band = ElementTree.parse(tmp_path / "a.vrt").find("VRTRasterBand")
    assert [each.text for each in band.iter("Category")] == ["disc", "ground"]
    assert [each.text for each in band.findall(".//Row")[1]] == ["1", "ground", *map(str, colour)]
    assert ((values == 255) == (pixels == 0).all(2)).all()
    assert iou(values == 0, truth & (values != 255)) > 0.95
    assert (values != tifffile.imread(tmp_path / "whole" / whole.masks[0])).sum() <= 2
    assert found.pixels.sum() == 600 * 330 - 40 * 270
    assert (found.areas.tolist(), found.units) == ((4 * found.pixels).tolist(), ["m²"])


def test_deep_pixels_are_scaled_alike_in_all_images(scenes, tinted_run, tmp_path):
    (data := tmp_path / "images").mkdir()
    pixels, truth = scenes.draw(0)
    scale = {"imagej": True, "resolution": (2, 2), "metadata": {"unit": "um"}}
    tifffile.imwrite(data / "a.tif", pixels[..., 0].astype("u2") * 9 + 3000, **scale)
    marks = scenes.write_table(tmp_path / "clicks.csv", scenes.clicks("a.tif", truth))
    saved = tmp_path / "s.safetensors"
    found = directcopy.segment(tinted_run, data, marks, tmp_path / "out", patch=8, save=saved, quiet=True)
    assert (found.areas[0, 0], found.units) == (found.pixels[0, 0] / 4, ["µm²"])
    # Stretched by itself, the noise of an image with no disc would be full of discs.
    tifffile.imwrite(tmp_path / "empty.tif", pixels[:, :12, 0].repeat(8, 1).astype("u2") * 9 + 3000)
    assert (
        directcopy.segment(saved, tmp_path / "empty.tif", out=tmp_path / "next", quiet=True).pixels[0, 0] == 0
    )


def test_a_saved_segmenter_learns_a_new_class_and_keeps_the_others(done, scenes, tmp_path):
    pixels, truth = scenes.draw(8)
    pixels[:16], places = (40, 60, 200), [(9, 2), (40, 7), (80, 14)]
    Image.fromarray(pixels).save(file := tmp_path / "a.png")
    marks = scenes.write_table(tmp_path / "m.csv", [("a.png", *place, "blue") for place in places])
    later = tmp_path / "later.safetensors"
    result = directcopy.segment(done.saved, file, marks, tmp_path / "out", save=later)
    assert (result.classes, result.values) == (["disc", "ground", "blue"], [0, 1, 2])
    assert iou(mask(tmp_path / "out", "a.png") == 2, pixels[..., 2] == 200) > 0.95
    assert iou(mask(tmp_path / "out", "a.png") == 0, truth & (pixels[..., 2] != 200)) > 0.9
    palettes = [Image.open(f).getpalette() for f in (done.out / "masks/0.png", tmp_path / "out/masks/a.png")]
    assert palettes[0][:6] == palettes[1][:6]
    with Image.open(tmp_path / "out/marked/a.jpg") as picture:  # 400 pixels wide
        assert picture.getpixel((169, 31)) == pytest.approx(palettes[1][6:9], abs=40)

    # The same clicks under another name replace the earlier ones, and so their class.
    marks = scenes.write_table(marks, [("a.png", *place, "sky") for place in places])
    assert directcopy.segment(later, file, marks, tmp_path / "out").classes == ["disc", "ground", "sky"]
    directcopy.segment(later, done.data, out=tmp_path / "again")
    assert all(iou(mask(tmp_path / "again", name) == 0, truth) > 0.9 for name, truth in done.truths.items())


def test_a_segmenter_without_its_marks_refuses_to_lose_a_class(done, scenes, tmp_path):
    old, rows = STORED / "version-1.safetensors", scenes.clicks("0.png", done.truths["0.png"])
    rows.insert(0, ("0.png", 0, 0, "corner"))
    with pytest.raises(directcopy.InputError, match="lose ground"):
        directcopy.segment(old, done.data, scenes.write_table(tmp_path / "m.csv", rows[:5]), tmp_path / "out")
    result = directcopy.segment(
        old, done.data, scenes.write_table(tmp_path / "m.csv", rows), tmp_path / "out"
    )
    assert (result.classes, result.values) == (["disc", "ground", "corner"], [0, 1, 2])


def stripes(zoom):
    """Fine stripes in the left half, and stripes of twice their width in the right half."""
    x = np.indices((int(96 * zoom), int(128 * zoom)))[1] / zoom
    return (2000 + 1000 * np.sin(np.where(x < 64, x, x / 2) / 1.5)).astype("u2")[..., None]


def test_another_pixel_size_is_resampled_and_other_values_are_refused(scenes, tinted_run, tmp_path):
    def scene(name, zoom=1, gain=1):
        place = rasterio.Affine(2 / zoom, 0, 500_000, 0, -2 / zoom, 5_000_000)
        return scenes.write_map(tmp_path / name, stripes(zoom) * gain, transform=place)

    rows = [("a.tif", x, y, "ab"[x > 64]) for x in (8, 21, 34, 47, 78, 91, 104, 117) for y in (20, 70)]
    marks, saved = scenes.write_table(tmp_path / "m.csv", rows), tmp_path / "s.safetensors"
    directcopy.segment(tinted_run, scene("a.tif"), marks, tmp_path / "out", patch=8, save=saved)
    assert load_head(saved, segmenter.Segmenter).softness == 1
    for zoom in (2, 0.75):
        result = directcopy.segment(saved, scene(f"{zoom}.tif", zoom), out=tmp_path / "out")
        assert result.areas[0] == pytest.approx([4 * 96 * 64] * 2, rel=0.1)
    tifffile.imwrite(tmp_path / "no-scale.tif", stripes(2)[..., 0])
    result = directcopy.segment(saved, tmp_path / "no-scale.tif", out=tmp_path / "out")
    assert result.pixels[0] == pytest.approx([4 * 96 * 64] * 2, rel=0.1)
    with pytest.raises(directcopy.InputError, match="on another scale"):
        directcopy.segment(saved, scene("doubled.tif", gain=2), out=tmp_path / "out")
    assert directcopy.segment(
        saved, scenes.write_map(tmp_path / "dim.tif", stripes(1) - 900), out=tmp_path / "out"
    ).unlike
    brighter = scenes.write_map(tmp_path / "brighter.tif", stripes(1) + 700)
    with pytest.raises(directcopy.InputError, match="above their range"):
        directcopy.segment(saved, brighter, out=tmp_path / "out")


@pytest.mark.parametrize("odd", [2, 0.7])
def test_one_image_on_another_scale_is_marked_in_the_table(cli, scenes, tinted_run, tmp_path, odd):
    (data := tmp_path / "images").mkdir()
    for name, gain in (("a", 1), ("b", odd), ("c", 1)):
        scenes.write_map(data / f"{name}.tif", (stripes(1) * gain + ord(name)).astype("u2"))
    rows = [("a.tif", x, 20, "ab"[x > 64]) for x in (8, 34, 91, 117)]
    marks, saved = scenes.write_table(tmp_path / "m.csv", rows), tmp_path / "s.safetensors"
    directcopy.segment(tinted_run, data / "a.tif", marks, tmp_path / "own", patch=16, save=saved)
    assert "unlike" not in scenes.read_table(tmp_path / "own/areas.csv")[0]
    for model, *flags in ([saved], [saved], [tinted_run, "--marks", marks, "--patch", 16]):
        printed = cli("segment", model, data, "--out", tmp_path / "out", *flags).out
        assert printed.startswith("1 of these images")
        table = scenes.read_table(tmp_path / "out/areas.csv")
        assert [row["path"] for row in table if row["unlike"] == "true"] == ["b.tif"] * 2


def test_named_bands_are_put_in_one_order(scenes, tinted_run, tmp_path):
    (data := tmp_path / "images").mkdir()
    pixels, truth = scenes.draw(0)
    for name, order in (("a", [0, 1, 2]), ("b", [1, 0, 2])):
        about = {"axes": "CYX", "Channel": {"Name": [("DAPI", "GFP", "RFP")[at] for at in order]}}
        bands = pixels.transpose(2, 0, 1)[order].astype("u2") * 9
        tifffile.imwrite(data / f"{name}.ome.tif", bands, photometric="minisblack", metadata=about)
    marks = scenes.write_table(tmp_path / "m.csv", scenes.clicks("b.ome.tif", truth))
    directcopy.segment(tinted_run, data, marks, tmp_path / "out", patch=8)
    assert all(iou(mask(tmp_path / "out", f"{name}.ome.png") == 0, truth) > 0.9 for name in "ab")


def test_images_of_another_kind_are_called_unlike(done, scenes, cli, tmp_path):
    Image.fromarray(scenes.draw(9)[0]).save(tmp_path / "like.png")
    Image.fromarray(np.random.default_rng(0).integers(256, size=(96, 96, 3), dtype="u1")).save(
        tmp_path / "a.png"
    )
    for name, unlike in (("like.png", False), ("a.png", True)):
        outcome = cli("segment", done.saved, tmp_path / name, "--out", tmp_path / "out", "--json")
        assert outcome.json["unlike"] == unlike == ("unlike" in outcome.err)


def test_tie_points_with_no_crs_go_to_the_mask(done, scenes, tmp_path):
    points = [0, 0, 0, 10, 20, 0, 96, 0, 0, 30, 20, 0, 0, 96, 0, 10, 50, 0]
    tifffile.imwrite(tmp_path / "a.tif", scenes.draw(0)[0], extratags=[(33922, "d", 18, points)])
    result = directcopy.segment(done.saved, tmp_path / "a.tif", out=tmp_path / "out")
    with rasterio.open(result.out / result.masks[0]) as written:
        assert [(point.x, point.y) for point in written.gcps[0]] == [(10, 20), (30, 20), (10, 50)]


def test_a_path_names_the_same_mask_with_either_slash():
    assert unique_names([r"..\week\a.png", "week/b.png"]) == ["week/a", "week/b"]


def test_dinov2_finds_the_parts_of_real_blood_cells(dinov2, shared_data, scenes, tmp_path):
    with tarfile.open(shared_data / "masks/blood.tar") as archive:
        archive.extractall(tmp_path, filter="data")
    files = sorted((tmp_path / "blood/train/images").iterdir())[:5]
    truths = [np.asarray(Image.open(file.parents[1] / f"masks/{file.stem}.png")) for file in files]
    rng = np.random.default_rng(0)
    rows = [
        (file, x, y, label)
        for file, truth in zip(files[:2], truths, strict=False)
        for label in range(3)
        for y, x in rng.choice(np.argwhere(truth == label), 5)
    ]
    marks = scenes.write_table(tmp_path / "m.csv", rows)
    names = [file.name for file in files]
    directcopy.segment(dinov2, files[0].parent, marks, tmp_path / "out", patch=7, include=names)
    masks = np.array([mask(tmp_path / "out", f"{file.stem}.png") for file in files[2:]])
    assert np.mean([iou(masks == label, np.array(truths[2:]) == label) for label in range(3)]) > 0.72  # 0.79


def test_a_stopped_run_leaves_whole_masks_and_goes_on(done, tmp_path, monkeypatch):
    seen, block = [], segmenter.Segmenter.block

    def watched(self, patches, grid, *rest):
        seen.append(grid.raster.name)
        if seen == ["0.png", "1.png"]:
            raise KeyboardInterrupt
        return block(self, patches, grid, *rest)

    monkeypatch.setattr(segmenter.Segmenter, "block", watched)
    data = shutil.copytree(done.data, tmp_path / "images")
    with pytest.raises(KeyboardInterrupt):
        directcopy.segment(done.saved, data, out=data / "out", quiet=True)
    assert [file.name for file in (data / "out/masks").iterdir()] == ["0.png"]
    found = directcopy.segment(done.saved, data, out=data / "out", quiet=True)
    assert seen[2:] == ["1.png", "2.png"]
    assert found.paths == list(done.truths)  # its own results are no images
    assert found.pixels.tolist() == done.result.pixels.tolist()

    Image.new("L", (4, 4)).save(data / "out/masks/1.png")
    with pytest.raises(directcopy.InputError, match="labels or corrections"):
        directcopy.segment(done.saved, data, out=data / "out", quiet=True)


def agreeing_rows(scenes, out):
    """The table's images and classes, once every row and every mask is seen to agree with the others."""
    rows, names = scenes.read_table(out / "areas.csv"), (out / "classes.txt").read_text().splitlines()
    assert {row["mask"] for row in rows} == {f"masks/{file.name}" for file in (out / "masks").iterdir()}
    for row in rows:
        assert names[int(row["value"])] == row["label"]
        assert (np.asarray(Image.open(out / row["mask"])) == int(row["value"])).sum() == int(row["pixels"])
    return {row["path"] for row in rows}, {row["label"] for row in rows}


def test_a_second_batch_joins_the_first_unless_something_would_be_lost(done, scenes, tinted_run, tmp_path):
    out, (pixels, truth) = shutil.copytree(done.out, tmp_path / "out"), scenes.draw(7)
    for name in ("0.png", "7.png", "8.png"):
        Image.fromarray(pixels).save(tmp_path / name)
    assert directcopy.segment(done.saved, tmp_path / "7.png", out=out).paths == ["7.png"]
    before = agreeing_rows(scenes, out)
    assert before == ({*done.truths, "7.png"}, {"disc", "ground"})

    renamed = [(*row[:3], row[3].replace("disc", "spot")) for row in scenes.clicks("8.png", truth)]
    again = tinted_run, tmp_path / "8.png", scenes.write_table(tmp_path / "m.csv", renamed), out
    with pytest.raises(directcopy.InputError, match="with other classes: disc, ground"):
        directcopy.segment(*again)
    with pytest.raises(directcopy.InputError, match="another image with the same name"):
        directcopy.segment(done.saved, tmp_path / "0.png", out=out)
    with pytest.raises(directcopy.InputError, match="another command"):
        directcopy.outliers(tinted_run, done.data, normal=done.data, masks=out)
    assert agreeing_rows(scenes, out) == before
    directcopy.segment(*again, patch=8, overwrite=True)
    assert agreeing_rows(scenes, out) == ({"8.png"}, {"spot", "ground"})
    assert [file.name for file in (out / "overlays").iterdir()] == ["8.jpg"]


def test_a_run_with_new_classes_agrees_with_itself_at_every_image(
    done, scenes, tinted_run, tmp_path, monkeypatch
):
    out, block, seen = shutil.copytree(done.out, tmp_path / "out"), segmenter.Segmenter.blocks, []

    def watched(*arguments):  # it sees what a kill would leave
        seen.append(agreeing_rows(scenes, out) if seen else list((out / "masks").iterdir()))
        return block(*arguments)

    monkeypatch.setattr(segmenter.Segmenter, "blocks", watched)
    rows = [
        (*row[:3], row[3].replace("disc", "spot")) for row in scenes.clicks("0.png", done.truths["0.png"])
    ]
    directcopy.segment(tinted_run, done.data, scenes.write_table(tmp_path / "m.csv", rows), out, patch=8)
    assert seen == [[], ({"0.png"}, {"spot", "ground"}), ({"0.png", "1.png"}, {"spot", "ground"})]


def test_an_edited_legend_is_kept(done, scenes, tmp_path):
    file = scenes.write_map(tmp_path / "a.tif", scenes.draw(0)[0])
    directcopy.segment(done.saved, file, out=tmp_path / "out")
    (legend := tmp_path / "out/masks/a.tif.aux.xml").write_text("<PAMDataset/>")
    with pytest.raises(directcopy.InputError, match=r"aux\.xml exists"):
        directcopy.segment(done.saved, file, out=tmp_path / "out")
    directcopy.segment(done.saved, file, out=tmp_path / "out", overwrite=True)
    assert "ground" in legend.read_text()


def test_an_unreadable_image_is_skipped_unless_it_has_marks(done, scenes, cli, tmp_path):
    data = shutil.copytree(done.data, tmp_path / "images")
    (data / "1.png").write_bytes((data / "1.png").read_bytes()[:2000])
    outcome = cli("segment", done.saved, data, "--out", tmp_path / "out", "--json")
    assert outcome.json["images"] == 2
    assert "Skipped 1 of 3" in outcome.err
    assert "--strict" in cli("segment", done.saved, data, "--out", tmp_path / "out", "--strict").refusal
    marks = scenes.write_table(tmp_path / "m.csv", scenes.clicks("1.png", done.truths["1.png"]))
    assert "has marks, but" in cli("segment", done.saved, data, "--out", tmp_path, "--marks", marks).refusal


@pytest.mark.parametrize(
    ("rows", "said"),
    [
        ([("0.png", 5, 5, "a"), ("0.png", 96, 5, "b")], "Line 3 of .* outside 0.png, which is 96×96"),
        ([("0.png", 5, 5, "a"), ("0.png", 5, -0.5, "b")], "outside"),
        ([("0.png", 5, 5, "a"), ("1.png", 9, 9, "a"), ("1.png", 9, 9, "")], "only for the class a"),
        ([("0.png", 5, "left", "a")], "'left' for y"),
        ([("0.png", 5, 5, "a"), ("9.png", 5, 5, "b")], "9.png, which was not found"),
        ([("0.png", 0.2, 0.5, "a"), ("0.png", 0.7, 1.0, "b")], "--units fraction"),
        ([], "no marks"),
    ],
)
def test_bad_marks_are_refused_before_the_work(done, scenes, tinted_run, tmp_path, monkeypatch, rows, said):
    monkeypatch.setattr("directcopy.tasks.segment.patches.Patches.of_pixels", None)
    with pytest.raises(directcopy.InputError, match=said):
        directcopy.segment(
            tinted_run, done.data, scenes.write_table(tmp_path / "m.csv", rows), tmp_path / "out"
        )


def test_flags_that_cannot_apply_are_refused(done, tinted_run, cli, tmp_path):
    start = "segment", tinted_run, done.data, "--out", tmp_path
    assert "Add --marks" in cli(*start).refusal
    with pytest.raises(directcopy.InputError, match="--patch PIXELS"):
        directcopy.segment(tinted_run, done.data, done.marks, tmp_path, tile=32)
    assert "1 to 256" in cli(*start, "--marks", done.marks, "--patch", 0).refusal
    assert "--overwrite" in cli(*start, "--save", tinted_run / "encoder.safetensors").refusal
