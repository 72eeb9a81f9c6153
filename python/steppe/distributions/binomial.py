"""The Binomial family."""

from collections.abc import Sequence
from typing import Any, ClassVar

import steppe
from steppe import Tensor
from steppe.distributions import constraints
from steppe.distributions._expectations import entropy_terms
from steppe.distributions._scalar import TrialFamily, density

_BINOMIAL = density("Binomial")
_BINOMIAL_OF_LOGITS = density("BinomialOfLogits")


class Binomial(TrialFamily):
    """The successes in `total_count` trials, each with the chance `probs` or `logits`."""

    arg_constraints: ClassVar[Any] = {
        "total_count": constraints.nonnegative_integer,
        "probs": constraints.unit_interval,
        "logits": constraints.real,
    }

    def __init__(
        self,
        total_count: Tensor | float = 1,
        probs: Tensor | float | None = None,
        logits: Tensor | float | None = None,
        validate_args: bool | None = None,
    ) -> None:
        if validate_args is not None:
            self._validate_args = validate_args
        given = self._choose(probs, logits)
        kind = _BINOMIAL_OF_LOGITS if self._is_logits else _BINOMIAL
        self.total_count, chance = self._density_parameters(
            kind, self._validate_args, total_count, given
        )
        self._keep(chance)

    def log_prob(self, value: Tensor) -> Tensor:
        """The logarithm of the mass at `value`."""
        kind = _BINOMIAL_OF_LOGITS if self._is_logits else _BINOMIAL
        return self._fused_log_prob(kind, self._validate_args, value, self.total_count, self._param)

    @constraints.dependent_property(is_discrete=True, event_dim=0)
    def support(self) -> constraints.Constraint:
        """The constraint that values meet."""
        return constraints.integer_interval(0, self.total_count)

    @property
    def mean(self) -> Tensor:
        """The mean."""
        return self.total_count * self.probs

    @property
    def mode(self) -> Tensor:
        """The most probable value."""
        return steppe.minimum(((self.total_count + 1) * self.probs).floor(), self.total_count)

    @property
    def variance(self) -> Tensor:
        """The variance."""
        return self.total_count * self.probs * self._failure_probs

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        """Draws, with no gradient."""
        shape = self._extended_shape(sample_shape)
        probs = self.probs.detach().expand(shape)
        return steppe.binomial(self.total_count.detach().to(probs.dtype).expand(shape), probs)

    def entropy(self) -> Tensor:
        """The entropy, in nats."""
        log_mass = self.log_prob(self.enumerate_support(expand=False))
        return entropy_terms(log_mass.exp(), log_mass).sum(0)

    def enumerate_support(self, expand: bool = True) -> Tensor:
        """Every possible value, along a new first dimension."""
        last = int(self.total_count.max())
        if int(self.total_count.min()) != last:
            raise NotImplementedError("Binomial: cannot enumerate a batch of unequal total_count")
        return self._count_up_to(last, expand)
