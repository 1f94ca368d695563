"""`load`, `embed` and `similar`."""

import shutil
from pathlib import Path
from typing import Unpack

from directcopy.core import progress
from directcopy.core.config.choices import Precision
from directcopy.core.errors import InputError
from directcopy.core.files import PathLike, replacing, require_writable, user_path
from directcopy.data import Data
from directcopy.data.cache import human_bytes
from directcopy.data.overwriting import require_no_labels, without_output
from directcopy.data.tables.writing import WRITERS, Texts, Writer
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
    with open_context(model, device, strict, quiet, flags) as context:
        if not (path and writer):
            return context.embed(context.open(data))
        require_writable(path)
        collection = without_output(context.open(data), path, writer.wrote)
        _require_place(
            path,
            writer,
            len(collection) * (context.model.dim * writer.bytes_per_value + thumbnails * _THUMBNAIL_BYTES),
        )
        found = context.embed(collection)
        texts: Texts = {"path": found.paths, "label": found.labels, "split": found.splits}
        texts = {name: column for name, column in texts.items() if any(column)}
        if thumbnails:
            texts["image"] = Thumbnails(found.collection, context.spec.format)
            with progress.task("Laying out a map", 1):
                texts["x"], texts["y"] = places(found.stored).T.copy()
        if context.group.first:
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
