"""The Bernoulli family."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar

import steppe
from steppe import Tensor
from steppe.distributions import constraints
from steppe.distributions._expectations import entropy_terms
from steppe.distributions._scalar import TrialFamily, density
from steppe.distributions.exp_family import ExponentialFamily

_BERNOULLI = density("Bernoulli")
_BERNOULLI_OF_LOGITS = density("BernoulliOfLogits")


class Bernoulli(TrialFamily, ExponentialFamily):
    """1 with the chance that `probs` or `logits` gives, and otherwise 0."""

    arg_constraints: ClassVar[Any] = {
        "probs": constraints.unit_interval,
        "logits": constraints.real,
    }
    support = constraints.boolean
    _mean_carrier_measure = 0

    def __init__(
        self,
        probs: Tensor | float | None = None,
        logits: Tensor | float | None = None,
        validate_args: bool | None = None,
    ) -> None:
        if validate_args is not None:
            self._validate_args = validate_args
        given = self._choose(probs, logits)
        kind = _BERNOULLI_OF_LOGITS if self._is_logits else _BERNOULLI
        (chance,) = self._density_parameters(kind, self._validate_args, given)
        setattr(self, "logits" if self._is_logits else "probs", chance)
        self._batch_shape = chance.shape

    def log_prob(self, value: Tensor) -> Tensor:
        """The logarithm of the mass at `value`."""
        kind = _BERNOULLI_OF_LOGITS if self._is_logits else _BERNOULLI
        return self._fused_log_prob(kind, self._validate_args, value, self._param)

    @property
    def mean(self) -> Tensor:
        """The mean."""
        return self.probs

    @property
    def mode(self) -> Tensor:
        """The most probable value."""
        return (self.probs > 0.5).to(self.probs.dtype).masked_fill(self.probs == 0.5, math.nan)

    @property
    def variance(self) -> Tensor:
        """The variance."""
        return self.probs * self._failure_probs

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        """Draws, with no gradient."""
        return steppe.bernoulli(self.probs.detach().expand(self._extended_shape(sample_shape)))

    def entropy(self) -> Tensor:
        """The entropy, in nats."""
        return entropy_terms(*self._outcomes()).sum(-1)

    def enumerate_support(self, expand: bool = True) -> Tensor:
        """Every possible value, along a new first dimension."""
        return self._count_up_to(1, expand)

    @property
    def _natural_params(self) -> tuple[Tensor, ...]:
        return (self.logits,)

    def _log_normalizer(self, *natural: Tensor) -> Tensor:
        return steppe.logaddexp(natural[0], steppe.zeros_like(natural[0]))
