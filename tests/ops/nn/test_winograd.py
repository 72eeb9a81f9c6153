"""3x3 convolutions large enough for Winograd's algorithm, against PyTorch in float64."""

import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import steppe
from support.harness import SIMD_TARGETS, simd, to_numpy
from support.products import LAYOUTS, on_threads, tensor_of, whole_numbers

torch = pytest.importorskip("torch")

NAMES = ("y", "dx", "dw")
TOLERANCES = {"float64": 1e-13, "float32": 1e-5, "float16": 1e-3}

CASES = {
    "blocks_of_tiles": ((3, 32, 30, 27), (48, 32, 3, 3), {"padding": 1}),
    "small_images": ((35, 16, 7, 7), (32, 16, 3, 3), {"padding": 1}),
    "small_tiles": ((3, 140, 2, 6), (130, 140, 3, 3), {"padding": 1}),
    "pieces_of_a_row": ((1, 19, 6, 700), (37, 19, 3, 3), {}),
    "long_sums": ((1, 8, 64, 64), (16, 8, 3, 3), {"padding": 1}),
    "panels_of_filters": ((1, 131, 14, 13), (150, 131, 3, 3), {"padding": 1}),
    "several_rounds": ((2, 290, 46, 48), (270, 290, 3, 3), {}),
    "wide_padding": ((2, 32, 14, 15), (32, 32, 3, 3), {"padding": (9, 3)}),
    "dilated": ((2, 32, 33, 25), (32, 32, 3, 3), {"padding": 2, "dilation": (2, 3)}),
    "groups": ((2, 96, 20, 20), (72, 32, 3, 3), {"padding": 1, "groups": 3}),
    "volume": ((2, 12, 5, 16, 15), (32, 12, 3, 3, 3), {"padding": 1}),
    "strided_depth": ((1, 50, 7, 8, 8), (70, 50, 4, 3, 3), {"padding": 1, "stride": (2, 1, 1)}),
    "phase_of_a_stride": ((2, 32, 40, 40), (32, 32, 6, 5), {"stride": 2}),
}


def convolve(library, x, w, bias, options):
    return getattr(library.nn.functional, f"conv{w.ndim - 2}d")(x, w, bias, **options)


def operands(x_shape, w_shape, options, dtype="float32"):
    """The input, the weight, the bias and the output's gradient, with all the bits of `dtype`."""
    x, w = (torch.empty(shape, device="meta") for shape in (x_shape, w_shape))
    shapes = x_shape, w_shape, w_shape[:1], convolve(torch, x, w, None, options).shape
    rng = np.random.default_rng(0)
    return [rng.standard_normal(shape).astype(dtype).astype("float64") for shape in shapes]


def results(library, tensors, options):
    x, w, bias, upstream = tensors
    y = convolve(library, x.requires_grad_(), w.requires_grad_(), bias, options)
    return [to_numpy(t) for t in (y.detach(), *library.autograd.grad(y, (x, w), upstream))]


def ours(arrays, options, dtype="float32", layouts=("contiguous",) * 4):
    tensors = [tensor_of(a, dtype, layout) for a, layout in zip(arrays, layouts, strict=True)]
    return results(steppe, tensors, options)


def exact(arrays, options):
    return results(torch, [torch.tensor(array) for array in arrays], options)


def check_accuracy(case, dtypes, layout_sets):
    options = case[2]
    for dtype in dtypes:
        arrays = operands(*case, dtype)
        wanted = exact(arrays, options)
        for target, layouts in itertools.product(SIMD_TARGETS, layout_sets):
            with simd(target):
                got = ours(arrays, options, dtype, layouts)
            for name, result, want in zip(NAMES, got, wanted, strict=True):
                error = np.linalg.norm(result - want) / np.linalg.norm(want)
                assert error < TOLERANCES[dtype], (name, dtype, layouts, target)


def check_receptive_fields(arrays, options, layout="contiguous", names=NAMES):
    """Each result's error is small beside the terms of its own sum."""
    wanted, scales = exact(arrays, options), exact([np.abs(a) for a in arrays], options)
    got = ours(arrays, options, "float32", (layout,) * 4)
    for name, result, want, scale in zip(NAMES, got, wanted, scales, strict=True):
        if name in names:
            finite = np.isfinite(want)
            if name == "dw":  # a small sum may have the rounding error of its neighbours
                scale = np.where(scale == 0, 0, np.maximum(scale, np.median(scale[finite])))
            np.testing.assert_array_equal(result[~finite], want[~finite], name)
            assert (np.abs(result[finite] - want[finite]) <= 1e-5 * scale[finite]).all(), name


@pytest.mark.parametrize("case", CASES)
def test_each_way_of_cutting_the_work_is_accurate(case):
    check_accuracy(CASES[case], TOLERANCES, [("contiguous",) * 4, ("channels_last",) * 4])


def test_any_geometry_and_layout_is_accurate():
    @settings(max_examples=40, derandomize=True, deadline=None, database=None)
    @given(
        st.tuples(st.integers(1, 5), st.integers(17, 100), st.integers(5, 23), st.integers(5, 23)),
        st.integers(17, 100),
        st.tuples(st.integers(0, 4), st.integers(0, 4)),
        st.tuples(st.integers(1, 2), st.integers(1, 2)),
        st.tuples(*[st.sampled_from(LAYOUTS)] * 4),
    )
    def run(shape, outputs, padding, dilation, layouts):
        case = shape, (outputs, shape[1], 3, 3), {"padding": padding, "dilation": dilation}
        check_accuracy(case, ["float32"], [layouts])

    run()


@pytest.mark.parametrize("case", CASES)
def test_any_number_of_threads_gives_the_same_bits(case):
    arrays, options = operands(*CASES[case]), CASES[case][2]
    for array in arrays:
        array.flat[array.size // 3] = 1e9
    one, *others = on_threads(lambda: [result.tobytes() for result in ours(arrays, options)])
    assert all(other == one for other in others)


@pytest.mark.parametrize("value", [np.nan, np.inf, 1e8, -1e36])
@pytest.mark.parametrize("operand", [0, 1, 3], ids=["input", "weight", "gradient"])
@pytest.mark.parametrize(
    "case", ["blocks_of_tiles", "small_tiles", "panels_of_filters", "dilated", "groups", "volume"]
)
def test_an_outlier_reaches_only_its_receptive_field(case, operand, value):
    x_shape, w_shape, options = CASES[case]
    if operand != 0 and not np.isfinite(value):
        # In PyTorch it varies whether such a value meets the padding's zeros.
        x_shape, options = (*x_shape[:-2], *(n + 2 for n in x_shape[-2:])), options | {"padding": 0}
    arrays = operands(x_shape, w_shape, options)
    arrays[0] = np.maximum(arrays[0], 0)
    arrays[3] *= arrays[3] > -0.5
    target = arrays[operand]
    target[tuple(size // 2 for size in target.shape)] = target.flat[-1] = value
    names = ("y",) if operand == 1 and not np.isfinite(value) else NAMES
    for layout in ("contiguous", "channels_last"):
        check_receptive_fields(arrays, options, layout, names)


@pytest.mark.parametrize("size", [3, 30, 100, 300, 1e3, 3e3, 1e4, 1e5])
def test_no_size_of_outlier_slips_through(size, simd_target):
    x_shape, w_shape, options = CASES["blocks_of_tiles"]
    arrays = operands(x_shape, w_shape, options, "float16")
    for array in (arrays[0], arrays[3]):
        array[:, 0, ::7, ::9] = size
    check_receptive_fields(arrays, options)


def test_mostly_huge_values_do_not_overflow():
    x_shape, w_shape, options = CASES["blocks_of_tiles"]
    arrays = operands(x_shape, w_shape, options)
    arrays[0] *= 2.0**125
    arrays[1] *= 2.0**-20
    arrays[3] *= 2.0**-20
    check_receptive_fields(arrays, options)


@pytest.mark.parametrize("case", ["blocks_of_tiles", "panels_of_filters", "volume"])
def test_outputs_that_see_only_zeros_are_exact(case):
    arrays, options = operands(*CASES[case]), CASES[case][2]
    arrays[2][:] = 0
    for array in (arrays[0], arrays[3]):
        array *= np.random.default_rng(1).random(array[:, :1].shape) < 0.05
    check_receptive_fields(arrays, options)


def check_exact(arrays, options, names=NAMES, dtypes=("float32", "float64")):
    wanted = exact(arrays, options)
    for dtype in dtypes:
        for layout in ("contiguous", "channels_last"):
            got = ours(arrays, options, dtype, (layout,) * 4)
            for name, result, want in zip(NAMES, got, wanted, strict=True):
                if name in names:
                    np.testing.assert_array_equal(result, want, f"{name}, {dtype}, {layout}")


def check_zeros(arrays, options):
    """A result is zero if all its terms are, and is otherwise accurate."""
    scales = exact([np.abs(array) for array in arrays], options)
    assert any((scale == 0).any() for scale in scales)
    for name, got, want, scale in zip(
        NAMES, ours(arrays, options), exact(arrays, options), scales, strict=True
    ):
        assert not got[scale == 0].any(), name
        assert np.linalg.norm(got - want) <= 1e-5 * np.linalg.norm(want), name


SOME_CASES = ["blocks_of_tiles", "small_tiles", "panels_of_filters", "dilated", "groups", "volume"]
DISCRETE = {
    "whole_numbers": lambda array: whole_numbers(array.shape, array.size),
    "counts": lambda array: 1.0 * (array > 0),
    "signs": np.sign,
    "sixteenths": lambda array: np.round(array * 8) / 16,
    "rare_events": lambda array: 1.0 * (array > 2.5),
}


@pytest.mark.parametrize("kind", DISCRETE)
@pytest.mark.parametrize("case", SOME_CASES)
def test_sums_of_short_values_are_exact(case, kind, simd_target):
    check_exact([DISCRETE[kind](array) for array in operands(*CASES[case])], CASES[case][2])


def test_wide_whole_numbers_are_exact_while_their_sums_are():
    arrays, options = operands(*CASES["blocks_of_tiles"]), CASES["blocks_of_tiles"][2]
    x, w, bias, upstream = arrays
    check_exact([np.round(x * 2), np.round(w * 2000), np.round(bias), np.sign(upstream)], options)
    check_exact([np.round(array * 50000) for array in arrays], options, dtypes=["float64"])


@pytest.mark.parametrize("case", SOME_CASES)
def test_a_filter_of_one_tap_copies(case):
    arrays, options = operands(*CASES[case]), CASES[case][2]
    weight, arrays[2][:] = arrays[1], 0
    ordinary = weight.copy()
    weight[:] = 0
    for index, filters in enumerate(weight):
        filters[index % len(filters)].flat[index % 9] = 1
    check_exact(arrays, options, ["y"])
    weight[1:] = ordinary[1:]
    np.testing.assert_array_equal(ours(arrays, options)[0][:, 0], exact(arrays, options)[0][:, 0])


def test_one_channel_may_count_beside_ordinary_ones():
    arrays, options = operands(*CASES["blocks_of_tiles"]), CASES["blocks_of_tiles"][2]
    x, weight, bias, _ = arrays
    x[:, 3], weight[5], bias[5] = x[:, 3] > 0, 0, 0
    weight[5, 3] = 1
    np.testing.assert_array_equal(ours(arrays, options)[0][:, 5], exact(arrays, options)[0][:, 5])


@pytest.mark.parametrize("case", SOME_CASES)
def test_an_impulse_gives_the_other_operand(case):
    arrays, options = operands(*CASES[case]), CASES[case][2]
    arrays[3][:] = 0
    arrays[3].flat[arrays[3].size // 3 + 7] = 1
    check_exact(arrays, options, ["dx", "dw"])


@pytest.mark.parametrize("mask", ["causal", "pruned", "by_channel"])
@pytest.mark.parametrize("case", SOME_CASES)
def test_masked_taps_pass_nothing(case, mask, simd_target):
    arrays, options = operands(*CASES[case]), CASES[case][2]
    x, weight, bias, upstream = arrays
    bias[:] = 0
    rng = np.random.default_rng(1)
    if mask == "causal":
        weight[..., 1, 1:] = weight[..., 2, :] = 0
    elif mask == "pruned":
        weight *= rng.random(weight.shape) < 0.5
    else:
        weight[::2, ::2, ..., 2, :] = 0
    for array in (x, upstream):
        array[:, 1:] = 0
        array *= rng.random(array.shape) < 0.3
    check_zeros(arrays, options)


@pytest.mark.parametrize("case", SOME_CASES)
def test_weights_that_met_only_zeros_have_no_gradient(case):
    arrays, options = operands(*CASES[case]), CASES[case][2]
    arrays[0][:, 1, ..., 1:] = 0
    arrays[0][:, 2, ..., ::2] = arrays[3][:, 5, ..., ::2] = 0
    check_zeros(arrays, options)


def test_counts_are_exact_as_a_backend_of_pytorch():
    cells = (torch.randn(2, 16, 32, 32, generator=torch.Generator().manual_seed(0)) > 0).float()
    weight = torch.ones(16, 16, 3, 3)
    want = torch.nn.functional.conv2d(cells.double(), weight.double())
    count = torch.compile(lambda x, w: torch.nn.functional.conv2d(x, w), backend="steppe")
    for _ in range(4):
        assert torch.equal(count(cells, weight).double(), want)


def test_a_large_batch_is_taken_in_pieces():
    x = steppe.randn(1, 8, 64, 64).expand(260, 8, 64, 64)
    y = convolve(steppe, x, steppe.randn(16, 8, 3, 3), None, {"padding": 1})
    assert steppe.equal(y, y[:1].expand_as(y))


def test_weights_changed_through_numpy_are_seen():
    x_shape, w_shape, options = CASES["blocks_of_tiles"]
    x, w, _, _ = operands(x_shape, w_shape, options)
    tensors = steppe.from_numpy(x), steppe.from_numpy(w)
    before = convolve(steppe, *tensors, None, options)
    w *= 2
    assert steppe.equal(convolve(steppe, *tensors, None, options), 2 * before)
