"""The Beta family."""

from collections.abc import Sequence
from typing import Any, ClassVar

import steppe
from steppe import Tensor
from steppe.distributions import constraints
from steppe.distributions._scalar import ScalarFamily, density
from steppe.distributions.dirichlet import Dirichlet
from steppe.distributions.exp_family import ExponentialFamily

_BETA = density("Beta")


class Beta(ScalarFamily, ExponentialFamily):
    """The beta distribution. `concentration1` draws it towards 1, and `concentration0` to 0."""

    arg_constraints: ClassVar[Any] = {
        "concentration1": constraints.positive,
        "concentration0": constraints.positive,
    }
    support = constraints.unit_interval
    has_rsample = True

    def __init__(
        self,
        concentration1: Tensor | float,
        concentration0: Tensor | float,
        validate_args: bool | None = None,
    ) -> None:
        if validate_args is not None:
            self._validate_args = validate_args
        self.concentration1, self.concentration0 = self._density_parameters(
            _BETA, self._validate_args, concentration1, concentration0
        )
        self._batch_shape = self.concentration1.shape

    def log_prob(self, value: Tensor) -> Tensor:
        """The logarithm of the density at `value`."""
        return self._fused_log_prob(
            _BETA, self._validate_args, value, self.concentration1, self.concentration0
        )

    @property
    def mean(self) -> Tensor:
        """The mean."""
        return self.concentration1 / (self.concentration1 + self.concentration0)

    @property
    def mode(self) -> Tensor:
        """The most probable value."""
        return self._dirichlet.mode[..., 0]

    @property
    def variance(self) -> Tensor:
        """The variance."""
        total = self.concentration1 + self.concentration0
        return self.concentration1 / total * (self.concentration0 / total) / (total + 1)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        """Draws through which gradients reach the parameters."""
        return self._dirichlet.rsample(sample_shape)[..., 0]

    def entropy(self) -> Tensor:
        """The entropy, in nats."""
        return self._dirichlet.entropy()

    @property
    def _dirichlet(self) -> Dirichlet:
        both = steppe.stack([self.concentration1, self.concentration0], -1)
        return Dirichlet(both, validate_args=False)

    @property
    def _natural_params(self) -> tuple[Tensor, ...]:
        return self.concentration1, self.concentration0

    def _log_normalizer(self, *natural: Tensor) -> Tensor:
        a, b = natural
        return a.lgamma() + b.lgamma() - (a + b).lgamma()
