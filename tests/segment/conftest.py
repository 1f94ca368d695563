import csv

import numpy as np
import pytest
import rasterio
from PIL import Image

SIDE = 96


class Scenes:
    """Noisy green images, each with a red disc whose edge follows no grid."""

    @staticmethod
    def draw(seed, width=SIDE, height=SIDE):
        rng = np.random.default_rng(seed)
        y, x = np.ogrid[:height, :width]
        centre = rng.uniform(0.3, 0.7, 2) * (width, height)
        truth = np.hypot(x - centre[0], y - centre[1]) < 0.15 * min(width, height)
        pixels = np.where(truth[..., None], (190, 70, 60), (60, 150, 80)) + rng.normal(
            0, 6, (height, width, 3)
        )
        return pixels.clip(1, 255).astype(np.uint8), truth

    @staticmethod
    def clicks(path, truth, count=4):
        rng = np.random.default_rng(0)
        return [
            (path, x, y, label)
            for label, where in (("disc", truth), ("ground", ~truth))
            for y, x in rng.choice(np.argwhere(where), count)
        ]

    @staticmethod
    def write_table(file, rows, header=("path", "x", "y", "label")):
        with file.open("w", newline="", encoding="utf-8") as opened:
            csv.writer(opened).writerows([header, *rows])
        return file

    @staticmethod
    def read_table(file):
        with file.open(newline="", encoding="utf-8-sig") as opened:
            return list(csv.DictReader(opened))

    @staticmethod
    def write_map(file, pixels, crs="EPSG:32633", transform=None, **options):
        height, width, count = pixels.shape
        transform = transform or rasterio.Affine(2, 0, 500_000, 0, -2, 5_000_000)
        with rasterio.open(
            file, "w", "GTiff", width, height, count, crs, transform, pixels.dtype, **options
        ) as out:
            out.write(pixels.transpose(2, 0, 1))
        return file

    def folder(self, path, count=3):
        path.mkdir(exist_ok=True)
        truths = {}
        for seed in range(count):
            pixels, truths[f"{seed}.png"] = self.draw(seed, SIDE + 20 * (seed % 2))
            Image.fromarray(pixels).save(path / f"{seed}.png")
        return truths


@pytest.fixture(scope="session")
def scenes():
    return Scenes()


@pytest.fixture(autouse=True, scope="module")
def small_pool():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("directcopy.tasks.segment.space._POOL", 2000)
        yield
