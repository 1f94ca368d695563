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

__all__ = [
    "ACCEPTED",
    "AUDIT",
    "CORRECTED",
    "FIRST",
    "GUESS",
    "LATER",
    "Label",
    "Labels",
    "read_labels",
    "relabelled",
    "require_classes",
]
