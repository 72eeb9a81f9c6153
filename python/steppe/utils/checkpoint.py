"""Activation checkpointing, which computes a function again in place of keeping its tensors."""

import contextlib
import warnings
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import steppe
from steppe import _C, Tensor
from steppe.amp import autocast_mode
from steppe.autograd import Function
from steppe.autograd.graph import saved_tensors_hooks
from steppe.random import _get_position, _set_position, default_generator

__all__ = [
    "CheckpointError",
    "checkpoint",
    "checkpoint_sequential",
    "detach_variable",
    "get_device_states",
    "noop_context_fn",
    "set_device_states",
]

_Contexts = tuple[contextlib.AbstractContextManager[Any], contextlib.AbstractContextManager[Any]]


class CheckpointError(RuntimeError):
    """The second run of a checkpointed function could not repeat the first."""


def _leaf(tensor: Tensor, cls: type, attributes: dict[str, Any], requires_grad: bool) -> Tensor:
    """The second run needs the first's class, whose override may not keep it through `detach`."""
    leaf: Tensor = _C._make_subclass(cls, tensor.detach(), requires_grad)
    vars(leaf).update(attributes)
    return leaf


def detach_variable(inputs: Iterable[Any]) -> tuple[Any, ...]:
    """The same values, with a new leaf in place of each tensor."""
    return tuple(
        _leaf(x, type(x), vars(x), x.requires_grad) if isinstance(x, Tensor) else x for x in inputs
    )


def get_device_states(*args: Any) -> tuple[list[int], list[Tensor]]:
    """The GPUs that the tensors among `args` are on, and the state of each one's generator."""
    devices = sorted({x.device.index or 0 for x in args if isinstance(x, Tensor) and x.is_cuda})
    return devices, [steppe.cuda.get_rng_state(device) for device in devices]


def set_device_states(
    devices: Iterable[int], states: Iterable[Tensor], *, device_type: str | None = None
) -> None:
    """Restores what `get_device_states` gave."""
    for device, state in zip(devices, states):
        steppe.cuda.set_rng_state(state, device)


def noop_context_fn() -> _Contexts:
    """A `context_fn` that adds nothing."""
    return contextlib.nullcontext(), contextlib.nullcontext()


class _Settings:
    """What a second run needs in order to compute what the first did."""

    def __init__(self, preserve_rng_state: bool) -> None:
        self._autocast = [autocast_mode._current(device) for device in ("cpu", "cuda")]
        self._rng_state = _get_position(default_generator) if preserve_rng_state else None

    @contextlib.contextmanager
    def restored(self) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            if self._rng_state is not None:
                stack.callback(_set_position, default_generator, _get_position(default_generator))
                _set_position(default_generator, self._rng_state)
            for context in self._autocast:
                stack.enter_context(context)
            with steppe.enable_grad():
                yield


class CheckpointFunction(Function):
    """The reentrant form: no graph at first, and then a backward pass of its own."""

    @staticmethod
    def forward(ctx: Any, function: Callable[..., Any], settings: _Settings, *args: Any) -> Any:
        ctx.function, ctx.settings = function, settings
        ctx.others = [None if isinstance(x, Tensor) else x for x in args]
        ctx.save_for_backward(*(x if isinstance(x, Tensor) else None for x in args))
        return function(*args)

    @staticmethod
    def backward(ctx: Any, *gradients: Any) -> Any:
        if _C._backward_is_restricted() or steppe.is_grad_enabled():
            raise RuntimeError(
                "checkpoint: use_reentrant=True does not work with autograd.grad, with "
                "backward(inputs=...) or with create_graph=True. Pass use_reentrant=False."
            )
        pairs = zip(ctx.saved_tensors, ctx.others)
        args = detach_variable(other if x is None else x for x, other in pairs)
        with ctx.settings.restored():
            outputs = ctx.function(*args)
        outputs = outputs if isinstance(outputs, tuple) else (outputs,)
        roots = [
            (output, gradient)
            for output, gradient in zip(outputs, gradients, strict=True)
            if isinstance(output, Tensor) and output.requires_grad
        ]
        if not roots:
            raise RuntimeError("checkpoint: none of the function's results requires grad")
        steppe.autograd.backward(*zip(*roots))
        return None, None, *(x.grad if isinstance(x, Tensor) else None for x in args)


class _Input:
    """A tensor argument, kept as an op would keep it, so that an outer checkpoint can drop it."""

    def __init__(self, tensor: Tensor) -> None:
        self._hooks = _C._swap_saved_tensors_hooks(None)
        try:
            self._kept = self._hooks[0](tensor.detach()) if self._hooks else tensor.detach()
        finally:
            _C._swap_saved_tensors_hooks(self._hooks)
        self._version, self._requires_grad = _C._version_of(tensor), tensor.requires_grad
        self._original = weakref.ref(tensor)
        self._class, self._attributes = type(tensor), vars(tensor).copy()

    def restored(self) -> Tensor:
        if not self._hooks and _C._version_of(self._kept) != self._version:
            raise CheckpointError("checkpoint: an input has been modified by an inplace operation")
        tensor: Tensor = self._hooks[1](self._kept) if self._hooks else self._kept
        # The function may also reach the original in another way, and ask whether the two are one.
        original = self._original()
        if (
            original is not None
            and original.requires_grad == self._requires_grad
            and _C._same_view(original, tensor)
        ):
            return original
        return _leaf(tensor, self._class, self._attributes, self._requires_grad)


class _Slot:
    """Stands for a saved tensor. It holds one only from the second run until its node takes it."""

    __slots__ = ("__weakref__", "kind", "tensor", "version")

    def __init__(self, tensor: Tensor) -> None:
        self.kind = tuple(tensor.shape), tensor.dtype, tensor.device
        self.tensor: Tensor | None = None
        self.version = 0


class _Filled(BaseException):
    """Ends the second run, past any `except Exception` in the function."""


class _Region:
    """One call of a checkpointed function. The graph's nodes own it, through their hooks."""

    def __init__(
        self,
        run: Callable[..., Any],
        args: Sequence[Any],
        kwargs: dict[str, Any],
        settings: _Settings,
        early_stop: bool,
    ) -> None:
        self._run, self._settings, self._early_stop = run, settings, early_stop
        # A tensor that is given twice must be one tensor again: self-attention depends on that.
        tensors = {id(x): x for x in (*args, *kwargs.values()) if isinstance(x, Tensor)}
        inputs = {key: _Input(x) for key, x in tensors.items()}
        self._inputs = list(inputs.values())
        self._args = [inputs.get(id(x), x) for x in args]
        self._kwargs = {name: inputs.get(id(x), x) for name, x in kwargs.items()}
        self._slots: list[weakref.ref[_Slot]] = []

    def pack(self, tensor: Tensor) -> _Slot:
        slot = _Slot(tensor)
        self._slots.append(weakref.ref(slot))
        return slot

    def unpack(self, slot: _Slot) -> Tensor:
        if slot.tensor is None:
            self._recompute()
        tensor, slot.tensor = slot.tensor, None
        assert tensor is not None
        if _C._version_of(tensor) != slot.version:
            raise CheckpointError(
                "checkpoint: a tensor that the gradient needs has been modified by an inplace "
                "operation since it was saved"
            )
        return tensor

    def _recompute(self) -> None:
        count = 0

        def fill(tensor: Tensor) -> Tensor:
            nonlocal count
            count += 1
            if count <= len(self._slots) and (slot := self._slots[count - 1]()):
                if (kind := _Slot(tensor).kind) != slot.kind:
                    raise CheckpointError(
                        f"checkpoint: saved tensor {count - 1} was {slot.kind} in the first run, "
                        f"but {kind} in the second"
                    )
                slot.tensor, slot.version = tensor, _C._version_of(tensor)
            if count == len(self._slots) and self._early_stop:
                raise _Filled
            return tensor

        tensors = {id(x): x.restored() for x in self._inputs}
        args = [tensors.get(id(x), x) for x in self._args]
        kwargs = {name: tensors.get(id(x), x) for name, x in self._kwargs.items()}
        hooks = saved_tensors_hooks(fill, lambda tensor: tensor)
        with contextlib.suppress(_Filled), self._settings.restored(), hooks:
            self._run(*args, **kwargs)
        if count != len(self._slots):
            raise CheckpointError(
                f"checkpoint: the first run saved {len(self._slots)} tensors, the second {count}"
            )


def checkpoint(
    function: Callable[..., Any],
    *args: Any,
    use_reentrant: bool | None = None,
    context_fn: Callable[[], _Contexts] | None = None,
    determinism_check: str = "default",
    debug: bool = False,
    early_stop: bool = True,
    preserve_rng_state: bool = True,
    **kwargs: Any,
) -> Any:
    """Gives `function(*args, **kwargs)`, but keeps only the arguments for the backward pass.

    That pass calls the function again, with the same random numbers and autocast settings.
    `context_fn()` gives a context for each of the two runs. With `early_stop`, the second ends at
    the last tensor that it needs.
    """
    if debug:
        raise NotImplementedError("checkpoint: debug=True is not supported")
    if determinism_check not in ("default", "none"):
        raise ValueError(
            f"checkpoint: expected 'default' or 'none' as determinism_check: {determinism_check!r}"
        )
    if use_reentrant is None:
        warnings.warn("checkpoint: pass use_reentrant. It defaults to True.", stacklevel=2)
    if use_reentrant is not False and (kwargs or context_fn):
        raise ValueError("checkpoint: context_fn and keyword arguments need use_reentrant=False")
    first, second = context_fn() if context_fn else (contextlib.nullcontext(),) * 2
    if not steppe.is_grad_enabled():
        with first:
            return function(*args, **kwargs)
    settings = _Settings(preserve_rng_state)
    if use_reentrant is not False:
        if not any(isinstance(x, Tensor) and x.requires_grad for x in args):
            warnings.warn("checkpoint: no input requires grad, so no result will", stacklevel=2)
        return CheckpointFunction.apply(function, settings, *args)

    def run_again(*inputs: Any, **named: Any) -> None:
        with second:
            function(*inputs, **named)

    region = _Region(run_again, args, kwargs, settings, early_stop)
    with saved_tensors_hooks(region.pack, region.unpack), first:
        return function(*args, **kwargs)


def checkpoint_sequential(
    functions: Iterable[Callable[[Any], Any]],
    segments: int,
    input: Any,
    use_reentrant: bool | None = None,
    *,
    preserve_rng_state: bool = True,
) -> Any:
    """Runs the functions in turn, in `segments` parts. All but the last part are checkpointed."""
    layers = list(functions)
    if not 1 <= segments <= len(layers):
        raise ValueError(
            f"checkpoint_sequential: expected 1 to {len(layers)} segments, but got {segments}"
        )

    def run(part: list[Callable[[Any], Any]], value: Any) -> Any:
        for layer in part:
            value = layer(value)
        return value

    size = len(layers) // segments
    last = size * (segments - 1)
    for start in range(0, last, size):
        part = layers[start : start + size]
        input = checkpoint(
            run, part, input, use_reentrant=use_reentrant, preserve_rng_state=preserve_rng_state
        )
    return run(layers[last:], input)
