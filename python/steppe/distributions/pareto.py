"""The Pareto family."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar

from steppe import Tensor
from steppe.distributions import constraints
from steppe.distributions._expectations import over_gap
from steppe.distributions._scalar import density
from steppe.distributions._transformed_family import TransformedFamily, derived
from steppe.distributions.distribution import Distribution
from steppe.distributions.exponential import Exponential
from steppe.distributions.transforms import AffineTransform, ExpTransform, Transform

_PARETO = density("Pareto")


class Pareto(TransformedFamily):
    """A draw exceeds x with the probability `(scale / x) ** alpha`."""

    arg_constraints: ClassVar[Any] = {"scale": constraints.positive, "alpha": constraints.positive}
    has_rsample = True

    def __init__(
        self, scale: Tensor | float, alpha: Tensor | float, validate_args: bool | None = None
    ) -> None:
        if validate_args is not None:
            self._validate_args = validate_args
        self.scale, self.alpha = self._density_parameters(
            _PARETO, self._validate_args, scale, alpha
        )
        self._batch_shape = self.scale.shape

    def log_prob(self, value: Tensor) -> Tensor:
        """The logarithm of the density at `value`."""
        return self._fused_log_prob(_PARETO, self._validate_args, value, self.scale, self.alpha)

    @constraints.dependent_property(is_discrete=False, event_dim=0)
    def support(self) -> constraints.Constraint:
        """The constraint that values meet."""
        return constraints.greater_than_eq(self.scale)

    @derived
    def base_dist(self) -> Distribution:
        """The distribution that this one is a function of."""
        return Exponential(self.alpha, validate_args=False)

    @derived
    def transforms(self) -> list[Transform]:
        """What is applied to the draws of `base_dist`."""
        return [ExpTransform(), AffineTransform(0, self.scale)]

    @property
    def mean(self) -> Tensor:
        """The mean."""
        return over_gap(self.scale * self.alpha, self.alpha - 1, math.inf)

    @property
    def mode(self) -> Tensor:
        """The most probable value."""
        return self.scale

    @property
    def variance(self) -> Tensor:
        """The variance."""
        excess = over_gap(self.scale, self.alpha - 1, 0)
        return over_gap(excess.square() * self.alpha, self.alpha - 2, math.inf)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        """Draws through which gradients reach the parameters."""
        return (
            self.scale * (self._standard_exponential(sample_shape, self.alpha) / self.alpha).exp()
        )

    def cdf(self, value: Tensor) -> Tensor:
        """The probability of a draw of at most `value`."""
        self._check(value)
        return -(-self.alpha * ((value - self.scale) / self.scale).log1p()).expm1()

    def icdf(self, value: Tensor) -> Tensor:
        """The inverse of `cdf`."""
        return self.scale * (-(-value).log1p() / self.alpha).exp()

    def entropy(self) -> Tensor:
        """The entropy, in nats."""
        return (self.scale / self.alpha).log() + 1 / self.alpha + 1
