"""Whose code a module holds, and which library code depends on its arguments alone."""

import enum
import os
import sys

from steppe._compat.redirect import is_stand_in


class Unguardable(Exception):
    """The function reaches state whose changes cannot be seen. The message says which."""


class Origin(enum.Enum):
    """How far a module's functions and classes are trusted."""

    USER = enum.auto()  # guarded in full, as are third-party packages
    STEPPE = enum.auto()
    PURE = enum.auto()
    IMPURE = enum.auto()


# A module's C half, such as `_operator`, goes by the same name.
_PURE_MODULES = frozenset(
    "abc annotationlib bisect builtins cmath collections collections_abc contextlib copy copyreg "
    "dataclasses enum fractions functools heapq inspect itertools json keyword math numbers "
    "operator pprint py_warnings re reprlib sre statistics string struct textwrap types typing "
    "warnings weakref weakrefset".split()
)
_IMPURE_BUILTINS = frozenset("__import__ breakpoint eval exec globals id input open".split())
_NUMPY_READERS = frozenset("fromfile fromregex genfromtxt load loadtxt memmap".split())
#: The functions of `logging` that, like `print`, give their caller nothing.
LOG_WRITERS = frozenset("critical debug error exception info log warn warning".split())
_STANDARD_LIBRARY = os.path.dirname(os.__file__)


def origin_of(module: object) -> Origin:
    """The origin of the module with this name."""
    if not isinstance(module, str):
        return Origin.USER
    package = module.partition(".")[0]
    if package == "steppe" or (module == "torch" and is_stand_in(sys.modules.get(module))):
        return Origin.STEPPE
    if package == "numpy":
        return Origin.IMPURE if module.startswith("numpy.random") else Origin.PURE
    if package.startswith("namedtuple_"):  # the globals of a named tuple's constructor
        return Origin.PURE
    if package not in sys.stdlib_module_names:
        return Origin.USER
    # A user's module may have taken the name.
    file = getattr(sys.modules.get(package), "__file__", None)
    if file and not file.startswith(_STANDARD_LIBRARY):
        return Origin.USER
    return Origin.PURE if package.lstrip("_") in _PURE_MODULES else Origin.IMPURE


def is_impure(module: object, name: object) -> bool:
    """Whether a library's function or class reads more than its arguments."""
    if module == "builtins":
        return name in _IMPURE_BUILTINS
    if module == "logging":
        return name not in LOG_WRITERS
    if name in _NUMPY_READERS and str(module).partition(".")[0] == "numpy":
        return True
    return origin_of(module) is Origin.IMPURE
