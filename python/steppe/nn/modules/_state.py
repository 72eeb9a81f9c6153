"""State dicts: a module's members in one, and the walk that loads a tree."""

from __future__ import annotations

import warnings
import weakref
from collections import OrderedDict, defaultdict
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import steppe
from steppe import Tensor
from steppe._hooks import Hook
from steppe.nn.parameter import Parameter, is_lazy

if TYPE_CHECKING:
    from steppe.nn.modules.module import Module

_EXTRA_STATE_KEY_SUFFIX = "_extra_state"


class _IncompatibleKeys(NamedTuple):
    missing_keys: list[str]
    unexpected_keys: list[str]

    def __repr__(self) -> str:
        if not self.missing_keys and not self.unexpected_keys:
            return "<All keys matched successfully>"
        return (
            f"_IncompatibleKeys(missing_keys={self.missing_keys}, "
            f"unexpected_keys={self.unexpected_keys})"
        )


class _WrappedHook:
    """A hook that may take its module first. It holds the module weakly, which avoids a cycle."""

    def __init__(self, hook: Hook, module: Module | None = None) -> None:
        self.__setstate__({"hook": hook, "module": module})

    def __call__(self, *args: Any) -> Any:
        return self.hook(self.module(), *args) if self.with_module else self.hook(*args)

    def __getstate__(self) -> dict[str, Any]:
        return {"hook": self.hook, "module": self.module() if self.with_module else None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.hook: Hook = state["hook"]
        self.with_module = state.get("module") is not None
        if self.with_module:
            self.module = weakref.ref(state["module"])


def call_in_place(hook: Hook, *args: Any) -> None:
    """Calls a hook whose result would be lost."""
    if hook(*args) is not None:
        raise RuntimeError(f"{hook!r} must change its arguments in place, and return None")


def saved_members(module: Module) -> dict[str, Tensor]:
    unsaved = module._non_persistent_buffers_set
    buffers = (item for item in module._buffers.items() if item[0] not in unsaved)
    members = (*module._parameters.items(), *buffers)
    return {name: member for name, member in members if member is not None}


def load_member(module: Module, name: str, key: str, value: Any, assign: bool) -> list[str]:
    """Gives what is wrong, if the value does not fit."""
    member: Any = (module._parameters if name in module._parameters else module._buffers)[name]
    if not isinstance(value, Tensor):
        return [f"expected a tensor for {key}, but got {type(value).__name__}."]
    if is_lazy(value):
        return [] if is_lazy(member) else [f"{key} is uninitialized in the state_dict."]
    if is_lazy(member):
        member.materialize(value.shape)
    if member.dim() == 0 and value.shape == (1,):  # PyTorch had no 0-d tensors before 0.4
        value = value[0]
    if value.shape != member.shape:
        return [
            f"size mismatch for {key}: the model has shape {tuple(member.shape)}, "
            f"but the state_dict has {tuple(value.shape)}."
        ]
    with steppe.no_grad():
        if not assign:
            if member.is_meta and not value.is_meta:
                warnings.warn(
                    f"load_state_dict: {key} is on the meta device, so copying to it is a no-op. "
                    "Pass assign=True to take the tensor itself.",
                    stacklevel=2,
                )
            member.copy_(value)
        elif not isinstance(member, Parameter):
            setattr(module, name, value)
        elif isinstance(value, Parameter):
            setattr(module, name, value.requires_grad_(member.requires_grad))
        else:
            setattr(module, name, Parameter(value, member.requires_grad))
    return []


def _by_child(module: Module, state: Mapping[str, Any], prefix: str) -> dict[str, dict[str, Any]]:
    """The entries under each child's name, in one pass."""
    parts: defaultdict[str, dict[str, Any]] = defaultdict(dict)
    for key, value in state.items() if module._modules else ():
        name, dot, _ = key[len(prefix) :].partition(".")
        if dot and key.startswith(prefix):
            parts[name][key] = value
    return parts


def _load(
    module: Module,
    state: dict[str, Any],
    prefix: str,
    metadata: Mapping[str, Any],
    assign: bool,
    keys: _IncompatibleKeys,
    errors: list[str],
) -> None:
    local_metadata = dict(metadata.get(prefix[:-1], ()))
    local_metadata.pop("assign_to_params_buffers", None)  # PyTorch leaves it in what it loaded
    if assign:
        local_metadata["assign_to_params_buffers"] = True
    module._load_from_state_dict(state, prefix, local_metadata, True, *keys, errors)
    parts = _by_child(module, state, prefix)
    for name, child in module._modules.items():
        if child is not None:
            part = parts[name.partition(".")[0]]
            _load(child, part, f"{prefix}{name}.", metadata, assign, keys, errors)
    for hook in tuple(module._load_state_dict_post_hooks.values()):
        call_in_place(hook, module, keys)


def load_tree(
    root: Module, state_dict: Mapping[str, Any], strict: bool, assign: bool
) -> _IncompatibleKeys:
    if not isinstance(state_dict, Mapping):
        raise TypeError(f"load_state_dict: expected a dict, but got {type(state_dict).__name__}")
    keys = _IncompatibleKeys([], [])
    errors: list[str] = []
    # Hooks and overrides may change this copy.
    state: Any = OrderedDict((str(key), value) for key, value in state_dict.items())
    if (metadata := getattr(state_dict, "_metadata", None)) is not None:
        state._metadata = metadata
    _load(root, state, "", metadata or {}, assign, keys, errors)
    faults = [
        f"{kind} key(s) in state_dict: " + ", ".join(f'"{key}"' for key in listed) + "."
        for kind, listed in zip(("Missing", "Unexpected"), keys)
        if strict and listed
    ]
    if faults or errors:
        heading = f"Error(s) in loading state_dict for {root._get_name()}:"
        raise RuntimeError("\n\t".join([heading, *faults, *errors]))
    return keys
