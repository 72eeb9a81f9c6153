"""The Geometric family."""

from collections.abc import Sequence
from typing import Any, ClassVar

import steppe
from steppe import Tensor
from steppe.distributions import constraints
from steppe.distributions._expectations import entropy_terms
from steppe.distributions._scalar import TrialFamily, density

_GEOMETRIC = density("Geometric")
_GEOMETRIC_OF_LOGITS = density("GeometricOfLogits")


class Geometric(TrialFamily):
    """The failures before the first success, whose chance is `probs` or `logits`."""

    arg_constraints: ClassVar[Any] = {
        "probs": constraints.unit_interval,
        "logits": constraints.real,
    }
    support = constraints.nonnegative_integer
    has_enumerate_support = False

    def __init__(
        self,
        probs: Tensor | float | None = None,
        logits: Tensor | float | None = None,
        validate_args: bool | None = None,
    ) -> None:
        if validate_args is not None:
            self._validate_args = validate_args
        given = self._choose(probs, logits)
        kind = _GEOMETRIC_OF_LOGITS if self._is_logits else _GEOMETRIC
        self._keep(*self._density_parameters(kind, self._validate_args, given))

    def log_prob(self, value: Tensor) -> Tensor:
        """The logarithm of the mass at `value`."""
        kind = _GEOMETRIC_OF_LOGITS if self._is_logits else _GEOMETRIC
        return self._fused_log_prob(kind, self._validate_args, value, self._param)

    @property
    def mean(self) -> Tensor:
        """The mean."""
        return self._failure_probs / self.probs

    @property
    def mode(self) -> Tensor:
        """The most probable value."""
        return steppe.zeros_like(self._param)

    @property
    def variance(self) -> Tensor:
        """The variance."""
        return self.mean / self.probs

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        """Draws, with no gradient."""
        with steppe.no_grad():
            rate = -self._outcomes()[1][..., 1]
            return (self._standard_exponential(sample_shape, rate) / rate).floor()

    def entropy(self) -> Tensor:
        """The entropy, in nats."""
        return entropy_terms(*self._outcomes()).sum(-1) / self.probs

    def _outcomes(self) -> tuple[Tensor, Tensor]:
        """As for one trial, but a rare success is not clamped."""
        if self._is_logits:
            return super()._outcomes()
        logs = steppe.stack([self.probs.log(), (-self.probs).log1p()], -1)
        return steppe.stack([self.probs, 1 - self.probs], -1), logs
