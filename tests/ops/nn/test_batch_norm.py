"""Batch norm's modules, and its accuracy."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

import steppe
from steppe import nn
from steppe.nn import functional as F
from support.harness import to_numpy


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype("float32")


@pytest.mark.parametrize(
    ("name", "shape", "options"),
    [
        ("BatchNorm1d", (6, 3), {"momentum": None}),
        ("BatchNorm1d", (2, 3, 5), {"affine": False, "momentum": 0.4}),
        ("BatchNorm2d", (2, 3, 4, 5), {}),
        ("BatchNorm3d", (2, 3, 2, 3, 2), {"track_running_stats": False, "eps": 0.1}),
    ],
)
def test_modules_train_and_evaluate(name, shape, options):
    def run(t):
        layer = getattr(t.nn, name)(3, **options)
        outputs = [layer(t.tensor(normal(*shape, seed=seed) + seed)) for seed in range(3)]
        outputs.append(layer.eval()(t.tensor(normal(*shape))))
        return dict(enumerate(outputs)) | layer.state_dict()

    got, want = run(steppe), run(torch)
    assert list(got) == list(want)
    for key, value in want.items():
        assert_allclose(to_numpy(got[key]), to_numpy(value), atol=1e-5, err_msg=key)


def assert_normalizes(data):
    exact = data.astype("float64")
    mean, var = exact.mean((0, 2), keepdims=True), exact.var((0, 2), keepdims=True)
    for x in (steppe.tensor(data), steppe.tensor(data.transpose(0, 2, 1).copy()).transpose(1, 2)):
        running = steppe.zeros(data.shape[1]), steppe.zeros(data.shape[1])
        y = F.batch_norm(x, *running, training=True, momentum=1.0)
        assert_allclose(y.numpy(), (exact - mean) / np.sqrt(var + 1e-5), rtol=1e-5, atol=1e-5)
        assert_allclose(running[1].numpy(), exact.var((0, 2), ddof=1), rtol=1e-5)


@pytest.mark.parametrize("mean", [0, 1e4, -3e6])
def test_a_large_mean_costs_no_precision(mean, simd_target):
    assert_normalizes(normal(40, 3, 2000) + np.float32(mean))


def test_outliers_among_the_elements_that_estimate_the_mean():
    data = normal(16, 2, 16_000)
    data[1::2, :, 1000::2000] = 300
    assert_normalizes(data)


def test_a_constant_channel_gives_zeros():
    assert_normalizes(np.full((5, 2, 7), 1234.567, "float32"))


def test_nan_stays_in_its_channel():
    data = normal(4, 3, 5)
    data[2, 1, 3] = np.nan
    y = F.batch_norm(steppe.tensor(data), None, None, training=True).numpy()
    assert np.isnan(y).mean((0, 2)).tolist() == [0, 1, 0]


def test_narrow_inputs_take_float32_parameters():
    layer, x = nn.BatchNorm1d(3), steppe.tensor(normal(50, 3)).bfloat16()
    y = layer(x)
    y.sum().backward()
    assert (y.dtype, layer.bias.grad.dtype) == (steppe.bfloat16, steppe.float32)
    assert layer.bias.grad.tolist() == [50] * 3
    assert_allclose(layer.running_mean.numpy(), 0.1 * to_numpy(x).mean(0), rtol=1e-5)


@pytest.mark.parametrize("shape", [(1, 3), (1, 3, 1), (2, 3, 2, 2), (3,)])
def test_a_refused_batch_is_not_counted(shape):
    layer = nn.BatchNorm1d(3)
    with pytest.raises(ValueError, match="shape"):
        layer(steppe.ones(shape))
    assert layer.num_batches_tracked.item() == 0
    assert not layer.running_mean.any()
