"""Reading a manifest: a table that lists images, perhaps with their labels, splits and groups.

Paths are relative to the table. One that `pick` or `classify` wrote also says which data they lie within, so
it can name an archive's member or an array's row, and can be kept anywhere.

With no label column, columns of 0 and 1 are read as a class each, or else a lone further column whose values
repeat is the label, and a note says so. A label of -1 is none, unless the only other label is 1. Label
Studio's addresses are looked for in the folders below, like bare names. A listed file that is missing is
skipped. Two columns that could be the label, an unknown split, and one file with two labels are refused.
Tags may also be such columns, of which any number are 1, or have a row each.
"""

import ast
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from itertools import compress
from pathlib import Path

import numpy as np

from directcopy.core import progress
from directcopy.core.errors import InputError
from directcopy.core.shell import quote
from directcopy.data.boxes.objects import Edges
from directcopy.data.boxes.table import TableBoxes, box_columns, offer_boxes, read_numbers
from directcopy.data.buckets import is_url
from directcopy.data.collection import Collection, SourceRows
from directcopy.data.items import MISSING, Item, are_boxes, as_items, stamp, whole_files
from directcopy.data.sources.naming import split_named, split_of
from directcopy.data.tables import schema
from directcopy.data.tables.class_names import (
    NO_TAGS,
    TASK,
    UNSAID,
    join_tags,
    label_names,
    other_task,
    plain_names,
    split_tags,
)
from directcopy.data.tables.columns import TITLES, advice, column_key, find_columns, spare_columns
from directcopy.data.tables.locating import Located, OpenData, locate_rows, spellings
from directcopy.data.tables.parsing import Table, read_table
from directcopy.data.tables.respelling import respelt

_ROLES = ("path", "label", "split", "group")
_BY_A_PERSON = ("first", "later", "audit", "corrected", "accepted")  # in the column `chosen`
_LIKE_GROUPS = re.compile(r"(patient|subject|slide|video|case|lesion|scene)(id)?")
_UNTICKED = re.compile(r"|0|-1|false|f|no|n|falsch|nein|faux|non|fals[oa]|onwaar|ложь", re.IGNORECASE)
_BETWEEN_QUOTES = re.compile(r"""(?<=['"])\s+(?=['"])""")
_START_BYTES = 1 << 16


def offer(file: Path, columns: Mapping[str, str]) -> str | None:
    """Return what to say of a table that lies among images, if it seems to hold their labels."""
    with progress.only_tasks():
        table = read_table(file, columns, _START_BYTES)
        if not table.keys[1:] or (file.suffix == ".txt" and table.header.line and not table.files_in(0)):
            return None
        at: dict[str, int] = {}
        with suppress(InputError):
            at = _find_roles(table)
            if box_columns(table) and not table.is_ours:
                return "holds boxes, which are not read from a folder. To use them, name that file."
            if any(_labels(table, at)):
                return "holds labels, which are not read from a folder. To use them, name that file."
    if "label" in at or {"foundin", "score"} & set(table.keys):  # a result, or still to be filled in
        return None
    return f"is not read. If it holds labels, name that file. {advice(table, at)}"


def read_manifest(
    table: Table, open_data: OpenData | None = None, beside: Collection | None = None
) -> SourceRows:
    """Return a table's images. Paths that name no file next to the table are looked for in `beside`."""
    file, at = table.file, _find_roles(table)
    if blank := [row.line for row in table.rows if not row.cells[at["path"]]]:
        progress.warn(
            f"Left out {len(blank):,} of the lines of {file.name} for want of a path, as line {blank[0]}."
        )
    table = table._replace(rows=[row for row in table.rows if row.cells[at["path"]]])
    if not table.rows:
        raise InputError(f"{file} lists no images. Add a row for each image below the header.")
    if not (edges := box_columns(table)):
        offer_boxes(table)
    numbers, at = read_numbers(table, edges), at | edges
    names = _labels(table, at)
    ours = "chosen" in table.keys and not {"foundin", "path"}.isdisjoint(table.keys)
    notes = {key: table.keywords(key) for key in schema.NOTES if ours and column_key(key) in table.keys}
    _drop_guesses(table, names, notes)
    splits = plain_names(table.cells(at.get("split")))
    lines = {word: row.line for word, row in zip(splits[::-1], table.rows[::-1], strict=True)}
    split_for = {word: split_named(word, f"Line {line} of {file}") for word, line in lines.items()}
    splits = [split_for[word] for word in splits]
    if any(splits) and (count := splits.count("")):
        progress.warn(f"{count:,} rows of {file.name} have no split, so they are not trained on.")

    located, sources = locate_rows(table, at["path"], names, open_data, beside)
    notes |= {"found_in": sources} if any(sources) else {}
    if not any(image for _, image in located):
        raise InputError(
            f"None of the files that {file} lists was found, such as {file.parent / located[0][0]}. Give "
            f"paths that are absolute, or relative to the table's folder. {advice(table, at)}"
        )
    lost = [(path, name) for (path, image), name in zip(located, names, strict=True) if name and not image]
    names = [name if image else "" for (_, image), name in zip(located, names, strict=True)]
    if lost:
        gone = sorted({name for _, name in lost} - set(names))
        progress.warn(
            f"Left out {progress.counted(len(lost), 'label')} of {file.name} for want of the image, such "
            f"as {lost[0][0]}." + (f" No image is left of: {', '.join(gone[:5])}." if gone else "")
        )
    kept = _one_row_for_each_image(table, at["path"], located, sources, names, splits, numbers)

    def once(cells: list[str]) -> list[str]:
        return [cells[row] for row in kept]

    items = _items(file.parent.absolute(), [located[row] for row in kept])
    groups = once(plain_names([*map(schema.undefused, table.cells(at.get("group")))]))
    further = spare_columns(table, {"path": at["path"], **edges})
    columns = {table.header.cells[p]: once([*map(schema.undefused, table.cells(p))]) for p in further}
    paths = [located[row][0] for row in kept]
    kept_table = table._replace(rows=[table.rows[row] for row in kept])
    boxes = TableBoxes(kept_table, edges, paths, once(names), [numbers[row] for row in kept])
    return SourceRows(
        paths,
        items,
        once(names),
        once(splits),
        groups=groups,
        notes={key: once(cells) for key, cells in notes.items()},
        columns={title: cells for title, cells in columns.items() if column_key(title) not in _ROLES},
        objects=boxes.objects if edges or are_boxes(items).any() else None,
    )


def _find_roles(table: Table) -> dict[str, int]:
    """Find a manifest's columns. One called `set` or the like holds splits only if its cells name them."""
    if "split" in table.given:
        return find_columns(table, _ROLES)
    titles, passed_over = table.header.cells, []
    for place in (place for place, key in enumerate(table.keys) if key in TITLES["split"].split()):
        cells = set(plain_names(table.cells(place))) - {""}
        others = sorted(cell for cell in cells if not split_of(cell))
        if table.is_ours and others and len(others) < len(cells):
            progress.warn(
                f"In {table.file.name}, `{titles[place]}` gives no splits, as it holds {others[0]!r}."
            )
        names_no_split = len(others) == len(cells) and table.keys[place] != "split"
        if names_no_split or (table.is_ours and others):
            passed_over.append(place)
    return find_columns(table, _ROLES, ignored=passed_over)


def _one_row_for_each_image(
    table: Table,
    column: int,
    located: list[Located],
    sources: list[str],
    names: list[str],
    splits: list[str],
    boxes: list[Edges | None],
) -> list[int]:
    """Choose among the rows that name one image. Refuse two that disagree, unless one is only left over.

    Left over are the rows of a picture that once had the name, a guess, and the row of a vanished copy. The
    tags of further rows are added to `names` in the chosen one.
    """
    written, sums, chosen = table.cells(column), table.cells("checksum"), table.keywords("chosen")

    def is_left_over(row: int) -> bool:
        path, image = located[row]
        was_followed = bool(sums[row]) and path not in spellings(written[row])
        return not image or was_followed or (chosen[row] == "guess" and not names[row])

    folders = sorted(set(sources))
    best: dict[tuple[object, str], int] = {}
    for row, (path, _) in enumerate(located):
        # Two folders may each have a picture of this name. A typed row, with no folder, may mean either.
        image = path, boxes[row] if located[row][1] and "#x=" not in path else None
        key = image, sources[row] or next((s for s in folders if (image, s) in best), "")
        if (other := best.setdefault(key, row)) == row:
            continue
        if is_left_over(row) or is_left_over(other):
            best[key] = min(other, row, key=lambda r: (not located[r][1], not names[r], is_left_over(r)))
        elif TASK.get() == "tags" and splits[other] == splits[row]:
            both = names[other] and names[row] and join_tags(split_tags(f"{names[other]};{names[row]}"))
            names[other] = both or names[other] or names[row]
        elif (names[other], splits[other]) != (names[row], splits[row]):
            raise InputError(
                f"Lines {table.rows[other].line} and {table.rows[row].line} of {table.file} give {path} "
                f"different labels or splits. Keep one row per {'box' if boxes[row] else 'image'}."
                + " If each row is a tag, add --task tags."
                * (TASK.get() == UNSAID)
            )
    return list(best.values())


def _labels(table: Table, at: Mapping[str, int]) -> list[str]:
    name, titles, spare = table.file.name, table.header.cells, spare_columns(table, at)
    like = [place for place in spare if _LIKE_GROUPS.fullmatch(table.keys[place])]
    if like and "group" not in at:
        flag = quote(f"group={titles[like[0]]}")
        progress.note(f"To keep each group of {name} on one side of a drawn split, give --columns {flag}")
        spare.remove(like[0])
    task, typed = TASK.get(), [cell.lower() for cell in table.cells(at.get("label"))]
    may_tick = task == "tags" and "label" not in table.given and set(typed) - {NO_TAGS} == {""}
    if may_tick and (tags := _ticked_tags(table, spare)):
        return [cell or ticked for cell, ticked in zip(typed, tags, strict=True)]
    beyond = at.get("label", len(titles)) + 1
    if task == "tags" and titles[beyond : beyond + 1] == [""] and any(table.cells(beyond)):
        progress.warn(
            f"In {name}, the column after the labels has no title, and is not read. If it holds tags, join "
            "them to the others with ;"
        )
    if "label" in at or "label" in table.given or not spare:
        return _names(table.cells(at.get("label")))
    if task in ("tags", UNSAID):
        spare = [place for place in spare if table.keys[place] in ("tag", "tags")] or spare
    cells = {place: plain_names(table.cells(place)) for place in spare}
    ticks = [place for place in spare if set(cells[place]) <= {"", "0", "1", "True", "False"}]
    ticked = [[titles[p] for p in ticks if schema.is_true(cells[p][row])] for row in range(len(table.rows))]
    if ticks[1:] and (any(ticked) if ticks == spare else all(len(names) == 1 for names in ticked)):
        classes = ", ".join(titles[place] for place in ticks)
        progress.note(f"In {name}, each of these columns is a class: {classes:.400}.")
        return label_names(ticked)
    filled = (list(filter(None, table.cells(place))) for place in spare)
    like_classes = any(2 * len(set(cells)) <= len(cells) for cells in filled) or not table.header.line
    is_wanted = task in ("tags", "number") or (task == UNSAID and other_task(cells[spare[0]]))
    if (like_classes or is_wanted) and not spare[1:]:
        title = titles[spare[0]]
        progress.note(f"In {name}, the column {title} is read as the label. For none: --columns label=")
        return _names(table.cells(spare[0]))
    say = progress.warn if like_classes else progress.note
    say(f"{name} has no `label` column, so it gives no labels. {advice(table, at)}")
    return [""] * len(table.rows)


def _ticked_tags(table: Table, spare: list[int]) -> list[str] | None:
    """Read the columns of 0 and 1 as a tag each. A row that is blank in all of them has no label."""
    columns = {}
    for place in spare:
        title, cells = table.header.cells[place], table.cells(place)
        cells = ["" if cell in ("NA", "NaN", "nan") else re.sub(r"[.,]0+$", "", cell) for cell in cells]
        strays = {cell for cell in set(cells) if not (schema.is_true(cell) or _UNTICKED.fullmatch(cell))}
        if strays and 2 * sum(cell in strays for cell in cells) < sum(map(bool, cells)):
            progress.warn(
                f"In {table.file.name}, the column {title} is not read as a tag, since it holds "
                f"{min(strays)!r:.40}. If it is one, write only 0 and 1."
            )
        elif any(cells) and not strays:
            if {"0", "-1"} <= set(cells):
                raise InputError(
                    f"In {table.file}, the column {title} holds both 0 and -1. Write 1 where an image has "
                    "the tag and 0 where it has not, and leave its whole row blank if you are unsure."
                )
            columns[re.sub(" *[;|,] *", " ", title)] = cells
    if not columns or (len(columns) < len(spare) and {"tag", "tags"} & set(table.keys)):
        return None
    progress.note(f"In {table.file.name}, each of these columns is a tag: {', '.join(columns):.400}.")
    return [
        join_tags(compress(columns, map(schema.is_true, row))) if any(row) else ""
        for row in zip(*columns.values(), strict=True)
    ]


def _names(cells: list[str]) -> list[str]:
    # We write the classes -1 and - with a quote in front. Beside that, a typed one is the same class.
    quoted = {cell[1:]: cell for cell in {"'-1", "'-"} & set(cells)}
    values: list[object] = [quoted.get(cell, cell) for cell in cells]
    brackets = ("[]", "()", "{}") if TASK.get() == "tags" else ("[]",)
    for at, cell in enumerate(cells):
        if cell[:1] + cell[-1:] in brackets:  # as JSON and pandas write a list
            # An array, such as a list from Parquet, is written with no commas.
            is_of_numbers = TASK.get() == "tags" and re.fullmatch(r"\[[\d\s]+\]", cell)
            listed = str(cell[1:-1].split()) if is_of_numbers else _BETWEEN_QUOTES.sub(",", cell)
            with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                values[at] = [str(value) for value in ast.literal_eval(f"[{listed[1:-1]}]")]
    return [*map(schema.undefused, label_names(values))]


def _drop_guesses(table: Table, names: list[str], notes: dict[str, list[str]]) -> None:
    """Blank the names that `classify` only guessed, and that no person has changed or confirmed."""
    keys, chosen = set(table.keys), notes.get("chosen", [""] * len(names))
    given = [schema.is_true(cell) for cell in table.cells("given")]
    guesses, seem_guessed = [*names], [False] * len(names)
    if comparable := "guess" in keys and bool(keys & {"given", "chosen", "foundin"}):
        with progress.only_tasks():
            guesses = _names(table.cells("guess"))
        guesses = respelt(table, names, guesses)
        seem_guessed = list(map(bool, guesses))
        for row, how in enumerate(chosen):  # an audit's answer that now agrees with the guess is not blind
            if how == "audit" and guesses[row] and guesses[row] == names[row]:
                chosen[row] = "accepted"
    elif "given" in keys and keys & {"confidence", "lookslike", "foundin"}:
        seem_guessed = [not is_given for is_given in given]
    rows = zip(seem_guessed, chosen, strict=True)
    doubted = [how == "guess" or (seems and how not in _BY_A_PERSON) for seems, how in rows]
    dropped = 0
    for row in np.flatnonzero(doubted).tolist():
        if names[row] and (given[row] or names[row] != guesses[row]):
            chosen[row] = "accepted" if comparable and names[row] == guesses[row] else "corrected"
        else:
            dropped, names[row], chosen[row] = dropped + bool(names[row]), "", "guess"
    notes |= {"chosen": chosen} if any(doubted) else {}
    left_out = (
        f"Left out {progress.counted(dropped, 'label')} of {table.file.name} that `classify` only guessed."
    )
    if dropped and comparable:
        progress.note(f"{left_out} A guess counts once you change it, or set `given` to true.")
    elif dropped:
        progress.warn(f"{left_out} A row that you have corrected counts once you set its `given` to true.")


def _items(folder: Path, located: list[Located]) -> np.ndarray:
    stamps = (MISSING if image is None or isinstance(image, Item) else stamp(image) for _, image in located)
    files = [str(folder / path) for path, _ in located]
    for row, (_, image) in enumerate(located):
        if image is None and (is_url(folder) or os.path.exists(files[row])):  # noqa: PTH110
            files[row] += " as it was"  # so that no other picture of its name is read in its place
    items = whole_files(files, [number for numbers in stamps for number in numbers])
    borrowed = {row: image for row, (_, image) in enumerate(located) if isinstance(image, Item)}
    items[list(borrowed)] = as_items(list(borrowed.values()))
    return items
