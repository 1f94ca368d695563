"""`similar`: the images whose vectors are nearest to a query's."""

import os
from dataclasses import replace
from typing import NamedTuple, Unpack

import numpy as np

from directcopy.core import progress
from directcopy.core.errors import InputError
from directcopy.core.files import PathLike, user_path
from directcopy.core.outputs import Outputs
from directcopy.data import Collection, Data, ReadOptions, open_collection
from directcopy.data.collection import assemble
from directcopy.data.cutting import cut
from directcopy.data.items import as_items, item_at, parse_region
from directcopy.data.preprocess import ImageLike, prepare_batch
from directcopy.data.sources.memory import SOURCE, read_memory
from directcopy.data.tables.writing import TABLE_SUFFIXES
from directcopy.encoder.model import ModelLike
from directcopy.tasks.context import Context, Flags, open_context, whole_number
from directcopy.tasks.drawing import sheet as sheets
from directcopy.tasks.drawing.maps import claim_map, claim_tile_maps, draw_map, tile_columns
from directcopy.vectors.arrays import unit
from directcopy.vectors.neighbours import nearest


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
    query: ImageLike | list[ImageLike],
    out: PathLike | None = None,
    *,
    top: int = 10,
    sheet: PathLike | None = None,
    map: PathLike | None = None,
    overwrite: bool = False,
    device: str = "auto",
    strict: bool = False,
    quiet: bool = False,
    **flags: Unpack[Flags],
) -> list[Match]:
    """Find the images whose vectors are nearest to a query's, by cosine similarity.

    Args:
        model, data: An encoder, and the images to search. See `help(directcopy)`.
        query: An image file or else a path within `data`, a PIL image or an array. Given a list of them,
            it finds what is like all of them together: nearest to the mean of their unit vectors.
        out: A table of the results to write, .csv or .parquet.
        top: How many images to return.
        sheet: A .png or .jpg file in which to draw the query and up to 100 results.
        map: A file that shows the tiles' similarity over their whole images: .png or .jpg, or .tif as data.
        overwrite, device, strict, quiet, flags: See `help(directcopy)`.

    Returns:
        A list of `Match`, the nearest first. Equally near images keep the data's order, and a query that is
        in `data` finds itself.

    Example:
        >>> matches = directcopy.similar("run", "photos/", "new.jpg", top=5)
        >>> len(matches)
        5
    """
    top, outputs = whole_number("top", top, 1), Outputs(overwrite, query)
    if not (queries := list(query) if isinstance(query, list | tuple) else [query]):
        raise InputError("The list of queries is empty. Give at least one image.")
    path = outputs.claim(out, TABLE_SUFFIXES)
    drawing, mapped = outputs.claim(sheet, sheets.PICTURE_SUFFIXES), claim_map(outputs, map)
    with open_context(model, device, strict, quiet, flags, outputs) as context:
        collection = context.open(data)
        claim_tile_maps(outputs, mapped, collection)
        asked = [_query(each, collection, context) for each in queries]
        embedded = context.embed(collection)
        vectors = np.concatenate([context.embed(each).vectors for each in asked])
        mean = unit(vectors).mean(0, keepdim=True).float().numpy()
        similarity, rows = (each[0] for each in nearest(embedded.stored, mean, len(embedded)))
        order = np.lexsort((rows, -similarity.round(6)))[:top]
        matches = [Match(embedded.paths[rows[at]], round(float(similarity[at]), 6)) for at in order]
        if path:
            paths = [match.path for match in matches]
            columns = {"path": paths, "similarity": np.array([match.similarity for match in matches])}
            context.write(path, {**columns, **tile_columns(paths, embedded.collection)})  # type: ignore[dict-item]
        if drawing and context.group.first:
            cells = [sheets.Cell(item_at(each.items, 0), "query", each.paths[0]) for each in asked]
            shown = list(zip(rows[order], matches, strict=True))[: sheets.MOST_MATCHES]
            for rank, (row, match) in enumerate(shown, 1):
                title = f"{rank}.  {match.similarity:.3f}"
                cells.append(sheets.Cell(item_at(embedded.collection.items, row), title, match.path))
            sheets.write_sheet(outputs, drawing, cells, context.spec.format, framed=len(asked))
            progress.note(f"Drew the query and the nearest {len(shown)} in {drawing}.")
        draw_map(context, mapped, embedded, similarity[np.argsort(rows)], "similarity to the query")
        return matches


def _query(query: ImageLike, collection: Collection, context: Context) -> Collection:
    """Return the query as a collection of one image. A file is not cut into tiles."""
    encoder, named = context.encoder, isinstance(query, str | os.PathLike)
    collection = collection.unsampled or collection
    there = isinstance(query, str | os.PathLike) and os.path.lexists(user_path(query))
    if named and not there and str(query) in collection.paths:
        asked = collection.select([collection.paths.index(str(query))])
    else:
        reading = context.reading.of_all_files()
        path, region = parse_region(str(query)) if named and not there else ("", None)
        files = collection.uncut or collection
        if not region:
            reading = ReadOptions(planes=reading.planes if reading.planes in ("max", "bands") else "first")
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
            item = item_at(whole.items, 0)._replace(region=region)
            asked = cut(
                replace(whole, paths=[str(query)], items=as_items([item])),
                reading if region.corner else replace(reading, tile=0),
            )
    name = f"The query {query}" if named else "The query"
    if len(asked) > 1:
        raise InputError(f"The query holds {len(asked):,} images. Give one.")
    for reason in prepare_batch(encoder.size, encoder.format, (asked.items, [name])).reasons.values():
        raise InputError(f"{name} {reason}. Name an image file, such as a JPEG, PNG or TIFF.")
    return asked
