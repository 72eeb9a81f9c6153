"""Small top-level functions of PyTorch that only spell something else in another way."""

from importlib import import_module
from types import ModuleType
from typing import Any

import steppe
from steppe import _C, Tensor
from steppe._compat.tensor_types import TensorType, named_type
from steppe._tensor.description import get_device
from steppe.nn import functional as F

__all__ = [
    "_shape_as_tensor",
    "_softmax_backward_data",
    "adaptive_avg_pool1d",
    "avg_pool1d",
    "batch_norm",
    "celu",
    "clamp_max_",
    "clamp_min_",
    "detach_",
    "embedding",
    "fill_",
    "get_device",
    "get_device_module",
    "group_norm",
    "layer_norm",
    "legacy_contiguous_format",
    "max_pool1d",
    "max_pool2d",
    "max_pool3d",
    "rms_norm",
    "set_default_tensor_type",
    "sym_float",
    "sym_int",
    "sym_ite",
    "sym_max",
    "sym_min",
    "sym_not",
    "sym_sum",
    "threshold",
    "typename",
]

adaptive_avg_pool1d, avg_pool1d = F.adaptive_avg_pool1d, F.avg_pool1d
max_pool1d, max_pool2d, max_pool3d = F.max_pool1d, F.max_pool2d, F.max_pool3d
celu, rms_norm, threshold = F.celu, F.rms_norm, F.threshold
clamp_max_, clamp_min_ = Tensor.clamp_max_, Tensor.clamp_min_
detach_, fill_ = Tensor.detach_, Tensor.fill_
legacy_contiguous_format = _C.contiguous_format

# Sizes are always plain numbers.
sym_float, sym_int, sym_sum = float, int, sum


def sym_max(a: Any, b: Any) -> Any:
    """The larger number, which is a float if either is."""
    return type(a + b)(max(a, b))


def sym_min(a: Any, b: Any) -> Any:
    """The smaller number, which is a float if either is."""
    return type(a + b)(min(a, b))


def sym_not(a: Any) -> bool:
    """`not a`."""
    return not a


def sym_ite(b: Any, t: Any, f: Any) -> Any:
    """`t if b else f`."""
    return t if b else f


def layer_norm(
    input: Tensor,
    normalized_shape: Any,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
    cudnn_enable: bool = True,
) -> Tensor:
    """`nn.functional.layer_norm`."""
    return F.layer_norm(input, normalized_shape, weight, bias, eps)


def group_norm(
    input: Tensor,
    num_groups: int,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
    cudnn_enabled: bool = True,
) -> Tensor:
    """`nn.functional.group_norm`."""
    return F.group_norm(input, num_groups, weight, bias, eps)


def batch_norm(
    input: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    training: bool,
    momentum: float,
    eps: float,
    cudnn_enabled: bool,
) -> Tensor:
    """`nn.functional.batch_norm`, with the weight and bias before the statistics."""
    return F.batch_norm(input, running_mean, running_var, weight, bias, training, momentum, eps)


def embedding(
    weight: Tensor,
    indices: Tensor,
    padding_idx: int = -1,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Tensor:
    """`nn.functional.embedding`, with the weight first. A negative `padding_idx` means none."""
    padding = padding_idx if padding_idx >= 0 else None
    return F.embedding(
        indices, weight, padding, scale_grad_by_freq=scale_grad_by_freq, sparse=sparse
    )


def get_device_module(device: Any = None) -> ModuleType:
    """The module of a device's type, such as `steppe.cuda`. By default it is the accelerator's."""
    if device is None:
        device = "cuda" if steppe.cuda.is_available() else "cpu"
    name = str(device).partition(":")[0]
    if name not in ("cpu", "cuda", "mps", "mtia", "xpu"):
        raise RuntimeError(f"get_device_module: there is no module for the device {device!r}")
    return import_module(f"steppe.{name}")


def set_default_tensor_type(t: TensorType | str, /) -> None:
    """Sets the default dtype and device to those of a type such as `DoubleTensor`, or its name."""
    kind = named_type("set_default_tensor_type", t) if isinstance(t, str) else t
    if not isinstance(kind, TensorType):
        raise TypeError(f"set_default_tensor_type: expected a tensor type, but got {t!r}")
    steppe.set_default_dtype(kind.dtype)
    steppe.set_default_device("cuda" if kind.is_cuda else None)


def typename(obj: Any, /) -> str:
    """A tensor's `type()`, the full name of a class or function, or that of an object's class."""
    if isinstance(obj, Tensor):
        name: str = obj.type()
        return name
    named = obj if hasattr(obj, "__qualname__") else type(obj)
    return f"{named.__module__}.{named.__qualname__}".removeprefix("builtins.")


def _shape_as_tensor(input: Tensor) -> Tensor:
    return steppe.tensor(input.shape, dtype=steppe.int64)


def _softmax_backward_data(
    grad_output: Tensor, output: Tensor, dim: int, input_dtype: steppe.dtype
) -> Tensor:
    return (output * (grad_output - (grad_output * output).sum(dim, keepdim=True))).to(input_dtype)
