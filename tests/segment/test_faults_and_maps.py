import shutil

import numpy as np
import pytest
import rasterio
import tifffile
import torch
from PIL import Image

import directcopy
from directcopy.tasks.segment.anomalies import averaged_over_alike


def cloth(seed, width=128):
    noise = np.random.default_rng(seed).normal(0, 8, (96, width, 1))
    return (
        (120 + 40 * np.cos((np.arange(width) + 0.5) * np.pi / 8)[:, None] + noise)
        .repeat(3, 2)
        .astype(np.uint8)
    )


@pytest.fixture(scope="module")
def good(tmp_path_factory):
    folder = tmp_path_factory.mktemp("good")
    for seed in range(6):
        Image.fromarray(cloth(seed)).save(folder / f"{seed}.png")
    return folder


def test_one_small_fault_raises_the_score_and_is_located(good, scenes, tinted_run, cli, tmp_path):
    (data := tmp_path / "new").mkdir()
    faulty = cloth(10, 512)
    faulty[40:52, 300:312] = 250, 20, 20
    faulty[:, :32] = 0
    scenes.write_map(data / "faulty.tif", faulty, nodata=0)
    (data / "seen.png").write_bytes((good / "0.png").read_bytes())
    flags = "--normal", good, "--out", tmp_path / "t.csv", "--masks", tmp_path / "where"
    found = cli("outliers", tinted_run, data, *flags, "--patch", 8, "--json").json
    first, second = scenes.read_table(tmp_path / "t.csv")
    assert (first["path"], found["unusual"]) == ("faulty.tif", 1)
    # A good image does not vouch for itself, and sets the threshold that it stays under.
    assert 0.7 < float(second["score"]) <= found["threshold"] < float(first["score"])
    assert (second["area"], second["unit"]) == ("0", "pixels")
    heat, mask = (tifffile.imread(tmp_path / "where" / first[name]) for name in ("heat", "mask"))
    assert (heat.dtype, heat.shape) == (np.float32, (96, 512))
    assert np.abs(np.subtract(np.unravel_index(np.nanargmax(heat), heat.shape), (46, 306))).max() <= 8
    assert (np.isnan(heat) == (mask == 255)).all()
    assert (mask[:, :32] == 255).all()
    assert (mask[40:52, 300:312] == 1).all()
    assert (float(first["area"]), first["unit"]) == (4 * (mask == 1).sum(), "m²")
    assert (mask[:, 64:] == 1).sum() == (mask[28:68, 288:328] == 1).sum()  # no wide halo, and no stray spots
    with Image.open(tmp_path / "where/overlays/faulty.jpg") as overlay:  # the heat lies beside the image
        assert sum(overlay.getpixel((512 + 306, 46))) > 300 + sum(overlay.getpixel((512 + 100, 46)))


def test_copies_of_good_images_and_larger_parts_raise_no_false_alarm(good, tinted_run, tmp_path):
    twice = shutil.copytree(good, tmp_path / "good")
    for file in good.iterdir():
        Image.open(file).save(twice / f"{file.stem}.jpg", quality=98)
    (data := tmp_path / "new").mkdir()
    for seed in range(4):
        part = cloth(20 + seed)
        part[40:52, 60:72] = part[40:52, 60:72] if seed else 250
        Image.fromarray(part).resize((256, 192), Image.Resampling.LANCZOS).save(data / f"{seed}.png")
    once, with_copies = (
        directcopy.outliers(tinted_run, data, normal=normal, masks=tmp_path / "out", patch=8)
        for normal in (good, twice)
    )
    assert once.unusual == with_copies.unusual == ["0.png"]


def test_heat_spreads_to_like_patches_and_not_to_others():
    kinds = torch.arange(400).view(20, 20) % 16  # 25 patches of each
    heat = torch.zeros(20, 20, 1)
    heat[kinds == 3] = torch.linspace(0, 2, 25)[:, None]
    spread = averaged_over_alike(heat, torch.eye(16)[kinds])
    assert not spread[kinds != 3].any()
    assert torch.allclose(spread[kinds == 3], 0.3 * heat[kinds == 3] + 0.7, atol=0.04)


def test_good_images_that_cannot_serve_are_refused(good, tinted_run, cli, tmp_path):
    Image.fromarray(cloth(0)[..., 0]).save(grey := tmp_path / "grey.png")
    start = "outliers", tinted_run, good, "--out", tmp_path / "t.csv", "--masks", tmp_path / "where"
    assert "has 1 band, but 0.png has 3" in cli(*start, "--normal", grey).refusal
    assert "Give 3 or more" in cli(*start, "--normal", good / "0.png").refusal
    assert "Add --normal" in cli(*start).refusal


def test_a_tile_map_is_data_and_counts_each_pixel_once(scenes, tinted_run, tmp_path):
    pixels = np.random.default_rng(0).integers(40, 90, (100, 150, 3), np.uint8)
    pixels[:, :64, 0] += 150
    pixels[:5, :7] = 0
    file = scenes.write_map(tmp_path / "field.tif", pixels, nodata=0)
    for _ in range(2):  # the second time, the map lies in the data
        found = directcopy.cluster(
            tinted_run,
            tmp_path,
            tmp_path / "t.csv",
            groups=2,
            tile=32,
            overlap=0.25,
            map=tmp_path / "map.tif",
        )
    rows = scenes.read_table(tmp_path / "t.csv")
    with rasterio.open(tmp_path / "map.tif") as written, rasterio.open(file) as source:
        assert (written.crs, written.transform, written.nodata) == (source.crs, source.transform, 255)
        values = written.read(1)
        at_middles = [
            each[0] for each in written.sample((float(r["map_x"]), float(r["map_y"])) for r in rows)
        ]
    assert at_middles == found.groups.tolist()
    assert list(found.to_frame()) == list(rows[0])
    assert found.to_frame()["map_x"].tolist() == [float(row["map_x"]) for row in rows]
    assert all(row["path"] == f"field.tif#x={row['left']},y={row['top']}" for row in rows)
    assert (values == 255).sum() == 35
    areas = np.bincount(found.groups, [float(row["area"]) for row in rows])
    assert areas.tolist() == [4 * (values == group).sum() for group in (0, 1)]
    assert areas.sum() == 4 * (100 * 150 - 35)
    with pytest.raises(directcopy.InputError, match="read by this command"):
        directcopy.cluster(tinted_run, file, tile=32, map=file, overwrite=True)


def test_each_image_gets_its_own_map_of_scores(good, scenes, tinted_run, tmp_path):
    found = directcopy.outliers(tinted_run, good, tmp_path / "t.csv", tile=48, map=tmp_path / "m.tif")
    scores = dict(zip(found.paths, found.scores, strict=True))
    assert tifffile.imread(tmp_path / "m-3.tif")[95, 127] == pytest.approx(
        scores["3.png#x=80,y=48"], abs=1e-3
    )
    assert sum(int(row["pixels"]) for row in scenes.read_table(tmp_path / "t.csv")) == 6 * 96 * 128
    assert all(row.path.endswith(f"#x={row.left},y={row.top}") for row in found.to_frame().itertuples())


def test_a_class_keeps_its_number_in_a_map_that_lacks_the_others(tinted, tinted_run, tmp_path):
    red = np.asarray(Image.open(tinted / "train/red/00.png"))
    Image.fromarray(np.tile(red, (1, 2, 1))).save(tmp_path / "a.png")
    saved = tmp_path / "c.safetensors"
    directcopy.classify(tinted_run, tinted / "train", tinted / "train", save=saved)
    found = directcopy.classify(saved, tmp_path / "a.png", tile=32, map=tmp_path / "m.tif")
    assert found.classes == ["blue", "green", "red"]
    assert (tifffile.imread(tmp_path / "m.tif") == 2).all()
    assert found.to_frame()[["left", "top", "pixels"]].to_numpy().tolist() == [[0, 0, 1024], [32, 0, 1024]]
