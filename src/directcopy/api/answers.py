"""`cluster`, `duplicates` and `outliers`: what a collection says of itself, without labels."""

from typing import Unpack

from directcopy.answers import clusters, copies
from directcopy.answers import outliers as unusual
from directcopy.answers.clusters import Clusters
from directcopy.answers.copies import Duplicates
from directcopy.answers.outliers import Outliers
from directcopy.api.mapping import draw_map, for_map, for_sheet
from directcopy.api.work import Flags, PathLike, table_path, whole_number, working
from directcopy.data import Data
from directcopy.encoder.model import ModelLike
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
        map: A .png or .jpg file, in which to draw the groups of tiles over their whole images.
    """
    count = None if groups is None else whole_number("groups", groups, 1)
    seed, path = whole_number("seed", seed, 0), table_path(out)
    with working(model, device, strict, quiet, flags) as work:
        collection, mapped = for_map(work.open(data, path), map)
        collection, drawing = for_sheet(collection, sheet)
        clusters.require_enough(len(collection), count)
        embedded = work.embed(collection)
        result = clusters.find_clusters(embedded, count, seed)
        work.write(path, result.columns())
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
    map: PathLike | None = None,
    device: str = "auto",
    strict: bool = False,
    quiet: bool = False,
    **flags: Unpack[Flags],
) -> Outliers:
    """How unusual every image is: among the others, or beside a set of `normal` ones.

    Args:
        map: A .png or .jpg file, in which to draw the scores of tiles over their whole images.
    """
    path = table_path(out)
    with working(model, device, strict, quiet, flags) as work:
        collection, mapped = for_map(work.open(data, path), map)
        if normal is None:
            embedded = work.embed(collection)
            scores, threshold = unusual.among_themselves(embedded), None
        else:
            frozen = unusual.encoder_for_faults(work.model)
            good = unusual.distinct(work.embed(for_sheet(work.open_other(normal, path), mapped)[0], frozen))
            embedded = work.embed(collection, frozen)
            scores, threshold = unusual.beside_normal(embedded, good)
        result = unusual.ranked(embedded.paths, scores, threshold)
        work.write(path, result.columns())
        draw_map(work, mapped, embedded, scores, "how unusual")
        return result
