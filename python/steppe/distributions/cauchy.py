"""The Cauchy family."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar

import steppe
from steppe import Tensor
from steppe.distributions import constraints
from steppe.distributions._scalar import ScalarFamily, density

_CAUCHY = density("Cauchy")


class Cauchy(ScalarFamily):
    """The Cauchy distribution with median `loc` and half width `scale`."""

    arg_constraints: ClassVar[Any] = {"loc": constraints.real, "scale": constraints.positive}
    support = constraints.real
    has_rsample = True

    def __init__(
        self, loc: Tensor | float, scale: Tensor | float, validate_args: bool | None = None
    ) -> None:
        if validate_args is not None:
            self._validate_args = validate_args
        self.loc, self.scale = self._density_parameters(_CAUCHY, self._validate_args, loc, scale)
        self._batch_shape = self.loc.shape

    def log_prob(self, value: Tensor) -> Tensor:
        """The logarithm of the density at `value`."""
        return self._fused_log_prob(_CAUCHY, self._validate_args, value, self.loc, self.scale)

    @property
    def mean(self) -> Tensor:
        """The mean."""
        return steppe.full_like(self.loc, math.nan)

    @property
    def mode(self) -> Tensor:
        """The most probable value."""
        return self.loc

    @property
    def variance(self) -> Tensor:
        """The variance."""
        return steppe.full_like(self.loc, math.inf)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        """Draws through which gradients reach the parameters."""
        return self.loc + self._blank(sample_shape, self.loc).cauchy_() * self.scale

    def cdf(self, value: Tensor) -> Tensor:
        """The probability of a draw of at most `value`."""
        self._check(value)
        return steppe.atan2(self.scale, self.loc - value) / math.pi

    def icdf(self, value: Tensor) -> Tensor:
        """The inverse of `cdf`."""
        # The tangent, with a cosine that is taken from the nearer end and so keeps its digits.
        cosine = (steppe.minimum(value, 1 - value) * math.pi).sin()
        return self.loc + self.scale * (((value - 0.5) * math.pi).sin() / cosine)

    def entropy(self) -> Tensor:
        """The entropy, in nats."""
        return self.scale.log() + math.log(4 * math.pi)
