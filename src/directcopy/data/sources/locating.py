"""Moved to `data.tables`."""

from directcopy.data.tables.locating import *  # noqa: F403
