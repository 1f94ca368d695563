import shutil

import numpy as np
import pytest
from PIL import Image

import directcopy


@pytest.fixture(scope="session")
def original(tmp_path_factory):
    """40 images of several shapes, in two splits and two classes."""
    root, random = tmp_path_factory.mktemp("original"), np.random.default_rng(0)
    for split, count in (("train", 16), ("test", 4)):
        for name in ("cat", "dog"):
            (root / split / name).mkdir(parents=True)
            for index in range(count):
                coarse = Image.fromarray(random.integers(0, 256, (3, 3, 3), np.uint8))
                coarse.resize((32 + index, 32)).save(root / split / name / f"{index:02}.png")
    return root


@pytest.fixture(scope="session")
def run(original, tmp_path_factory):
    """A run that was trained in one place, on data that is gone, and then moved."""
    place = tmp_path_factory.mktemp("runs")
    data = shutil.copytree(original, place / "data")
    directcopy.train(data, place / "first", backbone="tiny", steps=4, batch_size=16, report=False, quiet=True)
    shutil.rmtree(data)
    return (place / "first").rename(place / "moved")


@pytest.fixture
def data(original, tmp_path):
    return shutil.copytree(original, tmp_path / "data")


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    """So that 40 images cross the edges of batches and blocks."""
    monkeypatch.setattr("directcopy.encoder.embedding.loop.batch_size", lambda encoder: 7)
    monkeypatch.setattr("directcopy.encoder.embedding.loop._ROWS_AT_ONCE", 11)
    monkeypatch.setattr("directcopy.encoder.embedding.embeddings.BLOCK_BYTES", 4000)
    monkeypatch.setattr("directcopy.encoder.embedding.cache._BYTES_AT_ONCE", 4000)
    monkeypatch.setattr("directcopy.vectors.arrays.BLOCK_VALUES", 1000)
    monkeypatch.setattr("directcopy.data.tables.writing._TEXTS_AT_ONCE", 9)


@pytest.fixture(autouse=True)
def store(tmp_path_factory, monkeypatch):
    """An empty cache for each test."""
    folder = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("DIRECTCOPY_CACHE", str(folder))
    return folder / "embeddings"
