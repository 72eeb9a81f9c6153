"""The calls on tensors that all of a group's ranks make together."""

from collections.abc import Sequence
from datetime import timedelta
from typing import Any

from steppe import Tensor
from steppe.distributed._groups import Group, ProcessGroup, enter, peer, root_of
from steppe.distributed._messages import (
    ByRank,
    Flat,
    agree,
    apart,
    checked,
    exchange,
    messages,
    scratch,
)
from steppe.distributed._reductions import ReduceOp, check_op, reduce_shares, shares
from steppe.distributed._work import Steps, Work, finish


def _agree_on(group: ProcessGroup, call: str, tensor: Tensor) -> Steps[bool]:
    """For a tensor that is the same on all ranks, which it is if it is as its neighbour's."""
    rank, size = group.rank(), group.size()
    return agree(group, call, {(rank + 1) % size: tensor}, {(rank - 1) % size: tensor})


def _vectors(tensors: ByRank, alike: bool) -> dict[int, Tensor]:
    distinct = {id(tensor): tensor for tensor in tensors.values()}
    vectors = {key: Flat(tensor, alike).vector for key, tensor in distinct.items()}
    return {rank: vectors[id(tensor)] for rank, tensor in tensors.items()}


def _move(group: ProcessGroup, call: str, sends: ByRank, receives: ByRank) -> Steps[None]:
    alike = yield from agree(group, call, sends, receives)
    rank = group.rank()
    flats = {source: Flat(tensor, alike, read=False) for source, tensor in receives.items()}
    targets = {source: flat.vector for source, flat in flats.items()}
    sources = apart(_vectors(sends, alike), targets, rank)
    if rank in targets:
        targets[rank].copy_(sources[rank])
    yield from exchange(group, sources, targets)
    for flat in flats.values():
        flat.written()


def _broadcast(group: ProcessGroup, tensor: Tensor, root: int) -> Steps[None]:
    alike = yield from _agree_on(group, f"broadcast(src={group._ranks[root]})", tensor)
    if group.size() > 1:
        flat = Flat(tensor, alike, read=group.rank() == root)
        yield [group._comm.Ibcast(each, root) for each in messages(flat.vector)], tensor.nbytes
        if group.rank() != root:
            flat.written()


def _all_reduce(group: ProcessGroup, tensor: Tensor, op: ReduceOp) -> Steps[None]:
    flat = Flat(tensor, (yield from _agree_on(group, f"all_reduce({op.name})", tensor)))
    parts = shares(group, flat.vector)
    own = parts[group.rank()]
    yield from reduce_shares(group, op, parts, own)
    yield from exchange(group, dict.fromkeys(parts, own), parts)
    flat.written()


def _reduce(group: ProcessGroup, tensor: Tensor, op: ReduceOp, root: int) -> Steps[None]:
    call = f"reduce({op.name}, dst={group._ranks[root]})"
    flat = Flat(tensor, (yield from _agree_on(group, call, tensor)))
    parts = shares(group, flat.vector)
    if group.rank() == root:
        yield from reduce_shares(group, op, parts, parts[root])
        yield from exchange(group, {}, parts)
        flat.written()
    else:
        own = scratch(len(parts[group.rank()]), tensor.dtype)
        yield from reduce_shares(group, op, parts, own)
        yield from exchange(group, {root: own}, {})


def _reduce_scatter(group: ProcessGroup, out: Tensor, parts: ByRank, op: ReduceOp) -> Steps[None]:
    call = f"reduce_scatter({op.name})"
    alike = yield from agree(group, call, parts, dict.fromkeys(parts, out))
    flat = Flat(out, alike, read=False)
    sources = apart(_vectors(parts, alike), {group.rank(): flat.vector}, group.rank())
    yield from reduce_shares(group, op, sources, flat.vector)
    flat.written()


def _then_copy(steps: Steps[None], target: Tensor, source: Tensor) -> Steps[None]:
    yield from steps
    target.copy_(source.view(target.shape))


def _each(name: str, group: ProcessGroup, tensors: Any, *, written: bool = False) -> ByRank:
    """A list argument, which has a tensor for each rank."""
    if not isinstance(tensors, list | tuple):
        raise TypeError(f"{name}: expected a list of tensors, but got {type(tensors).__name__}")
    if len(tensors) != group.size():
        raise ValueError(
            f"{name}: expected a tensor for each of {group.size()} ranks, but got {len(tensors)}"
        )
    return {rank: checked(name, each, written=written) for rank, each in enumerate(tensors)}


def _at_root(name: str, group: ProcessGroup, tensors: Any, root: int, *, written: bool) -> ByRank:
    """A list argument that only one rank gives."""
    if group.rank() == root:
        return _each(name, group, [] if tensors is None else tensors, written=written)
    if tensors:
        raise ValueError(f"{name}: only rank {group._ranks[root]} may give a list of tensors")
    return {}


def _equal_parts(name: str, group: ProcessGroup, whole: Tensor, part: Tensor) -> ByRank | None:
    """A view of `whole` for each rank, unless its layout allows none."""
    size = group.size()
    if whole.numel() != size * part.numel():
        raise RuntimeError(
            f"{name}: a tensor of shape {list(whole.shape)} does not hold {size} of "
            f"shape {list(part.shape)}"
        )
    if whole.dim() and len(whole) % size == 0:
        return dict(enumerate(whole.tensor_split(size)))
    return dict(enumerate(whole.view(-1).tensor_split(size))) if whole.is_contiguous() else None


def _rows(name: str, group: ProcessGroup, whole: Tensor, counts: Sequence[int] | None) -> ByRank:
    """A tensor's rows for each rank, which are equally many unless `counts` are given."""
    size, rows = group.size(), len(whole) if whole.dim() else -1
    counts = [rows // size] * size if counts is None or not len(counts) else list(map(int, counts))
    if len(counts) != size or sum(counts) != rows or min(counts) < 0:
        raise RuntimeError(
            f"{name}: cannot split shape {list(whole.shape)} into {counts} rows for {size} ranks"
        )
    return dict(enumerate(whole.split(counts)))


def barrier(
    group: Group = None,
    async_op: bool = False,
    device_ids: list[int] | None = None,
    timeout: timedelta | None = None,
) -> Work | None:
    """Waits until every rank has called it. As on PyTorch's CPU, `device_ids` has no bearing."""
    if not (found := enter("barrier", group)):
        return None
    if async_op and timeout is not None:
        raise ValueError("barrier: with async_op, give the timeout to wait()")
    work = Work("barrier", found, agree(found, "barrier", {}, {}), [])
    if not async_op:
        work.wait(timeout)
    return finish(work, async_op)


def monitored_barrier(
    group: Group = None, timeout: timedelta | None = None, wait_all_ranks: bool = False
) -> None:
    """A `barrier` with a timeout. Its error cannot name the late ranks, be it one or all."""
    barrier(group, timeout=timeout)


def broadcast(
    tensor: Tensor,
    src: int | None = None,
    group: Group = None,
    async_op: bool = False,
    group_src: int | None = None,
) -> Work | None:
    """Gives every rank's tensor the values of rank `src`."""
    name = "broadcast"
    if not (found := enter(name, group)):
        return None
    root = peer(name, found, "src", src, group_src)
    data = checked(name, tensor, written=found.rank() != root)
    return finish(Work(name, found, _broadcast(found, data, root), [tensor]), async_op)


def begin_all_reduce(tensor: Tensor, op: ReduceOp, group: Group) -> Work | None:
    """An `all_reduce` that moves on only while something polls."""
    name = "all_reduce"
    if not (found := enter(name, group)):
        return None
    data = checked(name, tensor, written=True)
    check_op(name, op, data.dtype)
    return Work(name, found, _all_reduce(found, data, op), [tensor])


def all_reduce(
    tensor: Tensor, op: ReduceOp = ReduceOp.SUM, group: Group = None, async_op: bool = False
) -> Work | None:
    """Combines the ranks' tensors in place. Every rank gets the same bits."""
    work = begin_all_reduce(tensor, op, group)
    return finish(work, async_op) if work else None


def reduce(
    tensor: Tensor,
    dst: int | None = None,
    op: ReduceOp = ReduceOp.SUM,
    group: Group = None,
    async_op: bool = False,
    group_dst: int | None = None,
) -> Work | None:
    """Combines the ranks' tensors into that of rank `dst`, and leaves the others unchanged."""
    name = "reduce"
    if not (found := enter(name, group)):
        return None
    root = peer(name, found, "dst", dst, group_dst)
    data = checked(name, tensor, written=found.rank() == root)
    check_op(name, op, data.dtype)
    return finish(Work(name, found, _reduce(found, data, op, root), [tensor]), async_op)


def all_gather(
    tensor_list: list[Tensor], tensor: Tensor, group: Group = None, async_op: bool = False
) -> Work | None:
    """Fills the list with every rank's tensor. Their sizes may differ."""
    name = "all_gather"
    if not (found := enter(name, group)):
        return None
    receives = _each(name, found, tensor_list, written=True)
    steps = _move(found, name, dict.fromkeys(receives, checked(name, tensor)), receives)
    return finish(Work(name, found, steps, list(tensor_list)), async_op)


def all_gather_into_tensor(
    output_tensor: Tensor, input_tensor: Tensor, group: Group = None, async_op: bool = False
) -> Work | None:
    """Fills a tensor with every rank's, joined or stacked along the first dimension."""
    name = "all_gather_into_tensor"
    if not (found := enter(name, group)):
        return None
    whole, part = checked(name, output_tensor, written=True), checked(name, input_tensor)
    sends = dict.fromkeys(range(found.size()), part)
    if receives := _equal_parts(name, found, whole, part):
        steps = _move(found, name, sends, receives)
    else:
        staged = scratch(whole.numel(), whole.dtype)
        receives = dict(enumerate(staged.tensor_split(found.size())))
        steps = _then_copy(_move(found, name, sends, receives), whole, staged)
    return finish(Work(name, found, steps, [output_tensor]), async_op)


def gather(
    tensor: Tensor,
    gather_list: list[Tensor] | None = None,
    dst: int | None = None,
    group: Group = None,
    async_op: bool = False,
    group_dst: int | None = None,
) -> Work | None:
    """Fills the list of rank `dst`, which is 0 by default, with every rank's tensor."""
    name = "gather"
    if not (found := enter(name, group)):
        return None
    root = root_of(name, found, "dst", dst, group_dst)
    receives = _at_root(name, found, gather_list, root, written=True)
    call = f"{name}(dst={found._ranks[root]})"
    steps = _move(found, call, {root: checked(name, tensor)}, receives)
    return finish(Work(name, found, steps, list(gather_list or ())), async_op)


def scatter(
    tensor: Tensor,
    scatter_list: list[Tensor] | None = None,
    src: int | None = None,
    group: Group = None,
    async_op: bool = False,
    group_src: int | None = None,
) -> Work | None:
    """Gives each rank its tensor from the list of rank `src`, which is 0 by default."""
    name = "scatter"
    if not (found := enter(name, group)):
        return None
    root = root_of(name, found, "src", src, group_src)
    sends = _at_root(name, found, scatter_list, root, written=False)
    call = f"{name}(src={found._ranks[root]})"
    steps = _move(found, call, sends, {root: checked(name, tensor, written=True)})
    return finish(Work(name, found, steps, [tensor]), async_op)


def reduce_scatter(
    output: Tensor,
    input_list: list[Tensor],
    op: ReduceOp = ReduceOp.SUM,
    group: Group = None,
    async_op: bool = False,
) -> Work | None:
    """Combines the ranks' lists item by item, and gives each rank its item."""
    name = "reduce_scatter"
    if not (found := enter(name, group)):
        return None
    out = checked(name, output, written=True)
    check_op(name, op, out.dtype)
    steps = _reduce_scatter(found, out, _each(name, found, input_list), op)
    return finish(Work(name, found, steps, [output]), async_op)


def reduce_scatter_tensor(
    output: Tensor,
    input: Tensor,
    op: ReduceOp = ReduceOp.SUM,
    group: Group = None,
    async_op: bool = False,
) -> Work | None:
    """As `reduce_scatter`, with the items joined or stacked along the first dimension."""
    name = "reduce_scatter_tensor"
    if not (found := enter(name, group)):
        return None
    out, whole = checked(name, output, written=True), checked(name, input)
    check_op(name, op, out.dtype)
    parts = _equal_parts(name, found, whole, out)
    parts = parts or dict(enumerate(whole.flatten().tensor_split(found.size())))
    return finish(Work(name, found, _reduce_scatter(found, out, parts, op), [output]), async_op)


def all_to_all(
    output_tensor_list: list[Tensor],
    input_tensor_list: list[Tensor],
    group: Group = None,
    async_op: bool = False,
) -> Work | None:
    """Sends input `i` to rank `i`, and fills output `i` from that rank."""
    name = "all_to_all"
    if not (found := enter(name, group)):
        return None
    receives = _each(name, found, output_tensor_list, written=True)
    steps = _move(found, name, _each(name, found, input_tensor_list), receives)
    return finish(Work(name, found, steps, list(output_tensor_list)), async_op)


def all_to_all_single(
    output: Tensor,
    input: Tensor,
    output_split_sizes: Sequence[int] | None = None,
    input_split_sizes: Sequence[int] | None = None,
    group: Group = None,
    async_op: bool = False,
) -> Work | None:
    """As `all_to_all`, on two tensors that are split along the first dimension."""
    name = "all_to_all_single"
    if not (found := enter(name, group)):
        return None
    receives = _rows(name, found, checked(name, output, written=True), output_split_sizes)
    sends = _rows(name, found, checked(name, input), input_split_sizes)
    return finish(Work(name, found, _move(found, name, sends, receives), [output]), async_op)
