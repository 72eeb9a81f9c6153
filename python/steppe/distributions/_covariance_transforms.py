"""Bijections from the n (n + 1) / 2 numbers of a triangle to covariances and their factors."""

import math
from collections.abc import Sequence

import steppe
from steppe import Size, Tensor
from steppe.distributions import constraints
from steppe.distributions._transform_base import _check_rank, _ComparedByValue
from steppe.distributions.constraints import Constraint
from steppe.distributions.utils import _triangle_size, tril_matrix_to_vec, vec_to_tril_matrix


def _log_diagonal(x: Tensor) -> Tensor:
    return vec_to_tril_matrix(x).diagonal(0, -2, -1)


class _TriangleToFactor(_ComparedByValue):
    """Fills a lower triangle by rows, and takes the exponential of its diagonal."""

    bijective = True
    domain = constraints.real_vector
    codomain: Constraint = constraints.lower_cholesky

    def _call(self, x: Tensor) -> Tensor:
        lower = vec_to_tril_matrix(x)
        return lower.tril(-1) + steppe.diag_embed(lower.diagonal(0, -2, -1).exp())

    def _inverse(self, y: Tensor) -> Tensor:
        return tril_matrix_to_vec(y.tril(-1) + steppe.diag_embed(y.diagonal(0, -2, -1).log()))

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return _log_diagonal(x).sum(-1)

    def forward_shape(self, shape: Sequence[int]) -> Size:
        _check_rank("biject_to", shape, 1)
        size = _triangle_size(shape[-1], 0)
        return Size((*shape[:-1], size, size))

    def inverse_shape(self, shape: Sequence[int]) -> Size:
        if len(shape) < 2 or shape[-1] != shape[-2]:
            raise ValueError(f"biject_to: expected squares, but got {tuple(shape)}")
        return Size((*shape[:-2], shape[-1] * (shape[-1] + 1) // 2))


class _TriangleToCovariance(_TriangleToFactor):
    """The matrix with that Cholesky factor. Its Jacobian is over the lower triangle."""

    codomain = constraints.positive_definite

    def _call(self, x: Tensor) -> Tensor:
        factor = super()._call(x)
        return factor @ factor.mT

    def _inverse(self, y: Tensor) -> Tensor:
        return super()._inverse(steppe.linalg.cholesky(y))

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        # The product gives 2 L[i, i] ** (n - i) for each row i, and the exponential one more power.
        logs = _log_diagonal(x)
        size = logs.size(-1)
        powers = steppe.arange(size + 1, 1, -1, dtype=x.dtype, device=x.device)
        return (logs * powers).sum(-1) + size * math.log(2)
