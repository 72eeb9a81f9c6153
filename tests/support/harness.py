"""Runs a sample from the table of ops on a library. oracle.py judges the outcome."""

import contextlib
import functools
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

import steppe
from ops import DEVICE, DTYPE, FLOATS, Input, Op, Sample

SIMD_TARGETS = list(steppe._C._simd_targets())
NARROW_FLOATS = ("float16", "bfloat16")
# The error allowed, as a share of the largest expected value (or of 1, if that is more).
TOLERANCES = {"float64": 1e-13, "float32": 3e-6, "float16": 2e-3, "bfloat16": 1.6e-2}


@contextlib.contextmanager
def simd(target):
    """Runs CPU kernels on one SIMD target."""
    before = steppe._C._simd_target()
    steppe._C._set_simd_target(target)
    try:
        yield
    finally:
        steppe._C._set_simd_target(before)


@contextlib.contextmanager
def noting(*context):
    """Says which case an exception came from."""
    try:
        yield
    except Exception as error:
        error.add_note("in " + ", ".join(map(str, context)))
        raise


def dtype_name(tensor):
    return str(tensor.dtype).rpartition(".")[2]


def to_numpy(tensor):
    tensor = tensor.detach().cpu()
    return (tensor.float() if dtype_name(tensor) in NARROW_FLOATS else tensor).numpy().copy()


def map_leaves(function, item):
    if isinstance(item, Sample):
        return Sample(map_leaves(function, item.args), map_leaves(function, item.kwargs))
    if isinstance(item, dict):
        return {key: map_leaves(function, value) for key, value in item.items()}
    if isinstance(item, list | tuple):
        mapped = [map_leaves(function, value) for value in item]
        return mapped if isinstance(item, list) else tuple(mapped)
    return function(item)


def leaves(item):
    found = []
    map_leaves(found.append, item)
    return found


def inputs_of(sample):
    return [leaf for leaf in leaves(sample) if isinstance(leaf, Input)]


def lay_out(array, layout):
    """Gives a contiguous array, and the view that presents it with `array`'s shape."""
    rank, shape = array.ndim, array.shape
    if layout == "contiguous" or rank == 0 or array.size == 0:
        return array, lambda base: base
    if layout == "expanded":
        return array[:1], lambda base: base.expand(shape)
    if layout in ("sliced", "padded"):
        step = 2 if layout == "sliced" else 1
        window = (..., slice(1, 1 + step * shape[-1], step))
        # A kernel that reads the gaps spoils its result.
        gap = np.nan if array.dtype.kind == "f" else 77
        wider = np.full((*shape[:-1], step * shape[-1] + 3), gap, array.dtype)
        wider[window] = array
        return wider, lambda base: base[window]
    if layout == "transposed":
        order = list(reversed(range(rank)))
    else:
        order = [0, *range(2, rank), 1][:rank]
    return array.transpose(order), lambda base: base.permute(np.argsort(order).tolist())


@dataclass(frozen=True)
class Result:
    """A tensor's state, in terms that the libraries share."""

    values: np.ndarray
    dtype: str
    strides: tuple[int, ...]
    requires_grad: bool

    @staticmethod
    def of(tensor):
        # The stride of an axis with one element, or of an empty tensor, means nothing.
        pairs = zip(tensor.shape, tensor.stride())
        strides = tuple(stride if size > 1 and tensor.numel() else 0 for size, stride in pairs)
        return Result(to_numpy(tensor), dtype_name(tensor), strides, tensor.requires_grad)


@dataclass(frozen=True)
class Case:
    """A sample in one dtype and layout."""

    op: Op
    sample: Sample
    dtype: str
    layout: str = "contiguous"
    laid_out: int | None = None  # the one input that has the layout, if not all
    wanted: tuple[int, ...] = ()  # the inputs that need a gradient
    seed: int = 0  # picks the values

    def __str__(self):
        which = "" if self.laid_out is None else f" input {self.laid_out}"
        return (
            f"{self.op.name}{self.sample.args} {self.sample.kwargs or ''} {self.dtype} "
            f"{self.layout}{which}, gradients for {self.wanted}"
        )

    def differentiable(self):
        specs = enumerate(inputs_of(self.sample))
        return tuple(i for i, spec in specs if spec.grad and (spec.dtype or self.dtype) in FLOATS)

    def with_gradients(self):
        return replace(self, wanted=self.differentiable())


@dataclass(frozen=True)
class Nudge:
    """Moves each element up or down at random, by a share `size` of itself."""

    size: float
    seed: int

    def factors(self, operand, shape):
        return 1 + self.size * _signs(self.seed, operand, shape)


@functools.lru_cache(512)
def _signs(seed, operand, shape):
    return np.random.default_rng([seed, operand]).integers(0, 2, shape, np.int8) * 2 - 1


@functools.lru_cache(64)
def _drawn(draw, seed, shape, dtype, layout):
    array = np.asarray(draw(np.random.default_rng([seed, *shape]), shape, dtype not in FLOATS))
    if dtype == "bool":
        array = array > 0
    return lay_out(array.astype("float32" if dtype in NARROW_FLOATS else dtype), layout)


def _times(factors, grad):
    return None if grad is None else grad * factors


def _eighths(rng, shape, _):
    """Exact in every floating dtype."""
    return rng.integers(-12, 13, shape) / 8


class Trial:
    """A case's tensors in one library.

    `widen` holds the floats' values in float64. Two nudges move the differentiable inputs and the
    outputs' gradients: `neighbour` before they are rounded to their dtype, `probe` once widened.
    """

    def __init__(self, case, library, device="cpu", widen=False, neighbour=None, probe=None):
        self.case, self.library, self.device = case, library, device
        self.widen, self.neighbour, self.probe = widen, neighbour, probe
        self.bases, self.views = [], []
        for i, spec in enumerate(inputs_of(case.sample)):
            layout = case.layout if case.laid_out in (None, i) else "contiguous"
            nudges = (neighbour, probe) if spec.grad else (None, None)
            dtype = spec.dtype or case.dtype
            base, view = self._make(spec.draw, i, spec.shape, dtype, layout, *nudges)
            self.bases.append(base.requires_grad_() if i in case.wanted else base)
            self.views.append(view)

    def _make(self, draw, seed, shape, dtype, layout, neighbour, probe):
        array, view = _drawn(draw, seed + 1000 * self.case.seed, shape, dtype, layout)
        array = np.array(array, order="C")
        if neighbour and dtype in FLOATS:
            array *= neighbour.factors(seed, array.shape)
        base = self.library.from_numpy(array)
        if dtype in NARROW_FLOATS:
            base = base.to(getattr(self.library, dtype))
        if self.widen and dtype in FLOATS:
            base = base.double()
            if probe:
                base *= self._probe_factors(seed, array.shape)
        return base.to(self.device), view

    def call(self, bases=None) -> list[Any]:
        """Runs the op, and gives its outputs as a flat list."""
        bases = list(self.bases if bases is None else bases)
        if self.case.op.inplace and bases[0].requires_grad:
            bases[0] = bases[0].clone()
        self.operands = [view(base) for view, base in zip(self.views, bases)]
        if self.probe and self.case.layout == "expanded":
            self._probe_copies()
        operands = iter(self.operands)

        def fill(leaf):
            if leaf is DTYPE:
                is_widened = self.widen and self.case.dtype in FLOATS
                return getattr(self.library, "float64" if is_widened else self.case.dtype)
            if leaf is DEVICE:
                return self.device
            return next(operands) if isinstance(leaf, Input) else leaf

        filled = map_leaves(fill, self.case.sample)
        return leaves(self.case.op.call(self.library, *filled.args, **filled.kwargs))

    def _probe_copies(self):
        """An expanded input's gradient is a sum over its copies, and may cancel."""
        for i, operand in enumerate(self.operands):
            if operand.requires_grad:
                factors = self._probe_factors(200 + i, operand.shape)
                operand.register_hook(functools.partial(_times, factors))

    def _probe_factors(self, operand, shape):
        return self.library.from_numpy(np.asarray(self.probe.factors(operand, tuple(shape))))

    def is_tensor(self, value):
        return isinstance(value, self.library.Tensor)

    def outcome(self):
        """The outputs, the inputs' memory after the call, and the gradients, by name."""
        outputs = self.call()
        if self.case.op.name != "cpu":
            self._check_device("an output", outputs)
        found = {
            f"output {i}": Result.of(output) if self.is_tensor(output) else output
            for i, output in enumerate(outputs)
        }
        found |= {f"input {i}": Result.of(base) for i, base in enumerate(self.bases)}
        if self.operands:
            found["outputs that are input 0"] = [out is self.operands[0] for out in outputs]
        ends = [output for output in outputs if self.is_tensor(output) and output.requires_grad]
        if ends and self.case.wanted:
            wanted = [self.bases[i] for i in self.case.wanted]
            seeds = [self._seed(i, end) for i, end in enumerate(ends)]
            grads = self.library.autograd.grad(ends, wanted, seeds, allow_unused=True)
            self._check_device("a gradient", grads)
            for i, grad in zip(self.case.wanted, grads):
                found[f"gradient {i}"] = None if grad is None else Result.of(grad)
        return found

    def _check_device(self, what, values):
        for tensor in filter(self.is_tensor, values):
            assert str(tensor.device).startswith(self.device), f"{what} is on {tensor.device}"

    def _seed(self, i, output):
        shape, dtype, layout = tuple(output.shape), dtype_name(output), self.case.layout
        base, view = self._make(_eighths, 100 + i, shape, dtype, layout, None, self.probe)
        if self.neighbour:  # by sixteenths, which keeps them exact
            rng = np.random.default_rng(self.neighbour.seed)
            base *= self.library.from_numpy(np.asarray(rng.integers(9, 17, base.shape) / 16))
        return view(base)


def assert_close(got, want, tolerance, what=""):
    """Compares arrays. NaN and infinities must be in the same places."""
    assert got.shape == want.shape, f"{what} has shape {got.shape}, not {want.shape}"
    if np.array_equal(got, want):
        return
    if want.dtype.kind != "f":
        np.testing.assert_array_equal(got, want, err_msg=what)
    allowed = tolerance * float(np.abs(want[np.isfinite(want)]).max(initial=1))
    with np.errstate(all="ignore"):
        close = (np.abs(got - want) <= allowed) | (got == want) | np.isnan(got) & np.isnan(want)
    if not close.all():
        np.testing.assert_allclose(got, want, rtol=0, atol=allowed, err_msg=what)
