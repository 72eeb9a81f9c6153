"""The hooks around a module's call and its gradients."""

import copy
import pickle

import pytest

import steppe
from steppe import nn
from support.comparing import like_pytorch, raised


@like_pytorch
def test_forward_hooks(t):
    layer, log = t.nn.Identity(), []
    handles = [
        layer.register_forward_pre_hook(lambda _, args: args[0] + 1),
        layer.register_forward_pre_hook(lambda _, args: args[0] * 2, prepend=True),
        layer.register_forward_pre_hook(lambda _, a, k: ((), {"input": a[0]}), with_kwargs=True),
        layer.register_forward_hook(lambda _, *rest: log.append(rest), with_kwargs=True),
        layer.register_forward_hook(lambda _, args, output: -output),
    ]
    for handle in handles:
        log.append(layer(5))
        handle.remove()
        handle.remove()
    with layer.register_forward_hook(lambda _, *rest: log.append(rest), always_call=True):
        log.append(raised(layer, 1, 2))
    return log, layer(5)


def plain(values):
    return [None if value is None else value.tolist() for value in values]


def negated(module, args, output):
    return -output


@like_pytorch
def test_hooks_in_their_tables(t):
    layer = t.nn.Identity()
    layer._hooks = [layer.register_forward_hook(negated, always_call=True)]
    key = layer._hooks[0].id
    log = [layer._forward_hooks[key] is negated, key in layer._forward_hooks_always_called]
    for twin in copy.deepcopy(layer), pickle.loads(pickle.dumps(layer)):
        log.append(twin(1))
        twin._hooks[0].remove()
        log += [twin(1), layer(1), len(twin._forward_hooks_always_called)]
    layer._forward_hooks.clear()
    layer._forward_pre_hooks[-1] = lambda module, args: args[0] + 1
    return log, layer(1)


@like_pytorch
def test_hooks_for_every_module(t):
    shared, log = t.nn.modules.module, []
    model = t.nn.Sequential(t.nn.Tanh())

    def note(label):
        return lambda module, *rest: log.append((label, type(module).__name__, len(rest)))

    model[0].register_forward_hook(note("own"), prepend=True)
    with (
        shared.register_module_forward_pre_hook(note("before")),
        shared.register_module_forward_hook(note("after"), with_kwargs=True),
        shared.register_module_full_backward_pre_hook(note("before backward")),
        shared.register_module_full_backward_hook(note("after backward")),
        shared.register_module_parameter_registration_hook(note("parameter")),
        shared.register_module_module_registration_hook(note("module")),
        shared.register_module_buffer_registration_hook(lambda module, name, value: value + 1),
    ):
        model(t.ones(1, requires_grad=True)).backward()
        model[0].inner = t.nn.Linear(1, 1, bias=False)
        model.register_buffer("count", t.zeros(()))
    model(t.ones(1))
    return log, model.count.item()


def product(t):
    class Product(t.nn.Module):
        def forward(self, a, factor, b, scale=1):
            return a * b * factor * scale, "text", a + b

    return Product()


@like_pytorch
def test_backward_hooks_see_and_replace_gradients(t):
    layer, log = product(t), []
    a, b = (t.tensor([value], requires_grad=True) for value in (2.0, 3.0))
    layer.register_full_backward_hook(lambda _, into, out: log.append((plain(into), plain(out))))
    layer.register_full_backward_hook(lambda _, into, out: (-into[0], *into[1:]), prepend=True)
    layer.register_full_backward_pre_hook(lambda _, out: (out[0] * 10, *out[1:]))
    first, text, second = layer(a, 4, b, scale=2)
    for loss in first + second, first:
        loss.backward(retain_graph=True)
        log.append(plain([a.grad, b.grad]))
    with t.no_grad():
        log.append(layer(a, 1, b)[0].requires_grad)
    return log, text


@pytest.mark.filterwarnings("ignore:Full backward hook is firing")
@like_pytorch
def test_backward_hooks_where_no_input_has_a_gradient(t):
    layer, log = t.nn.Linear(2, 1), []
    layer.register_full_backward_hook(lambda _, into, out: log.append((plain(into), plain(out))))
    layer(t.ones(2)).backward()
    layer.register_full_backward_hook(lambda _, into, out: (t.ones(2),))
    return log, layer.weight.grad.tolist(), raised(layer(t.ones(2)).backward)


@like_pytorch
def test_backward_hooks_and_second_derivatives(t):
    layer, x, log = product(t), t.tensor([3.0], requires_grad=True), []
    layer.register_full_backward_hook(lambda _, into, out: log.append(plain(into)))
    (slope,) = t.autograd.grad(layer(x, 1, x)[0], x, create_graph=True)
    return log, slope.tolist(), t.autograd.grad(slope, x)[0].tolist()


@like_pytorch
def test_bad_uses_of_backward_hooks(t):
    short, in_place, x = t.nn.Tanh(), t.nn.ReLU(inplace=True), t.ones(1, requires_grad=True)
    short.register_full_backward_hook(lambda *args: ())
    in_place.register_full_backward_hook(lambda *args: None)
    return raised(short(x).backward), raised(in_place, x * 2)


def test_the_older_backward_hook_allows_writes_in_place():
    model, seen = nn.Sequential(nn.ReLU(inplace=True), nn.ReLU(inplace=True)), []
    with pytest.warns(FutureWarning, match="register_full_backward_hook"):
        model[0].register_backward_hook(lambda _, into, out: seen.append(plain(into + out)))
    x = steppe.tensor([-1.0, 2.0], requires_grad=True)
    y = x * 1
    (model(y) * 3).sum().backward()
    assert (y.tolist(), x.grad.tolist(), seen) == ([0, 2], [0, 3], [[[0, 3], [0, 3]]])
    with pytest.raises(RuntimeError, match="both"):
        model[0].register_full_backward_hook(print)
