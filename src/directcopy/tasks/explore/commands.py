"""`cluster`, `duplicates` and `outliers`: what a collection says of itself, without labels."""

from dataclasses import replace
from typing import Unpack

from directcopy.core.errors import InputError
from directcopy.data import Data
from directcopy.encoder.model import ModelLike
from directcopy.tasks.context import Flags, PathLike, table_path, whole_number, working
from directcopy.tasks.drawing.maps import draw_map, for_map, for_sheet, tile_columns, without_map
from directcopy.tasks.drawing.sheet import write_group_sheet
from directcopy.tasks.explore import cluster as clusters
from directcopy.tasks.explore import outliers as unusual
from directcopy.tasks.explore.cluster import Clusters
from directcopy.tasks.explore.duplicates import groups as copies
from directcopy.tasks.explore.duplicates.groups import Duplicates
from directcopy.tasks.explore.outliers import Outliers


def cluster(
    model: ModelLike,
    data: Data,
    out: PathLike | None = None,
    *,
    groups: int | None = None,
    sheet: PathLike | None = None,
    map: PathLike | None = None,
    seed: int = 0,
    device: str = "auto",
    strict: bool = False,
    quiet: bool = False,
    **flags: Unpack[Flags],
) -> Clusters:
    """Sort the images into groups of like ones, without labels.

    Args:
        model, data: An encoder, and the images. See `help(directcopy)`.
        out: A table to write, .csv or .parquet.
        groups: How many groups to make. By default, the fewest that are about as well apart as any.
        sheet: A .png or .jpg file to draw, with a row of typical images for each group.
        map: A file that shows the tiles' groups over their whole images: .png or .jpg, or .tif as data.
        seed: Another number gives other random choices.
        device, strict, quiet, flags: See `help(directcopy)`.

    Returns:
        `Clusters`, with each image's group.

    Example:
        >>> clusters = directcopy.cluster("run", "photos/", groups=3, sheet="groups.png")
        >>> len(clusters.sizes)
        3
    """
    count = None if groups is None else whole_number("groups", groups, 1)
    seed, path = whole_number("seed", seed, 0), table_path(out)
    with working(model, device, strict, quiet, flags) as work:
        collection, mapped = for_map(work.open(data, path), map)
        collection, drawing = for_sheet(collection, sheet)
        clusters.require_enough(len(collection), count)
        embedded = work.embed(collection)
        result = clusters.find_clusters(embedded, count, seed)
        result = replace(result, _more_columns=tile_columns(result.paths, embedded.collection))
        work.write(path, result.columns())
        if drawing and work.group.first:
            write_group_sheet(drawing, embedded.collection, result.members(), work.spec.format)
        draw_map(work, mapped, embedded, result.groups, [f"group {at}" for at in range(len(result.sizes))])
        return result


def duplicates(
    model: ModelLike,
    data: Data,
    out: PathLike | None = None,
    *,
    device: str = "auto",
    strict: bool = False,
    quiet: bool = False,
    **flags: Unpack[Flags],
) -> Duplicates:
    """Find copies of images, also resized, recompressed, cropped or mirrored ones. No image is changed.

    In each group of copies, the one to keep shows all that the others do. Where several would serve, it has
    the most pixels, is no link, and has the largest file.

    Args:
        model, data: An encoder, and the images. See `help(directcopy)`.
        out: A table to write, .csv or .parquet.
        device, strict, quiet, flags: See `help(directcopy)`.

    Returns:
        `Duplicates`, with the groups of copies.

    Example:
        >>> copies = directcopy.duplicates("run", "photos/")
        >>> spare = [copy.path for group in copies.groups for copy in group if not copy.keep]
    """
    path = table_path(out)
    with working(model, device, strict, quiet, flags) as work:
        result = copies.find_duplicates(work.embed(work.open(data, path)), work.spec.format)
        work.write(path, result.columns())
        return result


def outliers(
    model: ModelLike,
    data: Data,
    out: PathLike | None = None,
    *,
    normal: Data = None,
    masks: PathLike | None = None,
    patch: float | None = None,
    map: PathLike | None = None,
    device: str = "auto",
    strict: bool = False,
    quiet: bool = False,
    **flags: Unpack[Flags],
) -> Outliers:
    """Score how unusual each image is, among the other images or beside good ones.

    Args:
        model, data: An encoder, and the images. See `help(directcopy)`.
        out: A table to write, .csv or .parquet.
        normal: Good images to compare with. They also set a threshold.
        masks: With `normal`, a folder that gets a mask, a heat map and an overlay for each image.
        patch: With `masks`, the side of the patches that are compared, in the images' pixels.
        map: A file that shows the tiles' scores over their whole images: .png or .jpg, or .tif as data.
        device, strict, quiet, flags: See `help(directcopy)`.

    Returns:
        `Outliers`, the most unusual image first.

    Example:
        >>> strangest = directcopy.outliers("run", "photos/").paths[:10]
        >>> not_forest = directcopy.outliers("run", "photos/", normal="labelled/Forest").unusual
    """
    path = table_path(out)
    if masks is not None:
        if normal is None:
            raise InputError("--masks shows where an image differs from good ones. Add --normal DATA.")
        if map is not None:
            raise InputError("--masks writes a heat map for each image. Leave --map out.")
        from directcopy.tasks.segment.segment import (
            for_pixels,  # rasterio is slow to import
            locate_faults,
        )

        with working(model, device, strict, quiet, for_pixels(flags)) as work:
            result = locate_faults(work, data, normal, path, masks, patch, flags)
            work.write(path, result.columns())
            return result
    if patch is not None:
        raise InputError("--patch sets the scale of masks. Add --masks FOLDER, or leave it out.")
    with working(model, device, strict, quiet, flags) as work:
        collection, mapped = for_map(work.open(data, path), map)
        if normal is None:
            embedded = work.embed(collection)
            scores, threshold = unusual.among_themselves(embedded), None
        else:
            frozen = unusual.encoder_for_faults(work.model)
            good = unusual.distinct(work.embed(without_map(work.open_other(normal, path), mapped), frozen))
            embedded = work.embed(collection, frozen)
            scores, threshold = unusual.beside_normal(embedded, good)
        result = unusual.ranked(
            embedded.paths, scores, threshold, tile_columns(embedded.paths, embedded.collection)
        )
        work.write(path, result.columns())
        draw_map(work, mapped, embedded, scores, "how unusual")
        return result
