"""Moved to `data.tables`."""

from directcopy.data.checksums import checksum  # noqa: F401
from directcopy.data.tables.locating import *  # noqa: F403
