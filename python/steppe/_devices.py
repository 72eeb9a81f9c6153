"""The default device. Each thread has its own."""

from __future__ import annotations

import threading
from typing import Any

from steppe import _C


class _Choices(threading.local):
    def __init__(self) -> None:
        #: What `set_default_device` chose, and then the device of each open `with` block.
        self.stack: list[_C.device | None] = [None]


_choices = _Choices()


def set_default_device(device: _C.device | str | int | None) -> None:
    """Sets where factories put a tensor if they are given no device. A `with` block comes first."""
    _choices.stack[0] = None if device is None else _C.device(device)
    _C._set_default_device(_choices.stack[-1])


def get_default_device() -> _C.device:
    """Where factories put a tensor if they are given no device."""
    device = _C._default_device()
    if device.type == "cuda" and device.index is None:
        return _C.device("cuda", _C._cuda.current_device())
    return device


def _enter(self: _C.device) -> _C.device:
    """Makes this the default device until the block ends."""
    _choices.stack.append(self)
    _C._set_default_device(self)
    return self


def _exit(self: _C.device, *exception: object) -> None:
    if len(_choices.stack) == 1:
        raise RuntimeError(f"device: no `with` block of {self} is open on this thread")
    _choices.stack.pop()
    _C._set_default_device(_choices.stack[-1])


def parse_to(
    *args: Any, memory_format: _C.memory_format | None = None, **kwargs: Any
) -> tuple[_C.device | None, _C.dtype | None, bool, _C.memory_format | None]:
    """The device, dtype, `non_blocking` and format that arguments of `Tensor.to` ask for."""

    def read(device: Any = None, dtype: Any = None, non_blocking: bool = False) -> Any:
        if dtype is not None and not isinstance(dtype, _C.dtype):
            raise TypeError(f"to: expected a dtype, but got {type(dtype).__name__}")
        return None if device is None else _C.device(device), dtype, non_blocking, memory_format

    if "tensor" in kwargs:
        args = (kwargs.pop("tensor"), *args)
    if args and isinstance(args[0], _C.Tensor):
        args = (args[0].device, args[0].dtype, *args[1:])
    elif args and isinstance(args[0], _C.dtype):
        args = (None, *args)
    return read(*args, **kwargs)  # type: ignore[no-any-return]


for _name, _method in ("__enter__", _enter), ("__exit__", _exit):
    setattr(_C.device, _name, _method)
vars(_C._nn)["_parse_to"] = parse_to  # where packages look for it
