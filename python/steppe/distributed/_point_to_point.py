"""Tensors from one rank to another.

A header goes first, under the caller's tag. It tells what comes, and names the tag under which it
does, so that receives can be in flight together. Collectives use tag 0, and `new_group` tag 2.
"""

import dataclasses
import json
import operator
from collections.abc import Callable
from typing import Any

from steppe import Tensor, uint8
from steppe.distributed import _ending
from steppe.distributed._groups import Group, ProcessGroup, enter, peer
from steppe.distributed._messages import Flat, checked, describe, layout, messages, scratch
from steppe.distributed._work import DistBackendError, Message, Steps, Work, in_background

_HEADER_BYTES = 4096
_SHORT_BYTES = 2**16


def _tags() -> int:
    """How many tags there are for headers, and again for what follows them."""
    from mpi4py import MPI

    highest: Any = MPI.COMM_WORLD.Get_attr(MPI.TAG_UB)
    return int(highest) // 2


def _header_tag(name: str, tag: int) -> int:
    if not 0 <= operator.index(tag) < _tags():
        raise ValueError(f"{name}: expected a tag from 0 to {_tags() - 1}, but got {tag}")
    return 2 * operator.index(tag) + 1


def other(name: str, group: ProcessGroup, role: str, rank: int | None, in_group: int | None) -> Any:
    """The group's rank of the peer. A source that is not named is None, which means any."""
    anyone = role == "src" and rank is None and in_group is None
    found = None if anyone else peer(name, group, role, rank, in_group)
    if found == group.rank() or group.size() == 1:
        raise ValueError(f"{name}: {role} must be another rank than this one")
    return found


def outgoing(group: ProcessGroup, dst: int, tag: int) -> Message:
    """Counts a send. It is in vain if its receiver has ended after fewer receives."""
    _ending.begin((group._id, group.rank(), dst, tag))
    channel = group._id, None, dst, tag
    return Message(([group._ranks[dst]], channel, _ending.begin(channel)), is_receive=False)


def incoming(group: ProcessGroup, src: int | None, tag: int) -> Message:
    """Counts a receive. It is in vain if its sender has ended after fewer sends."""
    _ending.begin((group._id, None, group.rank(), tag))
    if src is None and group.size() > 2:
        return Message(((), None, 0), is_receive=True)
    src = 1 - group.rank() if src is None else src
    channel = group._id, src, group.rank(), tag
    return Message(([group._ranks[src]], channel, _ending.begin(channel)), is_receive=True)


def sending(group: ProcessGroup, tensor: Tensor, kind: str, dst: int, tag: int) -> Steps[None]:
    """Sends a tensor in the order of its memory. The receiver must expect the same `kind`."""
    group._sent += 1
    data_tag = 2 * (group._sent % (_tags() - 1)) + 4
    facts = [kind, describe([tensor]), tensor.nbytes, layout(tensor), data_tag]
    header = json.dumps(facts).encode()
    vector = Flat(tensor, True).vector
    # A long message needs its sender awake, who can sleep until the receiver has come.
    start = group._comm.Isend if tensor.nbytes <= _SHORT_BYTES else group._comm.Issend
    announcement = start(header, dst, tag)
    requests = [group._comm.Isend(each, dst, data_tag) for each in messages(vector)]
    yield [announcement], 0
    yield requests, tensor.nbytes


def receiving(
    group: ProcessGroup, tensor: Tensor | None, kind: str, src: int | None, tag: int
) -> Steps[tuple[int, Tensor]]:
    """Fills the tensor, or with none, new bytes. Returns the sender too."""
    from mpi4py import MPI

    header, status = bytearray(b" " * _HEADER_BYTES), MPI.Status()
    request = group._comm.Irecv(header, MPI.ANY_SOURCE if src is None else src, tag)
    yield [_WithStatus(request, status)], 0
    src = status.Get_source()
    sent_kind, sent, size, order, data_tag = json.loads(header)
    fits = sent_kind == kind
    flat = None
    if tensor is not None and fits and (not order or tuple(map(tuple, order)) == layout(tensor)):
        flat = Flat(tensor, bool(order), read=False)
    vector = flat.vector if flat else scratch(size, uint8)
    yield [group._comm.Irecv(each, src, data_tag) for each in messages(vector)], size
    if not fits:
        what = "objects" if sent_kind == "objects" else sent
        wanted = "objects" if tensor is None else describe([tensor])
        raise DistBackendError(f"recv: expected {wanted}, but rank {group._ranks[src]} sent {what}")
    if flat:
        flat.written()
    elif tensor is not None:
        shape, strides = zip(*order)
        tensor.copy_(vector.view(tensor.dtype).as_strided(shape, strides).reshape(tensor.shape))
    return src, vector


@dataclasses.dataclass
class _WithStatus:
    """A request that notes its sender when it completes."""

    request: Any
    status: Any

    def Testall(self, requests: object) -> bool:
        return bool(self.request.Test(self.status))


def _kind(tensor: Tensor) -> str:
    return f"{tensor.numel()} of {tensor.dtype}"


def _send(name: str, tensor: Tensor, dst: Any, group: Group, tag: int, group_dst: Any) -> Any:
    if not (found := enter(name, group)):
        return None
    data, target = checked(name, tensor), other(name, found, "dst", dst, group_dst)
    steps = sending(found, data, _kind(data), target, _header_tag(name, tag))
    return Work(name, found, steps, [tensor], outgoing(found, target, int(tag)))


def _sender_of(steps: Steps[tuple[int, Tensor]]) -> Steps[int]:
    return (yield from steps)[0]


def _recv(name: str, tensor: Tensor, src: Any, group: Group, tag: int, group_src: Any) -> Any:
    if not (found := enter(name, group)):
        return None
    data, source = checked(name, tensor, written=True), other(name, found, "src", src, group_src)
    steps = receiving(found, data, _kind(data), source, _header_tag(name, tag))
    return Work(name, found, _sender_of(steps), [tensor], incoming(found, source, int(tag)))


def isend(
    tensor: Tensor,
    dst: int | None = None,
    group: Group = None,
    tag: int = 0,
    group_dst: int | None = None,
) -> Work | None:
    """Begins to send a tensor to rank `dst`."""
    work = _send("isend", tensor, dst, group, tag, group_dst)
    return in_background(work) if work else None


def irecv(
    tensor: Tensor,
    src: int | None = None,
    group: Group = None,
    tag: int = 0,
    group_src: int | None = None,
) -> Work | None:
    """Begins to fill a tensor from rank `src`, or from any rank."""
    work = _recv("irecv", tensor, src, group, tag, group_src)
    return in_background(work) if work else None


def send(
    tensor: Tensor,
    dst: int | None = None,
    group: Group = None,
    tag: int = 0,
    group_dst: int | None = None,
) -> None:
    """Sends a tensor to rank `dst`."""
    if work := _send("send", tensor, dst, group, tag, group_dst):
        work.wait()


def recv(
    tensor: Tensor,
    src: int | None = None,
    group: Group = None,
    tag: int = 0,
    group_src: int | None = None,
) -> int:
    """Fills a tensor from rank `src`, or from any rank. Returns the sender's global rank."""
    work = _recv("recv", tensor, src, group, tag, group_src)
    return int(work._group._ranks[work._source_rank()]) if work else -1


@dataclasses.dataclass
class P2POp:
    """The arguments of an `isend` or an `irecv`, for `batch_isend_irecv`."""

    op: Callable[..., Work | None]
    tensor: Tensor
    peer: int | None = None
    group: Group = None
    tag: int = 0
    group_peer: int | None = None

    def __post_init__(self) -> None:
        if self.op not in (isend, irecv):
            raise ValueError(f"P2POp: expected isend or irecv, but got {self.op!r}")


def batch_isend_irecv(p2p_op_list: list[P2POp]) -> list[Work]:
    """Begins several sends and receives."""
    works = (p.op(p.tensor, p.peer, p.group, p.tag, p.group_peer) for p in p2p_op_list)
    return [work for work in works if work]
