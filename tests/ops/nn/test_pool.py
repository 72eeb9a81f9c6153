"""Pooling against PyTorch, over drawn geometries and at sizes that need many tiles."""

import numpy as np
import pytest
import torch
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import steppe
import steppe.nn.functional as F
from support.harness import SIMD_TARGETS, TOLERANCES, assert_close, lay_out, noting, simd, to_numpy

LAYOUTS = ["contiguous", "channels_last", "transposed", "sliced", "padded"]
seeded = settings(max_examples=250, deadline=None, derandomize=True, database=None)


def tensor(library, array, layout="contiguous", dtype="float64"):
    base, view = lay_out(array, layout)
    return view(library.from_numpy(np.array(base, order="C")).to(getattr(library, dtype)))


def draw_input(name, shape):
    """Few distinct values, so that there are ties, and for a maximum the awkward ones too."""
    rng = np.random.default_rng(shape)
    x = rng.integers(-6, 3, shape).astype(np.float64)
    if "lp" in name:
        return x + 7  # odd powers of negative sums have no root
    if "max" in name:
        chance = rng.random(shape)
        x[chance < rng.choice([0.1, 0.1, 0.95])] = -np.inf
        x[chance < rng.choice([0, 0.02])] = np.nan
    return x


def outcome(library, name, x, options, layouts=("contiguous",) * 2, dtype="float64"):
    def pool(operand, **extra):
        return getattr(library.nn.functional, name)(operand, **options, **extra)

    leaf = tensor(library, x, layouts[0], dtype)
    plain = pool(leaf)
    upstream = np.random.default_rng(1).integers(-2, 3, tuple(plain.shape)).astype(np.float64)
    upstream = tensor(library, upstream, layouts[1], dtype)
    y = pool(leaf.requires_grad_())
    found = [plain, y, *library.autograd.grad(y, leaf, upstream)]
    if "max" in name:
        y, indices = pool(leaf, return_indices=True)
        found += [y, indices, *library.autograd.grad(y, leaf, upstream)]
    return [to_numpy(item) for item in found]


def check(name, shape, options, layouts, dtype):
    x = draw_input(name, shape)
    wanted = outcome(torch, name, x, options)
    for target in SIMD_TARGETS:
        with simd(target), noting(name, shape, options, layouts, dtype, target):
            for i, got in enumerate(outcome(steppe, name, x, options, layouts, dtype)):
                assert_close(got, wanted[i], TOLERANCES[dtype], f"result {i}")


def per_axis(rank, low, high):
    return st.tuples(*[st.integers(low, high)] * rank)


@st.composite
def shapes(draw):
    rank = draw(st.integers(1, 3))
    planes = draw(st.integers(1, 3)), draw(st.sampled_from([1, 2, 3, 7, 16, 21, 70]))
    width = draw(st.integers(1, 9) | st.integers(10, 150))
    return (*planes, *draw(per_axis(rank - 1, 1, 9)), width)


layout_pairs = st.tuples(*[st.sampled_from(LAYOUTS)] * 2)
dtypes = st.sampled_from(["float32", "float32", "float64", "float16", "bfloat16"])


@seeded
@given(st.data(), st.sampled_from(["max", "avg"]), shapes(), layout_pairs, dtypes)
def test_windows(data, method, shape, layouts, dtype):
    size = shape[2:]
    rank = len(size)
    kernel = tuple(data.draw(st.integers(1, min(n, 5))) for n in size)
    options = {
        "kernel_size": kernel,
        "stride": data.draw(per_axis(rank, 1, 3) | per_axis(rank, 1, 6)),
        "padding": tuple(data.draw(st.integers(0, k // 2)) for k in kernel),
        "ceil_mode": data.draw(st.booleans()),
    }
    if method == "max":
        options["dilation"] = tuple(data.draw(st.integers(1, min(n, 3))) for n in size)
        geometry = zip(size, kernel, options["padding"], options["dilation"])
        assume(all((k - 1) * d < n + 2 * p for n, k, p, d in geometry))
    else:
        options["count_include_pad"] = data.draw(st.booleans())
        if rank > 1:
            options["divisor_override"] = data.draw(st.sampled_from([None, None, 3, -2]))
    check(f"{method}_pool{rank}d", shape, options, layouts, dtype)


@settings(seeded, max_examples=120)
@given(st.data(), st.sampled_from(["max", "avg"]), shapes(), layout_pairs, dtypes)
def test_adaptive_windows(data, method, shape, layouts, dtype):
    rank = len(shape) - 2
    halves = tuple(max(n // 2, 1) for n in shape[2:])
    size = data.draw(per_axis(rank, 1, 11) | st.sampled_from([halves, (1,) * rank]))
    check(f"adaptive_{method}_pool{rank}d", shape, {"output_size": size}, layouts, dtype)


@settings(seeded, max_examples=60)
@given(st.data(), shapes(), layout_pairs, st.sampled_from([1, 2, 3, 4, 6, 9, 1.5, -1]))
def test_lp_windows(data, shape, layouts, p):
    rank = len(shape) - 2
    kernel = tuple(data.draw(st.integers(1, min(n, 5))) for n in shape[2:])
    options = {
        "norm_type": p,
        "kernel_size": kernel if rank > 1 else kernel[0],
        "stride": data.draw(per_axis(rank, 1, 3)),
        "ceil_mode": data.draw(st.booleans()),
    }
    check(f"lp_pool{rank}d", shape, options, layouts, "float64")


@pytest.mark.parametrize(
    ("shape", "kernel", "stride", "padding"),
    [
        ((1, 2, 40_001), 3, 2, 1),
        ((1, 1, 70_001), 7, 7, 3),
        ((1, 1, 30_000), 2, 1, 1),
        ((1, 9, 6000), 1500, 900, 700),
        ((2, 3, 150, 131), 3, 2, 1),
        ((1, 1, 9, 9000), 3, 3, 1),
        ((1, 1, 300, 200), 2, 5, 0),
        ((1, 20, 70, 70), 17, 13, 8),
        ((2, 600, 9, 9), 3, 1, 1),
        ((300, 9, 4, 4), 2, 2, 0),
        ((1, 2, 20, 33, 40), 3, 2, 1),
        ((2, 5, 60, 70), (60, 70), 1, 0),
        ((2, 5, 4, 4), (4, 4), 9, 0),
        ((2, 5, 3, 3), 5, 4, 2),
        ((2, 17, 30, 30), 9, 1, 4),
        ((7, 11, 7, 7), 3, 1, 1),
        ((3, 81, 7, 7), 7, 1, 0),
        ((3, 112, 2, 3), (2, 3), 1, 0),
        ((2, 131, 5), 5, 1, 0),
        ((3, 21, 600), 5, 2, 2),
        ((1, 2, 30_000), 501, 1, 250),
        ((1, 2, 30_000), 400, 8, 100),
        ((1, 19, 150, 140), 13, 1, 6),
        ((1, 2, 9, 700), (1, 200), (4, 1), 0),
        ((1, 16, 20, 45), 3, 2, 1),
        ((2, 48, 12, 37), 3, 1, 1),
    ],
    ids=str,
)
@pytest.mark.parametrize("method", ["max", "avg"])
def test_large_inputs_and_windows(method, shape, kernel, stride, padding):
    options = {"kernel_size": kernel, "stride": stride, "padding": padding}
    for layout in LAYOUTS[:2]:
        check(f"{method}_pool{len(shape) - 2}d", shape, options, (layout, layout), "float32")


@settings(seeded, max_examples=120)
@given(st.data(), st.sampled_from(["max", "avg"]), st.integers(1, 3), layout_pairs, dtypes)
def test_windows_that_overlap_much(data, method, rank, layouts, dtype):
    widest = {1: 300, 2: 26, 3: 9}[rank]
    kernel = data.draw(per_axis(rank, widest // 3, widest) | per_axis(rank, 1, widest))
    dilation = data.draw(per_axis(rank, 1, 3 if method == "max" and rank < 3 else 1))
    size = [(k - 1) * d + data.draw(st.integers(1, 2 * widest)) for k, d in zip(kernel, dilation)]
    options = {
        "kernel_size": kernel,
        "stride": data.draw(per_axis(rank, 1, 1) | per_axis(rank, 1, 3)),
        "padding": tuple(data.draw(st.sampled_from([k // 2, k // 5, 0])) for k in kernel),
        "ceil_mode": data.draw(st.booleans()),
    }
    if method == "max":
        options["dilation"] = dilation
    else:
        options["count_include_pad"] = data.draw(st.booleans())
        if rank > 1:
            options["divisor_override"] = data.draw(st.sampled_from([None, None, 3]))
    planes = data.draw(st.sampled_from([(1, 1), (2, 3), (1, 19)]))
    check(f"{method}_pool{rank}d", (*planes, *size), options, layouts, dtype)


@pytest.mark.parametrize("value", [np.inf, np.nan, 1e30])
def test_a_wide_average_keeps_an_outlier_in_its_windows(value):
    x = np.ones((1, 1, 3000))
    x[..., 1000] = value
    y = to_numpy(F.avg_pool1d(tensor(steppe, x, dtype="float32"), 301, 1))[0, 0]
    np.testing.assert_allclose(y[700:1001], value / 301, rtol=1e-6)
    np.testing.assert_array_equal(np.delete(y, np.s_[700:1001]), 1)


@pytest.mark.parametrize("layouts", [LAYOUTS[:2], LAYOUTS[1::-1], LAYOUTS[2:4]], ids=str)
@pytest.mark.parametrize("shape", [(3, 70, 33, 35), (2, 2, 400, 400)], ids=str)
def test_lp_of_inputs_larger_than_a_cache(shape, layouts):
    options = {"norm_type": 2.5, "kernel_size": 3, "stride": 2, "ceil_mode": True}
    check("lp_pool2d", shape, options, layouts, "float32")


@pytest.mark.parametrize("layout", LAYOUTS[:2])
@pytest.mark.parametrize("method", ["max", "avg"])
def test_large_adaptive_inputs(method, layout):
    for shape, size in [((1, 20, 90, 101), (7, 3)), ((1, 2, 150, 160), (201, 80))]:
        check(f"adaptive_{method}_pool2d", shape, {"output_size": size}, (layout,) * 2, "float32")


@pytest.mark.parametrize("layout", LAYOUTS[:2])
@pytest.mark.parametrize(("size", "windows"), [((900, 900), 1), ((900, 900), 2), ((2, 10**6), 2)])
def test_large_windows_sum_accurately(size, windows, layout):
    x = tensor(steppe, np.full((1, 2, *size), 0.1), layout, "float32")
    np.testing.assert_allclose(to_numpy(F.adaptive_avg_pool2d(x, windows)), 0.1, rtol=1e-5)


@pytest.mark.parametrize("dtype", ["uint8", "int8", "int16", "int32"])
def test_maxima_of_integers_are_exact(dtype):
    most = np.iinfo(dtype).max
    x = steppe.from_numpy(np.array([[[most - 1, most, 0, most - 2]]], dtype))
    y = F.max_pool2d(x, (1, 2))
    assert y.dtype == x.dtype
    assert y.tolist() == [[[most, most - 2]]]


def test_a_window_that_steps_over_the_input_is_refused():
    with pytest.raises(RuntimeError, match=r"max_pool1d: .*dilation \(3.*shape \(1, 1, 2\)"):
        F.max_pool1d(steppe.ones(1, 1, 2), 2, padding=1, dilation=3)


def test_a_huge_window_costs_only_what_it_covers():
    x = steppe.arange(40.0).view(1, 1, 40)
    assert F.max_pool1d(x, 2**31 - 1, 1, 2**30 - 1).tolist() == [[[39] * 40]]


def test_an_empty_output_gives_a_zero_gradient():
    x = steppe.ones(1, 2, 3, 3, requires_grad=True)
    F.adaptive_avg_pool2d(x, (0, 2)).sum().backward()
    assert x.grad.abs().sum().item() == 0


@pytest.mark.parametrize("rank", [1, 2, 3])
@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("MaxPool", (3, 2, 1, 2, False, True)),
        ("MaxPool", (2,)),
        ("AvgPool", (3, 2, 1, True, False)),
        ("LPPool", (2, 3, 2, True)),
        ("AdaptiveMaxPool", (3,)),
        ("AdaptiveAvgPool", (3,)),
    ],
)
def test_modules(name, arguments, rank):
    x = np.random.default_rng(0).standard_normal((2, 3) + (8,) * rank)
    ours, theirs = (getattr(t.nn, f"{name}{rank}d")(*arguments) for t in (steppe, torch))
    assert_close(to_numpy(ours(tensor(steppe, x))), to_numpy(theirs(tensor(torch, x))), 1e-13)
    if (name, rank) != ("AvgPool", 1):  # PyTorch's prints its sizes as tuples
        assert repr(ours) == repr(theirs)
