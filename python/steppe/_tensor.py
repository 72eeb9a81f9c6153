"""Tensor's Python protocols: printing, copying and NumPy's."""

from __future__ import annotations

from typing import Any

from steppe import _C, _dlpack, _legacy, _numpy, _pickling
from steppe._C import Tensor


def _repr(self: Tensor) -> str:
    from steppe._printing import format_tensor

    return format_tensor(self)


def _format(self: Tensor, spec: str) -> str:
    return format(self.item(), spec) if self.ndim == 0 else object.__format__(self, spec)


def _contains(self: Tensor, element: Any) -> bool:
    return bool(self.eq(element).any())


def _reversed(self: Tensor) -> Tensor:
    return self.flip(0) if self.ndim else self


def _copy(self: Tensor) -> Tensor:
    result: Tensor = _C._make_subclass(type(self), self, self.requires_grad)
    vars(result).update(vars(self))
    return result


def _make_subclass(cls: type, data: Tensor, requires_grad: bool = False) -> Any:
    return _C._make_subclass(cls, data, requires_grad)


MEMBERS: dict[str, Any] = {
    "__repr__": _repr,
    "__format__": _format,
    "__array__": _numpy.to_array,
    "__array_wrap__": _numpy.wrap_array,
    "__array_ufunc__": _numpy.apply_ufunc,
    "__contains__": _contains,
    "__reversed__": _reversed,
    "__copy__": _copy,
    "__deepcopy__": _pickling.deep_copy,
    "__reduce_ex__": _pickling.reduce_tensor,
    "__dlpack__": _dlpack.to_dlpack,
    "__dlpack_device__": _dlpack.dlpack_device,
    "_make_subclass": staticmethod(_make_subclass),
    "type": _legacy.convert_type,
}

for _name, _member in MEMBERS.items():
    setattr(Tensor, _name, _member)
