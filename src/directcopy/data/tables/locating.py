"""Finding the image that a table's row names."""

import os
import re
import stat
import unicodedata
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote

from directcopy.core import progress
from directcopy.core.errors import InputError
from directcopy.data.buckets import as_path, is_url, listing
from directcopy.data.checksums import current_paths, has_pixels, have_checksums, is_checksum
from directcopy.data.collection import Collection
from directcopy.data.decoding.files import IMAGE_SUFFIXES
from directcopy.data.items import Item, file_item, item_at, iter_items, parse_region, stamp, whole_files
from directcopy.data.sources.naming import split_of, split_of_file
from directcopy.data.sources.walk import walk

if TYPE_CHECKING:
    from directcopy.data.tables.parsing import Table

FRAME = Path("the DataFrame")  # stands for the file of a table that has none
_CHECKED_GUESSES = 20  # with the labelled rows, enough to tell whether a table's images were replaced
OpenData = Callable[[str], Collection]
Located = tuple[str, Item | os.stat_result | None]  # the path as results show it, and the image if it exists
_Place = Callable[[str], Located]

_WINDOWS = {byte: bytes([byte]).decode("cp1252", "ignore") or chr(byte) for byte in range(128, 160)}
_FROM_WINDOWS = {ord(character): byte for byte, character in _WINDOWS.items()}
_LABEL_STUDIO = re.compile(r".*/data/(upload/\d+/[0-9a-f]{8}-|local-files/\?d=)")
_ESCAPED = re.compile(r"\\u(dc[89a-f][0-9a-f])")  # how our tables hold a byte of a name that is not UTF-8


def repaired(text: str) -> str:
    """Undo Excel's reading of UTF-8 as Windows-1252, which makes `GrÃ¶ÃŸe` of `Größe`."""
    with suppress(UnicodeError):
        return text if text.isascii() else text.translate(_FROM_WINDOWS).encode("latin-1").decode()
    return text


def spellings(written: str) -> list[str]:
    """Return the names that a path in a table may stand for, the likeliest first."""
    slashed = written.replace("\\", "/").removeprefix("./")
    if written.isascii() and "\\udc" not in written:
        return list(dict.fromkeys((slashed, written)))
    forms = (unicodedata.normalize(form, slashed) for form in ("NFC", "NFD"))
    unescaped = _ESCAPED.sub(lambda byte: chr(int(byte[1], 16)), written).removeprefix("./")
    raw = slashed.encode(errors="replace")  # for a locale that is not UTF-8, and a name that is garbled
    garbled = raw.decode("latin-1").translate(_WINDOWS)
    return list(dict.fromkeys((slashed, written, *forms, unescaped, os.fsdecode(raw), garbled)))


def locate(folder: Path, written: str) -> Located:
    for form in spellings(written):
        with suppress(FileNotFoundError if is_url(folder) else OSError, KeyError, ValueError):
            if stat.S_ISREG((status := _status(folder / form)).st_mode):
                return Path(form).as_posix().removeprefix(f"{folder.as_posix()}/"), status
    return written, None


def _status(file: Path) -> Any:
    """Return a file's status. In a bucket, one listing answers for a whole folder."""
    listed = is_url(file) and not str(file).startswith("http")
    return listing(str(file.parent), 1)[file.name] if listed else file.stat()


def _find_by_name(file: Path, paths: Sequence[str], beside: Collection | None) -> list[Located]:
    """Find the images of paths that do not say which data they lie within."""
    near, within = _in_folder(file.parent), _in_data(beside)
    places = [within, near] if file == FRAME else [near, within]
    located = [_first(file, places, path) for path in paths]
    borrowed = [
        path for path, image in located if isinstance(image, Item) and not _first(file, [near], path)[1]
    ]
    if beside and borrowed and file != FRAME:
        progress.warn(
            f"{progress.counted(len(borrowed), 'path')} in {file.name} name no file beside it, so they are "
            f"taken for the images of those names in {beside.source}."
        )
    if any(image for _, image in located):
        return located
    for above in file.absolute().parents[1:4] if file != FRAME and not is_url(file) else ():
        if any(locate(above, path)[1] for path in paths[:: 1 + len(paths) // 50]):
            progress.note(f"The paths in {file.name} are read from {above}.")
            return [locate(file.parent, os.path.relpath(above / path, file.parent)) for path in paths]
    ends = [unquote(_LABEL_STUDIO.sub("", path)) if _LABEL_STUDIO.match(path) else path for path in paths]
    below: Sequence[str] = []
    with suppress(InputError):
        below = [] if file == FRAME and beside else walk(file.parent.absolute())[0]
    for names, place in ((below, near), (beside and (beside.uncut or beside).paths, within)):
        if example := next(filter(None, whole := _ending_in(file, names or [], ends)), ""):
            progress.note(f"The names in {file.name} are taken for images such as {example}.")
            return [place(path or end) for path, end in zip(whole, ends, strict=True)]
    return located


def _ending_in(file: Path, paths: Sequence[str], ends: Sequence[str]) -> list[str]:
    """Return, for each of `ends`, the image whose path ends so, with or without its suffix, or ""."""
    by_end: dict[str, list[str]] = {}
    for path in paths:
        parts = path.split("/") if path.lower().endswith(IMAGE_SUFFIXES) else []
        for end in ("/".join(parts[at:]) for at in range(len(parts))):
            for key in (end, end.rpartition(".")[0]):
                by_end.setdefault(key, []).append(path)
    chosen = []
    for end in ends:
        matches = next(filter(None, map(by_end.get, spellings(end))), [""])
        likeliest = [path for path in matches if split_of_file(path) == split_of(file.stem)] or matches
        if len(likeliest) > 1:
            raise InputError(
                f"{end} in {file} could be {likeliest[0]} or {likeliest[1]}. Give its path instead."
            )
        chosen.append(likeliest[0])
    return chosen


def _find_within(
    file: Path, origin: str, paths: list[str], sums: list[str], open_data: OpenData, beside: Collection | None
) -> tuple[Collection, list[Located]]:
    """Return the data `origin`, wherever it is now, and the images that have the paths in it."""

    def existing(written: str) -> list[Path]:
        places = (file.parent / form for form in spellings(written))
        return [place for place in places if (is_url(place) or os.path.exists(place)) and place != file][:1]  # noqa: PTH110

    def look_in(data: Collection) -> list[Located]:
        places = [_in_data(data)]
        return [_first(file, places, path) for path in paths]

    refusal = InputError(
        f"{file} lists images in {origin}, which is not there now. Put their new place in its "
        "found_in column."
    )
    for place in [origin] if is_url(origin) else existing(origin):
        try:
            return (data := open_data(str(place))), look_in(data)
        except InputError as error:  # such as a folder from which all images were moved
            refusal = error
    moved = []
    for place in existing(Path(spellings(origin)[0]).name):
        with suppress(InputError):
            moved.append(open_data(str(place)))
    summed = [row for row, cell in enumerate(sums) if cell]
    for data in [*moved, *([beside] if beside else [])]:
        located = look_in(data)
        now = current_paths(data, [located[row][0] for row in summed], [sums[row] for row in summed])
        if 2 * sum(map(bool, now)) > len(now):
            progress.note(f"The images that {file.name} lists in {origin} are now in {data.source}.")
            return data, located
        if data in moved and not summed and all(image for _, image in located):
            progress.warn(
                f"{origin} is gone, so {file.name} is taken to mean the images of the same names in "
                f"{data.source}. If those are other images, every label is wrong: put the right place in "
                "its found_in column."
            )
            return data, located
    raise refusal


def _follow(
    file: Path,
    located: list[Located],
    sums: list[str],
    pixels: list[tuple[str, str]],
    places: Sequence[Collection],
) -> tuple[list[Located], dict[int, Path]]:
    """Replace each image that lacks its row's checksum by the one in `places` that has it, or else by None.

    An image whose file was only saved anew stays, by its pixel checksum and tile in `pixels`. Also returns
    the data in which each moved image was found, by its row.
    """
    named = {
        row: image if isinstance(image, Item) else file_item(file.parent / path)
        for row, (path, image) in enumerate(located)
        if image and sums[row]
    }
    source = places[0].source if places else file
    agree = have_checksums(list(named.values()), [sums[row] for row in named], source)
    saved_anew = cache(has_pixels)  # many marks lie on one image
    kept = {
        row for row, same in zip(named, agree, strict=True) if same or saved_anew(named[row], *pixels[row])
    }
    summed = [row for row, cell in enumerate(sums) if cell]
    followed, moved_to = [*located], dict[int, Path]()
    for data in places:
        if not (lost := set(summed) - kept - moved_to.keys()):
            break
        now = current_paths(data, [located[row][0] for row in summed], [sums[row] for row in summed])
        place = _in_data(data)
        for row, path in zip(summed, now, strict=True):
            if path and row in lost:
                followed[row], moved_to[row] = _first(file, [place], path), data.source
    if moved := {located[row][0]: followed[row][0] for row in moved_to}:
        progress.note(
            f"Of the images in {file.name}, {len(moved):,} had been moved or renamed, and were found by "
            f"their checksums: {min(moved)} is now {moved[min(moved)]}."
        )
    # If most names have passed to other pictures, a row with no checksum cannot be trusted either.
    kept_names, still_named = ({located[row][0] for row in rows} for rows in (kept, named))
    unsummed = [row for row, cell in enumerate(sums) if not cell and 2 * len(kept_names) < len(still_named)]
    replaced = [row for row in named if row not in kept and row not in moved_to]
    for row in (*replaced, *unsummed):
        followed[row] = located[row][0], None
    if changed := sorted({located[row][0] for row in replaced} - kept_names):
        progress.warn(
            f"{progress.counted(len(changed), 'image')} in {file.name}, such as {changed[0]}, changed after "
            "the table was written, so their rows are left out. Label them again or, if they are the same "
            "pictures saved anew, empty the checksum column."
        )
    return followed, moved_to


def _in_folder(folder: Path) -> _Place:
    def place(written: str) -> Located:
        if not is_url(written) or written.startswith("http"):  # a table never sends us to a web site
            return locate(folder, written)
        status = locate((url := as_path(written)).parent, url.name)[1]
        return written, status and item_at(whole_files([written], stamp(status)), 0)  # type: ignore[arg-type]

    return place


def _in_data(data: Collection | None) -> _Place:
    wholes = [whole for whole in (data and data.uncut, data) if whole]
    items = {
        path: item
        for images in wholes
        for path, item in zip(images.paths, iter_items(images.items), strict=True)
    }
    for path, item in list(items.items()):
        if item.region and item.region.box:
            items.setdefault(parse_region(path)[0], item.whole)
    return lambda written: next(((s, items[s]) for s in spellings(written) if s in items), (written, None))


def _first(file: Path, places: Sequence[_Place], written: str) -> Located:
    """Find a path's image, or the file of which it is a part, in the first place that has it."""
    for place in places:
        if (located := place(written))[1]:
            return located
    whole, region = parse_region(written)
    if region:
        path, image = _first(file, places, whole)
        if image and not isinstance(image, Item):
            image = file_item(file.parent / path)
        if image:
            return region.name(path), image.whole._replace(region=region)
    return os.fsdecode(spellings(written)[0].encode(errors="replace")).replace("\0", ""), None


def locate_rows(
    table: "Table", column: int, names: list[str], open_data: OpenData | None, beside: Collection | None
) -> tuple[list[Located], list[str]]:
    """Return each row's image, and the data that it lies within. `names` holds the rows' labels.

    A row with a checksum gets the image that has it, under whatever name, and never another.
    """
    paths, origins = table.cells(column), table.cells("foundin" if open_data else None)
    pixels = list(zip(table.keywords("pixelchecksum"), table.cells("tile"), strict=True))
    rows_of = zip(table.keywords("checksum"), names, table.keywords("chosen"), strict=True)
    sums = [
        cell if is_checksum(cell) and (name or chosen != "guess" or row < _CHECKED_GUESSES) else ""
        for row, (cell, name, chosen) in enumerate(rows_of)
    ]
    located, sources = list[Located]([("", None)] * len(paths)), [""] * len(paths)
    for origin in dict.fromkeys(origins):
        rows = [row for row, cell in enumerate(origins) if cell == origin]
        written, stored, data = [paths[row] for row in rows], [sums[row] for row in rows], None
        if origin and open_data:
            data, images = _find_within(table.file, origin, written, stored, open_data, beside)
        else:
            images = _find_by_name(table.file, written, beside)
        places = [place for place in (data, beside) if place]
        images, moved_to = _follow(table.file, images, stored, [pixels[row] for row in rows], places)
        for at, (row, image) in enumerate(zip(rows, images, strict=True)):
            source = moved_to.get(at, data.source if data else None)
            located[row], sources[row] = image, source.as_posix() if source else ""
    return located, sources
