"""The base of all distributions."""

import warnings
from collections.abc import Sequence
from typing import Any

import steppe
from steppe import Size, Tensor
from steppe._C import _require
from steppe.distributions import constraints
from steppe.distributions.utils import _broadcast_shapes, lazy_property

_NO_DIMS = Size()


def _holds(conditions: Tensor) -> bool:
    """A kernel does the checking, so that a replay of the kernels checks too."""
    try:
        _require(conditions.bool(), "distribution: a parameter or a value breaks its constraint")
    except ValueError:
        return False
    return True


class Distribution:
    """A batch of probability distributions, each over events of one shape.

    A subclass sets its parameters and then calls `__init__`, which checks those that are named in
    `arg_constraints`.
    """

    has_rsample = False
    has_enumerate_support = False
    _validate_args = __debug__
    _batch_shape = _NO_DIMS
    _event_shape = _NO_DIMS

    def __init__(
        self,
        batch_shape: Sequence[int] = _NO_DIMS,
        event_shape: Sequence[int] = _NO_DIMS,
        validate_args: bool | None = None,
    ) -> None:
        self._batch_shape = Size(batch_shape)
        self._event_shape = Size(event_shape)
        if validate_args is not None:
            self._validate_args = validate_args
        if self._validate_args:
            self._validate_parameters()

    @staticmethod
    def set_default_validate_args(value: bool) -> None:
        """Turns the checks of parameters and values on or off, where not told otherwise."""
        if value not in (True, False):
            raise ValueError(f"set_default_validate_args: expected a bool, but got {value!r}")
        Distribution._validate_args = bool(value)

    @property
    def batch_shape(self) -> Size:
        """The shape over which the parameters vary."""
        return self._batch_shape

    @property
    def event_shape(self) -> Size:
        """The shape of one draw from one distribution of the batch."""
        return self._event_shape

    # A subclass may replace these two with plain attributes.
    @constraints.dependent_property
    def support(self) -> Any:
        """The constraint that values must meet."""
        raise self._lacks("support")

    @property
    def arg_constraints(self) -> Any:
        """The constraint of each parameter, by name."""
        raise self._lacks("arg_constraints")

    @property
    def mean(self) -> Tensor:
        """The mean."""
        raise self._lacks("mean")

    @property
    def mode(self) -> Tensor:
        """The most probable value."""
        raise self._lacks("mode")

    @property
    def variance(self) -> Tensor:
        """The variance."""
        raise self._lacks("variance")

    @property
    def stddev(self) -> Tensor:
        """The standard deviation."""
        return self.variance.sqrt()

    def expand(self, batch_shape: Sequence[int], _instance: Any = None) -> Any:
        """The same distribution over a larger batch, with no parameter copied."""
        raise self._lacks("expand")

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        """Draws of shape `sample_shape + batch_shape + event_shape`, with no gradient."""
        with steppe.no_grad():
            return self.rsample(sample_shape)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        """Draws through which gradients reach the parameters."""
        raise self._lacks("rsample")

    def sample_n(self, n: int) -> Tensor:
        """`sample((n,))`."""
        return self.sample((n,))

    def log_prob(self, value: Tensor) -> Tensor:
        """The logarithm of the density or the mass at `value`."""
        raise self._lacks("log_prob")

    def cdf(self, value: Tensor) -> Tensor:
        """The probability of a draw of at most `value`."""
        raise self._lacks("cdf")

    def icdf(self, value: Tensor) -> Tensor:
        """The inverse of `cdf`."""
        raise self._lacks("icdf")

    def enumerate_support(self, expand: bool = True) -> Tensor:
        """Every possible value, along a new first dimension."""
        raise self._lacks("enumerate_support")

    def entropy(self) -> Tensor:
        """The entropy of each distribution of the batch, in nats."""
        raise self._lacks("entropy")

    def perplexity(self) -> Tensor:
        """`exp(entropy())`."""
        return self.entropy().exp()

    def __repr__(self) -> str:
        try:
            names = [name for name in self.arg_constraints if name in vars(self)]
        except NotImplementedError:
            names = []
        values = {name: vars(self)[name] for name in names}
        parts = [f"{name}: {v if v.numel() == 1 else v.shape}" for name, v in values.items()]
        return f"{type(self).__name__}({', '.join(parts)})"

    def _lacks(self, name: str) -> NotImplementedError:
        return NotImplementedError(f"{type(self).__name__} does not implement {name}")

    def _extended_shape(self, sample_shape: Sequence[int] = ()) -> Size:
        return Size((*sample_shape, *self._batch_shape, *self._event_shape))

    def _get_checked_instance(self, cls: type, _instance: Any = None) -> Any:
        """The blank object that the `expand` of `cls` fills in."""
        if _instance is not None:
            return _instance
        if type(self).__init__ is not cls.__init__:  # type: ignore[misc]
            raise NotImplementedError(
                f"{type(self).__name__} has an __init__ of its own, so it needs its own expand too"
            )
        return self.__new__(type(self))

    def _expanded(self, new: Any, batch_shape: Sequence[int]) -> Any:
        """Finishes an `expand` whose parameters are set."""
        Distribution.__init__(new, batch_shape, self._event_shape, validate_args=False)
        new._validate_args = self._validate_args
        return new

    def _replaces(self, family: type, name: str) -> bool:
        """Whether a subclass of `family` has an attribute of its own for this name."""
        kind = type(self)
        return kind is not family and (
            name in vars(self) or getattr(kind, name) is not getattr(family, name)
        )

    def _warn_unchecked(self, name: str) -> None:
        message = f"{type(self).__name__} does not define `{name}`, so it cannot be validated."
        warnings.warn(f"{message} Define it, or pass `validate_args=False`.", stacklevel=4)

    def _validate_parameters(self) -> None:
        try:
            named = self.arg_constraints
        except NotImplementedError:
            return self._warn_unchecked("arg_constraints")
        for name, constraint in named.items():
            is_derived = isinstance(getattr(type(self), name, None), lazy_property)
            if constraints.is_dependent(constraint) or (is_derived and name not in vars(self)):
                continue
            value = getattr(self, name)
            verdict = constraint.check(value)
            if not _holds(steppe.as_tensor(verdict, device=getattr(verdict, "device", "cpu"))):
                raise ValueError(
                    f"{type(self).__name__}: expected parameter {name} to satisfy the constraint "
                    f"{constraint!r}, but found invalid values:\n{value}"
                )
        return None

    def _validate_sample(self, value: Tensor) -> None:
        """Raises ValueError unless `value` has a fitting shape and lies in the support."""
        name = type(self).__name__
        if not isinstance(value, Tensor):
            raise ValueError(f"{name}: expected a tensor value, but got {type(value).__name__}")
        shape, event = tuple(value.shape), tuple(self._event_shape)
        if shape[len(shape) - len(event) :] != event:
            raise ValueError(
                f"{name}: expected a value whose shape ends in {event}, but got {shape}"
            )
        try:
            _broadcast_shapes(shape, (*self._batch_shape, *event))
        except RuntimeError as error:
            raise ValueError(f"{name}: the value does not fit the batch: {error}") from None
        try:
            support = self.support
        except NotImplementedError:
            return self._warn_unchecked("support")
        if not _holds(support.check(value)):
            raise ValueError(
                f"{name}: expected a value within the support {support!r}, "
                f"but found invalid values:\n{value}"
            )
        return None
