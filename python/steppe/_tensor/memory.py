"""Tensor's methods on its storage. `steppe.storage` is imported when one is first needed."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from steppe import _C
from steppe._C import Tensor
from steppe._C._functions import empty, is_grad_enabled

if TYPE_CHECKING:
    from steppe.storage import TypedStorage, UntypedStorage


def untyped_storage(self: Tensor) -> UntypedStorage:
    """All the bytes of which the tensor views a part."""
    from steppe.storage import UntypedStorage

    return UntypedStorage._of(self)


def storage(self: Tensor) -> TypedStorage:
    """`untyped_storage`, as elements of the tensor's dtype."""
    from steppe.storage import TypedStorage

    return TypedStorage(wrap_storage=untyped_storage(self), dtype=self.dtype)


def share_memory_(self: Tensor) -> Tensor:
    """Moves a CPU tensor's storage, with all its views, to memory that processes can share."""
    untyped_storage(self).share_memory_()
    return self


def is_shared(self: Tensor) -> bool:
    """Whether the storage is in shared memory. As in PyTorch, a GPU's counts as such."""
    return self.is_cuda or _C._shared_descriptor(self) >= 0


def is_set_to(self: Tensor, tensor: Tensor) -> bool:
    """Whether both view one storage, with the same offset, shape and strides."""

    def place(x: Tensor) -> tuple[Any, ...]:
        return _C._storage_id(x), x.storage_offset(), x.shape, x.stride()

    return place(self) == place(tensor)


def _part(
    elements: Tensor, offset: int, size: Sequence[int], stride: Sequence[int] | None
) -> Tensor:
    """A view of the storage of `elements`, which grows if it is too short."""
    if not stride:
        stride = [math.prod(max(n, 1) for n in size[d + 1 :]) for d in range(len(size))]
    if len(stride) == len(size) and min((*stride, offset)) >= 0 and min(size, default=1) > 0:
        last = offset + sum((n - 1) * step for n, step in zip(size, stride))
        if (last + 1) * elements.itemsize > _C._storage_bytes(elements).numel():
            _C._grow_storage(elements, (last + 1) * elements.itemsize)
    return _C._view_storage(elements, elements.dtype, size, stride, offset)


def set_(
    self: Tensor,
    source: Tensor | UntypedStorage | TypedStorage | None = None,
    storage_offset: int = 0,
    size: Sequence[int] | None = None,
    stride: Sequence[int] | None = None,
) -> Tensor:
    """Makes this tensor view the memory of a tensor or a storage, or with no source, none."""
    if source is None:
        source = empty(0, dtype=self.dtype, device=self.device)
    if isinstance(source, Tensor):
        elements, start = source, source.storage_offset()
    elif hasattr(source, "_storage_elements"):
        elements, start = source._storage_elements(self.dtype), 0
    else:
        raise TypeError(f"set_: expected a tensor or a storage, but got {type(source).__name__}")
    if (elements.dtype, elements.device) != (self.dtype, self.device):
        raise RuntimeError(
            f"set_: expected a source of {self.dtype} on {self.device}, "
            f"but got {elements.dtype} on {elements.device}"
        )
    if is_grad_enabled() and (self.requires_grad or elements.requires_grad):
        raise RuntimeError("set_: it has no gradient, but a tensor requires one. Use no_grad().")
    if size is not None:
        elements = _part(elements, start + storage_offset, size, stride)
    elif storage_offset or stride is not None:
        raise TypeError("set_: an offset or strides need a size")
    self.data = elements
    return self
