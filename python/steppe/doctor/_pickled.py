"""Lists the tensors in a pickle from `torch.save`, whatever holds them, and calls nothing."""

from collections import deque
from dataclasses import dataclass, field
from typing import IO, Any, NamedTuple

from steppe.doctor._floats import FORMATS
from steppe.serialization._interpreter import Interpreter, Options

# The part of a storage class's name before "Storage", and its dtype and element's bytes.
_STORAGES = {
    "Half": ("float16", 2),
    "BFloat16": ("bfloat16", 2),
    "Float": ("float32", 4),
    "Double": ("float64", 8),
    "ComplexFloat": ("complex64", 8),
    "ComplexDouble": ("complex128", 16),
    "Short": ("int", 2),
    "Long": ("int", 8),
    **dict.fromkeys(["Int", "QInt32"], ("int", 4)),
    **dict.fromkeys(
        ["Bool", "Byte", "Char", "QInt8", "QUInt8", "QUInt4x2", "QUInt2x4", "Untyped"], ("int", 1)
    ),
}
_PARTS = {"complex32": "float16", "complex64": "float32", "complex128": "float64"}
_ARRAY_MAKERS = (".multiarray._reconstruct", ".numeric._frombuffer")
OPTIONS = Options(None, False, "utf-8", "replace")


@dataclass(eq=False)
class Stored:
    """A tensor in a file. Its offset and strides count elements."""

    name: str
    dtype: str
    offset: int
    sizes: tuple[int, ...]
    strides: tuple[int, ...]

    @property
    def format(self) -> str | None:
        """The dtype of its real numbers, if they can be examined."""
        real = _PARTS.get(self.dtype, self.dtype)
        return real if real in FORMATS else None

    @property
    def element_bytes(self) -> int:
        """0 unless it can be examined."""
        return FORMATS[self.format].bytes * (1 + (self.dtype in _PARTS)) if self.format else 0


@dataclass(eq=False)
class Storage:
    dtype: str
    size: int  # in bytes
    tensors: list[Stored] = field(default_factory=list)


class _Window(NamedTuple):
    storage: Storage
    offset: int


@dataclass(frozen=True)
class _Name:
    text: str


@dataclass(eq=False)
class _Object:
    """Stands for whatever the pickle makes. Its arguments and state may hold tensors."""

    parts: list[Any]
    items: dict[Any, Any] = field(default_factory=dict)


class _Lister(Interpreter):
    def __init__(self) -> None:
        super().__init__(OPTIONS, self._find)
        self.storages: dict[str, Storage] = {}
        self.arrays: list[Stored] = []

    def _find(self, saved: Any) -> Any:
        match saved:
            case ("module", kind, *_):
                return kind
            case ("storage", _Name(kind), str(key), _, int(count), *rest) if count >= 0:
                prefix = kind.rpartition(".")[2].removesuffix("Storage")
                if prefix not in _STORAGES:
                    raise ValueError(f"it has a {kind}, which is not known")
                dtype, element_bytes = _STORAGES[prefix]
                storage = self.storages.setdefault(key, Storage(dtype, count * element_bytes))
                return _Window(storage, rest[0][1] if rest and rest[0] else 0)
        raise ValueError("it is damaged: a reference to a storage is malformed")

    def _resolve(self, module: str, name: str) -> Any:
        return _Name(f"{module}.{name}")

    def _call(self, function: Any, args: Any) -> Any:
        match function, args:
            case _Name("torch._tensor._rebuild_from_type_v2"), (rebuild, _, inner, state):
                return _Object([self._call(rebuild, inner), state])
            case _Name(name), (_Window(storage, start), int(offset), [*sizes], [*strides], *rest):
                dtype = storage.dtype
                if name.endswith("_rebuild_tensor_v3") and isinstance(rest[2], _Name):
                    dtype = rest[2].text.removeprefix("torch.")
                tensor = Stored("", dtype, start + offset, tuple(sizes), tuple(strides))
                storage.tensors.append(tensor)
                return tensor
            case _Name(name), _ if name.startswith("numpy.") and name.endswith(_ARRAY_MAKERS):
                self.arrays.append(Stored("", "pickled NumPy data", 0, (), ()))
                return self.arrays[-1]
        return _Object([args])

    def _create(self, cls: Any, args: Any, keywords: Any = None) -> Any:
        return _Object([args, keywords])

    def _build(self, target: Any, state: Any) -> None:
        if isinstance(target, _Object):
            target.parts.append(state)

    def _fill(self, name: str, target: Any, items: list[Any]) -> None:
        if not isinstance(target, _Object):
            return super()._fill(name, target, items)
        if name == "SETITEMS":
            return target.items.update(zip(items[::2], items[1::2]))
        return target.items.update(enumerate(items, len(target.items)))


def _give_names(root: Any) -> None:
    """Names each tensor by the keys that lead to it, as in a state dict."""
    pending, seen = deque([(root, "")]), set()
    while pending:
        value, path = pending.popleft()
        if id(value) in seen:
            continue
        seen.add(id(value))
        if isinstance(value, Stored):
            value.name = path
        elif isinstance(value, _Object):
            for part in [value.items, *value.parts]:
                pending.extend((each, path) for each in (part if type(part) is tuple else [part]))
        elif isinstance(value, dict | list | tuple):
            for key, item in value.items() if isinstance(value, dict) else enumerate(value):
                is_named = isinstance(key, str | int) and key not in _TABLES_OF_A_MODULE
                pending.append((item, f"{path}.{key}".lstrip(".")[-500:] if is_named else path))


_TABLES_OF_A_MODULE = ("_modules", "_parameters", "_buffers")


def read_storages(stream: IO[bytes], end: int) -> tuple[dict[str, Storage], list[Stored]]:
    """Reads one pickle. Gives its storages by key, and the arrays that lie in the pickle itself."""
    lister = _Lister()
    _give_names(lister.run(stream, end))
    for key, storage in lister.storages.items():
        if not storage.tensors:
            count = storage.size // (Stored("", storage.dtype, 0, (), ()).element_bytes or 1)
            storage.tensors.append(Stored("", storage.dtype, 0, (count,), (1,)))
        for tensor in storage.tensors:
            tensor.name = tensor.name or f"storage {key}"
    return lister.storages, lister.arrays
