"""Matrix products across the shapes and strides at which the kernel changes its plan."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import steppe
from steppe import nn
from steppe.nn import functional as F
from support.harness import to_numpy
from support.products import LAYOUTS, on_threads, tensor_of, whole_numbers

SIZES = st.one_of(st.integers(1, 20), st.sampled_from([31, 32, 48, 65, 97, 130]))
DTYPES = ["float32", "float64", "float16", "bfloat16", "int64", "int8"]


def rounded(exact, dtype):
    """What exact sums become when they are stored once as `dtype`."""
    wide = exact if "float" in dtype else exact.astype("int64")
    return to_numpy(steppe.from_numpy(np.array(wide)).to(getattr(steppe, dtype)))


def check_addmm(rows, depth, columns, layouts, dtype, addend_shape):
    shapes = (addend_shape, (rows, depth), (depth, columns))
    c, a, b = arrays = [whole_numbers(shape, seed) for seed, shape in enumerate(shapes)]
    tensors = [tensor_of(x, dtype, layout) for x, layout in zip(arrays, layouts, strict=True)]
    got = steppe.addmm(*tensors, beta=3, alpha=-2)
    np.testing.assert_array_equal(to_numpy(got), rounded(3 * c - 2 * a @ b, dtype))


def test_sums_of_whole_numbers_are_exact(simd_target):
    @settings(max_examples=300, derandomize=True, deadline=None, database=None)
    @given(SIZES, SIZES, SIZES, st.tuples(*[st.sampled_from(LAYOUTS)] * 3), st.data())
    def check(rows, depth, columns, layouts, data):
        addend = data.draw(st.sampled_from([(), (columns,), (rows, 1), (rows, columns)]))
        check_addmm(rows, depth, columns, layouts, data.draw(st.sampled_from(DTYPES)), addend)

    check()


LARGE = [
    (1100, 70, 90),
    (70, 1100, 90),
    (600, 40, 530),
    (7, 300, 4200),
    (1, 600, 700),
    (700, 2100, 3),
    (1, 150_000, 1),
    (20, 9000, 17),
    (1, 2049, 2101),
    (2, 1030, 1000),
    (203, 1300, 7),
    (11, 500, 301),
]


@pytest.mark.parametrize("shape", LARGE, ids=str)
@pytest.mark.parametrize("dtype", ["float32", "float64", "float16"])
def test_products_of_several_blocks_are_exact(shape, dtype, simd_target):
    for left, right in ("contiguous", "transposed"), ("transposed", "contiguous"), ("sliced",) * 2:
        check_addmm(*shape, (right, left, right), dtype, (shape[0], shape[2]))
    check_addmm(*shape, ("contiguous",) * 3, dtype, (shape[2],))


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(st.lists(st.integers(1, 4), max_size=3), st.tuples(SIZES, SIZES, SIZES), st.data())
def test_batches_broadcast(batch, sizes, data):
    arrays = []
    for seed in (0, 1):
        own = [data.draw(st.sampled_from([size, 1])) for size in batch]
        own = own[data.draw(st.integers(0, len(batch))) :]
        arrays.append(whole_numbers((*own, *sizes[seed : seed + 2]), seed))
    a, b = (tensor_of(x, "float32", data.draw(st.sampled_from(LAYOUTS))) for x in arrays)
    np.testing.assert_array_equal((a @ b).numpy(), arrays[0] @ arrays[1])


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_row_times_a_shallow_matrix_is_exact(dtype, simd_target):
    rng = np.random.default_rng(0)
    for depth in range(1, 20):
        a, b, c = (rng.integers(-3, 4, s).astype(dtype) for s in [(1, depth), (depth, 1003), 1003])
        got = steppe.addmm(*map(steppe.tensor, (c, a, b)), beta=2, alpha=3)
        np.testing.assert_array_equal(got.numpy(), 2 * c + 3 * a @ b)


def test_long_batches_of_tiny_products_are_exact(simd_target):
    @settings(max_examples=150, derandomize=True, deadline=None, database=None)
    @given(st.sampled_from([16, 63, 150]), st.tuples(*[st.integers(1, 5)] * 3), st.data())
    def check(count, sizes, data):
        addend = data.draw(st.sampled_from([(), (sizes[2],), (count, sizes[0], sizes[2])]))
        shapes = addend, (count, *sizes[:2]), (count, *sizes[1:])
        c, a, b = arrays = [whole_numbers(shape, seed) for seed, shape in enumerate(shapes)]
        dtype = data.draw(st.sampled_from(DTYPES))
        tensors = [tensor_of(x, dtype, data.draw(st.sampled_from(LAYOUTS))) for x in arrays]
        got = steppe.baddbmm(*tensors, beta=3, alpha=-2)
        np.testing.assert_array_equal(to_numpy(got), rounded(3 * c - 2 * a @ b, dtype))
        shared = tensors[1][0] @ tensors[2]
        np.testing.assert_array_equal(to_numpy(shared), rounded(a[0] @ b, dtype))

    check()


BATCHES = [((3,), LARGE[1]), ((999,), (8, 8, 8)), ((7, 999), (3, 3, 3))]


@pytest.mark.parametrize(("batch", "shape"), [((), shape) for shape in LARGE] + BATCHES)
def test_any_number_of_threads_gives_the_same_bits(batch, shape):
    a, b = steppe.randn(*batch, *shape[:2]), steppe.randn(*batch, *shape[1:])
    one, *others = on_threads(lambda: (a @ b).numpy().tobytes())
    assert all(other == one for other in others)


@pytest.mark.parametrize(
    ("rows", "depth", "columns"), [(2, 3_000_000, 20), (1, 300_000, 100), (5, 9000, 4100)]
)
def test_long_sums_stay_accurate(rows, depth, columns, simd_target):
    bias = steppe.full((columns,), 1000.0)
    got = steppe.addmm(bias, steppe.full((rows, depth), 0.1), steppe.ones(depth, columns))
    np.testing.assert_allclose(got.numpy(), 1000 + depth * float(np.float32(0.1)), rtol=1e-5)


def test_nan_reaches_only_its_row_and_column(simd_target):
    a, b = np.ones((21, 37)), np.ones((37, 19))
    a[20, 36] = b[0, 0] = np.nan
    got = tensor_of(a, "float32") @ tensor_of(b, "float32")
    np.testing.assert_array_equal(got.numpy(), a @ b)


def test_int64_wraps_exactly():
    a = np.random.default_rng(0).integers(-(2**62), 2**62, (9, 20))
    x = steppe.from_numpy(a)
    np.testing.assert_array_equal((x @ x.T).numpy(), a @ a.T)
    np.testing.assert_array_equal((x @ x[0]).numpy(), a @ a[0])


@pytest.mark.parametrize("layout", ["contiguous", "transposed"])
def test_linear_gives_gradients_in_the_layout_of_its_weight(layout):
    weight = tensor_of(whole_numbers((5, 7), 0), "float32", layout).requires_grad_()
    (gradient,) = steppe.autograd.grad(F.linear(steppe.randn(2, 3, 7), weight).sum(), weight)
    assert gradient.stride() == weight.stride()


def test_linear_layer():
    layer = nn.Linear(100, 30)
    assert repr(layer) == "Linear(in_features=100, out_features=30, bias=True)"
    assert 0.09 < layer.weight.abs().max().item() <= 0.1
    x = steppe.randn(4, 100)
    want = to_numpy(x) @ to_numpy(layer.weight).T + to_numpy(layer.bias)
    np.testing.assert_allclose(to_numpy(layer(x)), want, atol=1e-5)
    assert list(nn.Linear(2, 3, bias=False).state_dict()) == ["weight"]


def test_errors_give_the_sizes():
    with pytest.raises(RuntimeError, match=r"matmul: shapes \(2, 3\) and \(4, 5\)"):
        steppe.ones(2, 3) @ steppe.ones(4, 5)
    with pytest.raises(RuntimeError, match=r"linear: .* expects 4 input features, .* has 3"):
        nn.Linear(4, 5)(steppe.ones(2, 3))
