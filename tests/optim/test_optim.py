"""The optimizers, against PyTorch's."""

import copy
import importlib
import pickle

import numpy as np
import pytest
import torch

import ops
import steppe
from support.comparing import like_pytorch, raised
from support.harness import TOLERANCES, Case, Trial, assert_close, to_numpy
from support.oracle import Expected

CONFIGURATIONS = [
    ("SGD", {"lr": 0.1}),
    ("SGD", {"lr": 0.1, "momentum": 0.9, "dampening": 0.2, "weight_decay": 0.1}),
    ("SGD", {"lr": 0.1, "momentum": 0.5, "nesterov": True, "maximize": True}),
    ("Adam", {}),
    # The decay is exact. Where it cancels a gradient, 1 / eps would magnify its rounding.
    ("Adam", {"lr": 0.1, "betas": (0.3, 0.5), "weight_decay": 0.125, "amsgrad": True}),
    ("AdamW", {"lr": 0.1, "weight_decay": 0.3, "eps": 0.01, "maximize": True}),
    ("RMSprop", {}),
    ("RMSprop", {"alpha": 0.5, "momentum": 0.5, "centered": True, "weight_decay": 0.125}),
    ("RMSprop", {"momentum": 0.9, "maximize": True}),
    ("RMSprop", {"centered": True, "eps": 0.01}),
    ("Adadelta", {"lr": 0.5, "rho": 0.7, "eps": 0.01, "weight_decay": 0.125, "maximize": True}),
    ("Adadelta", {"eps": 1e-3}),
    ("Adagrad", {"lr": 0.1, "lr_decay": 0.3, "weight_decay": 0.1, "initial_accumulator_value": 2}),
    ("Adagrad", {"maximize": True}),
]
SHAPES = [(), (0, 3), (5,), (7, 19), (3, 4, 5)]


def normal(t, shape, seed, dtype="float64"):
    values = np.random.default_rng(seed).integers(-64, 65, shape) / 32  # exact in every dtype
    return t.tensor(np.asarray(values)).to(getattr(t, dtype))


def reversed_in_memory(x):
    order = list(reversed(range(x.dim())))
    return x.permute(order).contiguous().permute(order)


def with_gaps(x):
    return x.unsqueeze(-1).expand(*x.shape, 2).contiguous()[..., 0]


def plain(x):
    return x


def train(t, name, options, shapes=SHAPES, dtype="float64", layouts=(plain, plain), steps=4):
    parameters = [layouts[0](normal(t, shape, i, dtype)) for i, shape in enumerate(shapes)]
    optimizer = getattr(t.optim, name)(parameters, **options)
    for step in range(steps):
        for i, parameter in enumerate(parameters):
            # Each parameter sits out a different step, so their counts differ.
            grad = layouts[1](normal(t, tuple(parameter.shape), 10 * step + i + 9, dtype))
            parameter.grad = None if i == step else grad
        optimizer.step()
    return optimizer


def assert_same_training(got, want):
    tolerance = 2 * TOLERANCES["float64"]
    for ours, theirs in zip(got.param_groups[0]["params"], want.param_groups[0]["params"]):
        assert_close(to_numpy(ours), to_numpy(theirs), tolerance)
        assert got.state[ours].keys() == want.state[theirs].keys()
        for key, value in want.state[theirs].items():
            assert_close(to_numpy(got.state[ours][key]), to_numpy(value), tolerance, key)


@pytest.mark.parametrize(("name", "options"), CONFIGURATIONS)
@pytest.mark.parametrize("dtype", ops.FLOATS)
def test_steps_in_every_dtype(name, options, dtype, simd_target):
    def call(t, parameters, steps):
        optimizer = getattr(t.optim, name)(parameters, **options)
        for step, grads in enumerate(steps):
            for i, (parameter, grad) in enumerate(zip(parameters, grads)):
                parameter.grad = None if i == step else grad
            optimizer.step()
        # The state of 16-bit parameters is float32 here, and 16-bit in PyTorch.
        return [
            (key, value.item() if key == "step" else value.to(parameter.dtype))
            for parameter in parameters
            for key, value in sorted(optimizer.state[parameter].items())
        ]

    tensors = [ops.normal(*shape) for shape in SHAPES]
    case = Case(ops.Op(name, call, []), ops.sample(tensors, [tensors] * 4), dtype)
    Expected(case, torch).check(Trial(case, steppe).outcome())


@pytest.mark.parametrize(("name", "options"), CONFIGURATIONS[1::3])
@pytest.mark.parametrize("parameter_layout", [plain, reversed_in_memory, with_gaps])
@pytest.mark.parametrize("grad_layout", [plain, reversed_in_memory, with_gaps])
def test_steps_in_every_layout(name, options, parameter_layout, grad_layout):
    got = train(steppe, name, options, layouts=(parameter_layout, grad_layout))
    assert_same_training(got, train(torch, name, options))


@pytest.mark.parametrize(("name", "options"), CONFIGURATIONS[1::3])
def test_many_parameters_shared_between_threads(name, options):
    shapes = [(70_001,), *[(n, 37) for n in range(1, 70)]]
    assert_same_training(*(train(t, name, options, shapes, steps=2) for t in (steppe, torch)))


@pytest.mark.parametrize(("name", "options"), CONFIGURATIONS)
def test_state_dict_has_pytorchs_format(name, options):
    got, want = (train(t, name, options).state_dict() for t in (steppe, torch))
    assert got["param_groups"] == want["param_groups"]
    assert {i: list(state) for i, state in got["state"].items()} == {
        i: list(state) for i, state in want["state"].items()
    }


def one_parameter(kind=steppe.optim.SGD, **options):
    parameter = steppe.nn.Parameter(steppe.zeros(1, dtype=steppe.float64))
    parameter.grad = steppe.ones_like(parameter)
    return parameter, kind([parameter], **options)


@pytest.mark.parametrize(
    ("kind", "options"), [(steppe.optim.SGD, {"momentum": 0.5}), (steppe.optim.Adam, {})]
)
def test_loaded_state_resumes_and_is_not_shared(kind, options):
    p, first = one_parameter(kind, lr=0.5, **options)
    q, second = one_parameter(kind, lr=9.0)
    first.step()
    second.load_state_dict(first.state_dict())
    q.data.copy_(p.data)
    for optimizer in (first, second):
        optimizer.param_groups[0]["params"][0].grad.fill_(3)
        optimizer.step()
    assert p.item() == q.item()
    for key, value in first.state[p].items():
        assert value.item() == second.state[q][key].item()
        assert value.data_ptr() != second.state[q][key].data_ptr()


@pytest.mark.parametrize(("dtype", "kept"), [("float16", "float32"), ("float64", "float64")])
def test_loaded_state_suits_the_parameters_dtype(dtype, kept):
    _, source = one_parameter(steppe.optim.Adam)
    source.step()
    parameter = steppe.zeros(1, dtype=getattr(steppe, dtype))
    target = steppe.optim.Adam([parameter])
    target.load_state_dict(source.state_dict())
    assert target.state[parameter]["exp_avg"].dtype == getattr(steppe, kept)
    assert target.state[parameter]["step"].dtype == steppe.float32
    with pytest.raises(ValueError, match="groups"):
        steppe.optim.Adam([parameter, steppe.zeros(1)]).load_state_dict(source.state_dict())


def moments(optimizer):
    states = optimizer.state_dict()["state"].values()
    return [value for state in states for key, value in state.items() if key != "step"]


@pytest.mark.parametrize(("name", "options"), CONFIGURATIONS[1:])
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_half_precision_state_is_float32_and_resumes_exactly(name, options, dtype):
    options = {**options, "weight_decay": 0}  # so the state depends on the gradients alone
    half, single = (train(steppe, name, options, dtype=each) for each in (dtype, "float32"))
    resumed = train(steppe, name, options, dtype=dtype, steps=0)
    resumed.load_state_dict(half.state_dict())
    for optimizer in (half, resumed, pickle.loads(pickle.dumps(half))):
        for got, want in zip(moments(optimizer), moments(single), strict=True):
            assert (got.dtype, got.tolist()) == (steppe.float32, want.tolist())


@pytest.mark.parametrize("name", ["Adam", "AdamW", "RMSprop", "Adagrad"])
def test_small_float16_gradients_step_as_in_float64(name):
    def end(t, dtype):
        parameter = t.zeros(3, dtype=dtype)
        optimizer = getattr(t.optim, name)([parameter], lr=1e-3)
        for gradient in [2.0**-14] * 4 + [0.0]:
            parameter.grad = t.tensor([gradient, -gradient, 0], dtype=dtype)
            optimizer.step()
        return parameter.tolist()

    assert end(steppe, steppe.float16) == pytest.approx(end(torch, torch.float64), rel=3e-3)


def test_state_in_half_precision_is_widened():
    parameter = steppe.zeros(2, dtype=steppe.float16)
    parameter.grad = steppe.ones_like(parameter)
    optimizer = steppe.optim.SGD([parameter], lr=1, momentum=0.5)
    optimizer.state[parameter]["momentum_buffer"] = steppe.full_like(parameter, 4)
    loaded = copy.deepcopy(optimizer)
    optimizer.step()
    assert parameter.tolist() == [-3, -3]
    assert [moments(each)[0].dtype for each in (optimizer, loaded)] == [steppe.float32] * 2


@pytest.mark.parametrize("name", ["SGD", "Adam", "AdamW", "RMSprop", "Adadelta", "Adagrad"])
def test_a_pickle_from_before_most_options_steps_on(name):
    old, want = (train(steppe, name, {"lr": 0.1}, shapes=[(5,)]) for _ in range(2))
    del old.defaults
    (group,) = old.param_groups
    for newer in group.keys() - {"params", "lr", "weight_decay"}:
        del group[newer]
    state = {key: value | {"step": int(value["step"])} for key, value in old.state.items() if value}
    loaded = type(old).__new__(type(old))
    loaded.__setstate__({"state": state, "param_groups": old.param_groups})
    for optimizer in (loaded, want):
        optimizer.step()
        optimizer.add_param_group({"params": [steppe.zeros(1)]})
    assert (
        loaded.param_groups[0]["params"][0].tolist() == want.param_groups[0]["params"][0].tolist()
    )


@like_pytorch
def test_step_hooks(t):
    class Custom(t.optim.Optimizer):
        def step(self, size=1):
            log.append(("step", size))
            return size

    def note(label):
        return lambda optimizer, args, kwargs: log.append((label, len(args), kwargs))

    log, shared = [], importlib.import_module(f"{t.__name__}.optim.optimizer")
    for optimizer in Custom([t.zeros(1)], {}), t.optim.AdamW([t.zeros(1)]):
        with (
            optimizer.register_step_post_hook(note("after")),
            optimizer.register_step_pre_hook(note("before")),
            shared.register_optimizer_step_pre_hook(note("before all")),
            shared.register_optimizer_step_post_hook(note("after all")),
        ):
            log.append(optimizer.step())
            log.append(len(copy.deepcopy(optimizer)._optimizer_step_pre_hooks))
        log.append(optimizer.step())
    optimizer = Custom([t.zeros(1)], {})
    with optimizer.register_step_pre_hook(lambda _, args, kwargs: (args, {"size": 7})):
        log.append(optimizer.step())
    optimizer.register_step_pre_hook(lambda *args: 3)
    return log, raised(optimizer.step)


def test_step_hooks_run_once_around_an_override():
    class Twice(steppe.optim.SGD):
        def step(self):
            super().step()
            super().step()

    one_parameter(steppe.optim.SGD)
    (parameter, optimizer), seen = one_parameter(Twice, lr=1), []
    optimizer.register_step_post_hook(lambda *args: seen.append(parameter.item()))
    optimizer.step()
    assert seen == [-2]


@like_pytorch
def test_state_dict_hooks(t):
    optimizer, log = t.optim.SGD([t.zeros(1)], lr=1), []
    optimizer.register_state_dict_pre_hook(lambda _: log.append("second"))
    optimizer.register_state_dict_pre_hook(lambda _: log.append("first"), prepend=True)
    optimizer.register_state_dict_post_hook(lambda _, state: state | {"rate": 5})
    optimizer.register_load_state_dict_pre_hook(
        lambda _, state: state["param_groups"][0].update(lr=state.pop("rate"))
    )
    optimizer.register_load_state_dict_post_hook(lambda o: log.append(o.param_groups[0]["lr"]))
    state = optimizer.state_dict()
    optimizer.load_state_dict(state)
    return log, list(state)


def test_a_deep_copy_keeps_its_state():
    _, optimizer = one_parameter(lr=1, momentum=0.5)
    optimizer.step()
    twin = copy.deepcopy(optimizer)
    (parameter,) = twin.param_groups[0]["params"]
    parameter.grad = steppe.ones_like(parameter)
    twin.step()
    assert parameter.item() == -2.5


def test_changes_from_python_take_effect():
    parameter, optimizer = one_parameter(lr=1, momentum=0.5)
    optimizer.step()
    optimizer.param_groups[0]["lr"] = steppe.tensor(2.0)
    optimizer.state[parameter]["momentum_buffer"] = steppe.full_like(parameter, 8)
    optimizer.step()
    assert parameter.item() == -1 - 2 * 5
    optimizer.state.clear()
    other, _ = one_parameter()
    optimizer.add_param_group({"params": other, "lr": 7})
    optimizer.step()
    assert (parameter.item(), other.item()) == (-13, -7)


def test_a_step_count_may_be_a_number():
    parameter, optimizer = one_parameter(steppe.optim.Adam)
    optimizer.step()
    optimizer.state[parameter]["step"] = 40
    optimizer.step()
    assert optimizer.state[parameter]["step"].item() == 41


@pytest.mark.parametrize("bad", [steppe.zeros(2, dtype=steppe.float64), steppe.zeros(1), "text"])
def test_unfit_state_is_refused_before_any_update(bad):
    (p, _), (q, _) = one_parameter(), one_parameter()
    optimizer = steppe.optim.Adam([p, q])
    optimizer.state[q]["exp_avg"] = bad
    with pytest.raises((RuntimeError, TypeError), match="exp_avg"):
        optimizer.step()
    assert (p.item(), q.item()) == (0, 0)


def test_a_step_spoils_a_graph_that_saved_the_parameter():
    parameter, optimizer = one_parameter()
    loss = (parameter * parameter).sum()
    optimizer.step()
    with pytest.raises(RuntimeError):
        loss.backward()


def test_zero_grad():
    parameter, optimizer = one_parameter()
    grad = parameter.grad
    optimizer.zero_grad(set_to_none=False)
    assert parameter.grad is grad
    assert grad.item() == 0
    optimizer.zero_grad()
    assert parameter.grad is None


def test_a_closure_runs_with_grad_enabled():
    parameter, optimizer = one_parameter(lr=0.25)

    def closure():
        optimizer.zero_grad()
        loss = ((parameter - 2) ** 2).sum()
        loss.backward()
        return loss

    with steppe.no_grad():
        assert optimizer.step(closure).item() == 4
    assert parameter.item() == 1


def test_a_subclass_keeps_its_own_state():
    class Counting(steppe.optim.Optimizer):
        def __init__(self, params):
            super().__init__(params, {"size": 2})

        @steppe.no_grad()
        def step(self):
            for group in self.param_groups:
                for p in group["params"]:
                    self.state[p].setdefault("history", []).append(p.clone())
                    p.sub_(group["size"] * len(self.state[p]["history"]))

    (_, first), (parameter, second) = one_parameter(Counting), one_parameter(Counting)
    first.step()
    second.load_state_dict(first.state_dict())
    second.step()
    assert parameter.item() == -4


def test_named_parameters():
    optimizer = steppe.optim.SGD(steppe.nn.BatchNorm1d(2).named_parameters())
    assert optimizer.state_dict()["param_groups"][0]["param_names"] == ["weight", "bias"]


def test_a_duplicate_parameter_is_updated_once():
    parameter, _ = one_parameter()
    with pytest.warns(UserWarning, match="duplicate"):
        steppe.optim.SGD([parameter, parameter], lr=1).step()
    assert parameter.item() == -1


@pytest.mark.parametrize(
    ("make", "error"),
    [
        (lambda o, p: o.SGD([]), ValueError),
        (lambda o, p: o.SGD(p), TypeError),
        (lambda o, p: o.SGD([1.0]), TypeError),
        (lambda o, p: o.SGD([p * 2]), ValueError),
        (lambda o, p: o.SGD([{"params": {p}}]), TypeError),
        (lambda o, p: o.SGD([{"params": [p]}, {"params": [p]}]), ValueError),
        (lambda o, p: o.SGD([p], lr=-1), ValueError),
        (lambda o, p: o.SGD([p], nesterov=True), ValueError),
        (lambda o, p: o.Adam([p], betas=(0.9, 1.0)), ValueError),
        (lambda o, p: o.Adam([p], eps=-1), ValueError),
        (lambda o, p: o.AdamW([p], weight_decay=-1), ValueError),
        (lambda o, p: o.RMSprop([p], alpha=-1), ValueError),
        (lambda o, p: o.Adadelta([p], rho=1.5), ValueError),
        (lambda o, p: o.Adagrad([p], lr_decay=-1), ValueError),
    ],
)
@pytest.mark.parametrize("t", [steppe, torch])
def test_bad_arguments(make, error, t):
    with pytest.raises(error):
        make(t.optim, t.zeros(1, requires_grad=True))
