"""Opening a project: finding its images again, and taking in what happened while the command was stopped."""

from collections import Counter
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from directcopy.core import progress
from directcopy.core.errors import InputError
from directcopy.data import Collection, Data, read_data
from directcopy.data.buckets import is_url
from directcopy.data.checksums import find_by_content
from directcopy.data.items import hash64, parse_region
from directcopy.data.labels import Labels
from directcopy.data.tables.class_names import UNSAID, names_for
from directcopy.data.tables.parsing import read_table
from directcopy.data.tables.schema import undefused
from directcopy.page.brush import uncut
from directcopy.page.catalog import Place
from directcopy.page.draft import Draft
from directcopy.page.edits import give_label
from directcopy.page.exporting import adopt_exports
from directcopy.page.folder import LABELS, LOG, read_settings, remember
from directcopy.page.log import Log
from directcopy.page.project import Inheritance, Project
from directcopy.page.record import KINDS, Kind, Record, joined_ids
from directcopy.tasks.classify.head import Head
from directcopy.tasks.classify.opening import go_on_from, require_teachable, saved_head, with_task
from directcopy.tasks.classify.session import Session
from directcopy.tasks.context import Context


@contextmanager
def open_project(
    folder: Path,
    context: Context,
    data: Data,
    collection: Collection,
    labels: Any = None,
    task: str | None = None,
) -> Iterator[Project]:
    """Open the project in `folder`, which the caller has locked. `labels` are brought in from elsewhere."""

    def list_whole_images() -> Collection:
        with progress.only_tasks():  # the page has said all of that already
            return read_data(data, uncut(context.reading), context.spec.format.channels)

    with closing(Log(folder / LOG)) as log:
        records = {kind: Record(kind, log.entries(kind)) for kind in KINDS}
        context = _with_own_task(context, folder, records["labels"], task)
        if head := saved_head(context):
            require_teachable(head, context.model.name)
            head.input.require_collection(collection, context.model.name)
        labelled = None if labels is None else context.read_labels(labels, collection)
        session = Session(context.model, context.embed(collection), task=context.reading.task)
        project = Project(
            folder, log, records, session, context.model.name, context.outputs, list_whole_images
        )
        if not project.records["labels"].entries:
            _begin(project)
        elif session.task != records["labels"].task:
            project.set("labels", task=session.task)
        remember(folder, task=session.task)
        for table in project.tables.values():
            table.read(project.commit)
        _require_same_tiles(project)
        _join_images_from_elsewhere(project, context)
        given = None if labelled is None else session.join(labelled, context.embed)
        for kind in KINDS:
            _follow_images(project, kind)
        project.relabel_session()
        if given is not None:
            _bring_in(project, given)
        if head:
            _inherit(project, head)
        project.sync_tables()
        try:
            yield project
        finally:
            project.sync_tables()


def likely_task(folder: Path, asked: str | None) -> str | None:
    """Return what a project's labels are, as far as that is known without its log. Numbers are refused."""
    if asked == "number":
        raise InputError(
            "The page gives classes and tags, and no numbers. Have `directcopy pick --task number` choose "
            "images, type their numbers in its table, and give that to `directcopy classify --task number`."
        )
    return asked or ("tags" if read_settings(folder).task == "tags" else None)


def _with_own_task(context: Context, folder: Path, record: Record, asked: str | None) -> Context:
    """Return a context that reads labels as the project has them. Its task is fixed once it has any."""
    is_fixed = bool(record.sections["classes"] or record.sections["items"])
    if is_fixed and asked not in (None, record.task):
        advice = f", and --labels {folder / LABELS} to start from those" * (asked == "tags")
        raise InputError(
            f"The labels in {folder} were given with --task {record.task}. Leave --task out, or give another "
            f"--out{advice}."
        )
    context = with_task(context, record.task if is_fixed else likely_task(folder, asked))
    likely_task(folder, context.reading.task)  # MODEL may have learned numbers
    if not (record.entries or read_settings(folder).classes):
        cells: list[str] = []
        with suppress(InputError, OSError), progress.only_tasks():  # the page says what is wrong with it
            cells = read_table(folder / LABELS).cells("label")
        names_for(UNSAID if context.reading.task == UNSAID else "", cells)
    return context


def _begin(project: Project) -> None:
    """Make the log's first entries, from the classes and the tables that the folder may hold already."""
    draft = Draft(project.records["labels"])
    draft.set("settings", "task", project.session.task)
    if (project.folder / LABELS).exists():
        for name in dict.fromkeys(map(undefused, read_settings(project.folder).classes)):
            draft.add_class(name)
    adopt_exports(project.folder)
    project.commit(draft)
    for table in project.tables.values():
        table.read(project.commit, report=False)


def _waiting(project: Project, kind: Kind) -> dict[str, Place]:
    """Return the places of the images that have labels, notes or strokes, and are not in the catalog."""
    record = project.records[kind]
    items = dict(record.present("items"))
    used = (
        [*items, *dict(record.present("notes"))] if kind == "labels" else [s["image"] for s in items.values()]
    )
    return {
        image: record.sections["places"][image]
        for image in used
        if image not in project.catalog(kind).numbers
    }


def _require_same_tiles(project: Project) -> None:
    """Refuse another --tile than the labels had. A stray `tile` in a few rows only makes those rows wait."""
    record, waiting = project.records["labels"], _waiting(project, "labels")
    if any(image not in waiting for image, _ in record.present("items")):
        return
    tile = project.session.data.reading.tile
    sides = Counter(place["tile"].removesuffix(".0") for place in waiting.values())
    side = max(sides, key=sides.__getitem__, default="")
    if side.isdecimal() and side != str(tile):
        now = f"cut into tiles of {tile} pixels" if tile else "not cut into tiles"
        raise InputError(
            f"The labels in {project.folder} were given to tiles of {side} pixels, but the images are now "
            f"{now}. Add --tile {side}, or name another --out."
        )


def _join_images_from_elsewhere(project: Project, context: Context) -> None:
    """Add to the session the labelled images that lie outside the data, or that a flag leaves out."""
    by_source: dict[str, list[tuple[str, str]]] = {}
    for place in _waiting(project, "labels").values():
        path, found_in, _ = place["copies"][0]
        by_source.setdefault(place.get("was_in", found_in), []).append((path, place["checksum"]))
    own, unsampled = project.catalog("labels").source or "\0", project.session.data.unsampled
    has_globs = context.reading.include or context.reading.exclude
    if not (has_globs or unsampled):
        by_source.pop(own, None)
    for source, wanted in by_source.items():
        paths, checksums = map(list, zip(*wanted, strict=True))
        with suppress(InputError, OSError, ValueError), progress.only_tasks():
            if source == own and unsampled and not has_globs:
                others = unsampled
            elif source:
                others = context.open_other(source if is_url(source) else project.folder / source)
            else:
                paths = [str((project.folder / path).resolve()) for path in paths]
                if not (files := {file for path in paths if Path(file := parse_region(path)[0]).is_file()}):
                    continue
                others = context.open_other(sorted(files))
                named = zip(others.items["file"], others.items["region"], strict=True)
                others = replace(
                    others,
                    paths=[region.name(file) if region else file for file, region in named],
                    uncut=None,
                )
            if rows := sorted({row for row in find_by_content(others, paths, checksums) if row is not None}):
                found_in = np.full(len(rows), others.source.as_posix() if source else "")
                project.session.join(
                    replace(others.select(rows), notes={"found_in": found_in}), context.embed
                )


def _follow_images(project: Project, kind: Kind) -> None:
    """Note where each image is now. One that came late, or whose file was saved again, gets its new id."""
    if not (places := dict(project.records[kind].present("places"))):
        return
    catalog, draft = project.catalog(kind), Draft(project.records[kind])
    absent = {image: place for image, place in places.items() if image not in catalog.numbers}
    for image in places.keys() - absent.keys():
        if (place := catalog.place(image)) != places[image]:
            draft.set("places", image, place)
    rows = [{"path": place["copies"][0][0], **place} for place in absent.values()]
    for (image, place), same_file in zip(absent.items(), catalog.find(rows, project.folder), strict=True):
        found_in = place["copies"][0][1]
        if true_id := same_file or catalog.find_saved_again(place):
            _move(draft, image, true_id)
            place = place | {"became": true_id}
        elif found_in not in ("", catalog.source) and not (
            is_url(found_in) or (project.folder / found_in).exists()
        ):
            # Other commands refuse a table that lists images in a folder which is gone.
            copies = [[path, catalog.source, group] for path, _, group in place["copies"]]
            place = {"was_in": found_in} | place | {"copies": copies}
        if place != absent[image]:
            draft.set("places", image, place)
    if any(draft.changes.values()):
        project.commit(draft)
    if waiting := _waiting(project, kind):
        table, example = project.tables[kind], next(iter(waiting.values()))["copies"][0][0]
        progress.warn(
            f"{table.path.name} names {progress.counted(len(waiting), 'missing or changed image')}, such as "
            f"{example}. The {table.noun}s are kept, and count again if the images come back."
        )


def _move(draft: Draft, image: str, true_id: str) -> None:
    if draft.record.kind != "labels":
        for key, stroke in draft.items().items():
            if stroke["image"] == image:
                draft.set("items", key, stroke | {"image": true_id})
        return
    for section in ("items", "notes"):
        if value := draft.get(section, image):
            own = draft.get(section, true_id)
            if own and section == "items" and own["class"] not in ("", value["class"]):
                if name := draft.record.class_name(value):
                    path = draft.get("places", image)["copies"][0][0]
                    progress.warn(
                        f"{path} was labelled {name}, but it has another label now. That one counts."
                    )
                value = own
            draft.set(section, true_id, value | (own or {}) if section == "notes" else value)
            draft.set(section, image, None)


def _inherit(project: Project, head: Head) -> None:
    """Go on from a saved classifier. Its classes become the project's, and its labels count unseen."""
    draft, names = Draft(project.records["labels"]), [str(name) for name in head.classes]
    model = project.model
    for name in names:
        if not draft.get("inherited", name):
            draft.set("inherited", name, draft.by_name.get(name) or draft.add_class(name))
    if any(draft.changes.values()):
        project.commit(draft)
    project.inheritance = Inheritance(names, Labels())
    if not head.memory:
        return progress.warn(
            f"{model} is from an earlier release, and does not remember its labels. Give them as --labels, "
            "or label each of its classes again."
        )
    project.session.relabel(Labels())
    go_on_from(project.session, head, Path(model).name)
    project.inheritance = Inheritance(names, project.session.labels)
    project.relabel_session()
    progress.note(progress.legible(f"Your labels add to what {model} knows."))


def _bring_in(project: Project, given: Labels) -> None:
    """A label comes in once, and only for an image with no class, so the same command undoes no work."""
    paths, ids = project.session.images.paths, project.catalog("labels").ids
    draft, own = Draft(project.records["labels"]), project.session.labels
    key = hash64(ascii([(paths[image], label.name) for image, label in given.items()]).encode())
    by_id = {ids[image]: image for image in given}
    if not (
        new := {i: image for i, image in by_id.items() if draft.get("brought_in", i) != given[image].name}
    ):
        return
    draft.changes["brought_in"] = {image_id: given[image].name for image_id, image in new.items()}
    if key in read_settings(project.folder).brought_in:  # they came in before the project had a log
        return project.commit(draft)
    named = {image: label.name for image, label in own.items() if label.name}
    wanted = {image_id: given[image] for image_id, image in new.items() if image not in named}
    names_in = draft.record.names_in
    for name in sorted(
        {name for label in wanted.values() for name in names_in(label.name)} - {*draft.by_name}
    ):
        draft.add_class(name)
    for image_id, label in wanted.items():
        classes = label.name and joined_ids(draft.by_name[name] for name in names_in(label.name))
        give_label(draft, [image_id], label._replace(name=classes))
    project.commit(draft)
    progress.note(f"Brought in {progress.counted(len(wanted), 'label')}.")
    if differing := [
        image for image, label in given.items() if label.name not in ("", named.get(image, label.name))
    ]:
        progress.warn(
            f"--labels and {LABELS} differ on {progress.counted(len(differing), 'image')}, such as "
            f"{paths[differing[0]]}. The labels in {LABELS} count."
        )
