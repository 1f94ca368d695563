"""Running a function over batches on every core.

Decoding small images is bound by the interpreter, so it needs processes. `multiprocessing` would either
fork a process that has torch's threads running, or run the caller's script again in each child. These
workers are plain subprocesses that import only this package, and end when their pipe closes.
"""

import os
import pickle
import signal
import subprocess
import sys
import time
from collections import deque
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from queue import SimpleQueue
from typing import Any, TypeVar

from directcopy.errors import InputError, RunError
from directcopy.hardware import usable_cores

Batch = TypeVar("Batch")
Answer = TypeVar("Answer")

TRIAL_SECONDS = 0.1
WORTHWHILE_SECONDS = 0.6  # about three times what a worker takes to start
MAX_WORKERS = 32


def in_parallel(job: Callable[[Batch], Answer], batches: Sequence[Batch]) -> Generator[Answer, None, None]:
    """`map(job, batches)`. It starts in this process, and hands over once the rest looks long."""
    spent = 0.0
    for done, batch in enumerate(batches):
        left = len(batches) - done
        if done and spent >= TRIAL_SECONDS and spent / done * left >= WORTHWHILE_SECONDS:
            count = min(usable_cores(), MAX_WORKERS, left)
            if count > 1 and sys.executable:
                yield from _in_workers(job, batches[done:], count)
                return
        start = time.perf_counter()
        answer = job(batch)
        spent += time.perf_counter() - start
        yield answer


def _in_workers(
    job: Callable[[Batch], Answer], batches: Sequence[Batch], count: int
) -> Generator[Answer, None, None]:
    workers = [_Worker() for _ in range(count)]
    idle: SimpleQueue[_Worker] = SimpleQueue()
    for worker in workers:
        idle.put(worker)

    def ask(batch: Batch) -> Answer:
        worker = idle.get()
        try:
            return worker.ask(job, batch)
        finally:
            idle.put(worker)

    threads = ThreadPoolExecutor(count)
    pending: deque[Future[Answer]] = deque()
    try:
        for batch in batches:
            pending.append(threads.submit(ask, batch))
            if len(pending) > 2 * count:  # bounds the answers held in memory
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        for worker in workers:
            worker.process.kill()
        threads.shutdown(cancel_futures=True)
        for worker in workers:
            with suppress(OSError):
                worker.process.__exit__(None, None, None)


class _Worker:
    def __init__(self) -> None:
        settings = {"PYTHONPATH": os.pathsep.join(filter(None, sys.path)), "OPENBLAS_NUM_THREADS": "1"}
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-c", f"from {__name__} import serve; serve()"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | settings,
            start_new_session=True,  # Ctrl-C is for the parent
        )

    def ask(self, job: Callable[[Batch], Answer], batch: Batch) -> Answer:
        assert self.process.stdin is not None
        assert self.process.stdout is not None
        try:
            pickle.dump((job, batch), self.process.stdin, pickle.HIGHEST_PROTOCOL)
            self.process.stdin.flush()
            answer = pickle.load(self.process.stdout)
        except (OSError, EOFError, pickle.UnpicklingError) as error:
            raise RunError(
                f"A process that was decoding images ended with status {self.process.wait()}. The machine "
                "may be out of memory. Run the command again: it continues from the images already cached."
            ) from error
        if isinstance(answer, InputError):
            raise answer
        return answer


def serve() -> None:
    """A worker's whole life."""
    if hasattr(signal, "SIGPIPE"):
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # go quietly if the parent was killed
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # what a decoder prints must not land among the answers
    while True:
        try:
            job, batch = pickle.load(sys.stdin.buffer)
        except (EOFError, pickle.UnpicklingError):
            return
        answer: Any
        try:
            answer = job(batch)
        except InputError as error:
            answer = error
        pickle.dump(answer, answers, pickle.HIGHEST_PROTOCOL)
        answers.flush()
