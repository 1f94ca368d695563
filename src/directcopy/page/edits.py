"""What the page sends when a person changes labels or classes, and which class names it may use."""

import re
from collections.abc import Sequence
from typing import Annotated, Literal

from pydantic import BaseModel, Field

from directcopy.core import progress
from directcopy.data.labels import Label
from directcopy.data.sources.labels import checked_names, label_names
from directcopy.data.sources.locating import repaired

LONGEST_NAME = 100

# A table's reader takes these for a list, for a defused formula, or for stray space.
_MISREAD = re.compile(r"\[.*\]|'[=+\-@].*|[\s\u200b\ufeff].*|.*[\s\u200b\ufeff]")


class Refused(ValueError):
    """A request that would fail however often it were sent."""


class SentLabel(BaseModel):
    name: str
    chosen: str = ""
    drawn_from: Annotated[int, Field(ge=0, lt=2**53)] = 0
    group: str = ""
    split: Literal["", "train", "val", "test", "unlabeled"] = ""


class Group(BaseModel):
    label: SentLabel | None  # None takes the label away
    images: list[int]


class Edit(BaseModel):
    id: Annotated[str, Field(max_length=64)]  # an edit that is sent twice counts once
    labels: list[Group] = []
    classes: list[str] = []  # in their new order; those that the page did not know of follow
    dropped: list[str] = []  # classes that go, if they have no label left

    def changes(self, images: int) -> dict[int, Label | None]:
        changes: dict[int, Label | None] = {}
        for group in self.labels:
            label = Label(**group.label.model_dump()) if group.label else None
            changes |= dict.fromkeys(group.images, label)
        if changes and not 0 <= min(changes) <= max(changes) < images:
            raise Refused(f"The images are numbered from 0 to {images - 1:,}.")
        return changes


def require_names(classes: Sequence[str], known: Sequence[str]) -> None:
    """Refuse a new class that would not come back from labels.csv as it was written."""
    new = sorted(set(classes) - set(known))
    with progress.only_tasks():
        for name in new:
            if not 0 < len(name) <= LONGEST_NAME:
                raise Refused(f"A class's name has 1 to {LONGEST_NAME} characters.")
            is_plain = progress.legible(name, "") == name == repaired(name) and not _MISREAD.fullmatch(name)
            if not is_plain or (name != "-1" and label_names([name]) != [name]):
                raise Refused(
                    f"A table would not keep “{progress.legible(name, '')}” as a class. Choose another name."
                )
        if new and "" in (checked := checked_names(classes)):
            raise Refused(
                f"A table would read “{classes[checked.index('')]}” as several classes. Join them with +."
            )
