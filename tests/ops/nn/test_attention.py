"""The blocked attention kernels against PyTorch in float64, at sizes that take several blocks."""

import math

import numpy as np
import pytest

import steppe
from steppe.nn.functional import scaled_dot_product_attention as attention
from support.compiling import assert_replays
from support.harness import noting, to_numpy
from support.oracle import ROUNDING
from support.products import on_threads, on_unit, tensor_of

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.usefixtures("simd_target")

UNITS = steppe._C._bfloat16_units()
DTYPES = ["float32", "float64", "bfloat16", "float16"]
# Heads, heads of keys, queries, keys, and the sizes of a key and of a value.
SHAPES = [
    (2, 2, 130, 261, 32, 32),
    (1, 1, 197, 70, 7, 81),
    (4, 2, 33, 129, 65, 3),
    (6, 1, 13, 40, 16, 24),
    (3, 3, 1, 2300, 24, 40),
    (4, 2, 1, 1100, 64, 64),
    (3, 1, 1, 131, 5, 17),
    (16, 2, 1, 1030, 33, 16),
    (2, 1, 2, 9, 80, 1),
    (1, 1, 67, 1153, 1, 8),
    (1, 1, 70, 75, 100, 150),
]


@pytest.fixture(autouse=True)
def _no_bfloat16_unit():
    """A unit rounds the weights, and has tests of its own."""
    with on_unit("none"):
        yield


def operands(shape, batch=2, seed=0):
    """The query, the key, the value and the result's gradient."""
    heads, key_heads, queries, keys, depth, value_depth = shape
    rng = np.random.default_rng(seed)
    ends = [(heads, queries, depth), (key_heads, keys, depth), (key_heads, keys, value_depth)]
    return [rng.standard_normal((batch, *end)) for end in [*ends, (heads, queries, value_depth)]]


def results(library, query, key, value, grad, mask=None, **options):
    inputs = [query, key, value]
    if mask is not None and mask.is_floating_point():
        inputs.append(mask)
    for x in inputs:
        x.requires_grad_()
    function = library.nn.functional.scaled_dot_product_attention
    output = function(query, key, value, mask, enable_gqa=True, **options)
    return [to_numpy(x) for x in (output.detach(), *library.autograd.grad(output, inputs, grad))]


def ours_and_exact(arrays, dtype="float32", layout="contiguous", **options):
    tensors = [
        steppe.from_numpy(x) if x.dtype == bool else tensor_of(x, dtype, layout) for x in arrays
    ]
    twins = [torch.tensor(to_numpy(x if x.dtype == steppe.bool else x.double())) for x in tensors]
    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
        return results(steppe, *tensors, **options), results(torch, *twins, **options)


def check(arrays, dtype="float32", layout="contiguous", largest_score=4, **options):
    """Allows one rounding to the dtype, and those of the scores and sums in float32 or float64."""
    ours, exact = ours_and_exact(arrays, dtype, layout, **options)
    rounding = ROUNDING["float64" if dtype == "float64" else "float32"]
    for name, got, want in zip(["output", "query", "key", "value", "mask"], ours, exact):
        with noting(name, dtype, layout, options):
            terms = max(np.abs(want).max(), 1)
            np.testing.assert_allclose(
                got, want, rtol=ROUNDING[dtype], atol=8 * largest_score * rounding * terms
            )


@pytest.mark.parametrize("shape", SHAPES, ids=str)
@pytest.mark.parametrize("is_causal", [False, True])
def test_every_shape_of_panel(shape, is_causal):
    for dtype in DTYPES:
        check(operands(shape), dtype, is_causal=is_causal)


@pytest.mark.parametrize("layout", ["transposed", "sliced", "padded", "expanded", "channels_last"])
def test_strided_operands(layout):
    for shape in (SHAPES[2], SHAPES[6]):
        for dtype in ("float32", "bfloat16"):
            check(operands(shape), dtype, layout, largest_score=16)


@pytest.mark.parametrize("shape", [SHAPES[i] for i in (0, 3, 5, 8)], ids=str)
def test_masks_that_broadcast(shape):
    heads, _, queries, keys = shape[:4]
    rng = np.random.default_rng(1)
    for sizes in [(queries, keys), (2, 1, 1, keys), (heads, queries, 1), (2, heads, queries, keys)]:
        bias, seen = rng.standard_normal(sizes), rng.random(sizes) < 0.7
        for dtype in DTYPES[:3]:
            check([*operands(shape), seen], dtype)
            check([*operands(shape), np.where(seen, bias, -math.inf)], dtype, largest_score=8)


@pytest.mark.parametrize("queries", [1, 70])
def test_masks_that_hide_whole_blocks_and_rows(queries):
    arrays, places = operands((2, 2, queries, 2200, 8, 8), batch=1), np.arange(2200)[None]
    for seen in (places < 5, places > 2100, places < 0, places < 31 * np.arange(queries)[:, None]):
        check([*arrays, seen])
        check([*arrays, np.where(seen, 0, -math.inf)])
    window = np.abs(places - 31 * np.arange(queries)[:, None]) < 40
    for unit in UNITS:
        with on_unit(unit):
            ours, exact = ours_and_exact([*arrays, window & (places > 1900)], "bfloat16")
        for got, want in zip(ours, exact, strict=True):
            assert np.linalg.norm(got - want) <= ROUNDING["bfloat16"] * np.linalg.norm(want)


def test_the_lowest_finite_mask_leaves_equal_weights():
    arrays = operands((1, 1, 20, 150, 8, 8))
    lowest = np.full((20, 150), float(np.finfo("float32").min))
    check([*arrays, lowest])


@pytest.mark.parametrize("queries", [1, 40])
@pytest.mark.parametrize("special", [math.nan, math.inf, -math.inf])
@pytest.mark.parametrize("operand", range(4))
def test_specials_reach_the_same_results(queries, special, operand):
    seen = np.ones((queries, 300), bool)
    seen[:, 128:256] = False
    for place in (0, 200, -1):
        for masks in ([], [seen]):
            arrays = operands((2, 2, queries, 300, 8, 8), batch=1)
            arrays[operand][0, 1, place % arrays[operand].shape[2], 3] = special
            ours, exact = ours_and_exact([*arrays, *masks])
            np.testing.assert_allclose(ours[0], exact[0], atol=1e-5)
            for got, want in zip(ours[1:], exact[1:], strict=True):
                np.testing.assert_array_equal(np.isfinite(got), np.isfinite(want))


@pytest.mark.parametrize("unit", UNITS)
@pytest.mark.parametrize("shape", [*SHAPES[:4], (2, 1, 40, 33, 130, 130), SHAPES[9]], ids=str)
def test_a_bfloat16_unit_rounds_only_the_weights(unit, shape):
    arrays = operands(shape, batch=1)
    seen = np.random.default_rng(1).random(shape[2:4]) < 0.7
    for masks, options in [([], {}), ([], {"is_causal": True}), ([seen], {})]:
        with on_unit(unit):
            ours, exact = ours_and_exact([*arrays, *masks], "bfloat16", **options)
        sizes = [*arrays[:2], np.abs(arrays[2]), arrays[3], *masks]
        terms = ours_and_exact(sizes, "bfloat16", **options)[1][0]
        rounding = ROUNDING["bfloat16"]
        assert (np.abs(ours[0] - exact[0]) <= rounding * (terms + np.abs(exact[0]))).all()
        for got, want in zip(ours[1:], exact[1:], strict=True):
            assert np.linalg.norm(got - want) <= rounding * np.linalg.norm(want)


@pytest.mark.parametrize("unit", UNITS)
@pytest.mark.parametrize(
    "sizes",
    [(1, 1, 1e-39), (1e-39, 1e38, 1), (1e38, 1e-39, 1), (1, 1, 1e30), (1e5, 1e5, 1)],
    ids=str,
)
def test_a_bfloat16_unit_leaves_extremes_to_float32(unit, sizes):
    arrays = [np.tanh(x) * size for x, size in zip(operands((1, 1, 64, 64, 8, 8)), [*sizes, 1])]
    want = results(steppe, *(tensor_of(x, "bfloat16") for x in arrays))
    with on_unit(unit):
        got = results(steppe, *(tensor_of(x, "bfloat16") for x in arrays))
    np.testing.assert_equal(got, want)
    assert want[0].any()


def test_a_later_nan_key_is_hidden():
    query, key, value, _ = (steppe.tensor(x) for x in operands((1, 1, 100, 100, 8, 8)))
    want = attention(query, key, value, is_causal=True)
    key[:, :, 70] = math.nan
    got = attention(query, key, value, is_causal=True)
    assert steppe.equal(got[:, :, :70], want[:, :, :70])
    assert got[:, :, 70:].isnan().all()


@pytest.mark.parametrize("shape", [SHAPES[0], SHAPES[4]], ids=str)
def test_confident_rows(shape):
    query, *rest = operands(shape)
    check([30 * query, *rest], largest_score=120)


@pytest.mark.parametrize(("dtype", "gap"), [("float32", 95), ("float64", 720)])
@pytest.mark.parametrize("top", [0, 299])
@pytest.mark.parametrize("queries", [1, 20])
def test_subnormal_weights_count(dtype, gap, top, queries):
    key, value = np.zeros((1, 300, 1)), np.ones((1, 300, 1))
    key[0, top], value[0, top] = gap, 0
    ones = np.ones((1, queries, 1))
    ours, exact = ours_and_exact([ones, key, value, ones], dtype)
    for got, want in zip(ours, exact):
        assert (want != 0).any()
        np.testing.assert_allclose(got, want, rtol=1e-3, atol=np.finfo(dtype).smallest_subnormal)


@pytest.mark.parametrize(("dtype", "size"), [("float32", 1e30), ("float64", 1e300)])
def test_huge_values_do_not_overflow(dtype, size):
    query, key, value, grad = operands(SHAPES[2])
    check([query, key, size * value, grad], dtype)
    check([query, key, value, size * grad], dtype)


@pytest.mark.parametrize(
    "shape", [(1, 1, 300, 520, 16, 16), (6, 3, 70, 300, 8, 8), SHAPES[4]], ids=str
)
@pytest.mark.parametrize("options", [{}, {"is_causal": True}, {"dropout_p": 0.3}], ids=str)
def test_any_number_of_threads_gives_the_same_bits(shape, options):
    arrays = operands(shape, batch=1)
    if "is_causal" not in options:
        arrays.append(np.linspace(-1, 1, shape[3])[None])

    def work():
        steppe.manual_seed(0)
        return results(steppe, *(tensor_of(x, "float32") for x in arrays), **options)

    first, *others = on_threads(work)
    for other in others:
        for got, want in zip(other, first, strict=True):
            np.testing.assert_array_equal(got, want)


@pytest.mark.parametrize("shape", [SHAPES[i] for i in (0, 3, 5, 6)], ids=str)
@pytest.mark.parametrize("is_causal", [False, True])
def test_dropout_is_the_same_in_every_pass(shape, is_causal):
    *inputs, grad = (steppe.tensor(x, requires_grad=True) for x in operands(shape))
    output = attention(*inputs, dropout_p=0.25, is_causal=is_causal, enable_gqa=True)
    fused = steppe.autograd.grad(output, inputs, grad, retain_graph=True)
    composed = steppe.autograd.grad(output, inputs, grad, create_graph=True)
    for got, want in zip(fused, composed, strict=True):
        np.testing.assert_allclose(got.numpy(), want.detach().numpy(), atol=1e-12)
    # The output is linear in the values.
    assert (output * grad).sum().item() == pytest.approx((fused[2] * inputs[2]).sum().item())


def test_dropout_is_independent_across_heads_queries_and_keys():
    x = steppe.zeros(2, 2, 160, 1)
    kept = attention(x, x, steppe.eye(160), dropout_p=0.25).numpy() != 0
    assert abs(kept.mean() - 0.75) < 0.01
    for axis, shifts in enumerate([[1], [1], [1, 16, 64], [1, 32, 128]]):
        for shift in shifts:
            assert abs((kept & np.roll(kept, shift, axis)).mean() - 0.75**2) < 0.01
    assert not attention(x, x, x + 1, dropout_p=1.0).any()


def test_compiled_dropout_draws_anew():
    def step(x):
        x = x.detach().requires_grad_()
        output = attention(x, x, x, dropout_p=0.5, is_causal=True)
        return output.detach(), *steppe.autograd.grad(output.square().sum(), x)

    def scenario(compile):
        run, x = compile(step), steppe.randn(2, 2, 40, 8)
        for _ in range(6):
            yield run(x)

    assert_replays(scenario)


def test_heads_of_a_projection_merge_without_a_copy():
    query, key, value = steppe.randn(2, 9, 3, 4, 8).permute(2, 0, 3, 1, 4)
    assert attention(query, key, value).transpose(1, 2).is_contiguous()


def test_the_result_may_change_in_place_where_pytorch_allows_it():
    def gradient(t):
        query, key, value, _ = (t.tensor(x, requires_grad=True) for x in operands(SHAPES[1]))
        t.nn.functional.scaled_dot_product_attention(query, key, value).mul_(2).sum().backward()
        return query.grad.numpy()

    np.testing.assert_allclose(gradient(steppe), gradient(torch), atol=1e-12)
