"""Pickles tensors under PyTorch's names, with their storages set aside."""

from __future__ import annotations

import codecs
import pickle
from collections import OrderedDict
from typing import IO, Any, NamedTuple

import steppe
from steppe import _C, Tensor, nn
from steppe._pickling import storage_key
from steppe.serialization._storages import TYPE_NAMES, UNTYPED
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
_UNTYPED_STORAGE = _Name("torch.storage", "UntypedStorage")
_PARAMETER = _Name("torch._utils", "_rebuild_parameter")
_PARAMETER_WITH_STATE = _Name("torch._utils", "_rebuild_parameter_with_state")
_SUBCLASS = _Name("torch._tensor", "_rebuild_from_type_v2")
_CLASSES: dict[type, _Name] = {
    Tensor: _Name("torch", "Tensor"),
    nn.Parameter: _Name("torch.nn.parameter", "Parameter"),
    TorchVersion: _Name("torch.torch_version", "TorchVersion"),
}


# The C pickler writes only names that it can import, so this extends the one in Python.
class Pickler(pickle._Pickler):
    """After `dump`, `storages` holds the key and the bytes of each storage that it referred to."""

    def __init__(self, stream: IO[bytes], protocol: int) -> None:
        if protocol == 0:
            raise ValueError("save: pickle protocol 0 cannot refer to storages")
        super().__init__(stream, protocol)
        self.storages: dict[Any, tuple[str, Tensor]] = {}
        self._names: dict[_Name, _Name] = {}

    def persistent_id(self, obj: Any) -> Any:
        return obj.reference if type(obj) is _Storage else None

    def save(self, obj: Any, save_persistent_id: bool = True) -> None:
        base: Any = super()
        if type(obj) in (steppe.dtype, steppe.memory_format):
            obj = _Name("torch", str(obj).partition(".")[2])
        elif isinstance(obj, type):
            obj = _CLASSES.get(obj, obj)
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
            rebuild = _TENSOR_WITH_DTYPE if obj.dtype in UNTYPED else _TENSOR
            if type(obj) is Tensor and not vars(obj):
                return rebuild, self._describe(obj)
            return _SUBCLASS, (rebuild, type(obj), self._describe(obj), vars(obj))
        if type(obj) is steppe.Size:
            return _Name("torch", "Size"), (tuple(obj),)
        if type(obj) is steppe.device:
            return _Name("torch", "device"), (str(obj),)
        if type(obj) is bytes and not obj:  # pickle would call `bytes`, which PyTorch refuses
            return codecs.encode, ("", "latin1")
        return NotImplemented

    def _describe(self, tensor: Tensor) -> tuple[Any, ...]:
        data = _C._storage_bytes(tensor)
        untyped = tensor.dtype in UNTYPED
        stored = steppe.uint8 if untyped else tensor.dtype
        key, _ = self.storages.setdefault(
            (storage_key(data), stored), (str(len(self.storages)), data)
        )
        kind = _UNTYPED_STORAGE if untyped else _Name("torch", TYPE_NAMES[stored])
        numel = data.numel() // stored.itemsize
        storage = _Storage(("storage", kind, key, str(tensor.device), numel))
        layout = tensor.storage_offset(), tuple(tensor.shape), tensor.stride()
        return storage, *layout, tensor.requires_grad, OrderedDict(), *[tensor.dtype] * untyped
