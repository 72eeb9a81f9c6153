"""What `compile` cannot replay safely runs eagerly, after one warning."""

import contextlib
import itertools
import random
import time

import numpy as np
import pytest

import steppe
from steppe import distributions, nn, optim
from support.compiling import (
    assert_falls_back,
    batches,
    each,
)

READS = {
    "item": lambda x: x * x.sum().item(),
    "if": lambda x: x + 1 if x.sum() > 0 else x - 1,
    "float": lambda x: x * float(x[0]),
    "int": lambda x: x[: int(x.argmax())] * 2,
    "tolist": lambda x: x * x.tolist()[0],
    "numpy": lambda x: x * float(x.numpy().sum()),
    "dlpack": lambda x: x * float(np.from_dlpack(x).sum()),
    "repr": lambda x: x * len(repr(x)),
    "equal": lambda x: x * steppe.equal(x[0], x[0].abs()),
    "nonzero": lambda x: (x > 0).nonzero(),
    "mask": lambda x: x[x > 0],
    "unique": lambda x: x.round().unique(),
    "integer division": lambda x: x.long() // (x.long().abs() + 1),
}


@each(READS)
def test_reading_values_runs_eagerly_and_names_the_line(entry):
    def scenario(compile):
        yield from map(compile(entry), batches(9, calls=10))

    report = assert_falls_back(scenario)
    line = f"test_compile_fallback.py:{entry.__code__.co_firstlineno}"
    assert report.counts.replays == 0
    assert line in report.warnings[0]
    assert line in report.explanation
    with pytest.raises(RuntimeError, match=line):
        steppe.compile(entry, fullgraph=True)(steppe.randn(9))


def counting():
    calls = 0

    def function(x):
        nonlocal calls
        calls += 1
        return x * (calls // 5)

    return function


def remembering():
    history = []
    return lambda x: (history.append(x), x + history[0] * len(history))[1]


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.hidden = steppe.zeros(4)

    def forward(self, x):
        self.hidden = (self.hidden + x).tanh()
        return self.hidden


def scheduling():
    weight = nn.Parameter(steppe.ones(4))
    optimizer = optim.SGD([weight], lr=0.1)
    scheduler = optim.lr_scheduler.StepLR(optimizer, 5)

    def function(x):
        (weight * x).sum().backward()
        optimizer.step()
        scheduler.step()
        return weight.detach().clone()

    return function


def using(state, function):
    return lambda x: function(x, state)


def with_a_tensor_hook(x):
    y = x.detach().requires_grad_() * 1
    y.register_hook(lambda gradient: gradient * 2)
    return steppe.autograd.grad(y.square().sum(), y)


def with_a_second_try(x):
    try:
        return steppe.linalg.cholesky((x + 2).diag())
    except steppe.linalg.LinAlgError:
        return steppe.eye(4)


def with_a_suppressed_error(x):
    with contextlib.suppress(ValueError):
        return distributions.Exponential(x + 2).log_prob(x.abs())
    return x


# Where these have state, it looks constant for the first few calls.
UNGUARDABLE = {
    "counter": counting,
    "list": remembering,
    "module state": Recurrent,
    "scheduler": scheduling,
    "iterator": lambda: using(itertools.count(), lambda x, it: x * (next(it) // 5)),
    "generator": lambda: using((i // 5 for i in range(99)), lambda x, it: x * next(it)),
    "random.Random": lambda: using(random.Random(0), lambda x, r: x * (r.random() < 0.8)),
    "random": lambda: random.seed(2) or (lambda x: x * (random.random() < 0.5)),
    "numpy generator": lambda: using(np.random.default_rng(1), lambda x, r: x * (r.random() > 0.4)),
    "time": lambda: lambda x: x * (time.time() > 0),
    "seeding": lambda: lambda x: (steppe.manual_seed(1), x + steppe.rand(4))[1],
    "tensor hook": lambda: with_a_tensor_hook,
    "except": lambda: with_a_second_try,
    "suppress": lambda: with_a_suppressed_error,
    "shape of an argument": lambda: lambda x: x.unsqueeze_(0) * 2,
}


@each(UNGUARDABLE)
def test_what_cannot_be_guarded_runs_eagerly(entry):
    def scenario(compile):
        run = compile(entry())
        yield from ((run(x), x) for x in batches(4, calls=40))

    assert assert_falls_back(scenario).counts.replays == 0
    strict = steppe.compile(entry(), fullgraph=True)
    with pytest.raises(RuntimeError, match="compile"):
        for x in batches(4, calls=40):
            strict(x)


def test_a_numpy_array_runs_eagerly():
    def scenario(compile):
        array = np.ones(4, np.float32)
        run = compile(lambda x: x * steppe.tensor(array))
        yield from map(run, batches(4))
        array[1] = 5
        yield from map(run, batches(4))

    assert_falls_back(scenario)


def test_recordings_that_keep_differing(tmp_path):
    path = str(tmp_path / "factor")

    def function(x):
        with open(path) as file:
            return x * int(file.read())

    def scenario(compile):
        run = compile(function)
        for factor, x in enumerate(batches(4, calls=10)):
            (tmp_path / "factor").write_text(str(factor))
            yield run(x)

    assert assert_falls_back(scenario).counts.replays == 0
    with pytest.raises(RuntimeError, match="compile"):
        list(scenario(steppe.compile(fullgraph=True)))


def test_returning_an_object_runs_eagerly():
    def scenario(compile):
        run = compile(lambda x: distributions.Normal(x * 2, 1.0))
        yield from (run(x).mean for x in batches(4))

    assert_falls_back(scenario)


@each({"grad_fn": lambda x: len(x.grad_fn.name()), "retains_grad": lambda x: x.retains_grad})
def test_reading_the_graph_runs_eagerly(entry):
    def scenario(compile):
        run = compile(lambda x: x * entry(x))
        yield from (run(leaf * 2) for leaf in batches(4, requires_grad=True))
        x = steppe.ones(4, requires_grad=True).tanh()
        x.retain_grad()
        yield run(x)

    assert_falls_back(scenario)


OUTSIDE_HISTORY = {
    "backward into it": lambda x: x.square().sum().backward(),
    "write to it": lambda x: x.mul_(3) + 1,
    "view of an argument": lambda x: x[1:],
}


@each(OUTSIDE_HISTORY)
def test_history_from_before_the_call_runs_eagerly(entry):
    def scenario(compile):
        run = compile(entry)
        for leaf in batches(4, requires_grad=True):
            x = leaf * 2
            if (y := run(x)) is not None:
                (y.sum() + x.sum()).backward()
            yield y, leaf.grad

    assert_falls_back(scenario)
