"""A session whose labels are kept in a folder. Every change is on the disk before it counts."""

import os
import shlex
import subprocess
import threading
from collections import OrderedDict
from typing import Any

from directcopy.core import progress
from directcopy.core.errors import InputError
from directcopy.core.outputs import Outputs
from directcopy.data.items import hash64
from directcopy.data.labels import Label, Labels
from directcopy.data.sources.naming import split_of
from directcopy.data.tables.writing import write_table
from directcopy.page.edits import Edit, Refused, require_names
from directcopy.page.folder import CLASSES, CLASSIFIER, LABELS, Folder
from directcopy.page.labels_file import LabelsFile, read_labels
from directcopy.tasks.classify.file import save_classifier
from directcopy.tasks.classify.session import Session
from directcopy.tasks.classify.tables import classes_table
from directcopy.tasks.context import Context

_REMEMBERED_EDITS = 10_000


class Project:
    def __init__(
        self, folder: Folder, session: Session, context: Context, brought_in: Any, outputs: Outputs
    ) -> None:
        self._outputs = outputs
        self.folder, self.session, self._work = folder, session, context
        self._file = LabelsFile(folder.path / LABELS, session, context)
        self._lock, self._exporting = threading.Lock(), threading.Lock()
        self._applied: OrderedDict[str, None] = OrderedDict()
        self._revision = 0  # counts the changes, so that a page can tell when it has missed one
        session.relabel(self._file.read())
        if not self._file.path.exists():
            self._file.write(session.labels, ())
            folder.remember(classes=[], brought_in=[])
        if brought_in is not None:
            self._bring_in(read_labels(brought_in, session, context))
        # Unsaved edits name images by number, so they hold only for the same images in the same order.
        key = hash64(bytes(folder.path.resolve()) + session.images.digests[: session.count].tobytes())
        source = session.data.source.absolute()
        name = progress.legible("/".join(source.parts[-2:]) if split_of(source.name) else source.name)
        self.facts = {"name": name, "key": f"{key:x}", "count": session.count}

    def _bring_in(self, given: Labels) -> None:
        """Only once, and only for images with no label, so that the same command undoes no work."""
        paths, own = self.session.images.paths, self.session.labels
        key = hash64(ascii([(paths[image], label.name) for image, label in given.items()]).encode())
        if key in self.folder.state.brought_in:
            return
        named = {image: label.name for image, label in own.items() if label.name}
        new = {image: label for image, label in given.items() if image not in named}
        if differing := [
            i for i, label in given.items() if label.name and named.get(i, label.name) != label.name
        ]:
            progress.warn(
                f"--labels and {LABELS} differ on {progress.counted(len(differing), 'image')}, such as "
                f"{paths[differing[0]]}. The labels in {LABELS} count."
            )
        self._save(own.changed(new), new)
        self.folder.remember(brought_in=[*self.folder.state.brought_in, key])
        progress.note(f"Brought in {progress.counted(len(new), 'label')}.")

    def _save(self, labels: Labels, changes: dict[int, Any]) -> None:
        self._file.write(labels, changes)
        self.session.relabel(labels)
        self._revision += 1

    def _catch_up(self) -> None:
        if not self._file.path.exists():  # the page says that the labels are saved
            self._file.write(self.session.labels, ())
            progress.warn(f"{LABELS} was moved or deleted, so it has been written again.")
        elif self._file.was_edited():
            try:
                self.session.relabel(self._file.reread(self.session.labels))
            except InputError as error:
                raise InputError(f"{LABELS} was edited, and cannot be read now. {error}") from error
            self._revision += 1

    def _classes(self) -> list[str]:
        return list(dict.fromkeys([*self.folder.state.classes, *self.session.labels.classes]))

    def revision(self) -> int:
        with self._lock:
            self._catch_up()
            return self._revision

    def labels(self) -> dict[str, Any]:
        """In the form of an edit that would make them from nothing."""
        with self._lock:
            labels, classes, revision = self.session.labels, self._classes(), self._revision
        groups: dict[Label, list[int]] = {}
        for image, label in labels.items():
            groups.setdefault(label, []).append(image)
        listed = [{"label": label._asdict(), "images": images} for label, images in groups.items()]
        return {"revision": revision, "classes": classes, "labels": listed}

    def edit(self, edit: Edit) -> tuple[int, int]:
        """Return the revision that the edit was applied to, or -1 if it was earlier, and the present one."""
        with self._lock:
            self._catch_up()
            if edit.id in self._applied:
                return -1, self._revision
            before, known = self._revision, self._classes()
            changes = edit.changes(len(self.session.images))
            labels = self.session.labels.changed(changes)
            kept = (name for name in known if name not in edit.dropped)
            classes = list(dict.fromkeys([*edit.classes, *kept, *labels.classes]))
            require_names(classes, known)
            if changes:
                self._save(labels, changes)
            self.folder.remember(classes=classes)
            self._revision += 1
            self._applied[edit.id] = None
            if len(self._applied) > _REMEMBERED_EDITS:
                self._applied.popitem(last=False)
            return before, self._revision

    def export(self) -> dict[str, str]:
        """Write the classes and the classifier, and say how to use the latter."""
        self.revision()
        folder = self.folder.path.absolute()
        with self._exporting:
            if not (answers := self.session.answers()):
                raise Refused("There is no classifier yet. Label images of at least two classes first.")
            exports = self._outputs.folder(folder)
            exports.claim([CLASSES, CLASSIFIER])
            with exports.writing(CLASSES) as partial:
                write_table(partial, classes_table(self.session))
            with exports.writing(CLASSIFIER) as partial:
                save_classifier(partial, self.session.encoder, answers.head)
        words = ["directcopy", "classify", str(folder / CLASSIFIER), "NEW_IMAGES", "--out", "new-classes.csv"]
        command = subprocess.list2cmdline(words) if os.name == "nt" else shlex.join(words)
        return {"folder": progress.legible(str(folder)), "command": progress.legible(command)}
