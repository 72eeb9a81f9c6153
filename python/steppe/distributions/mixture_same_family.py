"""Mixtures of members of one family."""

from collections.abc import Sequence
from typing import Any, ClassVar

from steppe import Tensor
from steppe.distributions import constraints
from steppe.distributions.categorical import Categorical
from steppe.distributions.distribution import Distribution
from steppe.distributions.utils import _broadcast_shapes


class MixtureSameFamily(Distribution):
    """A draw of `mixture_distribution` picks from the last batch dimension of the components."""

    arg_constraints: ClassVar[Any] = {}

    def __init__(
        self,
        mixture_distribution: Categorical,
        component_distribution: Distribution,
        validate_args: bool | None = None,
    ) -> None:
        weights, parts = mixture_distribution, component_distribution
        if not isinstance(weights, Categorical) or not isinstance(parts, Distribution):
            raise ValueError(
                "MixtureSameFamily: expected a Categorical and a distribution, but got "
                f"{type(weights).__name__} and {type(parts).__name__}"
            )
        try:
            *batch, count = _broadcast_shapes(weights.param_shape, parts.batch_shape)
        except RuntimeError:
            count = -1
        if weights.param_shape[-1] != count or parts.batch_shape[-1:] != (count,):
            raise ValueError(
                f"MixtureSameFamily: weights of shape {tuple(weights.param_shape)} do not fit "
                f"components of batch shape {tuple(parts.batch_shape)}"
            )
        self._mixture_distribution = weights
        fits = parts.batch_shape == (*batch, count)
        self._component_distribution = parts if fits else parts.expand((*batch, count))
        super().__init__(batch, parts.event_shape, validate_args)

    def expand(self, batch_shape: Sequence[int], _instance: Any = None) -> Any:
        """The same distribution over a larger batch, with no parameter copied."""
        new = self._get_checked_instance(MixtureSameFamily, _instance)
        parts = self._component_distribution
        new._mixture_distribution = self._mixture_distribution.expand(batch_shape)
        new._component_distribution = parts.expand((*batch_shape, parts.batch_shape[-1]))
        return self._expanded(new, batch_shape)

    @property
    def mixture_distribution(self) -> Categorical:
        """The weights of the components."""
        return self._mixture_distribution

    @property
    def component_distribution(self) -> Distribution:
        """The components, along its last batch dimension."""
        return self._component_distribution

    @constraints.dependent_property
    def support(self) -> constraints.Constraint:
        """The constraint that values meet."""
        return constraints.MixtureSameFamilyConstraint(self._component_distribution.support)

    @property
    def _component_dim(self) -> int:
        return -1 - len(self._event_shape)

    def _average(self, each: Tensor) -> Tensor:
        probs = self._mixture_distribution.probs
        weights = probs.reshape((*probs.shape, *[1] * len(self._event_shape)))
        return (weights * each).sum(self._component_dim)

    @property
    def mean(self) -> Tensor:
        """The mean."""
        return self._average(self._component_distribution.mean)

    @property
    def variance(self) -> Tensor:
        """The variance."""
        parts = self._component_distribution
        offsets = parts.mean - self.mean.unsqueeze(self._component_dim)
        return self._average(parts.variance + offsets.square())

    def cdf(self, value: Tensor) -> Tensor:
        """The probability of a draw of at most `value`."""
        return self._average(self._component_distribution.cdf(value.unsqueeze(self._component_dim)))

    def log_prob(self, value: Tensor) -> Tensor:
        """The logarithm of the density at `value`."""
        if self._validate_args:
            self._validate_sample(value)
        each = self._component_distribution.log_prob(value.unsqueeze(self._component_dim))
        return (each + self._mixture_distribution.logits).logsumexp(-1)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        """Draws, with no gradient."""
        weights, dim = self._mixture_distribution, self._component_dim
        if weights.batch_shape != self._batch_shape:
            weights = weights.expand(self._batch_shape)
        chosen = weights.sample(sample_shape)
        draws = self._component_distribution.sample(sample_shape)
        places = chosen.reshape((*chosen.shape, *[1] * -dim))
        return draws.gather(dim, places.expand((*chosen.shape, 1, *self._event_shape))).squeeze(dim)

    def __repr__(self) -> str:
        return f"MixtureSameFamily({self._mixture_distribution}, {self._component_distribution})"
