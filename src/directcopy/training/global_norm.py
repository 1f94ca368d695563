"""Batch norm over the batches of all processes together.

`SyncBatchNorm` refuses CPU tensors and needs every kind of norm layer converted. All of them end in
`functional.batch_norm`, so this replaces that one call, and the networks stay as they are.
"""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from directcopy.core.device import exact
from directcopy.core.process_group import add_up, world_size


def global_batch_norm() -> AbstractContextManager[Any]:
    return _GlobalBatchNorm() if world_size() > 1 else nullcontext()


class _GlobalBatchNorm(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return (_batch_norm if func is torch.nn.functional.batch_norm else func)(*args, **(kwargs or {}))


def _batch_norm(
    x: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    if not training:
        return torch.nn.functional.batch_norm(
            x, running_mean, running_var, weight, bias, False, momentum, eps
        )
    with torch.no_grad():
        var, mean = (value.double() for value in torch.var_mean(exact(x), _axes(x), correction=0))
        # In float64, because E[x²] − E[x]² cancels badly.
        sums = add_up(torch.stack([torch.ones_like(mean), mean, var + mean**2]) * (x.numel() // x.shape[1]))
        count, mean = sums[0], sums[1] / sums[0]
        var = (sums[2] / count - mean**2).clamp(min=0)
        if running_mean is not None and running_var is not None:
            running_mean.lerp_(mean.to(running_mean), momentum)
            running_var.lerp_((var * count / (count - 1)).to(running_var), momentum)
    mean, var, count = (value.to(torch.promote_types(x.dtype, torch.float32)) for value in (mean, var, count))
    return _Normalise.apply(x, weight, bias, mean, var, count, eps)


def _axes(x: Tensor) -> list[int]:
    return [0, *range(2, x.ndim)]


class _Normalise(torch.autograd.Function):
    """Batch norm with given statistics, whose backward pass knows that they came from every process."""

    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        weight: Tensor | None,
        bias: Tensor | None,
        mean: Tensor,
        var: Tensor,
        count: Tensor,
        eps: float,
    ) -> Tensor:
        ctx.save_for_backward(x, weight, mean, (var + eps).rsqrt(), count)
        return torch.nn.functional.batch_norm(x, mean, var, weight, bias, False, 0.0, eps)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, weight, mean, inverse_std, count = ctx.saved_tensors
        shape = (-1,) + (1,) * (x.ndim - 2)
        grad, unit = exact(grad), (x - mean.view(shape)) * inverse_std.view(shape)
        local_sums = torch.stack([grad.sum(_axes(x)), (grad * unit).sum(_axes(x))])
        shift, slope = add_up(local_sums.clone()) / count
        scale = inverse_std if weight is None else inverse_std * weight
        grad_x = (grad - shift.view(shape) - unit * slope.view(shape)) * scale.view(shape)
        grad_weight = local_sums[1] if ctx.needs_input_grad[1] else None
        grad_bias = local_sums[0] if ctx.needs_input_grad[2] else None
        return grad_x.to(x.dtype), grad_weight, grad_bias, None, None, None, None
