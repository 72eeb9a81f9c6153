"""Softmax and the losses at sizes and values that the table of ops leaves out."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

import steppe
from ops import Op, sample, uniform
from steppe import nn
from steppe.nn import functional as F
from support.harness import Case, Trial, noting
from support.oracle import Expected


def assert_agrees(call, shape, dtype, layout="contiguous"):
    op = Op("call", call, [], skip=["strides"])
    case = Case(op, sample(uniform(*shape, low=-3, high=3)), dtype, layout).with_gradients()
    with noting(case):
        Expected(case, torch).check(Trial(case, steppe).outcome())


@pytest.mark.parametrize("name", ["softmax", "log_softmax"])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_every_route_through_the_kernel(name, dtype, simd_target):
    for outer in (1, 3, 18, 300):
        for length in (1, 2, 7, 16, 31, 33, 530):
            for inner in (1, 3, 8, 21, 260):
                if outer * length * inner < 150_000:
                    assert_agrees(lambda _, x: getattr(x, name)(1), (outer, length, inner), dtype)


@pytest.mark.parametrize("dim", [0, 1, 2])
@pytest.mark.parametrize(
    ("dtype", "layout"), [("float32", "transposed"), ("float16", "contiguous")]
)
def test_large_staged_inputs(dim, dtype, layout):
    assert_agrees(lambda _, x: x.softmax(dim), (70, 9, 131), dtype, layout)


@pytest.mark.parametrize("shape", [(2_000_000,), (300_000, 16)])
def test_a_long_sum_keeps_its_precision(shape):
    x = steppe.full(shape, -2.3)
    x[0] = 0
    expected = 1 / (1 + (shape[0] - 1) * np.exp(np.float64(np.float32(-2.3))))
    assert_allclose(x.softmax(0)[0].numpy(), expected, rtol=2e-6)


@pytest.mark.parametrize("level", [1e8, -1e30])
@pytest.mark.parametrize("length", [2, 50])
def test_huge_logits_keep_the_normalizer(level, length):
    x = steppe.full((20, length), level)
    for y in (x.log_softmax(1), x.t().contiguous().log_softmax(0)):
        assert_allclose(y.numpy(), -np.log(length), rtol=1e-6)


@pytest.mark.parametrize("shape", [(9000, 3), (700, 3, 2), (5, 3, 41, 53)])
@pytest.mark.parametrize("reduction", ["none", "mean"])
def test_many_labels(shape, reduction):
    labels = np.random.default_rng(2).integers(-1, 3, (shape[0], *shape[2:]))

    def loss(t, x):
        weight = t.tensor([1, 2, 0.5], dtype=x.dtype)
        return t.nn.functional.cross_entropy(
            x, t.tensor(labels), weight, ignore_index=-1, reduction=reduction
        )

    assert_agrees(loss, shape, "float32")


def test_a_bad_label_on_a_worker_reaches_the_caller():
    labels = steppe.zeros(50_000, dtype=steppe.int64)
    labels[-1] = 2
    with pytest.raises(IndexError, match="target 2 "):
        F.nll_loss(steppe.zeros(50_000, 2), labels)


@pytest.mark.filterwarnings("ignore:size_average")
@pytest.mark.parametrize(
    "call",
    [
        lambda t, x, y: t.nn.Softmax(0)(x),
        lambda t, x, y: t.nn.LogSoftmax(-1)(x),
        lambda t, x, y: t.nn.MSELoss(reduction="sum")(x, x * x),
        lambda t, x, y: t.nn.MSELoss(size_average=False)(x, x * x),
        lambda t, x, y: t.nn.NLLLoss(ignore_index=2, reduce=False)(x, y),
        lambda t, x, y: t.nn.functional.nll_loss(x, y, size_average=False),
        lambda t, x, y: t.nn.CrossEntropyLoss(t.arange(3.0), label_smoothing=0.1).double()(x, y),
    ],
)
def test_modules_and_older_arguments(call):
    assert_agrees(lambda t, x: call(t, x, t.tensor([0, 2, 1, 1])), (4, 3), "float64")


def test_doubtful_calls_warn():
    x = steppe.zeros(2, 4)
    with pytest.warns(UserWarning, match="implicit"):
        assert nn.Softmax()(x)[0, 0].item() == 0.25
    with pytest.warns(UserWarning, match="broadcast"):
        assert F.mse_loss(x, steppe.ones(4)).item() == 1
