"""The kinds of tuple that tensors return. The extension imports this, so it imports no steppe.

Users' pickles name this module, so it cannot move.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, NamedTuple, SupportsIndex, overload

if TYPE_CHECKING:
    from steppe._C import Tensor


class Size(tuple[int, ...]):
    """A tensor's shape."""

    __slots__ = ()
    __module__ = "steppe"

    def numel(self) -> int:
        """The number of elements in a tensor of this shape."""
        return math.prod(self)

    @overload
    def __getitem__(self, index: SupportsIndex) -> int: ...
    @overload
    def __getitem__(self, index: slice) -> Size: ...
    def __getitem__(self, index: Any) -> int | Size:
        item: Any = tuple.__getitem__(self, index)
        return Size(item) if type(index) is slice else item

    def __add__(self, other: tuple[Any, ...]) -> Size:
        return Size(tuple.__add__(self, other))

    def __repr__(self) -> str:
        return f"steppe.Size({list(self)})"


class ValuesAndIndices(NamedTuple):
    """Extreme values along a dimension, and where they are."""

    values: Tensor
    indices: Tensor


class MinAndMax(NamedTuple):
    """The smallest and the largest values."""

    min: Tensor
    max: Tensor


class MantissaAndExponent(NamedTuple):
    """What `frexp` splits numbers into."""

    mantissa: Tensor
    exponent: Tensor


class Histogram(NamedTuple):
    """The counts in bins, and their edges: one tensor, or one for each dimension."""

    hist: Tensor
    bin_edges: Any
