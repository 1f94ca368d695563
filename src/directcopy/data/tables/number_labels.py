"""Labels that are numbers, as people type them and as spreadsheets save them in their languages.

A number's name is its shortest decimal form, followed by a space and its unit if it has one: `-12.5 mm`.
"""

import re
import unicodedata
from collections.abc import Iterable, Sequence

import numpy as np

from directcopy.core import progress
from directcopy.core.errors import InputError

_NUMBER = re.compile(
    r"(?P<sign>[-+]?) ?(?P<currency>[$€£¥]?) ?(?P<digits>[.,]?[0-9](?:[0-9.,' ]*[0-9])?)\.?"
    r"(?P<exponent>[eE][-+]?[0-9]{1,3})? ?(?P<unit>(?:[^\W\d_]|[%‰°$€£¥/])[\w%°/^ ]{0,15})?"
)
_WITH_POINT = re.compile(r"(\d*|[1-9]\d{0,2}([,' ]\d{3})+)(\.\d+)?")
_POWER = re.compile(r"\d[⁰¹²³⁴-⁹]")  # which normalising would turn into a further digit
_SWAPPED, _SIGNS = str.maketrans(".,", ",."), str.maketrans("−–’", "--'")
_LARGEST = 1e30  # a head works in float32


def _parts(name: str) -> re.Match[str] | None:
    parts = _NUMBER.fullmatch(unicodedata.normalize("NFKC", name).translate(_SIGNS)[:400])
    return parts if parts and _readings(parts["digits"]) and not _POWER.search(name) else None


def _readings(digits: str) -> dict[str, str]:
    """Return the plain digits for each decimal mark with which they make sense."""
    spellings = {".": digits, ",": digits.translate(_SWAPPED)}
    return {
        mark: re.sub("[,' ]", "", text) for mark, text in spellings.items() if _WITH_POINT.fullmatch(text)
    }


def decimal_among(names: Iterable[str]) -> str | None:
    """Return a label with decimals, if it has them and most of the different labels are numbers."""
    parts = {name: _parts(name) for name in sorted(set(names) - {""})}
    numbers = {name: match["digits"] for name, match in parts.items() if match}
    decimals = [name for name, digits in numbers.items() if re.search("[.,]", digits)]
    return decimals[0] if decimals and 2 * len(numbers) > len(parts) else None


def number_names(names: Sequence[str]) -> list[str]:
    """Return each label as a number's name, or refuse it. The other labels settle what 1,234 means."""
    parts = {}
    for name in dict.fromkeys(filter(None, names)):
        if not (match := _parts(name)):
            raise InputError(
                f"The label {name!r:.40} is not a number. Correct it, or leave it blank. If the labels are "
                "names, give --task class."
            )
        parts[name] = match
    readings = {name: _readings(match["digits"]) for name, match in parts.items()}
    marks = {mark for ways in readings.values() if len(ways) == 1 for mark in ways}
    spelt, units, in_thousands = {"": ""}, dict[str, str](), ""
    for name, match in parts.items():
        ways = readings[name]
        if len(set(ways.values())) > 1:
            if len(marks) != 1 and "," in match["digits"]:
                raise InputError(
                    f"The label {name} could be {ways[',']} or {ways['.']}. Write the numbers with a decimal "
                    "point, and with no mark for the thousands."
                )
            ways = {"": ways["," if marks == {","} else "."]}
            in_thousands = in_thousands if "." in ways[""] else name
        if not abs(value := float(match["sign"] + min(ways.values()) + (match["exponent"] or ""))) < _LARGEST:
            raise InputError(f"The label {name:.40} is too large. Correct it, or leave it blank.")
        unit = (match["currency"] + (match["unit"] or "")).strip()
        spelt[name] = f"{number_name(value)} {unit}".strip()
        units |= {unit: name} if unit or value else {}
    _require_one_unit(units)
    if in_thousands:
        progress.note(f"By the other labels' decimal mark, {in_thousands} is read as {spelt[in_thousands]}.")
    return [spelt[name] for name in names]


def number_name(value: float) -> str:
    return f"{value + 0.0:.15g}"  # the sum turns -0 into 0


def values_of(names: Iterable[str]) -> np.ndarray:
    """Return the numbers that `number_names` spelt, with NaN for a blank."""
    return np.array([float(name.partition(" ")[0] or "nan") for name in names])


def unit_of(names: Iterable[str]) -> str:
    """Return the unit of these numbers, or "". A round of labels that states none has that of the others."""
    _require_one_unit(units := {unit: name for name in names if (unit := name.partition(" ")[2])})
    return min(units, default="")


def _require_one_unit(examples: dict[str, str]) -> None:
    if len(examples) > 1:
        first, second, *_ = examples.values()
        raise InputError(
            f"The labels {first:.40} and {second:.40} do not have the same unit. Give all in one unit, and "
            "write it after each number or after none."
        )
