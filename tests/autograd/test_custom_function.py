"""autograd.Function."""

import gc
import weakref

import pytest

import steppe
from steppe.autograd import Function, gradcheck, gradgradcheck


def leaf(*values):
    return steppe.tensor(values, dtype=steppe.float64, requires_grad=True)


def function(forward, backward, **more):
    members = {"forward": forward, "backward": backward, **more}
    return type("Custom", (Function,), {k: staticmethod(v) for k, v in members.items()}).apply


def test_a_saved_output_gives_second_derivatives():
    def forward(ctx, x, rate):
        y, ctx.rate = (x * rate).exp(), rate
        ctx.save_for_backward(y, None)
        return y

    exp = function(forward, lambda ctx, g: (g * ctx.saved_tensors[0] * ctx.rate, None))
    assert gradcheck(lambda x: exp(x, 2), leaf(0.5, -1))
    assert gradgradcheck(lambda x: exp(x, 2), leaf(0.5, -1))


def test_setup_context():
    square = function(
        lambda x: x * x,
        lambda ctx, g: 2 * g * ctx.saved_tensors[0],
        setup_context=lambda ctx, inputs, output: ctx.save_for_backward(*inputs),
    )
    assert gradgradcheck(square, leaf(1, 2))


@pytest.mark.parametrize(("materialize", "unused"), [(True, [0]), (False, None)])
def test_outputs_of_every_kind(materialize, unused):
    seen = []

    def forward(ctx, x, constant):
        assert ctx.needs_input_grad == (True, False)
        plain = x * 4
        ctx.mark_non_differentiable(plain)
        ctx.set_materialize_grads(materialize)
        return x * 2, x * 3, plain, x.long(), "text"

    def backward(ctx, *gradients):
        seen.extend(g if g is None else g.tolist() for g in gradients)
        return gradients[0] * 2, None

    x = leaf(1)
    *tensors, text = function(forward, backward)(x, steppe.ones(1))
    assert ([t.requires_grad for t in tensors], text) == ([True, True, False, False], "text")
    tensors[0].backward()
    assert (seen, x.grad.item()) == ([[1], unused, unused, unused, None], 2)


def test_a_returned_input_keeps_its_own_history():
    x = leaf(1)
    y = function(lambda ctx, x: x, lambda ctx, g: -g)(x)
    y.backward()
    assert (x.is_leaf, y.data_ptr(), x.grad.item()) == (True, x.data_ptr(), -1)


def test_writes_that_would_bypass_backward_are_refused():
    reverse = function(lambda ctx, x: x, lambda ctx, g: -g)
    base = leaf(1) * 1
    y = reverse(base)
    with pytest.raises(RuntimeError, match="custom function"):
        y.mul_(2)
    base.mul_(2)
    with pytest.raises(RuntimeError, match="custom function"):
        y * 1


def test_a_dirty_view_rewrites_its_base():
    def forward(ctx, x):
        ctx.mark_dirty(x)
        return x.mul_(3)

    x = leaf(1, 2)
    base = x * 1
    function(forward, lambda ctx, g: g * 3)(base[1:])
    base.sum().backward()
    assert (base.tolist(), x.grad.tolist()) == ([1, 6], [1, 3])


def test_backward_may_run_a_backward_of_its_own():
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x.sin()

    def recompute(ctx, g):
        with steppe.enable_grad():
            x = ctx.saved_tensors[0].detach().requires_grad_()
            x.sin().backward(g)
        return x.grad

    assert gradcheck(function(forward, recompute), leaf(1, 2))


def test_a_gradient_that_backward_keeps_is_not_overwritten():
    kept = steppe.ones(1, dtype=steppe.float64)
    constant = function(lambda ctx, x: x * 1, lambda ctx, g: steppe.from_numpy(kept.numpy()))
    x = leaf(1)
    (constant(x) + constant(x)).backward()
    assert (x.grad.item(), kept.item()) == (2, 1)


@pytest.mark.parametrize(
    ("backward", "error", "message"),
    [
        (lambda ctx, g: g, RuntimeError, "expected 2 gradients, but got 1"),
        (lambda ctx, g: (g, g), RuntimeError, "input 1, which is not a tensor"),
        (lambda ctx, g: (steppe.ones(5), None), RuntimeError, r"CustomBackward.*shape \(5,\)"),
        (lambda ctx, g: (1.0, None), TypeError, "expected a tensor or None"),
        (lambda ctx, g: {}["key"], KeyError, "key"),
    ],
)
def test_a_bad_backward_raises(backward, error, message):
    with pytest.raises(error, match=message):
        function(lambda ctx, x, n: x * n, backward)(leaf(1, 2), 2).sum().backward()


def test_an_output_kept_on_the_context_is_collected():
    def forward(ctx, x):
        ctx.output = x * 2
        return ctx.output

    reference = weakref.ref(function(forward, lambda ctx, g: g * 2)(leaf(1)))
    gc.collect()
    assert reference() is None


@pytest.mark.parametrize("prepare", [lambda x: x, lambda x: x * 1, lambda x: x[:]])
def test_backward_can_differentiate_its_saved_inputs(prepare):
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x**3

    def backward(ctx, gradient):
        (x,) = ctx.saved_tensors
        with steppe.enable_grad():
            return steppe.autograd.grad(x**3, x, gradient)

    x = leaf(1, 2)
    function(forward, backward)(prepare(x)).sum().backward()
    assert (x.grad.tolist(), x.grad.requires_grad) == ([3, 12], False)
