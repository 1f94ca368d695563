"""Whatever happens to a project, no label, tag, stroke or click is lost, or ends on the wrong picture.

Hypothesis drives the server's real app through tabs, spreadsheets, kills, a full disk and a changing folder.
A plain dictionary holds what the person meant. After every move, the page's reply, the classifier's labels
and all tables must agree with it. DIRECTCOPY_TEST_SEQUENCES asks for a longer run.
"""

import asyncio
import csv
import hashlib
import io
import json
import os
import shutil
import sys
from collections import Counter
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from itertools import count
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    precondition,
    rule,
    run_state_machine_as_test,
)
from PIL import Image

from directcopy.core import progress
from directcopy.core.files import cache_folder
from directcopy.page.opening import open_project
from directcopy.page.routes import build_app
from directcopy.page.start import Startup
from directcopy.tasks.context import Context, open_context

resource = pytest.importorskip("resource")

SEQUENCES = int(os.environ.get("DIRECTCOPY_TEST_SEQUENCES", 10))  # for each task
PICTURES, PATHS = 6, ["a.png", "b.png", "=c.png", "in/a.png", "in/猫.png", "d.png"]
NAMES = ["red", "blue", "＋陽性", "-1", 'a "b" c']
KINDS = "labels", "marks", "clicks"
UNUSABLE, AREA, NONE = "N/A", "(area)", "(none)"

tabs, kinds, names = st.integers(0, 1), st.sampled_from(KINDS), st.sampled_from(NAMES)
choices, paths, pictures = st.integers(0, 11), st.sampled_from(PATHS), st.integers(0, PICTURES - 1)


def one_of(options, choice):
    return (options := list(options))[choice % len(options)] if options else None


def plain(cell):
    return cell.removeprefix("'").removeprefix("./")


def tags_in(text):
    """A label's tags, or their ids. With none, the record holds ";" and a table "none"."""
    return set(text.split(";")) - {"", "none"}


def joined(tags, none=";"):
    return ";".join(sorted(set(tags))) or none


def points_in(row):
    cells = [int(row[title]) for title in ("x", "y", "left", "top", "right", "bottom") if row.get(title)]
    return [cells[at : at + 2] for at in range(0, len(cells), 2)]


@dataclass
class Tab:
    """It learns of other tabs' changes only when it looks."""

    ids: dict = field(default_factory=dict)  # by picture
    classes: dict = field(default_factory=lambda: {kind: {} for kind in KINDS})  # names by id
    outbox: list = field(default_factory=list)
    done: list = field(default_factory=list)
    undone: list = field(default_factory=list)


@dataclass
class Spreadsheet:
    """Each row is its cells, and under `key` the picture or the stroke that the person sees in it."""

    titles: list
    rows: list
    classes: dict  # ids by name, when it was opened
    taken: list  # the rows of the last save that the server has read
    paths: set
    unread: list | None = None


class Meant:
    """What the person meant: a dictionary, in which each value also remembers the step that set it.

    The keys are (kind, "item", picture or stroke), (kind, "class", id) and ("labels", "note", picture).
    An item is (class id or ids of tags, picture, points, mark), and a class is (name, whether it is live,
    merged into).
    """

    def __init__(self, has_tags):
        self.has_tags = has_tags
        self.values, self.setters, self.steps, self.step = {}, {}, {}, None

    def begin(self, step):
        self.step, self.steps[step] = step, {}

    def set(self, key, value, setter=None):
        before = self.steps[self.step].get(key, (self.values.get(key), self.setters.get(key)))[:2]
        self.values[key], self.setters[key] = value, setter[0] if setter else self.step
        self.steps[self.step][key] = (*before, self.setters[key])

    def all(self, kind, part):
        return {key[2]: value for key, value in self.values.items() if key[:2] == (kind, part) and value}

    def live(self, kind):
        return {name: class_id for class_id, (name, is_live, _) in self.all(kind, "class").items() if is_live}

    def are_tags(self, kind):
        return self.has_tags and kind == "labels"

    def final(self, kind, class_id):
        if ";" in class_id:
            return joined(self.final(kind, tag) for tag in tags_in(class_id))
        while class_id and (into := self.values[kind, "class", class_id][2]):
            class_id = into
        return class_id

    def use(self, kind, class_id, name=None):
        """A class that is used exists, however it was deleted or whoever else made one of its name."""
        if not class_id:
            return ""
        if ";" in class_id:
            return joined(self.use(kind, tag) for tag in sorted(tags_in(class_id)))
        if (kind, "class", class_id) in self.values:
            name, is_live, _ = self.values[kind, "class", class_id := self.final(kind, class_id)]
            if is_live:
                return class_id
        namesake = self.live(kind).get(name)
        self.set((kind, "class", class_id), (name, not namesake, namesake))
        return namesake or class_id

    def end_class(self, kind, class_id, into):
        name, is_live, _ = self.values[kind, "class", class_id]
        if is_live and (into := into and self.use(kind, into)) != class_id:
            for key, item in self.all(kind, "item").items():
                if class_id in tags_in(item[0]):
                    rest = joined(tags_in(item[0]) - {class_id} | tags_in(into or ""))
                    self.set((kind, "item", key), (rest, *item[1:]) if into or self.are_tags(kind) else None)
            self.set((kind, "class", class_id), (name, False, into))


class Machine(RuleBasedStateMachine):
    def __init__(self, world):
        super().__init__()
        self.world, self.photos, self.folder = world, world.root / "photos", world.root / "project"
        for folder in (self.photos, self.folder, cache_folder() / "parts"):
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir(parents=True)
        (self.photos / "in").mkdir()
        self.files, self.meant, self.tabs, self.sheets = {}, Meant(world.task == "tags"), [Tab(), Tab()], {}
        self.running, self.app, self.is_full, self.serial = ExitStack(), None, False, count(1)
        self.pictures, self.ids, self.fixed, self.reports = {}, {}, {}, {}
        self.copied = set()
        world.moves["sequences"] += 1

    @initialize(colours=st.lists(pictures, min_size=3, max_size=3))
    def begin(self, colours):
        for path, picture in zip(PATHS, [0, *colours], strict=False):
            self.put_image(path, picture)
        self.start()
        self.tabs[0].ids = dict(self.ids)
        for at, name in enumerate(NAMES[:2]):
            self.label(0, [at], name)
            self.paint(0, at, name)
            self.click(0, at, name)
        self.look(1)
        for kind in KINDS:
            self.open_sheet(kind)
        self.check()

    def teardown(self):
        """Everything that is still waiting must arrive."""
        try:
            if self.pictures and not sys.exception():
                self.is_full = False
                self.stop(kill=True)
                self.start()
        finally:
            self.running.close()

    # The server

    def ask(self, route, body=None):
        path, _, query = route.partition("?")
        content, reply = json.dumps(body).encode(), []
        scope = {"type": "http", "method": "POST" if body else "GET", "path": f"/t/{path}"}
        scope |= {"raw_path": scope["path"].encode(), "query_string": query.encode()}
        scope["headers"] = [(b"host", b"127.0.0.1")]

        async def receive():
            return {"type": "http.request", "body": content}

        async def send(message):
            reply.append(message)

        limits = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (1, limits[1]) if self.is_full else limits)
        try:
            self.world.loop.run_until_complete(self.app(scope, receive, send))
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        return reply[0]["status"], json.loads(reply[1]["body"]) if reply[0]["status"] == 200 else reply[1][
            "body"
        ]

    @precondition(lambda self: not self.app)
    @rule()
    def start(self):
        self.is_full, startup, context = False, Startup(), self.world.context(self.files)
        self.project = startup.project = self.running.enter_context(
            open_project(
                self.folder,
                context,
                self.photos,
                context.open(self.photos),
                task=None if self.pictures else self.world.task,
            )
        )
        self.app, self.world.moves["starts"] = build_app(startup, "t", None), self.world.moves["starts"] + 1
        self.listed = {path: self.files[path] for path in self.project.session.images.paths}
        self.ids = dict(zip(self.listed.values(), self.ask("ids")[1], strict=True))
        self.copied |= {picture for picture, copies in Counter(self.listed.values()).items() if copies > 1}
        assert len(set(self.ids.values())) == len(self.ids)
        for picture, image in self.ids.items():
            assert self.pictures.setdefault(image, picture) == picture
        self.settle()

    @precondition(lambda self: self.app)
    @rule(kill=st.booleans())
    def stop(self, kill):
        """A kill leaves the files as they are at this moment."""
        if self.app:
            kept = {file: file.read_bytes() for file in self.folder.iterdir()}
            self.running.close()
            if kill or self.is_full:
                for file in self.folder.iterdir():
                    file.unlink()
                for file, content in kept.items():
                    file.write_bytes(content)
            self.app = None

    @precondition(lambda self: self.app)
    @rule(tab=tabs, image=choices, name=names)
    def kill_after_the_log_and_before_the_table_or_the_reply(self, tab, image, name):
        if not self.is_full:
            self.is_full = True
            self.label(tab, [image], name)
            self.is_full, self.project.tables["labels"].write = False, lambda: None
            self.send(*self.tabs[tab].outbox[0])
            self.stop(kill=True)

    @rule()
    def fill_or_free_the_disk(self):
        self.is_full = not self.is_full
        self.settle()

    # The folder of images

    @rule(path=paths, picture=pictures)
    def put_image(self, path, picture):
        """It may be new, a copy of another, or in place of another."""
        (self.photos / path).write_bytes(self.world.contents[picture])
        self.files[path] = picture

    @rule(source=choices, path=paths)
    def move_image(self, source, path):
        (self.photos / (source := one_of(self.files, source))).replace(self.photos / path)
        self.files[path] = self.files.pop(source)

    @precondition(lambda self: len(self.files) > 1)
    @rule(choice=choices)
    def remove_image(self, choice):
        (self.photos / (path := one_of(self.files, choice))).unlink()
        del self.files[path]

    @rule(source=choices, path=paths, picture=pictures)
    def restart_with_an_image_moved_and_another_in_its_place(self, source, path, picture):
        self.stop(kill=False)
        former = one_of(self.files, source)
        self.move_image(source, path)
        self.put_image(former, picture)
        self.start()

    # The tabs

    @rule(tab=tabs)
    def look(self, tab):
        if self.app and not self.tabs[tab].outbox:
            self.tabs[tab].ids = dict(self.ids)
            self.tabs[tab].classes = {
                kind: {i: n for n, i in self.meant.live(kind).items()} for kind in KINDS
            }

    def submit(self, tab, kind, is_step=True, **edit):
        edit |= {"id": f"e{next(self.serial)}", "kind": kind}
        self.tabs[tab].outbox.append((edit,))
        if is_step:
            self.tabs[tab].done.append((kind, edit["id"]))
            self.tabs[tab].undone = []
        self.settle()
        self.look(tab)
        return edit["id"]

    def used(self, tab, kind, name):
        known = self.tabs[tab].classes[kind]
        class_id = next((i for i, other in known.items() if other == name), f"c{next(self.serial)}")
        known[class_id] = name
        return class_id, {class_id: {"name": name}}

    @rule(
        tab=tabs, images=st.lists(choices, min_size=1, max_size=3), name=st.sampled_from([*NAMES, "", None])
    )
    def label(self, tab, images, name):
        """The name "" is "not sure", and None clears."""
        class_id, uses = self.used(tab, "labels", name) if name else ("", {})
        label = (
            None if name is None else {"class": class_id, "chosen": "later", "confirmed": len(images) == 2}
        )
        self.submit(
            tab,
            "labels",
            uses=uses,
            items=[[label, [one_of(self.tabs[tab].ids.values(), at) for at in images]]],
        )

    @precondition(lambda self: self.meant.has_tags)
    @rule(
        tab=tabs,
        images=st.lists(choices, min_size=1, max_size=3),
        names=st.lists(names, max_size=2, unique=True),
        change=st.sampled_from(["add", "add", "remove", ""]),
    )
    def tag(self, tab, images, names, change):
        """With no `change`, these are all the tags."""
        used = dict(self.used(tab, "labels", name) for name in names)
        label = {"class": joined(used), "chosen": "later", "change": change}
        uses = {class_id: uses[class_id] for class_id, uses in used.items()}
        self.submit(
            tab,
            "labels",
            uses=uses,
            items=[[label, [one_of(self.tabs[tab].ids.values(), at) for at in images]]],
        )

    @rule(tab=tabs, image=choices, name=st.sampled_from([*NAMES[:3], AREA, NONE]))
    def click(self, tab, image, name):
        """An area comes with an object that was found in it."""
        class_id, uses = self.used(tab, "clicks", "red" if name in (AREA, NONE) else name)
        number, image = next(self.serial), one_of(self.tabs[tab].ids.values(), image)
        click = {"class": class_id, "image": image, "points": [[number, 1]], "found": name == AREA}
        other = {"image": image, "mark": name, "points": [[number, 0], [number + 9, 5]][: 1 + (name == AREA)]}
        items = [[click, [f"s{number}"]]] * (name != NONE) + [[other, [f"s{number}a"]]] * (
            name in (AREA, NONE)
        )
        self.submit(tab, "clicks", uses=uses, items=items)

    @rule(tab=tabs, image=choices, name=names)
    def paint(self, tab, image, name):
        (class_id, uses), number = self.used(tab, "marks", name), next(self.serial)
        stroke = {
            "class": class_id,
            "image": one_of(self.tabs[tab].ids.values(), image),
            "points": [[number, 1], [number, 2]],
        }
        self.submit(tab, "marks", uses=uses, items=[[stroke, [f"s{number}"]]])

    @rule(tab=tabs, kind=st.sampled_from(KINDS[1:]), choice=choices)
    def erase(self, tab, kind, choice):
        if stroke := one_of(self.meant.all(kind, "item"), choice):
            self.submit(tab, kind, items=[[None, [stroke]]])

    @rule(
        tab=tabs,
        kind=kinds,
        which=choices,
        other=choices,
        how=st.sampled_from(["name", "key", "merge", "delete"]),
    )
    def change_class(self, tab, kind, which, other, how):
        if class_id := one_of(known := self.tabs[tab].classes[kind], which):
            change = {
                "name": {"name": one_of([*NAMES, UNUSABLE], other)},
                "key": {"key": str(other % 4)},
                "merge": {"deleted": True, "into": one_of(known, other)},
                "delete": {"deleted": True},
            }[how]
            self.submit(tab, kind, classes={class_id: change})

    @rule(tab=tabs, redo=st.booleans())
    def undo_or_redo(self, tab, redo):
        source, target = (self.tabs[tab].done, self.tabs[tab].undone)[:: -1 if redo else 1]
        if source:
            kind, step = source.pop()
            target.append((kind, self.submit(tab, kind, is_step=False, undoes=step)))

    @rule(
        kind=kinds,
        moves=st.lists(st.tuples(tabs, choices, choices), min_size=2, max_size=3),
        undos=st.lists(st.tuples(tabs, st.booleans()), min_size=1, max_size=4),
    )
    def work_in_both_tabs_and_then_undo(self, kind, moves, undos):
        for tab, first, second in moves:
            if first < 6:
                self.change_class(
                    tab, kind, first, second, one_of(["merge", "delete", "name", "key"], first + second)
                )
            elif self.meant.are_tags(kind):
                self.tag(tab, [first % 2], [one_of(NAMES[:3], second)], "remove" if second > 8 else "add")
            elif kind == "clicks":
                self.click(tab, first, one_of([*NAMES[:3], AREA], second))
            elif kind == "labels":
                self.label(tab, [first % 2], one_of(NAMES[:3], second))
            else:
                self.paint(tab, first, one_of(NAMES[:3], second))
        for tab, redo in undos:
            self.undo_or_redo(tab, redo)

    @rule(tab=tabs, choice=choices)
    def take_back_an_edit_of_a_table(self, tab, choice):
        if step := one_of(self.reports, choice):
            self.submit(tab, self.reports.pop(step), is_step=False, undoes=step)

    # The spreadsheets

    def read_table(self, kind):
        reader = csv.DictReader(io.StringIO((self.folder / f"{kind}.csv").read_text("utf-8-sig")))
        rows = [row | {"picture": self.world.by_checksum[row["checksum"]]} for row in reader]
        return list(reader.fieldnames), [row | {"key": row.get("stroke", row["picture"])} for row in rows]

    def is_ready(self):
        return self.app and not self.is_full

    @precondition(is_ready)
    @rule(kind=kinds)
    def open_sheet(self, kind):
        titles, rows = self.read_table(kind)
        taken = [dict(row) for row in rows]
        self.sheets[kind] = Spreadsheet(
            titles, rows, self.meant.live(kind), taken, {plain(row["path"]) for row in rows}
        )

    @rule(
        kind=kinds, row=choices, cell=st.sampled_from([*NAMES[:3], UNUSABLE, "delete", "note"]), style=choices
    )
    def edit_and_save_sheet(self, kind, row, cell, style):
        sheet = self.sheets[kind]
        key, label = ((one_of(sheet.rows, row) or {}).get(title, "") for title in ("key", "label"))
        if self.meant.are_tags(kind) and cell in NAMES and label != UNUSABLE and style % 4:
            cell = joined(tags_in(plain(label)) ^ {cell}, "none")
        cell = "delete" if label == AREA else cell
        if cell == "delete":
            sheet.rows = [row for row in sheet.rows if row["key"] != key]
        title, cell = ("set", f"-33.{next(self.serial)}") if cell == "note" else ("label", cell)
        if cell != "delete" and (title == "label" or kind == "labels"):
            sheet.titles += [] if title in sheet.titles else [title]
            sheet.rows = [row | {title: cell} if row["key"] == key else row for row in sheet.rows]
        self.save_sheet(kind, style)

    @precondition(is_ready)
    @rule(choice=choices, name=st.sampled_from(NAMES[:3]))
    def type_a_row(self, choice, name):
        sheet, path = self.sheets["labels"], one_of(self.listed, choice)
        if path not in sheet.paths and all(row["key"] != self.listed[path] for row in sheet.rows):
            sheet.paths.add(path)
            sheet.rows = [
                *sheet.rows,
                {"path": path, "label": name, "key": self.listed[path], "picture": self.listed[path]},
            ]
            self.save_sheet("labels", 0)

    @rule(kind=kinds, style=choices)
    def save_sheet(self, kind, style):
        """As spreadsheets do in other countries, perhaps sorted, or without the columns that look useless."""
        sheet = self.sheets[kind]
        if style == 11 and len({(plain(row["path"]), row["key"]) for row in sheet.taken + sheet.rows}) == len(
            sheet.paths
        ):
            sheet.titles = [title for title in sheet.titles if title not in ("checksum", "found_in")]
        separator, encoding = [(",", "utf-8"), (";", "utf-8-sig"), ("\t", "utf-16")][style % 3]
        rows = sorted(sheet.rows, key=lambda row: str(row["key"]), reverse=True) if style > 5 else sheet.rows
        with (self.folder / f"{kind}.csv").open("w", encoding=encoding, newline="") as file:
            writer = csv.DictWriter(file, sheet.titles, extrasaction="ignore", delimiter=separator)
            writer.writeheader()
            writer.writerows(rows)
        sheet.unread = sheet.rows
        self.settle()

    @precondition(is_ready)
    @rule(choice=choices, name=st.sampled_from(NAMES[:3]))
    def let_a_script_write_only_a_path_and_a_label(self, choice, name):
        path, rows = one_of(self.listed, choice), self.read_table("labels")[1]
        if all(row["key"] == self.listed[path] for row in rows if plain(row["path"]) == path):
            (self.folder / "labels.csv").write_text(f"path,label\n{path},{name}\n", "utf-8")
            row = {"key": self.listed[path], "picture": self.listed[path], "label": name}
            shown = [other | {"label": plain(other["label"])} for other in rows if other["key"] == row["key"]]
            saved = Spreadsheet(
                [], [], self.meant.live("labels"), [{**shown[0], "set": ""}] if shown else [], set(), [row]
            )
            self.take_in("labels", saved)
            self.check()

    @precondition(is_ready)
    @rule(kind=kinds, tab=tabs, damage=st.sampled_from([None, b"", b"x\n1\n"]))
    def delete_or_wreck_a_table(self, kind, tab, damage):
        """A wrecked table is left alone and named, while work goes on being saved."""
        file = self.folder / f"{kind}.csv"
        if damage is not None:
            file.write_bytes(damage)
            edit = {
                "id": f"e{next(self.serial)}",
                "kind": "labels",
                "items": [[{"class": ""}, [one_of(self.ids.values(), tab)]]],
            }
            assert file.name in self.send(edit)["problems"][0]
            assert file.read_bytes() == damage
        file.unlink()
        self.check()

    # What the person meant by all that

    def settle(self):
        """Let the server hear all that is waiting, if it can."""
        if self.is_ready():
            for kind, sheet in self.sheets.items():
                if sheet.unread is not None:
                    self.take_in(kind, sheet)
        for tab in self.tabs if self.app else ():
            while tab.outbox and self.send(*tab.outbox[0]) is not False:
                tab.outbox.pop(0)
        if self.is_ready() and self.sheets:  # which `begin` opens last
            self.check()

    def send(self, edit):
        meant, kind = self.meant, edit["kind"]
        status, reply = self.ask(f"edits?kind={kind}&since=0", edit)
        if status == 503:
            assert self.is_full, reply
            return False
        if edit["id"] in meant.steps:
            return reply
        meant.begin(edit["id"])
        refused = False
        for class_id, used in edit.get("uses", {}).items():
            if (kind, "class", class_id) not in meant.values:
                meant.use(kind, class_id, used["name"])
        areas = [item for item in meant.all(kind, "item").values() if item[3] == AREA]
        for item, keys in edit.get("items", ()):
            for key in keys:
                place = kind, "item", self.pictures.get(key, key)
                if not item:
                    meant.set(place, None)
                    continue
                picture, points = self.pictures[item.get("image", key)], item.get("points")
                earlier, change = (meant.values.get(place) or [""])[0], item.get("change")
                if change == "remove":
                    ids = joined(tags_in(earlier) - tags_in(meant.final(kind, item["class"])))
                else:
                    ids = meant.use(kind, item.get("class", ""))
                    ids = joined(tags_in(earlier) | tags_in(ids)) if change else ids
                is_second = item.get("found") and any(
                    area[1] == picture and area[2][0][0] <= points[0][0] < area[2][1][0] for area in areas
                )
                if not is_second and (earlier or change != "remove"):
                    meant.set(place, (ids, picture, points, item.get("mark")))
        for class_id, change in edit.get("classes", {}).items():
            known = [
                (kind, "class", other) in meant.values for other in (class_id, change.get("into", class_id))
            ]
            if not all(known):  # the edit that makes it is still in the other tab
                refused = True
            elif change.get("deleted"):
                meant.end_class(kind, class_id, change.get("into"))
            elif "name" in change:
                refused = (
                    change["name"] == UNUSABLE or meant.live(kind).get(change["name"], class_id) != class_id
                )
                if not refused:
                    meant.set(
                        (kind, "class", class_id),
                        (change["name"], *meant.values[kind, "class", class_id][1:]),
                    )
        assert status == (400 if refused else 200), reply
        self.world.moves["refused edits" if refused else "edits"] += 1
        if "undoes" in edit:
            self.undo(kind, edit["undoes"], reply["classes"])
        # Only a person's own choice changes a key, but a deleted class frees its key for another.
        is_chosen = "undoes" in edit or any("key" in change for change in edit.get("classes", {}).values())
        for class_id, (_, is_live, _) in meant.all(kind, "class").items():
            if is_chosen or not is_live:
                self.fixed.pop((kind, "key", class_id), None)
        return reply

    def undo(self, kind, step, classes):
        """Items come back unless they were set since. Of classes, only a last step's undo is predicted."""
        meant = self.meant
        undone = {key: old for key, old in meant.steps.get(step, {}).items() if meant.setters[key] == old[2]}
        later = list(meant.steps)[list(meant.steps).index(step) + 1 : -1] if step in meant.steps else [None]
        if not any(key[0] == kind for other in later for key in meant.steps.get(other, ())):
            for (_, part, class_id), (old, *_) in undone.items():
                if part == "class":
                    is_live = bool(old and old[1])
                    assert classes[class_id]["deleted"] != is_live
                    assert not is_live or classes[class_id]["name"] == old[0]
        for class_id, details in classes.items():
            now = details["name"], not details["deleted"], details.get("into")
            if now != meant.values[kind, "class", class_id]:
                meant.set((kind, "class", class_id), now)
        for key, (old, setter, _) in undone.items():
            if key[1] != "class":
                value = (meant.final(kind, old[0]), *old[1:]) if old and key[1] == "item" else old
                meant.set(key, value, [setter])
        for key, item in meant.all(kind, "item").items():  # a merge that is done again takes newer items too
            if meant.final(kind, item[0]) != item[0]:
                meant.set((kind, "item", key), (meant.final(kind, item[0]), *item[1:]))
        self.world.moves["undos"] += 1

    def take_in(self, kind, sheet):
        """Only the cells that the person changed in the spreadsheet count."""
        meant, reply = self.meant, self.ask(f"changes?kind={kind}&since=0")[1]
        seen = {*meant.steps, *self.reports}
        report = next((r["id"] for r in reply["reports"] if r["id"] not in seen and r["kind"] == kind), None)
        meant.begin(report or f"t{next(self.serial)}")
        named = meant.live(kind) | sheet.classes
        before, after = ({row["key"]: row for row in rows} for rows in (sheet.taken, sheet.unread))

        def change(key, value):
            if meant.values.get(key) != value:
                meant.set(key, value)

        def parts(label):
            return tags_in(label) if meant.are_tags(kind) else {label}

        def known(label):
            return joined(map(named.get, parts(label))) if label and parts(label) <= named.keys() else ""

        def used(name):
            made = [i for i, new in reply["classes"].items() if new["name"] == name and not new["deleted"]]
            return meant.use(kind, named.get(name) or made[0], name)

        for key, row in before.items():
            item, seen = meant.values.get((kind, "item", key)), meant.final(kind, known(plain(row["label"])))
            seen = seen and joined(tags_in(seen) & {*meant.live(kind).values()})
            if key not in after and (kind != "labels" or not item or item[0] == seen):
                change((kind, "item", key), None)
                change((kind, "note", key), None)
        for key, row in after.items():
            if (name := plain(row["label"])) != (old := plain(before.get(key, {}).get("label", ""))):
                now = (meant.values.get((kind, "item", key)) or [""])[0]
                if name == UNUSABLE:
                    class_id = ""
                elif meant.are_tags(kind) and now and known(old):  # tags given meanwhile stay
                    added = set(map(used, sorted(parts(name) - parts(old))))
                    removed = {meant.final(kind, named[tag]) for tag in parts(old) - parts(name)}
                    class_id = joined(tags_in(now) - removed | added)
                else:
                    class_id = joined(map(used, sorted(parts(name))))
                points = [point for r in sheet.unread if r["key"] == key for point in points_in(r)]
                value = class_id, row["picture"], points or None, None
                # The same class again is a change only if the label then reads otherwise, as "N/A" does.
                if (
                    meant.values.get((kind, "item", key)) == value
                    and self.cells[kind].get(key, name) != name
                    and not class_id
                ):
                    meant.set((kind, "item", key), value)
                change((kind, "item", key), value)
            if row.get("set", "") != before.get(key, {}).get("set", ""):
                change((kind, "note", key), row["set"])
        assert report or not any(key[1] != "class" for key in meant.steps[meant.step]), "the page must say so"
        self.reports |= {report: kind} if report else {}
        sheet.taken, sheet.unread = sheet.unread, None
        self.world.moves["saves of a table"] += 1

    def check(self):
        self.cells = {}
        for kind in KINDS:
            reply, items = self.ask(f"changes?kind={kind}&since=0")[1], self.meant.all(kind, "item")
            assert reply["problems"] == []
            live = {i: details for i, details in reply["classes"].items() if not details["deleted"]}
            assert {details["name"]: i for i, details in live.items()} == self.meant.live(kind)
            for part in ("key", "value"):
                given = [details[part] for details in live.values() if details[part] != ""]
                assert len(given) == len(set(given))
            for class_id, details in live.items():
                for part in ("key", "value"):
                    assert self.fixed.setdefault((kind, part, class_id), details[part]) == details[part]

            assert items == {
                self.pictures.get(key, key): (
                    item["class"],
                    self.pictures[item.get("image", key)],
                    item.get("points"),
                    item.get("mark"),
                )
                for item, keys in reply["items"]
                for key in keys
                if item
            }
            names = {
                key: item[3] or (item[0] and joined((live[tag]["name"] for tag in tags_in(item[0])), "none"))
                for key, item in items.items()
            }
            notes, rows = self.meant.all(kind, "note"), self.read_table(kind)[1]
            self.cells[kind] = {row["key"]: plain(row["label"]) for row in rows}
            assert set(self.cells[kind]) == {*names, *notes}
            for row in rows:
                assert plain(row["label"]).replace(UNUSABLE, "") == names.get(row["key"], "")
                assert row["picture"] not in self.ids or self.listed[plain(row["path"])] == row["picture"]
            for key, note in notes.items():
                cells = {row.get("set") for row in rows if row["key"] == key}
                # Each copy has notes of its own, so a spreadsheet that shows only some leaves the others'.
                assert any(cells) if key in self.copied else cells == {note}
            if kind == "labels":
                labelled = {
                    at: names[picture] for at, picture in enumerate(self.listed.values()) if picture in names
                }
                assert {at: label.name for at, label in self.project.session.labels.items()} == labelled
            else:
                points = [(row["key"], row["picture"], *xy) for row in rows for xy in points_in(row)]
                assert sorted(points) == sorted(
                    (k, item[1], *xy) for k, item in items.items() for xy in item[2]
                )


class World:
    """What all sequences share. Each picture goes through the network once, and nothing is fitted."""

    def __init__(self, root, context, loop, task):
        self.task = task
        self.root, self.loop, self.moves, self.contents = root, loop, Counter(), []
        (originals := root / "originals").mkdir()
        for picture in range(PICTURES):
            pixels = np.random.default_rng(picture).integers(0, 256, (8, 8, 3), np.uint8)
            Image.fromarray(pixels).save(originals / f"{picture}.png")
            self.contents.append((originals / f"{picture}.png").read_bytes())
        self.by_checksum = {
            f"d{len(content):x}-{hashlib.sha256(content).hexdigest()[:16]}": picture
            for picture, content in enumerate(self.contents)
        }
        self._context, self._embedded = context, context.embed(context.open(originals))

    def context(self, files):
        def embed(collection):
            rows = np.array([files[path] for path in collection.paths])
            return replace(self._embedded.select(rows), collection=collection)

        return type("Known", (Context,), {"embed": staticmethod(embed)})(**vars(self._context))


@pytest.mark.parametrize("task", ["class", "tags"])
def test_no_work_is_lost_or_misplaced(tinted_run, tmp_path, monkeypatch, task):
    monkeypatch.setenv("DIRECTCOPY_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr("directcopy.page.table_file.SETTLE_SECONDS", 0)
    with (
        open_context(tinted_run, "cpu", False, True, {}) as context,
        progress.listening(progress.Silence()),
        asyncio.Runner() as runner,
    ):
        world = World(Path(tmp_path), context, runner.get_loop(), task)
        chosen = settings(
            max_examples=SEQUENCES,
            stateful_step_count=20,
            phases=[Phase.generate],
            suppress_health_check=list(HealthCheck),
        )
        machine = seed(int(os.environ.get("DIRECTCOPY_TEST_SEED", 0)))(lambda: Machine(world))
        run_state_machine_as_test(machine, settings=chosen)
    assert all(world.moves[move] for move in ("edits", "undos", "saves of a table", "starts")), world.moves
    os.write(1, f"{dict(world.moves)}\n".encode())  # `pytest -s` shows how much was tried
