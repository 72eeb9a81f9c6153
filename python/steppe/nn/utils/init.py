"""Modules whose members are about to be overwritten."""

from typing import Any, TypeVar

from steppe.nn.modules.module import Module

_M = TypeVar("_M", bound=Module)


def skip_init(module_cls: type[_M], *args: Any, **kwargs: Any) -> _M:
    """Makes a module without initialising its members. Its constructor must take `device`."""
    import inspect

    if not (isinstance(module_cls, type) and issubclass(module_cls, Module)):
        raise RuntimeError(f"skip_init: expected a class of modules, but got {module_cls!r}")
    if "device" not in inspect.signature(module_cls).parameters:
        raise RuntimeError(f"skip_init: {module_cls.__name__} has no `device` argument")
    device = kwargs.pop("device", None)
    module = module_cls(*args, **kwargs, device="meta")
    return module.to_empty(device="cpu" if device is None else device)
