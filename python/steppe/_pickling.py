"""Copies of tensors, in this process and through `pickle`.

Users' pickles name this module, so it cannot move.
"""

from __future__ import annotations

import copy
import functools
from typing import Any

from steppe import _C
from steppe._C import Tensor
from steppe._C._functions import empty, empty_strided


def storage_key(data: Tensor) -> tuple[Any, ...]:
    """What tells one storage's bytes from another's, while both are alive."""
    return data.device, _C._address(data), data.numel()


def _is_dense(tensor: Tensor) -> bool:
    """Whether the elements fill one span of memory, once each."""
    strides = tensor.stride()
    order = sorted(range(tensor.ndim), key=strides.__getitem__, reverse=True)
    return tensor.is_contiguous() or tensor.permute(order).is_contiguous()


def copy_of_storage(source: Tensor, memo: dict[Any, Any]) -> Tensor:
    """The bytes of a storage, copied once in each `deepcopy`."""
    data = _C._storage_bytes(source)
    key = storage_key(data)
    if key not in memo:
        memo[key] = data.clone(), data
    copied: Tensor = memo[key][0]
    return copied


def deep_copy(self: Tensor, memo: dict[Any, Any]) -> Tensor:
    """Tensors that share a storage get copies that share one, as in PyTorch."""
    if not self.is_leaf:
        raise RuntimeError("deepcopy: only leaf tensors can be copied. Use detach() or clone().")
    copied = _C._view_storage(
        copy_of_storage(self, memo), self.dtype, self.shape, self.stride(), self.storage_offset()
    )
    result: Tensor = _C._make_subclass(type(self), copied, self.requires_grad)
    memo[id(self)] = result
    result.grad = copy.deepcopy(self.grad, memo)
    vars(result).update(copy.deepcopy(vars(self), memo))
    return result


def reduce_tensor(self: Tensor, protocol: int) -> tuple[Any, ...]:
    """Only the tensor's own elements travel, so a row of a large table is small."""
    from pickle import PickleBuffer

    if self.is_meta:
        shape = self.dtype, tuple(self.shape), self.stride()
        return rebuild_meta_tensor, (type(self), *shape, self.requires_grad), vars(self) or None
    if type(self) is not Tensor:  # `multiprocessing` knows only the exact type
        plain = _C._view_storage(self, self.dtype, self.shape, self.stride(), self.storage_offset())
        # Among the arguments, `__torch_function__` would turn it back into the subclass.
        rebuild = functools.partial(rebuild_subclass, type(self), plain)
        return rebuild, (self.requires_grad,), vars(self) or None
    host = self.detach().cpu()
    if not _is_dense(host):
        host = host.clone()
    start = host.storage_offset() * host.itemsize
    array: Any = _C._view_storage(host, _C.uint8, (host.nbytes,), (1,), start).numpy()
    data = PickleBuffer(array) if protocol >= 5 else array.tobytes()
    layout = self.dtype, tuple(self.shape), host.stride(), str(self.device)
    return rebuild_tensor, (type(self), data, *layout, self.requires_grad), vars(self) or None


def rebuild_tensor(
    cls: type,
    data: Any,
    dtype: _C.dtype,
    sizes: tuple[int, ...],
    strides: tuple[int, ...],
    device: str,
    requires_grad: bool,
) -> Any:
    """Pickles name this function, so its place and its arguments must stay as they are."""
    import numpy as np

    source = np.frombuffer(data, np.uint8)
    storage = empty(len(source), dtype=_C.uint8, device="cpu")
    storage.numpy()[:] = source
    tensor = _C._view_storage(storage.to(device), dtype, sizes, strides, 0)
    return _C._make_subclass(cls, tensor, requires_grad)


def rebuild_subclass(cls: type, data: Tensor, requires_grad: bool) -> Any:
    """Pickles name this function too."""
    return _C._make_subclass(cls, data, requires_grad)


def rebuild_meta_tensor(
    cls: type,
    dtype: _C.dtype,
    sizes: tuple[int, ...],
    strides: tuple[int, ...],
    requires_grad: bool,
) -> Any:
    """Pickles name this function too."""
    tensor = empty_strided(sizes, strides, dtype=dtype, device="meta")
    return _C._make_subclass(cls, tensor, requires_grad)
