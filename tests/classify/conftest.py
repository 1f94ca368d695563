import shutil

import numpy as np
import pytest
from PIL import Image


@pytest.fixture
def data(tinted, tmp_path, monkeypatch):
    """`data/{red,green,blue}/`, with 50 images each, in a fresh working folder."""
    monkeypatch.chdir(tmp_path)
    return shutil.copytree(tinted / "train", tmp_path / "data")


@pytest.fixture
def few():
    """Four labels for each class, by path."""
    return {f"{name}/{index:02}.png": name for name in ("red", "green", "blue") for index in range(4)}


@pytest.fixture
def week2(tinted, tmp_path):
    """60 new images of those classes, and five in `foreign/` that are of none."""
    folder, rng = shutil.copytree(tinted / "test", tmp_path / "week2"), np.random.default_rng(0)
    (folder / "foreign").mkdir()
    for index in range(5):
        pixels = rng.integers(0, 2, (32, 32, 1)) * np.array([255, 255, 0])
        Image.fromarray(np.uint8(pixels)).save(folder / "foreign" / f"{index}.png")
    return folder
