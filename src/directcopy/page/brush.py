"""The brush's own thread. It opens the easel only when somebody first wants to paint."""

import asyncio
import contextvars
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from directcopy.core import progress
from directcopy.core.errors import InputError
from directcopy.data import Data
from directcopy.data.items import Unreadable
from directcopy.tasks.context import Context

if TYPE_CHECKING:
    from directcopy.page.easel import BrushSession

Result = TypeVar("Result")


class Brush:
    def __init__(self, folder: Path, context: Context, data: Data, flags: Mapping[str, Any]) -> None:
        self.folder, self._data, self._flags = folder, data, flags
        self._work = replace(context, reading=context.reading.but({"tile": 0}))
        self._thread = ThreadPoolExecutor(1)
        self._easel: BrushSession | None = None

    async def easel(self) -> "BrushSession":
        return self._easel or await self.do(lambda easel: easel)

    async def do(self, job: Callable[["BrushSession"], Result]) -> Result:
        """After the jobs before it."""
        return await asyncio.wrap_future(self._thread.submit(contextvars.copy_context().run, self._run, job))

    def close(self) -> None:
        self._thread.shutdown(cancel_futures=True)

    def _run(self, job: Callable[["BrushSession"], Result]) -> Result:
        from directcopy.page.easel import BrushSession
        from directcopy.tasks.segment.segment import open_patches  # these are slow to import

        if not self._easel:
            with progress.only_tasks():  # the page has said all of that already
                self._easel = BrushSession(
                    self.folder, *open_patches(self._work, self._work.open(self._data), self._flags)
                )
        try:
            return job(self._easel)
        except Unreadable as error:
            raise InputError(
                f"An image {error}. Repair or remove it, and start the command again."
            ) from error
