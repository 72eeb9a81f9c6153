"""Gradient clipping. `foreach` changes nothing here."""

import math
import warnings
from collections.abc import Iterable
from types import GeneratorType

import steppe
from steppe import Tensor

_HALVES = frozenset({steppe.float16, steppe.bfloat16})


def _listed(tensors: Tensor | Iterable[Tensor]) -> list[Tensor]:
    return [tensors] if isinstance(tensors, Tensor) else list(tensors)


def _grads_of(parameters: Tensor | Iterable[Tensor]) -> list[Tensor]:
    listed = _listed(parameters)
    if not listed and isinstance(parameters, GeneratorType):
        warnings.warn("nothing is clipped: the generator of parameters is empty", stacklevel=3)
    return [grad for parameter in listed if (grad := parameter.grad) is not None]


def _widened(tensor: Tensor) -> Tensor:
    """A norm soon overflows half precision, and its reciprocal underflows."""
    return tensor.float() if tensor.dtype in _HALVES else tensor


def get_total_norm(
    tensors: Tensor | Iterable[Tensor],
    norm_type: float = 2.0,
    error_if_nonfinite: bool = False,
    foreach: bool | None = None,
) -> Tensor:
    """The norm of the tensors' norms, in float32 or wider.

    It is read on the host only if `error_if_nonfinite`.
    """
    listed, order = _listed(tensors), float(norm_type)
    if not listed:
        return steppe.tensor(0.0)
    device = listed[0].device
    with steppe.no_grad():
        norms = [_widened(x).norm(order) for x in listed]
        total = steppe.stack([x if x.device == device else x.to(device) for x in norms]).norm(order)
    if error_if_nonfinite and not math.isfinite(total):
        raise RuntimeError(f"clip_grad_norm_: the total norm of order {order} is non-finite")
    return total


def _scale_down(grads: list[Tensor], max_norm: float, total_norm: Tensor) -> None:
    with steppe.no_grad():
        scale = (float(max_norm) / (_widened(total_norm) + 1e-6)).clamp_(max=1.0)
        device = scale.device
        for grad in grads:
            grad *= scale if grad.device == device else scale.to(grad.device)


def clip_grads_with_norm_(
    parameters: Tensor | Iterable[Tensor],
    max_norm: float,
    total_norm: Tensor,
    foreach: bool | None = None,
) -> None:
    """Scales the gradients by max_norm / total_norm, if that is below 1."""
    _scale_down(_grads_of(parameters), max_norm, total_norm)


def clip_grad_norm_(
    parameters: Tensor | Iterable[Tensor],
    max_norm: float,
    norm_type: float = 2.0,
    error_if_nonfinite: bool = False,
    foreach: bool | None = None,
) -> Tensor:
    """Scales the gradients so that their joint norm is at most `max_norm`. Gives the old norm."""
    grads = _grads_of(parameters)
    total = get_total_norm(grads, norm_type, error_if_nonfinite)
    _scale_down(grads, max_norm, total)
    return total


def clip_grad_value_(
    parameters: Tensor | Iterable[Tensor], clip_value: float, foreach: bool | None = None
) -> None:
    """Clamps each element of the gradients to within `clip_value` of zero."""
    with steppe.no_grad():
        for grad in _grads_of(parameters):
            grad.clamp_(-float(clip_value), float(clip_value))
