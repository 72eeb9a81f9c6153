"""Works out from bytecode which names the code that ran may have read."""

import builtins
import dis
import functools
import itertools
import re
import sys
from collections.abc import Iterable, Iterator
from types import CodeType
from typing import Any, NamedTuple

from steppe._compile.guards.origins import Origin, Unguardable, origin_of

#: A code object that ran, with its globals and builtins.
ScopedCode = tuple[CodeType, dict[str, Any], dict[str, Any]]

#: Each release adds opcodes and changes others, and a misread one could give a stale answer. Raise
#: this only once the tables below cover the new release's `dis.opmap`.
NEWEST_PYTHON = (3, 14)

_GLOBAL_OPS = frozenset(
    "DELETE_GLOBAL LOAD_FROM_DICT_OR_GLOBALS LOAD_GLOBAL LOAD_NAME STORE_GLOBAL".split()
)
_CONSTANT_LOADS = {"LOAD_CONST", "LOAD_SMALL_INT"}
_LOCAL_LOADS = {"LOAD_DEREF", "LOAD_FAST", "LOAD_FAST_BORROW", "LOAD_FAST_CHECK"}
_PLAIN_LOADS = _CONSTANT_LOADS | _LOCAL_LOADS | {"LOAD_GLOBAL"}
_FILLERS = {"EXTENDED_ARG", "PRECALL", "PUSH_NULL"}

# With these, code uses attributes whose names it does not contain.
_LOOKUPS = {"delattr", "getattr", "hasattr", "setattr"}
_REFLECTION = frozenset(
    "__dict__ __getattribute__ __getstate__ __reduce__ __reduce_ex__ attrgetter dir methodcaller "
    "vars".split()
)
_REFLECTING_MODULES = frozenset(
    "annotationlib copy copyreg dataclasses inspect json pprint string".split()
)
# In a library, these describe an object or check it against a protocol.
_REFLECTING_FUNCTIONS = {"steppe": ("extra_repr",), "typing": ("__instancecheck__",)}

#: The methods of a string that look up the attributes which it names.
FORMATTERS = ("format", "format_map")
#: The functions and methods, written in C, that compare or show what they are given.
INSPECTORS = frozenset(
    "__contains__ __eq__ __format__ __mod__ __ne__ __repr__ __str__ array_equal ascii bisect "
    "bisect_left bisect_right contains count countOf eq format format_map groupby heapify heappop "
    "heappush index indexOf insort max min mod ne remove repr sort sorted str".split()
)
_FORMAT_OPS = {"CONVERT_VALUE", "FORMAT_SIMPLE", "FORMAT_VALUE", "FORMAT_WITH_SPEC"}

# A replay raises a kernel's error past the handler, whose code it has never seen.
_KERNEL_ERRORS = frozenset(
    "BaseException Exception IndexError LinAlgError LookupError RuntimeError ValueError".split()
)

# A replay would neither move a generator's position nor see where it is.
_SEEDING = frozenset("get_state initial_seed manual_seed set_state".split())
_FILE_MODULES = ("steppe.serialization", "steppe.safetensors")


class CodeSummary(NamedTuple):
    """What one of the user's code objects reads, besides attributes."""

    globals: tuple[str, ...]
    imports: tuple[tuple[str, int], ...]  # names with their levels
    reflects: bool
    inspects: bool  # it may compare or show an object
    unpacks: bool  # `**mapping`
    catches: bool  # an error that a kernel may raise


def _strings(constants: Iterable[object]) -> Iterator[str]:
    for constant in constants:
        if isinstance(constant, str):
            yield constant
        elif isinstance(constant, (tuple, frozenset)):
            yield from _strings(constant)


def attributes_in(template: str) -> list[str]:
    """The attributes that `template.format` looks up."""
    fields = re.findall(r"\{((?:\[[^]]*]|[^{}:!])*)", template)
    return [name for field in fields for name in re.findall(r"\.([^.[]+)", field)]


def _takes_formatter(op: dis.Instruction) -> bool:
    """Whether it loads `format` to pass it on. The watcher sees the template of a direct call."""
    is_call = sys.version_info >= (3, 12) and bool((op.arg or 0) & 1)
    return op.opname in ("LOAD_ATTR", "LOAD_SUPER_ATTR") and op.argval in FORMATTERS and not is_call


def _inspects(op: dis.Instruction, before: dis.Instruction) -> bool:
    """Whether the instruction may have C code read a whole object. A constant is no such object."""
    is_remainder = op.opname == "BINARY_OP" and op.argrepr in ("%", "%=")
    if is_remainder or op.opname in ("COMPARE_OP", "CONTAINS_OP"):
        return op.is_jump_target or before.opname not in _CONSTANT_LOADS
    return op.opname in _FORMAT_OPS


def _has_literal_name(rest: list[dis.Instruction]) -> bool:
    """Whether what follows `getattr` is `(a.b, "name")` or `(a.b, "name", c)`."""
    if not rest or rest[0].opname not in _PLAIN_LOADS:
        return False
    match [op for op in rest[1:] if op.opname != "LOAD_ATTR"]:
        case [name, call, *_] if (call.opname, call.arg) == ("CALL", 2):
            return name.opname == "LOAD_CONST"
        case [name, default, call, *_] if (call.opname, call.arg) == ("CALL", 3):
            return name.opname == "LOAD_CONST" and default.opname in _PLAIN_LOADS
    return False


def _names_kernel_error(clause: list[dis.Instruction]) -> bool:
    """Whether the `except` clause that the last instruction tests may match a kernel's error."""
    operands = 1
    for after, op in itertools.pairwise(reversed(clause)):
        is_builtin = op.opname == "LOAD_GLOBAL" and hasattr(builtins, op.argval)
        if after.is_jump_target:
            break
        if op.opname == "BUILD_TUPLE":
            operands += op.argval - 1
        elif is_builtin and op.argval not in _KERNEL_ERRORS:
            operands -= 1
        else:
            break
        if operands == 0:
            return False
    return True


@functools.lru_cache(maxsize=1024)
def summarize(code: CodeType) -> CodeSummary:
    """Reads the bytecode."""
    ops = [op for op in dis.get_instructions(code) if op.opname not in _FILLERS]
    names: dict[str, None] = {}
    imports = []
    reflects, unpacks = not _REFLECTION.isdisjoint(code.co_names), False
    catches = "suppress" in code.co_names and not _KERNEL_ERRORS.isdisjoint(code.co_names)
    for i, op in enumerate(ops):
        if op.opname in _GLOBAL_OPS:
            names[op.argval] = None
            if op.argval in _LOOKUPS and not _has_literal_name(ops[i + 1 : i + 12]):
                reflects = True
        elif op.opname == "IMPORT_NAME":
            imports.append((op.argval, ops[i - 2].argval))
        elif op.opname == "MATCH_CLASS":
            reflects = True
        elif op.opname in ("DICT_MERGE", "DICT_UPDATE"):
            unpacks = True
        elif op.opname == "PUSH_EXC_INFO":
            first = next(later for later in ops[i + 1 :] if later.opname != "NOP")
            catches |= first.opname == "POP_TOP"  # a bare `except:`
        elif op.opname in ("CHECK_EXC_MATCH", "CHECK_EG_MATCH"):
            catches |= _names_kernel_error(ops[: i + 1])
    reflects |= any(map(_takes_formatter, ops))
    inspects = not INSPECTORS.isdisjoint(code.co_names) or any(map(_inspects, ops[1:], ops))
    return CodeSummary(tuple(names), tuple(imports), reflects, inspects, unpacks, catches)


class ExecutedCode:
    """What all the code that ran in one call may have read."""

    def __init__(self, executed: Iterable[ScopedCode], templates: Iterable[str]) -> None:
        if sys.version_info[:2] > NEWEST_PYTHON:
            raise Unguardable(
                f"steppe does not know the bytecode of Python {sys.version.split()[0]}"
            )
        self.codes: set[int] = set()
        self.modules: set[str] = set()
        self.user_code: list[ScopedCode] = []
        self.user_names = {name for template in templates for name in attributes_in(template)}
        self.reflects = not _REFLECTION.isdisjoint(self.user_names)
        self.inspects = False
        self.unpacks = False
        names = {"setup_context", *self.user_names}  # the first is looked up from C++
        for scoped in executed:
            code, scope, _ = scoped
            self.codes.add(id(code))
            module = scope.get("__name__")
            # Its own name counts, since C may have looked it up: `__call__`, or `backward`.
            own = (code.co_name, *code.co_names, *_strings(code.co_consts))
            names.update(own)
            if origin_of(module) is Origin.USER:
                self.user_code.append(scoped)
                self.user_names.update(own)
                summary = summarize(code)
                if summary.catches:
                    raise Unguardable(
                        f"{code.co_qualname} ({code.co_filename}:{code.co_firstlineno}) catches "
                        "errors that depend on values"
                    )
                self.reflects |= summary.reflects
                self.inspects |= summary.inspects
                self.unpacks |= summary.unpacks
            else:
                self.modules.add(str(module))
                package = str(module).partition(".")[0]
                self.reflects |= code.co_name in _REFLECTING_FUNCTIONS.get(package, ())
                self.inspects |= package != "steppe" and summarize(code).inspects
        if "__annotations__" in self.user_names:  # where Python 3.14 keeps those of a class
            self.user_names.add("__annotations_cache__")
        self.names = frozenset(names | self.user_names)
        self.reflects |= not _REFLECTING_MODULES.isdisjoint(self.modules)
        self._refuse_effects()

    def _refuse_effects(self) -> None:
        if "steppe.random" in self.modules or not _SEEDING.isdisjoint(self.names):
            raise Unguardable("it seeds a random generator, or reads or sets its state")
        # As for a tensor's hooks, their effects are the point.
        if "BackwardHookFunction" in self.names:
            raise Unguardable("it calls a module that has backward hooks")
        for module in self.modules:
            if module.startswith(_FILE_MODULES):
                raise Unguardable(f"it reads or writes a file with {module}")
            if origin_of(module) is Origin.IMPURE:
                raise Unguardable(f"it calls into {module}, whose state cannot be checked")

    def may_read_setting(self, key: str) -> bool:
        """Whether the user's code may have taken this entry out of a parameter group."""
        names = self.user_names
        takes_all = self.unpacks or self.inspects or "items" in names or "values" in names
        if "__repr__" in self.names:  # an optimizer's shows them
            return True
        return key in names or (takes_all and ("param_groups" in names or "state_dict" in names))
