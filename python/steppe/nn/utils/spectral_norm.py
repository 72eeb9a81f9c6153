"""The older form of spectral norm, in which a hook computes the weight before each call."""

import functools
from typing import Any

from steppe import Tensor
from steppe.nn.modules.module import Module
from steppe.nn.parameter import Parameter
from steppe.nn.utils import _norms


class SpectralNorm:
    """The hook."""

    def __init__(
        self, name: str = "weight", n_power_iterations: int = 1, dim: int = 0, eps: float = 1e-12
    ) -> None:
        _norms.check_iterations(n_power_iterations)
        self.name, self.n_power_iterations, self.dim, self.eps = name, n_power_iterations, dim, eps

    def compute_weight(self, module: Module, do_power_iteration: bool) -> Tensor:
        """The module's weight, divided by the estimate of its largest singular value."""
        weight: Tensor = getattr(module, f"{self.name}_orig")
        left, right = (getattr(module, self.name + end) for end in ("_u", "_v"))
        matrix = _norms.as_matrix(weight, self.dim)
        if do_power_iteration:
            _norms.iterate(matrix.T, right, left, self.n_power_iterations, self.eps)
        return weight / _norms.gain(matrix, left, right)

    def __call__(self, module: Module, inputs: Any) -> None:
        setattr(module, self.name, self.compute_weight(module, module.training))


def _note_version(name: str, module: Module, state: Any, prefix: str, metadata: Any) -> None:
    """Without this, PyTorch would read the state in an older layout."""
    metadata.setdefault("spectral_norm", {})[f"{name}.version"] = 1


def spectral_norm(
    module: Module,
    name: str = "weight",
    n_power_iterations: int = 1,
    eps: float = 1e-12,
    dim: int | None = None,
) -> Module:
    """Keeps a parameter as `name_orig`, and divides it by its largest singular value in each call.

    `dim` is that of the outputs: by default 0, or 1 in a transposed convolution.
    """
    dim = _norms.output_dim(module) if dim is None else dim
    hook = SpectralNorm(name, n_power_iterations, dim, eps)
    weight = _norms.plain_parameter("spectral_norm", module, name)
    left, right = _norms.random_directions(_norms.as_matrix(weight.detach(), dim), eps)
    delattr(module, name)
    module.register_parameter(f"{name}_orig", weight)
    module.register_buffer(f"{name}_u", left)
    module.register_buffer(f"{name}_v", right)
    setattr(module, name, weight.detach())  # so that an initializer still finds it
    module.register_forward_pre_hook(hook)
    module._register_state_dict_hook(functools.partial(_note_version, name))
    return module


def remove_spectral_norm(module: Module, name: str = "weight") -> Module:
    """Makes the weight a plain parameter again, with its normalized value."""
    weight = _norms.take_hook(module, SpectralNorm, name).compute_weight(module, False)
    for end in ("", "_orig", "_u", "_v"):
        delattr(module, name + end)
    module.register_parameter(name, Parameter(weight.detach()))
    return module
