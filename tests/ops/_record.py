"""What a record in the table of ops is made of. Nothing here depends on a tensor library."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

WIDE_FLOATS = ("float32", "float64")
FLOATS = (*WIDE_FLOATS, "float16", "bfloat16")
INTEGERS = ("int64", "int32", "int16", "int8", "uint8")
NUMBERS = FLOATS + INTEGERS
ALL = (*NUMBERS, "bool")

# As arguments of a sample, these become the dtype and the device under test.
DTYPE = "<dtype>"
DEVICE = "<device>"

CHECKS = {"strides", "gradients", "finite_differences", "second_derivatives", "degenerate"}
LAYOUTS = ("transposed", "sliced", "padded", "expanded", "channels_last")

Shape = tuple[int, ...]


@dataclass(frozen=True, repr=False)
class Input:
    """Describes a tensor argument. `draw(generator, shape, integral)` makes its values."""

    shape: Shape
    draw: Callable[[np.random.Generator, Shape, bool], np.ndarray]
    dtype: str | None = None  # None follows the dtype under test
    grad: bool = True  # False where the op has no gradient for it

    def __repr__(self) -> str:
        return f"{self.dtype or 'tensor'}{list(self.shape)}"


def normal(*shape: int, **options: Any) -> Input:
    """Standard normal values, or small whole numbers of both signs for an integer dtype."""

    def draw(rng, shape, integral):
        return rng.integers(-9, 10, shape) if integral else rng.standard_normal(shape)

    return Input(shape, draw, **options)


def uniform(*shape: int, low: float, high: float, **options: Any) -> Input:
    """Values from `low` to `high`."""

    def draw(rng, shape, integral):
        drawn = rng.uniform(low, high, shape)
        return np.ceil(drawn) if integral else drawn

    return Input(shape, draw, **options)


def positive(*shape: int, **options: Any) -> Input:
    """Values well above zero."""
    return uniform(*shape, low=0.5, high=3.0, **options)


def indices(*shape: int, high: int, low: int = 0, dtype: str = "int64") -> Input:
    """Whole numbers from `low` up to but excluding `high`."""
    return Input(shape, lambda rng, shape, _: rng.integers(low, high, shape), dtype)


def mask(*shape: int) -> Input:
    """Booleans."""
    return Input(shape, lambda rng, shape, _: rng.random(shape) < 0.5, "bool")


def values(data: Any, **options: Any) -> Input:
    """The given values. Finite differences leave such a sample out: it may sit on a kink."""
    return Literal(np.shape(data), lambda _, shape, __: np.resize(data, shape), **options)


class Literal(Input):
    """An input made by `values`."""


@dataclass(frozen=True)
class Sample:
    """The arguments of one call. Inputs may stand inside lists and tuples."""

    args: tuple[Any, ...]
    kwargs: dict[str, Any] = field(default_factory=dict)


def sample(*args: Any, **kwargs: Any) -> Sample:
    """A sample with keywords. Without any, a tuple or a lone argument will do."""
    return Sample(args, kwargs)


def _as_sample(item: Any) -> Sample:
    if isinstance(item, Sample):
        return item
    return Sample(item if isinstance(item, tuple) else (item,))


@dataclass
class Op:
    """One op, and what to try it on.

    Where PyTorch refuses a sample in some dtype or layout, steppe must refuse it too.
    """

    name: str
    # call(library, *args, **kwargs) gives a tensor, a plain value or a sequence of them.
    call: Callable[..., Any]
    # Empty and 0-d variants are derived from the first sample.
    samples: Sequence[Any]
    # Every sample must be valid in the first dtype, which the error inputs take too.
    dtypes: Sequence[str] = FLOATS
    # These must raise what PyTorch raises, and leave the operands as they were.
    errors: Sequence[Any] = ()
    # Scales the roundings that support/oracle.py allows the arithmetic. 0 asks for exact outputs.
    tolerance: float = 1.0
    # Whether the call writes to its first tensor.
    inplace: bool = False
    # Names from CHECKS and LAYOUTS that do not apply. Give the reason in a comment.
    skip: Collection[str] = ()
    # Stands for `call` as the exact result, where PyTorch loses digits even in float64.
    definition: Callable[..., Any] | None = None

    def __post_init__(self) -> None:
        self.samples = [_as_sample(item) for item in self.samples]
        self.errors = [_as_sample(item) for item in self.errors]
        if unknown := set(self.skip) - CHECKS - set(LAYOUTS):
            raise ValueError(f"{self.name}: cannot skip {unknown}")


def function(name: str) -> Callable[..., Any]:
    """Calls `library.name`."""
    return lambda t, *args, **kwargs: getattr(t, name)(*args, **kwargs)


def functional(name: str) -> Callable[..., Any]:
    """Calls `library.nn.functional.name`."""
    return lambda t, *args, **kwargs: getattr(t.nn.functional, name)(*args, **kwargs)


def method(name: str) -> Callable[..., Any]:
    """Calls the first argument's method."""
    return lambda _, x, *args, **kwargs: getattr(x, name)(*args, **kwargs)
