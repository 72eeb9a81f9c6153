"""Storages: the blocks of memory that tensors view."""

from __future__ import annotations

import operator
import os
import sys
import weakref
from collections.abc import Iterator
from typing import Any, ClassVar, Self

from steppe import _C, _paths
from steppe._C import Tensor, _files
from steppe._C._functions import empty, get_default_dtype, tensor
from steppe._compat.tensor_types import PREFIXES
from steppe._pickling import copy_of_storage

_Device = _C.device | str | int | None
_Path = str | bytes | os.PathLike[Any]


def _vector(data: Any, dtype: _C.dtype, device: _Device) -> Tensor:
    """New memory, from a size or from values. The default device is only for tensors."""
    device = "cpu" if device is None else device
    if hasattr(data, "__index__") and not getattr(data, "ndim", 0):
        return empty(operator.index(data), dtype=dtype, device=device)
    return tensor([*data], dtype=dtype, device=device)


def _copy_of_buffer(
    buffer: Any, byte_order: str | None, count: int, offset: int, dtype: _C.dtype
) -> Tensor:
    from steppe._tensor.buffers import frombuffer

    if byte_order not in ("native", "little", "big") and (byte_order or dtype.itemsize > 1):
        raise ValueError(
            f"from_buffer: expected a byte_order of 'native', 'little' or 'big', "
            f"but got {byte_order!r}"
        )
    if count == 0 or (count < 0 and offset == memoryview(buffer).nbytes):
        return empty(0, dtype=dtype, device="cpu")
    values = frombuffer(buffer, dtype=dtype, count=count, offset=offset)
    if byte_order in (None, "native", sys.byteorder):
        return values.clone()
    return values.view(_C.uint8).view(-1, dtype.to_real().itemsize).flip(1)


def _teach_multiprocessing() -> None:
    """It would otherwise send a copy of shared memory."""
    import steppe._sharing  # noqa: F401


class _Storage:
    """What both kinds of storage do, in terms of a vector of their elements."""

    is_sparse = False

    def _elements(self) -> Tensor:
        raise NotImplementedError

    def _like(self, elements: Tensor) -> Self:
        """A storage of this kind, on the storage of `elements`."""
        raise NotImplementedError

    @property
    def device(self) -> _C.device:
        """Where the memory is."""
        return self._elements().device

    @property
    def is_cuda(self) -> bool:
        """Whether the memory is on a GPU."""
        return self._elements().is_cuda

    @property
    def _cdata(self) -> int:
        return _C._storage_id(self._elements())

    def size(self) -> int:
        """The number of elements."""
        return self._elements().numel()

    def element_size(self) -> int:
        """The bytes in one element."""
        return self._elements().itemsize

    def nbytes(self) -> int:
        """The number of bytes."""
        return _C._storage_bytes(self._elements()).numel()

    def data_ptr(self) -> int:
        """The address of the first byte, or 0 if there is none."""
        return self._elements().data_ptr() if self.nbytes() else 0

    def tolist(self) -> list[Any]:
        """The elements, as Python numbers."""
        values: list[Any] = self._elements().tolist()
        return values

    def fill_(self, value: Any) -> Self:
        """Sets every element."""
        self._elements().fill_(value)
        return self

    def copy_(self, source: _Storage, non_blocking: bool | None = None) -> Self:
        """Copies the bytes of a storage of the same size."""
        if not isinstance(source, _Storage):
            raise TypeError(f"copy_: expected a storage, but got {type(source).__name__}")
        if source.nbytes() != self.nbytes():
            raise RuntimeError(f"copy_: expected {self.nbytes()} bytes, but got {source.nbytes()}")
        _C._storage_bytes(self._elements()).copy_(_C._storage_bytes(source._elements()))
        return self

    def clone(self) -> Self:
        """A copy."""
        return self._like(_C._storage_bytes(self._elements()).clone())

    def new(self) -> Self:
        """An empty storage of this kind, on this device."""
        return self._like(self._elements().new_empty(0))

    def to(self, *, device: _Device, non_blocking: bool = False) -> Self:
        """This storage if it is on the device, else a copy that is."""
        data = _C._storage_bytes(self._elements())
        moved = data.to(device, non_blocking=non_blocking)
        return self if moved is data else self._like(moved)

    def cpu(self) -> Self:
        """`to` the CPU."""
        return self.to(device="cpu")

    def cuda(self, device: _Device = None, non_blocking: bool = False) -> Self:
        """`to` a GPU."""
        return self.to(device="cuda" if device is None else device, non_blocking=non_blocking)

    def resize_(self, size: int) -> Self:
        """Grows the storage, and its tensors follow. It cannot shrink."""
        _C._grow_storage(self._elements(), size * self.element_size())
        return self

    def share_memory_(self) -> Self:
        """Moves a CPU storage to memory that processes can share, and its tensors follow."""
        _teach_multiprocessing()
        _C._share_storage(self._elements())
        return self

    def is_shared(self) -> bool:
        """Whether it is in shared memory. As in PyTorch, a GPU's counts as such."""
        return self.is_cuda or _C._shared_descriptor(self._elements()) >= 0

    def __len__(self) -> int:
        return self.size()

    def __iter__(self) -> Iterator[Any]:
        return iter(self.tolist())

    def __getitem__(self, index: Any) -> Any:
        return self._elements()[operator.index(index)].item()

    def __setitem__(self, index: int | slice, value: Any) -> None:
        self._elements()[index] = value

    def __copy__(self) -> Self:
        return self.clone()

    def __deepcopy__(self, memo: dict[Any, Any]) -> Self:
        return self._like(copy_of_storage(self._elements(), memo))

    def _summary(self, details: str) -> str:
        name = f"steppe.storage.{type(self).__name__}"
        return f"[{name}({details}device={self.device}) of size {len(self)}]"


class UntypedStorage(_Storage):
    """A block of bytes, made from a size or from their values. A slice shares its memory."""

    #: A block has one object at a time, so that `is`, `==` and `hash` tell blocks apart.
    _alive: ClassVar[weakref.WeakValueDictionary[int, Any]] = weakref.WeakValueDictionary()

    def __init__(self, data: Any = 0, /, *, device: _Device = None) -> None:
        self._hold(_vector(data, _C.uint8, device))

    def _hold(self, source: Tensor) -> None:
        self._anchor = _C._storage_bytes(source)
        self._alive[_C._storage_id(source)] = self

    @staticmethod
    def _of(source: Tensor) -> UntypedStorage:
        storage: UntypedStorage | None = UntypedStorage._alive.get(_C._storage_id(source))
        if storage is None:
            storage = object.__new__(UntypedStorage)
            storage._hold(source)
        return storage

    def _bytes(self) -> Tensor:
        return _C._storage_bytes(self._anchor)  # anew, since the block may have grown

    _elements = _bytes

    def _like(self, elements: Tensor) -> Any:
        return self._of(elements)

    def _storage_elements(self, dtype: _C.dtype) -> Tensor:
        """A vector of as many elements as fit. The old constructors, `set_` and `asarray` ask."""
        data = self._bytes()
        if data.numel() and _C._address(data) % dtype.to_real().itemsize:
            raise ValueError(f"storage: the memory is not aligned for {dtype}. Use clone().")
        return _C._view_storage(data, dtype, (data.numel() // dtype.itemsize,), (1,), 0)

    def untyped(self) -> Self:
        """This storage."""
        return self

    @staticmethod
    def from_buffer(
        buffer: Any,
        byte_order: str | None = None,
        count: int = -1,
        offset: int = 0,
        dtype: _C.dtype = _C.uint8,
    ) -> UntypedStorage:
        """A copy of `count` elements of a buffer, from byte `offset` on."""
        return UntypedStorage._of(_copy_of_buffer(buffer, byte_order, count, offset, dtype))

    @staticmethod
    def from_file(filename: _Path, shared: bool = False, nbytes: int = 0) -> UntypedStorage:
        """Maps the start of a file. A `shared` one gets the writes, and is made long enough."""
        if nbytes < 0:
            raise ValueError(f"from_file: expected a size of 0 or more, but got {nbytes}")
        if nbytes == 0:
            return UntypedStorage()
        descriptor = os.open(filename, os.O_RDWR | os.O_CREAT if shared else os.O_RDONLY, 0o600)
        try:
            held = os.fstat(descriptor).st_size
            if shared:
                if held < nbytes:
                    os.posix_fallocate(descriptor, held, nbytes - held)
                return UntypedStorage._new_shared_fd_cpu(descriptor, nbytes)
            if held < nbytes:
                raise RuntimeError(
                    f"from_file: expected {nbytes} bytes, but {os.fsdecode(filename)} has {held}"
                )
            whole = _files.map_file(descriptor, _paths.encode(filename))
            return UntypedStorage._of(_C._slice_storage(whole, 0, nbytes))
        finally:
            os.close(descriptor)

    @staticmethod
    def _new_shared(size: int, *, device: _Device = "cpu") -> UntypedStorage:
        if size < 0 or _C.device(device or "cpu").type != "cpu":
            return UntypedStorage(size, device=device)
        _teach_multiprocessing()
        return UntypedStorage._of(_C._allocate_shared(size))

    @staticmethod
    def _new_shared_fd_cpu(descriptor: int, nbytes: int) -> UntypedStorage:
        """Maps what `_share_fd_cpu_` gave. The caller keeps the descriptor."""
        _teach_multiprocessing()
        return UntypedStorage._of(_C._map_shared(descriptor, nbytes))

    def _share_fd_cpu_(self) -> tuple[int, int]:
        """A descriptor, which stays the storage's own, and the number of bytes."""
        if self.device.type != "cpu":
            raise RuntimeError(f"only CPU memory can be shared, but this is on {self.device}")
        return _C._shared_descriptor(self.share_memory_()._bytes()), self.nbytes()

    def __getitem__(self, index: Any) -> Any:
        if not isinstance(index, slice):
            return super().__getitem__(index)
        start, stop, step = index.indices(self.size())
        if step != 1:
            raise RuntimeError(f"storage: expected a slice with a step of 1, but got {step}")
        return self._of(_C._slice_storage(self._anchor, start, max(stop - start, 0)))

    def __reduce__(self) -> tuple[Any, ...]:
        return _rebuild, (self._bytes(),)

    def __repr__(self) -> str:
        return self._summary("")


def _rebuild(data: Tensor, dtype: _C.dtype | None = None) -> UntypedStorage | TypedStorage:
    """Pickles name this function, so its place and its arguments must stay as they are."""
    storage = UntypedStorage._of(data)
    return storage if dtype is None else TypedStorage(wrap_storage=storage, dtype=dtype)


class TypedStorage(_Storage):
    """A storage as elements of one dtype, made from a size, from values or on an untyped one."""

    dtype: _C.dtype

    def __init__(
        self,
        data: Any = 0,
        /,
        *,
        device: _Device = None,
        dtype: _C.dtype | None = None,
        wrap_storage: UntypedStorage | None = None,
        _internal: bool = False,  # PyTorch's switch for a warning that steppe does not give
    ) -> None:
        self.dtype = dtype or get_default_dtype()
        if wrap_storage is None:
            wrap_storage = UntypedStorage._of(_vector(data, self.dtype, device))
        elif not isinstance(wrap_storage, UntypedStorage) or device is not None or data:
            raise TypeError("TypedStorage: wrap_storage takes an UntypedStorage, and only a dtype")
        self._untyped_storage = wrap_storage

    def _elements(self) -> Tensor:
        return self._untyped_storage._storage_elements(self.dtype)

    def _like(self, elements: Tensor) -> Any:
        return _rebuild(elements, self.dtype)

    def _storage_elements(self, dtype: _C.dtype) -> Tensor:
        if dtype != self.dtype:
            raise RuntimeError(f"expected a storage of {dtype}, but got one of {self.dtype}")
        return self._elements()

    def untyped(self) -> UntypedStorage:
        """The same memory, as bytes."""
        return self._untyped_storage

    def _new_shared(self, size: int, *, device: _Device = "cpu") -> TypedStorage:
        storage = UntypedStorage._new_shared(size * self.dtype.itemsize, device=device)
        return TypedStorage(wrap_storage=storage, dtype=self.dtype)

    def __reduce__(self) -> tuple[Any, ...]:
        return _rebuild, (self._untyped_storage._bytes(), self.dtype)

    def __repr__(self) -> str:
        return self._summary(f"dtype={self.dtype}, ")


class StorageType(type):
    """A class such as `FloatStorage`: it makes, and as for `isinstance` is, a CPU TypedStorage."""

    dtype: _C.dtype

    def __call__(cls, *args: Any, wrap_storage: UntypedStorage | None = None) -> TypedStorage:
        return TypedStorage(*args, wrap_storage=wrap_storage, dtype=cls.dtype)

    def __instancecheck__(cls, instance: object) -> bool:
        return (
            isinstance(instance, TypedStorage)
            and instance.dtype is cls.dtype
            and instance.device.type == "cpu"
        )

    def from_buffer(
        cls, buffer: Any, byte_order: str | None = None, count: int = -1, offset: int = 0
    ) -> TypedStorage:
        """As `UntypedStorage.from_buffer`."""
        storage = UntypedStorage.from_buffer(buffer, byte_order, count, offset, cls.dtype)
        return cls(wrap_storage=storage)

    def from_file(cls, filename: _Path, shared: bool = False, size: int = 0) -> TypedStorage:
        """As `UntypedStorage.from_file`, with a size in elements."""
        storage = UntypedStorage.from_file(filename, shared, size * cls.dtype.itemsize)
        return cls(wrap_storage=storage)


def is_storage(obj: object) -> bool:
    """Whether `obj` is a storage."""
    return isinstance(obj, _Storage)


def from_file(
    filename: _Path,
    shared: bool | None = None,
    size: int = 0,
    *,
    dtype: _C.dtype | None = None,
    device: _Device = None,
) -> Tensor:
    """A vector of `size` elements that maps the start of a file. If `shared`, writes reach it."""
    if device is not None and _C.device(device).type != "cpu":
        raise RuntimeError(f"from_file: a file can be mapped only on the CPU, but got {device}")
    dtype = dtype or get_default_dtype()
    storage = UntypedStorage.from_file(filename, bool(shared), size * dtype.itemsize)
    return storage._storage_elements(dtype)


#: The names that `steppe` itself offers.
EXPORTS: dict[str, Any] = {
    f"{prefix}Storage": StorageType(f"{prefix}Storage", (), {"dtype": kind, "__module__": "steppe"})
    for kind, prefix in PREFIXES.items()
    if not prefix.startswith("UInt")
}
EXPORTS["Storage"] = EXPORTS["FloatStorage"]
EXPORTS |= {item.__name__: item for item in (UntypedStorage, TypedStorage, is_storage, from_file)}
