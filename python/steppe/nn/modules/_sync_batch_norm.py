"""Batch normalization of a batch that is spread over ranks."""

from typing import Any

import steppe
import steppe.distributed as dist
from steppe import Tensor
from steppe.autograd.function import Function, once_differentiable
from steppe.nn import functional as F


def _widened(tensor: Tensor) -> Tensor:
    return tensor.to(steppe.promote_types(tensor.dtype, steppe.float32))


def _all_but_channels(tensor: Tensor) -> list[int]:
    return [0, *range(2, tensor.dim())]


def _statistics(x: Tensor, group: Any) -> tuple[int, Tensor, Tensor]:
    """The whole batch's count, mean and variance. A sum of squares would cancel."""
    own = x.new_zeros((3, x.size(1)), dtype=steppe.float64)
    if x.numel():
        own[0] = x.numel() // x.size(1)
        own[1], own[2] = steppe.var_mean(x, _all_but_channels(x), correction=0)
    parts = [steppe.empty_like(own) for _ in range(dist.get_world_size(group))]
    dist.all_gather(parts, own, group=group)
    counts, variances, means = steppe.stack(parts, 1)
    count = int(counts[:, 0].sum())
    shares = counts / max(count, 1)
    mean = (shares * means).sum(0)
    return count, mean, (shares * (variances + (means - mean).square())).sum(0)


class _Normalize(Function):
    @staticmethod
    def forward(
        ctx: Any, x: Tensor, weight: Any, bias: Any, mean: Tensor, var: Tensor, *options: Any
    ) -> Tensor:
        ctx.count, ctx.eps, ctx.group = options
        ctx.save_for_backward(x, weight, mean, var)
        return F.batch_norm(x, mean, var, weight, bias, False, 0.0, ctx.eps)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        x, weight, mean, var = ctx.saved_tensors
        normal, dims = F.batch_norm(x, mean, var, eps=ctx.eps), _all_but_channels(x)
        for_weight, for_bias = (gradient * normal).sum(dims), gradient.sum(dims)
        for_x = None
        if ctx.needs_input_grad[0]:
            sums = steppe.stack([for_weight, for_bias]).double()
            dist.all_reduce(sums, group=ctx.group)
            shape = (-1, *[1] * (x.dim() - 2))
            slope, shift = (sums / -max(ctx.count, 1)).to(x.dtype).view(2, *shape)
            scale = (var + ctx.eps).rsqrt() * (1 if weight is None else weight)
            for_x = normal.mul_(slope).add_(shift).add_(gradient).mul_(scale.view(shape))
        wanted = zip((for_x, for_weight, for_bias), ctx.needs_input_grad)
        return *(part if needed else None for part, needed in wanted), *[None] * 5


def sync_batch_norm(
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None,
    bias: Tensor | None,
    momentum: float,
    eps: float,
    group: Any,
) -> Tensor:
    """The gradients of `weight` and `bias` are this rank's share, like any other layer's."""
    if not input.is_floating_point():
        raise TypeError(f"SyncBatchNorm: expected a floating-point input, but got {input.dtype}")
    x = _widened(input)
    with steppe.no_grad():
        count, mean, var = _statistics(x, group)
        if count == 1:
            raise ValueError("SyncBatchNorm: expected more than 1 value per channel on all ranks")
        if count:
            for running, value in ((running_mean, mean), (running_var, var * count / (count - 1))):
                if running is not None:  # through `data`, as an earlier graph may have saved it
                    running.data.copy_(running * (1 - momentum) + value * momentum)
    tensors = [None if t is None else t.to(x.dtype) for t in (weight, bias, mean, var)]
    output: Tensor = _Normalize.apply(x, *tensors, count, eps, group)
    return output.to(input.dtype)
