"""The FisherSnedecor family."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar

import steppe
from steppe import Tensor
from steppe.distributions import constraints
from steppe.distributions._expectations import over_gap
from steppe.distributions._scalar import ScalarFamily, density
from steppe.distributions.gamma import Gamma

_FISHER_SNEDECOR = density("FisherSnedecor")


class FisherSnedecor(ScalarFamily):
    """The F distribution: the ratio of two chi-squared draws, each over its degrees of freedom."""

    arg_constraints: ClassVar[Any] = {"df1": constraints.positive, "df2": constraints.positive}
    support = constraints.positive
    has_rsample = True

    def __init__(
        self, df1: Tensor | float, df2: Tensor | float, validate_args: bool | None = None
    ) -> None:
        if validate_args is not None:
            self._validate_args = validate_args
        self.df1, self.df2 = self._density_parameters(
            _FISHER_SNEDECOR, self._validate_args, df1, df2
        )
        self._batch_shape = self.df1.shape

    def log_prob(self, value: Tensor) -> Tensor:
        """The logarithm of the density at `value`."""
        return self._fused_log_prob(
            _FISHER_SNEDECOR, self._validate_args, value, self.df1, self.df2
        )

    @property
    def mean(self) -> Tensor:
        """The mean."""
        return over_gap(self.df2, self.df2 - 2, math.nan)

    @property
    def mode(self) -> Tensor:
        """The most probable value."""
        mode = (self.df1 - 2) / self.df1 * (self.df2 / (self.df2 + 2))
        return mode.masked_fill(self.df1 <= 2, math.nan)

    @property
    def variance(self) -> Tensor:
        """The variance."""
        mean = over_gap(self.df2, self.df2 - 2, 0)
        spread = 2 * mean.square() * (self.df1 + self.df2 - 2) / self.df1
        return over_gap(spread, self.df2 - 4, math.nan)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        """Draws through which gradients reach the parameters."""
        above, below = (
            Gamma(df / 2, df / 2, validate_args=False).rsample(sample_shape)
            for df in (self.df1, self.df2)
        )
        ratio: Tensor = above / below
        return ratio.clamp(min=steppe.finfo(ratio.dtype).tiny)
