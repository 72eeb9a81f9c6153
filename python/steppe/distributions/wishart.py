"""The Wishart family."""

import math
from collections.abc import Sequence
from typing import Any

import steppe
from steppe import Tensor
from steppe._C import _require
from steppe.distributions import constraints
from steppe.distributions.exp_family import ExponentialFamily
from steppe.distributions.gamma import Gamma
from steppe.distributions.multivariate_normal import (
    MultivariateNormal,
    _log_determinant,
    _lower_inverse,
)
from steppe.distributions.utils import _standard_normal, broadcast_all, lazy_property


def _bartlett_factor(df: Tensor, size: int) -> Tensor:
    """The Cholesky factor of a Wishart draw whose scale is the identity, for each `df`."""
    halves = (df.unsqueeze(-1) - steppe.arange(size, dtype=df.dtype, device=df.device)) / 2
    squares = Gamma(halves, 0.5, validate_args=False).rsample()
    below = _standard_normal((*df.shape, size, size), df.dtype, df.device).tril(-1)
    return below + steppe.diag_embed(squares.sqrt())


class Wishart(ExponentialFamily):
    """The sum of the outer products of `df` draws of a centred MultivariateNormal."""

    support = constraints.positive_definite
    has_rsample = True
    _mean_carrier_measure = 0

    def __init__(
        self,
        df: Tensor | float,
        covariance_matrix: Tensor | None = None,
        precision_matrix: Tensor | None = None,
        scale_tril: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        offered = [covariance_matrix, precision_matrix, scale_tril]
        given = [matrix for matrix in offered if matrix is not None]
        if len(given) != 1 or given[0].ndim < 2:
            raise ValueError("Wishart: expected one matrix, as its covariance, precision or factor")
        matrix, size = given[0], given[0].size(-1)
        normal = MultivariateNormal(
            matrix.new_zeros(size), covariance_matrix, precision_matrix, scale_tril, validate_args
        )
        self._unbroadcasted_scale_tril = normal._factor
        self.df = broadcast_all(df, matrix.new_empty(matrix.shape[:-2]))[0].to(matrix.dtype)
        super().__init__(self.df.shape, (size, size), validate_args=False)
        self._validate_args = normal._validate_args
        if self._validate_args:
            _require(self.df > size - 1, f"Wishart: expected df greater than {size - 1}")

    def expand(self, batch_shape: Sequence[int], _instance: Any = None) -> Any:
        """The same distribution over a larger batch, with no parameter copied."""
        new = self._get_checked_instance(Wishart, _instance)
        new.df = self.df.expand(batch_shape)
        new._unbroadcasted_scale_tril = self._unbroadcasted_scale_tril
        return self._expanded(new, batch_shape)

    @property
    def arg_constraints(self) -> Any:
        """The constraint of each parameter, by name."""
        return {
            "covariance_matrix": constraints.positive_definite,
            "precision_matrix": constraints.positive_definite,
            "scale_tril": constraints.lower_cholesky,
            "df": constraints.greater_than(self._event_shape[0] - 1),
        }

    @lazy_property
    def scale_tril(self) -> Tensor:
        """The lower Cholesky factor of the covariance."""
        return self._unbroadcasted_scale_tril.expand(self._extended_shape())

    @lazy_property
    def covariance_matrix(self) -> Tensor:
        """The covariance of the normal draws."""
        factor = self._unbroadcasted_scale_tril
        return (factor @ factor.mT).expand(self._extended_shape())

    @lazy_property
    def precision_matrix(self) -> Tensor:
        """The inverse of the covariance."""
        inverse = _lower_inverse(self._unbroadcasted_scale_tril)
        return (inverse.mT @ inverse).expand(self._extended_shape())

    @property
    def mean(self) -> Tensor:
        """The mean."""
        return self.df[..., None, None] * self.covariance_matrix

    @property
    def mode(self) -> Tensor:
        """The most probable value."""
        excess = self.df - (self._event_shape[0] + 1)
        return excess.masked_fill(excess <= 0, math.nan)[..., None, None] * self.covariance_matrix

    @property
    def variance(self) -> Tensor:
        """The variance."""
        diagonal = self.covariance_matrix.diagonal(0, -2, -1)
        products = diagonal.unsqueeze(-1) * diagonal.unsqueeze(-2)
        return self.df[..., None, None] * (self.covariance_matrix.square() + products)

    def rsample(
        self, sample_shape: Sequence[int] = (), max_try_correction: int | None = None
    ) -> Tensor:
        """Draws through which gradients reach the parameters.

        One that rounding makes singular is drawn again, by default up to 10 times.
        """

        def draw() -> Tensor:
            df = self.df.expand((*sample_shape, *self._batch_shape))
            factor = self._unbroadcasted_scale_tril @ _bartlett_factor(df, self._event_shape[0])
            return factor @ factor.mT

        draws = draw()
        for _ in range(10 if max_try_correction is None else max_try_correction):
            is_regular = self.support.check(draws)
            if is_regular.all():
                break
            draws = steppe.where(is_regular[..., None, None], draws, draw())
        return draws

    def log_prob(self, value: Tensor) -> Tensor:
        """The logarithm of the density at `value`."""
        if self._validate_args:
            self._validate_sample(value)
        factor = steppe.linalg.cholesky(value)
        whitened = steppe.linalg.solve_triangular(
            self._unbroadcasted_scale_tril, factor, upper=False
        )
        trace: Tensor = whitened.square().sum((-2, -1))
        excess = self.df - (self._event_shape[0] + 1)
        return excess * _log_determinant(factor) - trace / 2 - self._log_total()

    def entropy(self) -> Tensor:
        """The entropy, in nats."""
        size = self._event_shape[0]
        halves = (self.df.unsqueeze(-1) - steppe.arange(size, device=self.df.device)) / 2
        mean_log = (halves.digamma() + math.log(2)).sum(-1) / 2
        mean_log = mean_log + _log_determinant(self._unbroadcasted_scale_tril)
        return self._log_total() + self.df * size / 2 - (self.df - (size + 1)) * mean_log

    def _log_total(self) -> Tensor:
        return self._log_normalizer_of(self.df, _log_determinant(self._unbroadcasted_scale_tril))

    def _log_normalizer_of(self, df: Tensor, log_volume: Tensor) -> Tensor:
        size = self._event_shape[0]
        log_gamma: Tensor = steppe.special.multigammaln(df / 2, size)
        return df * (log_volume + size * math.log(2) / 2) + log_gamma

    @property
    def _natural_params(self) -> tuple[Tensor, ...]:
        return self.precision_matrix / -2, (self.df - (self._event_shape[0] + 1)) / 2

    def _log_normalizer(self, *natural: Tensor) -> Tensor:
        log_volume = -_log_determinant(steppe.linalg.cholesky(-2 * natural[0]))
        return self._log_normalizer_of(2 * natural[1] + self._event_shape[0] + 1, log_volume)
