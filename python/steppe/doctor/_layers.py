"""Names the layer that is running."""

import sys
import weakref
from types import FrameType, ModuleType
from typing import Any, NamedTuple


class Layer(NamedTuple):
    """`name` is the path from the outermost model, such as "Net.body.3". `model` tells apart two
    models of one class."""

    name: str = ""
    model: int = 0


def _running_modules(library: ModuleType) -> list[Any]:
    """Those whose `forward` is on the stack, innermost first."""
    found = []
    frame: FrameType | None = sys._getframe()
    while frame:
        code = frame.f_code
        if code.co_name == "forward" and code.co_argcount:
            owner = frame.f_locals.get(code.co_varnames[0])
            if isinstance(owner, library.nn.Module):
                found.append(owner)
        frame = frame.f_back
    return found


class Layers:
    """Remembers each model's members, and keeps none of them alive."""

    def __init__(self) -> None:
        self._known: dict[int, tuple[weakref.ref[Any], Layer]] = {}

    def running(self, library: ModuleType) -> Layer:
        """A module that is no member of the model, as one made in `forward`, goes by its caller."""
        modules = _running_modules(library)
        if modules and not self._find(modules[-1]):
            self._learn(modules[-1])
        return next(filter(None, map(self._find, modules)), Layer())

    def _find(self, module: Any) -> Layer | None:
        known = self._known.get(id(module))
        return known[1] if known and known[0]() is module else None

    def _learn(self, model: Any) -> None:
        # One without weights may be made anew for each call, and is just like the last.
        number = id(model) if next(model.parameters(), None) is not None else 0
        for name, member in model.named_modules(prefix=type(model).__name__):
            self._known[id(member)] = weakref.ref(member), Layer(name, number)
