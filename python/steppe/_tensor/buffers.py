"""Tensors from objects that have Python's buffer protocol, or any other that shares memory."""

from typing import Any

from steppe import _C
from steppe._C import Tensor
from steppe._C._functions import as_tensor, from_numpy, get_default_dtype
from steppe._tensor.dlpack import from_dlpack


def frombuffer(
    buffer: Any, *, dtype: _C.dtype, count: int = -1, offset: int = 0, requires_grad: bool = False
) -> Tensor:
    """A vector that shares a buffer's bytes from `offset` on, or copies them if unaligned."""
    import numpy as np

    data = np.frombuffer(buffer, np.uint8)
    if count == 0 or not 0 <= offset < data.size:
        raise ValueError(
            f"frombuffer: expected a count other than 0 and an offset inside the {data.size} "
            f"bytes, but got {count} and {offset}"
        )
    left, size = data.size - offset, dtype.itemsize
    if left % size if count < 0 else count * size > left:
        wanted = "a whole number of" if count < 0 else count
        raise ValueError(f"frombuffer: {left} bytes do not hold {wanted} elements of {dtype}")
    data = data[offset : offset + (left if count < 0 else count * size)]
    if dtype == _C.bool:
        return from_numpy(data.view(np.bool_)).requires_grad_(requires_grad)
    aligned = data.copy() if data.ctypes.data % size else data
    return from_numpy(aligned).view(dtype).requires_grad_(requires_grad)


def _shared(obj: Any, dtype: _C.dtype | None) -> Tensor | None:
    if isinstance(obj, Tensor):
        return obj
    if hasattr(obj, "_storage_elements"):
        elements: Tensor = obj._storage_elements(
            getattr(obj, "dtype", dtype) or get_default_dtype()
        )
        if elements.nbytes != obj.nbytes():
            raise ValueError(
                f"asarray: {obj.nbytes()} bytes are not a whole number of {elements.dtype} elements"
            )
        return elements
    if hasattr(obj, "__array_interface__"):
        return as_tensor(obj, device="cpu")
    if hasattr(obj, "__dlpack__") or type(obj).__name__ == "PyCapsule":
        return from_dlpack(obj)
    try:
        memory = memoryview(obj)
    except TypeError:
        return None
    return frombuffer(memory, dtype=dtype or get_default_dtype())


def asarray(
    obj: Any,
    *,
    dtype: _C.dtype | None = None,
    device: _C.device | str | int | None = None,
    copy: bool | None = None,
    requires_grad: bool | None = None,
) -> Tensor:
    """As `as_tensor`, also for buffers, storages and DLPack. `copy` forces or forbids a copy."""
    shared = _shared(obj, dtype)
    result = as_tensor(obj if shared is None else shared, dtype, device)
    if copy is False and result is not shared:
        raise ValueError("asarray: copy is False, but the data, its dtype or its device needs one")
    if copy and result is shared:
        result = result.clone()
    if requires_grad is None or requires_grad == result.requires_grad:
        return result
    return result.requires_grad_() if requires_grad else result.detach()
