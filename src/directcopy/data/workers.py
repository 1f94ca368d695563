"""Running a function over batches on every core, or just ahead of the caller.

Decoding small images is bound by the interpreter, so it needs processes. joblib's import only this package:
they neither fork torch's threads nor run the caller's script again.
"""

import re
import signal
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from typing import TypeVar

from joblib import cpu_count
from joblib.externals import loky

from directcopy.errors import RunError

Batch = TypeVar("Batch")
Answer = TypeVar("Answer")

TRIAL_SECONDS = 0.1
WORTHWHILE_SECONDS = 1.5  # about three times what a worker takes to start
MAX_WORKERS = 32
_IDLE_SECONDS = 5  # after which a worker ends, as it must if its parent was killed


def in_parallel(job: Callable[[Batch], Answer], batches: Sequence[Batch]) -> Generator[Answer, None, None]:
    """`map(job, batches)`. It starts in this process, and hands over once the rest looks long."""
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


def in_background(job: Callable[[Batch], Answer], batches: Iterable[Batch]) -> Generator[Answer, None, None]:
    """`map(job, batches)` in one thread, which works while the caller uses the last answer."""
    thread = ThreadPoolExecutor(1)
    try:
        yield from _ahead(thread, job, batches, 1)
    finally:
        thread.shutdown(cancel_futures=True)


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
    """Unlike `Executor.map` and `joblib.Parallel`, this holds at most `most` answers for a slow caller."""
    pending: deque[Future[Answer]] = deque()
    for batch in batches:
        pending.append(executor.submit(job, batch))
        if len(pending) > most:
            yield pending.popleft().result()
    while pending:
        yield pending.popleft().result()
