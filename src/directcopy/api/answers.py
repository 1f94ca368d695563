"""`cluster`, `duplicates` and `outliers`: what a collection says of itself, without labels."""

from typing import Unpack

from directcopy.answers import clusters, copies
from directcopy.answers import outliers as unusual
from directcopy.answers.clusters import Clusters
from directcopy.answers.copies import Duplicates
from directcopy.answers.outliers import Outliers
from directcopy.api.mapping import draw_map, for_map, for_sheet, without_map, write_table
from directcopy.api.work import Flags, PathLike, table_path, whole_number, working
from directcopy.data import Data
from directcopy.encoder.model import ModelLike
from directcopy.errors import InputError
from directcopy.reporting.sheet import write_group_sheet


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
    """Groups of like images.

    Args:
        groups: Their number. By default, the one at which they are best apart.
        sheet: A .png or .jpg file, with a row of typical images for each group.
        map: The groups of tiles over their whole images: a .png or .jpg to look at, or a .tif as data.
    """
    count = None if groups is None else whole_number("groups", groups, 1)
    seed, path = whole_number("seed", seed, 0), table_path(out)
    with working(model, device, strict, quiet, flags) as work:
        collection, mapped = for_map(work.open(data, path), map)
        collection, drawing = for_sheet(collection, sheet)
        clusters.require_enough(len(collection), count)
        embedded = work.embed(collection)
        result = clusters.find_clusters(embedded, count, seed)
        write_table(work, path, result.columns(), embedded.collection)
        if drawing and work.group.first:
            write_group_sheet(drawing, embedded.collection, result.members(), work.encoder.format)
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
    """Every group of copies, also resized, recompressed, cropped or mirrored ones. No image is changed.

    The one to keep shows all that the others do. Where several would serve, it has the most pixels, is
    no link, and has the largest file.
    """
    path = table_path(out)
    with working(model, device, strict, quiet, flags) as work:
        result = copies.find_duplicates(work.embed(work.open(data, path)), work.encoder.format)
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
    """How unusual every image is: among the others, or beside a set of `normal` ones.

    Args:
        masks: A folder, which gets a mask, a heat map and an overlay of where each image is unusual.
        patch: With `masks`, the side of the patches that are compared, in the images' pixels.
        map: The scores of tiles over their whole images: a .png or .jpg to look at, or a .tif as data.
    """
    path = table_path(out)
    if masks is not None:
        if normal is None:
            raise InputError("--masks shows where an image differs from good ones. Add --normal DATA.")
        if map is not None:
            raise InputError("--masks writes a heat map for each image. Leave --map out.")
        from directcopy.api.segment import for_pixels, locate_faults  # rasterio is slow to import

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
        result = unusual.ranked(embedded.paths, scores, threshold)
        write_table(work, path, result.columns(), embedded.collection)
        draw_map(work, mapped, embedded, scores, "how unusual")
        return result
