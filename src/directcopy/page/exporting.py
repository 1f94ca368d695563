"""Writing a project's classifier, classes, segmenter and counter, and the commands that use them."""

import copy
import threading
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from directcopy.core.errors import InputError
from directcopy.core.files import user_path
from directcopy.core.outputs import Outputs
from directcopy.core.progress import legible
from directcopy.core.shell import command_line
from directcopy.data import ReadOptions
from directcopy.data.tables.writing import write_table
from directcopy.encoder.encoder import Encoder
from directcopy.encoder.head_file import kind_of, load_head, save_head
from directcopy.page.edits import Refused
from directcopy.page.folder import BATCHES, CLASSES, CLASSIFIER, COUNTED, COUNTER, MARKS, SEGMENTER
from directcopy.page.project import Project
from directcopy.tasks.classify.tables import classes_table

if TYPE_CHECKING:
    from directcopy.tasks.segment.objects.counter import Counter
    from directcopy.tasks.segment.segmenter import Segmenter

NEW_IMAGES = "NEW_IMAGES"
_exporting = threading.Lock()


def export_classifier(project: Project, accept: float | None = None) -> dict[str, str]:
    """Write a class for every image and the classifier, both from the labels as they are now."""
    project.sync_tables()
    project.session.predictions()  # so that the copy starts with this fit, and the page keeps it
    session = copy.copy(project.session)  # later labels do not reach it
    if not (predictions := session.predictions()):
        raise Refused("There is no classifier yet. First give two images different labels.")
    _require_inherited_classes(project, predictions.classes)
    with _exporting:
        outputs, folder = project.outputs, project.folder.absolute()
        table, classifier = (
            _claim(outputs, folder / CLASSES),
            _claim(outputs, folder / CLASSIFIER, "classifier"),
        )
        with outputs.writing(table) as partial:  # the table appears only if the classifier does
            write_table(partial, classes_table(session, accept=accept))
            save_head(outputs, classifier, session.encoder, predictions.head)
    # Given a folder, `classify` writes a new table in it, so no batch replaces an earlier one.
    (folder / BATCHES).mkdir(exist_ok=True)
    words = classifier, NEW_IMAGES, *_exclusions(session.data.reading), "--out", folder / BATCHES
    return {"folder": legible(str(folder)), "command": _command("classify", *words)}


def export_segmenter(project: Project, encoder: Encoder, segmenter: "Segmenter") -> dict[str, str]:
    """Write the segmenter. Its command reads exactly the images that the brush shows."""
    outputs, folder = project.outputs, project.folder.absolute()
    words = *_whole_images(project), "--out", folder / "segmented"
    if kind_of(project.model) == segmenter.kind:
        known = load_head(model := user_path(project.model).absolute(), type(segmenter)).classes
        if lost := [name for name in known if name not in segmenter.classes]:
            raise Refused(
                f"{project.model} knows the class “{lost[0]}”, which has no stroke here and would be lost. "
                "Paint it, or add your strokes to what that file knows: "
                + _command("segment", model, *words, "--marks", folder / MARKS, "--save", folder / SEGMENTER)
            )
    with _exporting:
        save_head(outputs, _claim(outputs, folder / SEGMENTER, "segmenter"), encoder, segmenter)
    return {"folder": legible(str(folder)), "command": _command("segment", folder / SEGMENTER, *words)}


def export_counter(project: Project, encoder: Encoder, counter: "Counter") -> dict[str, str]:
    outputs, folder = project.outputs, project.folder.absolute()
    with _exporting:
        save_head(outputs, _claim(outputs, folder / COUNTER, counter.kind), encoder, counter)
    command = _command("count", folder / COUNTER, *_whole_images(project), "--out", folder / COUNTED)
    return {"folder": legible(str(folder)), "command": command}


def adopt_exports(folder: Path) -> None:
    """Let Export replace the models that it saved before projects had logs, when it kept no receipts."""
    outputs = Outputs(overwrite=True)
    for path, kind in ((folder / CLASSIFIER, "classifier"), (folder / SEGMENTER, "segmenter")):
        with suppress(InputError):
            if path.is_file() and kind_of(path) == kind:
                outputs.claim(path, kind=kind)
                outputs.remember(path, path)


def _require_inherited_classes(project: Project, classes: list[str]) -> None:
    """Refuse to lose a class of MODEL unasked, as a file that remembers no labels would."""
    lost = [name for name in project.inherited_classes().values() if name and name not in classes]
    if lost:
        raise Refused(
            f"{project.model} knows the class “{lost[0]}”, which has no label here and would be "
            "lost. Label images of it, or delete the class."
        )


def _claim(outputs: Outputs, path: Path, kind: str = "") -> Path:
    try:
        if path not in outputs.claimed:
            outputs.claim(path, kind=kind)
        outputs.require_replaceable(path)
    except InputError as error:
        raise Refused(f"{error} On this page, you can also rename that file and export again.") from error
    return path


def _whole_images(project: Project) -> list[str]:
    """Return the words of a command that read the images which are painted or clicked."""
    reading = (catalog := project.catalog("marks")).data.reading
    flags = [*(f"--include={glob}" for glob in reading.include), *_exclusions(reading)]
    if reading.columns:
        flags.append("--columns=" + ",".join(f"{role}={title}" for role, title in reading.columns))
    return [catalog.source or NEW_IMAGES, *flags]


def _exclusions(reading: ReadOptions) -> list[str]:
    """A saved model remembers how images are cut, but not which files were left out."""
    return [f"--exclude={glob}" for glob in reading.exclude]


def _command(*words: object) -> str:
    return legible(command_line("directcopy", *words))
