"""Shows a profile the calls that a program makes into either library."""

import contextlib
import copyreg
import functools
import importlib.abc
import importlib.util
import operator
import os
import sys
import threading
from collections.abc import Callable, Iterator
from importlib.machinery import ModuleSpec
from types import FunctionType, ModuleType
from typing import Any

import steppe
from steppe._compat.counterparts import Op, ops_of
from steppe._compat.redirect import is_stand_in
from steppe._compile.guards import Watcher
from steppe.doctor._profile import Profile

# A global, because the guards of a compiled function would walk into a wrapper's closure.
_profile: Profile | None = None
_UNWRAPPED = ("steppe._C", "steppe.doctor", "steppe.torch_backend")
# In inference these have a fused path with other results, which any mode turns off.
_FUSED_MODULES = ("MultiheadAttention", "TransformerEncoderLayer", "TransformerEncoder")


def _wrapper(function: Callable[..., Any], op: Op | None) -> Callable[..., Any]:
    @functools.wraps(function)
    def watched(*args: Any, **kwargs: Any) -> Any:
        is_recording = isinstance(getattr(sys.getprofile(), "__self__", None), Watcher)
        if _profile is None or is_recording:
            return function(*args, **kwargs)
        return _profile.observe(steppe, op, function, args, kwargs)

    return watched


class _Function:
    """Stands in for a C function, which does not become a method in a class, and can be pickled."""

    def __init__(self, function: Callable[..., Any], watched: Callable[..., Any]) -> None:
        functools.update_wrapper(self, function)
        self._function, self._watched = function, watched

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._watched(*args, **kwargs)

    def __eq__(self, other: object) -> bool:
        return self._function is getattr(other, "_function", other)

    def __hash__(self) -> int:
        return hash(self._function)

    def __repr__(self) -> str:
        return repr(self._function)

    def __reduce__(self) -> Any:
        """A pickle goes by name, which must lead to the very object."""
        name = self._function.__reduce__()
        is_in_place = getattr(sys.modules[self.__module__], str(name), None) is self
        return name if is_in_place else _pickled_as(self._function)

    def __deepcopy__(self, memo: object) -> "_Function":
        return self


def _pickled_as(other: Any) -> tuple[Any, ...]:
    return operator.getitem, ((other,), 0)


def _stand_in(function: Callable[..., Any], op: Op | None) -> Callable[..., Any]:
    watched = _wrapper(function, op)
    return watched if hasattr(type(function), "__get__") else _Function(function, watched)


def _steppe_namespaces() -> Iterator[Any]:
    yield steppe.Tensor
    if is_stand_in(torch := sys.modules.get("torch")):
        yield torch
    for name, module in list(sys.modules.items()):
        if name.partition(".")[0] == "steppe" and not name.startswith(_UNWRAPPED):
            yield module
            for item in list(vars(module).values()):
                if isinstance(item, type) and item.__module__ == name and item is not steppe.Tensor:
                    yield item


@contextlib.contextmanager
def _watching_steppe() -> Iterator[None]:
    """Its ops are C functions with no hook, so wrappers take their places for a while."""
    # Those in Python stay, as pickles find them by name. The C functions that they call are seen.
    ops: dict[Any, Op | None] = {
        f: op
        for f, op in ops_of(steppe).items()
        if op.space != "operator" and not isinstance(f, FunctionType)
    }
    ops |= dict.fromkeys([steppe.Tensor.backward, steppe.autograd.backward, steppe.autograd.grad])
    wrappers = {id(function): _stand_in(function, op) for function, op in ops.items()}
    replaced = [
        (space, name, item)
        for space in _steppe_namespaces()
        for name, item in vars(space).items()
        if id(item) in wrappers
    ]

    def reduce(function: Any) -> Any:
        """The program may hold a function from before the watch."""
        stand_in = wrappers.get(id(function))
        return _pickled_as(stand_in) if stand_in else function.__reduce__()

    kind = type(steppe.tanh)
    copyreg.pickle(kind, reduce)
    try:
        for space, name, item in replaced:
            setattr(space, name, wrappers[id(item)])
        yield
    finally:
        del copyreg.dispatch_table[kind]
        for space, name, item in replaced:
            setattr(space, name, item)


@contextlib.contextmanager
def _in_mode(torch: Any) -> Iterator[None]:
    ops, overrides = ops_of(torch), torch.overrides

    class Mode(overrides.TorchFunctionMode):  # type: ignore[misc, name-defined]
        def __torch_function__(
            self, func: Any, types: Any, args: Any = (), kwargs: Any = None
        ) -> Any:
            # Tracers and dispatch modes would take the doctor's copies for the program's own ops.
            if (
                torch.compiler.is_compiling()
                or torch._C._is_tracing()
                or torch._C._len_torch_dispatch_stack()
                or _profile is None
            ):
                return func(*args, **(kwargs or {}))
            # A second run, outside autocast, would be of another call.
            op = None if torch._C._is_any_autocast_enabled() else ops.get(func)
            return _profile.observe(torch, op, func, args, kwargs or {})

    def call_fused(module: Any, /, *args: Any, **kwargs: Any) -> Any:
        call = functools.partial(torch.nn.Module.__call__, module)
        if (
            torch.compiler.is_compiling()
            or module.training
            or (torch.is_grad_enabled() and any(p.requires_grad for p in module.parameters()))
            or overrides._get_current_function_mode() is not mode
            or _profile is None
        ):
            return call(*args, **kwargs)
        vars(call)["__name__"] = type(module).__name__
        with overrides._pop_mode_temporarily():
            return _profile.observe(torch, None, call, args, kwargs)

    overrides._push_mode(mode := Mode())
    for name in _FUSED_MODULES:
        getattr(torch.nn, name).__call__ = call_fused
    try:
        yield
    finally:
        for name in _FUSED_MODULES:
            del getattr(torch.nn, name).__call__
        # The program may have left modes of its own on top.
        stack = [overrides._pop_mode() for _ in overrides._get_current_function_mode_stack()]
        for other in reversed(stack):
            if other is not mode:
                overrides._push_mode(other)


class _AfterImport(importlib.abc.MetaPathFinder):
    """A script may set variables that PyTorch reads as it loads, so the script must load it."""

    def __init__(self, then: Callable[[ModuleType], None]) -> None:
        self._then, self._is_searching = then, False

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name != "torch" or self._is_searching:
            return None
        self._is_searching = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._is_searching = False
        if spec and spec.origin and spec.loader:
            loader: Any = spec.loader
            execute = loader.exec_module

            def execute_and_tell(module: ModuleType) -> None:
                del loader.exec_module
                execute(module)
                if self in sys.meta_path:
                    self._then(module)

            loader.exec_module = execute_and_tell
        return spec


@contextlib.contextmanager
def _watching_pytorch() -> Iterator[None]:
    """From now, or from when it is imported."""
    thread, threads_asked = threading.get_ident(), os.environ.get("OMP_NUM_THREADS")
    with contextlib.ExitStack() as stack:

        def start(torch: ModuleType) -> None:
            # A mode belongs to the thread that enters it.
            is_pytorch = hasattr(torch, "overrides") and not is_stand_in(torch)
            if not is_pytorch or threading.get_ident() != thread:
                return
            # OpenMP read this when steppe was loaded, which was before the script could set it.
            asked = os.environ.get("OMP_NUM_THREADS", "")
            if asked != threads_asked and asked.isdecimal() and int(asked) > 0:
                torch.set_num_threads(int(asked))
            stack.enter_context(_in_mode(torch))

        if torch := sys.modules.get("torch"):
            start(torch)
        else:
            sys.meta_path.insert(0, finder := _AfterImport(start))
            stack.callback(sys.meta_path.remove, finder)
        yield


@contextlib.contextmanager
def watching(profile: Profile) -> Iterator[contextlib.ExitStack]:
    """Gives the hooks, which may be closed early. An outer watch sees nothing until the end."""
    global _profile
    outer = _profile
    if outer and not outer.is_its_thread():
        raise RuntimeError("doctor: a watch in another thread has not ended yet")
    _profile = profile
    try:
        with contextlib.ExitStack() as hooks:
            if not outer:
                hooks.enter_context(_watching_pytorch())
                hooks.enter_context(_watching_steppe())
            yield hooks
    finally:
        _profile = outer


def _forget() -> None:
    """A forked worker would only fill its memory with copies that nobody reads."""
    global _profile
    _profile = None


os.register_at_fork(after_in_child=_forget)
