"""The inputs that the shared `reported_more.py` writes, each against the right result that it states."""

import runpy

import numpy as np
import pytest

import directcopy
from directcopy import InputError
from directcopy.data import ReadOptions, open_collection
from directcopy.data.items import file_item
from directcopy.data.labels import read_labels
from directcopy.data.raster import Raster


@pytest.fixture(scope="module")
def given(shared_data):
    if not (file := shared_data / "reported_more.py").exists():
        pytest.skip("the shared data has no reported_more.py")
    return runpy.run_path(str(file))


@pytest.mark.parametrize(
    ("name", "sources", "classes"),
    [
        ("class_called_minus", ["labels.csv"], ["-", "+", "++"] * 2),
        ("zeros_lost_in_a_spreadsheet", ["sorted", "labels.csv"], ["01", "02", "03"] * 3),
        ("space_that_looks_alike", ["labels.csv"], ["bare soil", "grass", "water"] * 3),
    ],
)
def test_classes(given, tmp_path, caplog, name, sources, classes):
    photos = open_collection(given[name](tmp_path) / "photos")
    labelled = read_labels([tmp_path / source for source in sources], ReadOptions(), 3, photos)
    assert (labelled.label_names(), len(labelled.classes)) == (classes, 3)
    assert not caplog.text


def test_slide_with_a_scale(given, tmp_path):
    placement = Raster("a", file_item(given["slide_with_a_scale"](tmp_path) / "images/a.tiff")).placement
    assert (placement.pixel_areas((0, 0, 128, 128)).sum(), placement.unit) == (4096, "µm²")


def test_photos_still_in_the_cloud(given, tmp_path):
    checked = directcopy.check(given["photos_still_in_the_cloud"](tmp_path) / "photos", quiet=True)
    assert checked.images == 4
    assert checked.warnings[0].startswith("Left out 8 files of which iCloud")


def test_volume_in_another_format(given, tmp_path):
    scans = given["volume_in_another_format"](tmp_path) / "scans"
    for data in (scans, scans / "head.nii"):
        with pytest.raises(InputError, match=r"head\.nii is in the NIfTI format.*save it as a TIFF stack"):
            directcopy.check(data, quiet=True)


def test_export_for_16_bits(given, tmp_path, dinov2):
    """An exported script scales by the saved encoder's range, so that has to be the data's, 800 to 3,200."""
    folder, saved = given["export_for_16_bits"](tmp_path), tmp_path / "mine.safetensors"
    directcopy.classify(dinov2, folder / "photos", folder / "labels.csv", save=saved, size=28, quiet=True)
    ranges = 65535 * np.array(directcopy.load(saved).format.ranges)
    np.testing.assert_allclose(ranges, [(800, 3200)] * 3, atol=400)


def test_the_images_of_every_case_are_read(given, tmp_path):
    """What marks, masks and faults mean is judged in tests/segment."""
    for name, write in given["CASES"].items():
        (tmp_path / name).mkdir()
        folders = [
            path for path in write(tmp_path / name).iterdir() if path.is_dir() and path.name != "scans"
        ]
        for folder in folders:
            checked = directcopy.check(folder, quiet=True)
            assert (checked.images > 0, checked.unreadable) == (True, []), folder
