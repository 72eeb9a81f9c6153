"""Transforms from unconstrained numbers to a constraint's set.

`biject_to(constraint)` is one to one and has a Jacobian, as samplers need. `transform_to` may have
more parameters than it needs, which suits an optimizer.
"""

from collections.abc import Callable
from typing import Any

from steppe.distributions import constraints, transforms
from steppe.distributions._covariance_transforms import _TriangleToCovariance, _TriangleToFactor
from steppe.distributions.constraints import Constraint
from steppe.distributions.transforms import AffineTransform, ComposeTransform, Transform

_Factory = Callable[[Any], Transform]


class ConstraintRegistry:
    """Makes a transform for each kind of constraint."""

    def __init__(self) -> None:
        self._factories: dict[type, _Factory] = {}

    def register(
        self, constraint: Constraint | type[Constraint], factory: _Factory | None = None
    ) -> Any:
        """Sets the function that makes a constraint's transform. Without one, it is a decorator."""
        kind = constraint if isinstance(constraint, type) else type(constraint)
        if not issubclass(kind, Constraint):
            raise TypeError(f"register: expected a constraint or its class, but got {constraint}")
        if factory is None:
            return lambda decorated: self.register(kind, decorated)
        self._factories[kind] = factory
        return factory

    def __call__(self, constraint: Constraint) -> Transform:
        factory = self._factories.get(type(constraint))
        if factory is None:
            raise NotImplementedError(f"no transform is registered for {constraint}")
        return factory(constraint)


def _is_number(bound: Any, number: float) -> bool:
    return isinstance(bound, int | float) and bound == number


def _to_above(constraint: Any) -> Transform:
    parts: list[Transform] = [transforms.ExpTransform()]
    if not _is_number(constraint.lower_bound, 0):
        parts.append(AffineTransform(constraint.lower_bound, 1))
    return ComposeTransform(parts)


def _to_below(constraint: Any) -> Transform:
    return ComposeTransform(
        [transforms.ExpTransform(), AffineTransform(constraint.upper_bound, -1)]
    )


def _to_between(constraint: Any) -> Transform:
    low, high = constraint.lower_bound, constraint.upper_bound
    if _is_number(low, 0) and _is_number(high, 1):
        return transforms.SigmoidTransform()
    return ComposeTransform([transforms.SigmoidTransform(), AffineTransform(low, high - low)])


def _with_common_kinds() -> ConstraintRegistry:
    registry = ConstraintRegistry()

    @registry.register(constraints.independent)  # type: ignore[untyped-decorator]
    def _to_independent(constraint: Any) -> Transform:
        base = registry(constraint.base_constraint)
        return transforms.IndependentTransform(base, constraint.reinterpreted_batch_ndims)

    def _to_runs(constraint: Any) -> Transform:
        parts = map(registry, constraint.cseq)
        return transforms.CatTransform(parts, constraint.dim, constraint.lengths)

    def _to_stack(constraint: Any) -> Transform:
        return transforms.StackTransform(map(registry, constraint.cseq), constraint.dim)

    registry.register(constraints.cat, _to_runs)
    registry.register(constraints.stack, _to_stack)
    registry.register(constraints.corr_cholesky, lambda _: transforms.CorrCholeskyTransform())
    registry.register(constraints.ordered_vector, lambda _: transforms.OrderedTransform())
    registry.register(constraints.real, lambda _: transforms.identity_transform)
    registry.register(constraints.greater_than, _to_above)
    registry.register(constraints.greater_than_eq, _to_above)
    registry.register(constraints.less_than, _to_below)
    registry.register(constraints.interval, _to_between)
    registry.register(constraints.half_open_interval, _to_between)
    return registry


biject_to = _with_common_kinds()
biject_to.register(constraints.simplex, lambda _: transforms.StickBreakingTransform())
biject_to.register(constraints.lower_cholesky, lambda _: _TriangleToFactor())
biject_to.register(constraints.positive_definite, lambda _: _TriangleToCovariance())

transform_to = _with_common_kinds()
transform_to.register(constraints.simplex, lambda _: transforms.SoftmaxTransform())
transform_to.register(constraints.lower_cholesky, lambda _: transforms.LowerCholeskyTransform())
transform_to.register(
    constraints.positive_definite, lambda _: transforms.PositiveDefiniteTransform()
)
transform_to.register(
    constraints.positive_semidefinite, lambda _: transforms.PositiveDefiniteTransform()
)
