"""The paths that kernels take only for large, long or crowded operands, against PyTorch."""

import itertools

import numpy as np
import pytest
import torch

import steppe
from ops import all_ops
from ops._record import LAYOUTS, indices, normal, sample, uniform
from support.harness import Case, Trial, noting
from support.oracle import Expected

pytestmark = pytest.mark.usefixtures("simd_target")
OPS = {op.name: op for op in all_ops()}

CASES = [
    ("flip", sample(normal(37, 9, 131), (0, 2))),
    ("flip", sample(normal(3, 2, 5, 4, 67), (0, 1, 2, 3, 4))),
    ("tril", sample(normal(2, 150, 170), 3)),
    ("triu", sample(normal(170, 150), -40)),
    *(
        (f"pad_{mode}", sample(normal(2, 3, 50, 130), (3, 9, 4, 0)))
        for mode in ("reflect", "replicate", "circular")
    ),
    ("stack", sample([normal(700, 3)] * 5, 2)),
    ("cat", sample([normal(700, 2)] * 5, 1)),
    ("gather", sample(normal(70, 300), 0, indices(90, 300, high=70))),
    ("scatter_add", sample(normal(70, 300), 1, indices(70, 400, high=300), normal(70, 400))),
    ("index_select", sample(normal(40, 30, 50), 1, indices(70, high=30))),
    ("cumsum", sample(normal(2, 5000, 3), 1)),
    ("cummax", sample(normal(3, 5000), 1)),
    ("cummax", sample(normal(300, 70), 0)),
    ("softmax", sample(normal(2, 9001, 3), 1)),
    ("log_softmax", sample(normal(2, 1500, 40), 1)),
    ("layer_norm", sample(normal(3, 9001), (9001,), normal(9001), normal(9001))),
    ("adaptive_max_pool2d", sample(normal(3, 5, 13, 17), 1)),
    ("max_pool2d", sample(normal(19, 3, 9, 11), 3, 2, 1)),
    ("conv2d", sample(normal(17, 3, 9, 11), normal(4, 3, 3, 3))),
    ("bmm", sample(normal(70, 5, 19), normal(70, 19, 21))),
    ("nansum", sample(normal(300, 7, 5), 1)),
]


def assert_agrees(case):
    with noting(case):
        Expected(case, torch).check(Trial(case, steppe).outcome())


@pytest.mark.parametrize("dtype", ["uint8", "float16", "float32", "float64"])
def test_short_rows_that_are_broadcast_or_have_gaps(dtype):
    values = (np.arange(9000) * 7 % 101).astype(dtype)
    for width, rows, outer in itertools.product([2, 3, 5, 8], [2, 7, 50, 401], [1, 2, 19]):
        if outer * rows * (width + 3) > len(values):
            continue
        shape = (outer, rows, width)
        steps = [
            (width, 0, 1),
            (rows, 1, 0),
            (1, 0, 0),
            (0, 1, 2),
            (rows * (width + 1), width + 1, 1),
        ]
        for strides in steps:
            # The view ends where its memory does.
            memory = values[: sum((n - 1) * s for n, s in zip(shape, strides, strict=True)) + 1]
            want = np.lib.stride_tricks.as_strided(
                memory, shape, np.array(strides) * memory.itemsize
            )
            x = steppe.tensor(memory).as_strided(shape, strides)
            with noting(shape, strides):
                np.testing.assert_array_equal(x.contiguous().numpy(), want)
                np.testing.assert_array_equal((x.new_ones(shape) + x).numpy(), want + 1)
                np.testing.assert_array_equal(x.amax((1, 2)).numpy(), want.max((1, 2)))


@pytest.mark.parametrize(("name", "arguments"), CASES, ids=[name for name, _ in CASES])
def test_every_layout(name, arguments):
    op = OPS[name]
    for layout, dtype in itertools.product(["contiguous", *LAYOUTS], ["float32", "float64"]):
        if layout not in op.skip:
            assert_agrees(Case(op, arguments, dtype, layout).with_gradients())
    if "bfloat16" in op.dtypes:
        assert_agrees(Case(op, arguments, "bfloat16"))


@pytest.mark.parametrize("name", ["sum", "amax", "argmax", "var", "prod"])
def test_short_axes(name):
    for length, count in itertools.product([2, 3, 4, 5, 8, 9, 17], [15, 33, 3001]):
        for shape, dim in [((count, length), 1), ((length, count), 0), ((count, length, 3), 1)]:
            arguments = sample(uniform(*shape, low=0.5, high=1.5), dim)
            for layout, dtype in itertools.product(
                ["contiguous", "sliced", "padded", "expanded"], ["float32", "float64"]
            ):
                assert_agrees(Case(OPS[name], arguments, dtype, layout))


@pytest.mark.parametrize("dim", [0, 1])
def test_a_long_product_keeps_its_digits(dim):
    factors = np.exp(np.random.default_rng(0).normal(0, 1e-3, (200_000, 5))).astype(np.float32)
    factors = np.ascontiguousarray(factors.T) if dim else factors
    got = steppe.from_numpy(factors).prod(dim).numpy()
    np.testing.assert_allclose(got, factors.astype(np.float64).prod(dim), rtol=1e-6)


@pytest.mark.parametrize("dtype", [np.uint8, np.int16, np.int64])
@pytest.mark.parametrize("spread", [1, 7, 250])
def test_sorting_few_distinct_numbers(dtype, spread):
    values = (np.random.default_rng(0).integers(0, spread + 1, (3, 900)) - 3).astype(dtype)
    for descending in (False, True):
        got, want = (
            t.from_numpy(values).sort(dim=1, descending=descending, stable=True)
            for t in (steppe, torch)
        )
        assert [part.tolist() for part in got] == [part.tolist() for part in want]


def test_operands_that_outgrow_the_cache():
    values = np.random.default_rng(0).random(9_000_003, np.float32)
    x = steppe.from_numpy(values)
    assert np.array_equal((x * 2).numpy(), values * 2)
    assert np.array_equal((x[1:] + x[:-1]).numpy(), values[1:] + values[:-1])
    target = steppe.zeros(len(values) + 4)
    target[3:-1] = x
    assert np.array_equal(target.numpy(), np.pad(values, (3, 1)))
    square = x[:4_000_000].view(2000, 2000)
    assert np.array_equal((square + square.t()).numpy(), square.numpy() + square.numpy().T)
    for wide in (x[: 1104 * 2001].view(1104, 2001), square.double()):
        assert np.array_equal(wide.t().contiguous().numpy(), wide.numpy().T)


@pytest.mark.parametrize("name", ["fmax", "fmin", "maximum", "minimum"])
def test_ties_share_a_gradient_as_in_pytorch(name):
    def gradients(library):
        a = library.tensor([1.0, 2.0, np.nan, 0.0, np.nan], requires_grad=True)
        b = library.tensor([1.0, 3.0, 1.0, np.nan, np.nan], requires_grad=True)
        return [
            g.tolist() for g in library.autograd.grad(getattr(library, name)(a, b).sum(), (a, b))
        ]

    assert gradients(steppe) == gradients(torch)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
@pytest.mark.parametrize("name", ["hardshrink", "softshrink"])
def test_a_bound_is_rounded_as_the_input_is(name, dtype):
    def outcome(library, bound):
        data = [bound, -bound, 1.04 * bound, -0.96 * bound]
        x = library.tensor(data, dtype=getattr(library, dtype), requires_grad=True)
        y = getattr(library.nn.functional, name)(x, bound)
        return y.tolist(), library.autograd.grad(y.sum(), x)[0].tolist()

    for bound in (0.1, 0.3, 0.7):
        assert outcome(steppe, bound) == outcome(torch, bound)


@pytest.mark.parametrize("mode", ["nearest", "nearest-exact", "bilinear", "bicubic"])
def test_factors_that_keep_every_size(mode):
    values, weights = np.random.default_rng(0).standard_normal((2, 2, 3, 11, 13))
    x = steppe.from_numpy(values).requires_grad_()
    got, want = (
        t.nn.functional.interpolate(each, scale_factor=1.05, mode=mode)
        for t, each in [(steppe, x), (torch, torch.from_numpy(values))]
    )
    np.testing.assert_allclose(got.detach().numpy(), want.numpy(), atol=1e-12)
    # PyTorch's bicubic gradient is a copy here, which is not the transpose of its forward pass.
    (grad,) = steppe.autograd.grad(got, x, steppe.from_numpy(weights))
    assert (grad.numpy() * values).sum() == pytest.approx((want.numpy() * weights).sum())


@pytest.mark.parametrize(
    ("name", "shape"),
    [
        *itertools.product(["batch_norm", "layer_norm"], [(0, 2, 3), (4, 2, 0)]),
        ("group_norm", (0, 2, 3)),  # it refuses empty groups
    ],
)
def test_an_empty_batch_has_second_derivatives_of_zero(name, shape):
    x = steppe.ones(shape, requires_grad=True)
    weight = steppe.ones(shape[2] if name == "layer_norm" else 2, requires_grad=True)
    arguments = {
        "batch_norm": (None, None, weight, None, True),
        "group_norm": (1, weight),
        "layer_norm": (shape[2:], weight),
    }
    y = getattr(steppe.nn.functional, name)(x, *arguments[name])
    (slope,) = steppe.autograd.grad(y.square().sum(), x, create_graph=True)
    assert not steppe.autograd.grad(slope.sum(), weight)[0].any()
