"""Modules that take their sizes from their first input."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, ClassVar

import steppe
from steppe.nn.modules import _state
from steppe.nn.parameter import is_lazy

if TYPE_CHECKING:
    from steppe.nn.modules.module import Module as _Base
else:
    _Base = object


def _initialize(module: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    with steppe.no_grad():
        module.initialize_parameters(*args, **kwargs)
    if module.has_uninitialized_params():
        raise RuntimeError(f"{module._get_name()}: initialize_parameters left some uninitialized")
    vars(module).pop("_initialize_hook").remove()
    if module.cls_to_become is not None:
        module.__class__ = module.cls_to_become


class LazyModuleMixin(_Base):
    """Goes before Module among the bases of a class that has uninitialized members.

    The first call passes its arguments to `initialize_parameters`, which must materialize them.
    The module's class then becomes `cls_to_become`, if there is one.
    """

    cls_to_become: ClassVar[type | None] = None

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._initialize_hook = self.register_forward_pre_hook(_initialize, with_kwargs=True)

    def initialize_parameters(self, *args: Any, **kwargs: Any) -> None:
        """Materializes the members to suit the arguments of `forward`."""
        raise NotImplementedError(f"{self._get_name()} does not define initialize_parameters")

    def has_uninitialized_params(self) -> bool:
        """Whether any of the module's own parameters and buffers still lacks a shape."""
        return any(map(is_lazy, (*self._parameters.values(), *self._buffers.values())))

    def _save_to_state_dict(
        self, destination: dict[str, Any], prefix: str, keep_vars: bool
    ) -> None:
        super()._save_to_state_dict(destination, prefix, True)
        for name, member in _state.saved_members(self).items():
            if not keep_vars and not is_lazy(member):
                destination[prefix + name] = member.detach()
