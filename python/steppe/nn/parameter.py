"""The tensors that a module registers when they are assigned to it."""

from __future__ import annotations

import copy
from typing import Any, NoReturn, Self, TypeVar

import steppe
from steppe import _C, Tensor

_Class = TypeVar("_Class", bound=type)


class _ParameterMeta(type):
    def __instancecheck__(cls, instance: object) -> bool:
        if cls is Parameter and isinstance(instance, Tensor) and type(instance) is not Tensor:
            return issubclass(type(instance), cls) or vars(instance).get("_is_param", False)
        return super().__instancecheck__(instance)


class Parameter(Tensor, metaclass=_ParameterMeta):
    """A leaf that shares `data`'s memory. A module registers one that is assigned to it.

    If `data` is of a subclass of Tensor, the result keeps that class, and counts as a Parameter.
    """

    __torch_function__: Any = _C._disabled_torch_function_impl

    def __new__(cls, data: Tensor | None = None, requires_grad: bool = True) -> Self:
        if data is None:
            data = steppe.empty(0)
        if not isinstance(data, Tensor):
            raise TypeError(f"Parameter: expected a tensor, but got {type(data).__name__}")
        parameter: Self
        if cls is Parameter and type(data) is not Tensor and not issubclass(type(data), cls):
            parameter = _parameter_of_subclass(data, requires_grad)
        else:
            parameter = Tensor._make_subclass(cls, data, requires_grad)
        return parameter

    def __deepcopy__(self, memo: dict[Any, Any]) -> Self:
        """A copy starts without a gradient."""
        data = copy.deepcopy(self.detach(), memo)
        parameter: Self = Tensor._make_subclass(type(self), data, self.requires_grad)
        memo[id(self)] = parameter
        vars(parameter).update(copy.deepcopy(vars(self), memo))
        return parameter

    def __repr__(self) -> str:
        return f"Parameter containing:\n{super().__repr__()}"


def _parameter_of_subclass(data: Tensor, requires_grad: bool) -> Any:
    parameter = data.detach().requires_grad_(requires_grad)
    if type(parameter) is Tensor:
        return Tensor._make_subclass(Parameter, parameter, requires_grad)
    vars(parameter)["_is_param"] = True
    return parameter


class _BufferType(type):
    def __instancecheck__(cls, instance: object) -> bool:
        if cls is Buffer and isinstance(instance, Tensor):
            return bool(getattr(instance, "_is_buffer", False))
        return super().__instancecheck__(instance)


class Buffer(Tensor, metaclass=_BufferType):
    """Gives a plain tensor that shares `data`'s memory, and is marked to become a buffer."""

    persistent: bool

    def __new__(cls, data: Tensor | None = None, *, persistent: bool = True) -> Any:
        if data is None:
            data = steppe.empty(0)
        if not isinstance(data, Tensor):
            raise TypeError(f"Buffer: expected a tensor, but got {type(data).__name__}")
        buffer = data.detach().requires_grad_(data.requires_grad)
        vars(buffer).update(persistent=persistent, _is_buffer=True)
        return buffer


# What a module needs in order to hold, move and convert a tensor.
_KNOWN_WITHOUT_SHAPE = frozenset(
    """bfloat16 cpu cuda data device double dtype float grad half is_complex is_cuda
    is_floating_point is_leaf is_meta materialize persistent requires_grad requires_grad_
    retains_grad to type""".split()
)


def _uninitialized(name: str) -> Exception:
    error = RuntimeError if name == "shape" else ValueError
    return error(f"{name}: the tensor is uninitialized. Call its lazy module once first.")


def _refuse_lazy(op: str, argument: Any) -> None:
    """The bindings call this with each argument that may be, or may hold, a lazy tensor."""
    tensors = [argument] if isinstance(argument, Tensor) else argument
    if op not in _KNOWN_WITHOUT_SHAPE and any(map(is_lazy, tensors)):
        raise _uninitialized(op)


def _refuses_operators(cls: _Class) -> _Class:
    """Operators are looked up on the type, past `__getattribute__`."""

    def refuse(name: str) -> None:
        def operator(*args: Any) -> NoReturn:
            raise _uninitialized(name)

        setattr(cls, name, operator)

    for name in "add sub mul truediv floordiv mod pow matmul".split():
        for side in ("", "r", "i"):
            refuse(f"__{side}{name}__")
    for name in "neg pos abs lt le gt ge len iter contains getitem setitem array dlpack".split():
        refuse(f"__{name}__")
    return cls


@_refuses_operators
class UninitializedTensorMixin:
    """A tensor whose shape is not known yet. Ops refuse it until it is materialized."""

    _becomes: Any

    def __getattribute__(self, name: str) -> Any:
        found = super().__getattribute__(name)
        if name.startswith("_") or name in _KNOWN_WITHOUT_SHAPE or name in vars(self):
            return found
        raise _uninitialized(name)

    def materialize(self: Any, shape: Any, device: Any = None, dtype: Any = None) -> None:
        """Gives it memory of this shape, without values, and makes it an ordinary tensor."""
        self.data = steppe.empty(shape, device=device or self.device, dtype=dtype or self.dtype)
        self.__class__ = self._becomes

    def __reduce_ex__(self: Any, protocol: Any) -> tuple[Any, ...]:
        return type(self), (self.requires_grad, self.device, self.dtype), vars(self) or None

    def __deepcopy__(self: Any, memo: dict[Any, Any]) -> Any:
        twin = memo[id(self)] = type(self)(self.requires_grad, self.device, self.dtype)
        vars(twin).update(copy.deepcopy(vars(self), memo))
        return twin

    def __repr__(self) -> str:
        return f"<{type(self).__name__}>"


def is_lazy(param: Any) -> bool:
    """Whether it is an uninitialized parameter or buffer."""
    return isinstance(param, UninitializedTensorMixin)


class UninitializedParameter(UninitializedTensorMixin, Parameter):
    """A parameter that `materialize` will give a shape."""

    _becomes = Parameter

    def __new__(cls, requires_grad: bool = True, device: Any = None, dtype: Any = None) -> Self:
        return super().__new__(cls, steppe.empty(0, device=device, dtype=dtype), requires_grad)


class UninitializedBuffer(UninitializedTensorMixin, Tensor):
    """A buffer that `materialize` will give a shape."""

    _becomes = Tensor
    __torch_function__: Any = _C._disabled_torch_function_impl

    def __new__(
        cls,
        requires_grad: bool = False,
        device: Any = None,
        dtype: Any = None,
        persistent: bool = True,
    ) -> Self:
        data = steppe.empty(0, device=device, dtype=dtype)
        buffer: Self = Tensor._make_subclass(cls, data, requires_grad)
        vars(buffer).update(persistent=persistent, _is_buffer=True)
        return buffer
