"""`marks.csv` and `clicks.csv`: a row for each point of the brush's strokes, and for each click."""

import re
from collections.abc import Sequence
from itertools import repeat
from typing import Any

from directcopy.core.errors import InputError
from directcopy.data.items import hash64
from directcopy.data.tables.schema import AREA, EDGES, MARKS_TABLE, NONE, UNNAMED
from directcopy.page.draft import MASK_VALUES
from directcopy.page.edits import STROKE_ID, is_area
from directcopy.page.record import Record
from directcopy.page.table_file import IMAGE, Revision, Row, Sheet, TableFile, is_same_label, label_cell


class MarksFile(TableFile):
    titles: Sequence[str] = MARKS_TABLE
    required = "path", "x", "y", "label"

    def rows(self, record: Record, key: str) -> list[Row]:
        if not (stroke := record.sections["items"][key]):
            return []
        place = record.sections["places"][stroke["image"]]
        path, found_in, _ = place["copies"][0]
        cells = {IMAGE: stroke["image"], "path": path, "found_in": found_in, "checksum": place["checksum"]}
        cells |= {
            "label": label_cell(record, stroke),
            "stroke": key,
            "pixel_checksum": place.get("pixels", ""),
        }
        cells["value"] = stroke["class"] and str(record.sections["classes"][stroke["class"]]["value"])
        cells = {title: cell for title, cell in cells.items() if cell}
        points = zip(stroke["points"], stroke.get("notes") or repeat({}), strict=False)
        return [{**cells, "x": str(x), "y": str(y), **notes} for (x, y), notes in points]

    def keyed(self, rows: list[tuple[int, Row]]) -> Sheet:
        """A row that was typed in is a stroke of its own, and so is a part of a stroke that was changed."""
        sheet = Sheet()
        for line, row in rows:
            self._round(row, "xy", line)
            key, identity = row.get("stroke", ""), (row[IMAGE], row.get("label"))
            first = sheet[key][0] if key in sheet else row
            if not re.fullmatch(STROKE_ID, key) or (first[IMAGE], first.get("label")) != identity:
                key = f"s{hash64(ascii((key or (row['x'], row['y']), identity)).encode()):x}"
            sheet.setdefault(key, []).append(row)
        return sheet

    def _round(self, row: Row, axes: Sequence[str], line: int) -> None:
        from directcopy.tasks.segment.marks import whole_pixels  # it is slow to import

        where = f"Line {line} of {self.path}"
        for axis in axes:
            if not 0 <= (pixels := whole_pixels(row.get(axis, ""), axis, where)) < 2**31:
                raise InputError(f"{where} lies outside its image. Correct or remove it.")
            row[axis] = str(pixels)

    def take(self, revision: Revision, key: str, before: list[Row], after: list[Row]) -> None:
        from directcopy.tasks.segment.marks import MOST_CLASSES

        earlier, stroke = revision.draft.get("items", key), None
        if after:
            old, new = self._drawn(revision, before), self._drawn(revision, after)
            cell = after[0].get("label", "")
            is_same_class = before and is_same_label(before[0].get("label", ""), cell)
            if is_same_class and (old == new or (not earlier and old["points"] == new["points"])):
                return
            if "mark" in new:
                named = {"class": ""}
            elif is_same_class and earlier and "mark" not in earlier:
                named = {field: earlier[field] for field in ("class", "typed") if field in earlier}
            else:
                value = after[0].get("value", "")
                is_value = value.isdecimal() and len(value) < 4 and int(value) < MASK_VALUES
                is_first = not revision.draft.record.sections["classes"]  # a table that outlived its log
                named = revision.class_of(cell, int(value) if is_value and is_first else None, MOST_CLASSES)
            stroke = named | new
        if stroke != earlier:
            revision.draft.set("items", key, stroke)
            revision.tell((after or before)[0]["path"], earlier, stroke)

    def _drawn(self, revision: Revision, rows: list[Row]) -> dict[str, Any]:
        """Return all of a stroke but its class."""
        notes = [{t: cell for t, cell in row.items() if t != IMAGE and t not in self.titles} for row in rows]
        return {
            "image": rows and revision.draft.present_image(rows[0][IMAGE]),
            "points": [point for row in rows for point in self._points(row)],
            **({"notes": notes} if any(notes) else {}),
        }

    def _points(self, row: Row) -> list[list[int]]:
        return [[int(row["x"]), int(row["y"])]]


class ClicksFile(MarksFile):
    """A click is a stroke of one point. The row of an area has its edges in place of x and y."""

    titles = (*MARKS_TABLE[:4], *EDGES, *MARKS_TABLE[4:])

    def rows(self, record: Record, key: str) -> list[Row]:
        rows = super().rows(record, key)
        if rows and (click := record.sections["items"][key]).get("mark") == AREA:
            edges = (str(edge) for corner in click["points"] for edge in corner)
            cells = {title: cell for title, cell in rows[0].items() if title not in ("x", "y")}
            return [cells | dict(zip(EDGES, edges, strict=True))]
        return rows

    def keyed(self, rows: list[tuple[int, Row]]) -> Sheet:
        """A row that was typed in or copied is a click of its own."""
        sheet = Sheet()
        for line, row in rows:
            label = row.setdefault("label", UNNAMED)
            self._round(row, EDGES if label == AREA else "xy", line)
            if label == AREA and not is_area(self._points(row)):
                raise InputError(f"Line {line} of {self.path} has an empty area. Correct or remove it.")
            if not re.fullmatch(STROKE_ID, key := row.get("stroke", "")) or key in sheet:
                key = f"s{hash64(ascii((row[IMAGE], self._points(row), label)).encode()):x}"
            sheet[key] = [row]
        return sheet

    def _drawn(self, revision: Revision, rows: list[Row]) -> dict[str, Any]:
        label = rows and rows[0]["label"]
        return super()._drawn(revision, rows) | ({"mark": label} if label in (AREA, NONE) else {})

    def _points(self, row: Row) -> list[list[int]]:
        if row["label"] != AREA:
            return super()._points(row)
        left, top, right, bottom = (int(row[edge]) for edge in EDGES)
        return [[left, top], [right, bottom]]
