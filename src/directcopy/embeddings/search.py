"""The images nearest to a query, by the cosine of their vectors, over all of them."""

import os
from pathlib import Path
from typing import NamedTuple

import numpy as np

from directcopy.artifacts.encoder import Encoder, encode
from directcopy.artifacts.run_folder import RunFolder
from directcopy.data import Collection, decoding, load_pixels, open_collection
from directcopy.data.items import Item, Unreadable, each
from directcopy.data.mapped import release
from directcopy.data.preprocess import fit, require_bands
from directcopy.embeddings import sheet
from directcopy.embeddings.blocks import BLOCK_BYTES, require_finite
from directcopy.embeddings.outputs import without_output
from directcopy.embeddings.stored import stored_vectors
from directcopy.errors import InputError
from directcopy.files import user_path
from directcopy.runtime.device import pick_device, tune_process


class Match(NamedTuple):
    path: str
    similarity: float


def similar(
    run: RunFolder,
    data: str | Path,
    query: str,
    top: int,
    sheet_path: Path | None = None,
    device_name: str = "auto",
    strict: bool = False,
) -> list[Match]:
    """Nearest first, and equals in the data's order. `query` is a file, or else a path within `data`."""
    device = pick_device(device_name)
    tune_process(device)
    encoder = run.encoder().to(device)
    collection = open_collection(data)
    item = _locate(query, collection)
    wanted = _query_vector(encoder, item, query)
    if sheet_path:
        sheet.require_usable(sheet_path, Path(item.file))
        collection = without_output(collection, sheet_path, sheet.is_sheet)

    pixels = load_pixels(collection, encoder.size, encoder.format, strict=strict)
    vectors, rows = stored_vectors(encoder, pixels)
    scores = cosines(vectors, wanted)[rows]
    nearest = np.argsort(-scores, kind="stable")[:top]
    matches = [Match(pixels.paths[row], round(float(scores[row]), 6)) for row in nearest.tolist()]
    if sheet_path:
        tiles = [sheet.Tile(item, "query", query)]
        for rank, (path, similarity) in enumerate(matches[: sheet.MOST_MATCHES], 1):
            tiles.append(sheet.Tile(_item(collection, path), f"{rank}.  {similarity:.3f}", path))
        sheet.write_sheet(sheet_path, tiles, encoder.format)
    return matches


def cosines(vectors: np.ndarray, query: np.ndarray) -> np.ndarray:
    """Of each row of `vectors` (N, dim) with `query` (dim,). A vector of zeros has 0 with all."""
    query = query.astype(np.float64)
    result, block = np.zeros(len(vectors)), max(1, BLOCK_BYTES // query.nbytes)
    for at in range(0, len(vectors), block):
        part = np.asarray(vectors[at : at + block], np.float64)
        lengths = np.sqrt(np.einsum("nd,nd->n", part, part) * (query @ query))
        np.divide(part @ query, lengths, out=result[at : at + block], where=lengths > 0)
        release(vectors)
    return result.clip(-1, 1)


def _locate(query: str, collection: Collection) -> Item:
    file = str(user_path(query))
    if not os.path.lexists(file) and query in collection.paths:
        return _item(collection, query)
    return Item(file)


def _item(collection: Collection, path: str) -> Item:
    row = collection.paths.index(path)
    return next(each(collection.items[row : row + 1]))


def _query_vector(encoder: Encoder, item: Item, name: str) -> np.ndarray:
    try:
        pixels = decoding.decode(item, encoder.size).pixels
    except Unreadable as error:
        raise InputError(
            f"The query {name} {error}. Name an image file, such as a JPEG, PNG or TIFF."
        ) from error
    require_bands(f"The query {name}", pixels.shape[2], encoder.format)
    vector: np.ndarray = require_finite(encode(encoder, fit(pixels, encoder.size, encoder.format)[None]))[0]
    return vector
