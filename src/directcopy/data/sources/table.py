"""Moved to `data.tables`."""

from directcopy.data.tables.columns import TITLES
from directcopy.data.tables.locating import FRAME
from directcopy.data.tables.parsing import *  # noqa: F403
from directcopy.data.tables.parsing import read_table

PATH_COLUMNS = TITLES["path"].split()


def parse(file, text, columns):  # type: ignore
    frame = type("", (), {"to_csv": lambda **_: text, "index": type("", (), {"names": ()})})
    return read_table(frame if file == FRAME else file, columns)
