"""Works out from bytecode which names the code that ran may have read."""

import builtins
import dis
import functools
import re
import sys
from collections.abc import Iterable, Iterator
from types import CodeType
from typing import Any, NamedTuple

from steppe._compile.guards.origins import Origin, Unguardable, origin_of

#: A code object that ran, with its globals and builtins.
Run = tuple[CodeType, dict[str, Any], dict[str, Any]]

_GLOBAL_OPS = {"LOAD_GLOBAL", "STORE_GLOBAL", "DELETE_GLOBAL", "LOAD_NAME"}
_PLAIN_LOADS = {"LOAD_FAST", "LOAD_FAST_BORROW", "LOAD_DEREF", "LOAD_GLOBAL", "LOAD_CONST"}
_FILLERS = {"EXTENDED_ARG", "PRECALL", "PUSH_NULL"}

# With these, code uses attributes whose names it does not contain.
_LOOKUPS = {"delattr", "getattr", "hasattr", "setattr"}
_REFLECTION = frozenset(
    "__dict__ __getattribute__ __getstate__ __reduce__ __reduce_ex__ attrgetter dir methodcaller "
    "vars".split()
)
_REFLECTING_MODULES = frozenset("copy copyreg dataclasses inspect json pprint string".split())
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


class Reads(NamedTuple):
    """What one of the user's code objects reads, besides attributes."""

    globals: tuple[str, ...]
    imports: tuple[tuple[str, int], ...]  # names with their levels
    reflects: bool
    inspects: bool  # it may compare or show an object
    spreads: bool  # `**mapping`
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


def _takes_formatter(step: dis.Instruction) -> bool:
    """Whether it loads `format` to pass it on. The watcher sees the template of a direct call."""
    is_call = sys.version_info >= (3, 12) and bool((step.arg or 0) & 1)
    return step.opname == "LOAD_ATTR" and step.argval in FORMATTERS and not is_call


def _inspects(step: dis.Instruction, before: dis.Instruction) -> bool:
    """Whether the instruction may have C code read a whole object. A constant is no such object."""
    is_remainder = step.opname == "BINARY_OP" and step.argrepr in ("%", "%=")
    if is_remainder or step.opname in ("COMPARE_OP", "CONTAINS_OP"):
        return step.is_jump_target or before.opname not in ("LOAD_CONST", "LOAD_SMALL_INT")
    return step.opname in _FORMAT_OPS


def _has_literal_name(rest: list[dis.Instruction]) -> bool:
    """Whether what follows `getattr` is `(a.b, "name")` or `(a.b, "name", c)`."""
    if not rest or rest[0].opname not in _PLAIN_LOADS:
        return False
    match [step for step in rest[1:] if step.opname != "LOAD_ATTR"]:
        case [name, call, *_] if (call.opname, call.arg) == ("CALL", 2):
            return name.opname == "LOAD_CONST"
        case [name, default, call, *_] if (call.opname, call.arg) == ("CALL", 3):
            return name.opname == "LOAD_CONST" and default.opname in _PLAIN_LOADS
    return False


def _names_kernel_error(before: list[dis.Instruction]) -> bool:
    """Whether the `except` clause that ends these instructions may match a kernel's error."""
    for step in reversed(before):
        if not step.opname.startswith(("LOAD_", "BUILD_TUPLE")):
            return False
        is_known = step.opname == "LOAD_GLOBAL" and hasattr(builtins, step.argval)
        if step.opname != "BUILD_TUPLE" and (not is_known or step.argval in _KERNEL_ERRORS):
            return True
    return False


@functools.lru_cache(maxsize=1024)
def reads_of(code: CodeType) -> Reads:
    """Reads the bytecode."""
    steps = [step for step in dis.get_instructions(code) if step.opname not in _FILLERS]
    names: dict[str, None] = {}
    imports = []
    reflects, spreads = not _REFLECTION.isdisjoint(code.co_names), False
    catches = "suppress" in code.co_names and not _KERNEL_ERRORS.isdisjoint(code.co_names)
    for i, step in enumerate(steps):
        if step.opname in _GLOBAL_OPS:
            names[step.argval] = None
            if step.argval in _LOOKUPS and not _has_literal_name(steps[i + 1 : i + 12]):
                reflects = True
        elif step.opname == "IMPORT_NAME":
            imports.append((step.argval, steps[i - 2].argval))
        elif step.opname == "MATCH_CLASS":
            reflects = True
        elif step.opname in ("DICT_MERGE", "DICT_UPDATE"):
            spreads = True
        elif step.opname == "PUSH_EXC_INFO":
            catches |= steps[i + 1].opname == "POP_TOP"  # a bare `except:`
        elif step.opname in ("CHECK_EXC_MATCH", "CHECK_EG_MATCH"):
            catches |= _names_kernel_error(steps[:i])
    reflects |= any(map(_takes_formatter, steps))
    inspects = not INSPECTORS.isdisjoint(code.co_names) or any(map(_inspects, steps[1:], steps))
    return Reads(tuple(names), tuple(imports), reflects, inspects, spreads, catches)


class Reading:
    """The sum of what ran in one call."""

    def __init__(self, runs: Iterable[Run], templates: Iterable[str]) -> None:
        self.codes: set[int] = set()
        self.modules: set[str] = set()
        self.user_runs: list[Run] = []
        self.user_names = {name for template in templates for name in attributes_in(template)}
        self.reflects = not _REFLECTION.isdisjoint(self.user_names)
        self.inspects = False
        self.spreads = False
        names = {"setup_context", *self.user_names}  # the first is looked up from C++
        for run in runs:
            code, scope, _ = run
            self.codes.add(id(code))
            module = scope.get("__name__")
            # Its own name counts, since C may have looked it up: `__call__`, or `backward`.
            own = (code.co_name, *code.co_names, *_strings(code.co_consts))
            names.update(own)
            if origin_of(module) is Origin.USER:
                self.user_runs.append(run)
                self.user_names.update(own)
                reads = reads_of(code)
                if reads.catches:
                    raise Unguardable(
                        f"{code.co_qualname} ({code.co_filename}:{code.co_firstlineno}) catches "
                        "errors that depend on values"
                    )
                self.reflects |= reads.reflects
                self.inspects |= reads.inspects
                self.spreads |= reads.spreads
            else:
                self.modules.add(str(module))
                package = str(module).partition(".")[0]
                self.reflects |= code.co_name in _REFLECTING_FUNCTIONS.get(package, ())
                self.inspects |= package != "steppe" and reads_of(code).inspects
        self.names = frozenset(names)
        self.reflects |= not _REFLECTING_MODULES.isdisjoint(self.modules)
        self._refuse_effects()

    def _refuse_effects(self) -> None:
        if "steppe.random" in self.modules or not _SEEDING.isdisjoint(self.names):
            raise Unguardable("it seeds a random generator, or reads or sets its state")
        if (
            "BackwardHookFunction" in self.names
        ):  # as for a tensor's hooks, their effects are the point
            raise Unguardable("it calls a module that has backward hooks")
        for module in self.modules:
            if module.startswith(_FILE_MODULES):
                raise Unguardable(f"it reads or writes a file with {module}")
            if origin_of(module) is Origin.IMPURE:
                raise Unguardable(f"it calls into {module}, whose state cannot be checked")

    def may_read_setting(self, key: str) -> bool:
        """Whether the user's code may have taken this entry out of a parameter group."""
        names = self.user_names
        takes_all = self.spreads or self.inspects or "items" in names or "values" in names
        if "__repr__" in self.names:  # an optimizer's shows them
            return True
        return key in names or (takes_all and ("param_groups" in names or "state_dict" in names))
