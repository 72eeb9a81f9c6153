"""The normal distribution of vectors."""

import math
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import steppe
from steppe import Tensor
from steppe._C import _require
from steppe.distributions import constraints
from steppe.distributions.distribution import Distribution
from steppe.distributions.utils import _broadcast_shapes, _standard_normal, lazy_property


def _log_determinant(factor: Tensor) -> Tensor:
    return factor.diagonal(0, -2, -1).log().sum(-1)


def _without_repeats(matrices: Tensor) -> Tensor:
    """Undoes an `expand` of the batch, unless each repeat may be asked for its own gradient."""
    if matrices.ndim == 2 or (matrices.requires_grad and steppe.is_grad_enabled()):
        return matrices
    for dim, stride in enumerate(matrices.stride()[:-2]):
        if stride == 0 and matrices.size(dim) > 1:
            matrices = matrices.narrow(dim, 0, 1)
    return matrices


def _on_columns(
    function: Callable[[Tensor, Tensor], Tensor], factor: Tensor, vectors: Tensor
) -> Tensor:
    """Calls `function` with the vectors that share a factor as the columns of one matrix."""
    if factor.ndim == 2:
        rows = function(
            factor, vectors.reshape(math.prod(vectors.shape[:-1]), factor.size(0)).t()
        ).t()
        return rows.reshape((*vectors.shape[:-1], rows.size(1)))
    shape = _broadcast_shapes(vectors.shape, factor.shape[:-1])
    batch = (1,) * (len(shape) - factor.ndim + 1) + tuple(factor.shape[:-2])
    own = [dim for dim, size in enumerate(batch) if size != 1]
    shared = [dim for dim, size in enumerate(batch) if size == 1]
    own_sizes, shared_sizes = [shape[dim] for dim in own], [shape[dim] for dim in shared]
    order = [*own, *shared, len(batch)]
    rows = vectors.expand(shape).permute(order)
    rows = rows.reshape((*own_sizes, math.prod(shared_sizes), shape[-1]))
    rows = function(factor.reshape((*own_sizes, *factor.shape[-2:])), rows.mT).mT
    rows = rows.reshape((*own_sizes, *shared_sizes, rows.size(-1)))
    return rows.permute([order.index(dim) for dim in range(len(order))])


def _whitened_squares(factor: Tensor, columns: Tensor) -> Tensor:
    whitened: Tensor = steppe.linalg.solve_triangular(factor, columns, upper=False)
    return whitened.square().sum(-2, keepdim=True)


def _squared_distance(factor: Tensor, offsets: Tensor) -> Tensor:
    return _on_columns(_whitened_squares, factor, offsets).squeeze(-1).contiguous()


def _lower_inverse(factor: Tensor) -> Tensor:
    identity = steppe.eye(factor.size(-1), dtype=factor.dtype, device=factor.device)
    inverse: Tensor = steppe.linalg.solve_triangular(factor, identity, upper=False)
    return inverse


class MultivariateNormal(Distribution):
    """Takes one of the covariance, its inverse, and its lower Cholesky factor (the quickest)."""

    arg_constraints: ClassVar[Any] = {
        "loc": constraints.real_vector,
        "covariance_matrix": constraints.positive_definite,
        "precision_matrix": constraints.positive_definite,
        "scale_tril": constraints.lower_cholesky,
    }
    support: ClassVar[Any] = constraints.real_vector
    has_rsample = True

    def __init__(
        self,
        loc: Tensor,
        covariance_matrix: Tensor | None = None,
        precision_matrix: Tensor | None = None,
        scale_tril: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        offered = {
            "covariance_matrix": covariance_matrix,
            "precision_matrix": precision_matrix,
            "scale_tril": scale_tril,
        }
        given = [(name, matrix) for name, matrix in offered.items() if matrix is not None]
        if len(given) != 1:
            raise ValueError(f"MultivariateNormal: expected exactly one of {', '.join(offered)}")
        name, matrix = given[0]
        if loc.ndim < 1 or matrix.shape[-2:] != loc.shape[-1:] * 2:
            raise ValueError(
                f"MultivariateNormal: expected loc of shape (..., n) and {name} of shape "
                f"(..., n, n), but got {tuple(loc.shape)} and {tuple(matrix.shape)}"
            )
        self._event_shape = loc.shape[-1:]
        self._batch_shape = _broadcast_shapes(loc.shape[:-1], matrix.shape[:-2])
        if validate_args is not None:
            self._validate_args = validate_args
        checks_own = self._validate_args and self._replaces(MultivariateNormal, "arg_constraints")
        validates = self._validate_args and not checks_own
        if validates:
            _require(loc == loc, "MultivariateNormal: expected a loc without NaN")
        # Never expanded, so a batch that shares a matrix takes one solve.
        self._factor = self._factorise(name, _without_repeats(matrix), validates)
        self.loc = loc.expand((*self._batch_shape, -1))
        setattr(self, name, self._for_batch(matrix))
        if checks_own:
            self._validate_parameters()

    def _factorise(self, name: str, matrix: Tensor, validates: bool) -> Tensor:
        if name == "scale_tril":
            if validates:
                message = "MultivariateNormal: expected scale_tril to be a lower Cholesky factor"
                _require(constraints.lower_cholesky.check(matrix), message)
            return matrix
        # Reversing the coordinates turns the precision's factor into the inverse of the one wanted.
        is_precision = name == "precision_matrix"
        source = matrix.flip((-2, -1)) if is_precision else matrix
        factor: Tensor
        if validates:
            factor, failures = steppe.linalg.cholesky_ex(source)
            valid = constraints.symmetric.check(matrix) & (failures == 0)
            _require(
                valid, f"MultivariateNormal: expected {name} to be symmetric positive definite"
            )
        else:
            factor = steppe.linalg.cholesky(source)
        return _lower_inverse(factor.flip((-2, -1)).transpose(-1, -2)) if is_precision else factor

    def _for_batch(self, matrix: Tensor) -> Tensor:
        return matrix.expand((*self._batch_shape, -1, -1))

    def expand(self, batch_shape: Sequence[int], _instance: Any = None) -> Any:
        new = self._get_checked_instance(MultivariateNormal, _instance)
        Distribution.__init__(new, batch_shape, self._event_shape, validate_args=False)
        new._validate_args, new._factor = self._validate_args, self._factor
        new.loc = self.loc.expand((*batch_shape, -1))
        for name in vars(self).keys() & self.arg_constraints.keys() - {"loc"}:
            setattr(new, name, new._for_batch(getattr(self, name)))
        return new

    @lazy_property
    def scale_tril(self) -> Tensor:
        """The lower Cholesky factor of the covariance."""
        return self._for_batch(self._factor)

    @lazy_property
    def covariance_matrix(self) -> Tensor:
        """The covariance."""
        return self._for_batch(self._factor @ self._factor.transpose(-1, -2))

    @lazy_property
    def precision_matrix(self) -> Tensor:
        """The inverse of the covariance."""
        inverse = _lower_inverse(self._factor)
        return self._for_batch(inverse.transpose(-1, -2) @ inverse)

    @property
    def mean(self) -> Tensor:
        return self.loc

    mode = mean

    @property
    def variance(self) -> Tensor:
        return self._factor.square().sum(-1).expand_as(self.loc)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        noise = _standard_normal(
            self._extended_shape(sample_shape), self.loc.dtype, self.loc.device
        )
        if self._factor.ndim == 2:
            return self.loc + noise @ self._factor.t()
        return self.loc + _on_columns(steppe.matmul, self._factor, noise).contiguous()

    def _log_normaliser(self) -> Tensor:
        return _log_determinant(self._factor) + 0.5 * math.log(2 * math.pi) * self._event_shape[0]

    def log_prob(self, value: Tensor) -> Tensor:
        if self._validate_args:
            self._validate_sample(value)
        return -0.5 * _squared_distance(self._factor, value - self.loc) - self._log_normaliser()

    def entropy(self) -> Tensor:
        return (self._log_normaliser() + 0.5 * self._event_shape[0]).expand(self._batch_shape)
