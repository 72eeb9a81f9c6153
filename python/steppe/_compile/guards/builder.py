"""Walks from a function to all the state that its call may have read, and guards each step.

The walk follows every item of a container, but only those attributes whose names occur in the code
that ran. What it does not understand, it refuses.
"""

import enum
import functools
import gc
import operator
import sys
import types
import weakref
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Collection, Iterable
from typing import Any, Generic

from steppe._C import (
    Generator,
    Tensor,
    _guard_wildcards,
    _Guards,
    _is_python_class,
    _own_attributes,
)
from steppe._compile.guards.bytecode import (
    FORMATTERS,
    INSPECTORS,
    ExecutedCode,
    attributes_in,
    summarize,
)
from steppe._compile.guards.immutables import (
    C_METHODS,
    CONSTANTS,
    HOLDERS,
    SCALARS,
    is_library_constant,
)
from steppe._compile.guards.origins import Origin, Unguardable, is_impure, origin_of
from steppe.nn import Module, RNNBase
from steppe.nn.modules import _calling, _members
from steppe.optim import Optimizer, optimizer

#: Past this many values, checking them would cost more than a replay saves.
MAX_VALUES = 20_000

#: A parameter group, and a copy of it from when an optimizer stepped.
OptimizerStep = tuple[dict[str, Any], dict[str, Any]]
#: The guards, the tensors that were reached, and all that was reached by its address.
BuiltGuards = tuple[_Guards, list[Tensor], dict[int, object]]


class Kind(enum.IntEnum):
    """The checks of guards.cpp, which says what each takes."""

    ENTRIES = 0
    ITEMS = 1
    ATTRIBUTES = 2
    LIST = 3
    ITERATION = 4
    CELL = 5
    FUNCTION = 6
    FIELD = 7
    MEMBERS = 8


_ABSENT, _ANY_NUMBER, _ANY_POSITIVE = _guard_wildcards()
# The settings that a replay reads from a parameter group by itself.
_SCHEDULED = ("lr", "momentum", "betas")
_REFLECTORS = (delattr, dir, getattr, hasattr, setattr, vars)
_REFLECTING_METHODS = (object.__getattribute__, object.__getstate__, str.format, str.format_map)
_REFLECTING_CLASSES = (operator.attrgetter, operator.methodcaller)
# What functions and classes keep outside their dicts. Their names are also part of their text.
_NAME_FIELDS = ("__name__", "__qualname__")
_FUNCTION_FIELDS = (*_NAME_FIELDS, "__code__", "__defaults__", "__doc__", "__kwdefaults__")
_LRU_CACHE = type(functools.cache(len))
# The interpreter looks for these on a class, so gaining one is a change too.
_SLOT_NAMES = frozenset(name for name in (*dir(int), *dir(list)) if name.startswith("__"))
_CLASS_MEMBERS = (types.FunctionType, staticmethod, classmethod, property)


def _is_special(name: str) -> bool:
    return name.startswith("__") and name.endswith("__")


class GuardBuilder:
    """One walk. It goes breadth first, so that each object is named by its shortest path."""

    def __init__(self, executed: ExecutedCode, steps: Iterable[OptimizerStep]) -> None:
        self._executed = executed
        self._names_and_tables = executed.names.union(_members.TABLES)
        self._live: set[int] = set()
        for group, stepped in steps:
            self._live.add(id(group))
            # A replay reads these once, as it starts.
            for key in _SCHEDULED:
                if group.get(key) is not stepped.get(key) and group.get(key) != stepped.get(key):
                    raise Unguardable(f"it changes {key} after an optimizer's step")
        self._groups: list[tuple[dict[str, Any], str]] = []
        self._settings_read = {key for key in _SCHEDULED if executed.may_read_setting(key)}
        self._rows: list[tuple[Kind, object, object, object, str]] = []
        self._tensors: list[Tensor] = []
        self._seen: dict[int, object] = {}
        self._queue: deque[tuple[Any, str]] = deque()
        self._reached_code: set[int] = set()
        self._visitors: dict[type, list[Callable[[Any, str], None]]] = {}
        self._values = 0
        self._inspects = executed.inspects
        self._namespaces: list[tuple[object, str]] = []

    def build(self, function: object, roots: Iterable[object]) -> BuiltGuards:
        """Walks from the function and from the roots."""
        is_function = isinstance(function, types.FunctionType)
        if isinstance(function, types.MethodType):
            self._reach(function.__self__, "self")
        self._reach(function, getattr(function, "__name__", "") if is_function else "self")
        for root in roots:
            self._reach(root, f"<{type(root).__name__} argument>")
        self._globals()
        self._settings()
        self._drain()
        # A namespace is compared and shown by C code, which reads every attribute.
        while self._inspects and self._namespaces:
            self._attributes(*self._namespaces.pop(), None)
            self._drain()
        for group, path in self._groups:
            self._group(group, path)
        for code, _, _ in self._executed.user_code:
            if id(code) not in self._reached_code:
                raise Unguardable(
                    f"{code.co_qualname} ({code.co_filename}:{code.co_firstlineno}) ran, but "
                    "neither the arguments nor the variables of the function lead to it"
                )
        return _Guards(tuple(self._rows)), self._tensors, self._seen

    # The walk

    def _reach(self, value: object, path: str) -> None:
        kind = type(value)
        if kind is str:
            if value in _SCHEDULED:
                self._settings_read.add(value)
        elif kind not in CONSTANTS and id(value) not in self._seen:
            self._seen[id(value)] = value
            self._queue.append((value, path))

    def _drain(self) -> None:
        while self._queue:
            value, path = self._queue.popleft()
            kind = type(value)
            if (visitors := self._visitors.get(kind)) is None:
                visitors = self._visitors[kind] = self._visitors_for(kind, path)
            for visit in visitors:
                visit(value, path)

    def _count(self, values: int, path: str) -> None:
        self._values += values
        if self._values > MAX_VALUES:
            raise Unguardable(f"it reaches more than {MAX_VALUES} values, {path} among them")

    def _check(
        self, kind: Kind, subject: object, keys: object, expected: object, path: str
    ) -> None:
        self._rows.append((kind, subject, keys, expected, path))

    def _visitors_for(self, kind: type, path: str) -> list[Callable[[Any, str], None]]:
        """What to do with each instance of a type: a part for each base that holds state."""
        if issubclass(kind, type):
            return [self._class]
        if issubclass(kind, types.ModuleType):
            self._reach(kind, kind.__name__)
            return [self._module]
        if kind in HOLDERS:
            return [self._holder]
        if kind in C_METHODS:
            return [self._c_method]
        if kind is types.FunctionType:
            return [self._function]
        if issubclass(kind, types.BuiltinFunctionType):
            return [self._builtin]
        if kind is Generator:
            return [self._generator]
        if kind is _LRU_CACHE:
            return [self._lru_cache]
        if kind is functools.cached_property:
            return [lambda descriptor, path: self._reach(descriptor.func, path)]
        if kind.__name__ == "_ArrayFunctionDispatcher":
            return [self._library_callable]
        if is_library_constant(kind):
            return []

        visitors: list[Callable[[Any, str], None]] = []
        for base in kind.__mro__:
            if _is_python_class(base):
                if origin_of(base.__module__) is Origin.USER:
                    self._reach(base, base.__name__)
                visitors += self._slots(base)
            elif base in _BUILT_IN_PARTS:
                visitors.append(types.MethodType(_BUILT_IN_PARTS[base], self))
            elif (base.__module__, base.__name__) == ("steppe._C", "_Compiled"):
                visitors.append(self._wrapper)
            elif base is types.SimpleNamespace:
                visitors.append(lambda value, path: self._namespaces.append((value, path)))
            elif base not in SCALARS and base not in (object, Generic):
                name = f"{kind.__module__}.{kind.__qualname__}".removeprefix("builtins.")
                raise Unguardable(f"{path} is a {name}, whose state cannot be checked")
        # A path or a parsed command line is harmless until its library runs, which is refused.
        if origin_of(kind.__module__) is not Origin.IMPURE:
            self._reach(kind, kind.__name__)
        if kind.__dictoffset__ or _is_python_class(kind):
            names = self._names_for(kind)
            visit = self._layer if issubclass(kind, Module) else self._attributes
            visitors.append(lambda value, path: visit(value, path, names))
        return visitors

    # Variables

    def _entries(self, scope: dict[str, Any], names: Collection[str], path: str) -> None:
        if not names:
            return
        values = tuple(dict.get(scope, name, _ABSENT) for name in names)
        self._check(Kind.ENTRIES, scope, tuple(names), values, path)
        for name, value in zip(names, values):
            self._reach(value, f"{path}.{name}" if path else name)

    def _globals(self) -> None:
        scopes: dict[int, tuple[dict[str, Any], dict[str, None]]] = {}
        for code, scope, builtins in self._executed.user_code:
            summary = summarize(code)
            for name in summary.globals:
                for owner in (scope,) if name in scope else (scope, builtins):
                    scopes.setdefault(id(owner), (owner, {}))[1][name] = None
            for name, level in summary.imports:
                if level:
                    package = str(scope.get("__package__")).rsplit(".", level - 1)[0]
                    name = f"{package}.{name}".rstrip(".")
                self._entries(sys.modules, {name, name.partition(".")[0]}, "")
        for scope, names in scopes.values():
            self._entries(scope, names, "")

    def _settings(self) -> None:
        """The state that steppe's own Python code keeps."""
        self._reach(Tensor, "Tensor")
        for scope in map(vars, (_calling, _members, optimizer)):  # which have global hooks
            read = scope.keys() & self._executed.names
            self._entries(scope, [name for name in read if "global_" in name.lower()], "")
        module = sys.modules.get("steppe.distributions.distribution")
        if module and "_validate_args" in self._executed.names:
            self._reach(module.Distribution, "Distribution")
        if "steppe.distributions.kl" in self._executed.modules:
            self._reach(sys.modules["steppe.distributions.kl"]._RULES, "the rules of register_kl")
        if "steppe.distributed._groups" in self._executed.modules:
            self._entries(vars(sys.modules["steppe.distributed._groups"]), ["_world_changes"], "")

    def _module(self, module: types.ModuleType, path: str) -> None:
        scope = _own_attributes(module)
        origin = origin_of(scope.get("__name__"))
        if origin is Origin.IMPURE and (scope["__name__"] != "logging" or self._executed.reflects):
            raise Unguardable(f"it uses {scope['__name__']}, whose state cannot be checked")
        if origin is not Origin.USER:
            self._entries(scope, scope.keys() & self._executed.user_names, path)
        elif self._executed.reflects:
            self._attributes(module, path, None, self._is_public)
        else:
            self._entries(scope, self._executed.user_names, path)

    # Functions

    def _function(self, function: types.FunctionType, path: str) -> None:
        code, module = function.__code__, function.__globals__.get("__name__")
        is_users = origin_of(module) is Origin.USER
        if not is_users and is_impure(module, code.co_name):
            self._refuse_callable(module, code.co_name)
        if is_users:
            self._attributes(function, path, self._names_for(types.FunctionType))
            self._c_fields(function, types.FunctionType, _FUNCTION_FIELDS, path)
            # From Python 3.14, the first read of the annotations runs a function.
            annotate = getattr(function, "__annotate__", None)
            if id(getattr(annotate, "__code__", None)) in self._executed.codes:
                self._reach(annotate, f"{path}.__annotate__")
        if id(code) not in self._executed.codes:
            return
        if is_users:
            self._reach_code(code)
            parts = code, function.__defaults__, function.__kwdefaults__
            self._check(Kind.FUNCTION, function, None, parts, path)
            self._reach(function.__defaults__, f"{path}.__defaults__")
            self._reach(function.__kwdefaults__, f"{path}.__kwdefaults__")
        # A library's closure, such as a decorator's, may hold the user's function.
        for name, cell in zip(code.co_freevars, function.__closure__ or ()):
            if id(cell) in self._seen or (name == "__class__" and not is_users):
                continue
            self._seen[id(cell)] = cell
            try:
                content = cell.cell_contents
            except ValueError:
                content = _ABSENT
            self._check(Kind.CELL, cell, None, content, name)
            self._reach(content, name)

    def _reach_code(self, code: types.CodeType) -> None:
        self._reached_code.add(id(code))
        for constant in code.co_consts:
            if isinstance(constant, types.CodeType):
                self._reach_code(constant)

    def _c_fields(self, owner: object, base: type, names: Iterable[str], path: str) -> None:
        for name in names:
            if name in self._executed.user_names or (
                self._executed.inspects and name in _NAME_FIELDS
            ):
                self._field(vars(base)[name], owner, path)

    def _c_method(self, method: Any, path: str) -> None:
        self._inspects |= method.__name__ in INSPECTORS
        if method in _REFLECTING_METHODS and not self._executed.reflects:
            self._refuse_callable("builtins", f"{method.__qualname__} as {path}")
        self._reach(method.__objclass__, path)

    def _builtin(self, function: types.BuiltinFunctionType, path: str) -> None:
        owner = function.__self__
        self._inspects |= function.__name__ in INSPECTORS
        if isinstance(owner, str) and function.__name__ in FORMATTERS:
            # The watcher misses a call that comes from C, as in `map`.
            is_covered = self._executed.names.issuperset(attributes_in(owner))
            if not is_covered and not self._executed.reflects:
                self._refuse_callable("builtins", f"{owner!r}.{function.__name__} as {path}")
        if owner is not None and not isinstance(owner, types.ModuleType):
            return self._reach(owner, path)
        module = function.__module__ or getattr(owner, "__name__", "builtins")
        if origin_of(module) is Origin.USER or is_impure(module, function.__name__):
            self._refuse_callable(module, function.__name__)
        # Under its own name, ExecutedCode has seen how it is called.
        is_renamed = function in _REFLECTORS and path != function.__name__
        if is_renamed and not self._executed.reflects:
            self._refuse_callable(module, f"{function.__name__} as {path}")
        return None

    def _library_callable(self, function: Any, path: str) -> None:
        if is_impure(function.__module__, function.__name__):
            self._refuse_callable(function.__module__, function.__name__)

    def _refuse_callable(self, module: object, name: str) -> None:
        name = f"{module}.{name}".removeprefix("builtins.")
        raise Unguardable(f"it uses {name}, whose result may change unseen")

    def _wrapper(self, wrapper: Any, path: str) -> None:
        self._reach(wrapper.__wrapped__, path)

    def _lru_cache(self, cached: Any, path: str) -> None:
        # A full cache reuses its links, so the same links could come to hold other results.
        _, _, room, size = cached.cache_info()
        if size == room or "cache_info" in self._executed.user_names:
            raise Unguardable(f"{path} is a cache that is full, or whose counts are read")
        self._holder(cached, path)

    def _partial(self, partial: functools.partial[Any], path: str) -> None:
        for name in ("func", "args", "keywords"):
            self._reach(getattr(partial, name), f"{path}.{name}")

    def _property(self, descriptor: property, path: str) -> None:
        for function in (descriptor.fget, descriptor.fset, descriptor.fdel):
            self._reach(function, path)

    def _holder(self, holder: object, path: str) -> None:
        self._inspects |= getattr(holder, "__name__", None) in INSPECTORS
        for part in gc.get_referents(holder):
            self._reach(part, path)

    # Objects

    def _names_for(self, kind: type) -> frozenset[str] | None:
        """The attributes of an instance that may have been read, or None for all."""
        if self._executed.reflects:
            return None
        # Recurrent layers, distributions and transforms look their parameters up by computed names.
        if issubclass(kind, RNNBase):
            return None
        if not issubclass(kind, (Module, Optimizer, Tensor)) and any(
            str(base.__module__).startswith("steppe.distributions") for base in kind.__mro__
        ):
            return None
        return self._executed.names

    def _is_public(self, name: str, value: object) -> bool:
        """False for what the interpreter keeps on a class or a module, unless the user names it."""
        if name in self._executed.user_names or type(value) in _CLASS_MEMBERS:
            return True
        return not _is_special(name) and name != "_abc_impl"

    def _attributes(
        self,
        owner: object,
        path: str,
        names: frozenset[str] | None,
        follows: Callable[[str, object], bool] | None = None,
    ) -> None:
        found = {
            name: value
            for name, value in dict.items(_own_attributes(owner))
            if type(name) is str and (names is None or name in names)
        }
        self._check(Kind.ATTRIBUTES, owner, names, (type(owner), found), path)
        self._count(1 if follows else 1 + len(found), path)
        for name, value in found.items():
            if follows is None or follows(name, value):
                self._reach(value, f"{path}.{name}")

    def _layer(self, layer: Module, path: str, names: frozenset[str] | None) -> None:
        """A module's members count as attributes, since C looks them up in its tables."""
        with_tables = None if names is None else self._names_and_tables
        self._attributes(layer, path, with_tables, lambda name, _: names is None or name in names)
        for kind in _members.TABLES:
            table = _own_attributes(layer).get(kind)
            if not isinstance(table, dict) or type(table) not in (dict, OrderedDict):
                self._reach(table, f"{path}.{kind}")
                continue
            found = {name: table[name] for name in table if names is None or name in names}
            self._check(Kind.MEMBERS, table, names, (None, found), path)
            self._count(len(found), path)
            for name, member in found.items():
                self._reach(member, f"{path}.{name}")

    def _slots(self, base: type) -> list[Callable[[Any, str], None]]:
        names = self._names_for(base)
        return [
            functools.partial(self._field, descriptor)
            for name, descriptor in vars(base).items()
            if type(descriptor) is types.MemberDescriptorType and (names is None or name in names)
        ]

    def _field(self, descriptor: Any, owner: object, path: str) -> None:
        try:
            value = descriptor.__get__(owner)
        except AttributeError:
            value = _ABSENT
        path = f"{path}.{descriptor.__name__}"
        self._count(1, path)
        self._check(Kind.FIELD, owner, descriptor, value, path)
        self._reach(value, path)

    def _class(self, kind: type, path: str) -> None:
        module, path = kind.__module__, kind.__name__
        self._inspects |= path in INSPECTORS
        if kind in _REFLECTING_CLASSES and not self._executed.reflects:
            self._refuse_callable(module, f"{path} under another name")
        origin = origin_of(module)
        is_python = _is_python_class(kind)
        if origin is Origin.USER and not is_python:
            self._refuse_callable(module, path)
        if origin in (Origin.PURE, Origin.IMPURE):
            # A class written in Python shows itself by running.
            if is_impure(module, path) and not is_python:
                self._refuse_callable(module, path)
            return
        if not is_python and kind is not Tensor:
            return
        for base in (*kind.__bases__, type(kind)):
            self._reach(base, base.__name__)
        if origin is Origin.STEPPE:
            self._attributes(kind, path, self._executed.names, self._is_patch)
            return
        names = self._names_for(kind)
        if names is not None:
            special = {name for name in vars(kind) if _is_special(name) and name not in names}
            names = names | _SLOT_NAMES | (special - {"__annotations__", "__slotnames__"})
        self._attributes(kind, path, names, self._is_public)
        self._c_fields(kind, type, _NAME_FIELDS, path)
        self._check(Kind.FIELD, kind, vars(type)["__bases__"], kind.__bases__, f"{path}.__bases__")

    def _is_patch(self, name: str, value: Any) -> bool:
        """Whether a member of one of steppe's classes may be the user's work."""
        kind = type(value)
        if kind is types.FunctionType:
            is_own = origin_of(value.__globals__.get("__name__")) is Origin.STEPPE
            return not is_own or value.__closure__ is not None
        return name in self._executed.user_names and not _is_special(name) and kind is not property

    def _tensor(self, tensor: Tensor, path: str) -> None:
        self._tensors.append(tensor)

    def _generator(self, generator: Generator, path: str) -> None:
        if "seed" in self._executed.user_names and not path.endswith(".default_generator"):
            raise Unguardable(f"it may seed the random generator {path}")

    def _weak_reference(self, reference: weakref.ref[Any], path: str) -> None:
        # The guards keep the referent alive, so the reference goes on giving the same.
        self._reach(weakref.ref.__call__(reference), f"{path}()")

    # Containers

    def _items(self, items: Iterable[object], path: str) -> None:
        for i, item in enumerate(items):
            if type(item) not in CONSTANTS or type(item) is str:
                self._reach(item, f"{path}[{i}]")

    def _snapshot(self, base: Any, container: object, path: str) -> tuple[object, ...]:
        self._count(1 + base.__len__(container), path)
        items = tuple(base.__iter__(container))
        self._items(items, path)
        return items

    def _immutable(self, container: object, path: str) -> None:
        self._snapshot(tuple if isinstance(container, tuple) else frozenset, container, path)

    def _list(self, container: list[object], path: str) -> None:
        self._check(Kind.LIST, container, None, self._snapshot(list, container, path), path)

    def _iterable(self, container: object, path: str) -> None:
        base = set if isinstance(container, set) else deque
        self._check(Kind.ITERATION, container, base, self._snapshot(base, container, path), path)

    def _dict(self, container: dict[Any, Any], path: str) -> None:
        self._count(dict.__len__(container), path)  # a module's empty tables of hooks are cheap
        keys, values = tuple(dict.keys(container)), tuple(dict.values(container))
        if id(container) in self._live:
            self._groups.append((container, path))
        else:
            self._check(Kind.ITEMS, container, keys, values, path)
        for key, value in zip(keys, values):
            if type(key) in SCALARS:
                self._reach(value, f"{path}[{key!r}]")
            else:
                self._reach(key, f"a key of {path}")
                self._reach(value, f"{path}[...]")

    def _group(self, group: dict[str, Any], path: str) -> None:
        """Comes last, when it is known whether any variable holds a setting's key."""
        values = dict(group)
        for key in (key for key in _SCHEDULED if key not in self._settings_read):
            match key, values.get(key):
                case "lr", float() | int():
                    values[key] = _ANY_NUMBER
                case "momentum", float(momentum) if momentum > 0:  # 0 needs no buffers
                    values[key] = _ANY_POSITIVE
                case "betas", tuple((float(), second)):
                    values[key] = _ANY_NUMBER, second
        self._check(Kind.ITEMS, group, tuple(values), tuple(values.values()), path)

    def _ordered_dict(self, container: OrderedDict[Any, Any], path: str) -> None:
        if dict.__len__(container) < 2:  # as most tables of hooks are
            return
        # It keeps an order of its own, and hashes each key as it iterates.
        if any(type(key).__hash__.__class__ is types.FunctionType for key in dict.keys(container)):
            raise Unguardable(f"{path} is an OrderedDict whose keys are hashed by Python code")
        keys = tuple(OrderedDict.__iter__(container))
        self._check(Kind.ITERATION, container, OrderedDict, keys, path)

    def _default_dict(self, container: defaultdict[Any, Any], path: str) -> None:
        self._field(vars(defaultdict)["default_factory"], container, path)


# The C types whose state the walk can see.
_BUILT_IN_PARTS: dict[type, Callable[[GuardBuilder, Any, str], None]] = {
    Tensor: GuardBuilder._tensor,
    tuple: GuardBuilder._immutable,
    frozenset: GuardBuilder._immutable,
    list: GuardBuilder._list,
    set: GuardBuilder._iterable,
    deque: GuardBuilder._iterable,
    dict: GuardBuilder._dict,
    OrderedDict: GuardBuilder._ordered_dict,
    defaultdict: GuardBuilder._default_dict,
    functools.partial: GuardBuilder._partial,
    property: GuardBuilder._property,
    staticmethod: GuardBuilder._wrapper,
    classmethod: GuardBuilder._wrapper,
    weakref.ref: GuardBuilder._weak_reference,
}
