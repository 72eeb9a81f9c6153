"""Reductions over the elements where a mask is true. Those that are left out may hold anything."""

from typing import Any

import steppe
from steppe import Tensor

__all__ = ["mean", "std", "sum", "var"]


def _selection(input: Tensor, mask: Tensor | None) -> Tensor:
    if mask is None:
        return steppe.ones_like(input, dtype=steppe.bool)
    return mask.bool().expand_as(input)


def sum(
    input: Tensor,
    dim: Any = None,
    *,
    keepdim: bool = False,
    dtype: steppe.dtype | None = None,
    mask: Tensor | None = None,
) -> Tensor:
    """The sum, which is 0 for a slice with nothing selected."""
    return input.masked_fill(~_selection(input, mask), 0).sum(dim, keepdim, dtype=dtype)


def mean(
    input: Tensor,
    dim: Any = None,
    *,
    keepdim: bool = False,
    dtype: steppe.dtype | None = None,
    mask: Tensor | None = None,
) -> Tensor:
    """The mean, which is NaN for a slice with nothing selected."""
    total = sum(input, dim, keepdim=keepdim, dtype=dtype, mask=mask)
    return total / _selection(input, mask).sum(dim, keepdim)


def var(
    input: Tensor,
    dim: Any = None,
    unbiased: bool | None = None,
    *,
    correction: float | None = None,
    keepdim: bool = False,
    dtype: steppe.dtype | None = None,
    mask: Tensor | None = None,
) -> Tensor:
    """The variance, by default with a correction of 1."""
    if unbiased is not None and correction is not None:
        raise ValueError("masked.var: expected either unbiased or correction, but got both")
    if correction is None:
        correction = 1 if unbiased is None else int(unbiased)
    selected = _selection(input, mask)
    centre = mean(input, dim, keepdim=True, dtype=dtype, mask=mask)
    squares = (input - centre).masked_fill(~selected, 0).abs().square().sum(dim, keepdim)
    return (squares / (selected.sum(dim, keepdim) - correction).clamp_min(0)).to(
        dtype or squares.dtype
    )


def std(input: Tensor, dim: Any = None, unbiased: bool | None = None, **options: Any) -> Tensor:
    """The square root of `var`, with its options."""
    return var(input, dim, unbiased, **options).sqrt()
