"""The older form of weight norm, in which a hook computes the weight before each call."""

from typing import Any

from steppe import Tensor
from steppe.nn.modules.module import Module
from steppe.nn.parameter import Parameter
from steppe.nn.utils import _norms


class WeightNorm:
    """The hook."""

    def __init__(self, name: str, dim: int | None) -> None:
        self.name, self.dim = name, -1 if dim is None else dim

    def compute_weight(self, module: Module) -> Tensor:
        """The weight that the module's length and direction stand for."""
        length, direction = (getattr(module, self.name + end) for end in ("_g", "_v"))
        return _norms.with_lengths(length, direction, self.dim)

    def __call__(self, module: Module, inputs: Any) -> None:
        setattr(module, self.name, self.compute_weight(module))


def weight_norm(module: Module, name: str = "weight", dim: int | None = 0) -> Module:
    """Replaces a parameter by its lengths along `dim`, `name_g`, and its direction, `name_v`."""
    hook, weight = WeightNorm(name, dim), _norms.plain_parameter("weight_norm", module, name)
    length = _norms.lengths(weight.detach(), hook.dim)
    delattr(module, name)
    module.register_parameter(f"{name}_g", Parameter(length))
    module.register_parameter(f"{name}_v", Parameter(weight.detach()))
    hook(module, ())
    module.register_forward_pre_hook(hook)
    return module


def remove_weight_norm(module: Module, name: str = "weight") -> Module:
    """Makes the weight a plain parameter again, with its present value."""
    weight = _norms.take_hook(module, WeightNorm, name).compute_weight(module)
    for end in ("", "_g", "_v"):
        delattr(module, name + end)
    module.register_parameter(name, Parameter(weight.detach()))
    return module
