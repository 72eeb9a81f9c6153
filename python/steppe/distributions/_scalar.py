"""What the families with a fused `log_prob` share."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import steppe
from steppe import Size, Tensor
from steppe.distributions.distribution import Distribution
from steppe.distributions.utils import clamp_probs, lazy_property, logits_to_probs, probs_to_logits

density = steppe._C._density
fused_log_prob = steppe._C._log_prob
prepared = steppe._C._density_parameters


class ScalarFamily(Distribution):
    """A family of distributions over numbers. Its parameters all have the batch's shape.

    The kernels validate, so a family does not call `Distribution.__init__`. They know only the
    family's own constraints, so a subclass reaches them through methods that apply its own.
    """

    # The class whose `__init__` sets the parameters.
    _family: ClassVar[type]
    _density_parameters: ClassVar[Callable[..., tuple[Tensor, ...]]] = staticmethod(prepared)
    _fused_log_prob: ClassVar[Callable[..., Tensor]] = staticmethod(fused_log_prob)

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if cls.__module__.startswith(__package__):
            cls._family = cls
        else:
            cls._density_parameters = ScalarFamily._prepare_in_subclass
            cls._fused_log_prob = ScalarFamily._log_prob_in_subclass

    def _prepare_in_subclass(self, kind: int, validate: bool, *given: Tensor | float) -> Any:
        checks_own = validate and self._replaces(self._family, "arg_constraints")
        parameters = prepared(kind, validate and not checks_own, *given)
        if checks_own:
            for name, parameter in zip(self._given_parameters(), parameters, strict=True):
                setattr(self, name, parameter)
            self._batch_shape = parameters[0].shape
            self._validate_parameters()
        return parameters

    def _log_prob_in_subclass(
        self, kind: int, validate: bool, value: Tensor, *parameters: Tensor
    ) -> Tensor:
        checks_own = validate and (
            self._replaces(self._family, "support")
            or self._replaces(self._family, "arg_constraints")
        )
        if checks_own:
            self._validate_sample(value)
        return fused_log_prob(kind, bool(validate) and not checks_own, value, *parameters)

    def expand(self, batch_shape: Sequence[int], _instance: Any = None) -> Any:
        """The same distribution over a larger batch, with no parameter copied."""
        new = self._get_checked_instance(self._family, _instance)
        own = vars(self)
        for name in self._family_parameters():
            if name in own:
                setattr(new, name, own[name].expand(batch_shape))
        new._batch_shape = Size(batch_shape)
        new._validate_args = self._validate_args
        return new

    def _family_parameters(self) -> Sequence[str]:
        return list(vars(self._family)["arg_constraints"])

    def _given_parameters(self) -> Sequence[str]:
        """The names of the parameters that the kernels take, in their order."""
        return self._family_parameters()

    def _in_float64(self) -> tuple[Any, list[Tensor]]:
        """The same member of the family in float64, and the parameters as they were."""
        given = {name: getattr(self, name) for name in self._given_parameters()}
        widened = {name: parameter.double() for name, parameter in given.items()}
        return self._family(**widened, validate_args=False), list(given.values())

    def _check(self, value: Tensor) -> None:
        if self._validate_args:
            self._validate_sample(value)

    def _blank(self, sample_shape: Sequence[int], model: Tensor) -> Tensor:
        shape = (*sample_shape, *self._batch_shape)
        return steppe.empty(shape, dtype=model.dtype, device=model.device)

    def _standard_normal(self, sample_shape: Sequence[int], model: Tensor) -> Tensor:
        shape = (*sample_shape, *self._batch_shape)
        return steppe.randn(shape, dtype=model.dtype, device=model.device)

    def _standard_exponential(self, sample_shape: Sequence[int], model: Tensor) -> Tensor:
        return self._blank(sample_shape, model).exponential_()

    def _standard_uniform(self, sample_shape: Sequence[int], model: Tensor) -> Tensor:
        shape = (*sample_shape, *self._batch_shape)
        return steppe.rand(shape, dtype=model.dtype, device=model.device)


class TrialFamily(ScalarFamily):
    """A family over successes, whose chance is given as `probs` or as `logits`."""

    has_enumerate_support = True
    _is_logits: bool

    def _choose(self, probs: Tensor | float | None, logits: Tensor | float | None) -> Any:
        if (probs is None) == (logits is None):
            raise ValueError(f"{type(self).__name__}: expected exactly one of probs and logits")
        self._is_logits = probs is None
        return logits if probs is None else probs

    def _keep(self, chance: Tensor) -> None:
        setattr(self, "logits" if self._is_logits else "probs", chance)
        self._batch_shape = chance.shape

    def expand(self, batch_shape: Sequence[int], _instance: Any = None) -> Any:
        """The same distribution over a larger batch, with no parameter copied."""
        new = super().expand(batch_shape, _instance)
        new._is_logits = self._is_logits
        return new

    @lazy_property
    def logits(self) -> Tensor:
        """The log odds of a success."""
        return probs_to_logits(self.probs, is_binary=True)

    @lazy_property
    def probs(self) -> Tensor:
        """The probability of a success."""
        return logits_to_probs(self.logits, is_binary=True)

    @property
    def param_shape(self) -> Size:
        """The shape of `probs` and `logits`."""
        return self._batch_shape

    @property
    def _param(self) -> Tensor:
        return self.logits if self._is_logits else self.probs

    @property
    def _failure_probs(self) -> Tensor:
        return (-self.logits).sigmoid() if self._is_logits else 1 - self.probs

    def _given_parameters(self) -> Sequence[str]:
        derived = "probs" if self._is_logits else "logits"
        return [name for name in self._family_parameters() if name != derived]

    def _outcomes(self) -> tuple[Tensor, Tensor]:
        """The chances of success and failure along a new last dimension, and their logarithms."""
        if self._is_logits:
            both = steppe.stack([self.logits, -self.logits], -1)
            return both.sigmoid(), steppe.nn.functional.logsigmoid(both)
        inside = clamp_probs(self.probs)
        logs = steppe.stack([inside.log(), (-inside).log1p()], -1)
        return steppe.stack([self.probs, 1 - self.probs], -1), logs

    def _count_up_to(self, last: int, expand: bool) -> Tensor:
        counts = steppe.arange(last + 1, dtype=self._param.dtype, device=self._param.device)
        counts = counts.view(-1, *[1] * len(self._batch_shape))
        return counts.expand(-1, *self._batch_shape) if expand else counts
