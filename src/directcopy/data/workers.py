"""Running a function over batches on every core, or just ahead of the caller.

Decoding small images is bound by the interpreter, so it needs processes. joblib's import only this package:
they neither fork torch's threads nor run the caller's script again.
"""

import json
import os
import re
import signal
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from joblib import cpu_count
from joblib.externals import loky

from directcopy.core import progress
from directcopy.core.errors import RunError
from directcopy.data import cache
from directcopy.data.decoding.files import decoder_version, fetched
from directcopy.data.items import Item, Unreadable, batches, file_order, hash64, iter_items

Batch = TypeVar("Batch")
Answer = TypeVar("Answer")

TRIAL_SECONDS = 0.1
WORTHWHILE_SECONDS = 1.5  # about three times what a worker takes to start
MAX_WORKERS = 32
_IDLE_SECONDS = 5  # after which a worker ends, as it must if its parent was killed


def in_parallel(job: Callable[[Batch], Answer], batches: Sequence[Batch]) -> Generator[Answer, None, None]:
    """Map `job` over batches: first in this process, and in worker processes once the rest looks long."""
    spent = 0.0
    for done, batch in enumerate(batches):
        left = len(batches) - done
        long = done and spent >= TRIAL_SECONDS and spent / done * left >= WORTHWHILE_SECONDS
        if long and (count := min(cpu_count(), MAX_WORKERS, left)) > 1:
            yield from _in_workers(job, batches[done:], count)
            return
        start = time.perf_counter()
        answer = job(batch)
        spent += time.perf_counter() - start
        yield answer


def for_each(
    title: str, look: Callable[[Item], Answer], items: np.ndarray, whole: bool = False
) -> list[Answer | Unreadable]:
    """Return `look` of each item, or why it cannot be read. `whole` says that it reads all their bytes."""
    answers: list[Answer | Unreadable] = []
    order = file_order(items)
    with progress.task(title, len(items)) as task:
        for some in in_parallel(partial(_look, look, whole), list(batches(items[order]))):
            answers += some
            task.update(len(answers))
    return [answers[at] for at in order.argsort().tolist()]


def remembered(
    title: str, look: Callable[..., Any], items: np.ndarray, source: Path, *more: Any, whole: bool = False
) -> list:
    """Return `look` of each item, or None if it cannot be read. The answers are cached."""
    with stored_answers(title, source, *more) as known:
        keys = list(map(str, items["key"].tolist()))
        if len(new := items[[key not in known for key in keys]]):
            answers = zip(new["key"].tolist(), for_each(title, look, new, whole), strict=True)
            known |= {str(key): answer for key, answer in answers if not isinstance(answer, Unreadable)}
    return [known.get(key) for key in keys]


def stored_answers(title: str, source: Path, *more: Any) -> AbstractContextManager[dict[str, Any]]:
    """Open the answers that `remembered` keeps, each under the text of its item's key."""
    name = hash64(json.dumps([decoder_version(), title, os.fsdecode(source), more]).encode())
    return cache.stored_answers("parts", f"{name:016x}", source)


def _look(look: Callable[[Item], Answer], whole: bool, items: np.ndarray) -> list[Answer | Unreadable]:
    answers: list[Answer | Unreadable] = []
    for item in iter_items(fetched(items, whole)):
        try:
            answers.append(look(item))
        except Unreadable as error:
            answers.append(Unreadable(str(error)))  # without the frames that it came through
    return answers


def in_background(
    job: Callable[[Batch], Answer], batches: Iterable[Batch], threads: int = 1
) -> Generator[Answer, None, None]:
    """Map `job` over batches in threads, which work while the caller uses the last answer."""
    pool = ThreadPoolExecutor(threads)
    try:
        yield from _ahead(pool, job, batches, threads)
    finally:
        pool.shutdown(cancel_futures=True)


def _in_workers(
    job: Callable[[Batch], Answer], batches: Sequence[Batch], count: int
) -> Generator[Answer, None, None]:
    workers = loky.ProcessPoolExecutor(
        count,
        timeout=_IDLE_SECONDS,
        initializer=signal.signal,
        initargs=(signal.SIGINT, signal.SIG_IGN),  # Ctrl-C is for the parent
        env={"OPENBLAS_NUM_THREADS": "1"},
    )
    try:
        yield from _ahead(workers, job, batches, 2 * count)
    except loky.BrokenProcessPool as error:
        status = re.search(r"\((-?\d+)\)", str(error))
        raise RunError(
            f"A process that was decoding images ended with status {status[1] if status else 'unknown'}. The "
            "machine may be out of memory. Run the command again: it continues from what is already cached."
        ) from error
    finally:
        workers.shutdown()


def _ahead(
    executor: Executor, job: Callable[[Batch], Answer], batches: Iterable[Batch], most: int
) -> Generator[Answer, None, None]:
    """Map `job` over batches, holding at most `most` answers for a slow caller, unlike `Executor.map`."""
    pending: deque[Future[Answer]] = deque()
    for batch in batches:
        pending.append(executor.submit(job, batch))
        if len(pending) > most:
            yield pending.popleft().result()
    while pending:
        yield pending.popleft().result()
