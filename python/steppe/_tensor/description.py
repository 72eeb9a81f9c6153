"""Questions about a tensor that read no more than its description, or one element."""

from typing import Any

from steppe import _C
from steppe._C import Tensor


class layout:
    """How a tensor's elements are stored."""

    __module__ = "steppe"

    def __init__(self, name: str) -> None:
        self._name = name

    def __repr__(self) -> str:
        return f"steppe.{self._name}"

    def __reduce__(self) -> str:
        return self._name


strided, sparse_coo = layout("strided"), layout("sparse_coo")


def is_nonzero(input: Tensor) -> bool:
    """Whether the tensor's only element is not zero."""
    return bool(input)


def is_same_size(input: Tensor, other: Tensor) -> bool:
    """Whether the two have one shape."""
    return input.shape == other.shape


def is_signed(input: Tensor) -> bool:
    """Whether the dtype holds negative numbers."""
    return input.dtype.is_signed


def get_device(input: Tensor) -> int:
    """The index of the tensor's GPU, or -1."""
    index = input.device.index
    return index if input.is_cuda and index is not None else -1


def pin_memory(self: Tensor, device: object = None) -> Tensor:
    """Gives the tensor back. Steppe pins no memory, which only changes the speed of a copy."""
    if not self.is_cpu:
        raise RuntimeError(f"pin_memory: expected a tensor on the CPU, but got {self.device}")
    return self


def is_pinned(self: Tensor, device: object = None) -> bool:
    """Always False."""
    return False


def to_dense(self: Tensor) -> Tensor:
    """Gives the tensor back."""
    return self


def to_sparse(self: Tensor) -> Any:
    """The elements that are not zero, as a sparse tensor in coordinate format."""
    from steppe.sparse import from_dense

    return from_dense(self)


def can_cast(from_: _C.dtype, to: _C.dtype) -> bool:
    """Whether a result of the first dtype may be written to a tensor of the second."""

    def category(dtype: _C.dtype) -> tuple[bool, ...]:
        return getattr(dtype, "is_complex", False), dtype.is_floating_point, dtype != _C.bool

    return category(from_) <= category(to)
