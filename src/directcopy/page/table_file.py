"""A table that is written from a record, and that people may edit too.

The title of its last column names the version of the record that it shows. When someone saves the table, it
is compared with that version, and only the differences become an entry of the log. So a spreadsheet that has
been open for hours undoes none of the work that was done on the page meanwhile. If that column was
removed, the version that the table resembles most stands in.
"""

import hashlib
import re
import time
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Any

from directcopy.core import progress
from directcopy.core.errors import InputError
from directcopy.core.files import replacing
from directcopy.data.items import stamp
from directcopy.data.labels import join_tags
from directcopy.data.tables.class_names import checked_names, label_names
from directcopy.data.tables.columns import column_key
from directcopy.data.tables.locating import spellings
from directcopy.data.tables.parsing import Table, read_table
from directcopy.data.tables.schema import defused, undefused
from directcopy.page.catalog import Catalog, short_hash
from directcopy.page.draft import Draft
from directcopy.page.record import NOUNS, Entry, Record, joined_ids

Row = dict[str, str]  # cells by title, without the blank ones
Sheet = dict[str, list[Row]]  # the rows of each item
IMAGE = ""  # no column has this title, so a row keeps its image's id under it

SETTLE_SECONDS = 0.1  # an editor may still be writing a file that is younger
_VERSION = re.compile(r"version_[0-9a-f]{12}")
_SOMETIMES_OURS = {"drawn_from", "position", "confirmed", "tile", "value"}
_MOST_EXAMPLES = 5


class Revision:
    """One save of a table, while its differences are being put in a draft."""

    def __init__(self, draft: Draft, base: Record, titles: list[str], cells: Iterable[str]) -> None:
        self.draft, self.titles = draft, titles
        self.counts, self.examples, self.unusable = Counter[str](), list[str](), dict[str, None]()
        self._known = draft.by_name | {details["name"]: key for key, details in base.live_classes().items()}
        self._folded = {name.casefold(): class_id for name, class_id in self._known.items() if name[1:]}
        self.has_tags = draft.record.task == "tags"
        with progress.only_tasks():
            parts = {part for cell in set(cells) for part in self._parts(cell)}
            names = {part: undefused(label_names([part])[0]) for part in parts}
            checked = checked_names([*names.values(), *draft.by_name])
        self._names = dict(zip(names, checked, strict=False))

    def known_class(self, cell: str) -> str | None:
        """Return the class or tags that a cell named when the table was written, or that it names now."""
        ids = [self._known_part(part) for part in self._parts(cell)]
        return joined_ids(filter(None, ids)) if all(ids) else None

    def retagged(self, item: Any, before: str, after: str) -> dict[str, str]:
        """Return `class_of` the cell `after`. Of tags, only those that a person added or removed count."""
        if not (self.has_tags and item and item["class"] and after and self.known_class(before)):
            return self.class_of(after)
        old, new = (
            {self._known_part(part) or part: part for part in self._parts(c)} for c in (before, after)
        )
        added = self.class_of(join_tags(undefused(new[key]) for key in new.keys() - old.keys()))
        if not added["class"]:
            return self.class_of(after)
        return {
            "class": self.draft.retagged(item["class"], added["class"], ";".join(old.keys() - new.keys()))
        }

    def _parts(self, cell: str) -> list[str]:
        """Return a cell for each of its tags, or else the cell itself."""
        if not (self.has_tags and cell.strip(";|, ")):
            return [cell]
        return [defused("label", tag) for tag in self.draft.record.names_in(undefused(cell))]

    def _known_part(self, cell: str) -> str | None:
        for name in (undefused(cell), self._names.get(cell, "")):
            if class_id := self._known.get(name) or self._folded.get(name.casefold()):
                return class_id
        return None

    def class_of(self, cell: str, value: int | None = None, most: int | None = None) -> dict[str, str]:
        """Return the `class` of an item with this label, making it if it is new, or else the `typed` text."""
        live, parts = self.draft.by_name, self._parts(cell)
        new = [self._names.get(part, "") for part in parts if not self._known_part(part)]
        if all(
            name.strip(";|, " * self.has_tags) and (name in live or most is None or len(live) < most)
            for name in new
        ):
            ids = [live.get(name) or self.draft.add_class(name, value=value) for name in new]
            known = filter(None, map(self._known_part, parts))
            return {"class": self.draft.usable_class(joined_ids([*ids, *known]))}
        if cell:
            self.unusable[cell] = None
        return {"class": "", "typed": cell} if cell else {"class": ""}

    def tell(self, path: str, before: Any, after: Any) -> None:
        """Count one item's change for the report."""
        if before != after:
            self.counts["added" if not before else "changed" if after else "removed"] += 1
            if len(self.examples) < _MOST_EXAMPLES:
                self.examples.append(f"{path}: {self._shown(before)} → {self._shown(after)}")

    def _shown(self, item: Any) -> str:
        if item and item["class"]:
            return self.draft.label_of(item["class"])
        return item.get("typed") or item.get("mark", "not sure") if item else "none"


class TableFile(ABC):
    titles: Sequence[str]  # of our own columns
    required: Sequence[str]

    def __init__(self, path: Path, record: Record, catalog: Callable[[], Catalog]) -> None:
        self.path, self.record, self._catalog = path, record, catalog
        self.noun = NOUNS[record.kind]
        self.problem = ""  # why the file cannot be read or written just now
        self._read_stamp: tuple[int, int, int] | None = None  # of the file as it was last read or written
        self._written_revision: int | None = None
        self._unreadable: tuple[int, int, int] | None = None
        self._rendered: dict[str, tuple[frozenset[str], str]] = {}  # each item's filled titles, and its lines
        self._rendered_revision, self._rendered_titles = 0, list[str]()

    def sheet(self, record: Record) -> Sheet:
        return {key: rows for key in _keys(record) if (rows := self.rows(record, key))}

    @abstractmethod
    def rows(self, record: Record, key: str) -> list[Row]:
        """Return the rows that show one item of `record`."""

    @abstractmethod
    def keyed(self, rows: list[tuple[int, Row]]) -> Sheet:
        """Sort rows, each with its line, by their items. Raise `InputError` for one that cannot be right."""

    @abstractmethod
    def take(self, revision: Revision, key: str, before: list[Row], after: list[Row]) -> None:
        """Put in the draft what a person did to one item's rows."""

    def read(self, commit: Callable[[Draft], None], report: bool = True) -> None:
        """Take in any edit of the file. One that cannot be read is left as it is, and `problem` says why."""
        try:
            if (now := self._stamp()) in (None, self._read_stamp, self._unreadable):
                return
            if 0 <= time.time() - now[1] / 1e9 < SETTLE_SECONDS:
                time.sleep(SETTLE_SECONDS)
            try:
                is_current = self.path.read_bytes() == self._content()
                draft = None if is_current else self._edits(report)
            except InputError:
                self._unreadable = now
                raise
            if self._stamp() != now:
                return
            if draft:
                commit(draft)
                if told := draft.get("reports", draft.id):
                    progress.note(told["text"])
            self._read_stamp, self.problem = now, ""
            self._written_revision = self.record.revision if is_current else None
        except (InputError, OSError) as error:
            self.problem = f"{self.path.name} was edited, and cannot be taken in. {error}"

    def write(self) -> None:
        """Bring the file up to date, unless it holds an edit that has not been taken in."""
        try:
            now = self._stamp()
            if now not in (None, self._read_stamp) or (
                now and self._written_revision == self.record.revision
            ):
                return
            if not now and not self.record.entries:
                return
            with replacing(self.path) as partial:
                partial.write_bytes(self._content())
                if self._stamp() != now:
                    raise OSError("Another program is saving it.")
                written = partial.stat().st_mtime_ns
            if self._read_stamp and not now:
                progress.warn(f"{self.path.name} was moved or deleted, so it has been written again.")
            after = self.path.stat()
            self._read_stamp = stamp(after) if after.st_mtime_ns == written else None
            self._written_revision, self.problem = self.record.revision, ""
        except OSError as error:
            advice = " Close it in your spreadsheet." if isinstance(error, PermissionError) else ""
            self.problem = f"Your work is saved, but {self.path.name} is out of date. {error}{advice}"

    def _stamp(self) -> tuple[int, int, int] | None:
        with suppress(FileNotFoundError):
            return stamp(self.path.stat())
        return None

    def _content(self) -> bytes:
        """Return the file's bytes. Only the rows that have changed since the last call are made anew."""
        record, since = self.record, self._rendered_revision
        if (
            not since
            or record.changed_since(since, "classes")
            or (record.kind != "labels" and record.changed_since(since, "places"))
        ):
            self._rendered.clear()
        for section in ("items", "notes", "places") if self._rendered else ():
            for key in record.changed_since(since, section):
                self._rendered.pop(key, None)
        keys, self._rendered_revision = _keys(record), record.revision
        new = {key: self.rows(record, key) for key in keys if key not in self._rendered}
        filled = {key: frozenset(chain.from_iterable(rows)) for key, rows in new.items()}
        used = set().union(*{*filled.values(), *(titles for titles, _ in self._rendered.values())}) - {IMAGE}
        ours = [title for title in self.titles if title in used or title in self.required]
        titles = list(dict.fromkeys([*ours, *dict(record.present("columns")), *sorted(used)]))
        if titles != self._rendered_titles and self._rendered:
            self._rendered.clear()
            return self._content()
        self._rendered_titles, shared = titles, dict[frozenset[str], frozenset[str]]()
        for key, rows in new.items():
            lines = "".join(_line([*(_cell(row, title) for title in titles), ""]) for row in rows)
            self._rendered[key] = shared.setdefault(filled[key], filled[key]), lines
        header = _line([*titles, _version(record.entries[-1] if record.entries else None)])
        text = header + "".join([self._rendered[key][1] for key in keys])
        # Without the mark at its start, Excel reads UTF-8 in a local code page.
        return text.encode("ascii" if text.isascii() else "utf-8-sig", "backslashreplace")

    def _edits(self, report: bool) -> Draft | None:
        """Return a draft of what a person changed in the file, or None if that is nothing."""
        table = read_table(self.path)
        versions = list(filter(_VERSION.fullmatch, table.header.cells))
        base = self._base(version := versions[0] if len(versions) == 1 else "")
        before, is_dated = self.sheet(base), base is not self.record
        # A person may give a column of their own a title that we use only at times, or did not use before.
        if is_dated:
            theirs = _SOMETIMES_OURS.difference(*chain.from_iterable(before.values()))
        else:
            is_recent = any(cell.startswith("d") for cell in table.cells("checksum"))
            theirs = set() if is_recent else _SOMETIMES_OURS - {"drawn_from", "tile"}
        titles, rows = self._parse(table, theirs)
        if not is_dated and (end := self._likeliest_revision(rows, before)) < self.record.revision:
            base = Record(self.record.kind, self.record.entries[:end])
            version, before = _version(base.entries[-1]), self.sheet(base)
        titles_before = [title for title, _ in base.present("columns")]
        for save in (entry["sheet"] for entry in self.record.entries if "sheet" in entry):
            if save["version"] == version:  # a spreadsheet stays open after it is saved
                before = {key: rows for key, rows in (before | save["rows"]).items() if rows}
                titles_before = save["titles"]
        draft = Draft(self.record)
        self._identify([row for _, row in rows], before, is_dated, draft)
        after = self.keyed(rows)
        # A table that does not say what it started from cannot say what was removed from it.
        keys = [key for key in (before | after if is_dated else after) if before.get(key) != after.get(key)]
        own = [title for title in titles if title not in self.titles]
        removed = [title for title in titles_before if title not in own] if is_dated else []
        added = [title for title in own if title not in titles_before]
        revision = Revision(draft, base, [*titles, *removed], (row.get("label", "") for _, row in rows))
        draft.changes["columns"] |= dict.fromkeys(removed) | dict.fromkeys(added, True)
        if not report and self.record.kind == "labels":  # in a new log, keys go by the alphabet
            for cell in sorted({row.get("label", "") for _, row in rows}, key=undefused):
                revision.class_of(cell)
        for key in keys:
            self.take(revision, key, before.get(key, []), after.get(key, []))
        if not (keys or added or removed):
            return None
        if base is not self.record:
            draft.facts["sheet"] = {
                "version": version,
                "titles": own,
                "rows": {k: after.get(k) for k in keys},
            }
        if report and (told := self._report(revision)):
            draft.set("reports", draft.id, told)
        return draft

    def _parse(self, table: Table, theirs: set[str]) -> tuple[list[str], list[tuple[int, Row]]]:
        """Return a table's titles, and its rows with their lines. Titles among `theirs` are changed."""
        spelling = {column_key(title): title for title in self.titles}
        versions = list(filter(_VERSION.fullmatch, table.header.cells))
        titles: dict[int, str] = {}
        for place, title in enumerate(table.header.cells):
            if any(row.cells[place] for row in table.rows) or (title and title not in versions):
                if title in self.titles or spelling.get(column_key(title)) not in table.header.cells:
                    title = spelling.get(column_key(title), title)
                if title in theirs and title in self.titles:
                    title = f"my {title}"
                while not title or title in (*titles.values(), *versions):  # its cells must not be lost
                    title = f"{'column' if title in ('', *versions) else title} {place + 1}"
                titles[place] = title
        if missing := [title for title in self.required if title not in titles.values()]:
            raise InputError(
                f"{self.path} lacks the column `{missing[0]}`. Put it back, or move the file: it is then "
                "written anew."
            )
        rows = [(line, {t: cells[at] for at, t in titles.items() if cells[at]}) for line, cells in table.rows]
        for line, row in rows:
            if "path" not in row:
                raise InputError(f"Line {line} of {self.path} has no path. Give it one, or remove the line.")
        return list(titles.values()), rows

    def _base(self, version: str) -> Record:
        """Return the record as it was at a version. If that is unknown, the present record stands in."""
        entries = self.record.entries
        ends = [end for end, entry in enumerate([None, *entries]) if _version(entry) == version]
        return Record(self.record.kind, entries[: ends[0]]) if ends else self.record

    def _likeliest_revision(self, rows: list[tuple[int, Row]], present: Sheet) -> int:
        """Return the revision from which a table with no version differs least, so that it undoes no work.

        An earlier one must explain most of the table, and more than one row better than the present one does.
        """
        rows, draft = [(line, dict(row)) for line, row in rows], Draft(self.record)
        self._identify([row for _, row in rows], present, False, draft)
        cells = {key: item_rows[-1].get("label", "") for key, item_rows in self.keyed(rows).items()}
        record, differing = Record(self.record.kind), {key for key in cells if cells[key]}
        counts: list[int] = []
        for entry in self.record.entries:
            record.apply(entry)
            items = record.sections["items"]
            for key in items if "classes" in entry["changes"] else record.changed_since(len(counts), "items"):
                cell, row = label_cell(record, items[key]) if items[key] else "", draft.present_image(key)
                if items[key] or row == key:  # and otherwise its label has moved on to `row`
                    (differing.discard if is_same_label(cell, cells.get(row, "")) else differing.add)(row)
            counts.append(len(differing))
        if not counts or (least := min(counts)) + 1 >= counts[-1] or 2 * least + 1 >= len(cells):
            return record.revision
        if differing & cells.keys():
            progress.warn(
                f"{self.path.name} has lost its column `version_…`, and seems to be older than your latest "
                f"work. So only those of its {self.noun}s count that differ from the ones you had then."
            )
        return len(counts) - counts[::-1].index(least)

    def _identify(self, rows: list[Row], before: Sheet, is_dated: bool, draft: Draft) -> None:
        """Give each row its image's id. A row that we wrote means the image that it was written for."""
        written: dict[str, dict[tuple[str, str], set[str]]] = {}  # by path, then by image and checksum
        for row in (row for item_rows in before.values() for row in item_rows):
            identity = row[IMAGE], row.get("checksum", "")
            written.setdefault(row["path"], {}).setdefault(identity, set()).add(_hint(row))
        has_checksums, unknown = any("checksum" in row for row in rows), []
        used: set[tuple[str, str]] = set()
        for row in rows:
            path = next((form for form in spellings(row["path"]) if form in written), "")
            choices = [
                (_hint(row) not in hints, "stroke" not in row and (path, image) in used, -at, image)
                for at, ((image, checksum), hints) in enumerate(written.get(path, {}).items())
                if checksum == row.get("checksum", "") or not has_checksums
            ]
            if choices:
                row["path"], row[IMAGE] = path, min(choices)[-1]
                used.add((path, row[IMAGE]))
            else:
                unknown.append(row)
        # A row that was copied and given another path means that path, whatever checksum came with it.
        copied = {row.get("checksum") for row in rows if IMAGE in row} if is_dated else set()
        asked = [{**row, "checksum": ""} if row.get("checksum") in copied else row for row in unknown]
        found = self._catalog().find(asked, self.path.parent) if asked else []
        for row, question, image in zip(unknown, asked, found, strict=True):
            path, checksum, tile = (
                spellings(row["path"])[0],
                question.get("checksum", ""),
                row.get("tile", ""),
            )
            row[IMAGE] = image or short_hash(ascii([path, checksum, tile]))
            if not image and not draft.get("places", row[IMAGE]):
                copy = [path, row.get("found_in", ""), ""]
                pixels = row.get("pixel_checksum", "") if checksum else ""
                place = {"checksum": checksum, "tile": tile, "pixels": pixels, "copies": [copy]}
                draft.set("places", row[IMAGE], place)

    def _report(self, revision: Revision) -> dict[str, Any] | None:
        counts = revision.counts
        parts = [
            f"{how} {progress.counted(counts[how], self.noun)}"
            for how in ("changed", "added", "removed")
            if counts[how]
        ]
        if counts["notes"] or revision.draft.changes["columns"]:
            parts.append("changed your own columns")
        if not parts:
            return None
        text = f"An edit of {self.path.name} {', '.join(parts[:-1])}{' and ' * (len(parts) > 1)}{parts[-1]}."
        if revision.unusable:
            text += (
                f" “{next(iter(revision.unusable)):.100}” cannot be a class, so it stays in the table unused."
            )
        return {
            "text": progress.legible(text),
            "examples": [progress.legible(e[:300]) for e in revision.examples],
        }


def label_cell(record: Record, item: dict[str, Any]) -> str:
    return item.get("typed") or item.get("mark") or defused("label", record.class_name(item))


def is_same_label(before: str, after: str) -> bool:
    """A spreadsheet saves `007` as `7` and `true` as `TRUE`, although nobody touched the cell."""
    before, after = undefused(before), undefused(after)
    with suppress(ValueError):
        return before == after or (float(before) == float(after) and len(after) < len(before))
    return before == after or (before.lower() in ("true", "false") and before.upper() == after)


def _keys(record: Record) -> Iterable[str]:
    return record.sections["items"] | record.sections["notes"]


def _cell(row: Row, title: str) -> str:
    """Our own cells are made harmless to a spreadsheet. A person's own columns stay as they typed them."""
    cell = row.get(title, "")
    return defused(title, cell) if title in ("path", "found_in", "group") else cell


def _line(cells: list[str]) -> str:
    """Every cell is quoted, so that a spreadsheet which expects another separator splits none."""
    return '"' + '","'.join([cell.replace('"', '""') for cell in cells]) + '"\n'


def _hint(row: Row) -> str:
    return row.get("stroke") or row.get("label", "")


def _version(entry: Entry | None) -> str:
    return "version_" + (hashlib.sha256(entry["id"].encode()).hexdigest()[:12] if entry else "0" * 12)
