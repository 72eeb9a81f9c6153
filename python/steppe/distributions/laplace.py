"""The Laplace family."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar

import steppe
from steppe import Tensor
from steppe.distributions import constraints
from steppe.distributions._scalar import ScalarFamily, density

_LAPLACE = density("Laplace")


class Laplace(ScalarFamily):
    """The Laplace distribution with mean `loc` and mean deviation `scale`."""

    arg_constraints: ClassVar[Any] = {"loc": constraints.real, "scale": constraints.positive}
    support = constraints.real
    has_rsample = True

    def __init__(
        self, loc: Tensor | float, scale: Tensor | float, validate_args: bool | None = None
    ) -> None:
        if validate_args is not None:
            self._validate_args = validate_args
        self.loc, self.scale = self._density_parameters(_LAPLACE, self._validate_args, loc, scale)
        self._batch_shape = self.loc.shape

    def log_prob(self, value: Tensor) -> Tensor:
        """The logarithm of the density at `value`."""
        return self._fused_log_prob(_LAPLACE, self._validate_args, value, self.loc, self.scale)

    @property
    def mean(self) -> Tensor:
        """The mean."""
        return self.loc

    @property
    def mode(self) -> Tensor:
        """The most probable value."""
        return self.loc

    @property
    def variance(self) -> Tensor:
        """The variance."""
        return 2 * self.scale.square()

    @property
    def stddev(self) -> Tensor:
        """The standard deviation."""
        return math.sqrt(2) * self.scale

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        """Draws through which gradients reach the parameters."""
        signed = self._blank(sample_shape, self.loc).uniform_(
            steppe.finfo(self.loc.dtype).eps - 1, 1
        )
        return self.loc - self.scale * signed.sign() * (-signed.abs()).log1p()

    def cdf(self, value: Tensor) -> Tensor:
        """The probability of a draw of at most `value`."""
        self._check(value)
        z = (value - self.loc) / self.scale
        is_left = z < 0
        tail = steppe.where(is_left, z, -z).exp() * 0.5
        return steppe.where(is_left, tail, 1 - tail)

    def icdf(self, value: Tensor) -> Tensor:
        """The inverse of `cdf`."""
        is_left = value < 0.5
        depth = (2 * steppe.where(is_left, value, 1 - value)).log()
        return self.loc + self.scale * steppe.where(is_left, depth, -depth)

    def entropy(self) -> Tensor:
        """The entropy, in nats."""
        return (2 * self.scale).log() + 1
