"""The blocks of memory that a file's tensors view. Here a storage is a 1-d tensor."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

import steppe
from steppe import _C, Tensor
from steppe._compat.tensor_types import PREFIXES
from steppe.serialization._streams import fill
from steppe.storage import TypedStorage, UntypedStorage

MapLocation: TypeAlias = str | steppe.device | dict[Any, Any] | Callable[[Tensor, str], Any] | None


class StorageType(NamedTuple):
    """Stands for a class such as `torch.FloatStorage`."""

    dtype: steppe.dtype


#: PyTorch has no storage class for these. It saves their bytes, and the dtype with each tensor.
UNTYPED = (_C.uint16, _C.uint32, _C.uint64)
TYPE_NAMES = {dtype: f"{name}Storage" for dtype, name in PREFIXES.items() if dtype not in UNTYPED}


class Reference(NamedTuple):
    """What the pickle says of a storage whose bytes are elsewhere in the file."""

    dtype: steppe.dtype
    key: str
    location: str
    numel: int

    @classmethod
    def parse(cls, saved: Any) -> Reference:
        match saved:
            case ("storage", StorageType(dtype), str(key), str(location), int(n), *_) if n >= 0:
                return cls(dtype, key, location, n)
        raise ValueError("a reference to a storage is malformed")

    @property
    def nbytes(self) -> int:
        return self.numel * self.dtype.itemsize


def note(references: dict[str, Reference], reference: Reference) -> None:
    """Adds a reference, which must agree with any earlier one to its storage."""
    earlier = references.setdefault(reference.key, reference)
    if earlier != reference and (earlier.numel or reference.numel):
        raise ValueError(f"storage {reference.key} is described in two ways")


def bytes_of(storage: Tensor) -> Any:
    """The memory of a CPU storage, as a NumPy array of bytes."""
    return _C._storage_bytes(storage).numpy()


def read(stream: Any, reference: Reference, checksum: int = 0, big_endian: bool = False) -> Tensor:
    """Reads straight into a new storage. A checksum of 0 stands for none."""
    storage = steppe.empty(reference.numel, dtype=reference.dtype, device="cpu")
    array = bytes_of(storage)
    fill(array.data, stream, f"storage {reference.key}", checksum)
    if big_endian:
        array.view(f"u{reference.dtype.to_real().itemsize}").byteswap(inplace=True)
    if reference.dtype is steppe.bool:  # kernels count on 0 or 1
        np.minimum(array, 1, out=array)
    return storage


def view(mapped: Any, start: int | None, reference: Reference) -> Tensor | None:
    """A storage in the bytes of a mapped file, if they can be used as they lie. A bool's cannot,
    as kernels count on 0 or 1."""
    if mapped is None or start is None or start % reference.dtype.itemsize:
        return None
    if reference.dtype is steppe.bool or reference.numel == 0:
        return None
    data = steppe.from_numpy(mapped[start : start + reference.nbytes])
    return _C._view_storage(data, reference.dtype, (reference.numel,), (1,), 0)


def is_unwanted(location: str, map_location: MapLocation) -> bool:
    """Whether a storage goes to the meta device, so that its data need not be read."""
    return not callable(map_location) and str(_target(location, map_location)) == "meta"


def without_data(reference: Reference) -> Tensor:
    return steppe.empty(reference.numel, dtype=reference.dtype, device="meta")


def typed(storage: Tensor) -> TypedStorage:
    """The object that a pickle gets for a reference. The older format has windows on storages."""
    whole = storage.untyped_storage()
    if storage.nbytes != whole.nbytes():
        start = storage.storage_offset() * storage.itemsize
        whole = whole[start : start + storage.nbytes]
    return TypedStorage(wrap_storage=whole, dtype=storage.dtype)


def _target(location: str, map_location: MapLocation) -> Any:
    if isinstance(map_location, dict):
        return {str(old): new for old, new in map_location.items()}.get(location, location)
    return location if map_location is None or callable(map_location) else map_location


def place(storage: Tensor, location: str, map_location: MapLocation) -> Tensor:
    """Moves a storage to where it was saved from, or to where `map_location` says."""
    if callable(map_location):
        moved = map_location(storage, location)
        if isinstance(moved, TypedStorage | UntypedStorage):
            return moved._storage_elements(storage.dtype)
        if isinstance(moved, Tensor):
            return moved
        if moved is not None:
            raise TypeError(f"expected a tensor or None from map_location, but got {type(moved)}")
    target = _target(location, map_location)
    kind = str(target).partition(":")[0]
    if kind not in ("cpu", "meta") and not (kind == "cuda" and steppe.cuda.is_available()):
        raise RuntimeError(
            f"it has tensors for {target}, which is not available. Pass map_location='cpu'"
        )
    return storage.to(target)
