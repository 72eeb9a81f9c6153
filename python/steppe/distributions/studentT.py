"""The StudentT family."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar

import steppe
from steppe import Tensor
from steppe.distributions import constraints
from steppe.distributions._expectations import digamma_rest, rounded
from steppe.distributions._scalar import ScalarFamily, density, fused_log_prob

_STUDENT_T = density("StudentT")


class StudentT(ScalarFamily):
    """Student's t distribution with `df` degrees of freedom, shifted and scaled."""

    arg_constraints: ClassVar[Any] = {
        "df": constraints.positive,
        "loc": constraints.real,
        "scale": constraints.positive,
    }
    support = constraints.real
    has_rsample = True

    def __init__(
        self,
        df: Tensor | float,
        loc: Tensor | float = 0.0,
        scale: Tensor | float = 1.0,
        validate_args: bool | None = None,
    ) -> None:
        if validate_args is not None:
            self._validate_args = validate_args
        self.df, self.loc, self.scale = self._density_parameters(
            _STUDENT_T, self._validate_args, df, loc, scale
        )
        self._batch_shape = self.df.shape

    def log_prob(self, value: Tensor) -> Tensor:
        """The logarithm of the density at `value`."""
        return self._fused_log_prob(
            _STUDENT_T, self._validate_args, value, self.df, self.loc, self.scale
        )

    @property
    def mean(self) -> Tensor:
        """The mean."""
        return steppe.where(self.df > 1, self.loc, math.nan)

    @property
    def mode(self) -> Tensor:
        """The most probable value."""
        return self.loc

    @property
    def variance(self) -> Tensor:
        """The variance."""
        exists = self.df > 2
        finite = self.scale.square() * self.df / steppe.where(exists, self.df - 2, 1)
        return steppe.where(exists, finite, math.inf).masked_fill(self.df <= 1, math.nan)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        """Draws through which gradients reach the parameters."""
        normal = self._standard_normal(sample_shape, self.df)
        half = self.df * 0.5
        gamma = steppe._standard_gamma(half.expand(normal.shape))
        return self.loc + self.scale * normal * (gamma / half).rsqrt()

    def entropy(self) -> Tensor:
        """The entropy, in nats."""
        df = self.df.double()
        half, above = df * 0.5, df * 0.5 + 0.5
        peak = fused_log_prob(_STUDENT_T, False, 0.0, df, 0.0, self.scale.double())
        rise = df.reciprocal().log1p() + (digamma_rest(above) - digamma_rest(half))
        return rounded(above * rise - peak, self.df, self.scale)
