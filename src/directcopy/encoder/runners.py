"""Runners: the ways to put images through a frozen network, and the choice among them by the hardware."""

import math
import threading
import weakref
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_map_only

from directcopy.core import progress
from directcopy.core.config.choices import Precision
from directcopy.core.device import autocast, is_untried, pick_precision
from directcopy.encoder.networks.packed import PackedLayers
from directcopy.encoder.networks.winograd import frozen_convolutions

_FEWEST_WEIGHTS = 2_000_000  # a smaller network waits for its images, so `auto` leaves it in float32
_MOST_STREAMS = 8

_runners: weakref.WeakKeyDictionary[nn.Module, dict[Any, "Runner"]] = weakref.WeakKeyDictionary()
_finding = threading.Lock()


class _OnCpu(TorchFunctionMode):
    """Within this, the CPU computes everything, from copies of tensors that lie on another device."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        args, kwargs = tree_map_only(Tensor, Tensor.cpu, (args, kwargs or {}))
        return func(*args, **kwargs)


class Runner:
    """Runs one network in one `dtype`, a batch at a time, and keeps the weights that it has converted."""

    def __init__(self, device: torch.device, dtype: torch.dtype, side: int) -> None:
        self.device, self.side = device, side
        self.checked: set[bool] = set()  # whether with an adapter
        self._lock = threading.RLock()
        self._modes: list[AbstractContextManager[Any]]
        self._use(dtype)

    def fall_back(self) -> None:
        """Run from now on in float32, and on the CPU if the device is untried."""
        self._use(torch.float32)
        if is_untried(self.device):
            self.on_cpu, self._modes = True, [_OnCpu()]

    def _use(self, dtype: torch.dtype) -> None:
        self.dtype, self.on_cpu = dtype, False
        # int8 is for the linear layers alone.
        self._floats = pick_precision(self.device) if dtype == torch.int8 else dtype
        self._modes = []
        if dtype == torch.float32:
            self._modes.append(frozen_convolutions(self.device, self.side))
        if self.device.type == "cpu" and dtype in _packed_dtypes():
            self._modes.append(PackedLayers(self._floats, int8=dtype == torch.int8))

    @property
    def name(self) -> str:
        return str(self.dtype).removeprefix("torch.") + " by the CPU" * self.on_cpu

    @property
    def streams(self) -> int:
        """How many parts of a batch run side by side.

        Cores that share one pass wait for each other at every step, and for any core that is busy decoding.
        Float32 stays in one stream, so that its vectors are those of plain torch.
        """
        apart = self.device.type == "cpu" and self.dtype != torch.float32
        threads = torch.get_num_threads() if apart else 1
        return threads // math.ceil(threads / _MOST_STREAMS)

    def __call__(self, network: nn.Module, forward: Callable[[], Tensor]) -> Tensor:
        """Return the result of `forward`, which calls `network`."""
        with self._lock, evaluating(network):
            return self._run(forward)

    def reference(self, network: nn.Module, forward: Callable[[], Tensor]) -> Tensor:
        """Return the result of `forward` as torch alone gives it, on the CPU if the device is untried."""
        with self._lock, evaluating(network), _OnCpu() if is_untried(self.device) else nullcontext():
            return forward()

    def on_batch(self, network: nn.Module, forward: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
        """Return the rows that `forward` gives for the images `x`, which are shared among the streams."""
        threads, streams = torch.get_num_threads(), self.streams
        if streams == 1 or len(x) < streams:
            return self(network, partial(forward, x))
        with self._lock, evaluating(network), ThreadPoolExecutor(streams) as pool:
            torch.set_num_threads(threads // streams)  # for each thread that starts now
            try:
                passes = [partial(forward, part) for part in x.tensor_split(streams)]
                return torch.cat(list(pool.map(self._run, passes)))
            finally:
                torch.set_num_threads(threads)

    def _run(self, forward: Callable[[], Tensor]) -> Tensor:
        with ExitStack() as modes:  # each of them holds for one thread
            for mode in (torch.no_grad(), autocast(self.device, self._floats), *self._modes):
                modes.enter_context(mode)
            return forward()


def runner_for(network: nn.Module, precision: Precision, side: int) -> Runner:
    """Return the network's runner, which lives as long as it does. `side` is the images', roughly."""
    weight = next(network.parameters())
    with _finding:
        known, key = _runners.setdefault(network, {}), (precision, weight.device, weight.dtype, side)
        if key not in known:
            known[key] = Runner(weight.device, _dtype_for(network, precision, weight.device), side)
        return known[key]


def _dtype_for(network: nn.Module, precision: Precision, device: torch.device) -> torch.dtype:
    if precision == "float32" or next(network.parameters()).dtype != torch.float32:
        return torch.float32
    if precision == "bfloat16":
        return torch.bfloat16
    # Only linear layers have an int8 form here, so a convolutional network would gain nothing.
    weights = sum(part.numel() for part in network.parameters())
    in_linear = sum(part.weight.numel() for part in network.modules() if isinstance(part, nn.Linear))
    suits_int8 = device.type == "cpu" and torch.int8 in _packed_dtypes() and 2 * in_linear > weights
    if precision == "int8":
        if suits_int8:
            return torch.int8
        progress.warn("int8 needs a transformer and a CPU with AVX2, so the precision is chosen as for auto.")
    if weights < _FEWEST_WEIGHTS:
        return torch.float32
    # AMX multiplies bfloat16 so fast that rounding to int8 would cost about as much as it saves.
    has_amx = torch.cpu.get_capabilities().get("amx_bf16")
    return torch.int8 if suits_int8 and not has_amx else pick_precision(device)


def _packed_dtypes() -> set[torch.dtype]:
    """Return the types in which this CPU has packed layers."""
    has = torch.cpu.get_capabilities()
    if not (torch.backends.mkldnn.is_available() and has.get("avx2")):
        return set()
    return {torch.float32, torch.int8, *([torch.bfloat16] if has.get("avx512_bf16") else [])}


@contextmanager
def evaluating(module: nn.Module) -> Iterator[None]:
    """Put a module in eval mode, without gradients, and afterwards each part back as it was."""
    training = [part for part in module.modules() if part.training]
    for part in training:
        part.training = False
    # With cuDNN's default, TF32, an image's vector would depend on the size of its batch.
    convolutions = torch.backends.cudnn.conv  # type: ignore[attr-defined]
    precision, convolutions.fp32_precision = convolutions.fp32_precision, "ieee"
    try:
        with torch.no_grad():
            yield
    finally:
        convolutions.fp32_precision = precision
        for part in training:
            part.training = True
