"""`load`, `embed` and `similar`."""

import shutil
from pathlib import Path
from typing import Unpack

from directcopy.core import progress
from directcopy.core.config.choices import Precision
from directcopy.core.errors import InputError
from directcopy.core.files import PathLike
from directcopy.core.outputs import Outputs
from directcopy.data import Data
from directcopy.data.cache import human_bytes
from directcopy.data.labels.class_folders import with_record
from directcopy.data.tables.writing import WRITERS, Texts
from directcopy.encoder.embedding.embeddings import Embeddings
from directcopy.encoder.encoder import Encoder
from directcopy.encoder.model import ModelLike, open_model
from directcopy.tasks.context import Flags, open_context
from directcopy.tasks.drawing.thumbnails import Thumbnails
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
    overwrite: bool = False,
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
        overwrite, device, strict, quiet, flags: See `help(directcopy)`.

    Returns:
        `Embeddings`, with a vector and a path for each readable image.

    Example:
        >>> embeddings = directcopy.embed("run", "photos/", out="vectors.npz")
        >>> embeddings.vectors.dtype
        dtype('float32')
    """
    outputs = Outputs(overwrite, data)
    path = outputs.claim(out, list(WRITERS))
    writer = WRITERS[path.suffix.lower()] if path else None
    if thumbnails and writer is not WRITERS[".parquet"]:
        raise InputError("Only Parquet holds thumbnails. End the name of --out with .parquet.")
    with open_context(model, device, strict, quiet, flags, outputs) as context:
        collection = with_record(context.open(data))
        if not (path and writer):
            return context.embed(collection)
        row_bytes = context.model.dim * writer.bytes_per_value + thumbnails * _THUMBNAIL_BYTES
        _require_room(path, len(collection) * row_bytes)
        embedded = context.embed(collection)
        texts: Texts = {"path": embedded.paths, "label": embedded.labels, "split": embedded.splits}
        texts = {name: column for name, column in texts.items() if any(column)}
        if thumbnails:
            texts["image"] = Thumbnails(embedded.collection, context.spec.format)
            with progress.task("Laying out a map", 1):
                texts["x"], texts["y"] = places(embedded.stored).T.copy()
        if context.group.first:
            with outputs.writing(path) as partial, partial.open("wb") as file:
                writer.write(file, texts, embedded.stored.shape[1], embedded.stored.blocks())
        return embedded


def _require_room(out: Path, needed: int) -> None:
    if needed > (free := shutil.disk_usage(out.parent).free):
        raise InputError(
            f"{out} needs about {human_bytes(needed)}, and its disk has {human_bytes(free)} free. "
            "Choose another place."
        )
