"""Products and convolutions on each unit that multiplies bfloat16, and on AMX's software model."""

import contextlib
import os
import subprocess
import sys

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import steppe
from steppe.nn import functional as F
from support.harness import SIMD_TARGETS, noting, to_numpy
from support.products import LAYOUTS, on_threads, on_unit, tensor_of, whole_numbers

UNITS = steppe._C._bfloat16_units()
TILE_UNITS = [name for name in UNITS if name.startswith("amx")]
needs_avx512 = pytest.mark.skipif("avx512" not in SIMD_TARGETS, reason="needs AVX-512")


@contextlib.contextmanager
def precision(name):
    steppe.set_float32_matmul_precision(name)
    try:
        yield
    finally:
        steppe.set_float32_matmul_precision("highest")


@pytest.fixture(params=UNITS)
def unit(request):
    with on_unit(request.param):
        yield request.param


@pytest.fixture(params=TILE_UNITS)
def tiles(request):
    with on_unit(request.param):
        yield request.param


@pytest.fixture(params=[False, True], ids=["direct", "watched"])
def _any_cpu(request):
    """Takes the paths for CPUs that are slow on subnormals too."""
    before = steppe._C._set_subnormals_are_slow(request.param)
    yield
    steppe._C._set_subnormals_are_slow(before)


def stored(values, dtype="bfloat16"):
    return to_numpy(tensor_of(np.asarray(values), dtype)).astype("float64")


def normal(shape, seed):
    return np.random.default_rng(seed).standard_normal(shape)


def relative_error(got, want):
    return np.linalg.norm(to_numpy(got) - want) / np.linalg.norm(want)


def check_addmm(rows, depth, columns, layouts, dtype, addend_shape):
    shapes = (addend_shape, (rows, depth), (depth, columns))
    c, a, b = arrays = [whole_numbers(shape, seed) for seed, shape in enumerate(shapes)]
    tensors = [tensor_of(x, dtype, layout) for x, layout in zip(arrays, layouts, strict=True)]
    got = steppe.addmm(*tensors, beta=3, alpha=-2)
    np.testing.assert_array_equal(to_numpy(got), stored(3 * c - 2 * a @ b, dtype))


def test_sums_of_whole_numbers_are_exact(unit):
    sizes = st.one_of(st.integers(32, 70), st.sampled_from([9, 15, 17, 97, 130, 301]))

    @settings(max_examples=60, derandomize=True, deadline=None, database=None)
    @given(sizes, sizes, sizes, st.tuples(*[st.sampled_from(LAYOUTS)] * 3), st.data())
    def check(rows, depth, columns, layouts, data):
        addend = data.draw(st.sampled_from([(), (columns,), (rows, 1), (rows, columns)]))
        dtype = data.draw(st.sampled_from(["bfloat16", "float32"]))
        with precision(data.draw(st.sampled_from(["high", "medium"]))):
            check_addmm(rows, depth, columns, layouts, dtype, addend)

    check()


@pytest.mark.parametrize("shape", [(700, 1101, 330), (40, 2501, 700), (300, 67, 11)], ids=str)
@pytest.mark.parametrize("layout", ["contiguous", "transposed"])
def test_products_of_several_blocks_are_exact(shape, layout, unit):
    check_addmm(*shape, [layout] * 3, "bfloat16", shape[2:])


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("layout", ["contiguous", "transposed"])
def test_a_few_narrow_rows_are_exact(dtype, layout, simd_target):
    shapes = [(1, 77, 35), (1, 9001, 18), (2, 1030, 4500), (3, 300, 101), (7, 531, 700)]
    with on_unit("none"):
        for rows, depth, columns in shapes:
            with noting(rows, depth, columns):
                check_addmm(rows, depth, columns, [layout] * 3, dtype, (columns,))
                check_addmm(columns, depth, rows, [layout] * 3, dtype, (columns, rows))


@pytest.mark.parametrize("rows", [1, 40])
def test_batches_are_exact(rows, unit):
    a, b = whole_numbers((3, 5, rows, 70), 0), whole_numbers((3, 1, 70, 50), 1)
    got = tensor_of(a, "bfloat16") @ tensor_of(b, "bfloat16")
    np.testing.assert_array_equal(to_numpy(got), stored(a @ b))


@pytest.mark.parametrize("shape", [(2, 900, 700), (50, 200, 600), (500, 130, 200)], ids=str)
@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
def test_bits_do_not_depend_on_the_threads(shape, dtype, unit):
    rows, depth, columns = shape
    a, b = normal((rows, depth), 0), normal((depth, columns), 1)
    for scale in (1, 1e-37):
        a[-1] *= scale
        x, y = tensor_of(a, dtype), tensor_of(b, dtype)
        first, *others = on_threads(lambda: to_numpy(x @ y))  # noqa: B023
        for other in others:
            np.testing.assert_array_equal(other, first)


# The exponents of the first operand's last row, and of the second operand.
TINY = [(-131, 100), (-131, 0), (-66, -66), (-110, 0), (-100, -30), (20, -131)]


@pytest.mark.parametrize(("first", "second"), TINY)
@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
@pytest.mark.parametrize("layout", ["contiguous", "transposed"])
@pytest.mark.usefixtures("_any_cpu")
def test_a_flush_never_shows(first, second, dtype, layout, unit):
    a, b = whole_numbers((130, 129), 0), whole_numbers((129, 131), 1) * 2.0**second
    a[-1] *= 2.0**first
    got = tensor_of(a, dtype, layout) @ tensor_of(b, dtype, layout)
    np.testing.assert_array_equal(to_numpy(got), stored(a @ b, dtype))


def test_a_subnormal_addend_is_kept(unit):
    zeros, addend = steppe.zeros(40, 40).bfloat16(), whole_numbers((40, 40), 0) * 2.0**-130
    got = steppe.addmm(tensor_of(addend, "bfloat16"), zeros, zeros)
    np.testing.assert_array_equal(to_numpy(got), addend)


@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
@pytest.mark.parametrize("special", [np.inf, -np.inf, np.nan, 3.4e38])
def test_values_at_the_top_of_the_range_stay_in_their_rows(special, dtype, unit):
    a, b = whole_numbers((130, 129), 0), np.sign(whole_numbers((129, 131), 1))
    a[7, 0] = special
    a = stored(a, dtype)
    with np.errstate(invalid="ignore"):
        want = stored(np.einsum("ik,kj->ij", a, b), dtype)
    for name in ("highest", "medium"):
        with precision(name):
            np.testing.assert_array_equal(to_numpy(tensor_of(a, dtype) @ tensor_of(b, dtype)), want)


@needs_avx512
@pytest.mark.parametrize("layout", ["contiguous", "transposed"])
def test_each_precision_keeps_its_bits(layout, tiles):
    a, b = (stored(normal(shape, shape[0]), "float32") for shape in [(150, 700), (700, 170)])
    x, y = tensor_of(a, "float32", layout), tensor_of(b, "float32", layout)
    with on_unit("none"):
        plain = x @ y
    assert not steppe.equal(x @ y, plain)
    assert relative_error(x @ y, a @ b) < 1.5 * relative_error(plain, a @ b)
    with precision("high"):
        assert 1e-6 < relative_error(x @ y, a @ b) < 1e-5
    with precision("medium"):
        assert relative_error(x @ y, stored(a) @ stored(b)) < 1e-6


@needs_avx512
def test_a_plan_follows_the_precision(tiles):
    x, y = steppe.randn(64, 64), steppe.randn(64, 64)
    compiled = steppe.compile(lambda a, b: a @ b)
    results = []
    for name in ("highest", "medium", "highest"):
        with precision(name):
            assert steppe.get_float32_matmul_precision() == name
            results.append(x @ y)
            for _ in range(4):
                assert steppe.equal(compiled(x, y), results[-1])
    assert not steppe.equal(results[0], results[1])


def test_the_precision_leaves_convolutions_and_solves_alone(unit):
    x, weight, matrix = (
        steppe.randn(2, 64, 16, 16),
        steppe.randn(64, 64, 1, 1),
        steppe.randn(200, 200),
    )
    want = F.conv2d(x, weight), steppe.linalg.inv(matrix)
    with precision("medium"):
        assert steppe.equal(F.conv2d(x, weight), want[0])
        assert steppe.equal(steppe.linalg.inv(matrix), want[1])


def test_an_unknown_precision_is_refused():
    with pytest.raises(ValueError, match="'highest', 'high' or 'medium', but got 'low'"):
        steppe.set_float32_matmul_precision("low")
    assert steppe.get_float32_matmul_precision() == "highest"


def test_amx_is_off_unless_it_is_asked_for():
    code = "import steppe; print(steppe._C._set_bfloat16_unit('none'))"
    environment = {**os.environ, "STEPPE_AMX": ""}
    chosen = subprocess.check_output([sys.executable, "-c", code], env=environment, text=True)
    assert chosen.strip() in ("none", "avx512")


CONVOLUTIONS = [
    ((3, 3, 37, 41), (70, 3, 7, 7), {"stride": 2, "padding": 3}),
    ((2, 63, 7, 7), (70, 63, 3, 3), {"padding": 1}),
    ((6, 65, 17, 18), (80, 65, 3, 3), {"stride": 2, "padding": 1}),
    ((4, 50, 29, 29), (48, 50, 1, 1), {"stride": 2, "padding": 1}),
    ((3, 66, 15, 17), (80, 33, 2, 3), {"dilation": (3, 2), "padding": (4, 0), "groups": 2}),
    ((3, 17, 900), (33, 17, 5), {"stride": 3, "padding": 7}),
    ((4, 16, 7, 6, 9), (32, 16, 3, 2, 3), {"stride": (2, 1, 2), "padding": (1, 0, 2)}),
    ((3, 16, 230, 230), (32, 16, 2, 2), {"stride": 2}),
    ((1, 130, 15, 15), (129, 130, 2, 2), {}),
]


@pytest.mark.parametrize(("images", "filters", "options"), CONVOLUTIONS, ids=str)
@pytest.mark.parametrize("layout", ["contiguous", "channels_last"])
def test_convolutions_of_whole_numbers_are_exact(images, filters, options, layout, unit):
    name = f"conv{len(images) - 2}d"
    arrays = [whole_numbers(shape, i) for i, shape in enumerate([images, filters, filters[:1]])]
    theirs = [torch.tensor(array, dtype=torch.float32, requires_grad=True) for array in arrays]
    want = getattr(torch.nn.functional, name)(*theirs, **options)
    grad = whole_numbers(want.shape, 3)
    want.backward(torch.tensor(grad))
    for dtype in ("bfloat16", "float32")[: 1 + (filters[0] > 128)]:
        x, weight, bias = (tensor_of(array, dtype, layout) for array in arrays)
        got = getattr(F, name)(x.requires_grad_(), weight, bias, **options)
        got.backward(tensor_of(grad, dtype, layout))
        np.testing.assert_array_equal(to_numpy(got), stored(want.detach().numpy(), dtype))
        np.testing.assert_array_equal(to_numpy(x.grad), stored(theirs[0].grad.numpy(), dtype))


@pytest.mark.parametrize(("first", "second"), TINY)
@pytest.mark.usefixtures("_any_cpu")
def test_a_flush_never_shows_in_a_convolution(first, second, unit):
    x, weight = whole_numbers((2, 16, 25, 25), 0), whole_numbers((32, 16, 2, 2), 1) * 2.0**second
    x[-1] *= 2.0**first
    want = torch.nn.functional.conv2d(torch.tensor(x), torch.tensor(weight)).numpy()
    got = F.conv2d(tensor_of(x, "bfloat16"), tensor_of(weight, "bfloat16"))
    np.testing.assert_array_equal(to_numpy(got), stored(want))


def linear_layer(shape, width, dtype, layout):
    x = tensor_of(whole_numbers(shape, 0), dtype, layout)
    weight = tensor_of(whole_numbers((width, shape[-1]), 1), dtype)
    return x, weight, F.linear


def conv_layer(shape, width, dtype, layout, side=3, stride=2, groups=1):
    x = tensor_of(whole_numbers(shape, 0), dtype, layout)
    weight = tensor_of(whole_numbers((width, shape[1] // groups, side, side), 1), dtype)
    return x, weight, lambda x, weight: F.conv2d(x, weight, None, stride, side // 2, 1, groups)


LAYERS = {
    "a few rows": lambda *kind: linear_layer((3, 130), 150, *kind),
    "one block": lambda *kind: linear_layer((40, 130), 150, *kind),
    "many rows": lambda *kind: linear_layer((333, 130), 150, *kind),
    "conv": lambda *kind: conv_layer((3, 16, 25, 27), 130, *kind),
    "groups": lambda *kind: conv_layer((3, 40, 33, 33), 140, *kind, groups=2),
    "pointwise": lambda *kind: conv_layer((2, 40, 13, 13), 70, *kind, side=1, stride=1),
}


@pytest.mark.parametrize("name", LAYERS)
@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
@pytest.mark.parametrize("layout", ["contiguous", "channels_last"])
def test_a_plan_applies_the_epilogue_and_follows_its_weight(name, dtype, layout, unit):
    x, weight, product = LAYERS[name](dtype, layout)
    x.sign_(), weight.sign_()  # so that bfloat16 holds every step exactly
    mean, shift = (tensor_of(whole_numbers(weight.shape[:1], seed), dtype) for seed in (2, 3))
    variance, scale = steppe.zeros_like(mean), mean.sign()
    residual = steppe.empty_like(product(x, weight))
    residual.copy_(tensor_of(whole_numbers(residual.shape, 4), dtype))

    def block(x):
        y = F.batch_norm(product(x, weight), mean, variance, scale, shift, eps=1.0)
        return (y + residual).relu(), (product(x * 2, weight) + residual).sign()

    compiled = steppe.compile(block, fullgraph=True)
    with steppe.no_grad():
        for _ in range(2):
            want = block(x)
            for _ in range(4):
                assert all(map(steppe.equal, compiled(x), want))
            weight.neg_()
