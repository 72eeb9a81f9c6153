"""What the names in a file stand for. A file may call these with any arguments."""

from __future__ import annotations

import _compat_pickle
import inspect
from collections import Counter, OrderedDict
from collections.abc import Callable
from typing import Any

import steppe
from steppe import _C, Tensor, nn
from steppe.serialization._storages import TYPE_NAMES, UNTYPED, StorageType
from steppe.storage import TypedStorage


def modern(module: str, name: str) -> tuple[str, str]:
    """Protocol 2 spells names as Python 2 did."""
    renamed = _compat_pickle.NAME_MAPPING.get((module, name))
    return renamed or (_compat_pickle.IMPORT_MAPPING.get(module, module), name)


def set_state(target: Any, state: Any) -> Any:
    """Restores an object's attributes, by pickle's rules."""
    if is_old_tensor_state(target, state):
        return _set_old_tensor_state(target, state)
    if isinstance(target, nn.Module) and isinstance(state, dict):
        state = _our_defaults(type(target), state) | state
    if hasattr(type(target), "__setstate__"):
        target.__setstate__(state)
        return target
    members, slots = state if isinstance(state, tuple) else (state, None)
    if not all(part is None or isinstance(part, dict) for part in (members, slots)):
        raise TypeError(f"the state of a {type(target).__name__} is malformed")
    if members:
        vars(target).update(members)
    for name, value in (slots or {}).items():
        setattr(target, name, value)
    if any(base.__module__.startswith("steppe.distributions.") for base in type(target).__mro__):
        from steppe.serialization import _pytorch_distributions

        _pytorch_distributions.complete(target)
    return target


def is_old_tensor_state(target: Any, state: Any) -> bool:
    """Whether this is how PyTorch described a tensor before its version 0.4."""
    return (
        isinstance(target, Tensor)
        and not hasattr(type(target), "__setstate__")
        and type(state) is tuple
        and len(state) in (3, 4, 5)
    )


def _set_old_tensor_state(target: Tensor, state: tuple[Any, ...]) -> Tensor:
    """A tensor has (storage, offset, sizes, strides). A variable has (requires_grad, volatile,
    hooks), or earlier (data, grad, hooks, requires_grad, volatile)."""
    if len(state) == 4:
        target.data = _tensor(*state)
        return target
    if len(state) == 5:
        target.requires_grad_(False).data = state[0]
    return target.requires_grad_(state[3 if len(state) == 5 else 0] is True)


def _our_defaults(cls: type, state: dict[str, Any]) -> dict[str, Any]:
    """Some of our layers have options that PyTorch's lack, such as LPPool2d's padding."""
    ours = next(base for base in cls.__mro__ if base.__module__.startswith("steppe."))
    tables = (state.get(name, ()) for name in ("_parameters", "_buffers", "_modules"))
    members = {"device", "dtype"}.union(*tables)
    return {
        name: option.default
        for name, option in inspect.signature(ours).parameters.items()
        if option.default is not option.empty and name not in members and not hasattr(cls, name)
    }


def _tensor(
    storage: Any,
    offset: Any,
    sizes: Any,
    strides: Any,
    requires_grad: Any = False,
    hooks: Any = None,
    flags: Any = None,
    *,
    dtype: Any = None,
) -> Tensor:
    if not isinstance(storage, TypedStorage):
        raise TypeError("a tensor's description is malformed")
    if not all(type(number) is int for number in (offset, *_listed(sizes), *_listed(strides))):
        raise TypeError("a tensor's shape, strides and offset must be integers")
    whole = storage.untyped()._storage_elements(dtype or storage.dtype)
    for flag, resolve in (("neg", steppe.neg), ("conj", steppe.conj)):  # PyTorch puts these off
        if flags and flags.get(flag):
            whole = resolve(whole)
    tensor = _C._view_storage(whole, whole.dtype, sizes, strides, offset)
    return tensor.requires_grad_(requires_grad is True)


def _tensor_with_dtype(*args: Any) -> Tensor:
    if args[6] is steppe.bool:
        raise TypeError("a bool tensor needs a bool storage")
    return _tensor(*args[:6], *args[7:], dtype=args[6])


def _meta_tensor(dtype: Any, sizes: Any, strides: Any, requires_grad: Any) -> Tensor:
    tensor = steppe.empty_strided(_listed(sizes), _listed(strides), dtype=dtype, device="meta")
    return tensor.requires_grad_(requires_grad is True)


def _parameter(data: Any, requires_grad: Any, hooks: Any, state: Any = None) -> Any:
    return set_state(nn.Parameter(data, requires_grad is True), state)


def _subclass(rebuild: Any, cls: Any, args: Any, state: Any) -> Any:
    if rebuild not in (_tensor, _tensor_with_dtype, _meta_tensor) or not issubclass(cls, Tensor):
        raise TypeError("a tensor's description is malformed")
    data = rebuild(*_listed(args))
    return set_state(Tensor._make_subclass(cls, data, data.requires_grad), state)


def _listed(items: Any) -> Any:
    """A tensor could stand for endless items at no cost, so only plain containers will do."""
    if not isinstance(items, list | tuple | dict):
        raise TypeError(f"expected a list, but got {type(items).__name__}")
    return items


def _from_items(kind: Callable[[Any], Any]) -> Callable[..., Any]:
    return lambda items=(): kind(_listed(items))


def _from_pairs(kind: Callable[[Any], Any]) -> Callable[..., Any]:
    return lambda items=(): kind(items if isinstance(items, dict) else map(_listed, _listed(items)))


def _bytes(text: Any = b"", encoding: Any = "latin1") -> bytes:
    """Protocol 2 has no bytes, and spells them as text. A number would be a size to allocate."""
    if isinstance(text, bytes):
        return text
    if not isinstance(text, str) or encoding not in ("latin1", "latin-1"):
        raise TypeError("a string of bytes is malformed")
    return text.encode("latin1")


CALLABLE: dict[str, Callable[..., Any]] = {
    "torch._utils._rebuild_tensor": _tensor,
    "torch._utils._rebuild_tensor_v2": _tensor,
    "torch._utils._rebuild_tensor_v3": _tensor_with_dtype,
    "torch._utils._rebuild_meta_tensor_no_storage": _meta_tensor,
    "torch._utils._rebuild_parameter": _parameter,
    "torch._utils._rebuild_parameter_with_state": _parameter,
    "torch._tensor._rebuild_from_type_v2": _subclass,
    "torch.device": steppe.device,
    "torch.Size": _from_items(steppe.Size),
    "collections.OrderedDict": _from_pairs(OrderedDict),
    "collections.Counter": _from_items(Counter),
    "builtins.dict": _from_pairs(dict),
    "builtins.set": _from_items(set),
    "builtins.frozenset": _from_items(frozenset),
    "builtins.complex": complex,
    "builtins.bytes": _bytes,
    "builtins.bytearray": lambda *args: bytearray(_bytes(*args)),
    "_codecs.encode": _bytes,
}

# A file may hold these, but not call them.
CONSTANTS: dict[str, Any] = {
    **{f"torch.{name}": StorageType(dtype) for dtype, name in TYPE_NAMES.items()},
    **{f"torch.cuda.{name}": StorageType(dtype) for dtype, name in TYPE_NAMES.items()},
    "torch.storage.UntypedStorage": StorageType(steppe.uint8),
    **{str(dtype).replace("steppe", "torch"): dtype for dtype in (*TYPE_NAMES, *UNTYPED)},
    **{
        f"torch.{name}": getattr(steppe, name)
        for name in ("contiguous_format", "channels_last", "channels_last_3d", "preserve_format")
    },
    "torch.Tensor": Tensor,
    "torch.nn.parameter.Parameter": nn.Parameter,
}
