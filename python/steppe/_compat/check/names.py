"""What steppe has under a dotted name that starts with `torch` or `steppe`."""

import importlib
import warnings
from types import ModuleType

import steppe
from steppe._compat import absent, placeholders
from steppe._compat.redirect import counterpart

MISSING = object()

# Methods of PyTorch's tensors that are told by name alone, since few other objects have them.
_TENSOR_METHODS = {
    *absent.METHODS,
    *"""as_strided_ ccol_indices chalf col_indices crow_indices dense_dim dim_order is_set_to map2_
    map_ module_load q_per_channel_axis q_per_channel_scales q_per_channel_zero_points record_stream
    register_post_accumulate_grad_hook resize_as_sparse_ row_indices smm sparse_resize_ sspaddmm
    storage_type to_dense to_mkldnn to_padded_tensor""".split(),
}


def _member(owner: object, name: str) -> object:
    try:
        return getattr(owner, name)
    except AttributeError:
        if not isinstance(owner, ModuleType) or not owner.__name__.startswith("steppe"):
            return MISSING
    module = counterpart(f"torch{owner.__name__.removeprefix('steppe')}.{name}")
    return importlib.import_module(module) if module else MISSING


def _follow(name: str) -> tuple[object, list[str]]:
    """The object, and steppe's name for each step of the way to it."""
    root, *parts = name.split(".")
    if not root:
        return _member(steppe.Tensor, parts[0]) if parts[0] in _TENSOR_METHODS else None, []
    found: object = steppe
    steps = ["steppe"]
    for part in parts:
        step = f"{found.__name__ if isinstance(found, ModuleType) else steps[-1]}.{part}"
        # A function may hide the module that it is named after.
        module = counterpart("torch" + steps[-1].removeprefix("steppe")) if steps[1:] else None
        steps.append(step)
        try:
            with warnings.catch_warnings(action="ignore"):
                owner, found = found, _member(found, part)
                if found is MISSING and module and not isinstance(owner, ModuleType):
                    found = _member(importlib.import_module(module), part)
        except Exception:  # it exists, but needs a library or a device
            return None, steps
        if found is MISSING:
            break
    return found, steps


def look_up(name: str) -> object:
    """The object, or MISSING."""
    return _follow(name)[0]


def raises(name: str) -> bool:
    """Whether the name is a placeholder that raises when it is used, or is a member of one."""
    return any(map(placeholders.raises, _follow(name)[1][1:]))


def advice(name: str) -> str:
    """What to use in place of a missing name, if steppe knows."""
    return absent.advice((_follow(name)[1] or [name])[-1].rpartition(".")[2])


def public(module: str) -> list[str]:
    """The names that `from module import *` gives."""
    found = look_up(module)
    if found is MISSING:
        return []
    names = getattr(found, "__all__", [*dir(found), *(steppe._LAZY if found is steppe else ())])
    return [name for name in names if not name.startswith("_")]


def answer(function: str) -> bool | None:
    """What a probe such as `torch.xpu.is_available()` says on this machine."""
    probes = ("is_available", "is_built", "is_initialized", "is_scripting", "is_tracing")
    found = look_up(function)
    # `cuda.is_initialized` changes as the program runs.
    is_fixed = function.endswith(probes) and not function.endswith("cuda.is_initialized")
    return bool(found()) if is_fixed and callable(found) and not raises(function) else None
