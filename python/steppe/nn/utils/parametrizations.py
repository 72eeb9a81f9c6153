"""Ready-made parametrizations."""

import functools
from typing import Any

from steppe import Tensor
from steppe.nn import functional as F
from steppe.nn.modules.module import Module
from steppe.nn.utils import _norms
from steppe.nn.utils.parametrize import register_parametrization

__all__ = ["spectral_norm", "weight_norm"]


class _WeightNorm(Module):
    def __init__(self, dim: int | None = 0) -> None:
        super().__init__()
        self.dim = -1 if dim is None else dim

    def forward(self, length: Tensor, direction: Tensor) -> Tensor:
        return _norms.with_lengths(length, direction, self.dim)

    def right_inverse(self, weight: Tensor) -> tuple[Tensor, Tensor]:
        return _norms.lengths(weight, self.dim), weight


def _rename_older_keys(name: str, state: dict[str, Any], prefix: str, *rest: Any) -> None:
    for i, older in enumerate((f"{prefix}{name}_g", f"{prefix}{name}_v")):
        if older in state:
            state[f"{prefix}parametrizations.{name}.original{i}"] = state.pop(older)


def weight_norm(module: Module, name: str = "weight", dim: int | None = 0) -> Module:
    """Trains the length of each slice along `dim`, or with None of all, apart from its direction.

    The module also loads state that was saved with `nn.utils.weight_norm`.
    """
    register_parametrization(module, name, _WeightNorm(dim), unsafe=True)
    module._register_load_state_dict_pre_hook(functools.partial(_rename_older_keys, name))
    return module


class _SpectralNorm(Module):
    _u: Tensor
    _v: Tensor

    def __init__(
        self, weight: Tensor, n_power_iterations: int = 1, dim: int = 0, eps: float = 1e-12
    ) -> None:
        super().__init__()
        _norms.check_iterations(n_power_iterations)
        weight.size(dim)  # which checks its range
        self.n_power_iterations, self.dim, self.eps = n_power_iterations, dim % weight.dim(), eps
        if weight.dim() > 1:
            matrix = _norms.as_matrix(weight.detach(), self.dim)
            left, right = _norms.random_directions(matrix, eps)
            _norms.iterate(matrix, left, right, 15, eps)
            self.register_buffer("_u", left)
            self.register_buffer("_v", right)

    def forward(self, weight: Tensor) -> Tensor:
        if weight.dim() == 1:
            return F.normalize(weight, dim=0, eps=self.eps)
        matrix = _norms.as_matrix(weight, self.dim)
        if self.training:
            _norms.iterate(matrix, self._u, self._v, self.n_power_iterations, self.eps)
        return weight / _norms.gain(matrix, self._u, self._v)

    def right_inverse(self, weight: Tensor) -> Tensor:
        return weight


def spectral_norm(
    module: Module,
    name: str = "weight",
    n_power_iterations: int = 1,
    eps: float = 1e-12,
    dim: int | None = None,
) -> Module:
    """Divides a weight by its largest singular value, whose estimate each read in training refines.

    `dim` is that of the outputs: by default 0, or 1 in a transposed convolution.
    """
    weight = getattr(module, name, None)
    if not isinstance(weight, Tensor):
        raise ValueError(f"{module._get_name()} has no parameter or buffer {name!r}")
    dim = _norms.output_dim(module) if dim is None else dim
    return register_parametrization(
        module, name, _SpectralNorm(weight, n_power_iterations, dim, eps)
    )
