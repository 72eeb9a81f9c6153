"""Pickles tensors under PyTorch's names, with their storages set aside."""

from __future__ import annotations

import codecs
import functools
import pickle
import sys
from collections import OrderedDict
from types import FunctionType
from typing import IO, Any, NamedTuple

import steppe
from steppe import _C, Tensor, nn
from steppe._pickling import storage_key
from steppe.serialization._storages import TYPE_NAMES, UNTYPED
from steppe.storage import TypedStorage, UntypedStorage
from steppe.torch_version import TorchVersion


class _Name(NamedTuple):
    """A class or a function of PyTorch's, which need not be installed."""

    module: str
    name: str

    def __call__(self) -> None:
        """pickle insists that what it will call is callable."""


class _Storage(NamedTuple):
    """Becomes a reference to a record."""

    reference: tuple[Any, ...]


_TENSOR = _Name("torch._utils", "_rebuild_tensor_v2")
_TENSOR_WITH_DTYPE = _Name("torch._utils", "_rebuild_tensor_v3")
_META_TENSOR = _Name("torch._utils", "_rebuild_meta_tensor_no_storage")
_UNTYPED_STORAGE = _Name("torch.storage", "UntypedStorage")
_PARAMETER = _Name("torch._utils", "_rebuild_parameter")
_PARAMETER_WITH_STATE = _Name("torch._utils", "_rebuild_parameter_with_state")
_SUBCLASS = _Name("torch._tensor", "_rebuild_from_type_v2")
_CLASSES: dict[type, _Name] = {
    Tensor: _Name("torch", "Tensor"),
    nn.Parameter: _Name("torch.nn.parameter", "Parameter"),
    TorchVersion: _Name("torch.torch_version", "TorchVersion"),
}

_NATIVE_FUNCTION = type(steppe.relu)


@functools.cache
def _public_names() -> dict[int, _Name]:
    """By id, the layers, optimizers and functions that a checkpoint's settings may hold.

    A program that knows steppe as `torch` expects PyTorch to open its files. Both libraries define
    a layer in the same module, which is how `safe_globals` names it.
    """
    names = {}
    for module in (nn.functional, steppe.optim.lr_scheduler, steppe.optim, nn, steppe):
        for name, value in vars(module).items():
            if not name.startswith("_") and callable(value):
                home = value.__module__ if module is nn else module.__name__
                if home.startswith("steppe") and getattr(value, "__name__", None) == name:
                    names[id(value)] = _Name("torch" + home.removeprefix("steppe"), name)
    return names


# The C pickler writes only names that it can import, so this extends the one in Python.
class Pickler(pickle._Pickler):
    """After `dump`, `storages` holds the key and the bytes of each storage that it referred to."""

    def __init__(self, stream: IO[bytes], protocol: int) -> None:
        if protocol == 0:
            raise ValueError("save: pickle protocol 0 cannot refer to storages")
        super().__init__(stream, protocol)
        self.storages: dict[Any, tuple[str, Tensor]] = {}
        self._names: dict[_Name, _Name] = {}
        is_torch = getattr(sys.modules.get("torch"), "Tensor", None) is Tensor
        self._public = _public_names() if is_torch else {}

    def persistent_id(self, obj: Any) -> Any:
        if type(obj) is UntypedStorage:
            return self._refer(obj._bytes(), None)
        if type(obj) is TypedStorage:
            return self._refer(obj.untyped()._bytes(), obj.dtype)
        return obj.reference if type(obj) is _Storage else None

    def save(self, obj: Any, save_persistent_id: bool = True) -> None:
        base: Any = super()
        if type(obj) in (steppe.dtype, steppe.memory_format):
            obj = _Name("torch", str(obj).partition(".")[2])
        elif isinstance(obj, type):
            obj = _CLASSES.get(obj, obj)
        if self._public and isinstance(obj, type | FunctionType | _NATIVE_FUNCTION):
            obj = self._public.get(id(obj), obj)
        if type(obj) is _Name and obj not in self._names:
            self._names[obj] = obj
            self.write(pickle.GLOBAL + f"{obj.module}\n{obj.name}\n".encode())  # type: ignore[attr-defined]
            base.memoize(obj)
        else:
            base.save(self._names[obj] if type(obj) is _Name else obj, save_persistent_id)

    def reducer_override(self, obj: Any) -> Any:
        if isinstance(obj, nn.Parameter):
            args: tuple[Any, ...] = obj.detach(), obj.requires_grad, OrderedDict()
            return (_PARAMETER_WITH_STATE, (*args, vars(obj))) if vars(obj) else (_PARAMETER, args)
        if isinstance(obj, Tensor):
            rebuild, args = self._describe(obj)
            if type(obj) is Tensor and not vars(obj):
                return rebuild, args
            return _SUBCLASS, (rebuild, type(obj), args, vars(obj))
        if type(obj) is steppe.Size:
            return _Name("torch", "Size"), (tuple(obj),)
        if type(obj) is steppe.device:
            return _Name("torch", "device"), (str(obj),)
        if type(obj) is bytes and not obj:  # pickle would call `bytes`, which PyTorch refuses
            return codecs.encode, ("", "latin1")
        return NotImplemented

    def _refer(self, data: Tensor, dtype: steppe.dtype | None) -> tuple[Any, ...]:
        if data.is_meta:
            raise ValueError("save: a storage on the meta device has no data")
        stored = dtype if dtype in TYPE_NAMES else steppe.uint8
        key, _ = self.storages.setdefault(
            (storage_key(data), stored), (str(len(self.storages)), data)
        )
        kind = _Name("torch", TYPE_NAMES[stored]) if dtype is stored else _UNTYPED_STORAGE
        return "storage", kind, key, str(data.device), data.numel() // stored.itemsize

    def _describe(self, tensor: Tensor) -> tuple[_Name, tuple[Any, ...]]:
        """The function that rebuilds it, and the arguments."""
        layout = tuple(tensor.shape), tensor.stride(), tensor.requires_grad
        if tensor.is_meta:
            return _META_TENSOR, (tensor.dtype, *layout)
        storage = _Storage(self._refer(_C._storage_bytes(tensor), tensor.dtype))
        args: tuple[Any, ...] = storage, tensor.storage_offset(), *layout, OrderedDict()
        if tensor.dtype in UNTYPED:
            return _TENSOR_WITH_DTYPE, (*args, tensor.dtype)
        return _TENSOR, args
