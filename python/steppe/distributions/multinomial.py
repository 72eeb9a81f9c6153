"""The Multinomial family."""

import itertools
import math
from collections.abc import Sequence
from typing import Any, ClassVar

import steppe
from steppe import Size, Tensor
from steppe.distributions import constraints
from steppe.distributions._expectations import entropy_terms, rounded
from steppe.distributions.binomial import Binomial
from steppe.distributions.categorical import Categorical
from steppe.distributions.distribution import Distribution


class Multinomial(Distribution):
    """How often each category comes up in `total_count` draws.

    `log_prob` takes the total from its value, so it may be less than `total_count`.
    """

    arg_constraints: ClassVar[Any] = {
        "probs": constraints.simplex,
        "logits": constraints.real_vector,
    }

    def __init__(
        self,
        total_count: int = 1,
        probs: Tensor | None = None,
        logits: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        if not isinstance(total_count, int):
            raise NotImplementedError(
                f"Multinomial: expected an int as total_count, but got {type(total_count).__name__}"
            )
        if total_count < 0:
            raise ValueError(
                f"Multinomial: expected a total_count of at least 0, but got {total_count}"
            )
        self.total_count = total_count
        self._categorical = Categorical(probs, logits, validate_args)
        super().__init__(self.param_shape[:-1], self.param_shape[-1:], validate_args=False)
        self._validate_args = self._categorical._validate_args

    def expand(self, batch_shape: Sequence[int], _instance: Any = None) -> Any:
        """The same distribution over a larger batch, with no parameter copied."""
        new = self._get_checked_instance(Multinomial, _instance)
        new.total_count, new._categorical = self.total_count, self._categorical.expand(batch_shape)
        return self._expanded(new, batch_shape)

    @constraints.dependent_property(is_discrete=True, event_dim=1)
    def support(self) -> constraints.Constraint:
        """The constraint that values meet."""
        return constraints.multinomial(self.total_count)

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

    @property
    def mean(self) -> Tensor:
        """The mean."""
        return self.total_count * self.probs

    @property
    def variance(self) -> Tensor:
        """The variance."""
        return self.mean * (1 - self.probs)

    def log_prob(self, value: Tensor) -> Tensor:
        """The logarithm of the mass at `value`."""
        if self._validate_args:
            self._validate_sample(value)
        counts, logits = value.double(), self.logits.double()  # the terms cancel
        is_void = (counts == 0) & logits.isinf()
        terms = counts * steppe.where(is_void, 0, logits) - (counts + 1).lgamma()
        return rounded(terms.sum(-1) + (counts.sum(-1) + 1).lgamma(), self.logits)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        """Draws, with no gradient."""
        # Each count is split between two halves of its categories, so the total costs nothing.
        size = self._event_shape[0]
        weights = self.probs.detach().double()
        levels = [steppe.nn.functional.pad(weights, (0, (1 << (size - 1).bit_length()) - size))]
        while levels[-1].size(-1) > 1:
            levels.append(levels[-1][..., ::2] + levels[-1][..., 1::2])
        counts = weights.new_full((*sample_shape, *self._batch_shape, 1), self.total_count)
        for halves, wholes in reversed(list(itertools.pairwise(levels))):
            share = (halves[..., ::2] / wholes).nan_to_num(0).expand_as(counts)
            first = steppe.binomial(counts, share)
            counts = steppe.stack([first, counts - first], -1).flatten(-2)
        return counts[..., :size].to(self.probs.dtype).contiguous()

    def entropy(self) -> Tensor:
        """The entropy, in nats."""
        probs, total = self.probs.double(), self.total_count
        each = Binomial(total, probs, validate_args=False)
        counts = each.enumerate_support(expand=False)
        orders = (each.log_prob(counts).exp() * (counts + 1).lgamma()).sum((0, -1))
        draws = entropy_terms(probs, self.logits.double()).sum(-1)
        return rounded(total * draws + orders - math.lgamma(total + 1), self.probs)
