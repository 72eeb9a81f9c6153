"""Index kernels at sizes that the table of ops leaves out, against NumPy."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal

import steppe


def whole_numbers(shape, dtype="float32"):
    return np.random.default_rng(shape).integers(-9, 10, shape).astype(dtype)


def positions(shape, high):
    return np.random.default_rng(high).integers(0, high, shape)


@pytest.mark.parametrize("dtype", ["uint8", "int16", "float16", "float32", "float64"])
def test_rows_of_every_length(dtype, simd_target):
    index = positions(9, 4)
    for length in [*range(1, 70), 127, 128, 129, 600]:
        table, rows = whole_numbers((4, length), dtype), whole_numbers((9, length), dtype)
        x, i = steppe.tensor(table), steppe.tensor(index)
        assert_array_equal(x.index_select(0, i).numpy(), table[index])
        np.add.at(table, index, rows)
        assert_array_equal(x.index_add_(0, i, steppe.tensor(rows)).numpy(), table)


@pytest.mark.parametrize(
    ("shape", "dim", "count"),
    [((50, 64), 0, 3000), ((1000,), 0, 90_000), ((300, 40), 1, 500), ((3, 50, 5, 7), 1, 900)],
)
@pytest.mark.parametrize("order", "CF")
def test_large_slices(shape, dim, count, order):
    table, index = np.array(whole_numbers(shape), order=order), positions(count, shape[dim])
    x, i = steppe.from_numpy(table.copy("K")), steppe.tensor(index)
    picked = table.take(index, dim)
    assert_array_equal(x.index_select(dim, i).numpy(), picked)
    np.add.at(table, (slice(None),) * dim + (index,), picked)
    assert_array_equal(x.index_add_(dim, i, steppe.tensor(picked)).numpy(), table)


@pytest.mark.parametrize("dtype", ["float32", "float64", "int16", "bool"])
def test_runs_of_one_index_add_up_in_order(dtype):
    terms = np.random.default_rng(0).normal(0, 9, 500).astype(dtype)
    index, sums = np.sort(positions(500, 40)) - 20, np.zeros(40, dtype)
    got = steppe.tensor(sums).index_put_((steppe.tensor(index),), steppe.tensor(terms), True)
    np.add.at(sums, index, terms)
    assert_array_equal(got.numpy(), sums)


@pytest.mark.parametrize("dim", [0, 1])
def test_large_elements(dim):
    table, index = whole_numbers((300, 300)), positions((300, 300), 300)
    x, i = steppe.tensor(table), steppe.tensor(index)
    assert_array_equal(x.gather(dim, i).numpy(), np.take_along_axis(table, index, dim))
    where = list(np.indices(index.shape))
    where[dim] = index
    result = x.scatter_add(dim, i, x)
    np.add.at(table, tuple(where), table.copy())
    assert_array_equal(result.numpy(), table)


@pytest.mark.parametrize("dtype", [steppe.float32, steppe.bfloat16])
@pytest.mark.parametrize("rows", [2, 500])
def test_a_repeated_source_element(dtype, rows):
    x, index = steppe.zeros(rows, 37, dtype=dtype), steppe.tensor([1, 0, 1])
    twos = steppe.full((), 2, dtype=dtype).expand(3, 37)
    x.index_copy_(0, index[:1], twos[:1]).index_add_(0, index, twos)
    assert x.sum(1, dtype=steppe.float32).tolist() == [2 * 37, 6 * 37] + [0] * (rows - 2)


@pytest.mark.parametrize("where", [0, 17, 40])
def test_a_bad_index_anywhere_leaves_the_target_alone(where):
    index = steppe.zeros(41, dtype=steppe.int64)
    index[where] = 3
    x = steppe.zeros(3, 2)
    with pytest.raises(IndexError, match=r"index 3 .* size 3"):
        x.index_copy_(0, index, steppe.ones(41, 2))
    assert not x.any()


def test_operands_may_overlap_the_target():
    x = steppe.tensor([1, 2, 0])
    assert x.index_add_(0, x, x).tolist() == [1, 3, 2]
    x = steppe.tensor([1, 2, 0])
    assert x.scatter_(0, x, x).tolist() == [0, 1, 2]


def test_a_write_through_a_view_reaches_the_gradient_of_its_base():
    x, source = steppe.ones(2, 3, requires_grad=True), steppe.ones(1, requires_grad=True)
    base = x * 2
    base[1].index_copy_(0, steppe.tensor([2]), source)
    (base * 3).sum().backward()
    assert (x.grad.tolist(), source.grad.tolist()) == ([[6, 6, 6], [6, 6, 0]], [3])


@pytest.mark.parametrize("shape", [(), (0,), (4,), (3, 2)])
def test_reversed_gives_a_differentiable_tensor(shape):
    def run(lib):
        values = lib.arange(float(lib.Size(shape).numel())).view(shape)
        x = values.clone().requires_grad_()
        y = reversed(x)
        (y * values).sum().backward()
        return y.tolist(), x.grad.tolist()

    assert run(steppe) == run(torch)


def test_an_element_that_is_left_out_of_an_extreme_takes_no_gradient():
    x = steppe.tensor([0.0, 2, 3, 4, 5], dtype=steppe.float64, requires_grad=True)
    src = steppe.tensor([0.0, -1], dtype=steppe.float64, requires_grad=True)
    index = steppe.tensor([0, 0])
    assert steppe.autograd.gradcheck(
        lambda x, src: x.scatter_reduce(0, index, src, "amax", include_self=False), [x, src]
    )
