"""The distribution over a fixed number of categories."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar

import steppe
from steppe import Size, Tensor
from steppe._C import _require
from steppe.distributions import constraints
from steppe.distributions._expectations import entropy_terms
from steppe.distributions.distribution import Distribution
from steppe.distributions.utils import _broadcast_shapes, clamp_probs, lazy_property


class Categorical(Distribution):
    """Draws an index into the last dimension of `probs` or of `logits`, which it normalises."""

    arg_constraints: ClassVar[Any] = {
        "probs": constraints.simplex,
        "logits": constraints.real_vector,
    }
    has_enumerate_support = True

    def __init__(
        self,
        probs: Tensor | None = None,
        logits: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        given = logits if probs is None else probs
        if given is None or (probs is not None and logits is not None):
            raise ValueError("Categorical: expected either probs or logits, and not both")
        shape = given.shape
        if not shape:
            raise ValueError("Categorical: expected a parameter of at least 1 dimension")
        if validate_args is not None:
            self._validate_args = validate_args
        self._from_logits = probs is None
        checks_own = self._validate_args and self._replaces(Categorical, "arg_constraints")
        if probs is None:
            self.logits = self._param = given.log_softmax(-1)
            if self._validate_args and not checks_own:
                _require(self._param <= 0, "Categorical: expected logits that give no NaN")
        else:
            self.probs = self._param = given / given.sum(-1, True)
            if self._validate_args and not checks_own:
                _require(self._param >= 0, "Categorical: expected finite probs >= 0, not all zero")
        self._num_events = shape[-1]
        if len(shape) > 1:
            self._batch_shape = shape[:-1]
        if checks_own:
            self._validate_parameters()

    def expand(self, batch_shape: Sequence[int], _instance: Any = None) -> Any:
        new = self._get_checked_instance(Categorical, _instance)
        new._param = self._param.expand((*batch_shape, self._num_events))
        setattr(new, "logits" if self._from_logits else "probs", new._param)
        new._from_logits, new._num_events = self._from_logits, self._num_events
        new._batch_shape, new._validate_args = Size(batch_shape), self._validate_args
        return new

    @constraints.dependent_property(is_discrete=True, event_dim=0)
    def support(self) -> constraints.Constraint:
        return constraints.integer_interval(0, self._num_events - 1)

    @lazy_property
    def logits(self) -> Tensor:
        """The logarithms of the probabilities."""
        return clamp_probs(self.probs).log()

    @lazy_property
    def probs(self) -> Tensor:
        """The probabilities."""
        return self.logits.exp()

    @property
    def param_shape(self) -> Size:
        """The batch shape, then the number of categories."""
        return self._param.shape

    @property
    def mean(self) -> Tensor:
        """NaN, since categories are not amounts."""
        return self._param.new_full(self._batch_shape, math.nan)

    variance = mean

    @property
    def mode(self) -> Tensor:
        return self._param.argmax(-1)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        weights = self.probs
        if not sample_shape and weights.ndim <= 2:
            return weights.multinomial(1, True).squeeze(-1)
        shape, count = self._extended_shape(sample_shape), math.prod(sample_shape)
        if count == 0:
            return weights.new_empty(shape, dtype=steppe.int64)
        draws = weights.detach().reshape(-1, self._num_events).multinomial(count, True)
        return draws.t().reshape(shape)

    def log_prob(self, value: Tensor) -> Tensor:
        logits = self.logits
        is_index = isinstance(value, Tensor) and value.dtype is steppe.int64
        # On the CPU gather checks the range itself, and at once.
        if self._validate_args and (
            not (is_index and value.shape == self._batch_shape and not value.is_cuda)
            or self._replaces(Categorical, "support")
        ):
            self._validate_sample(value)
        index = value if is_index else value.long()
        if index.shape != self._batch_shape:
            shape = _broadcast_shapes(index.shape, self._batch_shape)
            index, logits = index.expand(shape), logits.expand((*shape, self._num_events))
        try:
            return logits.gather(-1, index.unsqueeze(-1)).squeeze(-1)
        except (RuntimeError, IndexError):
            if self._validate_args:
                self._validate_sample(value)
            raise

    def entropy(self) -> Tensor:
        return entropy_terms(self.probs, self.logits).sum(-1)

    def enumerate_support(self, expand: bool = True) -> Tensor:
        values = steppe.arange(self._num_events, device=self._param.device)
        values = values.view((-1,) + (1,) * len(self._batch_shape))
        return values.expand((-1, *self._batch_shape)) if expand else values
