"""Tiles that show nothing: glass, a black border, no data."""

import os
from contextlib import suppress
from pathlib import Path

import numpy as np
from PIL import Image

from directcopy import progress
from directcopy.data import cache, decoding, scaling
from directcopy.data.items import Unreadable, batches, each, hash64
from directcopy.data.pixels import decoder_version
from directcopy.data.workers import in_parallel
from directcopy.files import replacing

# In levels of an 8-bit image. Any speck keeps a tile, since it may be the very fault that is looked for.
NOISE, GLASS_FROM, BLACK_UP_TO = 16, 200, 6
_BLOCK = 4  # pixels are averaged in squares of this side, against noise
_CORNER = 32  # most tiles show something there already, and the rest of them need not be read
_KNOWN = np.dtype([("key", "u8"), ("blank", "?")])


def is_blank(pixels: np.ndarray) -> bool:
    """One value throughout, or nothing but noise on white or on black. An even sea or sky is not blank."""
    if pixels.dtype != np.uint8:  # what is white or black there is not known
        values = scaling.unit(pixels)
        return not (np.fmax.reduce(values, axis=(0, 1)) > np.fmin.reduce(values, axis=(0, 1))).any()
    for some in (pixels[len(pixels) // 2][None], pixels):  # one row settles most tiles
        if not (some == pixels[0, 0]).all() and BLACK_UP_TO < some.mean() < GLASS_FROM - NOISE:
            return False
    if (pixels == pixels[0, 0]).all():
        return True
    height, width = (max(1, side // _BLOCK) for side in pixels.shape[:2])
    blocks = np.stack([_shrunk(pixels[..., band], width, height) for band in range(pixels.shape[2])])
    low, high = blocks.min((1, 2)), blocks.max((1, 2))
    return bool(high.max() <= BLACK_UP_TO or (low.min() >= GLASS_FROM and (high - low).max() <= NOISE))


def _shrunk(plane: np.ndarray, width: int, height: int) -> np.ndarray:
    return np.asarray(
        Image.fromarray(np.ascontiguousarray(plane)).resize((width, height), Image.Resampling.BOX)
    )


def are_blank(tiles: np.ndarray, source: Path) -> np.ndarray:
    """Each tile is looked at once, and the answer is cached."""
    name = hash64(f"blank {decoder_version()} ".encode() + os.fsencode(source))
    with cache.holding("parts", f"{name:016x}", source) as folder:
        known = [np.empty(0, _KNOWN)]
        with suppress(OSError, ValueError, EOFError):
            known = [np.load(folder / "blank.npy")]
        if len(new := tiles[~np.isin(tiles["key"], known[0]["key"])]):
            with progress.task("Looking for blank tiles", len(new)) as task:
                for found in in_parallel(_look, list(batches(new))):
                    known.append(found)
                    task.advance(len(found))
            with replacing(folder / "blank.npy") as partial:
                np.save(partial, np.concatenate(known))
    answers = np.concatenate(known)
    return np.isin(tiles["key"], answers["key"][answers["blank"]])


def _look(tiles: np.ndarray) -> np.ndarray:
    found = []
    for tile in each(tiles):
        with suppress(Unreadable):
            assert tile.piece
            corner = tile._replace(piece=tile.piece._replace(side=min(_CORNER, tile.piece.side)))
            found.append((tile.key, all(is_blank(decoding.decode(each).pixels) for each in (corner, tile))))
    return np.array(found, _KNOWN)
