"""Holds the CUDA kernels to the CPU's, on shapes that reach each of their routes.

The table of ops covers dtypes, layouts and errors with small samples. These are larger: they have
packs and ragged ends, several tiles, and sums that are split over blocks.
"""

import itertools
import math

import numpy as np
import pytest

import steppe
import steppe.nn.functional as F

pytestmark = pytest.mark.skipif(not steppe.cuda.is_available(), reason="needs CUDA")
EMULATED = steppe.cuda.is_available() and steppe.cuda.get_device_name() == "CPU emulation"

TOLERANCES = {
    steppe.float64: 1e-11,
    steppe.float32: 2e-5,
    steppe.float16: 3e-3,
    steppe.bfloat16: 2e-2,
}
FLOATS = list(TOLERANCES)


def cases(name, *values):
    # A function's text holds its address, which differs between xdist's workers.
    ids = [getattr(value, "__name__", str(value)) for value in values]
    return pytest.mark.parametrize(name, values, ids=ids)


def last(x):
    """The same values with dimension 1 innermost."""
    return x.movedim(1, -1).contiguous().movedim(-1, 1)


def same(x):
    return x


def shifted(x):
    """The same values, one element past an aligned address."""
    return steppe.cat([x.flatten()[:1], x.flatten()])[1:].view(x.shape)


layouts = pytest.mark.parametrize("layout", [same, last, shifted])


@pytest.fixture(autouse=True)
def _no_late_errors():
    yield
    steppe.cuda.synchronize()


def outcome(function, inputs, device, widen):
    leaves = [x.to(device).detach() for x in inputs]
    leaves = [x.double() if widen and x.is_floating_point() else x for x in leaves]
    wanted = [x.requires_grad_() for x in leaves if x.is_floating_point()]
    results = function(*leaves)
    results = list(results) if isinstance(results, tuple | list) else [results]
    if results[0].requires_grad:
        # Eighths are exact in every dtype.
        seed = np.random.default_rng(1).integers(-8, 9, tuple(results[0].shape)) / 8
        seed = steppe.empty_like(results[0]).copy_(steppe.tensor(seed))
        results += steppe.autograd.grad(results[0], wanted, seed)
    assert all(result.device.type == device for result in results)
    return [result.detach().cpu() for result in results]


def assert_agrees(function, *inputs):
    """Compares results and gradients with the CPU's in float64, relative to their largest value."""
    got, want = outcome(function, inputs, "cuda", False), outcome(function, inputs, "cpu", True)
    for number, (ours, theirs) in enumerate(zip(got, want, strict=True)):
        tolerance = TOLERANCES.get(ours.dtype, 0)
        ours, theirs = ours.double().numpy(), theirs.double().numpy()
        scale = np.abs(theirs[np.isfinite(theirs)]).max(initial=0)
        np.testing.assert_allclose(
            ours, theirs, rtol=0, atol=tolerance * scale, err_msg=f"result {number}"
        )


def randn(*shape, dtype=steppe.float32):
    return steppe.randn(*shape).to(dtype)


@cases("dtype", *FLOATS)
@cases("shape", (4099,), (3, 8, 12, 20), (5, 3, 7, 7), (2**20 + 3,))
def test_elementwise_with_broadcasts(shape, dtype):
    x = randn(*shape, dtype=dtype)
    assert_agrees(lambda a, b: (a * b, a + 2, a > b, shifted(a) - b), x, randn(*shape, dtype=dtype))
    if len(shape) == 4:
        for other in [(shape[1], 1, 1), shape[3:], (shape[0], 1, shape[2], 1)]:
            assert_agrees(lambda a, b: (a * b, last(a) + b), x, randn(*other, dtype=dtype))


def test_elementwise_across_layouts():
    assert_agrees(lambda a, b: a * b.t(), randn(520, 512), randn(512, 520))
    assert_agrees(lambda a, b: a * b.t(), randn(2, 520, 512), randn(512, 520))


@cases("dtype", steppe.uint8, steppe.float16, steppe.float32, steppe.int64)
@cases("shape", (130, 70), (3, 1500), (1500, 2), (2, 67, 5, 33), (2, 3, 40, 41), (4, 4, 4, 16))
def test_copies_in_every_order(shape, dtype):
    x = steppe.randint(0, 250, shape).to(dtype)
    for order in itertools.permutations(range(len(shape))):
        for view in (same, lambda t: t[..., 1:], lambda t: t[::2]):
            got = view(x.cuda()).permute(order).contiguous().cpu()
            assert steppe.equal(got, view(x).permute(order))


REDUCED = [
    ((70001,), (0,)),
    ((65536,), (0,)),
    ((3, 20000), (1,)),
    ((300, 36), (1,)),
    ((5000, 3), (1,)),
    ((5000, 3), (0,)),
    ((1000, 64), (0,)),
    ((7, 2500), (0,)),
    ((6, 12, 20, 20), (0, 2, 3)),
    ((6, 12, 20, 20), (1, 3)),
    ((9, 300, 8), (1,)),
]


@layouts
@cases("dtype", steppe.float32, steppe.float64, steppe.bfloat16)
@pytest.mark.parametrize("shape, dims", REDUCED, ids=str)
def test_sums(shape, dims, dtype, layout):
    layout = layout if len(shape) > 1 or layout is not last else same
    x = randn(*shape, dtype=dtype) + 1
    assert_agrees(lambda t: (layout(t).sum(dims), layout(t).var(dims), (t > 1).sum(dims)), x)


@cases("dtype", steppe.float32, steppe.int32)
@pytest.mark.parametrize("shape, dims", REDUCED, ids=str)
def test_extremes_take_the_first_tie_and_the_first_nan(shape, dims, dtype):
    x = steppe.randint(-20, 20, shape).to(dtype)
    if dtype.is_floating_point:
        x = steppe.where(steppe.rand(shape) < 2e-4, math.nan, x)

    def extremes(t):
        t = t.detach()
        return (*t.max(dims[0]), *t.min(dims[-1]), t.argmax(), t.amin(dims))

    assert_agrees(extremes, x)


IMAGES = [(4, 8, 24, 24), (40, 12, 7, 7), (3, 3, 50, 51), (16, 4, 48, 48), (700, 132), (2, 1100, 2)]


@layouts
@cases("dtype", steppe.float32, steppe.float64, steppe.float16)
@cases("shape", *IMAGES)
def test_prelu(shape, dtype, layout):
    for slopes in (1, shape[1]):
        x, slope = randn(*shape, dtype=dtype), randn(slopes, dtype=dtype)
        assert_agrees(lambda x, slope: F.prelu(layout(x), slope), x, slope)


def test_prelu_takes_the_gradient_of_a_sum():
    assert_agrees(lambda x, slope: F.prelu(x, slope).sum(), randn(8, 8, 16, 16), randn(8))
    assert_agrees(lambda x, slope: F.prelu(last(x), slope).sum(), randn(8, 8, 16, 16), randn(8))


@layouts
@cases("training", True, False)
@cases("shape", *IMAGES)
def test_batch_norm(shape, training, layout):
    def normalise(x, weight, bias):
        mean, variance = steppe.full_like(bias.detach(), 3), steppe.full_like(bias.detach(), 2)
        return F.batch_norm(layout(x), mean, variance, weight, bias, training), mean, variance

    assert_agrees(normalise, randn(*shape) + 3, randn(shape[1]), randn(shape[1]))


def test_batch_norm_keeps_its_precision_after_an_outlier():
    x = randn(20000, 2)
    x[0] = 300
    assert_agrees(lambda x: F.batch_norm(x, None, None, training=True), x)


@cases("function", "softmax", "log_softmax")
@cases("dtype", steppe.float32, steppe.float64)
@pytest.mark.parametrize("shape, dims", REDUCED, ids=str)
def test_softmax(shape, dims, dtype, function):
    x = steppe.where(steppe.rand(shape) < 0.01, -math.inf, randn(*shape, dtype=dtype) * 4)
    assert_agrees(lambda t: getattr(F, function)(t, dims[0]), x)


@cases("reduction", "mean", "sum", "none")
@cases("shape", (9000, 5), (30, 7, 9, 11))
def test_cross_entropy(shape, reduction):
    labels = steppe.randint(0, shape[1], (shape[0], *shape[2:]))

    def loss(scores, labels):
        weight = steppe.arange(shape[1], dtype=scores.dtype, device=scores.device) + 1
        return F.cross_entropy(scores, labels, weight, ignore_index=2, reduction=reduction)

    assert_agrees(loss, randn(*shape), labels)


POOLS = {
    "max 2": lambda x: F.max_pool2d(x, 2),
    "max 3 overlapping": lambda x: F.max_pool2d(x, 3, 2, 1, ceil_mode=True),
    "max dilated": lambda x: F.max_pool2d(x, 3, 1, 1, 2, return_indices=True),
    "max dilated bytes": lambda x: F.max_pool2d(x, (3, 2), (2, 1), 1, (2, 3)),
    "max large": lambda x: F.max_pool2d(x, 17, 2),
    "max whole": lambda x: F.max_pool2d(x, x.shape[2:]),
    "average": lambda x: F.avg_pool2d(x, 3, 2, 1, ceil_mode=True),
    "average inside": lambda x: F.avg_pool2d(x, 3, 1, 1, count_include_pad=False),
    "average whole": lambda x: F.avg_pool2d(x, x.shape[2:]),
    "adaptive average": lambda x: F.adaptive_avg_pool2d(x, (7, 31)),
    "adaptive max": lambda x: F.adaptive_max_pool2d(x, (5, 3), return_indices=True),
    "adaptive max whole": lambda x: F.adaptive_max_pool2d(x, 1, return_indices=True),
    "max on each side": lambda x: F.max_pool2d(x, 3, 2, ((2, 0), (0, 2))),
    "average on each side": lambda x: F.avg_pool2d(x, 3, 2, ((0, 2), (2, 1)), ceil_mode=True),
    "lp": lambda x: F.lp_pool2d(x, 3, 3, 2, padding=1, absolute=True),
    "lp whole": lambda x: F.global_lp_pool(x, 2),
    "unpool": lambda x: F.max_unpool2d(
        *F.max_pool2d(x, 2, return_indices=True), 2, output_size=x.shape[2:]
    ),
    "3-d": lambda x: F.max_pool3d(x[:, None], (2, 3, 2), 2, 1),
}


@layouts
@cases("shape", (2, 9, 20, 24), (7, 3, 19, 21))
@cases("name", *POOLS)
def test_pooling(name, shape, layout):
    assert_agrees(lambda x: POOLS[name](layout(x)), randn(*shape))


@cases("layout", same, last)
@cases("dtype", steppe.float32, steppe.float16)
@cases("shape", (35, 12, 14, 15), (1, 420, 14, 15))
def test_pooling_with_many_planes_to_a_thread(shape, dtype, layout):
    x = randn(shape[0], shape[1] * (1 if EMULATED else 45), *shape[2:], dtype=dtype)
    assert_agrees(lambda x: F.max_pool2d(layout(x), 3, 1, 1), x)
    assert_agrees(lambda x: F.avg_pool2d(layout(x), (1, 2), 1), x)


@cases("name", *(name for name in POOLS if "max" in name))
def test_max_pooling_with_ties_and_nans(name):
    x = steppe.randint(0, 4, (2, 5, 20, 24)).float()
    x = steppe.where(steppe.rand(x.shape) < 0.01, math.nan, steppe.where(x == 0, -math.inf, x))
    assert_agrees(POOLS[name], x)


def test_a_batch_may_exceed_a_grid_dimension():
    x = randn(70000, 2, 2, 2)
    assert_agrees(lambda x: (F.avg_pool2d(x, 2), F.max_pool2d(x, (1, 2))), x)
    assert_agrees(lambda x, w: F.conv2d(x, w, groups=2), x, randn(2, 1, 2, 2))


CONVOLUTIONS = [
    ((5, 8, 20, 21), (8, 1, 3, 3), {"padding": 1, "groups": 8}),
    (
        (2, 4, 17, 19),
        (8, 1, 5, 4),
        {"padding": (1, 3), "stride": 2, "dilation": (1, 2), "groups": 4},
    ),
    ((3, 6, 90), (6, 1, 7), {"padding": 2, "stride": 3, "groups": 6}),
    ((2, 2, 6, 7, 8), (2, 1, 2, 3, 4), {"padding": 1, "stride": (2, 1, 2), "groups": 2}),
    ((3, 8, 14, 15), (16, 8, 3, 3), {"padding": 1}),
    ((3, 8, 14, 15), (6, 4, 3, 3), {"stride": 2, "groups": 2}),
    ((3, 3, 14, 15), (4, 3, 4, 2), {"padding": "same"}),
    ((3, 8, 9, 9), (8, 8, 1, 1), {"stride": 4, "padding": 2}),
    ((3, 8, 40), (5, 8, 3), {"dilation": 3}),
    ((2, 3, 6, 7, 8), (4, 3, 2, 3, 3), {"padding": 1, "stride": 2}),
]


@layouts
@cases("dtype", *FLOATS)
@pytest.mark.parametrize("shape, filters, options", CONVOLUTIONS, ids=str)
def test_convolution(shape, filters, options, dtype, layout):
    convolve = getattr(F, f"conv{len(shape) - 2}d")
    operands = [randn(*sizes, dtype=dtype) for sizes in (shape, filters, filters[:1])]
    assert_agrees(lambda x, w, b: convolve(layout(x), w, b, **options), *operands)


@cases("taps", 1, 4, 5, 11)
@cases("stride", 1, 2, 3, 4)
@cases("dilation", 1, 2, 6)
def test_depthwise_strips(taps, stride, dilation):
    def convolve(x, w):
        padding = (taps * dilation // 2, 1)
        return F.conv2d(x, w, None, (stride, 2), padding, (dilation, 1), groups=2)

    for rows in (3, 37):
        assert_agrees(convolve, randn(2, 2, rows, 5), randn(4, 1, taps, 2))


def test_depthwise_with_several_warps_of_channels():
    for channels in (48, 64):
        x, w = randn(2, channels, 9, 5), randn(channels, 1, 5, 5)
        assert_agrees(lambda x, w: F.conv2d(last(x), w, padding=2, groups=len(w)), x, w)


def test_depthwise_ignores_an_infinity_that_no_window_reads():
    x = randn(1, 2, 6, 4)
    x[:, :, 5] = math.inf
    assert_agrees(lambda x, w: F.conv2d(x, w, stride=2, groups=2), x, randn(2, 1, 3, 3))


@cases("dtype", *FLOATS)
@pytest.mark.parametrize(
    "left, right",
    [
        ((33, 20), (20, 41)),
        ((3, 9, 20), (20, 5)),
        ((3, 1, 9, 8), (4, 8, 5)),
        ((10, 1, 3, 4), (11, 4, 5)),
        ((50,), (2, 50, 3)),
    ],
    ids=str,
)
def test_matmul(left, right, dtype):
    a, b = randn(*left, dtype=dtype), randn(*right, dtype=dtype)
    assert_agrees(steppe.matmul, a, b)
    assert_agrees(lambda a, b: a[..., ::2] @ b.mT.contiguous().mT[..., ::2, :], a, b)


def test_integer_matmul():
    a, b = steppe.randint(-(2**20), 2**20, (2, 1, 37, 40)), steppe.randint(-99, 99, (3, 40, 18))
    assert_agrees(steppe.matmul, a, b)


@cases("dtype", steppe.float32, steppe.float64)
@cases("width", 1, 6, 64)
def test_lookups_with_a_frequent_index(width, dtype):
    index = steppe.where(steppe.rand(3000) < 0.6, 7, steppe.randint(0, 50, (3000,)))
    table = randn(50, width, dtype=dtype)
    assert_agrees(lambda table, index: table[index - 50], table, index)
    assert_agrees(lambda table, index: table.t().index_select(1, index), table, index)
    assert_agrees(lambda table, index: table.gather(0, index.view(-1, 1)), table, index)


@cases("dtype", *FLOATS)
@cases("count", 1, 31, 5003)
def test_random_numbers_are_the_cpus(count, dtype):
    def draw(device):
        steppe.manual_seed(5)
        options = {"dtype": dtype, "device": device}
        exact = steppe.rand(count, **options), steppe.randint(-9, 90, (count,), **options)
        return [x.cpu().double().numpy() for x in (*exact, steppe.randn(count, **options))]

    got, want = draw("cuda"), draw("cpu")
    np.testing.assert_array_equal(got[:2], want[:2])
    np.testing.assert_allclose(got[2], want[2], rtol=TOLERANCES[dtype], atol=TOLERANCES[dtype])


def test_randperm_is_a_fresh_shuffle():
    first, second = (steppe.randperm(20000, device="cuda").cpu().numpy() for _ in range(2))
    np.testing.assert_array_equal(np.sort(first), np.arange(20000))
    assert abs(np.corrcoef([first, second, np.arange(20000)]) - np.eye(3)).max() < 0.04


@pytest.mark.parametrize(
    "kind, options",
    [
        ("SGD", {"lr": 0.1}),
        ("SGD", {"lr": 0.1, "momentum": 0.9, "nesterov": True, "weight_decay": 0.01}),
        ("RMSprop", {"momentum": 0.5, "centered": True}),
        ("Adadelta", {"eps": 0.01}),
        ("Adagrad", {"lr": 0.1, "lr_decay": 0.5}),
        ("Adam", {"lr": 0.1}),
        ("Adam", {"lr": 0.1, "amsgrad": True, "weight_decay": 0.01}),
    ],
    ids=str,
)
def test_optimizers_over_many_parameters(kind, options):
    starts = [randn(1 + 37 * i) for i in range(70)] + [randn(0), randn(9).double(), randn(6, 50)]

    def train(device):
        parameters = [start.to(device).clone() for start in starts]
        parameters[-1] = parameters[-1][:, ::2].t()
        optimizer = getattr(steppe.optim, kind)([p.requires_grad_() for p in parameters], **options)
        for step in range(3):
            for i, p in enumerate(parameters):
                # A parameter that misses a step has a count of its own.
                p.grad = None if (step, i) == (0, 5) else (p.detach() * 2 + 9).contiguous()
            optimizer.step()
        return np.concatenate([p.detach().cpu().numpy().ravel() for p in parameters])

    np.testing.assert_allclose(train("cuda"), train("cpu"), rtol=1e-5, atol=1e-5)


def test_split_sums_repeat_exactly():
    size = 8 if EMULATED else 64
    x = steppe.randn(size, 16, 56, 56, device="cuda")
    slope = steppe.randn(16, device="cuda", requires_grad=True)
    index = steppe.randint(0, 9, (size * 56,), device="cuda")

    def sums():
        (slope_grad,) = steppe.autograd.grad(F.prelu(last(x), slope), slope, last(x))
        rows = steppe.zeros(9, 16 * 56, device="cuda").index_add(0, index, x.view(size * 56, -1))
        return steppe.cat([slope_grad, x.sum()[None], rows.flatten()]).cpu()

    first = sums()
    assert all(steppe.equal(sums(), first) for _ in range(2 if EMULATED else 20))


@pytest.mark.large
@cases("layout", same, last)
def test_a_full_device(layout):
    batch, channels = (2, 4) if EMULATED else (32, 64)
    x, per_channel = randn(batch, channels, 56, 56), randn(channels)
    depthwise, dense = randn(channels, 1, 3, 3), randn(channels, channels, 3, 3)
    assert_agrees(lambda x, slope: F.prelu(layout(x), slope), x, per_channel)
    assert_agrees(lambda x, w: F.batch_norm(layout(x), None, None, w, w, True), x, per_channel)
    assert_agrees(lambda x: (F.softmax(layout(x), 1), F.log_softmax(x.view(2, -1), 1)), x)
    assert_agrees(lambda x: (F.avg_pool2d(layout(x), 56), x.sum(0), x.argmax()), x)
    assert_agrees(lambda x, w: F.conv2d(layout(x), w, padding=1, groups=channels), x, depthwise)
    assert_agrees(lambda x, w: F.conv2d(layout(x[:4]), w, padding=1), x, dense)


@pytest.mark.large
def test_more_elements_than_32_bits_count(request):
    if not EMULATED and steppe.cuda.get_device_properties().total_memory < 30e9:
        pytest.skip("needs 30 GB")
    request.addfinalizer(steppe.cuda.empty_cache)  # other processes share the device
    rows, columns = (71, 67) if EMULATED else (70001, 65539)
    row = (steppe.arange(rows, device="cuda") % 7).to(steppe.uint8)
    column = (steppe.arange(columns, device="cuda") % 5).to(steppe.uint8)
    x = row[:, None] + column
    assert x.sum().item() == row.sum().item() * columns + column.sum().item() * rows
    x[-1, -2] = 99
    assert x.argmax().item() == rows * columns - 2
    assert x[:, 1:].argmax().item() == rows * (columns - 1) - 2
    assert x.t().contiguous().argmax().item() == rows * (columns - 1) - 1
    assert steppe.equal(x[steppe.tensor([-2], device="cuda")][0], row[-2] + column)


@cases("dtype", steppe.float32, steppe.float64, steppe.bfloat16, steppe.int8, steppe.int64)
@cases("shape", (3000,), (7, 300), (300, 7))
def test_sorting_is_stable(shape, dtype):
    x = (randn(*shape) * 9).round().to(dtype)
    if dtype.is_floating_point:
        x.view(-1)[::17] = math.nan
    for dim, descending in itertools.product({0, -1}, (False, True)):
        got, want = (y.sort(dim=dim, descending=descending, stable=True) for y in (x.cuda(), x))
        assert steppe.equal(got.indices.cpu(), want.indices)
        np.testing.assert_array_equal(got.values.cpu().double(), want.values.double())


@cases("shape", (3000,), (40, 9, 5), (20, 2100))
def test_scans(shape):
    x = randn(*shape)
    assert_agrees(lambda x: x.cumsum(0), x)
    assert_agrees(lambda x: (1 + x / 64).cumprod(0), x.double())
    assert_agrees(lambda x: x.logcumsumexp(0), x.double())
    assert_agrees(lambda x: tuple(x.cummax(0)), (x * 2).round())
    assert_agrees(lambda x: x.cumsum(0), (x * 1000).long())


def test_masks_are_listed_on_the_device():
    x = randn(9, 70, 5)
    assert_agrees(lambda x: (x[x > 0.5], (x > 0.5).nonzero(), (x > 99).nonzero()), x)
