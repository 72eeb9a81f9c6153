"""Builds the object that a pickle describes.

`pickletools` splits the bytes into instructions, and this runs them. `pickle.Unpickler` will not
do, even with `find_class` overridden: a few bytes can make it allocate gigabytes, nest tuples until
hashing overflows the stack, or set attributes on the classes and functions that it is given.
"""

from __future__ import annotations

import functools
import importlib
import pickle
import pickletools
from collections import OrderedDict
from collections.abc import Callable
from typing import IO, Any, NamedTuple

from steppe import Generator, nn
from steppe.serialization import _allowed, _names, _pytorch_objects
from steppe.serialization._storages import MapLocation, StorageType

MAX_PICKLE_BYTES = 100_000_000
MAX_DEPTH = 200
# Hashing visits a shared tuple each time that it occurs, so a short pickle could take years.
MAX_TUPLE_ITEMS = 1 << 24

_LITERALS = frozenset(
    [
        "INT",
        "BININT",
        "BININT1",
        "BININT2",
        "LONG",
        "LONG1",
        "LONG4",
        "FLOAT",
        "BINFLOAT",
        "NONE",
        "UNICODE",
        "BINUNICODE",
        "SHORT_BINUNICODE",
        "BINUNICODE8",
        "BINBYTES",
        "SHORT_BINBYTES",
        "BINBYTES8",
        "BYTEARRAY8",
    ]
)
_TUPLE_LENGTHS = {"EMPTY_TUPLE": 0, "TUPLE1": 1, "TUPLE2": 2, "TUPLE3": 3}
_EMPTY = {"EMPTY_LIST": list, "EMPTY_DICT": dict, "EMPTY_SET": set}
_ADVICE = (
    "If you trust it, allow it with steppe.serialization.safe_globals. If you trust the whole file "
    "to run code, pass weights_only=False"
)


class LoadError(RuntimeError, pickle.UnpicklingError):
    """A file that cannot be loaded. PyTorch raises the one base or the other."""


class Options(NamedTuple):
    """The arguments of `load`. With `mmap`, `mapped` is an array of the whole file's bytes."""

    map_location: MapLocation
    trusted: bool
    encoding: str
    errors: str
    mapped: Any = None


def check_size(size: int, options: Options) -> None:
    if size > MAX_PICKLE_BYTES and not options.trusted:
        raise LoadError(f"its pickle is past the limit of {MAX_PICKLE_BYTES} bytes")


class _Bounded:
    """Refuses a read past the end, for which a file would first allocate the room."""

    def __init__(self, stream: IO[bytes], end: int, options: Options) -> None:
        self._stream, self._options = stream, options
        self._size, self._used = end - stream.tell(), 0

    def read(self, count: int) -> bytes:
        self._used += count
        if self._used > self._size:
            raise LoadError("it is truncated or damaged: its pickle ends too soon")
        if self._used > MAX_PICKLE_BYTES:
            check_size(self._used, self._options)
        return self._stream.read(count)

    def readline(self) -> bytes:
        line = self._stream.readline(self._size if self._options.trusted else MAX_PICKLE_BYTES)
        self._used += len(line)
        if not line.endswith(b"\n"):
            raise LoadError("it is truncated or damaged: its pickle ends too soon")
        return line


class Interpreter:
    """Runs one pickle. `find_storage` answers its references to data that lies outside it."""

    def __init__(self, options: Options, find_storage: Callable[[Any], Any]) -> None:
        self._options = options
        self._find_storage = find_storage
        self._allowed = _allowed.by_name()
        self._allowed_ids = set(map(id, self._allowed.values()))
        self._callable_ids = self._allowed_ids | set(
            map(id, [*_names.CALLABLE.values(), nn.Parameter])
        )
        # By id: an object's depth, its items if it is a tuple, and itself, to keep the id taken.
        self._measures: dict[int, tuple[int, int, Any]] = {}

    def run(self, stream: IO[bytes], end: int) -> Any:
        """Reads from the stream's position to the end of the pickle, which lies before `end`."""
        stack: list[Any] = []
        outer: list[list[Any]] = []  # the stacks beneath each mark
        memo: dict[int, Any] = {}
        source: Any = _Bounded(stream, end, self._options)
        arg: Any
        for opcode, arg, _ in pickletools.genops(source):
            name = opcode.name
            if name in _LITERALS:
                stack.append(arg)
            elif name in ("BINPUT", "LONG_BINPUT", "PUT", "MEMOIZE"):
                memo[len(memo) if arg is None else arg] = stack[-1]
            elif name in ("BINGET", "LONG_BINGET", "GET"):
                if arg not in memo:
                    raise LoadError("its pickle is damaged: it refers to an object that it lacks")
                stack.append(memo[arg])
            elif name == "MARK":
                outer.append(stack)
                stack = []
            elif pickletools.markobject in opcode.stack_before or (name == "POP" and not stack):
                if not outer:
                    raise LoadError(f"its pickle is damaged: {name} has no start")
                items, stack = stack, outer.pop()
                self._run_on_items(name, items, stack)
            elif len(stack) < len(opcode.stack_before):
                raise LoadError(f"its pickle is damaged: {name} lacks an operand")
            elif name != "STOP":
                self._run_on_stack(name, arg, stack)
        return stack[-1]

    def _run_on_items(self, name: str, items: list[Any], stack: list[Any]) -> None:
        match name:
            case "TUPLE":
                stack.append(self._tuple(items))
            case "FROZENSET":
                stack.append(self._holding(frozenset(items), items))
            case "LIST" | "DICT":
                stack.append([] if name == "LIST" else {})
                self._fill("APPENDS" if name == "LIST" else "SETITEMS", stack[-1], items)
            case "APPENDS" | "SETITEMS" | "ADDITEMS":
                self._fill(name, stack[-1], items)
            case "POP" | "POP_MARK":
                pass
            case _:
                raise LoadError(f"its pickle has the instruction {name}, which is not supported")

    def _run_on_stack(self, name: str, arg: Any, stack: list[Any]) -> None:
        def take(count: int) -> list[Any]:
            return [stack.pop() for _ in range(count)][::-1]

        match name:
            case _ if name in _TUPLE_LENGTHS:
                stack.append(self._tuple(take(_TUPLE_LENGTHS[name])))
            case "REDUCE":
                function, args = take(2)
                stack.append(self._holding(self._call(function, args), [args]))
            case "BINPERSID":
                stack.append(self._find_storage(stack.pop()))
            case "NEWTRUE" | "NEWFALSE":
                stack.append(name == "NEWTRUE")
            case _ if name in _EMPTY:
                stack.append(_EMPTY[name]())
            case "APPEND" | "SETITEM":
                items = take(1 if name == "APPEND" else 2)
                self._fill(f"{name}S", stack[-1], items)
            case "GLOBAL" | "STACK_GLOBAL":
                module, member = arg.split(" ", 1) if name == "GLOBAL" else take(2)
                if not (isinstance(module, str) and isinstance(member, str)):
                    raise LoadError("its pickle is damaged: a name is not a string")
                stack.append(self._resolve(*_names.modern(module, member)))
            case "NEWOBJ" | "NEWOBJ_EX":
                cls, *args = take(2 if name == "NEWOBJ" else 3)
                stack.append(self._holding(self._create(cls, *args), args))
            case "BUILD":
                state = stack.pop()
                self._build(self._holding(stack[-1], [state]), state)
            case "STRING" | "BINSTRING" | "SHORT_BINSTRING":  # Python 2's, which come as Latin-1
                data, encoding = arg.encode("latin1"), self._options.encoding
                as_text = encoding != "bytes" or not self._options.trusted
                stack.append(data.decode(encoding, self._options.errors) if as_text else data)
            case "POP":
                stack.pop()
            case "DUP":
                stack.append(stack[-1])
            case "PROTO" | "FRAME":
                pass
            case _:
                raise LoadError(f"its pickle has the instruction {name}, which is not supported")

    # Limits

    def _holding(self, holder: Any, members: list[Any]) -> Any:
        """Notes that an object holds others, and checks the nesting."""
        if self._options.trusted:
            return holder
        depth, items = 1, len(members)
        for member in members:
            if measure := self._measures.get(id(member)):
                depth, items = max(depth, measure[0] + 1), items + measure[1]
        if depth > MAX_DEPTH:
            raise LoadError(f"its nesting is past the limit of {MAX_DEPTH} levels")
        if not isinstance(holder, tuple):
            items = 0
        elif items > MAX_TUPLE_ITEMS:
            raise LoadError(f"a tuple is past the limit of {MAX_TUPLE_ITEMS} items, at all levels")
        earlier = self._measures.get(id(holder), (0, 0, None))
        self._measures[id(holder)] = max(depth, earlier[0]), max(items, earlier[1]), holder
        return holder

    def _tuple(self, items: list[Any]) -> Any:
        return self._holding(tuple(items), items) if items else ()

    # What could run code

    def _resolve(self, module: str, name: str) -> Any:
        full_name = f"{module}.{name}"
        if full_name in _names.CONSTANTS:
            return _names.CONSTANTS[full_name]
        if full_name in self._allowed:
            return self._allowed[full_name]
        is_pytorch = module.partition(".")[0] == "torch"
        if full_name in _names.CALLABLE and (is_pytorch or not self._options.trusted):
            return _names.CALLABLE[full_name]
        if is_pytorch:
            found = _pytorch_objects.counterpart(module, name)
            if found is None:
                raise LoadError(f"it needs {full_name}, which steppe lacks")
            if self._options.trusted or id(found) in self._allowed_ids:
                return found
        elif self._options.trusted:
            return functools.reduce(getattr, name.split("."), importlib.import_module(module))
        raise LoadError(f"it names {full_name}, which could run code. {_ADVICE}")

    def _expect(self, permitted: bool, action: str, kind: Any) -> None:
        if not (permitted or self._options.trusted or id(kind) in self._allowed_ids):
            kind = kind if isinstance(kind, type) else type(kind)
            raise LoadError(
                f"it {action} a {kind.__module__}.{kind.__qualname__}, which could run code. "
                f"{_ADVICE}"
            )

    def _call(self, function: Any, args: Any) -> Any:
        self._expect(id(function) in self._callable_ids, "calls", function)
        return function(*_arguments(args))

    def _create(self, cls: Any, args: Any, keywords: Any = None) -> Any:
        self._expect(False, "makes", cls)
        return cls.__new__(cls, *_arguments(args), **(keywords or {}))

    def _build(self, target: Any, state: Any) -> None:
        is_plain = type(target) is OrderedDict or (
            type(target) is nn.Parameter and _names.is_old_tensor_state(target, state)
        )
        self._expect(is_plain, "sets the state of", type(target))
        if isinstance(target, Generator) and len(state) == 3:
            _pytorch_objects.restore_generator(target, state)
        else:
            _names.set_state(target, state)

    def _fill(self, name: str, target: Any, items: list[Any]) -> None:
        plain = {"APPENDS": (list,), "SETITEMS": (dict, OrderedDict), "ADDITEMS": (set,)}[name]
        self._expect(type(target) in plain, "adds items to", type(target))
        self._holding(target, items)
        if name == "APPENDS":
            target.extend(items)
        elif name == "ADDITEMS":
            target.update(items)
        else:
            for key, value in zip(items[::2], items[1::2], strict=True):
                target[key] = value


def _arguments(args: Any) -> tuple[Any, ...]:
    if not isinstance(args, tuple):
        raise LoadError("its pickle is damaged: a call's arguments are not a tuple")
    return args


class StorageScanner(Interpreter):
    """Goes through a pickle only for its references to storages, and calls nothing."""

    def _resolve(self, module: str, name: str) -> Any:
        found = _names.CONSTANTS.get(f"{module}.{name}")
        if isinstance(found, StorageType):
            return found
        if not self._options.trusted or (module == "torch" and name.endswith("Storage")):
            super()._resolve(module, name)  # so that a refusal comes before any data is read
        return object()

    def _call(self, function: Any, args: Any) -> Any:
        return object()

    def _create(self, cls: Any, args: Any, keywords: Any = None) -> Any:
        return object()

    def _build(self, target: Any, state: Any) -> None:
        pass

    def _fill(self, name: str, target: Any, items: list[Any]) -> None:
        self._holding(target, items)


class NameScanner(StorageScanner):
    """Collects the names that loading would refuse."""

    def __init__(self, options: Options) -> None:
        super().__init__(options, lambda _: None)
        self.refused: set[str] = set()

    def _resolve(self, module: str, name: str) -> Any:
        try:
            return super()._resolve(module, name)
        except LoadError:
            self.refused.add(f"{module}.{name}")
            return object()
