"""`jit.trace`: the compiler's plans, with the tensors checked and Python taken as constant."""

import contextlib
import copy
import functools
import pickle
import sys
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn

import steppe
from steppe import _C, Tensor, _nests
from steppe._compile import _PACKAGE
from steppe.nn import Module

Inputs = tuple[tuple[Any, ...], dict[str, Any]]

# More than a function needs to get its plan, or to be refused one.
_MOST_RECORDINGS = 6


class TracerWarning(Warning):
    """A trace cannot be replayed, or differs from the function."""


def warn(message: str) -> None:
    """Warns at the caller's line."""
    level, frame = 1, sys._getframe()
    while frame.f_back and frame.f_code.co_filename.startswith(_PACKAGE):
        level, frame = level + 1, frame.f_back
    warnings.warn(message, TracerWarning, stacklevel=level)


def _plain(result: Any) -> Any:
    """The result in containers that a replay can make."""
    if isinstance(result, Mapping):
        return {key: _plain(value) for key, value in result.items()}
    if isinstance(result, list):
        return [_plain(item) for item in result]
    if isinstance(result, tuple) and not isinstance(result, steppe.Size):
        return getattr(result, "_make", tuple)(map(_plain, result))
    return result


class _Body:
    """Runs the function's Python, in any later call, with the switches as they were when traced."""

    def __init__(self, function: Callable[..., Any], owner: Module | None) -> None:
        self.function = function
        self.owner = owner
        self.modes = (
            [(each, each.training) for each in owner.modules()] if owner is not None else []
        )
        # Pyro turns off its validation, which reads values, only around the call of `trace`.
        settings = sys.modules.get("pyro.settings")
        self.pyro_settings = settings.get() if settings else {}

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        with contextlib.ExitStack() as restored:
            if self.pyro_settings:
                restored.enter_context(sys.modules["pyro.settings"].context(**self.pyro_settings))
            for module, mode in self.modes:
                if module.training != mode:
                    restored.callback(setattr, module, "training", module.training)
                    module.training = mode
            return _plain(self.function(*args, **kwargs))

    def guards(self) -> _C._Guards:
        """Checks that no member has been replaced, as `to` does with buffers."""
        from steppe._compile.guards.builder import Kind  # most programs that import jit never trace

        return _C._Guards(
            tuple(
                (Kind.ITEMS, table, tuple(table), tuple(table.values()), path or "the module")
                for path, module in (self.owner.named_modules() if self.owner is not None else ())
                for table in (module._parameters, module._buffers, module._modules)
                if table
            )
        )


def _refuse_saving(self: object, *args: Any, **kwargs: Any) -> NoReturn:
    raise NotImplementedError("jit.save: a trace cannot be saved. Save the module's state_dict().")


def _refuse_pickling(self: object, protocol: object) -> NoReturn:
    raise pickle.PicklingError(
        "jit.trace: a trace cannot be saved. Save the module's state_dict()."
    )


class ScriptFunction:
    """A traced function or method."""

    def __init__(self, body: _Body) -> None:
        constructor: Any = _C._Compiled
        self._body = body
        self._plans = constructor(body, False, body.guards)
        self._plans.__wrapped__ = body
        self.name = getattr(body.function, "__name__", "forward")
        if not isinstance(body.function, Module):
            functools.update_wrapper(self, body.function, updated=())

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._plans(*args, **kwargs)

    def explain(self, *, kernels: bool = False) -> str:
        """What was fused, and why calls were recorded again or ran eagerly."""
        text: str = self._plans.explain(kernels=kernels)
        return text

    def __deepcopy__(self, memo: dict[int, Any]) -> "ScriptFunction":
        return ScriptFunction(copy.deepcopy(self._body, memo))

    save = save_to_buffer = _refuse_saving
    __reduce_ex__ = _refuse_pickling


class ScriptModule(Module):
    """The base class of traced modules."""

    save = save_to_buffer = _refuse_saving


class TracedModule(ScriptModule):
    """Shares a module's parameters and buffers. Its calls keep the mode of the trace."""

    def __init__(self, module: Module, made: dict[Module, "TracedModule"]) -> None:
        super().__init__()
        made[module] = self
        for name in ("training", "_parameters", "_buffers", "_non_persistent_buffers_set"):
            vars(self)[name] = getattr(module, name)
        self.original_name = module._get_name()
        self.forward = ScriptFunction(_Body(module, module))
        for name, child in module._modules.items():
            if child is not None:
                self._modules[name] = made.get(child) or TracedModule(child, made)

    def __setattr__(self, name: str, value: Any) -> None:
        if isinstance(value, Module) or name in vars(self).get("_modules", ()):
            raise RuntimeError(f"jit.trace: cannot set the submodule {name!r} of a traced module")
        super().__setattr__(name, value)

    def extra_repr(self) -> str:
        return f"original_name={self.original_name}"

    def explain(self, *, kernels: bool = False) -> str:
        """What `forward` fused, and why its calls were recorded again or ran eagerly."""
        traced: Any = self.forward
        text: str = traced.explain(kernels=kernels)
        return text

    def __deepcopy__(self, memo: dict[int, Any]) -> "TracedModule":
        twin = memo[id(self)] = object.__new__(type(self))
        vars(twin).update(copy.deepcopy(vars(self), memo))
        return twin

    __reduce_ex__ = _refuse_pickling


def _as_inputs(example: Any, by_keyword: bool) -> Inputs:
    if by_keyword:
        if not isinstance(example, Mapping):
            raise TypeError(
                f"jit.trace: expected keyword inputs in a dict, but got {type(example).__name__}"
            )
        return (), dict(example)
    return (tuple(example) if isinstance(example, tuple | list) else (example,)), {}


def _copy(leaf: Any) -> Any:
    if not isinstance(leaf, Tensor):
        return leaf
    with steppe.enable_grad():
        twin = leaf.detach().clone().requires_grad_(leaf.requires_grad)
        return twin if leaf.is_leaf else twin.clone()


def _call_on_copies(function: Callable[..., Any], inputs: Inputs) -> Any:
    """It leaves the generator as it was, so that each such call draws the same numbers."""
    args, kwargs = _nests.map_leaves(_copy, inputs)
    with steppe.random.fork_rng():
        return function(*args, **kwargs)


def _agree(ours: Any, theirs: Any, tolerance: float) -> bool:
    if not isinstance(ours, Tensor) or not isinstance(theirs, Tensor):
        return type(ours) is type(theirs)
    if ours.shape != theirs.shape or ours.dtype != theirs.dtype:
        return False
    if not ours.is_floating_point() and not ours.is_complex():
        return steppe.equal(ours, theirs)
    if ours.numel() == 0 or ours.is_meta:
        return True
    # Fused sums round differently, by an amount that goes with the size of their terms.
    ours, theirs = ours.detach(), theirs.detach()
    scale = theirs.abs().nan_to_num(0.0, 0.0).max().item()
    tolerance = max(tolerance, 4 * steppe.finfo(ours.dtype).eps)
    return steppe.allclose(ours, theirs, tolerance, tolerance * max(scale, 1.0), equal_nan=True)


def _check(traced: ScriptFunction, inputs: Inputs, tolerance: float) -> None:
    for _ in range(_MOST_RECORDINGS):
        recordings = traced._plans._recordings
        replayed = _call_on_copies(traced, inputs)
        if traced._plans._recordings == recordings:
            break
    got, expected = _nests.leaves(replayed), _nests.leaves(_call_on_copies(traced._body, inputs))
    if len(got) != len(expected):
        warn(f"jit.trace: the trace gives {len(got)} results, but the function {len(expected)}")
    for index, (ours, theirs) in enumerate(zip(got, expected)):
        if not _agree(ours, theirs, tolerance):
            warn(f"jit.trace: result {index} of the trace does not match that of the function")


def _record(
    traced: ScriptFunction, example: Inputs, checks: list[Inputs], tolerance: float, strict: bool
) -> None:
    result = traced(*example[0], **example[1])
    if strict and isinstance(result, dict):
        raise RuntimeError(
            "jit.trace: the result is a dict, whose keys a trace keeps constant. Return a tuple, "
            "or pass strict=False."
        )
    if strict and isinstance(result, list):
        warn(
            "jit.trace: the result is a list, whose length a trace keeps constant. Return a tuple, "
            "or pass strict=False."
        )
    # Inside another recording, the function has become part of that one.
    for inputs in checks if traced._plans._recordings else ():
        _check(traced, inputs, tolerance)


def trace(
    func: Any,
    example_inputs: Any = None,
    optimize: bool | None = None,
    check_trace: bool = True,
    check_inputs: Sequence[Any] | None = None,
    check_tolerance: float = 1e-5,
    strict: bool = True,
    *,
    example_kwarg_inputs: Mapping[str, Any] | None = None,
) -> Any:
    """Gives a function or a module that replays the kernels of this one, fused.

    Every tensor that it uses is checked and read anew in each call, and all other Python values are
    constant. A new shape records it again. `check_trace` compares a replay with the function, on
    copies of `check_inputs` or else of the example. `strict` objects to dict and list results.
    """
    if isinstance(func, ScriptFunction | TracedModule):
        return func
    if not callable(func):
        raise TypeError(
            f"jit.trace: expected a function or a module, but got {type(func).__name__}"
        )
    by_keyword = example_kwarg_inputs is not None
    if by_keyword == (example_inputs is not None):
        raise RuntimeError("jit.trace: expected either example_inputs or example_kwarg_inputs")
    example = example_kwarg_inputs if by_keyword else example_inputs
    owner = getattr(func, "__self__", None)
    if isinstance(owner, Module) and func == owner.forward:
        func = owner
    if isinstance(func, Module):
        return trace_module(
            func,
            {"forward": example},
            optimize,
            check_trace,
            [{"forward": each} for each in check_inputs or ()],
            check_tolerance,
            strict,
            example_inputs_is_kwarg=by_keyword,
        )
    _warn_of_optimize(optimize)
    traced = ScriptFunction(_Body(func, owner if isinstance(owner, Module) else None))
    checks = (check_inputs or [example]) if check_trace else []
    _record(
        traced,
        _as_inputs(example, by_keyword),
        [_as_inputs(each, by_keyword) for each in checks],
        check_tolerance,
        strict,
    )
    return traced


def trace_module(
    mod: Module,
    inputs: Mapping[str, Any],
    optimize: bool | None = None,
    check_trace: bool = True,
    check_inputs: Sequence[Mapping[str, Any]] | None = None,
    check_tolerance: float = 1e-5,
    strict: bool = True,
    *,
    example_inputs_is_kwarg: bool = False,
) -> Any:
    """As `trace`, for each method that `inputs` names. `check_inputs` is a list of such dicts."""
    if not isinstance(mod, Module):
        raise AttributeError(f"jit.trace_module: expected a module, but got {type(mod).__name__}")
    if not isinstance(inputs, Mapping):
        raise AttributeError(
            "jit.trace_module: expected a dict from methods' names to their inputs, but got "
            + type(inputs).__name__
        )
    _warn_of_optimize(optimize)
    traced = TracedModule(mod, {})
    for name, example in inputs.items():
        if name != "forward":
            vars(traced)[name] = ScriptFunction(_Body(getattr(mod, name), mod))
        checks = [each[name] for each in check_inputs or [inputs] if check_trace and name in each]
        _record(
            vars(traced)[name],
            _as_inputs(example, example_inputs_is_kwarg),
            [_as_inputs(each, example_inputs_is_kwarg) for each in checks],
            check_tolerance,
            strict,
        )
    return traced


def _warn_of_optimize(optimize: bool | None) -> None:
    if optimize is not None:
        warnings.warn("jit.trace: optimize has no effect", FutureWarning, stacklevel=3)
