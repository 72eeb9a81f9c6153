"""The Dirichlet distribution."""

from collections.abc import Sequence
from typing import Any, ClassVar

import steppe
from steppe import Tensor
from steppe.distributions import constraints
from steppe.distributions._expectations import digamma_rest, lgamma_rest, rounded
from steppe.distributions.distribution import Distribution
from steppe.distributions.exp_family import ExponentialFamily


def _log_multivariate_beta(concentration: Tensor) -> Tensor:
    return concentration.lgamma().sum(-1) - concentration.sum(-1).lgamma()


def _log_beta_rest(a: Tensor) -> Tensor:
    """The logarithm of the beta function, less the sum of a log(mean)."""
    return lgamma_rest(a).sum(-1) - lgamma_rest(a.sum(-1))


def _mean_logs_rest(a: Tensor) -> Tensor:
    """The mean logarithm of each coordinate, less the logarithm of its mean."""
    return digamma_rest(a) - digamma_rest(a.sum(-1, True))


class Dirichlet(ExponentialFamily):
    """Draws points of the simplex along the last dimension of `concentration`."""

    arg_constraints: ClassVar[Any] = {
        "concentration": constraints.independent(constraints.positive, 1)
    }
    support: ClassVar[Any] = constraints.simplex
    has_rsample = True

    def __init__(self, concentration: Tensor, validate_args: bool | None = None) -> None:
        shape = concentration.shape
        if not shape:
            raise ValueError("Dirichlet: expected a concentration of at least 1 dimension")
        # `_compact` is never expanded, so work on it is done once.
        self.concentration = self._compact = concentration
        super().__init__(shape[:-1], shape[-1:], validate_args)

    def expand(self, batch_shape: Sequence[int], _instance: Any = None) -> Any:
        new = self._get_checked_instance(Dirichlet, _instance)
        new.concentration = self.concentration.expand((*batch_shape, -1))
        new._compact = self._compact
        Distribution.__init__(new, batch_shape, self._event_shape, validate_args=False)
        new._validate_args = self._validate_args
        return new

    @property
    def mean(self) -> Tensor:
        return self.concentration / self.concentration.sum(-1, True)

    @property
    def variance(self) -> Tensor:
        a = self.concentration.double()
        total = a.sum(-1, True)
        return rounded(a / total * ((total - a) / total) / (total + 1), self.concentration)

    @property
    def mode(self) -> Tensor:
        """Where every concentration is below 1, the corner of the largest."""
        a = self.concentration
        excess = (a - 1).clamp(min=0)
        corner = steppe.zeros_like(a).scatter(-1, a.argmax(-1, True), 1)
        return steppe.where((a < 1).all(-1, True), corner, excess / excess.sum(-1, True))

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return steppe._sample_dirichlet(
            self.concentration.expand(self._extended_shape(sample_shape))
        )

    def log_prob(self, value: Tensor) -> Tensor:
        if self._validate_args:
            self._validate_sample(value)
        a = self._compact.double()
        powers = (a - 1).expand_as(self.concentration)
        log_density = steppe.xlogy(powers, value.double()).sum(-1) - _log_multivariate_beta(a)
        return rounded(log_density, self.concentration, value)

    def entropy(self) -> Tensor:
        a = self._compact.double()
        terms = (a / a.sum(-1, True)).log() - (a - 1) * _mean_logs_rest(a)
        return rounded(_log_beta_rest(a) + terms.sum(-1), self._compact).expand(self._batch_shape)

    @property
    def _natural_params(self) -> tuple[Tensor, ...]:
        return (self.concentration,)

    def _log_normalizer(self, *natural: Tensor) -> Tensor:
        return _log_multivariate_beta(natural[0])
