"""An infinity without weight makes no NaN, and an ordinary result survives extreme operands."""

import math

import numpy as np
import pytest
import torch
from scipy.spatial import distance

import steppe
from steppe.nn import functional as F

INF = math.inf
close = np.testing.assert_allclose


def with_gradient(function, values, dtype=steppe.float32, create_graph=False):
    x = steppe.tensor(values, dtype=dtype, requires_grad=True)
    result = function(x)
    (grad,) = steppe.autograd.grad(result.sum(), x, create_graph=create_graph)
    return result.detach().double().numpy(), grad.detach().double().numpy()


def soft_labels(x):
    return steppe.tensor([0.25, 0.75, 0, 0])[: len(x)]


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.view(-1, 2).logsumexp(1).logsumexp(0),
        lambda x: steppe.logaddexp(x[::2], x[1::2]).logsumexp(0),
        lambda x: x.flip(0).logcumsumexp(0)[-1],
        lambda x: x.flip(0).logcumsumexp(0).logsumexp(0),
        lambda x: (x * x[0]).logsumexp(0),
        lambda x: (x / x[1]).logsumexp(0),
        lambda x: (x.softmax(0).log() + x[0]).logsumexp(0),
        lambda x: x.exp().sqrt().log2()[:2].sum(),
        lambda x: steppe.where(x > -INF, x.softmax(0) * x.log_softmax(0), 0).sum(),
        lambda x: (x.square() + x**4 + (-x).exp())[:2].sum(),
        lambda x: steppe.special.entr(x.softmax(0)).sum(),
        lambda x: steppe.addcmul(x[1], x, x[0]).logsumexp(0),
        lambda x: steppe.addcdiv(x[1], x, x[0]).logsumexp(0),
        lambda x: x.view(-1, 2).softmax(1)[0, 0],
        lambda x: x.view(-1, 2).t().log_softmax(0)[0, 0],
        lambda x: F.cross_entropy(x.view(-1, 2), steppe.tensor([0, -100])[: len(x) // 2]),
        lambda x: F.nll_loss(x.expand(len(x), -1), steppe.arange(len(x)), soft_labels(x)),
        lambda x: F.cross_entropy(x, soft_labels(x)),
        lambda x: F.cross_entropy(x, (2 * x).softmax(0)),
        lambda x: F.kl_div(x.log_softmax(0), soft_labels(x), reduction="sum"),
        lambda x: F.kl_div(x.log_softmax(0), (2 * x).softmax(0), reduction="sum"),
        lambda x: F.kl_div(x, (2 * x).log_softmax(0), reduction="sum", log_target=True),
        lambda x: F.binary_cross_entropy_with_logits(x, soft_labels(x), reduction="sum"),
        lambda x: F.binary_cross_entropy_with_logits(
            x, soft_labels(x), reduction="sum", pos_weight=steppe.tensor(2.0)
        ),
        lambda x: F.poisson_nll_loss(x, soft_labels(x), reduction="sum"),
    ],
)
@pytest.mark.parametrize("create_graph", [False, True])
def test_masked_entries_are_as_if_absent(function, create_graph):
    value, grad = with_gradient(function, [0.5, 2, -INF, -INF], create_graph=create_graph)
    expected_value, expected_grad = with_gradient(function, [0.5, 2])
    close(value, expected_value, 1e-6)
    close(grad, [*expected_grad, 0, 0], 1e-6, 1e-7)


def test_a_nan_or_an_infinity_that_has_weight_still_shows():
    assert np.isnan(with_gradient(lambda x: (x * math.nan)[:1], [1, 1])[1]).all()
    assert with_gradient(lambda x: x.log()[:1], [0, 0])[1].tolist() == [INF, 0]


@pytest.mark.parametrize("function", [steppe.logsumexp, lambda x, d: x.logcumsumexp(d)[-1]])
@pytest.mark.parametrize("level", [-1e9, 1e30])
def test_the_shares_of_a_huge_logsumexp_add_up_to_one(function, level):
    close(with_gradient(lambda x: function(x, 0), [level] * 4)[1], [0.25] * 4, 1e-6)


@pytest.mark.parametrize("name", "celu elu gelu hardswish mish selu silu softplus softsign".split())
@pytest.mark.parametrize("dtype", [steppe.float32, steppe.float64])
def test_an_activation_is_flat_at_the_usual_mask_value(name, dtype):
    values, grad = with_gradient(getattr(F, name), [steppe.finfo(dtype).min], dtype)
    assert np.isfinite(values).all() and grad.tolist() == [0]


@pytest.mark.parametrize("dtype", [steppe.float32, steppe.float64])
@pytest.mark.parametrize("count", [3, 37, 100_003])
def test_equal_values_have_no_spread(dtype, count):
    rows = np.random.default_rng(0).standard_normal((20, 1)).repeat(count, 1)
    for spread in (lambda x: x.std(1), lambda x: x.t().contiguous().std(0)):
        value, grad = with_gradient(spread, rows, dtype)
        assert not value.any() and not grad.any()


@pytest.mark.parametrize("spread", [steppe.var, steppe.std])
def test_a_large_mean_costs_the_gradient_of_a_spread_no_digits(spread):
    near, far = (with_gradient(spread, [level, level + 1, level + 3])[1] for level in (0, 1e7))
    close(far, near, 1e-6)


def test_losses_whose_terms_cancel_or_overflow():
    count, direction = steppe.tensor([1e7]), steppe.tensor([[3e30, 4e30]])
    close(F.poisson_nll_loss(count, count, False, True).item(), math.log(2e7 * math.pi) / 2, 1e-6)
    loss = F.cosine_embedding_loss(direction, direction.flip(1), steppe.ones(1))
    close(loss.item(), 0.04, 1e-5)
    close(F.normalize(steppe.full((1, 4), 6e4, dtype=steppe.float16)).tolist(), [[0.5] * 4])


@pytest.mark.parametrize(("offset", "scale"), [(30, 1), (1e4, 1), (0, 1e25), (0, 1e-25)])
@pytest.mark.parametrize("rows", [30, 600])
def test_cdist_keeps_the_digits_of_near_points(offset, scale, rows):
    points = np.random.default_rng(0).standard_normal((rows, 7))
    points[1] = points[0] + 1e-2
    points[2] += 100
    points = ((points + offset) * scale).astype("float32").astype(float)
    values, grad = with_gradient(lambda x: steppe.cdist(x, x), points)
    expected = distance.cdist(points, points)
    close(values, expected, 1e-6)
    pulls = (points[:, None] - points) / np.where(expected == 0, INF, expected)[..., None]
    close(grad, 2 * pulls.sum(1), 1e-5, 1e-4)


POOLS = {
    "windows": lambda x, p: F.lp_pool2d(x, p, 3, 2, padding=1, absolute=True),
    "cut short": lambda x, p: F.lp_pool2d(x.abs(), p, (2, 3), ceil_mode=True),
    "channels last": lambda x, p: F.lp_pool2d(
        x.contiguous(memory_format=steppe.channels_last), p, 2, 1, absolute=True
    ),
    "global": F.global_lp_pool,
    "global and signed": lambda x, p: F.lp_pool2d(x.abs(), p, (5, 7)),
}


@pytest.mark.parametrize("name", POOLS)
@pytest.mark.parametrize("p", [2, 3, 4.5, 40])
@pytest.mark.parametrize(("dtype", "exponent"), [(steppe.float32, 100), (steppe.float64, 900)])
def test_lp_pooling_scales_with_its_input(name, p, dtype, exponent):
    if (
        p == 2 and "global" in name and dtype == steppe.float64
    ):  # the range of vector_norm, which has its own tests
        exponent //= 2
    x = np.random.default_rng(0).standard_normal((2, 3, 5, 7)).astype("float32").astype(float)
    x[0, :, :3, :3] = 0
    scales = 2.0 ** np.array([exponent, 0, -exponent]).reshape(3, 1, 1)
    values, grad = with_gradient(lambda x: POOLS[name](x, p), x * scales, dtype)
    expected, expected_grad = with_gradient(lambda x: POOLS[name](x, p), x, steppe.float64)
    close(values / scales, expected, 1e-5)
    close(grad, expected_grad, 1e-4, 1e-6)


def test_lp_pooling_gives_each_window_its_own_scale():
    close(F.lp_pool2d(steppe.full((1, 1, 800, 800), 1e-30), 2, 2).numpy(), 2e-30, 1e-6)
    x = [[[3e30, -4e30, 3e-30, 4e-30, 0, 0, 3, 4]]]
    for create_graph in (False, True):
        values, grad = with_gradient(lambda x: F.lp_pool1d(x, 2, 2), x, create_graph=create_graph)
        close(values, [[[5e30, 5e-30, 0, 5]]], 1e-6)
        close(grad, [[[0.6, -0.8, 0.6, 0.8, 0, 0, 0.6, 0.8]]], 1e-6)


@pytest.mark.parametrize("p", [1.9, 2, 3])
@pytest.mark.parametrize("width", [2, 4], ids=["global", "windows"])
def test_lp_pooling_has_a_gradient_at_subnormals(p, width):
    _, grad = with_gradient(lambda x: F.lp_pool1d(x, p, 2), [[[0, 1e-41] * (width // 2)]])
    close(grad, [[[0, 1] * (width // 2)]], 1e-3)


def test_det_of_pivots_whose_partial_product_overflows():
    close(steppe.det(steppe.diag(steppe.tensor([1e30, 1e30, 1e-30, 1e-30]))).item(), 1, 1e-6)


@pytest.mark.parametrize("rank", [0, 1, 2])
def test_det_has_higher_derivatives_at_a_singular_matrix(rank):
    matrix = [[1.0, 2, 3], [2, 4, 6], [1, 2 + (rank == 2), 3]] if rank else np.zeros((3, 3))

    def derivatives(t, det):
        a = t.tensor(matrix, dtype=t.float64, requires_grad=True)
        (first,) = t.autograd.grad(det(a), a, create_graph=True)
        weights = t.arange(9.0, dtype=t.float64).view(3, 3)
        return first.tolist(), t.autograd.grad((first * weights).sum(), a)[0].tolist()

    expected = derivatives(torch, lambda a: a[0] @ torch.linalg.cross(a[1], a[2]))
    close(derivatives(steppe, steppe.det), expected, 1e-9, 1e-9)
