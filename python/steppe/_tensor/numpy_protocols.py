"""What NumPy does with a tensor."""

from __future__ import annotations

from typing import Any

import numpy as np

from steppe._C import Tensor
from steppe._C._functions import as_tensor

#: NumPy turns `array + tensor` into a ufunc. These are the tensor's operators for each, reflected.
_ARITHMETIC = {
    getattr(np, ufunc): getattr(Tensor, f"__r{operator}__")
    for ufunc, operator in {
        "add": "add",
        "subtract": "sub",
        "multiply": "mul",
        "divide": "truediv",
        "floor_divide": "floordiv",
        "remainder": "mod",
        "power": "pow",
        "bitwise_and": "and",
        "bitwise_or": "or",
        "bitwise_xor": "xor",
        "left_shift": "lshift",
        "right_shift": "rshift",
    }.items()
}
_COMPARISONS = {
    np.equal: Tensor.__eq__,
    np.not_equal: Tensor.__ne__,
    np.less: Tensor.__gt__,
    np.less_equal: Tensor.__ge__,
    np.greater: Tensor.__lt__,
    np.greater_equal: Tensor.__le__,
}
_NUMPY_TYPES = (np.generic, np.ndarray)


def to_array(self: Tensor, dtype: Any = None, copy: bool | None = None) -> Any:
    if copy:
        return np.array(self.numpy(), dtype)
    array = self.numpy()
    if copy is False and dtype is not None and array.dtype != dtype:
        raise ValueError(f"__array__: converting {self.dtype} to {dtype} needs a copy")
    return np.asarray(array, dtype)


def wrap_array(self: Tensor, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
    return as_tensor(array)


def _unwrapped(value: Any) -> Any:
    return value.numpy() if isinstance(value, Tensor) else value


def _wrapped(value: Any) -> Any:
    return as_tensor(value) if isinstance(value, _NUMPY_TYPES) else value


def apply_ufunc(self: Tensor, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
    """`array + tensor` is the tensor's op. NumPy computes the rest on the tensors' memory.

    Without this method NumPy takes `array += tensor` for `array = array + tensor`.
    """
    first = inputs[0]
    if not options and method == "__call__" and isinstance(first, _NUMPY_TYPES):
        if operator := _ARITHMETIC.get(ufunc):
            return operator(self, first)
        if operator := _COMPARISONS.get(ufunc):
            return operator(self, inputs[0][()])  # a scalar arrives as a 0-d array
    targets = (first,) if method == "at" else options.get("out", ())
    if any(isinstance(target, Tensor) for target in targets):
        return NotImplemented  # autograd would not see the write
    options = {name: _unwrapped(value) for name, value in options.items()}
    result = getattr(ufunc, method)(*map(_unwrapped, inputs), **options)
    if targets or method != "__call__":
        return result
    return tuple(map(_wrapped, result)) if isinstance(result, tuple) else _wrapped(result)
