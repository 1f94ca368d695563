import zlib

import numpy as np
import pytest
from PIL import Image

from directcopy.data import PixelFormat, decoding, load_pixels, open_collection, workers


@pytest.fixture(autouse=True)
def cache(tmp_path_factory, monkeypatch):
    """An empty cache for each test."""
    folder = tmp_path_factory.mktemp("cache").resolve()
    monkeypatch.setenv("DIRECTCOPY_CACHE", str(folder))
    return folder


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="session")
def make():
    """Write an 8×8 PNG of noise under each name, whatever its suffix. Returns name -> pixels."""

    def write(root, *names):
        made = {}
        for name in names:
            rng = np.random.default_rng(zlib.crc32(name.encode(errors="surrogateescape")))
            made[name] = rng.integers(0, 256, (8, 8, 3), dtype=np.uint8)
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(made[name]).save(root / name, "PNG")
        return made

    return write


@pytest.fixture(scope="session")
def load():
    def pixels(data, size=8, channels=3, **options):
        return load_pixels(open_collection(data), size, PixelFormat.plain(channels), **options)

    return pixels


@pytest.fixture(scope="session")
def table():
    """path -> (split, class name) of a collection or its pixels."""

    def rows(found):
        names = [found.classes[label] if label >= 0 else None for label in found.labels]
        return dict(zip(found.paths, zip(found.splits.tolist(), names, strict=True), strict=True))

    return rows


@pytest.fixture
def decoded(monkeypatch):
    """The files that get decoded from now on."""
    files, real = [], decoding.decode
    monkeypatch.setattr(workers, "TRIAL_SECONDS", np.inf)
    monkeypatch.setattr(decoding, "decode", lambda item, *rest: files.append(item.file) or real(item, *rest))
    return files
