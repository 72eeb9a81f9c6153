"""The Gumbel family."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar

import steppe
from steppe import Tensor
from steppe.distributions import constraints
from steppe.distributions._scalar import density
from steppe.distributions._transformed_family import TransformedFamily, derived
from steppe.distributions.distribution import Distribution
from steppe.distributions.transforms import AffineTransform, ExpTransform, Transform
from steppe.distributions.uniform import Uniform
from steppe.distributions.utils import euler_constant

_GUMBEL = density("Gumbel")


class Gumbel(TransformedFamily):
    """The limit of the largest of many draws with exponential tails."""

    arg_constraints: ClassVar[Any] = {"loc": constraints.real, "scale": constraints.positive}
    support = constraints.real
    has_rsample = True

    def __init__(
        self, loc: Tensor | float, scale: Tensor | float, validate_args: bool | None = None
    ) -> None:
        if validate_args is not None:
            self._validate_args = validate_args
        self.loc, self.scale = self._density_parameters(_GUMBEL, self._validate_args, loc, scale)
        self._batch_shape = self.loc.shape

    def log_prob(self, value: Tensor) -> Tensor:
        """The logarithm of the density at `value`."""
        return self._fused_log_prob(_GUMBEL, self._validate_args, value, self.loc, self.scale)

    @derived
    def base_dist(self) -> Distribution:
        """The distribution that this one is a function of."""
        limits = steppe.finfo(self.loc.dtype)
        return Uniform(steppe.full_like(self.loc, limits.tiny), 1 - limits.eps, validate_args=False)

    @derived
    def transforms(self) -> list[Transform]:
        """What is applied to the draws of `base_dist`."""
        log = ExpTransform().inv
        return [log, AffineTransform(0, -1), log, AffineTransform(self.loc, -self.scale)]

    @property
    def mean(self) -> Tensor:
        """The mean."""
        return self.loc + self.scale * euler_constant

    @property
    def mode(self) -> Tensor:
        """The most probable value."""
        return self.loc

    @property
    def stddev(self) -> Tensor:
        """The standard deviation."""
        return self.scale * (math.pi / math.sqrt(6))

    @property
    def variance(self) -> Tensor:
        """The variance."""
        return self.stddev.square()

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        """Draws through which gradients reach the parameters."""
        return self.loc - self.scale * self._standard_exponential(sample_shape, self.loc).log()

    def cdf(self, value: Tensor) -> Tensor:
        """The probability of a draw of at most `value`."""
        self._check(value)
        return (-((self.loc - value) / self.scale).exp()).exp()

    def icdf(self, value: Tensor) -> Tensor:
        """The inverse of `cdf`."""
        return self.loc - self.scale * (-value.log()).log()

    def entropy(self) -> Tensor:
        """The entropy, in nats."""
        return self.scale.log() + (1 + euler_constant)
