"""`cluster`, `duplicates` and `outliers`: what a collection says of itself, without labels."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple, Unpack

import numpy as np

from directcopy import progress
from directcopy.analysis import duplicates as copies
from directcopy.analysis.arrays import blocks
from directcopy.analysis.groups import find_groups
from directcopy.analysis.neighbours import nearest_others
from directcopy.analysis.outliers import FEWEST, against_normal, outlier_scores
from directcopy.api.mapping import draw_map, for_map
from directcopy.api.work import Flags, PathLike, Work, table_path, whole_number, working
from directcopy.data import Collection, Data, PixelFormat, decoding
from directcopy.data.items import hash64, item_at
from directcopy.data.preprocess import prepare_batch
from directcopy.embedding.embeddings import Embeddings
from directcopy.embedding.overwriting import without_output
from directcopy.encoder.encoder import Encoder, with_adapter
from directcopy.encoder.model import ModelLike
from directcopy.errors import InputError
from directcopy.files import user_path
from directcopy.reporting import sheet as sheets
from directcopy.sizes import brief

_MANY_VERSIONS = 8


@dataclass(frozen=True)
class Clusters:
    """`paths` and `groups` have an entry for each image. Groups count from 0, the largest first."""

    paths: list[str] = field(repr=False)
    groups: np.ndarray = field(repr=False)
    sizes: list[int]
    typical: list[list[str]] = field(repr=False)  # a few paths for each group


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
    seed, path, drawing = (
        whole_number("seed", seed, 0),
        table_path(out),
        None if sheet is None else user_path(sheet),
    )

    def require_enough(images: int) -> None:
        if count and count > images:
            raise InputError(
                f"Cannot make {count:,} groups of {progress.counted(images, 'different image')}. Give "
                "fewer --groups."
            )

    with working(model, device, strict, quiet, flags) as work:
        collection, mapped = for_map(work.open(data, path), map)
        if drawing:
            sheets.require_usable(drawing)
            collection = without_output(collection, drawing, sheets.is_sheet)
        require_enough(len(collection))
        embedded = work.embed(collection)
        require_enough(len(np.unique(embedded.digests)))
        with progress.task("Grouping", 1):
            found = find_groups(embedded.stored, count, seed)
        members, paths = found.members(), list(embedded.paths)
        work.write(
            path,
            {"path": paths, "group": found.of_image, "typicality": found.typicality.astype(float).round(4)},
        )
        if drawing and work.group.first:
            cells: list[sheets.Cell | None] = []
            for number, rows in enumerate(members[: sheets.MOST_ROWS]):
                titles = [
                    f"Group {number}: {progress.counted(len(rows), 'image')}",
                    *[""] * (sheets.COLUMNS - 1),
                ]
                cells += [
                    sheets.Cell(item_at(embedded.collection.items, row), title, paths[row])
                    for row, title in zip(rows, titles, strict=False)
                ]
                cells += [None] * (-len(cells) % sheets.COLUMNS)
            sheets.write_sheet(drawing, cells, work.encoder.format)
        typical = [[paths[row] for row in rows[: sheets.COLUMNS]] for rows in members]
        draw_map(work, mapped, embedded, found.of_image, [f"group {at}" for at in range(len(members))])
        return Clusters(paths, found.of_image, [len(rows) for rows in members], typical)


class Copy(NamedTuple):
    path: str
    keep: bool
    width: int
    height: int
    bytes: int
    cropped: bool  # whether it shows only part of another


@dataclass(frozen=True)
class Duplicates:
    groups: list[list[Copy]]  # the largest first; in each, the one to keep comes first
    images: int  # that were searched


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

    The one to keep is no link and no crop, and has the most pixels, and then the largest file.
    """
    path = table_path(out)
    with working(model, device, strict, quiet, flags) as work:
        embedded = work.embed(work.open(data, path))
        with progress.task("Comparing images", 1):
            similar = nearest_others(embedded.stored, copies.NEIGHBOURS)
            look = looking_at(embedded.collection, work.encoder.format)
            found = copies.find_copies(embedded.sketches, _identities(embedded), similar, look)
        groups = [_ranked(rows, embedded, found.cropped) for rows in found.groups]
        if (
            chained := sum(
                len(set(embedded.digests[rows].tolist())) >= _MANY_VERSIONS for rows in found.groups
            )
        ) > 1:
            progress.warn(
                f"{chained:,} groups hold {_MANY_VERSIONS} or more versions of a picture. If these are "
                "parts that "
                "are made to look alike, such groups are of different parts, and no copies."
            )
        listed = [each for group in groups for each in group]
        numbers = np.repeat(np.arange(len(groups)), np.array(list(map(len, groups)), int))
        facts = {
            name: np.array([getattr(each, name) for each in listed], kind)
            for name, kind in Copy.__annotations__.items()
            if name != "path"
        }
        work.write(path, {"path": [each.path for each in listed], "group": numbers, **facts})
        return Duplicates(groups, len(embedded))


def _identities(embedded: Embeddings) -> np.ndarray:
    """Different images all look blank to an encoder, if they lie outside its range. Their bytes decide."""
    identities = embedded.digests.copy()
    for rows, sketches in blocks(embedded.sketches):
        for row in rows.start + np.flatnonzero(np.ptp(sketches.numpy(), axis=(2, 3)).max(1) == 0):
            identities[row] = hash64(decoding.content_hash(item_at(embedded.collection.items, row)))
    return identities


def _ranked(rows: list[int], embedded: Embeddings, cropped: np.ndarray) -> list[Copy]:
    def copy(row: int) -> Copy:
        (width, height), length = embedded.sizes[row].tolist(), int(embedded.collection.items["length"][row])
        return Copy(embedded.paths[row], False, width, height, length, bool(cropped[row]))

    def rank(row: int) -> tuple[bool, bool, int, int]:
        each, file = copy(row), embedded.collection.items["file"][row]
        return Path(file).is_symlink(), each.cropped, -each.width * each.height, -each.bytes

    best, *others = map(copy, sorted(rows, key=rank))
    return [best._replace(keep=True), *others]


def looking_at(collection: Collection, format: PixelFormat) -> copies.Look:
    def look(rows: np.ndarray) -> np.ndarray:
        some = collection.items[rows], [collection.paths[row] for row in rows]
        found = prepare_batch(copies.LOOK_SIDE, replace(format, resize="squash"), some)
        grey = np.zeros((len(rows), copies.LOOK_SIDE, copies.LOOK_SIDE), np.float32)
        grey[found.readable] = found.images.mean(3, np.float32)
        return grey

    return look


@dataclass(frozen=True)
class Outliers:
    """The most unusual first. A score is a distance, as a multiple of the typical image's."""

    paths: list[str] = field(repr=False)
    scores: np.ndarray = field(repr=False)
    threshold: float | None  # given normal images: 95% of those score less

    @property
    def unusual(self) -> list[str]:
        """The images that score above the threshold."""
        return [] if self.threshold is None else self.paths[: int((self.scores > self.threshold).sum())]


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
    path, threshold = table_path(out), None
    with working(model, device, strict, quiet, flags) as work:
        collection, mapped = for_map(work.open(data, path), map)
        if normal is None:
            embedded = _enough(work, collection)
            # One image stands for its copies. Otherwise ten blank frames would vouch for one another.
            _, first, copy_of = np.unique(embedded.digests, return_index=True, return_inverse=True)
            scores = outlier_scores(embedded.stored.select(first))[copy_of]
        else:
            frozen = _for_faults(work)
            good = _enough(work, work.open_other(normal, path), frozen)
            good, embedded = (
                good.select(np.unique(good.digests, return_index=True)[1]),
                work.embed(collection, frozen),
            )
            scores, threshold = against_normal(embedded.stored, embedded.digests, good.stored, good.digests)
        order = np.argsort(-scores, kind="stable")
        found = Outliers(
            [embedded.paths[row] for row in order], scores[order].astype(float).round(4), threshold
        )
        marks = {} if threshold is None else {"unusual": found.scores > threshold}
        work.write(path, {"path": found.paths, "score": found.scores, **marks})
        draw_map(work, mapped, embedded, scores, "how unusual")
        return found


def _for_faults(work: Work) -> Encoder:
    """An adapted encoder keeps what is typical, at a small size. A fault is rare, and often a fine detail."""
    if not (work.encoder.adapter and work.encoder.load_start):
        return with_adapter(work.encoder, None)
    start = work.model.start()
    progress.note(
        f"Faults can be fine details, so this uses the run's frozen start, at {brief(start.size)} pixels."
    )
    return start


def _enough(work: Work, collection: Collection, encoder: Encoder | None = None) -> Embeddings:
    embedded = work.embed(collection, encoder)
    if (count := len(np.unique(embedded.digests))) < FEWEST:
        raise InputError(
            f"{collection.source} has {progress.counted(count, 'different image')}, too few to say what is "
            f"usual. Give {FEWEST} or more."
        )
    return embedded
