"""`labels.csv`: a row for each labelled image, and for each exact copy of it."""

from collections.abc import Collection
from contextlib import suppress
from typing import Any

from directcopy.core import progress
from directcopy.core.errors import InputError
from directcopy.data.labels import AUDIT, CORRECTED, GUESS, Label, relabelled
from directcopy.data.tables.schema import LABEL_TABLE, undefused
from directcopy.page.catalog import Place
from directcopy.page.edits import item_label, label_item
from directcopy.page.record import Record, joined_ids, split_ids
from directcopy.page.table_file import IMAGE, Revision, Row, Sheet, TableFile, is_same_label, label_cell

OTHER_LABEL = "other label"  # the column that keeps a copy's label if a later copy's replaced it
_ORIGIN = [field for field in Label._fields[1:] if field in LABEL_TABLE]


class LabelsFile(TableFile):
    titles, required = LABEL_TABLE, ("path", "label")

    def rows(self, record: Record, key: str) -> list[Row]:
        """An image that has lost its label keeps its row while a person's own columns say anything."""
        item, notes = record.sections["items"].get(key), record.sections["notes"].get(key)
        if not (item or notes):
            return []
        place = record.sections["places"][key]
        notes = _notes_by_path(notes, _paths_of(place)) if notes else {}
        known = {
            IMAGE: key,
            "checksum": place["checksum"],
            "pixel_checksum": place.get("pixels", ""),
            "tile": place["tile"],
            **(_cells(record, item) if item else {}),
        }
        rows = (
            {"path": path, "found_in": found_in, "group": group, **known, **notes.get(path, {})}
            for path, found_in, group in place["copies"]
        )
        return [{title: cell for title, cell in row.items() if cell} for row in rows]

    def keyed(self, rows: list[tuple[int, Row]]) -> Sheet:
        sheet = Sheet()
        for line, row in rows:
            if row.get("chosen") == GUESS:
                raise InputError(
                    f"Line {line} of {self.path} is a guess. Move that table, and give it as --labels."
                )
            sheet.setdefault(row[IMAGE], []).append(row)
        return sheet

    def take(self, revision: Revision, key: str, before: list[Row], after: list[Row]) -> None:
        draft, image = revision.draft, revision.draft.present_image(key)
        item, notes = draft.get("items", image), draft.get("notes", image)
        new_item, new_notes = item, notes

        def noted(path: str, cells: Row) -> dict[str, Row] | None:
            paths = self._paths(revision, image)
            path = _moves([other["path"] for other in after], paths).get(path, path)
            return _with_cells(_notes_by_path(new_notes or {}, paths), path, cells)

        if not after and (not item or self._has_label(revision, item, before[-1].get("label", ""))):
            new_item = new_notes = None  # but a label that the page has changed since then stays
        unmatched, own = list(before), [title for title in revision.titles if title not in self.titles]
        given: dict[str, str] = {}  # the labels that were typed, by the path of each copy
        for row in after:
            earlier = next((other for other in unmatched if other["path"] == row["path"]), {})
            if earlier:
                unmatched.remove(earlier)
            cell, latest = row.get("label", ""), next(reversed(given.values()), None)
            if earlier or not latest or cell not in ("", latest) or row.get("chosen") == AUDIT:
                new_item = _revised(revision, new_item, earlier, row)
            if cell and not is_same_label(earlier.get("label", ""), cell):
                given.pop(row["path"], None)
                given[row["path"]] = cell
            if cells := {title: row.get(title, "") for title in own if row.get(title) != earlier.get(title)}:
                new_notes = noted(row["path"], cells)
        for path, cell in given.items():
            if cell.casefold() != [*given.values()][-1].casefold():
                new_notes = noted(path, {OTHER_LABEL: cell})
                if not draft.changes["columns"].get(OTHER_LABEL):
                    progress.warn(
                        f"{self.path.name} gives different labels to exact copies, such as {path}. The last "
                        f"one counts for all, and the others are kept in the column `{OTHER_LABEL}`."
                    )
                draft.set("columns", OTHER_LABEL, True)
        if new_item != item:
            draft.set("items", image, new_item)
            revision.tell((after or before)[0]["path"], item, new_item)
        if new_notes != notes:
            draft.set("notes", image, new_notes)
            revision.counts["notes"] += 1

    def _paths(self, revision: Revision, image: str) -> list[str]:
        catalog = self._catalog()
        place = catalog.place(image) if image in catalog.numbers else revision.draft.get("places", image)
        return _paths_of(place) if place else []

    @staticmethod
    def _has_label(revision: Revision, item: dict[str, Any], cell: str) -> bool:
        if ids := revision.known_class(cell):
            draft, now = revision.draft, map(revision.draft.merged_into, split_ids(ids))
            live = (class_id for class_id in now if not draft.get("classes", class_id)["deleted"])
            return bool(joined_ids(live) == item["class"])
        return not item["class"]


def _cells(record: Record, item: dict[str, Any]) -> Row:
    origin = {
        field: "true" if item[field] is True else str(item[field]) for field in _ORIGIN if field in item
    }
    return {"label": label_cell(record, item), **origin}


def _origin(row: Row) -> dict[str, Any]:
    """Return what a row says of how its label was given, each field in the type that `Label` has."""
    origin = {field: Label._field_defaults[field] for field in _ORIGIN}
    for field in origin.keys() & row.keys():
        if isinstance(origin[field], bool):
            origin[field] = row[field].lower() not in ("0", "false", "no")
        elif isinstance(origin[field], int):
            with suppress(ValueError, OverflowError):
                origin[field] = min(2**52, max(0, int(float(row[field]))))
        else:
            origin[field] = (
                undefused(row[field])
                if field == "group"
                else "".join(filter(str.isalpha, row[field].lower()))
            )
    return origin


def _revised(revision: Revision, item: Any, before: Row, after: Row) -> Any:
    """Return a label with those of its cells changed that differ between two rows."""
    old, new = _origin(before), _origin(after)
    origin = {field: new[field] for field in _ORIGIN if field in revision.titles and old[field] != new[field]}
    cell = after.get("label", "")
    if is_same_label(before.get("label", ""), cell):
        if not origin or not (item or (origin.get("chosen") and not cell)):
            return item
        item = item or {"class": ""}
        return {field: value for field, value in (item | origin).items() if value or field == "class"}
    if not cell and not new["chosen"]:
        return None
    named, earlier = revision.retagged(item, before.get("label", ""), cell), item and item_label(item)
    label = relabelled(earlier, Label(named["class"], CORRECTED if earlier and earlier.name else ""))
    return label_item(label._replace(**origin)) | named


def _paths_of(place: Place) -> list[str]:
    return [path for path, _, _ in place["copies"]]


def _moves(earlier: Collection[str], paths: list[str]) -> dict[str, str]:
    """Pair the paths that an image's copies have lost with those that they have gained."""
    lost, gained = (
        (path for path in earlier if path not in paths),
        (path for path in paths if path not in earlier),
    )
    return dict(zip(lost, gained, strict=False))


def _notes_by_path(notes: dict[str, Row], paths: list[str]) -> dict[str, Row]:
    """Return an image's notes under the paths that it has now. Those of a removed copy wait for it."""
    moves = _moves(notes, paths)
    return {moves.get(path, path): cells for path, cells in notes.items()}


def _with_cells(notes: dict[str, Row], path: str, cells: Row) -> dict[str, Row] | None:
    notes = notes | {path: {title: cell for title, cell in (notes.get(path, {}) | cells).items() if cell}}
    return {path: cells for path, cells in notes.items() if cells} or None
