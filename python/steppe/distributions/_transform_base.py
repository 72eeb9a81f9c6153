"""What a transform is, and those that rearrange or combine others."""

import copy
from collections.abc import Iterable, Sequence
from typing import Any

import steppe
from steppe import Size, Tensor
from steppe.distributions import constraints
from steppe.distributions.constraints import Constraint
from steppe.distributions.utils import _sum_rightmost


class Transform:
    """A map from `domain` to `codomain`. A subclass defines `_call` and `_inverse`.

    With `cache_size=1` it remembers its last pair of tensors, so that inverting a result gives back
    the very input, even where rounding lost it.
    """

    bijective = False
    domain: Constraint
    codomain: Constraint
    _cached_x_y: tuple[Any, Any] = (None, None)

    def __init__(self, cache_size: int = 0) -> None:
        self._start_cache(cache_size)
        super().__init__()  # a subclass may be a Module too

    def _start_cache(self, cache_size: int) -> None:
        if cache_size not in (0, 1):
            name = type(self).__name__
            raise ValueError(f"{name}: expected a cache_size of 0 or 1, but got {cache_size}")
        self._cache_size = cache_size

    @property
    def event_dim(self) -> int:
        """The dimensions of one event, which must be as many on both sides."""
        if self.domain.event_dim != self.codomain.event_dim:
            raise ValueError("event_dim: the domain's and the codomain's differ; ask one of them")
        return self.domain.event_dim

    @property
    def inv(self) -> "Transform":
        """The inverse map, which shares this one's cache."""
        return _InverseTransform(self)

    @property
    def sign(self) -> Tensor | int:
        """1 where a map of single numbers rises, and -1 where it falls."""
        raise NotImplementedError(f"{type(self).__name__} does not define sign")

    def with_cache(self, cache_size: int = 1) -> "Transform":
        """The same map with this cache size."""
        if cache_size == self._cache_size:
            return self
        twin = copy.copy(self)
        twin._start_cache(cache_size)
        twin._cached_x_y = (None, None)
        return twin

    def __call__(self, x: Tensor) -> Tensor:
        if not self._cache_size:
            return self._call(x)
        pair = self._cached_x_y
        if pair[0] is not x:
            pair = self._cached_x_y = (x, self._call(x))
        y: Tensor = pair[1]
        return y

    def _inv_call(self, y: Tensor) -> Tensor:
        if not self._cache_size:
            return self._inverse(y)
        pair = self._cached_x_y
        if pair[1] is not y:
            pair = self._cached_x_y = (self._inverse(y), y)
        x: Tensor = pair[0]
        return x

    def _call(self, x: Tensor) -> Tensor:
        raise NotImplementedError(f"{type(self).__name__} does not define _call")

    def _inverse(self, y: Tensor) -> Tensor:
        raise NotImplementedError(f"{type(self).__name__} does not define _inverse")

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        """log |det dy/dx| for each event, where y is the image of x."""
        raise NotImplementedError(f"{type(self).__name__} does not define log_abs_det_jacobian")

    def _call_with_log_jacobian(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The image, and terms whose sum is that of all events' log Jacobians, with shared work."""
        y = self(x)
        return y, self.log_abs_det_jacobian(x, y)

    def forward_shape(self, shape: Sequence[int]) -> Size:
        """The result's shape for an input of this one."""
        return Size(shape)

    def inverse_shape(self, shape: Sequence[int]) -> Size:
        """The input's shape for a result of this one."""
        return Size(shape)

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"


def _same(a: Any, b: Any) -> bool:
    if isinstance(a, Tensor) or isinstance(b, Tensor):
        return a is b or bool((a == b).all())
    return bool(a == b)


class _ComparedByValue(Transform):
    _settings: tuple[str, ...] = ()

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and all(
            _same(getattr(self, name), getattr(other, name)) for name in self._settings
        )

    def __hash__(self) -> int:
        return hash(type(self))


class _InverseTransform(_ComparedByValue):
    _settings = ("_forward",)

    def __init__(self, transform: Transform) -> None:
        self._cache_size = transform._cache_size
        self._forward = transform
        self.bijective = transform.bijective

    @property
    def domain(self) -> Constraint:  # type: ignore[override]
        return self._forward.codomain

    @property
    def codomain(self) -> Constraint:  # type: ignore[override]
        return self._forward.domain

    @property
    def inv(self) -> Transform:
        return self._forward

    @property
    def sign(self) -> Tensor | int:
        return self._forward.sign

    def with_cache(self, cache_size: int = 1) -> Transform:
        return self._forward.with_cache(cache_size).inv

    def __call__(self, x: Tensor) -> Tensor:
        return self._forward._inv_call(x)

    def _inv_call(self, y: Tensor) -> Tensor:
        return self._forward(y)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return -self._forward.log_abs_det_jacobian(y, x)

    def forward_shape(self, shape: Sequence[int]) -> Size:
        return self._forward.inverse_shape(shape)

    def inverse_shape(self, shape: Sequence[int]) -> Size:
        return self._forward.forward_shape(shape)

    def __repr__(self) -> str:
        return f"_InverseTransform({self._forward!r})"


def _widened(constraint: Constraint, extra_dims: int) -> Constraint:
    return constraints.independent(constraint, extra_dims) if extra_dims else constraint


class ComposeTransform(_ComparedByValue):
    """Applies `parts` in order."""

    _settings = ("parts",)

    def __init__(self, parts: Iterable[Transform], cache_size: int = 0) -> None:
        super().__init__(cache_size)
        self.parts = [part.with_cache(cache_size) if cache_size else part for part in parts]
        self.bijective = all(part.bijective for part in self.parts)

    def _event_dims(self) -> list[int]:
        """The fewest event dimensions that suit every part: before each, and after the last."""
        dims = [0]
        for part in self.parts:
            missing = max(part.domain.event_dim - dims[-1], 0)
            dims = [dim + missing for dim in dims]
            dims.append(dims[-1] + part.codomain.event_dim - part.domain.event_dim)
        return dims

    @property
    def domain(self) -> Constraint:  # type: ignore[override]
        first = self.parts[0].domain if self.parts else constraints.real
        return _widened(first, self._event_dims()[0] - first.event_dim)

    @property
    def codomain(self) -> Constraint:  # type: ignore[override]
        last = self.parts[-1].codomain if self.parts else constraints.real
        return _widened(last, self._event_dims()[-1] - last.event_dim)

    @property
    def inv(self) -> Transform:
        return ComposeTransform([part.inv for part in reversed(self.parts)])

    @property
    def sign(self) -> Tensor | int:
        sign: Tensor | int = 1
        for part in self.parts:
            sign = sign * part.sign
        return sign

    def with_cache(self, cache_size: int = 1) -> Transform:
        return ComposeTransform([part.with_cache(cache_size) for part in self.parts], cache_size)

    def __call__(self, x: Tensor) -> Tensor:
        for part in self.parts:
            x = part(x)
        return x

    def _inv_call(self, y: Tensor) -> Tensor:
        for part in reversed(self.parts):
            y = part.inv(y)
        return y

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        total = None
        for place, (part, dims) in enumerate(zip(self.parts, self._event_dims()), 1):
            image = y if place == len(self.parts) else part(x)
            term = _sum_rightmost(part.log_abs_det_jacobian(x, image), dims - part.domain.event_dim)
            total = term if total is None else total + term
            x = image
        return steppe.zeros_like(x) if total is None else total

    def _call_with_log_jacobian(self, x: Tensor) -> tuple[Tensor, Tensor]:
        total = None
        for part in self.parts:
            x, terms = part._call_with_log_jacobian(x)
            terms = terms.sum() if terms.ndim else terms
            total = terms if total is None else total + terms
        return x, x.new_zeros(()) if total is None else total

    def forward_shape(self, shape: Sequence[int]) -> Size:
        for part in self.parts:
            shape = part.forward_shape(shape)
        return Size(shape)

    def inverse_shape(self, shape: Sequence[int]) -> Size:
        return self.inv.forward_shape(shape)

    def __repr__(self) -> str:
        return f"ComposeTransform({self.parts})"


identity_transform = ComposeTransform([])


def _check_rank(name: str, shape: Sequence[int], rank: int) -> None:
    if len(shape) < rank:
        raise ValueError(f"{name}: expected at least {rank} dimensions, but got {tuple(shape)}")


class IndependentTransform(_ComparedByValue):
    """The same map with more dimensions in an event, over which its log Jacobian is summed."""

    _settings = ("base_transform", "reinterpreted_batch_ndims")

    def __init__(
        self, base_transform: Transform, reinterpreted_batch_ndims: int, cache_size: int = 0
    ) -> None:
        super().__init__(cache_size)
        self.base_transform = base_transform
        self.reinterpreted_batch_ndims = reinterpreted_batch_ndims
        self.bijective = base_transform.bijective
        self.domain = constraints.independent(base_transform.domain, reinterpreted_batch_ndims)
        self.codomain = constraints.independent(base_transform.codomain, reinterpreted_batch_ndims)

    @property
    def sign(self) -> Tensor | int:
        return self.base_transform.sign

    def _call(self, x: Tensor) -> Tensor:
        _check_rank("IndependentTransform", x.shape, self.domain.event_dim)
        return self.base_transform(x)

    def _inverse(self, y: Tensor) -> Tensor:
        _check_rank("IndependentTransform", y.shape, self.codomain.event_dim)
        return self.base_transform.inv(y)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        terms = self.base_transform.log_abs_det_jacobian(x, y)
        return _sum_rightmost(terms, self.reinterpreted_batch_ndims)

    def _call_with_log_jacobian(self, x: Tensor) -> tuple[Tensor, Tensor]:
        return self.base_transform._call_with_log_jacobian(x)

    def forward_shape(self, shape: Sequence[int]) -> Size:
        return self.base_transform.forward_shape(shape)

    def inverse_shape(self, shape: Sequence[int]) -> Size:
        return self.base_transform.inverse_shape(shape)

    def __repr__(self) -> str:
        return f"IndependentTransform({self.base_transform}, {self.reinterpreted_batch_ndims})"


def _with_ending(shape: Sequence[int], old: Size, new: Size) -> Size:
    kept = len(shape) - len(old)
    if kept < 0 or tuple(shape[kept:]) != old:
        raise ValueError(
            f"ReshapeTransform: expected a shape that ends in {tuple(old)}, but got {tuple(shape)}"
        )
    return Size((*shape[:kept], *new))


class ReshapeTransform(_ComparedByValue):
    """Reshapes the last dimensions from `in_shape` to `out_shape`."""

    bijective = True
    _settings = ("in_shape", "out_shape")

    def __init__(
        self, in_shape: Sequence[int], out_shape: Sequence[int], cache_size: int = 0
    ) -> None:
        super().__init__(cache_size)
        self.in_shape, self.out_shape = Size(in_shape), Size(out_shape)
        if self.in_shape.numel() != self.out_shape.numel():
            raise ValueError(f"ReshapeTransform: {in_shape} and {out_shape} differ in size")
        self.domain = constraints.independent(constraints.real, len(in_shape))
        self.codomain = constraints.independent(constraints.real, len(out_shape))

    def _call(self, x: Tensor) -> Tensor:
        return x.reshape(self.forward_shape(x.shape))

    def _inverse(self, y: Tensor) -> Tensor:
        return y.reshape(self.inverse_shape(y.shape))

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return x.new_zeros(x.shape[: x.ndim - len(self.in_shape)])

    def forward_shape(self, shape: Sequence[int]) -> Size:
        return _with_ending(shape, self.in_shape, self.out_shape)

    def inverse_shape(self, shape: Sequence[int]) -> Size:
        return _with_ending(shape, self.out_shape, self.in_shape)
