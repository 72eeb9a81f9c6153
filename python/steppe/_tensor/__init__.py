"""Tensor's Python protocols: printing, copying and NumPy's."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from steppe import _C, _pickling
from steppe._C import Tensor
from steppe._compat import absent, tensor_types
from steppe._tensor import description, dlpack, memory, numpy_protocols
from steppe._tensor.overriding import keep_subclass, overridable


def _repr(self: Tensor, *, tensor_contents: str | None = None) -> str:
    from steppe._tensor.printing import format_tensor

    with _C.DisableTorchFunction():
        return format_tensor(self, tensor_contents)


def _format(self: Tensor, spec: str) -> str:
    is_number = self.ndim == 0 and not self.is_meta
    return format(self.item(), spec) if is_number else object.__format__(self, spec)


def _complex(self: Tensor) -> complex:
    if self.numel() != 1:
        raise ValueError(
            f"complex: only one element tensors can be converted to Python scalars, "
            f"but got shape {tuple(self.shape)}"
        )
    return complex(self.item())


def _contains(self: Tensor, element: Any) -> bool:
    return bool(self.eq(element).any())


def _reversed(self: Tensor) -> Tensor:
    return self.flip(0) if self.ndim else self


def _copy(self: Tensor) -> Tensor:
    result: Tensor = _C._make_subclass(type(self), self, self.requires_grad)
    vars(result).update(vars(self))
    return result


def _make_subclass(
    cls: type, data: Tensor, requires_grad: bool = False, *, require_grad: bool = False
) -> Any:
    """`require_grad` is PyTorch's spelling."""
    return _C._make_subclass(cls, data, requires_grad or require_grad)


def _new(self: Tensor, *args: Any, device: Any = None) -> Tensor:
    """A tensor of this one's dtype and device, from sizes or from data."""
    return _C._legacy_tensor(self.dtype, self.device if device is None else device, *args)


def _apply(self: Tensor, callable: Callable[[Any], Any]) -> Tensor:
    """Replaces each element with a Python function's result for it."""
    if self.requires_grad:
        raise RuntimeError("apply_: the tensor requires grad. Use detach() first.")
    results = [callable(element) for element in self.flatten().tolist()]
    return self.copy_(self.new_tensor(results).view(self.shape))


def _narrow_copy(self: Tensor, dim: int, start: int, length: int) -> Tensor:
    """A contiguous copy of what `narrow` gives."""
    return self.narrow(dim, start, length).clone(memory_format=_C.contiguous_format)


def _overridable_as(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    method = overridable(function)
    method.__name__, method.__qualname__ = name, f"Tensor.{name}"
    return method


MEMBERS: dict[str, Any] = {
    "__torch_function__": classmethod(keep_subclass),
    "__repr__": _overridable_as("__repr__", _repr),
    "__format__": _format,
    "__complex__": _complex,
    "__array__": numpy_protocols.to_array,
    "__array_wrap__": numpy_protocols.wrap_array,
    "__array_ufunc__": numpy_protocols.apply_ufunc,
    "__contains__": _contains,
    "__reversed__": _reversed,
    "__copy__": _copy,
    "__deepcopy__": _overridable_as("__deepcopy__", _pickling.deep_copy),
    "__reduce_ex__": _overridable_as("__reduce_ex__", _pickling.reduce_tensor),
    "__dlpack__": dlpack.to_dlpack,
    "__dlpack_device__": dlpack.dlpack_device,
    "_make_subclass": staticmethod(_make_subclass),
    "type": tensor_types.convert_type,
    "new": _overridable_as("new", _new),
    "apply_": _apply,
    "narrow_copy": _narrow_copy,
    "untyped_storage": memory.untyped_storage,
    "storage": memory.storage,
    "_typed_storage": memory.storage,
    "set_": memory.set_,
    "is_set_to": memory.is_set_to,
    "share_memory_": memory.share_memory_,
    "is_shared": memory.is_shared,
    "layout": description.strided,
    "is_nested": False,
    "is_quantized": False,
    "get_device": description.get_device,
    "pin_memory": description.pin_memory,
    "is_pinned": description.is_pinned,
    "to_dense": description.to_dense,
    "to_sparse": description.to_sparse,
    "_version": property(_C._version_of),
    "_cdata": property(id),  # a tensor has one object at a time, so this tells tensors apart
    **dict.fromkeys(("is_mkldnn", "is_mps", "is_sparse_csr", "is_xla", "is_xpu"), False),
    "is_nonzero": description.is_nonzero,
    "is_same_size": description.is_same_size,
    "is_signed": description.is_signed,
    **{name: absent.AbsentMethod(name) for name in absent.METHODS},
}

for _name, _member in MEMBERS.items():
    setattr(Tensor, _name, _member)
