"""Makes the ranks' copies of a model the same."""

from collections.abc import Iterable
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


def broadcast(tensors: Iterable[Tensor], group: Any) -> None:
    """Gives the tensors the values that they have on the group's first rank."""
    source, is_source = dist.get_global_rank(group, 0), dist.get_rank(group) == 0
    small: dict[steppe.dtype, list[Tensor]] = {}
    for tensor in map(_memory, tensors):
        if tensor.nbytes >= _ALONE:
            dist.broadcast(tensor, source, group)
        else:
            small.setdefault(tensor.dtype, []).append(tensor)
    if not small:
        return
    # The rest share one message. With the widest dtype first, each starts on a whole element.
    dtypes = sorted(small, key=lambda dtype: -dtype.itemsize)
    counts = [[tensor.numel() for tensor in small[dtype]] for dtype in dtypes]
    sizes = [sum(each) * dtype.itemsize for dtype, each in zip(dtypes, counts)]
    message = steppe.empty(sum(sizes), dtype=steppe.uint8, device="cpu")
    pairs = [
        (tensor, piece if tensor.dim() == 1 else piece.view(tensor.shape))
        for dtype, each, part in zip(dtypes, counts, message.split(sizes))
        for tensor, piece in zip(small[dtype], part.view(dtype).split(each))
    ]
    for tensor, piece in pairs if is_source else ():
        piece.copy_(tensor)
    dist.broadcast(message, source, group)
    for tensor, piece in () if is_source else pairs:
        tensor.copy_(piece)
