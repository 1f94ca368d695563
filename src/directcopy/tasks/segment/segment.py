"""`segment`, and `outliers --masks`: the commands that answer for every pixel."""

import os
from collections.abc import Mapping
from typing import Any, Unpack

import numpy as np

from directcopy.core import progress
from directcopy.core.errors import InputError
from directcopy.core.files import PathLike, user_path
from directcopy.data import Collection, Data
from directcopy.data.preprocess import require_bands
from directcopy.data.raster import Rasters
from directcopy.data.sources.table import is_table
from directcopy.encoder.model import ModelLike
from directcopy.tasks.context import Context, Flags, open_context
from directcopy.tasks.drawing.mask_files import ResultFolder
from directcopy.tasks.segment import fitting, masks
from directcopy.tasks.segment.grid import checked_patch
from directcopy.tasks.segment.marks import Marks, read_table
from directcopy.tasks.segment.masks import Segmentation
from directcopy.tasks.segment.painted import masks_in, read_masks
from directcopy.tasks.segment.patches import Patches, frozen_encoder, with_format
from directcopy.tasks.segment.segmenter import is_segmenter, load_segmenter, segmenter_path


def segment(
    model: ModelLike,
    data: Data,
    marks: Any = None,
    out: PathLike | None = None,
    *,
    save: PathLike | None = None,
    patch: float | None = None,
    unpainted: int | str | None = None,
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
        device, strict, quiet, flags: See `help(directcopy)`.

    Returns:
        A `Segmentation`, with the masks' paths and each class's area.

    Example:
        >>> result = directcopy.segment("facebook/dinov2-small", "slides/", marks="clicks.csv", out="masks")
        >>> result.pixels.shape == (len(result.paths), len(result.classes))
        True
    """
    if out is None:
        raise InputError('Name a folder for the masks, as in segment(model, data, marks, out="masks").')
    patch, kept = checked_patch(patch), None if save is None else segmenter_path(save)
    saved = load_segmenter(user_path(model)) if marks is None and is_segmenter(model) else None  # type: ignore[arg-type]
    if marks is None and not saved:
        raise InputError(
            "The model knows no classes of pixels. Add --marks, or name a file that `segment --save` wrote."
        )
    if saved and patch not in (None, saved.patch):
        raise InputError(f"{model} was fitted at --patch {saved.patch:g}. Leave that out, or add --marks.")
    with open_context(model, device, strict, quiet, for_pixels(flags)) as context:
        context, folder = in_one_process(context), ResultFolder(user_path(out))
        collection = folder.without_results(context.open(data))
        if marks is not None:
            collection, given = _read_marks(marks, collection, unpainted)
        images, patches = open_patches(context, collection, flags, keep_format=bool(saved))
        files = masks.files_for(images, folder)
        if not (segmenter := saved):
            for each in given.images:
                require_bands(each.raster.name, each.raster.bands, patches.format)
            if is_segmenter(model):
                progress.warn(
                    f"Only the encoder of {model} is used: the classes are learned from these marks."
                )
            segmenter, settings = fitting.fit(patches, images, given, patch)
            progress.note(
                f"Learned {len(given.classes)} classes from {progress.counted(len(given.images), 'image')}, "
                f"at --patch {segmenter.patch:g}, with {settings.blend:.0%} adapted features."
            )
        if kept:
            segmenter.save(kept, patches.encoder)
        from directcopy.tasks.drawing.legend import draw_legend  # matplotlib is slow to import

        names = draw_legend(segmenter.classes, list(masks.palette_of(segmenter).values()))
        result = masks.write_masks(segmenter, patches, images, folder, files, names)
        images.warn_of_skipped()
        return result


def for_pixels(flags: Mapping[str, Any]) -> dict[str, Any]:
    """Images are read in windows, at their own proportions, whatever a run remembers."""
    for name in ("tile", "overlap", "size", "resize"):
        if flags.get(name):
            raise InputError(
                f"--{name} does not apply to masks, for which images of any size are read whole. Leave it "
                "out. --patch PIXELS sets the scale."
            )
    return {**flags, "tile": 0}


def in_one_process(context: Context) -> Context:
    if context.group.size > 1:
        raise InputError("Masks are made in one process. Start this without torchrun.")
    return context


def open_patches(
    context: Context,
    data: Collection,
    flags: Mapping[str, Any],
    earlier: bool = False,
    keep_format: bool = False,
) -> tuple[Rasters, Patches]:
    """Unless it is to `keep_format`, a model with no range for deep pixels takes that of the data."""
    precision = flags.get("precision") or (context.encoder.spec.precision if keep_format else None)
    encoder = frozen_encoder(context.model, precision)
    images = Rasters(data, encoder.format, context.strict)
    if not keep_format:
        encoder = with_format(encoder, images.with_ranges(encoder.format))
    encoder.reading = context.reading.of_all_files().remembered()
    return images, Patches(encoder, earlier)


def _read_marks(marks: Any, data: Collection, unpainted: int | str | None) -> tuple[Collection, Marks]:
    """Also the data, less the painted masks that lie in it."""
    if hasattr(marks, "to_csv"):
        return data, read_table(marks, data)
    if os.path.isdir(path := user_path(marks)):  # noqa: PTH112
        painted = {str(file.resolve()) for file in masks_in(path)}
        if not (images := [file not in painted for file in data.items["file"]]).count(True):
            raise InputError(f"{path} holds the images themselves. Put the masks in a folder of their own.")
        data = data.select(np.array(images))
        return data, read_masks(path, data, unpainted)
    if not (os.path.isfile(path) and is_table(path)):  # noqa: PTH113
        raise InputError(
            f"{marks} {'is no table' if os.path.exists(path) else 'does not exist'}. Give --marks a table "  # noqa: PTH110
            "with the columns path, x, y and label, or a folder of painted masks."
        )
    return data, read_table(path, data)
