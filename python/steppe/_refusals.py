"""Finds the argument for which a bound function refused a call. Only a failed call comes here."""

import ast
import numbers
import operator
import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from steppe import _C


class Fault(NamedTuple):
    """Why one signature does not fit. The one that got furthest is reported."""

    progress: int
    text: str
    expected: str = ""


def _is_integer(value: Any) -> bool:
    try:
        return -(2**63) <= operator.index(value) < 2**63
    except (TypeError, RuntimeError):
        return False


def _is_number(value: Any) -> bool:
    if isinstance(value, _C.Tensor):
        return value.numel() == 1
    return isinstance(value, numbers.Real) and (not isinstance(value, int) or _is_integer(value))


_CHECKS: dict[str, Callable[[Any], bool]] = {
    "int": _is_integer,
    "float": _is_number,
    "complex": lambda value: isinstance(value, complex) or _is_number(value),
    "bool": lambda value: isinstance(value, bool),
    "str": lambda value: isinstance(value, str),
    "None": lambda value: value is None,
    "dtype": lambda value: (
        isinstance(value, _C.dtype) or any(value is x for x in (bool, int, float))
    ),
}


def _fits(value: Any, kind: ast.expr) -> bool:
    if isinstance(kind, ast.BinOp):
        return _fits(value, kind.left) or _fits(value, kind.right)
    if isinstance(kind, ast.Subscript) and ast.unparse(kind.value).endswith("Sequence"):
        return isinstance(value, list | tuple) and all(_fits(item, kind.slice) for item in value)
    name = ast.unparse(kind).rpartition(".")[2]
    if name in _CHECKS:
        return _CHECKS[name](value)
    return isinstance(value, getattr(_C, name, object))


def _describe(value: Any) -> str:
    if isinstance(value, list | tuple) and value:
        return f"a {type(value).__name__} of {', '.join(dict.fromkeys(map(_describe, value)))}"
    if type(value) is int and not _is_integer(value):
        return "an int that does not fit 64 bits"
    kind = type(value)
    if kind.__module__.partition(".")[0] in ("builtins", "steppe"):
        return "None" if value is None else kind.__name__
    return f"{kind.__module__}.{kind.__name__}"


def _faults(signature: str, args: list[Any], kwargs: dict[str, Any]) -> Iterator[Fault]:
    # nanobind writes a default as a backslash and its number.
    definition: Any = ast.parse(re.sub(r"\\=?\d+", "...", signature) + ": ...").body[0]
    spec: ast.arguments = definition.args
    positional = spec.posonlyargs + spec.args
    by_name = {each.arg: each for each in spec.args + spec.kwonlyargs}
    given = {each.arg: value for each, value in zip(positional, args)}
    for name in kwargs:
        if name in given and name in by_name:
            yield Fault(len(kwargs.keys() & by_name), f"got argument {name!r} twice")
        elif name not in by_name and not spec.kwarg:
            yield Fault(len(kwargs.keys() & by_name), f"has no argument {name!r}")
    if len(args) > len(positional) and not spec.vararg:
        text = f"takes at most {len(positional)} positional arguments, but got {len(args)}"
        if spec.kwonlyargs:
            text += f". Give {spec.kwonlyargs[0].arg!r} by name"
        yield Fault(len(kwargs) + len(positional), text)
    given |= kwargs
    required = positional[: len(positional) - len(spec.defaults)]
    required += [each for each, default in zip(spec.kwonlyargs, spec.kw_defaults) if not default]
    for each in required:
        if each.arg not in given:
            yield Fault(100, f"missing argument {each.arg!r}")
    for place, each in enumerate(positional + spec.kwonlyargs):
        if each.arg in given and each.annotation and not _fits(given[each.arg], each.annotation):
            expected = re.sub(r"[\w.]+\.", "", ast.unparse(each.annotation))
            text = (
                f"expected argument {each.arg!r} to be {{}}, but got {_describe(given[each.arg])}"
            )
            yield Fault(200 + place, text, expected)


# The older forms of calls, with the factors (`#`) among the tensors (`T`), and the factors' names.
_OLD_FORMS: dict[str, tuple[tuple[str, ...], tuple[str, ...]]] = {
    **dict.fromkeys(("add", "sub"), (("T#T",), ("alpha",))),
    **dict.fromkeys(("addcdiv", "addcmul"), (("T#TT",), ("value",))),
    **dict.fromkeys(
        ("addbmm", "addmm", "addmv", "addr", "baddbmm"),
        (("T#TT", "#TTT", "T##TT", "#T#TT"), ("beta", "alpha")),
    ),
}


def _is_a(kind: str, value: Any) -> bool:
    if isinstance(value, _C.Tensor):
        return kind == "T" or value.ndim == 0
    return kind == "#" and isinstance(value, numbers.Number)


def call_old_form(name: str, function: Any, args: list[Any], kwargs: dict[str, Any]) -> Any:
    """The result of a call such as `x.add_(-0.1, y)`, or None if it has no such form."""
    forms, names = _OLD_FORMS.get(name.removesuffix("_"), ((), ()))
    for form in forms:
        if not kwargs and len(form) == len(args) and all(map(_is_a, form, args)):
            factors = (value for kind, value in zip(form, args) if kind == "#")
            tensors = (value for kind, value in zip(form, args) if kind == "T")
            return function(*tensors, **dict(zip(names, factors)))
    return None


def explain(
    error: TypeError, name: str, function: Any, args: list[Any], kwargs: dict[str, Any]
) -> str | None:
    """The message to raise in place of `error`, or None if that is not this call's refusal."""
    if not str(error).startswith(f"{function.__name__}(): incompatible function arguments"):
        return None
    firsts = (next(_faults(each[0], args, kwargs), None) for each in function.__nb_signature__)
    faults = [fault for fault in firsts if fault]
    if not faults:
        shown = [*map(_describe, args), *(f"{k}={_describe(v)}" for k, v in kwargs.items())]
        return f"{name}: cannot take the arguments ({', '.join(shown)})"
    best = max(faults, key=lambda fault: fault.progress)
    kinds = (
        kind for each in faults if each.text == best.text for kind in each.expected.split(" | ")
    )
    return f"{name}: {best.text.replace('{}', ' or '.join(dict.fromkeys(kinds)))}"
