"""Ops with a gradient written in Python."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, ClassVar

from steppe._C import DisableTorchFunction, Tensor, _apply_method
from steppe._C._functions import is_grad_enabled
from steppe.autograd.grad_mode import enable_grad


def _check_tensors(method: str, items: tuple[Any, ...], allow_none: bool = False) -> None:
    for item in items:
        if not isinstance(item, Tensor) and not (allow_none and item is None):
            raise TypeError(f"{method}: expected tensors, but got {type(item).__name__}")


def _dressed(tensor: Any, cls: type, attributes: dict[str, Any]) -> Any:
    """The graph keeps only a tensor's values and history, and not its class or attributes."""
    if type(tensor) is not cls:
        with enable_grad(), DisableTorchFunction():
            tensor = tensor.as_subclass(cls)
        vars(tensor).update(attributes)
    return tensor


class _Marks:
    """What `forward` tells the graph."""

    saved: tuple[Tensor | None, ...] = ()
    dirty: tuple[Tensor, ...] = ()
    non_differentiable: tuple[Tensor, ...] = ()
    materialize = True


class FunctionCtx:
    """What `forward` leaves for `backward`. It also takes any attribute."""

    needs_input_grad: tuple[bool, ...]
    _function: ClassVar[type[Function]]
    _marks: _Marks | None = None
    _unpacked: tuple[Tensor | None, ...] | None = None
    _subclassed: tuple[tuple[int, type, dict[str, Any]], ...] = ()

    def save_for_backward(self, *tensors: Tensor | None) -> None:
        """Keeps tensors for `saved_tensors`, and has backward refuse them if they change."""
        _check_tensors("save_for_backward", tensors, allow_none=True)
        self._mark().saved = tensors
        self._subclassed = ()
        for index, item in enumerate(tensors):
            if type(item) is not Tensor and item is not None:
                self._subclassed += ((index, type(item), vars(item).copy()),)

    def mark_dirty(self, *tensors: Tensor) -> None:
        """Names the inputs that `forward` wrote to. It must return them."""
        _check_tensors("mark_dirty", tensors)
        self._mark().dirty = tensors

    def mark_non_differentiable(self, *tensors: Tensor) -> None:
        """Names the outputs that have no gradient."""
        _check_tensors("mark_non_differentiable", tensors)
        self._mark().non_differentiable = tensors

    def set_materialize_grads(self, value: bool) -> None:
        """Sets whether `backward` gets zeros (the default) or None for an unused output."""
        self._mark().materialize = value

    @property
    def saved_tensors(self) -> tuple[Any, ...]:
        """What `save_for_backward` was given."""
        if self._unpacked is None:
            raise RuntimeError("saved_tensors: available only while backward runs")
        return self._unpacked

    def _mark(self) -> _Marks:
        if self._marks is None:
            self._marks = _Marks()
        return self._marks

    def _backward(self, gradients: tuple[Any, ...], saved: tuple[Tensor | None, ...]) -> Any:
        for index, cls, attributes in self._subclassed:
            saved = (*saved[:index], _dressed(saved[index], cls, attributes), *saved[index + 1 :])
        outer, self._unpacked = self._unpacked, saved
        try:
            return self._function.backward(self, *gradients)
        finally:
            self._unpacked = outer


class Function:
    """An op with a gradient of your own: define static `forward` and `backward`, and call `apply`.

    `forward(ctx, *inputs)` runs without recording. It may instead take only the inputs, beside a
    static `setup_context(ctx, inputs, output)`. `backward(ctx, *gradients)` gets a gradient for
    each output, and returns one, or None, for each input.
    """

    apply: ClassVar[Callable[..., Any]]
    setup_context: ClassVar[Callable[..., None] | None] = None
    _context: ClassVar[type[FunctionCtx]] = FunctionCtx

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        cls._context = type(f"{cls.__name__}Backward", (FunctionCtx,), {"_function": cls})

    @staticmethod
    def forward(*args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError("a Function must define forward")

    @staticmethod
    def backward(*args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError("a Function must define backward to be differentiated")


Function.apply = _apply_method(Function)


class _Undifferentiable(Function):
    """Runs a backward method without recording, and refuses to differentiate what it gave."""

    @staticmethod
    def forward(ctx: FunctionCtx, run: Callable[[], Any], *sources: Any) -> Any:
        return run()

    @staticmethod
    def backward(ctx: FunctionCtx, *gradients: Any) -> Any:
        raise RuntimeError("cannot differentiate twice a function marked @once_differentiable")


def once_differentiable(backward: Callable[..., Any]) -> Callable[..., Any]:
    """Marks a `backward` that is not written in differentiable ops."""

    @functools.wraps(backward)
    def wrapper(ctx: FunctionCtx, *gradients: Any) -> Any:
        if not is_grad_enabled():
            return backward(ctx, *gradients)
        sources = (*gradients, *ctx.saved_tensors)
        return _Undifferentiable.apply(lambda: backward(ctx, *gradients), *sources)

    return wrapper
