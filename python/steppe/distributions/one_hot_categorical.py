"""Categorical draws as one-hot vectors."""

from collections.abc import Sequence
from typing import Any, ClassVar

import steppe
from steppe import Size, Tensor
from steppe.distributions import constraints
from steppe.distributions.categorical import Categorical
from steppe.distributions.distribution import Distribution


class OneHotCategorical(Distribution):
    """Draws a vector of zeros with a 1 at an index that Categorical would draw."""

    arg_constraints: ClassVar[Any] = Categorical.arg_constraints
    support: ClassVar[Any] = constraints.one_hot
    has_enumerate_support = True

    def __init__(
        self,
        probs: Tensor | None = None,
        logits: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        validates = self._validate_args if validate_args is None else validate_args
        checks_own = validates and self._replaces(OneHotCategorical, "arg_constraints")
        self._wrap(Categorical(probs, logits, validates and not checks_own))
        self._validate_args = validates
        if checks_own:
            self._validate_parameters()

    def _wrap(self, categorical: Categorical) -> None:
        self._categorical = categorical
        self._batch_shape = categorical.batch_shape
        self._event_shape = categorical.param_shape[-1:]

    def expand(self, batch_shape: Sequence[int], _instance: Any = None) -> Any:
        new = self._get_checked_instance(OneHotCategorical, _instance)
        new._wrap(self._categorical.expand(batch_shape))
        new._validate_args = self._validate_args
        return new

    @property
    def probs(self) -> Tensor:
        """The probabilities."""
        return self._categorical.probs

    @property
    def logits(self) -> Tensor:
        """The logarithms of the probabilities."""
        return self._categorical.logits

    @property
    def param_shape(self) -> Size:
        """The batch shape, then the number of categories."""
        return self._categorical.param_shape

    @property
    def mean(self) -> Tensor:
        return self.probs

    @property
    def variance(self) -> Tensor:
        return self.probs * (1 - self.probs)

    @property
    def mode(self) -> Tensor:
        return self._one_hot(self._categorical.mode)

    def _one_hot(self, indices: Tensor) -> Tensor:
        categories = steppe.arange(self._event_shape[0], device=indices.device)
        return (indices.unsqueeze(-1) == categories).to(self._categorical._param.dtype)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self._one_hot(self._categorical.sample(sample_shape))

    def log_prob(self, value: Tensor) -> Tensor:
        if self._validate_args:
            self._validate_sample(value)
        return self._categorical.log_prob(value.max(-1).indices)

    def entropy(self) -> Tensor:
        return self._categorical.entropy()

    def enumerate_support(self, expand: bool = True) -> Tensor:
        values = self._one_hot(self._categorical.enumerate_support(expand=False))
        return values.expand((-1, *self.param_shape)) if expand else values


class OneHotCategoricalStraightThrough(OneHotCategorical):
    """Its `rsample` passes gradients on as if the draw had been the probabilities."""

    has_rsample = True

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self.sample(sample_shape) + (self.probs - self.probs.detach())
