"""Choosing the device and the precision, and setting the process up to be fast on them."""

import ctypes
import os
import platform
from contextlib import AbstractContextManager
from typing import Any

import torch
from joblib import cpu_count

from directcopy.errors import InputError
from directcopy.runtime.launch import launched_processes


def pick_device(name: str = "auto") -> torch.device:
    """The named device, or the best one there is. Under `torchrun`, each process gets its own GPU."""
    if name == "auto":
        mps = launched_processes() == 1 and torch.backends.mps.is_available()
        name = "cuda" if torch.cuda.is_available() else "mps" if mps else "cpu"
    present = ["cpu", *(f"cuda:{index}" for index in range(torch.cuda.device_count()))]
    present += ["mps"] if torch.backends.mps.is_available() else []
    wanted = f"cuda:{os.environ.get('LOCAL_RANK', '0')}" if name == "cuda" else name
    if wanted not in present:
        raise InputError(f"This machine has no device {name!r}. Choose from: auto, {', '.join(present)}.")
    return torch.device(wanted)


def pick_precision(device: torch.device, name: str = "auto") -> torch.dtype:
    """The named precision, or the fastest that the hardware has natively. Emulated bfloat16 is slow."""
    if name == "float16" and device.type != "cuda":
        raise InputError('The precision float16 needs a CUDA device. Set precision = "auto".')
    if name != "auto":
        return {"float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16}[name]
    if device.type == "cuda":
        return torch.bfloat16 if torch.cuda.get_device_capability(device)[0] >= 8 else torch.float16
    if device.type == "cpu" and torch.backends.mkldnn.is_available():
        native = getattr(torch.cpu, "_is_avx512_bf16_supported", None)
        if native and native():
            return torch.bfloat16
    return torch.float32


def autocast(device: torch.device, precision: torch.dtype) -> AbstractContextManager[Any]:
    if precision == torch.float32:
        return torch.autocast(device.type, enabled=False)
    return torch.autocast(device.type, precision)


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
        libc, trim_threshold, mmap_threshold = ctypes.CDLL(None), -1, -3
        libc.mallopt(mmap_threshold, 32 << 20)
        libc.mallopt(trim_threshold, 512 << 20)
        libc.malloc_trim(0)  # but what an earlier job left, such as training before its report, goes back
