"""Ready-made parametrizations."""

import functools
from typing import Any

import steppe
from steppe import Tensor
from steppe.nn import functional as F
from steppe.nn.modules.module import Module
from steppe.nn.utils import _norms
from steppe.nn.utils.parametrize import register_parametrization

__all__ = ["orthogonal", "spectral_norm", "weight_norm"]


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


def _tall(matrix: Tensor) -> Tensor:
    return matrix.mT if matrix.size(-2) < matrix.size(-1) else matrix


def _orthonormal(matrix: Tensor) -> Tensor:
    """A square orthogonal matrix whose first columns are the tall one's, made orthonormal."""
    basis, triangle = steppe.linalg.qr(matrix, mode="complete")
    signs = steppe.where(triangle.diagonal(dim1=-2, dim2=-1) < 0, -1, 1)
    signs = F.pad(signs, (0, matrix.size(-2) - matrix.size(-1)), value=1)
    result: Tensor = basis * signs.unsqueeze(-2)
    return result


class _Orthogonal(Module):
    """The parameter's lower triangle describes a rotation, which is applied before `base`."""

    def __init__(self, weight: Tensor, orthogonal_map: str, use_trivialization: bool) -> None:
        super().__init__()
        self.shape, self.orthogonal_map = weight.shape, orthogonal_map
        if use_trivialization:
            self.register_buffer("base", None)

    def forward(self, parameter: Tensor) -> Tensor:
        tall = _tall(parameter)
        rows, columns = tall.shape[-2:]
        below = tall.tril(-1)
        result: Tensor
        if self.orthogonal_map == "householder":
            # The diagonal only holds each column's sign, and is not trained.
            signs = tall.detach().diagonal(dim1=-2, dim2=-1).trunc().unsqueeze(-2)
            scales = 2 / (1 + below.square().sum(-2))
            result = steppe.linalg.householder_product(below, scales) * signs
        else:
            square = F.pad(below, (0, rows - columns))
            skew = square - square.mT
            if self.orthogonal_map == "matrix_exp":
                result = skew.matrix_exp()[..., :columns]
            else:
                one = steppe.eye(rows, dtype=skew.dtype, device=skew.device)
                result = steppe.linalg.solve(one - skew / 2, (one + skew / 2)[..., :columns])
        if "base" in self._buffers:
            result = self.base @ result
        return result if tall is parameter else result.mT

    def right_inverse(self, weight: Tensor) -> Tensor:
        if weight.shape != self.shape:
            raise ValueError(f"orthogonal: expected shape {self.shape}, but got {weight.shape}")
        tall = _tall(weight)
        result: Tensor
        if "base" in self._buffers:
            self.base = _orthonormal(tall)
            result = steppe.zeros_like(weight)
            result.diagonal(dim1=-2, dim2=-1).fill_(-1)
            return result
        if self.orthogonal_map != "householder":
            raise NotImplementedError(
                f"orthogonal: a weight can be assigned under {self.orthogonal_map} only with "
                "use_trivialization=True"
            )
        factors: tuple[Tensor, Tensor] = steppe.geqrf(tall)
        result, scales = factors
        # A column that needed no reflection gets one in `forward`, which its sign undoes.
        diagonal = result.diagonal(dim1=-2, dim2=-1)
        diagonal.copy_(steppe.where((diagonal < 0) == (scales == 0), 1, -1))
        return result if tall is weight else result.mT


def orthogonal(
    module: Module,
    name: str = "weight",
    orthogonal_map: str | None = None,
    *,
    use_trivialization: bool = True,
) -> Module:
    """Keeps a real matrix's columns orthonormal, or its rows if it is wide.

    The map is "matrix_exp" (the default for a square), "cayley" or "householder". With
    `use_trivialization` it turns a stored matrix, which costs memory and trains faster.
    """
    weight = getattr(module, name, None)
    if not isinstance(weight, Tensor) or weight.dim() < 2:
        raise ValueError(f"orthogonal: {module._get_name()} has no matrix {name!r}")
    if weight.is_complex():
        raise NotImplementedError("orthogonal: complex weights are not supported")
    if orthogonal_map is None:
        orthogonal_map = "matrix_exp" if weight.size(-2) == weight.size(-1) else "householder"
    if orthogonal_map not in ("matrix_exp", "cayley", "householder"):
        raise ValueError(
            "orthogonal: expected 'matrix_exp', 'cayley' or 'householder' as the map, "
            f"but got {orthogonal_map!r}"
        )
    parametrization = _Orthogonal(weight, orthogonal_map, use_trivialization)
    return register_parametrization(module, name, parametrization, unsafe=True)
