"""Modules that were pickled with all their hooks in one list. Such pickles name these classes."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from steppe.nn.modules.module import Module


class Hook(NamedTuple):
    function: Callable[..., Any]
    before: bool
    with_kwargs: bool
    always_call: bool = False


class RemovableHandle:
    _hook: Hook
    _hooks: list[Any]  # `adopt` leaves pairs of a hook and its new handle here

    def remove(self) -> None:
        """Removes the hook. A second call does nothing."""
        for hook, handle in self._hooks:
            if hook is self._hook:
                handle.remove()


def adopt(module: Module) -> None:
    """Moves the hooks to their tables, and drops the attributes that doubled for members."""
    state = vars(module)
    for name in (*module._parameters, *module._buffers, *module._modules):
        state.pop(name, None)
    hooks = state["_hooks"]
    if not isinstance(hooks, list) or not all(isinstance(hook, Hook) for hook in hooks):
        return
    state["_hooks"] = []
    for i, hook in enumerate(hooks):
        if hook.before:
            handle = module.register_forward_pre_hook(hook.function, with_kwargs=hook.with_kwargs)
        else:
            handle = module.register_forward_hook(
                hook.function, with_kwargs=hook.with_kwargs, always_call=hook.always_call
            )
        hooks[i] = hook, handle
