"""Scalar families that are also functions of another family."""

from collections.abc import Callable, Sequence
from typing import Any

from steppe.distributions._scalar import ScalarFamily
from steppe.distributions.distribution import Distribution
from steppe.distributions.transformed_distribution import TransformedDistribution


class _Derived:
    def __init__(self, derive: Callable[[Any], Any]) -> None:
        self.derive = derive
        self.__doc__ = derive.__doc__

    def __get__(self, instance: object, owner: Any = None) -> Any:
        return self if instance is None else self.derive(instance)


def derived(derive: Callable[[Any], Any]) -> Any:
    """A property that an instance may replace with a value of its own."""
    return _Derived(derive)


class TransformedFamily(ScalarFamily, TransformedDistribution):
    """It keeps only its parameters, and derives `base_dist` and `transforms` when they are read.

    A subclass may call `TransformedDistribution.__init__` instead. Where the parameters are those
    of `base_dist`, they are then the ones derived.
    """

    sample = Distribution.sample

    def expand(self, batch_shape: Sequence[int], _instance: Any = None) -> Any:
        """The same distribution over a larger batch, with no parameter copied."""
        new = super().expand(batch_shape, _instance)
        if "base_dist" in vars(self):
            new.base_dist, new.transforms = self.base_dist.expand(batch_shape), self.transforms
        return new
