"""The names of PyTorch that packages import or probe, but do not compute with.

`table` lists them all, and is read when the first one is asked for. A real name wins over its row.
"""

from __future__ import annotations

import importlib
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import TYPE_CHECKING, Any

from steppe._compat import absent

if TYPE_CHECKING:
    from steppe._compat.placeholders.rows import Rows


def _rows(module: str) -> Rows | None:
    from steppe._compat.placeholders.table import MODULES

    return MODULES.get(module)


def extend(module: str) -> None:
    """Gives a module its rows of the table, after the names that it has or makes by itself."""
    scope = vars(sys.modules[module])
    own = scope.get("__getattr__")

    def has_placeholder(name: str) -> bool:
        # Every import asks for some names with two underscores.
        return not name.startswith("__") and (
            name in (_rows(module) or {}) or _rows(f"{module}.{name}") is not None
        )

    def lookup(name: str) -> Any:
        if own:
            try:
                return own(name)
            except AttributeError:
                # An error kept in a local would form a cycle, and hold every caller's tensors.
                if not has_placeholder(name):
                    raise
        elif name.startswith("__"):
            raise AttributeError(f"module {module!r} has no attribute {name!r}")
        elif not has_placeholder(name):
            raise absent.error(module, name)
        if row := (_rows(module) or {}).get(name):
            # Of two threads' classes only one may be seen.
            return scope.setdefault(name, row.make(module, name))
        return importlib.import_module(f"{module}.{name}")

    scope["__getattr__"] = lookup


def raises(name: str) -> bool:
    """Whether a name like "steppe.fx.Tracer" is a placeholder that raises when it is called."""
    module, _, last = name.rpartition(".")
    row = (_rows(module) or {}).get(last)
    if row and row.target:
        return raises(row.target)
    return row is not None and row.kind == "raises"


class _Finder:
    """The last finder, so that it is asked only for modules that have no file."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if not name.startswith("steppe.") or _rows(name) is None:
            return None
        loader: Any = self
        return ModuleSpec(name, loader, origin="placeholder", is_package=True)

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        module.__doc__ = "Placeholders, which let packages that name this module be imported."
        extend(module.__name__)


sys.meta_path.append(_Finder())
