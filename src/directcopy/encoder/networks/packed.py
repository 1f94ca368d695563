"""Faster linear layers, attention and folded convolutions on a CPU, for frozen networks.

A linear layer's weights are converted once, into the layout that oneDNN multiplies fastest. The network is
not changed or exported, so this serves any of them and takes no time to start.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d, linear, pad, scaled_dot_product_attention
from torch.overrides import TorchFunctionMode

from directcopy.encoder.networks.folded import Folded, folded_layer

Layer = Callable[[Tensor, Tensor | None], Tensor]

_FEWEST_WEIGHTS = 2**14  # a smaller layer gains nothing
_FEWEST_TOKENS = 8
_MOST_ATTENTION_SCORES = 2**25  # beyond this, only torch's own attention stays within memory


class Converted:
    """Keeps what is made from a network's weights, and makes it again when they change."""

    def __init__(self) -> None:
        self._made: dict[tuple[int, int], tuple[Any, Tensor, Any]] = {}

    def of(self, weight: Tensor, make: Callable[[], Any], variant: int = 0) -> Any:
        # An edit through `.data` leaves the version as it was, so one value of each row is compared too.
        key, stamp, sample = (id(weight), variant), version_of(weight), weight[:, 0]
        if key not in self._made or self._made[key][0] != stamp or not self._made[key][1].equal(sample):
            self._made[key] = stamp, sample.clone(), make()
        return self._made[key][2]


def version_of(tensor: Tensor) -> tuple[int, int]:
    """Return a stamp that changes when the tensor is replaced or edited in place."""
    return tensor.data_ptr(), 0 if tensor.is_inference() else tensor._version


class PackedLayers(TorchFunctionMode):
    """Within this, linear layers multiply in `int8` or else in `floats`, and give `floats`."""

    def __init__(self, floats: torch.dtype, int8: bool) -> None:
        super().__init__()
        self._floats, self._pack = floats, _in_int8 if int8 else _in_floats
        self._layers = Converted()

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func is linear and len(args) == 3 and _is_packable(args[1]):
            x, weight, bias = args
            return self._layers.of(weight, lambda: self._pack(weight.detach(), self._floats))(x, bias)
        if func is scaled_dot_product_attention and len(args) == 3 and _is_plain(*args, **kwargs):
            return _attention(*args)
        if func is folded_layer:
            return self._convolve(*args)
        is_pooling = func is Tensor.mean and args[1:] == ((2, 3),) and kwargs == {"keepdim": True}
        if is_pooling and args[0].dtype == torch.bfloat16 and args[0].ndim == 4:
            return avg_pool2d(args[0], args[0].shape[2:])  # `mean` would copy the maps to float32 first
        return func(*args, **kwargs)

    def _convolve(self, x: Tensor, layer: Folded) -> Tensor:
        how = layer.padding, layer.stride, layer.dilation, layer.groups

        def pack() -> tuple[Tensor, Tensor]:
            weight, bias = (each.to(self._floats) for each in (layer.weight, layer.bias))
            return torch.ops.mkldnn._reorder_convolution_weight(weight, *how, list(x.shape)), bias

        x, packed = x.to(self._floats), self._layers.of(layer.weight, pack)
        y: Tensor = torch.ops.mkldnn._convolution_pointwise(x, *packed, *how, layer.activation, [], "")
        return y


def _is_packable(weight: Tensor) -> bool:
    """Return whether a weight is large, and is stored. Some networks compute theirs in each pass."""
    is_stored = isinstance(weight, nn.Parameter) and weight.dtype == torch.float32
    return is_stored and weight.ndim == 2 and weight.numel() >= _FEWEST_WEIGHTS


def _in_floats(weight: Tensor, dtype: torch.dtype) -> Layer:
    packed = torch.ops.mkldnn._reorder_linear_weight(weight.to(dtype), 1024)

    def layer(x: Tensor, bias: Tensor | None) -> Tensor:
        bias = None if bias is None else bias.to(dtype)
        y: Tensor = torch.ops.mkldnn._linear_pointwise(x.to(dtype).contiguous(), packed, bias, "none", [], "")
        return y

    return layer


def _in_int8(weight: Tensor, floats: torch.dtype) -> Layer:
    """Return a linear layer in int8, which rounds only each token's difference from the mean token.

    That mean and the first token, which is the class token, are multiplied in `floats`. So the result is
    nearly as close as bfloat16's, needs no calibration, and does not depend on the other images of a batch.
    """
    in_floats, zeros = _in_floats(weight, floats), torch.zeros(len(weight), dtype=torch.long)
    steps = _steps(weight)
    packed = torch.ops.onednn.qlinear_prepack((weight / steps[:, None]).round().to(torch.int8), None)

    def layer(x: Tensor, bias: Tensor | None) -> Tensor:
        if x.shape[1:-1].numel() < _FEWEST_TOKENS:
            return in_floats(x, bias)
        tokens = x.flatten(1, -2).contiguous()
        mean = tokens[:, 1::_FEWEST_TOKENS].mean(1, keepdim=True).to(floats).to(x.dtype)  # a rough one serves
        of_mean, of_first = in_floats(torch.cat([mean, tokens[:, :1]], 1), bias).split(1, 1)
        tokens = tokens - mean
        reach = torch.maximum(tokens.amax(-1, keepdim=True), -tokens.amin(-1, keepdim=True))
        step = (reach.clamp_(min=1e-12) / 126).to(floats)  # 127 could be passed once the step is rounded
        # Converting to uint8 directly is nine times as slow.
        levels = tokens.div_(step.to(x.dtype)).round_().to(torch.int8).view(torch.uint8).bitwise_xor_(128)
        y: Tensor = torch.ops.onednn.qlinear_pointwise(
            levels, 1.0, 128, packed, steps, zeros, None, 1.0, 0, floats, "none", [], ""
        )
        torch.addcmul(of_mean, y, step, out=y)[:, :1] = of_first
        return y.view(*x.shape[:-1], -1)

    return layer


def _steps(weight: Tensor) -> Tensor:
    """Return, for each row, the weight that the integer 1 stands for.

    Without VNNI, the CPU adds the products of two neighbouring weights in 16 bits. With inputs of up to 255,
    that overflows unless the two integers add up to 128 at most.
    """
    reach, has = weight.abs().amax(1), torch.cpu.get_capabilities()
    if not (has.get("avx512_vnni") or has.get("avx_vnni")):
        pairs = pad(weight, (0, weight.shape[1] % 2)).unflatten(1, (-1, 2))
        reach = reach.maximum(pairs.sum(2).abs().amax(1))
    return reach.clamp(min=1e-12) / 127


def _is_plain(q: Tensor, k: Tensor, v: Tensor, attn_mask: Tensor | None = None, **options: Any) -> bool:
    return (
        q.dtype == k.dtype == v.dtype == torch.bfloat16
        and attn_mask is None
        and not any(options.values())
        and q.shape[:-1].numel() * k.shape[-2] <= _MOST_ATTENTION_SCORES
    )


def _attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    """Compute attention by two plain products, which in bfloat16 is twice as fast as torch's kernel."""
    scores = (q * q.shape[-1] ** -0.5) @ k.contiguous().mT
    return torch.softmax(scores, -1, out=scores) @ v
