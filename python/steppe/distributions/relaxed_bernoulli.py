"""Smooth stand-ins for Bernoulli draws, which near them as the temperature falls."""

from collections.abc import Sequence
from typing import Any, ClassVar

from steppe import Tensor
from steppe.distributions import constraints
from steppe.distributions._scalar import TrialFamily, density
from steppe.distributions.distribution import Distribution
from steppe.distributions.transformed_distribution import TransformedDistribution
from steppe.distributions.transforms import SigmoidTransform
from steppe.distributions.utils import broadcast_all, clamp_probs

_LOGIT_RELAXED = density("LogitRelaxedBernoulliOfLogits")


class LogitRelaxedBernoulli(TrialFamily):
    """The logits of RelaxedBernoulli's draws."""

    arg_constraints: ClassVar[Any] = {
        "probs": constraints.unit_interval,
        "logits": constraints.real,
    }
    support = constraints.real
    has_rsample = True
    has_enumerate_support = False

    def __init__(
        self,
        temperature: Tensor,
        probs: Tensor | float | None = None,
        logits: Tensor | float | None = None,
        validate_args: bool | None = None,
    ) -> None:
        self.temperature = temperature
        self._keep(*broadcast_all(self._choose(probs, logits)))
        Distribution.__init__(self, self._batch_shape, validate_args=validate_args)

    def expand(self, batch_shape: Sequence[int], _instance: Any = None) -> Any:
        """The same distribution over a larger batch, with no parameter copied."""
        new = super().expand(batch_shape, _instance)
        new.temperature = self.temperature
        return new

    def log_prob(self, value: Tensor) -> Tensor:
        """The logarithm of the density at `value`."""
        return self._fused_log_prob(
            _LOGIT_RELAXED, self._validate_args, value, self.temperature, self.logits
        )

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        """Draws through which gradients reach the parameters."""
        chance = clamp_probs(self._standard_uniform(sample_shape, self._param))
        return (self.logits + chance.log() - (-chance).log1p()) / self.temperature


class RelaxedBernoulli(TransformedDistribution):
    """Draws from 0 to 1, which are above one half with the chance `probs` or `logits`."""

    arg_constraints: ClassVar[Any] = {
        "probs": constraints.unit_interval,
        "logits": constraints.real,
    }
    support = constraints.unit_interval
    base_dist: LogitRelaxedBernoulli

    def __init__(
        self,
        temperature: Tensor,
        probs: Tensor | float | None = None,
        logits: Tensor | float | None = None,
        validate_args: bool | None = None,
    ) -> None:
        base = LogitRelaxedBernoulli(temperature, probs, logits, validate_args)
        super().__init__(base, SigmoidTransform(), validate_args=False)
        self._validate_args = base._validate_args

    def expand(self, batch_shape: Sequence[int], _instance: Any = None) -> Any:
        """The same distribution over a larger batch, with no parameter copied."""
        return super().expand(batch_shape, self._get_checked_instance(RelaxedBernoulli, _instance))

    @property
    def temperature(self) -> Tensor:
        """That of `base_dist`."""
        return self.base_dist.temperature

    @property
    def probs(self) -> Tensor:
        """That of `base_dist`."""
        return self.base_dist.probs

    @property
    def logits(self) -> Tensor:
        """That of `base_dist`."""
        return self.base_dist.logits
