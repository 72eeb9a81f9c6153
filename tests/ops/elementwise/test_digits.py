"""Ops whose results depend on the dtype's own digits."""

import numpy as np
import pytest

import steppe

WIDTHS = {"float16": np.int16, "bfloat16": np.int16, "float32": np.int32, "float64": np.int64}


def bit_patterns(name):
    """Every 16-bit pattern, or else random ones and those around each power of two."""
    kind = WIDTHS[name]
    if kind is np.int16:
        return np.arange(-(2**15), 2**15).astype(kind)
    limits, digits = np.iinfo(kind), np.finfo(name).nmant
    powers = np.arange(2 ** np.finfo(name).nexp, dtype=kind) << digits
    drawn = np.random.default_rng(0).integers(limits.min, limits.max, 20000, kind)
    return np.concatenate([drawn, powers, powers + 1, powers[1:] - 1])


@pytest.mark.parametrize("name", WIDTHS)
def test_nextafter_moves_by_one_bit(name):
    bits = steppe.from_numpy(bit_patterns(name))
    x = bits.view(getattr(steppe, name))
    kept = x.isfinite() & (x != 0)
    bits, x = bits[kept], x[kept]
    assert steppe.equal(x.nextafter(x * float("inf")).view(bits.dtype), bits + 1)
    assert steppe.equal(x.nextafter(steppe.zeros_like(x)).view(bits.dtype), bits - 1)


@pytest.mark.parametrize("name", ["float16", "float32", "float64"])
def test_frexp_is_exact_and_ldexp_undoes_it(name):
    x = bit_patterns(name).view(name)
    x = x[np.isfinite(x)]
    mantissa, exponent = steppe.frexp(steppe.from_numpy(x))
    np.testing.assert_array_equal(mantissa.numpy(), np.frexp(x)[0])
    np.testing.assert_array_equal(exponent.numpy(), np.frexp(x)[1])
    np.testing.assert_array_equal(steppe.ldexp(mantissa, exponent).numpy(), x)
