"""The function `segment`, and how it and `outliers --masks` open their images."""

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, Unpack

import numpy as np

from directcopy.core import progress
from directcopy.core.errors import InputError
from directcopy.core.files import PathLike, user_path
from directcopy.core.outputs import Outputs
from directcopy.data import Collection, Data
from directcopy.data.preprocess import require_bands
from directcopy.data.raster import Raster, Rasters
from directcopy.data.tables.parsing import is_table
from directcopy.encoder.head_file import claim_head, kind_of, load_head, save_head
from directcopy.encoder.model import ModelLike
from directcopy.tasks.context import Context, Flags, open_context
from directcopy.tasks.drawing.overlays import Overlay
from directcopy.tasks.segment import fitting
from directcopy.tasks.segment.folder import Blocks, MaskFolder, area_columns, open_folder
from directcopy.tasks.segment.grid import Grid, checked_patch
from directcopy.tasks.segment.marks import Marks, read_clicks
from directcopy.tasks.segment.masks import Segmentation
from directcopy.tasks.segment.painted import masks_in, read_masks
from directcopy.tasks.segment.patches import Patches, frozen_encoder, with_format
from directcopy.tasks.segment.segmenter import Segmenter


def segment(
    model: ModelLike,
    data: Data,
    marks: Any = None,
    out: PathLike | None = None,
    *,
    save: PathLike | None = None,
    patch: float | None = None,
    unpainted: int | str | None = None,
    overwrite: bool = False,
    device: str = "auto",
    strict: bool = False,
    quiet: bool = False,
    **flags: Unpack[Flags],
) -> Segmentation:
    """Give every pixel a class, learned from a few marked places or by a segmenter that was saved.

    Args:
        model: An encoder, or the file of a saved segmenter, which needs no marks.
        data: The images, of any size.
        marks: A table or DataFrame with the columns path, x, y and label, or a folder of painted masks.
        out: The folder that gets `masks/`, `overlays/`, `areas.csv` and `classes.txt`.
        save: A .safetensors file in which to keep the segmenter, with its encoder.
        patch: The side of a patch, in the images' pixels. By default it is chosen from the marks.
        unpainted: The value of unpainted pixels in painted masks, or "none".
        overwrite, device, strict, quiet, flags: See `help(directcopy)`.

    Returns:
        A `Segmentation`, with the masks' paths and each class's area.

    Example:
        >>> result = directcopy.segment("facebook/dinov2-small", "slides/", marks="clicks.csv", out="masks")
        >>> result.pixels.shape == (len(result.paths), len(result.classes))
        True
    """
    if out is None:
        raise InputError('Name a folder for the masks, as in segment(model, data, marks, out="masks").')
    patch, outputs = checked_patch(patch), Outputs(overwrite, model, marks)
    save_path, is_segmenter = claim_head(outputs, save, Segmenter.kind), kind_of(model) == Segmenter.kind
    saved = load_head(user_path(model), Segmenter) if marks is None and is_segmenter else None  # type: ignore[arg-type]
    if marks is None and not saved:
        raise InputError(
            "The model knows no classes of pixels. Add --marks, or name a file that `segment --save` wrote."
        )
    if saved and patch not in (None, saved.patch):
        raise InputError(f"{model} was fitted at --patch {saved.patch:g}. Leave that out, or add --marks.")
    with (
        open_context(model, device, strict, quiet, for_pixels(flags), outputs) as context,
        open_folder(outputs, out) as folder,
    ):
        collection = context.open(data)
        if marks is not None:
            collection, given = _read_marks(marks, collection, unpainted, outputs)
        images, patches = open_patches(context, collection, flags, keep_format=bool(saved))
        source = saved or given
        masks = MaskFolder(folder, images, dict(zip(source.values, source.classes, strict=True)))
        if not (segmenter := saved):
            for image in given.images:
                require_bands(image.raster.name, image.raster.bands, patches.format)
            if is_segmenter:
                progress.warn(f"Only the encoder of {model} is used: the classes are learned anew.")
            segmenter, settings = fitting.fit(patches, images, given, patch)
            progress.note(
                f"Learned {len(given.classes)} classes from {progress.counted(len(given.images), 'image')}, "
                f"at --patch {segmenter.patch:g}, with {settings.blend:.0%} adapted features."
            )
        if save_path:
            save_head(outputs, save_path, patches.encoder, segmenter)
        result = _write_masks(segmenter, patches, masks)
        images.warn_of_skipped()
        return result


def _write_masks(segmenter: Segmenter, patches: Patches, masks: MaskFolder) -> Segmentation:
    from directcopy.tasks.drawing.legend import draw_legend  # matplotlib is slow to import

    palette = segmenter.palette
    legend = draw_legend(segmenter.classes, list(palette.values()))

    def draw(raster: Raster) -> tuple[Blocks, Overlay, None]:
        return (
            segmenter.blocks(patches, Grid(raster, segmenter.patch)),
            Overlay(raster, palette, legend),
            None,
        )

    results = masks.fill(segmenter.fingerprint(patches.encoder), palette, draw)
    return Segmentation(
        masks.folder.path,
        segmenter.classes,
        segmenter.values,
        segmenter.patch,
        [result.path for result in results],
        [result.files[0] for result in results],
        np.array([result.pixels for result in results]),
        np.array([result.areas for result in results]),
        [result.unit for result in results],
        area_columns(results),
    )


def for_pixels(flags: Mapping[str, Any]) -> dict[str, Any]:
    """Return the flags with which images are read whole, whatever a run remembers."""
    for name in ("tile", "overlap", "size", "resize"):
        if flags.get(name):
            raise InputError(
                f"--{name} does not apply to masks, for which images of any size are read whole. Leave it "
                "out. --patch PIXELS sets the scale."
            )
    return {**flags, "tile": 0, "overlap": 0}


def open_patches(
    context: Context,
    data: Collection,
    flags: Mapping[str, Any],
    earlier: bool = False,
    keep_format: bool = False,
) -> tuple[Rasters, Patches]:
    """Open the images and the encoder. Unless it is to `keep_format`, it takes the range of deep images."""
    if context.group.size > 1:
        raise InputError("Masks are made in one process. Start this without torchrun.")
    precision = flags.get("precision") or (context.encoder.spec.precision if keep_format else None)
    encoder = frozen_encoder(context.model, precision)
    images = Rasters(data, encoder.format, context.strict)
    if not keep_format:
        encoder = with_format(encoder, images.with_ranges(encoder.format))
    encoder.reading = replace(context.reading.of_all_files().remembered(), tile=0, overlap=0)
    return images, Patches(encoder, earlier)


def _read_marks(
    marks: Any, data: Collection, unpainted: int | str | None, outputs: Outputs
) -> tuple[Collection, Marks]:
    """Return the data, less the painted masks that lie in it, and the marks."""
    if hasattr(marks, "to_csv"):
        return data, read_clicks(marks, data)
    if os.path.isdir(path := user_path(marks)):  # noqa: PTH112
        outputs.reads(files := masks_in(path))
        painted = {file.resolve() for file in files}
        if not any(images := [Path(file) not in painted for file in data.items["file"]]):
            raise InputError(f"{path} holds the images themselves. Put the masks in a folder of their own.")
        data = data.select(np.array(images))
        return data, read_masks(path, data, unpainted)
    if not (os.path.isfile(path) and is_table(path)):  # noqa: PTH113
        raise InputError(
            f"{marks} {'is no table' if os.path.exists(path) else 'does not exist'}. Give --marks a table "  # noqa: PTH110
            "with the columns path, x, y and label, or a folder of painted masks."
        )
    return data, read_clicks(path, data)
