"""What steppe has under a dotted name that starts with `torch` or `steppe`."""

import functools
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
    resize_as_sparse_ row_indices smm sparse_resize_ sspaddmm
    storage_type to_dense to_mkldnn to_padded_tensor""".split(),
}


def _module(name: str) -> object:
    ours = counterpart("torch" + name.removeprefix("steppe"))
    return importlib.import_module(ours) if ours else MISSING


def _member(owner: object, owners_name: str, name: str) -> object:
    found = getattr(owner, name, MISSING)
    if found is not MISSING:
        return found
    if isinstance(owner, ModuleType):
        return _module(f"{owners_name}.{name}") if owners_name.startswith("steppe") else MISSING
    # A function may hide the module that it is named after.
    module = _module(owners_name)
    return getattr(module, name, MISSING) if isinstance(module, ModuleType) else MISSING


@functools.cache
def _follow(name: str) -> tuple[object, tuple[str, ...]]:
    """The object, or None if nothing can be told, and steppe's name for each step to it."""
    if name in ("torch", "steppe"):
        return steppe, ("steppe",)
    parent, _, last = name.rpartition(".")
    if not parent:
        return getattr(steppe.Tensor, last, MISSING) if last in _TENSOR_METHODS else None, (name,)
    owner, steps = _follow(parent)
    if owner is None or owner is MISSING:
        return owner, steps
    if parent == "torch.ops" and last not in ("aten", "torchvision"):  # the program may define it
        return None, steps
    owners_name = owner.__name__ if isinstance(owner, ModuleType) else steps[-1]
    steps = (*steps, f"{owners_name}.{last}")
    try:
        with warnings.catch_warnings(action="ignore"):
            return _member(owner, owners_name, last), steps
    except Exception:  # it exists, but needs a library or a device
        return None, steps


def look_up(name: str) -> object:
    """The object, MISSING, or None if nothing can be told."""
    return _follow(name)[0]


def raises(name: str) -> bool:
    """Whether the name is a placeholder that raises when it is used, or is a member of one."""
    return any(map(placeholders.raises, _follow(name)[1][1:]))


def advice(name: str) -> str:
    """What to use in place of a missing name, if steppe knows."""
    return absent.advice(_follow(name)[1][-1].rpartition(".")[2])


def public(module: str) -> list[str]:
    """The names that `from module import *` gives."""
    found = look_up(module)
    if found is MISSING:
        return []
    names = getattr(found, "__all__", dir(found))
    return [name for name in names if not name.startswith("_")]


def answer(function: str) -> bool | None:
    """What a probe such as `torch.xpu.is_available()` says on this machine."""
    probes = ("is_available", "is_built", "is_initialized", "is_scripting", "is_tracing")
    module, _, name = function.rpartition(".")
    changes = function.endswith(("cuda.is_initialized", "distributed.is_initialized"))
    if name not in probes or changes or raises(function):
        return None
    found = look_up(function)
    return bool(found()) if callable(found) and isinstance(look_up(module), ModuleType) else None
