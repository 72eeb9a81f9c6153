"""PReLU at sizes that reach every way of tiling a per-channel pass."""

import itertools

import numpy as np
import pytest

import steppe
import steppe.nn.functional as F
from support.harness import TOLERANCES, assert_close, lay_out, noting, to_numpy

SHAPES = [
    (9, 100, 100),
    (70, 16, 4, 4),
    (3001, 3),
    (130, 1100),
    (2, 10, 33, 35),
    (1, 300, 47),
    (2, 3, 20011),
    (3, 40, 3, 5, 7),
]
LAYOUTS = ["contiguous", "channels_last", "transposed", "padded", "expanded"]


def tensor(array, layout="contiguous", dtype="float32"):
    base, view = lay_out(array, layout)
    return view(steppe.from_numpy(np.array(base, order="C")).to(getattr(steppe, dtype)))


def run(x, slope, upstream):
    y = F.prelu(x.requires_grad_(), slope.requires_grad_())
    return [to_numpy(t) for t in (y, *steppe.autograd.grad(y, (x, slope), upstream))]


def expected(x, slope, upstream):
    x, slope, upstream = (to_numpy(t).astype(np.float64) for t in (x, slope, upstream))
    factor = np.where(x > 0, 1, slope.reshape(-1, *[1] * (x.ndim - 2)))
    terms = np.moveaxis(np.minimum(x, 0) * upstream, 1, 0)
    return x * factor, upstream * factor, terms.reshape(slope.size, -1).sum(1)


@pytest.mark.parametrize("shape", SHAPES, ids=str)
@pytest.mark.usefixtures("simd_target")
def test_every_pair_of_layouts(shape):
    rng = np.random.default_rng(0)
    x, upstream = rng.integers(-8, 9, (2, *shape)) / 4  # whose sums are exact in any order
    variants = itertools.cycle(
        itertools.product(["float32", "float64", "float32", "bfloat16"], [shape[1], shape[1], 1])
    )
    for layouts, (dtype, slopes) in zip(itertools.product(LAYOUTS, LAYOUTS), variants):
        operands = (
            tensor(x, layouts[0], dtype),
            tensor(rng.standard_normal(slopes), "sliced", dtype),
            tensor(upstream, layouts[1], dtype),
        )
        with noting(layouts, dtype, slopes):
            for got, want in zip(run(*operands), expected(*operands)):
                assert_close(got, want, TOLERANCES[dtype])


@pytest.mark.parametrize("shape", [(1_000_000, 3), (2, 3, 500_000), (3_000_000, 1)], ids=str)
def test_slope_gradient_of_a_sum_is_accurate(shape):
    slope = steppe.ones(shape[1], requires_grad=True)
    F.prelu(steppe.full(shape, -0.1), slope).sum().backward()
    np.testing.assert_allclose(to_numpy(slope.grad), -0.1 * np.prod(shape) / shape[1], rtol=2e-6)


@pytest.mark.parametrize("layout", ["contiguous", "channels_last"])
def test_any_number_of_threads_gives_the_same_bits(layout):
    x = np.random.default_rng(0).standard_normal((30, 24, 25, 25))
    before, results = steppe.get_num_threads(), []
    try:
        for threads in (1, 3):
            steppe.set_num_threads(threads)
            results.append(run(tensor(x, layout), tensor(x[0, :, 0, 0]), tensor(x[::-1])))
    finally:
        steppe.set_num_threads(before)
    for one, many in zip(*results):
        np.testing.assert_array_equal(one, many)


def test_module_starts_at_init_and_learns():
    layer = steppe.nn.PReLU(2, init=0.5, dtype=steppe.float64)
    y = layer(steppe.tensor([[-4.0, 3.0]], dtype=steppe.float64))
    y.sum().backward()
    assert y.tolist() == [[-2, 3]]
    assert layer.weight.grad.tolist() == [-4, 0]
    assert repr(layer) == "PReLU(num_parameters=2)"


@pytest.mark.parametrize("slope_needs_grad", [False, True])
def test_the_second_derivative_in_the_input_is_zero_and_not_missing(slope_needs_grad):
    x = steppe.tensor([-1.0, 2.0], requires_grad=True)
    y = F.prelu(x, steppe.tensor([0.25], requires_grad=slope_needs_grad))
    (first,) = steppe.autograd.grad(y.sum(), x, create_graph=True)
    assert steppe.autograd.grad(first.sum(), x)[0].tolist() == [0, 0]
