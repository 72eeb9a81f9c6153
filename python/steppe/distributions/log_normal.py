"""The LogNormal family."""

from collections.abc import Sequence
from typing import Any, ClassVar

from steppe import Tensor
from steppe.distributions import constraints
from steppe.distributions._scalar import density
from steppe.distributions._transformed_family import TransformedFamily, derived
from steppe.distributions.normal import Normal
from steppe.distributions.transforms import ExpTransform, Transform

_LOG_NORMAL = density("LogNormal")


class LogNormal(TransformedFamily):
    """The distribution of `exp(x)`, where x is `Normal(loc, scale)`."""

    arg_constraints: ClassVar[Any] = {"loc": constraints.real, "scale": constraints.positive}
    support = constraints.positive
    has_rsample = True
    loc: Tensor = derived(lambda self: self.base_dist.loc)
    scale: Tensor = derived(lambda self: self.base_dist.scale)

    def __init__(
        self, loc: Tensor | float, scale: Tensor | float, validate_args: bool | None = None
    ) -> None:
        if validate_args is not None:
            self._validate_args = validate_args
        self.loc, self.scale = self._density_parameters(
            _LOG_NORMAL, self._validate_args, loc, scale
        )
        self._batch_shape = self.loc.shape

    def log_prob(self, value: Tensor) -> Tensor:
        """The logarithm of the density at `value`."""
        return self._fused_log_prob(_LOG_NORMAL, self._validate_args, value, self.loc, self.scale)

    @derived
    def base_dist(self) -> Normal:
        """The distribution that this one is a function of."""
        return Normal(self.loc, self.scale, validate_args=False)

    @property
    def _base(self) -> Normal:
        base: Normal = self.base_dist
        return base

    @derived
    def transforms(self) -> list[Transform]:
        """What is applied to the draws of `base_dist`."""
        return [ExpTransform()]

    @property
    def mean(self) -> Tensor:
        """The mean."""
        return (self.loc + self.scale.square() / 2).exp()

    @property
    def mode(self) -> Tensor:
        """The most probable value."""
        return (self.loc - self.scale.square()).exp()

    @property
    def variance(self) -> Tensor:
        """The variance."""
        spread = self.scale.square()
        return -(-spread).expm1() * (2 * (self.loc + spread)).exp()

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        """Draws through which gradients reach the parameters."""
        return self._base.rsample(sample_shape).exp()

    def cdf(self, value: Tensor) -> Tensor:
        """The probability of a draw of at most `value`."""
        self._check(value)
        return self._base.cdf(value.log())

    def icdf(self, value: Tensor) -> Tensor:
        """The inverse of `cdf`."""
        return self._base.icdf(value).exp()

    def entropy(self) -> Tensor:
        """The entropy, in nats."""
        return self._base.entropy() + self.loc
