"""Class names from the values of a label column or array."""

import re
from collections.abc import Sequence

from directcopy import progress

_MISSING = frozenset({"", "n/a", "#n/a", "<na>", "null", "\\n", "-"})
_MISSING_AS_SPELT = frozenset({"NA", "nan", "NaN", "NAN"})  # `Na` is sodium, and `Nan` a name
# pandas writes 3 as 3.0 once a column has a gap, and numpy.savetxt as 3.00e+00.
_WHOLE_NUMBER = re.compile(r"(-?\d+)[.,]0{1,2}")
_EXPONENT = re.compile(r"-?\d(\.\d+)?[eE][+-]\d\d")

LABEL_COLUMNS = [
    *("label", "labels", "class", "classname", "classlabel", "labelname", "finelabel"),
    *("category", "target", "classid", "labelid", "classes", "y"),
]
SPLIT_COLUMNS = ["split", "subset", "set", "partition", "usage"]
GROUP_COLUMNS = ["group", "groupid"]


def column_key(title: str) -> str:
    """`File Name`, `file_name` and `filename` are one title."""
    return re.sub(r"[\W_]+", "", title.casefold())


def label_names(values: Sequence[object], known: Sequence[str] = ()) -> list[str]:
    """A class name for each value, or "" for none. Numbers index `known`, where it is given."""
    if several := [value for value in values if isinstance(value, list) and len(value) > 1]:
        progress.warn(
            f"The labels are left out: {len(several):,} images have a list of them, such as "
            f"{several[0]!r:.40}, and an image can have only one class. Give a column that has one."
        )
        return [""] * len(values)
    values = [(*value, None)[0] if isinstance(value, list) else value for value in values]
    names = {value: _name(value) for value in set(values) if value == value}
    if known or set(names.values()) - {""} != {"-1", "1"}:  # -1 is "no label", except in ±1
        names = {value: "" if name == "-1" else name for value, name in names.items()}
    by_number = {str(number): name for number, name in enumerate(known)}
    names = {
        value: name if isinstance(value, str) else by_number.get(name, name) for value, name in names.items()
    }
    return [names.get(value, "") for value in values]


def class_list(values: Sequence[object]) -> list[str]:
    """The names in a list of classes. None of them is missing: `NA` is a continent, and `-` a symbol."""
    return [_name(value) or _text(value) for value in values]


def _text(value: object) -> str:
    return (value.decode(errors="replace") if isinstance(value, bytes) else str(value)).strip()


def _name(value: object) -> str:
    if value is None:
        return ""
    text = _text(value)
    if text.lower() in _MISSING or text in _MISSING_AS_SPELT:
        return ""
    if _EXPONENT.fullmatch(text):
        text = str(float(text))
    return whole[1] if (whole := _WHOLE_NUMBER.fullmatch(text)) else text
