"""Spellings that PyTorch has deprecated, and that older programs still use."""

import numpy as np
import pytest
import torch

import steppe

CALLS = {
    "add_": lambda t, x, y: x.add_(-0.1, y),
    "add": lambda t, x, y: t.add(x, 2, y),
    "sub": lambda t, x, y: x.sub(t.tensor(3.0), y),
    "addcmul_": lambda t, x, y: x.addcmul_(0.5, y, y),
    "addcdiv": lambda t, x, y: t.addcdiv(x, np.float64(-2), y, y.exp()),
    "addmm_": lambda t, x, y: x.addmm_(3, -2, y, y),
    "addmm": lambda t, x, y: t.addmm(3, x, 2, y, y),
    "addmm_beta": lambda t, x, y: x.addmm(3, y, y),
    "addmv": lambda t, x, y: t.addmv(3, x[0], y, y[0]),
    "addr": lambda t, x, y: x.addr(3, 2, y[0], y[1]),
    "addbmm": lambda t, x, y: x.addbmm(3, 2, y[None], y[None]),
    "baddbmm": lambda t, x, y: t.baddbmm(3, x[None], 2, y[None], y[None]),
}


@pytest.mark.filterwarnings("ignore:This overload")
@pytest.mark.parametrize("name", CALLS)
def test_factors_may_come_before_the_tensors(name):
    values = np.random.default_rng(0).standard_normal((2, 3, 3))
    results = []
    for t in (steppe, torch):
        x, y = t.tensor(values[0]), t.tensor(values[1])
        results.append((CALLS[name](t, x, y).numpy(), x.numpy()))
    for ours, theirs in zip(*results):
        np.testing.assert_allclose(ours, theirs, 1e-12)


def test_a_factor_is_never_a_whole_tensor():
    x = steppe.ones(2)
    with pytest.raises(TypeError, match="at most 2 positional"):
        x.add_(x, x)


def test_the_default_tensor_type_sets_the_dtype():
    try:
        steppe.set_default_tensor_type("torch.DoubleTensor")
        assert steppe.ones(1).dtype is steppe.float64
    finally:
        steppe.set_default_tensor_type(steppe.FloatTensor)
    assert steppe.ones(1).dtype is steppe.float32
    with pytest.raises(TypeError, match="expected a tensor type"):
        steppe.set_default_tensor_type(steppe.float64)


def test_a_volatile_variable_warns():
    from steppe.autograd.variable import Variable

    with pytest.warns(UserWarning, match="no_grad"):
        assert not Variable(steppe.ones(1), volatile=True).requires_grad


def test_functional_has_only_what_pytorchs_has():
    from steppe import functional

    for name in functional.__all__:
        assert getattr(functional, name) is getattr(steppe, name)
        assert hasattr(torch.functional, name)
