"""The layers as functions. Most come straight from C++, so that a call costs no Python frame."""

from steppe import Tensor
from steppe._C._nn import *  # noqa: F403


def relu(input: Tensor, inplace: bool = False) -> Tensor:
    """Gives max(input, 0)."""
    return input.relu_() if inplace else input.relu()
