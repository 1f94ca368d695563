"""Turning the values of a label column or array into class names."""

import re
from collections.abc import Sequence

from directcopy.core import progress

_MISSING = frozenset({"", "n/a", "#n/a", "<na>", "null", "\\n", "-"})
_MISSING_AS_SPELT = frozenset({"NA", "nan", "NaN", "NAN"})  # `Na` is sodium, and `Nan` a name
# pandas writes 3 as 3.0 once a column has a gap, and numpy.savetxt as 3.00e+00.
_WHOLE_NUMBER = re.compile(r"(-?\d+)[.,]0{1,2}")
_EXPONENT = re.compile(r"-?\d(\.\d+)?[eE][+-]\d\d")


def label_names(values: Sequence[object], known: Sequence[str] = ()) -> list[str]:
    """Return a class name for each value, or "" for none. Numbers index `known`, where it is given."""
    if several := [value for value in values if isinstance(value, list) and len(value) > 1]:
        progress.warn(
            f"The labels are left out: {len(several):,} images have a list of them, such as "
            f"{several[0]!r:.40}, and an image can have only one class. Give a column that has one."
        )
        return [""] * len(values)
    values = [(*value, None)[0] if isinstance(value, list) else value for value in values]
    names = {value: _name(value) for value in set(values) if value == value}
    others = set(names.values()) - {"", "-1"}
    if "-1" in names.values() and (known or not (others == {"1"} or "-2" in others)):
        if not known:
            (progress.warn if others == {"0", "1"} else progress.note)(
                "The label -1 is read as no label, as in scikit-learn. If it is a class, give it another "
                "number or a name."
            )
        names = {value: "" if name == "-1" else name for value, name in names.items()}
    by_number = {str(number): name for number, name in enumerate(known)}
    names |= {value: by_number.get(name, name) for value, name in names.items() if not isinstance(value, str)}
    return [names.get(value, "") for value in values]


def plain_names(values: Sequence[object]) -> list[str]:
    """Read groups or splits as `label_names` reads classes, but with no remarks."""
    with progress.only_tasks():
        return label_names(values)


def checked_names(names: Sequence[str]) -> list[str]:
    """Strip class names, blank those that join several classes, and warn of likely slips."""
    classes = sorted({name.strip() for name in set(names)} - {""})
    spellings: dict[str, list[str]] = {}
    for name in classes:
        spellings.setdefault(name.casefold(), []).append(name)
    if alike := [forms for key, forms in spellings.items() if len(key) > 1 and forms[1:]]:
        progress.warn(
            f"The labels {' and '.join(alike[0])} count as {'two' if len(alike[0]) == 2 else 'different'} "
            "classes. If they are one, spell them alike."
            + (f" So it is with {len(alike) - 1:,} more." if alike[1:] else "")
        )

    def is_several(name: str) -> bool:
        known = [part.strip().casefold() in spellings for part in re.split("[;|,]", name) if part]
        return len(known) > 1 and (all(known) or (";" in name and any(known)))

    if several := set(filter(is_several, classes)):
        progress.warn(
            f"Left out {progress.counted(sum(name.strip() in several for name in names), 'label')} with "
            f"several classes, such as {min(several)}, since an image can have only one. Choose one, or "
            "make the mixture a class by joining the names with +."
        )
    elif lists := [name for name in classes if ";" in name]:
        progress.warn(f"{lists[0]} counts as one class, since an image can have only one.")
    return ["" if name in several else name for name in map(str.strip, names)]


def class_list(values: Sequence[object]) -> list[str]:
    """Read a list of class names, in which none is missing: `NA` is a continent, and `-` a symbol."""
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
