"""What the page sends when a person changes something, and which names a class may have."""

import re
from collections.abc import Callable, Collection, Sequence
from itertools import count
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, TypeAdapter, model_validator

from directcopy.core import progress
from directcopy.data.labels import Label, relabelled, split_tags
from directcopy.data.tables.class_names import checked_names, label_names
from directcopy.data.tables.parsing import repaired
from directcopy.data.tables.schema import AREA, NONE
from directcopy.page.draft import Draft
from directcopy.page.record import NOUNS, Record, split_ids

LONGEST_NAME = 100
MOST_POINTS = 2000  # of a stroke
STROKE_ID = r"^s[0-9a-z]{1,40}$"  # no spreadsheet takes that for a number

# A table's reader takes these for a list, or for stray space.
_MISREAD = re.compile(r"\[.*\]|[\s\u200b\ufeff].*|.*[\s\u200b\ufeff]")

Id = Annotated[str, Field(min_length=1, max_length=64, pattern=r"^[^;]*$")]
StrokeId = Annotated[str, Field(pattern=STROKE_ID)]
Key = Annotated[str, Field(pattern=r"^[0-9]?$")]
Count = Annotated[int, Field(ge=0, lt=2**53)]


class Refused(ValueError):
    """A request that would fail however often it were sent."""


class UsedClass(BaseModel):
    name: str
    key: Key = ""


class ClassChange(BaseModel):
    name: str | None = None
    key: Key | None = None
    deleted: bool = False
    into: str = ""


class SentLabel(BaseModel):
    class_id: str = Field(alias="class")  # as the record holds it
    change: Literal["", "add", "remove"] = ""  # only these tags, so that those from another tab stay
    chosen: Annotated[str, Field(pattern=r"^[a-z]{0,20}$")] = ""
    drawn_from: Count = 0
    position: Count = 0
    confirmed: bool = False


class SentStroke(BaseModel):
    class_id: Id = Field(alias="class")
    image: Id
    points: Annotated[list[tuple[Count, Count]], Field(min_length=1, max_length=MOST_POINTS)]


class SentClick(BaseModel):
    """An object of a class, a place that is no object, or two corners within which all is clicked."""

    class_id: str = Field(alias="class", default="")
    image: Id
    points: list[tuple[Count, Count]]
    mark: str = ""
    found: bool = False  # the counter found it, and a person confirmed that

    @model_validator(mode="after")
    def _is_one_of_those(self) -> "SentClick":
        if self.mark not in (("",) if self.class_id else (NONE, AREA)):
            raise ValueError("A click has a class or a mark.")
        if len(self.points) != 1 + (self.mark == AREA) or (self.mark == AREA and not is_area(self.points)):
            raise ValueError("A click has one point, and an area has its top left and its bottom right.")
        return self


class _Edit(BaseModel):
    """An edit needs no other: it names images by their content, and describes the classes that it uses."""

    id: Id  # an edit that is sent twice counts once
    uses: dict[Id, UsedClass] = {}  # those that the project lacks are made
    classes: dict[Id, ClassChange] = {}
    undoes: str = ""  # an earlier edit, or an edit of a table. To redo is to undo an undo.
    dismisses: str = ""  # the report of an edit of a table


class LabelsEdit(_Edit):
    kind: Literal["labels"]
    items: list[tuple[SentLabel | None, list[Id]]] = []  # a label, or None to clear it, and its images


class MarksEdit(_Edit):
    kind: Literal["marks"]
    items: list[tuple[SentStroke | None, list[StrokeId]]] = []


class ClicksEdit(_Edit):
    kind: Literal["clicks"]
    items: list[tuple[SentClick | None, list[StrokeId]]] = []
    width: Literal[0] | Annotated[float, Field(ge=3, le=2000)] | None = None  # 0 has it guessed again


Edit = LabelsEdit | MarksEdit | ClicksEdit
parse_edit: Callable[[bytes], Edit] = TypeAdapter(Annotated[Edit, Field(discriminator="kind")]).validate_json


def carry_out(edit: Edit, draft: Draft) -> list[str]:
    """Put an edit's changes in `draft`. Return what to tell the person, if all did not go as they asked."""
    remarks = []
    if edit.undoes and (kept := draft.undo(edit.undoes)):
        remarks.append(
            f"Undo left {progress.counted(kept, NOUNS[edit.kind])} alone that had been changed since."
        )
    if edit.kind == "clicks" and edit.width is not None:
        draft.set("settings", "width", edit.width)
    if edit.dismisses:
        draft.set("reports", edit.dismisses, None)
    for class_id, used in edit.uses.items():
        if not draft.get("classes", class_id):
            remarks += _add_class(draft, class_id, used)
    areas = (
        [item for item in draft.items().values() if item.get("mark") == AREA] if edit.kind == "clicks" else []
    )
    for sent, named in edit.items:
        keys = list(map(draft.present_image, named)) if edit.kind == "labels" else named
        if sent is None:
            draft.changes["items"] |= dict.fromkeys(keys)
        elif isinstance(sent, SentLabel):
            label = Label(
                _class(draft, sent.class_id, sent.change), **sent.model_dump(exclude={"class_id", "change"})
            )
            give_label(draft, keys, label, sent.change)
        else:
            stroke = {
                "class": _class(draft, sent.class_id),
                "image": draft.present_image(sent.image),
                "points": [list(point) for point in sent.points],
            }
            if isinstance(sent, SentClick):
                if sent.found and any(lies_in(stroke, area) for area in areas):
                    continue  # another tab has confirmed that part, so the object would count twice
                stroke |= {"mark": sent.mark} if sent.mark else {}
            draft.changes["items"] |= dict.fromkeys(keys, stroke)
    for class_id, change in edit.classes.items():
        _change_class(draft, class_id, change)
    if edit.kind != "labels" and draft.changes["classes"]:
        from directcopy.tasks.segment.marks import MOST_CLASSES  # it is slow to import

        if len(draft.by_name) > MOST_CLASSES:
            raise Refused(f"There can be {MOST_CLASSES} classes at most within images.")
    return remarks


def give_label(draft: Draft, images: list[str], label: Label, change: str = "") -> None:
    """Label these images. `label.name` is a class's id, or the tags that `change` adds or removes."""
    made: dict[int, Any] = {}  # images that had the same label share the new one too
    for image in images:
        if id(earlier := draft.get("items", image)) not in made:
            tags, given = earlier["class"] if earlier else "", label
            if change:
                delta = (label.name, "") if change == "add" else ("", label.name)
                given = label._replace(name=draft.retagged(tags, *delta))
            made[id(earlier)] = earlier, label_item(relabelled(earlier and item_label(earlier), given))
        if change != "remove" or (earlier and earlier["class"]):
            draft.set("items", image, made[id(earlier)][1])


def is_area(corners: Sequence[Sequence[int]]) -> bool:
    (left, top), (right, bottom) = corners
    return left < right and top < bottom


def lies_in(click: dict[str, Any], area: dict[str, Any]) -> bool:
    (x, y), ((left, top), (right, bottom)) = click["points"][0], area["points"]
    return bool(click["image"] == area["image"] and left <= x < right and top <= y < bottom)


def label_item(label: Label) -> dict[str, Any]:
    """Return a label as the record holds it. `label.name` is a class's id."""
    origin = zip(Label._fields[1:], label[1:], strict=True)
    return {"class": label.name, **{field: value for field, value in origin if value}}


def item_label(item: dict[str, Any]) -> Label:
    """Return the label that the record holds as `item`. Its `name` is a class's id."""
    return Label(item["class"], **{field: item[field] for field in Label._fields[1:] if field in item})


def _class(draft: Draft, ids: str, change: str = "") -> str:
    if not all(draft.get("classes", class_id) for class_id in split_ids(ids)):
        raise Refused("The project has no such class.")
    if (change or ";" in ids) and draft.record.task != "tags":
        raise Refused("The project's labels are classes, and not tags.")
    return ids if change == "remove" else draft.usable_class(ids)


def _add_class(draft: Draft, class_id: str, used: UsedClass) -> list[str]:
    """A class whose name cannot be kept gets another, so that the labels that were given to it are kept."""
    name, fault = used.name, name_fault(used.name, draft.by_name, draft.record)
    if fault:
        names = (f"Class {number}" for number in count(len(draft.by_name) + 1))
        name = next(name for name in names if name not in draft.by_name)
    draft.add_class(name, class_id, used.key)
    return [f"{fault} It is called “{name}” until you rename it."] if fault else []


def _change_class(draft: Draft, class_id: str, change: ClassChange) -> None:
    if not draft.get("classes", class_id) or (change.into and not draft.get("classes", change.into)):
        raise Refused("The project has no such class.")
    if change.into:
        draft.merge(class_id, change.into)
    elif change.deleted:
        draft.delete(class_id)
    if change.name is not None and draft.by_name.get(change.name) != class_id:
        if change.name in draft.by_name:
            raise Refused(f"There is a class “{change.name}” already.")
        others = draft.by_name.keys() - {draft.get("classes", class_id)["name"]}
        if fault := name_fault(change.name, others, draft.record):
            raise Refused(f"{fault} Choose another name.")
        draft.rename(class_id, change.name)
    if change.key is not None:
        draft.give_key(class_id, change.key)


def name_fault(name: str, others: Collection[str], record: Record) -> str:
    """Return why a table would not give back `name` as a class beside `others`, or "" if it would."""
    if name in others:
        return ""
    if not 0 < len(name) <= LONGEST_NAME:
        return f"A class's name has 1 to {LONGEST_NAME} characters."
    if record.task == "tags" and split_tags(name) != [name]:
        return f"A table would not keep “{progress.legible(name, '')}” as one tag."
    with progress.only_tasks():
        is_reserved = record.kind == "clicks" and name.lower() in (AREA, NONE)
        is_plain = not is_reserved and progress.legible(name, "") == name == repaired(name)
        if not is_plain or _MISREAD.fullmatch(name) or (name != "-1" and label_names([name]) != [name]):
            return f"A table would not keep “{progress.legible(name, '')}” as a class."
        if not re.search("[;|,]", "".join(names := [*others, name])):
            return ""
        for spelt, after, before in zip(
            names, checked_names(names), [*checked_names(names[:-1]), name], strict=True
        ):
            if before and not after:
                return f"A table would read “{spelt}” as several classes, unless they are joined with +."
    return ""
