"""A compiled function never gives a stale answer: it replays, records again, or runs eagerly."""

import contextlib
import itertools
import warnings
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

import steppe
from steppe import distributions, nn, optim
from steppe.nn import functional as F
from support.compiling import (
    CALLS,
    assert_falls_back,
    assert_replays,
    assert_same,
    batches,
    compare,
    counts_of,
    each,
    gradients,
    snapshot,
)

SCALE = 2.0


def assert_change_takes_effect(set_up):
    """`set_up()` gives a function and a change that alters its answers."""

    def scenario(compile):
        function, change = set_up()
        run, inputs = compile(function), list(batches(6, 4))
        yield from map(run, inputs)
        change()
        yield from map(run, inputs)

    report = assert_replays(scenario, at_least=CALLS)
    with pytest.raises(AssertionError):
        assert_same(report.seen[0], report.seen[CALLS])
    return report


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


def training(compile, make_optimizer=lambda parameters: optim.Adam(parameters, lr=0.05)):
    model = nn.Sequential(nn.Linear(4, 6), nn.Tanh(), nn.Linear(6, 3))
    optimizer = make_optimizer(model.parameters())

    @compile
    def step(x, labels):
        optimizer.zero_grad()
        loss = F.cross_entropy(model(x), labels)
        loss.backward()
        optimizer.step()
        return loss.detach()

    def train(calls=CALLS):
        for x in batches(5, 4, calls=calls):
            yield step(x, steppe.randint(3, (5,))), model.state_dict(), gradients(model)

    return SimpleNamespace(model=model, optimizer=optimizer, step=step, train=train)


@pytest.mark.parametrize(
    "kind", [optim.SGD, optim.Adam, optim.AdamW, optim.RMSprop, optim.Adagrad, optim.Adadelta]
)
def test_a_scheduler_needs_no_new_recording(kind):
    def scenario(compile):
        job = training(compile, lambda parameters: kind(parameters, lr=0.05))
        scheduler = optim.lr_scheduler.ExponentialLR(job.optimizer, 0.7)
        for seen in job.train(10):
            yield seen
            scheduler.step()

    assert assert_replays(scenario, at_least=7, tolerance=1e-4).counts.plans == 1


@pytest.mark.parametrize("kind", [optim.SGD, optim.Adam, optim.RMSprop])
def test_a_scheduler_that_cycles_the_momentum(kind):
    def scenario(compile):
        job = training(compile, lambda parameters: kind(parameters, lr=0.05))
        scheduler = optim.lr_scheduler.OneCycleLR(job.optimizer, 0.05, total_steps=11)
        for seen in job.train(10):
            yield seen
            scheduler.step()

    assert assert_replays(scenario, at_least=7, tolerance=1e-4).counts.plans == 1


def test_each_group_keeps_its_own_learning_rate():
    def scenario(compile):
        job = training(compile, lambda ps: optim.SGD([{"params": [p]} for p in ps], lr=0.1))
        yield from job.train()
        for rate, group in zip((0.3, 0.0, 0.1, 0.02), job.optimizer.param_groups):
            group["lr"] = rate
        yield from job.train()

    assert assert_replays(scenario).counts.plans == 1


def test_a_learning_rate_that_the_function_reads():
    def set_up():
        optimizer = optim.SGD([nn.Parameter(steppe.ones(1))], lr=0.1)
        return (
            lambda x: x * optimizer.param_groups[0]["lr"],
            lambda: optimizer.param_groups[0].update(lr=0.5),
        )

    assert_change_takes_effect(set_up)


@pytest.mark.parametrize("show", [repr, lambda optimizer: f"{optimizer.param_groups[0].copy()}"])
def test_a_learning_rate_that_the_function_shows(show):
    def scenario(compile):
        optimizer = optim.SGD([{"params": []}], lr=0.1)
        run = compile(lambda x: (optimizer.step(), x * len(show(optimizer))))
        for optimizer.param_groups[0]["lr"] in (0.5, 0.125):
            yield from map(run, batches(4))

    assert_replays(scenario)


def reload_optimizer(job):
    saved = job.optimizer.state_dict()
    saved["state"] = {
        index: {name: value * 2 for name, value in state.items()}
        for index, state in saved["state"].items()
    }
    job.optimizer.load_state_dict(saved)


def halve_the_first_parameter(optimizer, args, kwargs):
    optimizer.param_groups[0]["params"][0].detach().mul_(0.5)


TRAINING_CHANGES = {
    "weight_decay": lambda job: job.optimizer.param_groups[0].update(weight_decay=0.5),
    "betas": lambda job: job.optimizer.param_groups[0].update(betas=(0.5, 0.9)),
    "cleared state": lambda job: job.optimizer.state.clear(),
    "loaded state": reload_optimizer,
    "frozen parameter": lambda job: job.model[0].weight.requires_grad_(False),
    "data": lambda job: setattr(job.model[0].weight, "data", steppe.randn(6, 4)),
    "eager step": lambda job: job.optimizer.step(),
    "step hook": lambda job: job.optimizer.register_step_post_hook(halve_the_first_parameter),
}


@each(TRAINING_CHANGES)
def test_a_change_between_training_steps(entry):
    def scenario(compile):
        job = training(compile)
        yield from job.train()
        entry(job)
        yield from job.train()

    assert_replays(scenario, at_least=CALLS, tolerance=1e-4)


def test_a_hook_for_every_optimizer():
    def scenario(compile):
        job = training(compile)
        yield from job.train()
        with optim.optimizer.register_optimizer_step_pre_hook(halve_the_first_parameter):
            yield from job.train()
        yield from job.train()

    assert_replays(scenario, at_least=CALLS, tolerance=1e-4)


@pytest.mark.parametrize("set_to_none", [True, False])
def test_gradients_accumulate(set_to_none):
    def scenario(compile):
        model = nn.Linear(4, 3)
        run = compile(lambda x: model(x).square().sum().backward())
        for _ in range(3):
            for x in batches(5, 4):
                yield run(x), gradients(model)
            kept = gradients(model)
            model.zero_grad(set_to_none=set_to_none)
            run(x)
            yield kept, gradients(model)

    assert_replays(scenario, at_least=12)


def test_a_hook_added_to_a_parameter_later():
    def scenario(compile):
        job = training(compile, lambda parameters: optim.SGD(parameters, lr=0.1))
        yield from job.train()
        job.model[0].weight.register_hook(lambda gradient: gradient * 5)
        yield from job.train()

    assert assert_falls_back(scenario).counts.replays >= 3


def error_of(function, *arguments):
    with pytest.raises((IndexError, ValueError, RuntimeError)) as raised:
        function(*arguments)
    return raised.type, str(raised.value)


# Each takes whole numbers from 1 to 3, and refuses -9.
CHECKED = {
    "label": lambda x: F.cross_entropy(steppe.eye(4), x),
    "index": lambda x: steppe.arange(4.0)[x] * 2,
    "embedding": lambda x: F.embedding(x, steppe.eye(4)),
    "parameter": lambda x: distributions.Normal(0.0, x.float()).log_prob(steppe.ones(4)),
    "support": lambda x: distributions.Exponential(1.0).log_prob(x.float()),
    "unused check": lambda x: (distributions.Normal(0.0, x.float()), x * 2)[1],
    "unused index": lambda x: (steppe.arange(4.0)[x], x * 2)[1],
    "cholesky": lambda x: steppe.linalg.cholesky(x.float().diag()),
}


@each(CHECKED)
@pytest.mark.parametrize("calls_before", [0, 1, CALLS])
def test_errors_are_those_of_eager(entry, calls_before):
    def scenario(compile):
        run = compile(entry)
        for calls in (calls_before, CALLS):
            yield from (run(steppe.randint(1, 4, (4,))) for _ in range(calls))
            yield error_of(run, steppe.tensor([1, 2, -9, 3]))

    assert_replays(scenario)


def test_a_failed_step_leaves_the_model_as_it_was():
    def scenario(compile):
        job = training(compile)
        yield from job.train()
        yield error_of(job.step, steppe.ones(5, 4), steppe.tensor([0, 1, 7, 2, 0]))
        yield job.model.state_dict(), job.optimizer.state_dict()
        yield from job.train()

    assert_replays(scenario, at_least=CALLS, tolerance=1e-4)


@pytest.mark.parametrize("calls_before", [0, CALLS])
def test_threads_call_at_once(calls_before):
    weight = steppe.randn(96, 96) / 10

    def function(x):
        return steppe.autograd.grad(((x @ weight).tanh() @ weight).square().sum(), x)

    compiled, inputs = steppe.compile(function), list(batches(64, 96, calls=60, requires_grad=True))
    with warnings.catch_warnings(action="error"), ThreadPoolExecutor(3) as pool:
        for x in inputs[:calls_before]:
            compiled(x)
        results = list(pool.map(compiled, inputs))
    assert_same(snapshot(results), snapshot(list(map(function, inputs))))
    assert counts_of(compiled).replays >= 40


def test_another_threads_work_is_not_recorded():
    total = steppe.zeros(4)
    compiled = steppe.compile(lambda x: [x := (x * 0.5).cos() for _ in range(300)][-1])
    with ThreadPoolExecutor(1) as pool:
        adding = pool.submit(lambda: [total.add_(1) for _ in range(5000)])
        for x in batches(4):
            compiled(x)
        adding.result()
    compiled(x)
    assert total.tolist() == [5000] * 4
    assert counts_of(compiled).replays == CALLS - 1


def test_side_effects_happen_only_while_recording(capsys):
    compiled = steppe.compile(lambda x: print("ran") or x * 2)
    for x in batches(4):
        assert_same(snapshot(compiled(x)), snapshot(x * 2))
    assert capsys.readouterr().out.count("ran") == counts_of(compiled).recordings == 2
