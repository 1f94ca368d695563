"""`load`, `embed` and `similar`."""

import os
import shutil
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, Unpack

import numpy as np

from directcopy.core import progress
from directcopy.core.config.choices import Precision
from directcopy.core.errors import InputError
from directcopy.core.files import replacing, require_writable, user_path
from directcopy.data import Collection, Data, Reading, open_collection
from directcopy.data.cache import human_bytes
from directcopy.data.collection import assemble
from directcopy.data.cutting import cut
from directcopy.data.items import as_items, item_at, piece_named
from directcopy.data.overwriting import require_no_labels, without_output
from directcopy.data.preprocess import ImageLike, prepare_batch
from directcopy.data.sources.memory import SOURCE, read_memory
from directcopy.data.tables.writing import WRITERS, Texts, Writer
from directcopy.encoder.embedding.embeddings import Embeddings
from directcopy.encoder.encoder import Encoder
from directcopy.encoder.model import ModelLike, open_model
from directcopy.tasks.context import Flags, PathLike, Work, whole_number, working
from directcopy.tasks.drawing import sheet as sheets
from directcopy.tasks.drawing.maps import draw_map, for_map
from directcopy.tasks.drawing.thumbnails import Thumbnails
from directcopy.vectors.neighbours import nearest
from directcopy.vectors.tsne import places

_THUMBNAIL_BYTES = 8000


def load(run: ModelLike, *, precision: Precision | None = None) -> Encoder:
    """Load an encoder, to embed images with or to fine-tune.

    Args:
        run: A run folder, an `encoder.safetensors` file, or a pretrained model's name.
        precision: The number format in which it embeds images, in place of the one that it remembers.

    Returns:
        The `Encoder`, on the CPU and in evaluation mode.

    Example:
        >>> encoder = directcopy.load("run")
        >>> encoder.embed(["new.jpg"]).shape == (1, encoder.dim)
        True
    """
    return open_model(run, precision=precision).encoder


def embed(
    model: ModelLike,
    data: Data,
    out: PathLike | None = None,
    *,
    thumbnails: bool = False,
    device: str = "auto",
    strict: bool = False,
    quiet: bool = False,
    **flags: Unpack[Flags],
) -> Embeddings:
    """Turn every image of all splits into a vector. The vectors are cached, so a second call is quick.

    Args:
        model, data: An encoder, and the images. See `help(directcopy)`.
        out: A file to write, .npz, .parquet or .csv. It is written whole or not at all.
        thumbnails: Add small pictures, and places on a map, to a .parquet file.
        device, strict, quiet, flags: See `help(directcopy)`.

    Returns:
        `Embeddings`, with a vector and a path for each readable image.

    Example:
        >>> embeddings = directcopy.embed("run", "photos/", out="vectors.npz")
        >>> embeddings.vectors.dtype
        dtype('float32')
    """
    path = None if out is None else user_path(out)
    writer = WRITERS.get(path.suffix.lower()) if path else None
    if path and not writer:
        raise InputError(f"Cannot tell the format of {out}. End its name with one of {', '.join(WRITERS)}.")
    if thumbnails and writer is not WRITERS[".parquet"]:
        raise InputError("Only Parquet holds thumbnails. End the name of --out with .parquet.")
    with working(model, device, strict, quiet, flags) as work:
        if not (path and writer):
            return work.embed(work.open(data))
        require_writable(path)
        collection = without_output(work.open(data), path, writer.wrote)
        _require_place(
            path,
            writer,
            len(collection) * (work.model.dim * writer.bytes_per_value + thumbnails * _THUMBNAIL_BYTES),
        )
        found = work.embed(collection)
        texts: Texts = {"path": found.paths, "label": found.labels, "split": found.splits}
        texts = {name: column for name, column in texts.items() if any(column)}
        if thumbnails:
            texts["image"] = Thumbnails(found.collection, work.spec.format)
            with progress.task("Laying out a map", 1):
                texts["x"], texts["y"] = places(found.stored).T.copy()
        if work.group.first:
            with replacing(path) as partial, partial.open("wb") as file:
                writer.write(file, texts, found.stored.shape[1], found.stored.blocks())
        return found


def _require_place(out: Path, writer: Writer, needed: int) -> None:
    if out.exists() and not writer.wrote(out):
        require_no_labels(out)
    if needed > (free := shutil.disk_usage(out.parent).free):
        raise InputError(
            f"{out} needs about {human_bytes(needed)}, and its disk has {human_bytes(free)} free. "
            "Choose another place."
        )


class Match(NamedTuple):
    """One of the images that `similar` found.

    Attributes:
        path: The image's path within the data.
        similarity: The cosine between its vector and the query's. The query itself has 1.

    Example:
        >>> path, similarity = directcopy.similar("run", "photos/", "new.jpg")[0]
    """

    path: str
    similarity: float


def similar(
    model: ModelLike,
    data: Data,
    query: ImageLike,
    *,
    top: int = 10,
    sheet: PathLike | None = None,
    map: PathLike | None = None,
    device: str = "auto",
    strict: bool = False,
    quiet: bool = False,
    **flags: Unpack[Flags],
) -> list[Match]:
    """Find the images whose vectors are nearest to a query's, by cosine similarity.

    Args:
        model, data: An encoder, and the images to search. See `help(directcopy)`.
        query: An image file or else a path within `data`, a PIL image or an array.
        top: How many images to return.
        sheet: A .png or .jpg file in which to draw the query and up to 100 results.
        map: A file that shows the tiles' similarity over their whole images: .png or .jpg, or .tif as data.
        device, strict, quiet, flags: See `help(directcopy)`.

    Returns:
        A list of `Match`, the nearest first. Equally near images keep the data's order, and a query that is
        in `data` finds itself.

    Example:
        >>> matches = directcopy.similar("run", "photos/", "new.jpg", top=5)
        >>> len(matches)
        5
    """
    top, drawing = whole_number("top", top, 1), None if sheet is None else user_path(sheet)
    with working(model, device, strict, quiet, flags) as work:
        collection, mapped = for_map(work.open(data), map)
        asked = _query(query, collection, work)
        item = item_at(asked.items, 0)
        if drawing:
            sheets.require_usable(drawing, Path(item.file) if item.file else None)
            collection = without_output(collection, drawing, sheets.is_sheet)
        found = work.embed(collection)
        similarity, rows = (each[0] for each in nearest(found.stored, work.embed(asked).vectors, len(found)))
        order = np.lexsort((rows, -similarity.round(6)))[:top]
        matches = [Match(found.paths[rows[at]], round(float(similarity[at]), 6)) for at in order]
        if drawing and work.group.first:
            cells = [sheets.Cell(item, "query", asked.paths[0])] + [
                sheets.Cell(
                    item_at(found.collection.items, rows[at]), f"{rank}.  {match.similarity:.3f}", match.path
                )
                for rank, (at, match) in enumerate(
                    zip(order[: sheets.MOST_MATCHES], matches, strict=False), 1
                )
            ]
            sheets.write_sheet(drawing, cells, work.spec.format, framed=True)
            progress.note(f"Drew the query and the nearest {len(cells) - 1} in {drawing}.")
        draw_map(work, mapped, found, similarity[np.argsort(rows)], "similarity to the query")
        return matches


def _query(query: ImageLike, collection: Collection, work: Work) -> Collection:
    """As a collection of one image, which the encoder can take. A file is not cut into tiles."""
    encoder, named = work.encoder, isinstance(query, str | os.PathLike)
    there = isinstance(query, str | os.PathLike) and os.path.lexists(user_path(query))
    if named and not there and str(query) in collection.paths:
        asked = collection.select([collection.paths.index(str(query))])
    else:
        reading = work.reading.of_all_files()
        path, piece = piece_named(str(query)) if named and not there else ("", None)
        files = collection.uncut or collection
        if not piece:
            reading = Reading(planes=reading.planes if reading.planes in ("max", "bands") else "first")
            if path in files.paths:  # a whole file of DATA that is cut up
                asked = cut(files.select([files.paths.index(path)]), reading)
            else:
                asked = open_collection([query] if named else query, encoder.channels, None, reading)
        else:  # a part that DATA was not cut into, or one of another file
            whole = (
                files.select([files.paths.index(path)])
                if path in files.paths
                else assemble(SOURCE, [read_memory([path], None)])
            )
            item = item_at(whole.items, 0)._replace(piece=piece)
            asked = cut(
                replace(whole, paths=[str(query)], items=as_items([item])),
                reading if piece.corner else replace(reading, tile=0),
            )
    name = f"The query {query}" if named else "The query"
    if len(asked) > 1:
        raise InputError(f"The query holds {len(asked):,} images. Give one.")
    for reason in prepare_batch(encoder.size, encoder.format, (asked.items, [name])).reasons.values():
        raise InputError(f"{name} {reason}. Name an image file, such as a JPEG, PNG or TIFF.")
    return asked
