"""The NegativeBinomial family."""

from collections.abc import Sequence
from typing import Any, ClassVar

import steppe
from steppe import Tensor
from steppe.distributions import constraints
from steppe.distributions._scalar import TrialFamily, density

_NEGATIVE_BINOMIAL = density("NegativeBinomial")
_NEGATIVE_BINOMIAL_OF_LOGITS = density("NegativeBinomialOfLogits")


class NegativeBinomial(TrialFamily):
    """The successes before `total_count` failures, which need not be a whole number."""

    arg_constraints: ClassVar[Any] = {
        "total_count": constraints.nonnegative,
        "probs": constraints.half_open_interval(0.0, 1.0),
        "logits": constraints.real,
    }
    support = constraints.nonnegative_integer
    has_enumerate_support = False

    def __init__(
        self,
        total_count: Tensor | float,
        probs: Tensor | float | None = None,
        logits: Tensor | float | None = None,
        validate_args: bool | None = None,
    ) -> None:
        if validate_args is not None:
            self._validate_args = validate_args
        given = self._choose(probs, logits)
        kind = _NEGATIVE_BINOMIAL_OF_LOGITS if self._is_logits else _NEGATIVE_BINOMIAL
        self.total_count, chance = self._density_parameters(
            kind, self._validate_args, total_count, given
        )
        self._keep(chance)

    def log_prob(self, value: Tensor) -> Tensor:
        """The logarithm of the mass at `value`."""
        kind = _NEGATIVE_BINOMIAL_OF_LOGITS if self._is_logits else _NEGATIVE_BINOMIAL
        return self._fused_log_prob(kind, self._validate_args, value, self.total_count, self._param)

    @property
    def _odds(self) -> Tensor:
        return self.logits.exp() if self._is_logits else self.probs / (1 - self.probs)

    @property
    def mean(self) -> Tensor:
        """The mean."""
        return self.total_count * self._odds

    @property
    def mode(self) -> Tensor:
        """The most probable value."""
        return ((self.total_count - 1) * self._odds).floor().clamp(min=0)

    @property
    def variance(self) -> Tensor:
        """The variance."""
        return self.mean / self._failure_probs

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        """Draws, with no gradient."""
        with steppe.no_grad():
            shape = self._extended_shape(sample_shape)
            return steppe.poisson(
                steppe._standard_gamma(self.total_count.expand(shape)) * self._odds
            )
