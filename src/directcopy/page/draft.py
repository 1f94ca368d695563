"""An entry of the log while it is being made, and the rules that keep classes and their items consistent.

The person who made an edit may not have seen the latest changes: it can come from a second tab, from a
spreadsheet that has been open for hours, or from a browser that waited for the server. So a class is never
forgotten. A label for a merged class goes to the class that took it in, and one for a deleted class brings
that class back.
"""

import secrets
from collections import defaultdict
from functools import partial
from typing import Any

from directcopy.page.record import Changes, Entry, Record, grouped, joined_ids, split_ids

KEYS = "1234567890"
MASK_VALUES = 255  # a mask has one byte for each pixel, and the last value means "no data"


class Draft:
    """Changes to `record`, which stays as it is until the finished `entry` is applied to it."""

    def __init__(self, record: Record, entry_id: str = "") -> None:
        self.record, self.id = record, entry_id or secrets.token_hex(8)
        self.changes: Changes = defaultdict(dict)
        self.facts: dict[str, Any] = {}  # the entry's other fields
        live = record.live_classes()
        self.by_name = {details["name"]: class_id for class_id, details in live.items()}
        self._by_key = {details["key"]: class_id for class_id, details in live.items() if details["key"]}
        self._next_value = 1 + max((details["value"] for _, details in record.present("classes")), default=-1)

    def entry(self) -> Entry:
        changes = {section: grouped(values) for section, values in self.changes.items() if values}
        return {"id": self.id, "changes": changes, **self.facts}

    def get(self, section: str, key: str) -> Any:
        changed = self.changes[section]
        return changed[key] if key in changed else self.record.sections[section].get(key)

    def set(self, section: str, key: str, value: Any) -> None:
        self.changes[section][key] = value

    def items(self) -> dict[str, Any]:
        items = self.record.sections["items"] | self.changes["items"]
        return {key: item for key, item in items.items() if item}

    def present_image(self, image: str) -> str:
        """Return the id that an image has now. It changes if its file comes late, or is saved again."""
        return str((self.get("places", image) or {}).get("became", image))

    def add_class(self, name: str, class_id: str = "", key: str = "", value: int | None = None) -> str:
        """Make a class, and return its id. If the name is taken, `class_id` comes to mean that class."""
        key, value = key or self._free_key(), self._next_value if value is None else value
        return self._revive(class_id or secrets.token_hex(6), {"name": name, "key": key, "value": value})

    def merged_into(self, class_id: str) -> str:
        """Return the class that holds this class's items now, which may be itself and may be deleted."""
        while into := self.get("classes", class_id).get("into"):
            class_id = into
        return class_id

    def usable_class(self, ids: str) -> str:
        """Return the live class or tags that an item of these belongs to. "" is no class, and stays so."""

        def usable(class_id: str) -> str:
            details = self.get("classes", class_id := self.merged_into(class_id))
            return self._revive(class_id, details) if details["deleted"] else class_id

        return ids and joined_ids(map(usable, split_ids(ids)))

    def retagged(self, ids: str, added: str = "", removed: str = "") -> str:
        """Return the tags `ids`, with some added and some removed."""
        kept = set(split_ids(ids)).difference(map(self.merged_into, split_ids(removed)))
        return joined_ids(kept.union(split_ids(added)))

    def label_of(self, ids: str) -> str:
        return self.record.label_of(ids, partial(self.get, "classes"))

    def rename(self, class_id: str, name: str) -> None:
        self._store(class_id, self.get("classes", class_id) | {"name": name})

    def give_key(self, class_id: str, key: str) -> None:
        """The class that has this key now takes the other's key in exchange."""
        details = self.get("classes", class_id)
        if not details["deleted"] and (holder := self._by_key.get(key, class_id)) != class_id:
            self._store(holder, self.get("classes", holder) | {"key": details["key"]})
        self._store(class_id, details | {"key": key})

    def merge(self, class_id: str, into: str) -> None:
        if not self.get("classes", class_id)["deleted"] and (into := self.usable_class(into)) != class_id:
            for key, item in self._members(class_id).items():
                self.set("items", key, item | {"class": self.retagged(item["class"], into, class_id)})
            self._store(class_id, self.get("classes", class_id) | {"deleted": True, "into": into})

    def delete(self, class_id: str) -> None:
        """Its items go too, also those of images that are missing now. An image keeps its other tags."""
        if not self.get("classes", class_id)["deleted"]:
            for key, item in self._members(class_id).items():
                rest = item | {"class": self.retagged(item["class"], removed=class_id)}
                self.set("items", key, rest if self.record.task == "tags" else None)
            self._store(class_id, self.get("classes", class_id) | {"deleted": True})

    def undo(self, entry_id: str) -> int:
        """Take back whatever an entry did that nobody has changed since. Count the items that were left."""
        self.facts["undoes"] = entry_id
        classes = self.record.class_reversal(entry_id)
        wanted = {key: details for key, details in classes.items() if details and not details["deleted"]}
        for class_id, details in wanted.items():
            if self.get("classes", class_id)["deleted"]:
                self._revive(class_id, details)
            else:
                self.give_key(class_id, details["key"])
                if details["name"] not in self.by_name:
                    self.rename(class_id, details["name"])
        items, changed_since = self.record.reversal(entry_id, "items")
        for key, item in items.items():
            if item and (usable := self.usable_class(item["class"])) != item["class"]:
                item = item | {"class": usable}
            self.set("items", key, item)
        for class_id, details in classes.items():
            if class_id in wanted:
                continue
            if details and details.get("into"):
                self.merge(class_id, details["into"])
            elif not self._members(class_id):
                self.delete(class_id)
        for section in ("notes", "columns", "reports", "settings"):
            self.changes[section] |= self.record.reversal(entry_id, section)[0]
        return changed_since

    def _free_key(self) -> str:
        return next((key for key in KEYS if key not in self._by_key), "")

    def _members(self, class_id: str) -> dict[str, Any]:
        return {key: item for key, item in self.items().items() if class_id in split_ids(item["class"])}

    def _revive(self, class_id: str, details: dict[str, Any]) -> str:
        """Make a class live, with its own key and value if they are free. Return it, or its namesake."""
        name, key, value = details["name"], details["key"], details["value"]
        if name in self.by_name:
            self._store(class_id, details | {"deleted": True, "into": self.by_name[name]})
            return self.by_name[name]
        if key in self._by_key:
            key = self._free_key()
        if self.record.kind != "labels":
            taken = {self.get("classes", other)["value"] for other in self.by_name.values()}
            value = min(set(range(MASK_VALUES)) - taken) if value in taken or value >= MASK_VALUES else value
        self._next_value = max(self._next_value, value + 1)
        self._store(class_id, {"name": name, "key": key, "value": value, "deleted": False})
        return class_id

    def _store(self, class_id: str, details: dict[str, Any]) -> None:
        for index, field in ((self.by_name, "name"), (self._by_key, "key")):
            if (earlier := self.get("classes", class_id)) and index.get(earlier[field]) == class_id:
                del index[earlier[field]]
            if details[field] and not details["deleted"]:
                index[details[field]] = class_id
        self.set("classes", class_id, details)
