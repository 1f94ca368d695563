"""From DATA to a file with one vector per image."""

import shutil
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

from directcopy.artifacts.run_folder import RunFolder
from directcopy.data import Pixels, load_pixels, open_collection
from directcopy.data.cache import human_bytes
from directcopy.embeddings.blocks import vector_blocks
from directcopy.embeddings.outputs import without_output
from directcopy.embeddings.writers import WRITERS, Texts
from directcopy.errors import InputError
from directcopy.files import replacing, require_writable
from directcopy.runtime.device import pick_device, tune_process


def embed(
    run: RunFolder, data: str | Path, out: Path, device_name: str = "auto", strict: bool = False
) -> dict[str, Any]:
    """Write the vectors of all of `data`'s splits to `out`, whole or not at all."""
    writer = WRITERS.get(out.suffix.lower())
    if writer is None:
        raise InputError(f"Cannot tell the format of {out}. End its name with one of {', '.join(WRITERS)}.")
    device = pick_device(device_name)
    tune_process(device)
    encoder = run.encoder().to(device)
    require_writable(out)
    collection = without_output(open_collection(data), out, writer.wrote)
    _require_space(out, len(collection) * encoder.dim * writer.bytes_per_value)

    pixels = load_pixels(collection, encoder.size, encoder.format, strict=strict)
    with (
        replacing(out) as partial,
        partial.open("wb") as file,
        closing(vector_blocks(encoder, pixels.images, np.arange(len(pixels)))) as blocks,
    ):
        writer.write(file, _texts(pixels), encoder.dim, blocks)
    return {"out": str(out), "images": len(pixels), "dim": encoder.dim, "skipped": len(pixels.skipped)}


def _require_space(out: Path, needed: int) -> None:
    free = shutil.disk_usage(out.parent).free
    if needed > free:
        raise InputError(
            f"{out} needs about {human_bytes(needed)}, and its disk has {human_bytes(free)} free. "
            "Choose another place."
        )


def _texts(pixels: Pixels) -> Texts:
    texts: Texts = {"path": pixels.paths}
    if (pixels.labels >= 0).any():
        names = (*pixels.classes, "")  # -1 is no label
        texts["label"] = [names[label] for label in pixels.labels.tolist()]
    if (pixels.splits != "").any():
        texts["split"] = pixels.splits.tolist()
    return texts
