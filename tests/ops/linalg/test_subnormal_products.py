"""Matrix products and convolutions on subnormal numbers, against PyTorch in float64."""

import numpy as np
import pytest

import steppe
from steppe.nn import functional as F
from support.harness import to_numpy
from support.products import LAYOUTS, on_threads, tensor_of

torch = pytest.importorskip("torch")


def functional(name, **options):
    return lambda library, x, w: getattr(library.nn.functional, name)(x, w, **options)


def matmul(_, x, w):
    return x @ w


# One for each algorithm: the call, then the shapes of the input and the weight.
PRODUCTS = {
    "tiny": (matmul, (3, 4), (4, 5)),
    "one_panel": (matmul, (20, 12), (12, 9)),
    "blocks": (matmul, (96, 128), (128, 192)),
    "long_sums": (matmul, (8, 20000), (20000, 8)),
    "across_a_batch": (matmul, (700, 3, 3), (700, 3, 3)),
    "broadcast_batch": (matmul, (4, 1, 9, 20), (5, 20, 18)),
    "one_row": (matmul, (1, 300), (300, 500)),
    "dots": (matmul, (400, 300), (300,)),
    "linear": (functional("linear"), (300, 64), (48, 64)),
    "implicit_gemm": (functional("conv1d"), (3, 16, 100), (24, 16, 5)),
    "winograd": (functional("conv2d", padding=1), (2, 32, 20, 20), (32, 32, 3, 3)),
    "winograd_panels": (functional("conv2d"), (1, 131, 12, 12), (150, 131, 3, 3)),
    "pointwise": (functional("conv2d"), (2, 32, 12, 12), (48, 32, 1, 1)),
    "depthwise": (functional("conv2d", groups=32, padding=1), (3, 32, 4, 2), (32, 1, 3, 3)),
    "rows": (functional("conv2d"), (2, 2, 30, 45), (3, 2, 3, 3)),
    "columns": (functional("conv2d"), (2, 1, 50, 50), (1, 1, 5, 5)),
    "transposed": (functional("conv_transpose2d", stride=2), (2, 16, 9, 9), (16, 24, 4, 4)),
}
TOLERANCES = {"float64": 1e-13, "float32": 1e-5, "bfloat16": 1e-2}


@pytest.fixture(autouse=True, params=[True, False], ids=["slow_cpu", "fast_cpu"])
def _either_cpu(request):
    """Takes the paths of a CPU that is slow on subnormals, and of one that is not."""
    before = steppe._C._set_subnormals_are_slow(request.param)
    yield
    steppe._C._set_subnormals_are_slow(before)
    steppe.set_flush_denormal(None)
    assert (np.full(8, 1e-30, np.float32) * np.float32(1e-10)).view(np.int32).all()


def limits(dtype):
    """The least normal number and the least subnormal."""
    info = torch.finfo(getattr(torch, dtype))
    return info.tiny, info.tiny * info.eps


def rounded(array, dtype):
    return torch.tensor(array).to(getattr(torch, dtype)).double().numpy()


def results(library, call, tensors):
    x, w, upstream = tensors
    y = call(library, x.requires_grad_(), w.requires_grad_())
    return [to_numpy(t) for t in (y.detach(), *library.autograd.grad(y, (x, w), upstream))]


def exact(call, arrays):
    return results(torch, call, [torch.tensor(array) for array in arrays])


def operands(name):
    """The input, the weight and the result's gradient."""
    call, *shapes = PRODUCTS[name]
    shapes.append(call(torch, *map(torch.zeros, shapes)).shape)
    rng = np.random.default_rng(0)
    return [rng.standard_normal(shape) for shape in shapes]


def check(name, arrays, dtype, layout="contiguous"):
    """A result may be off by its terms' rounding, which is absolute where they are subnormal."""
    call = PRODUCTS[name][0]
    arrays = [rounded(array, dtype) for array in arrays]
    got = results(steppe, call, [tensor_of(array, dtype, layout) for array in arrays])
    scales = exact(call, [np.abs(array) for array in arrays])
    counts = exact(call, [np.ones_like(array) for array in arrays])
    for result, want, scale, terms in zip(got, exact(call, arrays), scales, counts, strict=True):
        roundings = 1 if dtype == "bfloat16" else 2 * np.sqrt(terms) + 1
        bound = TOLERANCES[dtype] * scale + roundings * limits(dtype)[1]
        assert (np.abs(result - want) <= bound).all()


def scaled(arrays, *factors):
    return [array * factor for array, factor in zip(arrays, factors, strict=True)]


@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize("name", PRODUCTS)
def test_subnormal_operands_count(name, dtype, simd_target):
    arrays, tiny = operands(name), limits(dtype)[0] / 16
    for small in range(3):
        for others in (1, 2.0**30):
            check(name, scaled(arrays, *(tiny if i == small else others for i in range(3))), dtype)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", PRODUCTS)
def test_subnormal_results_of_normal_operands_are_kept(name, dtype, simd_target):
    check(name, scaled(operands(name), *[np.sqrt(limits(dtype)[0]) / 16] * 3), dtype)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", PRODUCTS)
def test_subnormals_among_ordinary_values(name, dtype):
    tiny, rng = limits(dtype)[0] / 16, np.random.default_rng(1)
    for operand in range(3):
        scattered, last_slice, last_column = (operands(name) for _ in range(3))
        scattered[operand][rng.random(scattered[operand].shape) < 0.5] *= tiny
        last_slice[operand][-1:] *= tiny
        last_column[operand][..., -1:] *= tiny
        for arrays in (scattered, last_slice, last_column):
            check(name, arrays, dtype)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("name", ["blocks", "broadcast_batch", "winograd", "depthwise"])
def test_any_layout(name, layout):
    check(name, scaled(operands(name), 1, 1e-39, 1), "float32", layout)
    check(name, scaled(operands(name), 1e-39, 1, 1e-39), "float32", layout)


@pytest.mark.parametrize("name", ["blocks", "long_sums", "winograd", "winograd_panels", "rows"])
def test_any_number_of_threads_gives_the_same_bits(name):
    arrays = operands(name)
    arrays[1][-1:] *= 1e-39  # met by the last thread alone

    def work():
        tensors = [tensor_of(array, "float32") for array in arrays]
        return [result.tobytes() for result in results(steppe, PRODUCTS[name][0], tensors)]

    one, *others = on_threads(work)
    assert all(other == one for other in others)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("huge", [1, np.inf, np.nan, "largest"])
def test_a_selection_is_exact_over_the_whole_range(huge, dtype):
    info = np.finfo(dtype)
    x = np.ldexp(
        np.linspace(-1.9, 1.9, 64), np.linspace(info.minexp - info.nmant, 0, 64).astype(int)
    )
    x = np.tile(x, (40, 1)).astype(dtype)
    x[0, 0] = info.max if huge == "largest" else huge
    y = steppe.from_numpy(x) @ steppe.eye(64, dtype=getattr(steppe, dtype))
    np.testing.assert_array_equal(y.numpy()[1:], x[1:])
    np.testing.assert_array_equal(y.numpy()[0, 0], x[0, 0])


def test_an_infinity_times_a_subnormal_is_infinite():
    x, w = steppe.full((40, 30), 1e-40), steppe.full((30, 20), np.inf)
    assert (x @ w).isposinf().all() and (w.T @ x.T).isposinf().all()


@pytest.mark.parametrize(
    ("factor", "addend", "alpha", "beta"),
    [
        (0, 1e-40, 1, 1),
        (1e-40, 1e-39, 2, 3),
        (1, 0, 1e-40, 1),
        (0, 1, 1, 1e-40),
        (1e-40, 0, 1e30, 1),
    ],
)
def test_addends_and_scales(factor, addend, alpha, beta):
    x, bias = steppe.full((40, 32), factor * 1.0), steppe.full((1,), addend * 1.0).expand(20)
    y = steppe.addmm(bias, x, steppe.ones(32, 20), alpha=alpha, beta=beta)
    np.testing.assert_allclose(y.numpy(), 32 * factor * alpha + addend * beta, rtol=1e-4)


@pytest.mark.parametrize("name", PRODUCTS)
def test_the_setting_flushes_or_keeps(name):
    call, arrays = PRODUCTS[name][0], scaled(operands(name), 2.0**30, 1e-40, 2.0**30)
    steppe.set_flush_denormal(False)
    check(name, arrays, "float32")
    tensors = [tensor_of(array, "float32") for array in arrays]
    steppe.set_flush_denormal(True)
    y, dx, _ = results(steppe, call, tensors)
    assert not y.any() and not dx.any()


@pytest.mark.parametrize(
    ("activation", "level"),
    [(steppe.sigmoid, -90), (F.softplus, -90), (F.silu, -88.5), (F.relu, 1e-40), (F.tanh, 1e-40)],
)
@pytest.mark.parametrize(
    "name", ["tiny", "blocks", "implicit_gemm", "winograd", "depthwise", "rows"]
)
def test_a_fused_activation_does_not_flush(name, activation, level):
    call = PRODUCTS[name][0]
    x, w, _ = (tensor_of(a, "float32") for a in scaled(operands(name), 1, abs(level) / 1e5, 1))
    shape = call(steppe, x, w).shape
    bias = steppe.full((shape[1], *[1] * (len(shape) - 2)), float(level))

    def function(x, w, bias):
        return activation(call(steppe, x, w) + bias)

    want, compiled = function(x, w, bias).numpy(), steppe.compile(function)
    for _ in range(4):
        np.testing.assert_allclose(compiled(x, w, bias).numpy(), want, rtol=1e-2)
    fused = "in registers: 3 calls" if name == "tiny" else "1 activations"
    assert want.all() and fused in compiled.explain()
