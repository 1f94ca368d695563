"""Labels that people gave to images, read from tables, folders or Python objects."""

from directcopy.data.labels.labels import (
    ACCEPTED,
    AUDIT,
    CORRECTED,
    FIRST,
    GUESS,
    LATER,
    Label,
    Labels,
    relabelled,
)
from directcopy.data.labels.reading import read_labels, require_classes
from directcopy.data.tables.class_names import NO_TAGS, join_tags, split_tags

__all__ = [
    "ACCEPTED",
    "AUDIT",
    "CORRECTED",
    "FIRST",
    "GUESS",
    "LATER",
    "NO_TAGS",
    "Label",
    "Labels",
    "join_tags",
    "read_labels",
    "relabelled",
    "require_classes",
    "split_tags",
]
