"""What pooling has beyond PyTorch, against ONNX's reference evaluator."""

import math
from functools import partial

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import helper
from onnx.reference import ReferenceEvaluator

import steppe
import steppe.nn.functional as F
from steppe.autograd import grad, gradcheck, gradgradcheck
from support.harness import SIMD_TARGETS, assert_close, lay_out, noting, simd, to_numpy

seeded = settings(max_examples=120, deadline=None, derandomize=True, database=None)
layouts = st.sampled_from(["contiguous", "channels_last"])
planes = st.tuples(st.integers(1, 3), st.integers(1, 3))


def tensor(array, layout="contiguous", dtype=steppe.float64):
    base, view = lay_out(array, layout)
    return view(steppe.from_numpy(np.array(base, order="C")).to(dtype))


def distinct(shape):
    """Values of both signs, too far from each other and from 0 for a small step to meet a kink."""
    rng = np.random.default_rng(shape)
    count = math.prod(shape)
    return ((rng.permutation(count) / count + 0.5) * rng.choice([-1, 1], count)).reshape(shape)


def onnx_pool(name, x, **attributes):
    return ReferenceEvaluator(helper.make_node(name, ["x"], ["y"], **attributes)).run(
        None, {"x": x}
    )[0]


def check_pooling(pool, x, layout, wanted):
    """The values on every target, and the gradient along a random direction."""
    for target in SIMD_TARGETS:
        with simd(target), noting(target):
            assert_close(to_numpy(pool(tensor(x, layout))), wanted, 1e-13)
            assert_close(to_numpy(pool(tensor(x, layout, steppe.float32))), wanted, 1e-5)
    rng = np.random.default_rng(0)
    upstream, direction = rng.standard_normal(wanted.shape), rng.standard_normal(x.shape)
    leaf = tensor(x, layout).requires_grad_()
    (gradient,) = grad(pool(leaf), leaf, tensor(upstream, layout))
    above, below = (to_numpy(pool(tensor(x + step * direction))) for step in (1e-7, -1e-7))
    slope = ((above - below) * upstream).sum() / 2e-7
    assert (to_numpy(gradient) * direction).sum() == pytest.approx(slope, rel=1e-6, abs=1e-6)


@st.composite
def windows(draw):
    """A shape, and the kernel, stride and (before, after) padding of each spatial dimension."""
    rank = draw(st.sampled_from([1, 2, 2, 2, 3]))
    size, kernel, stride = (
        [draw(st.integers(*limits)) for _ in range(rank)] for limits in [(7, 9), (1, 5), (1, 3)]
    )
    padding = [draw(st.tuples(*[st.integers(0, min(3, k - 1))] * 2)) for k in kernel]
    return (*draw(planes), *size), kernel, stride, padding


def onnx_windows(kernel, stride, padding):
    before, after = zip(*padding)
    return {"kernel_shape": kernel, "strides": stride, "pads": [*before, *after]}


@seeded
@given(windows(), layouts, st.booleans())
def test_average_with_padding_on_each_side(geometry, layout, counts_padding):
    shape, *options = geometry
    x = distinct(shape)
    pool = getattr(F, f"avg_pool{len(shape) - 2}d")
    wanted = onnx_pool(
        "AveragePool", x, **onnx_windows(*options), count_include_pad=int(counts_padding)
    )
    check_pooling(lambda x: pool(x, *options, False, counts_padding), x, layout, wanted)


@settings(seeded, max_examples=40)
@given(windows(), layouts, st.integers(2, 3), st.booleans())
def test_dilated_windows(geometry, layout, dilation, counts_padding):
    shape, kernel, stride, padding = geometry
    x = distinct((1, 2, *(n + k * dilation for n, k in zip(shape[2:], kernel))))
    rank = len(kernel)
    padded, inside = (np.pad(y, [(0, 0), (0, 0), *padding]) for y in (x, np.ones_like(x)))
    spans = [(k - 1) * dilation + 1 for k in kernel]
    taps = (..., *(slice(None, None, step) for step in [*stride, *[dilation] * rank]))
    terms, counted = (
        np.lib.stride_tricks.sliding_window_view(y, spans, range(2, 2 + rank))[taps]
        for y in (padded, inside)
    )
    axes = tuple(range(-rank, 0))
    means = terms.sum(axes) / (math.prod(kernel) if counts_padding else counted.sum(axes))
    options = {"kernel_size": kernel, "stride": stride, "padding": padding, "dilation": dilation}
    average, lp = getattr(F, f"avg_pool{rank}d"), getattr(F, f"lp_pool{rank}d")
    check_pooling(partial(average, count_include_pad=counts_padding, **options), x, layout, means)
    norms = (abs(terms) ** 3).sum(axes) ** (1 / 3)
    check_pooling(partial(lp, norm_type=3, absolute=True, **options), x, layout, norms)


def test_onnxs_own_cases_of_average_and_lp_pooling():
    from onnx.backend.test.case import node
    from onnx.backend.test.case.node import averagepool, lppool  # noqa: F401

    cases = [c for c in node._NodeTestCases if c.name.startswith(("test_averagep", "test_lppool"))]
    assert sum("dilations" in case.name for case in cases) >= 3
    for case in cases:
        (op,), (((x,), (wanted,)),) = case.model.graph.node, case.data_sets
        given = {each.name: helper.get_attribute_value(each) for each in op.attribute}
        kernel, rank = given["kernel_shape"], x.ndim - 2
        stride, dilation = (given.get(name, [1] * rank) for name in ("strides", "dilations"))
        pads = given.get("pads", [0] * 2 * rank)
        padding = list(zip(pads[:rank], pads[rank:]))
        if b"SAME" in given.get("auto_pad", b""):
            geometry = zip(x.shape[2:], wanted.shape[2:], kernel, stride, dilation)
            totals = [(m - 1) * s + (k - 1) * d + 1 - n for n, m, k, s, d in geometry]
            order = 1 if given["auto_pad"] == b"SAME_UPPER" else -1
            padding = [(total // 2, total - total // 2)[::order] for total in totals]
        options = {"kernel_size": kernel, "stride": stride, "padding": padding}
        options |= {"dilation": dilation, "ceil_mode": bool(given.get("ceil_mode"))}
        if op.op_type == "LpPool":
            pool = partial(getattr(F, f"lp_pool{rank}d"), norm_type=given["p"], absolute=True)
        else:
            divisor = math.prod(kernel) if given.get("count_include_pad") else None
            options |= {"count_include_pad": False, "divisor_override": divisor}
            pool = getattr(F, f"avg_pool{rank}d")
        found = pool(steppe.from_numpy(x), **options).numpy()
        np.testing.assert_allclose(found, wanted, case.rtol, 1e-4, err_msg=case.name)


@settings(seeded, max_examples=60)
@given(windows(), layouts)
def test_max_with_padding_on_each_side(geometry, layout):
    shape, kernel, stride, padding = geometry
    if len(shape) == 5:
        shape = (1, 2, *shape[2:])  # the reference is a Python loop over the taps
    x = distinct(shape)
    pool = getattr(F, f"max_pool{len(shape) - 2}d")
    # The reference misplaces the padding when all strides are 1, so it is given a padded input.
    padded = np.pad(x, [(0, 0), (0, 0), *padding], constant_values=-np.inf)
    wanted = onnx_pool("MaxPool", padded, kernel_shape=kernel, strides=stride)
    check_pooling(lambda x: pool(x, kernel, stride, padding), x, layout, wanted)
    _, indices = pool(tensor(x, layout), kernel, stride, padding, return_indices=True)
    rows, places = x.reshape(*shape[:2], -1), indices.numpy().reshape(*shape[:2], -1)
    np.testing.assert_array_equal(np.take_along_axis(rows, places, 2).ravel(), wanted.ravel())


@seeded
@given(windows(), layouts, st.sampled_from([1, 2, 3, 4, 7, 10]))
def test_lp_with_padding_on_each_side(geometry, layout, p):
    shape, kernel, stride, padding = geometry
    x = distinct(shape)
    pool = getattr(F, f"lp_pool{len(shape) - 2}d")
    wanted = onnx_pool("LpPool", x, **onnx_windows(kernel, stride, padding), p=p)
    check_pooling(
        lambda x: pool(x, p, kernel, stride, padding=padding, absolute=True), x, layout, wanted
    )


@seeded
@given(
    planes,
    st.lists(st.integers(1, 20), max_size=2) | st.lists(st.integers(1, 4), max_size=5),
    layouts,
    st.integers(1, 4),
)
def test_global_pooling(batch_and_channels, size, layout, p):
    x = distinct((*batch_and_channels, *size))
    check_pooling(F.global_avg_pool, x, layout, onnx_pool("GlobalAveragePool", x))
    check_pooling(F.global_max_pool, x, layout, onnx_pool("GlobalMaxPool", x))
    check_pooling(lambda x: F.global_lp_pool(x, p), x, layout, onnx_pool("GlobalLpPool", x, p=p))


@pytest.mark.parametrize("layout", ["contiguous", "channels_last"])
@pytest.mark.parametrize("shape", [(3, 20, 9, 9), (2, 3, 40, 150), (1, 70, 8, 20)], ids=str)
@pytest.mark.parametrize(("kernel", "stride"), [(2, 1), (5, 2), (8, 3)])
def test_the_widest_padding_on_inputs_of_many_vectors(kernel, stride, shape, layout):
    x = distinct(shape)
    for padding in [((kernel - 1, 0), (0, kernel - 1)), ((0, kernel - 1), (kernel - 1, 1))]:
        for name, filler in [("max_pool2d", -np.inf), ("avg_pool2d", 0)]:
            padded = np.pad(x, [(0, 0), (0, 0), *padding], constant_values=filler)
            wanted = getattr(torch.nn.functional, name)(torch.from_numpy(padded), kernel, stride)
            options = {"kernel_size": kernel, "stride": stride, "padding": padding}
            check_pooling(partial(getattr(F, name), **options), x, layout, wanted.numpy())


def test_a_batch_of_70000_with_channels_last():
    rng = np.random.default_rng(0)
    images, offsets = rng.random((100, 7, 7, 81), np.float32), np.arange(700, dtype=np.float32)
    x = steppe.from_numpy(offsets).view(-1, 1, 1, 1, 1) + steppe.from_numpy(images)
    x = x.view(70_000, 7, 7, 81).permute(0, 3, 1, 2)
    for pool, of_images in [
        (F.avg_pool2d, images.mean((1, 2), np.float64)),
        (F.max_pool2d, images.max((1, 2))),
    ]:
        wanted = offsets[:, None, None] + of_images
        np.testing.assert_allclose(pool(x, 7).numpy().reshape(wanted.shape), wanted, rtol=1e-5)


@pytest.mark.parametrize("p", [1, 2, 3, 2.5, 0.5, -2, math.inf, -math.inf])
def test_the_true_norm_ignores_padding_and_overhang(p):
    x = np.array([[[3.0, -4.0, -1.0, 2.0, -5.0, 6.0]]])
    y = F.lp_pool1d(tensor(x), p, 3, ceil_mode=True, padding=((1, 0),), absolute=True)
    wanted = [np.linalg.norm(part, p) for part in np.split(x.ravel(), [2, 5])]
    np.testing.assert_allclose(to_numpy(y).ravel(), wanted, rtol=1e-14)
    whole = F.global_lp_pool(tensor(x), p)
    np.testing.assert_allclose(whole.item(), np.linalg.norm(x.ravel(), p), rtol=1e-14)


@pytest.mark.parametrize("p", [1, 2, 3, 4, 2.5, 0.5, -1, -2])
def test_second_derivatives_of_the_true_norm(p):
    x = tensor(distinct((1, 2, 4, 3))).requires_grad_()
    for pool in [
        lambda x: F.lp_pool2d(x, p, 3, 2, True, padding=((2, 0), (0, 1)), absolute=True),
        lambda x: F.global_lp_pool(x, p),
    ]:
        assert gradcheck(pool, (x,))
        assert gradgradcheck(pool, (x,))


@pytest.mark.parametrize("absolute", [False, True])
@pytest.mark.parametrize("p", [1, 2, 3, 1.5, 0.5, -1, math.inf])
def test_a_window_of_zeros_has_a_gradient_of_zero(p, absolute):
    x = steppe.tensor([[[0.0, 0.0], [3.0, 4.0]]], requires_grad=True)
    for y in F.lp_pool2d(x, p, (1, 2), absolute=absolute), F.lp_pool1d(x, p, 2, absolute=absolute):
        (gradient,) = grad(y.sum(), x, create_graph=True)
        assert y.flatten()[0].item() == 0
        assert gradient[0, 0].tolist() == [0, 0]
        assert gradient[0, 1, 1].item() > 0
        if p in (2, 3):
            assert grad(gradient.sum(), x)[0][0, 0].tolist() == [0, 0]


def test_the_powers_of_float16_do_not_overflow():
    x = steppe.tensor([[[3000.0, 4000.0]]], dtype=steppe.float16)
    assert F.lp_pool1d(x, 2, 2).item() == F.global_lp_pool(x, 2).item() == 5000


def test_global_pooling_sums_accurately():
    x = steppe.full((1, 2, 1000, 1000), 0.1)
    np.testing.assert_allclose(F.global_avg_pool(x).numpy(), 0.1, rtol=1e-6)
    np.testing.assert_allclose(F.global_lp_pool(x, 2).numpy(), 100, rtol=1e-6)
    np.testing.assert_allclose(F.lp_pool2d(x, 3, 1000).numpy(), 10, rtol=1e-6)


def test_modules_take_the_extensions():
    x, padding = tensor(distinct((2, 3, 7, 8))), ((2, 0), (1, 2))
    norms = steppe.nn.LPPool2d(3, 3, padding=padding, absolute=True)
    assert steppe.equal(norms(x), F.lp_pool2d(x, 3, 3, padding=padding, absolute=True))
    assert repr(norms).endswith("padding=((2, 0), (1, 2)), absolute=True)")
    assert steppe.equal(steppe.nn.AvgPool2d(3, 2, padding)(x), F.avg_pool2d(x, 3, 2, padding))
    y, indices = steppe.nn.MaxPool2d(3, 2, padding, return_indices=True)(x)
    restored = steppe.nn.MaxUnpool2d(3, 2, padding)(y, indices, x.shape)
    assert steppe.equal(restored.flatten(2).gather(2, indices.flatten(2)), y.flatten(2))
    assert ((restored == x) | (restored == 0)).all()


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: F.max_pool2d(x, 3, 1, ((0, 3), (0, 0))), RuntimeError, "less than kernel_size"),
        (lambda x: F.avg_pool2d(x, 3, 1, ((0, 0), (-1, 0))), RuntimeError, "padding from 0"),
        (lambda x: F.avg_pool2d(x, 3, 1, ((0, 1),) * 3), RuntimeError, "each of 2 spatial"),
        (lambda x: F.avg_pool2d(x, 3, 1, ((0, 1, 1), (0, 1))), TypeError, "avg_pool2d"),
        (lambda x: F.avg_pool2d(x, 9, 1, ((0, 1), (0, 1))), RuntimeError, r"\(1, 1, 5, 5\)"),
        (lambda x: F.lp_pool2d(x, 2, 3, padding=2), RuntimeError, "lp_pool2d: .*at most half"),
        (lambda x: F.lp_pool2d(x, math.nan, 3), ValueError, "lp_pool2d: .*NaN"),
        (lambda x: F.global_lp_pool(x, 0), ValueError, "global_lp_pool: .*neither 0"),
        (lambda x: F.global_lp_pool(x.long(), 2), NotImplementedError, "global_lp_pool: .*int64"),
        (lambda x: F.global_avg_pool(x.flatten()), RuntimeError, r"global_avg_pool: .*\(25"),
        (lambda x: F.global_max_pool(x[:, :, :0]), RuntimeError, "global_max_pool: .*empty"),
        (lambda x: F.max_unpool2d(x, x.long() * 100, 2), RuntimeError, "max_unpool2d: .*index 100"),
    ],
)
def test_bad_arguments(call, error, message):
    with pytest.raises(error, match=message):
        call(steppe.ones(1, 1, 5, 5))
