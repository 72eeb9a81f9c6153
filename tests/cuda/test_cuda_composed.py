"""Ops that CUDA composes where the CPU has a kernel, on values that the table of ops leaves out."""

import itertools
import math

import pytest

import steppe
import steppe.nn.functional as F
from steppe._compat import detection_ops
from support.on_cuda import assert_as_on_the_cpu, needs_cuda, with_gradients

pytestmark = needs_cuda
INF, NAN = math.inf, math.nan


def with_ties_and_nans(*shape):
    return steppe.tensor([-INF, -1, 0, 0.5, 2, 2, INF, NAN])[steppe.randint(8, shape)]


COMPLEX = {
    "numbers": lambda a, b: (2j - a) * 1.5 / (b + (1 + 2j)) + a.real * 1j + 1j / b.imag,
    "a scalar on the host": lambda a, b: a * steppe.tensor(2j) - b / steppe.tensor(3),
    "powers": lambda a, b: a**2 + b**-1 - (1j * a.imag).exp(),
    "alpha": lambda a, b: steppe.sub(a, b, alpha=2j).addcmul(a, b, value=1j).addcdiv(a, b),
    "lerp": lambda a, b: a.lerp(b, a * 0.5),
    "choices": lambda a, b: steppe.where(a == b.tril() + a, a, 1j).masked_fill(b.imag > 0, 2 - 1j),
    "in place": lambda a, b: a.clone().mul_(b).neg_().add_(b.real).div_(a[0]).sgn_(),
    "products": lambda a, b: steppe.addmm(a, a @ b.mH, b, beta=1j, alpha=2 - 1j),
    "reductions": lambda a, b: a.prod(0) + a.cumprod(1).mean(0) + b.std(0) + b.norm(),
    "at the origin": lambda a, b: [f((a * b).tril()) for f in (abs, steppe.angle, steppe.sgn)],
}


@pytest.mark.parametrize("name", COMPLEX)
def test_complex_arithmetic(name):
    def program(on):
        a, b = (on.leaf(3, 5, dtype=steppe.cdouble) for _ in range(2))
        return with_gradients(COMPLEX[name], a, b)

    assert_as_on_the_cpu(program, 1e-12)


@pytest.mark.parametrize("dtype", [steppe.cfloat, steppe.cdouble])
def test_complex_arithmetic_at_the_ends_of_the_range(dtype):
    info = steppe.finfo(dtype.to_real())

    def program(on):
        sizes = steppe.tensor([[0], [info.tiny], [1], [info.max]], dtype=steppe.float64)
        z = on((sizes * steppe.tensor([0.75 + 0.75j, 0.5 - 0.9j, 0.5j, -0.5])).to(dtype))
        edge = math.log(info.max) + 0.2
        powers = on(steppe.tensor([edge + 0.8j, INF, -INF + 1j, 3 * edge], dtype=dtype))
        infinite = on(steppe.tensor([[complex(INF, -INF)], [INF], [complex(1, INF)]], dtype=dtype))
        return z[1:] / z[1:].flip(1), z[2] / z[0], z[2] / infinite, z.sgn(), powers.exp()

    assert_as_on_the_cpu(program, 1e-5)


@pytest.mark.parametrize("reduce", ["amax", "amin"])
def test_scattered_extremes(reduce):
    def program(on):
        start, source = on(with_ties_and_nans(9, 4)), on(with_ties_and_nans(14, 4))
        index = on.indices(14, 4, high=9)
        whole = on([-(2**63), 2**63 - 1, -(2**63), 5])
        return [
            (
                start.scatter_reduce(0, index, source, reduce, include_self=own),
                start.T.index_reduce(
                    -1, index[:, 0].cpu().int(), source.T, reduce, include_self=own
                ),
                whole[:2].scatter_reduce(0, on([0, 1, 1, 0]), whole, reduce, include_self=own),
            )
            for own in (True, False)
        ]

    assert_as_on_the_cpu(program, 0)


@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
@pytest.mark.parametrize("offsets", [[0, 2, 2, 5, 11], [0], []])
@pytest.mark.parametrize("count", [0, 11])
def test_bags(mode, offsets, count):
    def program(on):
        index = on.indices(count, high=6)
        starts = on(steppe.tensor(offsets, dtype=steppe.int64).clamp(max=count))
        options = {"mode": mode, "padding_idx": 1, "scale_grad_by_freq": mode == "mean"}

        def bags(table, factors=None):
            return F.embedding_bag(index, table, starts, per_sample_weights=factors, **options)

        factors = [on.leaf(count)] if mode == "sum" else []
        return with_gradients(bags, on(with_ties_and_nans(6, 30)).requires_grad_(), *factors)

    assert_as_on_the_cpu(program)


@pytest.mark.parametrize(
    "index, offsets",
    [([0, 3], [0]), ([-1], [0]), ([0, 1], [1]), ([0, 1], [0, 2, 1]), ([0], [0, 2])],
)
def test_bad_bags(index, offsets):
    index, offsets = (steppe.tensor(each, device="cuda") for each in (index, offsets))
    with pytest.raises(RuntimeError, match="embedding_bag: expected indices"):
        F.embedding_bag(index, steppe.ones(3, 2, device="cuda"), offsets)


@pytest.mark.parametrize("mode", ["nearest", "bilinear", "bicubic"])
@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
def test_points_that_are_not_finite_or_lie_between_pixels(mode, padding):
    def program(on):
        marks = [NAN, INF, -INF, 1e30, -1, -2 / 3, -1 / 3, 0, 0.2, 0.5, 1]
        grid = on([[list(itertools.product(marks, marks))]])
        volume, points = on.leaf(1, 2, 1, 3, 2), on.leaf(1, 1, 2, 3, 3)
        return [
            with_gradients(lambda *both: F.grid_sample(*both, mode, padding, corners), *pair)  # noqa: B023
            for pair in ((on.leaf(1, 2, 6, 5), grid), (volume, points))
            for corners in (False, True)
        ]

    assert_as_on_the_cpu(program)


def test_compositions_replay():
    def function(table, index, starts):
        turned = steppe.view_as_real(steppe.view_as_complex(table) * 2j)
        return F.embedding_bag(index, turned, starts, mode="sum")

    def program(on):
        compiled = steppe.compile(function, fullgraph=True)
        return [compiled(on.normal(6, 2), on.indices(5, high=6), on([0, k])) for k in range(3)]

    assert_as_on_the_cpu(program)


def test_regions():
    def program(on):
        corners = steppe.rand(9, 2) * 5
        boxes = on(steppe.cat([corners, corners + 3], 1))
        regions, image = F.pad(boxes, (1, 0)), on.leaf(1, 2, 8, 8)
        return (
            detection_ops.nms(boxes, on.normal(9), 0.3),
            with_gradients(
                lambda x: detection_ops.roi_align(x, regions, 1.0, 2, 2, 2, True), image
            ),
            with_gradients(lambda x: detection_ops.roi_pool(x, regions, 1.0, 2, 2), image),
        )

    assert_as_on_the_cpu(program)
