"""The normal distribution of long vectors with few common factors."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar

import steppe
from steppe import Tensor
from steppe.distributions import constraints
from steppe.distributions.distribution import Distribution
from steppe.distributions.multivariate_normal import _log_determinant
from steppe.distributions.utils import _broadcast_shapes, _standard_normal, lazy_property


class LowRankMultivariateNormal(Distribution):
    """Its covariance is `cov_factor @ cov_factor.mT + diag(cov_diag)`.

    By Woodbury's identity, only a matrix of the size of the rank is ever factorised.
    """

    arg_constraints: ClassVar[Any] = {
        "loc": constraints.real_vector,
        "cov_factor": constraints.independent(constraints.real, 2),
        "cov_diag": constraints.independent(constraints.positive, 1),
    }
    support = constraints.real_vector
    has_rsample = True

    def __init__(
        self, loc: Tensor, cov_factor: Tensor, cov_diag: Tensor, validate_args: bool | None = None
    ) -> None:
        event = loc.shape[-1:]
        if not event or cov_factor.shape[-2:-1] != event or cov_diag.shape[-1:] != event:
            raise ValueError(
                "LowRankMultivariateNormal: expected shapes (..., n), (..., n, rank) and (..., n), "
                f"but got {tuple(loc.shape)}, {tuple(cov_factor.shape)} and {tuple(cov_diag.shape)}"
            )
        try:
            batch = _broadcast_shapes(loc.shape[:-1], cov_factor.shape[:-2], cov_diag.shape[:-1])
        except RuntimeError as error:
            raise ValueError(f"LowRankMultivariateNormal: the batch {error}") from None
        self._keep(batch, loc, cov_factor, cov_diag)
        super().__init__(batch, event, validate_args)
        inner = cov_factor.mT @ (cov_factor / cov_diag.unsqueeze(-1))
        identity = steppe.eye(inner.size(-1), dtype=inner.dtype, device=inner.device)
        self._capacitance_tril: Tensor = steppe.linalg.cholesky(inner + identity)

    def _keep(self, batch: Sequence[int], loc: Tensor, factor: Tensor, diagonal: Tensor) -> None:
        self._unbroadcasted_cov_factor, self._unbroadcasted_cov_diag = factor, diagonal
        self.loc, self.cov_diag = loc.expand((*batch, -1)), diagonal.expand((*batch, -1))
        self.cov_factor = factor.expand((*batch, -1, -1))

    def expand(self, batch_shape: Sequence[int], _instance: Any = None) -> Any:
        """The same distribution over a larger batch, with no parameter copied."""
        new = self._get_checked_instance(LowRankMultivariateNormal, _instance)
        new._keep(
            batch_shape, self.loc, self._unbroadcasted_cov_factor, self._unbroadcasted_cov_diag
        )
        new._capacitance_tril = self._capacitance_tril
        return self._expanded(new, batch_shape)

    @property
    def mean(self) -> Tensor:
        """The mean."""
        return self.loc

    @property
    def mode(self) -> Tensor:
        """The most probable value."""
        return self.loc

    @property
    def variance(self) -> Tensor:
        """The variance."""
        return self._unbroadcasted_cov_factor.square().sum(-1) + self.cov_diag

    @lazy_property
    def covariance_matrix(self) -> Tensor:
        """The covariance."""
        return self._covariance().expand((*self._batch_shape, -1, -1))

    @lazy_property
    def scale_tril(self) -> Tensor:
        """The lower Cholesky factor of the covariance."""
        factor: Tensor = steppe.linalg.cholesky(self._covariance())
        return factor.expand((*self._batch_shape, -1, -1))

    @lazy_property
    def precision_matrix(self) -> Tensor:
        """The inverse of the covariance."""
        relief = self._relief()
        precision = steppe.diag_embed(1 / self._unbroadcasted_cov_diag) - relief.mT @ relief
        return precision.expand((*self._batch_shape, -1, -1))

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        """Draws through which gradients reach the parameters."""
        shape, dtype, device = self._extended_shape(sample_shape), self.loc.dtype, self.loc.device
        common = _standard_normal((*shape[:-1], self.cov_factor.size(-1)), dtype, device)
        own = _standard_normal(shape, dtype, device) * self._unbroadcasted_cov_diag.sqrt()
        return self.loc + _times(self._unbroadcasted_cov_factor, common) + own

    def log_prob(self, value: Tensor) -> Tensor:
        """The logarithm of the density at `value`."""
        if self._validate_args:
            self._validate_sample(value)
        constant = self._event_shape[0] * math.log(math.tau) / 2
        return self._squared_distance(value - self.loc) / -2 - (self._log_volume() + constant)

    def entropy(self) -> Tensor:
        """The entropy, in nats."""
        constant = self._event_shape[0] * (math.log(math.tau) + 1) / 2
        return (self._log_volume() + constant).expand(self._batch_shape)

    def _covariance(self) -> Tensor:
        factor = self._unbroadcasted_cov_factor
        return factor @ factor.mT + steppe.diag_embed(self._unbroadcasted_cov_diag)

    def _relief(self) -> Tensor:
        """The matrix r for which the precision is `diag(1 / cov_diag) - r.mT @ r`."""
        scaled = self._unbroadcasted_cov_factor / self._unbroadcasted_cov_diag.unsqueeze(-1)
        relief: Tensor = steppe.linalg.solve_triangular(
            self._capacitance_tril, scaled.mT, upper=False
        )
        return relief

    def _squared_distance(self, offsets: Tensor) -> Tensor:
        plain = (offsets.square() / self._unbroadcasted_cov_diag).sum(-1)
        return plain - _times(self._relief(), offsets).square().sum(-1)

    def _log_volume(self) -> Tensor:
        """Half the logarithm of the covariance's determinant."""
        return (
            _log_determinant(self._capacitance_tril)
            + self._unbroadcasted_cov_diag.log().sum(-1) / 2
        )


def _times(matrices: Tensor, vectors: Tensor) -> Tensor:
    if matrices.ndim == 2:
        return vectors @ matrices.mT
    return steppe.einsum("...ij,...j->...i", matrices, vectors)
