"""Gives a module of steppe's the weights of its twin in PyTorch, and compares the two."""

import numpy as np
import torch

import steppe
from support.harness import leaves


def twins(make, dtype="float64"):
    """`make(library)` builds the module. The state dict must load as it is."""
    torch.manual_seed(0)
    theirs = make(torch).to(getattr(torch, dtype))
    ours = make(steppe).to(getattr(steppe, dtype))
    with torch.no_grad():
        for parameter in theirs.parameters():
            parameter += 0.02 * torch.randn_like(parameter)  # so that no bias is zero
    state = {name: steppe.tensor(x.numpy()) for name, x in theirs.state_dict().items()}
    assert list(ours.state_dict()) == list(state)
    ours.load_state_dict(state)
    return ours, theirs


def outcome(t, module, call):
    """The results of `call(library, module, draw)`, and all gradients of a function of them."""
    rng, inputs = np.random.default_rng(1), []
    parameters = list(module.parameters())

    def draw(*shape):
        inputs.append(t.tensor(rng.standard_normal(shape), dtype=parameters[0].dtype))
        return inputs[-1].requires_grad_()

    results = [x for x in leaves(call(t, module, draw)) if x is not None]
    loss = sum((x * t.tensor(rng.standard_normal(tuple(x.shape))).to(x)).sum() for x in results)
    gradients = t.autograd.grad(loss, inputs + parameters)
    return [x.detach().numpy() for x in (*results, *gradients)]


def assert_twins_agree(make, call, dtype="float64"):
    ours, theirs = twins(make, dtype)
    tolerance = 1e-11 if dtype == "float64" else 2e-5
    for got, want in zip(outcome(steppe, ours, call), outcome(torch, theirs, call), strict=True):
        bound = tolerance * np.abs(want).max(initial=1)
        np.testing.assert_allclose(got, want, rtol=0, atol=bound, strict=True)
