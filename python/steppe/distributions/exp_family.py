"""The base of the exponential families."""

from collections.abc import Sequence
from typing import Any

import steppe
from steppe import Tensor
from steppe.distributions.distribution import Distribution
from steppe.distributions.utils import _sum_rightmost


class ExponentialFamily(Distribution):
    """Its log density is `natural parameters . statistics(x) - log normalizer + carrier(x)`.

    A subclass that gives `_natural_params`, `_log_normalizer` and `_mean_carrier_measure` gets its
    entropy, and the divergence between two of its members, from the normalizer's gradient.
    """

    @property
    def _natural_params(self) -> tuple[Tensor, ...]:
        raise self._lacks("_natural_params")

    def _log_normalizer(self, *natural: Tensor) -> Tensor:
        raise self._lacks("_log_normalizer")

    @property
    def _mean_carrier_measure(self) -> Any:
        raise self._lacks("_mean_carrier_measure")

    def entropy(self) -> Tensor:
        """The entropy, in nats."""
        carrier = self._mean_carrier_measure
        result: Tensor = (
            self._tangent_at([steppe.zeros_like(p) for p in self._natural_params]) - carrier
        )
        return result

    def _tangent_at(self, point: Sequence[Tensor]) -> Tensor:
        """The plane that touches the log normalizer at this member, at other natural parameters."""
        own = self._natural_params
        keeps_graph = steppe.is_grad_enabled() and any(p.requires_grad for p in own)
        with steppe.enable_grad():
            inputs = [p.clone() if p.requires_grad else p.detach().requires_grad_() for p in own]
            height = self._log_normalizer(*inputs)
            slopes = steppe.autograd.grad(height.sum(), inputs, create_graph=keeps_graph)
        total = height if keeps_graph else height.detach()
        for start, end, slope in zip(own, point, slopes, strict=True):
            total = total + _sum_rightmost((end - start) * slope, start.ndim - height.ndim)
        return total
