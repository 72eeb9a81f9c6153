"""Tracing, and TorchScript's annotations. There is no TorchScript: scripted code runs as Python."""

import builtins
import types
import typing
from typing import Any, NamedTuple, TypeVar
from typing import Final as Final

from steppe import _C
from steppe._compat import placeholders as _placeholders
from steppe.jit._trace import (
    ScriptFunction,
    ScriptModule,
    TracedModule,
    TracerWarning,
    trace,
    trace_module,
)
from steppe.nn import Module as _Module

__all__ = [
    "Attribute",
    "Final",
    "ScriptFunction",
    "ScriptModule",
    "TracedModule",
    "TracerWarning",
    "annotate",
    "export",
    "ignore",
    "is_scripting",
    "is_tracing",
    "isinstance",
    "script",
    "script_if_tracing",
    "trace",
    "trace_module",
    "unused",
]

_T = TypeVar("_T")


class Attribute(NamedTuple):
    """A module's attribute with its type. `script` leaves only the value."""

    value: Any
    type: Any


def is_scripting() -> bool:
    """Always False."""
    return False


def is_tracing() -> bool:
    """Whether `trace` or `infer.nuts` is recording this call."""
    return _C._is_tracing()


def annotate(the_type: Any, the_value: _T) -> _T:
    """Gives the value back."""
    return the_value


def isinstance(obj: Any, target_type: Any) -> bool:
    """As the built-in, but it also checks the items of a type like `list[Tensor]`."""
    origin, parts = typing.get_origin(target_type), typing.get_args(target_type)
    if builtins.isinstance(target_type, tuple):
        return any(isinstance(obj, each) for each in target_type)
    if origin in (typing.Union, types.UnionType):
        return isinstance(obj, parts)
    if target_type is Any:
        return True
    if not builtins.isinstance(obj, origin or target_type):
        return False
    if not parts:
        return True
    if origin is dict:
        return all(isinstance(item, types.GenericAlias(tuple, parts)) for item in obj.items())
    if origin is tuple and parts[-1] is not ...:
        return len(obj) == len(parts) and all(map(isinstance, obj, parts))
    return all(isinstance(item, parts[0]) for item in obj)


def script(obj: _T, optimize: Any = None, *, example_inputs: Any = None) -> _T:
    """Gives the function, class or module back. `steppe.compile` is what makes one faster."""
    for module in obj.modules() if builtins.isinstance(obj, _Module) else ():
        for name, held in list(vars(module).items()):
            if builtins.isinstance(held, Attribute):
                setattr(module, name, held.value)
    return obj


def export(fn: _T) -> _T:
    """Gives the function back."""
    return fn


def ignore(drop: Any = False, **options: Any) -> Any:
    """A decorator, with or without options, that gives the function back."""
    return export if builtins.isinstance(drop, bool) else drop


unused = script_if_tracing = _script_if_tracing = export

_placeholders.extend(__name__)
