"""The columns of the tables that directcopy writes for people to fill in, and how their cells hold text."""

import re
import unicodedata

# `tile` is a tile's side in pixels. The others say how an image came to be labelled: see `labels.Label`.
NOTES = ("chosen", "drawn_from", "position", "confirmed", "tile")
# `found_in` is the data that `path` lies within, and `checksum` tells the image from another of its name.
LABEL_TABLE = ("path", "label", *NOTES[:-1], "group", "tile", "checksum", "pixel_checksum", "found_in")
EDGES = ("left", "top", "right", "bottom")  # of a box, in pixels
MARKS_TABLE = ("path", "x", "y", "label", "value", "stroke", "found_in", "checksum", "pixel_checksum")
# The labels, among clicks, of a rectangle that is wholly clicked, of no object, and of one with no class.
AREA, NONE, UNNAMED = "(area)", "(none)", "object"
_PATH_COLUMNS = ("path", "found_in", "mask", "heat")
# A spreadsheet would respell a number, which in these columns is a name. In any other, a number is harmless.
_NAME_COLUMNS = ("label", "guess", "looks_like", "runner_up", "group")
_NUMBER_OR_SIGN = re.compile(r"[-+]([.,]?\d[\d.,' ]*([eE][-+]?\d+)?%?)?")
# As people type it, and as spreadsheets save it in their languages.
_TRUE = re.compile(
    "true|t|yes|y|x|[✓✔☑✅]\ufe0f?|1([.,]0+)?|wahr|ja|vrai|oui|verdader[oa]|verdadeiro|vero|s[ií]m?|waar|san[dnt]|tosi|"
    "pra[vw]da|igaz|doğru|adevărat|[иі]стина|αληθ[εέ][ςσ]",
    re.IGNORECASE,
)


def is_true(cell: str) -> bool:
    return bool(_TRUE.fullmatch(cell))


def defused(column: str, text: str) -> str:
    """Return text that no spreadsheet takes for a formula. With `./` in front, a path names the same file."""
    if column in _PATH_COLUMNS:
        return f"./{text}" if _is_risky(text) else text
    return f"'{text}" if _needs_quote(column, text) else text


def undefused(text: str) -> str:
    """Undo `defused` for a cell that is no path."""
    return text[1:] if text.startswith("'") and _is_risky(text.lstrip("'")) else text


def _needs_quote(column: str, text: str) -> bool:
    return _is_risky(text.lstrip("'")) and (column in _NAME_COLUMNS or not _NUMBER_OR_SIGN.fullmatch(text))


def _is_risky(text: str) -> bool:
    first = unicodedata.normalize("NFKC", text[:1])  # Excel also takes the full-width signs
    return first.isspace() or first in ("=", "+", "-", "@")
