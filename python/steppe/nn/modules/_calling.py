"""A module's call when it has hooks, and the hooks that apply to every module's call."""

from __future__ import annotations

import warnings
from collections import OrderedDict
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import steppe
from steppe import Tensor
from steppe._hooks import Hook, Hooks, Marks, RemovableHandle, add_hook
from steppe.autograd.function import Function

if TYPE_CHECKING:
    from steppe.nn.modules.module import Module

_global_forward_pre_hooks: Hooks = OrderedDict()
_global_forward_hooks: Hooks = OrderedDict()
_global_backward_pre_hooks: Hooks = OrderedDict()
_global_backward_hooks: Hooks = OrderedDict()
_global_forward_hooks_with_kwargs: Marks = OrderedDict()
_global_forward_hooks_always_called: Marks = OrderedDict()

GLOBAL_HOOKS: tuple[Hooks, Hooks, Hooks, Hooks] = (
    _global_forward_pre_hooks,
    _global_forward_hooks,
    _global_backward_pre_hooks,
    _global_backward_hooks,
)


def register_module_forward_pre_hook(hook: Hook) -> RemovableHandle:
    """As `Module.register_forward_pre_hook` for every module, ahead of its own hooks."""
    return add_hook(_global_forward_pre_hooks, hook)


def register_module_forward_hook(
    hook: Hook, *, with_kwargs: bool = False, always_call: bool = False
) -> RemovableHandle:
    """As `Module.register_forward_hook` for every module, ahead of its own hooks."""
    return add_hook(
        _global_forward_hooks,
        hook,
        False,
        (_global_forward_hooks_with_kwargs, with_kwargs),
        (_global_forward_hooks_always_called, always_call),
    )


def register_module_full_backward_pre_hook(hook: Hook) -> RemovableHandle:
    """As `Module.register_full_backward_pre_hook` for every module, ahead of its own hooks."""
    return add_hook(_global_backward_pre_hooks, hook)


def register_module_full_backward_hook(hook: Hook) -> RemovableHandle:
    """As `Module.register_full_backward_hook` for every module, ahead of its own hooks."""
    return add_hook(_global_backward_hooks, hook)


def register_module_backward_hook(hook: Hook) -> RemovableHandle:
    """An older name, which here gives `register_module_full_backward_hook`."""
    warn_of_older_hook("register_module_backward_hook")
    return register_module_full_backward_hook(hook)


def warn_of_older_hook(name: str) -> None:
    warnings.warn(
        f"{name}: grad_input is by the module's inputs, and not by those of its last op. "
        f"Use {name.replace('backward', 'full_backward')}.",
        FutureWarning,
        stacklevel=3,
    )


def add_backward_hook(module: Module, hook: Hook, prepend: bool, is_full: bool) -> RemovableHandle:
    if module._backward_hooks and module._is_full_backward_hook is not is_full:
        raise RuntimeError("a module cannot have both full backward hooks and the older kind")
    vars(module)["_is_full_backward_hook"] = is_full
    return add_hook(module._backward_hooks, hook, prepend)


Gradients = tuple[Tensor | None, ...]


class BackwardHookFunction(Function):
    """Hands tensors on, and has `callback` see or replace all their gradients at once."""

    @staticmethod
    def forward(ctx: Any, callback: Callable[[Gradients], Gradients], *tensors: Tensor) -> Any:
        ctx.callback = callback
        ctx.set_materialize_grads(False)
        return tensors

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor | None) -> Any:
        return None, *ctx.callback(gradients)


def _tapped(values: tuple[Any, ...], callback: Callable[[Gradients], Gradients]) -> list[Any]:
    """`callback` gets a gradient or None for each of `values`. Empty if none will have one."""
    places = [i for i, x in enumerate(values) if isinstance(x, Tensor) and x.requires_grad]
    if not places or not steppe.is_grad_enabled():
        return []
    count = len(values)

    def spread(gradients: Gradients) -> Gradients:
        by_place = dict(zip(places, gradients))
        changed = callback(tuple(by_place.get(i) for i in range(count)))
        return tuple(changed[i] for i in places)

    tapped = list(values)
    for i, tensor in zip(places, BackwardHookFunction.apply(spread, *(values[i] for i in places))):
        tapped[i] = tensor
    return tapped


class _BackwardHooks:
    """The backward hooks of one call. They run from taps on its outputs and its inputs."""

    def __init__(self, module: Module, pre_hooks: Sequence[Hook], hooks: Sequence[Hook]) -> None:
        self.module, self.pre_hooks, self.hooks = module, pre_hooks, hooks
        # A tap gives views that cannot be written to, which `register_backward_hook` must allow.
        self.copies = module._is_full_backward_hook is False and bool(module._backward_hooks)
        self.input_count, self.has_input_tap = 0, False
        self.grad_output: Gradients | None = None

    def run_forward(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, Any]:
        """The arguments that `forward` got, and its output."""
        tapped = _tapped(args, self._at_inputs) if self.hooks else []
        self.input_count, self.has_input_tap = len(args), bool(tapped)
        given = tuple(self._writable(args, tapped) or args)
        copies = [(x, y, y.grad_fn) for x, y in zip(args, given) if self.copies and y is not x]
        output = self.module.forward(*given, **kwargs)
        for original, copy, history in copies:
            if copy.grad_fn != history:  # `forward` wrote to it
                original.copy_(copy)
        return given, output

    def tap_output(self, output: Any) -> Any:
        if not isinstance(output, Tensor | tuple):
            warnings.warn(
                f"the backward hooks of {type(self.module).__name__} will not run: they need a "
                f"tensor or a tuple as its output, but got {type(output).__name__}",
                stacklevel=5,
            )
            return output
        outputs = output if isinstance(output, tuple) else (output,)
        if not (tapped := self._writable(outputs, _tapped(outputs, self._at_outputs))):
            return output
        if isinstance(output, Tensor):
            return tapped[0]
        return getattr(output, "_make", type(output))(tapped)

    def _writable(self, values: tuple[Any, ...], tapped: list[Any]) -> list[Any]:
        if not self.copies:
            return tapped
        return [new if new is old else new.clone() for old, new in zip(values, tapped)]

    def _run(self, hooks: Sequence[Hook], gradients: Gradients, *rest: Gradients) -> Gradients:
        for hook in hooks:
            if (changed := hook(self.module, gradients, *rest)) is None:
                continue
            if len(changed) != len(gradients):
                raise RuntimeError(
                    f"a backward hook of {type(self.module).__name__} must return "
                    f"{len(gradients)} gradients or None, but returned {len(changed)}"
                )
            gradients = tuple(changed)
        return gradients

    def _at_outputs(self, gradients: Gradients) -> Gradients:
        gradients = self._run(self.pre_hooks, gradients)
        if self.has_input_tap:
            self.grad_output = gradients
        elif any(
            x is not None for x in self._run(self.hooks, (None,) * self.input_count, gradients)
        ):
            raise RuntimeError(
                f"a backward hook of {type(self.module).__name__} returned a gradient, "
                "but no input requires one"
            )
        return gradients

    def _at_inputs(self, gradients: Gradients) -> Gradients:
        grad_output, self.grad_output = self.grad_output, None
        # The pass of a second derivative may reach the inputs without the outputs.
        return gradients if grad_output is None else self._run(self.hooks, gradients, grad_output)


def _forward_hooks_of(module: Module) -> Iterator[tuple[Hook, bool, bool]]:
    """Each hook, with whether it takes kwargs and is always called, as of the first `next`."""
    yield from [
        (hook, key in with_kwargs, key in always)
        for hooks, with_kwargs, always in (
            (
                _global_forward_hooks,
                _global_forward_hooks_with_kwargs,
                _global_forward_hooks_always_called,
            ),
            (
                module._forward_hooks,
                module._forward_hooks_with_kwargs,
                module._forward_hooks_always_called,
            ),
        )
        for key, hook in hooks.items()
    ]


def call_with_hooks(module: Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """The forward pre-hooks, `forward` and the forward hooks, with taps for backward hooks."""
    backward_hooks = (
        (*_global_backward_pre_hooks.values(), *module._backward_pre_hooks.values()),
        (*_global_backward_hooks.values(), *module._backward_hooks.values()),
    )
    backward = _BackwardHooks(module, *backward_hooks) if any(backward_hooks) else None
    pre_hooks = [(hook, False) for hook in _global_forward_pre_hooks.values()]
    for key, hook in module._forward_pre_hooks.items():
        pre_hooks.append((hook, key in module._forward_pre_hooks_with_kwargs))
    output, pending = None, _forward_hooks_of(module)

    def run(hook: Hook, with_kwargs: bool, *rest: Any) -> Any:
        return hook(module, args, kwargs, *rest) if with_kwargs else hook(module, args, *rest)

    try:
        for hook, with_kwargs in pre_hooks:
            if (changed := run(hook, with_kwargs)) is None:
                continue
            if not with_kwargs:
                args = changed if isinstance(changed, tuple) else (changed,)
            elif isinstance(changed, tuple) and len(changed) == 2:
                args, kwargs = changed
            else:
                raise RuntimeError(
                    "a forward pre-hook with kwargs must return (args, kwargs) or None, "
                    f"but returned {changed!r}"
                )
        if backward:
            args, output = backward.run_forward(args, kwargs)
        else:
            output = module.forward(*args, **kwargs)
        for hook, with_kwargs, _ in pending:
            if (changed := run(hook, with_kwargs, output)) is not None:
                output = changed
    except Exception:
        for hook, with_kwargs, always_call in pending:
            try:
                if always_call and (changed := run(hook, with_kwargs, output)) is not None:
                    output = changed
            except Exception as error:  # it must not hide the first
                warnings.warn(f"a forward hook with always_call raised {error!r}", stacklevel=4)
        raise
    return backward.tap_output(output) if backward else output
