import json

import numpy as np
import pytest
import tifffile
from PIL import Image

import directcopy
from directcopy import InputError
from directcopy.data import PixelFormat, load_pixels, open_collection, prepare, read_image, survey
from directcopy.data.surveys import with_ranges
from directcopy.data.tables.parsing import read_table


@pytest.fixture
def scenes(rng):
    """Eight smooth 8-bit grey images that span 0..255; the last is half as bright."""
    small = rng.choice([0, 0, 60, 130, 200, 255, 255], (8, 8, 8)).astype(np.uint8)
    images = np.array([Image.fromarray(one).resize((32, 32), Image.Resampling.BILINEAR) for one in small])
    images[-1] //= 2
    return images


def save(folder, images, **options):
    folder.mkdir(parents=True, exist_ok=True)
    for number, image in enumerate(images):
        tifffile.imwrite(folder / f"{number}.tif", image, **options)
    return open_collection(folder)


def distance(a, b):
    return np.abs(a.astype(float) - b).mean()


DEEP = {
    "dim 16-bit": lambda x: x.astype(np.uint16) * 3 + 100,
    "offset 16-bit": lambda x: x.astype(np.uint16) + 30_000,
    "signed": lambda x: x.astype(np.int16) * 8 - 1000,
    "tiny floats": lambda x: x.astype(np.float32) * 1e-7,
    "large floats": lambda x: x.astype(np.float64) * 1e4 + 5e5,
}


@pytest.mark.parametrize("deepen", DEEP.values(), ids=DEEP)
def test_deep_images_match_their_8_bit_copies(tmp_path, scenes, deepen):
    collection = save(tmp_path, deepen(scenes))
    format = PixelFormat.from_dict(json.loads(json.dumps(survey(collection).format.to_dict())))
    images = load_pixels(collection, 32, format).images[..., 0]
    assert max(map(distance, images, scenes)) < 2  # so the dim image stayed dim
    file = tmp_path / "0.tif"
    assert distance(prepare(read_image(file), 16, format), prepare(file, 16, format)) < 1
    assert distance(prepare(file, 32, format.as_rgb()), scenes[0][..., None].repeat(3, 2)) < 2

    # Across depths: deep to an 8-bit encoder, and 8-bit to a deep one.
    for given in (file, read_image(file)):
        assert distance(prepare(given, 32, PixelFormat.plain(1))[..., 0], scenes[0]) < 2
    for given in (scenes[0], scenes[0] / 255, Image.fromarray(scenes[0])):
        np.testing.assert_array_equal(prepare(given, 32, format)[..., 0], scenes[0])


def test_the_same_counts_in_another_number_type(tmp_path, scenes):
    counts = scenes.astype(np.uint16) * 9
    for kept, given in ((counts, counts.astype(np.float32)), (counts.astype(np.float32), counts)):
        format = survey(save(tmp_path / kept.dtype.name, kept)).format
        assert distance(prepare(given[0], 32, format)[..., 0], scenes[0]) < 2


def test_each_of_thirteen_bands_gets_its_own_range(tmp_path, scenes):
    collection = save(tmp_path, scenes[..., None] * np.arange(1, 14, dtype=np.uint16) * 10)
    format = survey(collection).format
    assert (format.channels, format.rgb) == (13, False)
    assert np.abs(load_pixels(collection, 32, format).images - scenes[..., None].astype(float)).max() < 6
    with pytest.raises(InputError, match="13 bands"):
        format.as_rgb()
    with pytest.raises(InputError, match=r"0\.tif has 13 bands"):
        load_pixels(collection, 32, PixelFormat.plain(3))
    with pytest.raises(InputError, match="has 1 band, but the encoder takes 13"):
        prepare(scenes[0], 32, format)


def test_hot_and_missing_pixels_spoil_nothing(tmp_path, scenes):
    floats = scenes.astype(np.float32) * 2
    floats[:, 3, 3], floats[:, 9, 9], floats[:, 20, 20], floats[:, 25, 5] = 1e6, np.nan, np.inf, -3.4e38
    collection = save(tmp_path, [*floats, np.full((32, 32), np.nan, np.float32)])
    images = load_pixels(collection, 16, survey(collection).format).images
    assert distance(images[0], prepare(scenes[0], 16, PixelFormat.plain(1))) < 2
    assert not images[-1].any()
    assert np.isfinite(read_image(tmp_path / "0.tif")).all()
    assert not read_image(tmp_path / "8.tif").any()


def test_the_survey_ignores_names_and_order(tmp_path, rng, monkeypatch):
    monkeypatch.setattr("directcopy.data.surveys._SAMPLED_IMAGES", 3)
    images = [rng.integers(0, 500 * n, (8, 8), dtype=np.uint16) for n in range(1, 10)]
    save(tmp_path / "b/cat", images[:4:-1])
    save(tmp_path / "b/dog", images[4::-1])
    assert survey(save(tmp_path / "a", images))[:2] == survey(open_collection(tmp_path / "b"))[:2]


def test_grey_colour_and_the_median_side(tmp_path, decoded, monkeypatch):
    for name, size in (("a.png", (10, 40)), ("b.jpg", (30, 30)), ("c.gif", (500, 500))):
        Image.new("L", size, 77).save(tmp_path / name)
    assert survey(open_collection(tmp_path))[:2] == (PixelFormat.plain(1), 30)
    Image.new("RGB", (40, 40), (200, 100, 50)).save(tmp_path / "d.png")
    collection = open_collection(tmp_path)
    assert survey(collection)[:2] == (PixelFormat.plain(3), 35)
    assert decoded == []
    assert load_pixels(collection, 4, PixelFormat.plain(3)).images[0, 0, 0].tolist() == [77, 77, 77]
    luma = round(0.299 * 200 + 0.587 * 100 + 0.114 * 50)
    assert load_pixels(collection, 4, PixelFormat.plain(1)).images[3, 0, 0].tolist() == [luma]
    monkeypatch.delattr("directcopy.data.decoding.probe")  # a second start reads no header
    assert survey(open_collection(tmp_path)).side == 35


def test_conflicting_bands_name_a_file_of_each(tmp_path, make):
    make(tmp_path, "photo.png")
    with pytest.raises(InputError, match=r"photo\.png has 3, 0\.tif has 6"):
        survey(save(tmp_path, [np.zeros((6, 9, 9), np.uint16)]))


def test_shrinking_antialiases_and_squashes():
    stripes = np.tile(np.array([0, 255], np.uint8), (30, 105))
    assert np.abs(prepare(stripes, 7, PixelFormat.plain(1)) - 127.5).max() < 4
    ends = np.zeros((10, 100), np.uint8)
    ends[:, :10] = 255
    assert prepare(ends, 10, PixelFormat.plain(1))[5, 0, 0] > 200


def test_prepare_agrees_with_the_cache(shared_data):
    for folder in ("pngsuite", "exif-orientation"):
        collection = open_collection(shared_data / folder)
        format = survey(collection).format
        pixels = load_pixels(collection, 24, format)
        for path, row in zip(pixels.paths, pixels.images, strict=True):
            np.testing.assert_array_equal(prepare(shared_data / folder / path, 24, format), row)
        for path, row in zip(pixels.paths[-5:], pixels.images[-5:], strict=True):
            assert distance(prepare(read_image(shared_data / folder / path), 24, format), row) < 1
            with Image.open(shared_data / folder / path) as image:
                assert distance(prepare(image, 24, format), row) < 1
    assert pixels.aspects.tolist() == [1.5] * 8


@pytest.mark.parametrize(
    "thing", [None, np.zeros(5), np.zeros((2, 8, 8, 3)), np.zeros((0, 4)), __file__, "absent"]
)
def test_prepare_refuses_what_is_no_image(thing):
    with pytest.raises(InputError):
        prepare(thing, 8, PixelFormat.plain(3))


def test_the_stored_format():
    assert PixelFormat.plain(3).to_dict() == {"channels": 3, "rgb": True}
    stored = {"channels": 1, "rgb": False, "ranges": [[0.25, 0.5]]}
    assert prepare(np.full((2, 2), 0.35), 1, PixelFormat.from_dict(stored)).item() == 102
    for damaged in ({}, stored | {"channels": 2}, stored | {"ranges": [[1, 1]]}):
        with pytest.raises(InputError, match="damaged"):
            PixelFormat.from_dict(damaged)


def test_a_pretrained_model_takes_one_range_from_the_data(tmp_path, rng, make):
    make(tmp_path, "photo.png")
    colour = PixelFormat.plain(3)
    assert with_ranges(colour, open_collection(tmp_path)) == colour
    for number, (level, spread) in enumerate([(100, 3), (1000, 900), (2000, 1900)]):
        Image.fromarray(np.uint16(level + rng.uniform(-spread, spread, (16, 16)))).save(
            tmp_path / f"{number}.png"
        )
    format = with_ranges(colour, open_collection(tmp_path))
    empty, dim, bright = (prepare(tmp_path / f"{number}.png", 16, format) for number in range(3))
    assert np.ptp(empty) <= 1
    assert bright.mean() == pytest.approx(2 * dim.mean(), rel=0.1)
    assert bright.max() > 230
    Image.fromarray(np.uint16(np.linspace(90, 3910, 256).reshape(16, 16))).save(tmp_path / "3.png")
    assert with_ranges(colour, open_collection(tmp_path)) == format  # so the cached vectors still serve


def test_dim_against_bright_with_a_model_by_name(tmp_path, rng, dinov2):
    """The two classes have the same pictures, so only their brightness tells them apart."""
    (photos := tmp_path / "photos").mkdir()
    for number, picture in enumerate(rng.uniform(0.2, 1, (8, 28, 28))):
        for name, top in (("dim", 800), ("bright", 4000)):
            Image.fromarray(np.uint16(picture * top)).save(photos / f"{name}-{number}.png")
    labels = {f"{name}-{number}.png": name for name in ("dim", "bright") for number in range(3)}
    saved = tmp_path / "saved.safetensors"
    directcopy.classify(
        dinov2, photos, labels=labels, out=tmp_path / "a.csv", save=saved, size=28, quiet=True
    )
    directcopy.classify(saved, photos, out=tmp_path / "b.csv", include="dim-*", quiet=True)
    for table, count in (("a.csv", 16), ("b.csv", 8)):  # a batch of dim images is not stretched anew
        rows = read_table(tmp_path / table)
        assert rows.cells("label") == [path.partition("-")[0] for path in rows.cells("path")]
        assert len(rows.rows) == count
