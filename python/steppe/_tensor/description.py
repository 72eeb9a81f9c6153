"""Questions about a tensor that read no more than its description, or one element."""

from steppe import _C
from steppe._C import Tensor


class layout:
    """How a tensor's elements are stored. `strided` is the only one."""

    __module__ = "steppe"

    def __repr__(self) -> str:
        return "steppe.strided"

    def __reduce__(self) -> str:
        return "strided"


strided = layout()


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
    """Gives the tensor back, since all are dense."""
    return self


def can_cast(from_: _C.dtype, to: _C.dtype) -> bool:
    """Whether a result of the first dtype may be written to a tensor of the second."""

    def category(dtype: _C.dtype) -> tuple[bool, ...]:
        return getattr(dtype, "is_complex", False), dtype.is_floating_point, dtype != _C.bool

    return category(from_) <= category(to)
