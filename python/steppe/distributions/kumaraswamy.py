"""The Kumaraswamy family."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar

import steppe
from steppe import Tensor
from steppe.distributions import constraints
from steppe.distributions._expectations import rounded
from steppe.distributions._scalar import density
from steppe.distributions._transformed_family import TransformedFamily, derived
from steppe.distributions.distribution import Distribution
from steppe.distributions.transforms import AffineTransform, PowerTransform, Transform
from steppe.distributions.uniform import Uniform
from steppe.distributions.utils import euler_constant

_KUMARASWAMY = density("Kumaraswamy")


class Kumaraswamy(TransformedFamily):
    """Like Beta, with the `cdf` `1 - (1 - x ** concentration1) ** concentration0`."""

    arg_constraints: ClassVar[Any] = {
        "concentration1": constraints.positive,
        "concentration0": constraints.positive,
    }
    support = constraints.unit_interval
    has_rsample = True

    def __init__(
        self,
        concentration1: Tensor | float,
        concentration0: Tensor | float,
        validate_args: bool | None = None,
    ) -> None:
        if validate_args is not None:
            self._validate_args = validate_args
        self.concentration1, self.concentration0 = self._density_parameters(
            _KUMARASWAMY, self._validate_args, concentration1, concentration0
        )
        self._batch_shape = self.concentration1.shape

    def log_prob(self, value: Tensor) -> Tensor:
        """The logarithm of the density at `value`."""
        return self._fused_log_prob(
            _KUMARASWAMY, self._validate_args, value, self.concentration1, self.concentration0
        )

    @derived
    def base_dist(self) -> Distribution:
        """The distribution that this one is a function of."""
        return Uniform(steppe.zeros_like(self.concentration0), 1, validate_args=False)

    @derived
    def transforms(self) -> list[Transform]:
        """What is applied to the draws of `base_dist`."""
        inner, outer = self.concentration0.reciprocal(), self.concentration1.reciprocal()
        return [PowerTransform(inner), AffineTransform(1, -1), PowerTransform(outer)]

    @property
    def mean(self) -> Tensor:
        """The mean."""
        return rounded(self._moment(1), self.concentration1, self.concentration0)

    @property
    def mode(self) -> Tensor:
        """The most probable value."""
        a, b = self.concentration1, self.concentration0
        return (((a - 1) / (a * b - 1)) ** a.reciprocal()).masked_fill((a < 1) | (b < 1), math.nan)

    @property
    def variance(self) -> Tensor:
        """The variance."""
        variance = self._moment(2) - self._moment(1).square()
        return rounded(variance, self.concentration1, self.concentration0)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        """Draws through which gradients reach the parameters."""
        return self._from_log_rest(-self._standard_exponential(sample_shape, self.concentration0))

    def cdf(self, value: Tensor) -> Tensor:
        """The probability of a draw of at most `value`."""
        self._check(value)
        return -(self.concentration0 * (-(value**self.concentration1)).log1p()).expm1()

    def icdf(self, value: Tensor) -> Tensor:
        """The inverse of `cdf`."""
        return self._from_log_rest((-value).log1p())

    def entropy(self) -> Tensor:
        """The entropy, in nats."""
        a, b = self.concentration1, self.concentration0
        harmonic = (b + 1).digamma() + euler_constant
        return (1 - 1 / b) + (1 - 1 / a) * harmonic - a.log() - b.log()

    def _from_log_rest(self, log_rest: Tensor) -> Tensor:
        return (-(log_rest / self.concentration0).expm1()) ** self.concentration1.reciprocal()

    def _moment(self, order: int) -> Tensor:
        power, b = order / self.concentration1.double(), self.concentration0.double()
        return ((1 + power).lgamma() + (1 + b).lgamma() - (1 + power + b).lgamma()).exp()
