"""Choosing the device and the precision, and setting the process up to be fast on them."""

import ctypes
import os
import platform
import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import torch
from joblib import cpu_count
from torch import Tensor, nn

from directcopy.core import progress
from directcopy.core.errors import InputError
from directcopy.core.launch import launched_processes


def pick_device(name: str = "auto") -> torch.device:
    """Return the named device, or the best one. Under `torchrun`, each process gets its own GPU."""
    if name == "auto":
        mps = launched_processes() == 1 and torch.backends.mps.is_available()
        name = "cuda" if torch.cuda.is_available() else "mps" if mps else "cpu"
        if name == "cuda" and (fault := _too_old(0)):
            progress.warn(f"{fault} Until then the CPU does the work.")
            name = "cpu"
    present = ["cpu", *(f"cuda:{index}" for index in range(torch.cuda.device_count()))]
    present += ["mps"] if torch.backends.mps.is_available() else []
    wanted = f"cuda:{os.environ.get('LOCAL_RANK', '0')}" if name == "cuda" else name
    if wanted not in present:
        raise InputError(f"This machine has no device {name!r}. Choose from: auto, {', '.join(present)}.")
    device = torch.device(wanted)
    if device.type == "cuda" and (fault := _too_old(device.index)):
        raise InputError(f"{fault} Or give --device cpu.")
    return device


def _too_old(index: int) -> str | None:
    """Return a message if this torch cannot run on the card. torch itself fails only in a kernel."""
    built = [int(match[1]) for name in torch.cuda.get_arch_list() if (match := re.match(r"sm_(\d+)", name))]
    major, minor = torch.cuda.get_device_capability(index)
    if not built or 10 * major + minor >= min(built):
        return None
    return (
        f"The {torch.cuda.get_device_name(index)} has compute capability {major}.{minor}, and this torch "
        f"needs {min(built) / 10}. Install a torch that was built for an older CUDA: see pytorch.org."
    )


def is_untried(device: torch.device) -> bool:
    """Return whether this kind of device has never been tested, so that it is checked against the CPU."""
    return device.type == "mps"


def working_cores() -> float:
    """Return how many times as fast as one core torch's threads are expected to be."""
    return float(min(torch.get_num_threads(), cpu_count()) ** 0.75)


def memory_format(device: torch.device) -> torch.memory_format:
    """Return the faster channels-last, except on MPS, where batch norm errs with it before torch 2.14."""
    return torch.contiguous_format if device.type == "mps" else torch.channels_last


def lay_out(module: nn.Module) -> None:
    """Give convolutions the layout of their device. Their outputs follow it."""
    for weight in module.parameters():
        if weight.ndim == 4:
            weight.data = weight.data.to(memory_format=memory_format(weight.device))


def exact(x: Tensor) -> Tensor:
    """Return `x` in float32, or in its own type if that is wider."""
    return x.to(torch.promote_types(x.dtype, torch.float32))


def pick_precision(device: torch.device, name: str = "auto") -> torch.dtype:
    """Return the named precision, or the fastest that the hardware has. Emulated bfloat16 is slow."""
    if name == "float16" and device.type != "cuda":
        raise InputError('The precision float16 needs a CUDA device. Set precision = "auto".')
    if name != "auto":
        return {"float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16}[name]
    if device.type == "cuda":
        return torch.bfloat16 if torch.cuda.get_device_capability(device)[0] >= 8 else torch.float16
    if device.type == "cpu" and torch.backends.mkldnn.is_available():
        has = torch.cpu.get_capabilities()
        # Intel's cores have the instructions too, but without AMX a step takes twice as long with them.
        if has.get("avx512_bf16") and (has.get("amx_bf16") or "Intel" not in has.get("cpu_name", "")):
            return torch.bfloat16
    return torch.float32


def autocast(device: torch.device, precision: torch.dtype) -> AbstractContextManager[Any]:
    if precision == torch.float32:
        return torch.autocast(device.type, enabled=False)
    return torch.autocast(device.type, precision)


@contextmanager
def tuned_convolutions() -> Iterator[None]:
    """Let cuDNN time its algorithms for each shape, which pays when all steps have the same shapes."""
    before, torch.backends.cudnn.benchmark = torch.backends.cudnn.benchmark, True
    try:
        yield
    finally:
        torch.backends.cudnn.benchmark = before


def tune_process(device: torch.device) -> None:
    """Use every core that this process is entitled to, and stop paying for fresh memory in each step."""
    sharing = int(os.environ.get("LOCAL_WORLD_SIZE", "1"))
    share = max(1, cpu_count() // sharing)
    chosen = os.environ.get("OMP_NUM_THREADS")
    by_torchrun = sharing > 1 and chosen == "1"
    if by_torchrun or (not chosen and torch.get_num_threads() > share):
        torch.set_num_threads(share)
    if device.type == "cuda":
        torch.cuda.set_device(device)
    if device.type == "cpu" and platform.libc_ver()[0] == "glibc":
        # glibc hands large freed blocks back to the kernel, so each step would fault them in again.
        libc, trim_threshold, top_pad, mmap_threshold = ctypes.CDLL(None), -1, -2, -3
        libc.mallopt(mmap_threshold, 32 << 20)
        libc.mallopt(trim_threshold, 512 << 20)
        libc.mallopt(top_pad, 64 << 20)  # or other threads would give up their heaps whole
        libc.malloc_trim(0)  # but what an earlier job left, such as training before its report, goes back
