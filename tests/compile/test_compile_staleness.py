"""A compiled function never gives a stale answer: it replays, records again, or runs eagerly."""

import contextlib
import itertools

import pytest

import steppe
from steppe import nn
from support.compiling import (
    CALLS,
    assert_change_takes_effect,
    assert_falls_back,
    assert_replays,
    batches,
    compare,
    each,
)

SCALE = 2.0


ARGUMENTS = {
    "shape": lambda x: (x[:3], 2),
    "rank": lambda x: (x[None], 2),
    "strides": lambda x: (x.t(), 2),
    "expanded": lambda x: (x[0].expand(4, 4), 2),
    "dtype": lambda x: (x.float(), 2),
    "requires_grad": lambda x: (x.double().requires_grad_(), 2),
    "number": lambda x: (x, 3),
    "equal float": lambda x: (x, 2.0),
    "tensor for a number": lambda x: (x, x + 1),
    "no default": lambda x: (x, 2, "neg"),
}


@each(ARGUMENTS)
def test_a_new_kind_of_argument_makes_a_new_plan(entry):
    def scenario(compile):
        run = compile(lambda x, factor, method="abs": getattr(x * factor, method)() + x[0])
        for arguments in (lambda x: (x, 2), entry, lambda x: (x, 2)):
            for _ in range(CALLS):
                yield run(*arguments(steppe.randint(-9, 9, (4, 4))))

    assert assert_replays(scenario, at_least=3 * CALLS - 4).counts.plans == 2


@pytest.mark.parametrize(("first", "second"), [(0.0, -0.0), (1, True), ([1, 2], [1, 3])], ids=str)
def test_python_arguments_that_look_alike(first, second):
    def scenario(compile):
        run = compile(lambda x, value: (x / steppe.tensor(value), steppe.tensor(value)))
        for value in (first, second):
            yield from (run(x, value) for x in batches(2))

    assert assert_replays(scenario).counts.plans == 2


def test_a_new_storage_offset():
    def scenario(compile):
        run = compile(lambda x: (x[1:] * 2, x[2]))
        yield from map(run, steppe.randn(8, 5))

    assert_replays(scenario)


def test_grad_mode():
    def scenario(compile):
        run = compile(nn.Linear(4, 3))
        for x in batches(2, 4):
            yield run(x)
            with steppe.no_grad():
                y = run(x)
            yield y

    assert assert_replays(scenario, at_least=CALLS).counts.plans == 2


def test_default_dtype():
    def scenario(compile):
        run = compile(lambda x: x + steppe.ones(4) / 3)
        yield from map(run, batches(4))
        steppe.set_default_dtype(steppe.float64)
        try:
            results = list(map(run, batches(4, dtype=steppe.float32)))
        finally:
            steppe.set_default_dtype(steppe.float32)
        yield results

    assert_replays(scenario, at_least=CALLS)


ALIASES = {
    "same tensor": lambda x: (y := x[:4], y),
    "same memory": lambda x: (x[:4], x[:4]),
    "overlap": lambda x: (x[:4], x[2:6]),
    "apart in one storage": lambda x: (x[:4], x[4:]),
    "through numpy": lambda x: (x[:4], steppe.from_numpy(x.numpy()[1:5])),
}


@each(ALIASES)
@pytest.mark.parametrize("aliased_first", [False, True])
def test_aliasing_of_arguments(entry, aliased_first):
    def function(a, b):
        before = b * 1
        a.mul_(2)
        return a + b * 3 + before

    def scenario(compile):
        run = compile(function)
        kinds = [lambda x: (x[:4], x[4:].clone()), entry, lambda x: (x[:4], x[3:7])]
        for arguments in reversed(kinds) if aliased_first else kinds:
            for x in batches(8):
                yield run(*arguments(x)), x

    assert compare(scenario).counts.replays >= 3


@pytest.mark.parametrize("aliased_first", [False, True])
def test_an_argument_that_is_also_captured(aliased_first):
    def scenario(compile):
        held = steppe.randn(4)
        run = compile(lambda x: x.add_(1) * 2 + held)
        kinds = [lambda: steppe.randn(4), lambda: held, lambda: steppe.from_numpy(held.numpy())]
        for argument in kinds[1:] + kinds[:1] if aliased_first else kinds:
            for _ in range(CALLS):
                yield run(argument()), held

    assert compare(scenario).counts.replays >= 3


def test_lists_that_are_equal_or_the_same():
    def scenario(compile):
        held = []
        run = compile(lambda x, a, b: (x * (a is b) + (b is held), b))
        for pair in (lambda: ([], []), lambda: [[]] * 2, lambda: ([], held)):
            for x in batches(4):
                a, b = pair()
                y, returned = run(x, a, b)
                yield y, returned is b

    assert assert_replays(scenario).counts.plans == 3


def test_a_thread_count_that_the_function_reads():
    before = steppe.get_num_threads()

    def set_up():
        steppe.set_num_threads(1)
        return lambda x: x * steppe.get_num_threads(), lambda: steppe.set_num_threads(2)

    try:
        assert_change_takes_effect(set_up)
    finally:
        steppe.set_num_threads(before)


def test_gradient_by_one_tensor_given_twice():
    def scenario(compile):
        run = compile(lambda a, b: steppe.autograd.grad((a * b.exp()).sum(), a))
        for other in (lambda a: a.detach().requires_grad_(), lambda a: a):
            yield from (run(a, other(a)) for a in batches(4, requires_grad=True))

    assert_replays(scenario, at_least=CALLS)


def test_the_number_of_plans_is_bounded():
    def scenario(compile):
        run = compile(lambda x: x * 2)
        for size in range(1, 41):
            yield from map(run, batches(size, calls=3))

    assert 0 < assert_falls_back(scenario).counts.plans <= 32


def test_an_argument_that_never_repeats():
    def scenario(compile):
        run = compile(lambda x, step: x * step)
        yield from map(run, batches(3, calls=50), itertools.count())

    assert assert_falls_back(scenario).counts.recordings <= 33


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.LeakyReLU(0.1))
        self.gain, self.sizes = 2.0, [1.0, 2.0]
        self.plain = steppe.ones(4)
        self.register_buffer("shift", steppe.zeros(4))

    def forward(self, x):
        return self.body(x) * self.gain * self.sizes[1] * self.plain + self.shift


WRITES = {
    "parameter": lambda net: net.body[0].weight.detach().neg_(),
    "parameter's data": lambda net: net.body[0].weight.data.neg_(),
    "through numpy": lambda net: net.shift.numpy().fill(3),
    "buffer": lambda net: net.shift.add_(1),
    "load_state_dict": lambda net: net.load_state_dict(Net().state_dict()),
}
REPLACEMENTS = {
    "data": lambda net: setattr(net.body[0].weight, "data", steppe.randn(4, 4)),
    "data with new strides": lambda net: setattr(net.body[0].weight, "data", steppe.rand(4, 4).t()),
    "data with a new shape": lambda net: setattr(net.shift, "data", steppe.randn(6, 1)),
    "parameter": lambda net: setattr(net.body[0], "weight", nn.Parameter(steppe.randn(4, 4))),
    "buffer": lambda net: setattr(net, "shift", steppe.ones(4)),
    "plain tensor": lambda net: setattr(net, "plain", steppe.randn(4)),
    "layer": lambda net: net.body.__setitem__(2, nn.Tanh()),
    "added layer": lambda net: net.body.append(nn.Tanh()),
    "submodule": lambda net: setattr(net, "body", nn.Linear(4, 4)),
    "attribute": lambda net: setattr(net, "gain", 3.0),
    "layer's attribute": lambda net: setattr(net.body[2], "negative_slope", 0.5),
    "entry of an attribute": lambda net: net.sizes.__setitem__(1, 5.0),
    "forward": lambda net: setattr(net.body[2], "forward", steppe.tanh),
    "hook": lambda net: net.body.register_forward_hook(lambda module, inputs, output: -output),
    "pre-hook": lambda net: net.body[0].register_forward_pre_hook(lambda module, args: -args[0]),
    "entry of a table": lambda net: net._buffers.update(shift=steppe.ones(4)),
    "whole table": lambda net: setattr(net, "_buffers", {"shift": steppe.ones(4)}),
    "attribute over a member": lambda net: vars(net).update(shift=3.0),
    "_call_impl": lambda net: setattr(net.body[2], "_call_impl", steppe.tanh),
    "eval": lambda net: net.eval(),
    "eval of one layer": lambda net: net.body[1].eval(),
    "requires_grad_": lambda net: net.requires_grad_(False),
}


def changing_a_net(change, captured):
    def set_up():
        net = Net()
        return (lambda x: net(x)) if captured else net, lambda: change(net)

    return set_up


@each(WRITES)
@pytest.mark.parametrize("captured", [False, True], ids=["module", "closure"])
def test_new_values_need_no_new_recording(entry, captured):
    assert assert_change_takes_effect(changing_a_net(entry, captured)).counts.recordings == 2


@each(REPLACEMENTS)
@pytest.mark.parametrize("captured", [False, True], ids=["module", "closure"])
def test_a_changed_module(entry, captured):
    assert_change_takes_effect(changing_a_net(entry, captured))


@pytest.mark.parametrize(
    "read",
    [
        lambda net: getattr(net, "late", 1),
        lambda net: net.get_parameter("body.0.bias"),
        lambda net: sum(net.buffers(recurse=False)),
    ],
)
def test_a_member_that_is_not_read_as_an_attribute(read):
    def set_up():
        net = Net()

        def change():
            net.register_buffer("late", steppe.randn(4))
            net.body[0].bias = nn.Parameter(steppe.randn(4))

        return lambda x: x * read(net), change

    assert_change_takes_effect(set_up)


def test_a_member_that_is_not_read_may_change():
    def scenario(compile):
        net = Net()
        run = compile(lambda x: net(x))
        for x in batches(6, 4):
            net.register_buffer("latest", x)
            yield run(x)

    assert_replays(scenario)


@pytest.mark.parametrize("change", ["global hook", "__call__"])
def test_a_change_to_the_call_of_many_modules(change):
    def scenario(compile):
        class Layer(nn.Tanh):
            pass

        model = nn.Sequential(Layer())
        run = compile(lambda x: model(x))
        yield from map(run, batches(4))
        with contextlib.ExitStack() as stack:
            if change == "__call__":
                Layer.__call__ = lambda self, x: x * 3
            else:
                register = nn.modules.module.register_module_forward_hook
                stack.enter_context(register(lambda module, args, output: output + 1))
            yield from map(run, batches(4))
        yield from map(run, batches(4))

    assert_replays(scenario, at_least=CALLS)


def test_backward_hooks_run_for_every_call():
    def scenario(compile):
        model, seen = nn.Sequential(nn.Linear(4, 4), nn.Tanh()), []
        run = compile(model)
        for call, x in enumerate(batches(4, calls=10)):
            if call == 4:
                model[1].register_full_backward_hook(lambda _, into, out: seen.append(into[0]))
            run(x).sum().backward()
            yield list(seen)

    assert_falls_back(scenario)


def test_train_and_eval_in_turn():
    def scenario(compile):
        model = nn.Sequential(nn.BatchNorm1d(4), nn.Dropout(0.5))
        run = compile(model)
        for training in (True, False) * 3:
            model.train(training)
            yield from map(run, batches(6, 4, calls=4))
        yield model.state_dict()

    assert_replays(scenario, at_least=12)


def scaled(x):
    return x * SCALE


@pytest.mark.parametrize("function", [scaled, lambda x: scaled(x) + 1], ids=["own", "callee's"])
@pytest.mark.parametrize("value", [3.0, steppe.arange(4)], ids=["number", "tensor"])
def test_a_rebound_global(function, value, monkeypatch):
    def set_up():
        monkeypatch.setitem(globals(), "SCALE", 2.0)
        return function, lambda: monkeypatch.setitem(globals(), "SCALE", value)

    assert_change_takes_effect(set_up)


@pytest.mark.parametrize(
    ("before", "after"),
    [(2, 3), (steppe.ones(4), steppe.zeros(4)), (steppe.sin, steppe.cos), (scaled, lambda x: -x)],
    ids=["number", "tensor", "op", "function"],
)
def test_a_rebound_closure_variable(before, after):
    def set_up():
        held = before

        def change():
            nonlocal held
            held = after

        return lambda x: held(x) if callable(held) else x * held, change

    assert_change_takes_effect(set_up)


class Settings:
    shared = 1.0

    def __init__(self):
        self.table = {"rate": 2.0, "inner": {"weights": [1.0, steppe.ones(4)]}}
        self.terms, self.flags, self.offset = [1.0, 2.0], {"a"}, 0.5
        self.slotted = Slotted(1.0)

    @property
    def doubled(self):
        return self.offset * 2


class Slotted:
    __slots__ = ("value",)

    def __init__(self, value):
        self.value = value


def read_settings(x, settings):
    first, second = settings.table["inner"]["weights"]
    x = x * settings.table["rate"] * first * second + settings.table.get("extra", 0)
    x = x + sum(settings.terms) + settings.doubled + settings.shared + settings.slotted.value
    return -x if "b" in settings.flags else x


ENTRIES = {
    "dict entry": lambda s: s.table.update(rate=3.0),
    "new key": lambda s: s.table.update(extra=1),
    "nested number": lambda s: s.table["inner"]["weights"].__setitem__(0, 4.0),
    "nested tensor": lambda s: s.table["inner"]["weights"].__setitem__(1, steppe.zeros(4)),
    "list entry": lambda s: s.terms.__setitem__(0, 5.0),
    "longer list": lambda s: s.terms.append(3.0),
    "set": lambda s: s.flags.add("b"),
    "attribute behind a property": lambda s: setattr(s, "offset", 4.0),
    "slot": lambda s: setattr(s.slotted, "value", 4.0),
    "class attribute": lambda s: setattr(type(s), "shared", 4.0),
    "shadowed class attribute": lambda s: setattr(s, "shared", 4.0),
}


@each(ENTRIES)
@pytest.mark.parametrize("captured", [False, True], ids=["argument", "closure"])
def test_a_changed_entry(entry, captured):
    def scenario(compile):
        settings = type("OwnSettings", (Settings,), {})()
        run = compile((lambda x: read_settings(x, settings)) if captured else read_settings)
        extra = () if captured else (settings,)
        yield from (run(x, *extra) for x in batches(4))
        entry(settings)
        yield from (run(x, *extra) for x in batches(4))

    assert_replays(scenario, at_least=CALLS)
