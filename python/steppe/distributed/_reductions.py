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
_ROUND_BYTES = 2**24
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

_OPS: dict[ReduceOp, Callable[..., Tensor]] = {
    ReduceOp.SUM: steppe.add,
    ReduceOp.AVG: steppe.add,
    ReduceOp.PRODUCT: steppe.mul,
    ReduceOp.MIN: steppe.minimum,
    ReduceOp.MAX: steppe.maximum,
    ReduceOp.BAND: steppe.bitwise_and,
    ReduceOp.BOR: steppe.bitwise_or,
    ReduceOp.BXOR: steppe.bitwise_xor,
}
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


def _combine(op: ReduceOp, terms: list[Tensor], out: Tensor) -> None:
    """Only the first term may be `out`."""
    if out.is_complex():
        return _combine(op, [steppe.view_as_real(each) for each in terms], steppe.view_as_real(out))
    if signed := _SIGNED.get(out.dtype):
        terms, out = [each.view(signed) for each in terms], out.view(signed)
        if op not in (ReduceOp.MIN, ReduceOp.MAX):
            return _combine(op, terms, out)
        sign = steppe.iinfo(signed).min  # with this bit flipped, the two orders are the same
        _combine(op, [each ^ sign for each in terms], out)
        out.bitwise_xor_(sign)
        return None
    if out.is_floating_point() and out.itemsize == 2 and (len(terms) > 2 or op == ReduceOp.AVG):
        total = terms[0].float()  # so that the result is rounded once
        _combine(op, [total, *terms[1:]], total)
        out.copy_(total)
        return None
    total = terms[0]
    for term in terms[1:]:
        total = _OPS[op](total, term, out=out)
    if len(terms) == 1:
        out.copy_(total)
    elif op == ReduceOp.AVG:
        out.div_(len(terms))
    return None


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
            _combine(op, [own, *receives.values()], out[start : start + step])
