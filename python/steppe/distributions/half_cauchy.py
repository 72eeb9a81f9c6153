"""The HalfCauchy family."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar

import steppe
from steppe import Tensor
from steppe.distributions import constraints
from steppe.distributions._scalar import density
from steppe.distributions._transformed_family import TransformedFamily, derived
from steppe.distributions.cauchy import Cauchy
from steppe.distributions.transforms import AbsTransform, Transform

_HALF_CAUCHY = density("HalfCauchy")


class HalfCauchy(TransformedFamily):
    """The distribution of `abs(x)`, where x is `Cauchy(0, scale)`."""

    arg_constraints: ClassVar[Any] = {"scale": constraints.positive}
    support = constraints.nonnegative
    has_rsample = True
    scale: Tensor = derived(lambda self: self.base_dist.scale)

    def __init__(self, scale: Tensor | float, validate_args: bool | None = None) -> None:
        if validate_args is not None:
            self._validate_args = validate_args
        (self.scale,) = self._density_parameters(_HALF_CAUCHY, self._validate_args, scale)
        self._batch_shape = self.scale.shape

    def log_prob(self, value: Tensor) -> Tensor:
        """The logarithm of the density at `value`."""
        return self._fused_log_prob(_HALF_CAUCHY, self._validate_args, value, self.scale)

    @derived
    def base_dist(self) -> Cauchy:
        """The distribution that this one is a function of."""
        return Cauchy(0, self.scale, validate_args=False)

    @derived
    def transforms(self) -> list[Transform]:
        """What is applied to the draws of `base_dist`."""
        return [AbsTransform()]

    @property
    def mean(self) -> Tensor:
        """The mean."""
        return steppe.full_like(self.scale, math.inf)

    @property
    def mode(self) -> Tensor:
        """The most probable value."""
        return steppe.zeros_like(self.scale)

    @property
    def variance(self) -> Tensor:
        """The variance."""
        return steppe.full_like(self.scale, math.inf)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        """Draws through which gradients reach the parameters."""
        return self._blank(sample_shape, self.scale).cauchy_().abs() * self.scale

    def cdf(self, value: Tensor) -> Tensor:
        """The probability of a draw of at most `value`."""
        self._check(value)
        return (value / self.scale).atan() * (2 / math.pi)

    def icdf(self, value: Tensor) -> Tensor:
        """The inverse of `cdf`."""
        return self.scale * ((value * (math.pi / 2)).sin() / ((1 - value) * (math.pi / 2)).sin())

    def entropy(self) -> Tensor:
        """The entropy, in nats."""
        return self.scale.log() + math.log(2 * math.pi)
