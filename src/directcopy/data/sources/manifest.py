"""Moved to `data.tables`."""

from directcopy.data.tables import schema
from directcopy.data.tables.locating import locate_rows  # noqa: F401


def undefused(cells: list[str]) -> list[str]:
    return [*map(schema.undefused, cells)]
