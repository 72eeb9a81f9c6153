"""Elementwise maths over the whole range of float32 and float64, against higher precision."""

import itertools

import mpmath
import numpy as np
import pytest
import scipy.special

import steppe

MAX_ULP = 4
SAMPLES = 40_000

pytestmark = [
    pytest.mark.usefixtures("simd_target"),
    pytest.mark.filterwarnings("ignore::RuntimeWarning"),
    pytest.mark.skipif(np.finfo(np.longdouble).nmant < 63, reason="needs a wide long double"),
]
each_float = pytest.mark.parametrize("dtype", [np.float32, np.float64])

REFERENCES = {
    "exp": np.exp,
    "expm1": np.expm1,
    "log": np.log,
    "log1p": np.log1p,
    "log2": np.log2,
    "log10": np.log10,
    "sin": np.sin,
    "cos": np.cos,
    "tanh": np.tanh,
    "tan": np.tan,
    "asin": np.arcsin,
    "acos": np.arccos,
    "atan": np.arctan,
    "sinh": np.sinh,
    "cosh": np.cosh,
    "asinh": np.arcsinh,
    "acosh": np.arccosh,
    "atanh": np.arctanh,
    "exp2": np.exp2,
    "logit": lambda x: np.where(x < 0.25, np.log(x / (1 - x)), 2 * np.arctanh(2 * x - 1)),
    "sigmoid": scipy.special.expit,
    "sqrt": np.sqrt,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "reciprocal": np.reciprocal,
}


def run(name, *arrays, **options):
    tensors = (steppe.from_numpy(np.ascontiguousarray(array)) for array in arrays)
    return getattr(steppe, name)(*tensors, **options).numpy()


def widened(x):
    return x.astype(np.float64 if x.dtype == np.float32 else np.longdouble)


def any_bits(rng, dtype, count):
    """Every exponent is as likely as any other."""
    return np.frombuffer(rng.bytes(count * np.dtype(dtype).itemsize), dtype).copy()


def special_values(dtype):
    info = np.finfo(dtype)
    whole = 2.0**info.nmant
    sizes = [0, info.smallest_subnormal, info.tiny, info.eps, 0.5, 1 - info.epsneg, 1, 1 + info.eps]
    sizes += [1.5, 2, 2.5, 3, whole - 0.5, whole + 1, 2 * whole, info.max, np.inf, np.nan]
    return np.array(sizes + [-size for size in sizes], dtype)


def neighbours(values, dtype, reach=20):
    bits = np.asarray(values, dtype).view(f"i{np.dtype(dtype).itemsize}")
    return (bits[:, None] + np.arange(-reach, reach + 1, dtype=bits.dtype)).ravel().view(dtype)


def whole_range(dtype, count=SAMPLES):
    rng, info = np.random.default_rng(0), np.finfo(dtype)
    limits = np.log(np.array([info.max, info.tiny, info.smallest_subnormal], np.float64))
    seams = [*limits, limits[2] - np.log(2), np.log(2) / 2, 0.5**0.5, 2**0.5, np.pi / 4, info.tiny]
    seams += [1, np.pi / 2, 4, 6, 20, 2.0**20, 2.0**45, 2.0**60, 2.0**-60]
    parts = [
        special_values(dtype),
        any_bits(rng, dtype, count),
        neighbours(seams, dtype),
        -neighbours(seams, dtype),
        rng.uniform(-1, 1, count // 4) * info.tiny,
        rng.uniform(-1, 1, count) * 2 ** rng.uniform(-60, 60, count),
        *(rng.uniform(-size, size, count) for size in (0.5, 2, 7, 1 - limits[2])),
    ]
    return np.concatenate([part.astype(dtype) for part in parts])


def assert_same(got, expected, *arguments):
    """Equal, in the sign of a zero too."""
    same = (got == expected) & (np.signbit(got) == np.signbit(expected))
    wrong = ~(same | np.isnan(got) & np.isnan(expected))
    assert not wrong.any(), [values[wrong][:5] for values in (*arguments, got, expected)]


def assert_accurate(got, exact, *arguments):
    info, nearest = np.finfo(got.dtype), exact.astype(got.dtype)
    special = ~np.isfinite(nearest) | (exact == 0)
    assert_same(got[special], nearest[special], *(values[special] for values in arguments))
    exponent = np.frexp(np.maximum(abs(exact), info.tiny))[1]
    errors = np.where(special, 0, np.ldexp(abs(got - exact), info.nmant + 1 - exponent))
    worst = errors.argmax()
    assert errors[worst] <= MAX_ULP, [values[worst] for values in (*arguments, got, exact)]


def all_pairs(values):
    return np.array(list(itertools.product(values, repeat=2)), values.dtype).T


@each_float
@pytest.mark.parametrize("name", REFERENCES)
def test_function_over_the_whole_range(name, dtype):
    x = whole_range(dtype)
    assert_accurate(run(name, x), REFERENCES[name](widened(x)), x)


@each_float
def test_erf_over_the_whole_range(dtype):
    x = whole_range(dtype, SAMPLES if dtype == np.float32 else 1000)
    exact = scipy.special.erf(x.astype(np.float64)).astype(np.longdouble)
    if dtype == np.float64:
        inside = (x != 0) & (abs(x) < 7)
        with mpmath.workprec(80):
            exact[inside] = [np.longdouble(str(mpmath.erf(value))) for value in x[inside]]
    assert_accurate(run("erf", x), exact, x)


@each_float
@pytest.mark.parametrize("name", ["floor", "ceil", "round", "trunc"])
def test_rounding_is_exact(name, dtype):
    x = whole_range(dtype, 2000)
    assert_same(run(name, x), getattr(np, name)(x), x)


def nearest_to_right_angles(dtype):
    """For each exponent, the floats that lie closest to a multiple of pi / 2."""
    info = np.finfo(dtype)
    precision = info.maxexp + 300
    with mpmath.workprec(precision):
        two_over_pi = int(mpmath.ldexp(2 / mpmath.pi, precision))
    for exponent in range(-info.nmant, info.maxexp - info.nmant):
        # The denominators of the continued fraction of 2^exponent * 2 / pi.
        divisor = 1 << (precision - exponent)
        rest, before, digits = two_over_pi % divisor, 0, 1
        while (following := divisor // rest * digits + before) < 2 << info.nmant:
            divisor, rest, before, digits = rest, divisor % rest, digits, following
        yield from (np.ldexp(float(before), exponent), np.ldexp(float(digits), exponent))


@each_float
@pytest.mark.parametrize("name", ["sin", "cos"])
def test_angles_that_cancel_most(name, dtype):
    x = np.array([*nearest_to_right_angles(dtype), *np.arange(5000) * (np.pi / 2)], dtype)
    assert_accurate(run(name, x), REFERENCES[name](widened(x)), x)


@pytest.mark.parametrize("name", ["sin", "cos", "tan"])
def test_large_angles_of_float32(name):
    right_angles = np.arange(2**19, 2**24, 97) * (np.pi / 2)
    x = np.concatenate([right_angles, right_angles + np.pi / 4]).astype(np.float32)
    assert_accurate(run(name, x), REFERENCES[name](widened(x)), x)


@each_float
@pytest.mark.parametrize("name", ["sin", "cos", "exp", "log"])
def test_result_does_not_depend_on_neighbours(name, dtype):
    x = np.sort(whole_range(dtype, 2000))
    order = np.random.default_rng(1).permutation(len(x))
    assert_same(run(name, x[order]), run(name, x)[order], x[order])


@each_float
@pytest.mark.parametrize("name", ["sin", "cos", "tanh", "erf", "sigmoid"])
def test_bounded_function_stays_within_one(name, dtype):
    x = whole_range(dtype)
    assert abs(run(name, x[np.isfinite(x)])).max() == 1


@each_float
def test_underflow_obeys_the_flush_mode(dtype):
    subnormal = np.finfo(dtype).tiny / np.arange(2, 50, dtype=dtype)
    cases = [("exp", np.log(subnormal)), ("pow", np.sqrt(subnormal), np.full_like(subnormal, 2))]
    assert all(run(*case).all() for case in cases)
    steppe.set_flush_denormal(True)
    try:
        assert not any(run(*case).any() for case in cases)
    finally:
        steppe.set_flush_denormal(None)


@each_float
def test_pow_over_the_whole_range(dtype):
    rng = np.random.default_rng(2)
    x = whole_range(dtype)
    # Exponents that spread the results from underflow to overflow, where errors grow most.
    reach = 2 - np.log(np.finfo(dtype).smallest_subnormal)
    spread = (rng.uniform(-reach, reach, len(x)) / np.log(abs(x))).astype(dtype)
    small = rng.uniform(-4, 4, len(x)).astype(dtype)
    cases = [(abs(x), spread), (x, np.rint(spread)), (x, small), (x, rng.permutation(x))]
    for base, exponent in [*cases, all_pairs(special_values(dtype))]:
        base, exponent = base * dtype(1), exponent * dtype(1)  # quietens signalling NaNs
        exact = np.power(widened(base), widened(exponent))
        assert_accurate(run("pow", base, exponent), exact, base, exponent)


@each_float
def test_exact_powers_and_logarithms_are_exact(dtype):
    info = np.finfo(dtype)
    cases = [(b, e, b**e) for b in range(-300, 300) for e in range(54)]
    base, exponent, power = np.array([c for c in cases if abs(c[2]) < 2 << info.nmant], dtype).T
    assert_same(run("pow", base, exponent), power, base, exponent)
    assert_same(run("log10", power[base == 10]), exponent[base == 10])

    exponent = np.arange(info.minexp - info.nmant, info.maxexp)
    power = np.ldexp(dtype(1), exponent)
    assert_same(run("pow", np.full_like(power, 2), exponent.astype(dtype)), power, exponent)
    assert_same(run("log2", power), exponent.astype(dtype))


@each_float
def test_float_remainder_is_exact(dtype):
    x = whole_range(dtype, 4000)
    divisor = np.random.default_rng(3).permutation(x)
    near_multiples = (divisor * np.arange(len(x)).astype(dtype), divisor)
    for a, b in [
        (x, divisor),
        (x, np.roll(x, 1)),
        near_multiples,
        all_pairs(special_values(dtype)),
    ]:
        rest = np.fmod(a, b)
        expected = np.where((rest != 0) & ((rest < 0) != (b < 0)), rest + b, rest)
        assert_same(run("remainder", a, b), expected, a, b)


def integers_of_every_size(rng, count):
    return any_bits(rng, np.int64, count) >> rng.integers(0, 64, count)


def test_integer_division_is_exact():
    rng = np.random.default_rng(4)
    x, y, z = (integers_of_every_size(rng, SAMPLES) for _ in range(3))
    edges = [0, 1, 2, 3, 2**31, 2**32 + 1, 2**53 - 1, 2**53 + 1, 2**62, 2**63 - 1]
    edges = np.array([*edges, *(-edge for edge in edges), -(2**63)])
    for a, b in [(x, y), *((y * z + off, y) for off in (-1, 0, 1)), all_pairs(edges)]:
        a, b = a[b != 0], b[b != 0]
        np.testing.assert_array_equal(run("floor_divide", a, b), a // b)
        np.testing.assert_array_equal(run("remainder", a, b), a % b)
        truncated = (a - np.fmod(a, b)) // b
        np.testing.assert_array_equal(run("div", a, b, rounding_mode="trunc"), truncated)


def test_integer_pow_wraps_and_truncates():
    rng = np.random.default_rng(5)
    x, y = integers_of_every_size(rng, 5000), integers_of_every_size(rng, 5000)
    expected = np.where(y >= 0, x ** np.maximum(y, 0), np.where(abs(x) == 1, x ** (y & 1), 0))
    np.testing.assert_array_equal(run("pow", x, y), expected)


@each_float
@pytest.mark.parametrize(("name", "reference"), [("atan2", np.arctan2), ("hypot", np.hypot)])
def test_function_of_a_point_over_the_whole_range(name, reference, dtype):
    x = whole_range(dtype, SAMPLES // 4)
    near = x * np.random.default_rng(1).uniform(-3, 3, x.size).astype(dtype)
    for a, b in [(x, near), (x, x[::-1]), all_pairs(special_values(dtype))]:
        assert_accurate(run(name, a, b), reference(widened(a), widened(b)), a, b)
