"""The InverseGamma family."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar

import steppe
from steppe import Tensor
from steppe.distributions import constraints
from steppe.distributions._expectations import digamma_rest, lgamma_rest, over_gap, rounded
from steppe.distributions._scalar import density
from steppe.distributions._transformed_family import TransformedFamily, derived
from steppe.distributions.distribution import Distribution
from steppe.distributions.gamma import Gamma
from steppe.distributions.transforms import PowerTransform, Transform

_INVERSE_GAMMA = density("InverseGamma")


class InverseGamma(TransformedFamily):
    """The distribution of `1 / x`, where x is `Gamma(concentration, rate)`."""

    arg_constraints: ClassVar[Any] = {
        "concentration": constraints.positive,
        "rate": constraints.positive,
    }
    support = constraints.positive
    has_rsample = True
    concentration: Tensor = derived(lambda self: self.base_dist.concentration)
    rate: Tensor = derived(lambda self: self.base_dist.rate)

    def __init__(
        self, concentration: Tensor | float, rate: Tensor | float, validate_args: bool | None = None
    ) -> None:
        if validate_args is not None:
            self._validate_args = validate_args
        self.concentration, self.rate = self._density_parameters(
            _INVERSE_GAMMA, self._validate_args, concentration, rate
        )
        self._batch_shape = self.concentration.shape

    def log_prob(self, value: Tensor) -> Tensor:
        """The logarithm of the density at `value`."""
        return self._fused_log_prob(
            _INVERSE_GAMMA, self._validate_args, value, self.concentration, self.rate
        )

    @derived
    def base_dist(self) -> Distribution:
        """The distribution that this one is a function of."""
        return Gamma(self.concentration, self.rate, validate_args=False)

    @property
    def _base(self) -> Gamma:
        base: Gamma = self.base_dist
        return base

    @derived
    def transforms(self) -> list[Transform]:
        """What is applied to the draws of `base_dist`."""
        return [PowerTransform(self.rate.new_full((), -1))]

    @property
    def mean(self) -> Tensor:
        """The mean."""
        return over_gap(self.rate, self.concentration - 1, math.inf)

    @property
    def mode(self) -> Tensor:
        """The most probable value."""
        return self.rate / (self.concentration + 1)

    @property
    def variance(self) -> Tensor:
        """The variance."""
        mean = over_gap(self.rate, self.concentration - 1, 0)
        return over_gap(mean.square(), self.concentration - 2, math.inf)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        """Draws through which gradients reach the parameters."""
        return self._base.rsample(sample_shape).reciprocal()

    def cdf(self, value: Tensor) -> Tensor:
        """The probability of a draw of at most `value`."""
        self._check(value)
        return steppe.igammac(self.concentration, self.rate / value)

    def entropy(self) -> Tensor:
        """The entropy, in nats."""
        a = self.concentration.double()
        entropy = lgamma_rest(a) - (1 + a) * digamma_rest(a) + (self.rate.double() / a).log()
        return rounded(entropy, self.concentration, self.rate)
