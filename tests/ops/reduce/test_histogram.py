"""Histograms over ranges at the limits of their dtype."""

import pytest

import steppe

DTYPES = pytest.mark.parametrize("dtype", [steppe.float32, steppe.float64, steppe.bfloat16])


@DTYPES
@pytest.mark.parametrize("value", [0, 3, -1e10, 1e30])
def test_equal_values_fall_in_the_middle_bin(dtype, value):
    assert steppe.histc(steppe.full((2,), value, dtype=dtype), 5).tolist() == [0, 0, 2, 0, 0]


@DTYPES
@pytest.mark.parametrize("limit, factor", [("max", 1), ("max", 1 / 4), ("tiny", 1 / 16)])
def test_any_finite_range_is_divided_evenly(dtype, limit, factor):
    end = getattr(steppe.finfo(dtype), limit) * factor
    x = steppe.tensor([-end, 0, end / 2, end], dtype=dtype)
    assert steppe.histc(x, 7).tolist() == [1, 0, 0, 1, 0, 1, 1]


def test_a_range_may_exceed_the_dtype():
    assert steppe.histc(steppe.tensor([-1.0, 1]), 3, -1e300, 1e300).tolist() == [0, 2, 0]
