"""What NumPy does with a tensor. NumPy is imported late, since that takes longer than steppe."""

from __future__ import annotations

from typing import Any

from steppe._C import Tensor
from steppe._C._functions import as_tensor

#: NumPy turns `array + tensor` into a ufunc. These are the tensor's operators for each, reflected.
_ARITHMETIC = {
    "add": "__radd__",
    "subtract": "__rsub__",
    "multiply": "__rmul__",
    "divide": "__rtruediv__",
    "floor_divide": "__rfloordiv__",
    "remainder": "__rmod__",
    "power": "__rpow__",
    "bitwise_and": "__rand__",
    "bitwise_or": "__ror__",
    "bitwise_xor": "__rxor__",
    "left_shift": "__rlshift__",
    "right_shift": "__rrshift__",
}
_COMPARISONS = {
    "equal": "__eq__",
    "not_equal": "__ne__",
    "less": "__gt__",
    "less_equal": "__ge__",
    "greater": "__lt__",
    "greater_equal": "__le__",
}


def _is_numpys(value: Any) -> bool:
    import numpy as np

    return isinstance(value, (np.generic, np.ndarray))


def to_array(self: Tensor, dtype: Any = None, copy: bool | None = None) -> Any:
    import numpy as np

    if copy:
        return np.array(self.numpy(), dtype)
    array = self.numpy()
    if copy is False and dtype is not None and array.dtype != dtype:
        raise ValueError(f"__array__: converting {self.dtype} to {dtype} needs a copy")
    return np.asarray(array, dtype)


def wrap_array(self: Tensor, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
    return as_tensor(array, device="cpu")


def _unwrapped(value: Any) -> Any:
    return value.numpy() if isinstance(value, Tensor) else value


def _wrapped(value: Any) -> Any:
    return as_tensor(value, device="cpu") if _is_numpys(value) else value


def apply_ufunc(self: Tensor, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
    """`array + tensor` is the tensor's op. NumPy computes the rest on the tensors' memory.

    Without this method NumPy takes `array += tensor` for `array = array + tensor`.
    """
    first = inputs[0]
    if not options and method == "__call__" and _is_numpys(first):
        if operator := _ARITHMETIC.get(ufunc.__name__):
            return getattr(Tensor, operator)(self, first)
        if operator := _COMPARISONS.get(ufunc.__name__):
            return getattr(Tensor, operator)(self, inputs[0][()])  # a scalar arrives as a 0-d array
    targets = (first,) if method == "at" else options.get("out", ())
    if any(isinstance(target, Tensor) for target in targets):
        return NotImplemented  # autograd would not see the write
    options = {name: _unwrapped(value) for name, value in options.items()}
    result = getattr(ufunc, method)(*map(_unwrapped, inputs), **options)
    if targets or method != "__call__":
        return result
    return tuple(map(_wrapped, result)) if isinstance(result, tuple) else _wrapped(result)
