"""Python that guards must see through, and ordinary Python that must not force eager calls."""

import argparse
import copy
import dataclasses
import enum
import functools
import gc
import logging
import operator
import pickle
import weakref
from collections import namedtuple
from types import ModuleType, SimpleNamespace

import numpy as np
import pytest

import steppe
from steppe import distributions, nn, optim
from support.compiling import (
    CALLS,
    assert_falls_back,
    assert_replays,
    assert_same,
    batches,
    compare,
    counts_of,
    each,
    snapshot,
)

logger = logging.getLogger(__name__)


class Mode(enum.Enum):
    PLAIN = 1


@dataclasses.dataclass
class Options:
    scale: float = 2.0
    mode: Mode = Mode.PLAIN

    @property
    def factor(self):
        return self.scale * self.mode.value


def script(source):
    module = ModuleType("settings")
    exec(source, vars(module))
    return module


CONFIGS = {
    "dataclass": Options,
    "argparse": lambda: argparse.Namespace(scale=2.0, factor=3.0),
    "namespace": lambda: SimpleNamespace(scale=2.0, factor=3.0),
    "class": lambda: type("Config", (), {"scale": 2.0, "factor": 3.0}),
    # steppe's own code has these names too.
    "module": lambda: script("import sys, os as loc, time as shape\nscale, factor = 2.0, 3.0"),
}


@each(CONFIGS)
def test_kinds_of_config(entry):
    def scenario(compile):
        config = entry()
        run = compile(lambda x: distributions.Normal(x, config.scale).log_prob(x * config.factor))
        yield from map(run, batches(4))
        config.scale = 5.0
        yield from map(run, batches(4))

    assert_replays(scenario, at_least=CALLS)


DEFAULT = SimpleNamespace(kind=1)
EQUALS, SHOW, FILL = operator.eq, functools.partial(repr), "{0.kind}".format
FORMAT, TEMPLATE = str.format, "{0.kind}"
# None of these has the attribute's name among its own.
READERS = {
    "==": lambda config: config == DEFAULT,
    "in": lambda config: config in [DEFAULT],
    "nested": lambda config: {0: [config]} != {0: [DEFAULT]},
    "count": lambda config: [DEFAULT].count(config),
    "renamed eq": lambda config: EQUALS(config, DEFAULT),
    "str": lambda config: len(str(config)),
    "repr": lambda config: len(repr([config])),
    "renamed repr": lambda config: len(SHOW(config)),
    "f-string": lambda config: len(f"{config}"),
    "%": lambda config: len("%s" % config),  # noqa: UP031
    "reduce": lambda config: sum(config.__reduce__()[2].values()),
}
FORMATS = {
    "variable": lambda config: int(TEMPLATE.format(config)),
    "computed": lambda config: int("".join(["{0.ki", "nd}"]).format(config)),
    "format_map": lambda config: int("{it.kind}".format_map({"it": config})),
    "in the spec": lambda config: len("{0:{1.kind}}".format(0, config)),
    "bound": lambda config: int(FILL(config)),
    "mapped": lambda config: int(*map(TEMPLATE.format, [config])),
    "bound and mapped": lambda config: int(*map(FILL, [config])),
    "unbound and mapped": lambda config: int(*map(FORMAT, [TEMPLATE], [config])),
}


def reading(read, config):
    def scenario(compile):
        run = compile(lambda x: x * read(config))
        for config.kind in (1, 20):
            yield from map(run, batches(4))

    return scenario


@each(READERS)
def test_c_code_that_reads_a_namespace(entry):
    assert_replays(reading(entry, SimpleNamespace()), at_least=CALLS)


@pytest.mark.parametrize("name", FORMATS)
def test_a_format_string_that_reads_an_attribute(name):
    scenario = reading(FORMATS[name], type("Config", (), {})())
    (assert_falls_back if "and mapped" in name else assert_replays)(scenario)


@pytest.mark.parametrize("getter", [operator.attrgetter, object.__getattribute__])
def test_a_getter_under_another_name(getter):
    def read(config, name="kind"):
        return getter(name)(config) if isinstance(getter, type) else getter(config, name)

    assert_falls_back(reading(read, type("Config", (), {})()))


def test_the_defaults_of_a_function_that_is_not_called():
    def scenario(compile):
        def other(factor=1):
            pass

        run = compile(lambda x: x * other.__defaults__[0])
        for other.__defaults__ in [(2,), (3,)]:
            yield from map(run, batches(4))

    assert_replays(scenario)


def test_an_attribute_that_nothing_reads_may_change():
    def scenario(compile):
        config = SimpleNamespace(mode="double")
        run = compile(lambda x: x * 2 if config.mode == "double" else x)
        for config.step, x in enumerate(batches(4)):
            yield run(x)

    assert assert_replays(scenario).counts.recordings == 2


def test_the_description_of_a_module():
    def scenario(compile):
        layer = nn.LeakyReLU()
        run = compile(lambda x: x * len(str(layer)))
        for layer.negative_slope in (0.5, 0.125):
            yield from map(run, batches(4))

    compare(scenario)


def test_a_class_that_changes_how_it_is_seen():
    def scenario(compile):
        kind = type("Config", (), {})
        config = kind()
        run = compile(lambda x: x * bool(config) + len(type(config).__name__))
        for name, value in [("flag", 0), ("__name__", "Other"), ("__len__", lambda self: 0)]:
            setattr(kind, name, value)
            yield from map(run, batches(4))

    assert_replays(scenario)


def tuple_class():
    class Batch(namedtuple("Batch", "x")):
        def doubled(self):
            return self.x * 2

    return Batch, Batch, lambda batch: batch.doubled() * batch.factor


def tensor_class():
    class Image(steppe.Tensor):
        __torch_function__ = steppe._C._disabled_torch_function_impl

    return Image, lambda x: steppe.Tensor._make_subclass(Image, x), lambda x: x * x.factor


@pytest.mark.parametrize("make", [tuple_class, tensor_class])
def test_the_class_of_an_argument(make):
    def scenario(compile):
        kind, wrap, function = make()
        run = compile(function)
        for kind.factor in (2, 3):
            yield from (run(wrap(x)) for x in batches(4))

    assert_replays(scenario, at_least=CALLS)


@pytest.mark.parametrize("make", [tuple_class, tensor_class])
def test_attributes_of_an_argument(make):
    def scenario(compile):
        _, wrap, function = make()
        run = compile(function)
        for i, x in enumerate(batches(4, calls=10)):
            argument = wrap(x)
            argument.factor = i // 5
            yield run(argument)

    compare(scenario)


def tagged(x):
    x.tag = 3
    return x


@pytest.mark.parametrize("decorate", [tagged, nn.Parameter])
def test_a_result_that_is_more_than_a_tensor(decorate):
    def scenario(compile, function):
        for y in map(compile(function), batches(4)):
            yield y, type(y).__name__, getattr(y, "tag", None)

    assert_falls_back(lambda compile: scenario(compile, lambda x: decorate(x * 2)))
    captured = decorate(steppe.ones(4))
    assert_replays(lambda compile: scenario(compile, lambda x: captured))


def test_a_table_by_identity():
    def scenario(compile):
        first, second = steppe.ones(4), steppe.ones(4)
        factors = {id(first): 2}
        run = compile(lambda x: x * factors.get(id(x), 1))
        yield from map(run, [*[first] * CALLS, second])

    assert_falls_back(scenario)


def test_a_write_to_a_computed_attribute():
    def scenario(compile):
        seen = SimpleNamespace()
        run = compile(lambda x, i: setattr(seen, f"layer{i}", x * 2))
        yield from ((run(x, 0), seen.layer0) for x in batches(4, calls=10))

    assert_falls_back(scenario)


def test_state_that_only_later_calls_reach():
    def scenario(compile):
        state = SimpleNamespace(started=False, ticks=0)

        def tick():
            state.ticks += 1
            return state.ticks // 5

        def function(x):
            factor = tick() if state.started else 0
            state.started = True
            return x * factor

        yield from map(compile(function), batches(4, calls=12))

    assert_falls_back(scenario)


@pytest.mark.parametrize(
    ("kind", "key", "values"),
    [
        (optim.SGD, "lr", (0.5, 0.1)),
        (optim.SGD, "momentum", (0.5, 0.9)),
        (optim.Adam, "betas", ((0.5, 0.9), (0.8, 0.9))),
    ],
)
def test_a_setting_that_differs_between_the_steps_of_one_call(kind, key, values):
    def scenario(compile):
        weight = nn.Parameter(steppe.ones(4))
        optimizer = kind([weight], lr=0.1)

        def function(x):
            for optimizer.param_groups[0][key] in values:
                optimizer.zero_grad()
                (weight * x).sum().backward()
                optimizer.step()
            return weight.detach().clone()

        yield from map(compile(function), batches(4))

    assert_falls_back(scenario)


@pytest.fixture
def restored_flush_mode():
    yield
    steppe.set_flush_denormal(None)


@pytest.mark.usefixtures("restored_flush_mode")
@pytest.mark.parametrize("multiply", [steppe.mul, steppe.matmul])
@pytest.mark.parametrize("modes", [(None, True, False), (False, None, True)])
def test_constants_follow_the_flush_mode(multiply, modes):
    def function(x):
        return multiply(steppe.tensor([[1e-30]]), steppe.tensor([[1e-10]])) * 1e30 * 1e10 + x

    def scenario(compile):
        run = compile(function)
        for mode in modes:
            steppe.set_flush_denormal(mode)
            yield from map(run, batches(4))

    assert_replays(scenario)


@pytest.mark.usefixtures("restored_flush_mode")
def test_setting_the_flush_mode_inside():
    def function(x):
        steppe.set_flush_denormal(True)
        y = x * 1e-30 * 1e-10
        steppe.set_flush_denormal(None)
        return y * 1e30 * 1e10

    assert_falls_back(lambda compile: map(compile(function), batches(4)))


@pytest.mark.parametrize("room", [None, 128, 1])
def test_a_cached_function(room):
    def scenario(compile):
        config = SimpleNamespace(start=0)
        ramp = functools.lru_cache(room)(lambda n: steppe.arange(n) + config.start)
        run = compile(lambda x: x * ramp(len(x)))
        for config.start, forget in enumerate([ramp.cache_clear, lambda: ramp(9), int]):
            yield from map(run, batches(4))
            forget()

    (assert_falls_back if room == 1 else assert_replays)(scenario)


@pytest.mark.parametrize("make", [steppe.tensor, steppe.as_tensor, lambda n: steppe.tensor([n, n])])
@pytest.mark.parametrize("kind", [np.float64, np.float32, np.int64])
def test_a_tensor_from_a_numpy_scalar(make, kind):
    def scenario(compile):
        config = SimpleNamespace()
        run = compile(lambda x: x * make(kind(np.log(config.size))))
        for config.size in (9, 99):
            yield from map(run, batches(2))

    assert_replays(scenario, at_least=CALLS)


def test_a_cached_property():
    class Grid:
        @functools.cached_property
        def points(self):
            return steppe.arange(4) + self.start

    def scenario(compile):
        grid = Grid()
        run = compile(lambda x: x * grid.points)
        for grid.start in (1, 2):
            yield from map(run, batches(4))
            del grid.points

    assert_replays(scenario, at_least=CALLS)


@pytest.mark.parametrize("log", [logger, logging])
def test_logging_happens_only_while_recording(log, caplog):
    run = steppe.compile(lambda x: (log.warning("%s", x.dim()), x * 2)[1], fullgraph=True)
    for x in batches(4):
        assert_same(snapshot(run(x)), snapshot(x * 2))
    assert caplog.messages == ["1", "1"]


def test_asking_a_logger_runs_eagerly():
    assert_falls_back(
        lambda compile: map(compile(lambda x: x * logger.isEnabledFor(9)), batches(4))
    )


def test_a_step_that_restores_training_mode_uses_up_no_plans():
    def scenario(compile):
        model = nn.Dropout()
        run = compile(lambda x: model.train()(x))
        for _ in range(40):
            model.eval()
            yield from map(run, batches(4, calls=12))

    assert assert_replays(scenario).counts.plans == 1


@steppe.compile
def decorated(x):
    return x * 2


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_copies(duplicate):
    assert duplicate(decorated) is decorated
    model = nn.Linear(4, 2)
    model.run = steppe.compile(model.forward)
    for x in batches(4):
        model.run(x)
    twin = duplicate(model)
    twin.bias.data.add_(1)
    for x in batches(4):
        assert_same(snapshot(twin.run(x)), snapshot(model(x) + 1))
    assert counts_of(twin.run).replays >= 3


def test_a_cycle_through_a_plan_is_collected():
    def train():
        model = nn.Linear(4, 2)
        optimizer = optim.Adam(model.parameters())
        model.step = steppe.compile(lambda x: (model(x).sum().backward(), optimizer.step()))
        for x in batches(4):
            model.step(x)
        assert counts_of(model.step).replays > 0
        return [weakref.ref(part) for part in (model, optimizer, model.weight, model.step)]

    references = train()
    gc.collect()
    assert [reference() for reference in references] == [None] * 4


def assign(config, value):
    config.gain = value


def delete(config, value):
    if value == 1:
        del config.gain
    else:
        config.gain = value


def refill(config, value):
    vars(config).clear()
    vars(config).update({"gain": value})


DICT_WRITES = {
    "assign": assign,
    "delete": delete,
    "refill": refill,
    "setattr": lambda config, value: setattr(config, "gain", value),
    "item": lambda config, value: operator.setitem(vars(config), "gain", value),
    "pop": lambda config, value: (
        vars(config).popitem() if value == 1 else vars(config).setdefault("gain", value)
    ),
    "new dict": lambda config, value: setattr(config, "__dict__", {"gain": value}),
}


@each(DICT_WRITES)
@pytest.mark.parametrize("base", [object, dict])  # Python lays their attributes out differently
def test_a_write_by_specialized_bytecode(entry, base):
    """Guards pass over a dict that Python says is unchanged, so it must report every write."""

    def scenario(compile):
        config = type("Config", (base,), {"gain": 1})()
        run = compile(lambda x: x * config.gain)
        for value in (2, 1) * 40:
            entry(config, value)
            yield from map(run, batches(4, calls=3))

    assert assert_replays(scenario, at_least=200).counts.plans == 2
