"""What code can ask of `steppe.compile`, and tell it."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

from steppe._compat import placeholders as _placeholders
from steppe._compile import BACKENDS, compile
from steppe._compile.guards.watcher import current_watcher
from steppe.nn import Module

__all__ = [
    "allow_in_graph",
    "assume_constant_result",
    "compile",
    "disable",
    "is_compiling",
    "is_dynamo_compiling",
    "is_exporting",
    "list_backends",
    "reset",
]

_T = TypeVar("_T")


def is_compiling() -> bool:
    """Whether this call is being recorded, so that reading a tensor's values would spoil a plan."""
    watcher = current_watcher()
    return watcher is not None and not watcher.refusal


is_dynamo_compiling = is_compiling


def is_exporting() -> bool:
    """Always False."""
    return False


def _keep_eager(name: str) -> None:
    if watcher := current_watcher():
        watcher.refusal = f"it calls {name}, which compiler.disable marks"


class _Disabled(Module):
    def __init__(self, module: Module) -> None:
        super().__init__()
        self._orig_mod = module

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        _keep_eager(type(self._orig_mod).__name__)
        return self._orig_mod(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        module = super().__getattr__("_orig_mod")
        return module if name == "_orig_mod" else getattr(module, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in ("_orig_mod", "forward", "training") or not hasattr(self, "_orig_mod"):
            super().__setattr__(name, value)
        else:
            setattr(self._orig_mod, name, value)


def disable(fn: Any = None, recursive: bool = True, *, reason: str | None = None) -> Any:
    """Marks a function whose Python must run in each call, so a compiled caller runs eagerly."""
    if fn is None:
        return disable
    if isinstance(fn, Module):
        return _Disabled(fn)
    if isinstance(fn, type):
        kind: Any = fn
        if any("__call__" in vars(base) for base in fn.__mro__):
            kind.__call__ = disable(kind.__call__)
        return fn
    if not callable(fn):
        raise TypeError(f"compiler.disable: expected a function, but got {type(fn).__name__}")
    function: Callable[..., Any] = fn
    name = getattr(fn, "__qualname__", type(fn).__name__)

    @functools.wraps(fn)
    def disabled(*args: Any, **kwargs: Any) -> Any:
        _keep_eager(name)
        return function(*args, **kwargs)

    return disabled


def allow_in_graph(fn: _T) -> _T:
    """Gives the function back, since any function can be recorded."""
    return fn


def assume_constant_result(fn: _T) -> _T:
    """Gives the function back. What it reads is still guarded."""
    return fn


def reset() -> None:
    """There is nothing shared to clear, because each compiled function holds its own plans."""


def list_backends(exclude_tags: object = ()) -> list[str]:
    """The names that `compile` takes as `backend`. They all mean steppe's compiler."""
    return list(BACKENDS)


_placeholders.extend(__name__)
