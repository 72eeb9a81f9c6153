"""Writes the type stubs of the extension, with its docstrings. The build runs this.

usage: make_stubs.py EXTENSION FOLDER

nanobind's own generator cannot describe Tensor, which is a plain CPython type.
"""

import importlib.util
import re
import sys
import textwrap
import types
from collections.abc import Iterator
from pathlib import Path
from typing import Any

HEADER = """\
# Made by the build from the extension's signatures.
# mypy: disable-error-code="overload-overlap, overload-cannot-match, override, misc"
import builtins
import collections.abc
import typing

from numpy.typing import NDArray

import steppe._C
import steppe._tuples
import steppe.storage
"""

VALUE = "Tensor | float | NDArray[typing.Any]"
ARITHMETIC = ["add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "and", "or", "xor"]

# The type's slots, and what steppe._tensor adds to it.
TENSOR_PROTOCOLS = [
    *(
        f"__{p}{op}__(self, other: {VALUE}, /) -> Tensor"
        for op in ARITHMETIC
        for p in ("", "r", "i")
    ),
    *(f"__{op}__(self, other: {VALUE}, /) -> Tensor" for op in ("lt", "le", "gt", "ge")),
    *(f"__{op}__(self, other: object, /) -> Tensor" for op in ("eq", "ne")),
    *(f"__{op}__(self) -> Tensor" for op in ("neg", "pos", "abs", "invert")),
    *(f"__{op}__(self) -> int" for op in ("int", "index", "len", "hash")),
    "__matmul__(self, other: Tensor, /) -> Tensor",
    "__new__(cls, *args: object) -> typing.Self",
    "__bool__(self) -> bool",
    "__float__(self) -> float",
    "__getitem__(self, key: object, /) -> Tensor",
    "__setitem__(self, key: object, value: Tensor | float, /) -> None",
    "__iter__(self) -> collections.abc.Iterator[Tensor]",
    "__contains__(self, element: Tensor | float, /) -> bool",
    "__reversed__(self) -> Tensor",
    "__array__(self, dtype: object = None, copy: object = None) -> NDArray[typing.Any]",
    "__dlpack__(self, **options: object) -> object",
    "__dlpack_device__(self) -> tuple[int, int]",
    "new(self, *args: object, device: object = None) -> Tensor",
    "apply_(self, callable: object) -> Tensor",
    "narrow_copy(self, dim: int, start: int, length: int) -> Tensor",
    "untyped_storage(self) -> steppe.storage.UntypedStorage",
    "storage(self) -> steppe.storage.TypedStorage",
    "set_(self, source: object = None, storage_offset: int = 0, size: object = None, "
    "stride: object = None) -> Tensor",
    "is_set_to(self, tensor: Tensor) -> bool",
    "share_memory_(self) -> Tensor",
    "is_shared(self) -> bool",
    "is_nonzero(self) -> bool",
    "is_same_size(self, other: Tensor) -> bool",
    "is_signed(self) -> bool",
    "type(self, dtype: object = None, non_blocking: bool = False) -> object",
]
WRITABLE = {"data", "grad", "requires_grad"}

# Tensor has members named `int`, `dtype` and so on, so every type is spelled in full.
FULL_NAMES = {
    **{name: f"builtins.{name}" for name in ("bool", "int", "float")},
    **{
        name: f"steppe._C.{name}" for name in ("Tensor", "Node", "dtype", "device", "memory_format")
    },
    **{name: f"steppe._tuples.{name}" for name in ("Size", "ValuesAndIndices")},
    "list": "list[typing.Any]",
    "object": "typing.Any",
    "tuple": "tuple[typing.Any, ...]",
    "dict": "dict[typing.Any, typing.Any]",
}
TYPE_NAME = re.compile(r"(?<=[ \[])(?:steppe\.)?(\w+)(?![\w.\[(]|: )")


def qualified(text: str) -> str:
    text = re.sub(r"ndarray\[[^]]*]", "object", text)
    text = re.sub(r"collections\.abc\.Callable(?!\[)", r"\g<0>[..., object]", text)
    text = re.sub(r"(\*\w+)(?=[,)])", r"\1: object", text)
    return TYPE_NAME.sub(lambda name: FULL_NAMES.get(name[1], name[0]), text)


def definition(signature: str, doc: str | None = None, decorator: str = "") -> str:
    body = f"\n    {doc!r}" if doc else " ..."
    return (f"@{decorator}\n" if decorator else "") + f"{qualified(signature)}:{body}"


def function_stubs(name: str, function: Any, method: bool = False) -> Iterator[str]:
    overloads = []
    for signature, doc, defaults in getattr(function, "__wrapped__", function).__nb_signature__:
        signature = re.sub(r"^def \w+", f"def {name}", signature)
        for index, value in reversed(list(enumerate(defaults or ()))):
            shown = repr(value) if isinstance(value, int | float | str | None) else "..."
            signature = re.sub(rf"\\=?{index}", shown, signature)
        if method:
            signature = re.sub(r"\(\w+(: [^,)]+)?", "(self", signature, count=1)
        overloads.append((signature, doc))
        if getattr(function, "variadic", False):
            spread = re.sub(r"self, (\w+): [^,)]+(, \*(?=,))?", r"self, *\1: int", signature)
            overloads.append((spread, None))
    for signature, doc in overloads:
        yield definition(signature, doc, "typing.overload" if len(overloads) > 1 else "")


def member_stubs(name: str, member: Any) -> Iterator[str]:
    if hasattr(getattr(member, "__wrapped__", member), "__nb_signature__"):
        yield from function_stubs(name, member, method=True)
    elif isinstance(member, property):
        getter: Any = member.fget
        result = getter.__nb_signature__[0][0].partition(" -> ")[2]
        yield definition(f"def {name}(self) -> {result}", member.__doc__, "property")
    elif isinstance(member, types.GetSetDescriptorType) and not name.startswith("_"):
        result, _, doc = (member.__doc__ or "").partition(": ")
        yield definition(f"def {name}(self) -> {result}", doc, "property")
        if name in WRITABLE:
            yield definition(f"def {name}(self, value: {result}) -> None", None, f"{name}.setter")


def class_stub(name: str, kind: type) -> str:
    members = [repr(kind.__doc__ or "")]
    for member_name, member in sorted(vars(kind).items()):
        members += member_stubs(member_name, member)
    if name == "Tensor":
        members += [definition(f"def {signature}") for signature in TENSOR_PROTOCOLS]
        members.append("_make_subclass: typing.ClassVar[collections.abc.Callable[..., typing.Any]]")
        members.append("__torch_function__: typing.Any")
    if name == "device":
        members.append(definition("def __enter__(self) -> device"))
        members.append(definition("def __exit__(self, *exception) -> None"))
    base = "(RuntimeError)" if issubclass(kind, Exception) else ""
    return f"class {name}{base}:\n" + textwrap.indent("\n".join(members), "    ")


def module_stub(module: types.ModuleType) -> str:
    parts = [HEADER]
    for name, item in sorted(vars(module).items()):
        if isinstance(item, type):
            parts.append(class_stub(name, item))
        elif hasattr(getattr(item, "__wrapped__", item), "__nb_signature__"):
            parts += function_stubs(name, item)
        elif name == "_op_kinds":
            parts.append(f"{name}: dict[str, str]")
        elif not name.startswith("__") and not isinstance(item, types.ModuleType):
            kind = type(item).__name__
            parts.append(f"{name}: {FULL_NAMES.get(kind, f'steppe._C.{kind}')}")
    return "\n".join(parts) + "\n"


def load_extension(path: str) -> types.ModuleType:
    """Loads it under a bare package, since the real one would look for an installed extension."""
    package = sys.modules["steppe"] = types.ModuleType("steppe")
    package.__path__ = [str(Path(__file__).parents[1] / "python" / "steppe")]
    spec = importlib.util.spec_from_file_location("steppe._C", path)
    assert spec is not None and spec.loader is not None
    extension = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(extension)
    return extension


def main(extension_path: str, folder: str) -> None:
    extension = load_extension(extension_path)
    modules = {"__init__": extension}
    for name, item in vars(extension).items():
        if isinstance(item, types.ModuleType) and name != "_methods":
            modules[name] = item
    Path(folder).mkdir(parents=True, exist_ok=True)
    for name, module in modules.items():
        (Path(folder) / f"{name}.pyi").write_text(module_stub(module))


if __name__ == "__main__":
    main(*sys.argv[1:])
