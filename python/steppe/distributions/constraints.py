"""Sets of values: the supports of distributions, and the ranges of their parameters."""

from collections.abc import Callable, Iterable
from typing import Any

import steppe
from steppe import Tensor

__all__ = [
    "Constraint",
    "MixtureSameFamilyConstraint",
    "boolean",
    "cat",
    "corr_cholesky",
    "dependent",
    "dependent_property",
    "greater_than",
    "greater_than_eq",
    "half_open_interval",
    "independent",
    "integer_interval",
    "interval",
    "is_dependent",
    "less_than",
    "lower_cholesky",
    "lower_triangular",
    "multinomial",
    "nonnegative",
    "nonnegative_integer",
    "one_hot",
    "ordered",
    "ordered_vector",
    "positive",
    "positive_definite",
    "positive_integer",
    "positive_semidefinite",
    "real",
    "real_vector",
    "simplex",
    "square",
    "stack",
    "symmetric",
    "unit_interval",
]

_Bound = Tensor | float

# How far rounding may take a sum from 1, or a matrix from its transpose.
_SLACK = 1e-6


class Constraint:
    """A set of values. A member spans the last `event_dim` dimensions of a tensor."""

    is_discrete = False
    event_dim = 0

    def check(self, value: Tensor) -> Tensor:
        """Whether each event in `value` is in the set."""
        raise NotImplementedError(f"{type(self).__name__} does not define check")

    def __repr__(self) -> str:
        names = [name for name in ("lower_bound", "upper_bound") if name in vars(self)]
        bounds = ", ".join(f"{name}={getattr(self, name)}" for name in names)
        return f"{type(self).__name__.lstrip('_')}({bounds})"


class _Dependent(Constraint):
    """Stands for a set that is known only once a distribution has its parameters."""

    def __init__(self, *, is_discrete: Any = NotImplemented, event_dim: Any = NotImplemented):
        self._is_discrete = is_discrete
        self._event_dim = event_dim

    def _known(self, name: str) -> Any:
        value = getattr(self, f"_{name}")
        if value is NotImplemented:
            raise NotImplementedError(f"{name} of this constraint depends on the parameters")
        return value

    @property
    def is_discrete(self) -> Any:  # type: ignore[override]
        return self._known("is_discrete")

    @property
    def event_dim(self) -> Any:  # type: ignore[override]
        return self._known("event_dim")

    def __call__(self, **known: Any) -> "_Dependent":
        inherited = {"is_discrete": self._is_discrete, "event_dim": self._event_dim}
        return _Dependent(**inherited | known)

    def check(self, value: Tensor) -> Tensor:
        raise ValueError("check: a dependent constraint has no fixed set of values")


def is_dependent(constraint: object) -> bool:
    """Whether the constraint only stands for one that depends on parameters."""
    return isinstance(constraint, _Dependent)


class _DependentProperty(property, _Dependent):
    """A property that, read from the class, is a dependent constraint."""

    def __init__(self, fn: Callable[[Any], Any] | None = None, **known: Any) -> None:
        property.__init__(self, fn)
        _Dependent.__init__(self, **known)

    def __call__(self, fn: Callable[[Any], Any]) -> Any:  # type: ignore[override]
        return _DependentProperty(fn, is_discrete=self._is_discrete, event_dim=self._event_dim)


class _IndependentConstraint(Constraint):
    """Takes more dimensions into the event: all of them must be in the base set."""

    def __init__(self, base_constraint: Constraint, reinterpreted_batch_ndims: int) -> None:
        if reinterpreted_batch_ndims < 0:
            raise ValueError(
                f"independent: expected a count of dimensions, but got {reinterpreted_batch_ndims}"
            )
        self.base_constraint = base_constraint
        self.reinterpreted_batch_ndims = reinterpreted_batch_ndims

    @property
    def is_discrete(self) -> bool:  # type: ignore[override]
        return self.base_constraint.is_discrete

    @property
    def event_dim(self) -> int:  # type: ignore[override]
        return self.base_constraint.event_dim + self.reinterpreted_batch_ndims

    def check(self, value: Tensor) -> Tensor:
        inside, count = self.base_constraint.check(value), self.reinterpreted_batch_ndims
        if inside.ndim < count:
            raise ValueError(
                f"check: expected at least {self.event_dim} dimensions, but got {value.ndim}"
            )
        return inside.all(tuple(range(-count, 0))) if count else inside

    def __repr__(self) -> str:
        return f"IndependentConstraint({self.base_constraint}, {self.reinterpreted_batch_ndims})"


def _is_whole(value: Tensor) -> Tensor:
    return value % 1 == 0


def _is_zero_or_one(value: Tensor) -> Tensor:
    return (value == 0) | (value == 1)


class _Real(Constraint):
    def check(self, value: Tensor) -> Tensor:
        return value == value


class _Boolean(Constraint):
    is_discrete = True

    def check(self, value: Tensor) -> Tensor:
        return _is_zero_or_one(value)


class _OneHot(Constraint):
    is_discrete = True
    event_dim = 1

    def check(self, value: Tensor) -> Tensor:
        return _is_zero_or_one(value).all(-1) & (value.sum(-1) == 1)


class _BoundedBelow(Constraint):
    def __init__(self, lower_bound: _Bound) -> None:
        self.lower_bound = lower_bound


class _BoundedAbove(Constraint):
    def __init__(self, upper_bound: _Bound) -> None:
        self.upper_bound = upper_bound


class _Bounded(Constraint):
    def __init__(self, lower_bound: _Bound, upper_bound: _Bound) -> None:
        self.lower_bound = lower_bound
        self.upper_bound = upper_bound


class _GreaterThan(_BoundedBelow):
    def check(self, value: Tensor) -> Tensor:
        return value > self.lower_bound


class _GreaterThanEq(_BoundedBelow):
    def check(self, value: Tensor) -> Tensor:
        return value >= self.lower_bound


class _LessThan(_BoundedAbove):
    def check(self, value: Tensor) -> Tensor:
        return value < self.upper_bound


class _Interval(_Bounded):
    def check(self, value: Tensor) -> Tensor:
        return (value >= self.lower_bound) & (value <= self.upper_bound)


class _HalfOpenInterval(_Bounded):
    def check(self, value: Tensor) -> Tensor:
        return (value >= self.lower_bound) & (value < self.upper_bound)


class _IntegerInterval(_Bounded):
    is_discrete = True

    def check(self, value: Tensor) -> Tensor:
        return _is_whole(value) & (value >= self.lower_bound) & (value <= self.upper_bound)


class _IntegerGreaterThan(_BoundedBelow):
    """The whole numbers from the bound on, as in PyTorch."""

    is_discrete = True

    def check(self, value: Tensor) -> Tensor:
        return _is_whole(value) & (value >= self.lower_bound)


class _IntegerLessThan(_BoundedAbove):
    """The whole numbers up to the bound, as in PyTorch."""

    is_discrete = True

    def check(self, value: Tensor) -> Tensor:
        return _is_whole(value) & (value <= self.upper_bound)


class _Simplex(Constraint):
    event_dim = 1

    def check(self, value: Tensor) -> Tensor:
        return (value >= 0).all(-1) & ((value.sum(-1) - 1).abs() < _SLACK)


class _OrderedVector(Constraint):
    """Vectors in which each element is above the one before."""

    event_dim = 1

    def check(self, value: Tensor) -> Tensor:
        return (value[..., 1:] > value[..., :-1]).all(-1) & real.check(value).all(-1)


class _Multinomial(Constraint):
    """Vectors of counts whose total is at most the bound."""

    is_discrete = True
    event_dim = 1

    def __init__(self, upper_bound: _Bound) -> None:
        self.upper_bound = upper_bound

    def check(self, value: Tensor) -> Tensor:
        return (value >= 0).all(-1) & (value.sum(-1) <= self.upper_bound)


class _LowerTriangular(Constraint):
    event_dim = 2

    def check(self, value: Tensor) -> Tensor:
        return (value.tril() == value).all((-2, -1))


class _LowerCholesky(Constraint):
    event_dim = 2

    def check(self, value: Tensor) -> Tensor:
        return lower_triangular.check(value) & (value.diagonal(0, -2, -1) > 0).all(-1)


class _CorrCholesky(Constraint):
    """The Cholesky factors of correlation matrices, whose rows have length 1."""

    event_dim = 2

    def check(self, value: Tensor) -> Tensor:
        slack = 10 * value.size(-1) * steppe.finfo(value.dtype).eps
        has_unit_rows = ((value.detach().norm(dim=-1) - 1).abs() <= slack).all(-1)
        return lower_cholesky.check(value) & has_unit_rows


class _Square(Constraint):
    event_dim = 2

    def check(self, value: Tensor) -> Tensor:
        return value.new_full(value.shape[:-2], value.size(-1) == value.size(-2), dtype=steppe.bool)


class _Symmetric(_Square):
    def check(self, value: Tensor) -> Tensor:
        if value.size(-1) != value.size(-2):
            return square.check(value)
        return steppe.isclose(value, value.transpose(-1, -2), atol=_SLACK).all((-2, -1))


class _PositiveDefinite(_Symmetric):
    def check(self, value: Tensor) -> Tensor:
        if value.size(-1) != value.size(-2):
            return square.check(value)
        factorises: Tensor = steppe.linalg.cholesky_ex(value.detach())[1] == 0
        return symmetric.check(value) & factorises


class _PositiveSemidefinite(_Symmetric):
    """An eigenvalue may be negative by as much as rounding explains."""

    def check(self, value: Tensor) -> Tensor:
        if value.size(-1) != value.size(-2):
            return square.check(value)
        limits, diagonal = steppe.finfo(value.dtype), value.detach().diagonal(0, -2, -1)
        lift = diagonal.abs() * (4 * value.size(-1) * limits.eps) + limits.tiny
        return positive_definite.check(value.detach() + steppe.diag_embed(lift))


class MixtureSameFamilyConstraint(Constraint):
    """The values that lie in the set of every component of a mixture."""

    def __init__(self, base_constraint: Constraint) -> None:
        self.base_constraint = base_constraint
        self.is_discrete, self.event_dim = base_constraint.is_discrete, base_constraint.event_dim

    def check(self, value: Tensor) -> Tensor:
        if value.ndim < self.event_dim:
            raise ValueError(
                f"check: expected at least {self.event_dim} dimensions, but got {value.ndim}"
            )
        return self.base_constraint.check(value.unsqueeze(-1 - self.event_dim)).all(-1)

    def __repr__(self) -> str:
        return f"MixtureSameFamilyConstraint({self.base_constraint})"


class _Cat(Constraint):
    """Gives each run of indices along `dim` a set of its own."""

    def __init__(
        self, cseq: Iterable[Constraint], dim: int = 0, lengths: Iterable[int] | None = None
    ) -> None:
        self.cseq = list(cseq)
        self.lengths = [1] * len(self.cseq) if lengths is None else list(lengths)
        if len(self.lengths) != len(self.cseq):
            raise ValueError(f"cat: got {len(self.cseq)} constraints and lengths {self.lengths}")
        self.dim = dim
        self.is_discrete = any(part.is_discrete for part in self.cseq)
        self.event_dim = max(part.event_dim for part in self.cseq)

    def check(self, value: Tensor) -> Tensor:
        runs = value.split(self.lengths, self.dim)
        return steppe.cat([part.check(run) for part, run in zip(self.cseq, runs)], self.dim)


class _Stack(Constraint):
    """Gives each index along `dim` a set of its own."""

    def __init__(self, cseq: Iterable[Constraint], dim: int = 0) -> None:
        self.cseq = list(cseq)
        self.dim = dim
        self.is_discrete = any(part.is_discrete for part in self.cseq)
        widest = max(part.event_dim for part in self.cseq)
        self.event_dim = widest + (dim + widest < 0)

    def check(self, value: Tensor) -> Tensor:
        pairs = zip(self.cseq, value.unbind(self.dim), strict=True)
        return steppe.stack([part.check(item) for part, item in pairs], self.dim)


# Called with arguments, these make a constraint.
cat = _Cat
dependent_property = _DependentProperty
greater_than = _GreaterThan
greater_than_eq = _GreaterThanEq
half_open_interval = _HalfOpenInterval
independent = _IndependentConstraint
integer_interval = _IntegerInterval
interval = _Interval
less_than = _LessThan
multinomial = _Multinomial
stack = _Stack

boolean = _Boolean()
corr_cholesky = _CorrCholesky()
dependent = _Dependent()
lower_cholesky = _LowerCholesky()
lower_triangular = _LowerTriangular()
nonnegative = _GreaterThanEq(0.0)
nonnegative_integer = _IntegerGreaterThan(0)
one_hot = _OneHot()
ordered = ordered_vector = _OrderedVector()
positive = _GreaterThan(0.0)
positive_definite = _PositiveDefinite()
positive_integer = _IntegerGreaterThan(1)
positive_semidefinite = _PositiveSemidefinite()
real = _Real()
real_vector = _IndependentConstraint(real, 1)
simplex = _Simplex()
square = _Square()
symmetric = _Symmetric()
unit_interval = _Interval(0.0, 1.0)
