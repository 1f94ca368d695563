"""`labels.csv`, which the page writes after every edit and which people may edit too.

The table is kept as rows of text, and an edit replaces only its own rows. So a column that someone has added
stays, and so does the label of an image that is missing today.
"""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from directcopy.core import progress
from directcopy.core.errors import InputError
from directcopy.core.files import replacing
from directcopy.data.items import stamp
from directcopy.data.labels import Labels
from directcopy.data.sources import table
from directcopy.data.sources.labels import column_key
from directcopy.data.sources.locating import spellings
from directcopy.data.tables.writing import write_table
from directcopy.page.folder import name_for_replaced
from directcopy.tasks.classify.session import Session
from directcopy.tasks.classify.tables import labels_table
from directcopy.tasks.context import Context

Row = dict[str, str]


def read_labels(source: Any, session: Session, context: Context) -> Labels:
    return session.join(context.read_labels(source, session.data), context.embed)


class LabelsFile:
    def __init__(self, path: Path, session: Session, context: Context) -> None:
        self.path, self._session, self._work = path, session, context
        self._rows: dict[int, Row] = {}
        self._missing: list[Row] = []  # of images that are not in the session
        self._added_titles: list[str] = []
        self._stamp: tuple[int, int, int] | None = None

    def was_edited(self) -> bool:
        """Whether something else has written the file since it was last read or written here."""
        return self._stamp_now() not in (None, self._stamp)

    def read(self) -> Labels:
        before = self._stamp_now()
        stored = table.parse(self.path, table.read_text(self.path), {}) if before else None
        if stored and not {"path", "label"} <= set(stored.keys):
            raise InputError(
                f"{self.path} lacks the column `path` or `label`. Put it back or, if that table is from "
                "elsewhere, move it and give it as --labels."
            )
        labels = read_labels(self.path, self._session, self._work) if stored and stored.rows else Labels()
        self._rows, self._missing, self._added_titles = self._rows_of(labels, labels), [], []
        if stored:
            self._keep_the_rest(stored)
        self._stamp = before
        return labels

    def write(self, labels: Labels, changed: Iterable[int]) -> None:
        """Replace the file whole or not at all. `changed` holds the images whose label is new."""
        rows = {image: row for image, row in self._rows.items() if image in labels}
        for image, row in self._rows_of(labels, changed).items():
            added = {title: rows.get(image, {}).get(title, "") for title in self._added_titles}
            rows[image] = row | added
        with replacing(self.path) as partial:
            self._write_rows(partial, rows)
            if self.was_edited():
                raise InputError(f"{self.path} is being edited.")
            written = partial.stat().st_mtime_ns
        self._rows, after = rows, self.path.stat()
        self._stamp = stamp(after) if after.st_mtime_ns == written else None

    def reread(self, known: Labels) -> Labels:
        """Take in an edit. An editor may have saved an old state, so the labels that it undid are kept."""
        state = dict(vars(self))
        try:
            labels = self.read()
            undone = [i for i, label in known.items() if i not in labels or labels[i].name != label.name]
            if undone:
                with replacing(copy := name_for_replaced(self.path)) as partial:
                    write_table(partial, labels_table(self._session, Labels({i: known[i] for i in undone})))
                progress.warn(
                    f"{self.path.name} was edited, which changed or removed "
                    f"{progress.counted(len(undone), 'label')}. The earlier ones are in {copy.name}."
                )
        except (InputError, OSError):
            vars(self).update(state)
            raise
        return labels

    def _stamp_now(self) -> tuple[int, int, int] | None:
        try:
            return stamp(self.path.stat())
        except FileNotFoundError:
            return None

    def _rows_of(self, labels: Labels, images: Iterable[int]) -> dict[int, Row]:
        some = Labels({image: labels[image] for image in images if image in labels})
        columns = labels_table(self._session, some)
        return {
            image: dict(zip(columns, map(str, cells), strict=True))
            for image, *cells in zip(some, *columns.values(), strict=True)
        }

    def _keep_the_rest(self, stored: table.Table) -> None:
        known = ("path", "label", "chosen", "drawn_from", "group", "tile", "found_in", "checksum")
        ours = {column_key(title): title for title in known}
        titles = [ours.get(column_key(title), title) for title in stored.header.cells]
        self._added_titles = [title for title in titles if title and title not in known]
        by_path = {row["path"]: row for row in self._rows.values()}
        present, source = set(self._session.images.paths), self._session.data.source.as_posix()
        stems = {Path(path).stem for path in by_path}
        for _, cells in stored.rows:
            row = {title: cell for title, cell in zip(titles, cells, strict=True) if title}
            path = next((each for each in spellings(row["path"]) if each in present), row["path"])
            if path in by_path:
                by_path[path] |= {title: row[title] for title in self._added_titles}
            elif row.get("found_in") and path not in present:
                moved = not (self.path.parent / row["found_in"]).exists()
                self._missing.append(row | {"found_in": source} if moved else row)
            elif row["label"] and Path(spellings(path)[0]).stem not in stems:  # typed in, and not found
                self._missing.append(row)

    def _write_rows(self, path: Path, rows: dict[int, Row]) -> None:
        every = [*self._missing, *rows.values()]
        titles = dict.fromkeys(["path", "label", *(title for row in every for title in row)])
        write_table(path, {title: [row.get(title, "") for row in every] for title in titles})
