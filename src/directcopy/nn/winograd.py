"""3×3 convolutions of small feature maps with fewer multiplications, for CPUs that train in float32.

Convolving is multiplying polynomials. So evaluate the map and the kernel at a few points, multiply there,
and interpolate back (Toom-Cook, or Winograd). An 8×8 map takes 100 products for each pair of channels
instead of 576, and a 4×4 map 36 instead of 144. The result is the same but for rounding: about 4e-5 of its
size on an 8×8 map, which is less than a GPU's default, TF32, loses.
"""

import math
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

# Outside these the transforms cost more than they save, and a larger side also rounds worse.
_LARGEST_SIDE, _FEWEST_CHANNELS, _FEWEST_IMAGES = 8, 32, 32
_LARGEST_KERNELS = 10**7  # numbers, once transformed


@cache
@torch.inference_mode(False)
def _transforms(side: int) -> tuple[Tensor, Tensor, Tensor]:
    """Matrices from a flattened map to the points, from a kernel to the points, and from them to a map."""
    points = side + 2
    # Points (cos θ : sin θ), evenly spread round the projective line, keep the inverse well conditioned.
    angles = (torch.arange(points, dtype=torch.float64)[:, None] + 0.5) * math.pi / points

    def evaluation(terms: int) -> Tensor:
        powers = torch.arange(terms)
        return angles.cos() ** powers.flip(0) * angles.sin() ** powers

    # A "convolution" layer does not mirror its kernel, and its padding keeps all but the product's two ends.
    along_one_axis = evaluation(side), evaluation(3).flip(1), evaluation(points).inverse()[1:-1].contiguous()
    of_map, of_kernel, back = (torch.kron(matrix, matrix).float() for matrix in along_one_axis)
    return of_map, of_kernel, back


def convolve(x: Tensor, weight: Tensor) -> Tensor:
    """`conv2d(x, weight, padding=1)` for x (N, C, S, S) and weight (K, C, 3, 3). Channels-last is fastest."""
    count, channels, side, _ = x.shape
    of_map, of_kernel, back = _transforms(side)
    maps = of_map.expand(count, -1, -1).bmm(x.flatten(2).mT)  # (N, points, C)
    kernels = (of_kernel @ weight.permute(2, 3, 1, 0).reshape(9, -1)).view(-1, channels, len(weight))
    products = maps.transpose(0, 1).bmm(kernels).transpose(0, 1)  # (N, points, K)
    return back.expand(count, -1, -1).bmm(products).unflatten(1, (side, side)).permute(0, 3, 1, 2)


def to_one_position(x: Tensor, weight: Tensor) -> Tensor:
    """The same with a stride of S, for S of 1 or 2. The taps that fall on the padding are left out."""
    side = x.shape[-1]
    taps = torch.tensor([4] if side == 1 else [4, 5, 7, 8])
    kernels = weight.flatten(2).mT.index_select(1, taps)  # (K, S², C)
    return (x.flatten(2).mT.flatten(1) @ kernels.flatten(1).T)[..., None, None]


def fast_convolutions(device: torch.device, precision: torch.dtype) -> AbstractContextManager[Any]:
    """Within this, any network's convolutions go through `convolve` where that is faster."""
    suited = device.type == "cpu" and precision == torch.float32 and not torch.compiler.is_compiling()
    return _Intercept() if suited and torch.backends.mkl.is_available() else nullcontext()


class _Intercept(TorchFunctionMode):
    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if func is torch.conv2d and len(args) == 7:  # as `nn.Conv2d` calls it
            x, weight, bias, stride, *padding_dilation_groups = args
            if bias is None and padding_dilation_groups == [(1, 1), (1, 1), 1] and _suits(x, weight):
                if stride == x.shape[2:] and stride in ((1, 1), (2, 2)):
                    return to_one_position(x, weight)
                if stride == (1, 1):
                    return convolve(x, weight)
        return func(*args, **(kwargs or {}))


def _suits(x: Tensor, weight: Tensor) -> bool:
    return (
        weight.shape[2:] == (3, 3)
        and x.ndim == 4
        and x.dtype == torch.float32
        and x.shape[-1] == x.shape[-2] <= _LARGEST_SIDE
        and min(weight.shape[:2]) >= _FEWEST_CHANNELS
        and len(x) >= _FEWEST_IMAGES
        and (x.shape[-1] + 2) ** 2 * weight.shape[:2].numel() <= _LARGEST_KERNELS
    )
