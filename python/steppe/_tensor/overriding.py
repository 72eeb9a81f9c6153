"""The Python side of `__torch_function__`. The bindings find the overrides and call them."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from typing import Any, TypeVar, cast

from steppe import _C
from steppe._C import Tensor

_Function = TypeVar("_Function", bound=Callable[..., Any])

#: These give a tensor that is kept elsewhere, so a view of it would not do.
NOWRAP = frozenset({vars(Tensor)["grad"].__get__})


def handle_torch_function(
    public_api: Callable[..., Any], relevant_args: Iterable[Any], *args: Any, **kwargs: Any
) -> Any:
    """Hands the call `public_api(*args, **kwargs)` to a mode, or to one of `relevant_args`."""
    return _C._handle_torch_function(public_api, tuple(relevant_args), args, kwargs)


def overridable(
    function: _Function, choose: Callable[..., Iterable[Any]] | None = None
) -> _Function:
    """Lets an override take over a whole call. `choose` picks the arguments that may."""

    @functools.wraps(function)
    def public(*args: Any, **kwargs: Any) -> Any:
        relevant = tuple(choose(*args, **kwargs)) if choose else (*args, *kwargs.values())
        if _C._has_torch_function(relevant):
            return _C._handle_torch_function(public, relevant, args, kwargs)
        return function(*args, **kwargs)

    return cast(_Function, public)


def _as_class(result: Any, cls: type) -> Any:
    if isinstance(result, Tensor):
        return result if isinstance(result, cls) else result.as_subclass(cls)
    if isinstance(result, tuple | list):
        items = [_as_class(item, cls) for item in result]
        return getattr(result, "_make", type(result))(items)
    return result


def _is_pytorchs(func: Any) -> bool:
    module = getattr(getattr(func, "__objclass__", func), "__module__", None) or ""
    return module.partition(".")[0] == "torch"


def keep_subclass(
    cls: type,
    func: Callable[..., Any],
    types: Iterable[type],
    args: Iterable[Any] = (),
    kwargs: dict[str, Any] | None = None,
) -> Any:
    """Runs `func`, and makes the tensors that it gives instances of this class."""
    # PyTorch asks here too when it is given one of our tensors, and would ask again for ever.
    if not all(issubclass(cls, each) for each in types) or _is_pytorchs(func):
        return NotImplemented
    with _C.DisableTorchFunctionSubclass():
        result = func(*args, **(kwargs or {}))
    return result if cls is Tensor or func in NOWRAP else _as_class(result, cls)
