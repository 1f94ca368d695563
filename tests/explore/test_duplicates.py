"""A file is called spare only if nothing that it shows would be lost."""

import pickle
import shutil

import numpy as np
import pandas
import pytest
import tifffile
from PIL import Image, ImageEnhance, ImageOps
from scipy.ndimage import gaussian_filter

import directcopy


def groups(run, data, **flags):
    return [[each.path for each in group] for group in directcopy.duplicates(run, data, **flags).groups]


def scene(seed=0, side=160):
    """A colour picture with both shapes and fine grain."""
    rng = np.random.default_rng(seed)
    shapes = gaussian_filter(rng.normal(size=(side, side, 3)), (side / 16, side / 16, 0.6))
    grain = gaussian_filter(rng.normal(size=(side, side, 1)), (1, 1, 0))
    return Image.fromarray((128 + 35 * shapes / shapes.std() + 30 * grain).clip(0, 255).astype(np.uint8))


@pytest.mark.parametrize("change", [(-60, -60, -60), (40, -20, 0)], ids=["dark", "same lightness"])
def test_parts_with_a_small_defect_each_are_no_copies_but_their_copies_are(tinted_run, tmp_path, change):
    for number in range(12):
        part = np.asarray(scene()).astype(int)
        part[20 + 10 * number :, 130 - 9 * number :][:5, :5] += change
        Image.fromarray(part.clip(0, 255).astype(np.uint8)).save(tmp_path / f"{number}.png")
    Image.open(tmp_path / "7.png").save(tmp_path / "7.jpg", quality=90)
    ImageOps.mirror(Image.open(tmp_path / "3.png")).resize((120, 120)).save(tmp_path / "3-small.png")
    assert sorted(groups(tinted_run, tmp_path)) == [["3.png", "3-small.png"], ["7.png", "7.jpg"]]


def test_turned_copies_are_found_whatever_the_encoder_makes_of_them(tinted_run, tmp_path):
    for seed in range(24):
        scene(seed, 96).crop((0, 0, 96, 64)).save(tmp_path / f"{seed}.png")
    for seed, way in enumerate(Image.Transpose):
        Image.open(tmp_path / f"{seed}.png").transpose(way).save(tmp_path / f"{seed}-turned.jpg", quality=85)
    assert sorted(groups(tinted_run, tmp_path)) == [
        [f"{seed}.png", f"{seed}-turned.jpg"] for seed in range(7)
    ]


def test_a_difference_that_the_encoder_never_sees_counts(tinted_run, tmp_path):
    for name, margin in (("a.png", "black"), ("b.png", "white")):
        wide = Image.new("RGB", (240, 160), "grey")
        wide.paste(scene(), (40, 0))
        wide.paste(margin, (4, 70, 14, 80))
        wide.save(tmp_path / name)
    assert len(set(directcopy.embed(tinted_run, tmp_path, resize="crop").digests)) == 1
    assert groups(tinted_run, tmp_path, resize="crop") == []


def test_a_faint_spot_in_a_deep_image_counts(tinted_run, tmp_path):
    counts = 100 * np.asarray(scene().convert("L")).astype(np.uint16) + 9001
    tifffile.imwrite(tmp_path / "a.tif", counts)
    tifffile.imwrite(tmp_path / "b.tif", counts[:, ::-1], compression="zlib")
    counts[50:54, 90:94] += 3000
    tifffile.imwrite(tmp_path / "c.tif", counts)
    assert groups(tinted_run, tmp_path) == [["a.tif", "b.tif"]]


@pytest.mark.parametrize(
    "lose", [lambda image: image.convert("L"), lambda image: ImageEnhance.Brightness(image).enhance(1.35)]
)
def test_the_version_with_its_colours_and_highlights_is_kept_though_its_file_is_smaller(
    tinted_run, tmp_path, lose
):
    scene().save(tmp_path / "original.jpg", quality=90)
    lose(Image.open(tmp_path / "original.jpg")).save(tmp_path / "edited.bmp")
    assert groups(tinted_run, tmp_path) == [["original.jpg", "edited.bmp"]]


def test_a_sharp_crop_is_not_given_up_for_a_thumbnail_of_the_whole(tinted_run, tmp_path):
    scene().resize((48, 48)).save(tmp_path / "thumbnail.png")
    scene().crop((10, 20, 140, 150)).save(tmp_path / "crop.png")
    assert groups(tinted_run, tmp_path) == []
    scene().save(tmp_path / "whole.png")
    assert groups(tinted_run, tmp_path) == [["whole.png", "thumbnail.png", "crop.png"]]


def test_a_file_that_is_listed_twice_is_no_copy_of_itself(tinted_run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (real := tmp_path / "real").mkdir()
    for number in range(2):
        scene(number, 32).save(real / f"{number}.png")
    shutil.copy(real / "1.png", real / "copy.png")
    (tmp_path / "linked").symlink_to(real)
    for number in range(2):
        (real / f"{number}-link.png").symlink_to(real / f"{number}.png")
    (real / "hard.png").hardlink_to(real / "0.png")
    names = [f"{way}/{number}.png" for way in ("linked", "real/../real", "real", "real") for number in "01"]
    names.append("real/copy.png")
    (tmp_path / "listed.csv").write_text("\n".join(["path", *names]))
    assert groups(tinted_run, real) == [["1.png", "copy.png"]]
    for data in ("listed.csv", names):
        assert groups(tinted_run, data) == [["real/1.png", "real/copy.png"]]


def test_results_pickle_and_give_the_table_that_was_written(tinted_run, tinted, tmp_path):
    data = shutil.copytree(tinted / "test", tmp_path / "data")
    shutil.copy(data / "red/00.png", data / "copy.png")
    for command, flags in (
        (directcopy.cluster, {"groups": 3}),
        (directcopy.duplicates, {}),
        (directcopy.outliers, {}),
        (directcopy.outliers, {"normal": tinted / "train/red"}),
    ):
        result = pickle.loads(pickle.dumps(command(tinted_run, data, tmp_path / "out.parquet", **flags)))
        written = pandas.read_parquet(tmp_path / "out.parquet")
        assert len(written) > 1
        pandas.testing.assert_frame_equal(result.to_frame(), written, check_dtype=False)


def test_pickled_embeddings_outlive_the_cache(tinted_run, tinted, tmp_path, monkeypatch):
    monkeypatch.setenv("DIRECTCOPY_CACHE", str(tmp_path / "cache"))
    embedded = directcopy.embed(tinted_run, tinted / "test")
    vectors, pickled = embedded.vectors, pickle.dumps(embedded)
    shutil.rmtree(tmp_path / "cache")
    again = pickle.loads(pickled)
    np.testing.assert_array_equal(again.vectors, vectors)
    assert (again.paths, again.labels) == (embedded.paths, embedded.labels)


def test_only_our_own_pictures_are_replaced(cli, tinted_run, tinted, tmp_path):
    normal, table = shutil.copytree(tinted / "train/red", tmp_path / "normal"), tmp_path / "out.csv"
    words = (tinted_run, tinted / "test/blue/00.png", "--tile", 8, "--out", table)
    outliers, before = ("outliers", *words, "--normal", normal), (normal / "00.png").read_bytes()
    for command in ((*outliers, "--map"), ("cluster", *words, "--map"), ("cluster", *words, "--sheet")):
        assert "not as directcopy wrote it" in cli(*command, normal / "00.png").refusal
    assert (normal / "00.png").read_bytes() == before
    (reserved := tmp_path / "reserved.png").touch()
    assert cli("cluster", *words, "--sheet", reserved).status == 0
    # An earlier map is replaced, and is not taken for a normal image.
    first, second = (cli(*outliers, "--map", normal / "map.png", "--json").json for _ in range(2))
    assert first == second


@pytest.mark.parametrize(("count", "suffix", "noise"), [(3, "png", 2), (30, "png", 1), (12, "jpg", 1)])
def test_flawless_parts_are_no_copies_of_one_another(tinted_run, tmp_path, count, suffix, noise):
    rng, radius = np.random.default_rng(0), np.hypot(*(np.indices((128, 128)) - 64))
    washer = 40 + 150 * np.clip(50 - radius, 0, 1) * np.clip(radius - 20, 0, 1)
    for number in range(count):
        Image.fromarray(np.uint8(rng.normal(washer, noise))).save(tmp_path / f"{number}.{suffix}")
    shutil.copy(tmp_path / f"1.{suffix}", tmp_path / f"copy.{suffix}")
    groups = directcopy.duplicates(tinted_run, tmp_path, quiet=True).groups
    assert [{copy.path for copy in group} for group in groups] == [{f"1.{suffix}", f"copy.{suffix}"}]
