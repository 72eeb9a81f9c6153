"""The special functions over their whole range, against higher precision."""

import mpmath
import numpy as np
import pytest
import scipy.special

import steppe

pytestmark = pytest.mark.usefixtures("simd_target")
each_float = pytest.mark.parametrize("dtype", [np.float32, np.float64])
INF, NAN = np.inf, np.nan


def run(name, *arguments):
    tensors = [steppe.from_numpy(a) if isinstance(a, np.ndarray) else a for a in arguments]
    return getattr(steppe.special, name)(*tensors).numpy()


def exactly(function, x):
    with mpmath.workprec(120):
        return np.array([float(function(mpmath.mpf(float(item)))) for item in x])


def assert_within(roundings, got, expected, floor=0.0):
    """The error is relative, except where the expected value is below `floor`."""
    info = np.finfo(got.dtype)
    error = np.abs(got - expected) / np.maximum(np.abs(expected), max(floor, info.tiny))
    assert error.max() <= roundings * info.eps, (error.max() / info.eps, expected[error.argmax()])


def positives(dtype):
    rng = np.random.default_rng(0)
    parts = [rng.uniform(0, 9, 300), 10 ** rng.uniform(-15, 30, 60), np.arange(1, 12) / 2]
    return np.concatenate([*parts, 1 + np.array([-1e-5, 1e-5, 1 - 1e-5, 1 + 1e-5])]).astype(dtype)


def negatives(dtype):
    return np.append(np.random.default_rng(1).uniform(-20, 0, 60), [-1e-12, -0.5]).astype(dtype)


@each_float
def test_lgamma(dtype):
    x = positives(dtype)
    assert_within(6, run("gammaln", x), exactly(mpmath.loggamma, x))
    x = negatives(dtype)
    assert_within(8, run("gammaln", x), exactly(lambda v: mpmath.loggamma(v).real, x), floor=1)


@each_float
def test_digamma(dtype):
    for x in (positives(dtype), negatives(dtype)):
        assert_within(8, run("digamma", x), exactly(mpmath.digamma, x), floor=1)


@each_float
@pytest.mark.parametrize("n", [1, 2, 3, 12])
def test_polygamma(dtype, n):
    x = np.concatenate([positives(dtype)[:40], negatives(dtype)[:20], [50, 1000]]).astype(dtype)
    assert_within(8 + 4 * n, run("polygamma", n, x), exactly(lambda v: mpmath.psi(n, v), x))


@each_float
def test_erfc(dtype):
    x = np.linspace(-6, 9 if dtype == np.float32 else 26, 500).astype(dtype)
    assert_within(4, run("erfc", x), exactly(mpmath.erfc, x))


@each_float
def test_erfinv(dtype):
    near_one = 1 - np.geomspace(np.finfo(dtype).epsneg, 0.1, 40)
    x = np.concatenate([np.linspace(-0.99, 0.99, 60), near_one, -near_one, [1e-30]]).astype(dtype)
    assert_within(4, run("erfinv", x), exactly(mpmath.erfinv, x))


@each_float
@pytest.mark.parametrize("name", ["gammainc", "gammaincc"])
def test_incomplete_gamma(dtype, name):
    shape = np.array([0.05, 0.5, 1, 2.5, 7, 40, 900, 2e3, 9e4, 2e5])[:, None]
    x = np.abs(shape + np.sqrt(shape) * np.linspace(-4, 4, 17)).astype(dtype)
    shape = shape.astype(dtype)
    expected = getattr(scipy.special, name)(shape.astype(float), x.astype(float))
    np.testing.assert_allclose(
        run(name, shape, x), expected, 1e-4 if dtype == np.float32 else 1e-11
    )


@each_float
def test_limits(dtype):
    x = np.array([0.0, -0.0, -1, -2, 1, INF, -INF, NAN], dtype)
    poles = x[[0, 1, 2, 3, 5, 7]]
    same = np.testing.assert_array_equal
    same(run("gammaln", x), [INF, INF, INF, INF, 0, INF, INF, NAN])
    same(run("digamma", poles), [-INF, INF, NAN, NAN, INF, NAN])
    same(run("polygamma", 1, poles), [INF, INF, INF, INF, 0, NAN])
    same(run("polygamma", 2, poles), [-INF, -INF, -INF, -INF, 0, NAN])
    same(run("erfinv", x), [0, 0, -INF, NAN, INF, NAN, NAN, NAN])
    same(run("erfc", x[[0, 5, 6, 7]]), [1, 0, 2, NAN])
    same(run("gammainc", x[[4]], x[[0, 2, 5, 7]]), [0, NAN, 1, NAN])


def test_polygamma_refuses_an_order_whose_factorial_overflows():
    with pytest.raises(RuntimeError, match="polygamma: expected n from 0 to 170"):
        steppe.polygamma(171, steppe.ones(1))
