"""Vectors kept in the cache folder, so that an image is embedded once per encoder.

A file is `<encoder>-<images>.vectors`: the digests of N images' pixels, then their N vectors. Both parts
of the name are hashes of content, so nothing stale can be found, and a moved run or folder loses nothing.
"""

import hashlib
import json
import os
import re
import time
from contextlib import closing, suppress
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np
import torch

from directcopy.artifacts.encoder import Encoder
from directcopy.data import Pixels, cache_folder
from directcopy.data.cache import VECTORS_NAME, require_space
from directcopy.data.items import hash64
from directcopy.data.mapped import release
from directcopy.embeddings.blocks import BLOCK_BYTES, vector_blocks
from directcopy.files import PARTIAL, replacing

KEPT_FILES = 8
_ABANDONED_SECONDS = 24 * 3600


class _Held(NamedTuple):
    digests: np.ndarray  # uint64 (N,), ascending and distinct
    vectors: np.ndarray  # float32 (N, dim), mapped


def stored_vectors(encoder: Encoder, pixels: Pixels) -> tuple[np.ndarray, np.ndarray]:
    """The vectors of the distinct images, mapped read-only, and the row among them of each of `pixels`."""
    digests, first, rows = np.unique(pixels.digests, return_index=True, return_inverse=True)
    folder, key = cache_folder() / "embeddings", _content_key(encoder)
    path = folder / f"{key}-{hash64(digests.tobytes()):016x}.vectors"
    if held := _read(path, encoder.dim):
        with suppress(OSError):
            os.utime(path)  # its time is the last use
        return held.vectors, rows

    folder.mkdir(parents=True, exist_ok=True)
    require_space(len(digests) * (8 + 4 * encoder.dim), f"Storing {len(digests):,} vectors")
    with replacing(path) as partial, partial.open("wb") as file:
        file.write(digests.tobytes())
        missing = np.ones(len(digests), bool)
        for other in folder.glob(f"{key}-*"):
            if donor := _read(other, encoder.dim):
                _copy_known(file, digests, missing, donor)
        new = np.flatnonzero(missing)
        new = new[np.argsort(first[new])]  # the pixels are read in the order in which they lie
        with closing(vector_blocks(encoder, pixels.images, first[new])) as blocks:
            for vectors in blocks:
                _put(file, len(digests), new[: len(vectors)], vectors)
                new = new[len(vectors) :]
    vectors = np.memmap(path, np.float32, "r", digests.nbytes, (len(digests), encoder.dim))
    _prune(folder, path)
    return vectors, rows


def _content_key(encoder: Encoder) -> str:
    content = hashlib.sha256(json.dumps([encoder.name, encoder.preprocessing], sort_keys=True).encode())
    for value in encoder.backbone.state_dict().values():
        content.update(value.cpu().contiguous().view(-1).view(torch.uint8).numpy().data)
    return content.hexdigest()[:16]


def _read(path: Path, dim: int) -> _Held | None:
    """None for a file that is absent or cut short."""
    try:
        with path.open("rb") as file:
            count = os.fstat(file.fileno()).st_size // (8 + 4 * dim)
            digests = np.fromfile(file, np.uint64, count)
            if path.stem.endswith(f"{hash64(digests.tobytes()):016x}"):
                return _Held(digests, np.memmap(file, np.float32, "r", 8 * count, (count, dim)))
    except (OSError, ValueError):
        pass
    return None


def _copy_known(file: IO[bytes], digests: np.ndarray, missing: np.ndarray, donor: _Held) -> None:
    """Write the missing vectors that `donor` has, and cross them off."""
    known = np.flatnonzero(missing & np.isin(digests, donor.digests))
    block = max(1, BLOCK_BYTES // donor.vectors[0].nbytes)
    for at in range(0, len(known), block):
        rows = known[at : at + block]
        _put(file, len(digests), rows, donor.vectors[np.searchsorted(donor.digests, digests[rows])])
        release(donor.vectors)
    missing[known] = False


def _put(file: IO[bytes], count: int, rows: np.ndarray, vectors: np.ndarray) -> None:
    for row, vector in zip(rows.tolist(), vectors, strict=True):
        file.seek(8 * count + row * vector.nbytes)
        file.write(vector.data)


def _prune(folder: Path, newest: Path) -> None:
    """Remove all but the last used files, and what killed processes left half written."""
    last_use = {}
    for path in folder.iterdir():
        with suppress(OSError):  # another process removed it
            used = path.stat().st_mtime
            if re.fullmatch(VECTORS_NAME, path.name) and path != newest:
                last_use[path] = used
            elif (
                re.fullmatch(rf"{PARTIAL}\d+-{VECTORS_NAME}", path.name)
                and time.time() - used > _ABANDONED_SECONDS
            ):
                path.unlink()
    for path in sorted(last_use, key=last_use.__getitem__, reverse=True)[KEPT_FILES - 1 :]:
        with suppress(OSError):
            path.unlink()
