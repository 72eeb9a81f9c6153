"""Context managers and decorators that set whether ops on this thread are recorded."""

from __future__ import annotations

import functools
from collections.abc import Callable, Generator
from types import FunctionType
from typing import Any, Self, TypeVar, cast, overload

from steppe._C import _swap_grad_mode

_F = TypeVar("_F", bound=Callable[..., Any])


_GENERATOR_FLAG = 0x20


def _is_generator(function: Callable[..., Any]) -> bool:
    if isinstance(function, FunctionType):  # spares `import steppe` the slow import below
        return bool(function.__code__.co_flags & _GENERATOR_FLAG)
    import inspect

    return inspect.isgeneratorfunction(function)


def _call_in_mode(enabled: bool, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    previous = _swap_grad_mode(enabled)
    try:
        return function(*args, **kwargs)
    finally:
        _swap_grad_mode(previous)


def _decorate(function: _F, enabled: bool) -> _F:
    def call(*args: Any, **kwargs: Any) -> Any:
        return _call_in_mode(enabled, function, *args, **kwargs)

    # The mode holds while a generator's body runs, and not between its steps.
    def generate(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        steps = function(*args, **kwargs)
        resume, sent = steps.send, None
        while True:
            try:
                item = _call_in_mode(enabled, resume, sent)
            except StopIteration as end:
                return end.value
            try:
                resume, sent = steps.send, (yield item)
            except BaseException as error:
                resume, sent = steps.throw, error

    wrapper = generate if _is_generator(function) else call
    return cast(_F, functools.wraps(function)(wrapper))


class _GradMode:
    _enabled: bool
    _previous: tuple[bool, ...] = ()

    def __enter__(self) -> None:
        self._previous += (_swap_grad_mode(self._enabled),)

    def __exit__(self, *exception: object) -> None:
        _swap_grad_mode(self._previous[-1])
        self._previous = self._previous[:-1]

    def __call__(self, function: _F) -> _F:
        return _decorate(function, self._enabled)


class _FixedGradMode(_GradMode):
    @overload
    def __new__(cls) -> Self: ...
    @overload
    def __new__(cls, function: _F) -> _F: ...  # type: ignore[misc]
    def __new__(cls, function: Callable[..., Any] | None = None) -> Any:
        """As a decorator, it works with or without parentheses."""
        return object.__new__(cls) if function is None else _decorate(function, cls._enabled)


class no_grad(_FixedGradMode):
    """Stops recording ops, in a `with` block or a decorated function."""

    _enabled = False


class enable_grad(_FixedGradMode):
    """Records ops, in a `with` block or a decorated function."""

    _enabled = True


class inference_mode(_GradMode):
    """The same as `no_grad`, which leaves nothing more to save. With False it records ops."""

    def __new__(cls, mode: Any = True) -> Any:
        return _decorate(mode, False) if callable(mode) else object.__new__(cls)

    def __init__(self, mode: bool = True) -> None:
        self._enabled = not mode


class set_grad_enabled(_GradMode):
    """Sets the mode at once. A `with` block or a decorated function restores it afterwards."""

    def __init__(self, mode: bool) -> None:
        self._enabled = mode
        self._before = _swap_grad_mode(mode)

    def __enter__(self) -> None:
        _swap_grad_mode(self._enabled)
        self._previous += (self._before,)

    def __call__(self, function: _F) -> _F:
        _swap_grad_mode(self._before)
        return super().__call__(function)
