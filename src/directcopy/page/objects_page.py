"""The page on which the found objects are labelled: a second project, within the first and on its server."""

import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, closing, nullcontext, suppress
from pathlib import Path

from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from directcopy.core import progress
from directcopy.data.labels import AUDIT
from directcopy.page.brush import Brush
from directcopy.page.catalog import Place
from directcopy.page.folder import LOG, OBJECTS, locked
from directcopy.page.log import Log
from directcopy.page.record import Record
from directcopy.page.start import Startup

# Opens the project in a folder that holds its boxes, with some labels to bring in.
Opener = Callable[[Path, Startup, dict[str, str]], AbstractContextManager[object]]


class ObjectsPage:
    """Each finding of the objects gets a new address, since it gives other numbers to the images."""

    def __init__(self, opener: Opener, app_of: Callable[[Startup], ASGIApp]) -> None:
        self._opener, self._app_of, self._lock = opener, app_of, threading.Lock()
        self._serial, self._revision, self._stop = 0, -1, threading.Event()
        self._app: ASGIApp | None = None
        self._thread: threading.Thread | None = None

    def open(self, brush: Brush) -> str:
        """Return the page's address. The objects are found anew if the clicks have changed."""
        with self._lock:
            if self._revision != (revision := brush.project.records["clicks"].revision):
                self.close()
                self._serial, self._revision, self._stop = self._serial + 1, revision, threading.Event()
                with progress.listening(_Stoppable(self._stop)):
                    start = Startup()
                start.heading = "Finding the objects in all images"
                self._app = self._app_of(start)
                self._thread = threading.Thread(target=self._serve, args=(brush, start), daemon=True)
                self._thread.start()
            return f"{OBJECTS}/{self._serial}/"

    def close(self) -> None:
        self._app = None
        self._stop.set()
        if self._thread:
            self._thread.join()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        refusal = PlainTextResponse("The objects were found anew. Press “Label the objects” again.", 403)
        is_current = scope["path_params"]["serial"] == self._serial
        await ((is_current and self._app) or refusal)(scope, receive, send)

    def _serve(self, brush: Brush, start: Startup) -> None:
        folder = brush.project.folder / OBJECTS
        with suppress(KeyboardInterrupt), progress.listening(start), ExitStack() as held:
            try:
                held.enter_context(locked(folder))
                work = _work_in(folder)
                labels = brush.with_clicks(lambda clicks: clicks.write_boxes(folder, *work)).result()
                held.enter_context(self._opener(folder, start, labels))
            except Exception as error:
                self._revision = -1  # so that the button tries again
                return start.fail(error)
            self._stop.wait()


class _Stoppable(progress.Silence):
    """Ends long work at its next step, as Ctrl-C does in the main thread."""

    def __init__(self, stop: threading.Event) -> None:
        self._stop = stop

    def task(self, description: str, total: float) -> AbstractContextManager[progress.Task]:
        return nullcontext(progress.Task(description, total, self._check))

    def _check(self, task: progress.Task) -> None:
        if self._stop.is_set():
            raise KeyboardInterrupt


def _work_in(folder: Path) -> tuple[list[Place], bool]:
    """Return the objects that have labels or notes, and whether any belongs to an audit."""
    with closing(Log(folder / LOG)) as log:
        record = Record("labels", log.entries("labels"))
    images = dict(record.present("items")) | dict(record.present("notes"))
    is_audited = any(item.get("chosen") == AUDIT for _, item in record.present("items"))
    return [record.sections["places"][image] for image in images], is_audited
