"""Helpers for writing distributions."""

import math
from collections.abc import Callable, Sequence
from numbers import Number
from typing import Any, Generic, TypeVar, overload

import steppe
from steppe import Tensor
from steppe._C import _swap_grad_mode

euler_constant = 0.5772156649015329

_Value = TypeVar("_Value")

# Making a finfo takes as long as several small ops.
_EPSILON = {
    dtype: steppe.finfo(dtype).eps
    for dtype in vars(steppe).values()
    if isinstance(dtype, steppe.dtype) and dtype.is_floating_point
}


class lazy_property(Generic[_Value]):
    """A property that is worked out on first use and kept, with its history even under no_grad."""

    def __init__(self, wrapped: Callable[[Any], _Value]) -> None:
        self.wrapped = wrapped
        self.__doc__ = wrapped.__doc__

    @overload
    def __get__(self, instance: None, owner: Any = None) -> "lazy_property[_Value]": ...
    @overload
    def __get__(self, instance: object, owner: Any = None) -> _Value: ...
    def __get__(self, instance: object, owner: Any = None) -> Any:
        if instance is None:
            return self
        previous = _swap_grad_mode(True)
        try:
            value = self.wrapped(instance)
        finally:
            _swap_grad_mode(previous)
        setattr(instance, self.wrapped.__name__, value)
        return value


def broadcast_all(*values: Tensor | float) -> tuple[Tensor, ...]:
    """Tensors of one shape. Numbers take the dtype and device of the first tensor."""
    model = next((value for value in values if isinstance(value, Tensor)), None)
    dtype = steppe.get_default_dtype() if model is None else model.dtype
    device = None if model is None else model.device
    tensors = []
    for value in values:
        if isinstance(value, Tensor):
            tensors.append(value)
        elif isinstance(value, Number):
            tensors.append(steppe.tensor(value, dtype=dtype, device=device))
        else:
            raise ValueError(
                f"broadcast_all: expected tensors and numbers, but got {type(value).__name__}"
            )
    shape = _broadcast_shapes(*(tensor.shape for tensor in tensors))
    return tuple(tensor if tensor.shape == shape else tensor.expand(shape) for tensor in tensors)


def _broadcast_shapes(*shapes: Sequence[int]) -> steppe.Size:
    sizes = [1] * max(map(len, shapes), default=0)
    for shape in shapes:
        for dim, size in enumerate(shape, len(sizes) - len(shape)):
            if sizes[dim] == 1:
                sizes[dim] = size
            elif size not in (1, sizes[dim]):
                raise RuntimeError(f"shapes {[tuple(s) for s in shapes]} do not broadcast")
    return steppe.Size(sizes)


def _standard_normal(shape: Sequence[int], dtype: steppe.dtype, device: steppe.device) -> Tensor:
    return steppe.randn(size=shape, dtype=dtype, device=device)


def _sum_rightmost(value: Tensor, dim: int) -> Tensor:
    """Sums over the last `dim` dimensions."""
    if dim == 0:
        return value
    return value.sum(-1 if dim == 1 else tuple(range(-dim, 0)))


def clamp_probs(probs: Tensor) -> Tensor:
    """Keeps probabilities one rounding step away from 0 and 1."""
    epsilon = _EPSILON[probs.dtype]
    return probs.clamp(epsilon, 1 - epsilon)


def logits_to_probs(logits: Tensor, is_binary: bool = False) -> Tensor:
    """Probabilities from log odds or, along the last dimension, from log weights."""
    return logits.sigmoid() if is_binary else logits.softmax(-1)


def probs_to_logits(probs: Tensor, is_binary: bool = False) -> Tensor:
    """Log odds or log probabilities, kept finite by `clamp_probs`."""
    inside = clamp_probs(probs)
    return inside.log() - (-inside).log1p() if is_binary else inside.log()


def _lower_mask(size: int, diag: int, device: steppe.device) -> Tensor:
    return steppe.ones(size, size, dtype=steppe.bool, device=device).tril(diag)


def _triangle_count(size: int, diag: int) -> int:
    """The elements of a square matrix up to the diagonal `diag`."""
    side = size + diag if diag < 0 else size - diag - 1
    corner = side * (side + 1) // 2
    return corner if diag < 0 else size * size - corner


def tril_matrix_to_vec(mat: Tensor, diag: int = 0) -> Tensor:
    """The elements up to the diagonal `diag`, row by row."""
    size = mat.size(-1)
    if not -size <= diag < size:
        raise ValueError(f"tril_matrix_to_vec: a matrix of size {size} has no diagonal {diag}")
    # Unlike indexing with the mask, sorting it reads no values on the host.
    order = (~_lower_mask(size, diag, mat.device)).flatten().sort(stable=True)[1]
    return mat.flatten(-2).index_select(-1, order[: _triangle_count(size, diag)])


def _triangle_size(count: int, diag: int) -> int:
    size = max(-diag, diag + 1, math.isqrt(count))
    while _triangle_count(size, diag) < count:
        size += 1
    if _triangle_count(size, diag) != count:
        raise ValueError(f"{count} elements do not fill a triangle up to the diagonal {diag}")
    return size


def vec_to_tril_matrix(vec: Tensor, diag: int = 0) -> Tensor:
    """The inverse of `tril_matrix_to_vec`, with zeros above the diagonal `diag`."""
    size = _triangle_size(vec.size(-1), diag)
    mask = _lower_mask(size, diag, vec.device).flatten()
    after_zero: Tensor = steppe.nn.functional.pad(vec, (1, 0))
    return after_zero.index_select(-1, mask.cumsum(0) * mask).unflatten(-1, (size, size))
