"""The function `segment`, and how it and `outliers --masks` open their images."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Unpack

import numpy as np

from directcopy.core import progress
from directcopy.core.errors import InputError
from directcopy.core.files import PathLike, user_path
from directcopy.core.outputs import Outputs
from directcopy.data import Collection, Data
from directcopy.data.raster import Raster, Rasters
from directcopy.data.sampling import sampled
from directcopy.data.tables.parsing import is_table
from directcopy.encoder.head_file import claim_head, kind_of, load_head, save_head
from directcopy.encoder.model import ModelLike
from directcopy.tasks.context import Context, Flags, open_context
from directcopy.tasks.drawing.overlays import Overlay
from directcopy.tasks.segment import fitting
from directcopy.tasks.segment.clicks import read_clicks
from directcopy.tasks.segment.comparing import compare, matched
from directcopy.tasks.segment.folder import Blocks, MaskFolder, area_columns
from directcopy.tasks.segment.grid import Grid, checked_patch
from directcopy.tasks.segment.marks import Marks
from directcopy.tasks.segment.masks import Segmentation
from directcopy.tasks.segment.matching import (
    match,
    require_unclipped,
)
from directcopy.tasks.segment.painted import masks_in, read_masks
from directcopy.tasks.segment.patches import SOFTNESS, Patches, Window, frozen_encoder, with_format
from directcopy.tasks.segment.result_folder import fingerprint, open_folder
from directcopy.tasks.segment.segmenter import Segmenter, palette_for
from directcopy.tasks.segment.space import Points


def segment(
    model: ModelLike,
    data: Data,
    marks: Any = None,
    out: PathLike | None = None,
    *,
    save: PathLike | None = None,
    patch: float | None = None,
    units: str | None = None,
    classes: str | Mapping[Any, str] | None = None,
    unpainted: int | str | None = None,
    overwrite: bool = False,
    device: str = "auto",
    strict: bool = False,
    quiet: bool = False,
    **flags: Unpack[Flags],
) -> Segmentation:
    """Give every pixel a class, learned from a few marked places or by a segmenter that was saved.

    Args:
        model: An encoder, or the file of a saved segmenter, which needs no marks, and learns any too.
        data: The images, of any size.
        marks: A table or DataFrame with the columns path, x, y and label, or a folder of painted masks.
        out: The folder that gets `masks/`, `overlays/`, `marked/`, `areas.csv` and `classes.txt`.
        save: A .safetensors file in which to keep the segmenter, with its encoder.
        patch: The side of a patch, in the images' pixels. By default it is chosen from the marks.
        units: What x and y count: "pixels", "fraction", "percent" or "calibrated".
        classes: The names of the values or colours in painted masks, such as {1: "soil", "2-9": "plant"}.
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
    saved = load_head(user_path(model), Segmenter) if is_segmenter else None  # type: ignore[arg-type]
    if marks is None and not saved:
        raise InputError(
            "The model knows no classes of pixels. Add --marks, or name a file that `segment --save` wrote."
        )
    if saved and patch not in (None, saved.patch) and (marks is None or saved.memory):
        raise InputError(f"{model} was fitted at --patch {saved.patch:g}. Leave that out, or fit another.")
    with (
        open_context(model, device, strict, quiet, for_pixels(flags), outputs) as context,
        open_folder(outputs, out) as folder,
    ):
        collection, given = context.open(data, measure=False), None
        values = dict(zip(saved.classes, saved.values, strict=True)) if saved else {}
        if marks is not None:
            collection, given = _read_marks(
                marks, collection, outputs, units, classes, unpainted, list(values)
            )
        marked = [image.raster for image in given.images] if given else []
        images, patches = open_patches(context, collection, flags, saved=saved, marked=marked)
        if given:
            given = given._replace(images=matched(given.images, patches, "The segmenter"))
            values = dict(zip(given.classes, given.values, strict=True))
            values = fitting.joined_classes(saved, given, model) if saved else values
        masks = MaskFolder(folder, images, {value: name for name, value in values.items()})
        if given:
            from directcopy.tasks.segment.marked_pictures import draw_marks  # matplotlib is slow to import

            draw_marks(given, palette_for(values, saved.colours if saved else {}), patches, folder)
        if saved:
            _compare(saved, patches, images, given)
        segmenter = _learn(saved, patches, images, given, values, patch) if given else saved
        assert segmenter
        if save_path:
            save_head(outputs, save_path, patches.encoder, segmenter)
        result = _write_masks(segmenter, patches, masks)
        images.warn_of_skipped()
        return result


def _learn(
    saved: Segmenter | None,
    patches: Patches,
    images: Rasters,
    marks: Marks,
    values: dict[str, int],
    patch: float | None,
) -> Segmenter:
    if saved:
        segmenter, settings = fitting.fit_further(saved, patches, images, marks, values, patch)
        if gone := [name for name in saved.classes if name not in values]:
            progress.warn(f"Every mark of {', '.join(gone):.200} now has another class, so it is gone.")
    else:
        segmenter, settings = fitting.fit(patches, images, marks, patch)
    progress.note(
        f"Learned {len(values)} classes from {progress.counted(len(marks.images), 'image')}"
        f"{' and the saved marks' if saved and saved.memory else ''}, at --patch {segmenter.patch:g}, with "
        f"{settings.blend:.0%} adapted features."
    )
    return segmenter


def _compare(saved: Segmenter, patches: Patches, images: Rasters, marks: Marks | None) -> None:
    def sample(patches: Patches, window: Window) -> Points:
        return fitting.sample_pixels(patches, saved.space, window)

    if saved.memory and saved.description:
        marked = [image.raster for image in marks.images] if marks else []
        advice = "Do not trust their masks. Add --marks for a few of them."
        compare(saved, saved.memory.pool, sample, patches, images, advice, marked)
    elif not marks:
        progress.note("This segmenter is too old to know its images' scale. Give it images like its own.")


def _write_masks(segmenter: Segmenter, patches: Patches, masks: MaskFolder) -> Segmentation:
    from directcopy.tasks.drawing.legend import draw_legend

    palette = segmenter.palette
    legend = draw_legend(segmenter.classes, list(palette.values()))

    def draw(raster: Raster) -> tuple[Blocks, Overlay, None]:
        return (
            segmenter.blocks(patches, Grid(raster, segmenter.patch)),
            Overlay(raster, palette, legend),
            None,
        )

    results = masks.fill(fingerprint(patches.encoder, segmenter), palette, draw)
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
        any(result.unlike for result in results),
        area_columns(results),
    )


def for_pixels(flags: Mapping[str, Any], results: str = "masks", scale: str = "--patch") -> dict[str, Any]:
    """Return the flags with which images are read whole, whatever a run remembers."""
    for name in ("tile", "overlap", "size", "resize"):
        if flags.get(name):
            raise InputError(
                f"--{name} does not apply to {results}, for which images of any size are read whole. "
                f"Leave it out. {scale} PIXELS sets the scale."
            )
    return {**flags, "tile": 0, "overlap": 0}


def open_patches(
    context: Context,
    data: Collection,
    flags: Mapping[str, Any],
    earlier: bool = False,
    saved: Any = None,
    marked: Sequence[Raster] = (),
) -> tuple[Rasters, Patches]:
    """Open the images and the encoder. The images are matched to a `saved` head, or to each other."""
    if context.group.size > 1:
        raise InputError("This runs in one process. Start it without torchrun.")
    precision = flags.get("precision") or (context.encoder.spec.precision if saved else None)
    encoder = frozen_encoder(context.model, precision)
    images = Rasters(data, encoder.format, context.strict)
    description = match(images, saved.description if saved else None, context.model.name, marked)
    if saved and not marked:  # marks may be there to teach it something brighter
        require_unclipped(images, encoder.format, context.model.name)
    if not saved:
        encoder = with_format(encoder, images.with_ranges(encoder.format))
    encoder.reading = replace(context.reading.of_all_files().remembered(), tile=0, overlap=0)
    patches = Patches(encoder, earlier)
    patches.description = description
    if not earlier:  # faults and objects may be as small as a pixel
        patches.softness = saved.softness if saved else SOFTNESS * bool(description.pixel_size)
    return images, patches


def _read_marks(
    marks: Any,
    data: Collection,
    outputs: Outputs,
    units: str | None,
    classes: Any,
    unpainted: Any,
    known: list[str],
) -> tuple[Collection, Marks]:
    """Return the data, less the painted masks that lie in it, and the marks."""
    path = None if hasattr(marks, "to_csv") else user_path(marks)
    if path and os.path.isdir(path):  # noqa: PTH112
        if units:
            raise InputError("--units is for a table of clicks, and not for painted masks. Leave it out.")
        outputs.reads(files := masks_in(path))
        painted = {file.resolve() for file in files}
        data, count = data.unsampled or data, data.reading.sample  # a mask's image need not be in the sample
        if not any(images := [Path(file).resolve() not in painted for file in data.items["file"]]):
            raise InputError(f"{path} holds the images themselves. Put the masks in a folder of their own.")
        data = data.select(np.array(images))
        with progress.only_tasks():
            sample = sampled(data, count)
        return sample, read_masks(path, data, unpainted, classes, known)
    if path and not (os.path.isfile(path) and is_table(path)):  # noqa: PTH113
        raise InputError(
            f"{marks} {'is no table' if os.path.exists(path) else 'does not exist'}. Give --marks a table "  # noqa: PTH110
            "with the columns path, x, y and label, or a folder of painted masks."
        )
    if classes is not None:
        raise InputError("--classes names the values of painted masks, and a table has labels. Leave it out.")
    return data, read_clicks(path or marks, data, units, known)
