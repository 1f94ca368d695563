"""Tiles and frames: memory, scaling and speed, and a mosaic against its separate files.

python benchmarks/tiles.py SCRATCH [--eurosat FOLDER --model MODEL]    # FOLDER has train/ and test/
python benchmarks/tiles.py SCRATCH --against SOURCE                    # the src/ of another version

Tiles have 256 and 512 pixels, and the video of 640×360 gives a frame every 0.2 s and every second. Reading
shares the cores with the network, and a video decodes the frames between the wanted ones too. Of eurosat's
900 test images, 865 are classed rightly as tiles of a mosaic, and 865 as files.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import av
import numpy as np
import psutil
import rasterio
import tifffile
import torch
from PIL import Image
from trials import peak_memory

import directcopy
from directcopy.encoder.encoder import batch_size, encode
from directcopy.encoder.networks.winograd import frozen_convolutions
from directcopy.encoder.pretrained import RESNET

STORED_TILE, TILE = 256, 512
# Run by each version in a process of its own. It prints the core-seconds for finding and reading all parts.
READING = """
import json, sys, time
from directcopy.data import Reading, decoding, open_collection, workers
from directcopy.data.items import each
workers.TRIAL_SECONDS = float("inf")
began = time.process_time()
for item in each(open_collection(sys.argv[1], reading=Reading(**json.loads(sys.argv[2]))).items):
    decoding.decode(item)
print(time.process_time() - began)
"""


def texture(rng: np.random.Generator, width: int, height: int) -> np.ndarray:
    coarse = rng.integers(30, 200, (height // 8, width // 8, 3), np.uint8)
    return np.asarray(Image.fromarray(coarse).resize((width, height)))


def slide(path: Path, side: int) -> Path:
    """In JPEG tiles, as a scanner writes it. No two tiles are alike, so none comes from the cache."""

    def tiles() -> Iterator[np.ndarray]:
        rng = np.random.default_rng(0)
        while True:
            yield texture(rng, STORED_TILE, STORED_TILE)

    if not path.exists():
        form = {"shape": (side, side, 3), "dtype": np.uint8, "tile": (STORED_TILE, STORED_TILE)}
        tifffile.imwrite(path, tiles(), compression="jpeg", bigtiff=True, **form)
    return path


def film(path: Path, seconds: int) -> Path:
    """640×360 in H.264, at 25 frames a second: a belt that moves past."""
    if not path.exists():
        belt = texture(np.random.default_rng(0), 640 + 50 * seconds, 360)
        with av.open(str(path), "w") as video:
            stream = video.add_stream("libx264", rate=25, options={"preset": "veryfast"})
            stream.width, stream.height = 640, 360
            for number in range(25 * seconds):
                pixels = np.ascontiguousarray(belt[:, 2 * number : 2 * number + 640])
                video.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, format="rgb24")))
            video.mux(stream.encode())
    return path


def geotiff(path: Path, side: int, bands: int, dtype: str, **options: object) -> Path:
    if not path.exists():
        rng, place = (
            np.random.default_rng(0),
            {"crs": "EPSG:32633", "transform": rasterio.Affine.scale(2, -2)},
        )
        with rasterio.open(path, "w", "GTiff", side, side, bands, dtype=dtype, **place, **options) as target:
            for band in range(bands):
                values = texture(rng, side, side)[..., 0].astype(dtype)
                target.write(values if dtype == "uint8" else values * 9, band + 1)
    return path


def against(source: Path, scratch: Path, repeats: int = 3) -> None:
    """Reading alone, from empty caches, with the import of the format's library. The best of a few turns."""

    def seconds(version: Path, data: Path, flags: dict[str, float]) -> float:
        with tempfile.TemporaryDirectory() as cache:
            settings = os.environ | {"DIRECTCOPY_CACHE": cache, "PYTHONPATH": str(version)}
            words = [sys.executable, "-c", READING, str(data), json.dumps(flags)]
            return float(subprocess.check_output(words, env=settings))

    own, tiled = Path(directcopy.__file__).parents[1], {"tiled": True, "compress": "deflate"}
    for data, flags in (
        (slide(scratch / "small.tif", 9_400), {"tile": 256}),
        (slide(scratch / "small.tif", 9_400), {"tile": 512}),
        (geotiff(scratch / "map.tif", 8_000, 3, "uint8", **tiled), {"tile": 256}),
        (geotiff(scratch / "strips.tif", 6_000, 4, "uint16", compress="lzw", nodata=0), {"tile": 256}),
        (film(scratch / "belt.mp4", 80), {"every": 0.2}),
        (film(scratch / "belt.mp4", 80), {"every": 1}),
    ):
        turns = [[seconds(version, data, flags) for version in (source, own)] for _ in range(repeats)]
        theirs, ours = np.min(turns, axis=0)
        print(f"{data.name} {flags}: {ours:.2f} s against {theirs:.2f} s, {theirs / ours:.2f} times as fast")


def command(data: Path) -> tuple[float, int]:
    """Seconds and peak bytes of `embed`, from its start, with empty caches."""
    with tempfile.TemporaryDirectory() as scratch:
        words = ["embed", RESNET, data, "--tile", str(TILE), "--out", f"{scratch}/vectors.npz"]
        began = time.monotonic()
        process = psutil.Popen(
            [sys.executable, "-m", "directcopy", *words], env=os.environ | {"DIRECTCOPY_CACHE": scratch}
        )
        peak = peak_memory(process)
        if process.returncode:
            raise subprocess.CalledProcessError(process.returncode, words)
        return time.monotonic() - began, peak


def share_of_bare_speed(data: Path, **flags: float) -> str:
    """With empty caches. The bare network gets the same batches and the same convolutions."""
    encoder = directcopy.load(RESNET)
    x = torch.rand(batch_size(encoder), 224, 224, 3).permute(0, 3, 1, 2)

    def bare(batches: int = 12) -> float:
        with frozen_convolutions(encoder.device, 224):
            encode(encoder, x)
            began = time.monotonic()
            for _ in range(batches):
                encode(encoder, x)
        return batches * len(x) / (time.monotonic() - began)

    with tempfile.TemporaryDirectory() as scratch:
        os.environ["DIRECTCOPY_CACHE"] = scratch
        before, began = bare(), time.monotonic()
        count = len(directcopy.embed(encoder, data, device="cpu", quiet=True, **flags))
        ours = count / (time.monotonic() - began)
    theirs = (before + bare()) / 2
    return f"{data.name} {flags}: {count} at {ours:.0f}/s, {ours / theirs:.0%} of the bare {theirs:.0f}/s"


def mosaic(eurosat: Path, model: str, scratch: Path) -> None:
    """The test images in blocks of their classes, 30 to a row, classified from the training images."""
    files = sorted(file for file in (eurosat / "test").rglob("*") if file.is_file())
    order = sorted(np.ndindex(len(files) // 30, 30), key=lambda place: (place[0] // 15, place[1], place[0]))
    picture = Image.new("RGB", (30 * 64, len(files) // 30 * 64))
    for file, (row, column) in zip(files, order, strict=True):
        picture.paste(Image.open(file), (64 * column, 64 * row))
    picture.save(scratch / "mosaic.png")
    truth = {
        f"mosaic.png#x={64 * x},y={64 * y}": file.parent.name
        for file, (y, x) in zip(files, order, strict=True)
    }
    tiles = directcopy.classify(
        model, scratch / "mosaic.png", eurosat / "train", tile=64, map=scratch / "map.jpg"
    )
    apart = directcopy.classify(model, eurosat / "test", eurosat / "train")
    as_tiles = sum(truth[path] == label for path, label in zip(tiles.paths, tiles.labels, strict=True))
    as_files = sum(
        path.startswith(f"{label}/") for path, label in zip(apart.paths, apart.labels, strict=True)
    )
    print(f"Right, of {len(files)}: {as_tiles} as {len(tiles.paths)} tiles, and {as_files} as files")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("scratch", type=Path)
    parser.add_argument("--eurosat", type=Path, help="run the mosaic instead")
    parser.add_argument("--model", default=RESNET, help="for the mosaic")
    parser.add_argument("--against", type=Path, help="instead, compare the speed of reading")
    args = parser.parse_args()
    args.scratch.mkdir(parents=True, exist_ok=True)
    if args.against:
        against(args.against, args.scratch)
        sys.exit()
    if args.eurosat:
        mosaic(args.eurosat, args.model, args.scratch)
        sys.exit()
    small, large = slide(args.scratch / "small.tif", 9_400), slide(args.scratch / "large.tif", 30_000)
    video = film(args.scratch / "belt.mp4", 80)
    (few, _), (many, peak) = command(small), command(large)
    print(
        f"361 tiles in {few:.0f} s; 3,481 in {many:.0f} s, {many / few:.1f} times, with {peak / 1e9:.2f} GB"
    )
    for data, flags in (
        (small, {"tile": 256}),
        (small, {"tile": 512}),
        (video, {"every": 0.2}),
        (video, {"every": 1}),
    ):
        print(share_of_bare_speed(data, **flags))
