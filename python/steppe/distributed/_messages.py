"""Tensors as MPI's messages, and the check that the ranks agree about them."""

from __future__ import annotations

import functools
import hashlib
import struct
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

import steppe
from steppe import _C, Tensor
from steppe.distributed._work import DistBackendError, Steps

if TYPE_CHECKING:
    from steppe.distributed._groups import ProcessGroup

#: A tensor for each of some of a group's ranks.
ByRank = Mapping[int, Tensor]
Layout = tuple[tuple[int, int], ...]

# MPI before version 4 counts in 32 bits.
_LONGEST_MESSAGE = 2**30
# Digests of the call, of its sizes and of its layouts
_HEADER = struct.Struct("<3Q")
_DESCRIPTION = struct.Struct("168s")


def checked(name: str, tensor: object, *, written: bool = False) -> Tensor:
    """An argument as a plain tensor on the same memory, outside autograd."""
    if getattr(tensor, "is_sparse", False):
        raise RuntimeError(f"{name}: sparse tensors cannot be sent. Use to_dense() first.")
    if not isinstance(tensor, Tensor):
        raise TypeError(f"{name}: expected a tensor, but got {type(tensor).__name__}")
    if not tensor.is_cpu:
        kind = "CUDA" if tensor.is_cuda else tensor.device.type
        raise RuntimeError(
            f"{name}: steppe.distributed takes only CPU tensors, but got a {kind} tensor"
        )
    shape, strides = tensor.shape, tensor.stride()
    if written and _C._is_read_only(tensor):
        raise RuntimeError(f"{name}: cannot write to a tensor that views read-only memory")
    if written and tensor.numel() and any(n > 1 and not step for n, step in zip(shape, strides)):
        raise RuntimeError(f"{name}: cannot write to an expanded tensor. Use clone() first.")
    return _C._view_storage(tensor, tensor.dtype, shape, strides, tensor.storage_offset())


def scratch(count: int, dtype: _C.dtype) -> Tensor:
    """A new vector, whatever the default device."""
    return steppe.empty(count, dtype=dtype, device="cpu")


def layout(tensor: Tensor) -> Layout:
    """The sizes and strides of a dense tensor that is not contiguous. Otherwise it is empty."""
    if tensor.is_contiguous():
        return ()
    dimensions = tuple(pair for pair in zip(tensor.shape, tensor.stride()) if pair[0] > 1)
    covered = 1
    for size, stride in sorted(dimensions, key=lambda pair: pair[1]):
        if stride != covered:
            return ()
        covered *= size
    return dimensions


class Flat:
    """A tensor's elements as a vector: its own memory if that is in the right order, else a copy.

    The order is that of memory if the other ranks lay the tensor out alike, and else row by row.
    """

    def __init__(self, tensor: Tensor, alike: bool, *, read: bool = True) -> None:
        self._tensor = tensor
        self._is_copy = not (tensor.is_contiguous() or (alike and layout(tensor)))
        count = tensor.numel()
        if not self._is_copy:
            self.vector = _C._view_storage(
                tensor, tensor.dtype, (count,), (1,), tensor.storage_offset()
            )
        elif read:
            self.vector = tensor.contiguous().view(count)
        else:
            self.vector = scratch(count, tensor.dtype)

    def written(self) -> None:
        """Makes what MPI wrote to the vector a write to the tensor, which its version counts."""
        if self._is_copy:
            self._tensor.copy_(self.vector.view(self._tensor.shape))
        else:
            first = self.vector[:1]
            first.copy_(first.clone())


def messages(vector: Tensor) -> list[Any]:
    """A vector's bytes as arrays. Unlike an address, they expose it only while they live."""
    if not vector.numel():
        return []
    start = vector.storage_offset() * vector.itemsize
    data = _C._view_storage(vector, steppe.uint8, (vector.nbytes,), (1,), start).numpy()
    return [data[i : i + _LONGEST_MESSAGE] for i in range(0, len(data), _LONGEST_MESSAGE)]


def exchange(group: ProcessGroup, sends: ByRank, receives: ByRank) -> Steps[None]:
    """Sends vectors to other ranks and receives theirs. This rank's own entries are passed over."""
    comm, rank, size = group._comm, group.rank(), group.size()
    requests, moved = [], 0
    for start, vectors in (("Irecv", receives), ("Isend", sends)):
        # Each rank begins with its neighbour, so that they do not all turn to the same one.
        for peer in sorted(vectors.keys() - {rank}, key=lambda peer: (peer - rank) % size):
            for message in messages(vectors[peer]):
                requests.append(getattr(comm, start)(message, peer, 0))
                moved += len(message)
    yield requests, moved


def apart(sends: dict[int, Tensor], receives: ByRank, rank: int) -> dict[int, Tensor]:
    """The vectors to send, with a copy of any that a receive would overwrite."""

    def span(vector: Tensor) -> tuple[int, int]:
        return _C._address(vector), _C._address(vector) + vector.nbytes

    targets = {peer: span(vector) for peer, vector in receives.items()}
    if rank in sends and targets.get(rank) == span(sends[rank]):
        del targets[rank]  # in place
    safe: dict[int, Tensor] = {}
    for vector in sends.values():
        if id(vector) not in safe:
            start, end = span(vector)
            overlaps = any(start < high and low < end for low, high in targets.values())
            safe[id(vector)] = vector.clone() if overlaps else vector
    return {peer: safe[id(vector)] for peer, vector in sends.items()}


def describe(tensors: Iterable[Tensor]) -> str:
    """The dtypes and shapes, each once."""
    kinds = (f"{str(each.dtype).rpartition('.')[2]}{list(each.shape)}" for each in tensors)
    return ", ".join(dict.fromkeys(kinds))


@functools.lru_cache(maxsize=4096)
def _digest(*facts: object) -> int:
    return int.from_bytes(hashlib.blake2b(repr(facts).encode(), digest_size=8).digest(), "little")


def _from_all(group: ProcessGroup, record: struct.Struct, *fields: object) -> Steps[list[Any]]:
    """For each field, every rank's value."""
    own = record.pack(*fields)
    records = bytearray(own * group.size())
    if group._comm is not None:
        yield [group._comm.Iallgather(own, records)], 0
    return list(zip(*record.iter_unpack(records)))


def agree(group: ProcessGroup, call: str, sends: ByRank, receives: ByRank) -> Steps[bool]:
    """Waits for all ranks, and raises on each unless they make the same call with fitting tensors.

    Returns whether each tensor is laid out as its counterpart is. A message's digest is added by
    its sender and subtracted by its receiver, so a header of one size serves every collective.
    """
    rank, sizes, layouts = group.rank(), 0, 0
    for sign, tensors in ((1, sends), (-1, receives)):
        for peer, tensor in tensors.items():
            route = (rank, peer)[::sign]
            sizes += sign * _digest(route, tensor.dtype, tensor.numel())
            if order := layout(tensor):
                layouts += sign * _digest(route, order)
    header = _digest(call), sizes % 2**64, layouts % 2**64
    calls, all_sizes, all_layouts = yield from _from_all(group, _HEADER, *header)
    if len(set(calls)) == 1 and sum(all_sizes) % 2**64 == 0:
        return bool(sum(all_layouts) % 2**64 == 0)
    sent, received = describe(sends.values()), describe(receives.values())
    text = call + (f" of {sent}" if sent else "")
    text += f" into {received}" if received not in ("", sent) else ""
    (texts,) = yield from _from_all(group, _DESCRIPTION, text.encode())
    callers: dict[str, list[str]] = {}
    for each, said in zip(group._ranks, texts):
        callers.setdefault(said.rstrip(b"\0").decode(), []).append(str(each))
    lines = (f"\n  rank {', '.join(ranks)}: {said}" for said, ranks in callers.items())
    raise DistBackendError(f"the ranks' calls do not match:{''.join(lines)}")
