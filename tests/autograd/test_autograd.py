"""The backward engine, hooks, grad mode and the history of views."""

import gc
import weakref

import pytest

import steppe
from steppe.autograd import Variable, grad, gradcheck, gradgradcheck


def leaf(*values):
    return steppe.tensor(values, dtype=steppe.float64, requires_grad=True)


def test_gradients_accumulate_and_never_alias():
    a, b, upstream = leaf(1, 2), leaf(3, 4), steppe.tensor([1.0, 10.0]).double()
    (a + b).backward(upstream)
    (a * b).backward(upstream)
    assert (a.grad.tolist(), b.grad.tolist()) == ([4, 50], [2, 30])
    assert upstream.tolist() == [1, 10]


def test_a_gradient_has_its_leafs_layout():
    x = steppe.ones(2, 3, 4, 5).contiguous(memory_format=steppe.channels_last).requires_grad_()
    x.sum().backward()
    assert x.grad.stride() == x.stride()


def test_grad_leaves_dot_grad_alone_and_takes_inner_tensors():
    x = leaf(1, 2)
    inner = x * 3
    assert [g.tolist() for g in grad((inner * inner).sum(), [inner, x, x])] == [
        [6, 12],
        [18, 36],
        [18, 36],
    ]
    assert x.grad is None


def test_backward_with_inputs_fills_only_those():
    a, b = leaf(1), leaf(2)
    inner = a * b
    (inner * 5).backward(inputs=[a, inner, a])
    assert (a.grad.item(), inner.grad.item(), b.grad) == (10, 5, None)


def test_unused_inputs():
    x, unused = leaf(1), leaf(2)
    with pytest.raises(RuntimeError, match="input 1 appears to not have been used"):
        grad(x * 2, [x, unused])
    assert grad(x * 2, [x, unused], allow_unused=True)[1] is None
    assert grad(x * 2, [x, unused], materialize_grads=True)[1].tolist() == [0]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: leaf(1, 2).backward(), "only for scalar outputs"),
        (lambda: leaf(1, 2).backward(steppe.ones(3)), r"shape \(2,\).*shape \(3,\)"),
        (lambda: steppe.ones(1).backward(), "does not require grad"),
        (lambda: grad(leaf(1), steppe.ones(1)), "input 0 does not require grad"),
        (lambda: leaf(1).add_(1), "a leaf tensor"),
        (lambda: leaf(1, 2)[0].zero_(), "a view of a leaf"),
        (lambda: (leaf(1) * 2).requires_grad_(False), "only a leaf"),
        (lambda: steppe.tensor([1]).requires_grad_(), "only floating"),
        (lambda: setattr(leaf(1), "grad", steppe.ones(1)), "expected a float64 gradient"),
    ],
)
def test_misuse_is_named(call, message):
    with pytest.raises(RuntimeError, match=message):
        call()


def test_saved_tensors_are_freed_unless_retained():
    x = leaf(1, 2)
    loss = x.exp().sum()
    loss.backward(retain_graph=True)
    loss.backward()
    with pytest.raises(RuntimeError, match="retain_graph"):
        loss.backward()


@pytest.mark.parametrize(
    "spoil", [lambda y: y.add_(1), lambda y: y[0].zero_(), lambda y: y.detach().t().mul_(2)]
)
def test_an_overwritten_saved_tensor_is_refused(spoil):
    y = leaf(1, 2).exp()
    loss = y.sum()
    spoil(y)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_data_is_unseen_by_autograd():
    x = leaf(1, 2)
    loss = (x * x).sum()
    x.data[0] = 5
    loss.backward()
    assert x.grad.tolist() == [10, 4]


@pytest.mark.parametrize("view", [lambda d: d, lambda d: d[:], lambda d: d.detach()])
def test_saved_data_sees_writes_through_itself(view):
    data = steppe.ones(2).data
    loss = (leaf(1, 2) * data).sum()
    view(data).add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace"):
        loss.backward()


def test_rebinding_data_keeps_the_leaf_and_what_was_saved():
    x = leaf(1, 2)
    loss = (x * x).sum()
    x.data = steppe.zeros(2, dtype=steppe.float64)
    loss.backward()
    assert x.grad.tolist() == [2, 4]
    x.grad, x.data = None, steppe.ones(3)
    (x * 2).sum().backward()
    assert (x.grad.tolist(), x.grad.dtype) == ([2, 2, 2], steppe.float32)


def test_backward_can_create_a_graph():
    x = leaf(3)
    (x**3).backward(create_graph=True)
    (second,) = grad(x.grad, x, create_graph=True)
    assert (x.grad.item(), second.item(), grad(second, x)[0].item()) == (27, 18, 6)


def overwrite_column(x, k):
    base = x.clone()
    sibling = base[1]
    base.t()[0].mul_(k[0])
    return sibling * base[0]


def fill_a_constant(x, k):
    out = steppe.zeros(3, 2, dtype=steppe.float64).t()
    stale = out[:, :1].expand(2, 3)
    out[0], out[1] = x[1] * k, x[0].sin()
    return out * stale


def chain_of_writes(x, k):
    base = x * 1
    for i in range(1, 3):
        base[:, i] += base[:, i - 1].tanh() * k[i]
    base.view(-1)[::2].sigmoid_()
    return base


def overlapping_slices(x, k):
    return x[:, :2] * x[:, 1:] * k[None, 1:] + x[1, 2] * x.sum()


@pytest.mark.parametrize(
    "program", [overwrite_column, fill_a_constant, chain_of_writes, overlapping_slices]
)
def test_views_and_writes_have_two_derivatives(program):
    inputs = [steppe.randn(s, dtype=steppe.float64, requires_grad=True) for s in [(2, 3), (3,)]]
    assert gradcheck(program, inputs)
    assert gradgradcheck(program, inputs)


def test_a_view_made_without_grad_cannot_be_written_with_it():
    base = leaf(1, 2) * 1
    with steppe.no_grad():
        view = base[:1]
    assert not view.requires_grad
    with pytest.raises(RuntimeError, match="made under no_grad"):
        view.mul_(2)


def test_hooks_run_in_order_and_can_be_removed():
    x, seen = leaf(1), []
    y = x * 2
    y.register_hook(lambda g: g + 1)
    handle = y.register_hook(lambda g: g * 10)
    x.register_hook(lambda g: seen.append(g.item()))
    y.backward(retain_graph=True)
    handle.remove()
    y.backward()
    assert (seen, x.grad.item()) == ([40, 4], 44)


def test_a_hook_may_remove_itself_and_keep_its_gradient():
    x, kept = leaf(1), []
    handle = x.register_hook(lambda g: (kept.append(g), handle.remove())[1])
    for _ in range(2):
        (x * 3).backward()
    assert ([g.item() for g in kept], x.grad.item()) == ([3], 6)


@pytest.mark.parametrize(
    ("hook", "error"),
    [(lambda g: g[0], RuntimeError), (lambda g: 1, TypeError), (lambda g: {}[0], KeyError)],
)
def test_a_bad_hook_raises_and_restores_grad_mode(hook, error):
    x = leaf(1)
    x.register_hook(hook)
    with pytest.raises(error):
        (x * 2).backward()
    assert steppe.is_grad_enabled()


def test_retain_grad_follows_in_place_writes():
    y = leaf(1) * 2
    y.retain_grad()
    y.mul_(3)
    (y * 5).backward()
    assert y.grad.item() == 5


def test_grad_mode_nests_and_decorates():
    x = leaf(1)

    @steppe.no_grad()
    def steps():
        yield (x * 2).requires_grad
        yield steppe.enable_grad(lambda: (x * 2).requires_grad)()

    assert [(inside, steppe.is_grad_enabled()) for inside in steps()] == [
        (False, True),
        (True, True),
    ]
    with pytest.raises(KeyError), steppe.set_grad_enabled(False):
        assert not (x * 2).requires_grad
        raise KeyError
    assert steppe.is_grad_enabled()


def test_a_long_chain_is_run_and_freed_without_recursion():
    w = leaf(1)
    y = w
    for _ in range(100_000):
        y = y * w
    y.backward(retain_graph=True)
    del y
    assert w.grad.item() == 100_001


def test_one_tensor_has_one_object():
    p = leaf(1)
    (p * 2).backward()
    p.grad.note = "kept"
    assert p.grad is p.grad
    assert p.grad.note == "kept"
    assert p.contiguous() is p


@pytest.mark.parametrize(
    "tie",
    [
        lambda t: setattr(t, "me", t),
        lambda t: vars(t).update(me=t),
        lambda t: t.register_hook(lambda g: g * t),
    ],
)
@pytest.mark.parametrize("make", [lambda: leaf(1), lambda: leaf(1) * 2])
def test_cycles_through_a_tensor_are_collected(make, tie):
    tensor = make()
    tie(tensor)
    reference = weakref.ref(tensor)
    del tensor
    gc.collect()
    assert reference() is None


def test_old_spellings():
    x = Variable(steppe.FloatTensor(20, 100), requires_grad=True)
    assert (x.shape, x.is_leaf, x.requires_grad) == ((20, 100), True, True)
    assert isinstance(x, Variable) and isinstance(x, steppe.FloatTensor)
    assert steppe.LongTensor([[1, 2]]).type(steppe.DoubleTensor).type() == "steppe.DoubleTensor"
    assert steppe.Tensor([1, 2]).dtype is steppe.float32
    assert steppe.Tensor(x.shape).shape == x.shape


@pytest.mark.parametrize(
    "op",
    [
        lambda x: x[0, 50:],
        lambda x: x[:, steppe.tensor([99])],
        lambda x: x * 2,
        lambda x: x.t().sum(0),
        lambda x: steppe.nn.functional.max_pool2d(x[None], 2),
    ],
)
@pytest.mark.parametrize("shape", [(1,), (1, 1), (100, 4), (8, 200)])
def test_a_graph_refuses_a_leaf_that_has_changed_shape(op, shape):
    x = steppe.ones(4, 100, requires_grad=True)
    x.register_hook(lambda gradient: gradient * 3)
    stale = op(x).sum()
    x.data = steppe.ones(shape)
    with pytest.raises(RuntimeError, match="replaced"):
        stale.backward()
    x.sum().backward()
    assert x.grad.shape == shape
    assert (x.grad == 3).all()


def test_a_computed_tensor_keeps_its_shape():
    y = leaf(1, 2) * 2
    with pytest.raises(RuntimeError, match="cannot take data of shape"):
        y.data = steppe.ones(100)
    assert y.tolist() == [2, 4]


@pytest.mark.parametrize(("kept", "viewed"), [(slice(1), slice(50, 99)), (slice(50, 99), slice(9))])
def test_a_view_left_outside_its_base_is_refused(kept, viewed):
    base = steppe.ones(100, dtype=steppe.float64)
    view = base[viewed]
    base.data = base.data[kept]
    view.mul_(leaf(2))
    with pytest.raises(RuntimeError, match="outside its base"):
        view.sum().backward()


@pytest.mark.parametrize(
    "make", [steppe.Tensor.requires_grad_, steppe.nn.Parameter, lambda x: Variable(x, True)]
)
def test_a_leaf_made_from_data_has_version_checks(make):
    x = make(steppe.ones(2).data)
    loss = (x * x).sum()
    with steppe.no_grad():
        x.add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace"):
        loss.backward()


def test_a_hook_can_last_for_a_with_block():
    x = leaf(1)
    with x.register_hook(lambda gradient: gradient * 10):
        x.sum().backward()
    x.sum().backward()
    assert x.grad.tolist() == [11]


def test_a_post_accumulate_hook_runs_whenever_grad_grows():
    x, seen = leaf(1.0), []
    handle = x.register_post_accumulate_grad_hook(lambda t: seen.append((t is x, t.grad.item())))
    x.register_hook(lambda gradient: gradient * 10)
    (x + x).backward()
    grad(x * 3, x)
    (x * 4).backward(inputs=[x])
    handle.remove()
    x.backward()
    assert seen == [(True, 20.0), (True, 60.0)]


def test_a_post_accumulate_hook_can_step_even_after_a_function_was_compiled():
    x = leaf(8.0)
    step = steppe.compile(lambda: (x * x / 4).sum().backward())
    for _ in range(4):
        step()
    x.grad = None

    def descend(parameter):
        parameter.sub_(parameter.grad)
        parameter.grad = None

    x.register_post_accumulate_grad_hook(descend)
    with pytest.warns(RuntimeWarning, match="has a hook"):
        for _ in range(4):
            step()
    assert x.item() == 0.5 and x.grad is None


def test_a_post_accumulate_hook_needs_a_leaf_and_returns_nothing():
    for tensor in (leaf(1.0) * 2, steppe.ones(1)):
        with pytest.raises(RuntimeError, match="leaf that requires grad"):
            tensor.register_post_accumulate_grad_hook(print)
    x = leaf(1.0)
    x.register_post_accumulate_grad_hook(lambda t: t.grad)
    with pytest.raises(RuntimeError, match="return None"):
        x.backward()
    alive = weakref.ref(x)
    del x
    gc.collect()
    assert alive() is None
