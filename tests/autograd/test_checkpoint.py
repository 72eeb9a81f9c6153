"""Checkpointing, hooks on saved tensors, and anomaly detection."""

import contextlib
import weakref

import numpy as np
import pytest

import steppe
from steppe import nn
from steppe.autograd import gradgradcheck
from steppe.autograd.graph import save_on_cpu, saved_tensors_hooks
from steppe.nn import functional as F
from steppe.utils.checkpoint import CheckpointError, checkpoint, checkpoint_sequential
from support.comparing import like_pytorch
from support.compiling import assert_falls_back, batches, compare, gradients

both_forms = pytest.mark.parametrize("reentrant", [False, True])


def network():
    layers = nn.Conv1d(4, 4, 3, padding=1), nn.BatchNorm1d(4), nn.ReLU(inplace=True)
    return nn.Sequential(*layers, nn.Dropout(), nn.LayerNorm(6), nn.Linear(6, 6), nn.Dropout())


def gradients_by(run, autocast=False):
    steppe.manual_seed(0)
    model, x = network(), steppe.randn(3, 4, 6, requires_grad=True)
    with steppe.autocast("cpu", enabled=autocast):
        y = run(model, x)
        y = F.scaled_dot_product_attention(y, y, y, dropout_p=0.2)
    y.square().sum().backward()
    return [each.tolist() for each in (y, x.grad, *gradients(model), steppe.rand(2))]


@both_forms
@pytest.mark.parametrize("autocast", [False, True])
def test_gradients_and_later_draws_are_those_of_a_plain_call(reentrant, autocast):
    def whole(model, x):
        return checkpoint(model, x, use_reentrant=reentrant)

    def in_parts(model, x):
        return checkpoint_sequential(model, 2, x, use_reentrant=reentrant)

    def nested(model, x):
        return checkpoint(lambda x: in_parts(model, x), x, use_reentrant=reentrant)

    want = gradients_by(lambda model, x: model(x), autocast)
    for run in (whole, in_parts, nested):
        assert gradients_by(run, autocast) == want


@both_forms
@pytest.mark.parametrize("nested", [False, True])
def test_activations_are_freed_until_the_backward_pass_and_after_it(reentrant, nested):
    arrays = []

    def times_array(x):
        arrays.append(weakref.ref(array := np.full(3, 2, np.float32)))
        factor = steppe.from_numpy(array)
        return checkpoint(steppe.mul, x, factor, use_reentrant=reentrant) if nested else x * factor

    x = steppe.ones(3, requires_grad=True)
    y = times_array(x)
    assert arrays[0]() is not None
    y = checkpoint(times_array, x, use_reentrant=reentrant).sum()
    for keep in (True, False):
        assert [array() for array in arrays] == [None] * len(arrays)
        y.backward(retain_graph=keep)
    assert [array() for array in arrays] == [None] * len(arrays)
    assert x.grad.tolist() == [4, 4, 4]
    with pytest.raises(RuntimeError, match="second time"):
        y.backward()


def test_keywords_nests_and_second_derivatives():
    def function(pair, *, power):
        return {"y": (pair[0] * pair[1]).sin() ** power}

    def run(a, b):
        return checkpoint(function, [a, b], power=3, use_reentrant=False)["y"]

    inputs = [steppe.rand(3, dtype=steppe.float64, requires_grad=True) for _ in range(2)]
    assert gradgradcheck(run, inputs)


@like_pytorch
def test_the_second_run_stops_early_and_has_its_own_context(t):
    from importlib import import_module

    seen = []

    @contextlib.contextmanager
    def noting(name):
        seen.append(name)
        yield

    def function(x):
        y = x.sin()
        seen.append("end")
        return y + 1

    x = t.ones(2, requires_grad=True)
    run = import_module(f"{t.__name__}.utils.checkpoint").checkpoint
    for early in (True, False):
        options = {"context_fn": lambda: (noting(1), noting(2)), "early_stop": early}
        run(function, x, use_reentrant=False, **options).sum().backward()
    return seen


def test_what_cannot_be_repeated_is_an_error():
    x, sizes = steppe.ones(4, requires_grad=True), [2, 3]
    y = checkpoint(lambda x: x[: sizes.pop()].sin(), x, use_reentrant=False)
    with pytest.raises(CheckpointError, match="first run"):
        y.sum().backward()
    y = checkpoint(lambda x: x.exp().add_(1).sin(), x, use_reentrant=False)
    with pytest.raises(CheckpointError, match="inplace"):
        y.sum().backward()
    for reentrant in (False, True):
        y = checkpoint(steppe.sin, changed := x * 1, use_reentrant=reentrant)
        changed.add_(1)
        with pytest.raises(RuntimeError, match="inplace"):
            y.sum().backward()
    with pytest.raises(RuntimeError, match="use_reentrant=False"):
        steppe.autograd.grad(checkpoint(steppe.sin, x, use_reentrant=True).sum(), x)


@both_forms
@pytest.mark.parametrize("inside", [False, True])
def test_checkpoint_and_compile(reentrant, inside):
    def scenario(compile):
        model = network()

        def checkpointed(function):
            return lambda x: checkpoint(function, x, use_reentrant=reentrant)

        run = compile(checkpointed(model)) if inside else checkpointed(compile(model))
        for x in batches(3, 4, 6, requires_grad=True):
            run(x).square().sum().backward()
            yield x.grad, gradients(model)

    (assert_falls_back if inside else compare)(scenario)


def test_hooks_may_store_a_saved_tensor_in_any_layout():
    def reversed_in_memory(x):
        order = list(reversed(range(x.dim())))
        return x.permute(order).contiguous().permute(order)

    want = gradients_by(lambda model, x: model(x))
    for hooks in (save_on_cpu(), saved_tensors_hooks(reversed_in_memory, lambda x: x)):
        with hooks:
            assert gradients_by(lambda model, x: model(x)) == want


@pytest.mark.parametrize("spoil", [lambda x: x[1:], lambda x: x.double(), lambda x: None])
def test_an_unpack_hook_must_give_what_was_saved(spoil):
    with saved_tensors_hooks(lambda x: x, spoil):
        y = steppe.ones(3, requires_grad=True).sin().sum()
    with pytest.raises((RuntimeError, TypeError), match="unpack"):
        y.backward()


@pytest.mark.parametrize("compiled", [False, True])
def test_anomaly_detection_names_the_op_and_its_line(compiled):
    def culprit(x):
        return (x.sqrt() - 2).acos().sum()

    run = steppe.compile(culprit) if compiled else culprit
    x = steppe.ones(2, requires_grad=True)
    for _ in range(3):
        run(x * 16).backward()
    with steppe.autograd.set_detect_anomaly(True, check_nan=False):
        run(x * 16).backward()
    with pytest.warns(UserWarning, match="slow"), steppe.autograd.detect_anomaly():
        run(x * 4).backward()
        with pytest.raises(RuntimeError, match=r"(?s)AcosBackward0' returned nan.*in culprit"):
            run(x * 16).backward()
    assert not steppe.is_anomaly_enabled()


@like_pytorch
def test_the_switch_for_determinism(t):
    seen = []
    for mode, warn_only in ((True, True), (True, False), (False, False)):
        t.use_deterministic_algorithms(mode, warn_only=warn_only)
        seen += t.are_deterministic_algorithms_enabled(), t.get_deterministic_debug_mode()
        seen.append(t.is_deterministic_algorithms_warn_only_enabled())
    return seen


def plain_call(function, *args, use_reentrant, **kwargs):
    return function(*args, **kwargs)


REPEATS = {
    "positions": lambda run, f, x: run(f, x, x, x, use_reentrant=False),
    "keywords": lambda run, f, x: run(f, x, key=x, value=x, use_reentrant=False),
    "closure": lambda run, f, x: run(lambda query: f(query, x, x), x, use_reentrant=False),
    "nested": lambda run, f, x: run(
        lambda y: run(f, z := y.sin(), z, value=z, use_reentrant=False), x, use_reentrant=False
    ),
}


@pytest.mark.parametrize("call", REPEATS.values(), ids=REPEATS)
def test_a_repeated_argument_is_one_tensor_in_the_second_run(call):
    def gradient(run):
        steppe.manual_seed(0)
        attention, x = nn.MultiheadAttention(4, 2), steppe.randn(3, 2, 4, requires_grad=True)

        def function(query, key, value):
            scale = 2 if query is key is value else 3
            return (attention(query, key, value)[0] * scale).sin()

        call(run, function, x * 2).sum().backward()
        return x.grad

    assert steppe.equal(gradient(checkpoint), gradient(plain_call))


def test_a_keyword_argument_that_was_changed_is_an_error():
    x, shift = steppe.ones(2, requires_grad=True), steppe.ones(2)
    y = checkpoint(lambda x, shift: (x + shift).sin(), x, shift=shift, use_reentrant=False)
    shift.zero_()
    with pytest.raises(CheckpointError, match="modified"):
        y.sum().backward()
