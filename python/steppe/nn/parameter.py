"""The tensors that a module registers when they are assigned to it."""

from __future__ import annotations

import copy
from typing import Any, Self

import steppe
from steppe import Tensor


class Parameter(Tensor):
    """A leaf that shares `data`'s memory. A module registers one that is assigned to it."""

    def __new__(cls, data: Tensor | None = None, requires_grad: bool = True) -> Self:
        if data is None:
            data = steppe.empty(0)
        if not isinstance(data, Tensor):
            raise TypeError(f"Parameter: expected a tensor, but got {type(data).__name__}")
        parameter: Self = Tensor._make_subclass(cls, data, requires_grad)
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
