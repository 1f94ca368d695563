"""The inputs that the shared `reported.py` writes, each against the right result that it states."""

import runpy

import numpy as np
import pytest

import directcopy
from directcopy.data import ReadOptions, decoding, open_collection, survey
from directcopy.data.items import iter_items

PETS = {"cat": 2, "dog": 2}


@pytest.fixture(scope="module")
def given(shared_data):
    if not (file := shared_data / "reported.py").exists():
        pytest.skip("the shared data has no reported.py")
    return runpy.run_path(str(file))


def pictures(data, **flags):
    return [
        decoding.decode(item).pixels
        for item in iter_items(open_collection(data, reading=ReadOptions().but(flags)).items)
    ]


def test_pixels(given, tmp_path, caplog):
    scene, scan, tissue = given["scene"], given["scan"], given["tissue"]
    holed = tissue()
    holed[:64, 64:] = 255
    for name, expected, error in [
        ("geotiff_with_mask", [scene(0, 128, 128) * given["right_half"]()[..., None]], 8),
        ("mask_sidecar", [scene(0, 128, 128) * given["right_half"]()[..., None]], 0),
        ("deep_jp2", [scene(0).astype("u2") * 9], 0),
        ("infrared_jp2", [np.dstack([scene(0), scene(1)[..., 0]])], 0),
        ("fifteen_bit_jp2", [scan(), scan()], 0),
        ("overview_first", [tissue(256)], 8),
        ("missing_tiles", [holed], 8),
        ("ycbcr_slide", [tissue()], 4),
        ("channels_in_files", [np.dstack([scan(0), scan(1)])], 0),
        ("display_colours", [scene(0)[..., :2]], 0),
        ("lossless_dicom", [scan()], 0),
        ("headless_dicom", [scan()], 0),
        ("dicom_slide", [tissue()], 0),
    ]:
        (tmp_path / name).mkdir()
        data = given[name](tmp_path / name)
        if name == "infrared_jp2":  # it must declare no alpha, as some versions of imagecodecs do in this box
            (file := data / "aerial.jp2").write_bytes(file.read_bytes().replace(b"cdef", b"free", 1))
        found = np.array(pictures(data), int)
        assert found.shape[1:] == np.atleast_3d(expected[0]).shape, name
        assert np.abs(found - [np.atleast_3d(each) for each in expected]).max() <= error, name
    assert [len(pictures(tmp_path / name, tile=64)) for name in ("overview_first", "dicom_slide")] == [16, 4]
    assert not caplog.text


def test_padding_is_no_part_of_the_range(given, tmp_path):
    ((low, _),) = survey(open_collection(given["padded_ct"](tmp_path))).format.ranges
    assert 65535 * low == pytest.approx(-1000, abs=200)


@pytest.mark.parametrize("name", ["avi_with_b_frames", "unlisted_video"])
def test_frames(given, tmp_path, caplog, name):
    film = given[name](tmp_path)
    for data in (film, tmp_path):
        assert list(map(given["number_of"], pictures(data))) == list(range(0, 100, 10))
    assert list(map(given["number_of"], pictures(film, every=0.1))) == list(range(100))
    assert not caplog.text


@pytest.mark.parametrize(
    ("name", "images", "classes", "said"),
    [
        ("channels_in_files", 1, {}, ""),
        ("img2dataset", 6, {}, ""),
        ("unlabelled_folder", 6, PETS, ""),
        ("one_hot_table", 12, {"cat": 6, "dog": 6}, ""),
        ("label_studio", 4, PETS, ""),
        ("paths_from_above", 4, PETS, ""),
        ("other_titles", 4, PETS, ""),
        ("list_without_header", 4, {"0": 2, "1": 2}, ""),
        ("json_labels", 4, {}, "labels.json seems to hold labels"),
    ],
)
def test_labels_and_layouts(given, tmp_path, name, images, classes, said):
    found = directcopy.check(given[name](tmp_path), quiet=True)
    assert (found.images, found.class_counts, found.unreadable) == (images, classes, [])
    assert said in found.warnings[0] if said else not found.warnings
