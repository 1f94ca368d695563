"""A project's log: an SQLite file that is only ever added to.

`entries` holds every change to the labels, the strokes and the classes, in order. `images` says where each
image was first seen, so that a label can still be named if it arrives after its image has gone.
"""

import json
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from directcopy.core import progress
from directcopy.core.errors import InputError

VERSION = 1
_TABLES = {
    "entries": """(
        number INTEGER PRIMARY KEY, time TEXT NOT NULL DEFAULT CURRENT_TIMESTAMP,
        kind TEXT NOT NULL, entry TEXT NOT NULL
    )""",
    "images": "(id TEXT PRIMARY KEY, place TEXT NOT NULL) WITHOUT ROWID",
    "listings": "(id TEXT PRIMARY KEY)",
}
_SCHEMA = "".join(
    f"""CREATE TABLE {table} {columns};
    CREATE TRIGGER no_update_{table} BEFORE UPDATE ON {table} BEGIN SELECT RAISE(ABORT, 'add only'); END;
    CREATE TRIGGER no_delete_{table} BEFORE DELETE ON {table} BEGIN SELECT RAISE(ABORT, 'add only'); END;"""
    for table, columns in _TABLES.items()
)


class Log:
    """Whatever a method adds is on the disk when it returns. One thread may use a log at a time."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with self._explaining():
            self._database = _connect(path)
            version = self._database.execute("PRAGMA user_version").fetchone()[0]
            if version > VERSION:
                self.close()
                raise InputError(f"{path} was written by a newer directcopy. Install that one.")
            if not version:
                self._database.executescript(f"BEGIN; {_SCHEMA} PRAGMA user_version = {VERSION}; COMMIT;")

    def entries(self, kind: str) -> list[dict[str, Any]]:
        with self._explaining():
            rows = self._database.execute("SELECT entry FROM entries WHERE kind = ? ORDER BY number", [kind])
            return [json.loads(entry) for (entry,) in rows]

    def append(self, kind: str, entry: dict[str, Any]) -> None:
        with self._adding() as database:
            text = json.dumps(entry, separators=(",", ":"))
            database.execute("INSERT INTO entries (kind, entry) VALUES (?, ?)", [kind, text])

    def add_images(self, listing: str, places: Iterable[tuple[str, Any]]) -> None:
        """Note each new image's place. `places` is not read if this `listing` has been noted before."""
        with self._adding() as database:
            if database.execute("INSERT OR IGNORE INTO listings VALUES (?)", [listing]).rowcount:
                rows = sorted((image, json.dumps(place)) for image, place in places)
                database.executemany("INSERT OR IGNORE INTO images VALUES (?, ?)", rows)

    def place_of(self, image: str) -> Any:
        """Return where an image was first seen, or None if the project has never seen it."""
        with self._explaining():
            row = self._database.execute("SELECT place FROM images WHERE id = ?", [image]).fetchone()
        return row and json.loads(row[0])

    def restore(self) -> None:
        """Write the file again if someone has removed it. The open connection still holds all of it."""
        if not self.path.exists():
            self.path.parent.mkdir(parents=True, exist_ok=True)
            self.path.with_name(f"{self.path.name}-wal").unlink(missing_ok=True)
            with self._explaining():
                try:
                    self._database.backup(copy := _connect(self.path))
                except sqlite3.Error:
                    self.path.unlink(missing_ok=True)
                    raise
                copy.close()
                self._database.close()
                self._database = _connect(self.path)
            progress.warn(f"{self.path.name} was moved or deleted, so it has been written again.")

    def close(self) -> None:
        self._database.close()

    @contextmanager
    def _adding(self) -> Iterator[sqlite3.Connection]:
        self.restore()
        with self._explaining(), self._database:
            yield self._database

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.OperationalError as error:
            raise InputError(
                f"Cannot write {self.path}: {error}. Make room on its disk, or reconnect it."
            ) from error
        except (sqlite3.DatabaseError, json.JSONDecodeError) as error:
            raise InputError(
                f"{self.path} is damaged. Move it out of the folder: the project then starts from its tables."
            ) from error


def _connect(path: Path) -> sqlite3.Connection:
    database = sqlite3.connect(path, check_same_thread=False)
    # A commit then waits for the disk once, and needs no shared memory, which network drives lack.
    for pragma in ("locking_mode = EXCLUSIVE", "journal_mode = WAL", "synchronous = FULL"):
        database.execute(f"PRAGMA {pragma}")
    return database
