"""Parametrizations, lazy modules, ParameterDict and the folding of batch norm."""

import copy
import functools
import pickle

import pytest
import torch

import steppe
from steppe import nn
from steppe.nn.utils import parametrizations, parametrize
from support.comparing import like_pytorch, raised
from support.compiling import assert_replays, batches, compare, gradients

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")


def find(t, path):
    return functools.reduce(getattr, path.split("."), t)


def to_torch(tensors):
    return [torch.from_numpy(x.detach().numpy().copy()) for x in tensors]


def load_from_torch(ours, theirs):
    ours.load_state_dict({k: steppe.tensor(v.numpy()) for k, v in theirs.state_dict().items()})


def assert_same_training(ours, theirs, shape):
    load_from_torch(ours, theirs)
    assert list(ours.state_dict()) == list(theirs.state_dict())
    x, results = torch.randn(shape), []
    for t, model in ((steppe, ours), (torch, theirs)):
        given = t.tensor(x.numpy())
        (model(given) * model(given).sin()).sum().backward()
        results.append(
            to_torch([model.eval()(given), *gradients(model), *model.state_dict().values()])
        )
    torch.testing.assert_close(*results, rtol=1e-4, atol=1e-4)


NORMS = [
    f"nn.utils.{form}{kind}_norm"
    for form in ("", "parametrizations.")
    for kind in ("weight", "spectral")
]


@pytest.mark.parametrize("norm", NORMS)
@pytest.mark.parametrize("layer", ["Conv1d", "ConvTranspose1d"])
@pytest.mark.parametrize("options", [{}, {"dim": None}, {"dim": 1}, {"name": "bias"}])
def test_norms_agree_with_pytorch(norm, layer, options):
    if "name" in options and layer != "Conv1d":
        options = options | {"dim": 0}
    torch.manual_seed(0)
    ours, theirs = (find(t, norm)(find(t.nn, layer)(3, 4, 2), **options) for t in (steppe, torch))
    assert_same_training(ours, theirs, (2, 3, 5))


@pytest.mark.parametrize("norm", NORMS)
def test_removing_a_norm_keeps_the_results(norm):
    layer, x = find(steppe, norm)(nn.Linear(3, 4)).eval(), steppe.randn(2, 3)
    want = layer(x)
    if "parametrizations" in norm:
        parametrize.remove_parametrizations(layer, "weight")
    else:
        find(steppe, norm.replace("utils.", "utils.remove_"))(layer)
    assert type(layer) is nn.Linear and sorted(layer.state_dict()) == ["bias", "weight"]
    assert isinstance(layer.weight, nn.Parameter) and steppe.allclose(layer(x), want)


@pytest.mark.parametrize("norm", NORMS)
def test_norms_under_compile(norm):
    def scenario(compile):
        layer = find(steppe, norm)(nn.Linear(3, 4))
        run, optimizer = compile(layer), steppe.optim.SGD(layer.parameters(), lr=0.1)
        for training in (True, False):
            layer.train(training)
            for x in batches(2, 3):
                optimizer.zero_grad()
                run(x).sin().sum().backward()
                optimizer.step()
                yield list(layer.state_dict().values()), layer.weight

    (assert_replays if "parametrizations" in norm else compare)(scenario)


def test_state_from_the_older_weight_norm_loads():
    older, x = nn.utils.weight_norm(nn.Linear(3, 4)), steppe.randn(3)
    newer = parametrizations.weight_norm(nn.Linear(3, 4))
    newer.load_state_dict(older.state_dict())
    assert steppe.equal(newer(x), older(x))


@like_pytorch
def test_the_life_of_a_parametrization(t):
    tools, calls = t.nn.utils.parametrize, []

    class Doubled(t.nn.Module):
        def forward(self, x):
            calls.append(1)
            return 2 * x

        def right_inverse(self, x):
            return x / 2

    layer = t.nn.Linear(2, 1)
    weight = t.nn.init.constant_(layer.weight, 8)
    seen = [raised(tools.register_parametrization, layer, "weight", t.nn.Flatten(0))]
    seen.append(raised(tools.register_parametrization, layer, "absent", Doubled()))
    for name in ("weight", "weight", "bias"):
        tools.register_parametrization(layer, name, Doubled())
    seen += layer.weight.tolist(), list(layer.state_dict()), type(layer).__name__
    layer.weight = t.ones(1, 2)
    calls.clear()
    with tools.cached():
        seen += layer.weight is layer.weight, len(calls), weight.tolist()
    seen += copy.deepcopy(layer).weight.tolist(), raised(layer.__getstate__)
    tools.remove_parametrizations(layer, "weight", leave_parametrized=False)
    seen += layer.weight is weight, weight.tolist(), tools.is_parametrized(layer)
    tools.remove_parametrizations(layer, "bias")
    return seen, type(layer).__name__, raised(tools.remove_parametrizations, layer, "bias")


def test_a_copy_is_parametrized_on_its_own():
    layer = parametrizations.weight_norm(nn.Linear(3, 4))
    twin = parametrize.remove_parametrizations(copy.deepcopy(layer), "weight")
    assert steppe.equal(layer.weight, twin.weight) and parametrize.is_parametrized(layer)


def test_a_plan_respects_the_cache():
    def scenario(compile):
        layer = parametrizations.weight_norm(nn.Linear(3, 4))
        run, x = compile(layer), steppe.randn(3)
        for context in (steppe.no_grad, parametrize.cached):
            with steppe.no_grad(), context():
                for _ in range(4):
                    layer.parametrizations.weight.original0.mul_(2)
                    yield run(x)

    compare(scenario)


@pytest.mark.parametrize("kind", [nn.Tanh, nn.Dropout])
def test_a_tensor_that_a_compiled_call_cached_keeps_its_graph(kind):
    def scenario(compile):
        layer = parametrize.register_parametrization(nn.Linear(3, 3), "weight", kind())
        run = compile(layer)
        for x in batches(3):
            with parametrize.cached():
                run(run(run(x))).sum().backward()
            yield gradients(layer)

    compare(scenario)


LAZY = {
    "Linear": ((4,), (2, 6)),
    **{f"Conv{d}d": ((4, 2, 1, 0, 1, 2), (2, 6, *[3] * d)) for d in (1, 2, 3)},
    **{f"ConvTranspose{d}d": ((4, 2, 1, 0, 0, 2), (6, *[3] * d)) for d in (1, 2, 3)},
    **{f"{k}Norm{d}d": ((), (2, 6, *[3] * d)) for k in ("Batch", "Instance") for d in (1, 2, 3)},
}


@pytest.mark.parametrize("name", LAZY)
def test_a_lazy_layer_becomes_the_plain_one(name):
    arguments, shape = LAZY[name]
    ours, theirs = (getattr(t.nn, f"Lazy{name}")(*arguments) for t in (steppe, torch))
    torch.manual_seed(0)
    theirs(torch.randn(shape))
    loaded, twin = copy.deepcopy(ours), pickle.loads(pickle.dumps(ours)).double()
    twin.load_state_dict(ours.state_dict())
    assert twin(steppe.randn(shape).double()).dtype == steppe.float64
    assert {x.dtype for x in twin.state_dict().values()} <= {steppe.float64, steppe.int64}
    held = list(ours.parameters())
    ours(steppe.randn(shape))
    assert type(ours) is getattr(nn, name) and not ours._forward_pre_hooks
    assert all(a is b and type(a) is nn.Parameter for a, b in zip(held, ours.parameters()))
    assert all(type(buffer) is steppe.Tensor for buffer in ours.buffers())
    assert all(p.any() for key, p in ours.named_parameters() if key == "weight")
    assert_same_training(loaded, theirs, shape)
    assert repr(loaded) == repr(ours)


@like_pytorch
def test_an_uninitialized_parameter_refuses_use(t):
    weight = t.nn.LazyLinear(3).weight
    uses = lambda: weight.shape, lambda: weight.sum(), lambda: t.nn.init.normal_(weight)
    return [raised(use) for use in uses], repr(weight), t.nn.parameter.is_lazy(weight)


LAZY_USES = {
    "function": lambda t, x: t.sum(x),
    "keyword": lambda t, x: t.norm(input=x),
    "factory": lambda t, x: t.zeros_like(x),
    "list": lambda t, x: t.cat([t.ones(2), x]),
    "argument of a method": lambda t, x: t.ones(1).add(x),
    "operator": lambda t, x: x * 2,
    "reflected operator": lambda t, x: t.ones(1) - x,
    "comparison": lambda t, x: t.ones(1) < x,
    "negation": lambda t, x: -x,
    "index": lambda t, x: x[:],
    "len": lambda t, x: len(x),
    "iteration": lambda t, x: list(x),
}


@pytest.mark.parametrize("use", LAZY_USES.values(), ids=LAZY_USES)
@pytest.mark.parametrize("kind", [nn.UninitializedParameter, nn.UninitializedBuffer])
def test_an_uninitialized_tensor_is_not_taken_for_an_empty_one(kind, use):
    tensor = kind()
    with pytest.raises(ValueError, match="uninitialized"):
        use(steppe, tensor)
    tensor.materialize(0)
    use(steppe, tensor)


@pytest.mark.parametrize("name", ["weight", "bias"])
@pytest.mark.parametrize("kind, sizes", [("Linear", ()), ("Conv1d", (2,))])
def test_the_first_call_keeps_what_was_loaded(kind, sizes, name):
    source = getattr(nn, kind)(4, 3, *sizes).state_dict()[name]
    layer = getattr(nn, "Lazy" + kind)(3, *sizes)
    layer.load_state_dict({name: source}, strict=False)
    layer(steppe.ones(4, 4))
    assert steppe.equal(getattr(layer, name), source)


@pytest.mark.parametrize(
    "kind",
    "SGD Adam AdamW Adamax NAdam RAdam RMSprop Adadelta Adagrad ASGD Rprop Adafactor LBFGS".split(),
)
def test_an_optimizer_may_be_made_before_the_first_call(kind):
    def train(early):
        steppe.manual_seed(0)
        layer, x = nn.LazyLinear(3), steppe.randn(5, 4)
        if not early:
            layer(x)
        optimizer = getattr(steppe.optim, kind)(layer.parameters())
        layer(x)

        def closure():
            optimizer.zero_grad()
            loss = layer(x).square().sum()
            loss.backward()
            return loss

        for _ in range(2):
            optimizer.step(closure)
        return layer.weight

    assert steppe.equal(train(early=True), train(early=False))


def test_a_lazy_model_compiles():
    def scenario(compile):
        model = nn.Sequential(nn.LazyLinear(4), nn.LazyBatchNorm1d())
        run = compile(model)
        for x in batches(5, 3):
            yield run(x)

    assert_replays(scenario)


@like_pytorch
def test_parameter_dict(t):
    table = t.nn.ParameterDict({"b": t.ones(2), "a": t.nn.Parameter(t.zeros(1))})
    table.update([("z", t.ones(1)), ("c", 5)])
    table.setdefault("d", t.ones(3))
    seen = [list(table), list(table.state_dict()), table["c"], table.get("e"), len(table)]
    seen += table.popitem()[0], table.pop("b").requires_grad, "b" in table
    seen += list(table | t.nn.ParameterDict({"e": t.ones(1)})), list(table.keys())
    seen += table.copy()["a"] is table.a, list(table.fromkeys("xy"))
    table.clear()
    return seen, list(table.parameters()), raised(table.__setitem__, 1, t.ones(1))


def test_a_plan_follows_a_parameter_dict():
    def scenario(compile):
        table = nn.ParameterDict({"a": steppe.ones(3)})
        run = compile(lambda x: x * table["a"] + sum(table.values()))
        for key in "aab":
            table[key] = steppe.randn(3)
            for x in batches(3):
                yield run(x)

    assert_replays(scenario)


@pytest.mark.parametrize("kind", ["Linear", "Conv1d", "ConvTranspose1d"])
@pytest.mark.parametrize("bias", [False, True])
def test_a_folded_batch_norm_gives_the_same(kind, bias):
    sizes, shape = ((3, 4), (5, 3)) if kind == "Linear" else ((3, 4, 2), (5, 3, 6))
    layer, norm = getattr(nn, kind)(*sizes, bias=bias).eval(), nn.BatchNorm1d(4).eval()
    for tensor in (norm.weight, norm.bias, norm.running_mean, norm.running_var):
        nn.init.uniform_(tensor, 0.5, 2)
    fused, x = nn.utils.fuse_conv_bn_eval(layer, norm, "Transpose" in kind), steppe.randn(shape)
    assert steppe.allclose(fused(x), norm(layer(x)), atol=1e-5)
    with pytest.raises(RuntimeError, match="evaluation mode"):
        nn.utils.fuse_linear_bn_eval(layer, norm.train())
