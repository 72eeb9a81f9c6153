"""`jit.trace` checks tensors and takes Python as constant, and never gives a stale answer."""

import copy
import gc
import io
import pickle
import warnings
import weakref
from collections import OrderedDict, namedtuple

import numpy as np
import pytest

import steppe
from steppe import jit, nn
from support.compiling import CALLS, assert_same, batches, counts_of, each, gradients, snapshot

pytestmark = pytest.mark.filterwarnings("error::steppe.jit.TracerWarning")


def play(scenario, trace):
    steppe.manual_seed(0)
    return [snapshot(item) for item in scenario(trace)]


def compare(scenario):
    """As `support.compiling.compare`, where the scenario's `trace` also takes an example."""
    made = []

    def trace(function, example):
        with steppe.random.fork_rng():
            made.append(jit.trace(function, example))
        return made[-1]

    got, want = play(scenario, trace), play(scenario, lambda function, example: function)
    assert_same(got, want)
    return counts_of(made[0])


def assert_replays(scenario):
    counts = compare(scenario)
    assert counts.replays > 3 and counts.eager_calls == 0, counts


def network():
    return nn.Sequential(nn.Linear(4, 5), nn.BatchNorm1d(5), nn.Dropout(), nn.Linear(5, 2))


def test_python_is_constant_and_does_not_run():
    settings, runs = {"scale": 2}, []

    def function(x):
        runs.append((jit.is_tracing(), bool(steppe._C._get_tracing_state())))
        return x * settings["scale"]

    traced = jit.trace(function, steppe.ones(3))
    assert isinstance(traced, jit.ScriptFunction) and traced.name == "function"
    assert runs[0] == (True, True)
    assert not jit.is_tracing() and steppe._C._get_tracing_state() is None
    runs.clear()
    settings["scale"] = 3
    for x in batches(3):
        assert steppe.equal(traced(x), x * 2)
    assert not runs


USES = {
    "whole": lambda x, w: x @ w,
    "viewed": lambda x, w: x * w.t()[1],
    "detached": lambda x, w: x @ w.detach() + w.sum(),
    "through data": lambda x, w: x @ w.data + w.sum(),
    "returned": lambda x, w: (x.sin(), w),
    "in a list": lambda x, w: steppe.cat([x, w]).exp(),
    "as a view's data": lambda x, w: x @ nn.Parameter(w).detach() + w.sum(),
}
CHANGES = {
    "values": lambda w: w.detach().mul_(2),
    "data": lambda w: setattr(w, "data", steppe.randn(4, 4)),
    "requires_grad": lambda w: w.requires_grad_(not w.requires_grad),
}


@each(USES)
@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("requires_grad", [False, True])
def test_a_captured_tensor_is_followed(entry, change, requires_grad):
    def scenario(trace):
        w = steppe.randn(4, 4, requires_grad=requires_grad)
        run = trace(lambda x: entry(x, w), steppe.ones(2, 4, requires_grad=True))
        for _ in range(2):
            for x in batches(2, 4, requires_grad=True):
                result = run(x)
                (result[0] if isinstance(result, tuple) else result).sum().backward()
                yield result, x.grad, w.grad
            CHANGES[change](w)

    assert_replays(scenario)


@pytest.mark.parametrize("wrap", [steppe.tensor, steppe.as_tensor, steppe.from_numpy])
def test_arrays_are_constants(wrap):
    def scenario(trace):
        table = np.arange(3.0)
        run = trace(lambda x: x * wrap(table) + wrap(table + 1), steppe.ones(3))
        yield from map(run, batches(3))

    assert_replays(scenario)
    noise = np.random.default_rng(0)
    with pytest.warns(jit.TracerWarning, match="different work"):
        jit.trace(lambda x: x + 0 * wrap(noise.random(3)), steppe.ones(3))


def test_gradients_pass_a_captured_history():
    def scenario(trace):
        w = steppe.randn(3, requires_grad=True)
        hidden = w.tanh()
        run = trace(lambda x: (x * hidden).sum(), steppe.ones(3))
        for x in batches(3):
            yield steppe.autograd.grad(run(x), w, retain_graph=True)

    assert_replays(scenario)


def test_a_gradient_inside_stops_at_a_captured_history():
    def scenario(trace):
        hidden = steppe.randn(3, requires_grad=True).tanh()

        def slope(x):
            x = x.detach().requires_grad_()
            return steppe.autograd.grad((x * hidden).sin().sum(), x)[0]

        yield from map(trace(slope, steppe.ones(3)), batches(3))

    assert_replays(scenario)


def test_a_backward_pass_inside_reaches_captured_leaves():
    def scenario(trace):
        w = steppe.randn(3, requires_grad=True)

        def step(x):
            (x * w).sin().sum().backward()
            return x + 1

        run = trace(step, steppe.ones(3))
        w.grad = None
        for x in batches(3):
            yield run(x), w.grad

    assert_replays(scenario)


@pytest.mark.parametrize("check_trace", [False, True])
def test_the_example_may_also_be_captured(check_trace):
    w = steppe.randn(3)
    traced = jit.trace(lambda x: x - 2 * w, w, check_trace=check_trace)
    for x in [w, w, w, *batches(3), w]:
        assert steppe.equal(traced(x), x - 2 * w)
    assert counts_of(traced).replays > 3


def test_arguments_that_stay_for_a_while_share_one_plan():
    traced = jit.trace(steppe.sub, (steppe.ones(3), steppe.ones(3)), check_trace=False)
    for x, y in zip(list(batches(3, calls=40)), list(batches(3, calls=40))):
        for _ in range(3):
            assert steppe.equal(traced(x, y), x - y)
    assert counts_of(traced).plans == 1 and counts_of(traced).recordings <= 4


def test_second_derivatives():
    def scenario(trace):
        w = steppe.randn(3, requires_grad=True)
        run = trace(lambda x: (x * w).tanh().sum(), steppe.ones(3, requires_grad=True))
        for x in batches(3, requires_grad=True):
            (slope,) = steppe.autograd.grad(run(x), x, create_graph=True)
            yield steppe.autograd.grad(slope.square().sum(), (x, w))

    assert_replays(scenario)


def test_random_ops_draw_anew():
    def scenario(trace):
        run = trace(lambda x: x + steppe.randn_like(x), steppe.ones(3))
        return (run(steppe.ones(3)) for _ in range(CALLS))

    assert_replays(scenario)


def test_new_shapes_dtypes_and_modes_are_recorded():
    def scenario(trace):
        run = trace(lambda x: x.sum(0) / len(x), steppe.ones(2, 3))
        yield from map(run, batches(5, 3))
        yield from map(run, batches(2, 3, dtype=steppe.float64, requires_grad=True))
        with steppe.no_grad():
            yield from map(run, batches(2, 3, requires_grad=True))

    assert_replays(scenario)


class Scaled(steppe.autograd.Function):
    @staticmethod
    def forward(ctx, x, factor):
        ctx.save_for_backward(x)
        ctx.factor = factor
        return x.square()

    @staticmethod
    def backward(ctx, gradient):
        return gradient * ctx.saved_tensors[0] * ctx.factor, None


def custom(factor):
    def scenario(trace):
        example = steppe.ones(3, requires_grad=True)
        run = trace(lambda x: Scaled.apply(x.sin(), factor(x)).sum(), example)
        inputs = list(batches(3, requires_grad=True))
        for x, y in zip(inputs, [run(x) for x in inputs]):
            (slope,) = steppe.autograd.grad(y, x, create_graph=True)
            yield slope, steppe.autograd.grad(slope.sum() + y, x)

    return scenario


def test_a_custom_function_is_replayed_unless_its_context_holds_a_tensor():
    assert_replays(custom(lambda x: 3.0))
    with pytest.warns(jit.TracerWarning, match="ScaledBackward"):
        assert compare(custom(lambda x: x.detach())).replays == 0


@pytest.mark.parametrize("example", [[1.0, -1.0, 1.0], [-1.0, -1.0, -1.0]])
def test_a_mask_may_change_its_count(example):
    def scenario(trace):
        def function(x):
            noisy = x + steppe.rand(3) / 2
            return noisy[noisy > 0].exp(), steppe.rand(1)

        run = trace(function, steppe.tensor(example, requires_grad=True))
        for row in [example] * 4 + [[-1.0, 1.0, 2.0], [1.0, 1.0, 1.0], example] + [[2, 2, 2]] * 20:
            x = steppe.tensor(row, dtype=steppe.float32, requires_grad=True)
            result = run(x)
            yield result, steppe.autograd.grad(result[0].sum(), x)

    counts = compare(scenario)
    assert counts.replays > 12 and counts.eager_calls < 12


def counting():
    total = steppe.zeros(())
    return lambda x: (total.add_(1) * 0).clone() + x[x > 0].sum()


def drawing():
    generator = steppe.Generator()
    return lambda x: steppe.rand((), generator=generator) * 0 + x[x > 0].sum()


def stepping():
    optimizer = steppe.optim.SGD([steppe.ones(1, requires_grad=True)], 0.1)
    return lambda x: (optimizer.step(), x + 1)[1]


EAGER = {
    "a branch": lambda: lambda x: x + 1 if x.sum() > 0 else x - 1,
    "an item": lambda: lambda x: x * x.max().item(),
    "an array": lambda: lambda x: steppe.from_numpy(x.numpy() * 2),
    "a mask after a write": counting,
    "a mask after another generator": drawing,
    "an optimizer": stepping,
}


@each(EAGER)
def test_what_cannot_be_replayed_warns_and_runs_eagerly(entry):
    def scenario(trace):
        yield from map(trace(entry(), steppe.ones(3)), batches(3))

    with pytest.warns(jit.TracerWarning, match="jit.trace: the function runs eagerly") as caught:
        assert compare(scenario).replays == 0
    assert [warning.filename for warning in caught] == [__file__]


def test_an_object_among_the_arguments_is_not_taken_as_constant():
    batch = OrderedDict(x=steppe.ones(2))
    with pytest.warns(jit.TracerWarning, match="OrderedDict"):
        traced = jit.trace(lambda batch: batch["x"] + 1, (batch,))
    for batch["x"] in batches(2):
        assert steppe.equal(traced(batch), batch["x"] + 1)


def test_a_module_shares_its_state():
    model = network().eval()
    traced = jit.trace(model, steppe.ones(3, 4))
    assert isinstance(traced, jit.ScriptModule) and isinstance(traced, steppe.ScriptModule)
    assert jit.trace(traced, steppe.ones(3, 4)) is traced
    assert list(traced.state_dict()) == list(model.state_dict())
    assert all(a is b for a, b in zip(traced.parameters(), model.parameters(), strict=True))
    other = network()
    other(steppe.randn(8, 4))
    traced.load_state_dict(other.state_dict())
    x = steppe.randn(3, 4)
    assert steppe.allclose(traced(x), other.eval()(x), atol=1e-6)
    assert counts_of(traced)[:2] == (1, 2)
    with pytest.raises(RuntimeError, match="submodule '0'"):
        setattr(traced, "0", nn.ReLU())


def test_a_module_trains():
    def scenario(trace):
        model = network()
        state = copy.deepcopy(model.state_dict())
        run = trace(model, steppe.randn(6, 4))
        run.load_state_dict(state)
        optimizer = steppe.optim.SGD(run.parameters(), 0.1)
        for x in batches(6, 4):
            optimizer.zero_grad()
            run(x).square().mean().backward()
            optimizer.step()
            yield gradients(model), list(model.state_dict().values())

    assert_replays(scenario)


MEMBER_CHANGES = {
    "to": lambda traced, model: traced.to(steppe.float64).float(),
    "assign": lambda traced, model: traced.load_state_dict(network().state_dict(), assign=True),
    "a buffer": lambda traced, model: setattr(model[1], "running_mean", steppe.ones(5)),
    "a parameter": lambda traced, model: setattr(model[0], "bias", nn.Parameter(steppe.ones(5))),
}


@each(MEMBER_CHANGES)
def test_replaced_members_are_followed(entry):
    def scenario(trace):
        model = network().eval()
        run = trace(model, steppe.ones(3, 4))
        entry(run, model)
        model[1].running_var.add_(1)
        yield from map(run, batches(3, 4))

    assert_replays(scenario)


def test_a_module_keeps_the_mode_of_its_trace():
    model = network().eval()
    traced, x = jit.trace(model, steppe.ones(3, 4)), steppe.randn(5, 4)
    expected = model(x)
    assert traced.train().training and not any(each.training for each in model.modules())
    model.train()
    for _ in range(CALLS):
        assert steppe.allclose(traced(x), expected, atol=1e-6)
    assert all(each.training for each in model.modules())


def test_methods_and_keywords():
    class Coder(nn.Linear):
        def decode(self, code, gain):
            return code @ self.weight * gain

    model, x = Coder(3, 3), steppe.randn(2, 3)
    traced = jit.trace_module(model, {"forward": x, "decode": (x, x)})
    by_name = jit.trace(model.decode, example_kwarg_inputs={"gain": x, "code": x + 1})
    assert isinstance(jit.trace(model.forward, x), jit.ScriptModule)
    for a, b in zip(batches(2, 3), batches(2, 3)):
        assert steppe.allclose(traced(a), model(a))
        assert steppe.allclose(traced.decode(a, b), model.decode(a, b))
        assert steppe.allclose(by_name(gain=b, code=a), model.decode(a, b))
    assert all(counts_of(each).replays > 3 for each in (traced, traced.decode, by_name))


def test_strict_objects_to_containers_that_can_change():
    x, pair = steppe.ones(2), namedtuple("pair", "a b")
    with pytest.raises(RuntimeError, match="strict=False"):
        jit.trace(lambda x: {"y": x + 1}, x)
    with pytest.warns(jit.TracerWarning, match="strict=False"):
        jit.trace(lambda x: [x + 1], x)
    traced = jit.trace(lambda x: OrderedDict(y=[pair(x + 1, x.max(0))]), x, strict=False)
    (result,) = traced(x * 2)["y"]
    assert (result.a.tolist(), result.b.values.item()) == ([3, 3], 2)
    assert counts_of(traced).replays == 2


def test_the_check_finds_a_difference():
    def function(x):
        return x + (1e-3 if jit.is_tracing() and len(x) == 2 else 0)

    with pytest.warns(jit.TracerWarning, match="result 0 of the trace does not match"):
        jit.trace(function, steppe.ones(2))
    with pytest.warns(jit.TracerWarning, match="does not match"):
        jit.trace(function, steppe.ones(3), check_inputs=[(steppe.ones(2),)])
    jit.trace(function, steppe.ones(2), check_tolerance=1e-2)
    jit.trace(function, steppe.ones(2), check_trace=False)


def test_a_trace_nests_with_compile():
    model = network().eval()
    compiled, traced = steppe.compile(model), jit.trace(model, steppe.ones(3, 4))
    for outer in (
        jit.trace(lambda x: compiled(x) + 1, steppe.ones(3, 4)),
        steppe.compile(lambda x: traced(x) + 1),
    ):
        for x in batches(3, 4):
            model[0].bias.detach().add_(1)
            assert steppe.allclose(outer(x), model(x) + 1, atol=1e-6)
        assert counts_of(outer).replays > 3


def test_a_trace_is_copied_but_not_saved():
    model, x = network().eval(), steppe.randn(3, 4)
    traced, expected = jit.trace(model, x), model(x)
    twin = copy.deepcopy(traced)
    model[0].weight.detach().zero_()
    for _ in range(CALLS):
        assert steppe.allclose(twin(x), expected, atol=1e-6)
    twin.load_state_dict(model.state_dict())
    assert steppe.allclose(twin(x), model(x), atol=1e-6)
    for saved in (traced, jit.trace(steppe.sin, x)):
        for save in (saved.save, lambda file, saved=saved: jit.save(saved, file)):
            with pytest.raises(NotImplementedError, match=r"jit\.save"):
                save(io.BytesIO())
        with pytest.raises(pickle.PicklingError, match="cannot be saved"):
            pickle.dumps(saved)


def test_a_trace_is_collected():
    model = network().eval()
    model.kept = [jit.trace(model, steppe.ones(3, 4))]
    alive = weakref.ref(model)
    del model
    gc.collect()
    assert alive() is None


def test_bad_calls():
    x = steppe.ones(2)
    with pytest.raises(TypeError, match="a function or a module"):
        jit.trace(x, x)
    for options in ({}, {"example_inputs": x, "example_kwarg_inputs": {"input": x}}):
        with pytest.raises(RuntimeError, match="either example_inputs or"):
            jit.trace(steppe.sin, **options)
    with pytest.raises(TypeError, match="in a dict"):
        jit.trace(steppe.sin, example_kwarg_inputs=[x])
    with pytest.raises(AttributeError, match="expected a module"):
        jit.trace_module(steppe.sin, {"forward": x})
    with pytest.raises(AttributeError, match="absent"):
        jit.trace_module(nn.ReLU(), {"absent": x})
    with warnings.catch_warnings(action="error"), pytest.raises(FutureWarning):
        jit.trace(steppe.sin, x, optimize=True)
