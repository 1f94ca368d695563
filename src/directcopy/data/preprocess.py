"""One image, from a file or from memory, to the pixels that a network is given."""

import os

import numpy as np
from PIL import Image

from directcopy.data import decoding, scaling
from directcopy.data.decoding import pillow
from directcopy.data.decoding.picture import Picture, picture
from directcopy.data.items import Item, Unreadable
from directcopy.data.limits import check_dimensions
from directcopy.data.pixel_format import PixelFormat
from directcopy.errors import InputError
from directcopy.files import user_path

_FILTER = Image.Resampling.BICUBIC  # Pillow widens it when shrinking, so it antialiases


def read_image(path: str | os.PathLike[str]) -> np.ndarray:
    """An image file as float32 (H, W, C) in 0..1, upright and at full size.

    8-bit and 16-bit values are divided by 255 and 65535. Other values are kept if they lie in 0..1, and
    otherwise scaled from the image's minimum to its maximum. Missing values become 0. Transparent
    pixels are laid on white.
    """
    pixels = scaling.unit(_decode_path(path, None).pixels)
    low, high = float(np.fmin.reduce(pixels, axis=None)), float(np.fmax.reduce(pixels, axis=None))
    if not ((low < 0 or high > 1) and high > low):
        low, high = 0.0, 1.0
    return np.ascontiguousarray(scaling.stretch(pixels, low, high))


def prepare(
    image: str | os.PathLike[str] | Image.Image | np.ndarray, size: int, format: PixelFormat
) -> np.ndarray:
    """uint8 (size, size, C). For a path it is the very row that `load_pixels` gives."""
    if isinstance(image, str | os.PathLike):
        name, found = str(image), _decode_path(image, size)
    else:
        name, found = "The image", _from_memory(image)
        if _already_scaled(found.pixels, format):
            format = PixelFormat(format.channels, format.rgb, ((0.0, 1.0),) * format.channels)
    require_bands(name, found.pixels.shape[2], format)
    return np.array(fit(found.pixels, size, format), order="C")


def require_bands(name: str, bands: int, format: PixelFormat) -> None:
    if bands != format.channels and not {bands, format.channels} <= {1, 3}:
        wanted = "1 or 3" if format.channels in (1, 3) else format.channels
        raise InputError(
            f"{name} has {bands} band{'s' * (bands != 1)}, but the encoder takes {wanted}. "
            "Give it images like those that it was trained on."
        )


def fit(pixels: np.ndarray, size: int, format: PixelFormat) -> np.ndarray:
    """Decoded pixels (H, W, bands) to uint8 (size, size, format.channels)."""
    small = _resize(pixels, size) if pixels.dtype == np.uint8 else _scale_and_resize(pixels, size, format)
    if small.shape[2] == format.channels:
        return small
    if format.channels == 1:
        return np.asarray(Image.fromarray(small).convert("L"))[..., None]
    return small.repeat(3, axis=2)


def _resize(pixels: np.ndarray, size: int) -> np.ndarray:
    if pixels.shape[:2] == (size, size):
        return pixels
    if pixels.shape[2] == 3:
        return _resize_plane(pixels, size)
    return np.stack([_resize_plane(pixels[..., band], size) for band in range(pixels.shape[2])], axis=2)


def _resize_plane(plane: np.ndarray, size: int) -> np.ndarray:
    return np.asarray(Image.fromarray(np.ascontiguousarray(plane)).resize((size, size), _FILTER))


def _scale_and_resize(pixels: np.ndarray, size: int, format: PixelFormat) -> np.ndarray:
    """Scaled first, so that a hot or missing pixel cannot spread, and rounded last."""
    ranges = scaling.ranges_for(pixels, format.ranges)
    planes = [
        _resize_plane(scaling.stretch(pixels[..., band % pixels.shape[2]], *ranges[band % len(ranges)]), size)
        for band in range(max(pixels.shape[2], len(ranges)))
    ]
    return np.rint(np.stack(planes, axis=2).clip(0, 1) * 255).astype(np.uint8)


def _already_scaled(pixels: np.ndarray, format: PixelFormat) -> bool:
    """Whether this is `read_image`'s 0..1 version of a file whose own units the format is in."""
    if format.ranges is None or pixels.dtype != np.float32:
        return False
    other_units = any(low < 0 or high > 1 for low, high in format.ranges)
    return other_units and pixels.min() == 0 and pixels.max() == 1


def _decode_path(path: str | os.PathLike[str], size: int | None) -> Picture:
    try:
        return decoding.decode(Item(str(user_path(path))), size)
    except Unreadable as error:
        raise InputError(f"{path} {error}. Name an image file, such as a JPEG, PNG or TIFF.") from error


def _from_memory(image: Image.Image | np.ndarray) -> Picture:
    try:
        if isinstance(image, Image.Image):
            check_dimensions(*image.size, 1)
            return pillow.from_image(image)
        pixels = np.asarray(image)
        if pixels.ndim not in (2, 3) or pixels.dtype.kind not in "buif":
            raise Unreadable(f"is a {type(image).__name__} of {pixels.dtype} with shape {pixels.shape}")
        check_dimensions(pixels.shape[1], pixels.shape[0], pixels.shape[2] if pixels.ndim == 3 else 1)
        return picture(pixels, rgb=None)
    except (Unreadable, OSError, TypeError, ValueError) as error:
        reason = error if isinstance(error, Unreadable) else f"cannot be read ({error})"
        raise InputError(
            f"The image {reason}. Give a path, a PIL image, or an array of shape (H, W) or (H, W, C)."
        ) from error
