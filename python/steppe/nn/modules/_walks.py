"""Finds parameters without making their names. A model's `device` often does so at every step."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from steppe.nn.modules.module import Module
    from steppe.nn.parameter import Parameter


def parameters(root: Module, recurse: bool, base: type[Module]) -> Iterator[Parameter]:
    """Those of `root.named_parameters`, which is called if it is not that of `base`."""
    if not recurse or getattr(root.named_parameters, "__func__", None) is not base.named_parameters:
        for _, parameter in root.named_parameters(recurse=recurse):
            yield parameter
        return
    seen, plain_walk = {id(None)}, base.named_modules
    pending: list[Any] = [root]
    while pending:
        module = pending.pop()
        if id(module) in seen:
            continue
        seen.add(id(module))
        is_plain = type(module).named_modules is plain_walk
        for owner in (module,) if is_plain else module.modules():
            for parameter in owner._parameters.values():
                if id(parameter) not in seen:
                    seen.add(id(parameter))
                    yield parameter
        if is_plain and (children := module._modules):
            pending += reversed(children.values())
