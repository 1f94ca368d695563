"""The thread of the brush and the clicks, which opens their sessions only when somebody first wants them."""

import asyncio
import contextvars
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypeVar

from directcopy.core import progress
from directcopy.core.errors import InputError
from directcopy.data import ReadOptions
from directcopy.data.items import Unreadable
from directcopy.page.project import Project
from directcopy.tasks.context import Context

if TYPE_CHECKING:
    from directcopy.page.brush_session import BrushSession
    from directcopy.page.click_session import ClickSession

Result = TypeVar("Result")


def uncut(reading: ReadOptions) -> ReadOptions:
    """Return how the brush reads the data. It paints on whole images, whatever tiles the page labels."""
    return replace(reading, tile=0, overlap=0, asked=reading.asked - {"tile", "overlap"})


class Brush:
    def __init__(self, project: Project, context: Context, flags: Mapping[str, Any]) -> None:
        self.project, self._flags = project, flags
        self._context = replace(context, reading=uncut(context.reading))
        self._thread = ThreadPoolExecutor(1)
        self._painting: BrushSession | None = None
        self._clicking: ClickSession | None = None

    async def painting(self) -> "BrushSession":
        return self._painting or await self.do(lambda painting: painting)

    async def do(self, job: Callable[["BrushSession"], Result]) -> Result:
        """Run a job in the brush's thread, after the jobs before it."""
        return await asyncio.wrap_future(self._thread.submit(contextvars.copy_context().run, self._run, job))

    def with_clicks(self, job: Callable[["ClickSession"], Result]) -> Future[Result]:
        """Start a job on the clicks in the same thread."""

        def run(painting: "BrushSession") -> Result:
            from directcopy.page.click_session import ClickSession
            from directcopy.tasks.segment.objects.session import open_counting

            if not self._clicking:
                with progress.only_tasks():
                    counting = open_counting(self._context, self.project.catalog("marks").data, self._flags)
                self._clicking = ClickSession(self.project, painting, counting)
            return job(self._clicking)

        return self._thread.submit(contextvars.copy_context().run, self._run, run)

    def close(self) -> None:
        self._thread.shutdown(cancel_futures=True)

    def _run(self, job: Callable[["BrushSession"], Result]) -> Result:
        from directcopy.page.brush_session import BrushSession
        from directcopy.tasks.segment.segment import open_patches  # these are slow to import

        if not self._painting:
            with progress.only_tasks():  # the page has said all of that already
                images = self.project.catalog("marks").data
                self._painting = BrushSession(self.project, *open_patches(self._context, images, self._flags))
        try:
            return job(self._painting)
        except Unreadable as error:
            raise InputError(
                f"An image {error}. Repair or remove it, and start the command again."
            ) from error
