"""Ctrl-C and SIGTERM as a request to stop after the step in hand."""

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def stop_requests() -> Iterator[threading.Event]:
    """Yield an event that the first signal sets. A second Ctrl-C stops at once."""
    requested = threading.Event()

    def handle(number: int, frame: object) -> None:
        if requested.is_set() and number == signal.SIGINT and not relayed:
            raise KeyboardInterrupt
        requested.set()

    relayed = "TORCHELASTIC_RUN_ID" in os.environ  # torchrun passes on a Ctrl-C that we have had already
    may_handle = threading.current_thread() is threading.main_thread()
    before = {n: signal.signal(n, handle) for n in (signal.SIGINT, signal.SIGTERM) if may_handle}
    try:
        yield requested
    finally:
        for number, handler in before.items():
            signal.signal(number, handler or signal.SIG_DFL)
