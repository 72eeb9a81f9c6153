"""The Weibull family."""

from collections.abc import Sequence
from typing import Any, ClassVar

import steppe
from steppe import Tensor
from steppe.distributions import constraints
from steppe.distributions._expectations import rounded
from steppe.distributions._scalar import density
from steppe.distributions._transformed_family import TransformedFamily, derived
from steppe.distributions.distribution import Distribution
from steppe.distributions.exponential import Exponential
from steppe.distributions.transforms import AffineTransform, PowerTransform, Transform
from steppe.distributions.utils import euler_constant

_WEIBULL = density("Weibull")


class Weibull(TransformedFamily):
    """The distribution of `scale * x ** (1 / concentration)`, where x is `Exponential(1)`."""

    arg_constraints: ClassVar[Any] = {
        "scale": constraints.positive,
        "concentration": constraints.positive,
    }
    support = constraints.positive
    has_rsample = True

    def __init__(
        self,
        scale: Tensor | float,
        concentration: Tensor | float,
        validate_args: bool | None = None,
    ) -> None:
        if validate_args is not None:
            self._validate_args = validate_args
        self.scale, self.concentration = self._density_parameters(
            _WEIBULL, self._validate_args, scale, concentration
        )
        self._batch_shape = self.scale.shape

    def log_prob(self, value: Tensor) -> Tensor:
        """The logarithm of the density at `value`."""
        return self._fused_log_prob(
            _WEIBULL, self._validate_args, value, self.scale, self.concentration
        )

    @derived
    def base_dist(self) -> Distribution:
        """The distribution that this one is a function of."""
        return Exponential(steppe.ones_like(self.scale), validate_args=False)

    @derived
    def transforms(self) -> list[Transform]:
        """What is applied to the draws of `base_dist`."""
        return [PowerTransform(self.concentration_reciprocal), AffineTransform(0, self.scale)]

    @derived
    def concentration_reciprocal(self) -> Tensor:
        """`1 / concentration`."""
        return self.concentration.reciprocal()

    @property
    def mean(self) -> Tensor:
        """The mean."""
        return self.scale * (1 + 1 / self.concentration).lgamma().exp()

    @property
    def mode(self) -> Tensor:
        """The most probable value."""
        return self._from_hazard((self.concentration - 1).clamp(min=0) / self.concentration)

    @property
    def variance(self) -> Tensor:
        """The variance."""
        power = self.concentration.double().reciprocal()
        excess = (1 + 2 * power).lgamma() - 2 * (1 + power).lgamma()
        return self.mean.square() * rounded(excess.expm1(), self.concentration)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        """Draws through which gradients reach the parameters."""
        draws = self._from_hazard(self._standard_exponential(sample_shape, self.scale))
        return draws.clamp(min=steppe.finfo(draws.dtype).tiny)

    def cdf(self, value: Tensor) -> Tensor:
        """The probability of a draw of at most `value`."""
        self._check(value)
        return -(-((value / self.scale) ** self.concentration)).expm1()

    def icdf(self, value: Tensor) -> Tensor:
        """The inverse of `cdf`."""
        return self._from_hazard(-(-value).log1p())

    def entropy(self) -> Tensor:
        """The entropy, in nats."""
        spread = (self.scale / self.concentration).log()
        return spread + euler_constant * (1 - 1 / self.concentration) + 1

    def _from_hazard(self, hazard: Tensor) -> Tensor:
        return self.scale * hazard ** self.concentration.reciprocal()
