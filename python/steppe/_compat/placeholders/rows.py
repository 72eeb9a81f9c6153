"""The kinds of row in the table. Each function takes names that are separated by spaces."""

import contextlib
import copy
import dataclasses
import enum
import pkgutil
from collections.abc import Callable, Hashable, Iterator
from typing import Any, Literal, NamedTuple, NoReturn

from steppe import _C
from steppe._compat import manual


class Row(NamedTuple):
    """How a name behaves, and what makes its object from its module's name and its own."""

    kind: Literal["answers", "does nothing", "raises", "works"]
    make: Callable[[str, str], Any]
    #: The name that this one is another spelling of.
    target: str = ""


Rows = dict[str, Row]


def _each(names: str, row: Row) -> Rows:
    return dict.fromkeys(names.split(), row)


def _named(function: Any, module: str, name: str) -> Any:
    function.__module__, function.__name__, function.__qualname__ = module, name, name
    return function


def _copies_of(behaviour: Callable[..., Any]) -> Callable[[str, str], Any]:
    return lambda module, name: _named(lambda *a, **k: behaviour(*a, **k), module, name)


def _refuse(module: str, name: str) -> NoReturn:
    raise NotImplementedError(
        f"{module}.{name} is not implemented. It is a placeholder, which lets the packages that "
        f"name it be imported. See {manual.page()}"
    )


# Names that answer


def probes(answer: object, names: str) -> Rows:
    """Functions that give the one answer that is true of steppe."""

    def make(module: str, name: str) -> Any:
        if isinstance(answer, Hashable):
            return _named(lambda *_, **__: answer, module, name)
        return _named(lambda *_, **__: copy.copy(answer), module, name)

    return _each(names, Row("answers", make))


def values(**constants: object) -> Rows:
    """Constants, types for annotations, and settings that have nothing to act on."""

    def row(value: object) -> Row:
        return Row("answers", lambda *_: value)

    return {name: row(value) for name, value in constants.items()}


def enumeration(name: str, members: str) -> Rows:
    """The choices for an argument of some other placeholder."""

    def make(module: str, name: str) -> Any:
        create: Any = enum.Enum
        return create(name, members, module=module)

    return {name: Row("answers", make)}


def records(names: str, fields: str = "") -> Rows:
    """Classes that only describe an argument of some other placeholder, and so have instances."""

    def make(module: str, name: str) -> type:
        members = [(field, object, dataclasses.field(default=None)) for field in fields.split()]
        record = dataclasses.make_dataclass(name, members, frozen=True)
        record.__module__ = module
        return record

    return _each(names, Row("answers", make))


def errors(base: type[Exception], names: str) -> Rows:
    """Exceptions and warnings that programs catch or filter, and that steppe never raises."""
    return _each(names, Row("answers", lambda m, name: type(name, (base,), {"__module__": m})))


# Names that do nothing, because they cannot change a result


def _unchanged(function: Any) -> Any:
    return function


def no_ops(names: str) -> Rows:
    """Hints and registrations that return nothing."""
    return _each(names, Row("does nothing", _copies_of(lambda *_, **__: None)))


def decorators(names: str) -> Rows:
    """Decorators, with or without options, that give their function back."""

    def decorate(target: Any = None, *_: object, **__: object) -> Any:
        return target if callable(target) or isinstance(target, property | list) else _unchanged

    return _each(names, Row("does nothing", _copies_of(decorate)))


def registrations(names: str) -> Rows:
    """Decorators that always take arguments, of which the first may be a function."""
    return _each(names, Row("does nothing", _copies_of(lambda *_, **__: _unchanged)))


def contexts(names: str) -> Rows:
    """Context managers, which also serve as decorators."""

    @contextlib.contextmanager
    def nothing(*_: object, **__: object) -> Iterator[None]:
        yield

    return _each(names, Row("does nothing", _copies_of(nothing)))


# Names that raise when they are called


def _function(module: str, name: str) -> Any:
    return _named(lambda *_, **__: _refuse(module, name), module, name)


def functions(names: str) -> Rows:
    """Functions that raise."""
    return _each(names, Row("raises", _function))


def classes(names: str, methods: str = "") -> Rows:
    """Classes for `isinstance`, annotations and subclassing, which have no instances."""

    def make(module: str, name: str) -> type:
        members = {
            each: staticmethod(_function(module, f"{name}.{each}")) for each in methods.split()
        }
        return type(
            name,
            (),
            {
                "__module__": module,
                "__new__": _function(module, name),
                "__class_getitem__": classmethod(lambda cls, _: cls),
                **members,
            },
        )

    return _each(names, Row("raises", make))


def operators(names: str, overloads: str = "default") -> Rows:
    """Entries of `ops`, whose overloads serve as keys of tables."""

    def make(module: str, name: str) -> Any:
        packet = _function(module, name)
        vars(packet).update(
            {each: _function(module, f"{name}.{each}") for each in overloads.split()}
        )
        packet.overloads = overloads.split
        return packet

    return _each(names, Row("raises", make))


class _Dtype:
    """A dtype that no tensor has. Each has its own class, which is what an op's refusal names."""

    is_complex = False

    def __repr__(self) -> str:
        return repr(_C.float32).replace("float32", type(self).__name__)  # "torch." under that name

    def __reduce__(self) -> str:
        return type(self).__name__


def dtypes(names: str, itemsize: int = 1, **limits: float) -> Rows:
    """Dtypes that no op takes. A floating one has the `limits` that `finfo` gives."""

    def make(module: str, name: str) -> Any:
        members = {
            "__module__": module,
            "itemsize": itemsize,
            "is_complex": "complex" in name,
            "is_floating_point": "float" in name,
            "is_signed": limits["min"] < 0 if limits else "uint" not in name,
            "_limits": limits,
        }
        return type(name, (_Dtype,), members)()

    return _each(names, Row("raises", make))


# Other spellings


def same_as(module: str, names: str) -> Rows:
    """The objects of these names in another module of steppe, real or not.

    "new=old" gives one another name.
    """

    def row(name: str) -> Row:
        home = f"steppe.{module}".rstrip(".")
        return Row("works", lambda *_: pkgutil.resolve_name(f"{home}:{name}"), f"{home}.{name}")

    return {each.partition("=")[0]: row(each.rpartition("=")[2]) for each in names.split()}
