"""Draws a case, and makes its tensors and its call in a library."""

import math
from dataclasses import dataclass, replace
from random import Random
from types import ModuleType
from typing import Any

import numpy as np

from ops import DTYPE, FLOATS, Input, Op, Sample
from support.harness import NARROW_FLOATS, inputs_of, lay_out, leaves, map_leaves

from .families import FAMILIES

DTYPES = {"float32": 70, "float64": 12, "float16": 5, "bfloat16": 5, "int64": 5, "uint8": 3}
LAYOUTS = {"contiguous": 50, "transposed": 20, "sliced": 8, "padded": 7, "expanded": 5}
VALUES = {"ordinary": 80, "subnormal": 4, "nan": 4, "infinite": 4, "huge": 4, "underflowing": 4}
# These refuse values outside a range, or their results then have no meaning.
BOUNDED = ("density", "random", "linalg", "fft", "binary_cross_entropy", "gaussian_nll_loss")
# Making values takes longer than using them, so long arrays repeat theirs.
MOST_DRAWN = 1_000_003


@dataclass(frozen=True)
class Case:
    family: str
    op: Op
    sample: Sample
    dtype: str = "float32"
    layout: str = "contiguous"  # of the first tensor, or of all
    all_laid_out: bool = False
    values: str = "ordinary"  # in the first floating tensor
    backward: bool = False
    crowded: bool = False  # whether there are more threads than cores

    def __str__(self) -> str:
        arguments = [
            f"{len(item)} x {item[0]}" if isinstance(item, list) else repr(item)
            for item in self.sample.args
            if item is not DTYPE
        ]
        arguments += [f"{key}={value!r}" for key, value in self.sample.kwargs.items()]
        layout = self.layout + " (all)" * self.all_laid_out
        traits = [self.dtype, layout * (self.layout != "contiguous")]
        traits += [self.values * (self.values != "ordinary"), "backward" * self.backward]
        traits.append("crowded" * self.crowded)
        call = f"{self.op.name}({', '.join(arguments)})".replace("tensor[", "[")
        return " ".join([call, *filter(None, traits)])


def _pick(rng: Random, weights: dict[str, int]) -> str:
    return rng.choices(list(weights), list(weights.values()))[0]


def draw(seed: int, number: int) -> tuple[Case, Case]:
    """A case and its twin: the same work in a friendly shape, layout and dtype, on plain values."""
    rng = Random(f"{seed}/{number}")
    family = rng.choices(FAMILIES, [each.weight for each in FAMILIES])[0]
    op = rng.choice(family.ops)
    drawn = family.recipe(rng, op)
    sample, friendly = drawn if isinstance(drawn, tuple) else (drawn, drawn)
    specs = inputs_of(sample)

    dtypes = {name: weight for name, weight in DTYPES.items() if name in op.dtypes}
    dtype = _pick(rng, dtypes or {op.dtypes[0]: 1})
    layouts = dict(LAYOUTS)
    if specs and len(specs[0].shape) > 2:
        layouts["channels_last"] = 50 if family.name in ("conv", "pool", "norm") else 10
    layout = _pick(rng, {name: weight for name, weight in layouts.items() if name not in op.skip})
    has_floats = any((spec.dtype or dtype) in FLOATS for spec in specs)
    is_free = has_floats and family.name not in BOUNDED and op.name not in BOUNDED
    has_gradient = has_floats and "gradients" not in op.skip
    case = Case(
        family.name,
        op,
        sample,
        dtype,
        layout,
        all_laid_out=len(specs) > 1 and rng.random() < 0.3,
        values=_pick(rng, VALUES) if is_free else "ordinary",
        backward=has_gradient and rng.random() < 0.4,
        crowded=rng.random() < 0.03,
    )
    wide = "float32" if dtype in NARROW_FLOATS and "float32" in op.dtypes else dtype
    return case, Case(family.name, op, friendly, wide, backward=case.backward)


def _spoil(array: np.ndarray, values: str, dtype: str) -> np.ndarray:
    limits = np.finfo("float32" if dtype == "bfloat16" else dtype)
    if values in ("nan", "infinite"):
        array.reshape(-1)[::97] = np.nan if values == "nan" else np.inf
        return array
    scales = {
        "subnormal": limits.smallest_normal / 16,
        "underflowing": np.sqrt(limits.smallest_normal) / 16,  # their products are subnormal
        "huge": limits.max ** (1 / 3),
    }
    return array * array.dtype.type(scales[values])


def _draw_values(spec: Input, number: int, dtype: str) -> np.ndarray:
    generator, count = np.random.default_rng(number), math.prod(spec.shape)
    shape = spec.shape if count <= MOST_DRAWN else (MOST_DRAWN,)
    array = np.asarray(spec.draw(generator, shape, dtype not in FLOATS))
    array = array > 0 if dtype == "bool" else array
    return np.resize(array.astype("float32" if dtype in NARROW_FLOATS else dtype), spec.shape)


class Arrays:
    """A case's values, from which each library gets tensors of its own."""

    def __init__(self, case: Case) -> None:
        self.case = case
        self.parts = []
        values = case.values
        for i, spec in enumerate(inputs_of(case.sample)):
            dtype = spec.dtype or case.dtype
            array = _draw_values(spec, i, dtype)
            if values != "ordinary" and dtype in FLOATS:
                array, values = _spoil(array, values, dtype), "ordinary"
            layout = case.layout if i == 0 or case.all_laid_out else "contiguous"
            array, view = lay_out(array, layout)
            self.parts.append((np.array(array, order="C", copy=None), view, dtype, spec.grad))


class Call:
    """A case ready to run in a library. `widen` holds the same values in float64."""

    def __init__(self, arrays: Arrays, library: ModuleType, widen: bool = False) -> None:
        case = arrays.case
        self.tensors, self.variables = [], []
        for array, view, dtype, has_gradient in arrays.parts:
            base = library.from_numpy(array).to(getattr(library, dtype), copy=True)
            self.tensors.append(view(base.double() if widen and dtype in FLOATS else base))
            if case.backward and has_gradient and dtype in FLOATS:
                self.variables.append(self.tensors[-1].requires_grad_())
        tensors = iter(self.tensors)

        def fill(leaf: object) -> object:
            if leaf is DTYPE:
                return getattr(library, case.dtype)
            return next(tensors) if isinstance(leaf, Input) else leaf

        filled = map_leaves(fill, case.sample)
        call, args, kwargs = case.op.call, (library, *filled.args), filled.kwargs
        self.forward = self.run = lambda: call(*args, **kwargs)
        self.results: list[Any] = leaves(self.forward())
        self.gradients: list[Any] = []
        if self.variables and self.results[0].requires_grad:
            self._add_backward(library)

    def _add_backward(self, library: ModuleType) -> None:
        first, forward, variables = self.results[0].detach(), self.forward, self.variables
        eighths = np.resize(np.arange(-6, 7, dtype=np.float32) / 8, tuple(first.shape))
        upstream = library.empty_like(first).copy_(library.from_numpy(eighths))
        grad = library.autograd.grad
        if len(self.results) == 1:
            self.run = lambda: grad(forward(), variables, upstream, allow_unused=True)
        else:
            self.run = lambda: grad(forward()[0], variables, upstream, allow_unused=True)
        self.gradients = list(self.run())


def without_backward(case: Case) -> Case:
    return replace(case, backward=False)
