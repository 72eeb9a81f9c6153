"""Operators that packages define in Python through `library`, and then call through `ops`."""

from __future__ import annotations

import contextlib
import functools
import inspect
import os
import types
from collections.abc import Callable, Iterable, Iterator
from pathlib import PurePath
from typing import Any

import steppe
from steppe import Tensor
from steppe.autograd import Function

Kernel = Callable[..., Any]

_DEVICES = {"CPU": "cpu", "CUDA": "cuda", "CompositeExplicitAutograd": None, "": None}
#: Libraries whose operators have rows in the table of placeholders, as their folder and stem.
_REPLACED_LIBRARIES = {
    ("torchvision", stem) for stem in ("_C", "_C_stable", "image", "image_stable")
}


def _tensors(values: Iterable[Any]) -> Iterator[Tensor]:
    for value in values:
        if isinstance(value, Tensor):
            yield value
        elif isinstance(value, list | tuple):
            yield from _tensors(value)


def _unchanged(function: Any) -> Any:
    return function


class Operator:
    """A function with a kernel for each device type, and perhaps a gradient of its own."""

    def __init__(self, name: str, mutates_args: str | Iterable[str] = ()) -> None:
        namespace, _, short = name.partition("::")
        if not namespace.isidentifier() or not short.isidentifier():
            raise ValueError(f"expected an operator's name like 'mine::sin', but got {name!r}")
        self._name = name
        # The only string that PyTorch takes is "unknown", which stands for all arguments.
        self._mutated = None if isinstance(mutates_args, str) else frozenset(mutates_args)
        self._kernels: dict[str | None, Kernel] = {}
        self._gradient: tuple[Kernel, Kernel | None] | None = None
        self._is_composite = False
        self.default = self
        if not hasattr(steppe.ops, namespace):
            setattr(steppe.ops, namespace, types.ModuleType(f"steppe.ops.{namespace}"))
        setattr(getattr(steppe.ops, namespace), short, self)

    def __repr__(self) -> str:
        return f"<operator {self._name}>"

    def register_kernel(
        self, device_types: str | Iterable[str] | None, fn: Kernel | None = None
    ) -> Any:
        """Sets the function for these device types, or with None for all others."""
        if fn is None:
            return functools.partial(self.register_kernel, device_types)
        one = device_types is None or isinstance(device_types, str)
        devices: Any = [device_types] if one else device_types
        self._kernels.update(dict.fromkeys(devices, fn))
        return fn

    def register_autograd(
        self, backward: Kernel, /, *, setup_context: Kernel | None = None
    ) -> None:
        """Sets the gradient, as `backward` and `setup_context` of an `autograd.Function` do."""
        self._gradient = backward, setup_context

    def register_fake(self, fn: Kernel, /) -> Any:
        """Sets the function for the meta device."""
        return self.register_kernel("meta", fn)

    def register_vmap(self, func: Kernel | None = None) -> Any:
        return func or _unchanged

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        tensors = list(_tensors([*args, *kwargs.values()]))
        device = tensors[0].device.type if tensors else "cpu"
        kernel = self._kernels.get(device) or self._kernels.get(None)
        if kernel is None:
            raise NotImplementedError(f"{self._name} has no kernel for {device}")
        if self._is_composite:
            return kernel(*args, **kwargs)
        if not steppe.is_grad_enabled() or not any(each.requires_grad for each in tensors):
            with steppe.no_grad():
                return self._run(kernel, args, kwargs)
        bound = inspect.signature(kernel).bind(*args, **kwargs)
        bound.apply_defaults()
        return self._differentiable(kernel, bound.args, bound.kwargs)

    def _run(self, kernel: Kernel, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        output = kernel(*args, **kwargs)
        if self._mutated is None or self._mutated:
            given = inspect.signature(kernel).bind(*args, **kwargs).arguments
            for tensor in _tensors(given.get(name) for name in self._mutated or given):
                # A write through NumPy is not counted, and backward would use the changed values.
                tensor.detach().unsqueeze(0)[:0].zero_()
        return output

    def _differentiable(
        self, kernel: Kernel, args: tuple[Any, ...], options: dict[str, Any]
    ) -> Any:
        run = self._run
        name, (gradient, setup) = self._name, self._gradient or (None, None)
        nested = (each for each in args if not isinstance(each, Tensor))
        if any(each.requires_grad for each in _tensors([*nested, *options.values()])):
            raise NotImplementedError(f"{name}: there is no gradient for a list of tensors")

        class Call(Function):
            @staticmethod
            def forward(ctx: Any, *inputs: Any) -> Any:
                output = run(kernel, inputs, options)
                if setup:
                    extra = {"keyword_only_inputs": options} if options else {}
                    setup(ctx=ctx, inputs=inputs, output=output, **extra)
                return output

            @staticmethod
            def backward(ctx: Any, *gradients: Any) -> Any:
                if gradient is None:
                    raise RuntimeError(f"{name} has no gradient. Use register_autograd.")
                return gradient(ctx, *gradients)

        return Call.apply(*args)


def _find(op: str | Operator) -> Any:
    if not isinstance(op, str):
        return op
    namespace, _, name = op.partition("::")
    return getattr(getattr(steppe.ops, namespace), name.partition(".")[0])


def register_fake(op: str | Operator, func: Kernel | None = None, /, **options: Any) -> Any:
    """Sets an operator's function for the meta device, if it was defined in Python."""
    if func is None:
        return functools.partial(register_fake, op)
    with contextlib.suppress(AttributeError):  # a compiled extension's, which is never loaded
        if isinstance(operator := _find(op), Operator):
            operator.register_fake(func)
    return func


def custom_op(
    name: str,
    fn: Kernel | None = None,
    /,
    *,
    mutates_args: str | Iterable[str],
    device_types: str | Iterable[str] | None = None,
    schema: str | None = None,
    tags: object = None,
) -> Any:
    """Makes a function an operator. `schema` and `tags` only inform tracers."""

    def define(function: Kernel) -> Operator:
        operator = Operator(name, mutates_args)
        operator.register_kernel(device_types, function)
        return operator

    return define(fn) if fn else define


def register_autograd(
    op: str | Operator, backward: Kernel, /, *, setup_context: Kernel | None = None, lib: Any = None
) -> None:
    """Sets the gradient of an operator that `custom_op` or a `Library` defined."""
    # Any other is a placeholder, which raises, or a composition, which has its gradient.
    if isinstance(operator := _find(op), Operator):
        operator.register_autograd(backward, setup_context=setup_context)


class Library:
    """The older way to define the operators of a namespace."""

    def __init__(self, ns: str, kind: str, dispatch_key: str = "") -> None:
        self.ns, self.kind, self.dispatch_key = ns, kind, dispatch_key

    def define(self, schema: str, alias_analysis: str = "", *, tags: object = ()) -> str:
        """Declares the operator that `schema` starts with, and gives its name."""
        name = schema.partition("(")[0].rpartition("::")[2].strip()
        Operator(f"{self.ns}::{name}")
        return name

    def impl(self, op_name: Any, fn: Kernel, dispatch_key: str = "") -> None:
        """Sets a kernel of an operator that was defined in Python."""
        key = dispatch_key or self.dispatch_key
        if isinstance(op_name, str) and "::" not in op_name:
            op_name = f"{self.ns}::{op_name}"
        if key == "Meta":
            register_fake(op_name, fn)
        if key == "Meta" or key.endswith(("MPS", "XPU")):
            return
        operator = _find(op_name)
        if self.ns == "torchvision" and key.startswith("Autocast"):
            return  # its rows in the table either raise, or compute in float32 by themselves
        is_composite = key in ("CompositeImplicitAutograd", "")
        if not isinstance(operator, Operator) or not (is_composite or key in _DEVICES):
            raise NotImplementedError(f"Library.impl: cannot register {op_name} for {key!r}")
        operator.register_kernel(_DEVICES.get(key), fn)
        operator._is_composite = is_composite


class DispatchKeySet(frozenset[Any]):
    """Members of `_C.DispatchKey`, which are all autocast's."""

    def __new__(cls, *keys: Any) -> DispatchKeySet:
        return super().__new__(cls, keys)

    def __or__(self, other: Any) -> DispatchKeySet:
        return DispatchKeySet(*self, *other)


@contextlib.contextmanager
def _ExcludeDispatchKeyGuard(keys: DispatchKeySet) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for device in {key.name.removeprefix("Autocast").lower() for key in keys} - {"xpu"}:
            stack.enter_context(steppe.autocast(device, enabled=False))
        yield


def load_library(path: str | os.PathLike[str]) -> None:
    """Loads nothing, since such a library links PyTorch's. Raises unless `ops` has its names."""
    file = PurePath(path)
    if (file.parent.name, file.name.partition(".")[0]) not in _REPLACED_LIBRARIES:
        raise OSError(f"ops.load_library: steppe cannot load {file}, which is built for PyTorch")
