"""The demo's images: scikit-learn's 1,797 real handwritten digits, drawn at random places, sizes and colours.

The digits are from the UCI repository (Alpaydin and Kaynak 1998). Each goes to training or to test, not both.
"""

from pathlib import Path

import numpy as np
from PIL import Image
from sklearn.datasets import load_digits

SIDE = 32
DRAWINGS = {"train": 4, "test": 4}  # of each digit
_LUMA, _LEAST_CONTRAST = (0.299, 0.587, 0.114), 0.25  # so that people can read them too


def digit_split(count: int) -> dict[str, np.ndarray]:
    order = np.random.default_rng(0).permutation(count)
    return {"train": order[count // 5 :], "test": order[: count // 5]}


def draw_digit(ink: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Draw an 8×8 digit with values in 0..1 as a uint8 image (SIDE, SIDE, 3)."""
    side = int(rng.integers(18, 29))
    top, left = rng.integers(0, SIDE - side + 1, 2)
    mask = np.zeros((SIDE, SIDE, 1), np.float32)
    scaled = Image.fromarray(ink.astype(np.float32)).resize((side, side), Image.Resampling.BICUBIC)
    mask[top : top + side, left : left + side, 0] = np.asarray(scaled).clip(0, 1)
    paper, pen = rng.random((2, 3))
    while abs((pen - paper) @ _LUMA) < _LEAST_CONTRAST:
        paper, pen = rng.random((2, 3))
    return np.rint(255 * (paper + mask * (pen - paper))).astype(np.uint8)


def write_digits(folder: Path) -> None:
    """Write `{train,test}/<digit>/<its row in scikit-learn>-<drawing>.png`."""
    digits, rng = load_digits(), np.random.default_rng(1)
    for split, rows in digit_split(len(digits.target)).items():
        for row in rows:
            place = folder / split / str(digits.target[row])
            place.mkdir(parents=True, exist_ok=True)
            for drawing in range(DRAWINGS[split]):
                image = Image.fromarray(draw_digit(digits.images[row] / 16, rng))
                image.save(place / f"{row:04}-{drawing}.png", compress_level=1)
