"""Which class each value or colour of some painted masks stands for.

That is taken from `--classes`, from a list beside the masks, or from the masks themselves, but only where
there is one way to read them. Otherwise the refusal lists the values, and gives the flag for each reading.

A pixel's code is its value, `COLOUR` plus its colour, or `CLEAR` if it is transparent or has no data.
"""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from directcopy.core import progress
from directcopy.core.errors import InputError
from directcopy.core.shell import quote
from directcopy.data.tables.parsing import read_text
from directcopy.tasks.segment.folder import CLASSES
from directcopy.tasks.segment.marks import MOST_CLASSES

COLOUR, CLEAR = 1 << 40, -1
_NO_DATA = {255, 65535}
_BLACK_AND_WHITE = {0, COLOUR, COLOUR + 0xFFFFFF, *_NO_DATA}
_CODES = r"#[0-9a-fA-F]{6}|\d{1,6}(?:-\d{1,6})?"
_LABEL_MAP_LINE = re.compile(r"(.+?): *(\d{1,3}), *(\d{1,3}), *(\d{1,3})(?::.*)?")  # CVAT's
_NUMBERED_LINE = re.compile(r"(\d{1,6})\s*[:=,;\t]\s*(.+)|(.+?)\s*[:=,;\t]\s*(\d{1,6})")

Names = dict[int, str]  # by code


class MaskContents(NamedTuple):
    """What the masks of a folder hold."""

    folder: Path
    pixels: Counter[int]  # of each code
    thin: set[int]  # codes that lie mostly on the rims of others
    abutting: bool  # whether classes border on one another, as in full masks, and not only on the commonest
    has_no_data_value: bool  # whether the files name a value that is no class

    @property
    def codes(self) -> list[int]:
        return sorted(set(self.pixels) - {CLEAR})

    @property
    def ground(self) -> int | None:
        """The code of more than half of the pixels, if there is one."""
        return next((code for code, count in self.pixels.items() if 2 * count > self.pixels.total()), None)

    def refusal(self, reason: str, *readings: Mapping[Any, str], advice: str = "") -> InputError:
        total, codes = self.pixels.total(), self.codes
        held = ", ".join(f"{spelt(code)} ({100 * self.pixels[code] / total:.2g}%)" for code in codes[:20])
        flags = (",".join(f"{spelt(code)}={name}" for code, name in names.items()) for names in readings)
        return InputError(
            f"In {self.folder}, {reason}. The masks hold {held.replace('1e+02', '100') or 'nothing'}"
            f"{f' and {len(codes) - 20:,} more' if codes[20:] else ''}. {advice}Name the classes, and all "
            "else is unpainted, as in "
            + " or ".join(f"--classes {quote(flag)}" for flag in dict.fromkeys(flags))
        )

    def as_objects(self) -> InputError:
        """Return the refusal of masks that seem to number their objects."""
        if (last := self.codes[-1]) >= COLOUR:
            commonest = [code for code, _ in self.pixels.most_common(4) if code != CLEAR]
            return self.refusal("there are more colours than seem to be classes", _placeholders(commonest))
        reason = "each value may be an object, and not a class"
        listed = [_placeholders([code for code in self.codes if code])] if len(self.codes) <= 10 else []
        return self.refusal(reason, {0: "background", f"1-{last}": "object"}, *listed)


def spelt(code: Any) -> str:
    return f"#{code - COLOUR:06x}" if isinstance(code, int) and code >= COLOUR else str(code)


def parse_classes(given: str | Mapping[Any, str]) -> Names:
    """Return the names that `--classes` gives. Several codes may share a name."""
    entries = re.split(rf",\s*(?=(?:{_CODES})=)", given) if isinstance(given, str) else []
    pairs = given.items() if isinstance(given, Mapping) else [entry.partition("=")[::2] for entry in entries]
    names: Names = {}
    for key, name in [(str(key).strip(), str(name).strip()) for key, name in pairs] or [("", "")]:
        if not (name and re.fullmatch(_CODES, key)):
            raise InputError(
                f"--classes cannot be {given!r:.80}. Give values, ranges or colours with their names, as in "
                "1=soil,2-9=plant,#0000ff=water."
            )
        ends = [COLOUR + int(key[1:], 16)] if key[0] == "#" else list(map(int, key.split("-")))
        names |= dict.fromkeys(range(ends[0], ends[-1] + 1), name)
    return names


def read_list(folder: Path) -> Names | list[str]:
    """Read the list of classes in or above a folder: names by code if it has codes, or else its lines."""
    places = (folder, folder.absolute().parent)
    if not (files := [p / n for p in places for n in (CLASSES, "labelmap.txt") if (p / n).is_file()]):
        for file in (file for place in places for file in sorted(place.glob("*.*"))):
            if re.fullmatch(r".*(class|label.?(map|name|colo)).*\.(txt|csv|json|ya?ml|xml)", file.name, re.I):
                progress.warn(f"{file} is not read. If it names the masks' classes, give them in --classes.")
        return []
    progress.note(f"The classes' names are from {files[0]}.")
    lines = [line.strip() for line in read_text(files[0]).rstrip().splitlines() if line[:2] != "# "]
    if all(coloured := [_LABEL_MAP_LINE.fullmatch(line) for line in lines if line]):
        return {COLOUR + sum(int(m[at]) << 8 * (4 - at) for at in (2, 3, 4)): m[1] for m in coloured if m}
    if all(numbered := [_NUMBERED_LINE.fullmatch(line) for line in lines if line]):
        return {int(m[1] or m[4]): m[2] or m[3] for m in numbered if m}
    return lines


def names_of(contents: MaskContents, listed: Names | list[str], unpainted: int | str | None) -> Names:
    """Return the class of each code that is painted, or refuse if the masks can be read in several ways."""
    if unpainted is not None and not re.fullmatch(r"none|\d{1,5}", str(unpainted)):
        raise InputError(f"--unpainted cannot be {unpainted!r}. Give a mask's value such as 0, or none.")
    codes = contents.codes
    if len(codes) > MOST_CLASSES + 1:
        raise contents.as_objects()
    blank = _unpainted(contents) if unpainted is None else set[int]()
    if unpainted not in (None, "none"):
        blank = {int(unpainted), COLOUR + int(unpainted) * 0x010101}
    if isinstance(listed, dict) and listed:
        blank = (blank or set()) - (set(listed) if unpainted is None else set())
        if unlisted := set(codes) - set(listed) - blank - _NO_DATA:
            reading = {code: listed.get(code, "NAME") for code in codes if code not in blank}
            raise contents.refusal(f"the list of classes lacks {spelt(min(unlisted))}", reading)
        return {code: name for code, name in listed.items() if code in codes and code not in blank}
    if isinstance(listed, list) and listed:
        return _by_lines(contents, listed, blank, is_told=unpainted is not None)
    if blank is None:
        doubted = contents.ground if contents.ground in codes else min(_BLACK_AND_WHITE.intersection(codes))
        value = {COLOUR: 0, COLOUR + 0xFFFFFF: 255}.get(doubted, doubted)
        advice = f"Add --unpainted {value}, or --unpainted none if it is a class. " if value < COLOUR else ""
        readings = _placeholders([code for code in codes if code != doubted]), _placeholders(codes)
        raise contents.refusal(f"{spelt(doubted)} may be a class, or unpainted", *readings, advice=advice)
    painted = [code for code in codes if code not in blank]
    if unpainted != "none" and (thin := contents.thin.intersection(painted)):
        readings = _placeholders(painted), _placeholders([code for code in painted if code not in thin])
        raise contents.refusal(f"{spelt(min(thin))} may be a thin class, or a brush's soft rim", *readings)
    return {code: spelt(code) for code in painted}


def _unpainted(contents: MaskContents) -> set[int] | None:
    """Return the codes that are no class, or None if the masks do not tell."""
    codes, ground = set(contents.codes), contents.ground
    numbers = codes - _NO_DATA
    no_data = codes - numbers if len(numbers) > 1 and max(numbers) < MOST_CLASSES else set()
    if ground == CLEAR or ground in no_data:
        return no_data
    if ground in _BLACK_AND_WHITE:  # strokes on a blank canvas, unless something else could be the canvas
        return None if contents.abutting or no_data or contents.pixels[CLEAR] else {ground}
    if ground is not None and len(codes) > 2 and not contents.abutting:
        return None
    return no_data if no_data or codes.isdisjoint(_BLACK_AND_WHITE) else None


def _by_lines(contents: MaskContents, lines: list[str], blank: set[int] | None, is_told: bool) -> Names:
    """Name values by a list's lines, which may count from 0, or from 1 where 0 is no class."""
    codes = [code for code in contents.codes if code not in _NO_DATA | (blank or set()) or code == 0]
    from_zero, from_one = ({c: lines[c - at] for c in codes if 0 <= c - at < len(lines)} for at in (0, 1))
    zero_is_class = 0 in codes and 0 not in (blank or ())
    if not is_told and 0 in codes:
        zero_is_class = contents.ground != 0 or (contents.has_no_data_value and len(from_zero) == len(codes))
    painted = {code for code in codes if code or (zero_is_class and lines[0])}
    if "" in lines or zero_is_class:
        readings = [from_zero] if painted <= set(from_zero) else []
    else:
        readings = [names for names in (from_one, from_zero) if painted <= set(names)]
    if len(readings) != 1:
        reason = "the list of classes " + ("may count from 1 or from 0" if readings else "fits no values")
        last = contents.codes[-len(lines) :]
        raise contents.refusal(reason, *(readings or [dict(zip(last, lines, strict=False))]))
    return {code: readings[0][code] or spelt(code) for code in sorted(painted)}


def _placeholders(codes: Sequence[int]) -> Names:
    return {code: f"NAME{at + 1}" for at, code in enumerate(codes)}
