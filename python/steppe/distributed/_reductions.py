"""Reductions over ranks.

MPI moves the elements and steppe's ops combine them, since MPI has no bfloat16, loses NaN in a
maximum, and does not promise each rank the same bits. Here one rank computes each element.
"""

import enum
from collections.abc import Callable

import steppe
from steppe import _C, Tensor
from steppe.distributed._groups import ProcessGroup
from steppe.distributed._messages import ByRank, exchange, scratch
from steppe.distributed._work import Steps

# What a rank receives in one round, which bounds the memory that a reduction borrows.
_ROUND_BYTES = 2**23
# Less than this is not worth a message to one more rank.
_LEAST_SHARE_BYTES = 2**14


class ReduceOp(enum.IntEnum):
    """How the ranks' elements are combined."""

    SUM = 0
    AVG = 1
    PRODUCT = 2
    MIN = 3
    MAX = 4
    BAND = 5
    BOR = 6
    BXOR = 7


ReduceOp.RedOpType = ReduceOp  # type: ignore[attr-defined]  # PyTorch's class of the members

_IN_PLACE: dict[ReduceOp, Callable[[Tensor, Tensor], Tensor]] = {
    ReduceOp.SUM: Tensor.add_,
    ReduceOp.AVG: Tensor.add_,
    ReduceOp.PRODUCT: Tensor.mul_,
    ReduceOp.MIN: lambda total, term: total.copy_(total.minimum(term)),
    ReduceOp.MAX: lambda total, term: total.copy_(total.maximum(term)),
    ReduceOp.BAND: Tensor.bitwise_and_,
    ReduceOp.BOR: Tensor.bitwise_or_,
    ReduceOp.BXOR: Tensor.bitwise_xor_,
}
_HALVES = (steppe.float16, steppe.bfloat16)
_SIGNED = {steppe.uint16: steppe.int16, steppe.uint32: steppe.int32, steppe.uint64: steppe.int64}


def check_op(name: str, op: object, dtype: _C.dtype) -> None:
    """Raises unless the op is defined for the dtype."""
    if not isinstance(op, ReduceOp):
        raise TypeError(f"{name}: expected a ReduceOp, but got {op!r}")
    if dtype.is_complex:
        defined = op in (ReduceOp.SUM, ReduceOp.AVG)
    elif dtype.is_floating_point:
        defined = op not in (ReduceOp.BAND, ReduceOp.BOR, ReduceOp.BXOR)
    else:
        defined = op != ReduceOp.AVG
    if not defined:
        error = ValueError if dtype.is_complex else RuntimeError
        raise error(f"{name}: ReduceOp.{op.name} is not defined for {dtype}")


def _accumulate(op: ReduceOp, total: Tensor, terms: list[Tensor]) -> None:
    """Combines the other ranks' terms, which it may overwrite, with this rank's in `total`."""
    if total.is_complex():
        _accumulate(op, steppe.view_as_real(total), [steppe.view_as_real(each) for each in terms])
    elif signed := _SIGNED.get(total.dtype):
        total, terms = total.view(signed), [each.view(signed) for each in terms]
        # With the top bit flipped, signed numbers are in the order of the unsigned ones.
        flip = steppe.iinfo(signed).min if op in (ReduceOp.MIN, ReduceOp.MAX) else 0
        _accumulate(op, total.bitwise_xor_(flip), [each.bitwise_xor_(flip) for each in terms])
        total.bitwise_xor_(flip)
    elif total.dtype in _HALVES and (len(terms) > 1 or op == ReduceOp.AVG):
        wide = total.float()  # so that the result is rounded once
        _accumulate(op, wide, terms)
        total.copy_(wide)
    else:
        for term in terms:
            _IN_PLACE[op](total, term)
        if op == ReduceOp.AVG:
            total.div_(len(terms) + 1)


def shares(group: ProcessGroup, vector: Tensor) -> dict[int, Tensor]:
    """The part of a vector that each rank reduces. The last ones may be empty."""
    step = max(-(-len(vector) // group.size()), _LEAST_SHARE_BYTES // vector.itemsize)
    return {rank: vector[rank * step : (rank + 1) * step] for rank in range(group.size())}


def reduce_shares(group: ProcessGroup, op: ReduceOp, parts: ByRank, out: Tensor) -> Steps[None]:
    """Sends each rank its part, and combines all ranks' parts for this one into `out`."""
    others = [rank for rank in parts if rank != group.rank()]
    step = max(_ROUND_BYTES // out.itemsize // max(len(others), 1), 1)
    for start in range(0, max(map(len, parts.values())), step):
        sends = {rank: part[start : start + step] for rank, part in parts.items()}
        own = sends[group.rank()]
        receives = {rank: scratch(len(own), out.dtype) for rank in others if len(own)}
        yield from exchange(group, sends, receives)
        if len(own):
            total = out[start : start + step]
            if not _C._same_view(total, own):
                total.copy_(own)
            _accumulate(op, total, list(receives.values()))
