"""Which engines the real cuDNN is given convolutions for, on the H100 of described_gpu.cpp.

Nothing is computed. cuDNN's own notes on each engine say whether it keeps what the docs promise.
"""

import ctypes
import math
import os
import random
from typing import NamedTuple

import pytest

import steppe
from steppe import cuda
from steppe.backends import cudnn

LIBRARY = os.environ.get("STEPPE_CUDA_LIBRARY", "")
pytestmark = pytest.mark.skipif(
    not LIBRARY.endswith("libsteppe_cuda_described.so"), reason="needs the described GPU"
)

TENSOR_CORE, DOWN_CONVERTS, REDUCED_PRECISION, NONDETERMINISTIC = (1 << i for i in (0, 1, 2, 4))
PASSES = ("forward", "input", "weight")
FLOATS = (steppe.float16, steppe.bfloat16, steppe.float32, steppe.float64)


class Problem(NamedTuple):
    input: tuple
    weight: tuple
    stride: int = 1
    padding: int = 0
    dilation: int = 1


class Engine(NamedTuple):
    notes: int
    workspace: int


RESNET = [
    Problem((16, 3, 224, 224), (64, 3, 7, 7), 2, 3),
    Problem((16, 64, 56, 56), (64, 64, 3, 3), 1, 1),
    Problem((16, 64, 56, 56), (256, 64, 1, 1)),
    Problem((16, 128, 56, 56), (128, 128, 3, 3), 2, 1),
    Problem((16, 256, 14, 14), (256, 256, 3, 3), 1, 1),
    Problem((16, 512, 7, 7), (512, 512, 3, 3), 1, 1),
]


def empty(shape, dtype, channels_last):
    if not channels_last:
        return steppe.empty(shape, dtype=dtype, device="cuda")
    return empty((shape[0], *shape[2:], shape[1]), dtype, False).movedim(-1, 1)


def engine_of(work):
    """The engine of the last convolution in `work`, or None if cuDNN was given none."""
    report = (ctypes.c_int64 * 3).in_dll(ctypes.CDLL(LIBRARY), "last_execution")
    before = report[0]
    work()
    return Engine(*report[1:]) if report[0] > before else None


def prepared(problem, which="forward", dtype=steppe.float32, channels_last=False):
    """A function that runs one pass."""
    x, w = (empty(shape, dtype, channels_last) for shape in problem[:2])
    convolve = getattr(steppe, f"conv{x.dim() - 2}d")
    groups = x.shape[1] // w.shape[1]
    if which == "forward":
        return lambda: convolve(x, w, None, *problem[2:], groups)
    leaf = (x if which == "input" else w).requires_grad_()
    y = convolve(x, w, None, *problem[2:], groups)
    seed = steppe.empty_like(y)
    return lambda: steppe.autograd.grad(y, leaf, seed, retain_graph=True)


def engine(*args, **kwargs):
    return engine_of(prepared(*args, **kwargs))


def random_problem(rng):
    dims, groups, size = rng.choice([1, 2, 2, 2, 3]), rng.choice([1, 1, 2]), rng.choice([1, 3, 5])
    inputs, outputs = rng.choice([2, 3, 8, 32]), rng.choice([2, 5, 16, 64])
    stride, dilation = rng.choice([1, 1, 2]), rng.choice([1, 1, 1, 2])
    sides = [rng.randint(9, [500, 40, 12][dims - 1]) for _ in range(dims)]
    x = (rng.choice([1, 4, 16]), inputs * groups, *sides)
    return Problem(x, (outputs * groups, inputs, *[size] * dims), stride, size // 2, dilation)


@pytest.fixture(autouse=True)
def _default_flags():
    yield
    cuda.allow_tf32(False)
    cudnn.deterministic = False
    steppe.use_deterministic_algorithms(False)


def assert_keeps_precision(chosen, dtype, problem):
    forbidden = DOWN_CONVERTS | REDUCED_PRECISION | (TENSOR_CORE if dtype == steppe.float32 else 0)
    assert chosen is not None and not chosen.notes & forbidden, (problem, chosen)


@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("which", PASSES)
def test_an_engine_keeps_the_precision_of_the_dtype(which, dtype, channels_last):
    rng = random.Random(f"{which} {dtype} {channels_last}")
    for problem in RESNET + [random_problem(rng) for _ in range(30)]:
        assert_keeps_precision(engine(problem, which, dtype, channels_last), dtype, problem)


@pytest.mark.parametrize("dtype", [steppe.float16, steppe.bfloat16], ids=str)
@pytest.mark.parametrize("which", PASSES)
def test_half_precision_still_gets_the_tensor_cores(which, dtype):
    assert all(engine(problem, which, dtype, True).notes & TENSOR_CORE for problem in RESNET[1:])


@pytest.mark.parametrize(
    "allow",
    [
        cuda.allow_tf32,
        lambda on: setattr(cudnn, "allow_tf32", on),
        lambda on: setattr(cudnn.conv, "fp32_precision", "tf32" if on else "ieee"),
    ],
)
def test_float32_gets_the_tensor_cores_only_while_tf32_is_allowed(allow):
    for allowed in (False, True, False):
        allow(allowed)
        assert bool(engine(RESNET[1], channels_last=True).notes & TENSOR_CORE) == allowed


def test_tf32_for_products_is_not_for_convolutions():
    steppe.backends.cuda.matmul.allow_tf32 = True
    assert not engine(RESNET[1], channels_last=True).notes & TENSOR_CORE


@pytest.mark.parametrize(
    "require",
    [
        lambda on: setattr(cudnn, "deterministic", on),
        steppe.use_deterministic_algorithms,
        lambda on: steppe.use_deterministic_algorithms(on, warn_only=True),
    ],
)
def test_an_engine_is_deterministic_while_that_is_asked_for(require):
    def unsteady():
        chosen = [engine(problem, which) for problem in RESNET for which in PASSES]
        return sum(bool(each.notes & NONDETERMINISTIC) for each in chosen)

    before = unsteady()
    require(True)
    assert unsteady() == 0 < before
    require(False)
    assert unsteady() == before


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_any_problem_has_a_deterministic_engine_or_none(dtype):
    cudnn.deterministic, rng = True, random.Random(str(dtype))
    for _ in range(30):
        problem = random_problem(rng)
        for which in PASSES:
            # Without one, steppe's own kernel runs.
            if chosen := engine(problem, which, dtype, rng.random() < 0.5):
                assert not chosen.notes & NONDETERMINISTIC, problem
                assert_keeps_precision(chosen, dtype, problem)


def test_a_graph_follows_the_flag_for_determinism():
    problem = next(each for each in RESNET if engine(each, "weight").notes & NONDETERMINISTIC)
    x, w = (empty(shape, steppe.float32, False) for shape in problem[:2])
    seed = prepared(problem)()

    @steppe.compile
    def gradient(w):
        return steppe.autograd.grad(steppe.conv2d(x, w, None, *problem[2:]), w, seed)[0].flip(0)

    for _ in range(4):
        gradient(w.requires_grad_())
    assert engine_of(lambda: gradient(w)) is None, gradient.explain()
    cudnn.deterministic = True
    assert not engine_of(lambda: gradient(w)).notes & NONDETERMINISTIC


def all_memory_but(spared):
    """Tensors that leave about this many bytes free."""
    hole, taken, size = steppe.empty(spared, dtype=steppe.uint8, device="cuda"), [], 1 << 30
    while size > 1 << 19:
        try:
            taken.append(steppe.empty(size, dtype=steppe.uint8, device="cuda"))
        except cuda.OutOfMemoryError:
            size //= 2
    del hole
    return taken


@pytest.mark.parametrize("which", PASSES)
def test_a_leaner_engine_is_taken_when_the_workspace_does_not_fit(which):
    # No other test has this problem, since the leaner plan is kept.
    problem = Problem((48, 64, 56, 56), (64, 64, 3, 3), 1, 1)
    run = prepared(problem, which, steppe.float16)
    best = engine_of(run)
    result_bytes = 2 * math.prod(problem.weight if which == "weight" else problem.input)
    ballast = all_memory_but(result_bytes + best.workspace // 2)
    lean = engine_of(run)
    del ballast
    assert_keeps_precision(lean, steppe.float16, problem)
    assert lean.workspace < best.workspace
