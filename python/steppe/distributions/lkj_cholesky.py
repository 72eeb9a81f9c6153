"""The LKJ family."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar

import steppe
from steppe import Tensor
from steppe.distributions import constraints
from steppe.distributions._expectations import rounded
from steppe.distributions.distribution import Distribution
from steppe.distributions.utils import broadcast_all
from steppe.distributions.wishart import _bartlett_factor


class LKJCholesky(Distribution):
    """Cholesky factors of correlation matrices of size `dim`.

    A matrix has a density proportional to `det ** (concentration - 1)`, which is uniform for 1.
    """

    arg_constraints: ClassVar[Any] = {"concentration": constraints.positive}
    support = constraints.corr_cholesky

    def __init__(
        self, dim: int, concentration: Tensor | float = 1.0, validate_args: bool | None = None
    ) -> None:
        if dim < 2:
            raise ValueError(f"LKJCholesky: expected a dim of at least 2, but got {dim}")
        self.dim = dim
        self.concentration = broadcast_all(concentration)[0] * 1.0
        super().__init__(self.concentration.shape, (dim, dim), validate_args)

    def expand(self, batch_shape: Sequence[int], _instance: Any = None) -> Any:
        """The same distribution over a larger batch, with no parameter copied."""
        new = self._get_checked_instance(LKJCholesky, _instance)
        new.dim, new.concentration = self.dim, self.concentration.expand(batch_shape)
        return self._expanded(new, batch_shape)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        """Draws, with no gradient."""
        # They are the correlations of a Wishart draw.
        df = 2 * self.concentration.detach().double() + (self.dim - 1)
        factor = _bartlett_factor(df.expand((*sample_shape, *self._batch_shape)), self.dim)
        factor = (factor / factor.norm(dim=-1, keepdim=True)).to(self.concentration.dtype)
        return factor + steppe.finfo(factor.dtype).tiny * steppe.eye(self.dim).to(factor)

    def log_prob(self, value: Tensor) -> Tensor:
        """The logarithm of the density at `value`."""
        if self._validate_args:
            self._validate_sample(value)
        rows = steppe.arange(1, self.dim, dtype=steppe.float64, device=value.device)
        top = self.concentration.double().unsqueeze(-1) + (self.dim - 1) / 2
        log_total = (rows / 2 * math.log(math.pi) + (top - rows / 2).lgamma() - top.lgamma()).sum(
            -1
        )
        powers = rounded(2 * top - rows - 2, self.concentration, value)
        logs = value.diagonal(0, -2, -1)[..., 1:].log()
        return (powers * logs).sum(-1) - log_total.to(powers.dtype)
