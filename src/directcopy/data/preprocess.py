"""Turning an image, from a file or from memory, into the pixels that a network is given."""

import os
from collections.abc import Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from directcopy.core.errors import InputError
from directcopy.core.sizes import Size, grid, sides
from directcopy.data import decoding, scaling
from directcopy.data.buckets import is_url
from directcopy.data.collection import Collection
from directcopy.data.decoding import regions
from directcopy.data.decoding.picture import Picture
from directcopy.data.items import InMemory, Region, Unreadable, file_item, hash64, iter_items, refusing
from directcopy.data.pixel_format import PixelFormat
from directcopy.data.workers import in_background

ImageLike = str | os.PathLike[str] | Image.Image | np.ndarray
Job = tuple[np.ndarray, list[str]]  # items, and their names

_FILTER = Image.Resampling.BICUBIC  # Pillow widens it when shrinking, so it antialiases
_WORTH_A_THREAD = 100_000  # values


def read_image(path: str | os.PathLike[str]) -> np.ndarray:
    """Read an image file of any format in docs/data.md, upright and at full size.

    8-bit and 16-bit values are divided by 255 and 65535. Other values are kept if they lie in 0..1, and
    otherwise scaled from the image's minimum to its maximum. Missing values become 0. Transparent
    pixels are laid on white.

    Args:
        path: The file.

    Returns:
        A float32 array (height, width, bands), with values in 0..1.

    Example:
        >>> height, width, bands = directcopy.read_image("new.jpg").shape
        >>> bands
        3
    """
    pixels = scaling.unit(_decode_path(path, None).pixels)
    low, high = float(np.fmin.reduce(pixels, axis=None)), float(np.fmax.reduce(pixels, axis=None))
    if not ((low < 0 or high > 1) and high > low):
        low, high = 0.0, 1.0
    return np.ascontiguousarray(scaling.stretch(pixels, low, high))


def prepare(image: ImageLike, size: Size, format: PixelFormat, planes: str | None = None) -> np.ndarray:
    """Return one image as uint8 (height, width, C). For a path, it is the row that `load_pixels` gives."""
    if isinstance(image, str | os.PathLike):
        picture = _decode_path(image, max(sides(size)), planes)
        return _fitted(picture, str(image), size, format, in_memory=False)
    shapes = "(H, W), (H, W, C) or (C, H, W)"
    with refusing("The image", f"Give a path, a PIL image, or an array of shape {shapes}."):
        picture = decoding.from_memory(image, format.channels)
    return _fitted(picture, "The image", size, format, in_memory=True)


class Prepared(NamedTuple):
    """A batch of items. `images`, `digests` and `sizes` have a row for each one that is `readable`."""

    readable: np.ndarray
    images: np.ndarray
    digests: np.ndarray  # uint64: a hash of each of `images`
    sizes: np.ndarray  # (n, 2): the upright originals' width and height
    reasons: dict[int, str]  # for the others, by their place in the batch

    def aspects(self, format: PixelFormat) -> np.ndarray:
        """Return the true width over height of what each of `images` shows."""
        height, width = self.images.shape[1:3]
        squashed = format.resize == "squash"
        return self.sizes[:, 0] / self.sizes[:, 1] if squashed else np.full(len(self.sizes), width / height)


def prepare_batch(size: Size, format: PixelFormat, job: Job) -> Prepared:
    """Decode and resize a batch of items, as `prepare` does one."""
    items, names = job
    images = np.empty((len(items), *grid(size), format.channels), np.uint8)
    readable, reasons = np.ones(len(items), bool), {}
    sizes: list[tuple[int, int]] = []

    def place(row: int, picture: Picture, name: str, in_memory: bool) -> None:
        images[row] = _fitted(picture, name, size, format, in_memory)

    # A large tile or frame is resized while the next is decoded. One busy core holds up all of torch's.
    with ThreadPoolExecutor(1) as helper:
        last: Future[None] | None = None
        for at, (item, name) in enumerate(zip(iter_items(decoding.fetched(items)), names, strict=True)):
            try:
                picture = decoding.decode(item, max(sides(size)))
            except Unreadable as error:
                readable[at], reasons[at] = False, str(error)
                continue
            work = partial(place, len(sizes), picture, name, isinstance(item.raw, InMemory))
            sizes.append((picture.width, picture.height))
            if item.region and picture.pixels.size > _WORTH_A_THREAD:
                if last:
                    last.result()
                last = helper.submit(work)
            else:
                work()
        if last:
            last.result()
    images = images[: len(sizes)]
    digests = np.array([hash64(image.data) for image in images], np.uint64)
    return Prepared(readable, images, digests, np.array(sizes, np.int64).reshape(-1, 2), reasons)


def fetching(jobs: Sequence[Job]) -> Iterable[Job]:
    """Yield the jobs, fetching the images that lie in a bucket a few jobs ahead."""
    if not any(is_url(file) for items, _ in jobs for file in items["file"][:1]):
        return jobs
    return in_background(lambda job: (decoding.fetched(job[0]), job[1]), jobs, threads=4)


def shown_bands(channels: int) -> list[int]:
    """Return the bands that become grey, or red, green and blue, in a picture for people."""
    return [0] if channels == 1 else [0, channels // 2, channels - 1]


def _fitted(picture: Picture, name: str, size: Size, format: PixelFormat, in_memory: bool) -> np.ndarray:
    if in_memory and _already_scaled(picture.pixels, format):
        format = replace(format, ranges=((0.0, 1.0),) * format.channels)
    require_bands(name, picture.pixels.shape[2], format)
    return np.array(fit(picture.pixels, size, format), order="C")


def require_bands(name: str, bands: int, format: PixelFormat) -> None:
    if bands != format.channels and not {bands, format.channels} <= {1, 3}:
        wanted = "1 or 3" if format.channels in (1, 3) else format.channels
        raise InputError(
            f"{name} has {bands} band{'s' * (bands != 1)}, but the encoder takes {wanted}. "
            "Give it images like those that it was trained on."
        )


def fit(pixels: np.ndarray, size: Size, format: PixelFormat) -> np.ndarray:
    """Scale and resize decoded pixels (H, W, bands) to uint8 (height, width, format.channels)."""
    (high, wide), (height, width) = pixels.shape[:2], grid(size)
    if format.resize == "crop":  # the largest middle part of the right proportions
        scale = min(wide / width, high / height)
        down, across = (max(1, round(side * scale)) for side in (height, width))
        top, left = (high - down) // 2, (wide - across) // 2
        pixels = pixels[top : top + down, left : left + across]
    elif format.resize == "pad":  # all of it, between black bars
        scale = min(width / wide, height / high)
        size = max(1, round(wide * scale)), max(1, round(high * scale))
    small = resized(pixels, size) if pixels.dtype == np.uint8 else _scale_and_resize(pixels, size, format)
    if small.shape[:2] != (height, width):
        spare = (height - small.shape[0], width - small.shape[1], 0)
        small = np.pad(small, [(bar // 2, bar - bar // 2) for bar in spare])
    return with_channels(small, format.channels)


def with_channels(pixels: np.ndarray, channels: int) -> np.ndarray:
    """Turn 8-bit colour into grey, or grey into colour, if the pixels have another number of bands."""
    if pixels.shape[2] == channels:
        return pixels
    return (
        np.asarray(Image.fromarray(pixels).convert("L"))[..., None] if channels == 1 else pixels.repeat(3, 2)
    )


def resized(
    pixels: np.ndarray, size: Size, how: Image.Resampling = _FILTER, within: Any = None
) -> np.ndarray:
    """Resize pixels (H, W) or (H, W, C), or only what lies `within` (left, top, right, bottom)."""
    if pixels.shape[:2] == grid(size) and not within:
        return pixels
    if pixels.ndim == 3 and pixels.shape[2] != 3:
        return np.dstack([resized(band, size, how, within) for band in np.moveaxis(pixels, 2, 0)])
    return np.array(Image.fromarray(np.ascontiguousarray(pixels)).resize(sides(size), how, within))


def _scale_and_resize(pixels: np.ndarray, size: Size, format: PixelFormat) -> np.ndarray:
    """Bring a deep image to 8 bits. It is scaled first, so that a hot or missing pixel cannot spread."""
    ranges = scaling.ranges_for(pixels, format.ranges)
    planes = [
        resized(scaling.stretch(pixels[..., band % pixels.shape[2]], *ranges[band % len(ranges)]), size)
        for band in range(max(pixels.shape[2], len(ranges)))
    ]
    return np.rint(np.stack(planes, axis=2).clip(0, 1) * 255).astype(np.uint8)


def _already_scaled(pixels: np.ndarray, format: PixelFormat) -> bool:
    """Whether this is `read_image`'s 0..1 version of a file whose own units the format is in."""
    if format.ranges is None or pixels.dtype != np.float32:
        return False
    other_units = any(low < 0 or high > 1 for low, high in format.ranges)
    return other_units and pixels.min() == 0 and pixels.max() == 1


def _decode_path(path: str | os.PathLike[str], size: int | None, planes: str | None = None) -> Picture:
    item = file_item(path)
    with refusing(path, "Name an image file, such as a JPEG, PNG or TIFF."):
        if planes in ("max", "bands") and regions.count_planes(item, split=True)[0] > 1:
            with regions.releasing():
                return decoding.decode(item.cut(Region(planes)))
        return decoding.decode(item, size)


def prepare_all(collection: Collection, size: Size, format: PixelFormat) -> Prepared:
    """Decode and resize a small collection in one batch."""
    return prepare_batch(size, format, (collection.items, list(collection.paths)))
