"""Moved to `data.tables`."""

from directcopy.data.tables.class_names import *  # noqa: F403
from directcopy.data.tables.columns import TITLES, column_key  # noqa: F401

LABEL_COLUMNS = TITLES["label"].split()[:-2]
