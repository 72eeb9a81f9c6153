"""nn.Module, its containers and nn.init. Most tests run one program on both libraries."""

import copy
import math
import weakref
from collections import OrderedDict

import pytest

import steppe
from steppe import nn
from support.comparing import like_pytorch, raised


def make_model(t):
    """A tree with a shared child, a tied parameter, absent members and an unsaved buffer."""
    model, shared = t.nn.Module(), t.nn.Linear(2, 2)
    model.scale = t.nn.Parameter(t.ones(2))
    model.register_parameter("absent", None)
    model.register_buffer("count", t.tensor(3))
    model.register_buffer("images", t.zeros(2, 3, 2, 2))
    model.register_buffer("scratch", t.zeros(1), persistent=False)
    model.body = t.nn.Sequential(shared, t.nn.ReLU(inplace=True), shared, t.nn.Linear(2, 2, False))
    model.body[3].weight = shared.weight
    model.heads = t.nn.ModuleDict({"b": t.nn.Flatten(), "a": t.nn.Identity()})
    model.stack = t.nn.ModuleList([t.nn.Tanh(), t.nn.Tanh(), t.nn.Sigmoid()])
    model.add_module("nothing", None)
    return model


def names(pairs):
    return [name for name, _ in pairs]


@like_pytorch
def test_walking_the_tree(t):
    model, order = make_model(t), []
    model.apply(lambda module: order.append(type(module).__name__))
    return [
        order,
        repr(model),
        list(model.state_dict()),
        list(model.state_dict(prefix="net.")),
        names(model.named_children()),
        names(model.named_modules()),
        names(model.named_modules(remove_duplicate=False)),
        names(model.named_parameters(prefix="net")),
        names(model.named_parameters(recurse=False)),
        names(model.named_parameters(remove_duplicate=False)),
        names(model.named_buffers()),
        model.get_parameter("body.0.bias") is model.body[0].bias,
        model.get_buffer("count") is model.count,
        raised(model.get_submodule, "body.9"),
    ]


@like_pytorch
def test_every_kind_of_member_assigned_over_every_other(t):
    log = []
    for name in ("scale", "absent", "count", "scratch", "body", "training", "new"):
        for value in (t.nn.Parameter(t.ones(1)), t.ones(1), t.nn.Tanh(), None, 3):
            model = make_model(t)
            error = raised(setattr, model, name, value)
            kinds = [name in table for table in (model._parameters, model._buffers, model._modules)]
            log.append(
                (name, error, kinds, getattr(model, name) is value, list(model.state_dict()))
            )
            delattr(model, name)
            log.append((hasattr(model, name), list(model.state_dict())))
    return log


@like_pytorch
def test_bad_members(t):
    model, parameter = make_model(t), t.nn.Parameter(t.ones(1))
    unready = t.nn.Module.__new__(t.nn.Module)
    return [
        *(
            raised(model.register_parameter, name, parameter)
            for name in ("", "a.b", 1, "count", "train")
        ),
        raised(model.register_buffer, "x", 3),
        raised(model.add_module, "x", parameter),
        raised(setattr, unready, "x", parameter),
        raised(setattr, unready, "x", model),
        raised(model, 1),
        raised(model.train, "yes"),
        raised(model.to, t.int64),
    ]


@like_pytorch
def test_writes_to_the_tables_show_in_attributes(t):
    model, other, log = make_model(t), t.nn.Parameter(t.ones(1)), []
    for change in (
        lambda table: table.__setitem__("scale", other),
        lambda table: table.pop("scale"),
        lambda table: table.update(scale=other),
        lambda table: table.popitem(),
        lambda table: table.setdefault("scale", other),
        lambda table: table.clear(),
        lambda table: table.__ior__({"scale": other}),
        lambda _: setattr(model, "_parameters", {}),
    ):
        change(model._parameters)
        log.append(getattr(model, "scale", None) is other)
    return log


@like_pytorch
def test_conversions(t):
    model = make_model(t)
    scale = model.scale
    (scale * 2).sum().backward()
    log = []
    for convert in (
        model.double,
        model.half,
        model.float,
        model.bfloat16,
        model.cpu,
        lambda: model.to("cpu", t.float64),
        lambda: model.to(t.ones(1)),
        lambda: model.to(memory_format=t.channels_last),
    ):
        assert convert() is model
        tensors = [*model.parameters(), *model.buffers(), scale.grad]
        log.append([(str(x.dtype).split(".")[1], x.stride(), x.requires_grad) for x in tensors])
    return log, model.scale is scale, scale.grad.tolist()


@like_pytorch
def test_modes_and_gradients(t):
    model = make_model(t)
    log = [[module.training for module in step().modules()] for step in (model.eval, model.train)]
    model.scale.sum().backward()
    grad = model.scale.grad
    model.zero_grad(set_to_none=False)
    log += [model.scale.grad is grad, grad.tolist()]
    model.zero_grad()
    return (
        log,
        model.scale.grad,
        [p.requires_grad for p in model.requires_grad_(False).parameters()],
    )


@like_pytorch
def test_loading_state(t):
    source, model = make_model(t), make_model(t)
    weight = model.body[0].weight
    log = [repr(model.load_state_dict(source.state_dict()))]
    log += [model.body[0].weight is weight, weight.tolist() == source.body[0].weight.tolist()]
    partial = {"scale": t.zeros(2), "extra": t.ones(1)}
    log += [raised(model.load_state_dict, partial), repr(model.load_state_dict(partial, False))]
    model.load_state_dict(partial, strict=False, assign=True)
    return log, model.scale.data_ptr() == partial["scale"].data_ptr(), repr(model.scale)


@pytest.mark.parametrize("bad", [steppe.zeros(3), [0.0, 0.0]])
def test_a_value_that_does_not_fit_is_named_and_the_rest_is_loaded(bad):
    model = make_model(steppe)
    state = model.state_dict() | {"scale": steppe.zeros(2), "body.0.bias": bad}
    with pytest.raises(RuntimeError, match=r"body\.0\.bias"):
        model.load_state_dict(state, strict=False)
    assert model.scale.tolist() == [0, 0]


@like_pytorch
def test_containers(t):
    layers = [t.nn.Flatten(i) for i in range(5)]
    log = []
    for items in (t.nn.Sequential(*layers[:3]), t.nn.ModuleList(layers[:3])):
        items.append(layers[3]).insert(1, layers[4])
        items[-1] = layers[0]
        log += [repr(items[1:4]), repr(items.pop(0)), raised(items.__getitem__, 4)]
        del items[::3]
        items += items[:1]
        log += [repr(items + items), len(items), raised(items.append, 3), hasattr(items, "3")]
    named = t.nn.Sequential(OrderedDict(first=t.nn.ReLU(), last=t.nn.Unflatten(0, (1, 2))))
    log += [repr(named[1:]), named.first is named[0], named(t.tensor([-1.0, 2])).tolist()]
    table = t.nn.ModuleDict([("x", layers[0])])
    table.update({"y": layers[1]})
    log += [repr(table.pop("x")), list(table), "y" in table, raised(table.__getitem__, "x")]
    parameters = t.nn.ParameterList([t.ones(1)]).append(t.nn.Parameter(t.zeros(2)))
    parameters[0] = t.ones(3)
    return log, list(parameters.state_dict()), repr(list(parameters)), len(parameters[1:])


def test_a_copy_is_independent_and_keeps_its_ties():
    model = make_model(steppe)
    model.scale.note = "kept"
    twin = copy.deepcopy(model)
    assert repr(twin) == repr(model)
    assert twin.body[0] is twin.body[2] is not model.body[0]
    assert twin.body[3].weight is twin.body[0].weight is twin.body[0]._parameters["weight"]
    assert (type(twin.scale), twin.scale.requires_grad, twin.scale.note) == (
        nn.Parameter,
        True,
        "kept",
    )
    nn.init.zeros_(twin.scale)
    twin.count = None
    assert (model.scale.tolist(), model.count.item(), twin.count) == ([1, 1], 3, None)


@like_pytorch
def test_a_copy_has_no_gradients(t):
    model = make_model(t)
    model.scale.sum().backward()
    return copy.deepcopy(model).scale.grad, copy.copy(model).scale is model.scale


@like_pytorch
def test_a_buffer_by_assignment(t):
    model = t.nn.Module()
    model.kept = t.nn.Buffer(t.ones(2))
    model.unsaved = t.nn.Buffer(t.ones(1), persistent=False)
    log = [isinstance(x, t.nn.Buffer) for x in (model.kept, t.ones(1), 3)]
    model.kept, model.unsaved = t.zeros(2), t.zeros(1)
    twin = copy.deepcopy(model.double())
    return log, names(twin.named_buffers()), list(twin.state_dict()), twin.kept.element_size()


@like_pytorch
def test_members_live_in_their_tables_alone(t):
    model = make_model(t)
    replica = type(model).__new__(type(model))
    replica.__dict__ = vars(model) | {"_parameters": OrderedDict(scale=3), "_modules": {}}
    return [
        sorted(vars(model)),
        [name in dir(model) for name in ("scale", "count", "body")],
        replica.scale,
        hasattr(replica, "body"),
        model.__getattr__("scale") is model.scale,
        raised(model.__getattr__, "training"),
    ]


@like_pytorch
def test_overrides_of_lookup_and_call(t):
    class Wrapper(t.nn.Module):
        def __init__(self):
            super().__init__()
            self.inner = t.nn.Flatten(2)

        def __getattr__(self, name):
            try:
                return super().__getattr__(name)
            except AttributeError:
                return getattr(self.inner, name)

        def _call_impl(self, x):
            return x + 1

    class Plain(t.nn.Identity):
        @property
        def broken(self):
            return self.absent

    wrapper, plain = Wrapper(), Plain()
    log = [wrapper.start_dim, wrapper(1), hasattr(wrapper, "absent"), hasattr(plain, "broken")]
    plain._call_impl = lambda x: 2 * x
    log.append(plain(5))
    Plain.__call__ = lambda self, x: 3 * x
    Plain.__getattr__ = lambda self, name: name
    return log, plain(5), plain.anything


@like_pytorch
def test_every_conversion_goes_through_apply(t):
    class Holder(t.nn.Module):
        held = t.ones(1)

        def _apply(self, fn, recurse=True):
            self.held = fn(self.held)
            return super()._apply(fn, recurse)

    model = t.nn.Sequential(Holder())
    steps = model.half, model.double, model.float, lambda: model.type(t.int16)
    sizes = [step()[0].held.element_size() for step in steps]
    return sizes, model.to_empty(device="cpu")[0].held.shape[0]


@like_pytorch
def test_set_submodule(t):
    model, new = make_model(t), t.nn.Tanh()
    model.set_submodule("body.1", new)
    model.set_submodule("heads.c", new)
    return [
        repr(model),
        raised(model.set_submodule, "heads.d", new, True),
        raised(model.set_submodule, "scale", new),
        raised(model.set_submodule, "", new),
    ]


def test_a_model_is_freed_without_the_cycle_collector():
    model = make_model(steppe)
    model.register_load_state_dict_pre_hook(lambda *args: None)
    model.load_state_dict(model.state_dict())
    references = [weakref.ref(model), weakref.ref(model.body[0])]
    del model
    assert [reference() for reference in references] == [None, None]


@pytest.mark.parametrize(
    ("fill", "options", "std"),
    [
        (nn.init.uniform_, {"a": -3, "b": 3}, math.sqrt(3)),
        (nn.init.normal_, {"std": 2}, 2),
        (nn.init.xavier_uniform_, {"gain": 2}, 2 * math.sqrt(2 / 1080)),
        (nn.init.xavier_normal_, {}, math.sqrt(2 / 1080)),
        (nn.init.kaiming_uniform_, {"a": math.sqrt(5)}, math.sqrt(1 / 3 / 360)),
        (nn.init.kaiming_normal_, {"mode": "fan_out", "nonlinearity": "relu"}, math.sqrt(2 / 720)),
    ],
)
def test_random_initialisers_have_their_spread(fill, options, std):
    weight = nn.Parameter(steppe.empty(80, 40, 3, 3))
    assert fill(weight, **options) is weight
    drawn = weight.detach().numpy()
    assert drawn.std() == pytest.approx(std, rel=0.02)
    assert abs(drawn.mean()) < 0.03 * std


@like_pytorch
def test_other_initialisers(t):
    init, weight = t.nn.init, t.nn.Parameter(t.empty(2, 3))
    return [
        [fill(weight).tolist() for fill in (init.zeros_, init.ones_, init.eye_)],
        init.constant_(weight, 0.5).tolist(),
        [init.calculate_gain(name) for name in ("conv2d", "tanh", "relu", "leaky_relu", "selu")],
        raised(init.calculate_gain, "unknown"),
        raised(init.kaiming_normal_, weight, 0, "sideways"),
        raised(init.xavier_normal_, t.empty(3)),
    ]


def test_parameters_are_those_that_have_names():
    class Closed(nn.Sequential):
        def named_modules(self, memo=None, prefix="", remove_duplicate=True):
            yield prefix, self

    class Backwards(nn.Sequential):
        def named_parameters(self, *args, **kwargs):
            return reversed(list(super().named_parameters(*args, **kwargs)))

    shared, tied = nn.Linear(1, 1, bias=False), nn.Linear(1, 1)
    tied.weight = shared.weight
    parts = nn.Sequential(nn.Linear(1, 1), shared), Closed(nn.Linear(1, 1)), tied, shared
    for model in nn.Sequential(*parts), Backwards(*parts), Closed(*parts), tied:
        model.add_module("absent", None)
        for recurse in True, False:
            named = [id(parameter) for _, parameter in model.named_parameters(recurse=recurse)]
            assert list(map(id, model.parameters(recurse))) == named
