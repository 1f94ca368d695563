"""Tiles and strips through the commands."""

import csv
import json

import numpy as np
import pytest
import tifffile
import torch
from PIL import Image, ImageOps

import directcopy
from directcopy.core.config.layers import Request
from directcopy.data import PixelFormat, prepare
from directcopy.encoder.run_folder import RunFolder
from directcopy.training.plan import Facts, plan


@pytest.fixture(scope="module")
def mosaic(tinted, tmp_path_factory):
    """The 60 test images, ten to a row: two rows each of blue, green and red."""
    files = sorted((tinted / "test").rglob("*.png"))
    rows = np.stack([np.asarray(Image.open(file)) for file in files]).reshape(6, 10, 32, 32, 3)
    path = tmp_path_factory.mktemp("mosaic") / "all.png"
    Image.fromarray(rows.swapaxes(1, 2).reshape(192, 320, 3)).save(path)
    return path


@pytest.fixture(scope="module")
def tiled_run(mosaic, train_tiny, tmp_path_factory):
    train_tiny(mosaic, folder := tmp_path_factory.mktemp("tiled") / "run", tile=32, report=True)
    return folder


def test_a_mosaics_tiles_get_the_vectors_of_its_files(tinted, tinted_run, mosaic):
    tiles = directcopy.embed(tinted_run, mosaic, tile=32, quiet=True)
    assert tiles.paths[11] == "all.png#x=32,y=32"
    expected = directcopy.load(tinted_run).embed(sorted((tinted / "test").rglob("*.png")))
    np.testing.assert_allclose(tiles.vectors, expected, atol=1e-5)


def test_a_run_remembers_how_it_read_its_one_image(cli, tiled_run, mosaic):
    assert RunFolder(tiled_run).about()["images"] == 60
    assert len(directcopy.embed(directcopy.load(tiled_run), mosaic, quiet=True)) == 60
    assert len(directcopy.embed(tiled_run, mosaic, tile=0, quiet=True)) == 1
    assert cli("train", mosaic, "--out", tiled_run, "--resume", "--json").json["images"] == 60
    for query in ("all.png#x=64,y=32", f"{mosaic}#x=64,y=32", "all.png#x=65,y=32"):
        nearest = cli("similar", tiled_run, mosaic, "--query", query, "--json").json["results"][0]
        assert nearest["path"] == "all.png#x=64,y=32"


def test_picked_tiles_come_back_as_labels_and_the_map_shows_their_classes(cli, tiled_run, mosaic, tmp_path):
    labels, out, drawn = tmp_path / "labels.csv", tmp_path / "out.csv", tmp_path / "map.png"
    assert (
        cli("pick", tiled_run, mosaic, "--count", 12, "--out", labels, "--copy-to", tmp_path / "c").status
        == 0
    )
    assert {Image.open(file).size for file in (tmp_path / "c").iterdir()} == {(32, 32)}

    def truth(path):
        return ("$blue$", "_green", "red")[int(path.partition("y=")[2]) // 64]

    rows = [row | {"label": truth(row["path"])} for row in csv.DictReader(labels.read_text().splitlines())]
    with labels.open("w", newline="") as file:
        csv.writer(file).writerows([rows[0], *(row.values() for row in rows)])
    done = cli("classify", tiled_run, mosaic, "--labels", labels, "--out", out, "--map", drawn, "--json")
    assert done.json["labelled"] == 12
    found = list(csv.DictReader(out.read_text().splitlines()))
    assert np.mean([row["label"] == truth(row["path"]) for row in found]) > 0.9
    picture = np.asarray(Image.open(drawn)).astype(int)
    column = picture[:, picture.shape[1] * 2 // 3]
    strongest = column[np.ptp(column, axis=1) > 60].argmax(1)
    # The first three colours of the palette are blue, orange and green.
    assert [np.bincount(third).argmax() for third in np.array_split(strongest, 3)] == [2, 0, 1]


def test_heat_maps_and_a_map_without_tiles(cli, tiled_run, mosaic, tmp_path):
    table = ("--out", tmp_path / "a.csv")
    for command, *more in (
        ("outliers", *table),
        ("cluster", *table),
        ("similar", "--query", "all.png#x=0,y=0"),
    ):
        assert cli(command, tiled_run, mosaic, *more, "--map", tmp_path / f"{command}.jpg").status == 0
        assert np.asarray(Image.open(tmp_path / f"{command}.jpg")).std() > 30
    assert (
        "Add --tile"
        in cli("outliers", tiled_run, mosaic, *table, "--tile", 0, "--map", tmp_path / "m.png").refusal
    )


def test_a_files_tiles_stay_on_one_side(tinted_run, tmp_path):
    """Each file has a tint of its own and a random label, which only its own tiles could give away."""
    rng = np.random.default_rng(0)
    for index in range(40):
        (tmp_path / "abcd"[index % 4]).mkdir(exist_ok=True)
        pixels = rng.uniform(20, 200, 3) + rng.uniform(0, 40, (32, 256, 3))
        Image.fromarray(pixels.astype("u1")).save(tmp_path / "abcd"[index % 4] / f"{index}.png")
    assert directcopy.evaluate(tinted_run, tmp_path, tile=32, quiet=True).trained.knn < 50


def test_crop_and_pad_are_pillows():
    image = Image.fromarray(np.random.default_rng(0).integers(0, 256, (40, 120, 3), "u1"))
    for resize, expected in (
        ("squash", image.resize((32, 16))),
        ("crop", image.crop((20, 0, 100, 40)).resize((32, 16))),
        ("pad", ImageOps.pad(image, (32, 16), color="black")),
    ):
        np.testing.assert_array_equal(prepare(image, (32, 16), PixelFormat(3, True, resize=resize)), expected)


@pytest.fixture(scope="module")
def strips(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("strips"), np.random.default_rng(0)
    for index in range(110):
        Image.fromarray(rng.integers(0, 256, (3, 20, 3), "u1")).resize((400, 60)).save(
            folder / f"{index}.png"
        )
    return folder


@pytest.mark.parametrize(("format", "resize"), [("timm", "crop"), ("torchvision", "pad"), ("onnx", "squash")])
def test_a_strip_keeps_its_shape_through_training_and_export(
    strips, train_tiny, tmp_path, caplog, format, resize
):
    settings = {"backbone": "tiny" if format == "onnx" else "resnet18", "steps": 1, "batch_size": 4}
    run = tmp_path / "run"
    train_tiny(
        strips, run, size="128x32", resize=resize, augment="overhead", report=format == "onnx", **settings
    )
    encoder = directcopy.load(run)
    assert (encoder.size, encoder(torch.rand(1, 3, 32, 128)).shape) == ((128, 32), (1, encoder.dim))
    done = directcopy.export(run, tmp_path / "out", format=format, quiet=True)
    exec(done.code, names := {})
    files = sorted(strips.iterdir())[:3]
    np.testing.assert_allclose(names["embed"](files), encoder.embed(files), atol=2e-3)
    assert json.loads(open(done.files[-1]).read())["size"] == [128, 32]  # noqa: PTH123, SIM115
    assert (run / "report.html").exists() == (format == "onnx")
    assert not [record for record in caplog.records if record.name == "directcopy"]


def test_the_exports_check_catches_a_wrong_preprocess(tinted_run, tmp_path, monkeypatch):
    from directcopy.tasks.export import script

    monkeypatch.setattr(
        script, "_PICTURES", script._PICTURES.replace("ImageOps.exif_transpose(image)", "image")
    )
    with pytest.raises(RuntimeError, match=r"its `preprocess` gives .* off by"):
        directcopy.export(tinted_run, tmp_path / "a.onnx", format="onnx", quiet=True)
    assert not list(tmp_path.iterdir())


def test_adapt_takes_a_shape_and_tiles(strips, dinov2, tmp_path):
    encoder = directcopy.adapt(
        strips, tmp_path, from_=dinov2, size=(56, 28), resize="crop", augment="overhead", quiet=True
    )
    assert (encoder.size, bool(encoder.adapter)) == ((56, 28), True)
    files = sorted(strips.iterdir())[:2]
    np.testing.assert_allclose(directcopy.load(tmp_path).embed(files), encoder.embed(files), atol=1e-4)
    with pytest.raises(directcopy.InputError, match="fits no other size"):
        directcopy.embed(tmp_path, files, size=56, quiet=True)


def test_what_is_lost_is_said(cli, strips, tmp_path):
    assert "squashed about 6.7-fold" in cli("check", strips).out
    assert "No problems" in cli("check", strips, "--size", "400x60").out
    said = cli("train", strips, "--out", tmp_path, "--steps", 0, "--size", 16, "--backbone", "tiny").err
    assert "shrunk about 10-fold" in said
    assert "--resize pad" in said


def test_views_are_cut_from_a_copy_that_holds_their_detail():
    def planned(side, aspect=1, **asked):
        return plan(Request(asked | {"steps": 0}), Facts(1000, side, torch.device("cpu"), 1, aspect=aspect))

    s = planned(2000, 1.5, backbone="resnet18", size=96)
    assert s.stored_size[1] * s.augment.crop_area[0] ** 0.5 == pytest.approx(s.view_size, abs=1)
    assert s.stored_size[0] / s.stored_size[1] == pytest.approx(1.5, abs=0.01)
    assert s.augment.true_aspect
    assert planned(32).stored_size == 32  # there is no more detail to keep


def test_one_vector_for_each_file_where_that_is_promised(tiled_run, mosaic, train_tiny, tmp_path):
    assert directcopy.Embedder(tiled_run).transform([mosaic, mosaic]).shape == (2, 64)
    assert train_tiny(mosaic, None, init=tiled_run, steps=0).reading.tile == 32
    stacks = np.random.default_rng(0).integers(0, 256, (2, 5, 16, 16), "u1")
    for at, stack in enumerate(stacks):
        tifffile.imwrite(tmp_path / f"{at}.tif", stack, imagej=True, metadata={"axes": "ZYX"})
    encoder = train_tiny(tmp_path, None, planes="max", steps=0)
    np.testing.assert_allclose(
        encoder.embed(sorted(tmp_path.iterdir())), encoder.embed(stacks.max(1)[..., None])
    )
