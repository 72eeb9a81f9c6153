"""`permute_copy` and its kind: a view, copied into contiguous memory of its own."""

from collections.abc import Callable
from typing import Any

import steppe
from steppe import Tensor
from steppe._tensor.overriding import overridable


def _slice(
    input: Tensor, dim: int = 0, start: int | None = None, end: int | None = None, step: int = 1
) -> Tensor:
    return input.movedim(dim, 0)[start:end:step].movedim(0, dim)


def _copying(name: str, view: Callable[..., Any]) -> Callable[..., Any]:
    def copy(input: Tensor, *args: Any, **kwargs: Any) -> Any:
        views = view(input, *args, **kwargs)
        if isinstance(views, Tensor):
            return views.clone(memory_format=steppe.contiguous_format)
        return tuple(each.clone(memory_format=steppe.contiguous_format) for each in views)

    copy.__name__ = copy.__qualname__ = f"{name}_copy"
    copy.__doc__ = f"A contiguous copy of what `{name}` gives."
    return overridable(copy)


_METHODS = """as_strided detach diagonal expand narrow permute select split split_with_sizes squeeze
    t transpose unbind unfold unsqueeze view""".split()
_VIEWS: dict[str, Callable[..., Any]] = {
    **{name: getattr(Tensor, name) for name in _METHODS},
    "alias": lambda input: input,
    "slice": _slice,
    "view_as_complex": steppe.view_as_complex,
    "view_as_real": steppe.view_as_real,
}
FUNCTIONS = {f"{name}_copy": _copying(name, view) for name, view in _VIEWS.items()}
