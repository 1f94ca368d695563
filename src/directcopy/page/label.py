"""`label`: open the project, serve its page, and wait until a person stops it."""

import secrets
import threading
import time
import webbrowser
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Unpack, cast

from directcopy.core import progress
from directcopy.core.errors import InputError
from directcopy.core.files import PathLike, user_path
from directcopy.core.launch import launched_processes
from directcopy.core.outputs import Outputs
from directcopy.core.terminal import speaking
from directcopy.data import Data, ReadFlags, ReadOptions, read_data
from directcopy.data.labels import read_labels
from directcopy.data.tables.class_names import UNSAID
from directcopy.encoder.head_file import kind_of
from directcopy.encoder.model import ModelLike
from directcopy.encoder.run_folder import ENCODER, RunFolder
from directcopy.page.brush import Brush
from directcopy.page.folder import BOXES, LABELS, RUN, locked, read_settings, remember
from directcopy.page.objects_page import ObjectsPage
from directcopy.page.opening import likely_task, open_project
from directcopy.page.project import Project
from directcopy.page.routes import build_app, page_app
from directcopy.page.server import HOST, listen, serving
from directcopy.page.start import Startup
from directcopy.page.training import AWAITS_TRAINING, train_meanwhile
from directcopy.tasks.context import Flags, open_context, whole_number

_OF_WHOLE_IMAGES = {"tile", "overlap", "include", "exclude", "sample"}


def label(
    model: ModelLike | Data | None = None,
    data: Data | None = None,
    out: PathLike | None = None,
    *,
    labels: Any = None,
    task: str | None = None,
    port: int | None = None,
    no_browser: bool = False,
    overwrite: bool = False,
    announce: Callable[[str], None] | None = None,
    device: str = "auto",
    strict: bool = False,
    quiet: bool = False,
    **flags: Unpack[Flags],
) -> Path:
    """Serve a page on which to label images in a browser, until Ctrl-C. docs/label.md describes the page.

    Args:
        model: The encoder. It may be left out, as in `label("photos/", out="project")`, and a model is then
            adapted to the images first.
        data: The images.
        out: The project's folder. Given again, the work goes on where it stopped.
        labels: Labels made elsewhere, as for `classify`, to bring in.
        task: "class" for one class an image, or "tags" for any number. A project remembers it.
        port: The page's port. By default the project's last one, or a free one.
        no_browser: Do not open a browser.
        overwrite: Let Export replace files that someone has changed since it wrote them.
        announce: A function to call with the page's address, as soon as the page can be opened.
        device, strict, quiet, flags: See `help(directcopy)`.

    Returns:
        The path of `labels.csv`, which `classify` takes as `labels`.

    Example:
        >>> directcopy.label("run", "photos/", out="project").name
        'labels.csv'
    """
    if data is None:
        model, data = None, cast(Data, model)
    if data is None or out is None:
        raise InputError('Name the images and a folder, as in label("photos/", out="project").')
    if port is not None and whole_number("port", port, 0) > 65535:
        raise InputError(f"--port must be at most 65535, not {port}.")
    likely_task(user_path(out), task)
    if launched_processes() > 1:
        raise InputError("`label` runs in one process. Start it without torchrun.")

    def show(address: str) -> None:
        announce(address) if announce else progress.note(f"The page is at {address}")
        if not no_browser:  # in a thread, since opening some browsers lasts until they close
            threading.Thread(target=webbrowser.open, args=(address,), daemon=True).start()

    path, options = (
        user_path(out) / LABELS,
        {"device": device, "strict": strict, "overwrite": overwrite, "task": task, **flags},
    )
    with speaking(quiet):
        with served(cast(ModelLike | None, model), data, path.parent, show, labels, port, options) as project:
            progress.note(f"Ready. Your work is saved at once in {path.parent}. Ctrl-C stops the page.")
            with suppress(KeyboardInterrupt):
                project.session.graph()  # the picks need it, and the browser is still starting
                if model is None:
                    train_meanwhile(project, device)
                while True:
                    time.sleep(1)
        for problem in project.problems():
            progress.warn(problem)
        progress.note(f"{path.parent} holds {_work_in(project)}. The same command goes on from there.")
    return path


@contextmanager
def served(
    model: ModelLike | None,
    data: Data,
    out: Path,
    show: Callable[[str], None],
    labels: Any,
    port: int | None,
    options: Mapping[str, Any],
) -> Iterator[Project]:
    """Serve a project's page. `show` gets the address after the quick checks, and before any long work."""
    with ExitStack() as held:
        held.enter_context(locked(out))
        listener = held.enter_context(listen(port, read_settings(out).port))
        start, token, port = Startup(), secrets.token_hex(16), listener.getsockname()[1]
        decoders = held.enter_context(ThreadPoolExecutor(2))
        held.enter_context(progress.listening(start))
        server = held.enter_context(ExitStack())
        objects = ObjectsPage(partial(_opened_objects, model, options), partial(page_app, decoders=decoders))
        server.callback(objects.close)
        server.enter_context(serving(build_app(start, token, decoders, objects), listener))

        def show_page() -> None:
            remember(out, port=port)
            show(f"http://{HOST}:{port}/{token}/")

        project = held.enter_context(_opened(model, data, out, start, show_page, labels, options))
        with server:  # it stops first, so that no request finds the project closed
            yield project


def _opened_objects(
    model: ModelLike | None, options: Mapping[str, Any], out: Path, start: Startup, labels: dict[str, str]
) -> AbstractContextManager[Project]:
    """Open the project of the found objects. With no model named, it adapts one of its own to them."""
    flags = {name: value for name, value in options.items() if name not in _OF_WHOLE_IMAGES}
    model = None if kind_of(model) else model  # a saved classifier knows the classes of whole images
    return _opened(model, out / BOXES, out, start, lambda: None, labels or None, flags | {"task": "class"})


@contextmanager
def _opened(
    model: ModelLike | None,
    data: Data,
    out: Path,
    start: Startup,
    show_page: Callable[[], None],
    labels: Any,
    options: Mapping[str, Any],
) -> Iterator[Project]:
    """Open the project in the locked folder `out`, and hand it to `start`, whose page shows the progress."""
    with ExitStack() as held:
        flags = dict(options)
        outputs, task = Outputs(flags.pop("overwrite", False), model, labels), flags.pop("task", None)
        adapting = dict(flags)
        device, strict = flags.pop("device", "auto"), flags.pop("strict", False)
        # The project's own run has the size nearest to --size that its network takes.
        if model is None and flags.pop("size", None) and (out / RUN / ENCODER).exists():
            progress.note(f"The model in {out / RUN} keeps the size at which it was adapted.")
        try:
            if adapts := model is None and not (out / RUN / ENCODER).exists():
                _check(data, labels, likely_task(out, task), flags)
                _adapt(data, out / RUN, start, show_page, adapting)
            context = held.enter_context(
                open_context(out / RUN if model is None else model, device, strict, True, flags, outputs)
            )
            collection = context.open(data)
            if collection.classes and labels is None and not (out / LABELS).exists():
                progress.note("The data has labels of its own. To start from them, give it as --labels too.")
            start.heading = "Looking at your images"
            start.advice = "Each image goes through the model once. The next start is quicker."
            if not adapts:
                show_page()
            project = held.enter_context(open_project(out, context, data, collection, labels, task))
            start.brush = held.enter_context(closing(Brush(project, context, flags)))
            start.project = project
        except Exception as error:
            start.fail(error)
            raise
        yield project


def _work_in(project: Project) -> str:
    """Count the rows of labels.csv that have a class, also those of missing images, strokes and clicks."""
    record = project.records["labels"]
    labelled = [image for image, item in record.present("items") if item["class"]]
    labels = sum(len(record.sections["places"][image]["copies"]) for image in labelled)
    counts = {"label": labels, "stroke": len(project.painting().strokes)}
    counts["click"] = sum(not click.mark for click in project.painting("clicks").strokes)
    return (
        " and ".join(progress.counted(count, noun) for noun, count in counts.items() if count) or "no labels"
    )


def _check(data: Data, labels: Any, task: str | None, flags: Mapping[str, Any]) -> None:
    """Refuse data or labels that cannot be read before a browser opens, and before minutes of adapting."""
    reading = ReadOptions(task=task or UNSAID).but(
        {name: flags.get(name) for name in ReadFlags.__annotations__}
    )
    with progress.only_tasks():
        collection = read_data(data, replace(reading, task=""))
        if labels is not None:
            read_labels(labels, reading, None, collection)


def _adapt(
    data: Data, run: Path, start: Startup, show: Callable[[], None], options: Mapping[str, Any]
) -> None:
    start.heading = "Adapting a model to your images"
    start.advice = (
        "This takes a few minutes, and happens only once. The first images to label then appear here."
    )
    show()
    from directcopy.tasks.fit.adapt import adapt  # it is slow to import, and only a first start needs it

    try:
        adapt(data, run, steps=0, overwrite=True, quiet=True, **options)
    finally:  # the run is whole before its report is written
        if (folder := RunFolder(run)).holds_record() and folder.about().get("summary", {}).get("adapted"):
            folder.record(**{AWAITS_TRAINING: True})
