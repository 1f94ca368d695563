"""Turning the values of a label column or array into the names of classes, sets of tags or numbers."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from decimal import Context, Decimal

from directcopy.core import progress
from directcopy.core.errors import InputError
from directcopy.data.tables.number_labels import decimal_among, number_names

NO_TAGS = "none"  # the label of an image that a person saw, and that has no tag
UNSAID = "unsaid"  # the task of a command that takes --task, if it was given none
TASK = ContextVar("task", default="")

_MOST_GRADES = 12
_MISSING = frozenset({"", "n/a", "#n/a", "<na>", "null", "\\n", "-"})
_MISSING_AS_SPELT = frozenset({"NA", "nan", "NaN", "NAN"})  # `Na` is sodium, and `Nan` a name
# pandas writes 3 as 3.0 once a column has a gap, and numpy.savetxt as 3.00e+00.
_WHOLE_NUMBER = re.compile(r"(-?\d+)[.,]0{1,2}")
_EXPONENT = re.compile(r"-?\d(\.\d+)?[eE][+-]\d\d")
_GRADE = re.compile(r"'?(\d?\++|[+＋±]+|\+/?-|-/?\+|--+)")  # beside a stain's + or 2+, - is a class too
_NUMBER = re.compile(r"[-+]?\d*[.,]?\d+")
_DATE = re.compile(
    r"(?i)\d+[-. ]+(jan|feb|m[aä]r|apr|ma[yi]|jun|jul|aug|sep|o[ck]t|nov|de[cz])|\d{4}-\d\d-\d\d"
)
# What pasting and word processors change, unseen. Joiners stay, since they spell Persian and emoji.
_TYPOGRAPHY = str.maketrans("‐‑‒–—−‘’ʼ“”", "------'''\"\"", "\xad\u200b\u200e\u200f\u202a\u202c\u2060\ufeff")
_LIKE_LATIN = str.maketrans("авекмнорстухіοαν", "abekmhopctyxioav")


@contextmanager
def reading_as(task: str) -> Iterator[None]:
    """Let every source of labels keep what the task needs: lists of tags, or the number -1.

    Commands that know only classes have the task "".
    """
    token = TASK.set(task)
    try:
        yield
    finally:
        TASK.reset(token)


def split_tags(name: str) -> list[str]:
    """Return the tags of a label. People also join them by commas, by | or by line breaks."""
    tags = (tag.strip() for tag in re.split("[;|,\n]", name))
    return [tag for tag in tags if tag and tag.lower() != NO_TAGS]


def join_tags(tags: Iterable[str]) -> str:
    return ";".join(sorted(set(tags))) or NO_TAGS


def names_for(task: str, names: Sequence[str]) -> list[str]:
    """Return labels in the one spelling of their task. Refuse those that belong to another task."""
    if task == "number":
        return number_names(names)
    if task == "tags":
        tags = {name: split_tags(name) for name in set(names) if name.strip(";|, ")}
        plainest = _plainest_spellings(set[str]().union(*tags.values()))
        _warn_of_alike(set(plainest.values()), noun="tags")
        words = Counter(word for tag in plainest for word in tag.split())
        spaced = [
            tag for tag in sorted(plainest) if " " in tag and min(map(words.__getitem__, tag.split())) > 1
        ]
        if spaced and not any(each[1:] for each in tags.values()):
            progress.warn(f"{spaced[0]:.60} counts as one tag. If it is several, join them with ; instead.")
        return [join_tags(map(plainest.__getitem__, tags[name])) if name in tags else "" for name in names]
    if task == UNSAID and (advice := other_task(names)):
        raise InputError(f"{advice} To keep each label as a class, add --task class.")
    distinct = set(names) - {""}
    are_scattered = len(distinct) > max(_MOST_GRADES, sum(map(bool, names)) / 2)
    if task == UNSAID and are_scattered and all(map(_NUMBER.fullmatch, distinct)):
        progress.note(
            f"These {len(distinct):,} numbers are read as classes. For measurements, add --task number."
        )
    return list(names)


def other_task(names: Sequence[str]) -> str:
    """Say which task these labels seem to be for, or return "" if they look like classes."""
    if several := next((name for name in names if ";" in name), None):
        return f"The label {several:.60} seems to list several tags. For those, add --task tags."
    if decimal := decimal_among(names):
        return f"The label {decimal:.40} seems to be a measurement. To learn numbers, add --task number."
    return ""


def are_measurements(distinct: Sequence[str]) -> bool:
    """Return whether these different labels have decimals, and are too many for grades."""
    return len(distinct) > _MOST_GRADES and bool(decimal_among(distinct))


def label_names(values: Sequence[object], known: Sequence[str] = ()) -> list[str]:
    """Return a class name for each value, or "" for none. Numbers index `known`, where it is given."""
    if (task := TASK.get()) in ("tags", UNSAID):
        values = [_listed(value, known, task) if isinstance(value, list) else value for value in values]
    if several := [value for value in values if isinstance(value, list) and len(value) > 1]:
        progress.warn(
            f"The labels are left out: {len(several):,} images have a list of them, such as "
            f"{several[0]!r:.40}, and an image can have only one class. Give a column that has one."
        )
        return [""] * len(values)
    values = [(*value, None)[0] if isinstance(value, list) else value for value in values]
    names = {value: _name(value) for value in set(values) if value == value}
    if any(map(_GRADE.fullmatch, names.values())):
        names |= {value: "-" for value in names if _text(value) == "-"}
    _remark_on_missing(values, {value for value, name in names.items() if not name and _is_word(value)})
    others = set(names.values()) - {"", "-1"}
    if "-1" in names.values() and (known or not (others == {"1"} or "-2" in others or task == "number")):
        if not known:
            (progress.warn if others == {"0", "1"} else progress.note)(
                "The label -1 is read as no label, as in scikit-learn. If it is a class, give it another "
                "number or a name."
            )
        names = {value: "" if name == "-1" else name for value, name in names.items()}
    by_number = {str(number): name for number, name in enumerate(known)}
    names |= {value: by_number.get(name, name) for value, name in names.items() if not isinstance(value, str)}
    return [names.get(value, "") for value in values]


def _listed(tags: list[object], known: Sequence[str], task: str) -> object:
    """Return a list of tags as one label."""
    if task == UNSAID and len(tags) < 2:
        return tags
    return join_tags(known[tag] if isinstance(tag, int) and tag < len(known) else _text(tag) for tag in tags)


def _is_word(value: object) -> bool:
    return isinstance(value, str | bytes) and bool(_text(value))


def _remark_on_missing(values: Sequence[object], words: set[object]) -> None:
    for word in sorted(words, key=_text):
        rows = progress.counted(sum(value == word for value in values), "row")
        if _text(word) == "-":
            progress.warn(f"The label - is read as no label: {rows}. If it is a class, write '- or a word.")
        else:
            progress.note(f"{_text(word)} is read as no label: {rows}. If it is a class, rename it.")


def plain_names(values: Sequence[object]) -> list[str]:
    """Read groups or splits as `label_names` reads classes, but with no remarks."""
    with progress.only_tasks(), reading_as(""):
        return label_names(values)


def checked_names(names: Sequence[str]) -> list[str]:
    """Join class names that look the same, blank those that list several classes, and warn of slips."""
    if (task := TASK.get()) in ("tags", "number") or (task == UNSAID and other_task(names)):
        return list(names)  # `names_for` sees to these
    plainest = _plainest_spellings({name.strip() for name in set(names)} - {""})
    classes = sorted(set(plainest.values()))
    spellings = {name.casefold() for name in classes}
    _warn_of_alike(classes)
    if not task and are_measurements(classes):
        progress.warn(
            f"The labels seem to be measurements, but count as {len(classes):,} classes here. Only "
            "`classify --task number` learns and scores numbers."
        )
    if (dates := list(filter(_DATE.fullmatch, classes))) and len(dates) < len(classes):
        progress.warn(
            f"The label {dates[0]} looks like a date that a spreadsheet made of a name such as 3-4. If so, "
            "format the column as text, and type the name again."
        )

    def is_several(name: str) -> bool:
        known = [part.strip().casefold() in spellings for part in re.split("[;|,]", name) if part]
        return len(known) > 1 and (all(known) or (";" in name and any(known)))

    if several := set(filter(is_several, classes)):
        progress.warn(
            f"Left out {progress.counted(sum(name.strip() in several for name in names), 'label')} with "
            f"several classes, such as {min(several)}, since an image can have only one. Choose one, or "
            "make the mixture a class by joining the names with +. `classify --task tags` learns several."
        )
    elif lists := [name for name in classes if ";" in name]:
        progress.warn(f"{lists[0]} counts as one class, since an image can have only one.")
    return ["" if name in several else plainest.get(name, name) for name in map(str.strip, names)]


def merged_rounds(rounds: Sequence[set[str]]) -> dict[str, str]:
    """Map each class name of several rounds of labels to its one spelling.

    A spreadsheet makes 1 of 01 and 1.5 of 1.50. Such names are one class, unless one round has both.
    """
    plainest = _plainest_spellings(set[str]().union(*rounds) - {""})
    numbers = _grouped(filter(_NUMBER.fullmatch, plainest), _slip_key)
    for forms in numbers.values():
        if forms[1:] and all(len(names.intersection(forms)) < 2 for names in rounds):
            longest = max(forms, key=len)
            progress.note(f"The labels {' and '.join(forms)} count as one class, {longest}.")
            plainest |= dict.fromkeys(forms, longest)
    _warn_of_alike(set(plainest.values()), rounds)
    return plainest


def _warn_of_alike(classes: Iterable[str], checked: Sequence[set[str]] = (), noun: str = "classes") -> None:
    """Warn of class names that may be slips for each other, unless they were `checked` together already."""
    groups = _grouped(classes, _slip_key)
    alike = [forms for key, forms in groups.items() if forms[1:] and (len(key) > 1 or key.isdecimal())]
    if alike := [forms for forms in alike if not any(names.issuperset(forms) for names in checked)]:
        progress.warn(
            f"The labels {' and '.join(alike[0])} count as {'two' if len(alike[0]) == 2 else 'different'} "
            f"{noun}. If they are one, spell them alike."
            + (f" So it is with {len(alike) - 1:,} more." if alike[1:] else "")
        )


def _grouped(names: Iterable[str], key: Callable[[str], str]) -> dict[str, list[str]]:
    groups: dict[str, list[str]] = {}
    for name in sorted(names):
        groups.setdefault(key(name), []).append(name)
    return groups


def _as_seen(name: str) -> str:
    """Return a name as a reader sees it, with plain spaces, dashes and quotes, and nothing invisible."""
    return " ".join(unicodedata.normalize("NFC", name).translate(_TYPOGRAPHY).split())


def _plainest_spellings(names: set[str]) -> dict[str, str]:
    """Map names that look the same to one of them. A name with no such twin stays as it is."""
    groups = _grouped(names, _as_seen).items()
    return {name: seen if seen in forms else forms[0] for seen, forms in groups for name in forms}


def _slip_key(name: str) -> str:
    """Return what names share that differ only in case, width, alphabet or a number's zeros."""
    if _NUMBER.fullmatch(name):
        return f"{Decimal(name.replace(',', '.')).normalize(Context(prec=len(name))):f}"
    return unicodedata.normalize("NFKC", _as_seen(name)).casefold().translate(_LIKE_LATIN)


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
    if "," in text and TASK.get() == "tags":
        return text  # 3,0 is two tags
    if _EXPONENT.fullmatch(text):
        text = str(float(text))
    return whole[1] if (whole := _WHOLE_NUMBER.fullmatch(text)) else text
