"""`func` and `autograd.functional` against PyTorch's."""

from collections import defaultdict

import numpy as np
import pytest
import torch

import steppe
from steppe._nests import leaves, map_leaves


def data(t, *shape, grad=False):
    return t.tensor(np.random.default_rng(shape).standard_normal(shape), requires_grad=grad)


def scalar(x, y):
    return (x.sin() * y.sum()).sum() + (y**3).sum()


def pair(x, y):
    return x.exp() * y[0], (x[:2] * y).sum()


def inputs(t, grad=False):
    return data(t, 3, grad=grad), data(t, 2, grad=grad)


def through_outer_autograd(t):
    weight = data(t, 3, grad=True)
    slope = t.func.grad(lambda x: (x * weight).sin().sum())(data(t, 3) * 2)
    return slope, t.autograd.grad(slope.sum(), weight)


def under_no_grad(t):
    with t.no_grad():
        return t.func.grad_and_value(scalar)(*inputs(t, grad=True))


def with_other_weights(t):
    first = t.nn.Linear(3, 3).double()
    second = t.nn.Linear(3, 3, bias=False).double()
    second.weight = first.weight
    model = t.nn.Sequential(first, second)
    own = first.weight

    def loss(weights):
        return t.func.functional_call(model, weights, data(t, 4, 3)).square().sum()

    result = t.func.grad(loss)({"0.weight": data(t, 3, 3), "0.bias": data(t, 3)})
    assert first.weight is own and second.weight is own
    return result


def ensemble(t):
    models = [t.nn.Linear(3, 2).double().eval() for _ in range(4)]
    for model, weight in zip(models, data(t, 4, 2, 3)):
        model.load_state_dict({"weight": weight, "bias": weight[:, 0]})
    state = t.func.stack_module_state(models)
    assert state[0]["weight"].is_leaf
    call = t.vmap(lambda own, x: t.func.functional_call(models[0], own, x), (0, None))
    return state, call(state, data(t, 5, 3))


CASES = {
    "mixed_partials": lambda t: t.func.jacrev(t.func.grad(scalar), 1)(*inputs(t)),
    "jacfwd": lambda t: t.func.jacfwd(pair, (0, 1))(*inputs(t)),
    "jacfwd_matrix": lambda t: t.func.jacfwd(lambda x: ((x.T @ x).sin(), x), has_aux=True)(
        data(t, 2, 3, grad=True)
    ),
    "jacfwd_unused": lambda t: t.func.jacfwd(lambda x, y: x.sin(), (0, 1))(*inputs(t)),
    "jacfwd_twice": lambda t: t.func.jacfwd(t.func.jacfwd(scalar))(*inputs(t)),
    "jacfwd_of_jacrev": lambda t: t.func.jacfwd(t.func.jacrev(scalar), 1)(*inputs(t)),
    "vmap": lambda t: t.vmap(pair)(data(t, 4, 3, grad=True), data(t, 4, 2, grad=True)),
    "vmap_dims": lambda t: t.vmap(pair, (-1, None), (1, -1))(data(t, 3, 4), data(t, 2)),
    "vmap_one_output": lambda t: t.vmap(t.cumsum, (1,), (1,))(data(t, 3, 4), dim=0),
    "vmap_nests": lambda t: t.func.vmap(
        lambda d, k: {"a": d["x"] * k, "b": [d["y"], d["x"] + d["y"]]},
        ({"x": 1, "y": None}, None),
        {"a": 0, "b": [None, 1]},
    )({"x": data(t, 3, 4), "y": data(t, 3)}, 2),
    "vmap_constant": lambda t: t.vmap(lambda x: data(t, 2))(data(t, 3)),
    "vmap_nested": lambda t: t.vmap(t.vmap(t.dot, (None, 0)), (0, None))(
        data(t, 2, 3), data(t, 4, 3)
    ),
    "vmap_empty": lambda t: t.vmap(lambda x: x[:2] * 2, 0, 1)(data(t, 0, 3)),
    "vmap_in_place": lambda t: (t.vmap(lambda row: row.mul_(2))(x := data(t, 2, 3)), x),
    "vmap_of_grad": lambda t: t.vmap(t.func.grad(scalar), (None, 0))(data(t, 3), data(t, 4, 2)),
    "grad_of_vmap": lambda t: t.func.grad(lambda x: t.vmap(scalar)(x, x).prod())(data(t, 4, 2)),
    "ensemble": ensemble,
    "grad": lambda t: t.func.grad(scalar)(*inputs(t)),
    "argnums": lambda t: t.func.grad(scalar, (1, 0))(*inputs(t)),
    "aux": lambda t: t.func.grad(lambda x: (x.sum(), [x * 2]), has_aux=True)(data(t, 3)),
    "value": lambda t: t.func.grad_and_value(scalar, -1)(*inputs(t, grad=True)),
    "unused": lambda t: t.func.grad(lambda p: p["a"].sum())(dict(zip("ab", inputs(t)))),
    "twice": lambda t: t.func.grad(t.func.grad(t.sin))(data(t)),
    "same_tensor": lambda t: t.func.grad(lambda a, b: a * b * b)(*[data(t, grad=True)] * 2),
    "outer": through_outer_autograd,
    "no_grad": under_no_grad,
    "jacrev": lambda t: t.func.jacrev(pair, (0, 1))(*inputs(t)),
    "func_hessian": lambda t: t.func.hessian(scalar, (0, 1))(*inputs(t)),
    "func_vjp": lambda t: t.func.vjp(pair, *inputs(t))[1]((data(t, 3), data(t))),
    "defaultdict": lambda t: t.func.grad(lambda p: scalar(**p))(
        defaultdict(list, zip("xy", inputs(t)))
    ),
    "functional_call": with_other_weights,
    "jacobian": lambda t: t.autograd.functional.jacobian(pair, inputs(t)),
    "hessian": lambda t: t.autograd.functional.hessian(scalar, inputs(t)),
    "hessian_graph": lambda t: t.autograd.functional.hessian(
        lambda x: x.exp().prod(), data(t, 3, grad=True), create_graph=True
    ),
    "linear_hessian": lambda t: t.autograd.functional.hessian(t.sum, data(t, 2, 2)),
    "vjp": lambda t: t.autograd.functional.vjp(pair, inputs(t), (data(t, 3), data(t))),
    "jvp": lambda t: t.autograd.functional.jvp(pair, inputs(t), inputs(t)),
    "vhp": lambda t: t.autograd.functional.vhp(scalar, inputs(t), inputs(t)),
    "hvp": lambda t: t.autograd.functional.hvp(scalar, inputs(t), inputs(t)),
}


@pytest.mark.parametrize("name", CASES)
def test_derivatives_match(name):
    ours, theirs = CASES[name](steppe), CASES[name](torch)
    outline = [map_leaves(lambda x: (x.requires_grad, *x.shape), r) for r in (ours, theirs)]
    assert outline[0] == outline[1]
    for a, b in zip(leaves(ours), leaves(theirs)):
        np.testing.assert_allclose(a.detach().numpy(), b.detach().numpy(), 1e-12, 1e-14)


@pytest.mark.parametrize("t", [steppe, torch])
@pytest.mark.parametrize(
    "call",
    [
        lambda t: t.func.grad(t.sin)(data(t, 3)),
        lambda t: t.func.jacfwd(lambda x: x * t.rand(3))(data(t, 3)),
        lambda t: t.func.stack_module_state([]),
        lambda t: t.func.stack_module_state([t.nn.ReLU(), t.nn.Tanh()]),
        lambda t: t.vmap(lambda x, total: total.add_(x), (0, None))(data(t, 3), data(t)),
        lambda t: t.vmap(t.rand_like)(data(t, 3)),
        lambda t: t.vmap(t.sin, randomness="some")(data(t, 3)),
        lambda t: t.func.grad(t.sum, 1)(data(t, 3)),
        lambda t: t.func.grad(t.sum, has_aux=True)(data(t, 3)),
        lambda t: t.func.grad(t.sum)(t.arange(3)),
        lambda t: t.func.vjp(lambda x: {"a": x, "b": -x}, x := data(t, 3))[1]({"b": x, "a": x}),
        lambda t: t.func.vjp(lambda x: {"a": x}, x := data(t, 3))[1]({"b": x}),
        lambda t: t.func.vjp(lambda x: (x, (x, -x)), x := data(t, 3))[1](((x, x), x)),
        lambda t: t.func.vjp(t.sin, data(t, 3))[1](data(t, 1)),
        lambda t: t.autograd.functional.hessian(t.sin, data(t, 3)),
        lambda t: t.autograd.functional.vjp(t.sin, data(t, 3)),
        lambda t: t.autograd.functional.jvp(t.sin, data(t, 3), data(t, 2)),
        lambda t: t.autograd.functional.jacobian(lambda x, y: x * 2, inputs(t), strict=True),
    ],
)
def test_misuse_raises(t, call):
    with pytest.raises(RuntimeError):
        call(t)


@pytest.mark.parametrize("t", [steppe, torch])
@pytest.mark.parametrize(
    "call",
    [
        lambda t: t.vmap(t.add)(*inputs(t)),
        lambda t: t.vmap(t.add)(data(t, 3), 1),
        lambda t: t.vmap(t.add, (0,))(data(t, 3), data(t, 3)),
        lambda t: t.vmap(t.sin, 1)(data(t, 3)),
        lambda t: t.vmap(t.sin, (None,))(data(t, 3)),
        lambda t: t.vmap(t.sin, 0, None)(data(t, 3)),
        lambda t: t.vmap(t.sin, 0, (0, 0))(data(t, 3)),
        lambda t: t.vmap(lambda x: 1)(data(t, 3)),
        lambda t: t.vmap(t.sin, chunk_size=0)(data(t, 3)),
    ],
)
def test_vmap_refuses_dims_that_do_not_fit(t, call):
    with pytest.raises(ValueError, match="vmap"):
        call(t)


def test_once_differentiable():
    class Square(steppe.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x * x

        @staticmethod
        @steppe.autograd.function.once_differentiable
        def backward(ctx, gradient):
            return gradient * steppe.tensor(2 * ctx.saved_tensors[0].item())

    x = steppe.tensor(3.0, requires_grad=True)
    assert steppe.autograd.grad(Square.apply(x), x)[0].item() == 6
    (slope,) = steppe.autograd.grad(Square.apply(x), x, create_graph=True)
    with pytest.raises(RuntimeError, match="once_differentiable"):
        slope.backward()


@pytest.mark.parametrize("t", [steppe, torch])
@pytest.mark.parametrize("outer", ["same", "different"])
@pytest.mark.parametrize("inner", ["same", "different"])
def test_each_level_of_vmap_has_its_own_randomness(t, outer, inner):
    t.manual_seed(0)
    draw = t.vmap(t.vmap(lambda x: x + t.rand(()), randomness=inner), randomness=outer)
    first, second = draw(t.zeros(2, 2)), draw(t.zeros(2, 2))
    assert t.equal(first[0], first[1]) == (outer == "same")
    assert t.equal(first[:, 0], first[:, 1]) == (inner == "same")
    assert not t.equal(first, second)
