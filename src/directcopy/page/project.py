"""A project: the log of a person's work, kept in step with its tables and with a session."""

import threading
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from directcopy.core import progress
from directcopy.core.outputs import Outputs
from directcopy.data import Collection
from directcopy.data.labels import Label, Labels, join_tags
from directcopy.data.sources.naming import split_of
from directcopy.page.catalog import Catalog
from directcopy.page.draft import Draft
from directcopy.page.edits import Edit, Refused, SentLabel, carry_out, item_label
from directcopy.page.folder import CLICKS, LABELS, MARKS
from directcopy.page.labels_file import LabelsFile
from directcopy.page.log import Log
from directcopy.page.marks_file import ClicksFile, MarksFile
from directcopy.page.record import Kind, Record, grouped
from directcopy.page.table_file import IMAGE, TableFile
from directcopy.tasks.classify.examples import merge_labels
from directcopy.tasks.classify.session import Session


class Stroke(NamedTuple):
    image: str  # its id
    label: str
    points: list[list[int]]
    mark: str  # of a click that has no label


class Painting(NamedTuple):
    revision: int
    values: dict[str, int]  # of the classes in masks, by name and in that order
    strokes: list[Stroke]


class Inheritance(NamedTuple):
    """What a project takes over from a saved classifier, whose images follow the catalog's in the session."""

    classes: list[str]
    labels: Labels  # none if the file is too old to remember them


class Project:
    """Every change is in the log before it counts. Threads may share a project. `opening.py` makes one.

    Args:
        model: MODEL, as the person named it.
        outputs: The guard of what Export writes. The tables are people's work, and no outputs.
        list_whole_images: Returns the data as the brush sees it, which is not cut into tiles.
    """

    def __init__(
        self,
        folder: Path,
        log: Log,
        records: dict[Kind, Record],
        session: Session,
        model: str,
        outputs: Outputs,
        list_whole_images: Callable[[], Collection],
    ) -> None:
        self.folder, self.records, self.session = folder, records, session
        self._log, self._list_whole_images = log, list_whole_images
        self.model, self.outputs = model, outputs
        self.inheritance: Inheritance | None = None
        self._lock, self._catalogs = threading.RLock(), dict[Kind, Catalog]()
        self.tables: dict[Kind, TableFile] = {
            "labels": LabelsFile(folder / LABELS, self.records["labels"], partial(self.catalog, "labels")),
            "marks": MarksFile(folder / MARKS, self.records["marks"], partial(self.catalog, "marks")),
            "clicks": ClicksFile(folder / CLICKS, self.records["clicks"], partial(self.catalog, "marks")),
        }

    @property
    def facts(self) -> dict[str, Any]:
        """The project's `key` lasts as long as its log, and a browser keeps unsaved edits under it."""
        source = self.session.data.source.absolute()
        return {
            "name": progress.legible("/".join(source.parts[-2:]) if split_of(source.name) else source.name),
            "key": self.records["labels"].entries[0]["id"],
            "listing": self.catalog("labels").listing,
            "count": self.session.count,
            "task": self.records["labels"].task,
        }

    def catalog(self, kind: Kind) -> Catalog:
        """Return the images that can be labelled, or those that can be painted and clicked."""
        kind = "marks" if kind == "clicks" else kind
        catalog, images = self._catalogs.get(kind), self.session.images.collection
        if catalog and (kind == "marks" or catalog.collection is images or self.inheritance):
            return catalog
        with self._lock:
            data = self.session.data
            if kind == "marks":
                data = images = self._list_whole_images() if data.reading.tile else data
            catalog = self._catalogs.get("labels")
            if not catalog or catalog.collection is not images:
                catalog = Catalog(data, images, self.session.images, self.session.spec)
            self._log.add_images(catalog.listing, catalog.places())
            self._catalogs[kind] = catalog
            return catalog

    def edit(self, edit: Edit) -> list[str]:
        """Carry out an edit from the page, after any from the tables. Return what to tell the person."""
        with self._lock:
            self._read_tables()
            if (record := self.records[edit.kind]).has_entry(edit.id):
                return []
            remarks = self._find_absent(edit, draft := Draft(record, edit.id)) + carry_out(edit, draft)
            self.commit(draft)
            return remarks

    def commit(self, draft: Draft) -> None:
        record = draft.record
        items = {key: item for key, item in draft.changes["items"].items() if item}
        images = items if record.kind == "labels" else [stroke["image"] for stroke in items.values()]
        for image in (*images, *draft.changes["notes"]):
            if not draft.get("places", image):
                catalog = self.catalog(record.kind)
                place = catalog.place(image) if image in catalog.numbers else self._log.place_of(image)
                if not place:
                    raise Refused("The project has never had that image.")
                draft.set("places", image, place)
        self._log.append(record.kind, entry := draft.entry())
        record.apply(entry)
        if record.kind == "labels":
            self.relabel_session(None if draft.changes["classes"] else draft.changes["items"])

    def set(self, kind: Kind, **settings: Any) -> None:
        with self._lock:
            (draft := Draft(self.records[kind])).changes["settings"] |= settings
            self.commit(draft)

    def relabel_session(self, items: dict[str, Any] | None = None) -> None:
        """Give the session these items of the record, or else all. It refits only if its labels change."""
        record, numbers = self.records["labels"], self.catalog("labels").numbers
        own: dict[int, Label | None] = {}
        for item, images in grouped(record.sections["items"] if items is None else items):
            label = item and item_label(item)._replace(name=record.class_name(item))
            own |= {number: label for image in images for number in numbers.get(image, ())}
        labels = self._inherited_labels(None if items is None else own)
        for at, label in own.items():
            earlier = labels.get(at)
            labels[at] = merge_labels(earlier, label) if earlier and label else earlier or label
        if changed := {at: label for at, label in labels.items() if label != self.session.labels.get(at)}:
            self.session.relabel(self.session.labels.changed(changed))

    def inherited_classes(self) -> dict[str, str]:
        """Return the name that each class of a saved classifier has now, or "" if a person deleted it."""
        draft, names = Draft(self.records["labels"]), {}
        for name in self.inheritance.classes if self.inheritance else ():
            details = draft.get("classes", draft.merged_into(draft.get("inherited", name)))
            names[name] = "" if details["deleted"] else details["name"]
        return names

    def _inherited_labels(self, images: Iterable[int] | None) -> dict[int, Label | None]:
        """Return the labels that a saved classifier remembers for these images, or else for all."""
        if not self.inheritance:
            return {}
        names, labels, record = self.inherited_classes(), self.inheritance.labels, self.records["labels"]
        chosen = labels if images is None else {at: labels[at] for at in images if at in labels}

        def renamed(label: Label) -> Label | None:
            now = [names[name] for name in record.names_in(label.name) if names[name]]
            name = join_tags(now) if record.task == "tags" else "".join(now)
            return label._replace(name=name) if name else None

        return {at: renamed(label) for at, label in chosen.items()}

    def sync_tables(self) -> None:
        """Take in what people have saved in the tables, and write the tables anew if they are behind."""
        with self._lock:
            self._read_tables()
            for table in self.tables.values():
                table.write()

    def changes(self, kind: Kind, since: int) -> dict[str, Any]:
        """Return what a page that has the record up to revision `since` lacks, and what it should say."""
        with self._lock:
            self.sync_tables()
            record = self.records[kind]
            return {
                "revision": record.revision,
                "classes": record.changed_since(since, "classes"),
                "items": grouped(record.changed_since(since, "items")),
                "reports": [
                    {"id": entry_id, "kind": other.kind, **report}
                    for other in self.records.values()
                    for entry_id, report in other.present("reports")
                ],
                "problems": self.problems(),
            }

    def problems(self) -> list[str]:
        return [progress.legible(table.problem) for table in self.tables.values() if table.problem]

    def own_columns(self) -> dict[str, Callable[[], Sequence[str]]]:
        """Return the columns that a person has filled in labels.csv. Each gives a cell for every image."""
        with self._lock:
            self.sync_tables()
            table, catalog = self.tables["labels"], self.catalog("labels")
            rows = {
                (image, row["path"]): row for image, own in table.sheet(table.record).items() for row in own
            }

        def column(title: str) -> list[str]:
            return [
                rows.get(key, {}).get(title, "")
                for key in zip(catalog.ids, catalog.collection.paths, strict=True)
            ]

        titles = dict.fromkeys(title for row in rows.values() for title in row)
        return {
            title: partial(column, title)
            for title in titles
            if title == "group" or title not in (IMAGE, *table.titles)
        }

    def painting(self, kind: Kind = "marks") -> Painting:
        with self._lock:
            record = self.records[kind]
            classes = sorted(record.live_classes().values(), key=lambda details: details["value"])
            strokes = [
                Stroke(stroke["image"], record.class_name(stroke), stroke["points"], stroke.get("mark", ""))
                for _, stroke in record.present("items")
                if stroke["class"] or "mark" in stroke
            ]
            return Painting(
                record.revision, {details["name"]: details["value"] for details in classes}, strokes
            )

    def _find_absent(self, edit: Edit, draft: Draft) -> list[str]:
        """Find the images that changed while an edit waited in a browser, and name one that is gone."""
        named = [
            image
            for sent, keys in edit.items
            if sent
            for image in (keys if isinstance(sent, SentLabel) else [sent.image])
        ]
        gone = []
        for image in named:
            if image not in (catalog := self.catalog(edit.kind)).numbers and (
                place := draft.get("places", image) or self._log.place_of(image)
            ):
                if now := catalog.find_saved_again(place):
                    draft.set("places", image, place | {"became": now})
                elif draft.present_image(image) not in catalog.numbers:
                    gone.append(progress.legible(place["copies"][0][0], ""))
        return [
            f"{path} is missing or changed. Your work on it counts if it comes back." for path in gone[:1]
        ]

    def _read_tables(self) -> None:
        with suppress(OSError):
            self._log.restore()
        for table in self.tables.values():
            table.read(self.commit)
