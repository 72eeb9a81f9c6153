"""The functions of `nn.functional` that take Python objects, or are other spellings of one."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import steppe
from steppe import _C, Tensor
from steppe._C import _nn
from steppe._tensor.overriding import overridable

if TYPE_CHECKING:
    from steppe.nn.modules.linear_cross_entropy_options import LinearCrossEntropyOptions

Sizes = int | Sequence[int]
Factors = float | Sequence[float]

_LOGITS_IN_A_CHUNK = 1 << 24


@overridable
def linear_cross_entropy(
    input: Tensor,
    linear_weight: Tensor,
    target: Tensor,
    *,
    linear_bias: Tensor | None = None,
    weight: Tensor | None = None,
    reduction: str = "mean",
    ignore_index: int | None = None,
    label_smoothing: float = 0.0,
    options: LinearCrossEntropyOptions | None = None,
) -> Tensor:
    """The cross-entropy of `linear(input, linear_weight, linear_bias)`. `options` saves memory."""
    if ignore_index is not None and target.is_floating_point():
        raise RuntimeError("linear_cross_entropy: ignore_index needs class labels as the target")
    dtype, chunk_size = input.dtype, 0
    if options is not None:
        classes = linear_weight.shape[:-1].numel()
        automatic = _LOGITS_IN_A_CHUNK // max(classes, 1) + 1 if options.chunking_method else 0
        chunk_size = options.batch_chunk_size or automatic
        is_cast = steppe.is_autocast_enabled(input.device.type)
        if dtype.is_floating_point and linear_weight.dtype == dtype and not is_cast:
            size = max(dtype.itemsize, options.acc_dtype.itemsize if options.acc_dtype else 4)
            wide = steppe.float64 if size == 8 else steppe.float32
            input, linear_weight = input.to(wide), linear_weight.to(wide)
            linear_bias, weight = (x if x is None else x.to(wide) for x in (linear_bias, weight))
    ignored = -100 if ignore_index is None else ignore_index
    loss = _C._linear_cross_entropy(
        input,
        linear_weight,
        target,
        linear_bias,
        weight,
        reduction,
        ignored,
        label_smoothing,
        chunk_size,
    )
    return loss if input.dtype == dtype else loss.to(dtype)


@overridable
def triplet_margin_with_distance_loss(
    anchor: Tensor,
    positive: Tensor,
    negative: Tensor,
    *,
    distance_function: Callable[[Tensor, Tensor], Tensor] | None = None,
    margin: float = 1.0,
    swap: bool = False,
    reduction: str = "mean",
) -> Tensor:
    """`triplet_margin_loss` with any distance, by default `pairwise_distance`."""
    name = "triplet_margin_with_distance_loss"
    if reduction not in ("none", "mean", "sum") or not margin > 0:
        raise ValueError(
            f"{name}: expected a positive margin and the reduction 'none', 'mean' or 'sum', "
            f"but got {margin} and {reduction!r}"
        )
    ranks = anchor.dim(), positive.dim(), negative.dim()
    if len(set(ranks)) > 1:
        raise RuntimeError(f"{name}: expected inputs of one rank, but got {ranks}")
    distance = distance_function or steppe.pairwise_distance
    near, far = distance(anchor, positive), distance(anchor, negative)
    if swap:
        far = far.minimum(distance(positive, negative))
    losses = (near + margin - far).clamp(min=0)
    return losses if reduction == "none" else losses.sum() if reduction == "sum" else losses.mean()


def upsample(
    input: Tensor,
    size: Sizes | None = None,
    scale_factor: Factors | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
) -> Tensor:
    """The older name of `interpolate`."""
    return _nn.interpolate(input, size, scale_factor, mode, align_corners)


def upsample_nearest(
    input: Tensor, size: Sizes | None = None, scale_factor: Factors | None = None
) -> Tensor:
    """`interpolate` with the mode "nearest"."""
    return _nn.interpolate(input, size, scale_factor)


def upsample_bilinear(
    input: Tensor, size: Sizes | None = None, scale_factor: Factors | None = None
) -> Tensor:
    """`interpolate` with the mode "bilinear" and aligned corners."""
    return _nn.interpolate(input, size, scale_factor, "bilinear", True)


@overridable
def conv_tbc(input: Tensor, weight: Tensor, bias: Tensor, pad: int = 0) -> Tensor:
    """`conv1d` of an input (T, N, C) and a weight (width, C, C'), as (T', N, C')."""
    output = _nn.conv1d(input.permute(1, 2, 0), weight.permute(2, 1, 0), bias, 1, pad)
    return output.permute(2, 0, 1).contiguous()


def with_indices(name: str, place: int) -> Callable[..., tuple[Tensor, Tensor]]:
    """The form of a max pooling that always gives indices. `place` is that of `return_indices`."""
    pool = getattr(_nn, name)

    def pool_with_indices(*args: Any, **kwargs: Any) -> Any:
        if len(args) > place:
            return pool(*args[:place], True, *args[place + 1 :], **kwargs)
        return pool(*args, **{**kwargs, "return_indices": True})

    pool_with_indices.__name__ = pool_with_indices.__qualname__ = f"{name}_with_indices"
    pool_with_indices.__module__ = "steppe.nn.functional"
    pool_with_indices.__doc__ = f"`{name}` with `return_indices=True`."
    return pool_with_indices
