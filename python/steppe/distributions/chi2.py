"""The chi-squared family."""

from collections.abc import Sequence
from typing import Any, ClassVar

from steppe import Tensor
from steppe.distributions import constraints
from steppe.distributions.gamma import Gamma


class Chi2(Gamma):
    """The sum of the squares of `df` standard normal draws."""

    arg_constraints: ClassVar[Any] = {"df": constraints.positive}

    def __init__(self, df: Tensor | float, validate_args: bool | None = None) -> None:
        super().__init__(df * 0.5, 0.5, validate_args)

    def expand(self, batch_shape: Sequence[int], _instance: Any = None) -> Any:
        """The same distribution over a larger batch, with no parameter copied."""
        return super().expand(batch_shape, self._get_checked_instance(Chi2, _instance))

    @property
    def df(self) -> Tensor:
        """The degrees of freedom."""
        return self.concentration * 2


Chi2._family = Gamma
