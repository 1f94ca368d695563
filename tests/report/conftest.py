import html
import os
import re
import shutil

import numpy as np
import pytest
from PIL import Image, ImageEnhance

import directcopy
from directcopy.data import open_collection
from directcopy.encoder.run_folder import RunFolder
from directcopy.tasks.report.report import write_quick_report

TINY = {"backbone": "tiny", "steps": 8, "batch_size": 16, "report": False, "quiet": True}
CLASSES = ("<script>alert(1)", "$x$ 細胞", os.fsdecode(b"caf\xe9"))


def texture(rng, tint=(1, 1, 1), side=32):
    coarse = (rng.uniform(60, 200, (6, 6, 1)) * tint).astype(np.uint8)
    return Image.fromarray(coarse).resize((side, side), Image.Resampling.BICUBIC)


@pytest.fixture(scope="session")
def train_tiny():
    def train(data, out, **settings):
        directcopy.train(data, out, **TINY | settings)
        return RunFolder.open(out)

    return train


@pytest.fixture(scope="session")
def planted(tmp_path_factory):
    """Three tinted classes with awkward names, and among them copies, outliers and broken files."""
    root, rng = tmp_path_factory.mktemp("planted"), np.random.default_rng(0)
    for name, tint in zip(CLASSES, 0.6 + 0.4 * np.eye(3), strict=True):
        for split, count in (("train", 30), ("test", 8)):
            (root / split / name).mkdir(parents=True)
            for index in range(count):
                texture(rng, tint).save(root / split / name / f"{split}-{index}.png")
    first, second, _ = (root / "train" / name for name in CLASSES)
    original = Image.open(first / "train-0.png")
    original.resize((80, 80)).save(first / "enlarged.jpg", quality=70)
    ImageEnhance.Brightness(original).enhance(1.15).save(first / '"><img src=x onerror=alert(2)>.png')
    shutil.copy(first / "train-1.png", root / "test" / CLASSES[1] / "leaked.png")
    static = rng.integers(0, 2, (32, 32, 1), np.uint8) * np.array([255, 0, 255], np.uint8)
    Image.fromarray(static).save(second / "static.png")
    for index in range(7):  # more than an outlier's neighbours
        Image.new("RGB", (32, 32), "yellow").save(second / f"blank-{index}.png")
    (second / f"<b>broken\u202e{'long' * 40}.png").write_bytes(b"no image")
    return root


@pytest.fixture(scope="session")
def trained_run(planted, train_tiny, tmp_path_factory):
    """Eight steps leave much to luck. From this seed, the planted outliers stand far out."""
    return train_tiny(planted, tmp_path_factory.mktemp("runs") / "<i>run", seed=1)


@pytest.fixture
def run(trained_run, tmp_path):
    """A copy, at another path."""
    return RunFolder.open(shutil.copytree(trained_run.path, tmp_path / "moved run"))


@pytest.fixture(scope="session")
def sections():
    """A page's visible text, by the id of its section."""

    def read(path):
        found = re.findall(r'<section id="(.*?)">(.*?)</section>', path.read_text("utf-8"), re.DOTALL)
        return {key: " ".join(html.unescape(re.sub("<.*?>", " ", body)).split()) for key, body in found}

    return read


@pytest.fixture(scope="session")
def write_report():
    def write(run, data=None, quick=False):
        if quick:
            config = run.path / "config.toml"
            config.write_text(config.read_text().replace("report = false", "report = true"))
            write_quick_report(run, open_collection(data or run.about()["data"]))
        else:
            directcopy.report(run.path, data, run.path / "report.html", quiet=True)
        return run.path / "report.html"

    return write
