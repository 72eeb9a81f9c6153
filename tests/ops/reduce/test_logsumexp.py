"""Each path of logsumexp's kernels, against PyTorch and against the composed gradient."""

import math

import numpy as np
import pytest
import torch

import steppe
from support.products import on_threads

CASES = [
    ((1000, 2), 1),
    ((2, 1000), 0),
    ((1000, 3), 0),
    ((300, 37), 1),
    ((70, 150), 1),
    ((130, 5, 3), 1),
    ((17, 200, 3), 1),
    ((9, 100, 7), 1),
    ((3, 300, 2), 1),
    ((3, 20, 300), 1),
    ((4, 5, 6, 7), (1, 2)),
    ((1, 3, 2), 1),
    ((40, 1), 1),
    ((70001,), 0),
    ((2000, 40), 0),
]


def with_gradient(t, values, dim, turned, create_graph=False):
    x = t.tensor(values)
    if turned:
        x = x.transpose(0, -1).contiguous().transpose(0, -1)
    result = x.requires_grad_().logsumexp(dim)
    weights = (t.arange(result.numel(), dtype=x.dtype) % 7 - 2).view(result.shape)
    (grad,) = t.autograd.grad(result, x, weights, create_graph=create_graph)
    return result.detach().numpy(), grad.detach().numpy()


@pytest.mark.parametrize(("shape", "dim"), CASES)
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 2e-6), (np.float64, 1e-13)])
@pytest.mark.parametrize("turned", [False, True])
def test_like_pytorch(shape, dim, dtype, tolerance, turned, simd_target):
    values = (np.random.default_rng(0).normal(size=shape) * 2 + 10).astype(dtype)
    got = with_gradient(steppe, values, dim, turned)
    for ours, theirs in zip(got, with_gradient(torch, values.astype(np.float64), dim, turned)):
        np.testing.assert_allclose(ours, theirs, rtol=tolerance)


@pytest.mark.parametrize(("shape", "dim"), CASES)
def test_infinities_and_nan(shape, dim):
    rng = np.random.default_rng(0)
    values = rng.normal(size=shape)
    length = values.size // values.sum(dim).size
    for special, share in [(-math.inf, 0.5), (math.inf, 0.3 / length), (math.nan, 0.2 / length)]:
        values[rng.random(shape) < share] = special
        result, grad = with_gradient(steppe, values, dim, False)
        np.testing.assert_allclose(result, torch.tensor(values).logsumexp(dim), atol=1e-13)
        np.testing.assert_allclose(grad, with_gradient(steppe, values, dim, False, True)[1])


@pytest.mark.parametrize(("shape", "dim"), [((70001,), 0), ((40000, 2), 1), ((2000, 40), 0)])
def test_the_same_bits_on_any_threads(shape, dim):
    values = np.random.default_rng(0).normal(size=shape).astype(np.float32)
    first, *others = on_threads(lambda: with_gradient(steppe, values, dim, False))
    for other in others:
        np.testing.assert_equal(other, first)
