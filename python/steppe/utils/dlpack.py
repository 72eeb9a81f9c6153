"""Memory shared with other libraries through DLPack."""

from typing import Any

from steppe import Tensor
from steppe._tensor.dlpack import from_dlpack

__all__ = ["from_dlpack", "to_dlpack"]


def to_dlpack(tensor: Tensor) -> Any:
    """A DLPack capsule that shares the tensor's memory. It can be consumed once."""
    if not isinstance(tensor, Tensor):
        raise TypeError(f"to_dlpack: expected a tensor, but got {type(tensor).__name__}")
    return tensor.detach().__dlpack__()
