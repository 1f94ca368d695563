"""3×3 convolutions with fewer multiplications, for CPUs that work in float32.

Convolving is multiplying polynomials. So evaluate the map and the kernel at a few points, multiply there,
and interpolate back (Toom-Cook, or Winograd). An 8×8 map takes 100 products for each pair of channels
instead of 576, and a 4×4 map 36 instead of 144. The result is the same but for rounding: about 4e-5 of its
size on an 8×8 map, which is less than a GPU's default, TF32, loses.
"""

import math
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import pad
from torch.overrides import TorchFunctionMode

from directcopy.encoder.networks.packed import Converted

# Outside these the transforms cost more than they save, and a larger side also rounds worse.
_LARGEST_SIDE, _FEWEST_CHANNELS, _FEWEST_IMAGES = 8, 32, 32
_FEWEST_TILED_CHANNELS, _SMALLEST_TILED_IMAGE = 128, 96
_LARGEST_KERNELS = 10**7  # numbers, once transformed


@cache
@torch.inference_mode(False)
def _transforms(side: int, tiled: bool = False) -> tuple[Tensor, Tensor, Tensor]:
    """Return the matrices from a flattened map to the points, from a kernel to them, and back to a map.

    A tile comes with a border of its neighbours' pixels in place of padding, which transposes the method.
    """
    points = side + 2
    # Points (cos θ : sin θ), evenly spread round the projective line, keep the inverse well conditioned.
    angles = (torch.arange(points, dtype=torch.float64)[:, None] + 0.5) * math.pi / points

    def evaluation(terms: int) -> Tensor:
        powers = torch.arange(terms)
        return angles.cos() ** powers.flip(0) * angles.sin() ** powers

    # A "convolution" layer does not mirror its kernel, and its padding keeps all but the product's two ends.
    along_one_axis = evaluation(side), evaluation(3).flip(1), evaluation(points).inverse()[1:-1].contiguous()
    if tiled:
        along_one_axis = evaluation(points).inverse().T, evaluation(3), evaluation(side).T
    of_map, of_kernel, back = (torch.kron(*[matrix.contiguous()] * 2).float() for matrix in along_one_axis)
    return of_map, of_kernel, back


def convolve(x: Tensor, weight: Tensor) -> Tensor:
    """Compute `conv2d(x, weight, padding=1)` for x (N, C, S, S), best channels-last, and a 3×3 kernel."""
    count, channels, side, _ = x.shape
    of_map, of_kernel, back = _transforms(side)
    maps = of_map.expand(count, -1, -1).bmm(x.flatten(2).mT)  # (N, points, C)
    kernels = (of_kernel @ weight.permute(2, 3, 1, 0).reshape(9, -1)).view(-1, channels, len(weight))
    products = maps.transpose(0, 1).bmm(kernels).transpose(0, 1)  # (N, points, K)
    return back.expand(count, -1, -1).bmm(products).unflatten(1, (side, side)).permute(0, 3, 1, 2)


def to_one_position(x: Tensor, weight: Tensor) -> Tensor:
    """Convolve a map of side S = 1 or 2 with a stride of S, without the taps that fall on padding."""
    side = x.shape[-1]
    taps = torch.tensor([4] if side == 1 else [4, 5, 7, 8])
    kernels = weight.flatten(2).mT.index_select(1, taps)  # (K, S², C)
    return (x.flatten(2).mT.flatten(1) @ kernels.flatten(1).T)[..., None, None]


def fast_convolutions(device: torch.device, precision: torch.dtype) -> AbstractContextManager[Any]:
    """Return a context in which convolutions go through `convolve` where that is faster."""
    suited = device.type == "cpu" and precision == torch.float32 and not torch.compiler.is_compiling()
    return _Intercept() if suited and torch.backends.mkl.is_available() else nullcontext()


class _Intercept(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if (stride := _stride_of_plain_3x3(func, args)) and _suits(*args[:2]):
            x, weight = args[:2]
            if stride == x.shape[2:] and stride in ((1, 1), (2, 2)):
                return to_one_position(x, weight)
            if stride == (1, 1):
                return convolve(x, weight)
        return func(*args, **(kwargs or {}))


def _stride_of_plain_3x3(func: Any, args: Any) -> tuple[int, int] | None:
    """Return the stride if this call is a padded 3×3 `nn.Conv2d` in float32 with no bias, or else None."""
    if func is not torch.conv2d or len(args) != 7 or args[2] is not None or args[4:] != ((1, 1), (1, 1), 1):
        return None
    x, weight, _, stride = args[:4]
    return stride if weight.shape[2:] == (3, 3) and x.ndim == 4 and x.dtype == torch.float32 else None


def _suits(x: Tensor, weight: Tensor) -> bool:
    return (
        x.shape[-1] == x.shape[-2] <= _LARGEST_SIDE
        and min(weight.shape[:2]) >= _FEWEST_CHANNELS
        and len(x) >= _FEWEST_IMAGES
        and (x.shape[-1] + 2) ** 2 * weight.shape[:2].numel() <= _LARGEST_KERNELS
    )


def frozen_convolutions(device: torch.device, size: int) -> AbstractContextManager[Any]:
    """Return a context that speeds up float32 convolutions whose weights stay as they are."""
    suited = device.type == "cpu" and size >= _SMALLEST_TILED_IMAGE
    return _Tiles() if suited and torch.backends.mkl.is_available() else nullcontext()


class _Tiles(TorchFunctionMode):
    """Convolves wide layers tile by tile, with each kernel transformed only once.

    Such a layer is 1.6 times as fast, and exact to 3e-6 of its size. Narrower ones would wait for memory.
    """

    def __init__(self) -> None:
        super().__init__()
        self._kernels = Converted()

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if _stride_of_plain_3x3(func, args) == (1, 1):
            x, weight = args[:2]
            wide = min(weight.shape[:2]) >= _FEWEST_TILED_CHANNELS
            fits = 36 * weight.shape[:2].numel() <= _LARGEST_KERNELS
            # One image would wait for the kernels, which are four times as large.
            if wide and fits and isinstance(weight, nn.Parameter) and len(x) > 1:
                return self._convolve(x, weight)
        return func(*args, **(kwargs or {}))

    def _convolve(self, x: Tensor, weight: Tensor) -> Tensor:
        count, channels, height, width = x.shape
        tile = min((4, 3), key=lambda side: math.ceil(width / side) * (side + 2))
        of_map, of_kernel, back = _transforms(tile, tiled=True)
        kernels = self._kernels.of(
            weight, lambda: of_kernel @ weight.permute(2, 3, 1, 0).reshape(9, -1), tile
        )
        padded = pad(x.permute(0, 2, 3, 1), (0, 0, 1, 1 + -width % tile, 1, 1 + -height % tile))
        tiles = padded.unfold(1, tile + 2, tile).unfold(2, tile + 2, tile)  # (N, down, across, C, h, w)
        points = of_map @ tiles.permute(4, 5, 0, 1, 2, 3).reshape(len(of_map), -1)
        products = points.view(len(of_map), -1, channels).bmm(kernels.view(-1, channels, len(weight)))
        y = (back @ products.flatten(1)).view(tile, tile, *tiles.shape[:3], -1).permute(2, 3, 0, 4, 1, 5)
        y = y.reshape(count, tiles.shape[1] * tile, tiles.shape[2] * tile, -1)[:, :height, :width]
        return y.permute(0, 3, 1, 2).contiguous(memory_format=torch.channels_last)
