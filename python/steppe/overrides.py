"""Lets tensor subclasses, other classes and modes take over steppe's functions."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, Self, TypeVar

import steppe
from steppe import _C, Tensor
from steppe._tensor import overriding
from steppe._tensor.overriding import handle_torch_function

__all__ = [
    "BaseTorchFunctionMode",
    "TorchFunctionMode",
    "get_default_nowrap_functions",
    "handle_torch_function",
    "has_torch_function",
    "has_torch_function_unary",
    "has_torch_function_variadic",
    "is_tensor_like",
    "is_tensor_method_or_property",
    "resolve_name",
    "wrap_torch_function",
]

_Function = TypeVar("_Function", bound=Callable[..., Any])


def has_torch_function(relevant_args: Iterable[Any]) -> bool:
    """Whether a mode, or one of these arguments, takes over calls."""
    return _C._has_torch_function(relevant_args)


def has_torch_function_unary(arg: Any) -> bool:
    """As `has_torch_function`, for one argument."""
    return _C._has_torch_function((arg,))


def has_torch_function_variadic(*args: Any) -> bool:
    """As `has_torch_function`, with the arguments spread out."""
    return _C._has_torch_function(args)


def wrap_torch_function(
    dispatcher: Callable[..., Iterable[Any]],
) -> Callable[[_Function], _Function]:
    """Makes a function overridable by those of its arguments that `dispatcher` returns."""
    return lambda function: overriding.overridable(function, dispatcher)


def is_tensor_like(inp: Any) -> bool:
    """Whether it is a tensor, or its class has a `__torch_function__`."""
    return hasattr(type(inp), "__torch_function__")


def get_default_nowrap_functions() -> set[Callable[..., Any]]:
    """The functions whose result `Tensor.__torch_function__` leaves in its own class."""
    return set(overriding.NOWRAP)


def _member_name(func: Any) -> str | None:
    is_accessor = getattr(func, "__name__", "") in ("__get__", "__set__")
    member = getattr(func, "__self__", None) if is_accessor else func
    name = next((name for name, each in vars(Tensor).items() if each is member), None)
    return f"{name}.{func.__name__}" if name and is_accessor else name


def is_tensor_method_or_property(func: Callable[..., Any]) -> bool:
    """Whether it is a method of Tensor, or the getter or the setter of a property."""
    return _member_name(func) is not None


def resolve_name(f: Callable[..., Any]) -> str | None:
    """The public name of a function that an override is given, or None if it has none."""
    if member := _member_name(f):
        return f"steppe.Tensor.{member}"
    name = getattr(f, "__name__", "")
    nn = steppe.nn
    modules = steppe, nn.functional, nn.init, steppe.autograd, steppe.linalg, steppe.fft
    for module in (*modules, steppe.special):
        if name in vars(module) and vars(module)[name] is f:
            return f"{module.__name__}.{name}"
    return None


class TorchFunctionMode:
    """Within its `with` block, its `__torch_function__` takes over every call of this thread.

    The innermost mode goes first. The calls that it makes go to the modes around it.
    """

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: tuple[type, ...],
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define __torch_function__")

    def __enter__(self) -> Self:
        _C._push_on_torch_function_stack(self)
        return self

    def __exit__(self, *exception: object) -> None:
        _C._pop_torch_function_stack()


class BaseTorchFunctionMode(TorchFunctionMode):
    """A mode that passes each call on."""

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: tuple[type, ...],
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        return func(*args, **(kwargs or {}))
