"""Gradient clipping, parameter vectors, and the initialisers that do more than scale a draw."""

import math

import numpy as np
import pytest
import scipy.stats
import torch

import steppe
from steppe.nn import init


def with_grads(t):
    parameters = [t.zeros(shape, dtype=t.float64) for shape in [(3, 4), (), (5,), (2,)]]
    for seed, parameter in enumerate(parameters[:-1]):
        parameter.grad = t.tensor(np.random.default_rng(seed).standard_normal(parameter.shape))
    return parameters


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("clip_grad_norm_", (0.5,)),
        ("clip_grad_norm_", (100,)),
        ("clip_grad_norm_", (1, 1)),
        ("clip_grad_norm_", (1, "inf")),
        ("clip_grad_value_", (0.3,)),
    ],
)
def test_clipping(name, arguments):
    def outcome(t):
        parameters = with_grads(t)
        total = getattr(t.nn.utils, name)(iter(parameters), *arguments)
        grads = t.nn.utils.parameters_to_vector(p.grad for p in parameters[:-1])
        return [0 if total is None else total.item(), *grads.tolist()]

    np.testing.assert_allclose(outcome(steppe), outcome(torch), rtol=1e-14)


@pytest.mark.parametrize("dtype", [steppe.float16, steppe.bfloat16])
@pytest.mark.parametrize("order", [1, 2, math.inf])
@pytest.mark.parametrize("limit", [1.0, 0.1])
def test_clipping_half_precision_uses_a_float32_norm(dtype, order, limit):
    parameters = [steppe.zeros(size, dtype=dtype) for size in (300, 100)]
    for parameter in parameters:
        parameter.grad = steppe.full_like(parameter, 2.0**15)
    total = steppe.nn.utils.clip_grad_norm_(parameters, limit, order, error_if_nonfinite=True)
    share = 400 ** (1 / order)
    assert (total.dtype, total.item()) == (steppe.float32, pytest.approx(2**15 * share))
    assert parameters[1].grad.tolist() == pytest.approx([limit / share] * 100, rel=2**-8)


def test_a_norm_that_is_not_finite_is_refused_before_any_write():
    parameters = with_grads(steppe)
    parameters[1].grad.fill_(math.inf)
    with pytest.raises(RuntimeError, match="non-finite"):
        steppe.nn.utils.clip_grad_norm_(parameters, 1, error_if_nonfinite=True)
    assert steppe.equal(parameters[0].grad, with_grads(steppe)[0].grad)
    assert steppe.nn.utils.clip_grad_norm_(parameters[-1], 1).item() == 0


def test_parameters_take_their_parts_of_a_vector():
    layer = steppe.nn.Linear(2, 2)
    steppe.nn.utils.vector_to_parameters(steppe.arange(6.0), layer.parameters())
    assert layer(steppe.ones(2)).tolist() == [5, 10]
    with pytest.raises(RuntimeError, match="6 elements"):
        steppe.nn.utils.vector_to_parameters(steppe.zeros(5), layer.parameters())


@pytest.mark.parametrize(("dtype", "error"), [(steppe.float32, 2e-7), (steppe.float64, 1e-12)])
@pytest.mark.parametrize("shape", [(1, 1), (64, 4), (2, 64), (70, 70), (6, 2, 3, 3)])
def test_orthogonal_is_the_q_of_its_draws(shape, dtype, error):
    steppe.manual_seed(3)
    draws = steppe.empty(shape, dtype=dtype).normal_().flatten(1).double().numpy()
    is_wide = draws.shape[0] < draws.shape[1]
    q, r = np.linalg.qr(draws.T if is_wide else draws)
    q *= 2 * np.sign(np.diag(r))
    steppe.manual_seed(3)
    weight = init.orthogonal_(steppe.empty(shape, dtype=dtype, requires_grad=True), 2)
    np.testing.assert_allclose(weight.detach().flatten(1), q.T if is_wide else q, 0, error)


@pytest.mark.parametrize(
    ("low", "high"), [(-2, 2), (-0.1, 0.3), (0.5, 0.9), (1, math.inf), (-41, -40), (0, 9)]
)
def test_truncated_normal_fits(low, high):
    steppe.manual_seed(0)
    x = init.trunc_normal_(steppe.empty(20_000), 1, 2, 1 + 2 * low, 1 + 2 * high).double().numpy()
    assert scipy.stats.kstest(x, scipy.stats.truncnorm(low, high, 1, 2).cdf).pvalue > 1e-3


@pytest.mark.parametrize(("shape", "groups"), [((3, 5, 4), 1), ((6, 2, 3, 3), 2)])
def test_dirac(shape, groups):
    got, want = (t.nn.init.dirac_(t.ones(shape), groups).tolist() for t in (steppe, torch))
    assert got == want
