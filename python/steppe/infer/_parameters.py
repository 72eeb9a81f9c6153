"""The tensors of a model, and the maps between their sets and the sampler's unconstrained space."""

import functools
import math
import numbers
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import steppe
from steppe import Tensor


class Parameter:
    """One tensor of `init`, with its constraint."""

    def __init__(self, name: str, value: Tensor, constraint: Any) -> None:
        self.name = name
        #: Where the sampler starts, in its own space.
        self.start = value.detach()
        self.transform: Any = None
        #: Whether a constant density is a distribution on its set.
        self.is_bounded = False
        if value.dtype not in (steppe.float32, steppe.float64):
            raise TypeError(
                f"nuts: expected {name} to be float32 or float64, but got {value.dtype}"
            )
        if value.device.type != "cpu":
            raise ValueError(f"nuts: expected {name} on the CPU, but it is on {value.device}")
        if constraint is not None:
            with steppe.no_grad():
                self._constrain(constraint)

    def _constrain(self, constraint: Any) -> None:
        from steppe.distributions import biject_to, constraints

        name, value = self.name, self.start
        if not isinstance(constraint, constraints.Constraint):
            raise TypeError(
                f"nuts: expected one of steppe.distributions.constraints for {name}, "
                f"but got {constraint!r}"
            )
        if value.ndim < constraint.event_dim:
            raise ValueError(
                f"nuts: {constraint} needs at least {constraint.event_dim} dimensions, "
                f"but {name} has shape {tuple(value.shape)}"
            )
        try:
            self.transform = biject_to(_counted_from_the_right(constraint, value.ndim))
        except NotImplementedError:
            raise ValueError(
                f"nuts: cannot sample {name} in {constraint}, "
                "since biject_to has no transform from real numbers to that set"
            ) from None
        if not constraint.check(value).all():
            raise ValueError(f"nuts: expected {name} to satisfy {constraint}, but got {value}")
        self.start = self.transform.inv(value).to(value.dtype)
        if self.transform.forward_shape(self.start.shape) != value.shape:
            raise ValueError(
                f"nuts: the bounds of {constraint} do not fit {name}, of shape {tuple(value.shape)}"
            )
        while isinstance(constraint, constraints.independent):
            constraint = constraint.base_constraint
        sides = ("lower_bound", "upper_bound")
        bounds = [getattr(constraint, side) for side in sides if hasattr(constraint, side)]
        if not all(_is_finite(bound) for bound in bounds):
            raise ValueError(f"nuts: expected finite bounds for {name}, but got {constraint}")
        if not self.start.isfinite().all() or any((value == bound).any() for bound in bounds):
            raise ValueError(
                f"nuts: expected {name} to be finite and off the boundary of {constraint}, "
                f"but got {value}"
            )
        self.is_bounded = len(bounds) == 2 or constraint in (
            constraints.simplex,
            constraints.corr_cholesky,
        )

    def with_log_jacobian(self, free: Tensor) -> tuple[Tensor, Tensor | None]:
        """The value at an unconstrained point, and the term that the map adds to the density."""
        if self.transform is None:
            return free, None
        value, terms = self.transform._call_with_log_jacobian(free)
        return value.to(free.dtype), terms.sum() if terms.ndim else terms

    def constrained(self, draws: Tensor) -> Tensor:
        if self.transform is None:
            return draws
        with steppe.no_grad():
            value: Tensor = self.transform(draws).to(draws.dtype)
        return value


def _is_finite(bound: Tensor | float) -> bool:
    return bool(bound.isfinite().all()) if isinstance(bound, Tensor) else math.isfinite(bound)


def _counted_from_the_right(constraint: Any, ndim: int) -> Any:
    """The same set, for tensors that may have more dimensions in front, as draws do."""
    from steppe.distributions import constraints

    if type(constraint) not in (constraints.cat, constraints.stack):
        return constraint
    dim = constraint.dim - ndim if constraint.dim >= 0 else constraint.dim
    if type(constraint) is constraints.stack:
        return constraints.stack(
            [_counted_from_the_right(c, ndim - 1) for c in constraint.cseq], dim
        )
    parts = [_counted_from_the_right(part, ndim) for part in constraint.cseq]
    return constraints.cat(parts, dim, constraint.lengths)


def _entries(name: str, init: Any, constraints: Any) -> Iterator[tuple[str, Any, Any]]:
    if not isinstance(init, Mapping):
        if isinstance(init, bool) or not isinstance(init, Tensor | numbers.Real):
            raise TypeError(
                f"nuts: expected {name} to be a tensor, a number or a dict of them, "
                f"but got {type(init).__name__}"
            )
        yield name, init, constraints
        return
    if constraints is None:
        constraints = {}
    if not isinstance(constraints, Mapping):
        raise TypeError(
            f"nuts: {name} is a dict, so its constraints must be, but got {constraints}"
        )
    for key in constraints:
        if key not in init:
            raise ValueError(f"nuts: constraints names {key!r}, but {name} has only {list(init)}")
    for key, value in init.items():
        yield from _entries(f"{name}[{key!r}]", value, constraints.get(key))


def parameters_of(init: Any, constraints: Any) -> list[Parameter]:
    """A number takes the widest dtype of the tensors beside it, or else the default."""
    entries = list(_entries("init", init, constraints))
    dtypes = [v.dtype for _, v, _ in entries if isinstance(v, Tensor) and v.is_floating_point()]
    dtype = functools.reduce(steppe.promote_types, dtypes or [steppe.get_default_dtype()])

    def as_tensor(value: Any) -> Tensor:
        if isinstance(value, Tensor):
            return value
        return steppe.tensor(float(value), dtype=dtype, device="cpu")

    return [Parameter(name, as_tensor(value), constraint) for name, value, constraint in entries]


def nested_as(init: Any, values: Iterable[Tensor]) -> Any:
    remaining = iter(values)
    if isinstance(init, Mapping):
        return {key: nested_as(part, remaining) for key, part in init.items()}
    return next(remaining)
