"""What a project's log adds up to. There is a record each for the labels, the brush's marks and the clicks.

A record is a few sections, each a dictionary. An entry of the log sets some of their keys, and None stands
for a key that was removed. No value is ever changed in place.

| section | key | value |
| --- | --- | --- |
| `classes` | a class's id | `name`, `key`, `value`, `deleted`, and `into` if it was merged |
| `items`, of labels | an image's id | `class`, and the fields of `Label` that say how it was given |
| `items`, of marks | a stroke's id | `class`, `image`, `points`, and the `notes` beside each point |
| `items`, of clicks | a click's id | as a stroke of one point, or the `mark` NONE, or AREA with two corners |
| `settings` | `task` of labels, `width` of clicks | what a label is, and an object's usual width |
| `notes` | an image's id | the cells of a person's own columns, by the path of each copy |
| `columns` | a title | true, for each of those columns |
| `places` | an image's id | its `checksum`, `tile`, `pixels` and `copies`, and any id that it `became` |
| `reports` | an entry's id | what that edit of a table changed, until a person has seen it |
| `brought_in` | an image's id | the class that `--labels` gave it |
| `inherited` | a class's name in MODEL, if that is a saved classifier | the class's id |

An item's `class` is "" for "not sure", and for a `typed` text that cannot be a class. Where labels are
tags, each tag is a class, and an item's `class` holds their ids, as `joined_ids` writes them.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, Literal, NamedTuple

from directcopy.data.labels import join_tags, split_tags

Kind = Literal["labels", "marks", "clicks"]
KINDS: tuple[Kind, ...] = ("labels", "marks", "clicks")
NOUNS = {"labels": "label", "marks": "stroke", "clicks": "click"}  # for one item
Changes = dict[str, dict[str, Any]]  # by section and key
# An entry has an `id` and `changes`. It may name the entry that it `undoes`, or the `sheet` it came from.
Entry = dict[str, Any]


class Replaced(NamedTuple):
    """What an entry found and wrote under one key, and which entries count as its writer before and after."""

    value: Any
    written: Any
    writer_before: str
    writer_after: str


class Record:
    def __init__(self, kind: Kind, entries: Iterable[Entry] = ()) -> None:
        self.kind, self.entries = kind, list[Entry]()
        self.sections: Changes = defaultdict(dict)
        self._writers: dict[str, dict[str, str]] = defaultdict(dict)
        self._replaced: dict[str, dict[str, dict[str, Replaced]]] = {}  # by entry, section and key
        for entry in entries:
            self.apply(entry)

    @property
    def revision(self) -> int:
        return len(self.entries)

    @property
    def task(self) -> str:
        return self.sections["settings"].get("task") or "class"

    def names_in(self, label: str) -> list[str]:
        """Return the classes that a label names: its tags, or else itself."""
        return split_tags(label) if self.task == "tags" else [label] * bool(label)

    def has_entry(self, entry_id: str) -> bool:
        return entry_id in self._replaced

    def present(self, section: str) -> Iterator[tuple[str, Any]]:
        """Yield a section's keys with their values, leaving out those that were removed."""
        return ((key, value) for key, value in self.sections[section].items() if value is not None)

    def live_classes(self) -> dict[str, dict[str, Any]]:
        return {key: value for key, value in self.present("classes") if not value["deleted"]}

    def class_name(self, item: Mapping[str, Any]) -> str:
        return self.label_of(item["class"], self.sections["classes"].__getitem__)

    def label_of(self, ids: str, details: Callable[[str], Any]) -> str:
        """Return an item's `class` as a table and a session spell it. `details` looks up a class."""
        names = [details(class_id)["name"] for class_id in split_ids(ids)]
        return ids and (join_tags(names) if self.task == "tags" else names[0])

    def apply(self, entry: Entry) -> None:
        """Take in the next entry. An undo also hands each key back to its earlier writer."""
        replaced = self._replaced[entry["id"]] = {}
        for section, groups in entry["changes"].items():
            values, writers = self.sections[section], self._writers[section]
            undone = self._replaced.get(entry.get("undoes", ""), {}).get(section, {})
            replaced[section] = {}
            for value, keys in groups:
                for key in keys:
                    before = writers.get(key, "")
                    is_undone = key in undone and undone[key].writer_after == before
                    writers[key] = undone[key].writer_before if is_undone else entry["id"]
                    replaced[section][key] = Replaced(values.get(key), value, before, writers[key])
                    values[key] = value
        self.entries.append(entry)

    def reversal(self, entry_id: str, section: str) -> tuple[dict[str, Any], int]:
        """Return the values that would undo an entry, and how many keys stay because they changed since."""
        replaced, writers = self._replaced.get(entry_id, {}).get(section, {}), self._writers[section]
        values = {key: old.value for key, old in replaced.items() if writers[key] == old.writer_after}
        return values, len(replaced) - len(values)

    def class_reversal(self, entry_id: str) -> dict[str, Any]:
        """Return the classes that would undo an entry. A class's key is undone apart from the rest of it."""
        classes = self.reversal(entry_id, "classes")[0]
        for class_id, (old, written, *_) in self._replaced.get(entry_id, {}).get("classes", {}).items():
            if class_id not in classes:
                now = self.sections["classes"][class_id]
                rest = old if now | {"key": written["key"]} == written else now
                key = old["key"] if old and now["key"] == written["key"] else now["key"]
                if (details := rest and rest | {"key": key}) != now:
                    classes[class_id] = details
        return classes

    def changed_since(self, revision: int, section: str) -> dict[str, Any]:
        """Return the present value of each key that an entry after `revision` has set."""
        values = self.sections[section]
        later = (self._replaced[entry["id"]].get(section, ()) for entry in self.entries[revision:])
        return {key: values[key] for keys in later for key in keys}


def split_ids(ids: str) -> list[str]:
    return [class_id for class_id in ids.split(";") if class_id]


def joined_ids(ids: Iterable[str]) -> str:
    """One id stays as it is. With none, the result still differs from "not sure"."""
    return ";".join(sorted(set(ids))) or ";"


def grouped(values: Mapping[str, Any]) -> list[tuple[Any, list[str]]]:
    """Return each value once, with its keys. One label often goes to thousands of images."""
    groups: dict[int, tuple[Any, list[str]]] = {}
    for key, value in values.items():
        groups.setdefault(id(value), (value, []))[1].append(key)
    return list(groups.values())
