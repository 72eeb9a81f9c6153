"""A module's tables, and the hooks that see each new member of any module."""

from __future__ import annotations

from collections import OrderedDict
from typing import TYPE_CHECKING, Any

from steppe._hooks import Hook, Hooks, RemovableHandle, add_hook
from steppe.nn.modules import _registry

if TYPE_CHECKING:
    from steppe.nn.modules.module import Module

TABLES = ("_parameters", "_buffers", "_modules")
_HOOK_TABLES = (
    "_backward_pre_hooks",
    "_backward_hooks",
    "_forward_hooks",
    "_forward_hooks_with_kwargs",
    "_forward_hooks_always_called",
    "_forward_pre_hooks",
    "_forward_pre_hooks_with_kwargs",
    "_state_dict_hooks",
    "_state_dict_pre_hooks",
    "_load_state_dict_pre_hooks",
    "_load_state_dict_post_hooks",
)
#: What a module that an older version pickled may lack.
LATER_TABLES = frozenset({*_HOOK_TABLES, "_non_persistent_buffers_set", "_is_full_backward_hook"})

_global_parameter_registration_hooks: Hooks = OrderedDict()
_global_buffer_registration_hooks: Hooks = OrderedDict()
_global_module_registration_hooks: Hooks = OrderedDict()
_global_registration_hooks = {
    "_parameters": _global_parameter_registration_hooks,
    "_buffers": _global_buffer_registration_hooks,
    "_modules": _global_module_registration_hooks,
}


def register_module_parameter_registration_hook(hook: Hook) -> RemovableHandle:
    """Calls `hook(module, name, parameter)` for each one registered. It may return another."""
    return add_hook(_global_parameter_registration_hooks, hook)


def register_module_buffer_registration_hook(hook: Hook) -> RemovableHandle:
    """Calls `hook(module, name, buffer)` for each one registered. It may return another."""
    return add_hook(_global_buffer_registration_hooks, hook)


def register_module_module_registration_hook(hook: Hook) -> RemovableHandle:
    """Calls `hook(module, name, child)` for each one registered. It may return another."""
    return add_hook(_global_module_registration_hooks, hook)


def initial_state() -> dict[str, Any]:
    return {
        "training": True,
        "_parameters": {},
        "_buffers": {},
        "_non_persistent_buffers_set": set(),
        "_is_full_backward_hook": None,
        **{name: OrderedDict() for name in _HOOK_TABLES},
        "_modules": {},
    }


def complete(module: Module) -> None:
    """Adds what a pickle from an older version lacks."""
    state = vars(module)
    if state.keys() >= LATER_TABLES:
        return
    has_one_hook_list = "_hooks" in state and "_forward_hooks" not in state
    for name, value in initial_state().items():
        state.setdefault(name, value)
    if has_one_hook_list:
        _registry.adopt(module)


def table_of(module: Module, kind: str) -> dict[str, Any]:
    table: dict[str, Any] | None = vars(module).get(kind)
    if table is None:
        raise AttributeError(f"cannot assign {kind[1:]} before Module.__init__() call")
    return table


def claim(module: Module, kind: str, name: str) -> None:
    """Frees a name that anything but a member of this kind holds."""
    table_of(module, kind)
    state = vars(module)
    state.pop(name, None)
    for other in TABLES:
        if other != kind and name in state[other]:
            del state[other][name]
    module._non_persistent_buffers_set.discard(name)


def check_name(module: Module, kind: str, name: str) -> None:
    table = table_of(module, kind)
    if not isinstance(name, str):
        raise TypeError(f"expected a string as a member's name, but got {type(name).__name__}")
    if not name or "." in name:
        raise KeyError(f"a member's name must not be empty or contain a dot, but got {name!r}")
    if name not in table and hasattr(module, name):
        raise KeyError(f"attribute {name!r} already exists")


def store(module: Module, kind: str, name: str, value: Any, expected: type) -> None:
    if value is not None and not isinstance(value, expected):
        raise TypeError(
            f"cannot assign a {type(value).__name__} as {kind[1:-1]} {name!r}: "
            f"expected a {expected.__name__} or None"
        )
    if value is not None or kind != "_parameters":
        for hook in tuple(_global_registration_hooks[kind].values()):
            if (changed := hook(module, name, value)) is not None:
                value = changed
    vars(module)[kind][name] = value


def find(module: Module, name: str, kind: str, expected: type) -> Any:
    """Goes by the attribute, which a wrapper may pass on to what it wraps.

    The caller spells out the table's name, and so `compile` guards all of that table.
    """
    member = getattr(module, name, None)
    if not isinstance(member, expected):
        raise AttributeError(f"{module._get_name()} has no {kind[1:-1]} {name!r}")
    return member
