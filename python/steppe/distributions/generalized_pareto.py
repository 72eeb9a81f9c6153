"""The GeneralizedPareto family."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar

import steppe
from steppe import Tensor
from steppe.distributions import constraints
from steppe.distributions._expectations import over_gap
from steppe.distributions._scalar import ScalarFamily, density

_GENERALIZED_PARETO = density("GeneralizedPareto")
# Below this, log1p(x) / x and expm1(x) / x are straight lines, even in float64.
_FLAT = 1e-8


class GeneralizedPareto(ScalarFamily):
    """The excess over a threshold `loc`. It is exponential for a `concentration` of 0.

    A positive `concentration` gives it a heavy tail, and a negative one an upper bound.
    """

    arg_constraints: ClassVar[Any] = {
        "loc": constraints.real,
        "scale": constraints.positive,
        "concentration": constraints.real,
    }
    has_rsample = True

    def __init__(
        self,
        loc: Tensor | float,
        scale: Tensor | float,
        concentration: Tensor | float,
        validate_args: bool | None = None,
    ) -> None:
        if validate_args is not None:
            self._validate_args = validate_args
        self.loc, self.scale, self.concentration = self._density_parameters(
            _GENERALIZED_PARETO, self._validate_args, loc, scale, concentration
        )
        self._batch_shape = self.loc.shape

    def log_prob(self, value: Tensor) -> Tensor:
        """The logarithm of the density at `value`."""
        self._check(value)  # the kernel knows only the lower bound
        return self._fused_log_prob(
            _GENERALIZED_PARETO,
            self._validate_args,
            value,
            self.loc,
            self.scale,
            self.concentration,
        )

    @constraints.dependent_property(is_discrete=False, event_dim=0)
    def support(self) -> constraints.Constraint:
        """The constraint that values meet."""
        bound = self.loc - self.scale / self.concentration
        return constraints.interval(self.loc, steppe.where(self.concentration < 0, bound, math.inf))

    @property
    def mean(self) -> Tensor:
        """The mean."""
        return self.loc + over_gap(self.scale, 1 - self.concentration, math.nan)

    @property
    def mode(self) -> Tensor:
        """The most probable value."""
        return self.loc

    @property
    def variance(self) -> Tensor:
        """The variance."""
        excess = over_gap(self.scale, 1 - self.concentration, 0)
        return over_gap(excess.square(), 1 - 2 * self.concentration, math.nan)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        """Draws through which gradients reach the parameters."""
        return self._from_hazard(self._standard_exponential(sample_shape, self.loc))

    def log_survival_function(self, value: Tensor) -> Tensor:
        """The logarithm of the probability of a draw above `value`."""
        self._check(value)
        z = (value - self.loc) / self.scale
        bent = self._bent(z)
        is_flat = bent.abs() < _FLAT
        shape = steppe.where(is_flat, 1, self.concentration)
        return -steppe.where(is_flat, z * (1 - bent / 2), bent.clamp(min=-1).log1p() / shape)

    def log_cdf(self, value: Tensor) -> Tensor:
        """The logarithm of `cdf`."""
        return self.cdf(value).log()

    def cdf(self, value: Tensor) -> Tensor:
        """The probability of a draw of at most `value`."""
        return -self.log_survival_function(value).expm1()

    def icdf(self, value: Tensor) -> Tensor:
        """The inverse of `cdf`."""
        return self._from_hazard(-(-value).log1p())

    def entropy(self) -> Tensor:
        """The entropy, in nats."""
        return self.scale.log() + self.concentration + 1

    def _bent(self, x: Tensor) -> Tensor:
        """`concentration * x`, where zero wins over infinity."""
        return self.concentration * steppe.where((self.concentration == 0) & x.isinf(), 0, x)

    def _from_hazard(self, hazard: Tensor) -> Tensor:
        bent = self._bent(hazard)
        is_flat = bent.abs() < _FLAT
        shape = steppe.where(is_flat, 1, self.concentration)
        z = steppe.where(is_flat, hazard * (1 + bent / 2), bent.expm1() / shape)
        return self.loc + self.scale * z
