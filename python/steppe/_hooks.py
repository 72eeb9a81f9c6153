"""Tables of hooks, as modules and optimizers keep them: ordered dicts keyed by a handle's id."""

from __future__ import annotations

import weakref
from collections import OrderedDict
from collections.abc import Callable
from typing import Any, ClassVar, Self, TypeAlias

Hook: TypeAlias = Callable[..., Any]
Hooks: TypeAlias = OrderedDict[int, Hook]
#: The ids of the hooks that have an option.
Marks: TypeAlias = OrderedDict[int, bool]


class RemovableHandle:
    """Removes a hook, by `remove()` or at the end of a `with` block.

    `id` is the hook's key in `hooks_dict`, and in each `extra_dict`.
    """

    next_id: ClassVar[int] = 0

    def __init__(self, hooks_dict: Any, *, extra_dict: Any = None) -> None:
        extras = [extra_dict] if isinstance(extra_dict, dict) else extra_dict or ()
        key = RemovableHandle.next_id
        while key in hooks_dict:  # a loaded table has another process's ids
            key += 1
        self.__setstate__((hooks_dict, key, extras))

    def remove(self) -> None:
        """Removes the hook. A second call does nothing."""
        for reference in (self.hooks_dict_ref, *self.extra_dict_ref):
            if (table := reference()) is not None:
                table.pop(self.id, None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.remove()

    def __getstate__(self) -> tuple[Any, ...]:
        return self.hooks_dict_ref(), self.id, tuple(extra() for extra in self.extra_dict_ref)

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        hooks, key = state[:2]
        extras = state[2] if len(state) > 2 else ()  # which an older PyTorch lacks
        self.id: int = key
        self.hooks_dict_ref: weakref.ref[Any] = weakref.ref(
            OrderedDict() if hooks is None else hooks
        )
        self.extra_dict_ref = tuple(weakref.ref(each) for each in extras or () if each is not None)
        RemovableHandle.next_id = max(RemovableHandle.next_id, key + 1)


def add_hook(
    hooks: Hooks, hook: Hook, prepend: bool = False, *options: tuple[Marks, bool]
) -> RemovableHandle:
    """Each of `options` is a table of marks, and whether this hook goes in it."""
    if not callable(hook):
        raise TypeError(f"expected a function as a hook, but got {type(hook).__name__}")
    handle = RemovableHandle(hooks, extra_dict=[marks for marks, _ in options])
    hooks[handle.id] = hook
    for marks, is_on in options:
        if is_on:
            marks[handle.id] = True
    if prepend:
        hooks.move_to_end(handle.id, last=False)
    return handle
