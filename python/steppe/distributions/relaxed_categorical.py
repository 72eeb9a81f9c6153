"""Smooth stand-ins for one-hot draws, which near them as the temperature falls."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar

from steppe import Size, Tensor
from steppe.distributions import constraints
from steppe.distributions.categorical import Categorical
from steppe.distributions.distribution import Distribution
from steppe.distributions.transformed_distribution import TransformedDistribution
from steppe.distributions.transforms import ExpTransform
from steppe.distributions.utils import broadcast_all


class ExpRelaxedCategorical(Distribution):
    """The logarithms of RelaxedOneHotCategorical's draws."""

    arg_constraints: ClassVar[Any] = {
        "probs": constraints.simplex,
        "logits": constraints.real_vector,
    }
    support = constraints.real_vector
    has_rsample = True

    def __init__(
        self,
        temperature: Tensor,
        probs: Tensor | None = None,
        logits: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        self.temperature = temperature
        self._categorical = Categorical(probs, logits, validate_args)
        super().__init__(self.param_shape[:-1], self.param_shape[-1:], validate_args=False)
        self._validate_args = self._categorical._validate_args

    def expand(self, batch_shape: Sequence[int], _instance: Any = None) -> Any:
        """The same distribution over a larger batch, with no parameter copied."""
        new = self._get_checked_instance(ExpRelaxedCategorical, _instance)
        new.temperature, new._categorical = self.temperature, self._categorical.expand(batch_shape)
        return self._expanded(new, batch_shape)

    @property
    def probs(self) -> Tensor:
        """The probabilities of the categories."""
        return self._categorical.probs

    @property
    def logits(self) -> Tensor:
        """Their logarithms."""
        return self._categorical.logits

    @property
    def param_shape(self) -> Size:
        """The shape of `probs` and `logits`."""
        return self._categorical.param_shape

    def log_prob(self, value: Tensor) -> Tensor:
        """The logarithm of the density at `value`."""
        if self._validate_args:
            self._validate_sample(value)
        count = self._event_shape[0]
        (temperature,) = broadcast_all(self.temperature)
        stretch = (count - 1) * temperature.to(value.dtype).log() + math.lgamma(count)
        return (self.logits - value * self.temperature).log_softmax(-1).sum(-1) + stretch

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        """Draws through which gradients reach the parameters."""
        noise = self.logits.new_empty(self._extended_shape(sample_shape)).exponential_().log()
        return ((self.logits - noise) / self.temperature).log_softmax(-1)


class RelaxedOneHotCategorical(TransformedDistribution):
    """Points of the simplex, whose largest coordinate is a draw of the categories."""

    arg_constraints: ClassVar[Any] = {
        "probs": constraints.simplex,
        "logits": constraints.real_vector,
    }
    support = constraints.simplex
    base_dist: ExpRelaxedCategorical

    def __init__(
        self,
        temperature: Tensor,
        probs: Tensor | None = None,
        logits: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        base = ExpRelaxedCategorical(temperature, probs, logits, validate_args)
        super().__init__(base, ExpTransform(), validate_args=False)
        self._validate_args = base._validate_args

    def expand(self, batch_shape: Sequence[int], _instance: Any = None) -> Any:
        """The same distribution over a larger batch, with no parameter copied."""
        return super().expand(
            batch_shape, self._get_checked_instance(RelaxedOneHotCategorical, _instance)
        )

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
