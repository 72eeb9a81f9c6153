"""Collectives with the gradient of the sum of all ranks' losses. Every rank must run backward."""

from typing import Any

import steppe
from steppe import Tensor, distributed
from steppe.distributed import ReduceOp
from steppe.distributed._groups import Group, _member_of

__all__ = ["all_gather", "all_reduce"]


class _AllReduce(steppe.autograd.Function):
    @staticmethod
    def forward(ctx: Any, tensor: Tensor, op: ReduceOp, group: Group) -> Tensor:
        ctx.op, ctx.group = op, group
        result = tensor.clone()
        distributed.all_reduce(result, op, group)
        return result

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        if ctx.op not in (ReduceOp.SUM, ReduceOp.AVG):
            raise NotImplementedError(f"all_reduce has no gradient for ReduceOp.{ctx.op.name}")
        return all_reduce(gradient, ctx.op, ctx.group), None, None


class _AllGather(steppe.autograd.Function):
    @staticmethod
    def forward(ctx: Any, tensor: Tensor, group: Group) -> Tensor:
        ctx.group = group
        result = tensor.new_empty((_member_of(group).size(), *tensor.shape))
        distributed.all_gather(list(result), tensor, group)
        return result

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return _ReduceScatter.apply(gradient, ctx.group), None


class _ReduceScatter(steppe.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rows: Tensor, group: Group) -> Tensor:
        ctx.group = group
        result = rows.new_empty(rows.shape[1:])
        distributed.reduce_scatter(result, list(rows), group=group)
        return result

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return _AllGather.apply(gradient, ctx.group), None


def all_reduce(tensor: Tensor, op: ReduceOp = ReduceOp.SUM, group: Group = None) -> Tensor:
    """The ranks' tensors combined, as a new tensor. A sum and a mean have gradients."""
    result: Tensor = _AllReduce.apply(tensor, op, group)
    return result


def all_gather(tensor: Tensor, group: Group = None) -> tuple[Tensor, ...]:
    """Every rank's tensor, which must all have one shape."""
    return tuple(row.clone() for row in _AllGather.apply(tensor, group))
