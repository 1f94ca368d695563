"""The processes of one run, as `torchrun` starts them. A lone process is a group of one.

F, batch-norm statistics and metrics are global, and an image's views depend only on the seed, the step and
its place in the global batch. So any number of processes trains what one would. In float64, three steps of
the CIFAR ResNet-18 agree to 10⁻⁹ of the weights' movement. In float32 expect about 1%, since rounding tips
ties in a ReLU or a max-pool.
"""

import atexit
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from functools import lru_cache
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from directcopy.core.errors import InputError, RunError
from directcopy.core.launch import launched_processes

T = TypeVar("T")

# A process that dies closes its sockets, and the others hear at once. These are for a silent machine.
STEP_TIMEOUT = timedelta(minutes=10)
SETUP_TIMEOUT = timedelta(hours=24)  # one machine may spend hours building its pixel cache


@contextmanager
def _noticing_lost_contact() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        raise RunError(
            "Lost contact with another process of this run, which has probably died. "
            "Start the same command with --resume to go on from the last checkpoint."
        ) from error


def world_size() -> int:
    return dist.get_world_size() if dist.is_available() and dist.is_initialized() else 1


def add_up(tensor: Tensor) -> Tensor:
    """Sum a tensor over all processes, in place."""
    if world_size() > 1:
        with _noticing_lost_contact():
            dist.all_reduce(tensor)
    return tensor


def add_up_all(tensors: Sequence[Tensor]) -> None:
    """Sum several tensors over all processes, in place and in one message."""
    if world_size() > 1:
        total = add_up(torch.cat([tensor.flatten() for tensor in tensors]))
        for tensor, part in zip(tensors, total.split([t.numel() for t in tensors]), strict=True):
            tensor.copy_(part.view(tensor.shape))


@dataclass(frozen=True)
class ProcessGroup:
    """Shares values between the processes of a run. It uses Gloo on the host, so it never waits for a GPU."""

    rank: int = 0
    size: int = 1
    _steps: Any = None
    _setup: Any = None

    @property
    def first(self) -> bool:
        return self.rank == 0

    @property
    def first_on_machine(self) -> bool:
        return self.size == 1 or os.environ.get("LOCAL_RANK", "0") == "0"

    def largest(self, *values: float) -> list[float]:
        """Return the largest of each value over all processes."""
        if self.size == 1:
            return list(values)
        shared = torch.tensor(values, dtype=torch.float64)
        with _noticing_lost_contact():
            dist.all_reduce(shared, dist.ReduceOp.MAX, group=self._steps)
        return shared.tolist()

    def gather(self, value: T) -> list[T]:
        """Return every process's value, in rank order."""
        values = [value] * self.size
        if self.size > 1:
            with _noticing_lost_contact():
                dist.all_gather_object(values, value, group=self._setup)
        return values

    def wait(self) -> None:
        """Return once every process has called this."""
        self.largest(0)

    def require_same_images(self, fingerprint: object) -> None:
        if len(set(self.gather(fingerprint))) > 1:
            raise InputError("The machines of this run see different images. Give each the same data.")

    def on_each(self, work: Callable[[], T]) -> T:
        """Do `work` on every process. If it raises an `InputError` on any, all of them raise it."""
        try:
            result = work()
        except InputError as error:
            self.gather(str(error))
            raise
        for refusal in self.gather(""):
            if refusal:
                raise InputError(refusal)
        return result

    def on_first(self, work: Callable[[], T]) -> T:
        """Do `work` on the first process alone. All processes get its result or its `InputError`."""
        box: list[Any] = [self.on_each(lambda: work() if self.first else None)]
        if self.size > 1:
            with _noticing_lost_contact():
                dist.broadcast_object_list(box, group=self._setup)
        return box[0]


ALONE = ProcessGroup()


def join(device: torch.device) -> ProcessGroup:
    """Join the other processes, if `torchrun` started any: NCCL on GPUs, Gloo on CPUs.

    They stay joined until the process ends, so that a script can call one command after another.
    """
    if world_size() == 1 and launched_processes() > 1:
        dist.init_process_group(
            "cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo", timeout=STEP_TIMEOUT
        )
        atexit.register(_leave)
    return _group_within(dist.group.WORLD) if world_size() > 1 else ALONE


@lru_cache(maxsize=1)
def _group_within(world: object) -> ProcessGroup:
    steps, setup = (dist.new_group(backend="gloo", timeout=t) for t in (STEP_TIMEOUT, SETUP_TIMEOUT))
    return ProcessGroup(dist.get_rank(), dist.get_world_size(), steps, setup)


def _leave() -> None:
    _group_within.cache_clear()
    if dist.is_initialized():
        dist.destroy_process_group()
