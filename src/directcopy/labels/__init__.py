"""What people said of images: read from any source, and joined to the data once."""

from directcopy.labels.joining import join
from directcopy.labels.labels import AUDIT, CORRECTED, FIRST, GUESS, LATER, Label, Labels
from directcopy.labels.reading import read_labels, require_classes

__all__ = [
    "AUDIT",
    "CORRECTED",
    "FIRST",
    "GUESS",
    "LATER",
    "Label",
    "Labels",
    "join",
    "read_labels",
    "require_classes",
]
