"""Telling a change to a whole column of guesses, which checks none of them, from a person's corrections."""

from collections import Counter
from decimal import Decimal

import numpy as np

from directcopy.core import progress
from directcopy.core.errors import InputError
from directcopy.data.tables.class_names import TASK, split_tags
from directcopy.data.tables.number_labels import number_names, values_of
from directcopy.data.tables.parsing import Table

_FEWEST_CHANGED = 5  # guesses; fewer may well have been corrected one by one


def respelt(table: Table, names: list[str], guesses: list[str]) -> list[str]:
    """Return the guesses as the label column spells them, after any renaming or rounding there."""
    if TASK.get() == "tags":
        are_same = _same_tags(table, names, guesses)
    else:
        renamed = _renamed_classes(table, names, guesses)
        guesses = [renamed.get(guess, guess) for guess in guesses]
        are_same = _same_numbers(names, guesses) if TASK.get() == "number" else [False] * len(names)
    return [name if is_same else guess for name, guess, is_same in zip(names, guesses, are_same, strict=True)]


def _same_tags(table: Table, names: list[str], guesses: list[str]) -> list[bool]:
    """Return whether each label has the tags of its guess, of which some may have been renamed."""
    sets = [({*split_tags(guess)}, {*split_tags(name)}) for guess, name in zip(guesses, names, strict=True)]
    pairs = []
    for old, new in sets:
        added = min(new - old) if len(new - old) == 1 else ""
        pairs += [(tag, tag if tag in new else added) for tag in old] or [("", tag) for tag in new]
    renamed = _renamed_classes(table, [new for _, new in pairs], [old for old, _ in pairs])
    return [bool(old) and {renamed.get(tag, tag) for tag in old} == new for old, new in sets]


def _same_numbers(names: list[str], guesses: list[str]) -> list[bool]:
    """Return whether each label is its guess. A spreadsheet saves only the decimals that it shows."""
    try:
        with progress.only_tasks():
            new, old = (values_of(number_names(cells)) for cells in (names, guesses))
    except InputError:  # `names_for` will say so
        return [False] * len(names)
    gaps = abs(new - old)
    places = {Decimal(f"{value:.15g}").as_tuple().exponent for value in set(new[~np.isnan(gaps)].tolist())}
    is_rounded = (gaps > 0) & (gaps < 0.501 * 10.0 ** min([0, *map(int, places)]))
    are_all_rounded = is_rounded.sum() >= max(_FEWEST_CHANGED, (gaps > 0).sum() / 2)
    return list((gaps == 0) | (is_rounded & are_all_rounded))


def _renamed_classes(table: Table, names: list[str], guesses: list[str]) -> dict[str, str]:
    """Return the new name of each class that no row has any more, and most of whose guesses have one other.

    Replacing a name changes every guess, but nobody has looked at them. A table that holds only corrections
    is told by its lack of other rows.
    """
    present, sizes, pairs = set(names), Counter(guesses), Counter(zip(guesses, names, strict=True))
    renamed = {
        old: new
        for (old, new), count in pairs.items()
        if old and new and old not in present and count >= max(_FEWEST_CHANGED, sizes[old] // 2 + 1)
    }
    has_other_rows = any(new and old in ("", new) for old, new in pairs)
    if not has_other_rows and len(set(renamed.values()) - set(sizes)) < 2:
        return {}
    for old, new in list(renamed.items())[:1]:
        progress.note(
            progress.legible(f"In {table.file.name}, {old} seems to be renamed {new}, which checks no guess.")
        )
    return renamed
