"""Arithmetic near the ends of float32's range: IEEE's results, by either of the two paths."""

from contextlib import contextmanager

import numpy as np
import pytest

import steppe
from steppe.nn import functional as F

pytestmark = pytest.mark.usefixtures("simd_target")

SHAPE = (6, 8, 250)


@contextmanager
def widening(enabled):
    """Runs kernels as on a CPU that is slow on subnormals, or as on one that is not."""
    previous = steppe._C._set_subnormals_are_slow(enabled)
    try:
        yield
    finally:
        steppe._C._set_subnormals_are_slow(previous)


def awkward(rng, shape, kind):
    values = rng.standard_normal(shape)
    if kind == "any":
        values = values * 2.0 ** rng.integers(-152, 120, shape)
        special = rng.choice([0.0, -0.0, np.inf, -np.inf, np.nan, 1.0], shape)
        values = np.where(rng.random(shape) < 0.05, special, values)
    elif kind == "subnormal":
        values = values * 2.0 ** rng.integers(-150, -122, shape)
    elif kind == "tiny":
        values = values * 2.0 ** rng.integers(-78, -60, shape)
    elif kind == "saturated":
        values = values * 10 + rng.choice([-95, 95, -13, 0], shape)
    return np.asarray(values, np.float32)


def channels(w):
    return w[0, :, 0]


UNARY = """square reciprocal sqrt rsqrt sigmoid tanh erf tan atan selu gelu silu mish hardswish
    hardsigmoid leaky_relu elu celu softplus softsign logsigmoid""".split()
BINARY = """add sub mul div xlogy hypot huber_loss smooth_l1_loss
    binary_cross_entropy_with_logits""".split()


def find(name):
    return getattr(steppe, name, None) or getattr(F, name)


OPS = {
    **{name: lambda x, w, name=name: find(name)(x) for name in UNARY},
    **{name: find(name) for name in BINARY},
    "gelu_tanh": lambda x, w: F.gelu(x, approximate="tanh"),
    "lerp": lambda x, w: steppe.lerp(x, w, 0.3),
    "addcdiv": lambda x, w: steppe.addcdiv(x, w, x),
    "add_alpha": lambda x, w: steppe.add(x, w, alpha=0.3),
    "mean": lambda x, w: x.mean(0),
    "softmax": lambda x, w: x.softmax(-1),
    "softmax_of_columns": lambda x, w: x.softmax(1),
    "log_softmax": lambda x, w: x.log_softmax(-1),
    "prelu": lambda x, w: F.prelu(x, channels(w)),
    "prelu_channels_last": lambda x, w: F.prelu(x.mT.contiguous().mT, channels(w)),
    "batch_norm": lambda x, w: F.batch_norm(x, None, None, channels(w), channels(w), True),
    "layer_norm": lambda x, w: F.layer_norm(x, SHAPE[-1:], w[0, 0], w[0, 1]),
    "group_norm": lambda x, w: F.group_norm(x, 2, channels(w), channels(w)),
    "rms_norm": lambda x, w: F.rms_norm(x, SHAPE[-1:], w[0, 0]),
}
KINDS = ["ordinary", "any", "subnormal", "tiny", "saturated"]


def result_and_gradients(op, seed, kinds):
    rng = np.random.default_rng(seed)
    x, w = (steppe.from_numpy(awkward(rng, SHAPE, kind)).requires_grad_() for kind in kinds[:2])
    y = op(x, w)
    upstream = steppe.from_numpy(awkward(rng, tuple(y.shape), kinds[2]))
    gradients = steppe.autograd.grad(y, (x, w), upstream, allow_unused=True)
    return [each.detach().numpy() for each in (y, *gradients) if each is not None]


def bits(values):
    return np.where(np.isnan(values), np.float32("nan"), values).view(np.int32)


@pytest.mark.parametrize("name", OPS)
def test_widening_gives_the_bits_of_the_plain_instructions(name):
    for seed, first in enumerate(KINDS * 4):
        kinds = [first, *np.random.default_rng(seed).choice(KINDS, 2)]
        with widening(False):
            plain = result_and_gradients(OPS[name], seed, kinds)
        with widening(True):
            widened = result_and_gradients(OPS[name], seed, kinds)
        for got, wanted in zip(widened, plain, strict=True):
            np.testing.assert_array_equal(bits(got), bits(wanted), str(kinds))


@pytest.mark.parametrize("enabled", [False, True])
@pytest.mark.parametrize("name", ["add", "subtract", "multiply", "divide"])
def test_basic_arithmetic_is_correctly_rounded(name, enabled):
    rng = np.random.default_rng(0)
    for first in KINDS:
        for second in KINDS:
            a, b = awkward(rng, 5000, first), awkward(rng, 5000, second)
            with widening(enabled), np.errstate(all="ignore"):
                got = getattr(steppe, name)(steppe.from_numpy(a), steppe.from_numpy(b)).numpy()
                np.testing.assert_array_equal(bits(got), bits(getattr(np, name)(a, b)))


def test_a_compiled_chain_widens_to_the_same_bits():
    def chain(x, w):
        return F.silu(x * w + x) / w

    rng = np.random.default_rng(0)
    x, w = (steppe.from_numpy(awkward(rng, 9000, kind)) for kind in ("subnormal", "any"))
    compiled = steppe.compile(chain)
    with widening(False):
        wanted = [compiled(x, w) for _ in range(3)][-1]
    with widening(True):
        np.testing.assert_array_equal(bits(compiled(x, w).numpy()), bits(wanted.numpy()))


def agrees_with_float64(op, values):
    """Compares the result, and the gradient for a random upstream one."""
    found = []
    for dtype in np.float32, np.float64:
        x = steppe.from_numpy(values.astype(np.float32).astype(dtype)).requires_grad_()
        y = op(x)
        upstream = np.random.default_rng(1).standard_normal(tuple(y.shape)).astype(dtype)
        y.backward(steppe.from_numpy(upstream))
        found.append([y.detach().numpy(), x.grad.numpy()])
    for got, wanted in zip(*found):
        np.testing.assert_allclose(got, wanted, rtol=1e-4, atol=1e-4 * np.abs(wanted).max())


@pytest.mark.parametrize("scale", [1e-39, 1e-30, 1e-21, 1e19, 1e34])
@pytest.mark.parametrize("order", [2, 3, -2])
@pytest.mark.parametrize(
    ("shape", "dim"), [((5,), None), ((70000,), None), ((40, 300), 1), ((40, 300), 0)]
)
def test_a_norm_in_range_survives_powers_that_are_not(shape, dim, order, scale):
    rng = np.random.default_rng(0)
    values = rng.uniform(5, 10, shape) * rng.choice([-scale, scale], shape)
    agrees_with_float64(lambda x: steppe.linalg.vector_norm(x, order, dim), values)


def test_each_row_of_a_norm_keeps_its_own_scale():
    scales = np.array([1e-30, 1, 0, 1e30], np.float32)
    got = steppe.from_numpy(np.tile(scales[:, None], 400)).norm(dim=1)
    np.testing.assert_allclose(got.numpy(), scales * 20, rtol=1e-6)


NORMALIZATIONS = {
    "layer": lambda x, eps: F.layer_norm(x, SHAPE[-1:], eps=eps),
    "group": lambda x, eps: F.group_norm(x, 2, eps=eps),
    "instance": lambda x, eps: F.instance_norm(x, eps=eps),
    "rms": lambda x, eps: F.rms_norm(x, SHAPE[-1:], eps=eps),
    "batch": lambda x, eps: F.batch_norm(x, None, None, training=True, eps=eps),
    "normalize": lambda x, eps: F.normalize(x, eps=eps),
}


@pytest.mark.parametrize(("scale", "eps"), [(1e20, 1e-5), (1e30, 1e-5), (1e-25, 1e-70)])
@pytest.mark.parametrize("name", NORMALIZATIONS)
def test_normalizing_is_right_where_squares_leave_the_range(name, scale, eps):
    values = (np.random.default_rng(0).standard_normal(SHAPE) + 0.5) * scale
    agrees_with_float64(lambda x: NORMALIZATIONS[name](x, eps), values)
