"""The columns of the tables that directcopy writes for people to fill in, and how their cells hold text."""

import re

# `tile` is a tile's side in pixels. The others say how an image came to be labelled: see `labels.Label`.
NOTES = ("chosen", "drawn_from", "position", "confirmed", "tile")
# `found_in` is the data that `path` lies within, and `checksum` tells the image from another of its name.
LABEL_TABLE = ("path", "label", *NOTES[:-1], "group", "tile", "checksum", "found_in")
MARKS_TABLE = ("path", "x", "y", "label", "stroke", "found_in", "checksum")


def undefused(text: str) -> str:
    """Remove the quote that we put before text which a spreadsheet would run as a formula."""
    return re.sub(r"^'(?=[=+\-@])", "", text)
