"""Sorting, searching, scans and masks at sizes that the table of ops leaves out, against NumPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import steppe


def patterns(length, dtype):
    """Rows that trouble a quicksort, or keys that are cut short."""
    rng = np.random.default_rng(length)
    steps = np.arange(length)
    rows = [rng.standard_normal(length) * 1e3, steps, -steps, steps * 0, steps % 7]
    rows.append(np.minimum(steps, length - steps))
    rows = np.array(rows).astype(dtype)
    if rows.dtype.kind == "f":
        close = 1 + rng.integers(0, 50, length).astype(dtype) * np.finfo(dtype).eps
        far = rng.choice(np.array([-np.inf, -0.0, 0.0, np.inf], dtype), length)
    else:
        close = rng.integers(-25, 25, length).astype(dtype)
        far = rng.choice(np.array([np.iinfo(dtype).min, np.iinfo(dtype).max], dtype), length)
    return np.vstack([rows, np.where(rng.random(length) < 0.1, far, close)])


@pytest.mark.parametrize("dtype", ["float32", "float64", "int32", "int64"])
def test_every_part_of_the_order_is_stable(dtype, simd_target):
    for length in [*range(1, 20), 31, 33, 64, 65, 127, 128, 129, 257, 1025, 9000]:
        rows = patterns(length, dtype)
        x = steppe.tensor(rows)
        rising = rows.argsort(kind="stable")
        falling = length - 1 - rows[:, ::-1].argsort(kind="stable")[:, ::-1]
        values, indices = x.sort()
        assert_array_equal(indices.numpy(), rising)
        assert_array_equal(values.numpy(), np.sort(rows))
        assert_array_equal(x.argsort(descending=True).numpy(), falling)
        for k in {1, (length + 4) // 5, (length + 1) // 2, length}:
            assert_array_equal(x.topk(k).indices.numpy(), falling[:, :k])
            assert_array_equal(x.kthvalue(k).indices.numpy(), rising[:, k - 1])


@pytest.mark.parametrize("dtype", ["float32", "float64", "int32", "int64"])
@pytest.mark.parametrize("side", ["left", "right"])
def test_search_among_any_number_of_boundaries(dtype, side, simd_target):
    wanted = patterns(1000, dtype)[-1]
    for length in [*range(1, 20), 1000]:
        edges = np.sort(patterns(length, dtype)[-1])
        found = steppe.searchsorted(steppe.tensor(edges), steppe.tensor(wanted), side=side)
        assert_array_equal(found.numpy(), np.searchsorted(edges, wanted, side))


@pytest.mark.parametrize("share", [0, 0.01, 0.5, 1])
def test_nonzero_at_any_density(share, simd_target):
    for shape in [(63,), (64,), (129,), (49, 1, 49), (300, 301)]:
        mask = np.random.default_rng(shape).random(shape) < share
        assert_array_equal(steppe.tensor(mask).nonzero().numpy(), np.argwhere(mask))


@pytest.mark.parametrize("shape", [(70_000,), (301, 257), (5, 9000, 3), (3, 40, 1100)])
def test_long_running_sums_stay_accurate(shape, simd_target):
    terms = np.random.default_rng(shape).random(shape, "float32")
    for dim in range(len(shape)):
        exact = terms.cumsum(dim, dtype="float64")
        assert_allclose(steppe.tensor(terms).cumsum(dim).numpy(), exact, rtol=1e-7)


def test_few_indices_into_long_dimensions():
    table = np.arange(5000 * 3 * 4, dtype="float32").reshape(5000, 3, 4)
    x = steppe.tensor(table)
    key = np.s_[[4999, -5000, 7], :, [-1, 0, 2]]
    assert_array_equal(x[key].numpy(), table[key])
    x[key] = table[key] = -1
    assert_array_equal(x.numpy(), table)
    for outside in (5000, -5001):
        with pytest.raises(IndexError, match="out of bounds"):
            x[[0, outside], :, [0, 0]] = 5
    assert_array_equal(x.numpy(), table)


def test_reshaping_in_place_keeps_gradients():
    leaf = steppe.ones(2, 3, requires_grad=True)
    with pytest.raises(RuntimeError, match="leaf"):
        leaf.t_()
    y = leaf * 2
    row = y[0]
    with steppe.no_grad():
        y.t_()
    y.unsqueeze_(0).mul_(steppe.arange(6.0).view(3, 2))
    (y.sum() + row.sum()).backward()
    assert leaf.grad.tolist() == [[0, 8, 16], [2, 6, 10]]
