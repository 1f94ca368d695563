"""`python ...` as a real process that starts in a moment: a fork of one that has only imported torch.

What a fresh interpreter imports, or does when it exits, needs `subprocess` instead.
"""

import gc
import multiprocessing
import os
import runpy
import sys
import tempfile
from pathlib import Path

import pytest

context = multiprocessing.get_context("forkserver") if hasattr(os, "fork") else None
if context:
    context.set_forkserver_preload(
        ["pytest", "torch._dynamo", "directcopy.tasks.fit.train", "directcopy.cli"]
    )


class Python:
    """Like `Popen([sys.executable, *words], text=True)` with pipes. `env` is added to the caller's own."""

    def __init__(self, *words, env=()):
        if not context:
            pytest.skip("this system cannot fork")
        self._folder = tempfile.TemporaryDirectory()
        self._outputs = [Path(self._folder.name, name) for name in ("out", "err")]
        for path in self._outputs:
            path.touch()
        arguments = ([str(word) for word in words], os.environ | dict(env), self._outputs)
        self._process = context.Process(target=_run, args=arguments)
        self._process.start()
        self.pid = self._process.pid

    def poll(self):
        return self._process.exitcode

    returncode = property(poll)

    def send_signal(self, number):
        os.kill(self.pid, number)

    def kill(self):
        self._process.kill()

    def communicate(self, timeout=240):
        self._process.join(timeout)
        assert self.poll() is not None, "The process is still running."
        return tuple(path.read_text("utf-8") for path in self._outputs)


def _run(words, env, outputs):
    import torch

    gc.freeze()  # a collection would copy all the pages that it shares
    os.environ.clear()
    os.environ.update(env)
    torch.set_num_threads(1)
    for stream, path in zip((sys.stdout, sys.stderr), outputs, strict=True):
        os.dup2(os.open(path, os.O_WRONLY), stream.fileno())
    flag, target, *rest = words
    sys.argv = [target, *rest]
    if flag == "-m":
        runpy.run_module(target, run_name="__main__", alter_sys=True)
    else:
        assert flag == "-c"
        exec(target, {"__name__": "__main__"})
