"""Makes the ranks' copies of a model the same."""

from collections.abc import Iterable, Iterator
from itertools import zip_longest
from typing import Any

import steppe
import steppe.distributed as dist
from steppe import Tensor

_ALONE = 1 << 16  # bytes from which a tensor is worth a call of its own


def describe(kind: str, name: str, tensor: Tensor) -> str:
    text = f"the {kind} {name} of shape {tuple(tensor.shape)} and dtype {tensor.dtype}"
    if kind != "parameter":
        return text
    if not tensor.is_contiguous():  # a bucket holds a gradient in its parameter's order
        text += f", with strides {tensor.stride()}"
    return text if tensor.requires_grad else f"{text}, frozen"


def check_equal(descriptions: list[str], group: Any) -> None:
    """Raises on every rank unless all gave the same list."""
    lists: list[Any] = [None] * dist.get_world_size(group)
    dist.all_gather_object(lists, descriptions, group=group)
    ranks = dist.get_process_group_ranks(group)
    for row in zip_longest(*lists, fillvalue="nothing more"):
        for rank, description in zip(ranks, row):
            if description != row[0]:
                raise RuntimeError(
                    f"DistributedDataParallel: the ranks' models differ. Rank {ranks[0]} has "
                    f"{row[0]}, but rank {rank} has {description}."
                )


def _memory(tensor: Tensor) -> Tensor:
    """Each element once. A write to this does not spoil a graph that has saved the tensor."""
    data = tensor.data
    if 0 in data.stride() and data.numel():
        return data[tuple(slice(None if stride else 1) for stride in data.stride())]
    return data


def _batches(tensors: Iterable[Tensor]) -> Iterator[list[Tensor]]:
    small: dict[steppe.dtype, list[Tensor]] = {}
    for tensor in map(_memory, tensors):
        if tensor.numel() * tensor.element_size() >= _ALONE:
            yield [tensor]
        else:
            small.setdefault(tensor.dtype, []).append(tensor)
    yield from small.values()


def broadcast(tensors: Iterable[Tensor], group: Any) -> None:
    """Gives the tensors the values that they have on the group's first rank."""
    source, receives = dist.get_global_rank(group, 0), dist.get_rank(group) > 0
    for batch in _batches(tensors):
        if len(batch) == 1 and batch[0].is_contiguous():
            dist.broadcast(batch[0], source, group)
            continue
        with steppe.autocast("cpu", enabled=False):
            flat = steppe.cat([tensor.reshape(-1) for tensor in batch])
        dist.broadcast(flat, source, group)
        if receives:
            for tensor, part in zip(batch, flat.split([tensor.numel() for tensor in batch])):
                tensor.copy_(part.view(tensor.shape))
