"""Factorisations at the sizes where their kernels change method, and on matrices that fail."""

import numpy as np
import pytest
import torch

import steppe
from steppe import linalg

# (batch, order): single leaves, halved matrices, and whole and partial vectors of small ones.
SIZES = [(1, 1), (1, 5), (1, 17), (1, 32), (2, 33), (1, 301), (3, 70), (37, 3), (21, 16), (9, 32)]
EPSILON = {"float32": 2.0**-23, "float64": 2.0**-52}


def random(*shape, dtype="float64"):
    return np.random.default_rng(sum(shape)).standard_normal(shape).astype(dtype)


def definite(count, n, dtype="float64"):
    x = random(count, n, n + 3)
    return (x @ x.swapaxes(1, 2) / n + np.eye(n)).astype(dtype)


def assert_product(a, b, want):
    """The residual is no more than the rounding of the product's terms."""
    bound = 8 * np.sqrt(a.shape[-1]) * EPSILON[str(want.dtype)]
    a, b = a.astype("float64"), b.astype("float64")
    scale = (np.abs(a) @ np.abs(b)).max(axis=(-1, -2), keepdims=True)
    assert (np.abs(a @ b - want) <= bound * scale).all()


@pytest.mark.parametrize("dtype", EPSILON)
@pytest.mark.parametrize(("count", "n"), SIZES)
def test_factors_and_solutions_have_small_residuals(count, n, dtype, simd_target):
    a, general = definite(count, n, dtype), random(count, n, n, dtype=dtype)
    unread = np.triu(np.full((n, n), np.nan, dtype), 1)
    factor = linalg.cholesky(steppe.tensor(a + unread)).numpy()
    assert not np.triu(factor, 1).any()
    assert_product(factor, factor.swapaxes(1, 2), a)
    identity = np.eye(n, dtype=dtype)
    assert_product(general, linalg.inv(steppe.tensor(general)).numpy(), identity)
    for columns in (1, 5, 150):
        b = random(count, n, columns, dtype=dtype)
        sides, triangle = steppe.tensor(b), steppe.tensor(factor + unread)
        assert_product(factor, linalg.solve_triangular(triangle, sides, upper=False).numpy(), b)
        x = linalg.solve_triangular(triangle.mT, sides, upper=True)
        assert_product(factor.swapaxes(1, 2), x.numpy(), b)
        assert_product(general, linalg.solve(steppe.tensor(general), sides).numpy(), b)


@pytest.mark.parametrize(("count", "n"), SIZES)
def test_determinants(count, n):
    a = random(count, n, n) / np.sqrt(n)
    np.testing.assert_allclose(linalg.det(steppe.tensor(a)).numpy(), np.linalg.det(a), rtol=1e-9)


@pytest.mark.parametrize(("count", "n"), SIZES)
def test_failures_are_found_in_any_matrix_and_pivot(count, n):
    a = definite(count, n)
    a[-1, 2 * n // 3] = a[-1, :, 2 * n // 3] = 0
    a = steppe.tensor(a)
    assert linalg.cholesky_ex(a).info.tolist() == [0] * (count - 1) + [2 * n // 3 + 1]
    with pytest.raises(linalg.LinAlgError, match="input is not positive-definite"):
        linalg.cholesky(a)
    with pytest.raises(linalg.LinAlgError, match="singular"):
        linalg.inv(a)
    assert linalg.det(a)[-1] == 0
    assert issubclass(linalg.LinAlgError, RuntimeError)


@pytest.mark.parametrize(("count", "n"), SIZES)
def test_a_nan_spreads_through_its_own_matrix_only(count, n):
    a = definite(count, n)
    a[0, -1, 0] = np.nan
    spoiled = linalg.inv(steppe.tensor(a)).isnan().flatten(1).any(1)
    assert spoiled.tolist() == [True] + [False] * (count - 1)


def test_the_determinant_of_a_singular_matrix_has_a_gradient():
    a = steppe.tensor([[1.0, 2.0], [2.0, 4.0]], dtype=steppe.float64, requires_grad=True)
    linalg.det(a).backward()
    np.testing.assert_allclose(a.grad.numpy(), [[4, -2], [-2, 1]], atol=1e-12)


@pytest.mark.parametrize(("count", "n"), [(1, 400), (3, 130), (3000, 4)])
def test_any_number_of_threads_gives_the_same_bits(count, n):
    a, before = steppe.tensor(definite(count, n, "float32")), steppe.get_num_threads()
    results = []
    try:
        for threads in (1, 3):
            steppe.set_num_threads(threads)
            results.append(steppe.stack([linalg.cholesky(a), linalg.inv(a)]))
    finally:
        steppe.set_num_threads(before)
    assert steppe.equal(*results)


def test_einsum_avoids_a_huge_intermediate():
    u = steppe.ones(300_000, dtype=steppe.float64)
    assert steppe.einsum("i,j,i,j->", u, u, u, u).item() == 300_000**2


@pytest.mark.parametrize("mode", ["use_mm_for_euclid_dist", "donot_use_mm_for_euclid_dist"])
def test_cdist_in_parts_and_between_equal_points(mode):
    points = np.random.default_rng(0).integers(-3, 4, (150, 20)).astype("float64")
    results = []
    for t in (steppe, torch):
        x = t.tensor(points, requires_grad=True)
        distances = t.cdist(x, x, compute_mode=mode)
        distances.sum().backward()
        results.append(np.hstack([distances.detach().numpy(), x.grad.numpy()]))
    np.testing.assert_allclose(*results, atol=1e-11)
