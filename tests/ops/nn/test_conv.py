"""Convolutions and their gradients against PyTorch, over geometries and layouts."""

import warnings

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import steppe
from steppe import nn
from steppe.nn import functional as F
from support.harness import to_numpy
from support.products import LAYOUTS, on_threads, tensor_of, whole_numbers


def conv_and_gradients(library, make, shapes, options):
    """`make(array, position)` gives the input, the weight, the bias and the output's gradient."""
    shapes = (*shapes, shapes[1][:1])
    inputs = [make(whole_numbers(shape, i), i).requires_grad_() for i, shape in enumerate(shapes)]
    output = getattr(library.nn.functional, f"conv{len(shapes[1]) - 2}d")(*inputs, **options)
    upstream = make(whole_numbers(tuple(output.shape), 3), 3)
    return output.detach(), *library.autograd.grad(output, inputs, upstream)


def check(shapes, options, dtypes, layout_sets):
    torch = pytest.importorskip("torch")
    with warnings.catch_warnings(action="ignore"):  # PyTorch remarks on uneven "same" padding
        exact = conv_and_gradients(torch, lambda x, _: torch.tensor(x), shapes, options)
    for dtype in dtypes:
        for layouts in layout_sets:

            def make(array, position, dtype=dtype, layouts=layouts):
                return tensor_of(array, dtype, layouts[position])

            results = conv_and_gradients(steppe, make, shapes, options)
            for name, got, want in zip(("y", "dx", "dw", "db"), results, exact, strict=True):
                want = to_numpy(want.to(getattr(torch, dtype)))
                np.testing.assert_array_equal(to_numpy(got), want, f"{name}, {dtype}, {layouts}")


@st.composite
def geometries(draw, groups, channels, filters, most_spare_columns=7):
    dims = draw(st.integers(1, 3))

    def for_each_axis(low, high):
        return draw(st.tuples(*[st.integers(low, high)] * dims))

    kernel, dilation, padding = for_each_axis(1, 4), for_each_axis(1, 3), for_each_axis(0, 3)
    stride = for_each_axis(1, 4)
    spare = (*for_each_axis(0, 7)[1:], draw(st.integers(0, most_spare_columns)))
    size = [
        max(1, (k - 1) * d + 1 - 2 * p) + extra
        for k, d, p, extra in zip(kernel, dilation, padding, spare, strict=True)
    ]
    if draw(st.integers(0, 5)) == 5:
        stride, padding = 1, "same"
    groups, channels, filters = (draw(st.sampled_from(x)) for x in (groups, channels, filters))
    shapes = (
        (draw(st.integers(1, 3)), groups * channels, *size),
        (groups * filters, channels, *kernel),
    )
    return shapes, {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups}


@st.composite
def extreme_geometries(draw, kind):
    """Strides about as long as the kernel, or kernels much longer than the input."""
    dims = draw(st.integers(1, 3))
    longest = {"strides": (40, 11, 5), "overhang": (400, 30, 9)}[kind][dims - 1]
    axes = []
    for _ in range(dims):
        k = draw(st.integers(1, longest) | st.integers(longest // 2, longest))
        if kind == "strides":
            s, d, p = draw(st.integers(1, k + 2)), 1, draw(st.integers(0, k))
            size = max(1, k - 2 * p) + draw(st.integers(0, 5 * s))
        else:
            s, d = (draw(st.sampled_from([1, 1, 2, 3])) for _ in range(2))
            p, size = draw(st.integers(k * d // 2, k * d + 1)), draw(st.integers(1, k // 4 + 1))
        axes.append((size, k, s, p, d))
    size, kernel, stride, padding, dilation = zip(*axes, strict=True)
    groups, channels, filters = draw(
        st.sampled_from([(1, 1, 1), (1, 3, 20), (2, 2, 3), (9, 1, 1), (1, 18, 5)])
    )
    shapes = (
        (draw(st.integers(1, 3)), groups * channels, *size),
        (groups * filters, channels, *kernel),
    )
    return shapes, {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups}


FAMILIES = {
    "long_strides": (100, extreme_geometries("strides")),
    "overhang": (60, extreme_geometries("overhang")),
    "general": (200, geometries([1, 2, 3], [1, 2, 3, 5, 17], [1, 3, 16, 20, 35, 70])),
    "narrow_groups": (100, geometries([1, 2, 7], [1, 2, 4], [1, 2, 3, 4, 7], 70)),
    "depthwise": (100, geometries([8, 16, 19, 40], [1], [1], 24)),
}


@pytest.mark.parametrize("family", FAMILIES)
def test_sums_of_whole_numbers_are_exact(family, simd_target):
    examples, strategy = FAMILIES[family]

    @settings(max_examples=examples, derandomize=True, deadline=None, database=None)
    @given(
        strategy,
        st.sampled_from(["float32", "float64", "float16", "bfloat16"]),
        st.tuples(*[st.sampled_from(LAYOUTS)] * 4),
    )
    def run(geometry, dtype, layouts):
        check(*geometry, [dtype], [layouts])

    run()


# Dense 3x3 windows are in test_winograd.py.
CASES = {
    "many_small_images": ((67, 16, 4, 4), (32, 16, 3, 2), {"padding": 1}),
    "rows_of_an_image": ((3, 3, 45, 37), (70, 3, 5, 5), {"padding": 2}),
    "pieces_of_a_row": ((2, 5, 2, 1300), (20, 5, 2, 3), {"padding": 1}),
    "large_weights": ((1, 131, 7, 7), (150, 131, 2, 5), {"padding": 1}),
    "large_weights_many_pixels": ((3, 120, 29, 28), (130, 120, 2, 5), {"padding": 1}),
    "long_kernel": ((1, 2, 1500), (3, 2, 1100), {}),
    "kernel_longer_than_input": ((2, 4, 30), (5, 4, 900), {"padding": 899}),
    "frames": ((2, 1, 8240), (50, 1, 400), {"stride": 160}),
    "patches_of_many_images": ((9, 3, 210, 200), (4, 3, 8, 8), {"stride": 8}),
    "strided": ((4, 20, 31, 30), (24, 20, 3, 3), {"stride": 2, "padding": 1}),
    "taps_far_apart": ((2, 4, 30, 31), (8, 4, 3, 3), {"dilation": 24, "padding": 24}),
    "pointwise": ((3, 40, 13, 12), (70, 20, 1, 1), {"groups": 2}),
    "pointwise_strided": ((3, 40, 13, 12), (70, 40, 1, 1), {"stride": 2}),
    "as_wide_as_the_input": ((5, 1, 20, 33), (32, 1, 4, 33), {}),
    "as_wide_with_channels": ((5, 4, 9, 6), (6, 2, 4, 6), {"groups": 2}),
    "as_large_as_the_input": ((5, 6, 4, 3), (20, 3, 4, 3), {"groups": 2}),
    "depthwise": ((2, 24, 19, 20), (24, 1, 3, 3), {"padding": 1, "groups": 24}),
    "depthwise_strided": ((2, 20, 67, 70), (20, 1, 3, 3), {"stride": 2, "groups": 20}),
    "depthwise_small_maps": ((3, 200, 7, 7), (200, 1, 5, 5), {"padding": 2, "groups": 200}),
    "depthwise_many_slices": ((1, 210, 9, 20), (210, 1, 7, 7), {"padding": 3, "groups": 210}),
    "depthwise_long_rows": ((2, 17, 1, 4500), (17, 1, 1, 9), {"groups": 17}),
    "depthwise_bands": ((2, 48, 45, 30), (48, 1, 3, 3), {"padding": 1, "groups": 48}),
    "depthwise_bands_of_padding": ((1, 32, 9, 90), (32, 1, 3, 3), {"padding": 20, "groups": 32}),
    "depthwise_dilated": ((1, 19, 61, 50), (19, 1, 3, 2), {"dilation": 3, "groups": 19}),
    "depthwise_volume": ((1, 16, 9, 20, 21), (16, 1, 1, 3, 3), {"groups": 16}),
    "channel_multiplier": ((2, 19, 20, 33), (38, 1, 3, 3), {"padding": 1, "groups": 19}),
    "narrow_groups": ((2, 36, 30, 30), (36, 4, 3, 3), {"padding": 1, "groups": 9}),
    "one_channel": ((1, 1, 150, 170), (1, 1, 3, 3), {"padding": 1}),
    "one_channel_many_images": ((70, 1, 14, 14), (6, 1, 3, 3), {"padding": 1}),
    "few_outputs": ((1, 130, 40, 47), (3, 130, 3, 3), {"padding": 1}),
    "one_column": ((2, 2, 300, 1), (2, 2, 5, 1), {"padding": (2, 0)}),
    "volume": ((2, 6, 9, 20, 18), (33, 6, 3, 3, 3), {"padding": 1}),
}


@pytest.mark.parametrize("case", CASES)
def test_each_way_of_cutting_the_work(case, simd_target):
    *shapes, options = CASES[case]
    first, last = "contiguous", "channels_last"
    layout_sets = [(first,) * 4, (last,) * 4, (last, first, first, first)]
    check(shapes, options, ["float32", "float64", "float16"], layout_sets)


@pytest.mark.parametrize("case", CASES)
def test_any_number_of_threads_gives_the_same_bits(case):
    *shapes, options = CASES[case]

    def work():
        results = conv_and_gradients(
            steppe, lambda x, _: tensor_of(x / 7, "float32"), shapes, options
        )
        return [to_numpy(result).tobytes() for result in results]

    one, *others = on_threads(work)
    assert all(other == one for other in others)


@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize("layout", ["contiguous", "channels_last"])
@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize(("channels", "groups"), [(1, 1), (8, 2), (20, 20), (48, 1)])
def test_a_special_weight_stays_in_its_field_when_transposed(
    channels, groups, stride, layout, value
):
    weight = np.ones((channels, channels // groups, 3, 3))
    for dtype in ("float32", "float64", "float16"):
        x = tensor_of(np.ones((2, channels, 12, 12)), dtype, layout)
        results = []
        for corner in (1, value):
            weight[-1, -1, 0, 0] = corner
            y = F.conv_transpose2d(x, tensor_of(weight, dtype, layout), None, stride, groups=groups)
            results.append(to_numpy(y).copy())
        expected, actual = results
        expected[:, -1, : 12 * stride : stride, : 12 * stride : stride] = value
        np.testing.assert_allclose(actual, expected, rtol=1e-4)


PADDED_CASES = {
    "implicit_gemm": ((2, 20, 9, 8), (24, 20, 2, 5), {"padding": 2}),
    "strided": ((2, 20, 11, 10), (24, 20, 3, 3), {"stride": 2, "padding": 1}),
    "taps_far_apart": ((2, 4, 9, 9), (8, 4, 3, 3), {"dilation": 12, "padding": 12}),
    "long_stride": ((2, 2, 23, 22), (6, 2, 7, 6), {"stride": 4, "padding": 2}),
    "kernel_longer_than_input": ((2, 8, 5), (16, 8, 301), {"padding": 300}),
    "one_tap": ((2, 20, 12, 12), (24, 20, 1, 1), {"padding": 1}),
    "depthwise": ((2, 24, 5, 4), (24, 1, 3, 3), {"padding": 1, "groups": 24}),
    "rows": ((2, 2, 10, 37), (3, 2, 3, 3), {"padding": 1}),
    "columns": ((2, 1, 20, 37), (1, 1, 3, 3), {"padding": 1}),
    "winograd": ((2, 32, 18, 17), (32, 32, 3, 3), {"padding": 1}),
    "volume": ((1, 16, 3, 12, 12), (32, 16, 3, 3, 3), {"padding": 1}),
}


def by_windows(x, weight, upstream, padding, stride=1, dilation=1, groups=1):
    """The result and both gradients, as sums over the windows of an input padded with zeros."""
    padded = np.pad(x, [(0, 0)] * 2 + [(padding, padding)] * (x.ndim - 2))
    y, dx, dw = np.zeros_like(upstream), np.zeros_like(padded), np.zeros_like(weight)
    filters, channels = len(weight) // groups, weight.shape[1]
    for index, *tap in np.ndindex(len(weight), *weight.shape[2:]):
        first = index // filters * channels
        window = (slice(None), slice(first, first + channels)) + tuple(
            slice(t * dilation, t * dilation + (size - 1) * stride + 1, stride)
            for t, size in zip(tap, y.shape[2:], strict=True)
        )
        taps = weight[index, :, *tap].reshape(-1, *[1] * len(tap))
        y[:, index] += (padded[window] * taps).sum(1)
        dx[window] += upstream[:, index, None] * taps
        dw[index, :, *tap] = (padded[window] * upstream[:, index, None]).sum((0, *range(2, x.ndim)))
    return y, dx[..., *[slice(padding, -padding)] * (x.ndim - 2)], dw


@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize("operand", [1, 2], ids=["weight", "gradient"])
@pytest.mark.parametrize("case", PADDED_CASES)
def test_a_special_value_meets_the_padding_as_zeros(case, operand, value, simd_target):
    *shapes, options = PADDED_CASES[case]
    convolve = getattr(F, f"conv{len(shapes[0]) - 2}d")
    shapes.append(tuple(convolve(*map(steppe.zeros, shapes), **options).shape))
    arrays = [np.random.default_rng(0).uniform(0.5, 1, shape) for shape in shapes]
    arrays[operand].flat[0] = value
    with np.errstate(invalid="ignore"):
        expected = by_windows(*arrays, **options)
    for dtype in ("float32", "float64", "bfloat16"):
        for layout in ("contiguous", "channels_last"):
            x, weight, upstream = (tensor_of(array, dtype, layout) for array in arrays)
            y = convolve(x.requires_grad_(), weight.requires_grad_(), **options)
            results = y.detach(), *steppe.autograd.grad(y, (x, weight), upstream)
            for name, got, want in zip(("y", "dx", "dw"), results, expected, strict=True):
                np.testing.assert_allclose(to_numpy(got), want, 2e-2, err_msg=f"{name}, {dtype}")


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_special_value_reaches_only_its_receptive_field(value):
    x = np.ones((2, 32, 12, 12))
    x[0, 5, 6, 11] = value
    y = F.conv2d(tensor_of(x, "float32"), steppe.ones(32, 32, 3, 3), padding=1).numpy()
    np.testing.assert_array_equal(y[0, :, 5:8, 10:], value)
    y[0, :, 5:8, 10:] = 0
    assert np.isfinite(y).all()


@pytest.mark.parametrize("layout", ["contiguous", "channels_last"])
@pytest.mark.parametrize("width", [7, 29])
@pytest.mark.parametrize(("channels", "groups"), [(1, 1), (8, 2), (20, 20)])
def test_an_infinity_reaches_only_the_weights_that_met_it(channels, groups, width, layout):
    image = np.ones((2, channels, 6, width))
    image[0, -1, 0, -1] = np.inf
    weight = steppe.ones(channels, channels // groups, 3, 3, requires_grad=True)
    y = F.conv2d(tensor_of(image, "float32", layout), weight, groups=groups)
    y.sum().backward()
    reached = slice(-channels // groups, None)
    for result, place in ((y, (0, reached, 0, -1)), (weight.grad, (reached, -1, 0, -1))):
        values = to_numpy(result).copy()
        np.testing.assert_array_equal(values[place], np.inf)
        values[place] = 0
        assert np.isfinite(values).all()


@pytest.mark.parametrize("layout", ["contiguous", "channels_last"])
@pytest.mark.parametrize(
    ("shape", "kernel"), [((2, 16, 300, 300), (1, 2)), ((1, 1, 1, 60_100), (1, 60_000))]
)
def test_long_sums_of_one_sign_stay_accurate(shape, kernel, layout):
    channels = shape[1]
    x = tensor_of(np.full(shape, 0.1), "float32", layout)
    weight = steppe.ones(channels, 1, *kernel, requires_grad=True)
    y = F.conv2d(x, weight, groups=channels)
    y.sum().backward()
    np.testing.assert_allclose(to_numpy(y), 0.1 * kernel[1], rtol=1e-5)
    np.testing.assert_allclose(to_numpy(weight.grad), 0.1 * y.numel() / channels, rtol=1e-5)


@pytest.mark.parametrize("layout", ["contiguous", "channels_last"])
def test_a_volume_keeps_its_layout(layout):
    x = tensor_of(np.ones((2, 3, 4, 4, 4)), "float64", layout)
    assert F.conv3d(x, x.new_ones(3, 3, 3, 3, 3), padding=1).stride() == x.stride()


def test_an_empty_batch_gives_zero_gradients():
    layer = nn.Conv2d(3, 4, 3)
    output = layer(steppe.ones(0, 3, 8, 8))
    output.sum().backward()
    assert output.shape == (0, 4, 6, 6)
    assert not layer.weight.grad.numpy().any() and not layer.bias.grad.numpy().any()


def test_extreme_arguments_are_computed_or_refused():
    x, weight = steppe.ones(1, 1, 3, requires_grad=True), steppe.ones(1, 1, 3)
    y = F.conv1d(x, weight, stride=2**63 - 1, padding=2**40, dilation=2**40)
    y.sum().backward()
    assert y.tolist() == [[[1]]] and x.grad.tolist() == [[[1, 0, 0]]]
    for name in ("padding", "dilation"):
        with pytest.raises(RuntimeError, match="too large"):
            F.conv1d(x, weight, **{name: 2**63 - 1})


def test_errors_give_the_sizes():
    with pytest.raises(RuntimeError, match=r"expects 64 input channels, .* \(8, 3, 9, 9\) has 3"):
        nn.Conv2d(64, 8, 3)(steppe.ones(8, 3, 9, 9))
    with pytest.raises(RuntimeError, match=r"conv1d: the kernel spans 5 .* padded input has 4"):
        nn.Conv1d(1, 1, 3, dilation=2)(steppe.ones(1, 1, 4))


@pytest.mark.parametrize("dims", [1, 2, 3])
@pytest.mark.parametrize(
    "options", [{}, {"stride": 2, "padding": 1, "bias": False}, {"padding": "same", "groups": 2}]
)
def test_layers_match_pytorch(dims, options):
    torch = pytest.importorskip("torch")
    ours, theirs = (getattr(t.nn, f"Conv{dims}d")(4, 6, 3, **options) for t in (steppe, torch))
    assert repr(ours) == repr(theirs)
    theirs.load_state_dict({k: torch.tensor(to_numpy(v)) for k, v in ours.state_dict().items()})
    x = steppe.randn(2, 4, *[5] * dims)
    want = theirs(torch.tensor(x.numpy()))
    np.testing.assert_allclose(to_numpy(ours(x)), to_numpy(want), atol=1e-5)


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"groups": 3}, ValueError),
        ({"padding": "full"}, ValueError),
        ({"padding": "same", "stride": 2}, ValueError),
        ({"padding_mode": "edge"}, ValueError),
    ],
)
def test_layers_refuse_bad_options(options, error):
    with pytest.raises(error, match="Conv2d"):
        nn.Conv2d(4, 6, 3, **options)
