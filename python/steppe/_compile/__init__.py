"""`steppe.compile`, which records a function and replays it fused."""

import copyreg
import functools
import importlib
import os
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

from steppe import _C
from steppe.nn import Module
from steppe.nn.parallel import DistributedDataParallel

BACKENDS = ("aot_eager", "cudagraphs", "eager", "inductor", "steppe")
_MODES = (None, "default", "lite", "reduce-overhead", "max-autotune", "max-autotune-no-cudagraphs")
_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep


def user_line(folders: tuple[str, ...] = (_PACKAGE,)) -> str:
    """The innermost line that is running outside these folders."""
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_code.co_filename.startswith(folders):
        frame = frame.f_back
    return f"{frame.f_code.co_filename}:{frame.f_lineno}" if frame else ""


def _compiled(function: Callable[..., Any], fullgraph: bool) -> Any:
    # Left to the first call, this could be under way on one thread when another forks, and the
    # child would wait for it for ever.
    importlib.import_module("steppe._compile.guards")
    constructor: Any = _C._Compiled
    compiled = constructor(function, fullgraph)
    compiled._fullgraph = fullgraph
    return functools.update_wrapper(compiled, function, updated=())


def _reduce(compiled: Any) -> Any:
    """A copy starts without plans. As a decorator's result it goes by name, like any function."""
    name = getattr(compiled, "__qualname__", "")
    home = sys.modules.get(getattr(compiled, "__module__", ""))
    found = functools.reduce(lambda owner, part: getattr(owner, part, None), name.split("."), home)
    return name if found is compiled else (_compiled, (compiled.__wrapped__, compiled._fullgraph))


copyreg.pickle(_C._Compiled, _reduce)


class CompiledModule(Module):
    """A module whose calls are compiled. Its attributes are those of `_orig_mod`."""

    _orig_mod: Module

    def __init__(self, module: Module, fullgraph: bool) -> None:
        super().__init__()
        del vars(self)["training"]
        vars(self)["_fullgraph"] = fullgraph
        self._hold(module)

    def _hold(self, module: Module) -> None:
        self._modules["_orig_mod"] = module
        forward: Callable[..., Any]
        if isinstance(module, DistributedDataParallel):  # its collectives run around the plan
            compiled = _compiled(module.module, self._fullgraph)
            forward = functools.partial(module._call_with, compiled)
        else:
            forward = compiled = _compiled(module, self._fullgraph)
        vars(self).update(_compiled_call=compiled, forward=forward)

    def explain(self, *, kernels: bool = False) -> str:
        """What was fused, and why calls were recorded again or ran eagerly.

        With `kernels` it lists each plan's kernels, and their times in the replays that the latest
        profile saw.
        """
        text: str = self._compiled_call.explain(kernels=kernels)
        return text

    def dynamo_ctx(self, function: Callable[..., Any]) -> Any:
        """Compiles another function with the same options. Lightning does so with its steps."""
        return _compiled(function, self._fullgraph)

    def __getattr__(self, name: str) -> Any:
        module = super().__getattr__("_orig_mod")
        return module if name == "_orig_mod" else getattr(module, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "forward":  # a wrapper around the compiled one, as accelerate sets
            vars(self)[name] = value
        elif name != "_orig_mod":
            setattr(self._orig_mod, name, value)
        elif value is not self._orig_mod:
            self._hold(value)

    def __delattr__(self, name: str) -> None:
        delattr(self._orig_mod, name)

    def __reduce__(self) -> tuple[Any, ...]:
        return CompiledModule, (self._orig_mod, self._fullgraph)


def compile(
    model: Callable[..., Any] | None = None,
    *,
    fullgraph: bool = False,
    dynamic: bool | None = None,
    backend: str | Callable[..., Any] | None = None,
    mode: str | None = None,
    options: dict[str, Any] | None = None,
    name: str | None = None,
    disable: bool = False,
    recompile_limit: int | None = None,
    isolate_recompiles: bool = False,
    dynamic_shapes: Any = None,
) -> Any:
    """Gives a function or a module that replays the kernels of this one, fused.

    Calls run eagerly and are recorded until two agree. A call that cannot be replayed runs eagerly
    after one warning, or with `fullgraph` raises. `explain()` on the result says what happened.
    Apart from `disable`, the other arguments tune PyTorch's compiler and change nothing: each shape
    gets a plan, made in one way.
    """
    if mode not in _MODES:
        raise RuntimeError(f"compile: expected a mode from {_MODES}, but got {mode!r}")
    if mode is not None and options is not None:
        raise RuntimeError("compile: expected either mode or options, but got both")
    if callable(backend):
        raise NotImplementedError("compile: backend cannot be a function, as there is no fx graph")
    if backend is not None and backend not in BACKENDS:
        raise RuntimeError(f"compile: expected a backend from {BACKENDS}, but got {backend!r}")
    if model is None:
        return functools.partial(compile, fullgraph=fullgraph, disable=disable)
    if not callable(model):
        raise TypeError(f"compile: expected a function or a module, but got {type(model).__name__}")
    if disable:
        return model
    if isinstance(model, Module):
        return CompiledModule(model, fullgraph)
    return _compiled(model, fullgraph)
