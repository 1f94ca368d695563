"""Listening on the loopback address, in a thread beside the command's own work."""

import contextvars
import errno
import os
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import uvicorn
from starlette.types import ASGIApp

from directcopy.core.errors import InputError

HOST = "127.0.0.1"


def listen(port: int | None, last_port: int) -> socket.socket:
    """Open `port`, or else the last one if it is free: a browser keeps unsaved work under a page's port."""
    if port is None:
        with suppress(InputError):
            return listen(last_port, 0)
    try:
        listener = socket.create_server((HOST, port or 0))
    except OSError as error:
        reason = (
            "is in use"
            if error.errno == errno.EADDRINUSE
            else f"is refused ({os.strerror(error.errno or 0)})"
        )
        raise InputError(
            f"Port {port} {reason}. Give another --port, or leave it out for a free one."
        ) from error
    # asyncio sets this only on sockets that it makes itself. Without it a small reply waits for 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


@contextmanager
def serving(app: ASGIApp, listener: socket.socket) -> Iterator[None]:
    """Serve `app` during the block. The caller's `progress` listener also hears the requests."""
    config = uvicorn.Config(
        app,
        ws="none",
        lifespan="off",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        timeout_graceful_shutdown=10,
    )
    server = uvicorn.Server(config)
    thread = threading.Thread(
        target=contextvars.copy_context().run, args=(server.run, [listener]), daemon=True
    )
    thread.start()
    try:
        yield
    finally:
        server.should_exit = True
        thread.join()
