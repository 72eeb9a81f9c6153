"""The Gamma family."""

from collections.abc import Sequence
from typing import Any, ClassVar

import steppe
from steppe import Tensor
from steppe.distributions import constraints
from steppe.distributions._expectations import digamma_rest, lgamma_rest, rounded
from steppe.distributions._scalar import ScalarFamily, density
from steppe.distributions.exp_family import ExponentialFamily

_GAMMA = density("Gamma")


class Gamma(ScalarFamily, ExponentialFamily):
    """The gamma distribution with shape `concentration` and scale `1 / rate`."""

    arg_constraints: ClassVar[Any] = {
        "concentration": constraints.positive,
        "rate": constraints.positive,
    }
    support = constraints.nonnegative
    has_rsample = True
    _mean_carrier_measure = 0

    def __init__(
        self, concentration: Tensor | float, rate: Tensor | float, validate_args: bool | None = None
    ) -> None:
        if validate_args is not None:
            self._validate_args = validate_args
        self.concentration, self.rate = self._density_parameters(
            _GAMMA, self._validate_args, concentration, rate
        )
        self._batch_shape = self.concentration.shape

    def log_prob(self, value: Tensor) -> Tensor:
        """The logarithm of the density at `value`."""
        return self._fused_log_prob(
            _GAMMA, self._validate_args, value, self.concentration, self.rate
        )

    @property
    def mean(self) -> Tensor:
        """The mean."""
        return self.concentration / self.rate

    @property
    def mode(self) -> Tensor:
        """The most probable value."""
        return ((self.concentration - 1) / self.rate).clamp(min=0)

    @property
    def variance(self) -> Tensor:
        """The variance."""
        return self.concentration / self.rate / self.rate

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        """Draws through which gradients reach the parameters."""
        shape = self._extended_shape(sample_shape)
        draws = steppe._standard_gamma(self.concentration.expand(shape)) / self.rate
        return draws.clamp(min=steppe.finfo(draws.dtype).tiny)

    def cdf(self, value: Tensor) -> Tensor:
        """The probability of a draw of at most `value`."""
        self._check(value)
        return steppe.igamma(self.concentration, self.rate * value)

    def entropy(self) -> Tensor:
        """The entropy, in nats."""
        a = self.concentration.double()
        entropy = lgamma_rest(a) + (1 - a) * digamma_rest(a) + (a / self.rate.double()).log()
        return rounded(entropy, self.concentration, self.rate)

    @property
    def _natural_params(self) -> tuple[Tensor, ...]:
        return self.concentration - 1, -self.rate

    def _log_normalizer(self, *natural: Tensor) -> Tensor:
        shape = natural[0] + 1
        return shape.lgamma() - shape * (-natural[1]).log()
