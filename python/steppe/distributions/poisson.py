"""The Poisson family."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar

import steppe
from steppe import Tensor
from steppe.distributions import constraints
from steppe.distributions._expectations import entropy_terms
from steppe.distributions._scalar import ScalarFamily, density, fused_log_prob
from steppe.distributions.exp_family import ExponentialFamily

_POISSON = density("Poisson")


class Poisson(ScalarFamily, ExponentialFamily):
    """The Poisson distribution with mean `rate`."""

    arg_constraints: ClassVar[Any] = {"rate": constraints.nonnegative}
    support = constraints.nonnegative_integer

    def __init__(self, rate: Tensor | float, validate_args: bool | None = None) -> None:
        if validate_args is not None:
            self._validate_args = validate_args
        (self.rate,) = self._density_parameters(_POISSON, self._validate_args, rate)
        self._batch_shape = self.rate.shape

    def log_prob(self, value: Tensor) -> Tensor:
        """The logarithm of the mass at `value`."""
        return self._fused_log_prob(_POISSON, self._validate_args, value, self.rate)

    @property
    def mean(self) -> Tensor:
        """The mean."""
        return self.rate

    @property
    def mode(self) -> Tensor:
        """The most probable value."""
        return self.rate.floor()

    @property
    def variance(self) -> Tensor:
        """The variance."""
        return self.rate

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        """Draws, with no gradient."""
        return steppe.poisson(self.rate.detach().expand(self._extended_shape(sample_shape)))

    def entropy(self) -> Tensor:
        """The entropy, in nats."""
        rate = self.rate.double()
        # Below the switch, the counts that are summed hold all but 1e-16 of the mass.
        counts = steppe.arange(400, dtype=rate.dtype, device=rate.device)
        log_mass = fused_log_prob(_POISSON, False, counts, rate.clamp(max=200).unsqueeze(-1))
        summed = entropy_terms(log_mass.exp(), log_mass).sum(-1)
        t = 1 / rate.clamp(min=200)
        series = t * (1 / 12 + t * (1 / 24 + t * (19 / 360 + t * 9 / 80)))
        far = 0.5 * (2 * math.pi * math.e / t).log() - series
        return steppe.where(rate < 200, summed, far).to(self.rate.dtype)

    @property
    def _natural_params(self) -> tuple[Tensor, ...]:
        return (self.rate.log(),)

    def _log_normalizer(self, *natural: Tensor) -> Tensor:
        return natural[0].exp()
