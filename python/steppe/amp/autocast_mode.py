"""Turns autocast on and off. Its rules are in C++."""

import functools
import warnings
from collections.abc import Callable
from typing import Any, Self, TypeVar, cast

import steppe
from steppe import _C, Tensor
from steppe._nests import map_leaves

_F = TypeVar("_F", bound=Callable[..., Any])
_DEVICE_TYPES = ("cpu", "cuda")


def is_autocast_available(device_type: str) -> bool:
    """Whether autocast has rules for such a device."""
    return device_type in _DEVICE_TYPES


def _checked_device_type(op: str, device_type: str) -> str:
    if not isinstance(device_type, str):
        raise ValueError(f"{op}: expected a string as device_type, but got {device_type!r}")
    return steppe.device(device_type).type


class autocast:
    """Runs products and convolutions in half precision, in a `with` block or a decorated function.

    `dtype` is by default the one in force, at first bfloat16 on the CPU and float16 on CUDA. Casts
    are never cached, whatever `cache_enabled` says.
    """

    def __init__(
        self,
        device_type: str,
        dtype: steppe.dtype | None = None,
        enabled: bool = True,
        cache_enabled: bool | None = None,
    ) -> None:
        self.device = _checked_device_type("autocast", device_type)
        self.fast_dtype = steppe.get_autocast_dtype(self.device) if dtype is None else dtype
        if not isinstance(self.fast_dtype, steppe.dtype):
            raise TypeError(f"autocast: expected a dtype, but got {dtype!r}")
        obstacle = None
        if enabled and self.fast_dtype not in (steppe.bfloat16, steppe.float16):
            obstacle = f"it takes bfloat16 or float16, but got {self.fast_dtype}"
        elif enabled and self.device == "cuda" and not steppe.cuda.is_available():
            obstacle = "CUDA is not available"
        if obstacle:
            warnings.warn(f"autocast is disabled, because {obstacle}", stacklevel=2)
        self._enabled = bool(enabled) and not obstacle

    def __enter__(self) -> Self:
        _C._enter_autocast(self.device, self.fast_dtype, self._enabled)
        return self

    def __exit__(self, *exception: object) -> None:
        _C._exit_autocast()

    def __call__(self, function: _F) -> _F:
        if not callable(function):
            raise TypeError(f"autocast: expected a function, but got {type(function).__name__}")

        @functools.wraps(function)
        def in_autocast(*args: Any, **kwargs: Any) -> Any:
            with self:
                return function(*args, **kwargs)

        return cast(_F, in_autocast)


def _current(device_type: str) -> autocast:
    """A context that brings back the settings that hold now."""
    context = autocast(device_type, enabled=False)
    context._enabled = steppe.is_autocast_enabled(device_type)
    return context


def custom_fwd(
    fwd: Callable[..., Any] | None = None,
    *,
    device_type: str,
    cast_inputs: steppe.dtype | None = None,
) -> Any:
    """Decorates the `forward` of a Function, so that `custom_bwd` can repeat its autocast settings.

    With `cast_inputs`, a call under autocast gets its floating tensors in that dtype, and runs with
    autocast off.
    """
    device_type = _checked_device_type("custom_fwd", device_type)
    if fwd is None:
        return functools.partial(custom_fwd, device_type=device_type, cast_inputs=cast_inputs)

    def convert(value: Any) -> Any:
        if not isinstance(value, Tensor) or value.device.type != device_type:
            return value
        is_narrow = value.is_floating_point() and value.dtype != steppe.float64
        return value.to(cast_inputs) if is_narrow else value

    @functools.wraps(fwd)
    def forward(ctx: Any, *args: Any, **kwargs: Any) -> Any:
        if cast_inputs is not None and steppe.is_autocast_enabled(device_type):
            args, kwargs = map_leaves(convert, (args, kwargs))
            ctx._autocast = autocast(device_type, enabled=False)
        else:
            ctx._autocast = _current(device_type)
        with ctx._autocast:
            return fwd(ctx, *args, **kwargs)

    return forward


def custom_bwd(bwd: Callable[..., Any] | None = None, *, device_type: str) -> Any:
    """Decorates the `backward` of a Function, to run with the autocast settings of `forward`."""
    device_type = _checked_device_type("custom_bwd", device_type)
    if bwd is None:
        return functools.partial(custom_bwd, device_type=device_type)

    @functools.wraps(bwd)
    def backward(ctx: Any, *gradients: Any) -> Any:
        if not hasattr(ctx, "_autocast"):
            raise RuntimeError("custom_bwd: expected the forward to be decorated with custom_fwd")
        with ctx._autocast:
            return bwd(ctx, *gradients)

    return backward
