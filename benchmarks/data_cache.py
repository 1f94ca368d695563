"""How fast images get into the pixel cache, and how that grows with their number.

    python benchmarks/data_cache.py SCRATCH --make-only     # write the test files, about 900 MB, once
    python benchmarks/data_cache.py SCRATCH [--data DATA]   # measure, on your own DATA too

Each start is a new process with an empty pixel cache; the files are in the system's page cache.
Times are medians. They include starting the workers, and leave out importing this package.
"""

import argparse
import json
import multiprocessing
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from joblib import cpu_count
from PIL import Image

from directcopy.data import load_pixels, open_collection, survey

COUNTS = (15_000, 150_000)
PHOTOS, PHOTO_SIZE = 96, 224
REPEATS = 3


def texture(rng: np.random.Generator, width: int, height: int, grain: int) -> Image.Image:
    """Smooth colour with sensor noise, which compresses about as a photograph does."""
    coarse = Image.fromarray(rng.integers(0, 256, (height // grain, width // grain, 3), dtype=np.uint8))
    smooth = np.asarray(coarse.resize((width, height), Image.Resampling.BICUBIC))
    noise = rng.integers(-6, 7, (height, width, 1), dtype=np.int16)
    return Image.fromarray((smooth + noise).clip(0, 255).astype(np.uint8))


def make_files(scratch: Path) -> None:
    """Each folder repeats a few images. The cache goes by file, so that saves it no work."""
    rng = np.random.default_rng(0)
    folders = [(str(count), count, (32, 32, 8), 100) for count in COUNTS]
    for name, count, form, distinct in [*folders, ("photos", PHOTOS, (4000, 3000, 25), 2)]:
        folder = scratch / name
        if (folder / f"{count - 1}.jpg").exists():
            continue
        folder.mkdir(parents=True, exist_ok=True)
        for number in range(distinct):
            texture(rng, *form).save(folder / f"{number}.jpg", quality=90)
        files = [(folder / f"{number}.jpg").read_bytes() for number in range(distinct)]
        for number in range(distinct, count):
            (folder / f"{number}.jpg").write_bytes(files[number % distinct])


def one_start(data: str, size: int) -> None:
    began = time.perf_counter()
    collection = open_collection(data).training()
    pixels = load_pixels(collection, size, survey(collection).format)
    seconds = time.perf_counter() - began
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)
    print(json.dumps([seconds, peak, len(pixels)]))


def measure(title: str, data: Path, size: int) -> tuple[float, float]:
    """Prints a first and a second start. Returns the first's seconds and megabytes."""
    runs = []
    for _ in range(REPEATS):
        with tempfile.TemporaryDirectory() as cache:
            command = [sys.executable, __file__, str(data), "--one-start", str(size)]
            settings = os.environ | {"DIRECTCOPY_CACHE": cache}
            first, second = (json.loads(subprocess.check_output(command, env=settings)) for _ in range(2))
            runs.append([*first, second[0]])
    seconds, peak, images, again = np.median(runs, axis=0)
    print(
        f"{title}: {images:,.0f} images at {size} px, first start {seconds:.2f} s, "
        f"second {again:.2f} s ({again / seconds:.0%}), peak {peak:.0f} MB"
    )
    return seconds, peak


def plain_pillow(file: Path) -> np.ndarray:
    with Image.open(file) as image:
        image.draft("RGB", (PHOTO_SIZE, PHOTO_SIZE))  # a JPEG can be decoded at an eighth of its size
        return np.asarray(image.resize((PHOTO_SIZE, PHOTO_SIZE)))


def pillow_seconds(files: list[Path]) -> float:
    times = []
    with multiprocessing.Pool(cpu_count()) as pool:
        for _ in range(REPEATS):
            began = time.perf_counter()
            pool.map(plain_pillow, files)
            times.append(time.perf_counter() - began)
    return statistics.median(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("scratch", type=Path)
    parser.add_argument("--data", type=Path, action="append", default=[], help="also time this, at 32 px")
    parser.add_argument("--make-only", action="store_true")
    parser.add_argument("--one-start", type=int, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.one_start:
        return one_start(args.scratch, args.one_start)
    make_files(args.scratch)
    if args.make_only:
        return None

    print(f"{cpu_count()} cores")
    few, many = (measure("Small JPEGs", args.scratch / str(count), 32) for count in COUNTS)
    print(f"Ten times the files: {many[0] / few[0]:.1f}× the time, {many[1] - few[1]:.0f} MB more")
    photos = sorted((args.scratch / "photos").iterdir())
    ours, _ = measure(
        f"12-megapixel JPEGs of {photos[0].stat().st_size / 1e6:.1f} MB", photos[0].parent, PHOTO_SIZE
    )
    theirs = pillow_seconds(photos)
    print(f"Pillow's open, draft and resize on the same cores: {theirs:.2f} s, {theirs / ours:.1f}× ours")
    for data in args.data:
        measure(data.name, data, 32)
    return None


if __name__ == "__main__":
    main()
