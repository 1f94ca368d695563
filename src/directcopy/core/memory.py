"""How much memory this process may use, and the many ways in which running out of it is reported."""

import os
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import torch

_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")
# torch has an error class only for CUDA.
_SIGNS = ("out of memory", "can't allocate memory", "not enough memory", "bad_alloc")


def memory_limit(device: "torch.device") -> int:
    """Return the bytes that are left under the lowest limit: the hardware's, a container's or `ulimit`'s."""
    import psutil
    import torch

    if device.type == "cuda":
        return torch.cuda.get_device_properties(device).total_memory  # type: ignore[no-any-return]
    process = psutil.Process()
    held, limits = process.memory_info(), [psutil.virtual_memory().total]
    for file in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):
            limits.append(int(Path(file).read_text()))
    room = [min(limits) - held.rss]
    if hasattr(process, "rlimit"):
        for kind, used in ((psutil.RLIMIT_AS, held.vms), (psutil.RLIMIT_DATA, getattr(held, "data", 0))):
            if (most := process.rlimit(kind)[0]) != psutil.RLIM_INFINITY:
                room.append(most - used)
    return max(1, min(room))


def prefer_huge_pages() -> None:
    """Have torch ask Linux for 2 MB pages. It reads this once, before it makes its first tensor.

    A step sweeps through more small pages than a processor can keep track of, most of all in a virtual
    machine, where huge pages can make it 1.4 times as fast.
    """
    if Path("/sys/kernel/mm/transparent_hugepage").exists():
        os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")


def is_out_of_memory(error: BaseException) -> bool:
    return isinstance(error, MemoryError) or any(sign in str(error) for sign in _SIGNS)
