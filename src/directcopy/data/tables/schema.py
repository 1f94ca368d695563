"""The columns of the tables that directcopy writes for people to fill in, and how their cells hold text."""

import unicodedata

# `tile` is a tile's side in pixels. The others say how an image came to be labelled: see `labels.Label`.
NOTES = ("chosen", "drawn_from", "position", "confirmed", "tile")
# `found_in` is the data that `path` lies within, and `checksum` tells the image from another of its name.
LABEL_TABLE = ("path", "label", *NOTES[:-1], "group", "tile", "checksum", "found_in")
MARKS_TABLE = ("path", "x", "y", "label", "stroke", "found_in", "checksum")
_PATH_COLUMNS = ("path", "found_in", "mask", "heat")


def defused(column: str, text: str) -> str:
    """Return text that no spreadsheet takes for a formula. With `./` in front, a path names the same file."""
    if column in _PATH_COLUMNS:
        return f"./{text}" if _is_risky(text) else text
    return f"'{text}" if _is_risky(text.lstrip("'")) else text


def undefused(text: str) -> str:
    """Undo `defused` for a cell that is no path."""
    return text[1:] if text.startswith("'") and _is_risky(text.lstrip("'")) else text


def _is_risky(text: str) -> bool:
    first = unicodedata.normalize("NFKC", text[:1])  # Excel also takes the full-width signs
    return first.isspace() or first in ("=", "+", "-", "@")
