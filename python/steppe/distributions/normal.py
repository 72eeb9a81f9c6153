"""The Normal family."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar

from steppe import Tensor
from steppe.distributions import constraints
from steppe.distributions._scalar import ScalarFamily, density
from steppe.distributions.exp_family import ExponentialFamily
from steppe.special import ndtri

_NORMAL = density("Normal")


class Normal(ScalarFamily, ExponentialFamily):
    """The normal distribution with mean `loc` and standard deviation `scale`."""

    arg_constraints: ClassVar[Any] = {"loc": constraints.real, "scale": constraints.positive}
    support = constraints.real
    has_rsample = True
    _mean_carrier_measure = 0

    def __init__(
        self, loc: Tensor | float, scale: Tensor | float, validate_args: bool | None = None
    ) -> None:
        if validate_args is not None:
            self._validate_args = validate_args
        self.loc, self.scale = self._density_parameters(_NORMAL, self._validate_args, loc, scale)
        self._batch_shape = self.loc.shape

    def log_prob(self, value: Tensor) -> Tensor:
        """The logarithm of the density at `value`."""
        return self._fused_log_prob(_NORMAL, self._validate_args, value, self.loc, self.scale)

    @property
    def mean(self) -> Tensor:
        """The mean."""
        return self.loc

    @property
    def mode(self) -> Tensor:
        """The most probable value."""
        return self.loc

    @property
    def stddev(self) -> Tensor:
        """The standard deviation."""
        return self.scale

    @property
    def variance(self) -> Tensor:
        """The variance."""
        return self.scale.square()

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        """Draws through which gradients reach the parameters."""
        return self.loc + self._standard_normal(sample_shape, self.loc) * self.scale

    def cdf(self, value: Tensor) -> Tensor:
        """The probability of a draw of at most `value`."""
        self._check(value)
        return ((self.loc - value) / (self.scale * math.sqrt(2))).erfc() * 0.5

    def icdf(self, value: Tensor) -> Tensor:
        """The inverse of `cdf`."""
        return self.loc + self.scale * ndtri(value)

    def entropy(self) -> Tensor:
        """The entropy, in nats."""
        return self.scale.log() + 0.5 * math.log(2 * math.pi * math.e)

    @property
    def _natural_params(self) -> tuple[Tensor, ...]:
        return self.loc / self.scale.square(), -0.5 / self.scale.square()

    def _log_normalizer(self, *natural: Tensor) -> Tensor:
        first, second = natural
        return first.square() / (-4 * second) + (-math.pi / second).log() / 2
